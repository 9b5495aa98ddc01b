//! The live caches that this replica runs: one for each cluster Secret in use.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tiphys_argocd::ClusterSecret;
use tiphys_client::Limits;
use tiphys_cluster::{Change, Keep, LiveCluster, Setup};
use tokio_util::task::AbortOnDropHandle;

use crate::hub::Definitions;
use crate::world::Listener;

pub struct Caches {
    limits: Limits,
    definitions: Arc<ArcSwap<Definitions>>,
    listener: Arc<dyn Listener>,
    /// By [`ClusterSecret::id`], because two Secrets may give different access to one URL.
    open: Mutex<HashMap<String, Cache>>,
}

struct Cache {
    live: Arc<LiveCluster>,
    opened_at: Instant,
    _announcer: AbortOnDropHandle<()>,
}

impl Caches {
    pub(crate) fn new(
        limits: Limits,
        definitions: Arc<ArcSwap<Definitions>>,
        listener: Arc<dyn Listener>,
    ) -> Self {
        Self {
            limits,
            definitions,
            listener,
            open: Mutex::default(),
        }
    }

    pub fn get(&self, cluster: &ClusterSecret) -> Option<Arc<LiveCluster>> {
        self.open
            .lock()
            .get(&cluster.id)
            .map(|cache| cache.live.clone())
    }

    /// When the cluster's cache was started.
    pub(crate) fn opened_at(&self, cluster: &ClusterSecret) -> Option<Instant> {
        self.open
            .lock()
            .get(&cluster.id)
            .map(|cache| cache.opened_at)
    }

    /// The cluster's cache, brought up to date with its Secret and the settings, or a new one.
    pub fn open(&self, cluster: &ClusterSecret) -> Arc<LiveCluster> {
        let mut open = self.open.lock();
        // Read under the lock, so that a caller with an older snapshot cannot turn a cache back.
        let definitions = self.definitions.load();
        let rules = definitions.compiled.cache_rules.clone();
        let latest = definitions
            .clusters
            .by_id(&cluster.id)
            .filter(|latest| latest.server == cluster.server);
        if let Some(cache) = open.get(&cluster.id)
            && let Some(latest) = latest
            && cache.live.set_secret(latest)
        {
            cache.live.set_rules(rules);
            return cache.live.clone();
        }

        let (id, listener) = (cluster.id.clone(), self.listener.clone());
        let sink = Arc::new(move |change: Change| listener.cluster_changed(&id, change));
        let setup = Setup {
            limits: self.limits,
            observer: None,
            rules,
            keep: self.keep(),
            sink: sink.clone(),
        };
        let live = Arc::new(LiveCluster::start(
            latest.map_or(cluster, Arc::as_ref),
            setup,
        ));
        if latest.is_some() {
            let starting = live.clone();
            let announcer = tokio::spawn(async move {
                let _ = starting.ready().await;
                sink(Change::Availability);
            });
            let cache = Cache {
                live: live.clone(),
                opened_at: Instant::now(),
                _announcer: AbortOnDropHandle::new(announcer),
            };
            open.insert(cluster.id.clone(), cache);
        }
        live
    }

    /// Ends the watches of every other cluster.
    pub fn retain(&self, is_wanted: impl Fn(&str) -> bool) {
        self.open.lock().retain(|id, _| is_wanted(id));
    }

    /// Call this when the answers of [`Listener::keeps_bodies_of`] have changed for a cluster.
    pub(crate) fn review_bodies(&self, live: &LiveCluster) {
        live.set_keep(self.keep());
    }

    fn keep(&self) -> Keep {
        let listener = self.listener.clone();
        Arc::new(move |instance| listener.keeps_bodies_of(instance))
    }
}
