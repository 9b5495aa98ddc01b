//! What to send to apply an object. None of it needs a schema from the cluster.

use serde_json::{Map, Value};
use tiphys_argocd::names::annotation::LAST_APPLIED;
use tiphys_object::Manifest;

use crate::json_merge::{self, View};
pub use crate::managers::{migration_patch, own_client_side_managers, takeover_patch};
use crate::schema::builtin;
use crate::{Fields, MissingMergeKey, kinds, last_applied, strategic};

/// The body of a client-side apply to an object that exists.
#[derive(Clone, PartialEq)]
pub struct Patch {
    pub kind: PatchKind,
    pub body: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatchKind {
    Strategic,
    Merge,
}

impl PatchKind {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Strategic => "application/strategic-merge-patch+json",
            Self::Merge => "application/merge-patch+json",
        }
    }
}

/// No patch can be computed, and trying again will not help.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApplyError {
    #[error(transparent)]
    MergeKey(#[from] MissingMergeKey),
    #[error("the live object's annotation {LAST_APPLIED} is not a JSON object; remove it")]
    LastApplied,
    #[error("the manifest is not a JSON object")]
    NotAnObject,
}

/// What a client-side apply posts when the object does not exist.
pub fn object_to_create(mut target: Value) -> Value {
    last_applied::record(&mut target);
    json_merge::drop_nulls(&mut target);
    target
}

/// kubectl's three-way patch: it removes what was applied last time and has left the target, and
/// sets whatever the target has. `None` if there is nothing to send.
pub fn patch(target: &Value, live: &Value) -> Result<Option<Patch>, ApplyError> {
    let base: Option<Fields> = match live.annotation(LAST_APPLIED) {
        None | Some("") => None,
        Some(text) => serde_json::from_str(text).map_err(|_| ApplyError::LastApplied)?,
    };
    let mut recorded = target.clone();
    last_applied::record(&mut recorded);
    let (wanted, live) = recorded
        .as_object()
        .zip(live.as_object())
        .ok_or(ApplyError::NotAnObject)?;
    // These two are not in client-go, yet their servers take strategic patches.
    let is_extension = target.is_kind("apiextensions.k8s.io", "CustomResourceDefinition")
        || target.is_kind("apiregistration.k8s.io", "APIService");
    let of = builtin::type_of(target)
        .cloned()
        .or_else(|| is_extension.then(builtin::metadata_only));
    let (kind, mut body) = match of {
        Some(of) => (
            PatchKind::Strategic,
            strategic::three_way(base.as_ref(), wanted, live, &of)?,
        ),
        None => (
            PatchKind::Merge,
            json_merge::three_way(base.as_ref(), wanted, Some(live), View::Whole),
        ),
    };
    if let Some(base) = base.as_ref().filter(|_| target.is_kind("", "Secret")) {
        remove_dropped_secret_keys(&mut body, base, target, live);
    }
    // Stock records the live status under `RespectIgnoreDifferences`. It is not ours to remove.
    if !wanted.contains_key("status") {
        body.remove("status");
    }
    Ok((!body.is_empty()).then(|| Patch {
        kind,
        body: body.into(),
    }))
}

/// `stringData` is never stored, so a key that leaves it has to be taken out of `data`.
fn remove_dropped_secret_keys(body: &mut Fields, base: &Fields, target: &Value, live: &Fields) {
    let applied = base.get("stringData").and_then(Value::as_object);
    let is_live = |key: &&String| live.get("data").is_some_and(|data| data.get(key).is_some());
    let dropped = applied.into_iter().flat_map(Map::keys).filter(is_live);
    for key in dropped.filter(|key| !kinds::secret_has_key(target, key)) {
        if let Value::Object(data) = body.entry("data").or_insert_with(|| Map::new().into()) {
            data.insert(key.clone(), Value::Null);
        }
    }
}
