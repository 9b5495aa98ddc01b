//! What Tiphys does not ask of its neighbours, and that it misses nothing for that.

use std::time::Duration;

use jiff::Timestamp;
use tiphys_sandbox::*;

use crate::support::{config_map, run_tiphys, tiphys, tiphys_json};

fn renders(argo: &Argo) -> Result<f64> {
    let metrics = argo.repo_server()?.metrics()?;
    let is_render = |line: &&str| {
        line.starts_with("grpc_server_started_total") && line.contains("\"GenerateManifest\"")
    };
    let counts = metrics.lines().filter(is_render);
    Ok(counts
        .filter_map(|it| it.rsplit(' ').next()?.parse::<f64>().ok())
        .sum())
}

#[test]
fn a_sync_asks_the_cluster_only_about_what_has_changed() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let options = ClusterOptions {
        audit_reads: true,
        ..ClusterOptions::default()
    };
    let argo = Argo::install(&Cluster::start_with(&sandbox, &options)?, "argocd")?;
    let (repo, cluster) = (
        GitRepo::new(&sandbox)?,
        argo.add_cluster("c", argo.hub(), &["default"])?,
    );
    let role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: r}, \
        rules: [{apiGroups: [''], resources: [pods], verbs: [get]}]}";
    repo.write("role.yaml", role)?;
    repo.commit((0..30).map(|it| (format!("{it}.yaml"), config_map(&format!("m{it}"), "1"))))?;
    let _controller = argo.controller(&tiphys()).start()?;
    argo.application("web", &repo, ".", &cluster.server, "default")
        .create()?;
    argo.sync("web", &json!({}))?;
    argo.wait_synced("web")?;

    let maps = argo.api().objects("v1", "ConfigMap", "default");
    maps.patch("m1", &json!({"data": {"value": "drifted"}}))?;
    argo.applications().wait("web", "out of sync", |it| {
        it["status"]["sync"]["status"] == "OutOfSync"
    })?;
    repo.commit([("0.yaml", config_map("m0", "2"))])?;
    let start = Timestamp::now();
    argo.sync("web", &json!({}))?;
    let app = argo.wait_synced("web")?;

    let asked = argo.hub().audit().events(|it| {
        it.received > start
            && it.user.starts_with("cluster-")
            && ["get", "patch"].contains(&it.verb.as_str())
            && !it.name.is_empty()
    })?;
    let names = std::collections::BTreeSet::from_iter(asked.iter().map(|it| it.name.as_str()));
    assert_eq!(names, ["m0", "m1"].into());
    assert_eq!(maps.get("m1")?["data"]["value"], "1");
    let results = app["status"]["operationState"]["syncResult"]["resources"].to_string();
    assert_eq!(results.matches(" unchanged\"").count(), 29, "{results}");
    assert!(
        results.contains("role.rbac.authorization.k8s.io/r reconciled. role."),
        "{results}"
    );
    Ok(())
}

/// 250 Applications at a period of 12 s are a large fleet, and stale after 36 s.
#[test]
fn a_large_fleet_rests_and_is_still_seen_to_be_checked() -> Result<()> {
    const APPLICATIONS: usize = 250;

    let argo = Argo::start()?;
    let repo = GitRepo::new(argo.sandbox())?;
    repo.commit([("empty/README", "")])?;
    for index in 0..APPLICATIONS {
        let name = format!("app-{index}");
        argo.application(&name, &repo, "empty", IN_CLUSTER, "default")
            .create()?;
    }
    let flags = ["--app-resync=12", "--app-resync-jitter=0"];
    let _controller = argo.controller(&tiphys()).args(flags).start()?;
    argo.wait_all("synced", Argo::is_synced)?;

    let before = renders(&argo)?;
    let time = |text: &Value| text.as_str().and_then(|it| it.parse::<Timestamp>().ok());
    let resting = wait_for("a stored check to be too old to count", || {
        std::thread::sleep(Duration::from_secs(3));
        let too_old = Timestamp::now() - Duration::from_secs(40);
        let mut apps = argo.applications().list()?.into_iter();
        Ok(apps.find(|app| time(&app["status"]["reconciledAt"]) < Some(too_old)))
    })?;
    assert!(Argo::is_synced(&resting), "{resting}");
    assert!(renders(&argo)? - before < APPLICATIONS as f64 / 10.0);

    let name = resting["metadata"]["name"].as_str().unwrap_or_default();
    let why = tiphys_json(&argo, &["why", name])?;
    assert!(
        time(&why["checkedAt"]) > time(&resting["status"]["reconciledAt"]),
        "{why}"
    );
    run_tiphys(&argo, &["wait", name, "--no-refresh", "--timeout=90s"])?
        .success()
        .map(drop)
}

#[test]
fn a_render_is_repeated_once_the_repo_servers_cache_may_have_lost_it() -> Result<()> {
    let argo = Argo::on_shared_hub("rerender")?;
    let repo = GitRepo::new(argo.sandbox())?;
    let random = config_map("{{ .Release.Name }}", "{{ randAlpha 20 }}");
    let chart = "{apiVersion: v2, name: random, version: 1.0.0}";
    repo.commit([("Chart.yaml", chart), ("templates/map.yaml", &random)])?;
    let flags = ["--app-resync=2", "--app-resync-jitter=2"];
    let _controller = argo.controller(&tiphys()).args(flags).start()?;
    for name in ["a", "b", "c"] {
        argo.application(name, &repo, ".", IN_CLUSTER, argo.namespace())
            .create()?;
        argo.sync(name, &json!({}))?;
    }
    argo.wait_all("synced", Argo::is_synced)?;
    argo.redis()?.command::<()>(&["FLUSHALL"])?;
    argo.wait_all("out of sync", |it| {
        it["status"]["sync"]["status"] == "OutOfSync"
    })
}
