//! A sync or a deletion that is interrupted after each of its writes in turn.

use serde_json::{Value, json};
use tiphys_argocd::names::finalizer;
use tiphys_object::Manifest;

use super::waves::{hook, in_wave};
use super::world::*;
use crate::HOOK_STAMP;

#[derive(Clone, Copy, Debug)]
enum Interruption {
    /// Nothing more is written, not even the rest of a batch.
    Crash,
    /// The step under way ends and stores its results.
    Handoff,
}

fn manifests() -> Vec<Value> {
    let short_lived = json!({"spec": {"ttlSecondsAfterFinished": 0}});
    vec![
        hook("Job/migrate", "PreSync"),
        with(
            hook("Job/", "PreSync"),
            json!({"metadata": {"generateName": "seed-"}}),
        ),
        with(hook("Job/brief", "PreSync"), short_lived),
        hook("Job/twice", "PreSync,PostSync"),
        in_wave("ConfigMap/settings", "-1"),
        plain("Deployment/web"),
        hook("ConfigMap/beside", "Sync"),
        in_wave("Deployment/worker", "1"),
        object(
            "Job/notify",
            &[
                ("hook", "PostSync"),
                ("hook-delete-policy", "HookSucceeded"),
            ],
        ),
        hook("Job/alarm", "SyncFail"),
    ]
}

/// A second sync, so that the hooks of the first are in the way.
fn second_sync(git: Vec<Value>) -> World {
    let mut world = World::new(manifests())
        .sync(json!({}))
        .holding([plain("ConfigMap/old")]);
    world.git = git;
    world.log.clear();
    world.request(json!({"prune": true}));
    world
}

/// The hooks that were created, and the objects that are left.
fn traces(world: &World) -> (Vec<&str>, Vec<String>) {
    let mut created = world.changes();
    created.retain(|change| change.starts_with("create"));
    created.sort_unstable();
    for live in world.cluster.values() {
        assert!(
            !live.has_finalizer(finalizer::HOOK),
            "{} is still held",
            live.key()
        );
    }
    (created, world.labels())
}

fn interrupt(world: &mut World, how: Interruption, after_write: usize) {
    world.killed_at = matches!(how, Interruption::Crash).then_some(after_write);
    while world.log.len() < after_write && matches!(world.try_step(), Ok(Some(_))) {
        if world.log.len() < after_write {
            world.pass_time();
        }
    }
}

/// Tries every write, with a successor that comes at once, late, or with the cache it had at the
/// start. Each must end as the undisturbed sync does.
fn check_every_interruption(start: &World, phase: &str, created: &[&str]) {
    let mut undisturbed = start.clone();
    undisturbed.finish();
    assert_eq!(undisturbed.state().phase.as_str(), phase);
    assert_eq!(traces(&undisturbed).0, created);

    for after_write in 1..=undisturbed.log.len() {
        for how in [Interruption::Crash, Interruption::Handoff] {
            for (is_late, is_stale) in [(false, false), (true, false), (true, true)] {
                let mut world = start.clone();
                interrupt(&mut world, how, after_write);
                if is_late {
                    world.pass_time();
                }
                world.stale_cache = is_stale.then(|| start.cluster.clone());
                world.step();
                world.stale_cache = None;
                world.finish();
                let case = format!(
                    "{how:?} after {after_write}, {is_late} {is_stale}: {:#?}",
                    world.log
                );
                assert_eq!(world.state().phase.as_str(), phase, "{case}");
                assert_eq!(traces(&world), traces(&undisturbed), "{case}");
                let history = |world: &World| world.app.status.history.len();
                assert_eq!(history(&world), history(&undisturbed), "{case}");
            }
        }
    }
}

#[test]
fn an_interrupted_sync_succeeds_with_each_hook_run_once_and_one_history_entry() {
    let start = second_sync(manifests());
    let created = [
        "create ConfigMap/beside",
        "create Job/brief",
        "create Job/migrate",
        "create Job/notify",
        "create Job/seed-0123456-presync-1700000010",
        "create Job/twice",
        "create Job/twice",
    ];
    check_every_interruption(&start, "Succeeded", &created);
    let mut storing = start.clone();
    storing.stores_as_it_goes = true;
    check_every_interruption(&storing, "Succeeded", &created);
    let mut world = start.clone();
    world.finish();
    assert_eq!(
        world.app.status.history.len(),
        start.app.status.history.len() + 1
    );
}

#[test]
fn an_interrupted_failure_runs_its_sync_fail_hook_once() {
    let git = vec![
        object(
            "Job/bad",
            &[("hook", "PreSync"), ("hook-delete-policy", "HookFailed")],
        ),
        hook("Job/twice", "PreSync,SyncFail"),
        hook("Job/alarm", "SyncFail"),
    ];
    let created = [
        "create Job/alarm",
        "create Job/bad",
        "create Job/twice",
        "create Job/twice",
    ];
    check_every_interruption(&second_sync(git), "Failed", &created);
}

#[test]
fn a_failure_is_stored_before_its_sync_fail_hook_starts() {
    let world = World::new([plain("ConfigMap/refused"), hook("Job/alarm", "SyncFail")]);
    let log = world.sync(json!({})).log;
    assert_eq!(
        log[..3],
        ["store Running", "store Running", "create Job/alarm"]
    );
}

#[test]
fn a_hook_that_stock_started_but_never_stored_is_adopted() {
    let check = |age_seconds: i64, expected: &[&str]| {
        let mut world = World::new([hook("Job/h", "PreSync")]);
        world.request(json!({}));
        world.killed_at = Some(2);
        assert!(world.try_step().is_err());
        let created = tiphys_argocd::Time::from_unix(START - age_seconds);
        let metadata = json!({"annotations": {HOOK_STAMP: null}, "creationTimestamp": created});
        world.edit("Job/h", json!({"metadata": metadata}));
        world.log.clear();
        world.killed_at = None;
        world.finish();
        assert_eq!(world.changes(), expected);
    };
    check(0, &["release Job/h"]);
    check(
        1,
        &[
            "release Job/h",
            "delete Job/h",
            "create Job/h",
            "release Job/h",
        ],
    );
}

#[test]
fn an_interrupted_deletion_runs_each_hook_once() {
    let git = [
        with(
            hook("Job/", "PreDelete"),
            json!({"metadata": {"generateName": "drain-"}}),
        ),
        in_wave("ConfigMap/a", "1"),
        plain("ConfigMap/b"),
        object(
            "Job/bye",
            &[
                ("hook", "PostDelete"),
                ("hook-delete-policy", "HookSucceeded"),
            ],
        ),
    ];
    let mut start = World::new(git).sync(json!({}));
    start.log.clear();
    start.ask_for_deletion(&super::deletion::EVERY_FINALIZER);
    let mut undisturbed = start.clone();
    undisturbed.finish_deletion();
    for after_write in 1..=undisturbed.log.len() {
        let mut world = start.clone();
        world.killed_at = Some(after_write);
        world.finish_deletion();
        assert_eq!(world.log, undisturbed.log);
        assert!(world.cluster.is_empty() && world.app.metadata.finalizers.is_empty());
    }
}
