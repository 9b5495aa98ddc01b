use serde_json::{Value, json};

use super::*;
use crate::fixtures::stored;

/// 2027-01-15T08:00:00Z.
const NOW: i64 = 1_800_000_000;

fn ago(seconds: i64) -> Time {
    Time::from_unix(NOW - seconds)
}

fn calm<'a>() -> Surroundings<'a> {
    Surroundings {
        now: ago(0),
        patience: Patience::new(Some(Duration::from_secs(540))),
        service: Service::Served,
        cluster: "prod",
        unresolved: None,
        project: None,
        self_heal: SelfHeal::default(),
        report: None,
    }
}

/// A green Application that heals itself, after these merge patches.
fn app(edits: &[&Value]) -> Summary {
    let mut app = json!({
        "spec": {"syncPolicy": {"automated": {"selfHeal": true}}},
        "status": {
            "reconciledAt": ago(60),
            "sync": {"status": "Synced", "revision": "abc"},
            "health": {"status": "Healthy"},
        },
    });
    edits
        .iter()
        .for_each(|edit| json_patch::merge(&mut app, edit));
    stored("web", app).summary().clone()
}

fn condition(kind: &str, message: &str) -> Value {
    json!({"status": {"conditions": [{"type": kind, "message": message, "lastTransitionTime": ago(30)}]}})
}

fn operation(phase: &str, started: i64, mut state: Value) -> Value {
    let common = json!({"phase": phase, "startedAt": ago(started)});
    json_patch::merge(&mut state, &common);
    json!({"status": {"operationState": state}})
}

fn out_of_sync() -> Value {
    let resource =
        json!({"kind": "ConfigMap", "namespace": "shop", "name": "web", "status": "OutOfSync"});
    json!({"status": {"sync": {"status": "OutOfSync"}, "resources": [resource]}})
}

fn healed(times: i64, seconds_ago: i64) -> Value {
    let state = json!({
        "finishedAt": ago(seconds_ago),
        "operation": {"sync": {"autoHealAttemptsCount": times}},
        "syncResult": {"revision": "abc"},
    });
    operation("Succeeded", seconds_ago, state)
}

#[track_caller]
fn check_in(around: &Surroundings<'_>, edits: &[&Value], cause: Cause, detail: &str) -> Diagnosis {
    let diagnosis = diagnose(&app(edits), around);
    assert_eq!(diagnosis.cause, cause, "{diagnosis:?}");
    assert!(
        diagnosis.details.join("\n").contains(detail),
        "{diagnosis:?}"
    );
    diagnosis
}

#[track_caller]
fn check(edits: &[&Value], cause: Cause, detail: &str) -> Diagnosis {
    check_in(&calm(), edits, cause, detail)
}

#[test]
fn green_is_deployed_only_while_a_controller_is_there() {
    let (long, brief) = (Some(ago(60)), Some(ago(5)));
    for (service, cause) in [
        (Service::Served, Cause::Deployed),
        (Service::ClusterPaused, Cause::Paused),
        (Service::NoController { since: long }, Cause::NoController),
        (Service::NoController { since: None }, Cause::NoController),
        (Service::NoController { since: brief }, Cause::ChangingOwner),
        (Service::Unowned { since: long }, Cause::Unowned),
        (Service::Unowned { since: brief }, Cause::ChangingOwner),
        (Service::Quarantined { since: ago(1) }, Cause::Quarantined),
    ] {
        check_in(&Surroundings { service, ..calm() }, &[], cause, "");
    }
    let old = json!({"status": {"reconciledAt": ago(541)}});
    assert_eq!(check(&[&old], Cause::Stale, "").since, Some(ago(541)));
}

