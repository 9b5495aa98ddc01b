//! Who else is alive, and the eviction of those who are not.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::lease::Uptime;
use super::requests::{Outbox, WriteSlot};
use crate::member::Fitness;
use crate::placement::Reason;
use crate::time::{Alarm, LINGER, Millis, eviction_wait};
use crate::view::View;
use crate::{Cause, Change, Content, Member, Name, ReplicaId, STANDARD_TERM, State};

/// The roles in the fleet, worked out afresh when a Lease changes by more than a renewal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Roster {
    /// Those who may be given slices, oldest first: the fittest there are.
    pub eligible: Vec<ReplicaId>,
    pub fitness: Option<Fitness>,
    /// Whether one of them is active and not behind with its work.
    pub any_keeps_up: bool,
}

impl Roster {
    pub fn of(view: &View) -> Self {
        let fitness = view.members().filter_map(|(_, it)| it.fitness()).min();
        let fittest = view
            .members()
            .filter(|(_, member)| fitness.is_some() && member.fitness() == fitness);
        let mut eligible: Vec<_> = fittest.map(|(id, _)| id).collect();
        eligible.sort_by_key(|&id| view.seniority(id));
        let mut members = eligible.iter().filter_map(|&id| view.member(id));
        let any_keeps_up = members.any(|it| it.state == State::Active && !it.behind);
        Self {
            eligible,
            fitness,
            any_keeps_up,
        }
    }

    pub fn planner(&self) -> Option<ReplicaId> {
        self.eligible.first().copied()
    }
}

/// Times are readings of this replica's [`Uptime`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Sighting {
    /// Its Lease has had its present version since then.
    Seen(Millis),
    /// It has no Lease in the view, which may only be the view's fault.
    Missing { list_sent: bool },
    /// A consistent read then showed its Lease gone. Its Permits may still be running out.
    Absent(Millis),
    /// Its Lease is gone and its Permits have ended.
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Peer {
    sighting: Sighting,
    slot: WriteSlot,
    /// The term in the last version of its Lease, if the watch showed the deletion. The last version
    /// that this replica saw is no substitute: it may have missed a later one.
    last_term: Option<Millis>,
}

/// Every other replica that has a Lease, had one lately, or is named in a record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Peers(BTreeMap<ReplicaId, Peer>);

/// What one pass over the peers needs to know.
pub(super) struct Inspection<'a> {
    pub view: &'a View,
    pub uptime: Uptime,
    /// Assumed of a Lease whose term is not known.
    pub longest_term: Millis,
    /// Replicas whose processes are known to have ended.
    pub exited: &'a [ReplicaId],
    /// Replicas whose final Leases are not to be deleted.
    pub kept: &'a [ReplicaId],
    pub is_planner: bool,
}

impl Peers {
    fn set(&mut self, id: ReplicaId, sighting: Sighting) {
        let new = Peer {
            sighting,
            slot: WriteSlot::Free,
            last_term: None,
        };
        self.0.entry(id).or_insert(new).sighting = sighting;
    }

    pub fn saw(&mut self, id: ReplicaId, uptime: Millis) {
        self.set(id, Sighting::Seen(uptime));
    }

    /// Its Lease is gone. `ended` says that its Permits are known to have ended before.
    pub fn lost(&mut self, id: ReplicaId, ended: bool) {
        let missing = Sighting::Missing { list_sent: false };
        self.set(id, if ended { Sighting::Gone } else { missing });
    }

    pub fn deleted_with_term(&mut self, id: ReplicaId, term: Millis) {
        if let Some(peer) = self.0.get_mut(&id) {
            peer.last_term = Some(term);
        }
    }

    /// A record names it. Returns whether it was unknown.
    pub fn heard_of(&mut self, id: ReplicaId) -> bool {
        let is_new = !self.0.contains_key(&id);
        if is_new {
            self.lost(id, false);
        }
        is_new
    }

