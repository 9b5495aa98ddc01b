//! Contains a slice that kills each of its owners.
//!
//! A slice gets a strike for each owner that dies before it has reconciled the slice once. From the
//! second it is quarantined: one replica holds it, and waits longer after each strike before it works
//! on it again. An owner that reconciles it clears the strikes, and one that was only paused or cut
//! off takes its own back when it returns.

use crate::time::Millis;
use crate::{Entry, RecordKey, Time};

pub(crate) const QUARANTINE_STRIKES: u8 = 2;
/// From here the replica that holds it is given nothing else.
pub(crate) const ISOLATION_STRIKES: u8 = 3;
/// From here destinations are retried in two halves, so that innocent ones get free.
const BISECTION_STRIKES: u8 = 5;
const FIRST_BACK_OFF: Millis = 2_000;
const LONGEST_BACK_OFF: Millis = 300_000;
/// A retry that lasts this long lifts the quarantine, even if some Application is still to finish.
const RETRY_SUCCEEDS: Millis = 60_000;
/// An owner that lasts this long clears the last strike.
const STRIKE_EXPIRES: Millis = 600_000;

impl Entry {
    pub fn is_quarantined(&self) -> bool {
        self.strikes >= QUARANTINE_STRIKES
    }

    /// When the owner of a quarantined slice works on it again, on that owner's clock.
    pub fn retry_at(&self, key: RecordKey) -> Option<Time> {
        let doublings = self.strikes.checked_sub(QUARANTINE_STRIKES)?.min(16);
        let back_off = (FIRST_BACK_OFF << doublings).min(LONGEST_BACK_OFF);
        let second_half =
            self.strikes >= BISECTION_STRIKES && key.0.rotate_right(self.strikes.into()) & 1 == 1;
        let extra = if second_half {
            RETRY_SUCCEEDS + FIRST_BACK_OFF
        } else {
            0
        };
        Some(self.since + back_off + extra)
    }

    /// When the owner lowers the strikes, and to what.
    pub(crate) fn lowered_strikes(&self, key: RecordKey) -> Option<(Time, u8)> {
        match self.retry_at(key) {
            Some(retry) => Some((retry + RETRY_SUCCEEDS, 1)),
            None => (self.strikes > 0).then_some((self.since + STRIKE_EXPIRES, 0)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Slice;

    #[test]
    fn back_off_doubles_up_to_five_minutes() {
        for (strikes, key, retry, lowered_strikes) in [
            (0, 0, None, None),
            (1, 0, None, Some((600_000, 0))),
            (2, 0, Some(2_000), Some((62_000, 1))),
            (4, u64::MAX, Some(8_000), Some((68_000, 1))),
            (5, 0, Some(16_000), Some((76_000, 1))),
            (5, 1 << 5, Some(78_000), Some((138_000, 1))),
            (255, 0, Some(300_000), Some((360_000, 1))),
        ] {
            let entry = Entry {
                strikes,
                ..Entry::vacant(Slice::WHOLE, Time(0))
            };
            assert_eq!(entry.retry_at(RecordKey(key)), retry.map(Time), "{strikes}");
            let expected = lowered_strikes.map(|(at, left)| (Time(at), left));
            assert_eq!(entry.lowered_strikes(RecordKey(key)), expected, "{strikes}");
        }
    }
}
