//! When a comparison starts a sync.

use std::time::Duration;

use serde_json::{Value, json};

use super::world::*;
use crate::{AutoSync, AutoSyncInput, SelfHeal, auto_sync};

/// An automated Application whose only resource has drifted.
pub fn drifted(patch: Value) -> World {
    let mut world = World::new([plain("ConfigMap/a")]);
    world.edit_app(json!({
        "spec": {"syncPolicy": {"automated": {}}},
        "status": {
            "sync": {"status": "OutOfSync", "revision": REVISION},
            "resources": [{"kind": "ConfigMap", "name": "a", "namespace": "web", "status": "OutOfSync"}],
        },
    }));
    world.edit_app(patch);
    world
}

#[test]
fn a_prune_that_was_put_off_is_made_once_the_api_is_back() {
    let mut world = drifted(policy(json!({"prune": true}))).holding([plain("Secret/old")]);
    world.undiscovered_api = Some("example.com".into());
    assert!(starts(&mut world));
    world.finish();
    world.edit_app(json!({"status": {"resources": [
        {"kind": "ConfigMap", "name": "kept", "status": "Synced"},
        {"kind": "Secret", "name": "old", "status": "OutOfSync", "requiresPruning": true},
    ]}}));
    assert!(!starts(&mut world));
    assert!(
        world.app.status.conditions[0]
            .message
            .contains("the API example.com")
    );

    world.undiscovered_api = None;
    assert!(starts(&mut world));
    world.finish();
    assert!(world.live("Secret/old").is_none() && !starts(&mut world));
}

fn input(world: &World) -> AutoSyncInput<'static> {
    AutoSyncInput {
        undiscovered_api: world.undiscovered_api.as_ref().map(|_| "example.com"),
        now: world.now,
        window_is_open: true,
        revisions_may_differ: true,
        renders_nothing: world.git.is_empty(),
        put_off: &[],
        self_heal: SelfHeal::default(),
    }
}

pub fn decide(world: &mut World) -> AutoSync {
    let input = input(world);
    auto_sync(&mut world.app, input)
}

pub fn starts(world: &mut World) -> bool {
    matches!(decide(world), AutoSync::Started { .. })
}

pub fn policy(automated: Value) -> Value {
    json!({"spec": {"syncPolicy": {"automated": automated}}})
}

#[test]
fn an_automated_sync_takes_one_write_beyond_the_one_that_starts_it() {
    let mut world = drifted(json!({}));
    let event = format!("Initiated automated sync to '{REVISION}'");
    assert_eq!(decide(&mut world), AutoSync::Started { event });
    let source = json!({"repoURL": "https://git.example/shop", "path": "."});
    assert_eq!(
        json!(world.app.operation),
        json!({
            "initiatedBy": {"automated": true},
            "retry": {"limit": 5},
            "sync": {"revision": REVISION, "source": source},
        })
    );
    world.finish();
    assert_eq!(world.log, ["create ConfigMap/a", "store Succeeded"]);
}

#[test]
fn nothing_starts_unless_every_condition_holds() {
    let extra =
        json!([{"kind": "ConfigMap", "name": "a", "status": "OutOfSync", "requiresPruning": true}]);
    for patch in [
        policy(Value::Null),
        policy(json!({"enabled": false})),
        json!({"operation": {"sync": {}}}),
        json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}),
        json!({"status": {"sync": {"status": "Synced"}}}),
        json!({"status": {"resources": extra}}),
    ] {
        assert_eq!(
            decide(&mut drifted(patch.clone())),
            AutoSync::Idle,
            "{patch}"
        );
    }
}

#[test]
fn a_revision_is_attempted_once() {
    let mut world = drifted(json!({})).sync(json!({}));
    assert!(!starts(&mut world));
    world.edit_app(json!({"status": {"sync": {"revision": "next"}}}));
    let unchanged = AutoSyncInput {
        revisions_may_differ: false,
        ..input(&world)
    };
    assert_eq!(auto_sync(&mut world.app, unchanged), AutoSync::Idle);
    assert!(starts(&mut world));
}

#[test]
fn a_failed_attempt_is_reported_until_the_source_changes() {
    let mut world = drifted(policy(json!({"selfHeal": true})));
    world.git = vec![plain("ConfigMap/malformed")];
    let mut world = world.sync(json!({}));
    assert!(!starts(&mut world));
    let cause = "one or more objects failed to apply (dry run)";
    let conditions = &world.app.status.conditions;
    assert_eq!(
        conditions[0].message,
        format!("Failed last sync attempt to [{REVISION}]: {cause}")
    );
    world.edit_app(json!({"spec": {"source": {"path": "mended"}}}));
    assert!(starts(&mut world) && world.app.status.conditions.is_empty());
}

#[test]
fn self_healing_is_selective_and_backs_off() {
    let mut world = drifted(policy(json!({"selfHeal": true}))).sync(json!({}));
    for seconds in [0, 2, 6, 18, 54, 162, 300, 300] {
        let wait = Duration::from_secs(seconds);
        if seconds > 0 {
            assert_eq!(decide(&mut world), AutoSync::Later(wait));
        }
        world.now += wait;
        assert!(starts(&mut world));
        world.finish();
    }
    let sync = json!(world.state().operation.sync);
    assert_eq!(
        sync["resources"],
        json!([{"kind": "ConfigMap", "name": "a"}])
    );
    assert_eq!(sync["autoHealAttemptsCount"], 8);
}

#[test]
fn a_closed_window_defers_to_the_next_minute() {
    let mut world = drifted(json!({}));
    let closed = AutoSyncInput {
        window_is_open: false,
        ..input(&world)
    };
    assert_eq!(
        auto_sync(&mut world.app, closed),
        AutoSync::Later(Duration::from_secs(40))
    );
    assert_eq!(world.app.operation, None);
}
