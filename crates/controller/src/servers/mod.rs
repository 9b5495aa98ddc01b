//! The real hub, repo-server, Redis and clusters behind [`Sources`] and [`Outside`].

mod cluster;
mod requests;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{BoxStream, unfold};
use jiff::Timestamp;
use serde_json::Value;
use tiphys_argocd::{ClusterSecret, Rendered};
use tiphys_client::{
    Collection, Connection, ConnectionConfig, Error, Heard, HubWriter, Limits, ObjectPath,
    Resource, Unpermitted, watch_reading,
};
use tiphys_cluster::{CacheRules, Keep, LiveCluster, Setup, Sink};
use tiphys_object::{Digest, Str};
use tiphys_ownership::{NotOwner, Permit};
use tiphys_reconcile::Now;
use tiphys_reconcile::compare::Failure;
use tiphys_reconcile::refresh::Published;
use tiphys_services::{
    CommitServerConfig, Json, Presence, Redis, RedisConfig, RedisError, Render, RepoServer,
    RepoServerConfig, Written,
};
use tiphys_tree::{ClusterInfo, Tree};

use crate::error::StartError;
use crate::metrics::{Metrics, MetricsOptions};
use crate::outside::{Outside, Sources};

/// A render with no time-out, or a longer one, counts as a stall after this long.
const LONGEST_RENDER: Duration = Duration::from_secs(6 * 3600);

/// How to reach everything outside the process.
pub struct Edges {
    pub hub: ConnectionConfig,
    /// For each destination cluster.
    pub clusters: Limits,
    pub repo_server: RepoServerConfig,
    pub commit_server: CommitServerConfig,
    pub redis: RedisConfig,
    pub fleet: tiphys_fleet::Config,
    pub metrics: MetricsOptions,
}

/// `W` is [`Writers`] for a controller. The shadow has none, and so no way to write.
pub(crate) struct Servers<W> {
    hub: Connection,
    repo_server: RepoServer,
    render_timeout: Duration,
    cluster_limits: Limits,
    metrics: Option<Arc<Metrics>>,
    writers: W,
}

pub(crate) struct Writers {
    hub: HubWriter,
    /// On a connection of its own, so that Events use none of the status writes' rate.
    events: HubWriter,
    redis: Redis,
    /// The most items in one part of a tree. Zero leaves trees whole.
    tree_part_size: usize,
}

#[derive(Default)]
pub(crate) struct InRedis {
    written: Written,
    /// Of what the managed resources were last written from.
    resources: Digest,
}

impl Servers<()> {
    pub fn read_only(edges: &Edges) -> Result<Self, StartError> {
        Ok(Self {
            hub: Connection::new(&edges.hub)?,
            repo_server: RepoServer::new(edges.repo_server.clone())?,
            render_timeout: edges.repo_server.timeout,
            cluster_limits: edges.clusters,
            metrics: None,
            writers: (),
        })
    }

    /// Has the requests timed.
    pub fn observed(self, metrics: &Arc<Metrics>) -> Self {
        Self {
            hub: self.hub.observed(metrics.timer("hub")),
            metrics: Some(metrics.clone()),
            ..self
        }
    }

    pub fn with_writers(
        self,
        edges: &Edges,
        redis: Redis,
        tree_part_size: usize,
    ) -> Result<Servers<Writers>, StartError> {
        Ok(Servers {
            writers: Writers {
                hub: HubWriter::new(self.hub.clone()),
                events: HubWriter::new(Connection::new(&edges.hub)?),
                redis,
                tree_part_size,
            },
            hub: self.hub,
            repo_server: self.repo_server,
            render_timeout: self.render_timeout,
            cluster_limits: self.cluster_limits,
            metrics: self.metrics,
        })
    }
}

impl<W> Servers<W> {
    pub fn repo_server(&self) -> &RepoServer {
        &self.repo_server
    }
}

