//! The protocol's reads, writes and watch as requests to the hub.

use futures::stream::BoxStream;
use futures::{StreamExt, future};
use serde_json::json;
use tiphys_client::{
    Collection, Connection, Error, ObjectPath, Preconditions, Resource, Unpermitted,
};
use tiphys_ownership::{
    Change, Name, ReplicaId, Revision, Snapshot, WatchEvent, Write, WriteResult,
};

use crate::Watched;
use crate::format::{self, DRAIN};

/// Our Leases in one namespace.
#[derive(Clone)]
pub(crate) struct Leases {
    pub connection: Connection,
    pub namespace: String,
}

impl Leases {
    /// Ours are told by name. With a selector, a Lease that had lost its label would look deleted
    /// and yet could never be created.
    pub fn collection(&self) -> Collection {
        Resource::leases().within(&self.namespace)
    }

    fn path(&self, name: Name) -> ObjectPath {
        Resource::leases().object(&self.namespace, &name.to_string())
    }

    pub async fn list(&self) -> Result<Snapshot, Error> {
        let list = self.connection.list(&self.collection()).await?;
        Ok(Snapshot {
            revision: revision(&list.resource_version)?,
            leases: list
                .objects
                .iter()
                .filter_map(|json| format::decode(json))
                .collect(),
        })
    }

    /// An error means [`WriteResult::Unknown`].
    pub async fn write(&self, Write { name, change }: Write) -> Result<WriteResult, Error> {
        let hub = Unpermitted::new(self.connection.clone());
        let written = |json: &[u8]| {
            let stored = format::decode(json).map(WriteResult::Written);
            stored.ok_or_else(|| Error::Malformed(format!("Lease {name} lacks a UID or a version")))
        };
        let result = match &change {
            Change::Create(content) => {
                let answer = hub
                    .create(&self.collection(), &format::encode(name, None, content))
                    .await;
                answer.and_then(|json| written(&json))
            }
            Change::Update(version, content) => {
                let lease = format::encode(name, Some(*version), content);
                let answer = hub.replace(&self.path(name), &lease).await;
                answer.and_then(|json| written(&json))
            }
            Change::Delete(version) => {
                let only_if = Preconditions {
                    uid: format::uid_text(version.uid),
                    resource_version: version.revision.0.to_string(),
                };
                let answer = hub.delete(&self.path(name), &only_if).await;
                answer.map(|()| WriteResult::Deleted)
            }
        };
        // For a create, "not found" is about the namespace, and worth telling somebody.
        let is_gone = |error: &Error| error.is_not_found() && !matches!(change, Change::Create(_));
        match result {
            Err(error) if error.code() == Some(409) || is_gone(&error) => Ok(WriteResult::Conflict),
            result => result,
        }
    }

    pub fn watch(&self) -> BoxStream<'static, Watched> {
        use tiphys_client::WatchEvent as Raw;
        let mut listed = Vec::new();
        let translate = move |event| match event {
            Raw::ListStarted => {
                listed.clear();
                Some(Watched::Listing)
            }
            Raw::Listed(json) => {
                listed.extend(format::decode(&json));
                None
            }
            Raw::ListEnded {
                resource_version, ..
            } => Some(match revision(&resource_version) {
                Ok(revision) => {
                    let leases = std::mem::take(&mut listed);
                    Watched::Event(WatchEvent::Reset(Snapshot { revision, leases }))
                }
                Err(error) => Watched::Failed(error),
            }),
            Raw::Watching => None,
            Raw::Upsert(json) => Some(Watched::Event(WatchEvent::Changed(format::decode(&json)?))),
            Raw::Delete(json) => Some(Watched::Event(WatchEvent::Deleted(format::decode(&json)?))),
            Raw::Failed(error) => Some(Watched::Failed(error)),
        };
        let events = tiphys_client::watch(&self.connection, self.collection());
        events.map(translate).filter_map(future::ready).boxed()
    }
}

fn revision(text: &str) -> Result<Revision, Error> {
    let number = text.parse().map(Revision);
    number.map_err(|_| Error::Malformed(format!("resourceVersion {text:?} is not a number")))
}

/// Asks for a replica to be emptied, or withdraws the request. The mark lasts as long as the
/// replica's process. A drained replica still serves what no other replica can.
pub async fn set_drained(
    connection: &Connection,
    namespace: &str,
    replica: ReplicaId,
    drained: bool,
) -> Result<(), Error> {
    let path = Resource::leases().object(namespace, &Name::Replica(replica).to_string());
    let patch = json!({"metadata": {"annotations": {DRAIN: drained.then_some("true")}}});
    let hub = Unpermitted::new(connection.clone());
    hub.merge_patch(&path, &patch).await.map(drop)
}
