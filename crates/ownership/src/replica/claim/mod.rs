//! What one replica does about one destination: noting it, taking slices, and letting them go.
//!
//! Safety rests on two rules here. Permits begin only when a write of this replica's own succeeds,
//! sent while its Lease noted the record. And they have ended before a release is sent.

mod edit;

use super::holds::{Holds, Issuer, Phase};
use super::requests::{Outbox, WriteSlot};
use super::situation::Situation;
use crate::time::{Alarm, VACANCY_STAGGER};
use crate::{
    Cause, Destination, Entry, HeldSlice, Holding, Incarnation, Name, Note, Notice, Quarantine,
    Record, RecordKey, Slice, Stored, Successor, Time, Version, WriteResult,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Claim {
    pub destination: Destination,
    /// Whether the workload has this destination.
    pub wanted: bool,
    pub holds: Holds,
    /// With the number of the first renewal that carries it.
    pub note: Option<(Note, u64)>,
    pub warm: Vec<Slice>,
    /// The slices that have been reconciled, each with the time at which it was taken.
    pub reconciled: Vec<(Slice, Time)>,
    /// The record that a list has shown to be safe to open.
    pub cleared: Option<Incarnation>,
    /// The planner's successors, not yet written.
    pub orders: Vec<(Slice, Option<Successor>)>,
    /// When the record last changed.
    pub changed_at: Time,
    pub vacant_since: Option<Time>,
    /// When to ask again whether the record can be opened.
    open_check_at: Time,
    slot: WriteSlot,
    attempt: Attempt,
}

/// What the write in flight does once it is known to have succeeded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Attempt {
    grants: Vec<Slice>,
    notices: Vec<Notice>,
    has_orders: bool,
}

/// Where a review sends its results.
pub(super) struct Effects<'a, I> {
    pub alarm: Alarm,
    pub outbox: &'a mut Outbox,
    pub issuer: &'a mut I,
    /// How many more writes may be started.
    pub write_budget: usize,
    /// How many more destinations may be noted.
    pub note_budget: usize,
    /// Set when orders were dropped unwritten.
    pub replan: bool,
}

impl Claim {
    pub fn new(destination: Destination, now: Time) -> Self {
        Self {
            destination,
            wanted: false,
            holds: Holds::default(),
            note: None,
            warm: Vec::new(),
            reconciled: Vec::new(),
            cleared: None,
            orders: Vec::new(),
            changed_at: now,
            vacant_since: None,
            open_check_at: Time(0),
            slot: WriteSlot::Free,
            attempt: Attempt::default(),
        }
    }

    pub fn is_writing(&self) -> bool {
        self.slot.is_in_flight()
    }

    pub fn has_orders(&self) -> bool {
        !self.orders.is_empty() || self.attempt.has_orders
    }

    /// Makes sure that the write in flight gives no Permit.
    pub fn cancel_grants(&mut self) {
        self.attempt.grants.clear();
    }

    /// Returns the version that the write was based on.
    pub fn finish(
        &mut self,
        now: Time,
        result: &WriteResult,
        outbox: &mut Outbox,
    ) -> Option<Version> {
        let attempt = std::mem::take(&mut self.attempt);
        if let WriteResult::Written(_) = result {
            // The next review tells the issuer, after it has seen whether they are still wanted.
            self.attempt.grants = attempt.grants;
            attempt.notices.into_iter().for_each(|it| outbox.notice(it));
        }
        self.slot.finish(now, result)
    }

    pub fn review(
        &mut self,
        key: RecordKey,
        situation: &Situation<'_>,
        fx: &mut Effects<'_, impl Issuer>,
    ) {
        let stored = situation.view.get(Name::Record(key));
        let record = stored.and_then(|it| Some((it.version.uid.into(), it.record()?)));
        self.update_holds(key, record, situation, fx);
        let may_step_in = self.watch_vacancy(key, stored, situation, &mut fx.alarm);
        if self.note.is_some() {
            self.update_note(key, record, may_step_in, situation);
        } else if fx.note_budget > 0 {
            self.update_note(key, record, may_step_in, situation);
            fx.note_budget -= usize::from(self.note.is_some());
        }

        let version = stored.map(|stored| stored.version);
        if situation.lease_valid && self.slot.is_ready(version, &mut fx.alarm) {
            if fx.write_budget == 0 {
                return;
            }
            if let Some(change) = self.next_change(key, stored, may_step_in, situation, fx) {
                fx.write_budget -= 1;
                self.slot.send(Name::Record(key), change, fx.outbox);
            }
        }
        fx.replan |= !self.orders.is_empty();
        self.orders.clear();
    }

