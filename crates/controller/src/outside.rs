//! Everything outside the process: the hub, the repo-server, Redis and the clusters.
//!
//! `servers` has the real ones, and `tiphys-proofs` has fakes. Every call has a deadline of its own,
//! and every write but one checks its Permit as the request leaves.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use serde_json::Value;
use tiphys_argocd::{ClusterSecret, Rendered};
use tiphys_client::{
    Catalog, Collection, Error, Heard, ObjectPath, Observer, ResolveError, Resource,
};
use tiphys_cluster::{CacheRules, Info, Keep, LiveError, LiveObjects, Progress, Sink, Witness};
use tiphys_diff::Schema;
use tiphys_object::{Gvk, ObjectKey, Str};
use tiphys_ownership::{ClusterPermit, NotOwner, Permit};
use tiphys_reconcile::Now;
use tiphys_reconcile::compare::Failure;
use tiphys_reconcile::refresh::Published;
use tiphys_services::Render;
use tiphys_sync::{Reply, Request};
use tiphys_tree::{ClusterInfo, Tree};

/// What a comparison reads. The shadow has this and no more.
pub trait Sources: Send + Sync + 'static {
    type Cluster: Cluster;

    /// Its instant is on tokio's clock.
    fn now(&self) -> Now;

    /// Follows a collection of the hub, as [`tiphys_client::watch_reading`] does.
    fn watch<T: Send + 'static>(
        &self,
        collection: Collection,
        read: impl Fn(&Bytes) -> Option<(T, Str)> + Send + Sync + 'static,
    ) -> BoxStream<'static, Heard<T>>;

    fn render(&self, render: &Render<'_>)
    -> impl Future<Output = Result<Rendered, Failure>> + Send;

    /// The revision that one source's branch, tag or range is at, if that can be found out.
    fn resolve(
        &self,
        render: &Render<'_>,
        source: usize,
    ) -> impl Future<Output = Option<String>> + Send;

    /// How long the repo-server may take over one source.
    fn render_deadline(&self) -> Duration;

    /// Starts a cluster's live cache, which ends when the result is dropped.
    fn open(
        &self,
        secret: &ClusterSecret,
        rules: Arc<CacheRules>,
        keep: Keep,
        sink: Sink,
    ) -> Self::Cluster;

    /// Runs work that may take seconds without holding up any other task.
    fn off_workers<T>(&self, work: impl FnOnce() -> T) -> T;
}

/// What an owner needs besides.
pub trait Outside: Sources {
    /// What this replica last stored in Redis for one Application.
    type InRedis: Default + Send + Sync + 'static;

    /// A consistent read of the hub.
    fn get(&self, path: &ObjectPath) -> impl Future<Output = Result<Option<Bytes>, Error>> + Send;

    /// A consistent list of the hub.
    fn list(
        &self,
        collection: &Collection,
    ) -> impl Future<Output = Result<Vec<Bytes>, Error>> + Send;

    /// A merge patch to the hub. It answers with the stored object.
    fn patch(
        &self,
        permit: &Permit,
        path: &ObjectPath,
        patch: &Value,
    ) -> impl Future<Output = Result<Bytes, Error>> + Send;

    /// The one write without a Permit: the mark on an Application that nobody checks.
    fn mark(
        &self,
        path: &ObjectPath,
        patch: &Value,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    fn create_event(
        &self,
        permit: &Permit,
        namespace: &str,
        event: &Value,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// Stores what the UI shows of an Application. Redis being down is no error, here or below:
    /// [`Self::redis_losses`] tells when to write again.
    fn publish(
        &self,
        permit: &Permit,
        instance: &str,
        known: &mut Self::InRedis,
        tree: &Tree,
        resources: &Published,
    ) -> impl Future<Output = Result<(), NotOwner>> + Send;

    /// Makes the next [`Self::publish`] see that Redis still has what it is `known` to have.
    fn doubt(&self, known: &mut Self::InRedis);

    /// Shows the Application with no resources.
    fn publish_nothing(
        &self,
        permit: &Permit,
        instance: &str,
        known: &mut Self::InRedis,
    ) -> impl Future<Output = Result<(), NotOwner>> + Send;

    /// Removes a deleted Application from Redis.
    fn unpublish(&self, permit: &Permit, instance: &str) -> impl Future<Output = ()> + Send;

    fn publish_cluster(
        &self,
        permit: &Permit,
        server: &str,
        info: &ClusterInfo,
    ) -> impl Future<Output = ()> + Send;

    /// An item for each time that Redis came back, was emptied, or missed writes.
    fn redis_losses(&self) -> BoxStream<'static, ()>;
}

/// One destination with its live cache. The methods without a comment are
/// [`LiveCluster`](tiphys_cluster::LiveCluster)'s.
pub trait Cluster: Send + Sync + 'static {
    #[must_use]
    fn set_secret(&self, secret: &ClusterSecret) -> bool;
    fn set_rules(&self, rules: Arc<CacheRules>);
    fn set_keep(&self, keep: Keep);
    fn info(&self) -> Info;
    fn progress(&self) -> Progress;
    fn ready(&self) -> impl Future<Output = Result<Arc<Catalog>, LiveError>> + Send;
    fn settled(&self) -> impl Future<Output = ()> + Send;
    fn failed(&self) -> impl Future<Output = ()> + Send;

    fn live_objects(
        &self,
        instance: &str,
        targets: &[(ObjectKey, Str)],
        last_seen: &[ObjectKey],
    ) -> impl Future<Output = Result<LiveObjects, LiveError>> + Send;
    fn verify(
        &self,
        instance: &str,
        targets: &[(ObjectKey, Str)],
    ) -> impl Future<Output = Result<(), LiveError>> + Send;
    fn has_objects_of(&self, instance: &str) -> bool;
    fn leaves_out(&self, key: &ObjectKey) -> bool;
    fn missing_apis(&self, catalog: &Catalog) -> Vec<String>;
    fn resolve(&self, gvk: &Gvk) -> impl Future<Output = Result<Resource, ResolveError>> + Send;
    fn schema(&self, gvk: &Gvk) -> impl Future<Output = Result<Option<Schema>, Error>> + Send;

    /// Builds a tree from the objects as last known.
    fn tree(&self, scope: &tiphys_tree::Scope<'_>) -> Tree;

    /// What a server-side apply of `object` would store, or why that is not known.
    fn dry_run(
        &self,
        user: Option<&str>,
        object: &Value,
    ) -> impl Future<Output = Result<Value, String>> + Send;

    /// Carries out one request of a sync or deletion, impersonating `user` if there is one.
    fn send(
        &self,
        permit: &ClusterPermit,
        user: Option<&str>,
        observer: &Observer,
        witness: &Witness,
        request: &Request,
    ) -> impl Future<Output = Result<Reply, NotOwner>> + Send;
}
