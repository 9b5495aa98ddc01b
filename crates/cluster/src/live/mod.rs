//! The live cache of one cluster.
//!
//! Every kind has its own watch and fails alone. The cache keeps a small record of every object,
//! and the body only of those that this replica's Applications compare.

mod activity;
mod change;
mod entry;
mod excerpt;
mod follow;
mod lookup;
mod schemas;
mod state;
mod store;
mod supervise;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use parking_lot::{Mutex, RwLock};
use tiphys_argocd::ClusterSecret;
use tiphys_client::{
    Catalog, Connection, ConnectionConfig, Error, Limits, Observer, ResolveError, Resource,
};
use tiphys_diff::Schema;
use tiphys_object::{GroupKind, Gvk, Object, ObjectKey, Str};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use self::activity::Activity;
pub use self::change::Change;
use self::entry::Reader;
pub use self::entry::{CacheRules, LiveObject};
pub use self::lookup::{LiveError, LiveObjects};
use self::schemas::SchemaCache;
pub use self::state::{Outage, Unlisted};
use self::state::{Span, Standing, State, Written};
pub use self::store::Store;
use crate::ClusterWriter;

/// When no list has moved for this long, the kinds that are left stop being waited for.
const LIST_STALL: Duration = Duration::from_secs(10);

/// Whether this replica holds, or is about to hold, the Application with this instance name.
pub type Keep = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// Told of every change. It is called by the watches, so it must not block.
pub type Sink = Arc<dyn Fn(Change) + Send + Sync>;

/// What a [`LiveCluster`] starts with, besides its Secret.
#[derive(Clone)]
pub struct Setup {
    pub limits: Limits,
    pub observer: Option<Observer>,
    pub rules: Arc<CacheRules>,
    pub keep: Keep,
    pub sink: Sink,
}

/// The state of a cache, for Redis, metrics and placement.
#[derive(Clone, Debug)]
pub struct Info {
    /// `None` until the cluster has answered once.
    pub catalog: Option<Arc<Catalog>>,
    pub outage: Option<Outage>,
    /// When everything was last listed.
    pub synced_at: Option<jiff::Timestamp>,
    pub objects: usize,
    /// The kinds watched.
    pub kinds: usize,
    /// An estimate of the cache's memory.
    pub bytes: usize,
    /// Watch events since the start, of the kinds that are still watched.
    pub events: u64,
    pub events_by_kind: Vec<(GroupKind, u64)>,
    pub unlisted: Vec<Unlisted>,
    /// Up to ten objects that change once a second or more, with their changes a second.
    pub busiest: Vec<(ObjectKey, f64)>,
}

/// One cluster, watched. Dropping it ends its watches.
pub struct LiveCluster {
    shared: Arc<Shared>,
    _supervisor: AbortOnDropHandle<()>,
}

pub(crate) struct Shared {
    connection: Connection,
    runtime: tokio::runtime::Handle,
    reader: ArcSwap<Reader>,
    sink: Sink,
    state: RwLock<State>,
    /// Woken after every change to the state.
    changed: Notify,
    /// Asks for a discovery, which doubles as the probe of the cluster.
    rediscover: Notify,
    /// Cuts the probe's back-off short.
    reconfigured: Notify,
    discovering: tokio::sync::Mutex<()>,
    list_progress: Mutex<Instant>,
    activity: Mutex<Activity>,
    schemas: SchemaCache,
}

