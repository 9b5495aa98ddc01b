//! Tells work that is slow from work that has stopped.
//!
//! Every request has a deadline, so a reconciliation that waits for one, or for the rate limit, is
//! sure to go on. Another replica would wait just as long. Only silence beyond that is a stall.

use std::time::{Duration, Instant};

use super::queue::QueueStats;

/// The silence that is allowed after any answer. It covers a request to Kubernetes, with its retries
/// and its wait for the rate limit.
const LONGEST_SILENCE: Duration = Duration::from_secs(240);

/// Reports of progress stop after this long. The fleet calls it a stall a minute later.
const QUIET: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// By then some reconciliation will have ended or been answered.
    expected_by: Instant,
}

impl Progress {
    pub fn new(now: Instant) -> Self {
        Self { expected_by: now }
    }

    /// A reconciliation has begun, or has had an answer.
    pub fn handle_activity(&mut self, now: Instant) {
        self.handle_call(Duration::ZERO, now);
    }

    /// A reconciliation has begun a call that may rightly take this long.
    pub fn handle_call(&mut self, deadline: Duration, now: Instant) {
        self.expected_by = self.expected_by.max(now + deadline.max(LONGEST_SILENCE));
    }

    /// How long work has been due while nothing ended and no answer was awaited.
    pub fn stalled_for(self, queue: QueueStats, now: Instant) -> Duration {
        (queue.nothing_ended_for).min(now.saturating_duration_since(self.expected_by))
    }

    /// A replica that cannot watch the hub has an empty queue, but only because it misses the work.
    pub fn is_made(self, queue: QueueStats, deaf_since: Option<Instant>, now: Instant) -> bool {
        self.stalled_for(queue, now) < QUIET && deaf_since.is_none_or(|since| now < since + QUIET)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nine Applications wait, and none has ended since second 0. A call with the `deadline` began
    /// at the second `called_at`.
    #[track_caller]
    fn check(called_at: u64, deadline: u64, second: u64, expected: bool) {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        let mut progress = Progress::new(start);
        progress.handle_call(Duration::from_secs(deadline), at(called_at));
        let queue = QueueStats {
            waiting: 9,
            nothing_ended_for: Duration::from_secs(second),
            ..QueueStats::default()
        };
        assert_eq!(progress.is_made(queue, None, at(second)), expected);
    }

    #[test]
    fn answers_that_trickle_in_at_the_rate_limit_are_progress() {
        check(999, 0, 1_000, true);
    }

    #[test]
    fn a_slow_call_is_no_stall_until_it_outlives_its_deadline() {
        check(0, 180, 80, true);
        check(0, 600, 599, true);
        check(0, 600, 606, false);
    }

    #[test]
    fn an_idle_replica_makes_progress_unless_it_cannot_see_the_work() {
        let start = Instant::now();
        let (progress, later) = (Progress::new(start), start + Duration::from_secs(999));
        assert!(progress.is_made(QueueStats::default(), None, later));
        assert!(!progress.is_made(QueueStats::default(), Some(start), later));
    }
}
