//! What every turn of the hydrator is given.

use std::sync::Arc;

use tiphys_client::Connection;
use tiphys_cluster::LiveCluster;
use tiphys_fleet::Fleet;
use tiphys_ownership::{NotOwner, Permit};
use tiphys_reconcile::Config;
use tiphys_reconcile::definitions::Definitions;
use tiphys_services::{CommitServer, RepoServer};
use tokio::time::Instant;

use super::tried::TriedBranches;
use crate::metrics::Metrics;
use crate::snapshot::LatestSnapshot;

pub(crate) struct Hydrator {
    pub config: Config,
    pub fleet: Fleet,
    pub snapshot: LatestSnapshot<LiveCluster>,
    pub hub: Connection,
    pub repo_server: RepoServer,
    pub commit_server: CommitServer,
    pub tried: TriedBranches,
    pub metrics: Arc<Metrics>,
}

impl Hydrator {
    pub(super) fn definitions(&self) -> Arc<Definitions> {
        self.snapshot.load().assignments.definitions.clone()
    }

    /// Runs work that changes nothing, and gives it up when the branch is to be handed over.
    pub(super) async fn until_handoff<T>(
        &self,
        permit: &Permit,
        work: impl Future<Output = T>,
    ) -> Result<T, NotOwner> {
        let (mut work, mut holdings) = (Box::pin(work), self.fleet.holdings());
        loop {
            holdings.mark_unchanged();
            permit.check(Instant::now().into_std())?;
            if permit.is_draining() {
                return Err(NotOwner::HandingOff);
            }
            tokio::select! {
                done = &mut work => return Ok(done),
                changed = holdings.changed() => changed.map_err(|_| NotOwner::Revoked)?,
            }
        }
    }
}
