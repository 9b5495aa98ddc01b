//! No mix of faults deletes an object that is still wanted.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;
use tiphys_argocd::names::finalizer;
use tiphys_argocd::{Condition, ConditionType, Tracking};
use tiphys_object::{GroupKind, Manifest};

use super::waves::in_wave;
use super::world::*;

const OBJECTS: [&str; 4] = ["ConfigMap/a", "ConfigMap/b", "Secret/c", "Deployment/d"];

#[derive(Clone, Debug)]
enum Event {
    Commit(usize),
    Remove(usize),
    /// It leaves our manifests, and another Application applies it.
    Move(usize),
    /// As `Move` of the first object, between the controller's next read and delete.
    MoveAtTheLastMoment,
    /// Another Application deletes its object and creates it again.
    Recreate(usize),
    RenderFails(bool),
    CacheStalls(bool),
    ConfigMapsAreUnlisted(bool),
    Step {
        killed_after: Option<usize>,
    },
    DeleteApplication,
}

fn event() -> impl Strategy<Value = Event> {
    let object = || 0..OBJECTS.len();
    prop_oneof![
        2 => object().prop_map(Event::Commit),
        3 => object().prop_map(Event::Remove),
        3 => object().prop_map(Event::Move),
        1 => Just(Event::MoveAtTheLastMoment),
        1 => object().prop_map(Event::Recreate),
        2 => any::<bool>().prop_map(Event::RenderFails),
        3 => any::<bool>().prop_map(Event::CacheStalls),
        2 => any::<bool>().prop_map(Event::ConfigMapsAreUnlisted),
        10 => prop::option::weighted(0.2, 1..4usize).prop_map(|killed_after| Event::Step { killed_after }),
        1 => Just(Event::DeleteApplication),
    ]
}

fn manifest(index: usize) -> serde_json::Value {
    in_wave(OBJECTS[index], &(index % 2).to_string())
}

fn give_away(world: &mut World, index: usize) {
    let mut object = (world.live(OBJECTS[index]).cloned()).unwrap_or_else(|| manifest(index));
    Tracking::default().stamp(&mut object, "other", "web");
    world.git.retain(|target| target.key() != object.key());
    world.log.push(format!("give {}", OBJECTS[index]));
    world.put(object);
}

fn is_theirs(world: &World, label: &str) -> bool {
    (world.live(label)).is_some_and(|live| Tracking::default().owner(live) == Some("other"))
}

fn step(world: &mut World, killed_after: Option<usize>) {
    let before = world.clone();
    world.log.clear();
    world.killed_at = killed_after;
    let is_deleting = world.app.metadata.is_deleting();
    if is_deleting && world.app.operation.is_none() {
        let _ = world.try_delete();
    } else {
        if world.app.operation.is_none() {
            world.request(json!({"prune": true}));
        }
        world.step();
    }
    for (index, label) in OBJECTS.iter().enumerate() {
        let is_cascade = is_deleting && before.app.operation.is_none();
        let was_deleted = world.log.contains(&format!("delete {label}"));
        let is_wanted = is_theirs(&before, label)
            || world.log.contains(&format!("give {label}")) && world.live(label).is_none()
            || !is_cascade && before.git.contains(&manifest(index));
        assert!(
            !(was_deleted && is_wanted),
            "{label} was deleted: {:?}",
            world.log
        );
    }
    world.pass_time();
}

proptest! {
    #![proptest_config(Config {
        cases: 300,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn nothing_that_is_wanted_is_deleted(events in prop::collection::vec(event(), 1..25)) {
        let all = || (0..OBJECTS.len()).map(manifest);
        let mut world = World::new(all()).holding(all());
        for event in events {
            match event {
                Event::Commit(index) if !world.git.contains(&manifest(index)) => {
                    world.git.push(manifest(index));
                }
                Event::Remove(index) => world.git.retain(|target| *target != manifest(index)),
                Event::Move(index) => give_away(&mut world, index),
                Event::MoveAtTheLastMoment => world.before_delete = Some(|world| give_away(world, 0)),
                Event::Recreate(index) if is_theirs(&world, OBJECTS[index]) => {
                    world.cluster.remove(&manifest(index).key());
                    give_away(&mut world, index);
                }
                Event::RenderFails(fails) => {
                    let error = Condition::new(ConditionType::ComparisonError, "no render");
                    world.conditions = Vec::from_iter(fails.then_some(error));
                }
                Event::CacheStalls(stalls) => world.stale_cache = stalls.then(|| world.cluster.clone()),
                Event::ConfigMapsAreUnlisted(are) => {
                    world.unlisted = Vec::from_iter(are.then(|| GroupKind::new("", "ConfigMap")));
                }
                Event::Step { killed_after } => step(&mut world, killed_after),
                Event::DeleteApplication => world.ask_for_deletion(&[finalizer::RESOURCES]),
                Event::Commit(_) | Event::Recreate(_) => {}
            }
        }
    }
}
