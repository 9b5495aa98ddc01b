//! No commit is overlooked, and green means deployed to the controllers that act on it.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::time::Duration;

use tiphys_sandbox::*;

use crate::support::{config_map, tiphys, workload};

const STAGES: [&str; 2] = ["canary", "everyone"];

/// Commits an image for both stages, and returns the revision. Each stage has a branch, so that it sees
/// the commit only at its own refresh: the ApplicationSet controller syncs a later stage that sees it first.
fn release(repo: &GitRepo, tag: usize) -> Result<String> {
    let revision = repo.commit(STAGES.map(|stage| {
        let mut web = workload("Deployment", stage, "sync-wave", "0");
        web["spec"]["template"]["spec"]["containers"][0]["image"] =
            format!("example.com/web:{tag}").into();
        (format!("{stage}/web.json"), web.to_string())
    }))?;
    for stage in STAGES {
        repo.git(&["branch", "--force", stage])?;
    }
    Ok(revision)
}

/// Until then the ApplicationSet controller may ask for another sync, which would take the next commit.
fn wait_for_rollout(argo: &Argo) -> Result<()> {
    let sets = (argo.api()).objects("argoproj.io/v1alpha1", "ApplicationSet", argo.namespace());
    sets.wait("web", "rolled out", |set| {
        let stages = set["status"]["applicationStatus"].as_array();
        stages.is_some_and(|all| all.iter().all(|it| it["status"] == "Healthy"))
    })?;
    STAGES.iter().try_for_each(|stage| {
        let is_idle = |app: &Value| app["operation"].is_null();
        argo.applications().wait(stage, "idle", is_idle).map(drop)
    })
}

fn rolling_set(argo: &Argo, repo: &GitRepo) -> Value {
    let app = argo
        .application("{{stage}}", repo, "{{stage}}", IN_CLUSTER, argo.namespace())
        .with(&json!({"spec": {"source": {"targetRevision": "{{stage}}"}}}))
        .build();
    let step = |stage| json!({"matchExpressions": [{"key": "stage", "operator": "In", "values": [stage]}]});
    json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "ApplicationSet",
        "metadata": {"name": "web", "namespace": argo.namespace()},
        "spec": {
            "generators": [{"list": {"elements": STAGES.map(|stage| json!({"stage": stage}))}}],
            "strategy": {"type": "RollingSync", "rollingSync": {"steps": STAGES.map(step)}},
            "template": {"metadata": {"name": "{{stage}}", "labels": {"stage": "{{stage}}"}}, "spec": app["spec"]},
        },
    })
}

/// Has `APPLICATION/REVISION` sent for each sync that has succeeded and is healthy.
fn subscribe(argo: &Argo) -> Result<mpsc::Receiver<String>> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let state = "app.status.operationState";
    let trigger = json!([{
        "when": format!("{state} != nil and {state}.phase == 'Succeeded' and app.status.health.status == 'Healthy'"),
        "oncePer": format!("{state}?.syncResult?.revision"),
        "send": ["deployed"],
    }]);
    let path = format!("/{{{{.app.metadata.name}}}}/{{{{.{state}.syncResult.revision}}}}");
    let metadata = |name| json!({"name": name, "namespace": argo.namespace()});
    argo.api().create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata("argocd-notifications-secret")}))?;
    argo.api().create(&json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata("argocd-notifications-cm"),
        "data": {
            "service.webhook.test": format!("url: http://{}", listener.local_addr()?),
            "template.deployed": json!({"webhook": {"test": {"method": "GET", "path": path}}}).to_string(),
            "trigger.on-deployed": trigger.to_string(),
            "subscriptions": json!([{"recipients": ["test"], "triggers": ["on-deployed"]}]).to_string(),
        },
    }))?;
    let (sender, received) = mpsc::channel();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let _ = stream.write_all(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n");
            let path = head.first().and_then(|line| line.split(' ').nth(1));
            let _ = sender.send(path.unwrap_or_default().trim_matches('/').to_owned());
        }
    });
    Ok(received)
}