#[test]
fn green_is_not_believed_while_the_owner_cannot_reach_what_it_needs() {
    let down = |error: &str| Peer {
        outage: Some(Outage {
            since: ago(9),
            error: error.into(),
        }),
        latency_millis: None,
    };
    let cluster = |name: &str| ClusterReport {
        name: name.into(),
        peer: down("Unauthorized"),
        ..Default::default()
    };
    for (report, cause, detail) in [
        (
            Report {
                repo_server: down("refused"),
                ..Report::default()
            },
            Cause::RepoServerDown,
            "refused",
        ),
        (
            Report {
                clusters: vec![cluster("prod")],
                ..Report::default()
            },
            Cause::ClusterUnreachable,
            "Unauthorized",
        ),
        (
            Report {
                clusters: vec![cluster("other")],
                redis: down("refused"),
                ..Report::default()
            },
            Cause::Deployed,
            "",
        ),
    ] {
        check_in(
            &Surroundings {
                report: Some(&report),
                ..calm()
            },
            &[],
            cause,
            detail,
        );
    }
}

#[test]
fn conditions_alone_name_the_cause_as_they_must_under_stock() {
    let target =
        "Failed to load target state: failed to generate manifest for source 1 of 1: rpc error:";
    let newer = serde_json::from_value(json!({"spec": {"approvals": 2}})).unwrap();
    let not_understood = NotUnderstood::in_application(&newer, &[])
        .unwrap()
        .to_string();
    for (kind, message, cause) in [
        (
            "ComparisonError",
            "Failed to load live state: Unauthorized",
            Cause::ClusterUnreachable,
        ),
        (
            "ComparisonError",
            &format!("{target} code = Unknown desc = gone: app path does not exist"),
            Cause::SourceError,
        ),
        (
            "ComparisonError",
            &format!("{target} code = Unavailable desc = connection error: refused"),
            Cause::RepoServerDown,
        ),
        (
            "InvalidSpecError",
            "there are no clusters with this name: prod",
            Cause::UnresolvedDestination,
        ),
        (
            "InvalidSpecError",
            "application repo r is not permitted in project 'p'",
            Cause::InvalidSpec,
        ),
        (
            "SyncError",
            "Skipping sync attempt: for a reason of next year",
            Cause::SyncRefused,
        ),
        (
            "SharedResourceWarning",
            "ConfigMap/web is part of applications argocd/web and twin",
            Cause::SharedObject,
        ),
        (
            "ComparisonError",
            "Failed to load live state: still waiting for the list of Pod: the cluster is being listed, and 3 of 9 lists are done",
            Cause::ClusterListing,
        ),
        ("InvalidSpecError", &not_understood, Cause::UnknownField),
        ("NovelError", "of a later release", Cause::Error),
    ] {
        let diagnosis = check(&[&condition(kind, message)], cause, message);
        assert_eq!(
            (diagnosis.since, diagnosis.details.len()),
            (Some(ago(30)), 1)
        );
    }
    check(
        &[&condition("NovelWarning", "mind")],
        Cause::Deployed,
        "NovelWarning: mind",
    );
    check(
        &[&condition("UnknownError", "at https://me:hunter2@git")],
        Cause::Error,
        "at https://git",
    );
}

#[test]
fn a_sync_says_what_it_waits_for_and_is_stuck_only_after_a_while() {
    let message = "waiting for completion of hook batch/Job/migrate";
    let running = |seconds| operation("Running", seconds, json!({"message": message}));
    check(&[&running(600)], Cause::Syncing, message);
    let stuck = check(&[&running(601)], Cause::StuckSync, message);
    assert!(
        stuck
            .remedy
            .ends_with("`argocd app terminate-op argocd/web`.")
    );
}

#[test]
fn a_sync_that_waits_for_its_turn_or_for_the_repo_server_says_so() {
    let queued = |seconds| {
        operation(
            "Running",
            seconds,
            json!({"syncResult": {"revision": "abc"}}),
        )
    };
    check(&[&queued(600)], Cause::SyncQueued, "");
    check(&[&queued(601)], Cause::SyncNotStarted, "");
    let begun = json!({"syncResult": {"resources": [{"kind": "Job"}]}});
    check(&[&operation("Running", 9, begun)], Cause::Syncing, "");

    let message = json!({"message": format!("{AWAITS_REPO_SERVER}refused")});
    check(
        &[&operation("Running", 9, message)],
        Cause::AwaitingRepoServer,
        "refused",
    );
}

