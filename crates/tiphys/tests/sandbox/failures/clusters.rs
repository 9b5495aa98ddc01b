//! Clusters that are sick, swapped, large or behind a gateway.

use std::time::{Duration, Instant};

use tiphys_sandbox::{
    Argo, Cluster, Controller, Gateway, Result, Trouble, Value, ensure, json, wait_until,
};

use super::{Site, conditions, metric};
use crate::support::config_map;

fn comparisons(controller: &Controller) -> Result<f64> {
    Ok(metric(controller, &["argocd_app_reconcile_count"])?.unwrap_or_default())
}

fn wait_status(site: &Site, app: &str, status: &str) -> Result<Value> {
    (site.argo.applications()).wait(app, status, |it| it["status"]["sync"]["status"] == status)
}

/// It names a Service that does not exist, so the API server calls nobody.
fn api_without_backend(group: &str) -> Value {
    json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
        "metadata": {"name": format!("v1.{group}")},
        "spec": {
            "group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
            "insecureSkipTLSVerify": true, "service": {"namespace": "default", "name": "absent"},
        },
    })
}

#[test]
fn cut_watches_cost_no_comparison_and_a_standby_behind_the_url_is_noticed() -> Result<()> {
    let site = Site::new("standby")?;
    // The standby is the older server, so it accepts any version that a watch resumes from.
    let (standby, namespace) = (site.argo.hub(), site.namespace("c"));
    standby.api().create_namespace(&namespace)?;
    let primary = Cluster::start(site.argo.sandbox())?;
    let cluster = site.argo.add_cluster("c", &primary, &[&namespace])?;
    site.add_app("web", "c")?;
    let controller = site.controller().start()?;
    site.argo.wait_synced("web")?;

    std::thread::sleep(Duration::from_secs(3));
    let before = comparisons(&controller)?;
    for _ in 0..5 {
        let connections = cluster.link.accepted_connections();
        cluster.link.redirect(primary.address());
        wait_until("the watches to reconnect", || {
            Ok(cluster.link.accepted_connections() > connections)
        })?;
        std::thread::sleep(Duration::from_secs(2));
    }
    let caused = comparisons(&controller)? - before;
    println!("Five cuts caused {caused} comparisons");

    let version = |cluster: &Cluster| -> Result<u64> {
        let list = cluster
            .api()
            .get("/api/v1/namespaces?limit=1")?
            .body
            .parse::<Value>()?;
        Ok(list["metadata"]["resourceVersion"]
            .as_str()
            .unwrap_or_default()
            .parse()?)
    };
    let noise = site.objects("ConfigMap", "c");
    standby.api().create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "noise", "namespace": namespace}}))?;
    for round in 0..(version(&primary)? + 50).saturating_sub(version(standby)?) {
        noise.patch("noise", &json!({"data": {"round": round.to_string()}}))?;
    }
    cluster.link.redirect(standby.address());
    // Self-heal deploys to the cluster that is there now.
    site.wait_value("c", "web", "1")?;
    assert!(before > 0.0 && caused <= 2.0);
    Ok(())
}

#[test]
fn a_hard_refresh_reads_the_server_whatever_the_watches_say() -> Result<()> {
    let site = Site::new("hard")?;
    let cluster = site.add_cluster("c")?;
    let gateway = Gateway::to(site.argo.hub())?;
    cluster.link.redirect(gateway.address());
    site.add_app("web", "c")?;
    let controller = site.controller().start()?;
    site.argo.wait_synced("web")?;
    controller.stop()?;

    gateway.set(Trouble::SilentWatches);
    let _controller = site.controller().start()?;
    ensure!(Argo::is_synced(&site.argo.refresh("web")?));
    let maps = site.objects("ConfigMap", "c");
    maps.delete("web")?;
    ensure!(
        Argo::is_synced(&site.argo.refresh("web")?),
        "the cache cannot know"
    );

    let hard = json!({"metadata": {"annotations": {"argocd.argoproj.io/refresh": "hard"}}});
    site.argo.applications().patch("web", &hard)?;
    // Well before the check that runs every three minutes.
    let found = || maps.find("web");
    tiphys_sandbox::wait_within(Duration::from_secs(60), "self-heal", found).map(drop)
}