#[test]
fn an_image_that_never_gets_ready_is_neither_announced_nor_rolled_on() -> Result<()> {
    let argo = Argo::on_shared_hub("deployed")?;
    let (apps, repo) = (argo.applications(), GitRepo::new(argo.sandbox())?);
    let deployments = argo
        .api()
        .objects("apps/v1", "Deployment", argo.namespace());
    let announcements = subscribe(&argo)?;
    let _controller = argo.controller(&tiphys()).start()?;
    let _followers = [
        argo.start_notifications_controller()?,
        argo.start_application_set_controller()?,
    ];
    let synced_revision = |app: &Value| {
        let state = &app["status"]["operationState"];
        (state["phase"] == "Succeeded").then(|| state["syncResult"]["revision"].clone())
    };
    let wait_for_sync = |stage, revision: &str| {
        apps.wait(stage, "synced", |app| {
            synced_revision(app) == Some(revision.into())
        })
    };
    let make_ready =
        |stage| kubelet::mark_deployment_available(argo.api(), &deployments.get(stage)?);

    let mut good = release(&repo, 0)?;
    argo.api().create(&rolling_set(&argo, &repo))?;
    for tag in [1, 3, 5] {
        // A good release goes through both stages, and is announced for each.
        for stage in STAGES {
            wait_for_sync(stage, &good)?;
            make_ready(stage)?;
            assert_eq!(
                announcements.recv_timeout(PATIENCE)?,
                format!("{stage}/{good}")
            );
        }
        wait_for_rollout(&argo)?;
        let (stored, bad) = (apps.watch()?, release(&repo, tag)?);
        STAGES
            .iter()
            .try_for_each(|stage| argo.refresh(stage).map(drop))?;
        wait_for_sync("canary", &bad)?;
        while let Some((_, app)) = stored.next(Duration::from_secs(2))? {
            let is_healthy = app["status"]["health"]["status"] == "Healthy";
            assert!(
                !(is_healthy && synced_revision(&app) == Some(bad.as_str().into())),
                "{app}"
            );
        }
        assert_eq!(announcements.try_recv().ok(), None);
        assert_eq!(synced_revision(&apps.get("everyone")?), Some(good.into()));

        good = release(&repo, tag + 1)?;
        STAGES
            .iter()
            .try_for_each(|stage| argo.refresh(stage).map(drop))?;
    }
    // A busy ApplicationSet controller may ask twice, but three releases must not fill the history.
    let history = &apps.get("everyone")?["status"]["history"];
    assert!(
        history.as_array().is_some_and(|it| it.len() < 10),
        "{history}"
    );
    Ok(())
}

#[test]
fn a_refresh_that_is_asked_for_during_another_is_not_lost() -> Result<()> {
    for (implementation, sees_it) in [(Implementation::Stock, false), (tiphys(), true)] {
        let argo = Argo::on_shared_hub("overtaken")?;
        let (repo, repo_server) = (GitRepo::new(argo.sandbox())?, argo.repo_server()?);
        let link = Link::to(repo_server.address())?;
        let _controller = (argo.controller(&implementation))
            .env("ARGOCD_RECONCILIATION_TIMEOUT", "1h")
            .arg(format!("--repo-server={}", link.address()))
            .start()?;
        let older = repo.commit([("a.yaml", config_map("a", "1"))])?;
        argo.application("web", &repo, ".", IN_CLUSTER, argo.namespace())
            .create()?;
        wait_until("a comparison", || {
            Ok(argo.refresh("web")?["status"]["sync"]["revision"] == older)
        })?;

        let look_ups = || -> Result<Vec<String>> {
            let metrics = repo_server.metrics()?;
            let counts = metrics
                .lines()
                .filter(|it| it.starts_with("argocd_git_request_total"));
            Ok(counts.map(str::to_owned).collect())
        };
        let before = look_ups()?;
        link.slow(Duration::from_secs(2));
        argo.request_refresh("web")?;
        wait_until("the branch to be looked up", || Ok(look_ups()? != before))?;
        let newer = repo.commit([("a.yaml", config_map("a", "2"))])?;
        argo.request_refresh("web")?;
        link.restore();

        let answered = argo
            .applications()
            .wait("web", "refreshed", Argo::is_refreshed)?;
        if sees_it {
            let is_newer = |app: &Value| app["status"]["sync"]["revision"] == newer;
            argo.applications()
                .wait("web", "at the newer commit", is_newer)?;
        } else {
            assert_eq!(answered["status"]["sync"]["revision"], older);
        }
    }
    Ok(())
}