impl LiveCluster {
    /// Starts in the background, on the current runtime. Whatever is wrong with the Secret or the
    /// cluster shows as an [`Outage`].
    pub fn start(secret: &ClusterSecret, setup: Setup) -> Self {
        let mut connection =
            Connection::lenient(ConnectionConfig::for_secret(secret), setup.limits);
        if let Some(observer) = setup.observer {
            connection = connection.observed(observer);
        }
        let shared = Arc::new(Shared {
            connection,
            runtime: tokio::runtime::Handle::current(),
            reader: ArcSwap::from_pointee(Reader {
                rules: setup.rules,
                keep: setup.keep,
                nodes: Arc::default(),
            }),
            sink: setup.sink,
            state: RwLock::new(State::new(secret.clone())),
            changed: Notify::new(),
            rediscover: Notify::new(),
            reconfigured: Notify::new(),
            discovering: tokio::sync::Mutex::default(),
            list_progress: Mutex::new(Instant::now()),
            activity: Mutex::new(Activity::new(Instant::now())),
            schemas: SchemaCache::default(),
        });
        Self {
            _supervisor: AbortOnDropHandle::new(tokio::spawn(supervise::supervise(shared.clone()))),
            shared,
        }
    }

    /// Follows an edit of the Secret. New credentials resume the watches where they were, and a
    /// change of `namespaces` starts and ends only those namespaces' watches.
    ///
    /// Returns false, having done nothing, if the Secret now names another server.
    #[must_use]
    pub fn set_secret(&self, secret: &ClusterSecret) -> bool {
        let shared = &self.shared;
        if shared.state.read().secret == *secret {
            return true;
        }
        shared.update(|state| {
            if secret.server != state.secret.server {
                return false;
            }
            let before = std::mem::replace(&mut state.secret, secret.clone());
            if secret.config != before.config {
                shared
                    .connection
                    .reconfigure(ConnectionConfig::for_secret(secret));
                state
                    .watches
                    .values()
                    .for_each(|watch| watch.retry.notify_waiters());
                shared.reconfigured.notify_one();
                shared.rediscover.notify_one();
            }
            if (&secret.namespaces, secret.cluster_resources)
                != (&before.namespaces, before.cluster_resources)
            {
                shared.reconcile(state);
                state.changes.push(Change::Availability);
            }
            // Another authority may mean another cluster at the same address.
            if secret.config.tls.ca_data != before.config.tls.ca_data
                || secret.refresh_requested_at() > before.refresh_requested_at()
            {
                shared.rebuild(state);
                shared.rediscover.notify_one();
            }
            true
        })
    }

    /// Follows an edit of the settings. Only the kinds that it affects are listed again.
    pub fn set_rules(&self, rules: Arc<CacheRules>) {
        let shared = &self.shared;
        if Arc::ptr_eq(&rules, &shared.reader.load().rules) {
            return;
        }
        shared.update(|state| {
            let before = shared.reader.load_full();
            shared.reader.store(Arc::new(Reader {
                rules: rules.clone(),
                ..Reader::clone(&before)
            }));
            let outdated = rules.outdates(&before.rules);
            let rbac_changed = rules.settings.respect_rbac != before.rules.settings.respect_rbac;
            shared.relist(state, |span, watch| {
                outdated(&span.kind)
                    || (rbac_changed && !matches!(watch.standing, Standing::Current))
            });
            shared.reconcile(state);
        });
    }

    /// Follows a move of slices: frees the bodies that are no longer needed and lists those that
    /// now are. [`Self::settled`] tells when they have come.
    pub fn set_keep(&self, keep: Keep) {
        let shared = &self.shared;
        shared.update(|state| {
            let reader = Arc::new(Reader {
                keep,
                ..Reader::clone(&shared.reader.load())
            });
            shared.reader.store(reader.clone());
            let (mut freed, mut missing) = (Vec::new(), HashMap::<Span, usize>::new());
            for entry in state.store.tracked() {
                if reader.misses_body(entry) {
                    if let Some((span, _)) = state.watch_over(&entry.node.key()) {
                        *missing.entry(span.clone()).or_default() += 1;
                    }
                } else if entry.has_body()
                    && !entry
                        .node
                        .instance()
                        .is_some_and(|instance| (reader.keep)(instance))
                {
                    freed.push(entry.without_body());
                }
            }
            for entry in freed {
                state.store.insert(Arc::new(entry));
            }
            shared.relist(state, |span, watch| {
                let missing = missing.get(span).copied().unwrap_or_default();
                matches!(watch.standing, Standing::Current) && missing > follow::FEW_BODIES
            });
        });
    }

