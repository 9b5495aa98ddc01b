//! Which Application is reconciled next.
//!
//! The queue holds each key at most once, so it is bounded by the number of Applications, and it
//! never hands out a key that is still being worked on. It reads no clock: call [`Queue::start`]
//! until it returns `None`, [`Queue::finish`] after each run, and wake at [`Queue::next_timer`].

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::hash::Hash;
use std::time::{Duration, Instant};

/// Runs that users may start while every worker is busy.
const RESERVED_FOR_USERS: usize = 8;

/// One start in this many goes to the least urgent work, so that churn cannot starve resyncs.
const BACKGROUND_TURN: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Resyncs and takeovers.
    Background,
    /// Something changed.
    Change,
    /// Somebody asked, and is probably waiting.
    User,
    /// It has been given an operation processor, which must not stand idle. It needs no worker.
    Granted,
}

/// Keys take turns by group, which is the destination, so that one cluster cannot crowd out the rest.
pub struct Queue<K, G> {
    workers: usize,
    lanes: [Lane<K, G>; 4],
    waiting: HashMap<K, Ticket<G>>,
    running: HashMap<K, Running<G>>,
    running_by_group: HashMap<G, usize>,
    timers: BTreeSet<(Instant, K)>,
    timer_of: HashMap<K, (Instant, Ticket<G>)>,
    starts: u64,
    /// The last time that a run ended, or that there was nothing to do.
    progressed_at: Instant,
}

#[derive(Clone, Debug)]
struct Ticket<G> {
    group: G,
    urgency: Urgency,
    since: Instant,
}

struct Running<G> {
    group: G,
    since: Instant,
    again: Option<Ticket<G>>,
}

/// The keys of one urgency.
struct Lane<K, G> {
    turns: VecDeque<G>,
    keys: HashMap<G, Line<K>>,
}

/// The keys of one group in one lane, served from both ends in turn: the oldest so that none waits
/// for ever, and the newest so that a request made behind a thousand others does not wait for them.
struct Line<K> {
    keys: VecDeque<K>,
    newest_next: bool,
}

/// A run that may begin.
#[derive(Debug, PartialEq, Eq)]
pub struct Start<K> {
    pub key: K,
    pub waited: Duration,
}

/// The queue at one moment, for metrics and for the progress check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueStats {
    pub waiting: usize,
    pub running: usize,
    /// Runs asked for so far.
    pub added: u64,
    /// How long the runs under way have taken so far, added up.
    pub unfinished_work: Duration,
    pub longest_running: Duration,
    /// How long work has been due without any run ending.
    pub nothing_ended_for: Duration,
}

impl<K: Clone + Eq + Hash + Ord, G: Clone + Eq + Hash> Queue<K, G> {
    pub fn new(workers: usize, now: Instant) -> Self {
        Self {
            workers: workers.max(1),
            lanes: std::array::from_fn(|_| Lane {
                turns: VecDeque::new(),
                keys: HashMap::new(),
            }),
            waiting: HashMap::new(),
            running: HashMap::new(),
            running_by_group: HashMap::new(),
            timers: BTreeSet::new(),
            timer_of: HashMap::new(),
            starts: 0,
            progressed_at: now,
        }
    }

    /// Asks for a run. If one is under way, another follows it.
    pub fn push(&mut self, key: K, group: G, urgency: Urgency, now: Instant) {
        if self.waiting.is_empty() && self.running.is_empty() {
            self.progressed_at = now;
        }
        let mut ticket = Ticket {
            group,
            urgency,
            since: now,
        };
        if let Some(running) = self.running.get_mut(&key) {
            if running
                .again
                .as_ref()
                .is_none_or(|again| again.urgency < urgency)
            {
                running.again = Some(ticket);
            }
            return;
        }
        if let Some(earlier) = self.waiting.get(&key) {
            if earlier.urgency >= urgency {
                return;
            }
            ticket.since = earlier.since;
            self.lanes[earlier.urgency as usize].remove(&earlier.group, &key);
        }
        self.lanes[urgency as usize].push(ticket.group.clone(), key.clone());
        self.waiting.insert(key, ticket);
    }

    /// Asks for a run at `at`, unless one is set for earlier. Starting a run clears its timer.
    pub fn push_at(&mut self, key: K, group: G, urgency: Urgency, at: Instant) {
        if self
            .timer_of
            .get(&key)
            .is_some_and(|(earlier, _)| *earlier <= at)
        {
            return;
        }
        self.clear_timer(&key);
        self.timers.insert((at, key.clone()));
        self.timer_of.insert(
            key,
            (
                at,
                Ticket {
                    group,
                    urgency,
                    since: at,
                },
            ),
        );
    }

