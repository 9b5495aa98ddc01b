//! Tells the fleet that this replica is getting its work done, and what that work costs.

use std::sync::Arc;
use std::time::Duration;

use tiphys_ownership::placement::Usage;

use crate::Context;
use crate::demand::resolve;
use crate::queue::QueueStats;

const PERIOD: Duration = Duration::from_secs(2);

/// Reports stop after this long without progress. The fleet calls it a stall a minute later.
const QUIET: Duration = Duration::from_secs(5);

/// `longest_call` is the time that one render may rightly take.
pub(crate) async fn run(context: Arc<Context>, longest_call: Duration) {
    let mut ticks = super::every(PERIOD);
    for round in 0u64.. {
        ticks.tick().await;
        let deaf_for = context
            .world
            .watch_health
            .worst()
            .map(|(_, since, _)| since.elapsed());
        if is_progressing(context.scheduler.stats(), deaf_for, longest_call) {
            context.fleet.report_progress();
        }
        if round % 5 == 0 {
            report_usage(&context);
        }
    }
}

/// A replica that cannot watch the hub has an empty queue, but only because it misses the work.
fn is_progressing(queue: QueueStats, deaf_for: Option<Duration>, longest_call: Duration) -> bool {
    let patience = if queue.waiting > 0 {
        QUIET
    } else {
        QUIET.saturating_add(longest_call)
    };
    queue.stalled_for < patience && deaf_for.is_none_or(|deaf_for| deaf_for < QUIET)
}

fn report_usage(context: &Context) {
    let definitions = context.world.definitions();
    let usage = context
        .scheduler
        .loads()
        .into_iter()
        .map(|(destination, load)| {
            let cluster = resolve(&definitions.clusters, &destination);
            let info = cluster
                .and_then(|cluster| context.world.caches.get(cluster))
                .map(|live| live.info());
            let (watch_bytes, events) =
                info.map_or((0, 0), |info| (info.bytes as u64, info.events));
            // The cache's total includes the bodies, which are the part that a split divides.
            let watch_bytes = watch_bytes.saturating_sub(load.live_bytes);
            let usage = Usage {
                applications: load.applications,
                application_bytes: load.live_bytes + load.memo_bytes,
                watch_bytes,
                work: load.work,
                events,
            };
            (destination, usage)
        });
    context.fleet.report_usage(usage.collect());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(waiting: usize, stalled_for: u64, deaf_for: Option<u64>, expected: bool) {
        let queue = QueueStats {
            waiting,
            running: 1,
            stalled_for: Duration::from_secs(stalled_for),
            ..QueueStats::default()
        };
        assert_eq!(
            is_progressing(
                queue,
                deaf_for.map(Duration::from_secs),
                Duration::from_secs(300)
            ),
            expected
        );
    }

    #[test]
    fn one_slow_render_is_no_stall_until_it_outlives_its_time_out() {
        check(0, 200, None, true);
        check(0, 400, None, false);
    }

    #[test]
    fn work_that_cannot_start_or_cannot_be_seen_is_a_stall() {
        check(9, 1, None, true);
        check(9, 10, None, false);
        check(0, 0, Some(10), false);
    }
}
