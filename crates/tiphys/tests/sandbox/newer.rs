//! Beside an Argo CD that is newer than the sandbox's: its CRDs, and a proxy for its repo-server.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tiphys_sandbox::grpc::{Newer, Proxy};
use tiphys_sandbox::programs::ARGOCD_VERSION;
use tiphys_sandbox::*;

use crate::support::{config_map, tiphys, tiphys_json};

const SIGNATURE: &str = "gpg: Signature made Fri Jan  2 03:04:05 2026 UTC\n\
    gpg: using RSA key 0123456789ABCDEF\ngpg: Good signature from \"A\" [ultimate]\n";

fn says(app: &Value, part: &str) -> bool {
    let mut conditions = app["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|it| {
        it["message"]
            .as_str()
            .is_some_and(|message| message.contains(part))
    })
}

fn stopped(argo: &Argo, name: &str, part: &str) -> Result<Value> {
    argo.applications()
        .wait(name, &format!("saying {part:?}"), |app| says(app, part))
}

fn source(source: Value) -> Value {
    json!({"spec": {"source": source}})
}

/// Two pods behind a Service, of which the second is of Argo CD 3.`minor` while `is_upgraded`.
struct Rollout {
    is_upgraded: Arc<AtomicBool>,
    service: Link,
    _pods: (RepoServer, Proxy),
}

impl Rollout {
    fn new(argo: &Argo, minor: u32) -> Result<Self> {
        let sandbox = Sandbox::with_argocd(ARGOCD_VERSION)?;
        let old = RepoServer::start_with(&sandbox, argo.redis()?, |it| it.arg("--disable-tls"))?;
        let is_upgraded = Arc::new(AtomicBool::new(false));
        let upgraded = is_upgraded.clone();
        let new = Proxy::to(old.address(), move |call| {
            match upgraded.load(Ordering::SeqCst) {
                true => Newer { minor }.answer(call),
                false => call.forward(),
            }
        })?;
        let service = Link::to_any(vec![old.address(), new.address()])?;
        Ok(Self {
            is_upgraded,
            service,
            _pods: (old, new),
        })
    }

    fn set_upgraded(&self, is_upgraded: bool) {
        self.is_upgraded.store(is_upgraded, Ordering::SeqCst);
        self.service.cut();
        self.service.restore();
    }

    fn controller(&self, argo: &Argo) -> ControllerBuilder {
        let address = format!("--repo-server={}", self.service.address());
        (argo.controller(&tiphys())).args([
            &address,
            "--repo-server-plaintext",
            "--repo-error-grace-period-seconds=0",
        ])
    }
}