    pub fn start(&mut self, now: Instant) -> Option<Start<K>> {
        self.fire_timers(now);
        use Urgency::{Background, Change, Granted, User};
        let order = match self.starts % BACKGROUND_TURN {
            0 => [Granted, User, Background, Change],
            _ => [Granted, User, Change, Background],
        };
        let key = order
            .into_iter()
            .find_map(|urgency| self.take_from(urgency))?;
        let ticket = self.waiting.remove(&key)?;
        self.starts += 1;
        self.clear_timer(&key);
        *self
            .running_by_group
            .entry(ticket.group.clone())
            .or_default() += 1;
        self.running.insert(
            key.clone(),
            Running {
                group: ticket.group,
                since: now,
                again: None,
            },
        );
        Some(Start {
            key,
            waited: now.saturating_duration_since(ticket.since),
        })
    }

    pub fn finish(&mut self, key: &K, now: Instant) {
        let Some(running) = self.running.remove(key) else {
            return;
        };
        self.progressed_at = now;
        if let Some(count) = self.running_by_group.get_mut(&running.group) {
            *count -= 1;
            if *count == 0 {
                self.running_by_group.remove(&running.group);
            }
        }
        if let Some(again) = running.again {
            self.push(key.clone(), again.group, again.urgency, again.since);
            self.progressed_at = now;
        }
    }

    /// Whether it waits for a worker, or has had one only since `lately` or later.
    pub fn is_moving(&self, key: &K, lately: Instant) -> bool {
        self.waiting.contains_key(key) || self.running.get(key).is_some_and(|it| it.since >= lately)
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub fn stats(&self, now: Instant) -> QueueStats {
        let ages = || {
            self.running
                .values()
                .map(|running| now.saturating_duration_since(running.since))
        };
        let idle = self.waiting.is_empty() && self.running.is_empty();
        QueueStats {
            waiting: self.waiting.len(),
            running: self.running.len(),
            added: self.starts + self.waiting.len() as u64,
            unfinished_work: ages().sum(),
            longest_running: ages().max().unwrap_or_default(),
            nothing_ended_for: if idle {
                Duration::ZERO
            } else {
                now.saturating_duration_since(self.progressed_at)
            },
        }
    }

    /// A group below its share of the workers may start even when a hanging group holds them all.
    fn take_from(&mut self, urgency: Urgency) -> Option<K> {
        let reserve = if urgency == Urgency::User {
            RESERVED_FOR_USERS
        } else {
            0
        };
        let busy = self.running.len();
        let has_room = urgency == Urgency::Granted || busy < self.workers + reserve;
        let share = (self.workers / (self.running_by_group.len() + 1)).max(1);
        let may_borrow = busy < 2 * self.workers + reserve;
        let running = &self.running_by_group;
        self.lanes[urgency as usize].pop(|group| {
            has_room || (may_borrow && running.get(group).copied().unwrap_or_default() < share)
        })
    }

    fn fire_timers(&mut self, now: Instant) {
        while let Some((_, key)) = self.timers.first().filter(|(at, _)| *at <= now).cloned() {
            if let Some(ticket) = self.clear_timer(&key) {
                self.push(key, ticket.group, ticket.urgency, now);
            }
        }
    }

    fn clear_timer(&mut self, key: &K) -> Option<Ticket<G>> {
        let (at, ticket) = self.timer_of.remove(key)?;
        self.timers.remove(&(at, key.clone()));
        Some(ticket)
    }
}

impl<K: Eq, G: Clone + Eq + Hash> Lane<K, G> {
    fn push(&mut self, group: G, key: K) {
        let line = self.keys.entry(group.clone()).or_insert_with(|| {
            self.turns.push_back(group);
            Line {
                keys: VecDeque::new(),
                newest_next: false,
            }
        });
        line.keys.push_back(key);
    }

    fn remove(&mut self, group: &G, key: &K) {
        let Some(line) = self.keys.get_mut(group) else {
            return;
        };
        line.keys.retain(|other| other != key);
        if line.keys.is_empty() {
            self.keys.remove(group);
            self.turns.retain(|other| other != group);
        }
    }

