//! `doctor`, `plan` and `wait` against stock's controller, driven into the faults that it has.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tiphys_sandbox::fleet::{Fleet, Replicas, Workload};
use tiphys_sandbox::*;

use crate::support::{run_tiphys, tiphys_command, tiphys_json};

const CONTROLLER: &str = "argocd-application-controller";

fn findings(argo: &Argo, kind: &str, stale_after: &str) -> Result<Vec<Value>> {
    let report = tiphys_json(argo, &["doctor", "--stale-after", stale_after])?;
    let all = report["findings"].as_array().context("no findings")?;
    Ok(all
        .iter()
        .filter(|it| it["kind"] == kind)
        .cloned()
        .collect())
}

/// The Applications that findings of one kind name.
fn named(argo: &Argo, kind: &str, stale_after: &str) -> Result<BTreeSet<String>> {
    let findings = findings(argo, kind, stale_after)?;
    let objects = findings
        .iter()
        .filter_map(|it| it["objects"].as_array())
        .flatten();
    Ok(objects
        .filter_map(|it| Some(it.as_str()?.split_once('/')?.1.to_owned()))
        .collect())
}

fn grant(argo: &Argo, account: &str, rules: Value) -> Result<()> {
    let (version, group) = ("rbac.authorization.k8s.io/v1", "rbac.authorization.k8s.io");
    let metadata = json!({"name": account, "namespace": argo.namespace()});
    argo.api().apply(
        &json!({"apiVersion": version, "kind": "Role", "metadata": metadata, "rules": rules}),
    )?;
    argo.api().apply(&json!({
        "apiVersion": version, "kind": "RoleBinding", "metadata": metadata,
        "roleRef": {"apiGroup": group, "kind": "Role", "name": account},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": argo.namespace()}],
    }))?;
    Ok(())
}

/// Stock's heartbeat depends on the readiness probe.
fn probe(pod: &Controller) -> Background {
    let url = format!("{}/healthz", pod.url());
    Background::repeat(Duration::from_secs(2), move || drop(http::get(&url)))
}

fn add_running_pod(argo: &Argo, name: &str) -> Result<()> {
    argo.api().create(&json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "namespace": argo.namespace(), "labels": {"app.kubernetes.io/name": CONTROLLER}},
        "spec": {"containers": [{"name": "controller", "image": "argocd"}]},
    }))?;
    let pods = argo.api().objects("v1", "Pod", argo.namespace());
    let status = json!({"phase": "Running", "startTime": "2020-01-01T00:00:00Z"});
    pods.patch_status(name, &status).map(drop)
}

