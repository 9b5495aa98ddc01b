//! Asks the repo-server, Redis and each cluster whether they answer, since an idle replica would not
//! notice otherwise.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::future::{join_all, join3};
use tiphys_argocd::Time;
use tiphys_cluster::LiveCluster;
use tiphys_reconcile::diagnose::{ClusterReport, Outage, Peer, Report, cluster_name, shorten};
use tiphys_services::{Redis, RepoServer};

use crate::snapshot::Snapshot;

const PING_LIMIT: Duration = Duration::from_secs(5);
/// One pod of several may be going away.
const PINGS: usize = 3;
const CLUSTER_LIMIT: Duration = Duration::from_secs(8);
/// A cluster that answered promptly is left alone for so many rounds.
const ROUNDS_OF_REST: u8 = 2;
const LONGEST_ERROR: usize = 300;

#[derive(Default)]
pub(super) struct Probes {
    repo_server: Peer,
    redis: Peer,
    /// By the id of the cluster.
    clusters: BTreeMap<String, Timing>,
}

#[derive(Default)]
struct Timing {
    /// The lower of two counts, so that one late answer is not slowness.
    last_two: [Option<u32>; 2],
    rest: u8,
    peer: Peer,
}

impl Probes {
    /// A report with the peers filled in. Its clusters are in the order of the snapshot's caches.
    pub async fn round(
        &mut self,
        repo_server: &RepoServer,
        redis: &Redis,
        snapshot: &Snapshot<LiveCluster>,
    ) -> Report {
        let mut known = std::mem::take(&mut self.clusters);
        let clusters = snapshot.caches.iter().map(|(id, cache)| {
            let mut timing = known.remove(id).unwrap_or_default();
            let secret = snapshot.assignments.definitions.clusters.by_id(id);
            let name = secret.map(|it| cluster_name(it)).unwrap_or_default();
            async move {
                timing.probe(&cache.cluster, &name).await;
                (id.clone(), name, timing)
            }
        });
        let (pinged, checked, clusters) =
            join3(ping(repo_server), redis.check(), join_all(clusters)).await;

        match (&self.repo_server.outage, &pinged) {
            (None, Err(error)) => {
                tracing::warn!(%error, "The repo-server does not answer, so no new commit is seen until it does")
            }
            (Some(_), Ok(_)) => tracing::info!("The repo-server answers again"),
            _ => {}
        }
        self.repo_server.latency_millis = pinged.as_ref().ok().copied();
        set_outage(&mut self.repo_server, pinged.err(), Duration::ZERO);
        set_outage(
            &mut self.redis,
            checked.err().map(|it| it.to_string()),
            Duration::ZERO,
        );

        let mut report = Report {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            repo_server: self.repo_server.clone(),
            redis: self.redis.clone(),
            ..Report::default()
        };
        for (id, name, timing) in clusters {
            report.clusters.push(ClusterReport {
                name,
                peer: timing.peer.clone(),
                ..Default::default()
            });
            self.clusters.insert(id, timing);
        }
        report
    }
}

impl Timing {
    async fn probe(&mut self, cluster: &LiveCluster, name: &str) {
        let info = cluster.info();
        let lasted = info
            .outage
            .as_ref()
            .map_or(Duration::ZERO, |it| it.since.elapsed());
        set_outage(
            &mut self.peer,
            info.outage.as_ref().map(|it| it.to_string()),
            lasted,
        );
        if info.outage.is_some() || info.catalog.is_none() {
            (self.last_two, self.rest, self.peer.latency_millis) = Default::default();
            return;
        }
        if self.rest > 0 {
            self.rest -= 1;
            return;
        }
        // The observer leaves out the wait for our own rate limit.
        let took = Arc::new(AtomicU32::new(millis(CLUSTER_LIMIT)));
        let noted = took.clone();
        let connection = (cluster.connection())
            .observed(Arc::new(move |it| noted.store(millis(it.elapsed), Relaxed)));
        let _ = tokio::time::timeout(CLUSTER_LIMIT, connection.version()).await;

        let latest = Peer {
            outage: None,
            latency_millis: Some(took.load(Relaxed)),
        };
        let was_slow = self.peer.is_slow();
        self.last_two = [self.last_two[1], latest.latency_millis];
        self.peer.latency_millis = match latest.is_slow() {
            true => self.last_two[0].min(self.last_two[1]),
            false => latest.latency_millis,
        };
        self.rest = if latest.is_slow() { 0 } else { ROUNDS_OF_REST };
        match (was_slow, self.peer.is_slow()) {
            (false, true) => tracing::warn!(
                cluster = name,
                latency_ms = self.peer.latency_millis,
                "The cluster answers slowly"
            ),
            (true, false) => tracing::info!(cluster = name, "The cluster answers promptly again"),
            _ => {}
        }
    }
}

async fn ping(repo_server: &RepoServer) -> Result<u32, String> {
    let mut attempts = 1;
    loop {
        let began = Instant::now();
        match repo_server.ping(PING_LIMIT).await {
            Ok(()) => return Ok(millis(began.elapsed())),
            Err(error) if attempts == PINGS => return Err(error.to_string()),
            Err(_) => attempts += 1,
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// An outage keeps the time at which it began.
fn set_outage(peer: &mut Peer, error: Option<String>, lasted: Duration) {
    let began = Time::from_unix(Time::now().unix() - lasted.as_secs().cast_signed());
    let since = peer.outage.as_ref().map_or(began, |it| it.since);
    peer.outage = error.map(|error| Outage {
        since,
        error: shorten(&error, LONGEST_ERROR),
    });
}

pub(super) fn millis(duration: Duration) -> u32 {
    duration.as_millis().try_into().unwrap_or(u32::MAX)
}
