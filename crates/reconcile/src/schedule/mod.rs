//! Which of this replica's Applications is reconciled next.
//!
//! Tell the [`Schedule`] what happens with its `handle_*` methods. Then call
//! [`Schedule::poll_start`] until it gives `None`, and sleep until [`Schedule::poll_timeout`].

mod changes;
mod pace;
mod processors;
mod progress;
mod queue;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tiphys_argocd::{HealthStatus, SyncStatus, Time};
use tiphys_object::Str;
use tiphys_ownership::{Destination, HeldSlice, Holdings};

pub use self::changes::ClusterChanges;
use self::pace::Pace;
use self::processors::Processors;
pub use self::progress::Progress;
pub use self::queue::QueueStats;
use self::queue::{Queue, Urgency};
use crate::Config;
use crate::app::{AppKey, Applications, Standing, StoredApp, Summary};
use crate::assign::{Assignment, Assignments};
use crate::compare::{Followed, Footprint, Moves};
use crate::next::{Level, Next};

/// Pods change in flocks, and only the UI waits to hear of them.
const TREE_DELAY: Duration = Duration::from_millis(200);
/// A reconciliation that has taken longer than this may be stuck.
const QUICK_RUN: Duration = Duration::from_secs(10);

/// `M` is what an owner remembers of an Application from one reconciliation to the next.
pub struct Schedule<M> {
    applications: Arc<Applications>,
    queue: Queue<AppKey, Destination>,
    processors: Processors<AppKey, Destination>,
    /// One for each Application in the latest [`Assignments`].
    entries: BTreeMap<AppKey, Entry<M>>,
    /// By namespace.
    orphan_monitors: BTreeMap<Str, BTreeSet<AppKey>>,
    time_spent: BTreeMap<Destination, Duration>,
    /// Shared by all, because trees cost less when they are rebuilt together.
    tree_pace: Pace,
}

struct Entry<M> {
    assignment: Arc<Assignment>,
    is_running: bool,
    /// Absent during a reconciliation, and before the first.
    memory: Option<Box<M>>,
    asked: Option<Level>,
    pace: Pace,
    is_settled: bool,
    /// Whether no reconciliation has ended yet, in any way.
    is_new: bool,
    /// Whether one reconciliation has run to its end, with a step of any sync or deletion.
    was_reconciled: bool,
    /// When its present operation or deletion first asked for a processor.
    changing_since: Option<Instant>,
    footprint: Footprint,
    followed: Box<[Followed]>,
    checked_at: Option<Time>,
}

/// A reconciliation that may begin. Hand it back to [`Schedule::handle_finished`].
pub struct Work<M> {
    pub app: Arc<StoredApp>,
    pub assignment: Arc<Assignment>,
    pub memory: Box<M>,
    /// The refresh that changes have asked for since the last reconciliation.
    pub asked: Option<Level>,
    /// Whether it may take a step of a sync or deletion.
    pub has_processor: bool,
    pub waited: Duration,
}

/// What the schedule learns from a reconciliation.
#[derive(Debug, Default)]
pub struct Finished {
    /// Whether it ran to its end, even if only to report an error.
    pub is_whole: bool,
    pub next: Next,
    pub resync_after: Option<Duration>,
    /// Whether the last refresh reached a verdict. If not, an edit of a project or Secret may help.
    pub is_settled: bool,
    /// The namespace in which the project monitors orphans.
    pub orphans_in: Option<Str>,
    pub footprint: Footprint,
    pub followed: Box<[Followed]>,
    /// The last check, if `reconciledAt` may not show it.
    pub checked_at: Option<Time>,
    /// Processor time alone, because a slow cluster is no reason to move it.
    pub time_spent: Duration,
}

/// What this replica's Applications on one destination cost it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub applications: u32,
    pub footprint: Footprint,
    pub time_spent: Duration,
}

impl<M: Default> Schedule<M> {
    pub fn new(config: &Config, applications: Arc<Applications>, now: Instant) -> Self {
        let workers = (config.status_processors).saturating_add(config.operation_processors);
        Self {
            applications,
            queue: Queue::new(workers, now),
            processors: Processors::new(config.operation_processors, now),
            entries: BTreeMap::new(),
            orphan_monitors: BTreeMap::new(),
            time_spent: BTreeMap::new(),
            tree_pace: Pace::default(),
        }
    }

    /// Each Application that is new, or served on new terms, starts afresh.
    pub fn handle_assignments(&mut self, assignments: &Assignments, now: Instant) {
        let served = &assignments.applications;
        (self.entries).retain(|key, entry| served.get(key) == Some(&entry.assignment));
        self.orphan_monitors.retain(|_, monitors| {
            monitors.retain(|key| served.contains_key(key));
            !monitors.is_empty()
        });
        let destinations: BTreeSet<_> = served.values().map(|it| &it.destination).collect();
        self.time_spent.retain(|it, _| destinations.contains(it));
        for (key, assignment) in served {
            if !self.entries.contains_key(key) {
                self.entries.insert(key.clone(), Entry::new(assignment));
                let urgency = match self.applications.get(key) {
                    Some(app) if app.is_awaited() => Urgency::User,
                    _ => Urgency::Background,
                };
                self.ask(key, Some(Level::Target), urgency, now);
            }
        }
    }

