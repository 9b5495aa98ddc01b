//! Commits that come at a bad moment. Each must be deployed, with its hooks.

use serde_json::{Value, json};
use tiphys_argocd::names::annotation;

use tiphys_proofs::controller::git::revision;
use tiphys_proofs::controller::judge::{Violation, colours, phase};
use tiphys_proofs::controller::manifests::{
    BROKEN_IMAGE, Policy, annotated, application, config_map, deployment, hook, in_wave,
};
use tiphys_proofs::controller::setup::{Setup, seconds};
use tiphys_proofs::controller::simulation::{Simulation, run};

/// Tells a story about the automated Application `shop`, which does not heal itself.
fn about_a_shop(
    setup: Setup,
    story: impl AsyncFnOnce(&mut Simulation) -> Result<(), Violation>,
) -> Result<(), Violation> {
    let told = run(setup, async |simulation| {
        let mut shop = application("shop", 0, Policy::Automated);
        shop["spec"]["syncPolicy"]["automated"]["selfHeal"] = false.into();
        simulation.commit([("shop", folder("1", "1"))]);
        simulation.create(annotated(shop, annotation::MANIFEST_GENERATE_PATHS, "."));
        simulation.settle(seconds(100)).await?;
        story(simulation).await
    });
    told.map(drop)
}

fn folder(image: &str, setting: &str) -> Vec<Value> {
    let late = in_wave(config_map("late", setting), 1);
    vec![hook("migrate", "PreSync"), deployment("web", image), late]
}

fn push(simulation: &Simulation, folder: Vec<Value>) {
    simulation.commit([("shop", folder)]);
    simulation.refresh("shop");
}

fn synced(simulation: &Simulation) -> Value {
    simulation.application("shop")["status"]["operationState"]["syncResult"]["revision"].take()
}

#[test]
fn a_fix_gets_past_a_stuck_sync_and_an_unrelated_commit_does_not() -> Result<(), Violation> {
    about_a_shop(Setup::default(), async |simulation| {
        for setting in ["1", "2"] {
            push(simulation, folder(BROKEN_IMAGE, setting));
            simulation.pass(seconds(100)).await?;
            assert_eq!(phase(&simulation.application("shop")), "Running");
            assert_eq!(synced(simulation), revision(2));
        }
        push(simulation, folder("2", "2"));
        simulation.settle(seconds(60)).await.map(drop)
    })
}

#[test]
fn a_release_that_never_gets_ready_is_never_stored_as_healthy() -> Result<(), Violation> {
    about_a_shop(Setup::default(), async |simulation| {
        for image in ["2", BROKEN_IMAGE] {
            simulation.settle(seconds(60)).await?;
            push(simulation, vec![deployment("web", image)]);
            simulation.pass(seconds(30)).await?;
        }
        let app = simulation.application("shop");
        assert_eq!(
            (phase(&app), colours(&app)),
            ("Succeeded", ["Synced", "Progressing"])
        );
        Ok(())
    })
}

#[test]
fn a_commit_that_is_announced_during_a_render_is_seen_at_once() -> Result<(), Violation> {
    let setup = Setup {
        answer_within: seconds(60),
        ..Setup::default()
    };
    about_a_shop(setup, async |simulation| {
        (simulation.world.state().git.render_times).insert("shop".into(), seconds(5));
        simulation.refresh("shop");
        simulation.pass(seconds(2)).await?;
        push(simulation, folder("1", "2"));
        simulation.pass(seconds(15)).await?;
        assert_eq!(synced(simulation), revision(2));
        Ok(())
    })
}

#[test]
fn every_commit_deploys_whenever_it_comes_and_whoever_is_restarted() {
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let setup = Setup {
            seed,
            replicas: 2,
            ..Setup::default()
        };
        let told = about_a_shop(setup, async |simulation| {
            let (mut image, mut setting) = ("1".to_owned(), "1".to_owned());
            for edition in 2..7 {
                match rng.u8(..7) {
                    0 | 1 => image = BROKEN_IMAGE.into(),
                    2 => image = edition.to_string(),
                    3 => setting = edition.to_string(),
                    4 => simulation.sync("shop", json!({"dryRun": true})),
                    5 => simulation.crash(rng.usize(..2), seconds(5)),
                    _ => simulation.restart(rng.usize(..2)),
                }
                push(simulation, folder(&image, &setting));
                simulation
                    .pass(seconds([0, 1, 4, 12][rng.usize(..4)]))
                    .await?;
            }
            push(simulation, folder("last", &setting));
            simulation.settle(seconds(100)).await.map(drop)
        });
        assert_eq!(told, Ok(()), "seed {seed}");
    }
}
