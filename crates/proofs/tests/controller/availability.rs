//! Crashes, rollouts and a sick hub, through which a stock controller would carry on.

use serde_json::{Value, json};
use tiphys_client::WatchEvent;

use tiphys_proofs::controller::hub::APPLICATIONS;
use tiphys_proofs::controller::judge::{Violation, colours};
use tiphys_proofs::controller::manifests::{Policy, application, config_map};
use tiphys_proofs::controller::setup::{Setup, Trouble, seconds};
use tiphys_proofs::controller::simulation::{Simulation, run};

type Result = std::result::Result<(), Violation>;

const NAMES: [&str; 3] = ["app-0", "app-1", "app-2"];

/// Tells a story about three clusters, each with one Application that has synced.
fn when_synced(setup: Setup, story: impl AsyncFnOnce(&mut Simulation) -> Result) -> Result {
    let told = run(
        Setup {
            clusters: 3,
            ..setup
        },
        async |simulation| {
            simulation.commit(NAMES.map(|name| (name, vec![config_map("map", "0")])));
            for (cluster, name) in NAMES.into_iter().enumerate() {
                simulation.create(application(name, cluster, Policy::Automated));
            }
            simulation.settle(seconds(30)).await?;
            simulation.pass(seconds(5)).await?;
            story(simulation).await
        },
    );
    told.map(drop)
}

fn replicas(replicas: usize) -> Setup {
    Setup {
        replicas,
        ..Setup::default()
    }
}

async fn deploy_within(simulation: &mut Simulation, limit: u64) -> Result {
    let value = simulation.world.state().git.head().to_string();
    simulation.commit(NAMES.map(|name| (name, vec![config_map("map", &value)])));
    NAMES.iter().for_each(|name| simulation.refresh(name));
    simulation.pass(seconds(limit)).await?;
    let now = simulation.world.now();
    let unfinished = simulation.world.state().judged(now).1.unfinished();
    unfinished.map_or(Ok(()), |what| {
        Err(Violation::NotDeployed(seconds(limit), what))
    })
}

fn was_ever_unknown(simulation: &Simulation) -> bool {
    let state = simulation.world.state();
    let mut versions = state.hub.collection(APPLICATIONS).feed.events.iter();
    versions.any(|event| {
        let WatchEvent::Upsert(json) = event else {
            return false;
        };
        colours(&serde_json::from_slice(json).unwrap()).contains(&"Unknown")
    })
}

/// The evictions so far, and the most strikes that any slice has had.
fn evictions_and_strikes(simulation: &Simulation) -> (usize, u8) {
    let (mut evictions, mut strikes) = (0, 0);
    for event in &simulation.world.state().lease_feed.events {
        if let tiphys_ownership::WatchEvent::Changed(lease) = event {
            let state = lease.member().map(|it| it.state);
            evictions += usize::from(state == Some(tiphys_ownership::State::Evicted));
            let slices = lease.record().into_iter().flat_map(|it| &it.slices);
            strikes = slices.map(|it| it.strikes).fold(strikes, u8::max);
        }
    }
    (evictions, strikes)
}

#[track_caller]
fn assert_all_unknown_because(simulation: &Simulation, cause: &str) {
    for app in NAMES.map(|name| simulation.application(name)) {
        assert_eq!(colours(&app), ["Unknown"; 2]);
        assert!(
            app["status"]["conditions"].to_string().contains(cause),
            "{app}"
        );
    }
}

fn create_pod(simulation: &Simulation, name: &str, image: &str, phase: &str) {
    let pod = json!({
        "metadata": {"name": name},
        "spec": {"containers": [{"name": "application-controller", "image": image}]},
        "status": {"phase": phase},
    });
    let now = simulation.world.now().time();
    simulation.world.state().hub.create("pods", pod, now);
}

fn edit_pod(simulation: &Simulation, name: &str, patch: Value) {
    simulation
        .world
        .state()
        .hub
        .patch("pods", name, &patch)
        .unwrap();
}

#[test]
fn the_only_replica_deploys_within_seconds_of_each_kill() -> Result {
    when_synced(replicas(1), async |simulation| {
        for _ in 0..5 {
            simulation.crash_in_place(0);
            deploy_within(simulation, 3).await?;
            simulation.pass(seconds(12)).await?;
        }
        assert_eq!(evictions_and_strikes(simulation,), (5, 0));
        assert!(!was_ever_unknown(simulation,));
        Ok(())
    })
}