    /// Takes a change by somebody else. Returns whether the [`Assignments`] must be made anew.
    #[must_use]
    pub fn handle_application(
        &mut self,
        old: Option<&Summary>,
        new: Option<&Summary>,
        now: Instant,
    ) -> bool {
        fn identity(app: &Summary) -> impl PartialEq {
            (&app.uid, &app.destination, app.is_paused)
        }
        let (Some(old), Some(new)) = (
            old,
            new.filter(|new| old.map(identity) == Some(identity(new))),
        ) else {
            // At once, so that even an edit that is quickly undone brings a fresh start.
            if let Some(old) = old {
                self.entries.remove(&old.key);
            }
            return true;
        };
        // Unknown may be another replica's mark, which only a new comparison takes away.
        let was_marked = new.sync == Some(SyncStatus::Unknown)
            && new.health == Some(HealthStatus::Unknown)
            && old.health != new.health;
        let level = (was_marked || new.automation > old.automation).then_some(Level::Target);
        let urgency = match new.is_awaited() {
            true => Urgency::User,
            false => Urgency::Change,
        };
        self.ask(&new.key, level, urgency, now);
        false
    }

    /// A project or a Secret has changed, which may mend an Application that could not be compared.
    pub fn handle_definitions(&mut self, now: Instant) {
        self.ask_where(Level::Live, now, |entry| {
            !entry.is_settled || entry.is_running
        });
    }

    /// Has every Application compared again, as when the settings change or Redis loses its data.
    pub fn compare_all(&mut self, now: Instant) {
        self.ask_where(Level::Live, now, |_| true);
    }

    /// Branches have moved, or stopped answering, which all who follow them are to see together.
    pub fn handle_moves(&mut self, moves: &Moves, now: Instant) {
        if !moves.is_empty() {
            self.ask_where(Level::Target, now, |entry| moves.concern(&entry.followed));
        }
    }

    pub fn standing(&self, key: &AppKey, now: Instant) -> Standing {
        let lately = now.checked_sub(QUICK_RUN).unwrap_or(now);
        self.entries
            .get(key)
            .map_or_else(Standing::default, |entry| Standing {
                checked_at: entry.checked_at,
                is_only_queued: (entry.is_settled || entry.is_new)
                    && self.queue.is_moving(key, lately),
            })
    }

    /// Puts these resyncs ahead of the others.
    pub fn hurry(&mut self, overdue: &[AppKey], now: Instant) {
        (overdue.iter()).for_each(|key| self.ask(key, None, Urgency::Change, now));
    }

    pub fn handle_changes(&mut self, cluster_id: &str, changes: ClusterChanges, now: Instant) {
        let monitors = (changes.orphans_in.iter()).filter_map(|it| self.orphan_monitors.get(it));
        let monitors: Vec<_> = monitors
            .flatten()
            .map(|key| (key.clone(), Level::Tree))
            .collect();
        for (key, level) in changes.applications.into_iter().chain(monitors) {
            self.ask_at_its_pace(key, cluster_id, level, now);
        }
        if changes.availability {
            self.ask_where(Level::Live, now, |entry| entry.is_on(cluster_id));
        }
    }

    pub fn poll_start(&mut self, now: Instant) -> Option<Work<M>> {
        loop {
            while let Some((key, destination)) = self.processors.grant(now) {
                self.queue.push(key, destination, Urgency::Granted, now);
            }
            let start = self.queue.start(now)?;
            self.processors.leave_line(&start.key);
            let app = self.applications.get(&start.key);
            let served = app
                .zip(self.entries.get_mut(&start.key))
                .filter(|(app, entry)| {
                    !app.is_paused && app.destination == entry.assignment.destination
                });
            let Some((app, entry)) = served else {
                self.processors.release(&start.key);
                self.queue.finish(&start.key, now);
                continue;
            };
            if app.is_changing() {
                (self.processors).take_if_free(&app.key, &app.destination, now);
            }
            entry.is_running = true;
            return Some(Work {
                has_processor: self.processors.is_held_by(&app.key),
                app,
                assignment: entry.assignment.clone(),
                memory: entry.memory.take().unwrap_or_default(),
                asked: entry.asked.take(),
                waited: start.waited,
            });
        }
    }