#[test]
fn a_frozen_stock_replica_is_found_by_doctor_and_fails_wait_while_its_applications_stay_green()
-> Result<()> {
    let argo = Argo::on_shared_hub("doctor")?;
    let fleet = Fleet::automated(&argo, &[2, 2])?;
    let template = (argo.controller(&Implementation::Stock)).args([
        "--sharding-method=round-robin",
        "--app-resync=5",
        "--app-resync-jitter=0",
    ]);
    let mut replicas = Replicas::start(template, Workload::Deployment, 2)?;
    let _kubelets = Vec::from_iter(replicas.iter().map(probe));
    let args = [
        "--sharding-method=round-robin",
        "--dynamic-cluster-distribution-enabled",
    ];
    let container = json!({"name": "controller", "image": "controller", "args": args});
    let patch = json!({"spec": {"template": {"spec": {"containers": [container]}}}});
    argo.api()
        .objects("apps/v1", "Deployment", argo.namespace())
        .patch(CONTROLLER, &patch)?;
    argo.wait_all("synced", Argo::is_synced)?;

    // The pod's ServiceAccount has no rights, and the rules that doctor prints are those it needs.
    let lack = findings(&argo, "missing-rights", "10m")?;
    let denied = lack[0]["observed"].as_array().context("no rules")?.iter();
    let rules =
        denied.filter_map(|it| it.as_str()?.strip_prefix("denied: ")?.parse::<Value>().ok());
    grant(&argo, "default", rules.collect())?;
    wait_until("doctor to have nothing to say", || {
        let output = run_tiphys(&argo, &["doctor"])?;
        ensure!(output.code == Some(0), "{}", output.stdout);
        Ok(output.stdout.is_empty() && output.stderr.is_empty())
    })?;

    let owners = fleet.wait_for_balance(&replicas, 2)?;
    let [orphans, kept] = [0, 1].map(|pod| owners.of_replica(replicas[pod].user()));
    replicas[0].pause();
    let commit = fleet.commit("second")?;

    run_tiphys(
        &argo,
        &["wait", &kept[0], &kept[1], "--revision", &commit[..8]],
    )?
    .success()?;
    argo.cli(&["app", "wait", &orphans[0], "--sync", "--health"])?
        .success()?;
    let refused = run_tiphys(&argo, &["wait", &orphans[0], "--timeout=2s"])?;
    assert_eq!(refused.code, Some(1));
    assert!(
        refused
            .stdout
            .contains("no controller has checked it since"),
        "{}",
        refused.stdout
    );

    argo.request_sync(&orphans[1], &json!({}))?;
    let set = |names: &[String]| BTreeSet::from_iter(names.iter().cloned());
    wait_until("the dead entry", || {
        Ok(!findings(&argo, "shard-map", "20s")?.is_empty())
    })?;
    wait_until("only the orphans to be stale", || {
        Ok(named(&argo, "stale", "20s")? == set(&orphans))
    })?;
    // The two requests are younger than the last refresh, so they take longer to become findings.
    for (kind, expected) in [
        ("unanswered-refresh", &orphans[..1]),
        ("stuck-operation", &orphans[1..]),
    ] {
        wait_until(kind, || Ok(named(&argo, kind, "20s")? == set(expected)))?;
    }
    let cluster = orphans[0].split('-').next().context("no cluster")?;
    assert_eq!(
        findings(&argo, "shard-map", "20s")?[0]["computed"],
        json!([format!("no pod serves {cluster}")])
    );

    // Someone who may list nothing but Applications still learns of the orphans.
    let token = argo
        .hub()
        .service_account_token(argo.namespace(), "viewer")?;
    grant(
        &argo,
        "viewer",
        json!([{"apiGroups": ["argoproj.io"], "resources": ["applications"], "verbs": ["list"]}]),
    )?;
    wait_until("a narrower report", || {
        let output = run_tiphys(&argo, &["doctor", "--stale-after=20s", "--token", &token])?;
        let is_explained = output.stderr.contains("You may not list Secrets");
        Ok(output.code == Some(1) && output.stdout.contains(&orphans[0]) && is_explained)
    })?;

    let port = Port::reserve()?;
    let serve = [
        "doctor",
        "--stale-after=20s",
        "--serve",
        &port.address().to_string(),
    ]
    .map(str::to_owned);
    let exporter = tiphys_command(&argo)?
        .args(serve)
        .ready_on(port.address())
        .start()?;
    let metrics = http::get(&format!("http://{}/metrics", port.address()))?.body;
    assert!(
        metrics.contains(&format!(
            "tiphys_doctor_stale_applications{{dest_cluster=\"{cluster}\"}} 2"
        )),
        "{metrics}"
    );
    assert!(exporter.stop()?.success());

    // The frozen pod is replaced, and then wakes.
    let woken = replicas.replace(0)?;
    let _kubelet = probe(&replicas[0]);
    fleet.census()?;
    for pod in replicas.iter().chain([&woken]) {
        add_running_pod(&argo, pod.host_name())?;
    }
    woken.resume();
    wait_until("the woken pod to be all that is wrong with the map", || {
        let found = findings(&argo, "shard-map", "20s")?;
        let objects = Vec::from_iter(found.iter().map(|it| &it["objects"]));
        ensure!(
            objects == [&json!([format!("Pod {}", woken.host_name())])],
            "{found:?}"
        );
        Ok(true)
    })
}

