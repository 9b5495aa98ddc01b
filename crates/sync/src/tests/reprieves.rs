//! Objects that a prune or a cascade is told to leave alone.

use serde_json::json;
use tiphys_argocd::Tracking;
use tiphys_argocd::names::finalizer::RESOURCES;
use tiphys_object::Manifest;

use super::waves::in_wave;
use super::world::*;
use crate::{DeletionAction, Heir, Hold, HoldKind, Reprieve, put_off_by};

/// `ConfigMap/shared` is wanted by another, and so is something in `Namespace/web`.
fn world() -> World {
    let live = [
        plain("ConfigMap/shared"),
        plain("ConfigMap/old"),
        in_wave("Namespace/web", "5"),
    ];
    let mut world = World::new([plain("Secret/new")]).holding(live);
    let heir = Heir {
        instance: "other".into(),
        namespace: "web".into(),
        shown: "application other".into(),
    };
    let hold = Hold {
        kind: HoldKind::InUse,
        reason: "by other".into(),
    };
    world.reprieves = [
        (plain("ConfigMap/shared").key(), Reprieve::HandOver(heir)),
        (plain("Namespace/web").key(), Reprieve::PutOff(hold)),
    ]
    .into();
    world
}

#[track_caller]
fn check_handed_over(world: &World) {
    let (tracking, shared) = (Tracking::default(), world.live("ConfigMap/shared").unwrap());
    assert_eq!(tracking.owner(shared), Some("other"));
    assert!(tracking.names_itself(shared));
}

#[test]
fn a_sync_hands_over_puts_off_and_does_the_rest() {
    let world = world().sync(json!({"prune": true}));
    assert!(world.verdict().starts_with("Succeeded"));
    assert_eq!(
        world.changes(),
        [
            "create Secret/new",
            "delete ConfigMap/old",
            "hand over ConfigMap/shared",
        ]
    );
    check_handed_over(&world);
    assert_eq!(
        Vec::from_iter(put_off_by(world.state())),
        [(plain("Namespace/web").key(), HoldKind::InUse)]
    );
}

#[test]
fn a_cascade_does_all_else_and_then_says_what_it_waits_for() {
    let mut world = world();
    world.ask_for_deletion(&[RESOURCES]);
    world.finish_deletion();
    assert_eq!(
        world.changes(),
        ["hand over ConfigMap/shared", "delete ConfigMap/old"]
    );
    check_handed_over(&world);
    let waits = world.try_delete().ok().flatten();
    assert!(
        matches!(waits, Some(DeletionAction::Fail(it)) if it.starts_with("Still in use: by other"))
    );

    world.reprieves.clear();
    world.finish_deletion();
    assert_eq!(world.labels(), ["ConfigMap/shared"]);
    assert!(world.app.metadata.finalizers.is_empty());
}

#[test]
fn nothing_is_deleted_while_it_is_undecided() {
    let mut world = World::new([]).holding([plain("ConfigMap/a")]);
    world.reprieves = [(plain("ConfigMap/a").key(), Reprieve::Undecided)].into();
    let mut deleted = world.clone();
    deleted.ask_for_deletion(&[RESOURCES]);
    deleted.finish_deletion();
    let pruned = world.sync(json!({"prune": true}));
    assert!(deleted.changes().is_empty() && pruned.changes().is_empty());
    assert!(
        pruned
            .verdict()
            .starts_with("Running: waiting for other applications")
    );
}

#[test]
fn a_renamed_child_exists_before_the_old_one_is_pruned() {
    let world = World::new([in_wave("Application/new", "3")]).holding([plain("Application/old")]);
    assert_eq!(
        world.sync(json!({"prune": true})).changes(),
        ["create Application/new", "delete Application/old"]
    );
}

#[test]
fn a_parent_does_not_wait_for_a_pruned_child_that_waits_for_others() {
    let child = with(
        plain("Application/old"),
        json!({"metadata": {"finalizers": [RESOURCES]}}),
    );
    let mut world = World::new([in_wave("ConfigMap/a", "1")])
        .holding([child])
        .sync(json!({"prune": true}));
    assert!(world.verdict().starts_with("Running: waiting for deletion"));
    let conditions = json!([{"type": "DeletionError", "message": "Still in use: by other"}]);
    world.edit(
        "Application/old",
        json!({"status": {"conditions": conditions}}),
    );
    world.finish();
    assert!(world.verdict().starts_with("Succeeded"));
}
