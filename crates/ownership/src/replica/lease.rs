//! This replica's own Lease: joining, renewing, lapsing, and starting over after an eviction.

use std::sync::Arc;

use super::requests::{Outbox, WriteSlot};
use super::term::Term;
use crate::time::{Alarm, Millis, RETRY, Timing};
use crate::{
    Change, Content, Member, Name, Note, Notice, ReplicaId, State, Stored, Time, Uid, WriteResult,
};
use crate::{LONGEST_TERM, STANDARD_TERM};

/// A clock that runs only while this replica's renewals succeed. Others are judged by it, so that
/// a hub outage, or a pause of this process, evicts nobody.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Uptime {
    counted: Millis,
    last_success: Time,
    /// How long after a success the clock runs on: until the next one is overdue.
    grace: Millis,
}

impl Uptime {
    pub fn at(self, now: Time) -> Millis {
        self.counted + (now - self.last_success).min(self.grace)
    }

    /// When the clock will show `reading`, or `NEVER` if that takes another renewal.
    pub fn when(self, reading: Millis) -> Time {
        match reading.saturating_sub(self.counted) {
            ahead if ahead <= self.grace => self.last_success + ahead,
            _ => Time::NEVER,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Membership {
    Joining,
    Joined(Uid),
    /// This id is finished, or never began. The next is taken once its Permits have ended.
    Expelled,
    Left,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct OwnLease {
    pub id: ReplicaId,
    pub membership: Membership,
    /// Counted from when the last successful renewal was sent, because a slow reply must not
    /// extend the claim.
    pub expires: Time,
    pub uptime: Uptime,
    /// The number of the last renewal sent, and of the last one that succeeded.
    pub beat: u64,
    pub confirmed_beat: u64,
    pub notes: Arc<[Note]>,
    /// The first renewal to carry the notes that somebody is waiting for.
    pub urgent_beat: u64,
    sent_at: Time,
    /// The term that the last renewal asked for.
    sent_term: Millis,
    term: Term,
    slot: WriteSlot,
}

impl OwnLease {
    pub fn new(id: ReplicaId, timing: Timing) -> Self {
        Self {
            id,
            membership: Membership::Joining,
            expires: Time(0),
            uptime: Uptime {
                counted: 0,
                last_success: Time::NEVER,
                grace: timing.renew + timing.renew / 2,
            },
            beat: 0,
            confirmed_beat: 0,
            notes: Arc::default(),
            urgent_beat: 0,
            sent_at: Time(0),
            sent_term: 0,
            term: Term::default(),
            slot: WriteSlot::Free,
        }
    }

    pub fn is_joined(&self) -> bool {
        matches!(self.membership, Membership::Joined(_))
    }

    pub fn is_valid(&self, now: Time) -> bool {
        self.is_joined() && now < self.expires
    }

    pub fn is_in_flight(&self) -> bool {
        self.slot.is_in_flight()
    }

    /// An id is never used twice, not even for a second attempt to create its Lease: the first
    /// could land after the second had been deleted, and bring a dead id back.
    pub fn take_next_id(&mut self) {
        self.id = ReplicaId(fastrand::Rng::with_seed(self.id.0).u64(..));
        self.membership = Membership::Joining;
    }

    /// Whether a write is due. `differs` says that the hub's copy is out of date.
    pub fn is_due(
        &self,
        own: Option<&Stored>,
        differs: bool,
        renew: Millis,
        alarm: &mut Alarm,
    ) -> bool {
        let is_urgent =
            differs || self.urgent_beat > self.confirmed_beat || self.slot != WriteSlot::Free;
        self.slot.is_ready(own.map(|stored| stored.version), alarm)
            && (is_urgent || alarm.reached(self.sent_at + renew))
    }

    pub fn send(
        &mut self,
        now: Time,
        own: Option<&Stored>,
        mut member: Member,
        timing: Timing,
        outbox: &mut Outbox,
    ) {
        self.beat += 1;
        self.sent_at = now;
        member.beat = self.beat;
        // A replica that has left has no Permits to cover.
        if member.state != State::Left {
            member.term = self.term.for_renewal(now, self.expires, timing);
        }
        if member.is_stretched() && self.sent_term <= STANDARD_TERM {
            outbox.notice(Notice::Stretched);
        }
        self.sent_term = member.term;
        let content = Content::Member(Arc::new(member));
        let change = match own {
            Some(stored) => Change::Update(stored.version, content),
            None => Change::Create(content),
        };
        self.slot.send(Name::Replica(self.id), change, outbox);
    }

    pub fn finish(&mut self, now: Time, result: &WriteResult, timing: Timing, outbox: &mut Outbox) {
        self.slot.finish(now, result);
        // A hub that turns most requests away must not get this replica evicted.
        if self.is_joined() && now < self.expires + LONGEST_TERM / 4 {
            self.slot.retry_by(now + RETRY);
        }
        match (self.membership, result) {
            (Membership::Expelled | Membership::Left, _) => {}
            (_, WriteResult::Written(stored))
                if stored.member().is_some_and(|it| it.state == State::Left) =>
            {
                self.membership = Membership::Left;
            }
            (membership, WriteResult::Written(stored)) => {
                if membership == Membership::Joining {
                    outbox.notice(Notice::Joined(self.id));
                }
                self.membership = Membership::Joined(stored.version.uid);
                self.expires = self.sent_at + self.sent_term;
                self.term.renewed(now, timing);
                self.confirmed_beat = self.beat;
                self.uptime.counted = self.uptime.at(now);
                self.uptime.last_success = now;
            }
            (Membership::Joining, _) => self.membership = Membership::Expelled,
            (Membership::Joined(_), _) => {}
        }
    }
}
