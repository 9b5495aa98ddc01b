//! Names the objects that change most, in bounded memory.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tiphys_object::ObjectKey;

const WINDOW: Duration = Duration::from_secs(10);
/// An object that causes more than one in this many of a cluster's events is always found.
const COUNTERS: usize = 64;
const NAMED: usize = 10;
/// An object that changes less often than this, each second, is not named.
const BUSY_RATE: f64 = 1.0;

/// Counts events in windows of ten seconds, by the Misra-Gries method for frequent items.
pub(super) struct Activity {
    began: Instant,
    counts: HashMap<ObjectKey, u32>,
    busiest: Vec<(ObjectKey, f64)>,
}

impl Activity {
    pub fn new(now: Instant) -> Self {
        Self {
            began: now,
            counts: HashMap::new(),
            busiest: Vec::new(),
        }
    }

    pub fn note(&mut self, key: &ObjectKey, now: Instant) {
        self.turn(now);
        if let Some(count) = self.counts.get_mut(key) {
            *count += 1;
        } else if self.counts.len() < COUNTERS {
            self.counts.insert(key.clone(), 1);
        } else {
            self.counts.retain(|_, count| {
                *count -= 1;
                *count > 0
            });
        }
    }

    /// With a lower bound on their changes a second, busiest first.
    pub fn busiest(&mut self, now: Instant) -> Vec<(ObjectKey, f64)> {
        self.turn(now);
        self.busiest.clone()
    }

    fn turn(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(self.began);
        if elapsed < WINDOW {
            return;
        }
        let rates = self
            .counts
            .drain()
            .map(|(key, count)| (key, f64::from(count) / elapsed.as_secs_f64()));
        self.busiest = rates.filter(|(_, rate)| *rate >= BUSY_RATE).collect();
        self.busiest.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        self.busiest.truncate(NAMED);
        self.began = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_busy_object_is_named_among_many_quiet_ones_until_it_calms_down() {
        let start = Instant::now();
        let key = |name: &str| ObjectKey::new("", "ConfigMap", "a", name);
        let mut activity = Activity::new(start);
        for round in 0..5000 {
            activity.note(&key(&round.to_string()), start);
            if round % 10 == 0 {
                activity.note(&key("busy"), start);
            }
        }
        let named: Vec<_> = activity
            .busiest(start + WINDOW)
            .into_iter()
            .map(|(key, rate)| (key, rate > 40.0))
            .collect();
        assert_eq!(named, [(key("busy"), true)]);
        assert_eq!(activity.busiest(start + WINDOW * 2), []);
    }
}
