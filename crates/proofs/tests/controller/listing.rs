//! A cluster whose lists take long, as with a Secret of many namespaces.

use tiphys_proofs::controller::judge::Violation;
use tiphys_proofs::controller::manifests::{Policy, application, config_map};
use tiphys_proofs::controller::setup::{Setup, seconds};
use tiphys_proofs::controller::simulation::run;

/// The only replica is restarted, and a commit and a refresh arrive while its successor lists.
fn restart_with_lists_of(listing_seconds: u64) -> Result<(), Violation> {
    let setup = Setup {
        replicas: 1,
        listing_time: seconds(listing_seconds),
        answer_within: seconds(120),
        ..Setup::default()
    };
    let tally = run(setup, async |simulation| {
        simulation.commit([("web", vec![config_map("map", "first")])]);
        simulation.create(application("web", 0, Policy::Automated));
        simulation.settle(seconds(listing_seconds + 30)).await?;

        simulation.restart(0);
        simulation.pass(seconds(10)).await?;
        simulation.commit([("web", vec![config_map("map", "second")])]);
        simulation.refresh("web");
        simulation
            .settle(seconds(listing_seconds + 10))
            .await
            .map(drop)
    })?;
    assert_eq!(tally.syncs, 2);
    Ok(())
}

#[test]
fn a_refresh_waits_for_its_lists_and_nothing_turns_unknown() -> Result<(), Violation> {
    restart_with_lists_of(50)
}

#[test]
fn lists_that_outlast_the_bound_say_how_far_they_are() {
    let Err(Violation::UnknownWithoutFault(_, cause)) = restart_with_lists_of(200) else {
        panic!("an Application that is not checked for minutes has to say so");
    };
    assert!(cause.ends_with("1 of 2 lists are done"), "{cause}");
}
