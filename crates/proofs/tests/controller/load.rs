//! A fleet that is busy or slow, with nothing at fault.

use std::time::Duration;

use serde_json::Value;
use tiphys_ownership::placement::Method;

use tiphys_proofs::controller::judge::Violation;
use tiphys_proofs::controller::manifests::{Policy, application, config_map};
use tiphys_proofs::controller::setup::{Setup, Trouble, seconds};
use tiphys_proofs::controller::simulation::{Simulation, run};

fn names(count: usize) -> impl Iterator<Item = String> + Clone {
    (0..count).map(|index| format!("app-{index}"))
}

/// Only the first object has the value.
fn folder(objects: usize, value: &str) -> Vec<Value> {
    let map = |index| config_map(&format!("map-{index}"), if index == 0 { value } else { "" });
    (0..objects).map(map).collect()
}

fn create(simulation: &Simulation, apps: usize, objects: usize) {
    simulation.commit(names(apps).map(|name| (name, folder(objects, "first"))));
    for (name, cluster) in names(apps).zip((0..simulation.world.setup.clusters).cycle()) {
        simulation.create(application(&name, cluster, Policy::Automated));
    }
}

/// A fleet whose Applications each have many more objects than one sync sends at once.
struct Size {
    /// A small fleet needs several to be shared, since only a large cluster is split.
    clusters: usize,
    apps: usize,
    objects: usize,
    requests_a_second: f64,
    operation_processors: usize,
}

impl Size {
    fn setup(&self) -> Setup {
        let mut setup = Setup {
            clusters: self.clusters,
            requests_a_second: self.requests_a_second,
            answer_within: seconds(30),
            ..Setup::default()
        };
        setup.config.operation_processors = self.operation_processors;
        setup
    }
}

/// On three replicas, that is 160 s of requests.
fn commit_to_a_busy_fleet(size: Size) -> Result<(), Violation> {
    let (Size { apps, objects, .. }, setup) = (&size, size.setup());
    let tally = run(setup, async |simulation| {
        create(simulation, *apps, *objects);
        simulation.settle(seconds(600)).await?;
        simulation.pass(seconds(300)).await?;
        let takeovers = simulation.world.state().judge.tally.takeovers;

        simulation.commit(names(*apps).map(|name| (name, folder(*objects, "second"))));
        names(*apps).for_each(|name| simulation.refresh(&name));
        simulation.pass(seconds(115)).await?;
        let done = simulation.world.state().judge.tally.syncs as usize - apps;
        assert!(done >= apps / 2, "syncs crawl together: {done} are done");
        let took = seconds(115) + simulation.settle(seconds(85)).await?;
        assert_eq!(simulation.world.state().judge.tally.takeovers, takeovers);
        println!("{done} of {apps} were done after 115 s, and all after {took:?}");
        Ok(())
    })?;
    assert_eq!(tally.syncs as usize, 2 * apps);
    Ok(())
}

/// One replica has the only cluster, and 160 s of requests to make.
fn first_sync_under_legacy(size: Size) -> Result<(), Violation> {
    let setup = Setup {
        method: Method::Legacy,
        ..size.setup()
    };
    let tally = run(setup, async |simulation| {
        create(simulation, size.apps, size.objects);
        let took = simulation.settle(seconds(180)).await?;
        println!("{} were done after {took:?}", size.apps);
        Ok(())
    })?;
    assert_eq!((tally.syncs as usize, tally.takeovers), (size.apps, 1));
    Ok(())
}

#[test]
fn a_commit_to_a_busy_fleet_takes_as_long_as_its_requests() -> Result<(), Violation> {
    commit_to_a_busy_fleet(Size {
        clusters: 3,
        apps: 18,
        objects: 64,
        requests_a_second: 2.4,
        operation_processors: 2,
    })
}

#[test]
fn replicas_with_nothing_to_do_take_nothing_from_a_busy_one() -> Result<(), Violation> {
    first_sync_under_legacy(Size {
        clusters: 1,
        apps: 6,
        objects: 80,
        requests_a_second: 3.0,
        operation_processors: 2,
    })
}

#[test]
#[ignore = "the same with 24,000 objects and the defaults, which takes minutes unless optimised"]
fn busy_fleets_at_full_size() -> Result<(), Violation> {
    let of = |apps| Size {
        clusters: 1,
        apps,
        objects: 200,
        requests_a_second: 50.0,
        operation_processors: 10,
    };
    first_sync_under_legacy(of(40))?;
    commit_to_a_busy_fleet(of(120))
}

#[test]
fn renders_within_their_time_out_are_no_stall() -> Result<(), Violation> {
    let mut setup = Setup {
        method: Method::Legacy,
        render_timeout: seconds(180),
        ..Setup::default()
    };
    (
        setup.config.status_processors,
        setup.config.operation_processors,
    ) = (2, 1);
    let tally = run(setup, async |simulation| {
        create(simulation, 5, 1);
        (simulation.world.state().git.render_times).extend(names(5).map(|it| (it, seconds(80))));
        simulation.settle(seconds(500)).await.map(drop)
    })?;
    assert_eq!((tally.syncs, tally.takeovers), (5, 1));
    Ok(())
}

#[test]
fn a_replica_whose_work_hangs_past_every_deadline_loses_it() -> Result<(), Violation> {
    let setup = Setup {
        replicas: 2,
        clusters: 2,
        ..Setup::default()
    };
    run(setup, async |simulation| {
        create(simulation, 2, 1);
        simulation.settle(seconds(30)).await?;
        simulation.suffer(Trouble::Wedged(0), Duration::from_hours(1));
        simulation.commit(names(2).map(|name| (name, folder(1, "second"))));
        names(2).for_each(|name| simulation.refresh(&name));
        let syncs = |simulation: &Simulation| simulation.world.state().judge.tally.syncs;
        simulation.pass(seconds(200)).await?;
        assert_eq!(syncs(simulation), 3);
        simulation.pass(seconds(130)).await?;
        assert_eq!(syncs(simulation), 4);
        Ok(())
    })
    .map(drop)
}
