//! Opens and closes the live caches, so that they match what this replica serves.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use parking_lot::Mutex;
use tiphys_cluster::{CacheRules, Change, Keep};
use tiphys_diff::UpdateFilter;
use tiphys_ownership::{Destination, Slice};
use tiphys_reconcile::app::AppKey;
use tiphys_reconcile::assign::{Assignments, CacheNeed};
use tiphys_reconcile::definitions::{Compiled, problem_in_settings};
use tiphys_reconcile::next::Level;
use tiphys_reconcile::schedule::ClusterChanges;
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::error::Died;
use crate::outside::{Cluster, Sources};

/// Comparisons and steps of one cluster that run users' scripts at once.
const SCRIPT_THREADS: usize = 2;

/// By [`ClusterSecret::id`](tiphys_argocd::ClusterSecret::id).
pub(crate) type OpenCaches<C> = BTreeMap<String, Arc<Cache<C>>>;

pub(crate) struct Caches<C> {
    namespace: String,
    rules: Option<(Arc<Compiled>, Arc<CacheRules>)>,
    open: BTreeMap<String, Open<C>>,
    /// Holds a cluster's id at most once, so it is as bounded as they are.
    changed: UnboundedSender<String>,
}

/// One cluster, as reconciliations use it. It shares no lock with any other.
pub(crate) struct Cache<C> {
    pub cluster: C,
    pub opened_at: Instant,
    pub script_turns: Semaphore,
    /// Cancelled when the replica no longer needs it.
    pub closed: CancellationToken,
    mailbox: Arc<Mailbox>,
}

struct Open<C> {
    cache: Arc<Cache<C>>,
    slices: Vec<(Destination, Slice)>,
    _closer: DropGuard,
}

/// Where a cache's watches leave what has changed, until the main loop takes it.
struct Mailbox {
    id: String,
    namespace: String,
    interest: ArcSwap<Interest>,
    changes: Mutex<ClusterChanges>,
    changed: UnboundedSender<String>,
}

struct Interest {
    applications: HashSet<AppKey>,
    orphans: bool,
}

impl<C: Cluster> Caches<C> {
    /// The receiver gives the id of each cluster that has changes to take.
    pub fn new(namespace: &str) -> (Self, UnboundedReceiver<String>) {
        let (changed, receiver) = unbounded();
        let this = Self {
            namespace: namespace.to_owned(),
            rules: None,
            open: BTreeMap::new(),
            changed,
        };
        (this, receiver)
    }

    /// Returns the caches that it has started.
    pub fn follow(
        &mut self,
        sources: &impl Sources<Cluster = C>,
        assignments: &Assignments,
    ) -> Vec<Arc<Cache<C>>> {
        let definitions = &assignments.definitions;
        self.open
            .retain(|id, _| assignments.caches.contains_key(id));
        if definitions.settings_problem.is_some() {
            return Vec::new();
        }
        let rules = self.rules_under(&definitions.compiled);
        let orphans = definitions.projects.iter().any(|it| it.orphans().is_some());
        let mut started = Vec::new();
        for (id, need) in &assignments.caches {
            let interest = Interest {
                applications: need.applications.clone(),
                orphans,
            };
            let open = self.open.get_mut(id);
            match open.filter(|open| open.cache.cluster.set_secret(&need.cluster)) {
                Some(Open { cache, slices, .. }) => {
                    cache.mailbox.interest.store(interest.into());
                    cache.cluster.set_rules(rules.clone());
                    if *slices != need.slices {
                        slices.clone_from(&need.slices);
                        cache.cluster.set_keep(cache.mailbox.keep());
                    }
                }
                None => started.push(self.start(sources, need, interest, rules.clone())),
            }
        }
        started
    }

    pub fn get(&self, id: &str) -> Option<&Arc<Cache<C>>> {
        self.open.get(id).map(|open| &open.cache)
    }

