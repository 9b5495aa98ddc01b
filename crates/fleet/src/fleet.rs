//! The handle through which a controller takes part in the fleet.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tiphys_ownership::placement::{Cluster, Meter, Usage};
use tiphys_ownership::{
    AppHash, Destination, Gate, Holdings, NotOwner, Notice, Permit, Slice, Workload,
};
use tokio::sync::{broadcast, watch};
use tokio_util::sync::DropGuard;

use crate::FleetView;
use crate::driver::Inbox;

/// For how many destinations a replica publishes its load. The rest count as typical.
const MAX_LOADS: usize = 1_000;

/// This replica's membership. When the last clone is dropped it stops as if it had crashed.
#[derive(Clone)]
pub struct Fleet(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub gate: Arc<Gate>,
    pub inbox: Arc<Inbox>,
    pub holdings: watch::Receiver<Arc<Holdings>>,
    pub view: watch::Receiver<Arc<FleetView>>,
    pub notices: broadcast::Sender<Notice>,
    /// Turns true once the replica has left, and closes when the protocol's thread ends.
    pub left: watch::Receiver<bool>,
    pub meters: Mutex<BTreeMap<Destination, Meter>>,
    pub _stop: DropGuard,
}

impl Fleet {
    /// Permission to start one piece of work on an Application.
    pub fn permit(&self, destination: &Destination, hash: AppHash) -> Result<Permit, NotOwner> {
        self.0.gate.permit(destination, hash, Instant::now())
    }

    /// Permission for the work that belongs to no Application, if this replica is the planner. For a
    /// moment two replicas may both have it.
    pub fn planner_permit(&self) -> Result<Permit, NotOwner> {
        self.0.gate.planner_permit(Instant::now())
    }

    pub fn holdings(&self) -> watch::Receiver<Arc<Holdings>> {
        self.0.holdings.clone()
    }

    /// The whole fleet, as this replica's watch showed it a moment ago.
    pub fn view(&self) -> Arc<FleetView> {
        self.0.view.borrow().clone()
    }

    /// What happens from now on. It has been logged already.
    pub fn notices(&self) -> broadcast::Receiver<Notice> {
        self.0.notices.subscribe()
    }

    /// Says what needs an owner. Whatever is left out is released, so call it only once the
    /// Applications have been listed. Until then the replica is given nothing.
    pub fn set_demand(&self, clusters: Vec<Cluster>) {
        let workload = Arc::new(Workload::new(clusters));
        self.0.inbox.post(|news| news.workload = Some(workload));
    }

    /// Says why the demand holds only adopted clusters. While any replica has a reason, stock's
    /// shard ConfigMap is left alone, so set it before the demand.
    pub fn set_standby(&self, reason: Option<String>) {
        self.0
            .inbox
            .post(|news| news.standby = Some(reason.map(Into::into)));
    }

    /// The cache for these incoming slices is ready, or has failed, so their handoff can go ahead.
    pub fn report_warm(&self, destination: &Destination, slices: Vec<Slice>) {
        self.0
            .inbox
            .post(|news| drop(news.warm.insert(destination.clone(), slices)));
    }

    /// The counters of every destination held. Call it every few seconds.
    pub fn report_usage(&self, usage: Vec<(Destination, Usage)>) {
        let now = Duration::from_millis(self.0.gate.time(Instant::now()).0);
        let mut meters = self.0.meters.lock();
        let mut known = std::mem::take(&mut *meters);
        let mut loads = Vec::new();
        for (destination, usage) in usage {
            let mut meter = known.remove(&destination).unwrap_or_default();
            loads.extend(
                meter
                    .observe(now, usage)
                    .map(|load| (destination.key(), load)),
            );
            meters.insert(destination, meter);
        }
        loads.sort_by_key(|(_, load)| {
            Reverse(load.application_bytes.saturating_add(load.watch_bytes))
        });
        loads.truncate(MAX_LOADS);
        self.0.inbox.post(|news| news.loads = Some(loads));
    }

    /// Call it every few seconds, if some work has completed or none is due. A replica that has
    /// called it, and then does not for a minute, is stalled.
    pub fn report_progress(&self) {
        self.0.inbox.post(|news| news.progress = true);
    }

    /// Hands everything over. Keep working meanwhile: it returns within 25 s, with no Permit left.
    pub async fn leave(&self) {
        self.0.inbox.post(|news| news.leave = true);
        self.has_left().await;
    }

    /// Returns if the protocol has stopped unasked, which takes a bug. No Permit is left, and the
    /// process should exit.
    pub async fn failed(&self) {
        if self.has_left().await {
            std::future::pending().await
        }
    }

    async fn has_left(&self) -> bool {
        self.0.left.clone().wait_for(|left| *left).await.is_ok()
    }
}
