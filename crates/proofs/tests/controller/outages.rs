//! Outages in the middle of an automated sync.

use tiphys_proofs::controller::judge::{Tally, Violation};
use tiphys_proofs::controller::manifests::{Policy, application, config_map, hook};
use tiphys_proofs::controller::setup::{Setup, Trouble, seconds};
use tiphys_proofs::controller::simulation::run;

/// The trouble begins while the PreSync hook runs, and the only replica is replaced.
fn amid_a_sync(trouble: Trouble, lasts: u64) -> Result<Tally, Violation> {
    let setup = Setup {
        replicas: 1,
        ..Setup::default()
    };
    run(setup, async |simulation| {
        let maps = (0..20).map(|it| config_map(&format!("map-{it}"), ""));
        simulation.commit([("shop", maps.chain([hook("migrate", "PreSync")]).collect())]);
        simulation.create(application("shop", 0, Policy::Automated));
        simulation.pass(seconds(2)).await?;
        simulation.suffer(trouble, seconds(lasts));
        simulation.restart(0);
        simulation.settle(seconds(200)).await.map(drop)
    })
}

#[test]
fn a_commit_deploys_after_an_outage_that_outlasts_every_retry() -> Result<(), Violation> {
    amid_a_sync(Trouble::ClusterDown(0), 600)?;
    amid_a_sync(Trouble::RepliesLost(0), 600)?;
    amid_a_sync(Trouble::RepoServerDown, 1_800).map(drop)
}

#[test]
fn a_successor_waits_for_the_repo_server_and_runs_no_hook_again() -> Result<(), Violation> {
    assert_eq!(amid_a_sync(Trouble::RepoServerDown, 60)?.hooks, 1);
    Ok(())
}

#[test]
fn the_last_render_does_not_turn_a_stale_status_green_again() -> Result<(), Violation> {
    let mut setup = Setup::default();
    setup.config.repo_error_grace = seconds(3_600);
    let told = run(setup, async |simulation| {
        simulation.commit([("shop", vec![config_map("a", "")])]);
        simulation.create(application("shop", 0, Policy::Automated));
        simulation.settle(seconds(10)).await?;
        simulation.suffer(Trouble::RepoServerDown, seconds(600));
        simulation.settle(seconds(20)).await.map(drop)
    });
    told.map(drop)
}
