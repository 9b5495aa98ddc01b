//! The wait for the other replicas when a whole fleet starts at once.
//!
//! Without it the first to be ready would list every cluster, only to hand most of them on. A
//! replica that waits is active with an empty workload, so this has no bearing on safety.

use std::time::{Duration, Instant};

use tiphys_ownership::{Member, State};

/// The least time for which the next replica is waited for.
const FOR_NEXT: Duration = Duration::from_secs(3);
/// Under the time after which the planner deletes a record that nobody wants.
const FOR_ALL: Duration = Duration::from_secs(20);

pub(crate) struct StartupWait {
    expected: usize,
    /// The most that were active at once, so that one which keeps crashing prolongs nothing.
    present: usize,
    joined: Instant,
    /// When this replica had read the hub, and when the last one became active.
    began: Option<(Instant, Instant)>,
}

impl StartupWait {
    /// `None` unless several replicas are configured.
    pub fn new(configured: Option<u32>, now: Instant) -> Option<Self> {
        Some(Self {
            expected: configured.filter(|count| *count > 1)? as usize,
            present: 0,
            joined: now,
            began: None,
        })
    }

    /// This replica has read the hub.
    pub fn begin(&mut self, now: Instant) {
        self.began.get_or_insert((now, now));
    }

    /// When the wait ends if nobody else comes. The longer this replica took to read the hub, the
    /// further apart the others will be ready.
    pub fn deadline(&self) -> Option<Instant> {
        let (began, last_arrival) = self.began?;
        let for_next = (began - self.joined).clamp(FOR_NEXT, FOR_ALL);
        Some((last_arrival + for_next).min(began + FOR_ALL))
    }

    pub fn is_over<'a>(&mut self, members: impl Iterator<Item = &'a Member>, now: Instant) -> bool {
        let Some((began, _)) = self.began else {
            return false;
        };
        let (mut present, mut is_serving) = (0, false);
        for member in members.filter(|member| !member.state.is_final()) {
            present += usize::from(member.state == State::Active);
            is_serving |= !member.notes.is_empty();
        }
        if present > self.present {
            (self.present, self.began) = (present, Some((began, now)));
        }
        if is_serving || present >= self.expected {
            return true;
        }
        let gives_up = self.deadline().is_some_and(|deadline| now >= deadline);
        if gives_up {
            tracing::info!(
                "Starting without the other replicas: {present} of {} are active after {:.0?}",
                self.expected,
                now - began
            );
        }
        gives_up
    }
}

#[cfg(test)]
mod tests {
    use tiphys_ownership::{Destination, Incarnation, Note, STANDARD_TERM, Time};

    use super::*;

    fn member(state: State, holds: bool) -> Member {
        let note = holds.then(|| Note {
            key: Destination::of("", "prod").key(),
            incarnation: Incarnation(1),
            ready: false,
        });
        Member {
            host: "controller-0".into(),
            beat: 1,
            renewed: Time(0),
            term: STANDARD_TERM,
            state,
            behind: false,
            drained: false,
            shard: None,
            standby: None,
            notes: note.into_iter().collect(),
            loads: [].into(),
            report: None,
            vouches: None,
        }
    }

    /// The second in which the wait ends, if replicas become active in the seconds given.
    fn ends_at(configured: u32, arrivals: &[u64], others: &[Member]) -> Option<u64> {
        after_reading_for(0, configured, arrivals, others)
    }

    fn after_reading_for(
        seconds: u64,
        configured: u32,
        arrivals: &[u64],
        others: &[Member],
    ) -> Option<u64> {
        let (joined, active) = (Instant::now(), member(State::Active, false));
        let start = joined + Duration::from_secs(seconds);
        let mut startup_wait = StartupWait::new(Some(configured), joined)?;
        startup_wait.begin(start);
        (0..60).find(|&second| {
            let arrived = arrivals.iter().filter(|at| **at <= second).map(|_| &active);
            startup_wait.is_over(arrived.chain(others), start + Duration::from_secs(second))
        })
    }

    #[test]
    fn the_wait_ends_with_the_last_arrival_or_when_arrivals_stop() {
        assert_eq!(ends_at(3, &[0, 2, 4], &[]), Some(4));
        assert_eq!(ends_at(3, &[0, 2], &[]), Some(5));
        assert_eq!(ends_at(3, &[], &[]), Some(3));
        let steadily: Vec<_> = (0..60).step_by(2).collect();
        assert_eq!(ends_at(50, &steadily, &[]), Some(20));
    }

    #[test]
    fn a_hub_that_is_slow_to_read_lengthens_the_wait_for_the_next() {
        assert_eq!(after_reading_for(1, 3, &[0, 6, 13], &[]), Some(3));
        assert_eq!(after_reading_for(8, 3, &[0, 6, 13], &[]), Some(13));
        assert_eq!(after_reading_for(3_600, 3, &[0], &[]), Some(20));
    }

    #[test]
    fn a_lone_replica_and_one_that_joins_a_fleet_at_work_do_not_wait() {
        assert_eq!(ends_at(1, &[0], &[]), None);
        for state in [State::Active, State::Leaving, State::Stalled] {
            assert_eq!(ends_at(3, &[0], &[member(state, true)]), Some(0));
        }
    }

    #[test]
    fn replicas_that_have_ended_or_are_not_ready_do_not_count() {
        let others = [member(State::Evicted, true), member(State::Starting, false)];
        assert_eq!(ends_at(2, &[0], &others), Some(3));
    }
}
