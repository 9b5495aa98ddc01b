//! A real cluster behind [`Cluster`].

use std::sync::Arc;

use serde_json::Value;
use tiphys_argocd::ClusterSecret;
use tiphys_client::{Catalog, Error, Observer, ResolveError, Resource};
use tiphys_cluster::{
    CacheRules, Info, Keep, LiveCluster, LiveError, LiveObjects, Progress, Witness,
};
use tiphys_diff::Schema;
use tiphys_object::{Gvk, Manifest, ObjectKey, Str};
use tiphys_ownership::{ClusterPermit, NotOwner};
use tiphys_sync::{Reply, Request};
use tiphys_tree::Tree;

use super::requests::exchange;
use crate::outside::Cluster;

impl Cluster for LiveCluster {
    fn set_secret(&self, secret: &ClusterSecret) -> bool {
        self.set_secret(secret)
    }

    fn set_rules(&self, rules: Arc<CacheRules>) {
        self.set_rules(rules);
    }

    fn set_keep(&self, keep: Keep) {
        self.set_keep(keep);
    }

    fn info(&self) -> Info {
        self.info()
    }

    fn progress(&self) -> Progress {
        self.progress()
    }

    async fn ready(&self) -> Result<Arc<Catalog>, LiveError> {
        self.ready().await
    }

    async fn settled(&self) {
        self.settled().await;
    }

    async fn failed(&self) {
        self.failed().await;
    }

    async fn live_objects(
        &self,
        instance: &str,
        targets: &[(ObjectKey, Str)],
        last_seen: &[ObjectKey],
    ) -> Result<LiveObjects, LiveError> {
        self.live_objects(instance, targets, last_seen).await
    }

    async fn verify(&self, instance: &str, targets: &[(ObjectKey, Str)]) -> Result<(), LiveError> {
        self.verify(instance, targets).await
    }

    fn has_objects_of(&self, instance: &str) -> bool {
        self.has_objects_of(instance)
    }

    fn leaves_out(&self, key: &ObjectKey) -> bool {
        self.leaves_out(key)
    }

    fn missing_apis(&self, catalog: &Catalog) -> Vec<String> {
        self.missing_apis(catalog)
    }

    async fn resolve(&self, gvk: &Gvk) -> Result<Resource, ResolveError> {
        self.resolve(gvk).await
    }

    async fn schema(&self, gvk: &Gvk) -> Result<Option<Schema>, Error> {
        self.schema(gvk).await
    }

    fn tree(&self, scope: &tiphys_tree::Scope<'_>) -> Tree {
        self.with_graph(|graph| tiphys_tree::build(graph, scope))
    }

    async fn dry_run(&self, user: Option<&str>, object: &Value) -> Result<Value, String> {
        let resource = self
            .resolve(&object.gvk())
            .await
            .map_err(|it| it.to_string())?;
        let path = resource.object(object.namespace(), object.name());
        let connection = self.connection().impersonating(user);
        let reply = connection.dry_run_apply(&path, object).await;
        reply.map_err(|it| it.to_string())
    }

    async fn send(
        &self,
        permit: &ClusterPermit,
        user: Option<&str>,
        observer: &Observer,
        witness: &Witness,
        request: &Request,
    ) -> Result<Reply, NotOwner> {
        let writer = self.writer(user, Some(observer.clone()));
        let writer = writer.queueing_under(permit.permit());
        exchange(&writer.witnessed_by(witness.clone()), permit, request).await
    }
}
