//! One replica's side of the ownership protocol, with no I/O and no clock.

mod claim;
mod holds;
mod lease;
mod observe;
mod passes;
mod peers;
mod planner;
mod progress;
mod requests;
mod situation;
mod term;

use std::collections::BTreeMap;
use std::sync::Arc;

use compact_str::CompactString;

use self::claim::Claim;
pub use self::holds::{Hold, Issuer, Phase};
use self::lease::{Membership, OwnLease};
use self::passes::Due;
use self::peers::{Peers, Roster};
use self::planner::Planner;
use self::progress::Progress;
use self::requests::Outbox;
pub use self::requests::Output;
use crate::placement::{Load, Method, ShardChoice};
use crate::time::{Millis, Timing};
use crate::view::View;
use crate::{
    Destination, Gate, HeldSlice, Holdings, RecordKey, ReplicaId, Slice, Stored, Time, Vouch,
    Workload,
};

/// What a replica is started with.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Settings {
    pub host: CompactString,
    pub method: Method,
    pub shard: ShardChoice,
    /// The configured number of replicas, or `None` to go by the number alive. Only shard numbers
    /// depend on it.
    pub shard_count: Option<u32>,
}

/// The protocol as one process runs it.
///
/// A driver starts a watch of the Leases, and then loops:
///
/// 1. It passes in whatever has happened, with the `handle_*` and `set_*` methods.
/// 2. It calls [`poll_output`](Self::poll_output) until that gives `None`, and does as told.
/// 3. It publishes [`poll_holdings`](Self::poll_holdings), and ends if the replica
///    [`has_left`](Self::has_left).
/// 4. It sleeps until something happens, or until [`poll_timeout`](Self::poll_timeout).
///
/// The times passed in must never decrease. A driver that stops harms nothing: the Permits that
/// its [`Gate`] has issued run out by themselves.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Replica {
    settings: Settings,
    timing: Timing,
    workload: Option<Arc<Workload>>,
    standby: Option<Arc<str>>,
    loads: Arc<[(RecordKey, Load)]>,
    report: Option<Arc<str>>,
    vouches: Arc<[Vouch]>,
    leaving_since: Option<Time>,
    progress: Progress,

    view: View,
    has_listed: bool,
    /// The uptime at which the watch last delivered anything.
    watch_heard: Millis,
    roster: Roster,

    lease: OwnLease,
    evicted_id: Option<ReplicaId>,
    /// Replicas whose processes are known to have ended.
    exited: Vec<ReplicaId>,
    /// Replicas whose final Leases the planner is not to delete yet.
    kept: Vec<ReplicaId>,
    /// What the hub last knew of these two, kept for the Lease after an eviction.
    shard: Option<u32>,
    drained: bool,
    /// The expiry that the issuer has been told.
    issued_until: Time,
    has_lapsed: bool,
    peers: Peers,
    claims: BTreeMap<RecordKey, Claim>,
    planner: Planner,
    planned_at: Time,

    due: Due,
    holdings_changed: bool,
    outbox: Outbox,
}

impl Replica {
    /// `id` must be random: the ids taken after an eviction derive from it.
    pub fn new(id: ReplicaId, settings: Settings) -> Self {
        Self::with_timing(id, settings, Timing::STANDARD)
    }

    pub(crate) fn with_timing(id: ReplicaId, settings: Settings, timing: Timing) -> Self {
        Self {
            settings,
            timing,
            workload: None,
            standby: None,
            loads: Arc::default(),
            report: None,
            vouches: Arc::default(),
            leaving_since: None,
            progress: Progress::default(),
            view: View::default(),
            has_listed: false,
            watch_heard: 0,
            roster: Roster::default(),
            lease: OwnLease::new(id, timing),
            evicted_id: None,
            exited: Vec::new(),
            kept: Vec::new(),
            shard: None,
            drained: false,
            issued_until: Time(0),
            has_lapsed: false,
            peers: Peers::default(),
            claims: BTreeMap::new(),
            planner: Planner::default(),
            planned_at: Time(0),
            due: Due::ALL,
            holdings_changed: false,
            outbox: Outbox::default(),
        }
    }

    /// The id it has, or is trying to get.
    pub fn id(&self) -> ReplicaId {
        self.lease.id
    }

    /// Every Lease as this replica last saw it.
    pub fn leases(&self) -> impl Iterator<Item = &Stored> {
        self.view.leases()
    }

