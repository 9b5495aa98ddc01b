use serde_json::{Value, json};
use tiphys_object::Manifest;
use tiphys_reconcile::app::Summary;
use tiphys_reconcile::assign::Coverage;

use super::*;
use crate::install::SHARD_MAP;
use crate::install::fixtures::{ago, app, cluster, fleet, install, split_fleet, stateful_set};
use crate::output::uncoloured;

fn healthy() -> Vec<Value> {
    fleet(2, &[("a", 2), ("b", 3)])
}

fn with(mut object: Value, path: &[&str], value: impl Serialize) -> Value {
    object.set_at(path, json!(value));
    object
}

fn checked(name: &str, cluster: &str, seconds_ago: i64) -> Value {
    with(
        app(name, cluster),
        &["status", "reconciledAt"],
        ago(seconds_ago),
    )
}

fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

/// `changed` is added to a healthy install, and replaces its namesakes.
fn report(changed: Vec<Value>) -> Report {
    Examination::new(
        &install([healthy(), changed].concat()),
        Limits::default(),
        ago(0),
    )
    .report()
}

#[track_caller]
fn check(changed: Vec<Value>, expected: &[&str]) {
    let summaries: Vec<_> = report(changed)
        .findings
        .into_iter()
        .map(|it| it.summary)
        .collect();
    assert_eq!(summaries, expected);
}

#[test]
fn a_healthy_install_gets_not_a_word() {
    let report = report(Vec::new());
    assert_eq!(
        (report.to_string(), report.not_checked),
        (String::new(), Vec::new())
    );
}

#[test]
fn an_orphaned_cluster_is_one_finding_that_keeps_observed_and_computed_apart() {
    let expected = "\
[stale] a: 2 of 2 Applications not being checked
  objects       argocd/a-0, argocd/a-1
  observed      the longest has gone 57h without a check
  observed      2 of them still show Synced and Healthy
  computed      round-robin puts this cluster on shard 1
  likely cause  No replica takes this cluster for its own: its replica is gone or frozen, or the replicas have computed different tables.
  remedy        Restart all the controller's pods, not only one, so that they agree again.
";
    let orphans = vec![checked("a-0", "a", 57 * 3600), checked("a-1", "a", 601)];
    assert_eq!(uncoloured(report(orphans)), expected);
}

#[test]
fn what_is_paused_or_checked_rarely_on_purpose_is_not_stale() {
    let skip = [
        "metadata",
        "annotations",
        "argocd.argoproj.io/skip-reconcile",
    ];
    let old = || checked("a-0", "a", 3000);
    let period = |period| config_map("argocd-cm", json!({"timeout.reconciliation": period}));
    check(vec![old()], &["a: 1 of 2 Applications not being checked"]);
    check(vec![with(old(), &skip, "true")], &[]);
    check(vec![old(), with(cluster("a"), &skip, "true")], &[]);
    check(vec![old(), period("1h")], &[]);
    check(vec![old(), period("0")], &[]);
}

#[test]
fn requests_and_syncs_are_reported_once_they_have_waited() {
    let requested = |fields: &Value, seconds| {
        let writers = json!([{"time": ago(seconds), "fieldsV1": fields}]);
        let app = with(app("a-0", "a"), &["metadata", "managedFields"], writers);
        let refresh = ["metadata", "annotations", "argocd.argoproj.io/refresh"];
        vec![match fields.get("f:operation") {
            Some(_) => with(app, &["operation"], json!({})),
            None => with(app, &refresh, "normal"),
        }]
    };
    let refresh = json!({"f:metadata": {"f:annotations": {"f:argocd.argoproj.io/refresh": {}}}});
    check(requested(&refresh, 30), &[]);
    check(
        requested(&refresh, 200),
        &["a: 1 of 2 Applications waiting for a refresh"],
    );

    check(
        requested(&json!({"f:operation": {}}), 200),
        &["a: 1 of 2 Applications waiting for a sync to start"],
    );
    let stuck = ["argocd/a-0: its sync does not end"];
    for (phase, seconds, expected) in [
        ("Running", 500, &[][..]),
        ("Terminating", 700, &stuck),
        ("Succeeded", 700, &[]),
    ] {
        let state = json!({"phase": phase, "startedAt": ago(seconds)});
        check(
            vec![with(app("a-0", "a"), &["status", "operationState"], state)],
            expected,
        );
    }
}

fn only_finding(install: &Install) -> String {
    let report = Examination::new(install, Limits::default(), ago(0)).report();
    assert_eq!(report.findings.len(), 1, "{report}");
    uncoloured(report)
}

#[test]
fn a_stock_pod_that_keeps_tiphys_aside_and_checks_nothing_is_named() {
    let mut install = split_fleet();
    install.fleet.records.clear();
    let reason = Coverage::new(false, &["stock-0".to_owned()]).standby_reason();
    for replica in &mut install.fleet.replicas {
        std::sync::Arc::make_mut(&mut replica.member).standby = reason.as_deref().map(Into::into);
    }
    install.apps[0].reconciled_at = Some(ago(9_000));
    let text = only_finding(&install);
    assert!(
        text.contains("pod stock-0") && text.contains("--force"),
        "{text}"
    );
}

#[test]
fn a_sync_that_never_gets_its_turn_is_put_down_to_the_processors() {
    let mut install = split_fleet();
    let state = json!({"phase": "Running", "startedAt": ago(700)});
    let queued = with(
        app("small-9", "small"),
        &["status", "operationState"],
        state,
    );
    install
        .apps
        .push(Summary::read(queued.to_string().as_bytes()).unwrap());
    let text = only_finding(&install);
    assert!(
        text.contains("waiting for a sync to start") && text.contains("--operation-processors"),
        "{text}"
    );
}