#[test]
fn a_self_managed_install_is_upgraded_past_what_tiphys_knows_and_reverted() -> Result<()> {
    let argo = Argo::install(&Cluster::start(Cluster::shared()?.sandbox())?, "argocd")?;
    let (repo, rollout, apps) = (
        GitRepo::new(argo.sandbox())?,
        Rollout::new(&argo, 7)?,
        argo.applications(),
    );
    let server = argo.add_cluster("hub", argo.hub(), &[])?.server;
    let install = |version: &str, crds: Vec<Value>| {
        repo.write("argocd/version.yaml", config_map("version", version))?;
        let files = crds.into_iter().take(2).enumerate();
        let revision = repo
            .commit(files.map(|(index, crd)| (format!("argocd/{index}.json"), crd.to_string())))?;
        argo.request_refresh("argocd")?;
        let synced =
            |app: &Value| Argo::is_synced(app) && app["status"]["sync"]["revision"] == *revision;
        apps.wait("argocd", &format!("at {version}"), synced)
    };
    let deployed = |name: &str, value: &str| {
        argo.config_maps()
            .wait(name, "deployed", |map| map["data"]["value"] == value)
    };
    let names = ["plain", "tagged", "future", "tenant"];
    let commit = |value| {
        repo.commit(names.map(|name| (format!("{name}/map.yaml"), config_map(name, value))))
    };
    commit("1")?;
    repo.git(&["tag", "web/v1.0.0"])?;
    let application = |name: &str| {
        argo.application(name, &repo, name, &server, "argocd")
            .automated()
    };
    application("argocd")
        .with(&json!({"spec": {"syncPolicy": {"syncOptions": ["ServerSideApply=true"]}}}))
        .create()?;
    let mut project = argo.projects().get("default")?;
    project["metadata"] = json!({"name": "tenant", "namespace": "argocd"});
    argo.api().create(&project)?;
    application("plain").create()?;
    application("future").create()?;
    let finalizers = ["resources-finalizer.argocd.argoproj.io/background"];
    application("tenant")
        .with(&json!({"metadata": {"finalizers": finalizers}, "spec": {"project": "tenant"}}))
        .create()?;
    let replica = rollout.controller(&argo);
    let before = replica.start()?;
    install("3.4", crds(None)?)?;
    deployed("future", "1").and(deployed("tenant", "1"))?;

    let mut future = crds(Some("3.6"))?;
    for crd in &mut future {
        let spec = crd.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/spec");
        if let Some(spec) = spec {
            spec["properties"]["approvals"] = json!({"type": "string"});
            if let Some(directory) = spec.pointer_mut("/properties/source/properties/directory") {
                directory["properties"]["decrypt"] = json!({"type": "boolean"});
            }
        }
    }
    install("3.7", future)?;
    rollout.set_upgraded(true);
    before.stop()?;
    let after = replica.start()?;

    let directory = json!({"decrypt": true});
    wait_until("the new CRDs are served", || {
        let app = apps.patch("future", &source(json!({"directory": directory})))?;
        let project = argo
            .projects()
            .patch("tenant", &json!({"spec": {"approvals": "hunter2"}}))?;
        Ok(app["spec"]["source"]["directory"] == directory
            && project["spec"]["approvals"].is_string())
    })?;
    stopped(
        &argo,
        "future",
        "Application argocd/future sets `spec.source.directory.decrypt`",
    )?;
    stopped(&argo, "tenant", "AppProject tenant sets `spec.approvals`")?;
    commit("2")?;
    repo.git(&["tag", "v2.0.0"])?;
    application("tagged")
        .with(&source(json!({"targetRevision": "*", "tagPrefix": "web/"})))
        .create()?;
    argo.refresh("plain")?;
    deployed("plain", "2").and(deployed("tagged", "1"))?;
    for name in ["future", "tenant"] {
        let app = argo.sync(name, &json!({}))?;
        assert_eq!(app["status"]["operationState"]["phase"], "Error");
        assert_eq!(app["status"]["sync"]["status"], "Unknown");
        assert!(!app.to_string().contains("hunter2"));
        deployed(name, "1")?;
    }
    let why = tiphys_json(&argo, &["why", "future"])?;
    assert_eq!(why["diagnosis"]["cause"], "unknown-field", "{why}");
    apps.delete("tenant")?;
    apps.wait("tenant", "held", |app| {
        app["status"]["conditions"]
            .to_string()
            .contains("DeletionError")
    })?;
    deployed("tenant", "1")?;
    let metrics = after.get("/metrics")?.body;
    for line in [
        r#"tiphys_argocd_version_info{version="3.4",newer="false"} 1"#,
        r#"tiphys_argocd_version_info{version="3.7",newer="true"} 1"#,
        "tiphys_applications_not_understood 2",
    ] {
        assert!(metrics.contains(line), "{line}");
    }
    assert!(
        after
            .complaints()
            .concat()
            .contains("Argo CD 3.7 is newer than 3.6")
    );
    let report = tiphys_json(&argo, &["preflight", "--argocd-version=3.7"])?.to_string();
    assert!(
        report.contains("`spec.source.directory.decrypt`") && report.contains("`spec.approvals`"),
        "{report}"
    );

    argo.configure(&json!({"tiphys.acceptUnknownFields": "decrypt, approvals"}))?;
    apps.wait_gone("tenant")?;
    deployed("future", "2")?;
    assert_eq!(
        apps.get("future")?["spec"]["source"]["directory"],
        directory
    );

    rollout.set_upgraded(false);
    argo.request_refresh("tagged")?;
    stopped(
        &argo,
        "tagged",
        "the repo-server of Argo CD 3.4 does not know `tagPrefix`",
    )?;
    deployed("tagged", "1")?;
    apps.delete("tagged")?;
    install("3.4", crds(None)?).map(drop)
}

#[test]
fn source_integrity_stops_what_the_reply_does_not_prove() -> Result<()> {
    let argo = Argo::on_newer_hub("integrity")?;
    let (repo, rollout, namespace) = (
        GitRepo::new(argo.sandbox())?,
        Rollout::new(&argo, 5)?,
        argo.namespace(),
    );
    let server = argo.add_cluster("c", argo.hub(), &[namespace])?.server;
    let require = |mode: &str| {
        let policy =
            json!({"repos": [{"url": "*"}], "gpg": {"mode": mode, "keys": ["0123456789ABCDEF"]}});
        argo.projects().patch(
            "default",
            &json!({"spec": {"sourceIntegrity": {"git": {"policies": [policy]}}}}),
        )
    };
    let deployed = |value: &str| {
        argo.config_maps()
            .wait("web", "deployed", |map| map["data"]["value"] == value)
    };
    repo.commit([
        ("web/map.yaml", &*config_map("web", "signed")),
        ("signature.txt", SIGNATURE),
    ])?;
    require("head")?;
    argo.application("web", &repo, "web", &server, namespace)
        .automated()
        .create()?;
    let _controller = rollout.controller(&argo).start()?;
    deployed("signed")?;
    argo.wait_synced("web")?;

    argo.applications()
        .patch("web", &json!({"spec": {"syncPolicy": null}}))?;
    repo.remove("signature.txt")?;
    repo.commit([("web/map.yaml", config_map("web", "unsigned"))])?;
    assert!(says(&argo.refresh("web")?, "GIT/GPG: Target revision"));
    let outcome = |sync: Value| {
        let app = argo.sync("web", &sync)?;
        Result::<_>::Ok(app["status"]["operationState"]["message"].to_string())
    };
    assert!(outcome(json!({}))?.contains("is not signed"));
    let local = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}});
    assert!(
        outcome(json!({"manifests": [local.to_string()]}))?
            .contains("Cannot use local manifests when source integrity is enforced")
    );

    require("strict")?;
    wait_until("only a newer pod will do", || {
        Ok(outcome(json!({}))?.contains("does not know the mode `strict`"))
    })?;
    rollout.set_upgraded(true);
    assert!(outcome(json!({}))?.contains("GIT/GPG: Failed verifying revision"));
    deployed("signed")?;
    repo.commit([("signature.txt", SIGNATURE)])?;
    argo.refresh("web")?;
    outcome(json!({}))?;
    deployed("unsigned").map(drop)
}

