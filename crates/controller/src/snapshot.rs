//! What the main loop knows, as of a moment ago, for the duties, the metrics and the page to read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tiphys_argocd::ClusterSecret;
use tiphys_cluster::Info;
use tiphys_ownership::Destination;
use tiphys_reconcile::app::{Applications, Vouches};
use tiphys_reconcile::assign::Assignments;
use tiphys_reconcile::schedule::{Load, QueueStats};

use crate::caches::OpenCaches;
use crate::outside::Cluster;

/// Only the main loop writes it.
pub(crate) type LatestSnapshot<C> = Arc<ArcSwap<Snapshot<C>>>;

pub(crate) struct Snapshot<C> {
    /// These are always current.
    pub applications: Arc<Applications>,
    pub assignments: Arc<Assignments>,
    pub vouches: Arc<Vouches>,
    pub caches: OpenCaches<C>,
    pub loads: BTreeMap<Destination, Load>,
    pub queue: QueueStats,
    pub stalled_for: Duration,
    /// Whether every watch of the hub works.
    pub is_in_touch: bool,
    /// Whether no work may start, because a pod may be stock's.
    pub is_held: bool,
}

impl<C: Cluster> Snapshot<C> {
    pub fn cache_info(&self, cluster: &ClusterSecret) -> Option<Info> {
        Some(self.caches.get(&cluster.id)?.cluster.info())
    }
}
