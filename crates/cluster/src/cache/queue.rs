//! The order in which lists are sent. A Secret with 120 namespaces needs thousands, which take
//! minutes at the rate limit.

use std::collections::{BTreeSet, HashSet};

use super::watch::WatchKey;

/// Enough to use the whole rate limit, and few enough that an urgent list has little ahead of it.
pub(super) const LISTS_AT_ONCE: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    /// An Application has or wants objects of this kind here. It never waits.
    Needed,
    /// An Application uses this namespace, so its resource tree may have such objects.
    UsedNamespace,
    Other,
}

const PRIORITIES: [Priority; 3] = [Priority::Needed, Priority::UsedNamespace, Priority::Other];

#[derive(Default)]
pub(super) struct ListQueue {
    waiting: BTreeSet<(Priority, WatchKey)>,
    running: HashSet<WatchKey>,
}

impl ListQueue {
    /// Does nothing to a list that is running, and changes the priority of one that is waiting.
    pub fn push(&mut self, key: &WatchKey, priority: Priority) {
        if !self.running.contains(key) {
            self.remove(key);
            self.waiting.insert((priority, key.clone()));
        }
    }

    pub fn remove(&mut self, key: &WatchKey) {
        self.running.remove(key);
        for priority in PRIORITIES {
            self.waiting.remove(&(priority, key.clone()));
        }
    }

    /// Moves the waiting lists that are `chosen` up to `priority`.
    pub fn raise(&mut self, priority: Priority, chosen: impl Fn(&WatchKey) -> bool) {
        let lower = |(before, key): &(Priority, WatchKey)| *before > priority && chosen(key);
        let raised: Vec<_> = self.waiting.extract_if(.., lower).collect();
        (self.waiting).extend(raised.into_iter().map(|(_, key)| (priority, key)));
    }

    /// The next list that may start.
    pub fn pop(&mut self) -> Option<WatchKey> {
        let (priority, _) = self.waiting.first()?;
        if *priority != Priority::Needed && self.running.len() >= LISTS_AT_ONCE {
            return None;
        }
        let (_, key) = self.waiting.pop_first()?;
        self.running.insert(key.clone());
        Some(key)
    }

    pub fn is_waiting(&self, key: &WatchKey) -> bool {
        (PRIORITIES.into_iter()).any(|priority| self.waiting.contains(&(priority, key.clone())))
    }

    pub fn is_running(&self, key: &WatchKey) -> bool {
        self.running.contains(key)
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }
}