#[test]
fn lost_nodes_are_plain_takeovers() -> Result {
    when_synced(replicas(3), async |simulation| {
        for replica in 0..3 {
            simulation.crash(replica, seconds(20));
            deploy_within(simulation, 15).await?;
            simulation.pass(seconds(25)).await?;
        }
        assert_eq!(evictions_and_strikes(simulation,), (3, 0));
        assert!(!was_ever_unknown(simulation,));
        Ok(())
    })
}

/// No render ends, so no owner gets through its slices.
#[test]
fn a_quarantine_ends_the_green_only_when_a_back_off_has_lasted_a_minute() -> Result {
    when_synced(replicas(1), async |simulation| {
        simulation.suffer(Trouble::Wedged(0), seconds(130));
        for kill in 0..9 {
            simulation.crash_in_place(0);
            simulation.pass(seconds(5)).await?;
            assert_eq!(evictions_and_strikes(simulation,).1, kill);
        }
        simulation.pass(seconds(50)).await?;
        assert!(!was_ever_unknown(simulation,));
        simulation.pass(seconds(10)).await?;
        assert_all_unknown_because(simulation, "8 replicas in a row crashed");
        simulation.settle(seconds(150)).await.map(drop)
    })
}

#[test]
fn slow_writes_deploy_slowly_and_evict_nobody() -> Result {
    when_synced(replicas(3), async |simulation| {
        simulation.suffer(Trouble::SlowWrites, seconds(1_000));
        for _ in 0..20 {
            deploy_within(simulation, 40).await?;
        }
        assert_eq!(evictions_and_strikes(simulation,), (0, 0));
        assert!(!was_ever_unknown(simulation,));
        Ok(())
    })
}

#[test]
fn a_fleet_that_may_not_write_its_leases_ends_the_green_even_with_resyncs_off() -> Result {
    for has_resyncs in [true, false] {
        let mut setup = replicas(2);
        setup.config.resync.period.take_if(|_| !has_resyncs);
        when_synced(setup, async |simulation| {
            simulation.pass(seconds(1_000)).await?;
            assert!(!was_ever_unknown(simulation,));
            simulation.suffer(Trouble::LeasesForbidden, seconds(600));
            simulation.pass(seconds(570)).await?;
            assert_all_unknown_because(simulation, "no valid Lease: could not write a Lease");
            simulation.settle(seconds(10)).await.map(drop)
        })?;
    }
    Ok(())
}

#[test]
fn a_rollout_of_another_image_leaves_no_gap() -> Result {
    when_synced(replicas(3), async |simulation| {
        for replica in 0..3 {
            let (name, image) = (format!("controller-{replica}"), format!("argocd:{replica}"));
            simulation.crash(replica, seconds(60));
            simulation.pass(seconds(1)).await?;
            create_pod(simulation, &name, &image, "Pending");
            deploy_within(simulation, 57).await?;
            edit_pod(simulation, &name, json!({"status": {"phase": "Running"}}));
            deploy_within(simulation, 5).await?;
            simulation.pass(seconds(20)).await?;
        }
        // The pod of a replica that is gone for good stays, as on a dead node, and is not stock's.
        simulation.crash(0, seconds(10_000));
        simulation.pass(seconds(100)).await?;
        (1..3).for_each(|replica| simulation.restart(replica));
        simulation.pass(seconds(30)).await?;
        deploy_within(simulation, 5).await
    })
}

#[test]
fn a_stock_pod_stops_every_write_but_the_mark_that_names_it() -> Result {
    when_synced(replicas(2), async |simulation| {
        create_pod(simulation, "stock-0", "registry/tiphys/argocd", "Running");
        simulation.pass(seconds(1)).await?;
        let writes = |it: &Simulation| it.world.state().judge.tally.application_writes;
        let before = writes(simulation);
        simulation.world.state().judge.tally.faults += 1;
        assert!(deploy_within(simulation, 300).await.is_err());
        assert_eq!(writes(simulation), before);
        simulation.pass(seconds(270)).await?;
        assert_all_unknown_because(simulation, "stock-0");
        edit_pod(
            simulation,
            "stock-0",
            json!({"status": {"phase": "Failed"}}),
        );
        simulation.settle(seconds(10)).await.map(drop)
    })
}

#[test]
fn a_check_that_is_dated_an_hour_ahead_does_not_stop_resyncs() -> Result {
    when_synced(replicas(1), async |simulation| {
        let ahead = simulation.world.now().time() + seconds(3_600);
        simulation.edit(NAMES[0], json!({"status": {"reconciledAt": ahead}}));
        simulation.pass(seconds(5)).await?;
        simulation.commit([(NAMES[0], vec![config_map("map", "1")])]);
        simulation.settle(seconds(420)).await.map(drop)
    })
}