#[test]
fn new_status_fields_are_written_only_where_they_can_be_stored() -> Result<()> {
    for (argo, is_newer) in [
        (Argo::on_newer_hub("parent")?, true),
        (Argo::on_shared_hub("parent")?, false),
    ] {
        let (repo, namespace) = (GitRepo::new(argo.sandbox())?, argo.namespace());
        let server = argo.add_cluster("c", argo.hub(), &[namespace])?.server;
        let paused =
            json!({"metadata": {"annotations": {"argocd.argoproj.io/skip-reconcile": "true"}}});
        let child = argo
            .application("child", &repo, "child", &server, namespace)
            .with(&paused)
            .build();
        repo.commit([("parent/child.json", child.to_string())])?;
        argo.application("parent", &repo, "parent", &server, namespace)
            .automated()
            .create()?;
        let controller = argo.controller(&tiphys()).start()?;
        argo.wait_synced("parent")?;

        let request = json!({"argocd.argoproj.io/refresh": "normal", "argocd.argoproj.io/refresh-timestamp": "2026-01-02T03:04:05.6Z"});
        argo.applications()
            .patch("parent", &json!({"metadata": {"annotations": request}}))?;
        let app = argo
            .applications()
            .wait("parent", "refreshed", Argo::is_refreshed)?;
        assert!(
            !app["metadata"]["annotations"]
                .to_string()
                .contains("refresh-timestamp")
        );
        assert!(!is_newer || app["status"]["summary"]["isAppOfApps"] == true);

        // A change that alters nothing in the status must not be answered with a write.
        let writes = || {
            let ours = |it: &AuditEvent| {
                it.is_write() && it.user == controller.user() && it.name == "parent"
            };
            Result::<_>::Ok(argo.hub().audit().events(ours)?.len())
        };
        let before = writes()?;
        for round in 0..4 {
            let child = argo.applications().patch(
                "child",
                &json!({"metadata": {"labels": {"round": format!("r{round}")}}}),
            )?;
            wait_until("the tree has followed", || {
                let tree = argo.redis()?.tree("parent")?.unwrap_or_default();
                Ok(tree["nodes"][0]["resourceVersion"] == child["metadata"]["resourceVersion"])
            })?;
        }
        assert!(writes()? <= before + 1, "{} writes", writes()? - before);
    }
    Ok(())
}

#[test]
fn a_server_side_diff_impersonates_and_an_unenforced_install_falls_back() -> Result<()> {
    let argo = Argo::on_shared_hub("impersonates")?;
    let (repo, namespace) = (GitRepo::new(argo.sandbox())?, argo.namespace());
    let server = argo.add_cluster("c", argo.hub(), &[namespace])?.server;
    repo.commit([("web/map.yaml", config_map("web", "1"))])?;
    argo.configure(&json!({"application.sync.impersonation.enabled": "true"}))?;
    argo.application("web", &repo, "web", &server, namespace)
        .create()?;
    let _controller = argo
        .controller(&tiphys())
        .arg("--server-side-diff-enabled")
        .start()?;
    let outcome =
        || Result::<_>::Ok(argo.sync("web", &json!({}))?["status"]["operationState"].take());
    let refusal = format!(
        "no matching service account found for destination server {server} and namespace {namespace}"
    );
    assert!(outcome()?["message"].to_string().contains(&refusal));

    argo.configure(&json!({"application.sync.impersonation.enforced": "false"}))?;
    wait_until("the sync falls back", || {
        Ok(outcome()?["phase"] == "Succeeded")
    })?;
    argo.wait_synced("web")?;

    let account = json!({"server": "*", "namespace": "*", "defaultServiceAccount": "powerless"});
    argo.projects().patch(
        "default",
        &json!({"spec": {"destinationServiceAccounts": [account]}}),
    )?;
    wait_until("the dry run is forbidden", || {
        Ok(says(&argo.refresh("web")?, "powerless"))
    })
}
