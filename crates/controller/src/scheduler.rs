//! Decides when each of this replica's Applications is visited, and runs the visits.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use tiphys_cluster::Change;
use tiphys_object::{ObjectKey, Str};
use tiphys_ownership::Destination;
use tokio::sync::Notify;
use tracing::Instrument;

use crate::Context;
use crate::compare::Footprint;
use crate::hub::{AppKey, StoredApp};
use crate::queue::{Queue, QueueStats, Urgency};
use crate::refresh::Level;
use crate::visit::{self, Memory, Next};
use crate::world::Listener;

/// Live changes that keep coming are gathered for up to this long before each visit.
const LONGEST_GATHERING: Duration = Duration::from_secs(1);
/// Pods change in flocks, and only the UI waits to hear of them.
const TREE_GATHERING: Duration = Duration::from_millis(200);

pub(crate) struct Scheduler {
    namespace: String,
    state: Mutex<State>,
    /// The Applications that this replica serves or is about to.
    warm: RwLock<HashSet<AppKey>>,
    work_arrived: Notify,
    /// Tells the steward that the Applications, or where they go, have changed.
    pub review: Notify,
}

struct State {
    queue: Queue<AppKey, Destination>,
    /// The Applications that this replica serves, and no others.
    work: HashMap<AppKey, Work>,
    /// By namespace.
    orphan_monitors: HashMap<Str, HashSet<AppKey>>,
    time_spent: HashMap<Destination, Duration>,
    /// Shared by all, because trees cost less when they are rebuilt together.
    tree_pace: Pace,
}

struct Work {
    assignment: Arc<Assignment>,
    uid: String,
    /// Absent during a visit, and before the first.
    memory: Option<Box<Memory>>,
    asked: Option<Level>,
    pace: Pace,
    footprint: Footprint,
}

/// The terms on which an Application is served. When they change, its owner starts afresh.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Assignment {
    pub destination: Destination,
    /// When this replica took the slice.
    pub since: tiphys_ownership::Time,
    /// The id and URL of the cluster, if the destination resolves.
    pub cluster: Option<(String, String)>,
    /// How many owners in a row the slice has brought down, while it is set aside for that.
    pub quarantine: Option<u8>,
}

/// What this replica's Applications on one destination cost it.
#[derive(Default)]
pub(crate) struct Load {
    pub applications: u32,
    pub live_bytes: u64,
    pub memo_bytes: u64,
    /// The processor time of their visits so far.
    pub work: Duration,
}

/// What a visit starts from.
pub(crate) struct Turn {
    pub assignment: Arc<Assignment>,
    pub memory: Box<Memory>,
    pub asked: Option<Level>,
}

/// What a visit leaves.
pub(crate) struct Outcome {
    pub next: Next,
    pub resync: Option<Duration>,
    pub memory: Box<Memory>,
}

impl Outcome {
    pub fn idle(memory: Box<Memory>) -> Self {
        Self {
            next: Next::default(),
            resync: None,
            memory,
        }
    }
}

impl Scheduler {
    pub fn new(namespace: String, workers: usize) -> Self {
        let state = State {
            queue: Queue::new(workers, Instant::now()),
            work: HashMap::new(),
            orphan_monitors: HashMap::new(),
            time_spent: HashMap::new(),
            tree_pace: Pace::default(),
        };
        Self {
            namespace,
            state: state.into(),
            warm: RwLock::default(),
            work_arrived: Notify::new(),
            review: Notify::new(),
        }
    }

    pub fn keep_warm(&self, applications: HashSet<AppKey>) {
        *self.warm.write() = applications;
    }

