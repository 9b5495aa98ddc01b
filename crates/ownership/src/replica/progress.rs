//! Notices when this replica's work has stopped, although its heartbeat has not.

use crate::time::{Millis, STALL, STALL_PENALTY};

/// Times are readings of the replica's uptime, so a hub outage is not held against its work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Progress {
    /// `None` until the first report: starting up is not a stall.
    last: Option<Millis>,
    /// A replica that has given everything up has no due work, and so looks healthy at once. It is
    /// passed over until then.
    penalty_ends: Option<Millis>,
    stalls: u8,
}

impl Progress {
    pub fn made(&mut self, uptime: Millis) {
        self.last = Some(uptime);
    }

    pub fn is_stalled(&self) -> bool {
        self.penalty_ends.is_some()
    }

    /// Returns whether [`Self::is_stalled`] has changed.
    pub fn check(&mut self, uptime: Millis) -> bool {
        let is_stuck = self.last.is_some_and(|last| uptime >= last + STALL);
        match self.penalty_ends {
            None if is_stuck => {
                self.penalty_ends = Some(uptime + (STALL_PENALTY << self.stalls));
                self.stalls = (self.stalls + 1).min(4);
            }
            Some(end) if uptime >= end && !is_stuck => self.penalty_ends = None,
            _ => return false,
        }
        true
    }
}
