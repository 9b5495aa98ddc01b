//! The documents beside the tree that argocd-server reads from Redis.

use serde::Serialize;
use tiphys_argocd::Time;
use tiphys_object::Str;

/// One managed resource. The four states are JSON inside strings, `"null"` for no object, and
/// must have their Secret values masked already.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceDiff {
    #[serde(skip_serializing_if = "is_default")]
    pub group: Str,
    #[serde(skip_serializing_if = "is_default")]
    pub kind: Str,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: Str,
    #[serde(skip_serializing_if = "is_default")]
    pub name: Str,
    #[serde(skip_serializing_if = "is_default")]
    pub target_state: String,
    #[serde(skip_serializing_if = "is_default")]
    pub live_state: String,
    #[serde(skip_serializing_if = "is_default")]
    pub hook: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub normalized_live_state: String,
    #[serde(skip_serializing_if = "is_default")]
    pub predicted_live_state: String,
    #[serde(skip_serializing_if = "is_default")]
    pub resource_version: Str,
    #[serde(skip_serializing_if = "is_default")]
    pub modified: bool,
}

/// What `argocd cluster list` shows of one cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterInfo {
    pub connection_state: ConnectionState,
    #[serde(skip_serializing_if = "is_default")]
    pub server_version: String,
    pub cache_info: CacheInfo,
    pub applications_count: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub api_versions: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ConnectionState {
    pub status: ConnectionStatus,
    pub message: String,
    pub attempted_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum ConnectionStatus {
    Successful,
    Failed,
    /// The cluster has not been listed yet.
    #[default]
    Unknown,
}

/// Filled only while the connection is successful.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CacheInfo {
    #[serde(skip_serializing_if = "is_default")]
    pub resources_count: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub apis_count: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub last_cache_sync_time: Option<Time>,
}

/// Go's `omitempty`.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
