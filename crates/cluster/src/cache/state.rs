//! The objects of a cluster together with the state of their watches, so that a reader never takes
//! a kind that is not listed yet for one that is empty.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tiphys_argocd::ClusterSecret;
use tiphys_client::{Catalog, Resource};
use tiphys_object::{GroupKind, ObjectKey, Str};

use super::activity::Activity;
use super::budget::ScriptBudget;
use super::change::{Change, Replacement, classify};
use super::entry::{CacheRules, Depth, Entry, Keep, Reader};
use super::queue::{ListQueue, Priority};
use super::store::Store;
use super::watch::{Outage, Watch, WatchId, WatchKey, WatchState};

/// When no list has moved for this long, the kinds that are left stop being waited for.
pub(super) const LIST_STALL: Duration = Duration::from_secs(10);

/// Whoever changes it calls [`Self::take_effects`] afterwards, and carries them out in order.
pub(crate) struct Cache {
    pub(super) secret: ClusterSecret,
    pub(super) reader: Arc<Reader>,
    pub(super) store: Store,
    pub(super) watches: HashMap<WatchKey, Watch>,
    pub(super) next_serial: u64,
    pub(super) catalog: Option<Arc<Catalog>>,
    /// When the request for the catalog was sent.
    pub(super) discovered_at: Option<Instant>,
    pub(super) outage: Option<Outage>,

    pub(super) queue: ListQueue,
    pub(super) used_namespaces: HashSet<Str>,
    /// When a list last began, ended or brought objects.
    pub(super) list_moved_at: Instant,
    /// When everything was last set to be listed.
    pub(super) relisted_at: Instant,
    /// Some of those lists have not ended.
    pub(super) is_relisting: bool,
    /// When they last ended, or stopped being waited for. Until then nobody is told of changes.
    pub(super) synced_at: Option<Instant>,
    /// A watch that no Application is known to need has failed or recovered. That is told once,
    /// when no list is left.
    pub(super) owes_availability: bool,

    /// Objects on which the server and the cache disagreed, and when that means a lost watch.
    pub(super) mismatches: BTreeMap<ObjectKey, Instant>,
    pub(super) budgets: HashMap<GroupKind, ScriptBudget>,
    pub(super) activity: Activity,
    /// One moment on both clocks.
    pub(super) started: (Instant, jiff::Timestamp),
    pub(super) is_stopped: bool,
    pub(super) effects: Vec<Effect>,
}

/// What the cache wants done.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// In place of any earlier watch with the same key.
    StartWatch {
        id: WatchId,
        resource: Resource,
        depth: Depth,
    },
    StopWatch(WatchKey),
    /// It is this watch's turn to list.
    StartList(WatchKey),
    /// Cut this watch's back-off short.
    Retry(WatchKey),
    /// Run discovery, which is also the probe of a cluster that is down.
    Discover,
    /// The same, without waiting out the probe's back-off.
    Reconnect,
    /// Check that the server is still the one that the cache knows.
    Verify,
    /// Call [`Cache::expire_mismatches`] now and then, for as long as there are any.
    FollowMismatches,
    /// Everything is being listed again, because the watches cannot explain this object.
    ReportMismatch(ObjectKey),
    /// Run the postponed scripts of this kind.
    RunScripts(GroupKind),
    /// Of one group, or of all.
    ForgetSchemas(Option<Str>),
    Tell(Change),
}

/// The answer to a reader who is willing to wait.
#[derive(Debug)]
pub(crate) enum Answer<T> {
    Now(T),
    /// Ask again when the cache has changed, and at this time if there is one.
    Later(Option<Instant>),
}

impl Cache {
    pub fn new(
        secret: ClusterSecret,
        rules: Arc<CacheRules>,
        keep: Keep,
        now: Instant,
        wall: jiff::Timestamp,
    ) -> Self {
        let nodes = Arc::default();
        Self {
            secret,
            reader: Arc::new(Reader { rules, keep, nodes }),
            store: Store::default(),
            watches: HashMap::new(),
            next_serial: 0,
            catalog: None,
            discovered_at: None,
            outage: None,
            queue: ListQueue::default(),
            used_namespaces: HashSet::new(),
            list_moved_at: now,
            relisted_at: now,
            is_relisting: true,
            synced_at: None,
            owes_availability: false,
            mismatches: BTreeMap::new(),
            budgets: HashMap::new(),
            activity: Activity::new(now),
            started: (now, wall),
            is_stopped: false,
            effects: Vec::new(),
        }
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        while let Some(key) = self.queue.pop() {
            self.effects.push(Effect::StartList(key));
        }
        std::mem::take(&mut self.effects)
    }

    /// Frees the objects for good. A writer may outlive the cache.
    pub fn stop(&mut self) {
        self.is_stopped = true;
        self.watches.clear();
        self.store = Store::default();
    }

    pub fn secret(&self) -> &ClusterSecret {
        &self.secret
    }