    /// Waits for the first lists to complete or fail, and after that returns at once. It fails at
    /// once for as long as the cluster is down.
    pub async fn ready(&self) -> Result<Arc<Catalog>, LiveError> {
        self.shared.ready().await
    }

    /// Waits until no list is under way, or waiting has become pointless.
    pub async fn settled(&self) {
        self.shared.until_lists(|state| !state.is_listing()).await;
    }

    /// One consistent view of an Application's objects, which includes every write that this
    /// cluster's writers have finished. Each target is a key and the version it is written in.
    pub async fn live_objects(
        &self,
        instance: &str,
        targets: &[(ObjectKey, Str)],
    ) -> Result<LiveObjects, LiveError> {
        self.shared.live_objects(instance, targets).await
    }

    /// Whether [`Self::live_objects`] omits a tracked object at this key however long one waits:
    /// it is not watched, or it has an owner.
    pub fn leaves_out(&self, key: &ObjectKey) -> bool {
        let state = self.shared.state.read();
        !state.is_watched(key)
            || (state.store.entry(key))
                .is_some_and(|entry| !self.shared.is_ownerless(&state, &entry.node))
    }

    /// An API that the cluster has although `catalog` lacks it: a group that has never answered, or
    /// a kind that still has objects.
    pub fn missing_from(&self, catalog: &Catalog) -> Option<String> {
        let (state, reader) = (self.shared.state.read(), self.shared.reader.load());
        let filter = &reader.rules.settings.filter;
        let groups = catalog.undiscovered().map(|(group, ..)| group);
        let groups = groups.filter(|group| !filter.excludes_group(group, &state.secret.server));
        let kinds = state.lingering(catalog).map(|(span, _)| span);
        (groups
            .map(Str::to_string)
            .chain(kinds.map(|span| span.kind.to_string())))
        .min()
    }

    /// Runs `read` on the objects as last known. The watches wait meanwhile.
    pub fn with_graph<T>(&self, read: impl FnOnce(&Store) -> T) -> T {
        read(&self.shared.state.read().store)
    }

    /// Where a kind is served. The server is asked again before the answer is no.
    pub async fn resolve(&self, gvk: &Gvk) -> Result<Resource, ResolveError> {
        self.shared.resolve(gvk).await
    }

    /// A kind's schema, or `None` if the server publishes none.
    pub async fn schema(&self, gvk: &Gvk) -> Result<Option<Schema>, Error> {
        self.shared.check_available()?;
        self.shared.schemas.get(&self.shared.connection, gvk).await
    }

    /// For reads that must not come from the cache, and for dry runs.
    pub fn connection(&self) -> &Connection {
        &self.shared.connection
    }

    /// A writer that acts as the Secret's user, or as one that it may impersonate.
    pub fn writer(&self, impersonate: Option<&str>, observer: Option<Observer>) -> ClusterWriter {
        let connection = self.shared.connection.impersonating(impersonate);
        let connection = observer.map_or_else(
            || connection.clone(),
            |observer| connection.observed(observer),
        );
        ClusterWriter::new(self.shared.clone(), connection)
    }

    pub fn info(&self) -> Info {
        let busiest = self.shared.activity.lock().busiest(Instant::now());
        let state = self.shared.state.read();
        let mut events = BTreeMap::<GroupKind, u64>::new();
        for (span, watch) in state
            .watches
            .iter()
            .filter(|(_, watch)| !matches!(watch.standing, Standing::Dropped))
        {
            *events.entry(span.kind.clone()).or_default() += watch.events;
        }
        Info {
            catalog: state.catalog.clone(),
            outage: state.outage.clone(),
            synced_at: state.synced_at,
            objects: state.store.objects(),
            kinds: events.len(),
            bytes: state.store.bytes(),
            events: events.values().sum(),
            events_by_kind: events.into_iter().filter(|(_, count)| *count > 0).collect(),
            unlisted: self.shared.unlisted(&state),
            busiest,
        }
    }
}

