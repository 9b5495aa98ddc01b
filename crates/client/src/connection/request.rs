//! One request, and the record of it that observers get.

use std::time::Duration;

use bytes::Bytes;
use http::Method;
use serde::Serialize;

use crate::{Collection, Error, ObjectPath};

const JSON: &str = "application/json";

/// What a request does, named as in stock's `argocd_app_k8s_request_total`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
}

impl Verb {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Get => "Get",
            Self::List => "List",
            Self::Watch => "Watch",
            Self::Create => "Create",
            Self::Update => "Update",
            Self::Patch => "Patch",
            Self::Delete => "Delete",
        }
    }

    pub(super) fn method(self) -> Method {
        match self {
            Self::Get | Self::List | Self::Watch => Method::GET,
            Self::Create => Method::POST,
            Self::Update => Method::PUT,
            Self::Patch => Method::PATCH,
            Self::Delete => Method::DELETE,
        }
    }
}

/// A request that was sent, for metrics.
#[derive(Clone, Copy, Debug)]
pub struct RequestReport<'a> {
    pub server: &'a str,
    pub verb: Verb,
    /// The plural name of the kind. Empty for discovery and schemas.
    pub resource: &'a str,
    pub namespace: &'a str,
    pub dry_run: bool,
    /// `None` if no answer came.
    pub code: Option<u16>,
    pub elapsed: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatchType {
    Json,
    Merge,
    Strategic,
    /// Server-side apply.
    Apply,
}

/// What must still be true of an object for a delete to happen.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preconditions {
    pub uid: String,
    pub resource_version: String,
}

/// What becomes of the objects that a deleted object owns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Propagation {
    #[default]
    Foreground,
    Background,
    Orphan,
}

#[derive(Clone)]
pub struct Request<'a> {
    pub(super) verb: Verb,
    /// With its query.
    pub(super) path: String,
    pub(super) about: Option<&'a Collection>,
    pub(super) accept: &'static str,
    pub(super) body: Option<(&'static str, Bytes)>,
    pub(super) dry_run: bool,
    /// Whether the body of a 500 is the answer, and no error.
    pub(super) is_check: bool,
}

impl<'a> Request<'a> {
    /// A GET of something that is not an object, such as `/version`.
    pub fn document(path: impl Into<String>) -> Self {
        Self {
            verb: Verb::Get,
            path: path.into(),
            about: None,
            accept: JSON,
            body: None,
            dry_run: false,
            is_check: false,
        }
    }

    /// Its answer lists the server's checks, if one of them fails.
    pub fn readiness() -> Self {
        Self {
            is_check: true,
            ..Self::document("/readyz")
        }
    }

    pub fn get(object: &'a ObjectPath) -> Result<Self, Error> {
        Self::object(Verb::Get, object)
    }

    pub fn list(collection: &'a Collection) -> Result<Self, Error> {
        let metadata =
            "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
        Self::selection(Verb::List, collection, metadata)
    }

    pub fn watch(collection: &'a Collection) -> Result<Self, Error> {
        let metadata =
            "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
        Ok(Self::selection(Verb::Watch, collection, metadata)?.query("watch", "true"))
    }

    pub fn create(collection: &'a Collection, object: &impl Serialize) -> Result<Self, Error> {
        Self {
            verb: Verb::Create,
            about: Some(collection),
            ..Self::document(collection.path()?)
        }
        .body(JSON, object)
    }

    pub fn update(path: &'a ObjectPath, object: &impl Serialize) -> Result<Self, Error> {
        Self::object(Verb::Update, path)?.body(JSON, object)
    }

    pub fn patch(
        path: &'a ObjectPath,
        kind: PatchType,
        patch: &impl Serialize,
    ) -> Result<Self, Error> {
        let content_type = match kind {
            PatchType::Json => "application/json-patch+json",
            PatchType::Merge => "application/merge-patch+json",
            PatchType::Strategic => "application/strategic-merge-patch+json",
            PatchType::Apply => "application/apply-patch+yaml",
        };
        Self::object(Verb::Patch, path)?.body(content_type, patch)
    }

    pub fn delete(
        path: &'a ObjectPath,
        only_if: &Preconditions,
        propagation: Propagation,
    ) -> Result<Self, Error> {
        let options =
            serde_json::json!({"preconditions": only_if, "propagationPolicy": propagation});
        Self::object(Verb::Delete, path)?.body(JSON, &options)
    }

    /// Adds a parameter, unless its value is empty.
    pub fn query(mut self, name: &str, value: &str) -> Self {
        if !value.is_empty() {
            self.path
                .push(if self.path.contains('?') { '&' } else { '?' });
            self.path.extend([name, "="]);
            self.path
                .extend(form_urlencoded::byte_serialize(value.as_bytes()));
        }
        self
    }

    pub fn accept(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    pub fn dry_run(self) -> Self {
        Self {
            dry_run: true,
            ..self
        }
        .query("dryRun", "All")
    }

    fn object(verb: Verb, object: &'a ObjectPath) -> Result<Self, Error> {
        Ok(Self {
            verb,
            about: Some(&object.collection),
            ..Self::document(object.path()?)
        })
    }

    fn selection(
        verb: Verb,
        collection: &'a Collection,
        metadata: &'static str,
    ) -> Result<Self, Error> {
        Ok(Self {
            verb,
            about: Some(collection),
            ..Self::document(collection.path()?)
        }
        .accept(if collection.metadata_only {
            metadata
        } else {
            JSON
        })
        .query("labelSelector", &collection.labels)
        .query("fieldSelector", &collection.fields))
    }

    fn body(self, content_type: &'static str, body: &impl Serialize) -> Result<Self, Error> {
        let json = serde_json::to_vec(body)
            .map_err(|_| Error::Invalid("the object cannot be written as JSON".into()))?;
        Ok(Self {
            body: Some((content_type, json.into())),
            ..self
        })
    }
}
