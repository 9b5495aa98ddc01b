//! Works out the next write that this replica makes to a record.

use std::borrow::Cow;
use std::sync::Arc;

use super::{Claim, Effects};
use crate::placement::Reason;
use crate::replica::Issuer;
use crate::replica::situation::Situation;
use crate::time::{Alarm, LINGER, OPEN_CHECK, SUCCESSOR};
use crate::{
    Cause, Change, Content, Entry, Holder, Incarnation, Move, Notice, Record, RecordKey, Slice,
    Stored, Time,
};

/// A change that this replica makes to one entry.
#[derive(Clone, Copy)]
enum Step {
    Take,
    /// The record names this replica, but the reply to its last write was lost or it began a
    /// handoff that was called off. Any successful write proves that the slice is still its own.
    Resume,
    Release(Cause),
    MarkReconciled,
    LowerStrikes(u8),
    WithdrawStrike,
    DropSuccessor,
}

impl Claim {
    pub(super) fn next_change(
        &mut self,
        key: RecordKey,
        stored: Option<&Stored>,
        may_step_in: bool,
        situation: &Situation<'_>,
        fx: &mut Effects<'_, impl Issuer>,
    ) -> Option<Change> {
        let Some(stored) = stored else {
            let is_due = may_step_in || self.wanted && !self.orders.is_empty();
            let record = is_due.then(|| Record::new(self.destination.clone(), situation.now))?;
            return Some(Change::Create(self.with_orders(record)));
        };
        let (record, incarnation) = (stored.record()?, stored.version.uid.into());
        if !self.wanted
            && situation.is_planner()
            && record.slices.iter().all(|it| situation.is_vacant(it))
        {
            let is_due = fx.alarm.reached(self.changed_at + LINGER);
            return is_due.then_some(Change::Delete(stored.version));
        }

        let record = &*self.cut_along_holds(record, situation);
        let mut next = None;
        if !record.open
            && self.cleared == Some(incarnation)
            && (may_step_in || situation.is_planner())
        {
            next = Some(Record {
                open: true,
                ..record.clone()
            });
        } else if !record.open
            && (may_step_in || situation.is_planner())
            && fx.alarm.reached(self.open_check_at)
        {
            fx.outbox.list_wanted = true;
            self.open_check_at = situation.now + OPEN_CHECK;
            fx.alarm.set(self.open_check_at);
        }
        let is_open = record.open || next.is_some();
        for (index, entry) in record.slices.iter().enumerate() {
            let step = self.step(
                key,
                incarnation,
                entry,
                may_step_in,
                situation,
                &mut fx.alarm,
            );
            if let Some(step) = step.filter(|_| is_open) {
                self.apply(
                    step,
                    next.get_or_insert_with(|| record.clone()),
                    index,
                    situation,
                );
            }
        }
        // Orders were worked out from the record as it stands, so they are never written together
        // with another change.
        let content = match next {
            Some(next) => finished(next),
            None if self.orders.is_empty() => return None,
            None => self.with_orders(record.clone()),
        };
        Some(Change::Update(stored.version, content))
    }