    /// Replaces the set of Applications served. Each new one is visited.
    pub fn assign(&self, served: &[(Arc<StoredApp>, Arc<Assignment>)]) {
        self.change(|state| {
            let keys: HashSet<_> = served.iter().map(|(app, _)| &app.key).collect();
            state.work.retain(|key, _| keys.contains(key));
            state.orphan_monitors.retain(|_, monitors| {
                monitors.retain(|key| keys.contains(key));
                !monitors.is_empty()
            });
            let destinations: HashSet<_> = served.iter().map(|(app, _)| &app.destination).collect();
            state
                .time_spent
                .retain(|destination, _| destinations.contains(destination));
            for (app, assignment) in served {
                if state
                    .work
                    .get(&app.key)
                    .is_some_and(|work| work.assignment == *assignment && work.uid == app.uid)
                {
                    continue;
                }
                let work = Work {
                    assignment: assignment.clone(),
                    uid: app.uid.clone(),
                    memory: None,
                    asked: None,
                    pace: Pace::default(),
                    footprint: Footprint::default(),
                };
                state.work.insert(app.key.clone(), work);
                let urgency = if app.awaited {
                    Urgency::User
                } else {
                    Urgency::Background
                };
                state.ask(&app.key, Some(Level::Target), urgency);
            }
        });
    }

    /// Has every Application compared with its cluster again.
    pub fn ask_all(&self) {
        self.change(|state| state.ask_where(Level::Live, |_| true));
    }

    pub fn stats(&self) -> QueueStats {
        self.state.lock().queue.stats(Instant::now())
    }

    pub fn served(&self) -> Vec<AppKey> {
        self.state.lock().work.keys().cloned().collect()
    }

    pub fn loads(&self) -> HashMap<Destination, Load> {
        let state = self.state.lock();
        let mut loads = HashMap::<Destination, Load>::new();
        for work in state.work.values() {
            let load = loads
                .entry(work.assignment.destination.clone())
                .or_default();
            load.applications += 1;
            load.live_bytes += work.footprint.live_bytes;
            load.memo_bytes += work.footprint.memo_bytes;
        }
        for (destination, load) in &mut loads {
            load.work = state
                .time_spent
                .get(destination)
                .copied()
                .unwrap_or_default();
        }
        loads
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.work_arrived.notify_one();
    }

    /// Starts each visit when its turn comes, for ever.
    pub async fn dispatch(context: Arc<Context>) {
        let scheduler = &context.scheduler;
        let mut visits = tokio::task::JoinSet::new();
        loop {
            while let Some((key, turn, waited)) = scheduler.start() {
                let span = tracing::info_span!("visit", application = %key);
                visits.spawn(Self::visit(context.clone(), key, turn, waited).instrument(span));
            }
            let timer = scheduler.state.lock().queue.next_timer();
            let wake_at = timer.unwrap_or_else(|| Instant::now() + Duration::from_secs(3600));
            tokio::select! {
                () = scheduler.work_arrived.notified() => {}
                () = tokio::time::sleep_until(wake_at.into()) => {}
                Some(_) = visits.join_next() => {}
            }
        }
    }

    async fn visit(context: Arc<Context>, key: AppKey, turn: Turn, waited: Duration) {
        let (started, assignment) = (Instant::now(), turn.assignment.clone());
        let mut running = std::pin::pin!(visit::run(&context, &key, turn));
        // Only time spent running counts as load. A slow cluster is no reason to move it.
        let mut busy = Duration::ZERO;
        let outcome = std::future::poll_fn(|cx| {
            let resumed = Instant::now();
            let poll = running.as_mut().poll(cx);
            busy += resumed.elapsed();
            poll
        })
        .await;
        context.metrics.visited(waited, started.elapsed());
        context
            .scheduler
            .change(|state| state.finish(&key, &assignment, outcome, busy));
    }

    fn start(&self) -> Option<(AppKey, Turn, Duration)> {
        let state = &mut *self.state.lock();
        loop {
            let start = state.queue.start(Instant::now())?;
            let Some(work) = state.work.get_mut(&start.key) else {
                state.queue.finish(&start.key, Instant::now());
                continue;
            };
            let turn = Turn {
                assignment: work.assignment.clone(),
                memory: work.memory.take().unwrap_or_default(),
                asked: work.asked.take(),
            };
            return Some((start.key, turn, start.waited));
        }
    }
}

impl State {
    fn ask(&mut self, key: &AppKey, level: Option<Level>, urgency: Urgency) {
        let Some(work) = self.work.get_mut(key) else {
            return;
        };
        work.asked = work.asked.max(level);
        self.queue.push(
            key.clone(),
            work.assignment.destination.clone(),
            urgency,
            Instant::now(),
        );
    }

