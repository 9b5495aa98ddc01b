//! What a comparison is of, and the ways in which it can fail.

use std::time::Instant;

use tiphys_argocd::{Application, Condition, ConditionType, Freshness, Integrity, Source};
use tiphys_object::{Digest, GroupKind};

use crate::{Config, Scope};

/// Everything about a comparison that is known before anything is fetched.
pub struct Subject<'a> {
    pub app: &'a Application,
    pub scope: &'a Scope,
    pub config: &'a Config,
    pub request: &'a Request,
    /// `None` for a kind that the cluster does not serve.
    pub is_namespaced: &'a (dyn Fn(&GroupKind) -> Option<bool> + Sync),
    /// Stands for the cluster's version and APIs.
    pub apis: Digest,
}

impl Subject<'_> {
    pub(super) fn integrity(&self) -> Option<Integrity> {
        self.scope.project.integrity(self.config.gpg_enabled)
    }
}

/// What to compare the cluster with.
#[derive(Clone, Debug)]
pub struct Request {
    pub sources: Vec<Source>,
    /// One for each source. An empty one means the source's target revision.
    pub revisions: Vec<String>,
    /// If there are any, they replace the sources.
    pub local_manifests: Vec<String>,
    pub freshness: Freshness,
    pub purpose: Purpose,
}

/// Why a comparison is made, which decides how much of the last one is used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The cluster changed. The last render serves if it was of the same revisions.
    LiveChange,
    /// A sync or deletion step. As above, if the cluster's APIs are the same too.
    Operation,
    /// Time has passed. The repo-server is asked, unless another Application has just done so for the
    /// same revisions. Health is assessed again.
    Resync,
    /// Somebody asked. Server-side diffs are repeated too, as admission may have changed.
    Requested,
}

/// The texts are those of the `ComparisonError` conditions.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The cluster, or a kind that the Application uses, has not been listed yet.
    #[error("Failed to load live state: {message}")]
    Connecting { since: Instant, message: String },
    /// The cluster, or a kind that the Application uses, cannot be read.
    #[error("Failed to load live state: {message}")]
    Outage { since: Instant, message: String },
    /// `transient` if the repo-server gave no answer.
    #[error("Failed to load target state: {message}")]
    Render { message: String, transient: bool },
    #[error("{0}")]
    Other(String),
}

impl Failure {
    pub fn of_live_state(error: impl std::fmt::Display) -> Self {
        Self::Other(format!("Failed to load live state: {error}"))
    }

    pub(super) fn condition(&self) -> Condition {
        Condition::new(ConditionType::ComparisonError, self.to_string())
    }
}

/// Whether `managedNamespaceMetadata` was edited since the last sync.
pub fn namespace_metadata_changed(app: &Application) -> bool {
    let state = app.status.operation_state.as_ref();
    let Some(synced) = state.and_then(|state| state.sync_result.as_ref()) else {
        return false;
    };
    let wanted = app.spec.managed_namespace_metadata();
    wanted.is_some() && wanted != synced.managed_namespace_metadata.as_ref()
}
