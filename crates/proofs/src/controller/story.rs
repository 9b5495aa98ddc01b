//! Draws a story from a seed: commits, edits, syncs and deletions, in half of them amid faults.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use tiphys_object::Manifest;
use tiphys_ownership::placement::Method;
use tiphys_reconcile::Resync;

use super::git::PREVIEW;
use super::judge::{Tally, Violation, cluster_of, key_in};
use super::manifests::{Policy, application, config_map, deployment, forced_job, hook, in_wave};
use super::setup::{Bug, Setup, Trouble, seconds};
use super::simulation::{Simulation, run};

const SLOW_RENDER: Duration = seconds(80);

/// After faults, a sync may be waiting for its last retry, or a replica sitting out a stall.
const RECOVERY: Duration = seconds(400);

struct Story {
    rng: Rng,
    apps: Vec<App>,
    has_faults: bool,
    /// The value that the last change gave to an object.
    edition: u32,
}

struct App {
    name: String,
    policy: Policy,
    folder: Vec<Value>,
}

pub fn tell(seed: u64, bug: Option<Bug>, is_traced: bool) -> Result<Tally, Violation> {
    let mut rng = Rng::with_seed(seed);
    let (is_slow, is_big) = (rng.u8(..20) == 0, rng.u8(..20) == 0);
    let mut setup = Setup {
        seed,
        replicas: rng.usize(1..=3),
        clusters: rng.usize(1..=2),
        method: [Method::Balanced, Method::Legacy][usize::from(rng.u8(..5) == 0)],
        workload_time: seconds(rng.u64(1..8)),
        finalizer_time: seconds([2, 10, 60][rng.usize(..3)]),
        bug,
        is_traced,
        ..Setup::default()
    };
    setup.config.operation_processors = [1, 2, 10][rng.usize(..3)];
    if seed.is_multiple_of(3) {
        setup.make_large();
    }
    if is_slow {
        setup.render_timeout = seconds(180);
        setup.answer_within += 4 * SLOW_RENDER;
    } else if !is_big {
        // Short periods bring the bound on a stale status within a short story.
        setup.config.resync = Resync {
            period: Some(seconds(30)),
            jitter: seconds(5),
            hard_period: None,
        };
    }
    if is_big {
        // What counts is how long a wave takes, so a low rate stands in for thousands of objects.
        setup.requests_a_second = 1.0;
        setup.answer_within += seconds(60);
    }
    let mut story = Story {
        apps: Vec::new(),
        has_faults: rng.bool(),
        edition: 0,
        rng,
    };
    run(setup, async |simulation| {
        for _ in 0..story.rng.usize(1..=3) {
            story.add_application(simulation, if is_big { 12 } else { 0 });
        }
        if is_slow {
            (simulation.world.state().git.render_times)
                .insert(story.apps[0].name.clone(), SLOW_RENDER);
        }
        for _ in 0..story.rng.usize(2..=8) {
            simulation
                .pass(seconds([0, 1, 3, 8, 15][story.rng.usize(..5)]))
                .await?;
            match story.has_faults && story.rng.bool() {
                true => story.fault(simulation),
                false => story.act(simulation),
            }
        }
        simulation.settle(story.bound(simulation)).await.map(drop)
    })
}

impl Story {
    fn add_application(&mut self, simulation: &Simulation, more_objects: usize) {
        let (rng, name) = (&mut self.rng, format!("app-{}", self.apps.len()));
        let maps =
            (0..rng.usize(1..=2) + more_objects).map(|it| config_map(&format!("map-{it}"), "0"));
        let mut folder: Vec<_> = maps.collect();
        let extras = [
            in_wave(deployment("web", "0"), rng.i64(-1..=1)),
            hook("migrate", "PreSync"),
            hook("verify", "PostSync"),
            forced_job("load"),
        ];
        folder.extend(extras.into_iter().filter(|_| rng.u8(..4) == 0));
        let policy = [Policy::Automated, Policy::Manual][usize::from(rng.u8(..4) == 0)];
        simulation.commit([(&name, folder.clone())]);
        let cluster = rng.usize(..simulation.world.setup.clusters);
        simulation.create(application(&name, cluster, policy));
        // Else the repo-server may not have heard of the folder yet.
        simulation.refresh(&name);
        self.apps.push(App {
            name,
            policy,
            folder,
        });
    }

