//! A short chaos run, and proof that its checker can fail. `cargo chaos` is the long one.

use std::time::Duration;

use jiff::Timestamp;
use tiphys_sandbox::fleet::chaos::{Chaos, Fault};
use tiphys_sandbox::fleet::{Fleet, Workload};
use tiphys_sandbox::{Argo, Implementation, Result, wait_for};

use crate::support::tiphys;

#[test]
fn faults_cause_no_overlap_and_no_lasting_gap() -> Result<()> {
    /// Other tests run meanwhile, so this bound tells only a takeover from none.
    const BOUND: Duration = Duration::from_secs(45);
    const SEED: u64 = 1;

    let mut chaos = Chaos::start(&Argo::start()?, &tiphys(), Workload::StatefulSet, 5, SEED)?;
    for fault in [
        Fault::Pause,
        Fault::ClusterChurn,
        Fault::CutFromHub,
        Fault::RollingRestart,
        Fault::HubRestart,
        Fault::Kill,
    ] {
        if chaos.inject(fault).is_none() {
            break;
        }
    }
    let report = chaos.finish(BOUND)?;
    assert!(
        report.violations().is_empty() && report.changes_of_writer > 0,
        "{report}"
    );
    Ok(())
}

/// The planted fault is a stock controller beside Tiphys, with no Pod to give it away.
#[test]
fn the_checker_finds_a_second_writer_and_an_orphan() -> Result<()> {
    let argo = Argo::on_shared_hub("planted")?;
    let fleet = Fleet::manual(&argo, &[2])?;
    let owner = argo.controller(&tiphys()).start()?;
    fleet.census()?;
    let history = || fleet.history(Timestamp::UNIX_EPOCH);
    assert_eq!(history()?.overlaps(&fleet.records()?), []);

    let intruder = argo.controller(&Implementation::Stock).start()?;
    let overlap = wait_for("an overlap", || {
        fleet.census()?;
        Ok(history()?.overlaps(&fleet.records()?).into_iter().next())
    })?;
    assert_eq!(
        [&overlap.first.user, &overlap.second.user],
        [owner.user(), intruder.user()]
    );

    owner.kill();
    intruder.kill();
    argo.request_refresh("c0-1")?;
    wait_for("a wait with no answer", || {
        Ok(history()?
            .waits()
            .into_iter()
            .find(|wait| wait.application == "c0-1" && wait.answered.is_none()))
    })?;
    Ok(())
}
