//! Ownership on real processes, judged from the API server's audit log and not from our reports.

mod busy;
mod chaos;
mod containment;
mod failover;
mod placement;
mod progress;
mod slow_hub;
mod upgrade;

use jiff::Timestamp;
use tiphys_sandbox::fleet::{Fleet, Replicas, Workload};
use tiphys_sandbox::{Argo, Result};

use crate::support::tiphys;

/// Clusters of `sizes` Applications that never sync, and `count` replicas.
fn start(
    name: &str,
    sizes: &[usize],
    workload: Workload,
    count: usize,
) -> Result<(Fleet, Replicas)> {
    let argo = Argo::on_shared_hub(name)?;
    let fleet = Fleet::manual(&argo, sizes)?;
    Ok((
        fleet,
        Replicas::start(argo.controller(&tiphys()), workload, count)?,
    ))
}

#[track_caller]
fn assert_no_overlap(fleet: &Fleet) -> Result<()> {
    let overlaps = fleet
        .history(Timestamp::UNIX_EPOCH)?
        .overlaps(&fleet.records()?);
    assert_eq!(
        overlaps.iter().map(ToString::to_string).collect::<Vec<_>>(),
        [""; 0]
    );
    Ok(())
}
