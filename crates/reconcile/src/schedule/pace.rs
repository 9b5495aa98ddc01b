//! Spaces out the reconciliations that live changes cause.

use std::time::{Duration, Instant};

/// Changes that keep coming are gathered for up to this long.
const LONGEST_GAP: Duration = Duration::from_secs(1);

/// The first change after a quiet spell is served at once, and an object that never stops changing
/// costs one reconciliation a second.
#[derive(Default)]
pub(super) struct Pace {
    last: Option<Instant>,
    gap: Duration,
}

impl Pace {
    /// When to serve a change that comes `now`.
    pub fn next(&mut self, now: Instant) -> Instant {
        let at = match self.last {
            Some(planned) if planned > now => return planned,
            Some(last) if now < last + 2 * LONGEST_GAP => {
                self.gap = (self.gap * 2).clamp(Duration::from_millis(25), LONGEST_GAP);
                now.max(last + self.gap)
            }
            _ => {
                self.gap = Duration::ZERO;
                now
            }
        };
        *self.last.insert(at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn served_at(changes: impl Iterator<Item = u64>) -> Vec<u128> {
        let (start, mut pace) = (Instant::now(), Pace::default());
        let planned = changes.map(|millis| pace.next(start + Duration::from_millis(millis)));
        let mut times: Vec<_> = planned.map(|at| (at - start).as_millis()).collect();
        times.dedup();
        times
    }

    #[test]
    fn a_lone_change_is_served_at_once() {
        assert_eq!(served_at([0, 5_000, 9_000].into_iter()), [0, 5_000, 9_000]);
    }

    #[test]
    fn a_hundred_changes_a_second_are_served_once_a_second() {
        assert_eq!(
            served_at((0..3_000).step_by(10)),
            [0, 25, 75, 175, 375, 775, 1_575, 2_575, 3_575]
        );
    }
}
