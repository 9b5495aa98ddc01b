//! What `deploy/` renders is applied to the hub, and must serve.

use tiphys_object::Manifest;
use tiphys_sandbox::*;

use super::site::Site;
use super::{NAME, ROOT, rendered_installs};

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
        format!("{ROOT}/deploy/kustomize"),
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
    for (name, mut objects) in rendered_installs()? {
        objects.retain(|it| {
            let is_ours = it.label("app.kubernetes.io/name") == Some("tiphys");
            (is_ours || it.name().contains("application-controller")) && it["spec"]["replicas"] != 0
        });
        site.check_serves(&objects, &name)?;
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
        println!("{name} serves");
    }
    Ok(())
}
