//! Notices when this replica's work has stopped, although its heartbeat has not.

use crate::time::{BEHIND, Millis, STALL, STALL_PENALTY};

/// Times are readings of the replica's uptime, so a hub outage is not held against its work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Progress {
    /// `None` until the first report: starting up is not a stall.
    last: Option<Millis>,
    /// A cause that is common to all replicas reaches and leaves them some seconds apart. So a replica
    /// is behind from well before it stalls until well after, and is given nothing meanwhile.
    behind_until: Option<Millis>,
    is_stuck: bool,
    /// A replica that has given everything up has no due work, and so looks healthy at once. It is
    /// passed over until then.
    penalty_ends: Option<Millis>,
    penalties: u8,
}

impl Progress {
    pub fn made(&mut self, uptime: Millis) {
        self.last = Some(uptime);
    }

    pub fn is_behind(&self) -> bool {
        self.behind_until.is_some()
    }

    pub fn is_stalled(&self) -> bool {
        self.is_stuck || self.penalty_ends.is_some()
    }

    /// `can_hand_over` says that another replica could do better. Returns whether
    /// [`Self::is_stalled`] has changed.
    pub fn check(&mut self, uptime: Millis, can_hand_over: bool) -> bool {
        let was_stalled = self.is_stalled();
        let idle_for = self.last.map_or(0, |last| uptime.saturating_sub(last));
        self.is_stuck = idle_for >= STALL;
        if idle_for >= BEHIND {
            self.behind_until = Some(uptime + BEHIND);
        }
        self.behind_until.take_if(|end| uptime >= *end);
        self.penalty_ends
            .take_if(|end| uptime >= *end && !self.is_stuck);
        if self.is_stuck && can_hand_over && self.penalty_ends.is_none() {
            self.penalty_ends = Some(uptime + (STALL_PENALTY << self.penalties));
            self.penalties = (self.penalties + 1).min(4);
        }
        self.is_stalled() != was_stalled
    }
}