    fn ask_where(&mut self, level: Level, is_concerned: impl Fn(&Work) -> bool) {
        let concerned = self.work.iter().filter(|(_, work)| is_concerned(work));
        for key in concerned.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.ask(&key, Some(level), Urgency::Background);
        }
    }

    fn live_change(&mut self, key: &AppKey, cluster_id: &str, level: Level, now: Instant) {
        let Some(work) = self.work.get_mut(key).filter(|work| work.is_on(cluster_id)) else {
            return;
        };
        work.asked = work.asked.max(Some(level));
        let destination = work.assignment.destination.clone();
        let earliest = match level {
            Level::Tree => self.tree_pace.next_visit(now + TREE_GATHERING),
            _ => now,
        };
        match work.pace.next_visit(now).max(earliest) {
            at if at > now => self
                .queue
                .push_at(key.clone(), destination, Urgency::Change, at),
            _ => self
                .queue
                .push(key.clone(), destination, Urgency::Change, now),
        }
    }

    fn finish(
        &mut self,
        key: &AppKey,
        assignment: &Arc<Assignment>,
        outcome: Outcome,
        busy: Duration,
    ) {
        let now = Instant::now();
        self.queue.finish(key, now);
        // If the terms changed meanwhile, a fresh start is already queued.
        let Some(work) = self
            .work
            .get_mut(key)
            .filter(|work| Arc::ptr_eq(&work.assignment, assignment))
        else {
            return;
        };
        let Outcome {
            next,
            resync,
            memory,
        } = outcome;
        let destination = &assignment.destination;
        *self.time_spent.entry(destination.clone()).or_default() += busy;
        if let Some(namespace) = &memory.refresh.orphans_in {
            self.orphan_monitors
                .entry(namespace.into())
                .or_default()
                .insert(key.clone());
        }
        work.footprint = memory.memo.footprint;
        work.memory = Some(memory);
        work.asked = work.asked.max(next.refresh);
        let timers = [
            (next.wait(), Urgency::Change),
            (resync, Urgency::Background),
        ];
        for (wait, urgency) in timers {
            if let Some(at) = wait.and_then(|wait| now.checked_add(wait)) {
                self.queue
                    .push_at(key.clone(), destination.clone(), urgency, at);
            }
        }
    }
}

impl Work {
    fn is_on(&self, cluster_id: &str) -> bool {
        self.assignment
            .cluster
            .as_ref()
            .is_some_and(|(id, _)| id == cluster_id)
    }
}

impl Listener for Scheduler {
    fn application_changed(&self, old: Option<&StoredApp>, new: Option<&StoredApp>) {
        let (Some(old), Some(new)) = (old, new) else {
            return self.review.notify_one();
        };
        if (&old.uid, &old.destination, old.paused) != (&new.uid, &new.destination, new.paused) {
            // At once, so that even an edit that is undone before the review brings a fresh start.
            self.state.lock().work.remove(&new.key);
            return self.review.notify_one();
        }
        // Unknown may be another replica's mark, which only a new comparison takes away.
        let needs_comparison = new.automation > old.automation
            || (new.health_unknown && !old.health_unknown && new.sync_unknown);
        let urgency = if new.awaited {
            Urgency::User
        } else {
            Urgency::Change
        };
        // In a fleet most are other replicas', and waking the dispatcher costs more than this look.
        if self.state.lock().work.contains_key(&new.key) {
            self.change(|state| {
                state.ask(&new.key, needs_comparison.then_some(Level::Target), urgency)
            });
        }
    }

    fn definitions_changed(&self, settings_too: bool) {
        self.review.notify_one();
        let is_unsettled = |work: &Work| {
            work.memory
                .as_ref()
                .is_none_or(|memory| !memory.refresh.is_settled)
        };
        self.change(|state| {
            state.ask_where(Level::Live, |work| settings_too || is_unsettled(work))
        });
    }

