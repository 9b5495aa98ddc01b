//! What a sync or a deletion must know about its cluster, project and installation.

use serde_json::Value;
use tiphys_argocd::{Health, Tracking};
use tiphys_object::{Gvk, Manifest, ObjectKey};

/// Facts that were gathered before the step began, and rules that need no I/O.
pub trait Surroundings: Sync {
    fn served(&self, gvk: &Gvk) -> Served;

    /// Whether the project admits the object, or else why not. A cluster-scoped object has no
    /// namespace in its key.
    fn permits(&self, key: &ObjectKey, namespaced: bool) -> Result<(), String>;

    /// `None` for a kind without a health check.
    fn health(&self, live: &Value) -> Result<Option<Health>, String>;

    fn claim(&self) -> Claim<'_>;
}

/// What discovery says about a kind at one version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Served {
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
pub struct Claim<'a> {
    pub tracking: &'a Tracking,
    pub instance: &'a str,
}

impl Claim<'_> {
    pub(crate) fn tracks(&self, live: &Value) -> bool {
        self.tracking.owner(live) == Some(self.instance)
    }

    /// The other Application that tracks `live`.
    pub(crate) fn rival<'v>(&self, live: &'v Value) -> Option<&'v str> {
        (self.tracking.owner(live)).filter(|owner| *owner != self.instance)
    }

    /// Whether `live` is ours to delete: tracked, and not kept by another object.
    pub(crate) fn holds(&self, live: &Value) -> bool {
        self.tracks(live) && live.list_at(&["metadata", "ownerReferences"]).is_empty()
    }
}