#[test]
fn doctor_names_the_applications_that_consistent_hashing_orphans() -> Result<()> {
    let argo = Argo::on_shared_hub("hashing")?;
    let mut fleet = Fleet::manual(&argo, &[1; 8])?;
    let template = argo
        .controller(&Implementation::Stock)
        .arg("--sharding-method=consistent-hashing");
    let _replicas = Replicas::start(template, Workload::StatefulSet, 3)?;
    fleet.census()?;

    // Each replica counts only the new Applications that it owns, so their tables drift apart.
    // Where they do depends on the Secrets' random UIDs.
    let mut clusters = fleet.clusters().into_iter().cycle();
    wait_until("doctor to name exactly the orphans", || {
        let pending = pending_refreshes(&argo)?;
        if !pending.is_empty() {
            return Ok(named(&argo, "unanswered-refresh", "10s")? == pending);
        }
        for cluster in clusters.by_ref().take(3) {
            fleet.add_applications(&cluster, 6)?;
        }
        fleet
            .applications()
            .iter()
            .try_for_each(|name| argo.request_refresh(name))?;
        Ok(false)
    })
}

fn pending_refreshes(argo: &Argo) -> Result<BTreeSet<String>> {
    let pending = argo
        .applications()
        .list()?
        .into_iter()
        .filter(|it| !Argo::is_refreshed(it));
    Ok(pending
        .filter_map(|it| Some(it["metadata"]["name"].as_str()?.to_owned()))
        .collect())
}

#[test]
fn stocks_methods_give_stocks_shard_numbers() -> Result<()> {
    let argo = Argo::on_shared_hub("methods")?;
    let repo = GitRepo::new(argo.sandbox())?;
    // The UIDs, which the methods hash, are new in every run. Nothing connects to these clusters.
    let paused =
        json!({"metadata": {"annotations": {"argocd.argoproj.io/skip-reconcile": "true"}}});
    for number in 0..40 {
        let (name, server) = (
            format!("c{number}"),
            format!("https://{}/{number}", argo.nowhere()),
        );
        let mut secret = argo.cluster_secret(&name, &server, "unused");
        if let Some(pin) = ["2", "99", "12", "x"].get(number) {
            secret["stringData"]["shard"] = json!(pin);
        }
        argo.api().create(&secret)?;
        for index in 0..number * number % 7 {
            let spelling = if (number + index) % 9 == 0 {
                format!("{server}/")
            } else {
                server.clone()
            };
            let app =
                argo.application(&format!("{name}-{index}"), &repo, ".", &spelling, "default");
            if (number + index) % 5 == 0 {
                app.by_name(&name)
            } else {
                app
            }
            .with(&paused)
            .create()?;
        }
    }

    // From 12 replicas on, points on the ring collide.
    for (method, replicas) in [
        ("legacy", 5),
        ("round-robin", 7),
        ("consistent-hashing", 3),
        ("consistent-hashing", 23),
    ] {
        let plan = tiphys_json(
            &argo,
            &[
                "plan",
                "--method",
                method,
                "--replicas",
                &replicas.to_string(),
            ],
        )?;
        let ours: BTreeMap<_, _> = (plan["clusters"].as_array().context("no clusters")?.iter())
            .filter_map(|it| {
                let shard = it["methods"][method].as_object()?.keys().next()?;
                Some((it["server"].as_str()?.to_owned(), shard.clone()))
            })
            .collect();
        assert_eq!(ours.len(), 41);

        let stock = argo.controller(&Implementation::Stock).ordinal(0, replicas);
        let stock = stock
            .args([
                format!("--sharding-method={method}"),
                "--loglevel=info".into(),
            ])
            .start()?;
        let theirs = wait_for("stock to log its table", || {
            let table = assignments(&stock.log());
            Ok((table.len() == ours.len()).then_some(table))
        })?;
        assert_eq!(
            ours,
            theirs,
            "{method} on {replicas} replicas: {:#?}",
            argo.secrets()
                .list()?
                .iter()
                .map(|it| &it["metadata"]["uid"])
                .collect::<Vec<_>>()
        );
    }
    Ok(())
}

fn assignments(log: &str) -> BTreeMap<String, String> {
    let assignment = |line: &str| {
        let entry: Value = line.parse().ok()?;
        let message = entry["msg"].as_str()?.strip_prefix("Cluster ")?;
        let (server, shard) = message.split_once(" has been assigned to shard ")?;
        Some((server.to_owned(), shard.to_owned()))
    };
    log.lines().filter_map(assignment).collect()
}
