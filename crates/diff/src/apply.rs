//! What to send to apply an object. None of it needs a schema from the cluster.

use serde_json::{Map, Value, json};
use tiphys_argocd::names::annotation::LAST_APPLIED;
use tiphys_object::Manifest;

use crate::json_merge::{self, View};
use crate::schema::builtin;
use crate::structured::is_entry_of;
use crate::{FIELD_MANAGER, Fields, MissingMergeKey, last_applied, strategic};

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
    let (kind, body) = match of {
        Some(of) => (
            PatchKind::Strategic,
            strategic::three_way(base.as_ref(), wanted, live, &of)?,
        ),
        None => (
            PatchKind::Merge,
            json_merge::three_way(base.as_ref(), wanted, Some(live), View::Whole),
        ),
    };
    Ok((!body.is_empty()).then(|| Patch {
        kind,
        body: body.into(),
    }))
}

/// The managers that own the last-applied annotation, and so have applied client-side.
pub fn last_applied_managers(live: &Value) -> Vec<&str> {
    let field = format!("f:{LAST_APPLIED}");
    let owns = |entry: &&Value| {
        entry["operation"] == "Update"
            && entry
                .at(&["fieldsV1", "f:metadata", "f:annotations", &field])
                .is_some()
    };
    let entries = live.list_at(&["metadata", "managedFields"]).iter();
    entries
        .filter(owns)
        .map(|entry| entry.str_at(&["manager"]))
        .collect()
}

/// The JSON patch that hands the fields of client-side `managers` to our server-side apply, so that
/// it can remove them. It fails with a conflict if `live` is out of date. `None` if they own nothing.
pub fn migration_patch(live: &Value, managers: &[&str]) -> Option<Value> {
    let before = live.list_at(&["metadata", "managedFields"]);
    let mut entries = before.to_vec();
    for manager in managers {
        hand_over(&mut entries, manager);
    }
    (entries != before).then(|| {
        json!([
            {"op": "replace", "path": "/metadata/managedFields", "value": entries},
            {"op": "replace", "path": "/metadata/resourceVersion", "value": live.resource_version()},
        ])
    })
}

fn hand_over(entries: &mut Vec<Value>, manager: &str) {
    let is_theirs = |entry: &Value| is_entry_of(entry, manager, "Update");
    let ours = entries
        .iter()
        .position(|entry| is_entry_of(entry, FIELD_MANAGER, "Apply"));
    let Some(place) = ours.or_else(|| entries.iter().position(is_theirs)) else {
        return;
    };
    let mut heir = std::mem::take(&mut entries[place]);
    heir.set_at(&["manager"], FIELD_MANAGER.into());
    heir.set_at(&["operation"], "Apply".into());
    // Fields recorded under another version cannot be carried over, and are left without an owner.
    let same_version = entries
        .iter()
        .find(|entry| is_theirs(entry) && entry["apiVersion"] == heir["apiVersion"]);
    if let Some(theirs) = same_version.and_then(|entry| entry["fieldsV1"].as_object())
        && let Some(Value::Object(ours)) = heir.get_mut("fieldsV1")
    {
        unite(ours, theirs);
        ours.remove(".");
    }
    entries[place] = heir;
    entries.retain(|entry| !is_theirs(entry));
}

/// An empty map means that the field itself is owned, which beside other entries is spelt `.`.
fn unite(ours: &mut Fields, theirs: &Fields) {
    if ours.is_empty() != theirs.is_empty() {
        ours.insert(".".into(), Map::new().into());
    }
    for (step, inner) in theirs {
        match (ours.get_mut(step), inner) {
            (Some(Value::Object(ours)), Value::Object(theirs)) => unite(ours, theirs),
            _ => drop(ours.insert(step.clone(), inner.clone())),
        }
    }
}
