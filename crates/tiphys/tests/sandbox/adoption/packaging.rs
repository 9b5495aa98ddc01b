//! What `deploy/` renders is applied to the hub, and its pods are run by hand: with the
//! ServiceAccount's token, and the arguments and environment that a kubelet would give them.

use std::collections::BTreeSet;
use std::path::Path;

use tiphys_argocd::SecretObject;
use tiphys_object::Manifest;
use tiphys_sandbox::*;

use super::NAME;
use crate::support::{config_map, tiphys};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy");
const REQUIRED: &str = "--set=image.repository=registry.test/tiphys,networkPolicy.enabled=true";

fn helm(sandbox: &Sandbox, release: &str, settings: &[&str]) -> Result<Output> {
    let chart = format!("{DEPLOY}/chart");
    let launch = sandbox
        .launch("helm")?
        .args(["template", release, &chart, "--namespace=argocd"]);
    launch.args(settings).run()
}

/// An install with an Application on each of two clusters, and nothing that serves them.
struct Site {
    argo: Argo,
    repo: GitRepo,
}

impl Site {
    fn new() -> Result<Self> {
        let argo = Argo::start()?;
        let repo = GitRepo::new(argo.sandbox())?;
        repo.commit([("app/a.yaml", config_map("a", "0"))])?;
        for name in ["east", "west"] {
            let cluster = argo.add_cluster(name, argo.hub(), &[name])?;
            argo.application(name, &repo, "app", &cluster.server, name)
                .automated()
                .create()?;
        }
        let (redis, repo_server) = (argo.redis()?, argo.repo_server()?);
        argo.api().apply(&json!({
            "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cmd-params-cm", "namespace": "argocd"},
            "data": {"redis.server": redis.address().to_string(), "repo.server": repo_server.address().to_string()},
        }))?;
        argo.api().apply(&json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "argocd-redis", "namespace": "argocd"},
            "stringData": {"auth": redis.password()},
        }))?;
        Ok(Self { argo, repo })
    }

    /// Applies the objects, and starts `count` pods of the workload among them.
    fn start(&self, objects: &[Value], count: usize) -> Result<Vec<Controller>> {
        objects
            .iter()
            .try_for_each(|object| self.argo.api().apply(object).map(drop))?;
        let workload = objects
            .iter()
            .find(|it| it.group() == "apps")
            .context("no workload")?;
        let pod = &workload["spec"]["template"]["spec"];
        let container = &pod["containers"][0];
        let token = self
            .argo
            .hub()
            .service_account_token("argocd", pod.str_at(&["serviceAccountName"]))?;
        // The sandbox's own addresses are taken away, so that the rendered ones have to work.
        let mut replica = (self.argo.controller(&tiphys()).token(&token))
            .env("REDIS_SERVER", self.argo.nowhere())
            .env("REDIS_PASSWORD", "")
            .env(
                "ARGOCD_APPLICATION_CONTROLLER_REPO_SERVER",
                self.argo.nowhere(),
            );
        for variable in container.list_at(&["env"]) {
            if let Some(value) = self.value_of(variable)? {
                replica = replica.env(variable.str_at(&["name"]), value);
            }
        }
        let args = Vec::from_iter(
            container
                .list_at(&["args"])
                .iter()
                .filter_map(Value::as_str),
        );
        let (subcommand, flags) = match &args[..] {
            ["/usr/local/bin/tiphys", subcommand, flags @ ..] => (*subcommand, flags),
            ["/usr/local/bin/argocd-application-controller", flags @ ..] => ("controller", flags),
            _ => bail!("the image has no such program: {args:?}"),
        };
        let flags = flags
            .iter()
            .copied()
            .filter(|flag| !flag.starts_with("--metrics-port"));
        let replica = replica.subcommand(subcommand).args(flags);
        let host = |ordinal| match workload.kind() {
            "StatefulSet" => format!("{}-{ordinal}", workload.name()),
            _ => format!("{}-7c9d-x{ordinal}z", workload.name()),
        };
        (0..count)
            .map(|ordinal| replica.clone().host_name(&host(ordinal)).start())
            .collect()
    }

    fn value_of(&self, variable: &Value) -> Result<Option<String>> {
        if let Some(from) = variable.at(&["valueFrom", "configMapKeyRef"]) {
            let config_map = self
                .argo
                .config_maps()
                .find(from.str_at(&["name"]))?
                .unwrap_or_default();
            return Ok(config_map["data"][from.str_at(&["key"])]
                .as_str()
                .map(str::to_owned));
        }
        if let Some(from) = variable.at(&["valueFrom", "secretKeyRef"]) {
            let secret = self
                .argo
                .secrets()
                .find(from.str_at(&["name"]))?
                .unwrap_or(json!({}));
            let secret: SecretObject = serde_json::from_value(secret)?;
            return Ok(secret
                .data
                .get(from.str_at(&["key"]))
                .map(|it| it.expose().clone()));
        }
        Ok(variable["value"].as_str().map(str::to_owned))
    }

    /// Two pods must share the clusters and deploy a commit, without a warning.
    fn check_serves(&self, objects: &[Value], label: &str) -> Result<()> {
        let replicas = self.start(objects, 2)?;
        wait_until("each replica owns a cluster", || {
            let records = self
                .argo
                .leases()
                .list_where("labelSelector=tiphys/lease%3Ddestination")?;
            let owner = |lease: &Value| {
                let record: Value =
                    serde_json::from_str(lease.annotation("tiphys/record")?).ok()?;
                Some(record["slices"][0]["owner"]["host"].as_str()?.to_owned())
            };
            let owners = BTreeSet::from_iter(records.iter().filter_map(owner));
            Ok(replicas
                .iter()
                .all(|replica| owners.contains(replica.host_name())))
        })?;
        self.repo.commit([("app/a.yaml", config_map("a", label))])?;
        self.argo
            .redis()?
            .command::<()>(&["DEL", "app|resources-tree|east|1.8.3.gz"])?;
        for name in ["east", "west"] {
            self.argo.refresh(name)?;
            let config_maps = self.argo.api().objects("v1", "ConfigMap", name);
            config_maps.wait("a", "the commit is deployed", |it| {
                it["data"]["value"] == label
            })?;
            self.argo.wait_synced(name)?;
        }
        assert!(self.argo.redis()?.tree("east")?.is_some());
        for replica in &replicas {
            assert_eq!(replica.complaints(), [""; 0], "{label}");
        }
        replicas
            .iter()
            .try_for_each(|replica| replica.stop().map(drop))
    }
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
        (&["--set=image.repository=a"], "set networkPolicy.enabled"),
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
        "{DEPLOY}/chart/files/alerts.yaml"
    ))?)?;
    assert_eq!(
        (&rules["spec"], rules.label("release")),
        (&alerts[0], Some("ours"))
    );
    assert!(objects.iter().any(|it| it.kind() == "PodMonitor"));
    Ok(())
}

