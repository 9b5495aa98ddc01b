//! Metrics beside stock's, the alert rules and dashboard that read them, and traces.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;

use tiphys_sandbox::fleet::{Fleet, Replicas, Workload};
use tiphys_sandbox::*;

use crate::support::tiphys;

const DASHBOARD: &str = include_str!("../../../../deploy/chart/files/dashboard.json");
const ALERTS: &str = include_str!("../../../../deploy/chart/files/alerts.yaml");

/// They describe parts of stock that Tiphys does not have.
const NOT_KEPT: [&str; 3] = [
    "argocd_kubectl_",
    "argocd_resource_events_",
    "workqueue_retries_",
];

type Labels = BTreeMap<String, String>;

fn samples(controller: &Controller) -> Result<Vec<(String, Labels)>> {
    let text = controller.get("/metrics")?.body;
    let sample = |line: &str| {
        let series = line.rsplit_once(' ')?.0;
        let (name, labels) = series.split_once('{').unwrap_or((series, ""));
        let pairs = labels
            .trim_end_matches("\"}")
            .split("\",")
            .filter_map(|it| it.split_once("=\""));
        Some((
            name.to_owned(),
            pairs
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        ))
    };
    Ok(text
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(sample)
        .collect())
}

/// Each series with its label names, and with the values of those that do not vary between runs.
fn shapes(controller: &Controller) -> Result<BTreeSet<String>> {
    const COMPARED: [&str; 9] = [
        "le",
        "autosync_enabled",
        "condition",
        "dry_run",
        "health_status",
        "initiator",
        "label_team",
        "phase",
        "sync_status",
    ];
    let shape = |(name, mut labels): (String, Labels)| {
        // Argo CD 3.5 adds it.
        labels.remove("command");
        let label = |(key, value): (&String, &String)| match value.parse::<f64>() {
            Ok(bound) if key == "le" => format!("le={bound}"),
            _ if COMPARED.contains(&key.as_str()) && !name.contains("k8s_request") => {
                format!("{key}={value}")
            }
            _ => key.clone(),
        };
        format!(
            "{name} {}",
            labels.iter().map(label).collect::<Vec<_>>().join(" ")
        )
    };
    let is_kept = |name: &str| {
        (name.starts_with("argocd_") || name.starts_with("workqueue_"))
            && !NOT_KEPT.iter().any(|prefix| name.starts_with(prefix))
    };
    Ok(samples(controller)?
        .into_iter()
        .filter(|(name, _)| is_kept(name))
        .map(shape)
        .collect())
}

#[test]
fn stocks_series_keep_their_names_labels_and_buckets() -> Result<()> {
    let run = |implementation: &Implementation| {
        let argo = Argo::on_shared_hub("metrics")?;
        let fleet = Fleet::automated(&argo, &[1])?;
        let labels = json!({"metadata": {"labels": {"team": "shop"}}});
        argo.secrets().patch("c0", &labels)?;
        argo.applications().patch("c0-0", &labels)?;
        let broken = argo.application(
            "broken",
            fleet.repo(),
            "missing",
            &fleet.destination("c0")?.server,
            "default",
        );
        broken.with(&labels).create()?;
        let controller = (argo.controller(implementation))
            .args([
                "--metrics-application-labels=team",
                "--metrics-cluster-labels=team",
            ])
            .arg("--metrics-application-conditions=ComparisonError")
            .start()?;
        argo.wait_synced("c0-0")?;
        anyhow::Ok((controller, fleet))
    };
    let ((stock, _one), (ours, _other)) = (run(&Implementation::Stock)?, run(&tiphys())?);
    wait_until("the same series from both", || {
        let (expected, found) = (shapes(&stock)?, shapes(&ours)?);
        let (missing, extra) = (&expected - &found, &found - &expected);
        ensure!(
            missing.is_empty() && extra.is_empty(),
            "missing {missing:#?}, extra {extra:#?}"
        );
        Ok(true)
    })
}

