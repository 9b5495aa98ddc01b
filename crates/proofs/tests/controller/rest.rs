//! A large fleet at rest: it asks little of its neighbours, and misses nothing for that.

use std::time::Duration;

use serde_json::json;
use tiphys_argocd::Time;
use tiphys_object::Manifest;

use tiphys_proofs::controller::judge::Violation;
use tiphys_proofs::controller::manifests::{Policy, application, config_map};
use tiphys_proofs::controller::setup::{Setup, Trouble, seconds};
use tiphys_proofs::controller::simulation::{Simulation, run};

type Verdict = Result<(), Violation>;

const APPS: usize = 9;

fn names() -> impl Iterator<Item = String> {
    (0..APPS).map(|index| format!("app-{index}"))
}

fn commit(simulation: &Simulation, value: &str) {
    simulation.commit(names().map(|name| (name, vec![config_map("a", value)])));
}

/// How many have this sync status.
fn count(simulation: &Simulation, status: &str) -> usize {
    let apps = names().map(|name| simulation.application(&name));
    apps.filter(|app| app.str_at(&["status", "sync", "status"]) == status)
        .count()
}

/// Renders and writes so far.
fn work(simulation: &Simulation) -> [u64; 2] {
    let tally = &simulation.world.state().judge.tally;
    [tally.renders, tally.application_writes]
}

/// The story begins once every `reconciledAt` is too old to keep a status green.
fn at_rest(replicas: usize, story: impl AsyncFnOnce(&mut Simulation) -> Verdict) -> Verdict {
    let mut setup = Setup {
        replicas,
        clusters: replicas,
        ..Setup::default()
    };
    setup.make_large();
    let told = run(setup, async |simulation| {
        commit(simulation, "first");
        for (index, name) in names().enumerate() {
            simulation.create(application(&name, index % replicas, Policy::Automated));
        }
        simulation.settle(seconds(30)).await?;
        simulation.pass(seconds(600)).await?;
        story(simulation).await
    });
    told.map(drop)
}

#[test]
fn a_period_costs_one_render_and_no_write() -> Verdict {
    at_rest(1, async |simulation| {
        let before = work(simulation);
        simulation.pass(seconds(600)).await?;
        let [renders, writes] = [0, 1].map(|it| work(simulation)[it] - before[it]);
        assert!(
            (3..=5).contains(&renders) && writes <= 1,
            "{renders} {writes}"
        );
        Ok(())
    })
}

#[test]
fn all_see_a_commit_together() -> Verdict {
    at_rest(1, async |simulation| {
        commit(simulation, "second");
        let before = work(simulation)[1];
        for _ in 0..300 {
            if work(simulation)[1] < before + 2 {
                simulation.pass(seconds(1)).await?;
            }
        }
        simulation.settle(seconds(5)).await.map(drop)
    })
}

#[test]
fn a_dead_repo_server_ends_every_green_within_a_period_and_the_grace() -> Verdict {
    at_rest(1, async |simulation| {
        simulation.suffer(Trouble::RepoServerDown, seconds(400));
        for _ in 0..180 + 180 {
            if count(simulation, "Unknown") == 0 {
                simulation.pass(seconds(1)).await?;
            }
        }
        simulation.pass(seconds(5)).await?;
        assert_eq!(count(simulation, "Unknown"), APPS);
        simulation.settle(seconds(30)).await.map(drop)
    })
}

#[test]
fn a_vouch_outlives_its_replica_for_as_long_as_a_stored_check_would() -> Verdict {
    at_rest(3, async |simulation| {
        simulation.suffer(Trouble::LeasesForbidden, seconds(600));
        simulation.pass(seconds(330)).await?;
        assert_eq!(count(simulation, "Synced"), APPS);
        simulation.pass(seconds(230)).await?;
        assert_eq!(count(simulation, "Unknown"), APPS);
        simulation.settle(seconds(60)).await.map(drop)
    })
}

#[test]
fn a_successor_that_cannot_check_yet_inherits_the_vouch() -> Verdict {
    at_rest(3, async |simulation| {
        let slow = names().map(|name| (name, seconds(50)));
        simulation.world.state().git.render_times.extend(slow);
        simulation.crash(0, seconds(900));
        for _ in 0..400 {
            simulation.pass(seconds(1)).await?;
            assert_eq!(count(simulation, "Synced"), APPS);
        }
        Ok(())
    })
}

/// With one worker and 4.5 s for each write, storing every check would keep the queue long for ever.
#[test]
fn a_backlog_does_not_feed_itself_with_writes() -> Verdict {
    let mut setup = Setup {
        replicas: 1,
        ..Setup::default()
    };
    setup.make_large();
    (
        setup.config.status_processors,
        setup.config.operation_processors,
    ) = (1, 0);
    setup.config.resync.period = Some(seconds(20));
    setup.config.resync.jitter = Duration::ZERO;
    let told = run(setup, async |simulation| {
        commit(simulation, "first");
        names().for_each(|name| simulation.create(application(&name, 0, Policy::Manual)));
        simulation.pass(seconds(60)).await?;
        simulation.suffer(Trouble::CutOff(0), seconds(30));
        simulation.suffer(Trouble::SlowWrites, seconds(600));
        simulation.pass(seconds(200)).await?;
        let before = work(simulation)[1];
        simulation.pass(seconds(150)).await?;
        assert!(work(simulation)[1] <= before + 1);
        assert_eq!(count(simulation, "OutOfSync"), APPS);
        Ok(())
    });
    told.map(drop)
}

#[test]
fn one_application_that_is_not_checked_takes_no_other_with_it() -> Verdict {
    at_rest(1, async |simulation| {
        let hanging = ("app-0".into(), seconds(3_600));
        simulation.world.state().git.render_times.extend([hanging]);
        simulation.edit(
            "app-0",
            json!({"spec": {"source": {"targetRevision": "other"}}}),
        );
        simulation.suffer(Trouble::RepliesLost(0), seconds(1));
        simulation.pass(seconds(450)).await?;
        for name in names().skip(1) {
            let app = simulation.application(&name);
            let stored = Time::parse(app.str_at(&["status", "reconciledAt"])).unwrap_or_default();
            assert!(
                simulation.world.now().time().since(stored) < seconds(360),
                "{name}"
            );
        }
        simulation.pass(seconds(150)).await?;
        assert_eq!(count(simulation, "Unknown"), 1);
        Ok(())
    })
}
