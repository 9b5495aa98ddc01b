//! Stand-ins for the kubelet, and for kube-controller-manager where a test runs without it.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::api::{Api, Watch};
use crate::background::Background;

/// A Pod annotation that tells [`Kubelet`] what becomes of the Pod: `Ready`, `Succeeded`, `Failed`,
/// or anything else to leave it alone.
pub const OUTCOME_ANNOTATION: &str = "sandbox.tiphys/outcome";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Succeeded,
    Failed,
}

/// While this lives, every new Pod of the cluster becomes ready at once, or succeeds if its
/// restart policy lets it end. See [`OUTCOME_ANNOTATION`].
pub struct Kubelet {
    _thread: Background,
}

impl Kubelet {
    pub fn start(api: &Api) -> Self {
        const TICK: Duration = Duration::from_millis(200);

        let api = api.clone();
        let mut watch: Option<Watch> = None;
        let round = move || match watch.as_ref().map(|watch| watch.next(TICK)) {
            // The Pod may be gone already.
            Some(Ok(Some((event, pod)))) if event != "DELETED" => drop(run_pod(&api, &pod)),
            Some(Ok(_)) => {}
            None | Some(Err(_)) => {
                std::thread::sleep(TICK);
                watch = api.objects("v1", "Pod", "").watch().ok();
            }
        };
        Self {
            _thread: Background::repeat(Duration::ZERO, round),
        }
    }
}

fn run_pod(api: &Api, pod: &Value) -> Result<()> {
    if pod["status"]["phase"] != "Pending" {
        return Ok(());
    }
    let default = if pod["spec"]["restartPolicy"] == "Always" {
        "Ready"
    } else {
        "Succeeded"
    };
    match pod["metadata"]["annotations"][OUTCOME_ANNOTATION]
        .as_str()
        .unwrap_or(default)
    {
        "Ready" => mark_pod_ready(api, pod),
        "Succeeded" => finish_pod(api, pod, Exit::Succeeded),
        "Failed" => finish_pod(api, pod, Exit::Failed),
        _ => Ok(()),
    }
}

pub fn mark_pod_ready(api: &Api, pod: &Value) -> Result<()> {
    set_pod_status(
        api,
        pod,
        "Running",
        &json!({"running": {"startedAt": now()}}),
    )
}

pub fn finish_pod(api: &Api, pod: &Value, outcome: Exit) -> Result<()> {
    let (phase, code, reason) = match outcome {
        Exit::Succeeded => ("Succeeded", 0, "Completed"),
        Exit::Failed => ("Failed", 1, "Error"),
    };
    let state =
        json!({"exitCode": code, "reason": reason, "startedAt": now(), "finishedAt": now()});
    set_pod_status(api, pod, phase, &json!({"terminated": state}))
}

fn set_pod_status(api: &Api, pod: &Value, phase: &str, state: &Value) -> Result<()> {
    let ready = phase == "Running";
    let containers = pod["spec"]["containers"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|container| {
            json!({
                "name": container["name"], "image": container["image"], "imageID": "",
                "ready": ready, "started": ready, "restartCount": 0, "state": state,
            })
        });
    let status = if ready { "True" } else { "False" };
    let conditions = ["ContainersReady", "Ready"]
        .map(|kind| json!({"type": kind, "status": status, "lastTransitionTime": now()}));
    let containers: Vec<Value> = containers.collect();
    set_status(
        api,
        pod,
        &json!({"phase": phase, "conditions": conditions, "containerStatuses": containers}),
    )
}

/// Ends a Job in a cluster that has no kube-controller-manager.
pub fn finish_job(api: &Api, job: &Value, outcome: Exit) -> Result<()> {
    let now = now();
    let conditions = |kinds: [&str; 2], reason: &str, message: &str| {
        kinds.map(|kind| {
            json!({"type": kind, "status": "True", "reason": reason, "message": message, "lastTransitionTime": now})
        })
    };
    let status = match outcome {
        Exit::Succeeded => json!({
            "startTime": now, "completionTime": now, "succeeded": 1,
            "conditions": conditions(["SuccessCriteriaMet", "Complete"], "CompletionsReached", "The Job succeeded"),
        }),
        Exit::Failed => json!({
            "startTime": now, "failed": 1,
            "conditions": conditions(["FailureTarget", "Failed"], "BackoffLimitExceeded", "The Job failed"),
        }),
    };
    set_status(api, job, &status)
}

/// Completes a Deployment's rollout in a cluster that has no kube-controller-manager.
pub fn mark_deployment_available(api: &Api, deployment: &Value) -> Result<()> {
    let replicas = &deployment["spec"]["replicas"];
    let status = json!({
        "observedGeneration": deployment["metadata"]["generation"],
        "replicas": replicas, "updatedReplicas": replicas, "readyReplicas": replicas, "availableReplicas": replicas,
    });
    set_status(api, deployment, &status)
}

fn set_status(api: &Api, object: &Value, status: &Value) -> Result<()> {
    let text = |pointer| {
        object
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_default()
    };
    let objects = api.objects(
        text("/apiVersion"),
        text("/kind"),
        text("/metadata/namespace"),
    );
    objects.patch_status(text("/metadata/name"), status)?;
    Ok(())
}

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}
