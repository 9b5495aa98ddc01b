//! What `deploy/` renders is applied to the hub, and must serve.

use std::path::Path;

use tiphys_object::Manifest;
use tiphys_sandbox::*;

use super::NAME;
use super::site::Site;

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy");
const REQUIRED: &str = "--set=image.repository=registry.test/tiphys,networkPolicy.enabled=true";

fn helm(sandbox: &Sandbox, release: &str, settings: &[&str]) -> Result<Output> {
    let chart = format!("{DEPLOY}/chart");
    let launch = sandbox
        .launch("helm")?
        .args(["template", release, &chart, "--namespace=argocd"]);
    launch.args(settings).run()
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

    let carried = "--set=mode=sole,serviceAccount.existing=theirs,initContainers[0].name=plugin,extraEnvFrom[0].prefix=P";
    let objects = parse_yaml(&helm(&sandbox, "t", &[REQUIRED, carried])?.success()?)?;
    let found = |pointer| Vec::from_iter(objects.iter().filter_map(|it| it.pointer(pointer)));
    assert!(objects.iter().all(|it| it.kind() != "ServiceAccount"));
    assert_eq!(found("/subjects/0/name"), ["theirs"; 2]);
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

/// jemalloc passes over an option that it has retired, without a word.
#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn the_allocator_runs_with_each_option_that_the_build_gives_it() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let launch = sandbox.launch(env!("CARGO_BIN_EXE_tiphys"))?;
    let launch = launch.env("_RJEM_MALLOC_CONF", "stats_print:true");
    let report = launch.arg("--version").run()?.stderr.replace('"', "");
    for option in env!("JEMALLOC_SYS_WITH_MALLOC_CONF").split(',') {
        let line = format!("opt.{}", option.replace(':', ": "));
        assert!(report.contains(&line), "no {line} in:\n{report}");
    }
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