    /// Until the first call the replica is given nothing. It releases whatever is left out.
    pub fn set_workload(&mut self, now: Time, workload: Arc<Workload>) {
        self.claims
            .values_mut()
            .for_each(|claim| claim.wanted = false);
        for (destination, &key) in &workload.keys {
            let claim = self.claims.entry(key);
            claim
                .or_insert_with(|| Claim::new(destination.clone(), now))
                .wanted = true;
        }
        self.workload = Some(workload);
        self.due = Due::ALL;
    }

    pub fn set_shard_count(&mut self, count: Option<u32>) {
        self.settings.shard_count = count;
        self.due = Due::ALL;
    }

    /// Shown to operators. What the replica takes is decided by its workload alone.
    pub fn set_standby(&mut self, reason: Option<Arc<str>>) {
        self.standby = reason;
        self.due.lease = Due::NOW;
    }

    /// Published with the next renewal, so load costs no write of its own.
    pub fn set_loads(&mut self, mut loads: Vec<(RecordKey, Load)>) {
        loads.sort_unstable_by_key(|(key, _)| *key);
        self.loads = loads.into();
    }

    /// Published with the next renewal too.
    pub fn set_report(&mut self, report: Arc<str>) {
        self.report = Some(report);
    }

    /// Published with the next renewal too.
    pub fn set_vouches(&mut self, vouches: Arc<[Vouch]>) {
        self.vouches = vouches;
    }

    /// The process that had this id has ended, so its Lease need not be waited out. That takes proof:
    /// a wrong call can give an Application two owners.
    pub fn handle_exited(&mut self, id: ReplicaId) {
        self.exited.push(id);
        self.due.peers = Due::NOW;
    }

    /// The Leases of these replicas are still needed after they have become final.
    pub fn set_kept_leases(&mut self, ids: Vec<ReplicaId>) {
        self.kept = ids;
    }

    /// Each Application of these slices has been reconciled once, with or without an error, since the
    /// holdings first showed them so. If this replica dies now, that is no evidence against them.
    pub fn handle_reconciled(&mut self, destination: &Destination, slices: Vec<HeldSlice>) {
        if let Some(claim) = self.claim_mut(destination) {
            claim.reconciled = slices.iter().map(|it| (it.slice, it.since)).collect();
            self.due.claims = Due::NOW;
        }
    }

    fn claim_mut(&mut self, destination: &Destination) -> Option<&mut Claim> {
        let key = self.workload.as_ref()?.keys.get(destination)?;
        self.claims.get_mut(key)
    }

    /// The cache is ready for these incoming slices, or has failed to be.
    pub fn handle_warm(&mut self, destination: &Destination, slices: Vec<Slice>) {
        if let Some(claim) = self.claim_mut(destination) {
            claim.warm = slices;
            self.due.claims = Due::NOW;
        }
    }

    /// Some work has completed, with or without an error, or none is due.
    pub fn handle_progress(&mut self, now: Time) {
        self.progress.made(self.lease.uptime.at(now));
    }

    /// A Permit that a handoff may be waiting for has been dropped.
    pub fn handle_work_ended(&mut self) {
        self.due.claims = Due::NOW;
    }

    /// Begins to hand everything over.
    pub fn leave(&mut self, now: Time) {
        self.leaving_since.get_or_insert(now);
        self.claims.values_mut().for_each(Claim::cancel_grants);
        self.due = Due::ALL;
    }

    /// Whether the process may exit.
    pub fn has_left(&self) -> bool {
        self.lease.membership == Membership::Left
    }

    pub fn poll_output(&mut self, now: Time, mut gate: &Gate) -> Option<Output> {
        self.poll_with(now, &mut gate)
    }

    pub(crate) fn poll_with(&mut self, now: Time, issuer: &mut impl Issuer) -> Option<Output> {
        while self.outbox.queue.is_empty() && self.poll_timeout() <= now {
            self.run_due_passes(now, issuer);
        }
        self.outbox.queue.pop_front()
    }

    /// When to poll again if nothing happens before.
    pub fn poll_timeout(&self) -> Time {
        self.due.earliest().min(self.outbox.list_due())
    }

    /// The holdings, unless they cannot have changed since the last call.
    pub fn poll_holdings(&mut self, now: Time) -> Option<Holdings> {
        std::mem::take(&mut self.holdings_changed).then(|| {
            let situation = self.situation(now);
            let destinations = self.claims.iter().filter_map(|(&key, claim)| {
                let holding = claim.holding(key, &situation)?;
                Some((claim.destination.clone(), holding))
            });
            Holdings {
                replica: situation.is_joined.then_some(situation.id),
                lease_valid: situation.lease_valid,
                is_planner: situation.lease_valid && situation.is_planner(),
                destinations: destinations.collect(),
            }
        })
    }
}