#[test]
fn each_application_is_exported_by_its_owner_only_and_the_shipped_queries_find_their_series()
-> Result<()> {
    let argo = Argo::on_shared_hub("exporters")?;
    let fleet = Fleet::automated(&argo, &[2, 2])?;
    let mut replicas = Replicas::start(argo.controller(&tiphys()), Workload::StatefulSet, 1)?;
    argo.wait_all("synced", Argo::is_synced)?;
    replicas.scale(2)?;
    let owners = fleet.wait_for_balance(&replicas, 2)?;
    for replica in replicas.iter() {
        wait_until("the series to follow their Applications", || {
            let of_applications = samples(replica)?
                .into_iter()
                .filter(|it| it.0.starts_with("argocd_app_"));
            let names: BTreeSet<_> = of_applications
                .filter_map(|mut it| it.1.remove("name"))
                .collect();
            Ok(Vec::from_iter(names) == owners.of_replica(replica.user()))
        })?;
    }

    fleet.destination("c0")?.link.cut();
    wait_until("the cut to show", || {
        let texts = replicas
            .iter()
            .map(|replica| Ok(replica.get("/metrics")?.body));
        let text = texts.collect::<Result<String>>()?;
        Ok(text
            .lines()
            .any(|it| it.starts_with("tiphys_cluster_reachable") && it.ends_with("name=\"c0\"} 0")))
    })?;

    // These exist only while something is amiss.
    let mut known = BTreeSet::from(
        [
            "tiphys_app_deletions_held",
            "tiphys_app_self_heals_total",
            "tiphys_blocked_applications",
            "tiphys_cluster_latency_seconds",
            "tiphys_cluster_object_changes_per_second",
            "tiphys_fleet_stale_applications",
            "tiphys_fleet_unowned_applications",
            "tiphys_incidents_total",
        ]
        .map(str::to_owned),
    );
    known.extend(samples(&replicas[0])?.into_iter().map(|(name, _)| name));
    let words = [ALERTS, DASHBOARD]
        .into_iter()
        .flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'));
    let unknown: Vec<_> = words
        .filter(|it| it.starts_with("tiphys_") && !known.contains(*it))
        .collect();
    assert!(unknown.is_empty(), "{unknown:?}");
    Ok(())
}

#[test]
#[ignore = "needs promtool, which .ci/run installs"]
fn promtool_accepts_the_alerts_and_the_dashboards_queries() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let cases = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/sandbox/alerts.test.yaml"
    );
    sandbox
        .launch("promtool")?
        .args(["test", "rules", cases])
        .run()?
        .success()?;

    let dashboard: Value = DASHBOARD.replace("$__rate_interval", "5m").parse()?;
    let panels = dashboard["panels"].as_array().context("no panels")?.iter();
    let rule = |panel: &Value| json!({"record": format!("panel{}", panel["id"]), "expr": panel["targets"][0]["expr"]});
    let rules =
        json!({"groups": [{"name": "dashboard", "rules": panels.map(rule).collect::<Vec<_>>()}]});
    let check = sandbox.launch("promtool")?;
    let file = check.file("dashboard.yaml", rules.to_string())?;
    check.args(["check", "rules", &file]).run()?.success()?;

    let runbook = include_str!("../../../../docs/operations.md");
    for (_, alert) in ALERTS
        .lines()
        .filter_map(|line| line.split_once("- alert: "))
    {
        assert!(
            runbook.contains(&format!("## {alert}\n")),
            "{alert} is not in the runbook"
        );
    }
    Ok(())
}

/// Reports the `api-key` header and the body of each gRPC call.
async fn collect(
    listener: tokio::net::TcpListener,
    calls: mpsc::Sender<(String, String)>,
) -> Result<()> {
    let mut connection = h2::server::handshake(listener.accept().await?.0).await?;
    while let Some((mut request, mut respond)) = connection.accept().await.transpose()? {
        let calls = calls.clone();
        tokio::spawn(async move {
            let mut body = Vec::new();
            while let Some(chunk) = request.body_mut().data().await {
                body.extend(chunk?);
            }
            let key = request
                .headers()
                .get("api-key")
                .context("no key")?
                .to_str()?
                .to_owned();
            calls.send((key, String::from_utf8_lossy(&body).into_owned()))?;
            let head = ::http::Response::builder().header("content-type", "application/grpc");
            let mut reply = respond.send_response(head.body(())?, false)?;
            reply.send_data(vec![0; 5].into(), false)?;
            reply.send_trailers([("grpc-status".parse()?, 0.into())].into_iter().collect())?;
            anyhow::Ok(())
        });
    }
    Ok(())
}

#[test]
fn traces_reach_the_collector_with_stocks_headers_and_attributes() -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let (address, (sender, calls)) = (listener.local_addr()?, mpsc::channel());
    runtime.spawn(collect(listener, sender));

    let argo = Argo::on_shared_hub("traces")?;
    let _fleet = Fleet::manual(&argo, &[1])?;
    let controller = (argo.controller(&tiphys()))
        .args([
            format!("--otlp-address={address}"),
            "--otlp-attrs=region:north".into(),
        ])
        .env(
            "ARGOCD_APPLICATION_CONTROLLER_OTLP_HEADERS",
            "api-key=hunter2",
        )
        .start()?;
    let mut received = String::new();
    while ![
        "argocd-controller",
        "north",
        "c0-0",
        "refresh",
        "GenerateManifest",
    ]
    .iter()
    .all(|it| received.contains(it))
    {
        let (key, body) = calls.recv_timeout(PATIENCE)?;
        assert_eq!(key, "hunter2");
        received += &body;
    }
    assert_eq!(controller.complaints(), [""; 0]);
    assert!(!controller.log().contains("hunter2"));
    Ok(())
}
