//! Which syncs and deletions may take a step: `--operation-processors` at a time, the oldest first.
//!
//! A cluster's rate limit is shared by all that write to it. Without this bound a hundred syncs
//! would each get a hundredth of it, and none would end until all did.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;
use std::time::{Duration, Instant};

use crate::next::Priority;

/// Once no processor has come free for this long, a destination that has none gets one beyond the
/// bound, up to twice the bound in all. So one slow cluster does not stop the syncs of the others.
const STANDSTILL: Duration = Duration::from_secs(2);

/// A place in the line: the priority, and when the operation first asked for a processor.
pub(super) type Rank = (Priority, Instant);

pub(super) struct Processors<K, G> {
    limit: usize,
    holders: HashMap<K, G>,
    held_by_group: HashMap<G, usize>,
    lines: BTreeMap<G, BTreeSet<(Rank, K)>>,
    places: HashMap<K, (G, Rank)>,
    /// The last time that fewer than `limit` were taken.
    had_room_at: Instant,
}

impl<K: Clone + Hash + Ord, G: Clone + Hash + Ord> Processors<K, G> {
    pub fn new(limit: usize, now: Instant) -> Self {
        Self {
            limit: limit.max(1),
            holders: HashMap::new(),
            held_by_group: HashMap::new(),
            lines: BTreeMap::new(),
            places: HashMap::new(),
            had_room_at: now,
        }
    }

    pub fn join_line(&mut self, key: K, group: G, rank: Rank) {
        self.leave_line(&key);
        let line = self.lines.entry(group.clone()).or_default();
        line.insert((rank, key.clone()));
        self.places.insert(key, (group, rank));
    }

    pub fn leave_line(&mut self, key: &K) {
        if let Some((group, rank)) = self.places.remove(key)
            && let Some(line) = self.lines.get_mut(&group)
        {
            line.remove(&(rank, key.clone()));
            if line.is_empty() {
                self.lines.remove(&group);
            }
        }
    }

    /// Gives a processor to the first in the line of the group that has fewest.
    pub fn grant(&mut self, now: Instant) -> Option<(K, G)> {
        let may_borrow = self.can_borrow() && now >= self.had_room_at + STANDSTILL;
        if !self.has_room() && !may_borrow {
            return None;
        }
        let firsts = (self.lines.iter())
            .filter_map(|(group, line)| Some((self.held_by(group), line.first()?, group)));
        let (held, (_, key), group) = firsts.min()?;
        if !self.has_room() && held > 0 {
            return None;
        }
        let (key, group) = (key.clone(), group.clone());
        self.leave_line(&key);
        self.take(key.clone(), group.clone(), now);
        Some((key, group))
    }

    /// Call [`Self::grant`] first, so that nobody in the line is overtaken.
    pub fn take_if_free(&mut self, key: &K, group: &G, now: Instant) {
        if self.has_room() && !self.is_held_by(key) {
            self.take(key.clone(), group.clone(), now);
        }
    }

    pub fn is_held_by(&self, key: &K) -> bool {
        self.holders.contains_key(key)
    }

    pub fn release(&mut self, key: &K) {
        if let Some(group) = self.holders.remove(key)
            && let Some(held) = self.held_by_group.get_mut(&group)
        {
            *held -= 1;
            if *held == 0 {
                self.held_by_group.remove(&group);
            }
        }
    }

    /// When [`Self::grant`] may succeed although nothing has been released.
    pub fn next_timer(&self) -> Option<Instant> {
        let is_shut_out = |group| self.held_by(group) == 0;
        (self.can_borrow() && self.lines.keys().any(is_shut_out))
            .then(|| self.had_room_at + STANDSTILL)
    }

    fn take(&mut self, key: K, group: G, now: Instant) {
        if self.has_room() {
            self.had_room_at = now;
        }
        *self.held_by_group.entry(group.clone()).or_default() += 1;
        self.holders.insert(key, group);
    }

    fn has_room(&self) -> bool {
        self.holders.len() < self.limit
    }

    fn can_borrow(&self) -> bool {
        self.holders.len() < self.limit.saturating_mul(2)
    }

    fn held_by(&self, group: &G) -> usize {
        self.held_by_group.get(group).copied().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grant_all(processors: &mut Processors<u32, char>, now: Instant) -> Vec<u32> {
        std::iter::from_fn(|| processors.grant(now).map(|(key, _)| key)).collect()
    }

    /// Each key joined the line at the second of its number.
    fn with_line(limit: usize, line: &[(u32, char, Priority)]) -> (Processors<u32, char>, Instant) {
        let start = Instant::now();
        let mut processors = Processors::new(limit, start);
        for &(key, group, priority) in line {
            let since = start + Duration::from_secs(key.into());
            processors.join_line(key, group, (priority, since));
        }
        (processors, start)
    }

    #[test]
    fn people_go_first_and_then_the_oldest() {
        use Priority::{Automated, Manual};
        let line = [
            (3, 'a', Automated),
            (1, 'a', Automated),
            (2, 'a', Automated),
            (9, 'a', Manual),
        ];
        let (mut processors, now) = with_line(2, &line);
        assert_eq!(grant_all(&mut processors, now), [9, 1]);
        assert_eq!(grant_all(&mut processors, now + 9 * STANDSTILL), [0; 0]);
        processors.release(&9);
        assert_eq!(grant_all(&mut processors, now), [2]);
    }

    #[test]
    fn a_cluster_that_holds_them_all_delays_another_only_briefly() {
        let line = [1, 2, 3].map(|key| (key, 'a', Priority::Automated));
        let (mut processors, now) = with_line(2, &line);
        assert_eq!(grant_all(&mut processors, now), [1, 2]);
        assert_eq!(processors.next_timer(), None);
        for key in [4, 5] {
            processors.join_line(key, 'b', (Priority::Automated, now));
        }
        assert_eq!(grant_all(&mut processors, now), [0; 0]);
        let later = processors.next_timer().unwrap();
        assert_eq!(
            (later - now, grant_all(&mut processors, later)),
            (STANDSTILL, vec![4])
        );
        processors.release(&4);
        assert_eq!(grant_all(&mut processors, later), [5]);
    }
}