    fn cause_to_release(
        &self,
        key: RecordKey,
        record: Incarnation,
        entry: &Entry,
        situation: &Situation<'_>,
    ) -> Option<Cause> {
        match self.wanted {
            true => situation.cause_to_release(key, record, entry),
            false => Some(Cause::Unwanted),
        }
    }

    /// Starts the Permits that have been won, and ends those that must go.
    fn update_holds(
        &mut self,
        key: RecordKey,
        record: Option<(Incarnation, &Record)>,
        situation: &Situation<'_>,
        fx: &mut Effects<'_, impl Issuer>,
    ) {
        let mut changed = false;
        if !self.is_writing() {
            changed = !self.attempt.grants.is_empty();
            (self.attempt.grants.drain(..)).for_each(|slice| self.holds.grant(slice));
        }
        if self.holds.is_empty() {
            return;
        }
        let draining = Phase::Draining {
            since: situation.now,
        };
        let revoked = Phase::Revoked {
            until: situation.writes_end,
        };
        let noted = self.note.map(|(note, _)| note.incarnation);
        match record.filter(|(incarnation, _)| noted == Some(*incarnation)) {
            _ if !situation.is_joined => changed |= self.holds.advance(Slice::WHOLE, revoked),
            None => changed |= self.holds.advance(Slice::WHOLE, draining),
            Some((incarnation, record)) => {
                for entry in &record.slices {
                    let slice = entry.slice;
                    if entry.owner_id() == Some(situation.id) {
                        if self
                            .cause_to_release(key, incarnation, entry, situation)
                            .is_some()
                        {
                            changed |= self.holds.advance(slice, draining);
                        }
                    } else if self.holds.advance(slice, revoked) {
                        changed = true;
                        if situation.lease_valid {
                            let destination = self.destination.clone();
                            fx.outbox.notice(Notice::Overruled { destination, slice });
                        }
                    }
                }
            }
        }
        // The issuer must stop issuing before it is asked whether any Permit is left.
        if changed {
            fx.issuer.set(&self.destination, &self.holds.0);
        }
        if self.end_holds(situation, fx) {
            fx.issuer.set(&self.destination, &self.holds.0);
        }
    }

    /// Drops the holds whose work has ended and revokes the overdue. Returns whether any changed.
    fn end_holds(&mut self, situation: &Situation<'_>, fx: &mut Effects<'_, impl Issuer>) -> bool {
        let mut changed = false;
        self.holds.0.retain_mut(|hold| {
            let ends = match hold.phase {
                Phase::Serving => false,
                _ if !fx.issuer.is_busy(&self.destination, hold.slice) => true,
                Phase::Revoked { until } => fx.alarm.reached(until),
                Phase::Draining { since } => {
                    if fx.alarm.reached(situation.drain_deadline(since)) {
                        changed = true;
                        hold.phase = Phase::Revoked {
                            until: situation.writes_end,
                        };
                        fx.alarm.set(situation.writes_end);
                        let (destination, slice) = (self.destination.clone(), hold.slice);
                        fx.outbox.notice(Notice::Revoked { destination, slice });
                    }
                    false
                }
            };
            changed |= ends;
            !ends
        });
        changed
    }

    /// Returns whether part of the destination has been left ownerless for so long that this
    /// replica should do the planner's job.
    fn watch_vacancy(
        &mut self,
        key: RecordKey,
        stored: Option<&Stored>,
        situation: &Situation<'_>,
        alarm: &mut Alarm,
    ) -> bool {
        let has_vacancy = |record: &Record| record.slices.iter().any(|it| situation.is_vacant(it));
        let is_vacant = self.wanted
            && situation.lease_valid
            && stored.is_none_or(|stored| stored.record().is_some_and(has_vacancy));
        if !is_vacant {
            self.vacant_since = None;
            return false;
        }
        let since = *self.vacant_since.get_or_insert(situation.now);
        let stagger = if situation.is_first_fallback(key) {
            0
        } else {
            VACANCY_STAGGER
        };
        situation.is_eligible() && alarm.reached(since + situation.patience + stagger)
    }

