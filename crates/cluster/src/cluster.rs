//! The handle on one cluster.

use std::sync::Arc;
use std::time::Instant;

use tiphys_argocd::ClusterSecret;
use tiphys_client::{
    Catalog, Connection, ConnectionConfig, Error, Limits, Observer, ResolveError, Resource,
};
use tiphys_diff::Schema;
use tiphys_object::{Gvk, ObjectKey, Str};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::cache::{Cache, CacheRules, Info, Keep, LiveError, LiveObjects, Progress, Store};
use crate::live::{Shared, Sink, supervise};
use crate::writer::ClusterWriter;

/// What a [`LiveCluster`] starts with, besides its Secret.
#[derive(Clone)]
pub struct Setup {
    pub limits: Limits,
    pub observer: Option<Observer>,
    pub rules: Arc<CacheRules>,
    pub keep: Keep,
    pub sink: Sink,
}

/// One cluster, watched. Dropping it ends its watches.
pub struct LiveCluster {
    shared: Arc<Shared>,
    ended: CancellationToken,
    _supervisor: AbortOnDropHandle<()>,
}

impl LiveCluster {
    /// Starts in the background, on the current runtime. Whatever is wrong with the Secret or the
    /// cluster shows as an [`Outage`](crate::Outage).
    pub fn start(secret: &ClusterSecret, setup: Setup) -> Self {
        let mut connection =
            Connection::lenient(ConnectionConfig::for_secret(secret), setup.limits);
        if let Some(observer) = setup.observer {
            connection = connection.observed(observer);
        }
        let (now, wall) = (Instant::now(), jiff::Timestamp::now());
        let cache = Cache::new(secret.clone(), setup.rules, setup.keep, now, wall);
        let (shared, effects) = Shared::new(connection, cache, setup.sink);
        let (supervisor, ended) = (supervise(shared.clone(), effects), CancellationToken::new());
        let on_end = ended.clone().drop_guard();
        let supervisor = tokio::spawn(async move {
            let _on_end = on_end;
            supervisor.await;
        });
        Self {
            shared,
            ended,
            _supervisor: AbortOnDropHandle::new(supervisor),
        }
    }

    /// Returns if one of the cache's tasks has died. The cache is then frozen, and must not be used.
    pub async fn failed(&self) {
        self.ended.cancelled().await;
    }

    /// Follows an edit of the Secret. New credentials resume the watches where they were, and a
    /// change of `namespaces` starts and ends only those namespaces' watches.
    ///
    /// Returns false, having done nothing, if the Secret now names another server.
    #[must_use]
    pub fn set_secret(&self, secret: &ClusterSecret) -> bool {
        if self.shared.read().secret() == secret {
            return true;
        }
        self.shared.update(|cache, now| {
            if secret.server != cache.secret().server {
                return false;
            }
            if secret.config != cache.secret().config {
                (self.shared.connection).reconfigure(ConnectionConfig::for_secret(secret));
            }
            cache.set_secret(secret, now);
            true
        })
    }

    /// Follows an edit of the settings. Only the kinds that it affects are listed again.
    pub fn set_rules(&self, rules: Arc<CacheRules>) {
        if !Arc::ptr_eq(&rules, &self.shared.read().reader().rules) {
            self.shared.update(|cache, now| cache.set_rules(rules, now));
        }
    }

    /// Follows a move of slices: frees the bodies that are no longer needed and lists those that
    /// now are. [`Self::settled`] tells when they have come.
    pub fn set_keep(&self, keep: Keep) {
        self.shared.update(|cache, now| cache.set_keep(keep, now));
    }

    /// Waits for the first lists, unless they stall or are so many that each Application had better
    /// wait for its own. After that it returns at once. It fails for as long as the cluster is down.
    pub async fn ready(&self) -> Result<Arc<Catalog>, LiveError> {
        Ok(self.shared.wait(Cache::ready).await?)
    }

    /// How far the lists are, for those who find the cluster not ready.
    pub fn progress(&self) -> Progress {
        self.shared.read().progress()
    }

    /// Waits until no list is under way, or waiting has become pointless.
    pub async fn settled(&self) {
        self.shared.wait(|cache, now| cache.settled(now)).await;
    }

    /// One consistent view of an Application's objects, which includes every write that this
    /// cluster's writers have finished. Each target is a key and the version it is written in.
    /// The kinds of those and of `last_seen`, which its status lists, have to be readable.
    pub async fn live_objects(
        &self,
        instance: &str,
        targets: &[(ObjectKey, Str)],
        last_seen: &[ObjectKey],
    ) -> Result<LiveObjects, LiveError> {
        self.shared.live_objects(instance, targets, last_seen).await
    }

    /// For a hard refresh: looks an Application's objects up on the server. Wherever the cache
    /// differs, [`Self::live_objects`] then reads the server.
    pub async fn verify(
        &self,
        instance: &str,
        targets: &[(ObjectKey, Str)],
    ) -> Result<(), LiveError> {
        let samples = self.shared.read().sample_application(instance, targets);
        Ok(self.shared.verify(samples).await?)
    }

    /// Whether any object here is tracked by this Application, whoever serves it.
    pub fn has_objects_of(&self, instance: &str) -> bool {
        self.shared
            .read()
            .store()
            .tracked_by(instance)
            .next()
            .is_some()
    }

    /// Whether [`Self::live_objects`] omits a tracked object at this key however long one waits:
    /// it is not watched, or it has an owner.
    pub fn leaves_out(&self, key: &ObjectKey) -> bool {
        self.shared.read().leaves_out(key)
    }

    /// The APIs that a render with `catalog` is not told of although the cluster has them: groups
    /// that have never answered, and kinds that still have objects. Sorted.
    pub fn missing_apis(&self, catalog: &Catalog) -> Vec<String> {
        self.shared.read().missing_apis(catalog)
    }

    /// Runs `read` on the objects as last known. The watches wait meanwhile.
    pub fn with_graph<T>(&self, read: impl FnOnce(&Store) -> T) -> T {
        read(self.shared.read().store())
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
        self.shared.update_quietly(Cache::info)
    }
}

/// A writer may outlive this handle, and must not keep the objects in memory.
impl Drop for LiveCluster {
    fn drop(&mut self) {
        self.shared.update_quietly(|cache, _| cache.stop());
    }
}