    /// A change of plan can merge a part whose work has ended with one that is still busy. Apart,
    /// the first is released or resumed without waiting for the second.
    fn cut_along_holds<'a>(
        &self,
        record: &'a Record,
        situation: &Situation<'_>,
    ) -> Cow<'a, Record> {
        let mut cut = Cow::Borrowed(record);
        let own = record.slices.iter();
        for entry in own.filter(|entry| entry.owner_id() == Some(situation.id)) {
            let holds = self.holds.within(entry.slice);
            for hold in holds.filter(|hold| hold.slice != entry.slice) {
                cut.to_mut().cut_around(hold.slice);
            }
        }
        cut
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
        situation: &Situation<'_>,
        alarm: &mut Alarm,
    ) -> Option<Step> {
        let is_noted = (self.note).is_some_and(|(note, beat)| {
            note.incarnation == record && beat <= situation.confirmed_beat
        });
        let is_clear = !self.holds.is_winding_down(entry.slice);
        if entry.owner_id() == Some(situation.id) {
            let is_held = self.holds.within(entry.slice).next().is_some();
            let leaving = situation
                .leaving_since
                .map(|_| Cause::Planned(Reason::Leaving));
            if let Some(cause) = self
                .cause_to_release(key, record, entry, situation)
                .or(leaving)
            {
                // With nobody to hand over to, marking its Lease `left` frees all records at once.
                let is_worthwhile = situation.has_other_eligible() || leaving.is_none();
                return (!is_held && is_worthwhile).then_some(Step::Release(cause));
            }
            if !self.holds.serves_all_of(entry.slice) {
                return (is_noted && is_clear).then_some(Step::Resume);
            }
            let is_reported =
                |&(slice, since): &(Slice, Time)| slice.covers(entry.slice) && since == entry.since;
            if !entry.reconciled && self.reconciled.iter().any(is_reported) {
                return Some(Step::MarkReconciled);
            }
            if let Some(retry) = entry.retry_at(key) {
                // The holdings change then.
                alarm.reached(retry);
            }
            if let Some((_, strikes)) = entry
                .lowered_strikes(key)
                .filter(|(at, _)| alarm.reached(*at))
            {
                return Some(Step::LowerStrikes(strikes));
            }
        } else if self.is_incoming(entry, may_step_in, situation) && situation.is_vacant(entry) {
            return (is_noted && is_clear).then_some(Step::Take);
        }
        if situation.has_strike_for_own_eviction(entry) {
            return Some(Step::WithdrawStrike);
        }
        let successor = entry
            .successor_id()
            .filter(|_| situation.is_planner() && self.orders.is_empty())?;
        let is_dead = situation
            .view
            .member(successor)
            .is_none_or(|it| it.state.is_final());
        (is_dead || alarm.reached(self.changed_at + SUCCESSOR)).then_some(Step::DropSuccessor)
    }

    fn apply(&mut self, step: Step, record: &mut Record, index: usize, situation: &Situation<'_>) {
        let entry = &mut record.slices[index];
        match step {
            Step::Take => {
                let moved = take(entry, situation);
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
                (entry.since, entry.cause) = (situation.now, cause);
                entry.reconciled = false;
            }
            Step::MarkReconciled => (entry.reconciled, entry.strikes) = (true, 0),
            Step::LowerStrikes(strikes) => entry.strikes = strikes,
            Step::WithdrawStrike => {
                (entry.cause, entry.strikes) = (Cause::CutOff, entry.strikes.saturating_sub(1))
            }
            Step::DropSuccessor => entry.successor = None,
        }
    }
}

fn finished(mut record: Record) -> Content {
    record.finish();
    Content::Record(Arc::new(record))
}

/// Writes this replica into a vacant entry.
fn take(entry: &mut Entry, situation: &Situation<'_>) -> Move {
    let (ended, strikes) = (
        situation.end_of_owner(entry),
        situation.strikes_once_taken(entry),
    );
    let released = entry.previous.as_ref().map(|_| entry.cause);
    let planned = entry.successor.take().filter(|it| it.id == situation.id);
    let cause = match (ended, released, planned) {
        (Some(ended), ..) => ended,
        (None, Some(Cause::Stalled), _) => Cause::Stalled,
        (None, Some(cause), Some(_)) if cause != Cause::Unwanted => cause,
        (None, _, Some(successor)) => successor.cause,
        (None, _, None) => Cause::Unplanned,
    };
    let me = Holder {
        id: situation.id,
        host: situation.host.into(),
    };
    entry.previous = entry.owner.replace(me.clone()).or(entry.previous.take());
    (entry.since, entry.cause, entry.strikes) = (situation.now, cause, strikes);
    entry.reconciled = false;
    Move {
        at: situation.now,
        slice: entry.slice,
        from: entry.previous.clone(),
        to: me,
        cause,
    }
}
