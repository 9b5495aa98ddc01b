//! Seeded stories of Applications in one namespace whose objects are shared, moved and dropped.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::Value;

use crate::prunes::in_shop;
use tiphys_proofs::controller::judge::{Tally, Violation};
use tiphys_proofs::controller::manifests::{Policy, config_map, namespace};
use tiphys_proofs::controller::setup::{Setup, Trouble, seconds};
use tiphys_proofs::controller::simulation::{Simulation, run};
use tiphys_proofs::for_each_seed;

const APPS: [&str; 3] = ["a", "b", "c"];
const OBJECTS: [&str; 4] = ["shop", "x", "y", "z"];

/// The Applications that have not been deleted, and which of the objects each has in Git.
type Folders = BTreeMap<&'static str, BTreeSet<&'static str>>;

fn commit(simulation: &Simulation, folders: &Folders) {
    let object = |name: &str| match name {
        "shop" => namespace(name),
        _ => config_map(name, ""),
    };
    simulation.commit(APPS.map(|app| {
        let names = folders.get(app).into_iter().flatten().copied().chain([app]);
        (app, names.map(object).collect::<Vec<Value>>())
    }));
}

fn tell(seed: u64) -> Result<Tally, Violation> {
    let mut rng = Rng::with_seed(seed);
    let setup = Setup {
        seed,
        replicas: rng.usize(1..=3),
        ..Setup::default()
    };
    run(setup, async |simulation| {
        let mut folders: Folders = APPS.map(|app| (app, BTreeSet::new())).into();
        for object in OBJECTS {
            folders
                .entry(APPS[rng.usize(..3)])
                .or_default()
                .insert(object);
        }
        commit(simulation, &folders);
        for app in APPS {
            simulation.create(in_shop(app, Policy::Automated));
        }
        simulation.settle(seconds(60)).await?;

        for _ in 0..rng.usize(2..=8) {
            let (app, object) = (APPS[rng.usize(..3)], OBJECTS[rng.usize(..4)]);
            let (replica, short) = (
                rng.usize(..simulation.world.setup.replicas),
                seconds(rng.u64(1..20)),
            );
            match rng.u8(..12) {
                action @ 0..8 => {
                    // A move, a removal, or a copy.
                    if action < 6 {
                        folders
                            .values_mut()
                            .for_each(|it| it.retain(|it| *it != object));
                    }
                    if let Some(folder) = folders.get_mut(app).filter(|_| !(4..6).contains(&action))
                    {
                        folder.insert(object);
                    }
                    commit(simulation, &folders);
                    (APPS.iter().filter(|_| rng.bool())).for_each(|it| simulation.refresh(it));
                }
                8 => {
                    folders.remove(app);
                    simulation.delete(app);
                }
                9 => simulation.crash(replica, short),
                10 => simulation.suffer(Trouble::RepoServerDown, short),
                _ => simulation.suffer(Trouble::RepliesLost(0), short),
            }
            simulation
                .pass(seconds([0, 1, 3, 15][rng.usize(..4)]))
                .await?;
        }

        // Nothing rests while two Applications heal one object, or a Namespace waits.
        let mut taken = BTreeSet::new();
        if let Some(first) = folders.values_mut().next() {
            first.insert("shop");
        }
        (folders.values_mut()).for_each(|it| it.retain(|object| taken.insert(*object)));
        commit(simulation, &folders);
        simulation.settle(seconds(900)).await.map(drop)
    })
}

#[test]
fn nothing_wanted_is_deleted_and_everything_unwanted_goes() {
    let count = std::env::var("TIPHYS_SEEDS").map_or(40, |it| it.parse().unwrap());
    let tell = |seed| tell(seed).map_err(|violation| (seed, violation));
    let tally = for_each_seed(0..count, tell, Tally::add).unwrap();
    println!("{tally}");
    assert!(
        tally.deletions > count && tally.faults > count / 2,
        "{tally}"
    );
}
