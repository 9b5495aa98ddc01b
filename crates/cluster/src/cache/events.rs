//! Takes what the watches, the writers and the scripts report. A report from a watch that has been
//! replaced changes nothing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tiphys_client::{Error, WATCH_SECONDS};
use tiphys_object::{GroupKind, ObjectKey};

use super::budget::ScriptBudget;
use super::entry::{Depth, Entry, FEW_BODIES};
use super::state::{Cache, Effect};
use super::watch::{MAX_UNSEEN_WRITES, WatchId, WatchState, Written};

/// A kind that answers 404 for this long is gone, whatever discovery says.
const NOT_SERVED_AFTER: Duration = Duration::from_secs(5);

/// What a watch is to do after a failure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Recovery {
    /// Its entries are gone. It is tried again rarely, and then with a list.
    pub is_skipped: bool,
    /// The fault may be the cluster's, or the kind may be gone, so discovery goes first.
    pub awaits_discovery: bool,
    /// This is the first failure of its sort, and nothing else reports it.
    pub is_worth_logging: bool,
}

impl Cache {
    /// Queues a list, which [`Effect::StartList`] then lets start.
    pub fn request_turn(&mut self, id: &WatchId) {
        if self.watch_mut(id).is_some() {
            self.enqueue(&id.key);
        }
    }

    pub fn has_turn(&self, id: &WatchId) -> bool {
        self.queue.is_running(&id.key)
    }

    /// The server has begun to answer the list, or has had its time.
    pub fn end_turn(&mut self, id: &WatchId) {
        if self.watch_mut(id).is_some() {
            self.queue.remove(&id.key);
        }
    }

    pub fn handle_list_started(&mut self, id: &WatchId, depth: Depth, now: Instant) {
        let Some(watch) = self.watch_mut(id) else {
            return;
        };
        watch.depth = depth;
        if watch.is_listed() {
            self.list_moved_at = now;
            self.set_state(&id.key, WatchState::Listing { since: now }, now);
        }
    }

    pub fn handle_list_moved(&mut self, now: Instant) {
        self.list_moved_at = now;
    }

    /// Whether a list lacks so many bodies that it has to be made again. Applications may have come
    /// to this replica while it was read.
    pub fn is_too_shallow(&self, listed: &[Arc<Entry>]) -> bool {
        let missing = listed.iter().filter(|it| self.reader.misses_body(it));
        missing.count() > FEW_BODIES
    }

    /// Takes a whole list, which is at least as new as `sent_at`.
    pub fn handle_list(
        &mut self,
        id: &WatchId,
        listed: Vec<Arc<Entry>>,
        version: &str,
        sent_at: Instant,
        now: Instant,
    ) {
        if self.watch_mut(id).is_none() {
            return;
        }
        self.list_moved_at = now;
        self.replace(&id.key, listed);
        if let Some(watch) = self.watches.get_mut(&id.key) {
            watch.seen = version.parse().unwrap_or_default();
            watch.unseen.retain(|(at, _)| *at > sent_at);
            watch.catch_up(&self.store);
            (watch.opened_at, watch.resumed_from) = (None, None);
        }
        self.set_state(&id.key, WatchState::Current, now);
    }

    /// The watch is open from `version` on. If the last one ended before its time, the URL may now
    /// reach another cluster.
    pub fn handle_watching(&mut self, id: &WatchId, version: &str, now: Instant) {
        let Some(watch) = self.watch_mut(id) else {
            return;
        };
        let last_opened_at = watch.opened_at.replace(now);
        watch.seen = watch.seen.max(version.parse().unwrap_or_default());
        if last_opened_at.is_some() || !watch.is_current() {
            watch.resumed_from.get_or_insert(watch.seen);
        }
        let shortest = Duration::from_secs(WATCH_SECONDS.start);
        if !watch.is_current() || last_opened_at.is_some_and(|at| now < at + shortest) {
            self.effects.push(Effect::Verify);
        }
        self.set_state(&id.key, WatchState::Current, now);
    }

    /// A working watch was cut, and is reopened at once.
    pub fn handle_cut(&mut self, id: &WatchId, cause: Error, now: Instant) {
        if self.watch_mut(id).is_some_and(|watch| watch.is_current()) {
            let since = now;
            self.set_state(&id.key, WatchState::Reconnecting { since, cause }, now);
        }
    }

