//! The work of a replica that concerns no single Application.

pub(crate) mod cluster_info;
pub(crate) mod progress;
pub(crate) mod projects;
pub(crate) mod stale;
pub(crate) mod steward;
pub(crate) mod stock_pods;

use std::time::Duration;

use tokio::time::{Interval, MissedTickBehavior};

/// Ticks at once and then each `period`, without catching up after a pause.
fn every(period: Duration) -> Interval {
    let mut ticks = tokio::time::interval(period.max(Duration::from_millis(100)));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
