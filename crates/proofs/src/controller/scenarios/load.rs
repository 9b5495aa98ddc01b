//! A fleet that is busy or slow, with nothing at fault.

use std::time::Duration;

use serde_json::Value;
use tiphys_ownership::placement::Method;

use crate::controller::judge::{Violation, colours};
use crate::controller::manifests::{Policy, application, config_map};
use crate::controller::setup::{Setup, Trouble, seconds};
use crate::controller::simulation::{Simulation, run};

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
    names(apps).for_each(|name| simulation.create(application(&name, 0, Policy::Automated)));
}

/// A wave of `objects` takes as long as one of 200 does at the default rate.
fn at_scale(objects: usize) -> Setup {
    Setup {
        requests_a_second: 50.0 * objects as f64 / 200.0,
        answer_within: seconds(200),
        ..Setup::default()
    }
}

/// 120 Applications on three replicas are 160 s of requests.
fn commit_to_a_busy_fleet(objects: usize) -> Result<(), Violation> {
    let tally = run(at_scale(objects), async |simulation| {
        create(simulation, 120, objects);
        simulation.settle(seconds(600)).await?;
        simulation.pass(seconds(300)).await?;
        let takeovers = simulation.world.state().judge.tally.takeovers;

        simulation.commit(names(120).map(|name| (name, folder(objects, "second"))));
        names(120).for_each(|name| simulation.refresh(&name));
        simulation.pass(seconds(100)).await?;
        let is_done = |name: &String| {
            colours(&simulation.application(name))[0] == "Synced"
                && simulation.application(name)["operation"].is_null()
        };
        let done = names(120).filter(is_done).count();
        assert!(done >= 60, "syncs crawl together: only {done} are done");
        let took = seconds(100) + simulation.settle(seconds(100)).await?;
        assert_eq!(simulation.world.state().judge.tally.takeovers, takeovers);
        println!("{done} were done after 100 s, and all after {took:?}");
        Ok(())
    })?;
    assert_eq!(tally.syncs, 240);
    Ok(())
}

#[test]
fn a_commit_to_a_busy_fleet_takes_as_long_as_its_requests() -> Result<(), Violation> {
    commit_to_a_busy_fleet(10)
}

#[test]
#[ignore = "the same with 24,000 objects, which takes minutes unless optimised"]
fn a_commit_to_a_busy_fleet_at_full_size() -> Result<(), Violation> {
    commit_to_a_busy_fleet(200)
}

#[test]
fn replicas_with_nothing_to_do_take_nothing_from_a_busy_one() -> Result<(), Violation> {
    let setup = Setup {
        method: Method::Legacy,
        ..at_scale(10)
    };
    let tally = run(setup, async |simulation| {
        create(simulation, 40, 10);
        simulation.settle(seconds(180)).await.map(drop)
    })?;
    assert_eq!((tally.syncs, tally.takeovers), (40, 1));
    Ok(())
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
        simulation.commit(names(2).map(|name| (name, folder(1, "first"))));
        for (cluster, name) in names(2).enumerate() {
            simulation.create(application(&name, cluster, Policy::Automated));
        }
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