/// The watches hold the state that holds them, and a writer may outlive this handle.
impl Drop for LiveCluster {
    fn drop(&mut self) {
        let mut state = self.shared.state.write();
        state.stopped = true;
        state.watches.clear();
        state.store = Store::default();
    }
}

impl Shared {
    pub async fn resolve(self: &Arc<Self>, gvk: &Gvk) -> Result<Resource, ResolveError> {
        let known = self
            .state
            .read()
            .catalog
            .as_ref()
            .map(|catalog| catalog.resolve(gvk));
        match known {
            Some(Ok(resource)) => Ok(resource),
            _ => self.discover(Instant::now()).await?.resolve(gvk),
        }
    }

    /// Fails while the cluster is down, so that nobody but its probe waits for it.
    pub fn check_available(&self) -> Result<(), Error> {
        self.state
            .read()
            .outage
            .as_ref()
            .map_or(Ok(()), |outage| Err(outage.cause.clone()))
    }

    /// What is at a key, if the cache is sure: an object at this version, or nothing.
    pub fn peek(&self, key: &ObjectKey, version: &str) -> Option<Option<Object>> {
        let state = self.state.read();
        state.watch_over(key).filter(|(_, watch)| {
            matches!(watch.standing, Standing::Current) && watch.unseen.is_empty()
        })?;
        match state.store.entry(key) {
            Some(entry) => entry.at_version(version).map(|object| Some(object.body)),
            None => Some(None),
        }
    }

    /// Notes that we wrote this version of an object.
    pub fn wrote(&self, key: &ObjectKey, version: &str) {
        if let Ok(version) = version.parse() {
            self.state.write().expect(key, Written::Version(version));
        }
    }

    /// Notes that we deleted this version of an object.
    pub fn deleted(&self, key: &ObjectKey, version: &str) {
        self.state.write().expect(
            key,
            Written::Deleted {
                key: key.clone(),
                version: version.into(),
            },
        );
    }

    async fn ready(&self) -> Result<Arc<Catalog>, LiveError> {
        self.until_lists(|state| state.synced_at.is_some()).await;
        let outcome = self.until(|state| {
            state
                .outage
                .clone()
                .map(Err)
                .or_else(|| state.catalog.clone().map(Ok))
        });
        Ok(outcome.await?)
    }

    /// Waits until `done`, or the cluster is down, or its lists have stalled.
    async fn until_lists(&self, done: impl Fn(&State) -> bool) {
        self.until(|state| (state.outage.is_some() || state.catalog.is_some()).then_some(()))
            .await;
        loop {
            let finished =
                self.until(|state| (state.outage.is_some() || done(state)).then_some(()));
            if tokio::time::timeout_at(self.lists_stall_at().into(), finished)
                .await
                .is_ok()
            {
                return;
            }
            if self.lists_stall_at() <= Instant::now() {
                return self
                    .update(|state| _ = state.synced_at.get_or_insert_with(jiff::Timestamp::now));
            }
        }
    }

    async fn until<T>(&self, condition: impl Fn(&State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            let outcome = condition(&self.state.read());
            match outcome {
                Some(value) => return value,
                None => changed.await,
            }
        }
    }

    /// Changes the state, and then tells whoever it concerns.
    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let (outcome, changes) = {
            let mut state = self.state.write();
            (change(&mut state), std::mem::take(&mut state.changes))
        };
        self.changed.notify_waiters();
        for change in changes {
            (self.sink)(change);
        }
        outcome
    }

    fn note_progress(&self) {
        *self.list_progress.lock() = Instant::now();
    }

    fn lists_stall_at(&self) -> Instant {
        *self.list_progress.lock() + LIST_STALL
    }
}