#[test]
fn an_api_with_no_backend_holds_up_only_what_could_depend_on_it() -> Result<()> {
    const GROUP: &str = "broken.example.invalid";

    let site = Site::new("backend")?;
    site.argo
        .configure(&json!({"resource.inclusions": "[{kinds: [ConfigMap, APIService]}]"}))?;
    let server = Cluster::start(site.argo.sandbox())?;
    let namespace = site.namespace("c");
    server.api().create_namespace(&namespace)?;
    site.argo.add_cluster("c", &server, &[])?;
    let maps = server.api().objects("v1", "ConfigMap", &namespace);
    let apis = (server.api()).objects("apiregistration.k8s.io/v1", "APIService", "");
    server
        .api()
        .create(&api_without_backend("external.metrics.k8s.io"))?;

    let chart = |name: &str| format!("{{apiVersion: v2, name: {name}, version: 1.0.0}}");
    site.repo.commit([
        ("adapter/Chart.yaml", chart("adapter")),
        ("adapter/templates/kept.yaml", config_map("adapter", "1")),
        (
            "adapter/templates/api.yaml",
            api_without_backend(GROUP).to_string(),
        ),
        ("chart/Chart.yaml", chart("chart")),
        ("chart/templates/kept.yaml", config_map("chart", "1")),
        ("chart/templates/extra.yaml", config_map("chart-extra", "1")),
        (
            "overlay/kustomization.yaml",
            "resources: [kept.yaml, extra.yaml]".into(),
        ),
        ("overlay/kept.yaml", config_map("overlay", "1")),
        ("overlay/extra.yaml", config_map("overlay-extra", "1")),
        ("plain/map.yaml", config_map("plain", "1")),
    ])?;
    let apps = ["adapter", "chart", "overlay", "plain"];
    for app in apps {
        site.create_app(app, "c", app)?;
    }
    let controller = site.controller().start()?;
    for app in apps {
        wait_status(&site, app, "Synced")?;
    }
    wait_until("the group to be listed", || {
        Ok(server.api().get("/apis")?.body.contains(GROUP))
    })?;
    controller.stop()?;
    let _controller = site.controller().start()?;

    let finalizers = ["resources-finalizer.argocd.argoproj.io/background"];
    (site.argo.applications()).patch("plain", &json!({"metadata": {"finalizers": finalizers}}))?;
    site.argo.applications().delete("plain")?;
    site.argo.applications().wait_gone("plain")?;
    assert_eq!(maps.find("plain")?, None);

    site.repo.remove("chart/templates/extra.yaml")?;
    site.repo
        .commit([("overlay/kustomization.yaml", "resources: [kept.yaml]")])?;
    site.argo.request_refresh("overlay")?;
    site.argo.request_refresh("chart")?;
    maps.wait_gone("overlay-extra")?;
    (site.argo.applications()).wait("chart", "its prune to wait", |app| {
        conditions(app).contains(&format!("the API {GROUP} cannot be discovered"))
    })?;
    maps.get("chart-extra")?;

    // With that API pruned, the one for metrics holds up no chart.
    site.repo.remove("adapter/templates/api.yaml")?;
    site.repo.commit_all()?;
    site.argo.request_refresh("adapter")?;
    apis.wait_gone(&format!("v1.{GROUP}"))?;
    maps.wait_gone("chart-extra")
}

#[test]
fn of_many_namespaces_those_that_applications_use_are_listed_first() -> Result<()> {
    let site = Site::new("many")?;
    site.argo.configure(&json!({"resource.inclusions": null}))?;
    let mut namespaces: Vec<_> = (0..119).map(|n| site.namespace(&format!("a{n}"))).collect();
    namespaces.push(site.namespace("c"));
    site.add_cluster("c")?;
    let patch = json!({"stringData": {"namespaces": namespaces.join(",")}});
    site.argo.secrets().patch("c", &patch)?;
    site.add_app("web", "c")?;

    // At this rate all the lists take over ten minutes.
    let controller = site.controller().env("ARGOCD_K8S_CLIENT_QPS", 5).start()?;
    let started = Instant::now();
    site.wait_value("c", "web", "1")?;
    println!("Synced {:?} after the start", started.elapsed());
    assert_eq!(conditions(&site.argo.refresh("web")?), "null");
    controller.stop().map(drop)
}

#[test]
fn slow_scripts_in_one_cluster_do_not_delay_an_application_in_another() -> Result<()> {
    const JQ: &str = "jqPathExpressions: ['.metadata | select(last(range(1e12)) < 0)']";

    let site = Site::new("scripts")?;
    site.add_cluster("calm")?;
    site.add_app("web", "calm")?;
    let kinds = r#"[{apiGroups: [""], kinds: [ConfigMap, Secret, ServiceAccount]}]"#;
    site.argo
        .configure(&json!({"resource.inclusions": kinds}))?;
    let lua = json!({"resource.customizations.health.Secret": "while true do end"});
    let jq = json!({
        "resource.customizations.ignoreDifferences.ServiceAccount": JQ,
        "resource.customizations.ignoreResourceUpdates.ServiceAccount": JQ,
    });
    let cases = [("lua", "Secret", lua), ("jq", "ServiceAccount", jq)];
    for (name, kind, _) in &cases {
        let object =
            |n| format!("{{apiVersion: v1, kind: {kind}, metadata: {{name: o{n}}}}}\n---\n");
        let objects: String = (0..60).map(object).collect();
        site.repo.commit([(format!("{name}/all.yaml"), objects)])?;
        site.add_cluster(name)?;
        site.create_app(name, name, name)?;
    }
    let _controller = site.controller().env("TOKIO_WORKER_THREADS", 1).start()?;
    site.argo.wait_all("synced", Argo::is_synced)?;

    for (name, kind, rules) in &cases {
        site.argo.configure(rules)?;
        let (objects, touch) = (
            site.objects(kind, name),
            json!({"metadata": {"labels": {"a": "b"}}}),
        );
        for n in 0..60 {
            objects.patch(&format!("o{n}"), &touch)?;
        }
        let mut delays = Vec::new();
        for _ in 0..8 {
            let asked = Instant::now();
            ensure!(Argo::is_synced(&site.argo.refresh("web")?));
            delays.push(asked.elapsed());
            // Were the scripts in its way, it would wait for most of their minute.
            let total: Duration = delays.iter().sum();
            ensure!(total < Duration::from_secs(20), "{name}: {delays:.2?}");
            std::thread::sleep(Duration::from_secs(1));
        }
        println!("{name}: a refresh of the neighbour took {delays:.2?}");
        site.argo.configure(
            &rules
                .as_object()
                .into_iter()
                .flatten()
                .map(|(key, _)| (key, Value::Null))
                .collect(),
        )?;
    }
    Ok(())
}
