//! Order, waves, hooks and their messages.

use std::time::Duration;

use serde_json::{Value, json};
use tiphys_object::Manifest;

use super::world::*;
use crate::Pause;

const ALL_RUN: &str = "Succeeded: successfully synced (all tasks run)";
const NO_MORE: &str = "Succeeded: successfully synced (no more tasks)";
const UNSUCCESSFUL: &str = "Failed: one or more synchronization tasks completed unsuccessfully";

pub fn hook(label: &str, phases: &str) -> Value {
    object(label, &[("hook", phases)])
}

pub fn in_wave(label: &str, wave: &str) -> Value {
    object(label, &[("sync-wave", wave)])
}

#[track_caller]
fn check(world: World, sync: Value, changes: &[&str], verdict: &str) -> World {
    let world = world.sync(sync);
    assert_eq!(
        (world.changes(), world.verdict()),
        (changes.to_vec(), verdict.to_owned())
    );
    world
}

#[test]
fn a_plain_sync_stores_its_start_and_its_end() {
    let git = ["Deployment/stuck", "ConfigMap/b", "Secret/z", "ConfigMap/a"].map(plain);
    let world = World::new(git).sync(json!({}));
    assert_eq!(
        world.log,
        [
            "store Running",
            "create Secret/z",
            "create ConfigMap/a",
            "create ConfigMap/b",
            "create Deployment/stuck",
            "store Succeeded"
        ]
    );
    assert_eq!(world.verdict(), ALL_RUN);
    assert_eq!(
        world.results()[0],
        "Secret/z Synced Running: secret/z created"
    );
    assert_eq!(world.app.operation, None);
}

#[test]
fn a_wave_waits_for_the_health_of_the_one_before() {
    let mut world = World::new([in_wave("ConfigMap/late", "1"), plain("Deployment/stuck")]);
    world.request(json!({}));
    assert_eq!(world.step(), Some(Pause::Settle(Duration::from_secs(2))));
    assert_eq!(world.step(), Some(Pause::Watch(Duration::from_secs(60))));
    assert_eq!(
        world.verdict(),
        "Running: waiting for healthy state of apps/Deployment/stuck"
    );
    world.set_health("Deployment/stuck", "Healthy");
    assert_eq!(world.step(), None);
    assert_eq!(
        world.changes(),
        ["create Deployment/stuck", "create ConfigMap/late"]
    );
}

#[test]
fn health_from_before_the_apply_does_not_end_a_wave() {
    let mut world = World::new([in_wave("ConfigMap/late", "1"), plain("Deployment/stuck")])
        .holding([plain("Deployment/stuck")]);
    world.set_health("Deployment/stuck", "Healthy");
    world.stale_cache = Some(world.cluster.clone());
    world.set_health("Deployment/stuck", "Progressing");
    assert_eq!(world.sync(json!({})).changes(), ["update Deployment/stuck"]);
}

#[test]
fn an_awaited_object_that_vanishes_fails_the_sync() {
    let mut world = World::new([in_wave("ConfigMap/late", "1"), plain("Deployment/stuck")]);
    world.request(json!({}));
    world.step();
    world.cluster.clear();
    world.step();
    let reason = "Resource apps/Deployment/stuck is missing, it might have been deleted";
    assert_eq!(world.verdict(), format!("{UNSUCCESSFUL}, reason: {reason}"));
}

#[test]
fn hooks_run_around_the_resources() {
    let git = [
        hook("Job/post", "PostSync"),
        hook("Job/alarm", "SyncFail"),
        plain("Deployment/web"),
        object("Job/pre", &[("helm.sh/hook", "pre-upgrade")]),
        object("Job/test", &[("helm.sh/hook", "test")]),
        hook("ConfigMap/skipped", "Skip"),
    ];
    let changes = [
        "create Job/pre",
        "create Deployment/web",
        "release Job/pre",
        "create Job/post",
        "release Job/post",
    ];
    check(World::new(git.clone()), json!({}), &changes, NO_MORE);
    let selection = json!({"resources": [{"group": "apps", "kind": "Deployment", "name": "web"}]});
    for hookless in [selection, json!({"syncStrategy": {"apply": {}}})] {
        check(
            World::new(git.clone()),
            hookless,
            &["create Deployment/web"],
            ALL_RUN,
        );
    }
}

