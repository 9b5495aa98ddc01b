//! The stages of deleting an Application.

use serde_json::json;
use tiphys_argocd::HookType;
use tiphys_argocd::names::finalizer::*;

use super::waves::{hook, in_wave};
use super::world::*;
use crate::{DeletionAction, match_hook_finalizers};

pub const EVERY_FINALIZER: [&str; 5] = [
    RESOURCES,
    PRE_DELETE,
    PRE_DELETE_CLEANUP,
    POST_DELETE,
    POST_DELETE_CLEANUP,
];

#[test]
fn hooks_run_before_and_after_a_cascade_that_goes_highest_wave_first() {
    let git = [
        with(
            hook("Job/", "PreDelete"),
            json!({"metadata": {"generateName": "drain-"}}),
        ),
        object(
            "Job/bye",
            &[
                ("helm.sh/hook", "post-delete"),
                ("hook-delete-policy", "HookSucceeded"),
            ],
        ),
        hook("Job/stays", "PostDelete"),
    ];
    let mut world =
        World::new(git).holding([in_wave("ConfigMap/a", "-1"), in_wave("ConfigMap/b", "1")]);
    world.ask_for_deletion(&[&EVERY_FINALIZER[..], &["example/theirs"]].concat());
    world.finish_deletion();
    assert_eq!(
        world.changes(),
        [
            "create Job/drain-predelete-1700000000",
            "delete ConfigMap/b",
            "delete Job/drain-predelete-1700000000",
            "delete ConfigMap/a",
            "create Job/bye",
            "create Job/stays",
            "delete Job/bye",
        ]
    );
    assert_eq!(world.app.metadata.finalizers, ["example/theirs"]);
}

#[test]
fn a_failed_hook_is_reported_and_run_again() {
    let mut world = World::new([hook("Job/bad", "PreDelete")]);
    world.ask_for_deletion(&EVERY_FINALIZER);
    assert_eq!(world.try_delete().ok(), Some(Some(DeletionAction::Wait)));
    world.pass_time();
    let error = "error executing pre-delete hooks: PreDelete hook(s) failed: web/bad";
    assert_eq!(
        world.try_delete().ok(),
        Some(Some(DeletionAction::Fail(error.into())))
    );
    assert_eq!(world.try_delete().ok(), Some(Some(DeletionAction::Wait)));
    assert_eq!(
        world.changes(),
        ["create Job/bad", "delete Job/bad", "create Job/bad"]
    );
}

#[test]
fn a_hook_that_the_project_forbids_is_not_created() {
    let mut world = World::new([hook("ClusterRole/admin", "PostDelete")]);
    world.edit_project(json!({"clusterResourceWhitelist": []}));
    world.ask_for_deletion(&[POST_DELETE]);
    let error = "resource :ClusterRole is not permitted in project default";
    assert_eq!(
        world.try_delete().ok(),
        Some(Some(DeletionAction::Fail(error.into())))
    );
    assert!(world.log.is_empty());
}

#[test]
fn the_cascade_pauses_while_an_object_is_terminating() {
    let slow = with(
        in_wave("ConfigMap/slow", "1"),
        json!({"metadata": {"finalizers": ["a/b"]}}),
    );
    let mut world = World::new([]).holding([slow, plain("ConfigMap/a")]);
    world.ask_for_deletion(&[RESOURCES]);
    world.finish_deletion();
    assert_eq!(world.log, ["delete ConfigMap/slow"]);
}

#[test]
fn the_cascade_frees_a_hook_that_a_broken_sync_still_holds() {
    let held = with(
        hook("Job/h", "Sync"),
        json!({"metadata": {"finalizers": [HOOK]}}),
    );
    let mut world = World::new([]).holding([held]);
    world.ask_for_deletion(&[RESOURCES_BACKGROUND]);
    world.finish_deletion();
    assert_eq!(world.log, ["delete Job/h", "release Job/h", "store "]);
}

#[test]
fn the_cascade_finds_what_the_cache_has_not_seen_yet() {
    let mut world = World::new([plain("ConfigMap/a")]).sync(json!({}));
    world.stale_cache = Some(Objects::new());
    world.ask_for_deletion(&[RESOURCES]);
    world.finish_deletion();
    assert!(world.cluster.is_empty() && world.app.metadata.finalizers.is_empty());
}

#[test]
fn a_refused_delete_is_reported_and_keeps_the_finalizer() {
    let mut world = World::new([]).holding([plain("ConfigMap/protected")]);
    world.ask_for_deletion(&[RESOURCES]);
    let error = "ConfigMap/protected is forbidden";
    assert_eq!(
        world.try_delete().ok(),
        Some(Some(DeletionAction::Fail(error.into())))
    );
}

#[test]
fn hook_finalizers_follow_the_manifests_until_deletion_begins() {
    let mut world = World::new([]);
    world.edit_app(json!({"metadata": {"finalizers": [POST_DELETE, RESOURCES]}}));
    match_hook_finalizers(&mut world.app.metadata, |kind| kind == HookType::PreDelete);
    assert_eq!(
        world.app.metadata.finalizers,
        [RESOURCES, PRE_DELETE, PRE_DELETE_CLEANUP]
    );
    world.ask_for_deletion(&[POST_DELETE]);
    match_hook_finalizers(&mut world.app.metadata, |kind| kind == HookType::PreDelete);
    assert_eq!(world.app.metadata.finalizers, [POST_DELETE]);
}

#[test]
fn what_a_post_delete_hook_needs_goes_after_it() {
    let pod = json!({"serviceAccountName": "bye", "volumes": [{"secret": {"secretName": "key"}}]});
    let job = with(
        hook("Job/bye", "PostDelete"),
        json!({"spec": {"template": {"spec": pod}}}),
    );
    let rights = json!({"subjects": [{"kind": "ServiceAccount", "name": "bye"}], "roleRef": {"kind": "Role", "name": "r"}});
    let live = [
        "Namespace/web",
        "ServiceAccount/bye",
        "Secret/key",
        "Role/r",
        "Secret/other",
    ]
    .map(plain);
    let mut start = World::new([job])
        .holding(live)
        .holding([with(plain("RoleBinding/b"), rights)]);
    start.ask_for_deletion(&EVERY_FINALIZER);
    for killed_at in 0..12 {
        let mut world = start.clone();
        world.killed_at = Some(killed_at);
        world.finish_deletion();
        assert_eq!(
            world.changes()[..2],
            ["delete Secret/other", "create Job/bye"]
        );
        assert_eq!(world.changes().len(), 7);
        assert_eq!(world.labels(), ["Job/bye"]);
        assert!(world.app.metadata.finalizers.is_empty());
    }
}

#[test]
fn an_applications_own_project_goes_last_and_is_not_waited_for() {
    let project = with(
        in_wave("AppProject/default", "1"),
        json!({"metadata": {"finalizers": [RESOURCES]}}),
    );
    let mut world = World::new([]).holding([project, plain("ConfigMap/a")]);
    world.ask_for_deletion(&[RESOURCES]);
    world.finish_deletion();
    assert_eq!(
        world.log,
        ["delete ConfigMap/a", "delete AppProject/default", "store "]
    );
}
