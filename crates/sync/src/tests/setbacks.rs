//! Applies that have to wait, replies that are lost, and waves that are stored in parts.

use std::time::Duration;

use serde_json::json;
use tiphys_argocd::names::finalizer;

use super::waves::{hook, in_wave};
use super::world::*;
use crate::{DeletionAction, FailureKind, Pause};

const ALL_RUN: &str = "Succeeded: successfully synced (all tasks run)";

/// A sync that has deleted a forced Job, which a finalizer keeps.
fn forcing() -> World {
    let job = object("Job/j", &[("sync-options", "Replace=true,Force=true")]);
    let held = with(job.clone(), json!({"metadata": {"finalizers": ["a/b"]}}));
    let mut world =
        World::new([plain("Deployment/stuck"), job, plain("Ingress/z")]).holding([held]);
    world.request(json!({}));
    assert_eq!(world.step(), Some(Pause::Watch(Duration::from_secs(3))));
    assert_eq!(
        world.verdict(),
        "Running: waiting for deletion of batch/Job/j"
    );
    world
}

#[test]
fn a_forced_object_is_created_once_the_old_one_has_gone() {
    let mut world = forcing();
    world.finish();
    world.edit("Job/j", json!({"metadata": {"finalizers": []}}));
    world.finish();
    assert_eq!(world.verdict(), ALL_RUN);
    assert_eq!(
        world.changes(),
        [
            "create Deployment/stuck",
            "delete Job/j",
            "create Job/j",
            "create Ingress/z"
        ]
    );
}

#[test]
fn the_wait_for_a_forced_object_can_be_terminated() {
    let mut world = forcing();
    world.edit_app(json!({"status": {"operationState": {"phase": "Terminating"}}}));
    assert_eq!(world.step(), None);
    assert_eq!(world.verdict(), "Failed: Operation terminated");
}

#[test]
fn the_wait_for_a_forced_object_ends_after_five_minutes() {
    let mut world = forcing();
    world.now += Duration::from_secs(299);
    world.step();
    assert!(world.verdict().contains("waiting for deletion"));
    world.finish();
    assert!(
        world
            .verdict()
            .contains("timed out waiting for batch/Job/j to be deleted")
    );
}

#[test]
fn an_object_waits_a_minute_for_the_api_of_its_new_crd() {
    let mut world = World::new(["Widget/w", "CustomResourceDefinition/widgets"].map(plain));
    world.crds_are_slow = true;
    world.request(json!({}));
    assert_eq!(world.step(), Some(Pause::Watch(Duration::from_secs(1))));
    world.finish();
    assert_eq!(
        world.verdict(),
        "Running: waiting for the API of apiextensions.k8s.io/CustomResourceDefinition/widgets"
    );

    let mut never = world.clone();
    never.finish();
    assert!(never.verdict().ends_with("reason: no matches for kind"));

    world.crds_are_slow = false;
    assert_eq!(world.step(), None);
    assert_eq!(world.verdict(), ALL_RUN);
    assert_eq!(
        world.changes(),
        ["create CustomResourceDefinition/widgets", "create Widget/w"]
    );
}

#[test]
fn a_kind_that_the_sync_does_not_define_is_not_waited_for() {
    let mut world = World::new([plain("Widget/w")]);
    world.crds_are_slow = true;
    world.request(json!({"syncOptions": ["SkipDryRunOnMissingResource=true"]}));
    assert_eq!(world.step(), None);
    assert!(world.verdict().ends_with("reason: no matches for kind"));
}

#[test]
fn a_hook_whose_create_went_unanswered_runs_once() {
    let mut world = World::new([hook("Job/migrate", "PreSync")]);
    world.request(json!({}));
    world.edit_app(json!({"operation": {"retry": {"limit": 1}}}));
    world.lost_replies = 1;
    world.finish();
    assert_eq!(
        world.changes(),
        ["create Job/migrate", "release Job/migrate"]
    );
    assert_eq!(world.state().phase.as_str(), "Succeeded");
}

