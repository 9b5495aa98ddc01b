//! Who else is alive, and the eviction of those who are not.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::lease::Uptime;
use super::requests::{Outbox, WriteSlot};
use crate::member::Fitness;
use crate::placement::Reason;
use crate::time::{Alarm, LINGER, Millis};
use crate::view::View;
use crate::{Cause, Change, Content, Member, Name, ReplicaId, State};

/// The roles in the fleet, worked out afresh when a Lease changes by more than a renewal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Roster {
    /// Those who may be given slices, oldest first: the fittest there are.
    pub eligible: Vec<ReplicaId>,
    pub fitness: Option<Fitness>,
}

impl Roster {
    pub fn of(view: &View) -> Self {
        let fitness = view.members().filter_map(|(_, it)| it.fitness()).min();
        let fittest = view
            .members()
            .filter(|(_, member)| fitness.is_some() && member.fitness() == fitness);
        let mut eligible: Vec<_> = fittest.map(|(id, _)| id).collect();
        eligible.sort_by_key(|&id| view.seniority(id));
        Self { eligible, fitness }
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

/// Every other replica that has a Lease, had one lately, or is named in a record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Peers(BTreeMap<ReplicaId, (Sighting, WriteSlot)>);

/// What one pass over the peers needs to know.
pub(super) struct Inspection<'a> {
    pub view: &'a View,
    pub uptime: Uptime,
    pub evict_after: Millis,
    pub is_planner: bool,
}

impl Peers {
    fn set(&mut self, id: ReplicaId, sighting: Sighting) {
        self.0.entry(id).or_insert((sighting, WriteSlot::Free)).0 = sighting;
    }

    pub fn saw(&mut self, id: ReplicaId, uptime: Millis) {
        self.set(id, Sighting::Seen(uptime));
    }

    /// Its Lease is gone. `ended` says that its Permits are known to have ended before.
    pub fn lost(&mut self, id: ReplicaId, ended: bool) {
        let missing = Sighting::Missing { list_sent: false };
        self.set(id, if ended { Sighting::Gone } else { missing });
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
        for (sighting, _) in self.0.values_mut() {
            if let Sighting::Missing { list_sent } = sighting {
                *list_sent = true;
            }
        }
    }

    pub fn listed(&mut self, uptime: Millis, is_listed: impl Fn(ReplicaId) -> bool) {
        for (&id, (sighting, _)) in &mut self.0 {
            if *sighting == (Sighting::Missing { list_sent: true }) && !is_listed(id) {
                *sighting = Sighting::Absent(uptime);
            }
        }
    }

    /// The replicas that may still be writing although no Lease says what.
    pub fn unaccounted(&self) -> impl Iterator<Item = ReplicaId> {
        self.0.iter().filter_map(|(&id, (sighting, _))| {
            matches!(sighting, Sighting::Missing { .. } | Sighting::Absent(_)).then_some(id)
        })
    }

    /// Why its slices are free to take, if they are. Once true, this stays true.
    pub fn end_of(&self, id: ReplicaId, view: &View) -> Option<Cause> {
        match view.member(id).map(|member| member.state) {
            Some(State::Evicted) => Some(Cause::Evicted),
            Some(State::Left) => Some(Cause::Planned(Reason::Leaving)),
            Some(_) => None,
            None => (self.0.get(&id)?.0 == Sighting::Gone).then_some(Cause::LeaseDeleted),
        }
    }

    /// Evicts replicas that have stopped renewing, and deletes final Leases. Returns whether a
    /// replica without a Lease has newly come to count as evicted.
    pub fn inspect(&mut self, by: &Inspection<'_>, alarm: &mut Alarm, outbox: &mut Outbox) -> bool {
        let Inspection {
            view,
            uptime,
            evict_after,
            is_planner,
        } = *by;
        let mut any_gone = false;
        self.0.retain(|&id, (sighting, slot)| {
            let name = Name::Replica(id);
            match (*sighting, view.get(name)) {
                (Sighting::Seen(since), Some(stored)) => {
                    let is_final = stored.member().is_some_and(|it| it.state.is_final());
                    let is_due = match is_final {
                        true => {
                            is_planner
                                && alarm.reached(uptime.when(since + LINGER))
                                && !view.names_as_owner(id)
                        }
                        false => alarm.reached(uptime.when(since + evict_after)),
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
                    if alarm.reached(uptime.when(since + evict_after)) {
                        *sighting = Sighting::Gone;
                        any_gone = true;
                    }
                }
                (Sighting::Gone, _) => return slot.is_in_flight() || view.names_as_owner(id),
            }
            true
        });
        any_gone
    }

    pub fn slot(&mut self, id: ReplicaId) -> Option<&mut WriteSlot> {
        self.0.get_mut(&id).map(|(_, slot)| slot)
    }
}

fn evicted(member: &Member) -> Content {
    Content::Member(Arc::new(Member {
        state: State::Evicted,
        notes: Arc::default(),
        loads: Arc::default(),
        ..member.clone()
    }))
}
