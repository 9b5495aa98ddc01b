//! What is tried again, and how soon.

use std::time::{Duration, Instant};

use tiphys_object::Manifest;
use tiphys_sandbox::kubelet::{self, Exit};
use tiphys_sandbox::{Gateway, Result, Trouble, json, wait_until};

use super::Site;
use crate::support::workload;

#[test]
fn a_hook_whose_create_gets_no_reply_runs_once() -> Result<()> {
    let site = Site::new("lost-reply")?;
    let (argo, namespace) = (&site.argo, site.namespace("c"));
    argo.configure(&json!({"resource.inclusions": "[{kinds: [ConfigMap, Job]}]"}))?;
    let gateway = Gateway::to(argo.hub())?;
    gateway.set(Trouble::JobsUnanswered);
    let cluster = site.add_cluster("c")?;
    cluster.link.redirect(gateway.address());
    let named = workload("Job", "before", "hook", "PreSync");
    let mut generated = workload("Job", "after", "hook", "PostSync");
    generated["metadata"].remove_at(&["name"]);
    generated["metadata"]["generateName"] = "after-".into();
    site.repo.commit([
        ("web/before.json", named.to_string()),
        ("web/after.json", generated.to_string()),
    ])?;
    site.add_app("web", "c")?;
    let _controller = site.controller().start()?;

    let jobs = argo.api().objects("batch/v1", "Job", &namespace);
    wait_until("the sync to succeed", || {
        let all = jobs.list()?;
        for job in all
            .iter()
            .filter(|it| it["status"]["completionTime"].is_null())
        {
            kubelet::finish_job(argo.api(), job, Exit::Succeeded)?;
        }
        Ok(argo.applications().get("web")?["status"]["operationState"]["phase"] == "Succeeded")
    })?;
    let creations = argo.hub().audit().events(|it| {
        it.namespace == namespace && it.resource == "jobs" && it.is_write() && it.code == 201
    })?;
    assert_eq!(creations.len(), 2, "{creations:#?}");
    Ok(())
}

#[test]
fn retries_without_a_back_off_are_a_second_apart() -> Result<()> {
    let site = Site::new("back-off")?;
    let cluster = site.add_cluster("c")?;
    let refused = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {'!': a}}";
    site.repo.commit([("web/map.yaml", refused)])?;
    let _controller = site.controller().start()?;

    let began = Instant::now();
    let retry = json!({"limit": -1, "backoff": {"duration": "0"}});
    (site.argo.application(
        "web",
        &site.repo,
        "web",
        &cluster.server,
        &site.namespace("c"),
    ))
    .with(&json!({"operation": {"sync": {}, "retry": retry}}))
    .create()?;
    site.argo
        .applications()
        .wait("web", "retried nine times", |app| {
            app["status"]["operationState"]["retryCount"].as_i64() >= Some(9)
        })?;
    // The ninth retry is counted before its wait, and stored times are whole seconds.
    assert!(began.elapsed() >= Duration::from_secs(7));
    Ok(())
}
