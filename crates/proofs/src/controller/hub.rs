//! The hub's Applications, projects, Secrets and settings, as far as the controller relies on them.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::Value;
use tiphys_argocd::Time;
use tiphys_client::{Error, Status, WatchEvent};
use tiphys_object::Manifest;

use super::feed::Feed;

pub const APPLICATIONS: &str = "applications";

/// By the plural name of the resource. Everything is in one namespace.
pub struct Hub {
    collections: BTreeMap<&'static str, Collection>,
    version: u64,
}

#[derive(Default)]
pub struct Collection {
    pub objects: BTreeMap<String, (Value, Bytes)>,
    pub feed: Feed<WatchEvent>,
}

impl Default for Hub {
    fn default() -> Self {
        let resources = [APPLICATIONS, "appprojects", "configmaps", "pods", "secrets"];
        Self {
            collections: resources.map(|it| (it, Collection::default())).into(),
            version: 0,
        }
    }
}

impl Hub {
    pub fn collection(&self, resource: &str) -> &Collection {
        &self.collections[resource]
    }

    pub fn collections(&self) -> impl Iterator<Item = &Collection> {
        self.collections.values()
    }

    pub fn application(&self, name: &str) -> Option<&Value> {
        Some(&self.collection(APPLICATIONS).objects.get(name)?.0)
    }

    pub fn applications(&self) -> impl Iterator<Item = &Value> {
        self.collection(APPLICATIONS)
            .objects
            .values()
            .map(|(app, _)| app)
    }

    pub fn create(&mut self, resource: &str, mut object: Value, now: Time) {
        object["metadata"]["uid"] = format!("hub-{}", self.version).into();
        object["metadata"]["creationTimestamp"] = now.to_string().into();
        self.store(resource, object);
    }

    /// A merge patch, conditional if it names a `resourceVersion`.
    pub fn patch(&mut self, resource: &str, name: &str, patch: &Value) -> Result<Bytes, Error> {
        let found = self.collection(resource).objects.get(name);
        let (old, json) = found.ok_or_else(|| refusal(404))?;
        if !["", old.resource_version()].contains(&patch.resource_version()) {
            return Err(refusal(409));
        }
        let mut new = old.clone();
        json_patch::merge(&mut new, patch);
        Ok(match new == *old {
            true => json.clone(),
            false => self.store(resource, new),
        })
    }

    fn store(&mut self, resource: &str, mut object: Value) -> Bytes {
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        let (name, json) = (object.name().to_owned(), Bytes::from(object.to_string()));
        let collection = self
            .collections
            .get_mut(resource)
            .expect("the hub serves it");
        if object.is_terminating() && object.list_at(&["metadata", "finalizers"]).is_empty() {
            collection.objects.remove(&name);
            collection.feed.push(WatchEvent::Delete(json.clone()));
        } else {
            collection.objects.insert(name, (object, json.clone()));
            collection.feed.push(WatchEvent::Upsert(json.clone()));
        }
        json
    }
}

pub fn refusal(code: u16) -> Error {
    Error::from(Status {
        code,
        ..Status::default()
    })
}
