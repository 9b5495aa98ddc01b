use std::time::Duration;

use serde_json::{Value, json};

use super::*;

fn read<T: serde::de::DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

#[test]
fn an_application_is_written_as_it_was_read() {
    let at = "2026-01-02T03:04:05Z";
    let source = json!({
        "repoURL": "https://git.test/a", "ref": "values",
        "helm": {"valuesObject": {"a": [1, null]}, "parameters": [{"name": "x", "forceString": true}]},
        "kustomize": {"replicas": [{"name": "a", "count": 0}, {"name": "b", "count": "2"}]},
        "directory": {},
        "plugin": {"parameters": [{"name": "p", "string": "", "map": {}, "array": []}]},
    });
    let operation = json!({
        "initiatedBy": {"automated": true}, "retry": {"limit": 5},
        "sync": {"syncStrategy": {"hook": {}}, "resources": [{"kind": "Pod", "name": "a"}]},
    });
    let app = json!({
        "metadata": {"name": "web", "namespace": "argocd", "creationTimestamp": at},
        "spec": {
            "project": "default", "destination": {"name": "prod"}, "sources": [source],
            "syncPolicy": {"automated": {"prune": false}}, "revisionHistoryLimit": 0,
        },
        "operation": operation,
        "status": {
            "sync": {"status": "", "comparedTo": {"source": {"repoURL": ""}, "destination": {}}},
            "health": {"status": "Degraded", "lastTransitionTime": at},
            "summary": {"externalURLs": ["https://web.test"]},
            "resources": [{"kind": "Pod", "name": "a", "status": "OutOfSync", "syncWave": -1}],
            "conditions": [{"type": "SomebodyElses", "message": ""}],
            "history": [{"id": 0, "deployedAt": at, "source": source, "initiatedBy": {}}],
            "operationState": {
                "operation": operation, "phase": "Terminating", "startedAt": at,
                "syncResult": {"revision": "", "source": {"repoURL": ""}, "resources": [{
                    "group": "", "version": "v1", "kind": "Pod", "namespace": "", "name": "a",
                    "hookType": "PreSync", "hookPhase": "Running", "syncPhase": "PreSync",
                }]},
            },
        },
    });
    assert_eq!(json!(read::<Application>(app.clone())), app);
}

#[test]
fn nulls_and_unknown_words_read_as_empty() {
    let app: Application = read(json!({
        "metadata": {"labels": null}, "spec": {"sources": null, "unknown": null},
        "status": {"health": {"status": "Splendid"}, "sync": {"status": null}},
    }));
    assert_eq!(app, Application::default());
}

#[test]
fn normalising_drops_only_what_stock_drops() {
    let check = |spec: Value, expected: Option<Value>| {
        assert_eq!(read::<Spec>(spec).normalized(), expected.map(read));
    };
    check(
        json!({"syncPolicy": {}, "source": {"helm": {}, "kustomize": {"forceCommonLabels": true}}}),
        Some(json!({"project": "default", "source": {}})),
    );
    check(json!({"project": "p", "sources": [{"helm": {}}]}), None);
    check(
        json!({"project": "p", "source": {"directory": {"include": "*"}, "plugin": {}}}),
        None,
    );
}

#[test]
fn an_unchanged_condition_keeps_its_time_and_other_types_stay() {
    let warning = |message| Condition::new(ConditionType::SharedResourceWarning, message);
    let error = Condition::new(ConditionType::SyncError, "e");
    let evaluated = [ConditionType::SharedResourceWarning];
    let mut status = Status::default();
    status.replace_conditions(&[], [error, warning("b"), warning("a")], Time::from_unix(1));
    status.replace_conditions(&evaluated, [warning("c"), warning("b")], Time::from_unix(2));
    let seen: Vec<_> = (status.conditions.iter())
        .map(|c| (c.message.as_str(), c.last_transition_time.unwrap().unix()))
        .collect();
    assert_eq!(seen, [("b", 1), ("c", 2), ("e", 1)]);
}

#[test]
fn retry_waits_grow_up_to_the_cap() {
    let check = |backoff: Value, count, expected_secs| {
        let retry: Retry = read(json!({"backoff": backoff}));
        assert_eq!(retry.wait(count), Ok(Duration::from_secs(expected_secs)));
    };
    check(json!(null), 1, 10);
    check(json!(null), i64::MAX, 180);
    check(json!({"duration": "2", "factor": 3}), 2, 18);
    check(json!({"duration": "1m", "maxDuration": "0"}), 4, 960);
    check(json!({"factor": -2}), 1, 0);
}

#[test]
fn instance_names_name_the_namespace_only_outside_ours() {
    assert_eq!(instance_name("argocd", "web", "argocd"), "web");
    assert_eq!(instance_name("team", "web", "argocd"), "team_web");
    assert_eq!(split_instance_name("team_web", "argocd"), ("team", "web"));
    assert_eq!(split_instance_name("web", "argocd"), ("argocd", "web"));
}
