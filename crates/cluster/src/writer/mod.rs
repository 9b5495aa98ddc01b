//! Changes to a destination cluster.

mod apply;
mod rbac;
mod replace;

use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;
use tiphys_client::{
    Connection, Error, ObjectPath, PatchType, Preconditions, Propagation, Request, ResolveError,
    Status, THROTTLED_RETRIES, guard, redact,
};
use tiphys_object::{Gvk, Manifest, ObjectKey};
use tiphys_ownership::{ClusterPermit, Permit};

pub use self::apply::{Applied, ApplyError, ApplyOptions, Method};
use crate::live::Shared;

/// Writes to one cluster, as one user. The cluster's cache learns of each write, and gives no view
/// from before it.
///
/// The Permit is checked as each request leaves. A write whose outcome is unknown is never sent
/// again; one that the server turned away unread (429) is, under a new check.
#[derive(Clone)]
pub struct ClusterWriter {
    cluster: Arc<Shared>,
    connection: Connection,
    witness: Option<Witness>,
}

/// Hears of each object that an apply deletes in order to create it anew.
pub type Witness = Arc<dyn Fn(&Value, Replacing<'_>) + Send + Sync>;

pub enum Replacing<'a> {
    /// The request is about to leave.
    Deleting,
    Deleted,
    Failed(&'a Error),
    /// Nobody waited for the answer.
    CutShort,
}

impl ClusterWriter {
    pub(crate) fn new(cluster: Arc<Shared>, connection: Connection) -> Self {
        Self {
            cluster,
            connection,
            witness: None,
        }
    }

    pub fn witnessed_by(self, witness: Witness) -> Self {
        let witness = Some(witness);
        Self { witness, ..self }
    }

    /// Its requests leave a long queue for the rate limit when this Permit's slice is handed over,
    /// unless it has deleted an object that it has yet to create anew.
    pub fn queueing_under(&self, permit: &Permit) -> Self {
        Self {
            connection: self.connection.queueing_under(permit),
            ..self.clone()
        }
    }

    fn tell(&self, live: &Value, progress: Replacing<'_>) {
        if let Some(witness) = &self.witness {
            witness(live, progress);
        }
    }

    /// A consistent read, from before which the cache gives no view. `None` if there is no such object, or no such kind.
    pub async fn get(
        &self,
        gvk: &Gvk,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Value>, Error> {
        match self.path(gvk, namespace, name).await {
            Ok(path) => {
                let live = self.connection.get_value(&path).await?;
                // It may be the work of a write whose answer was lost.
                if let Some(live) = &live {
                    self.cluster.wrote(&key_of(&path), live.resource_version());
                }
                Ok(live)
            }
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// A plain POST, with no last-applied annotation.
    pub async fn create(&self, permit: &ClusterPermit, manifest: &Value) -> Result<Value, Error> {
        let path = self
            .path(&manifest.gvk(), manifest.namespace(), manifest.name())
            .await?;
        let created = self
            .send(
                permit,
                Request::create(&path.collection, &scoped(manifest, &path))?,
            )
            .await;
        created.map_err(|error| redact(error, manifest))
    }

    pub async fn merge_patch(
        &self,
        permit: &ClusterPermit,
        gvk: &Gvk,
        namespace: &str,
        name: &str,
        patch: &Value,
    ) -> Result<Value, Error> {
        let path = self.path(gvk, namespace, name).await?;
        self.send(permit, Request::patch(&path, PatchType::Merge, patch)?)
            .await
    }

    pub async fn delete(
        &self,
        permit: &ClusterPermit,
        gvk: &Gvk,
        namespace: &str,
        name: &str,
        only_if: &Preconditions,
        propagation: Propagation,
    ) -> Result<(), Error> {
        self.remove(
            permit,
            &self.path(gvk, namespace, name).await?,
            only_if,
            propagation,
        )
        .await
    }

    async fn path(&self, gvk: &Gvk, namespace: &str, name: &str) -> Result<ObjectPath, Error> {
        self.cluster.check_available()?;
        match self.cluster.resolve(gvk).await {
            Ok(resource) => Ok(resource.object(namespace, name)),
            Err(ResolveError::Failed(error)) => Err(error),
            Err(ResolveError::NoGroupVersion | ResolveError::NoKind) => {
                Err(Status::from_response(404, b"").into())
            }
        }
    }

    async fn remove(
        &self,
        permit: &ClusterPermit,
        path: &ObjectPath,
        only_if: &Preconditions,
        propagation: Propagation,
    ) -> Result<(), Error> {
        let answer = self
            .exchange(permit, &Request::delete(path, only_if, propagation)?)
            .await?;
        // An object that was terminating already is answered unchanged, and no event follows.
        if !(answer.is_terminating() && answer.resource_version() == only_if.resource_version) {
            self.cluster
                .deleted(&key_of(path), &only_if.resource_version);
        }
        Ok(())
    }

    /// Sends a write whose answer is the stored object.
    async fn send(&self, permit: &ClusterPermit, request: Request<'_>) -> Result<Value, Error> {
        let stored = self.exchange(permit, &request).await?;
        // Removing the last finalizer deletes the object, and answers with its last version.
        if stored.is_terminating()
            && stored.list_at(&["metadata", "finalizers"]).is_empty()
            && stored.i64_at(&["metadata", "deletionGracePeriodSeconds"]) == Some(0)
        {
            self.cluster
                .deleted(&stored.key(), stored.resource_version());
        } else {
            self.cluster.wrote(&stored.key(), stored.resource_version());
        }
        Ok(stored)
    }

    async fn exchange(
        &self,
        permit: &ClusterPermit,
        request: &Request<'_>,
    ) -> Result<Value, Error> {
        let gate = || permit.check(Instant::now());
        let mut throttled = 0;
        loop {
            let outcome = guard(permit.permit(), self.connection.write(request, &gate)).await?;
            match outcome.as_ref().err().and_then(Error::retry_after) {
                Some(wait) if throttled < THROTTLED_RETRIES && !permit.permit().is_draining() => {
                    tokio::time::sleep(wait).await
                }
                _ => return Ok(serde_json::from_slice(&outcome?)?),
            }
            throttled += 1;
        }
    }
}

fn key_of(path: &ObjectPath) -> ObjectKey {
    let gvk = &path.collection.resource.gvk;
    ObjectKey::new(
        &gvk.group,
        &gvk.kind,
        &path.collection.namespace,
        &path.name,
    )
}

/// A sync gives every manifest a namespace, which one of a cluster-scoped kind must lose again.
fn scoped(manifest: &Value, path: &ObjectPath) -> Value {
    let mut manifest = manifest.clone();
    if !path.collection.resource.namespaced {
        manifest.remove_at(&["metadata", "namespace"]);
    }
    manifest
}

fn preconditions(live: &Value) -> Preconditions {
    Preconditions {
        uid: live.uid().into(),
        resource_version: live.resource_version().into(),
    }
}