#[test]
fn a_sync_that_an_outage_has_ended_has_not_failed_for_good() {
    let ended = |message| {
        let by = json!({"initiatedBy": {"automated": true}});
        let state = json!({"message": message, "finishedAt": ago(9), "operation": by, "syncResult": {"revision": "abc"}});
        operation("Error", 90, state)
    };
    let outage = ended("ComparisonError: Failed to load live state: EOF");
    check(&[&outage], Cause::SyncEnded, "EOF");
    check(&[&ended("refused")], Cause::SyncFailed, "refused");
    let manual = json!({"spec": {"syncPolicy": null}});
    check(&[&outage, &manual], Cause::SyncFailed, "EOF");

    let window =
        json!({"kind": "deny", "schedule": "0 7 * * *", "duration": "3h", "applications": ["web"]});
    let project = json!({"metadata": {"name": "default"}, "spec": {"syncWindows": [window]}});
    let project = Project::alone(serde_json::from_value(project).unwrap());
    let around = Surroundings {
        project: Some(&project),
        ..calm()
    };
    check_in(&around, &[&outage], Cause::SyncWindow, "EOF");
}

#[test]
fn a_failing_sync_gives_its_error_and_its_next_attempt() {
    let retrying = |count| {
        operation(
            "Running",
            90,
            json!({"message": "denied", "retryCount": count, "finishedAt": ago(4)}),
        )
    };
    assert_eq!(
        check(&[&retrying(1)], Cause::Retrying, "denied").next_at,
        Some(ago(-6))
    );
    assert_eq!(
        check(&[&retrying(3)], Cause::SyncKeepsFailing, "denied").next_at,
        Some(ago(-36))
    );

    let failed = |revision, dry_run| {
        let hook =
            json!({"kind": "Job", "name": "smoke", "hookPhase": "Failed", "message": "exit 1"});
        let result = json!({"revision": revision, "resources": [hook]});
        operation(
            "Failed",
            90,
            json!({"syncResult": result, "operation": {"sync": {"dryRun": dry_run}}}),
        )
    };
    check(
        &[&failed("abc", false)],
        Cause::SyncFailed,
        "Job smoke: exit 1",
    );
    let automated = json!({"status": {"operationState": {"finishedAt": ago(9), "operation": {"initiatedBy": {"automated": true}}}}});
    let open = [&failed("abc", false), &automated, &out_of_sync()];
    check(&open, Cause::SyncEnded, "exit 1");
    check(
        &[
            &open[..],
            &[&condition("SyncError", "Failed last sync attempt")],
        ]
        .concat(),
        Cause::SyncFailed,
        "exit 1",
    );
    check(&[&failed("older", false)], Cause::Deployed, "");
    check(&[&failed("abc", true)], Cause::Deployed, "");
}

#[test]
fn a_closed_window_matters_only_to_a_pending_sync_and_says_when_it_opens() {
    let window = |kind, schedule, duration| json!({"kind": kind, "schedule": schedule, "duration": duration, "applications": ["web"]});
    for (windows, opens_in) in [
        (json!([window("deny", "0 7 * * *", "3h")]), Some(2 * 3600)),
        (
            json!([window("allow", "30 22 * * *", "1h")]),
            Some(14 * 3600 + 1800),
        ),
        (
            json!([
                window("allow", "0 9 * * *", "5h"),
                window("deny", "0 8 * * *", "3h")
            ]),
            Some(3 * 3600),
        ),
        (json!([window("deny", "* * * * *", "1h")]), None),
    ] {
        let project = json!({"metadata": {"name": "default"}, "spec": {"syncWindows": windows}});
        let project = Project::alone(serde_json::from_value(project).unwrap());
        let around = Surroundings {
            project: Some(&project),
            ..calm()
        };
        let held = check_in(
            &around,
            &[&out_of_sync()],
            Cause::SyncWindow,
            "ConfigMap shop/web",
        );
        assert_eq!(held.next_at, opens_in.map(|seconds: i64| ago(-seconds)));
        check_in(&around, &[], Cause::Deployed, "");
    }
    let blocked = operation(
        "Running",
        9,
        json!({"message": "Sync operation blocked by sync window"}),
    );
    check(&[&blocked], Cause::SyncWindow, "");
}