#[test]
fn the_kustomize_component_swaps_the_controllers_image_only() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let launch = sandbox.launch("kustomize")?;
    let workload = |kind, name| {
        let pod = json!({"spec": {"containers": [{"name": name, "image": "argocd"}]}});
        json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": {"template": pod}})
    };
    launch.file(
        "base.yaml",
        format!(
            "{}\n---\n{}",
            workload("StatefulSet", NAME),
            workload("Deployment", "argocd-server")
        ),
    )?;
    std::os::unix::fs::symlink(
        format!("{DEPLOY}/kustomize"),
        launch.folder().join("component"),
    )?;
    let overlay = "{namespace: argocd, resources: [base.yaml], components: [component], images: [{name: tiphys, newName: ours/tiphys}]}";
    launch.file("kustomization.yaml", overlay)?;
    let folder = launch.folder().to_owned();
    let objects = parse_yaml(&launch.arg("build").arg(folder).run()?.success()?)?;
    let images = objects
        .iter()
        .filter_map(|it| it.pointer("/spec/template/spec/containers/0/image"));
    assert_eq!(Vec::from_iter(images), ["argocd", "ours/tiphys"]);
    Ok(())
}

/// No container engine is needed for this much: the Dockerfile's last step, in a scratch folder.
#[test]
fn the_image_starts_tiphys_under_the_stock_path_and_keeps_argocd() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let bin = sandbox.new_folder("bin")?;
    std::fs::write(bin.join("argocd"), "stock")?;
    std::os::unix::fs::symlink(bin.join("argocd"), bin.join(NAME))?;
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_tiphys"), bin.join("tiphys"))?;
    let dockerfile = std::fs::read_to_string(format!("{DEPLOY}/Dockerfile"))?;
    let step = dockerfile
        .lines()
        .rev()
        .find_map(|line| line.strip_prefix("RUN "))
        .context("no step")?;
    let step = step.replace("/usr/local/bin", r#""$0""#);
    sandbox
        .launch("sh")?
        .args(["-c", &step])
        .arg(&bin)
        .run()?
        .success()?;
    assert!(
        sandbox
            .launch(bin.join(NAME))?
            .arg("--help")
            .run()?
            .success()?
            .contains("--adopted-only")
    );
    assert_eq!(std::fs::read_to_string(bin.join("argocd"))?, "stock");
    assert!(dockerfile.ends_with("USER 999\n") && !dockerfile.contains("ENTRYPOINT"));
    Ok(())
}

/// For Argo CD's chart or manifests with `deploy/` applied, for two replicas in `argocd`.
#[test]
#[ignore = "needs TIPHYS_TEST_INSTALLS, a folder of rendered installs"]
fn rendered_installs_of_argo_cd_serve_with_tiphys() -> Result<()> {
    let site = Site::new()?;
    for file in Path::new(&std::env::var("TIPHYS_TEST_INSTALLS")?).read_dir()? {
        let file = file?;
        let mut objects = parse_yaml(&std::fs::read_to_string(file.path())?)?;
        objects.retain(|it| {
            it.name().contains("application-controller") && it["spec"]["replicas"] != 0
        });
        site.check_serves(&objects, &file.file_name().to_string_lossy())?;
        for object in &objects {
            let namespace = if object.kind().starts_with("Cluster") {
                ""
            } else {
                "argocd"
            };
            (site
                .argo
                .api()
                .objects(object.str_at(&["apiVersion"]), object.kind(), namespace))
            .delete(object.name())?;
        }
        println!("{} serves", file.path().display());
    }
    Ok(())
}