    /// Takes an object's new state or, if it no longer `exists`, its last.
    pub fn handle_event(&mut self, id: &WatchId, entry: Arc<Entry>, exists: bool, now: Instant) {
        let Some(has_reconnected) = self.watch_mut(id).map(|it| it.resumed_from.is_some()) else {
            return;
        };
        let key = entry.node.key();
        // One cluster would have reported the deletion of the object that had this name.
        let is_stranger = |known: &Arc<Entry>| known.node.uid() != entry.node.uid();
        if has_reconnected && self.store.entry(&key).is_some_and(is_stranger) {
            self.effects.push(Effect::ReportMismatch(key));
            return self.relist_all(now);
        }
        let version = entry.node.resource_version().parse().unwrap_or_default();
        let replacement = match exists {
            true => self.put(entry),
            false => (self.store.remove(&key), None),
        };
        self.tell(&[replacement]);
        if let Some(watch) = self.watches.get_mut(&id.key) {
            watch.events += 1;
            watch.seen = watch.seen.max(version);
            watch.catch_up(&self.store);
        }
        self.mismatches.remove(&key);
        self.activity.note(&key, now);
        if key.is_crd() || key.is_kind("apiregistration.k8s.io", "APIService") {
            // Both are named `something.GROUP`.
            let group = key.name.split_once('.').map_or("", |(_, group)| group);
            let forget = Effect::ForgetSchemas(Some(group.into()));
            self.effects.extend([forget, Effect::Discover]);
        }
    }

    /// Whether `resource.respectRBAC` applies to this failure. A first 401 is more likely about the
    /// credentials, which discovery tests before there is a second.
    pub fn is_denial(&self, id: &WatchId, error: &Error) -> bool {
        let is_second = |state: &WatchState| match state {
            WatchState::Failed { cause, .. } => cause.code() == Some(401),
            state => matches!(state, WatchState::Skipped),
        };
        match error.code() {
            Some(401) => (self.watches.get(&id.key)).is_some_and(|watch| is_second(&watch.state)),
            code => code == Some(403),
        }
    }

    /// `is_respected` says that the failure is a denial, and that the settings accept it.
    pub fn handle_failure(
        &mut self,
        id: &WatchId,
        cause: Error,
        is_respected: bool,
        now: Instant,
    ) -> Recovery {
        let Some(watch) = self.watch_mut(id) else {
            return Recovery::default();
        };
        let (code, was_skipped) = (cause.code(), watch.is_skipped());
        let (since, is_repeated) = match &watch.state {
            WatchState::Failed { since, cause } => (*since, cause.code() == code),
            WatchState::Reconnecting { since, .. } => (*since, false),
            _ => (now, false),
        };
        let not_served = matches!(code, Some(404 | 405));
        let is_skipped = match code {
            _ if not_served => was_skipped || (is_repeated && now > since + NOT_SERVED_AFTER),
            Some(401 | 403) => is_respected,
            _ => was_skipped && cause.is_cluster_wide(),
        };
        let awaits_discovery = cause.is_cluster_wide() || (not_served && !was_skipped);
        // An aggregated API that has lost its backend answers 503.
        if awaits_discovery || (code == Some(503) && !is_repeated) {
            self.effects.push(Effect::Discover);
        }
        self.queue.remove(&id.key);
        if is_skipped {
            self.set_state(&id.key, WatchState::Skipped, now);
            self.replace(&id.key, Vec::new());
        } else {
            self.set_state(&id.key, WatchState::Failed { since, cause }, now);
        }
        Recovery {
            is_skipped,
            awaits_discovery,
            is_worth_logging: match is_skipped {
                true => !was_skipped,
                false => !is_repeated && !awaits_discovery,
            },
        }
    }

    /// Notes a write of ours, so that readers can wait for it to come back.
    pub fn handle_write(&mut self, key: &ObjectKey, written: Written, now: Instant) {
        let watch = self.watch_over(key).map(|(key, _)| key.clone());
        if let Some(watch) = watch.and_then(|key| self.watches.get_mut(&key))
            && !watch.is_skipped()
        {
            if watch.unseen.len() >= MAX_UNSEEN_WRITES {
                watch.unseen.remove(1);
            }
            watch.unseen.push((now, written));
            watch.catch_up(&self.store);
        }
    }

    /// Whether a watch may wait for the scripts of its next object.
    pub fn has_script_budget(&self, kind: &GroupKind) -> bool {
        !self.budgets.get(kind).is_some_and(ScriptBudget::is_spent)
    }

    pub fn charge_scripts(&mut self, kind: &GroupKind, took: Duration) {
        self.budgets.entry(kind.clone()).or_default().charge(took);
    }

    /// The next object whose scripts were postponed, going round from `after` so that one that never
    /// stops changing starves no other. `None` ends the work that [`Effect::RunScripts`] asked for.
    pub fn next_postponed(
        &mut self,
        kind: &GroupKind,
        after: &ObjectKey,
    ) -> Option<(Arc<Entry>, Depth)> {
        let next = self.store.postponed_after(kind, after).cloned();
        let next = next.and_then(|entry| {
            let depth = self.watch_over(&entry.node.key())?.1.depth;
            Some((entry, depth))
        });
        if next.is_none() {
            self.budgets.remove(kind);
        }
        next
    }

    /// Takes what the postponed scripts made of `before`, unless the object has changed since.
    pub fn handle_scripts_run(&mut self, before: &Arc<Entry>, after: Arc<Entry>) {
        let current = self.store.entry(&before.node.key());
        if current.is_some_and(|current| Arc::ptr_eq(current, before)) {
            let replacement = self.put(after);
            self.tell(&[replacement]);
        }
    }
}