impl<W: Send + Sync + 'static> Sources for Servers<W> {
    type Cluster = LiveCluster;

    fn now(&self) -> Now {
        Now {
            instant: tokio::time::Instant::now().into_std(),
            wall: Timestamp::now(),
        }
    }

    fn watch<T: Send + 'static>(
        &self,
        collection: Collection,
        read: impl Fn(&Bytes) -> Option<(T, Str)> + Send + Sync + 'static,
    ) -> BoxStream<'static, Heard<T>> {
        watch_reading(&self.hub, collection, read)
    }

    async fn render(&self, render: &Render<'_>) -> Result<Rendered, Failure> {
        let began = std::time::Instant::now();
        let rendered = self.repo_server.render(render).await;
        if let Some(metrics) = &self.metrics {
            metrics.timed("repo-server", began.elapsed());
        }
        rendered.map_err(|error| Failure::Render {
            transient: error.is_transient(),
            message: error.to_string(),
        })
    }

    async fn resolve(&self, render: &Render<'_>, source: usize) -> Option<String> {
        self.repo_server.resolve(render, source).await.ok()
    }

    /// One source can take two calls, of three attempts each.
    fn render_deadline(&self) -> Duration {
        match self.render_timeout {
            Duration::ZERO => LONGEST_RENDER,
            timeout => timeout.saturating_mul(6).min(LONGEST_RENDER),
        }
    }

    fn open(
        &self,
        secret: &ClusterSecret,
        rules: Arc<CacheRules>,
        keep: Keep,
        sink: Sink,
    ) -> LiveCluster {
        let setup = Setup {
            limits: self.cluster_limits,
            observer: self.metrics.as_ref().map(|it| it.timer("cluster")),
            rules,
            keep,
            sink,
        };
        LiveCluster::start(secret, setup)
    }

    fn off_workers<T>(&self, work: impl FnOnce() -> T) -> T {
        tokio::task::block_in_place(work)
    }
}

impl Outside for Servers<Writers> {
    type InRedis = InRedis;

    async fn get(&self, path: &ObjectPath) -> Result<Option<Bytes>, Error> {
        self.hub.get(path).await
    }

    async fn list(&self, collection: &Collection) -> Result<Vec<Bytes>, Error> {
        Ok(self.hub.list(collection).await?.objects)
    }

    async fn patch(
        &self,
        permit: &Permit,
        path: &ObjectPath,
        patch: &Value,
    ) -> Result<Bytes, Error> {
        self.writers.hub.merge_patch(permit, path, patch).await
    }

    async fn mark(&self, path: &ObjectPath, patch: &Value) -> Result<(), Error> {
        let writer = Unpermitted::new(self.hub.clone());
        writer.merge_patch(path, patch).await.map(drop)
    }

    async fn create_event(
        &self,
        permit: &Permit,
        namespace: &str,
        event: &Value,
    ) -> Result<(), Error> {
        let events = Resource::events().within(namespace);
        self.writers
            .events
            .create(permit, &events, event)
            .await
            .map(drop)
    }

    async fn publish(
        &self,
        permit: &Permit,
        instance: &str,
        known: &mut InRedis,
        tree: &Tree,
        resources: &Published,
    ) -> Result<(), NotOwner> {
        let (redis, digest) = (&self.writers.redis, resources.digest());
        let parts: Vec<_> = match self.writers.tree_part_size {
            0 => vec![Json::of(tree)],
            size => tree.split(size).iter().map(Json::of).collect(),
        };
        // The managed resources are large, and are put together only if they changed or were lost.
        for with_managed in [std::mem::take(&mut known.resources) != digest, true] {
            let managed = with_managed
                .then(|| redis.compress(Json::new(resources.managed_resources(), digest)));
            let written = &mut known.written;
            let stored =
                redis.set_application(permit, instance, written, Some(&parts), managed.as_ref());
            match tolerate(stored.await)? {
                Some(Presence::Incomplete) => continue,
                Some(Presence::Complete) => known.resources = digest,
                None => {}
            }
            break;
        }
        Ok(())
    }

    fn doubt(&self, known: &mut InRedis) {
        known.written.doubt();
    }

    async fn publish_nothing(
        &self,
        permit: &Permit,
        instance: &str,
        known: &mut InRedis,
    ) -> Result<(), NotOwner> {
        let cleared = self
            .writers
            .redis
            .clear_application(permit, instance, &mut known.written);
        tolerate(cleared.await).map(drop)
    }

    async fn unpublish(&self, permit: &Permit, instance: &str) {
        if let Err(error) = self
            .writers
            .redis
            .delete_application(permit, instance)
            .await
        {
            tracing::warn!(%error, "Could not remove the Application from Redis; its entries will expire");
        }
    }

    async fn publish_cluster(&self, permit: &Permit, server: &str, info: &ClusterInfo) {
        // Redis reports its own outages, and this is written again in a few seconds.
        let _ = self
            .writers
            .redis
            .set_cluster_info(permit, server, &Json::of(info))
            .await;
    }

    fn redis_losses(&self) -> BoxStream<'static, ()> {
        let next = |mut losses: tokio::sync::watch::Receiver<u64>| async {
            Some((losses.changed().await.ok()?, losses))
        };
        unfold(self.writers.redis.losses(), next).fuse().boxed()
    }
}

fn tolerate<T>(result: Result<T, RedisError>) -> Result<Option<T>, NotOwner> {
    match result {
        Ok(value) => return Ok(Some(value)),
        Err(RedisError::NotOwner(cause)) => return Err(cause),
        Err(RedisError::Down(_)) => {}
        Err(error) => {
            tracing::warn!(%error, "Could not store the resource tree; the UI may show an old one")
        }
    }
    Ok(None)
}
