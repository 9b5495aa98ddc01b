//! Counts what happens to the fleet, and drops the series that have outlived their time.

use std::convert::Infallible;
use std::time::Duration;

use tiphys_fleet::Fleet;
use tokio::time::Instant;

use super::ticks::every;
use crate::metrics::Metrics;
use crate::snapshot::LatestSnapshot;

pub(super) async fn run<C>(
    metrics: &Metrics,
    fleet: &Fleet,
    snapshot: &LatestSnapshot<C>,
) -> Infallible {
    let (mut ticks, mut notices) = (every(Duration::from_secs(10)), fleet.notices());
    let mut reset_at = Instant::now();
    loop {
        tokio::select! {
            biased;
            _ = ticks.tick() => {
                metrics.keep_only(&snapshot.load().assignments);
                if metrics.reset_period.is_some_and(|period| reset_at.elapsed() >= period) {
                    metrics.reset();
                    reset_at = Instant::now();
                }
            }
            // Notices that were missed have been logged all the same.
            notice = notices.recv() => notice.iter().for_each(|it| metrics.noticed(it)),
        }
    }
}
