//! The handle through which a controller takes part in the fleet.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;
use tiphys_ownership::placement::{Cluster, Meter, Usage};
use tiphys_ownership::{
    AppHash, Destination, Gate, HeldSlice, Holdings, NotOwner, Notice, Permit, Replica, ReplicaId,
    Settings, Slice, Time, Vouch, Workload,
};
use tokio::sync::{broadcast, mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::announce::Announcer;
use crate::driver::{Driver, Inbox, instant_now};
use crate::startup_wait::StartupWait;
use crate::{FleetView, LeaseStore};

const NOTICE_BACKLOG: usize = 1_024;
/// For how many destinations a replica publishes its load. The rest count as typical.
const MAX_LOADS: usize = 1_000;
pub const MAX_REPORT_BYTES: usize = 16 << 10;

/// This replica's membership. When the last clone is dropped it stops as if it had crashed.
#[derive(Clone)]
pub struct Fleet(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub gate: Arc<Gate>,
    pub inbox: Arc<Inbox>,
    pub holdings: watch::Receiver<Arc<Holdings>>,
    pub view: watch::Receiver<Arc<FleetView>>,
    pub no_lease: Arc<Mutex<Option<NoLease>>>,
    pub notices: broadcast::Sender<Notice>,
    /// Turns true once the replica has left, and closes when the protocol's loop ends.
    pub left: watch::Receiver<bool>,
    pub meters: Mutex<BTreeMap<Destination, Meter>>,
    pub _stop: DropGuard,
}

/// Who is joining.
#[derive(Clone, Debug)]
pub struct Identity {
    pub settings: Settings,
    /// Must be random.
    pub id: ReplicaId,
    /// The Unix time now, from which the protocol's clock runs on.
    pub wall_time: Time,
    /// Replicas whose processes are proved to have ended.
    pub exited: Vec<ReplicaId>,
}

/// Why this replica may write nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NoLease {
    /// `None` if it has never had a Lease.
    pub since: Option<Instant>,
    /// The last request that failed meanwhile.
    pub cause: Option<String>,
}

impl NoLease {
    pub(crate) fn lost_at(now: Instant) -> Self {
        Self {
            since: Some(now),
            cause: None,
        }
    }
}

impl fmt::Display for NoLease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = self.cause.as_deref().unwrap_or("the hub has not answered");
        write!(f, "this replica has no valid Lease: {cause}")
    }
}

impl Fleet {
    /// Also returns the protocol's loop, which the caller must run. It spawns nothing, and reads only
    /// tokio's clock. Dropping the loop is a crash.
    pub fn join<S: LeaseStore>(
        store: S,
        identity: Identity,
    ) -> (Self, impl Future<Output = ()> + Send + use<S>) {
        let (fleet, protocol, _) = Self::join_with_events(Box::new(store), identity);
        (fleet, protocol)
    }

    pub(crate) fn join_with_events(
        store: Box<dyn LeaseStore>,
        identity: Identity,
    ) -> (
        Self,
        impl Future<Output = ()> + Send + use<>,
        mpsc::Receiver<Value>,
    ) {
        let Identity {
            settings,
            id,
            wall_time,
            exited,
        } = identity;
        let inbox = Arc::new(Inbox::default());
        let gate = Arc::new(Gate::new(instant_now(), wall_time, {
            let inbox = inbox.clone();
            move || inbox.post(|news| news.work_ended = true)
        }));
        let notices = broadcast::Sender::new(NOTICE_BACKLOG);
        let (announcer, events) = Announcer::new(&settings.host, notices.clone());
        let mut driver = Driver {
            startup_wait: StartupWait::new(settings.shard_count, instant_now()),
            withheld: None,
            replica: Replica::new(id, settings),
            gate: gate.clone(),
            inbox: inbox.clone(),
            store,
            no_lease: Arc::new(Mutex::new(Some(NoLease::default()))),
            announcer,
            holdings: watch::Sender::default(),
            view: watch::Sender::default(),
            has_left: watch::Sender::default(),
        };
        exited
            .into_iter()
            .for_each(|id| driver.replica.handle_exited(id));
        let stop = CancellationToken::new();
        let fleet = Self(Arc::new(Inner {
            gate,
            inbox,
            holdings: driver.holdings.subscribe(),
            view: driver.view.subscribe(),
            no_lease: driver.no_lease.clone(),
            notices,
            left: driver.has_left.subscribe(),
            meters: Mutex::default(),
            _stop: stop.clone().drop_guard(),
        }));
        let protocol = async move { _ = stop.run_until_cancelled(driver.run()).await };
        (fleet, protocol, events)
    }

    /// Permission to start one piece of work on an Application.
    pub fn permit(&self, destination: &Destination, hash: AppHash) -> Result<Permit, NotOwner> {
        self.0.gate.permit(destination, hash, instant_now())
    }

    /// Permission for the work that belongs to no Application, if this replica is the planner. For a
    /// moment two replicas may both have it.
    pub fn planner_permit(&self) -> Result<Permit, NotOwner> {
        self.0.gate.planner_permit(instant_now())
    }

    pub fn holdings(&self) -> watch::Receiver<Arc<Holdings>> {
        self.0.holdings.clone()
    }

    /// The whole fleet, as this replica's watch showed it a moment ago.
    pub fn view(&self) -> Arc<FleetView> {
        self.0.view.borrow().clone()
    }

    /// The same, for those that must act when it changes.
    pub fn views(&self) -> watch::Receiver<Arc<FleetView>> {
        self.0.view.clone()
    }

    /// `None` while this replica's Lease is valid.
    pub fn no_lease(&self) -> Option<NoLease> {
        self.0.no_lease.lock().clone()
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

    /// Each Application of these slices has been reconciled once, with or without an error, since the
    /// holdings first showed them so. It replaces the last report for the destination.
    pub fn report_reconciled(&self, destination: &Destination, slices: Vec<HeldSlice>) {
        (self.0.inbox).post(|news| drop(news.reconciled.insert(destination.clone(), slices)));
    }

    /// The Leases of these replicas are not deleted when they have become final.
    pub fn keep_leases(&self, ids: Vec<ReplicaId>) {
        self.0.inbox.post(|news| news.kept_leases = Some(ids));
    }

    /// The counters of every destination held. Call it every few seconds.
    pub fn report_usage(&self, usage: Vec<(Destination, Usage)>) {
        let now = Duration::from_millis(self.0.gate.time(instant_now()).0);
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

    /// Puts a text of at most [`MAX_REPORT_BYTES`] on this replica's Lease. A longer one is dropped,
    /// because a Lease that is too large cannot be renewed.
    pub fn share(&self, report: &str) {
        if report.len() <= MAX_REPORT_BYTES {
            self.0.inbox.post(|news| news.report = Some(report.into()));
        }
    }

    /// Replaces what this replica's Lease says about checks.
    pub fn vouch(&self, vouches: Vec<Vouch>) {
        (self.0.inbox).post(|news| news.vouches = Some(vouches.into()));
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
