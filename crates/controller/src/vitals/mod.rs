//! Finds out what only this replica can know, and shares it on its Lease: whether its peers answer,
//! and where its time goes. Nothing here decides anything, so the simulator runs without it.

mod probes;
mod usage;

use std::cmp::Reverse;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tiphys_cluster::LiveCluster;
use tiphys_fleet::{Fleet, MAX_REPORT_BYTES};
use tiphys_services::{Redis, RepoServer};
use tokio::time::MissedTickBehavior;

use self::probes::Probes;
use self::usage::Meters;
use crate::metrics::Metrics;
use crate::snapshot::LatestSnapshot;

const PERIOD: Duration = Duration::from_secs(10);

pub(crate) struct Vitals {
    pub namespace: String,
    pub repo_server: RepoServer,
    pub redis: Redis,
    pub fleet: Fleet,
    pub metrics: Arc<Metrics>,
    pub snapshot: LatestSnapshot<LiveCluster>,
}

impl Vitals {
    pub async fn run(self) -> Infallible {
        let (mut probes, mut meters) = (Probes::default(), Meters::new());
        let mut ticks = tokio::time::interval(PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let snapshot = self.snapshot.load_full();
            let mut report = probes
                .round(&self.repo_server, &self.redis, &snapshot)
                .await;
            meters.measure(&mut report, &snapshot, &self.metrics, &self.namespace);
            report.clusters.sort_by_key(|it| {
                Reverse((
                    it.peer.outage.is_some(),
                    it.peer.is_slow(),
                    it.usage.millicores,
                    it.usage.events,
                ))
            });
            self.fleet.share(&report.clone().encode(MAX_REPORT_BYTES));
            self.metrics.report.store(report.into());
        }
    }
}