#[test]
fn a_partly_stored_wave_is_finished_before_anything_is_waited_for() {
    let slow = with(
        plain("ConfigMap/old"),
        json!({"metadata": {"finalizers": ["a/b"]}}),
    );
    let git = [
        plain("Deployment/stuck"),
        plain("Ingress/z"),
        in_wave("ConfigMap/late", "1"),
    ];
    for after_write in 1..8 {
        let mut world = World::new(git.clone()).holding([slow.clone()]);
        (world.stores_as_it_goes, world.killed_at) = (true, Some(after_write));
        world.request(json!({"prune": true}));
        world.step();
        world.finish();
        assert!(world.live("Ingress/z").is_some(), "{:?}", world.log);
        assert!(world.live("ConfigMap/late").is_none(), "{:?}", world.log);
    }
}

#[test]
fn a_dry_run_that_failed_in_part_lets_no_successor_apply_anything() {
    for after_write in 1..4 {
        let mut world =
            World::new(["ConfigMap/a", "ConfigMap/malformed", "ConfigMap/z"].map(plain));
        (world.stores_as_it_goes, world.killed_at) = (true, Some(after_write));
        world.request(json!({}));
        world.step();
        world.finish();
        assert_eq!(
            world.verdict(),
            "Failed: one or more objects failed to apply (dry run)"
        );
        assert!(world.cluster.is_empty());
    }
}

#[test]
fn a_failed_last_look_does_not_end_a_cascade() {
    let check = |failure, expected| {
        let mut world = World::new([plain("ConfigMap/a")]).sync(json!({}));
        (world.stale_cache, world.reads_fail) = (Some(Objects::new()), Some(failure));
        world.ask_for_deletion(&[finalizer::RESOURCES]);
        assert_eq!(world.try_delete().ok(), Some(Some(expected)));
    };
    let failed = DeletionAction::Fail("the GET failed".into());
    check(FailureKind::Unanswered, failed.clone());
    check(FailureKind::Refused, failed);
    check(FailureKind::Forbidden, DeletionAction::Complete);
}

#[test]
fn retries_without_a_back_off_slow_down() {
    let mut world = World::new([plain("ConfigMap/refused")]);
    world.request(json!({}));
    world.edit_app(json!({"operation": {"retry": {"limit": -1, "backoff": {"duration": "0"}}}}));
    let waits = (0..16).map(|_| {
        let Some(Pause::Watch(wait)) = world.step() else {
            panic!("{}", world.verdict())
        };
        world.now += wait;
        wait.as_secs()
    });
    assert_eq!(
        waits.collect::<Vec<_>>(),
        [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 4, 8, 10, 10, 10]
    );
}

#[test]
fn a_forced_job_runs_once_in_a_sync_however_that_is_interrupted() {
    let job = object("Job/j", &[("sync-options", "Replace=true,Force=true")]);
    let interruptions: [fn(&mut World); 2] =
        [|it| it.killed_at = Some(3), |it| it.lost_replies = 1];
    for interrupt in interruptions {
        let mut world = World::new([job.clone()]).holding([job.clone()]);
        interrupt(&mut world);
        world.request(json!({}));
        world.step();
        world.finish();
        assert_eq!(world.verdict(), ALL_RUN);
        assert_eq!(world.changes(), ["delete Job/j", "create Job/j"]);

        world.git = vec![with(job.clone(), json!({"spec": {"next": "commit"}}))];
        let mut world = world.sync(json!({}));
        world.pass_time();
        assert_eq!(world.sync(json!({})).changes().len(), 6);
    }
}

#[test]
fn results_that_could_not_be_stored_are_recalled_in_their_attempt_only() {
    let mut world = World::new(["ConfigMap/a", "ConfigMap/refused"].map(plain));
    world.request(json!({}));
    world.edit_app(json!({"operation": {"retry": {"limit": 1}}}));
    world.loses_the_hub = true;
    world.step();
    world.finish();
    assert_eq!(
        world.changes(),
        ["create ConfigMap/a", "update ConfigMap/a"]
    );
    assert_eq!(world.state().retry_count, 1);
}

#[test]
fn a_cascade_that_is_answered_in_parts_deletes_one_whole_wave() {
    let live = [
        in_wave("ConfigMap/a", "1"),
        in_wave("ConfigMap/b", "1"),
        plain("ConfigMap/c"),
    ];
    let mut world = World::new([]).holding(live);
    world.stores_as_it_goes = true;
    world.ask_for_deletion(&[finalizer::RESOURCES]);
    assert_eq!(world.try_delete().ok(), Some(Some(DeletionAction::Wait)));
    assert_eq!(world.labels(), ["ConfigMap/c"]);
}