    pub fn reader(&self) -> &Arc<Reader> {
        &self.reader
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn catalog(&self) -> Option<&Arc<Catalog>> {
        self.catalog.as_ref()
    }

    pub fn discovered_at(&self) -> Option<Instant> {
        self.discovered_at
    }

    pub fn outage(&self) -> Option<&Outage> {
        self.outage.as_ref()
    }

    /// `None` once the watch has been replaced or ended.
    pub(super) fn watch_mut(&mut self, id: &WatchId) -> Option<&mut Watch> {
        (self.watches.get_mut(&id.key)).filter(|watch| watch.serial == id.serial)
    }

    pub(super) fn watch_over(&self, key: &ObjectKey) -> Option<(&WatchKey, &Watch)> {
        WatchKey::around(key)
            .iter()
            .find_map(|key| self.watches.get_key_value(key))
    }

    pub(super) fn is_watched(&self, key: &ObjectKey) -> bool {
        (self.watch_over(key)).is_some_and(|(_, watch)| !watch.is_skipped())
    }

    /// The watches that still have objects of a kind that `catalog` lacks.
    pub(super) fn lingering(&self, catalog: &Catalog) -> impl Iterator<Item = (&WatchKey, &Watch)> {
        self.watches.iter().filter(|(key, _)| {
            let mut objects = self.store.entries(&key.kind, &key.namespace);
            catalog.is_namespaced(&key.kind).is_none() && objects.next().is_some()
        })
    }

    pub(super) fn is_listing(&self) -> bool {
        self.watches.values().any(Watch::is_listing)
    }

    pub(super) fn enqueue(&mut self, key: &WatchKey) {
        let priority = if self.watches.get(key).is_some_and(|watch| watch.is_needed) {
            Priority::Needed
        } else if key.namespace.is_empty() || self.used_namespaces.contains(&key.namespace) {
            Priority::UsedNamespace
        } else {
            Priority::Other
        };
        self.queue.push(key, priority);
    }

    pub(super) fn set_state(&mut self, key: &WatchKey, state: WatchState, now: Instant) {
        use WatchState::{Current, Failed, Listing, Reconnecting, Skipped};
        let Some(watch) = self.watches.get_mut(key) else {
            return;
        };
        let before = std::mem::replace(&mut watch.state, state);
        let has_ended = matches!(watch.state, Current | Skipped);
        let was_awaited = has_ended && std::mem::take(&mut watch.is_awaited);
        let is_news = match (&before, &watch.state) {
            (Failed { .. }, Failed { .. }) => false,
            (Failed { .. }, _) | (_, Failed { .. }) | (Skipped, Current) => true,
            // A short list has only made its readers wait.
            (Listing { since }, _) => now >= *since + LIST_STALL,
            (Current | Reconnecting { .. } | Skipped, _) => false,
        };
        if was_awaited || (is_news && watch.is_needed) {
            self.tell_availability();
        } else {
            self.owes_availability |= is_news && self.synced_at.is_some();
        }
        self.end_lists(now);
    }

    /// Does what waits for the last list to end, if it has.
    pub(super) fn end_lists(&mut self, now: Instant) {
        if !(self.is_relisting || self.owes_availability) || self.is_listing() {
            return;
        }
        if self.owes_availability && self.queue.waiting() == 0 {
            self.owes_availability = false;
            self.tell_availability();
        }
        if std::mem::take(&mut self.is_relisting) {
            self.synced_at = Some(now);
        }
    }

    fn tell_availability(&mut self) {
        if self.synced_at.is_some() {
            self.effects.push(Effect::Tell(Change::Availability));
        }
    }

    /// Stores an entry as the server's latest word on its object.
    pub(super) fn put(&mut self, entry: Arc<Entry>) -> Replacement {
        if entry.postponed().is_some() {
            let kind = entry.node.gvk().group_kind();
            let budget = self.budgets.entry(kind.clone()).or_default();
            if !std::mem::replace(&mut budget.is_catching_up, true) {
                self.effects.push(Effect::RunScripts(kind));
            }
        }
        (self.store.insert(entry.clone()), Some(entry))
    }

    /// Makes a watch hold exactly these entries.
    pub(super) fn replace(&mut self, key: &WatchKey, entries: Vec<Arc<Entry>>) {
        let mut known = self.store.entries(&key.kind, &key.namespace).peekable();
        let mut gone = Vec::new();
        if known.peek().is_some() {
            let listed: HashSet<_> = entries
                .iter()
                .map(|entry| (entry.node.namespace(), entry.node.name()))
                .collect();
            let missing = known
                .filter(|entry| !listed.contains(&(entry.node.namespace(), entry.node.name())));
            gone.extend(missing.map(|entry| entry.node.key()));
        } else {
            drop(known);
        }
        let mut replacements: Vec<_> = gone
            .iter()
            .map(|key| (self.store.remove(key), None))
            .collect();
        replacements.extend(entries.into_iter().map(|entry| self.put(entry)));
        self.mismatches.retain(|object, _| !key.covers(object));
        self.tell(&replacements);
    }

    /// Tells the Applications that these replacements, already made, concern.
    pub(super) fn tell(&mut self, replacements: &[Replacement]) {
        if self.synced_at.is_some() {
            let mut changes = Vec::new();
            for replacement in replacements {
                classify(&self.store, replacement, &mut changes);
            }
            self.effects.extend(changes.into_iter().map(Effect::Tell));
        }
    }
}
