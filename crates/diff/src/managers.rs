//! Edits of `managedFields` without which a server-side apply could not remove what left Git.

use serde_json::{Map, Value, json};
use tiphys_argocd::names::annotation::LAST_APPLIED;
use tiphys_object::Manifest;

use crate::structured::is_entry_of;
use crate::{FIELD_MANAGER, Fields, kinds};

/// The manager of the controller's writes that name none: a replace, or `auth reconcile`.
pub(crate) const UNNAMED_MANAGER: &str = "argocd-application-controller";

/// The names under which the controller has applied `live` client-side.
pub fn own_client_side_managers(live: &Value) -> Vec<&str> {
    let entries = live.list_at(&["metadata", "managedFields"]).iter();
    let managers = entries
        .filter(|entry| is_client_side(entry))
        .map(|entry| entry.str_at(&["manager"]));
    managers
        .filter(|name| [FIELD_MANAGER, UNNAMED_MANAGER].contains(name))
        .collect()
}

/// The JSON patch to send ahead of a server-side apply of `target`, if one is needed. It fails with
/// a conflict if `live` is out of date.
pub fn takeover_patch(live: &Value, target: &Value) -> Option<Value> {
    taken_over(live, target).map(|entries| replace_entries(live, entries))
}

/// The `managedFields` in which what we applied last time is ours alone to remove, if they are not
/// so already. Whatever only others have set stays theirs.
pub(crate) fn taken_over(live: &Value, target: &Value) -> Option<Vec<Value>> {
    let before = live.list_at(&["metadata", "managedFields"]);
    let is_ours = |entry: &Value| is_entry_of(entry, FIELD_MANAGER, "Apply");

    let place = before.iter().position(is_ours)?;
    if !before.iter().any(is_forerunner) && !live.is_kind("", "Secret") {
        return None;
    }
    let (mut entries, mut ours) = (before.to_vec(), before[place].clone());
    let mut claimed = ours["fieldsV1"].clone();
    // The server records `stringData` as applied, but stores it as `data`, which then has no owner.
    let plain = before[place]
        .at(&["fieldsV1", "f:stringData"])
        .and_then(Value::as_object);
    for field in plain
        .into_iter()
        .flat_map(Map::keys)
        .filter(|_| live.is_kind("", "Secret"))
    {
        let key = field.strip_prefix("f:").unwrap_or_default();
        if live.at(&["data", key]).is_some() && !kinds::secret_has_key(target, key) {
            ours.set_at(&["fieldsV1", "f:data", field], json!({}));
            claimed.set_at(&["f:data", field], json!({}));
        }
    }
    for entry in &mut entries {
        if is_forerunner(entry)
            && entry["apiVersion"] == ours["apiVersion"]
            && let (Some(Value::Object(theirs)), Some(claimed)) =
                (entry.get_mut("fieldsV1"), claimed.as_object())
        {
            subtract(theirs, claimed);
        }
    }
    entries[place] = ours;
    entries.retain(|entry| !is_forerunner(entry) || entry["fieldsV1"] != json!({}));
    (entries != before).then_some(entries)
}

/// `live` with nothing to take over, which is how stock reads it.
pub(crate) fn without_takeover(mut live: Value) -> Value {
    let entries = live
        .pointer_mut("/metadata/managedFields")
        .and_then(Value::as_array_mut);
    for entry in entries.into_iter().flatten() {
        entry.remove_at(&["fieldsV1", "f:stringData"]);
        if is_forerunner(entry) {
            entry["operation"] = "Other".into();
        }
    }
    live
}

/// Whether the entry is of an earlier way to deploy the object, and not of another controller.
fn is_forerunner(entry: &Value) -> bool {
    is_client_side(entry) || is_entry_of(entry, UNNAMED_MANAGER, "Update")
}

/// Whether the manager owns the last-applied annotation.
fn is_client_side(entry: &Value) -> bool {
    let field = format!("f:{LAST_APPLIED}");
    entry["operation"] == "Update"
        && (entry.at(&["fieldsV1", "f:metadata", "f:annotations", &field])).is_some()
}

fn replace_entries(live: &Value, entries: Vec<Value>) -> Value {
    json!([
        {"op": "replace", "path": "/metadata/managedFields", "value": entries},
        {"op": "replace", "path": "/metadata/resourceVersion", "value": live.resource_version()},
    ])
}

/// A field that is left with nothing but `.` is spelt as an empty map, as the server would.
fn subtract(theirs: &mut Fields, ours: &Fields) {
    theirs.retain(|step, inner| {
        let (Some(Value::Object(ours)), Value::Object(inner)) = (ours.get(step), inner) else {
            return true;
        };
        let is_ours = ours.is_empty() || ours.contains_key(".");
        if inner.is_empty() {
            return !is_ours;
        }
        let is_theirs = inner.remove(".").is_some() && !is_ours;
        subtract(inner, ours);
        if is_theirs && !inner.is_empty() {
            inner.insert(".".into(), Map::new().into());
        }
        is_theirs || !inner.is_empty()
    });
}

/// The JSON patch that hands the fields of client-side `managers` to our server-side apply, so that
/// it can remove them. It fails with a conflict if `live` is out of date. `None` if they own nothing.
pub fn migration_patch(live: &Value, managers: &[&str]) -> Option<Value> {
    let before = live.list_at(&["metadata", "managedFields"]);
    let mut entries = before.to_vec();
    for manager in managers {
        hand_over(&mut entries, manager);
    }
    (entries != before).then(|| replace_entries(live, entries))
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
