//! The automated syncs that Tiphys would start at the swap, where a fault keeps stock from doing so.

use tiphys_argocd::names::annotation;
use tiphys_argocd::{Application, ConditionType, ResourceResult, SyncStatus};
use tiphys_sync::{calls_for_sync, is_ended_by_outage, is_partial, last_attempt};

/// Why `app` would or may be synced. Nothing is rendered here, so only the shadow can be sure.
pub fn at_the_swap(app: &Application) -> Option<&'static str> {
    let (status, last) = (&app.status, app.status.operation_state.as_ref());
    let compared = status.sync.revisions.iter().chain([&status.sync.revision]);
    let compared = || compared.clone().filter(|it| !it.is_empty());
    let is_attempted = last_attempt(app).is_some_and(|it| compared().eq(it.revisions));
    if last.is_some_and(is_ended_by_outage) && calls_for_sync(app) {
        return Some(
            "Tiphys would sync it at the swap: its last automated sync failed for want of a render or of the cluster",
        );
    }
    let is_running = (app.operation.as_ref()).is_some_and(|it| it.initiated_by.automated);
    if is_running && app.spec.automated().is_some() && last_attempt(app).is_some() && !is_attempted
    {
        return Some(
            "Tiphys would end its running sync at the swap and sync the newer commit, if that changes an object that the sync waits for",
        );
    }
    if status.sync.status == Some(SyncStatus::OutOfSync) {
        if !calls_for_sync(app) || is_attempted {
            return None;
        }
        if last.is_some_and(is_partial) {
            return Some(
                "Tiphys would sync it at the swap: its commit has had only a dry run or a selective sync",
            );
        }
        let paths = app.metadata.annotation(annotation::MANIFEST_GENERATE_PATHS);
        return paths.map(|_| {
            "Tiphys would sync it at the swap if its manifests have changed since its last sync: \
            stock can lose a commit under manifest-generate-paths"
        });
    }
    if status.sync.status != Some(SyncStatus::Synced) || !calls_for_sync(&drifted(app)) {
        return None;
    }
    if (status.conditions.iter()).any(|it| it.is(ConditionType::SharedResourceWarning)) {
        return Some(
            "Tiphys would sync it at the swap, to take over an object that another Application tracks",
        );
    }
    let options = app.spec.sync_options();
    let results = || {
        last.iter()
            .flat_map(|it| &it.sync_result)
            .flat_map(|it| &it.resources)
    };
    let ends_with =
        |verb: &'static str| move |result: &ResourceResult| result.message.ends_with(verb);
    let is_server_side =
        options.has("ServerSideApply=true") || results().any(ends_with("serverside-applied"));
    let is_replaced = options.has("Replace=true") || results().any(ends_with("replaced"));
    let can_linger = (status.resources.iter())
        .any(|it| it.kind == "Secret" || it.group == "rbac.authorization.k8s.io");
    (is_replaced || is_server_side && can_linger).then_some(
        "Tiphys would sync it at the swap if a field has left Git and is still live, which stock can miss \
         under Replace or ServerSideApply: `tiphys shadow` shows whether one has",
    )
}

fn drifted(app: &Application) -> Application {
    let mut app = app.clone();
    app.status.sync.status = Some(SyncStatus::OutOfSync);
    for resource in &mut app.status.resources {
        resource.status = Some(SyncStatus::OutOfSync);
    }
    app
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[track_caller]
    fn check(edit: impl Fn(&mut Value), expected: Option<&str>) {
        let mut app = json!({
            "spec": {"source": {"path": "."}, "syncPolicy": {"automated": {}}},
            "status": {
                "sync": {"status": "Synced", "revision": "a"},
                "resources": [{"kind": "Secret", "name": "s", "status": "OutOfSync"}],
                "operationState": {
                    "phase": "Succeeded",
                    "operation": {"sync": {}},
                    "syncResult": {"revision": "a", "source": {"path": "."}},
                },
            },
        });
        edit(&mut app);
        let found = at_the_swap(&serde_json::from_value(app).unwrap());
        assert_eq!(found.is_some(), expected.is_some(), "{found:?}");
        assert!(
            found
                .unwrap_or_default()
                .contains(expected.unwrap_or_default())
        );
    }

    #[test]
    fn an_application_is_named_only_if_a_fault_of_stock_may_be_holding_back_its_sync() {
        let paths = json!({"annotations": {annotation::MANIFEST_GENERATE_PATHS: "."}});
        let behind = |app: &mut Value, revision| {
            app["metadata"] = paths.clone();
            app["status"]["sync"] = json!({"status": "OutOfSync", "revision": revision});
        };
        check(|_| {}, None);
        check(|app| behind(app, "a"), None);
        check(|app| behind(app, "b"), Some("manifest-generate-paths"));
        check(
            |app| {
                behind(app, "a");
                app["status"]["operationState"]["operation"]["sync"]["dryRun"] = true.into();
            },
            Some("dry run"),
        );
        for (message, expected) in [
            (
                "ComparisonError: Failed to load target state: EOF",
                Some("for want of"),
            ),
            ("one or more objects failed to apply", None),
        ] {
            let failed = |app: &mut Value| {
                let state = &mut app["status"]["operationState"];
                (state["phase"], state["message"]) = ("Error".into(), message.into());
                state["operation"]["initiatedBy"] = json!({"automated": true});
            };
            check(failed, expected);
        }
        for (revision, expected) in [("a", None), ("b", Some("end its running sync"))] {
            let running = |app: &mut Value| {
                app["operation"] = json!({"sync": {}, "initiatedBy": {"automated": true}});
                app["status"]["operationState"]["phase"] = "Running".into();
                app["status"]["sync"] = json!({"status": "OutOfSync", "revision": revision});
            };
            check(running, expected);
        }
        for heals in [false, true] {
            let policy =
                |app: &mut Value| app["spec"]["syncPolicy"]["automated"]["selfHeal"] = heals.into();
            let shared = |app: &mut Value| {
                policy(app);
                app["status"]["conditions"] = json!([{"type": "SharedResourceWarning"}]);
            };
            let server_side = |app: &mut Value| {
                policy(app);
                app["spec"]["syncPolicy"]["syncOptions"] = json!(["ServerSideApply=true"]);
            };
            check(policy, None);
            check(shared, heals.then_some("take over"));
            check(server_side, heals.then_some("has left Git"));
        }
    }
}