    fn cluster_changed(&self, cluster_id: &str, change: Change) {
        let touch = |instance: &str, object: &ObjectKey, level| {
            let key = AppKey::of_instance(instance, &self.namespace);
            let is_itself = object.is_kind("argoproj.io", "Application")
                && (&object.namespace, &object.name) == (&key.namespace, &key.name);
            if !is_itself {
                self.change(|state| state.live_change(&key, cluster_id, level, Instant::now()));
            }
        };
        match change {
            Change::Root { instance, key } => touch(&instance, &key, Level::Live),
            Change::Descendant { instance, key } => touch(&instance, &key, Level::Tree),
            Change::Orphan { key } => {
                let monitors = self
                    .state
                    .lock()
                    .orphan_monitors
                    .get(&key.namespace)
                    .cloned();
                for monitor in monitors.iter().flatten() {
                    self.change(|state| {
                        state.live_change(monitor, cluster_id, Level::Tree, Instant::now())
                    });
                }
            }
            Change::Availability => {
                self.change(|state| state.ask_where(Level::Live, |work| work.is_on(cluster_id)))
            }
        }
    }

    fn keeps_bodies_of(&self, instance: &str) -> bool {
        self.warm
            .read()
            .contains(&AppKey::of_instance(instance, &self.namespace))
    }
}

/// Spaces out the visits that live changes cause. The first change after a quiet spell is served at
/// once, and an object that never stops changing costs one visit a second.
#[derive(Default)]
struct Pace {
    last_visit: Option<Instant>,
    gap: Duration,
}

impl Pace {
    fn next_visit(&mut self, now: Instant) -> Instant {
        let at = match self.last_visit {
            Some(planned) if planned > now => return planned,
            Some(last) if now < last + 2 * LONGEST_GATHERING => {
                self.gap = (self.gap * 2).clamp(Duration::from_millis(25), LONGEST_GATHERING);
                now.max(last + self.gap)
            }
            _ => {
                self.gap = Duration::ZERO;
                now
            }
        };
        *self.last_visit.insert(at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn visits(changes: impl Iterator<Item = u64>) -> Vec<u128> {
        let (start, mut pace) = (Instant::now(), Pace::default());
        let planned = changes.map(|millis| pace.next_visit(start + Duration::from_millis(millis)));
        let mut visits: Vec<_> = planned.map(|at| (at - start).as_millis()).collect();
        visits.dedup();
        visits
    }

    #[test]
    fn a_lone_change_is_served_at_once() {
        assert_eq!(visits([0, 5_000, 9_000].into_iter()), [0, 5_000, 9_000]);
    }

    #[test]
    fn trees_that_keep_changing_are_rebuilt_together() {
        let (start, scheduler) = (Instant::now(), Scheduler::new("argocd".into(), 1));
        let assignment = Arc::new(Assignment {
            destination: Destination::of("", "prod"),
            since: tiphys_ownership::Time(0),
            cluster: Some(("id".into(), "https://prod.example".into())),
            quarantine: None,
        });
        let app = |index| {
            let json = format!(r#"{{"metadata": {{"name": "app-{index}"}}}}"#);
            Arc::new(StoredApp::read(json.as_bytes()).unwrap())
        };
        let served: Vec<_> = (0..100).map(|it| (app(it), assignment.clone())).collect();
        scheduler.assign(&served);
        let state = &mut *scheduler.state.lock();
        let drain = |state: &mut State, now| {
            while let Some(visit) = state.queue.start(now) {
                state.queue.finish(&visit.key, now);
            }
        };
        drain(state, start);

        for (index, (app, _)) in (0..).zip(&served) {
            let now = start + Duration::from_millis(30) * index;
            state.live_change(&app.key, "id", Level::Tree, now);
        }
        let mut wakes = Vec::new();
        while let Some(at) = state.queue.next_timer() {
            wakes.push((at - start).as_millis());
            drain(state, at);
        }
        assert_eq!(wakes, [200, 230, 280, 380, 580, 980, 1_780, 2_780, 3_780]);
    }

    #[test]
    fn a_hundred_changes_a_second_settle_at_one_visit_a_second() {
        assert_eq!(
            visits((0..3_000).step_by(10)),
            [0, 25, 75, 175, 375, 775, 1_575, 2_575, 3_575]
        );
    }
}