#[test]
fn a_failed_hydration_is_not_hidden_by_the_green_of_the_last() {
    let status = json!({"sourceHydrator": {"currentOperation": {"phase": "Failed", "message": "may not push"}}});
    check(
        &[&json!({"spec": {"sourceHydrator": {}}, "status": status})],
        Cause::HydrationFailed,
        "may not push",
    );
    check(&[&json!({"status": status})], Cause::Deployed, "");

    let warning = condition("HydrationWarning", "Nothing hydrates");
    for (run, cause) in [
        (Value::Null, Cause::HydrationFailed),
        (json!({"phase": "Hydrating"}), Cause::HydrationFailed),
        (
            json!({"phase": "Hydrated", "finishedAt": ago(99)}),
            Cause::HydrationFailed,
        ),
        (
            json!({"phase": "Hydrated", "finishedAt": ago(9)}),
            Cause::Deployed,
        ),
    ] {
        let app = json!({"spec": {"sourceHydrator": {}}, "status": {"sourceHydrator": {"currentOperation": run}}});
        check(&[&app, &warning], cause, "Nothing hydrates");
    }
}

#[test]
fn a_held_deletion_is_not_taken_for_a_fight_or_a_fault() {
    let deleted = json!({"metadata": {"deletionTimestamp": ago(5)}});
    for (message, cause) in [
        ("Not yet known to be unused: a", Cause::DeletionPutOff),
        ("Still in use: a", Cause::DeletionHeld),
    ] {
        check(
            &[&out_of_sync(), &condition("SharedResourceWarning", message)],
            cause,
            message,
        );
        check(
            &[&deleted, &condition("DeletionError", message)],
            cause,
            message,
        );
    }
    check(
        &[
            &out_of_sync(),
            &condition("SyncError", "Over the prune limit: 9"),
        ],
        Cause::DeletionHeld,
        "",
    );
}

#[test]
fn a_hold_that_is_over_does_not_hide_a_stuck_finalizer() {
    let deleted = |approved: Option<Time>| {
        let marks = json!({"argocd.argoproj.io/deletion-approved": approved});
        json!({"metadata": {"deletionTimestamp": ago(900), "finalizers": ["a.io/b"], "annotations": marks}})
    };
    let in_use = condition("DeletionError", "Still in use: a");
    check(&[&deleted(Some(ago(31))), &in_use], Cause::DeletionHeld, "");
    check(
        &[&deleted(Some(ago(29))), &in_use],
        Cause::StuckDeletion,
        "a.io/b",
    );

    let mut doubt = condition("DeletionError", "Not yet known to be unused: a");
    doubt["status"]["conditions"][0]["lastTransitionTime"] = json!(ago(300));
    check(&[&deleted(None), &doubt], Cause::StuckDeletion, "a.io/b");
}

#[test]
fn a_deletion_names_its_finalizers() {
    let deleted = |seconds| json!({"metadata": {"deletionTimestamp": ago(seconds), "finalizers": ["a.io/b"]}});
    check(&[&deleted(5)], Cause::Deleting, "a.io/b");
    check(&[&deleted(601)], Cause::StuckDeletion, "a.io/b");
    check(
        &[&deleted(5), &condition("DeletionError", "forbidden")],
        Cause::StuckDeletion,
        "forbidden",
    );
}

#[test]
fn drift_is_a_loop_only_if_it_keeps_coming_back_at_once() {
    let notes = [("argocd/web".to_owned(), vec!["set by hpa".to_owned()])].into();
    let report = Report {
        notes,
        ..Report::default()
    };
    let around = Surroundings {
        report: Some(&report),
        ..calm()
    };
    let looping = check_in(
        &around,
        &[&out_of_sync(), &healed(3, 2)],
        Cause::SelfHealLoop,
        "set by hpa",
    );
    assert_eq!(looping.next_at, Some(ago(-16)));
    check(&[&out_of_sync(), &healed(2, 2)], Cause::SyncDue, "");
    check(&[&out_of_sync(), &healed(9, 86_400)], Cause::SyncDue, "");
    check(&[&healed(9, 2)], Cause::Deployed, "");
}

