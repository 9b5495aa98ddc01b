//! The timer of a periodic duty.

use std::time::Duration;

use tokio::time::{Interval, MissedTickBehavior};

/// Ticks at once and then each `period`, without catching up after a pause.
pub(super) fn every(period: Duration) -> Interval {
    let mut ticks = tokio::time::interval(period.max(Duration::from_millis(100)));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