    /// Something that people do.
    fn act(&mut self, simulation: &mut Simulation) {
        let (rng, world) = (&mut self.rng, simulation.world.clone());
        self.edition += 1;
        let (index, value) = (rng.usize(..self.apps.len()), self.edition.to_string());
        let App {
            name,
            policy,
            folder,
        } = &mut self.apps[index];
        let (stored, chosen) = (simulation.application(name), rng.usize(..folder.len()));
        let change_live = |chosen: &Value, change: &dyn Fn(&mut super::cluster::Cluster, Value)| {
            let mut state = world.state();
            if let Some(cluster) = cluster_of(&stored).map(|it| &mut state.clusters[it])
                && let Some(live) = cluster.objects.get(&key_in(&stored, chosen)).cloned()
            {
                world.trace(format_args!("LIVE EDIT of {}", live.key()));
                change(cluster, live);
            }
        };
        let touch_pod = || {
            change_live(&deployment("web", ""), &|cluster, live| {
                cluster.touch_pod(&live)
            })
        };
        match rng.u8(..20) {
            0..8 => {
                match (rng.u8(..4), &mut folder[chosen]) {
                    (0, _) if chosen > 0 => drop(folder.remove(chosen)),
                    (1, _) => folder.push(config_map(&format!("new-{value}"), &value)),
                    (_, web) if web.kind() == "Deployment" => {
                        web["spec"] = deployment("", &value)["spec"].take()
                    }
                    _ => folder[0]["data"]["value"] = value.into(),
                }
                simulation.commit([(&*name, folder.clone())]);
                if rng.u8(..4) > 0 {
                    simulation.refresh(name);
                }
            }
            8 | 9 => change_live(&folder[0], &|cluster, mut live| {
                live["data"]["value"] = "drifted".into();
                cluster.put(live);
            }),
            10 => change_live(&folder[0], &|cluster, live| {
                cluster.delete(&live.key(), world.now())
            }),
            11 => touch_pod(),
            12 | 13 => simulation.refresh(name),
            // A dry run counts as the last attempt, which an automated sync goes by.
            14..18 if *policy == Policy::Manual => match rng.u8(..3) {
                0 => simulation.sync(name, json!({"revision": PREVIEW, "dryRun": true})),
                1 if !stored["operation"].is_null() => simulation.terminate(name),
                _ => simulation.sync(name, json!({"prune": true})),
            },
            14 => simulation.delete(name),
            15 => world.redis_lost.notify_waiters(),
            16 if self.apps.len() < 4 => self.add_application(simulation, 0),
            _ => simulation.restart(rng.usize(..world.setup.replicas)),
        }
    }

    fn fault(&mut self, simulation: &mut Simulation) {
        let (rng, setup) = (&mut self.rng, &simulation.world.setup);
        let (replica, cluster) = (rng.usize(..setup.replicas), rng.usize(..setup.clusters));
        let short = seconds(rng.u64(1..25));
        let any = if rng.u8(..8) == 0 {
            seconds(rng.u64(100..400))
        } else {
            short
        };
        match rng.u8(..10) {
            0 => simulation.crash_in_place(replica),
            1..3 => simulation.crash(replica, short),
            3 => simulation.suffer(Trouble::CutOff(replica), short),
            4 => simulation.suffer(Trouble::HubDown, short),
            5 if replica == 0 => simulation.suffer(Trouble::SlowWrites, short),
            5 => simulation.suffer(Trouble::HubSlow, short),
            6 => simulation.suffer(Trouble::ClusterDown(cluster), any),
            7 => simulation.suffer(Trouble::RepliesLost(cluster), any),
            8 => simulation.suffer(Trouble::RepoServerDown, any),
            _ => simulation.suffer(Trouble::Wedged(replica), any),
        }
    }

    /// The time to notice the last commit, and for each Application in turn to finish the sync that it
    /// is in, make another, and heal.
    fn bound(&self, simulation: &Simulation) -> Duration {
        let (setup, state) = (&simulation.world.setup, simulation.world.state());
        let resync = setup.config.resync;
        let noticing = 3 * resync.period.unwrap_or_default() + resync.jitter;
        let work = self.apps.iter().map(|App { name, folder, .. }| {
            let requests = seconds(3 * folder.len() as u64).div_f64(setup.requests_a_second);
            let waves =
                4 * (setup.workload_time + setup.config.sync_wave_delay) + setup.finalizer_time;
            let renders = 3 * state
                .git
                .render_times
                .get(name)
                .copied()
                .unwrap_or_default();
            3 * (requests + waves + renders)
        });
        noticing + work.sum::<Duration>() + RECOVERY * u32::from(self.has_faults)
    }
}
