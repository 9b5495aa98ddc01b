//! Where stock loses a commit, skips a gate or hangs.

use serde_json::{Value, json};
use tiphys_argocd::names::finalizer;
use tiphys_argocd::{Condition, ConditionType};
use tiphys_object::Manifest;

use super::automation::{drifted, policy, starts};
use super::waves::{hook, in_wave};
use super::world::*;
use crate::NewerCommit;

fn only_out_of_sync() -> Value {
    json!({"syncOptions": ["ApplyOutOfSyncOnly=true"]})
}

#[test]
fn a_retry_does_not_pass_a_failed_wave_that_needs_no_apply() {
    let mut world = World::new([in_wave("Job/bad", "-1"), plain("ConfigMap/a")]);
    world.request(only_out_of_sync());
    world.edit_app(json!({"operation": {"retry": {"limit": 1}}}));
    world.finish();
    assert_eq!(world.changes(), ["create Job/bad"]);
    assert_eq!(
        (world.state().phase.as_str(), world.state().retry_count),
        ("Failed", 1)
    );
}

#[test]
fn an_object_that_needs_no_apply_holds_up_only_what_comes_after_it() {
    let check = |other: Value, verdict: &str| {
        let world =
            World::new([plain("Deployment/stuck"), other]).holding([plain("Deployment/stuck")]);
        let mut world = world.sync(only_out_of_sync());
        assert!(world.verdict().starts_with(verdict), "{}", world.verdict());
        world.set_health("Deployment/stuck", "Healthy");
        world.finish();
        assert_eq!(world.state().phase.as_str(), "Succeeded");
    };
    let waiting = "Running: waiting for healthy state of apps/Deployment/stuck";
    check(in_wave("ConfigMap/a", "1"), waiting);
    check(hook("Job/smoke", "PostSync"), waiting);
    check(plain("ConfigMap/a"), "Succeeded");
    check(in_wave("ConfigMap/a", "-1"), "Succeeded");
}

#[test]
fn a_finished_hook_that_its_policy_would_delete_runs_again() {
    let job = object(
        "Job/h",
        &[("hook", "PreSync"), ("hook-delete-policy", "HookSucceeded")],
    );
    let mut world = World::new([job.clone(), plain("ConfigMap/refused")]).sync(json!({}));
    (world.git, world.log) = (vec![job], Vec::new());
    assert_eq!(
        world.sync(json!({})).changes()[..2],
        ["delete Job/h", "create Job/h"]
    );
}

#[test]
fn neither_a_window_nor_a_failed_render_keeps_a_sync_from_stopping() {
    let obstacles: [fn(&mut World); 2] = [
        |world| {
            let always = json!({"kind": "deny", "schedule": "* * * * *", "duration": "1h", "applications": ["*"]});
            world.edit_project(json!({"syncWindows": [always]}));
        },
        |world| {
            world.conditions = vec![Condition::new(ConditionType::ComparisonError, "no render")]
        },
    ];
    for obstacle in obstacles {
        let mut world = World::new([hook("Job/stuck", "PreSync")]).sync(json!({}));
        obstacle(&mut world);
        world.edit_app(json!({"status": {"operationState": {"phase": "Terminating"}}}));
        assert_eq!(world.step(), None);
        assert_eq!(world.verdict(), "Failed: Operation terminated");
        assert!(world.cluster.is_empty());
    }
}

#[test]
fn a_sync_that_a_failed_render_ends_lets_go_of_its_hooks() {
    let mut world = World::new([hook("Job/stuck", "PreSync")]).sync(json!({}));
    world.conditions = vec![Condition::new(ConditionType::ComparisonError, "no render")];
    assert_eq!(world.step(), None);
    assert!(
        !world
            .live("Job/stuck")
            .unwrap()
            .has_finalizer(finalizer::HOOK)
    );
}

#[test]
fn an_empty_render_is_refused_whatever_else_the_status_lists() {
    let mut world = drifted(policy(json!({"prune": true})));
    world.git.clear();
    world.edit_app(json!({"status": {"resources": [
        {"kind": "ConfigMap", "name": "a", "status": "OutOfSync", "requiresPruning": true},
        {"kind": "ConfigMap", "name": "copy"},
    ]}}));
    assert!(!starts(&mut world));
    assert!(
        world.app.status.conditions[0]
            .message
            .ends_with("wipe out all resources")
    );
}

#[test]
fn a_render_that_turns_empty_after_the_start_prunes_nothing() {
    for (allows_empty, left) in [(false, 1), (true, 0)] {
        let mut world = drifted(policy(json!({"prune": true, "allowEmpty": allows_empty})))
            .holding([plain("ConfigMap/a")]);
        assert!(starts(&mut world));
        world.git.clear();
        world.finish();
        assert_eq!(world.cluster.len(), left);
    }
}

