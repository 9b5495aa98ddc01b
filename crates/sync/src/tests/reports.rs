//! Further bugs that have been reported against stock. Numbers are argoproj/argo-cd's.

use serde_json::{Value, json};
use tiphys_argocd::names::finalizer::{POST_DELETE, PRE_DELETE, RESOURCES};

use super::deletion::EVERY_FINALIZER;
use super::waves::hook;
use super::world::*;
use crate::{DeletionAction, without_deletion_finalizers};

const CLAIM: &str = "PersistentVolumeClaim/data";
const HOLDERS: [&str; 2] = ["Namespace/web", "CustomResourceDefinition/widgets"];

/// Whether a second sync deletes the hook that the first one made.
fn is_recreated(hook: Value, sync: Value) -> bool {
    let mut world = World::new([hook]).sync(sync.clone());
    world.pass_time();
    let world = world.sync(sync);
    assert!(world.verdict().starts_with("Succeeded"), "{:?}", world.log);
    assert_eq!(world.cluster.len(), 1);
    world.changes().iter().any(|it| it.starts_with("delete"))
}

fn asking_for_it(label: &str) -> Value {
    let policy = ("hook-delete-policy", "BeforeHookCreation");
    object(label, &[("hook", "PreSync"), policy])
}

/// 3846, 3837.
#[test]
fn a_hook_that_holds_data_is_updated_in_place() {
    for label in [CLAIM, HOLDERS[0], HOLDERS[1]] {
        assert!(!is_recreated(hook(label, "PreSync"), json!({})), "{label}");
        let is_scratch = is_recreated(asking_for_it(label), json!({}));
        assert_eq!(is_scratch, label == CLAIM, "{label}");
    }
    assert!(is_recreated(hook("ConfigMap/a", "PreSync"), json!({})));
}

/// 3502.
#[test]
fn a_termination_leaves_a_hook_that_holds_data() {
    let mut world = World::new([hook(CLAIM, "PreSync"), hook("Job/stuck", "PreSync")]);
    world.request(json!({}));
    world.step();
    world.set_health(CLAIM, "Progressing");
    world.edit_app(json!({"status": {"operationState": {"phase": "Terminating"}}}));
    world.finish();
    assert_eq!(world.labels(), [CLAIM], "{:?}", world.log);
}

/// 14929.
#[test]
fn a_hook_is_created_anew_under_server_side_apply() {
    let sync = json!({"syncOptions": ["ServerSideApply=true"]});
    assert!(is_recreated(asking_for_it("Job/migrate"), sync));
}

/// 15292, 20119.
#[test]
fn a_sync_does_not_wait_for_the_cache_to_see_an_old_hook_go() {
    let git = [hook("ConfigMap/first", "PreSync"), plain("ConfigMap/a")];
    let mut world = World::new(git).sync(json!({}));
    world.pass_time();
    world.stale_cache = Some(world.cluster.clone());
    world.log.clear();
    let world = world.sync(json!({}));
    assert!(world.verdict().starts_with("Succeeded"));
    assert_eq!(
        world.changes()[..2],
        ["delete ConfigMap/first", "create ConfigMap/first"]
    );
}

/// 13349, 3175, 4369. A child needs its project to delete its own objects.
#[test]
fn a_project_goes_after_the_child_applications() {
    for is_cascade in [false, true] {
        let slow = json!({"metadata": {"finalizers": [RESOURCES]}});
        let live = [
            with(plain("Application/child"), slow),
            plain("AppProject/team"),
        ];
        let mut world = World::new([]).holding(live);
        match is_cascade {
            true => world.ask_for_deletion(&[RESOURCES]),
            false => world.request(json!({"prune": true})),
        }
        let go_on = |world: &mut World| {
            world.finish();
            world.finish_deletion();
        };
        go_on(&mut world);
        assert_eq!(world.changes(), ["delete Application/child"]);
        world.edit("Application/child", json!({"metadata": {"finalizers": []}}));
        go_on(&mut world);
        assert!(world.cluster.is_empty() && world.app.operation.is_none());
        assert!(world.app.metadata.finalizers.is_empty());
    }
}

/// 29100.
#[test]
fn a_delete_hook_that_the_cache_has_not_seen_is_waited_for() {
    for (phase, finalizer) in [("PreDelete", PRE_DELETE), ("PostDelete", POST_DELETE)] {
        let mut world = World::new([hook("Job/stuck", phase)]);
        world.stale_cache = Some(Objects::new());
        world.ask_for_deletion(&[finalizer]);
        for _ in 0..3 {
            assert_eq!(world.try_delete().ok(), Some(Some(DeletionAction::Wait)));
        }
        assert_eq!(world.log, ["create Job/stuck"]);
    }
}

/// 17191.
#[test]
fn a_post_delete_hook_without_a_health_does_not_hold_the_deletion() {
    let git = ["ServiceAccount/bye", "Role/bye", "Job/bye"].map(|it| {
        let policy = ("hook-delete-policy", "HookSucceeded");
        object(it, &[("hook", "PostDelete"), policy])
    });
    let mut world = World::new(git);
    world.ask_for_deletion(&EVERY_FINALIZER);
    world.finish_deletion();
    assert_eq!(world.changes().len(), 6, "{:?}", world.log);
    assert!(world.cluster.is_empty() && world.app.metadata.finalizers.is_empty());
}

/// 19571.
#[test]
fn no_finalizer_of_ours_outlasts_the_destination() {
    let mut world = World::new([]);
    world.ask_for_deletion(&EVERY_FINALIZER);
    let app = without_deletion_finalizers(&world.app);
    assert!(app.metadata.finalizers.is_empty());
}
