//! The JSON merge patch that turns one version of an Application into another.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};
use tiphys_argocd::Application;
use tiphys_object::Manifest;

/// `None` if nothing changed. The patch names the `resourceVersion` of `old`, so that it cannot
/// land on a version that we have not seen. Members that Tiphys does not know are left alone.
pub fn application_patch(old: &Application, new: &Application) -> Option<Value> {
    let members = [
        ("metadata", changed(&old.metadata, &new.metadata)),
        ("spec", changed(&old.spec, &new.spec)),
        ("operation", changed(&old.operation, &new.operation)),
        ("status", changed(&old.status, &new.status)),
    ];
    let members: Map<_, _> = members
        .into_iter()
        .filter_map(|(name, patch)| Some((name.to_owned(), patch?)))
        .collect();
    let mut patch = Value::from((!members.is_empty()).then_some(members)?);
    // Argo CD 3.4's CRD prunes this field, so it would be news for ever. It waits for another change.
    if patch == json!({"status": {"summary": {"isAppOfApps": true}}}) {
        return None;
    }
    patch.set_at(
        &["metadata", "resourceVersion"],
        old.metadata.resource_version.as_str().into(),
    );
    Some(patch)
}

fn changed<T: PartialEq + Serialize>(old: &T, new: &T) -> Option<Value> {
    if old == new {
        return None;
    }
    difference(&to_raw_value(old).ok()?, &to_raw_value(new).ok()?)
}

/// It compares texts, so that the long lists of a status are parsed only if they have changed.
fn difference(old: &RawValue, new: &RawValue) -> Option<Value> {
    fn members(json: &RawValue) -> Option<BTreeMap<String, &RawValue>> {
        (json.get().starts_with('{')).then(|| serde_json::from_str(json.get()).ok())?
    }
    let whole = |json: &RawValue| serde_json::from_str(json.get()).ok();
    if old.get() == new.get() {
        return None;
    }
    let Some((mut old, new)) = members(old).zip(members(new)) else {
        return whole(new);
    };
    let mut patch = Map::new();
    for (name, new) in new {
        let member = old
            .remove(&name)
            .map_or_else(|| whole(new), |old| difference(old, new));
        patch.extend(member.map(|member| (name, member)));
    }
    patch.extend(old.into_keys().map(|name| (name, Value::Null)));
    (!patch.is_empty()).then(|| patch.into())
}

#[cfg(test)]
mod tests {
    use tiphys_argocd::SyncStatus;

    use super::*;

    fn app() -> Application {
        serde_json::from_value(json!({
            "metadata": {"resourceVersion": "7", "annotations": {"keep": "1", "drop": "1"}},
            "operation": {"sync": {"prune": true}},
            "status": {"sync": {"status": "OutOfSync", "revision": "abc"}},
        }))
        .unwrap()
    }

    #[test]
    fn an_unchanged_application_is_not_written() {
        assert_eq!(application_patch(&app(), &app()), None);
    }

    #[test]
    fn a_field_that_may_be_pruned_is_written_only_with_others() {
        let mut new = app();
        new.status.summary.is_app_of_apps = true;
        assert_eq!(application_patch(&app(), &new), None);
        assert!(application_patch(&new, &app()).is_some());
        new.operation = None;
        assert_eq!(
            application_patch(&app(), &new).unwrap()["status"]["summary"]["isAppOfApps"],
            true
        );
    }

    #[test]
    fn a_patch_holds_the_changes_and_the_version_they_were_decided_on() {
        let mut new = app();
        new.metadata.annotations.remove("drop");
        new.operation = None;
        new.status.sync.status = Some(SyncStatus::Synced);
        let expected = json!({
            "metadata": {"resourceVersion": "7", "annotations": {"drop": null}},
            "operation": null,
            "status": {"sync": {"status": "Synced"}},
        });
        assert_eq!(application_patch(&app(), &new), Some(expected));
    }
}