#[test]
fn a_failed_hook_stops_the_sync_and_runs_the_sync_fail_hooks() {
    let git = [
        hook("Job/bad", "PreSync"),
        plain("ConfigMap/a"),
        hook("Job/alarm", "SyncFail"),
    ];
    let changes = [
        "create Job/bad",
        "create Job/alarm",
        "release Job/bad",
        "release Job/alarm",
    ];
    check(World::new(git), json!({}), &changes, UNSUCCESSFUL);
}

#[test]
fn a_failed_apply_lets_its_wave_finish() {
    let reason = "reason: ConfigMap/refused is invalid: null";
    let verdict = format!("Failed: one or more objects failed to apply, {reason}");
    check(
        World::new([plain("ConfigMap/refused")]),
        json!({}),
        &[],
        &verdict,
    );
    let git = ["ConfigMap/refused", "Service/web"].map(plain);
    let verdict = format!("{UNSUCCESSFUL}, {reason}");
    check(
        World::new(git),
        json!({}),
        &["create Service/web"],
        &verdict,
    );
}

#[test]
fn secret_values_reach_no_result() {
    let secret = with(
        plain("Secret/refused"),
        json!({"data": {"key": "aHVudGVyMg=="}}),
    );
    let world = World::new([secret]).sync(json!({}));
    assert!(
        world
            .verdict()
            .ends_with(r#"is invalid: {"key":"++++++++"}"#)
    );
    assert!(!json!(world.app).to_string().contains("aHVudGVyMg"));
}

#[test]
fn delete_policies_follow_the_outcome_of_the_operation() {
    let check = |policy, resource, survives| {
        let hook = object(
            "Job/h",
            &[("hook", "PreSync"), ("hook-delete-policy", policy)],
        );
        let world = World::new([hook, plain(resource)]).sync(json!({}));
        assert_eq!(
            world.live("Job/h").is_some(),
            survives,
            "{policy} with {resource}"
        );
    };
    check("HookSucceeded", "ConfigMap/a", false);
    check("HookSucceeded", "ConfigMap/refused", true);
    check("HookFailed", "ConfigMap/a", true);
    check("HookFailed", "ConfigMap/refused", false);
    check("BeforeHookCreation", "ConfigMap/a", true);
}

#[test]
fn each_sync_runs_a_named_hook_anew() {
    let mut world = World::new([hook("Job/h", "Sync")]).sync(json!({}));
    world.log.clear();
    check(
        world,
        json!({}),
        &["delete Job/h", "create Job/h", "release Job/h"],
        NO_MORE,
    );
}

#[test]
fn an_operation_with_hooks_outlasts_the_second_that_names_it() {
    let mut world = World::new([hook("ConfigMap/h", "Sync")]);
    world.now += Duration::from_millis(300);
    world.request(json!({}));
    assert_eq!(
        world.step(),
        Some(Pause::Settle(Duration::from_millis(700)))
    );
}

#[test]
fn a_hook_waits_for_its_predecessor_to_go() {
    let slow = with(
        hook("Job/h", "Sync"),
        json!({"metadata": {"finalizers": ["example/slow"]}}),
    );
    let world = World::new([hook("Job/h", "Sync")]).holding([slow]);
    let waiting = "Running: waiting for deletion of hook batch/Job/h";
    check(world, json!({}), &["delete Job/h"], waiting);
}

#[test]
fn a_nameless_hook_is_named_by_revision_phase_and_start() {
    let nameless = with(
        hook("Job/", "PreSync"),
        json!({"metadata": {"generateName": "seed-"}}),
    );
    let world = World::new([nameless]).sync(json!({}));
    assert_eq!(world.labels(), ["Job/seed-0123456-presync-1700000000"]);
}

#[test]
fn a_hook_deleted_as_it_ends_still_has_its_outcome_recorded() {
    let job = with(
        hook("Job/bad", "Sync"),
        json!({"spec": {"ttlSecondsAfterFinished": 0}}),
    );
    let world = World::new([job]).sync(json!({}));
    assert_eq!(world.results(), ["Job/bad Synced Failed: job/bad created"]);
    assert!(world.cluster.is_empty());
}

#[test]
fn prunes_go_highest_wave_first_and_prune_last_after_all() {
    let live = [
        in_wave("ConfigMap/one", "1"),
        in_wave("ConfigMap/five", "5"),
        object(
            "ConfigMap/last",
            &[("sync-wave", "9"), ("sync-options", "PruneLast=true")],
        ),
    ];
    let world = World::new([in_wave("ConfigMap/new", "20")]).holding(live);
    let changes = [
        "delete ConfigMap/five",
        "delete ConfigMap/one",
        "create ConfigMap/new",
        "delete ConfigMap/last",
    ];
    check(world, json!({"prune": true}), &changes, ALL_RUN);
}

#[test]
fn the_next_wave_waits_for_a_pruned_object_to_go() {
    let slow = with(
        plain("ConfigMap/old"),
        json!({"metadata": {"finalizers": ["example/slow"]}}),
    );
    let mut world = World::new([in_wave("ConfigMap/new", "1")]).holding([slow]);
    world.stale_cache = Some(world.cluster.clone());
    let waiting = "Running: waiting for deletion of /ConfigMap/old";
    check(
        world,
        json!({"prune": true}),
        &["delete ConfigMap/old"],
        waiting,
    );
}

#[test]
fn a_namespace_or_definition_moves_ahead_of_its_first_user() {
    let git = [
        plain("Widget/w"),
        in_wave("CustomResourceDefinition/widgets", "3"),
        in_wave("Namespace/shared", "3"),
        with(
            in_wave("ConfigMap/a", "-1"),
            json!({"metadata": {"namespace": "shared"}}),
        ),
    ];
    let changes = [
        "create Namespace/shared",
        "create ConfigMap/a",
        "create CustomResourceDefinition/widgets",
        "create Widget/w",
    ];
    check(World::new(git), json!({}), &changes, ALL_RUN);
}

#[test]
fn the_destination_namespace_is_created_untracked_within_the_first_step() {
    let sync = json!({"syncOptions": ["CreateNamespace=true"]});
    let mut world = World::new([plain("ConfigMap/a")]);
    world.request(sync.clone());
    assert_eq!(world.step(), None);
    assert_eq!(
        world.changes(),
        ["create Namespace/web", "create ConfigMap/a"]
    );
    assert_eq!(
        world
            .live("Namespace/web")
            .unwrap()
            .at(&["metadata", "annotations"]),
        None
    );

    world.log.clear();
    let mut world = check(world, sync.clone(), &["update ConfigMap/a"], ALL_RUN);
    let policy = json!({"managedNamespaceMetadata": {"labels": {"team": "a"}}});
    world.edit_app(json!({"spec": {"syncPolicy": policy}}));
    assert_eq!(
        world
            .sync(sync)
            .live("Namespace/web")
            .unwrap()
            .label("team"),
        Some("a")
    );
}

#[test]
fn an_unknown_kind_is_invalid_unless_its_dry_run_is_skipped() {
    let invalid = "Failed: one or more synchronization tasks are not valid: The Kubernetes API could \
        not find example.com/Widget for requested resource web/w. Make sure the \"Widget\" CRD is \
        installed on the destination cluster.";
    let world = check(World::new([plain("Widget/w")]), json!({}), &[], invalid);
    assert!(world.results()[0].starts_with("Widget/w SyncFailed -: The Kubernetes API could not"));
    let skip = json!({"syncOptions": ["SkipDryRunOnMissingResource=true"]});
    check(world, skip, &["create Widget/w"], ALL_RUN);
}

#[test]
fn objects_in_sync_can_be_left_alone() {
    let world =
        World::new(["ConfigMap/a", "ConfigMap/b"].map(plain)).holding([plain("ConfigMap/a")]);
    let sync = json!({"syncOptions": ["ApplyOutOfSyncOnly=true"]});
    let world = check(world, sync, &["create ConfigMap/b"], ALL_RUN);
    assert_eq!(
        world.results(),
        ["ConfigMap/b Synced Running: configmap/b created"]
    );
}
