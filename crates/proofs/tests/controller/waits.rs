//! Syncs that wait, are interrupted or only pretend.

use serde_json::{Value, json};

use tiphys_proofs::controller::git::PREVIEW;
use tiphys_proofs::controller::judge::{Violation, colours, key_in, phase};
use tiphys_proofs::controller::manifests::{
    Policy, application, config_map, deployment, forced_job, in_wave,
};
use tiphys_proofs::controller::setup::{Bug, Setup, Trouble, seconds};
use tiphys_proofs::controller::simulation::{Simulation, run};

/// Tells a story about the Application `shop`, once a person has synced this folder.
fn after_a_sync(
    setup: Setup,
    folder: Vec<Value>,
    story: impl AsyncFnOnce(&mut Simulation) -> Result<(), Violation>,
) -> Result<(), Violation> {
    let told = run(setup, async |simulation| {
        simulation.commit([("shop", folder)]);
        simulation.create(application("shop", 0, Policy::Manual));
        simulation.sync("shop", json!({}));
        simulation.settle(seconds(100)).await?;
        story(simulation).await
    });
    told.map(drop)
}

fn with(bug: Option<Bug>) -> Setup {
    Setup {
        bug,
        ..Setup::default()
    }
}

#[test]
fn a_dry_run_of_another_revision_is_never_published() -> Result<(), Violation> {
    after_a_sync(
        Setup::default(),
        vec![deployment("web", "1")],
        async |simulation| {
            simulation.sync("shop", json!({"revision": PREVIEW, "dryRun": true}));
            simulation.pass(seconds(3)).await?;
            let app = simulation.application("shop");
            assert_eq!(phase(&app), "Succeeded");
            {
                let cluster = &mut simulation.world.state().clusters[0];
                let web = cluster.objects[&key_in(&app, &deployment("web", ""))].clone();
                cluster.touch_pod(&web);
            }
            simulation.pass(seconds(5)).await
        },
    )
}

#[test]
fn refresh_and_terminate_are_answered_while_a_forced_object_goes() {
    let story = |bug| {
        let setup = Setup {
            finalizer_time: seconds(200),
            answer_within: seconds(2),
            ..with(bug)
        };
        after_a_sync(setup, vec![forced_job("load")], async |simulation| {
            simulation.sync("shop", json!({}));
            simulation.pass(seconds(5)).await?;
            simulation.refresh("shop");
            simulation.pass(seconds(5)).await?;
            simulation.terminate("shop");
            simulation.pass(seconds(5)).await?;
            assert_eq!(phase(&simulation.application("shop")), "Failed");
            Ok(())
        })
    };
    assert_eq!(story(None), Ok(()));
    assert!(matches!(
        story(Some(Bug::ReplaceWaitsInside)),
        Err(Violation::Unanswered(..))
    ));
}

/// The Job comes early in a wave of half a minute, and the gap begins at each second in turn.
#[test]
fn a_gap_to_the_hub_in_a_long_wave_does_not_run_a_forced_job_twice() {
    let story = |bug, replicas, second, trouble| {
        let setup = Setup {
            replicas,
            requests_a_second: 1.0,
            finalizer_time: seconds(0),
            ..with(bug)
        };
        let mut job = forced_job("load");
        job["metadata"]["finalizers"] = json!([]);
        let maps = (0..6).map(|it| in_wave(config_map(&format!("map-{it}"), ""), it % 2));
        after_a_sync(setup, maps.chain([job]).collect(), async |simulation| {
            simulation.pass(seconds(10)).await?;
            simulation.sync("shop", json!({}));
            tokio::time::sleep(std::time::Duration::from_millis(second)).await;
            match trouble {
                Some(trouble) => simulation.suffer(trouble, seconds(12)),
                None => (0..replicas).for_each(|it| simulation.crash(it, seconds(1))),
            }
            simulation.settle(seconds(100)).await?;
            assert_eq!(phase(&simulation.application("shop")), "Succeeded");
            Ok(())
        })
    };
    let moments = || (0..2_000).step_by(250);
    for moment in moments() {
        assert_eq!(story(None, 1, moment, Some(Trouble::HubDown)), Ok(()));
        assert_eq!(story(None, 2, moment, Some(Trouble::CutOff(0))), Ok(()));
    }
    // As little as 2 ms may lie between the Job's creation and the write that stores it.
    let crashes = |bug| {
        (990..1_100)
            .step_by(2)
            .find_map(|it| story(bug, 1, it, None).err())
    };
    assert_eq!(crashes(None), None);
    assert!(matches!(
        crashes(Some(Bug::StampsAreLost)),
        Some(Violation::RunTwice(_))
    ));
}

#[test]
fn a_long_wave_stores_its_results_and_answers_a_refresh_as_it_goes() -> Result<(), Violation> {
    let setup = Setup {
        requests_a_second: 2.0,
        ..Setup::default()
    };
    let folder = (0..100)
        .map(|it| config_map(&format!("map-{it}"), ""))
        .collect();
    after_a_sync(setup, folder, async |simulation| {
        simulation.sync("shop", json!({}));
        simulation.pass(seconds(15)).await?;
        let state = simulation.application("shop")["status"]["operationState"].take();
        let stored = state["syncResult"]["resources"]
            .as_array()
            .map_or(0, Vec::len);
        assert!((1..100).contains(&stored), "{stored} results are stored");
        simulation.refresh("shop");
        simulation.settle(seconds(45)).await.map(drop)
    })
}

#[test]
fn a_wanted_object_is_never_pruned() {
    let story = |bug| {
        after_a_sync(
            with(bug),
            vec![config_map("a", ""), config_map("b", "")],
            async |simulation| {
                simulation.commit([("other", Vec::new())]);
                simulation.sync("shop", json!({"prune": true}));
                simulation.pass(seconds(5)).await
            },
        )
    };
    assert_eq!(story(None), Ok(()));
    assert!(matches!(
        story(Some(Bug::RenderLosesAnObject)),
        Err(Violation::WantedDeleted(_))
    ));
}

#[test]
fn a_status_that_nobody_can_check_does_not_stay_green() {
    let story = |bug| {
        let setup = Setup {
            replicas: 1,
            ..with(bug)
        };
        after_a_sync(setup, vec![config_map("a", "")], async |simulation| {
            simulation.suffer(Trouble::Wedged(0), seconds(700));
            simulation.pass(seconds(699)).await?;
            assert_eq!(colours(&simulation.application("shop")), ["Unknown"; 2]);
            simulation.settle(seconds(10)).await.map(drop)
        })
    };
    assert_eq!(story(None), Ok(()));
    assert!(matches!(
        story(Some(Bug::MarksAreLost)),
        Err(Violation::StaleGreen(..))
    ));
}
