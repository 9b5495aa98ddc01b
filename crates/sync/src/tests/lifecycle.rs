//! Retries, termination, the time-out, history, and writes that meet another writer.

use std::time::Duration;

use serde_json::json;
use tiphys_argocd::OperationPhase;

use super::waves::hook;
use super::world::*;
use crate::{Pause, Run, StepResult};

const REFUSED: &str =
    "one or more objects failed to apply, reason: ConfigMap/refused is invalid: null";

fn terminate(world: &mut World) {
    world.edit_app(json!({"status": {"operationState": {"phase": "Terminating"}}}));
}

#[test]
fn retries_wait_longer_each_time() {
    let mut world = World::new([plain("ConfigMap/refused")]);
    world.edit_app(json!({"operation": {"sync": {}, "retry": {"limit": 2}}}));
    for (attempt, seconds) in [(1, 10), (2, 20)] {
        let wait = Duration::from_secs(seconds);
        assert_eq!(world.step(), Some(Pause::Watch(wait)));
        assert_eq!(
            world.verdict(),
            format!("Running: {REFUSED}. Retrying attempt #{attempt} at 10:13PM.")
        );
        assert_eq!(world.step(), Some(Pause::Watch(wait)));
        world.now += wait;
    }
    assert_eq!(world.step(), None);
    assert_eq!(
        world.verdict(),
        format!("Failed: {REFUSED} (retried 2 times).")
    );
    assert_eq!(world.state().started_at.unix(), START);
}

#[test]
fn a_retry_runs_the_hooks_again() {
    let mut world = World::new([hook("Job/bad", "PreSync")]);
    world.edit_app(json!({"operation": {"sync": {}, "retry": {"limit": 1}}}));
    world.finish();
    let once = ["create Job/bad", "release Job/bad"];
    assert_eq!(
        world.changes(),
        [&once[..], &["delete Job/bad"], &once].concat()
    );
}

#[test]
fn a_refreshing_retry_forgets_the_revision() {
    let mut world = World::new([plain("ConfigMap/refused")]);
    let retry = json!({"limit": 1, "refresh": true});
    world.edit_app(json!({"operation": {"sync": {"revision": "v1"}, "retry": retry}}));
    world.step();
    let later = world.now + Duration::from_secs(10);
    let run = Run::resume(&world.app, None, later).unwrap();
    assert_eq!(run.sources().1, [""]);
}

#[test]
fn a_malformed_backoff_ends_the_operation() {
    let mut world = World::new([plain("ConfigMap/refused")]);
    let retry = json!({"limit": 1, "backoff": {"duration": "soon"}});
    world.edit_app(json!({"operation": {"sync": {}, "retry": retry}}));
    world.step();
    let cause = "(failed to retry: unable to parse soon as a duration)";
    assert_eq!(world.verdict(), format!("Error: {REFUSED} {cause}"));
}

#[test]
fn termination_deletes_running_hooks_and_is_not_retried() {
    let git = [
        hook("Job/stuck", "PreSync"),
        hook("Job/done", "PreSync"),
        hook("Job/alarm", "SyncFail"),
    ];
    let mut world = World::new(git);
    world.edit_app(json!({"operation": {"sync": {}, "retry": {"limit": -1}}}));
    world.step();
    world.pass_time();
    terminate(&mut world);
    assert_eq!(world.step(), None);
    assert_eq!(world.verdict(), "Failed: Operation terminated");
    assert_eq!(world.labels(), ["Job/done"]);
    assert_eq!(
        world.results(),
        [
            "Job/done Synced Succeeded: job/done created",
            "Job/stuck Synced Failed: Terminated"
        ]
    );
}

#[test]
fn termination_finds_a_hook_whose_start_was_never_stored() {
    let mut world = World::new([hook("Job/stuck", "PreSync")]);
    world.request(json!({}));
    world.killed_at = Some(2);
    assert!(world.try_step().is_err());
    terminate(&mut world);
    world.step();
    assert_eq!(
        world.changes(),
        ["create Job/stuck", "release Job/stuck", "delete Job/stuck"]
    );
}

#[test]
fn the_timeout_terminates_and_says_so_whoever_finishes() {
    for killed_at in [None, Some(4)] {
        let mut world = World::new([hook("Job/stuck", "PreSync")]);
        (world.timeout, world.killed_at) = (Some(Duration::from_secs(5)), killed_at);
        world.request(json!({}));
        world.finish();
        world.finish();
        let expected = "Failed: Operation terminated, triggered by controller sync timeout";
        assert_eq!(
            (world.verdict().as_str(), world.cluster.len()),
            (expected, 0)
        );
    }
}

#[test]
fn history_keeps_the_newest_full_syncs() {
    let mut world = World::new([plain("ConfigMap/a")]);
    world.edit_app(json!({"spec": {"revisionHistoryLimit": 2}}));
    let selective = json!({"resources": [{"kind": "ConfigMap", "name": "a"}]});
    for sync in [
        json!({}),
        json!({}),
        json!({"dryRun": true}),
        selective,
        json!({}),
    ] {
        world = world.sync(sync);
    }
    let history = world.app.status.history.iter();
    let history: Vec<_> = history
        .map(|entry| (entry.id, entry.revision.as_str()))
        .collect();
    assert_eq!(history, [(1, REVISION), (2, REVISION)]);
}

#[test]
fn results_meet_another_writer_without_undoing_it() {
    let mut world = World::new([hook("Job/stuck", "Sync")]);
    world.request(json!({}));
    world.step();
    let mut run = Run::resume(&world.app, None, world.now).unwrap();
    let phase_on =
        |run: &Run, world: &World| Some(run.put_on(&world.app)?.status.operation_state?.phase);

    terminate(&mut world);
    assert_eq!(phase_on(&run, &world), Some(OperationPhase::Terminating));
    run.conclude(StepResult::Succeeded("done".into()), world.now);
    assert_eq!(phase_on(&run, &world), Some(OperationPhase::Succeeded));

    world.edit_app(json!({"status": {"operationState": {"startedAt": "2030-01-01T00:00:00Z"}}}));
    assert_eq!(phase_on(&run, &world), None);
    world.request(json!({}));
    assert_eq!(phase_on(&run, &world), None);
}

#[test]
fn a_state_too_large_to_store_ends_short_and_for_good() {
    let mut world = World::new([hook("Job/stuck", "Sync")]);
    world.edit_app(json!({"operation": {"sync": {"manifests": ["{}"]}, "retry": {"limit": -1}}}));
    world.step();
    let mut run = Run::resume(&world.app, None, world.now).unwrap();
    run.give_up_as_too_large(world.now);
    world.app = run.put_on(&world.app).unwrap();
    assert!(
        world
            .verdict()
            .starts_with("Error: The operation's results are too large")
    );
    assert_eq!((world.results().len(), &world.app.operation), (0, &None));
}
