//! One replica's dealings with one destination: noting it, taking slices, and letting them go.
//!
//! Safety rests on two rules here. Permits begin only when a write of this replica's own succeeds,
//! sent while its Lease noted the record. And they have ended before a release is sent.

use std::sync::Arc;

use super::holds::{Holds, Issuer, Phase};
use super::requests::{Outbox, Turn};
use super::scene::Scene;
use crate::placement::Reason;
use crate::time::{Alarm, LINGER, RETRY, SUCCESSOR, VACANCY_STAGGER};
use crate::{
    Cause, Change, Content, Destination, Entry, HeldSlice, Holder, Holding, Incarnation, Move,
    Name, Note, Notice, Outcome, Quarantine, Record, RecordKey, Slice, Stored, Successor, Time,
    Version,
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
    /// The record that a list has shown to be safe to open.
    pub cleared: Option<Incarnation>,
    /// The planner's successors, not yet written.
    pub orders: Vec<(Slice, Option<Successor>)>,
    /// When the record last changed.
    pub changed_at: Time,
    pub vacant_since: Option<Time>,
    /// When to ask again whether the record can be opened.
    census_at: Time,
    turn: Turn,
    attempt: Attempt,
}

/// What the write in flight does once it is known to have succeeded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Attempt {
    grants: Vec<Slice>,
    notices: Vec<Notice>,
    has_orders: bool,
}