#[test]
fn a_pin_must_be_the_number_of_a_shard() {
    let pinned = |pin| vec![with(cluster("a"), &["stringData", "shard"], pin)];
    check(pinned("1"), &[]);
    for pin in ["2", "-1", "1\n", "one"] {
        check(
            pinned(pin),
            &["the pin of the cluster Secret a cannot be followed"],
        );
    }
}

#[test]
fn duplicate_secrets_and_unknown_destinations_are_named() {
    let twin = with(cluster("twin"), &["stringData", "server"], "https://a/");
    check(
        vec![twin],
        &["the cluster Secret twin is a duplicate or is malformed"],
    );
    let lost = vec![app("x", "me:hunter2@gone"), app("y", "me:hunter2@gone")];
    check(
        lost.clone(),
        &["https://gone, 2 Applications: the destination is not a registered cluster"],
    );
    assert_eq!(
        report(lost).findings[0].observed,
        ["no cluster has the URL https://gone"]
    );
}

#[test]
fn replica_counts_must_agree() {
    let counts = |pods, shards| {
        vec![stateful_set(
            pods,
            &[("ARGOCD_CONTROLLER_REPLICAS", shards)],
        )]
    };
    check(counts(1, ""), &[]);
    check(counts(2, "3"), &["2 pods for 3 shards"]);
    check(counts(2, ""), &["2 pods for 1 shard"]);
    check(
        counts(0, "2"),
        &["no controller is running, which blocks 5 Applications"],
    );
}

#[test]
fn a_dead_entry_in_the_shard_map_matters_in_dynamic_mode_only() {
    let slot = |shard, seconds| json!({"ShardNumber": shard, "ControllerName": "pod", "HeartbeatTime": ago(seconds)});
    let map = |slots: Value| {
        config_map(
            SHARD_MAP,
            json!({"shardControllerMapping": slots.to_string()}),
        )
    };
    let dynamic = || stateful_set(2, &[("ARGOCD_ENABLE_DYNAMIC_CLUSTER_DISTRIBUTION", "true")]);
    let dead = || map(json!([slot(0, 5), slot(1, 45)]));
    check(vec![dynamic(), map(json!([slot(0, 5), slot(1, 25)]))], &[]);
    check(vec![dead()], &[]);
    let observed = |objects| report(objects).findings.remove(0).observed;
    assert_eq!(
        observed(vec![dynamic(), dead()]),
        ["shard 1: pod has been silent for 45s"]
    );
    assert!(
        observed(vec![dynamic(), map(json!([slot(0, 5)]))])[0].starts_with("it lists 1 shard,")
    );
}

#[test]
fn a_pod_outside_the_shard_map_is_reported_once_it_has_had_time() {
    let slots = json!([{"ShardNumber": 0, "ControllerName": "listed", "HeartbeatTime": ago(5)}]);
    let map = config_map(
        SHARD_MAP,
        json!({"shardControllerMapping": slots.to_string()}),
    );
    let mut install = install([healthy(), vec![map]].concat());
    let pods = [("listed", 900), ("new", 60), ("woken", 900)];
    install.pods = pods.map(|(name, age)| (name.to_owned(), ago(age))).into();
    let findings = Examination::new(&install, Limits::default(), ago(0))
        .report()
        .findings;
    assert_eq!(
        Vec::from_iter(findings.iter().map(|it| &it.objects)),
        [&["Pod woken"]]
    );
}

#[test]
fn the_workloads_own_period_decides_what_is_stale() {
    let mut workload = stateful_set(2, &[("ARGOCD_CONTROLLER_REPLICAS", "2")]);
    let old = checked("a-0", "a", 3_000);
    assert_eq!(
        report(vec![workload.clone(), old.clone()]).findings.len(),
        1
    );
    workload["spec"]["template"]["spec"]["containers"][0]["args"] = json!(["--app-resync=3600"]);
    check(vec![workload, old], &[]);
}

#[test]
fn skew_is_reported_when_it_is_large_and_can_be_helped() {
    check(
        fleet(3, &[("a", 10), ("b", 50), ("c", 500)]),
        &["shard 0 has 2.68 times the mean load"],
    );
    check(fleet(3, &[("c", 60)]), &[]);
}

#[test]
fn metrics_count_by_cluster_and_vanish_when_the_hub_cannot_be_read() {
    let install = install([healthy(), vec![checked("a-0", "a", 900)]].concat());
    let examination = Examination::new(&install, Limits::default(), ago(0));
    let text = serve::encode(Some((&examination, &examination.report())));
    for line in [
        r#"tiphys_doctor_findings{kind="stale"} 1"#,
        r#"tiphys_doctor_findings{kind="skew"} 0"#,
        r#"tiphys_doctor_stale_applications{dest_cluster="a"} 1"#,
        r#"tiphys_doctor_oldest_check_age_seconds{dest_cluster="b"} 60"#,
    ] {
        assert!(text.lines().any(|it| it == line), "{line} is not in {text}");
    }
    let blind = serve::encode(None);
    let samples: Vec<_> = blind
        .lines()
        .filter(|line| !line.starts_with('#'))
        .collect();
    assert_eq!(samples, ["tiphys_doctor_up 0"]);
}
