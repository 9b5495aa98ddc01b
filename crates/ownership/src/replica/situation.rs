//! The rules on who gives up and who takes a slice, given the state of the fleet.

use super::peers::{Peers, Roster};
use crate::placement::Reason;
use crate::quarantine::QUARANTINE_STRIKES;
use crate::time::{DRAIN, LEAVE_DRAIN, LEAVE_REVOKE, Millis};
use crate::view::View;
use crate::{Cause, Entry, Incarnation, RecordKey, ReplicaId, Time};

/// Everything outside a destination that decides what this replica does about it.
pub(super) struct Situation<'a> {
    pub now: Time,
    pub id: ReplicaId,
    /// The id it had when it was last evicted.
    pub evicted_id: Option<ReplicaId>,
    pub host: &'a str,
    pub view: &'a View,
    pub roster: &'a Roster,
    pub peers: &'a Peers,
    pub is_joined: bool,
    pub lease_valid: bool,
    pub next_beat: u64,
    pub confirmed_beat: u64,
    /// When a request sent under a Permit revoked now is certain to have been aborted.
    pub writes_end: Time,
    pub leaving_since: Option<Time>,
    pub is_stalled: bool,
    /// How long a vacancy is left to the planner.
    pub patience: Millis,
}

impl Situation<'_> {
    pub fn is_eligible(&self) -> bool {
        self.leaving_since.is_none() && self.roster.eligible.contains(&self.id)
    }

    pub fn is_planner(&self) -> bool {
        self.leaving_since.is_none() && self.roster.planner() == Some(self.id)
    }

    pub fn has_other_eligible(&self) -> bool {
        self.roster.eligible.iter().any(|&id| id != self.id)
    }

    /// Whether this replica is stalled while another could do better.
    pub fn must_yield(&self) -> bool {
        self.is_stalled && self.has_other_eligible() && self.roster.any_keeps_up
    }

    /// Why the owner's slices are free, if it has been evicted.
    pub fn end_of_owner(&self, entry: &Entry) -> Option<Cause> {
        let other = entry.owner_id().filter(|&id| id != self.id)?;
        self.peers.end_of(other, self.view)
    }

    pub fn is_vacant(&self, entry: &Entry) -> bool {
        entry.owner.is_none() || self.end_of_owner(entry).is_some()
    }

    pub fn strikes_once_taken(&self, entry: &Entry) -> u8 {
        let is_suspect = !entry.reconciled && self.end_of_owner(entry) == Some(Cause::Evicted);
        entry.strikes.saturating_add(is_suspect.into())
    }

    pub fn will_be_quarantined(&self, entry: &Entry) -> bool {
        self.strikes_once_taken(entry) >= QUARANTINE_STRIKES
    }

    /// Whether the slice got a strike for an eviction that this process has lived through.
    pub fn has_strike_for_own_eviction(&self, entry: &Entry) -> bool {
        let previous = entry.previous.as_ref();
        entry.cause == Cause::Evicted && previous.is_some_and(|it| Some(it.id) == self.evicted_id)
    }

    /// Whether this replica is the one that steps in first when the planner does not. The choice
    /// is by hash, so that a planner's failure does not put everything on one replica.
    pub fn is_first_fallback(&self, key: RecordKey) -> bool {
        let fallbacks = self.roster.eligible.get(1..).unwrap_or_default();
        let index = key.0.checked_rem(fallbacks.len() as u64);
        index.is_none_or(|index| fallbacks[index as usize] == self.id)
    }

    /// Why this replica should give up a slice that it owns, if it should.
    pub fn cause_to_release(
        &self,
        key: RecordKey,
        record: Incarnation,
        entry: &Entry,
    ) -> Option<Cause> {
        if self.must_yield() {
            return Some(Cause::Stalled);
        }
        let ready = entry.successor.filter(|successor| {
            let note = self.view.member(successor.id).and_then(|it| it.note(key));
            successor.id != self.id
                && self.roster.eligible.contains(&successor.id)
                && note.is_some_and(|note| note.ready && note.incarnation == record)
        });
        let cannot_wait =
            |since: &Time| !self.has_other_eligible() || self.now >= *since + LEAVE_DRAIN;
        let leaving = self.leaving_since.filter(cannot_wait);
        (ready.map(|successor| successor.cause))
            .or(leaving.map(|_| Cause::Planned(Reason::Leaving)))
    }

    /// When the Permits of a hold that began to drain at `since` are revoked.
    pub fn drain_deadline(&self, since: Time) -> Time {
        match self.leaving_since {
            _ if self.is_stalled => since,
            Some(leaving) => (since + DRAIN).min(leaving + LEAVE_REVOKE),
            None => since + DRAIN,
        }
    }
}