    /// Only a list sent after a replica was heard of can show that its Lease has gone.
    pub fn list_sent(&mut self) {
        for Peer { sighting, .. } in self.0.values_mut() {
            if let Sighting::Missing { list_sent } = sighting {
                *list_sent = true;
            }
        }
    }

    pub fn listed(&mut self, uptime: Millis, is_listed: impl Fn(ReplicaId) -> bool) {
        for (&id, Peer { sighting, .. }) in &mut self.0 {
            if *sighting == (Sighting::Missing { list_sent: true }) && !is_listed(id) {
                *sighting = Sighting::Absent(uptime);
            }
        }
    }

    /// The replicas that may still be writing although no Lease says what.
    pub fn unaccounted(&self) -> impl Iterator<Item = ReplicaId> {
        self.0.iter().filter_map(|(&id, Peer { sighting, .. })| {
            matches!(sighting, Sighting::Missing { .. } | Sighting::Absent(_)).then_some(id)
        })
    }

    /// Why its slices are free to take, if they are. Once true, this stays true.
    pub fn end_of(&self, id: ReplicaId, view: &View) -> Option<Cause> {
        match view.member(id).map(|member| member.state) {
            Some(State::Evicted) => Some(Cause::Evicted),
            Some(State::Left) => Some(Cause::Planned(Reason::Leaving)),
            Some(_) => None,
            None => (self.0.get(&id)?.sighting == Sighting::Gone).then_some(Cause::LeaseDeleted),
        }
    }

    /// Evicts replicas that have stopped renewing, and deletes final Leases. Returns whether a
    /// replica without a Lease has newly come to count as evicted.
    pub fn inspect(&mut self, by: &Inspection<'_>, alarm: &mut Alarm, outbox: &mut Outbox) -> bool {
        let Inspection {
            view,
            uptime,
            longest_term,
            exited,
            kept,
            is_planner,
        } = *by;
        let mut any_gone = false;
        self.0.retain(
            |&id,
             Peer {
                 sighting,
                 slot,
                 last_term,
             }| {
                let mut has_run_out = |since: Millis, term: Option<Millis>| {
                    let wait = eviction_wait(term.unwrap_or(longest_term));
                    exited.contains(&id) || alarm.reached(uptime.when(since.saturating_add(wait)))
                };
                let name = Name::Replica(id);
                match (*sighting, view.get(name)) {
                    (Sighting::Seen(since), Some(stored)) => {
                        let is_final = stored.member().is_some_and(|it| it.state.is_final());
                        let is_due = match is_final {
                            true => {
                                is_planner
                                    && alarm.reached(uptime.when(since + LINGER))
                                    && !view.names_as_owner(id)
                                    && !kept.contains(&id)
                            }
                            false => has_run_out(since, stored.member().map(|it| it.term)),
                        };
                        if is_due && slot.is_ready(Some(stored.version), alarm) {
                            let change = match stored.member() {
                                Some(member) if !is_final => {
                                    Change::Update(stored.version, evicted(member))
                                }
                                // Deleting is also the one way to evict that works in every format.
                                _ => Change::Delete(stored.version),
                            };
                            slot.send(name, change, outbox);
                        }
                    }
                    (Sighting::Seen(_) | Sighting::Missing { .. }, _) => {
                        outbox.list_wanted |= outbox.list_in_flight.is_none();
                    }
                    (Sighting::Absent(since), _) => {
                        if has_run_out(since, *last_term) {
                            *sighting = Sighting::Gone;
                            any_gone = true;
                        }
                    }
                    (Sighting::Gone, _) => return slot.is_in_flight() || view.names_as_owner(id),
                }
                true
            },
        );
        any_gone
    }

    pub fn slot(&mut self, id: ReplicaId) -> Option<&mut WriteSlot> {
        self.0.get_mut(&id).map(|peer| &mut peer.slot)
    }
}

fn evicted(member: &Member) -> Content {
    Content::Member(Arc::new(Member {
        state: State::Evicted,
        term: STANDARD_TERM,
        notes: Arc::default(),
        loads: Arc::default(),
        report: None,
        ..member.clone()
    }))
}
