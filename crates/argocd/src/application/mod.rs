//! The Application resource.

mod hydrator;
mod operation;
mod source;
mod spec;
mod status;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use hydrator::*;
pub use operation::*;
pub use source::*;
pub use spec::*;
pub use status::*;

use crate::names::annotation;
use crate::wire::wire;
use crate::{Options, Time, go};

wire! {
    /// It keeps only the members that Tiphys reads, so change a stored one by patch, never by PUT.
    pub struct Application {
        always {
            metadata: Metadata,
            spec: Spec,
            status: Status,
        }
        omit_empty {
            operation: Option<Operation>,
        }
    }

    pub struct Metadata {
        omit_empty {
            name: String,
            namespace: String,
            uid: String,
            resource_version: String,
            generation: i64,
            creation_timestamp: Option<Time>,
            deletion_timestamp: Option<Time>,
            labels: BTreeMap<String, String>,
            annotations: BTreeMap<String, String>,
            finalizers: Vec<String>,
        }
    }
}

/// What the refresh annotation asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refresh {
    Normal,
    /// Also bypass the repo-server's manifest cache.
    Hard,
}

impl Application {
    /// The name in tracking ids and Redis keys.
    pub fn instance_name(&self, controller_namespace: &str) -> String {
        let Metadata {
            namespace, name, ..
        } = &self.metadata;
        instance_name(namespace, name, controller_namespace)
    }

    /// `namespace/name`.
    pub fn qualified_name(&self) -> String {
        format!("{}/{}", self.metadata.namespace, self.metadata.name)
    }

    pub fn refresh_requested(&self) -> Option<Refresh> {
        match self.metadata.annotation(annotation::REFRESH)? {
            "hard" => Some(Refresh::Hard),
            _ => Some(Refresh::Normal),
        }
    }

    pub fn compare_options(&self) -> Options<'_> {
        Options::from_annotation(self.metadata.annotation(annotation::COMPARE_OPTIONS))
    }

    /// Whether the user has confirmed a prune or deletion that began at `began`.
    pub fn approves_deletion_since(&self, began: Time) -> bool {
        let approval = self.metadata.annotation(annotation::DELETION_APPROVED);
        approval.and_then(Time::parse).is_some_and(|at| at >= began)
    }
}

impl Metadata {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|name| name == finalizer)
    }

    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// Whether the annotation `key` holds one of Go's spellings of true.
    pub fn is_marked(&self, key: &str) -> bool {
        self.annotation(key).and_then(go::parse_bool) == Some(true)
    }

    pub fn skips_reconcile(&self) -> bool {
        self.is_marked(annotation::SKIP_RECONCILE)
    }
}

/// `name` in the controller's namespace, otherwise `namespace_name`.
pub fn instance_name(namespace: &str, name: &str, controller_namespace: &str) -> String {
    if namespace == controller_namespace || namespace.is_empty() {
        name.to_owned()
    } else {
        format!("{namespace}_{name}")
    }
}

/// The namespace and name that an instance name stands for.
pub fn split_instance_name<'a>(
    instance: &'a str,
    controller_namespace: &'a str,
) -> (&'a str, &'a str) {
    instance
        .split_once('_')
        .unwrap_or((controller_namespace, instance))
}
