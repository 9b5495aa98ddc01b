//! What a replica tells the rest of its process: what it holds, and what has happened.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::placement::Warning;
use crate::{AppHash, Destination, Holder, Move, Name, ReplicaId, Slice, Time};

/// What to work on and which caches to keep. It may lag, so it never stands in for a Permit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holdings {
    /// `None` until it has joined, and between an eviction and joining again.
    pub replica: Option<ReplicaId>,
    /// While this is false no Permit works, but the caches are worth keeping.
    pub lease_valid: bool,
    /// For a moment, two replicas may both believe so.
    pub is_planner: bool,
    pub destinations: BTreeMap<Destination, Holding>,
}

impl Holdings {
    pub fn find(&self, destination: &Destination, hash: AppHash) -> Option<&HeldSlice> {
        let slices = &self.destinations.get(destination)?.slices;
        slices.iter().find(|held| held.slice.contains(hash))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holding {
    pub slices: Vec<HeldSlice>,
    /// Slices about to become this replica's. Warm the cache for them without writing anything.
    pub incoming: Vec<Slice>,
    /// False while some of `incoming` has not been reported warm.
    pub is_warm: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeldSlice {
    pub slice: Slice,
    pub since: Time,
    /// No new Permits are issued for it.
    pub draining: bool,
    /// While this is false, tell the replica once each of its Applications has been reconciled.
    pub reconciled: bool,
    /// While this is set, do not work on its Applications.
    pub quarantine: Option<Quarantine>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quarantine {
    pub strikes: u8,
    pub retry_at: Time,
}

/// Something an operator may want to know. Only the replica that it happened to, or that did it,
/// gives notice.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Notice {
    Joined(ReplicaId),
    /// No renewal succeeded in time, so this replica writes nothing.
    Lapsed,
    Resumed,
    /// This replica was evicted or its Lease was removed. It will join again under a new id.
    Expelled,
    /// The hub answered with an older revision than it had before, as after a restore.
    HubRewound,
    /// This replica's due work has stopped completing.
    Stalled,
    /// This replica holds [`MAX_NOTES`](crate::MAX_NOTES) destinations, and takes no more.
    Full,
    /// This replica's renewals are slow, so it asks for a longer term.
    Stretched,
    /// This replica evicted another.
    Evicted(Holder),
    Took {
        destination: Destination,
        moved: Move,
        /// Set if the slice is now quarantined.
        quarantine: Option<u8>,
    },
    /// Work did not end in time for a handoff, and its Permits were revoked.
    Revoked {
        destination: Destination,
        slice: Slice,
    },
    /// The record gives a slice that this replica was serving to another, which the protocol never
    /// does.
    Overruled {
        destination: Destination,
        slice: Slice,
    },
    Unreadable {
        name: Name,
        problem: Arc<str>,
    },
    Placement(Warning),
}
