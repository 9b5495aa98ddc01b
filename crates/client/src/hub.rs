//! Writes to the hub, the cluster that holds the Applications. Each answers with the stored object as
//! JSON. None whose result is unknown is sent again.

use std::time::Instant;

use bytes::Bytes;
use serde::Serialize;
use tiphys_ownership::Permit;

use crate::connection::Request;
use crate::{
    Collection, Connection, Error, ObjectPath, PatchType, Preconditions, Propagation,
    THROTTLED_RETRIES, guard,
};

/// Writes made as an Application's owner. The Permit is checked as the request leaves, after any
/// wait for a turn or a socket. One that the hub turns away unread (429) is sent again, under a new
/// check.
#[derive(Clone, Debug)]
pub struct HubWriter(Connection);

impl HubWriter {
    pub fn new(connection: Connection) -> Self {
        Self(connection)
    }

    /// Put `metadata.resourceVersion` in the patch to make it conditional.
    pub async fn merge_patch(
        &self,
        permit: &Permit,
        object: &ObjectPath,
        patch: &impl Serialize,
    ) -> Result<Bytes, Error> {
        self.send(permit, Request::patch(object, PatchType::Merge, patch)?)
            .await
    }

    pub async fn create(
        &self,
        permit: &Permit,
        collection: &Collection,
        object: &impl Serialize,
    ) -> Result<Bytes, Error> {
        self.send(permit, Request::create(collection, object)?)
            .await
    }

    async fn send(&self, permit: &Permit, request: Request<'_>) -> Result<Bytes, Error> {
        let gate = || permit.check(Instant::now());
        let mut throttled = 0;
        loop {
            let result = guard(permit, self.0.write(&request, &gate)).await?;
            match result.as_ref().err().and_then(Error::retry_after) {
                Some(wait) if throttled < THROTTLED_RETRIES => tokio::time::sleep(wait).await,
                _ => return result,
            }
            throttled += 1;
        }
    }
}

/// The few writes that no Permit can cover: Leases, the shard ConfigMap, Events about the fleet,
/// marking an Application that nobody checks, and commands that a person runs.
#[derive(Clone, Debug)]
pub struct Unpermitted(Connection);

impl Unpermitted {
    pub fn new(connection: Connection) -> Self {
        Self(connection)
    }

    pub async fn create(
        &self,
        collection: &Collection,
        object: &impl Serialize,
    ) -> Result<Bytes, Error> {
        self.send(Request::create(collection, object)?).await
    }

    /// A PUT: a compare-and-swap if the object carries its `uid` and `resourceVersion`.
    pub async fn replace(
        &self,
        path: &ObjectPath,
        object: &impl Serialize,
    ) -> Result<Bytes, Error> {
        self.send(Request::update(path, object)?).await
    }

    pub async fn merge_patch(
        &self,
        object: &ObjectPath,
        patch: &impl Serialize,
    ) -> Result<Bytes, Error> {
        self.send(Request::patch(object, PatchType::Merge, patch)?)
            .await
    }

    pub async fn delete(&self, object: &ObjectPath, only_if: &Preconditions) -> Result<(), Error> {
        self.send(Request::delete(object, only_if, Propagation::Background)?)
            .await
            .map(drop)
    }

    async fn send(&self, request: Request<'_>) -> Result<Bytes, Error> {
        self.0.write(&request, &|| Ok(())).await
    }
}
