//! When to ask the hub again, and what the replica's driver is told to do.

use std::collections::VecDeque;

use crate::time::{Alarm, Millis, RETRY};
use crate::view::Known;
use crate::{Change, Name, Notice, Time, Version, Write, WriteResult};

/// Between lists. A list is the costliest request a replica makes.
const LIST_INTERVAL: Millis = 250;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Output {
    /// Send this once, and pass the result to `handle_write_result`.
    Write(Write),
    /// Read every Lease consistently, and pass the result to `handle_list`.
    List,
    /// The watch has stalled: start it again.
    Rewatch,
    /// For the log, Events and metrics.
    Notice(Notice),
}

/// The outputs not yet collected, and the state of the one list that may be in flight.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Outbox {
    pub queue: VecDeque<Output>,
    pub list_wanted: bool,
    pub list_in_flight: Option<Known>,
    list_after: Time,
}

impl Outbox {
    pub fn notice(&mut self, notice: Notice) {
        self.queue.push_back(Output::Notice(notice));
    }

    pub fn list_due(&self) -> Time {
        match self.list_in_flight {
            None if self.list_wanted => self.list_after,
            _ => Time::NEVER,
        }
    }

    pub fn send_list(&mut self, known: Known) {
        self.list_wanted = false;
        self.list_in_flight = Some(known);
        self.queue.push_back(Output::List);
    }

    pub fn finish_list(&mut self, now: Time) -> Option<Known> {
        self.list_after = now + LIST_INTERVAL;
        self.list_in_flight.take()
    }
}

/// Keeps the writes to one Lease apart: one at a time, and no hammering after a failure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum WriteSlot {
    #[default]
    Free,
    InFlight {
        base: Option<Version>,
        failures: u8,
    },
    Failed {
        base: Option<Version>,
        failures: u8,
        retry: Time,
        conflict: bool,
    },
}

impl WriteSlot {
    pub fn is_in_flight(self) -> bool {
        matches!(self, Self::InFlight { .. })
    }

    /// Whether a write may be based on `version` now.
    pub fn is_ready(self, version: Option<Version>, alarm: &mut Alarm) -> bool {
        match self {
            Self::Free => true,
            Self::InFlight { .. } => false,
            Self::Failed { base, retry, .. } => base != version || alarm.reached(retry),
        }
    }

    pub fn send(&mut self, name: Name, change: Change, outbox: &mut Outbox) {
        let version = match change {
            Change::Create(_) => None,
            Change::Update(version, _) | Change::Delete(version) => Some(version),
        };
        let failures = match *self {
            Self::Failed {
                base,
                failures,
                conflict,
                ..
            } if base == version => {
                // The watch should have explained the conflict by now, and has not.
                outbox.list_wanted |= conflict;
                failures
            }
            _ => 0,
        };
        *self = Self::InFlight {
            base: version,
            failures,
        };
        outbox
            .queue
            .push_back(Output::Write(Write { name, change }));
    }

    /// Shortens the wait after a write that got no answer or was turned away.
    pub fn retry_by(&mut self, latest: Time) {
        if let Self::Failed {
            retry,
            conflict: false,
            ..
        } = self
        {
            *retry = latest.min(*retry);
        }
    }

    /// Returns the version that the write was based on.
    pub fn finish(&mut self, now: Time, result: &WriteResult) -> Option<Version> {
        let Self::InFlight { base, failures } = *self else {
            return None;
        };
        *self = match result {
            WriteResult::Written(_) | WriteResult::Deleted => Self::Free,
            WriteResult::Conflict | WriteResult::Unknown => Self::Failed {
                base,
                // At most 1 s: after a hub outage everyone must renew before anyone is evicted.
                failures: (failures + 1).min(2),
                retry: now + (RETRY << failures),
                conflict: matches!(result, WriteResult::Conflict),
            },
        };
        base
    }
}
