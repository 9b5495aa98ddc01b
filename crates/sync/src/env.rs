//! What a sync or a deletion must know about its cluster, project and installation.

use std::collections::HashMap;

use serde_json::Value;
use tiphys_argocd::{ClusterSecret, Health, Project, Tracking};
use tiphys_object::{Gvk, Manifest, ObjectKey};

/// Judges a live object. `None` is for a kind without a health check.
pub type HealthCheck<'a> = dyn Fn(&Value) -> Result<Option<Health>, String> + Send + Sync + 'a;

/// Facts that were gathered before the step began, and rules that need no I/O.
pub struct SyncEnv<'a> {
    pub project: &'a Project,
    pub cluster: &'a ClusterSecret,
    pub tracker: Tracker<'a>,
    /// Discovery's word on each kind that the step may touch.
    pub kinds: &'a HashMap<Gvk, Discovered>,
    pub health: &'a HealthCheck<'a>,
}

impl SyncEnv<'_> {
    pub(crate) fn served(&self, gvk: &Gvk) -> Discovered {
        let unasked = || Discovered::Unknown(format!("{gvk} was not looked up"));
        self.kinds.get(gvk).cloned().unwrap_or_else(unasked)
    }

    /// Whether the project admits the object, or else why not.
    pub(crate) fn permits(&self, key: &ObjectKey, is_namespaced: bool) -> Result<(), String> {
        let ObjectKey {
            group,
            kind,
            namespace,
            name,
        } = key;
        let project = self.project.name();
        if !self.project.permits_kind(group, kind, name, is_namespaced) {
            Err(format!(
                "resource {group}:{kind} is not permitted in project {project}"
            ))
        } else if is_namespaced && !self.project.permits_destination(self.cluster, namespace) {
            Err(format!(
                "namespace {namespace} is not permitted in project '{project}'"
            ))
        } else {
            Ok(())
        }
    }

    pub(crate) fn health(&self, live: &Value) -> Result<Option<Health>, String> {
        (self.health)(live)
    }
}

/// What discovery says about a kind at one version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Discovered {
    Namespaced,
    ClusterScoped,
    /// The group and version exist, without this kind.
    NoSuchKind,
    /// `instead` is the kind as the cluster does serve it, if at all.
    NoSuchVersion {
        instead: Option<Gvk>,
    },
    /// Discovery failed, which must never read as absence.
    Unknown(String),
}

/// How one Application recognises its objects.
#[derive(Clone, Copy, Debug)]
pub struct Tracker<'a> {
    pub tracking: &'a Tracking,
    pub instance: &'a str,
}

impl Tracker<'_> {
    pub(crate) fn tracks(&self, live: &Value) -> bool {
        self.tracking.owner(live) == Some(self.instance)
    }

    /// The other Application that tracks `live`.
    pub(crate) fn other_owner<'v>(&self, live: &'v Value) -> Option<&'v str> {
        (self.tracking.owner(live)).filter(|owner| *owner != self.instance)
    }

    /// Whether `live` is ours to delete: tracked, and not kept by another object.
    pub(crate) fn holds(&self, live: &Value) -> bool {
        self.tracks(live) && live.list_at(&["metadata", "ownerReferences"]).is_empty()
    }
}
