//! Tiphys' own chart: its values, and that what it renders serves.

use tiphys_object::Manifest;
use tiphys_sandbox::*;

use super::site::Site;
use super::{CHART, NAME, grant};

const REQUIRED: &str = "--set=image.repository=registry.test/tiphys,networkPolicy.enabled=false";

fn helm(sandbox: &Sandbox, release: &str, settings: &[&str]) -> Result<Output> {
    let launch = sandbox.launch("helm")?;
    let launch = launch.args(["template", release, CHART, "--namespace=argocd"]);
    launch.args(settings).run()
}

fn render(sandbox: &Sandbox, values: Value) -> Result<Vec<Value>> {
    let file = sandbox.new_folder("values")?.join("values.yaml");
    std::fs::write(&file, values.to_string())?;
    let values = format!("--values={}", file.display());
    parse_yaml(&helm(sandbox, "t", &[REQUIRED, &values])?.success()?)
}

fn kinds(objects: &[Value]) -> Vec<&str> {
    let mut kinds = Vec::from_iter(objects.iter().map(|it| it.kind()));
    kinds.sort();
    kinds
}

#[test]
fn every_shape_of_the_chart_has_the_rights_and_settings_that_it_needs() -> Result<()> {
    let site = Site::new()?;
    let render = |release: &str, settings: &str| {
        parse_yaml(&helm(site.argo.sandbox(), release, &[REQUIRED, "--set", settings])?.success()?)
    };
    for (workload, cluster_wide) in [
        ("Deployment", false),
        ("StatefulSet", false),
        ("Deployment", true),
        ("StatefulSet", true),
    ] {
        let release = format!("{}-{cluster_wide}", workload.to_lowercase());
        let objects = render(
            &release,
            &format!("mode=sole,workload={workload},rbac.clusterWide={cluster_wide}"),
        )?;
        site.check_serves(&objects, &release)?;
    }
    // Argo CD's own workload and Role, with Tiphys' image and the addon.
    let stocks_rules = json!([
        {"apiGroups": [""], "resources": ["secrets", "configmaps"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": [""], "resources": ["events"], "verbs": ["create"]},
        {"apiGroups": ["argoproj.io"], "resources": ["*"], "verbs": ["*"]},
    ]);
    grant(&site.argo, NAME, "Role", &stocks_rules)?;
    let mut swapped = render(
        "theirs",
        &format!("mode=sole,rbac.create=false,serviceAccount.existing={NAME}"),
    )?;
    swapped.extend(render("more", "mode=addon")?);
    site.check_serves(&swapped, "addon")?;

    let shadow = site.start(&render("look", "mode=shadow,rbac.clusterWide=false")?, 1)?;
    let canary = site.start(&render("bird", "mode=canary,rbac.clusterWide=false")?, 1)?;
    wait_until("the shadow agrees", || {
        Ok(shadow[0].get("/report")?.body.contains("2 agree"))
    })?;
    assert_eq!(
        [shadow[0].complaints(), canary[0].complaints()].concat(),
        [""; 0]
    );
    Ok(())
}

#[test]
fn the_chart_refuses_missing_or_mistyped_values_and_carries_the_alerts() -> Result<()> {
    let sandbox = Sandbox::new()?;
    for (settings, complaint) in [
        (
            &["--set=networkPolicy.enabled=false"][..],
            "set image.repository",
        ),
        (&["--set=image.repository=a"], "set networkPolicy.isolated"),
        (&[REQUIRED, "--set=mode=full"], "mode"),
        (&[REQUIRED, "--set=replica=3"], "replica"),
    ] {
        let refused = helm(&sandbox, "t", settings)?;
        assert!(
            refused.code != Some(0) && refused.stderr.contains(complaint),
            "{refused:?}"
        );
    }
    let monitored =
        "--set=mode=sole,podMonitor.enabled=true,alerts.enabled=true,alerts.labels.release=ours";
    let objects = parse_yaml(&helm(&sandbox, "t", &[REQUIRED, monitored])?.success()?)?;
    let rules = objects
        .iter()
        .find(|it| it.kind() == "PrometheusRule")
        .context("no rules")?;
    let alerts = parse_yaml(&std::fs::read_to_string(format!(
        "{CHART}/files/alerts.yaml"
    ))?)?;
    assert_eq!(
        (&rules["spec"], rules.label("release")),
        (&alerts[0], Some("ours"))
    );
    assert!(objects.iter().any(|it| it.kind() == "PodMonitor"));

    let carried = "--set=mode=sole,serviceAccount.existing=theirs,initContainers[0].name=plugin,extraEnvFrom[0].prefix=P";
    let objects = parse_yaml(&helm(&sandbox, "t", &[REQUIRED, carried])?.success()?)?;
    let found = |pointer| Vec::from_iter(objects.iter().filter_map(|it| it.pointer(pointer)));
    assert!(objects.iter().all(|it| it.kind() != "ServiceAccount"));
    assert_eq!(found("/subjects/0/name"), ["theirs"; 2]);
    assert_eq!(
        found("/spec/rules/0/subjects/0/serviceAccount/name"),
        ["theirs"]
    );
    assert_eq!(found("/spec/template/spec/serviceAccountName"), ["theirs"]);
    assert_eq!(
        found("/spec/template/spec/initContainers/0/name"),
        ["plugin"]
    );
    assert_eq!(
        found("/spec/template/spec/containers/0/envFrom/0/prefix"),
        ["P"]
    );
    Ok(())
}

#[test]
fn the_chart_takes_what_platform_teams_expect() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let digest = format!("sha256:{}", "a".repeat(64));
    let objects = render(
        &sandbox,
        json!({
            "mode": "canary",
            "image": {"digest": digest},
            "rbac": {"create": false},
            "argocd": {"sentinel": {"addresses": ["a:26379", "b:26379"], "master": "argocd"}},
            "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}],
            "podSecurityContext": {"fsGroup": 999},
            "containerSecurityContext": {"readOnlyRootFilesystem": false, "runAsUser": 1000},
            "serviceMonitor": {"enabled": true, "namespace": "prom", "job": "theirs", "labels": {"release": "prom"}},
            "dashboard": {"enabled": true},
        }),
    )?;
    assert_eq!(
        kinds(&objects),
        [
            "ConfigMap",
            "PodDisruptionBudget",
            "Service",
            "ServiceAccount",
            "ServiceMonitor",
            "StatefulSet"
        ]
    );
    let of_kind = |kind| objects.iter().find(|it| it.kind() == kind).unwrap();
    let workload = &of_kind("StatefulSet")["spec"];
    let pod = &workload["template"]["spec"];
    let container = &pod["containers"][0];
    assert_eq!(
        container["image"],
        format!("registry.test/tiphys:0.1.0@{digest}")
    );
    assert_eq!(
        pod["topologySpreadConstraints"][0]["labelSelector"],
        workload["selector"]
    );
    assert_eq!(pod["securityContext"], json!({"fsGroup": 999}));
    assert_eq!(
        ["readOnlyRootFilesystem", "runAsUser", "runAsNonRoot"]
            .map(|key| &container["securityContext"][key]),
        [&json!(false), &json!(1000), &json!(true)]
    );
    let args = container["args"].to_string();
    assert!(args.contains(r#""--sentinel=a:26379,b:26379","--sentinelmaster=argocd""#));
    let secrets = container.list_at(&["env"]).iter();
    let secrets = secrets.filter(|it| it["valueFrom"]["secretKeyRef"]["name"] == "argocd-redis");
    assert_eq!(
        Vec::from_iter(secrets.map(|it| it.str_at(&["name"]))),
        [
            "REDIS_PASSWORD",
            "REDIS_SENTINEL_PASSWORD",
            "REDIS_SENTINEL_USERNAME",
            "REDIS_USERNAME"
        ]
    );

    let (monitor, service) = (of_kind("ServiceMonitor"), of_kind("Service"));
    assert_eq!(
        (monitor.namespace(), monitor.label("release")),
        ("prom", Some("prom"))
    );
    assert_eq!(
        monitor["spec"]["namespaceSelector"]["matchNames"],
        json!(["argocd"])
    );
    assert_eq!(
        monitor["spec"]["endpoints"][0]["relabelings"][0]["replacement"],
        "theirs"
    );
    for (key, value) in monitor["spec"]["selector"]["matchLabels"]
        .as_object()
        .unwrap()
    {
        assert_eq!(service.label(key), value.as_str());
    }
    assert_eq!(
        service["spec"]["selector"],
        workload["selector"]["matchLabels"]
    );
    let dashboard = of_kind("ConfigMap");
    assert_eq!(dashboard.label("grafana_dashboard"), Some("1"));
    assert_eq!(
        dashboard["data"]["tiphys.json"],
        std::fs::read_to_string(format!("{CHART}/files/dashboard.json"))?
    );
    Ok(())
}

/// `helm upgrade --reuse-values` gives a new chart only the values that the old one had.
#[test]
fn the_chart_does_without_the_values_that_the_first_release_lacked() -> Result<()> {
    let objects = render(
        &Sandbox::new()?,
        json!({
            "mode": "sole", "rbac": {"create": null}, "image": {"digest": null},
            "argocd": {"sentinel": null, "redisSecret": {"usernameKey": null}},
            "podMonitor": {"enabled": true, "namespace": null, "job": null},
            "serviceMonitor": null, "dashboard": null, "flowSchema": null,
            "topologySpreadConstraints": null,
            "podSecurityContext": null, "containerSecurityContext": null,
        }),
    )?;
    assert!(
        ["PodMonitor", "Role", "ClusterRole", "FlowSchema"]
            .iter()
            .all(|it| kinds(&objects).contains(it))
    );
    let found = "/spec/template/spec/containers/0/securityContext/runAsNonRoot";
    assert_eq!(
        objects.iter().find_map(|it| it.pointer(found)),
        Some(&json!(true))
    );
    Ok(())
}

#[test]
fn the_addon_gives_rights_and_alerts_from_under_an_umbrella_chart() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let helm = sandbox.launch("helm")?;
    let dependency = json!({"name": "tiphys", "version": "*", "condition": "tiphys.enabled"});
    let chart = json!({"apiVersion": "v2", "name": "umbrella", "version": "1.0.0", "dependencies": [dependency]});
    let addon = json!({"enabled": true, "mode": "addon", "alerts": {"enabled": true}, "podMonitor": {"enabled": true}});
    helm.file("Chart.yaml", chart.to_string())?;
    helm.file(
        "values.yaml",
        json!({"global": {"domain": "a.test"}, "tiphys": addon}).to_string(),
    )?;
    std::fs::create_dir(helm.folder().join("charts"))?;
    std::os::unix::fs::symlink(CHART, helm.folder().join("charts/tiphys"))?;
    let objects = parse_yaml(&helm.args(["template", "argocd", "."]).run()?.success()?)?;
    assert_eq!(
        kinds(&objects),
        [
            "FlowSchema",
            "PriorityLevelConfiguration",
            "PrometheusRule",
            "Role",
            "RoleBinding"
        ]
    );
    assert_eq!(
        objects.iter().find_map(|it| it.pointer("/subjects/0/name")),
        Some(&json!(NAME))
    );
    Ok(())
}