#[test]
fn what_somebody_chose_is_no_fault_and_neither_is_a_rollout() {
    let policy = |automated| json!({"spec": {"syncPolicy": {"automated": automated}}});
    let health = |status, seconds| json!({"status": {"health": {"status": status, "lastTransitionTime": ago(seconds)}}});
    let extra = json!({"status": {"resources": [{"kind": "Job", "name": "old", "status": "OutOfSync", "requiresPruning": true}]}});
    let no_heal = policy(json!({"selfHeal": false}));
    check(
        &[&out_of_sync(), &policy(Value::Null)],
        Cause::NeedsSync,
        "ConfigMap shop/web is out of sync",
    );
    check(
        &[&out_of_sync(), &extra],
        Cause::NeedsPrune,
        "Job old is no longer in Git",
    );
    check(
        &[&out_of_sync(), &no_heal, &healed(0, 99)],
        Cause::Drifted,
        "",
    );
    check(&[&out_of_sync(), &no_heal], Cause::SyncDue, "");
    check(&[&health("Progressing", 60)], Cause::RollingOut, "");
    check(&[&health("Progressing", 601)], Cause::StuckRollout, "");
    check(&[&health("Suspended", 601)], Cause::Suspended, "");
    check(&[&health("Degraded", 1)], Cause::Degraded, "");
    check(
        &[&health("Degraded", 1), &out_of_sync(), &policy(Value::Null)],
        Cause::Degraded,
        "",
    );
}

#[test]
fn applications_behind_one_dead_cluster_are_one_group() {
    let dead = app(&[&condition(
        "ComparisonError",
        "Failed to load live state: no route",
    )]);
    let green = app(&[]);
    let (blocked, fine) = (diagnose(&dead, &calm()), diagnose(&green, &calm()));
    let all = std::iter::repeat_n((&dead, "a", &blocked), 300);
    let groups = group(all.chain([(&dead, "b", &blocked), (&green, "c", &fine)]));
    let sizes = Vec::from_iter(groups.iter().map(|it| (it.cluster, it.members.len())));
    assert_eq!(sizes, [(Some("a"), 300), (Some("b"), 1)]);
    assert_eq!(groups[0].details(), ["Failed to load live state: no route"]);
}

#[test]
fn a_drifted_field_is_put_down_to_the_manager_that_owns_it() {
    let spec = |replicas, image| json!({"spec": {"replicas": replicas, "containers": [{"name": "web", "image": image}]}});
    let owner = |name, fields| json!({"manager": name, "fieldsV1": {"f:spec": fields}});
    let live = json!({"metadata": {"managedFields": [
        owner("updater", json!({"f:containers": {r#"k:{"name":"web"}"#: {"f:image": {}}}})),
        owner("injector", json!({"f:containers": {r#"k:{"name":"proxy"}"#: {"f:image": {}}}})),
    ]}});
    assert_eq!(
        objects::changes(&live, &spec(3, "b"), &spec(1, "a"))
            .unwrap()
            .split("; ")
            .collect::<std::collections::BTreeSet<_>>(),
        [
            "spec.containers[0].image was last set by updater",
            "spec.replicas differs"
        ]
        .into()
    );
}

#[test]
fn a_report_fits_its_limit_keeps_what_comes_first_and_tolerates_later_members() {
    let cluster = |number: usize| ClusterReport {
        name: format!("c{number}"),
        ..Default::default()
    };
    let report = Report {
        clusters: (0..6_000).map(cluster).collect(),
        ..Report::default()
    };
    let text = report.encode(16 << 10);
    assert!(
        (12 << 10..=16 << 10).contains(&text.len()),
        "{}",
        text.len()
    );
    assert!(Report::decode(&text).unwrap().cluster("c0").is_some());
    assert_eq!(
        Report::decode(r#"{"queue": 2, "later": []}"#)
            .unwrap()
            .queue,
        2
    );
}