    /// Whether this replica is to own `entry` next.
    fn is_incoming(&self, entry: &Entry, may_step_in: bool, situation: &Situation<'_>) -> bool {
        let is_named =
            entry.successor_id() == Some(situation.id) && entry.owner_id() != Some(situation.id);
        self.wanted
            && (is_named && situation.is_eligible() || may_step_in && situation.is_vacant(entry))
    }

    /// Whether the record names this replica, whose Permits are yet to begin. The watch may show its
    /// write before the reply does, and a warm cache must not be dropped in between.
    fn is_arriving(&self, note: Note, entry: &Entry, situation: &Situation<'_>) -> bool {
        entry.owner_id() == Some(situation.id)
            && situation.leaving_since.is_none()
            && self.holds.within(entry.slice).next().is_none()
            && self
                .cause_to_release(note.key, note.incarnation, entry, situation)
                .is_none()
    }

    fn is_warm_for(&self, slice: Slice) -> bool {
        self.warm.iter().any(|warm| warm.covers(slice))
    }

    /// The note must name the record for as long as a Permit for it exists or may come to.
    fn update_note(
        &mut self,
        key: RecordKey,
        record: Option<(Incarnation, &Record)>,
        may_step_in: bool,
        situation: &Situation<'_>,
    ) {
        let entries = record.map_or(&[][..], |(_, record)| &record.slices);
        let (mut is_needed, mut is_warm) = (false, None);
        for entry in entries {
            if self.is_incoming(entry, may_step_in, situation) {
                let is_ready =
                    self.is_warm_for(entry.slice) || situation.will_be_quarantined(entry);
                is_warm = Some(is_warm.unwrap_or(true) && is_ready);
                is_needed = true;
            }
            is_needed |= self.wanted && entry.owner_id() == Some(situation.id);
        }
        if is_warm.is_none() {
            self.warm.clear();
        }
        let needed = record
            .filter(|_| is_needed && situation.is_joined)
            .map(|(it, _)| it);
        let is_bound = !self.holds.is_empty() || !self.attempt.grants.is_empty();
        if !is_bound && self.note.map(|(note, _)| note.incarnation) != needed {
            self.note = needed.map(|incarnation| {
                (
                    Note {
                        key,
                        incarnation,
                        ready: false,
                    },
                    situation.next_beat,
                )
            });
        }
        if let Some((note, _)) = &mut self.note {
            note.ready = is_warm == Some(true) && needed == Some(note.incarnation);
        }
    }

    /// `None` if this replica has no part in the destination.
    pub fn holding(&self, key: RecordKey, situation: &Situation<'_>) -> Option<Holding> {
        // Holding or expecting any of it takes a note.
        let (note, _) = self.note?;
        let unrecorded = [Entry::vacant(Slice::WHOLE, situation.now)];
        let entries = situation
            .view
            .record(key)
            .map_or(&unrecorded[..], |record| &record.slices);
        let mut holding = Holding {
            is_warm: true,
            ..Holding::default()
        };
        for entry in entries {
            let retry_at = entry.retry_at(key).filter(|&retry| situation.now < retry);
            holding
                .slices
                .extend(self.holds.within(entry.slice).map(|hold| HeldSlice {
                    slice: hold.slice,
                    since: entry.since,
                    draining: hold.phase != Phase::Serving,
                    reconciled: entry.reconciled,
                    quarantine: retry_at.map(|retry_at| Quarantine {
                        strikes: entry.strikes,
                        retry_at,
                    }),
                }));
            if situation.will_be_quarantined(entry) {
                // Its cluster may be what kills replicas, so it is not warmed ahead of its retry.
            } else if self.is_incoming(entry, false, situation) {
                holding.incoming.push(entry.slice);
                holding.is_warm &= self.is_warm_for(entry.slice);
            } else if self.is_arriving(note, entry, situation) {
                holding.incoming.push(entry.slice);
            }
        }
        (!holding.slices.is_empty() || !holding.incoming.is_empty()).then_some(holding)
    }
}