/// A change that this replica makes to one entry.
#[derive(Clone, Copy)]
enum Step {
    Take,
    /// The record names this replica, but the reply to its last write was lost or it began a
    /// handoff that was called off. Any successful write proves that the slice is still its own.
    Resume,
    Release(Cause),
    Pardon(u8),
    DropSuccessor,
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
            cleared: None,
            orders: Vec::new(),
            changed_at: now,
            vacant_since: None,
            census_at: Time(0),
            turn: Turn::Free,
            attempt: Attempt::default(),
        }
    }

    pub fn is_writing(&self) -> bool {
        self.turn.is_in_flight()
    }

    pub fn has_orders(&self) -> bool {
        !self.orders.is_empty() || self.attempt.has_orders
    }

    /// Makes sure that the write in flight gives no Permit.
    pub fn renounce(&mut self) {
        self.attempt.grants.clear();
    }

    /// Returns the version that the write was based on.
    pub fn finish(&mut self, now: Time, outcome: &Outcome, outbox: &mut Outbox) -> Option<Version> {
        let attempt = std::mem::take(&mut self.attempt);
        if let Outcome::Written(_) = outcome {
            // The next review tells the issuer, after it has seen whether they are still wanted.
            self.attempt.grants = attempt.grants;
            attempt.notices.into_iter().for_each(|it| outbox.notice(it));
        }
        self.turn.finish(now, outcome)
    }

    pub fn review(&mut self, key: RecordKey, scene: &Scene<'_>, fx: &mut Effects<'_, impl Issuer>) {
        let stored = scene.view.get(Name::Record(key));
        let record = stored.and_then(|it| Some((it.version.uid.into(), it.record()?)));
        self.update_holds(key, record, scene, fx);
        let may_step_in = self.watch_vacancy(key, stored, scene, &mut fx.alarm);
        if self.note.is_some() {
            self.update_note(key, record, may_step_in, scene);
        } else if fx.note_budget > 0 {
            self.update_note(key, record, may_step_in, scene);
            fx.note_budget -= usize::from(self.note.is_some());
        }

        let version = stored.map(|stored| stored.version);
        if scene.lease_valid && self.turn.is_ready(version, &mut fx.alarm) {
            if fx.write_budget == 0 {
                return;
            }
            if let Some(change) = self.next_change(key, stored, may_step_in, scene, fx) {
                fx.write_budget -= 1;
                self.turn.send(Name::Record(key), change, fx.outbox);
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
        scene: &Scene<'_>,
    ) -> Option<Cause> {
        match self.wanted {
            true => scene.cause_to_release(key, record, entry),
            false => Some(Cause::Unwanted),
        }
    }

    /// Starts the Permits that have been won, and ends those that must go.
    fn update_holds(
        &mut self,
        key: RecordKey,
        record: Option<(Incarnation, &Record)>,
        scene: &Scene<'_>,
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
        let draining = Phase::Draining { since: scene.now };
        let revoked = Phase::Revoked {
            until: scene.writes_end,
        };
        let noted = self.note.map(|(note, _)| note.incarnation);
        match record.filter(|(incarnation, _)| noted == Some(*incarnation)) {
            _ if !scene.is_joined => changed |= self.holds.advance(Slice::WHOLE, revoked),
            None => changed |= self.holds.advance(Slice::WHOLE, draining),
            Some((incarnation, record)) => {
                for entry in &record.slices {
                    let slice = entry.slice;
                    if entry.owner_id() == Some(scene.id) {
                        if self
                            .cause_to_release(key, incarnation, entry, scene)
                            .is_some()
                        {
                            changed |= self.holds.advance(slice, draining);
                        }
                    } else if self.holds.advance(slice, revoked) {
                        changed = true;
                        if scene.lease_valid {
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
        if self.end_holds(scene, fx) {
            fx.issuer.set(&self.destination, &self.holds.0);
        }
    }

    /// Drops the holds whose work has ended and revokes the overdue. Returns whether any changed.
    fn end_holds(&mut self, scene: &Scene<'_>, fx: &mut Effects<'_, impl Issuer>) -> bool {
        let mut changed = false;
        self.holds.0.retain_mut(|hold| {
            let ends = match hold.phase {
                Phase::Serving => false,
                _ if !fx.issuer.is_busy(&self.destination, hold.slice) => true,
                Phase::Revoked { until } => fx.alarm.reached(until),
                Phase::Draining { since } => {
                    if fx.alarm.reached(scene.drain_deadline(since)) {
                        changed = true;
                        hold.phase = Phase::Revoked {
                            until: scene.writes_end,
                        };
                        fx.alarm.set(scene.writes_end);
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
        scene: &Scene<'_>,
        alarm: &mut Alarm,
    ) -> bool {
        let has_vacancy = |record: &Record| record.slices.iter().any(|it| scene.is_vacant(it));
        let is_vacant = self.wanted
            && scene.lease_valid
            && stored.is_none_or(|stored| stored.record().is_some_and(has_vacancy));
        if !is_vacant {
            self.vacant_since = None;
            return false;
        }
        let since = *self.vacant_since.get_or_insert(scene.now);
        let stagger = if scene.is_deputy(key) {
            0
        } else {
            VACANCY_STAGGER
        };
        scene.is_eligible() && alarm.reached(since + scene.patience + stagger)
    }

    /// Whether this replica is to own `entry` next.
    fn is_incoming(&self, entry: &Entry, may_step_in: bool, scene: &Scene<'_>) -> bool {
        let is_named = entry.successor_id() == Some(scene.id) && entry.owner_id() != Some(scene.id);
        self.wanted && (is_named && scene.is_eligible() || may_step_in && scene.is_vacant(entry))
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
        scene: &Scene<'_>,
    ) {
        let entries = record.map_or(&[][..], |(_, record)| &record.slices);
        let (mut is_needed, mut is_warm) = (false, None);
        for entry in entries {
            if self.is_incoming(entry, may_step_in, scene) {
                is_warm = Some(is_warm.unwrap_or(true) && self.is_warm_for(entry.slice));
                is_needed = true;
            }
            is_needed |= self.wanted && entry.owner_id() == Some(scene.id);
        }
        if is_warm.is_none() {
            self.warm.clear();
        }
        let needed = record
            .filter(|_| is_needed && scene.is_joined)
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
                    scene.next_beat,
                )
            });
        }
        if let Some((note, _)) = &mut self.note {
            note.ready = is_warm == Some(true) && needed == Some(note.incarnation);
        }
    }

    fn next_change(
        &mut self,
        key: RecordKey,
        stored: Option<&Stored>,
        may_step_in: bool,
        scene: &Scene<'_>,
        fx: &mut Effects<'_, impl Issuer>,
    ) -> Option<Change> {
        let Some(stored) = stored else {
            let is_due = may_step_in || self.wanted && !self.orders.is_empty();
            let record = is_due.then(|| Record::new(self.destination.clone(), scene.now))?;
            return Some(Change::Create(self.with_orders(record)));
        };
        let (record, incarnation) = (stored.record()?, stored.version.uid.into());
        if !self.wanted && scene.is_planner() && record.slices.iter().all(|it| scene.is_vacant(it))
        {
            let is_due = fx.alarm.reached(self.changed_at + LINGER);
            return is_due.then_some(Change::Delete(stored.version));
        }

        let mut next = None;
        if !record.open && self.cleared == Some(incarnation) && (may_step_in || scene.is_planner())
        {
            next = Some(Record {
                open: true,
                ..record.clone()
            });
        } else if !record.open
            && (may_step_in || scene.is_planner())
            && fx.alarm.reached(self.census_at)
        {
            fx.outbox.list_wanted = true;
            self.census_at = scene.now + 4 * RETRY;
            fx.alarm.set(self.census_at);
        }
        let is_open = record.open || next.is_some();
        for (index, entry) in record.slices.iter().enumerate() {
            let step = self.step(key, incarnation, entry, may_step_in, scene, &mut fx.alarm);
            if let Some(step) = step.filter(|_| is_open) {
                self.apply(
                    step,
                    next.get_or_insert_with(|| record.clone()),
                    index,
                    scene,
                );
            }
        }
        // Orders were worked out from the record as it stands, so they cannot ride on an edit.
        let content = match next {
            Some(next) => finished(next),
            None if self.orders.is_empty() => return None,
            None => self.with_orders(record.clone()),
        };
        Some(Change::Update(stored.version, content))
    }

    fn with_orders(&mut self, mut record: Record) -> Content {
        self.attempt.has_orders = !self.orders.is_empty();
        for (slice, successor) in self.orders.drain(..) {
            record.name_successor(slice, successor);
        }
        finished(record)
    }

    fn step(
        &self,
        key: RecordKey,
        record: Incarnation,
        entry: &Entry,
        may_step_in: bool,
        scene: &Scene<'_>,
        alarm: &mut Alarm,
    ) -> Option<Step> {
        let is_noted = (self.note)
            .is_some_and(|(note, beat)| note.incarnation == record && beat <= scene.confirmed_beat);
        let is_clear = !self.holds.is_winding_down(entry.slice);
        if entry.owner_id() == Some(scene.id) {
            let is_held = self.holds.within(entry.slice).next().is_some();
            let leaving = scene.leaving_since.map(|_| Cause::Planned(Reason::Leaving));
            if let Some(cause) = self.cause_to_release(key, record, entry, scene).or(leaving) {
                // With no heir, one self-eviction does for all the records.
                let is_worthwhile = scene.has_heirs() || leaving.is_none();
                return (!is_held && is_worthwhile).then_some(Step::Release(cause));
            }
            if !self.holds.serves_all_of(entry.slice) {
                return (is_noted && is_clear).then_some(Step::Resume);
            }
            if let Some(retry) = entry.retry_at(key) {
                // The holdings change then.
                alarm.reached(retry);
            }
            if let Some((_, strikes)) = entry.pardon(key).filter(|(at, _)| alarm.reached(*at)) {
                return Some(Step::Pardon(strikes));
            }
        } else if self.is_incoming(entry, may_step_in, scene) && scene.is_vacant(entry) {
            return (is_noted && is_clear).then_some(Step::Take);
        }
        let successor = entry
            .successor_id()
            .filter(|_| scene.is_planner() && self.orders.is_empty())?;
        let is_dead = scene
            .view
            .member(successor)
            .is_none_or(|it| it.state.is_final());
        (is_dead || alarm.reached(self.changed_at + SUCCESSOR)).then_some(Step::DropSuccessor)
    }

    fn apply(&mut self, step: Step, record: &mut Record, index: usize, scene: &Scene<'_>) {
        let entry = &mut record.slices[index];
        match step {
            Step::Take => {
                let moved = take(entry, scene);
                self.attempt.grants.push(entry.slice);
                self.attempt.notices.push(Notice::Took {
                    destination: self.destination.clone(),
                    moved: moved.clone(),
                    quarantine: entry.is_quarantined().then_some(entry.strikes),
                });
                record.moves.push(moved);
            }
            Step::Resume => self.attempt.grants.push(entry.slice),
            Step::Release(cause) => {
                entry.previous = entry.owner.take();
                (entry.since, entry.cause) = (scene.now, cause);
                entry.strikes = entry
                    .strikes
                    .saturating_add((cause == Cause::Stalled).into());
            }
            Step::Pardon(strikes) => entry.strikes = strikes,
            Step::DropSuccessor => entry.successor = None,
        }
    }

    /// `None` if this replica has no part in the destination.
    pub fn holding(&self, key: RecordKey, scene: &Scene<'_>) -> Option<Holding> {
        // Holding or expecting any of it takes a note.
        self.note?;
        let unrecorded = [Entry::vacant(Slice::WHOLE, scene.now)];
        let entries = scene
            .view
            .record(key)
            .map_or(&unrecorded[..], |record| &record.slices);
        let mut holding = Holding {
            is_warm: true,
            ..Holding::default()
        };
        for entry in entries {
            let retry_at = entry.retry_at(key).filter(|&retry| scene.now < retry);
            holding
                .slices
                .extend(self.holds.within(entry.slice).map(|hold| HeldSlice {
                    slice: hold.slice,
                    since: entry.since,
                    draining: hold.phase != Phase::Serving,
                    quarantine: retry_at.map(|retry_at| Quarantine {
                        strikes: entry.strikes,
                        retry_at,
                    }),
                }));
            // Warming for a slice that has just killed its owner could kill this replica too.
            let is_dangerous = entry.strikes > 0 && scene.is_vacant(entry);
            if self.is_incoming(entry, false, scene) && !is_dangerous {
                holding.incoming.push(entry.slice);
                holding.is_warm &= self.is_warm_for(entry.slice);
            }
        }
        (!holding.slices.is_empty() || !holding.incoming.is_empty()).then_some(holding)
    }
}

fn finished(mut record: Record) -> Content {
    record.finish();
    Content::Record(Arc::new(record))
}

/// Writes this replica into a vacant entry.
fn take(entry: &mut Entry, scene: &Scene<'_>) -> Move {
    let fate = scene.fate_of_owner(entry);
    let released = entry.previous.as_ref().map(|_| entry.cause);
    let planned = entry.successor.take().filter(|it| it.id == scene.id);
    let cause = match (fate, released, planned) {
        (Some(fate), ..) => fate,
        (None, Some(Cause::Stalled), _) => Cause::Stalled,
        (None, Some(cause), Some(_)) if cause != Cause::Unwanted => cause,
        (None, _, Some(successor)) => successor.cause,
        (None, _, None) => Cause::Unplanned,
    };
    let me = Holder {
        id: scene.id,
        host: scene.host.into(),
    };
    entry.previous = entry.owner.replace(me.clone()).or(entry.previous.take());
    (entry.since, entry.cause) = (scene.now, cause);
    entry.strikes = entry
        .strikes
        .saturating_add((fate == Some(Cause::Evicted)).into());
    Move {
        at: scene.now,
        slice: entry.slice,
        from: entry.previous.clone(),
        to: me,
        cause,
    }
}