#[test]
fn a_dry_run_or_a_selective_sync_does_not_use_up_a_commit() {
    let selective = json!({"resources": [{"kind": "ConfigMap", "name": "a"}]});
    for partial in [json!({"dryRun": true}), selective] {
        assert!(starts(&mut drifted(json!({})).sync(partial.clone())));
        assert!(!starts(
            &mut drifted(json!({})).sync(json!({})).sync(partial)
        ));
    }
}

/// An automated sync of `git` that has got as far as it can.
fn stuck(git: impl IntoIterator<Item = Value>) -> World {
    let mut world = drifted(json!({"spec": {"syncPolicy": {"retry": {"limit": -1}}}}));
    world.git = git
        .into_iter()
        .chain([hook("Job/smoke", "PostSync")])
        .collect();
    assert!(starts(&mut world));
    world.finish();
    world
}

fn commit(world: &mut World, changed: &str) {
    world.newer = Some(NewerCommit {
        revisions: vec!["next".into()],
        changed: [plain(changed).key()].into(),
    });
    world.edit_app(json!({"status": {"sync": {"revision": "next", "status": "Synced"}}}));
    (0..3).for_each(|_| world.finish());
}

#[test]
fn a_commit_that_changes_the_awaited_object_supersedes_the_sync() {
    let mut world = stuck([hook("Job/migrate", "PreSync"), plain("Deployment/stuck")]);
    commit(&mut world, "Deployment/stuck");
    assert_eq!(
        world.verdict(),
        "Failed: Superseded by next, which changes or removes apps/Deployment/stuck that this sync was waiting for"
    );
    (world.newer, world.log) = (None, Vec::new());
    assert!(starts(&mut world));
    world.finish();
    assert_eq!(
        world.changes()[..2],
        ["delete Job/migrate", "create Job/migrate"]
    );
}

#[test]
fn a_commit_that_changes_the_failing_object_ends_the_retries() {
    for failing in ["Deployment/bad", "ConfigMap/refused", "ConfigMap/malformed"] {
        let mut world = stuck([plain(failing)]);
        commit(&mut world, failing);
        assert!(
            world.verdict().starts_with("Failed: Superseded by next"),
            "{}",
            world.verdict()
        );
    }
}

#[test]
fn no_commit_interrupts_a_hook_a_person_or_a_wait_for_something_else() {
    let check = |mut world: World, changed| {
        commit(&mut world, changed);
        assert!(
            world.verdict().starts_with("Running: waiting"),
            "{}",
            world.verdict()
        );
    };
    let web = || plain("Deployment/stuck");
    check(stuck([web(), plain("Deployment/fine")]), "Deployment/fine");
    check(
        stuck([web(), hook("Job/stuck", "Sync")]),
        "Deployment/stuck",
    );
    check(stuck([hook("Job/stuck", "PreSync")]), "Job/stuck");
    let mut manual = stuck([web()]);
    manual.edit_app(json!({"status": {"operationState": {"operation": {"initiatedBy": null}}}}));
    check(manual, "Deployment/stuck");
}

#[test]
fn an_automated_sync_that_waits_for_health_does_not_hold_up_a_deletion() {
    let mut world = stuck([plain("Deployment/stuck")]);
    world.ask_for_deletion(&[finalizer::RESOURCES]);
    assert_eq!(world.step(), None);
    world.finish_deletion();
    assert!(world.cluster.is_empty());
}

#[test]
fn a_hook_that_the_cache_never_shows_is_still_released_and_deleted() {
    let job = object(
        "Job/h",
        &[
            ("hook", "PostSync"),
            ("hook-delete-policy", "HookSucceeded"),
        ],
    );
    let mut world = World::new([job]);
    world.stale_cache = Some(Objects::new());
    assert_eq!(
        world.sync(json!({})).changes(),
        ["create Job/h", "release Job/h", "delete Job/h"]
    );
}

#[test]
fn a_hook_beside_a_failing_object_runs_in_each_attempt() {
    let mut world = World::new([plain("ConfigMap/refused"), hook("Job/h", "Sync")]);
    world.request(json!({}));
    world.edit_app(json!({"operation": {"retry": {"limit": 1}}}));
    world.finish();
    assert_eq!(
        world
            .changes()
            .iter()
            .filter(|it| **it == "create Job/h")
            .count(),
        2
    );
    assert_eq!(world.state().phase.as_str(), "Failed");
}