    fn pop(&mut self, may_start: impl Fn(&G) -> bool) -> Option<K> {
        let group = self.turns.remove(self.turns.iter().position(may_start)?)?;
        let line = self.keys.get_mut(&group)?;
        let key = if line.newest_next {
            line.keys.pop_back()
        } else {
            line.keys.pop_front()
        };
        line.newest_next = !line.newest_next;
        if line.keys.is_empty() {
            self.keys.remove(&group);
        } else {
            self.turns.push_back(group);
        }
        key
    }
}

#[cfg(test)]
mod tests {
    use super::Urgency::{Background, Change, User};
    use super::*;

    fn queue(workers: usize) -> (Queue<u32, char>, Instant) {
        let now = Instant::now();
        (Queue::new(workers, now), now)
    }

    fn start_all(queue: &mut Queue<u32, char>, now: Instant) -> Vec<u32> {
        std::iter::from_fn(|| queue.start(now))
            .map(|start| start.key)
            .collect()
    }

    #[test]
    fn one_task_works_on_a_key_at_a_time() {
        let (mut queue, now) = queue(4);
        queue.push(1, 'a', Change, now);
        queue.push(1, 'a', Change, now);
        assert_eq!(start_all(&mut queue, now), [1]);
        queue.push(1, 'a', Change, now);
        queue.push(1, 'a', User, now);
        assert_eq!(start_all(&mut queue, now), [0; 0]);
        queue.finish(&1, now);
        assert_eq!(start_all(&mut queue, now), [1]);
        queue.finish(&1, now);
        assert_eq!(start_all(&mut queue, now), [0; 0]);
    }

    #[test]
    fn a_user_does_not_wait_for_a_thousand_resyncs() {
        let (mut queue, now) = queue(4);
        (0..1000).for_each(|key| queue.push(key, 'a', Background, now));
        assert_eq!(start_all(&mut queue, now).len(), 4);
        queue.push(500, 'a', User, now);
        assert_eq!(start_all(&mut queue, now), [500]);
    }

    #[test]
    fn a_user_does_not_wait_for_a_thousand_earlier_requests() {
        let (mut queue, now) = queue(1);
        (0..=1000).for_each(|key| queue.push(key, 'a', User, now));
        assert_eq!(start_all(&mut queue, now)[..2], [0, 1000]);
    }

    #[test]
    fn a_hanging_cluster_leaves_others_their_share() {
        let (mut queue, now) = queue(10);
        (0..100).for_each(|key| queue.push(key, 'a', Change, now));
        assert_eq!(start_all(&mut queue, now).len(), 10);
        (100..200).for_each(|key| queue.push(key, 'b', Change, now));
        assert_eq!(start_all(&mut queue, now), [100, 199, 101]);
    }

    #[test]
    fn churn_does_not_starve_resyncs() {
        let (mut queue, now) = queue(1);
        queue.push(1, 'a', Change, now);
        let mut served = Vec::new();
        for round in 0..6 {
            let key = queue.start(now).unwrap().key;
            if round == 0 {
                queue.push(2, 'a', Background, now);
            }
            queue.push(1, 'a', Change, now);
            queue.finish(&key, now);
            served.push(key);
        }
        assert_eq!(served, [1, 1, 1, 1, 2, 1]);
    }

    #[test]
    fn the_earliest_timer_wins_and_a_run_clears_it() {
        let (mut queue, now) = queue(1);
        let second = Duration::from_secs(1);
        queue.push_at(1, 'a', Background, now + 9 * second);
        queue.push_at(1, 'a', Change, now + second);
        queue.push_at(1, 'a', Background, now + 5 * second);
        assert_eq!(queue.next_timer(), Some(now + second));
        assert_eq!(start_all(&mut queue, now), [0; 0]);
        assert_eq!(start_all(&mut queue, now + second), [1]);
        assert_eq!(queue.next_timer(), None);
    }

    #[test]
    fn only_the_time_in_which_work_is_due_counts_as_nothing_ending() {
        let (mut queue, now) = queue(1);
        let minute = Duration::from_secs(60);
        assert_eq!(queue.stats(now + minute).nothing_ended_for, Duration::ZERO);
        queue.push(1, 'a', Change, now + minute);
        queue.start(now + minute);
        assert_eq!(queue.stats(now + 3 * minute).nothing_ended_for, 2 * minute);
        queue.finish(&1, now + 3 * minute);
        assert_eq!(
            queue.stats(now + 9 * minute).nothing_ended_for,
            Duration::ZERO
        );
    }
}
