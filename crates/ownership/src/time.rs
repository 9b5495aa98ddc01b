//! The protocol's clock, and every period it keeps.

use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

/// Milliseconds on one replica's monotonic clock.
///
/// A driver starts it at the Unix time, so that a `Time` stored in a record tells people when
/// something happened. No decision compares the times of two replicas.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct Time(pub u64);

impl Time {
    pub const NEVER: Self = Self(u64::MAX);
}

/// A length of time.
pub(crate) type Millis = u64;

impl Add<Millis> for Time {
    type Output = Self;

    fn add(self, period: Millis) -> Self {
        Self(self.0.saturating_add(period))
    }
}

impl Sub for Time {
    type Output = Millis;

    fn sub(self, earlier: Self) -> Millis {
        self.0.saturating_sub(earlier.0)
    }
}

/// The periods on which safety rests. They are not settings: replicas that disagreed on them would
/// be unsafe together. Only the proofs use others than [`Timing::STANDARD`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Timing {
    /// Between renewals.
    pub renew: Millis,
    /// The term that a replica asks for while its renewals are slow.
    pub longest_term: Millis,
}

impl Timing {
    pub const STANDARD: Self = Self {
        renew: 2_000,
        longest_term: LONGEST_TERM,
    };
}

/// For how many milliseconds a replica may write after it sent a renewal that succeeded.
pub const STANDARD_TERM: u64 = 8_000;
/// The same on a slow hub. A replica that reads only format 1 cannot read a Lease with a longer term
/// than the standard one. It waits 10 s before it deletes such a Lease and 10 s after, and those 20 s
/// cover this term and no more.
pub const LONGEST_TERM: u64 = 16_000;

/// How long a Lease with this term must stand still before its holder is evicted. The excess absorbs
/// the difference in clock rates.
pub fn eviction_wait(term: u64) -> u64 {
    term.saturating_add(term / 4)
}

/// How long after its Permit has run out a request is certain to have been aborted.
pub(crate) const ABORT: Millis = 2_000;

/// After a request that failed or was refused.
pub(crate) const RETRY: Millis = 250;
/// Between lists while a new record waits to be opened.
pub(crate) const OPEN_CHECK: Millis = 500;
/// How long the watch may go without echoing a renewal before it counts as stalled.
pub(crate) const WATCH_SILENCE: Millis = 5_000;
/// How long the planner has to fill a vacancy before one other replica does.
pub(crate) const VACANCY: Millis = 2_000;
/// How much longer the rest wait, so that they do not all write at once.
pub(crate) const VACANCY_STAGGER: Millis = 1_000;
/// Added to [`VACANCY`] for each vacant destination: a planner with thousands to fill is busy, not
/// stalled.
pub(crate) const VACANCY_PER_DESTINATION: Millis = 4;
/// How long a handoff waits for work under way before it revokes the Permits.
pub(crate) const DRAIN: Millis = 10_000;
/// How long a successor may take to get ready.
pub(crate) const SUCCESSOR: Millis = 120_000;
/// How long a leaving replica waits for successors before it drains what is left.
pub(crate) const LEAVE_DRAIN: Millis = 15_000;
/// When a leaving replica revokes the Permits still alive.
pub(crate) const LEAVE_REVOKE: Millis = 20_000;
/// When a leaving replica stops trying to tell the hub, inside Kubernetes' 30 s of grace.
pub(crate) const LEAVE_GIVE_UP: Millis = 25_000;
/// How long due work may fail to complete before the replica counts as stalled.
pub(crate) const STALL: Millis = 60_000;
/// How long due work may fail to complete before the replica says that it is behind, and how long it
/// must then complete again before it says so no more.
pub(crate) const BEHIND: Millis = 20_000;
/// How long a stalled replica is passed over the first time. It doubles up to 32 minutes.
pub(crate) const STALL_PENALTY: Millis = 120_000;
/// How long an evicted Lease or an unwanted record stays for people to read.
pub(crate) const LINGER: Millis = 30_000;
/// Between plans when nothing but load changes.
pub(crate) const PLAN: Millis = 4_000;

/// The earliest of the times that a pass over the state is waiting for.
#[derive(Debug)]
pub(crate) struct Alarm {
    pub now: Time,
    pub next: Time,
}

impl Alarm {
    pub fn new(now: Time) -> Self {
        Self {
            now,
            next: Time::NEVER,
        }
    }

    pub fn set(&mut self, deadline: Time) {
        self.next = self.next.min(deadline);
    }

    /// Whether `deadline` has come. If not, the pass is repeated when it does.
    pub fn reached(&mut self, deadline: Time) -> bool {
        if self.now < deadline {
            self.set(deadline);
        }
        self.now >= deadline
    }
}
