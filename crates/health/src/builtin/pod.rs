//! The health of a Pod.

use serde_json::Value;
use tiphys_argocd::HealthStatus::{Degraded, Healthy, Progressing, Unknown};
use tiphys_argocd::{Directives, Health};
use tiphys_object::Manifest;

use super::{condition, message};

pub(super) const IGNORE_RESTART_POLICY: &str = "argocd.argoproj.io/ignore-restart-policy";

/// A Pod that runs to completion is Progressing until it has, because it may be a hook, and a
/// Degraded hook would fail its sync over a passing pull error.
pub(super) fn pod(pod: &Value) -> Health {
    let policy = match pod.annotation(IGNORE_RESTART_POLICY) {
        Some("true") if !pod.is_hook() => "Always",
        _ => pod.str_at(&["spec", "restartPolicy"]),
    };
    let init = pod.list_at(&["status", "initContainerStatuses"]);
    let containers = pod.list_at(&["status", "containerStatuses"]);
    let stuck: Vec<_> = init
        .iter()
        .chain(containers)
        .filter_map(stuck_because)
        .collect();
    if policy == "Always" && !stuck.is_empty() {
        return Health::new(Degraded, stuck.join(", "));
    }
    let stated = message(&pod["status"]);
    let is_ready = || condition(pod, "Ready").is_some_and(|ready| ready["status"] == "True");
    let has_crashed = |container: &Value| container.at(&["lastState", "terminated"]).is_some();
    let status = match (pod.str_at(&["status", "phase"]), policy) {
        ("Failed", _) if stated.is_empty() => {
            let cause = init.iter().chain(containers).find_map(failed_because);
            return Health::new(Degraded, cause.unwrap_or_default());
        }
        ("Failed", _) => Degraded,
        ("Succeeded", _) => Healthy,
        ("Running", "Always") if is_ready() => Healthy,
        ("Running", "Always") if containers.iter().any(has_crashed) => Degraded,
        ("Pending", _) | ("Running", "Always" | "OnFailure" | "Never") => Progressing,
        _ => Unknown,
    };
    Health::new(status, stated)
}

fn stuck_because(container: &Value) -> Option<&str> {
    let waiting = container.at(&["state", "waiting"])?;
    let reason = waiting.str_at(&["reason"]);
    (reason.starts_with("Err")
        || reason.ends_with("Error")
        || reason.ends_with("BackOff")
        || reason == "InvalidImageName")
        .then(|| message(waiting))
}

fn failed_because(container: &Value) -> Option<String> {
    let ended = container.at(&["state", "terminated"])?;
    let code = ended.i64_at(&["exitCode"]).unwrap_or_default();
    match (message(ended), ended.str_at(&["reason"])) {
        ("", "OOMKilled") => Some("OOMKilled".into()),
        ("", _) if code == 0 => None,
        ("", _) => Some(format!(
            "container {:?} failed with exit code {code}",
            container.str_at(&["name"])
        )),
        (message, _) => Some(message.into()),
    }
}