    pub fn all(&self) -> OpenCaches<C> {
        (self
            .open
            .iter()
            .map(|(id, open)| (id.clone(), open.cache.clone())))
        .collect()
    }

    pub fn take_changes(&self, id: &str) -> ClusterChanges {
        let take = |cache: &Arc<Cache<C>>| std::mem::take(&mut *cache.mailbox.changes.lock());
        self.get(id).map(take).unwrap_or_default()
    }

    fn start(
        &mut self,
        sources: &impl Sources<Cluster = C>,
        need: &CacheNeed,
        interest: Interest,
        rules: Arc<CacheRules>,
    ) -> Arc<Cache<C>> {
        let mailbox = Arc::new(Mailbox {
            id: need.cluster.id.clone(),
            namespace: self.namespace.clone(),
            interest: ArcSwap::from_pointee(interest),
            changes: Mutex::default(),
            changed: self.changed.clone(),
        });
        let told = mailbox.clone();
        let sink = Arc::new(move |change| told.post(change));
        let cache = Arc::new(Cache {
            cluster: sources.open(&need.cluster, rules, mailbox.keep(), sink),
            opened_at: sources.now().instant,
            script_turns: Semaphore::new(SCRIPT_THREADS),
            closed: CancellationToken::new(),
            mailbox,
        });
        let open = Open {
            cache: cache.clone(),
            slices: need.slices.clone(),
            _closer: cache.closed.clone().drop_guard(),
        };
        self.open.insert(need.cluster.id.clone(), open);
        cache
    }

    fn rules_under(&mut self, compiled: &Arc<Compiled>) -> Arc<CacheRules> {
        self.rules.take_if(|(of, _)| !Arc::ptr_eq(of, compiled));
        let (_, rules) = self.rules.get_or_insert_with(|| {
            let updates = UpdateFilter::new(&compiled.settings, compiled.jq_timeout);
            for problem in updates.problems() {
                tracing::warn!("{}", problem_in_settings(problem.clone()));
            }
            let (settings, assessor) = (compiled.settings.clone(), compiled.assessor.clone());
            (
                compiled.clone(),
                Arc::new(CacheRules::new(settings, assessor, updates)),
            )
        });
        rules.clone()
    }
}

impl<C: Cluster> Cache<C> {
    /// Tells the cluster's Applications when its first lists have ended or failed, and then returns
    /// when the cache is closed or has died.
    pub async fn attend(&self) -> Result<(), Died> {
        let announce = async {
            let _ = self.cluster.ready().await;
            self.mailbox.post(Change::Availability);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = self.closed.cancelled() => Ok(()),
            () = self.cluster.failed() => Err(Died::Cache),
            never = announce => never,
        }
    }
}

impl Mailbox {
    fn keep(self: &Arc<Self>) -> Keep {
        let this = self.clone();
        Arc::new(move |instance| this.wanted(instance).is_some())
    }

    fn wanted(&self, instance: &str) -> Option<AppKey> {
        let key = AppKey::of_instance(instance, &self.namespace);
        self.interest
            .load()
            .applications
            .contains(&key)
            .then_some(key)
    }

    fn post(&self, change: Change) {
        let mut changes = self.changes.lock();
        let was_empty = changes.is_empty();
        let mut note = |instance: &str, object, level| {
            if let Some(app) = self.wanted(instance) {
                changes.note_object(app, object, level);
            }
        };
        match &change {
            Change::Root { instance, key } => note(instance, key, Level::Live),
            Change::Descendant { instance, key } => note(instance, key, Level::Tree),
            Change::Orphan { key } if self.interest.load().orphans => changes.note_orphan(key),
            Change::Orphan { .. } => {}
            Change::Availability => changes.note_availability(),
        }
        if was_empty && !changes.is_empty() {
            // The shadow listens to none.
            let _ = self.changed.unbounded_send(self.id.clone());
        }
    }
}