    pub fn handle_finished(&mut self, work: Work<M>, finished: Finished, now: Instant) {
        let (key, destination) = (&work.app.key, &work.assignment.destination);
        self.queue.finish(key, now);
        self.processors.release(key);
        // If the terms changed meanwhile, the entry is a new one, and its fresh start is queued.
        let Some(entry) = self.entries.get_mut(key).filter(|entry| entry.is_running) else {
            return;
        };
        (entry.is_running, entry.is_new) = (false, false);
        let Finished { next, .. } = finished;
        entry.was_reconciled |=
            finished.is_whole && (work.has_processor || next.processor.is_none());
        entry.memory = Some(work.memory);
        entry.asked = entry.asked.max(next.refresh);
        (entry.is_settled, entry.footprint) = (finished.is_settled, finished.footprint);
        entry.followed = finished.followed;
        entry.checked_at = finished.checked_at.or(entry.checked_at);
        *self.time_spent.entry(destination.clone()).or_default() += finished.time_spent;
        if let Some(namespace) = finished.orphans_in {
            let monitors = self.orphan_monitors.entry(namespace).or_default();
            monitors.insert(key.clone());
        }

        if let Some(priority) = next.processor {
            let rank = (priority, *entry.changing_since.get_or_insert(now));
            (self.processors).join_line(key.clone(), destination.clone(), rank);
        } else if !self
            .applications
            .get(key)
            .is_some_and(|it| it.is_changing())
        {
            entry.changing_since = None;
        }
        let timers = [
            (next.after, Urgency::Change),
            (finished.resync_after, Urgency::Background),
        ];
        for (wait, urgency) in timers {
            if let Some(at) = wait.and_then(|wait| now.checked_add(wait)) {
                (self.queue).push_at(key.clone(), destination.clone(), urgency, at);
            }
        }
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        let timers = [self.queue.next_timer(), self.processors.next_timer()];
        timers.into_iter().flatten().min()
    }

    pub fn stats(&self, now: Instant) -> QueueStats {
        self.queue.stats(now)
    }

    /// The slices that have been reconciled once, and whose record does not say so yet. `holdings`
    /// must be those from which the latest [`Assignments`] were made.
    pub fn newly_reconciled(&self, holdings: &Holdings) -> BTreeMap<Destination, Vec<HeldSlice>> {
        let mut found = BTreeMap::<_, Vec<_>>::new();
        for (destination, holding) in &holdings.destinations {
            let open =
                (holding.slices.iter()).filter(|it| !it.reconciled && it.quarantine.is_none());
            open.for_each(|held| found.entry(destination.clone()).or_default().push(*held));
        }
        if found.is_empty() {
            return found;
        }
        for (key, entry) in self.entries.iter().filter(|(_, it)| !it.was_reconciled) {
            let slices = found.get_mut(&entry.assignment.destination);
            if let Some((slices, app)) = slices.zip(self.applications.get(key)) {
                slices.retain(|held| !held.slice.contains(app.hash));
            }
        }
        found.retain(|_, slices| !slices.is_empty());
        found
    }

    pub fn loads(&self) -> BTreeMap<Destination, Load> {
        let mut loads = BTreeMap::<&Destination, Load>::new();
        for entry in self.entries.values() {
            let load = loads.entry(&entry.assignment.destination).or_default();
            load.applications += 1;
            load.footprint.live_bytes += entry.footprint.live_bytes;
            load.footprint.memo_bytes += entry.footprint.memo_bytes;
        }
        let with_time = loads.into_iter().map(|(destination, load)| {
            let time_spent = self
                .time_spent
                .get(destination)
                .copied()
                .unwrap_or_default();
            (destination.clone(), Load { time_spent, ..load })
        });
        with_time.collect()
    }

    fn ask(&mut self, key: &AppKey, level: Option<Level>, urgency: Urgency, now: Instant) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.asked = entry.asked.max(level);
            let destination = entry.assignment.destination.clone();
            self.queue.push(key.clone(), destination, urgency, now);
        }
    }

    fn ask_where(&mut self, level: Level, now: Instant, is_concerned: impl Fn(&Entry<M>) -> bool) {
        let concerned = self.entries.iter().filter(|(_, entry)| is_concerned(entry));
        for key in concerned.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.ask(&key, Some(level), Urgency::Background, now);
        }
    }

    fn ask_at_its_pace(&mut self, key: AppKey, cluster_id: &str, level: Level, now: Instant) {
        let Some(entry) = self.entries.get_mut(&key).filter(|it| it.is_on(cluster_id)) else {
            return;
        };
        entry.asked = entry.asked.max(Some(level));
        let destination = entry.assignment.destination.clone();
        let earliest = match level {
            Level::Tree => self.tree_pace.next(now + TREE_DELAY),
            _ => now,
        };
        match entry.pace.next(now).max(earliest) {
            at if at > now => self.queue.push_at(key, destination, Urgency::Change, at),
            _ => self.queue.push(key, destination, Urgency::Change, now),
        }
    }
}

impl<M> Entry<M> {
    fn new(assignment: &Arc<Assignment>) -> Self {
        Self {
            assignment: assignment.clone(),
            is_running: false,
            memory: None,
            asked: None,
            pace: Pace::default(),
            is_settled: false,
            is_new: true,
            was_reconciled: false,
            changing_since: None,
            footprint: Footprint::default(),
            followed: Box::default(),
            checked_at: None,
        }
    }

    fn is_on(&self, cluster_id: &str) -> bool {
        (self.assignment.cluster.as_ref()).is_some_and(|cluster| cluster.id == cluster_id)
    }
}
