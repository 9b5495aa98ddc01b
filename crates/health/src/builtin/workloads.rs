//! The health of the kinds that roll out Pods.

use serde_json::Value;
use tiphys_argocd::Health;
use tiphys_argocd::HealthStatus::{Degraded, Healthy, Progressing, Suspended};
use tiphys_object::Manifest;

use super::{condition, message};

pub(super) fn deployment(object: &Value) -> Health {
    let [total, updated, available] =
        counts(object, ["replicas", "updatedReplicas", "availableReplicas"]);
    let wanted = wanted(object);
    let progress = condition(object, "Progressing");
    if object["spec"]["paused"] == true {
        Health::new(Suspended, "Deployment is paused")
    } else if is_stale(object) {
        unobserved("deployment")
    } else if progress.is_some_and(|progress| progress["reason"] == "ProgressDeadlineExceeded") {
        Health::new(
            Degraded,
            format!(
                "Deployment {:?} exceeded its progress deadline",
                object.name()
            ),
        )
    } else if updated < wanted {
        rolling_out(format!(
            "{updated} out of {wanted} new replicas have been updated..."
        ))
    } else if total > updated {
        rolling_out(format!(
            "{} old replicas are pending termination...",
            total - updated
        ))
    } else if available < updated {
        rolling_out(format!(
            "{available} of {updated} updated replicas are available..."
        ))
    } else {
        Health::new(Healthy, "")
    }
}

pub(super) fn replica_set(object: &Value) -> Health {
    let [available] = counts(object, ["availableReplicas"]);
    let wanted = wanted(object);
    let failure = condition(object, "ReplicaFailure").filter(|failure| failure["status"] == "True");
    if is_stale(object) {
        unobserved("replica set")
    } else if let Some(failure) = failure {
        Health::new(Degraded, message(failure))
    } else if available < wanted {
        rolling_out(format!(
            "{available} out of {wanted} new replicas are available..."
        ))
    } else {
        Health::new(Healthy, "")
    }
}

pub(super) fn daemon_set(object: &Value) -> Health {
    let [wanted, updated, available] = counts(
        object,
        [
            "desiredNumberScheduled",
            "updatedNumberScheduled",
            "numberAvailable",
        ],
    );
    let waiting = |detail: String| {
        let name = object.name();
        Health::new(
            Progressing,
            format!("Waiting for daemon set {name:?} rollout to finish: {detail}"),
        )
    };
    let on_delete = object["spec"]["updateStrategy"]["type"] == "OnDelete";
    if is_stale(object) {
        unobserved("daemon set")
    } else if on_delete && available >= wanted {
        Health::new(
            Healthy,
            format!("daemon set {updated} out of {wanted} new pods have been updated"),
        )
    } else if updated < wanted && !on_delete {
        waiting(format!(
            "{updated} out of {wanted} new pods have been updated..."
        ))
    } else if available < wanted {
        waiting(format!(
            "{available} of {wanted} updated pods are available..."
        ))
    } else {
        Health::new(Healthy, "")
    }
}

pub(super) fn stateful_set(object: &Value) -> Health {
    // With `minReadySeconds`, a Pod counts only once it has stayed ready for that long.
    let ready = match count(&object["spec"]["minReadySeconds"]) {
        Some(1..) => "availableReplicas",
        _ => "readyReplicas",
    };
    let [ready, updated, current] = counts(object, [ready, "updatedReplicas", "currentReplicas"]);
    let wanted = wanted(object);
    let strategy = &object["spec"]["updateStrategy"];
    let [old, new] =
        ["currentRevision", "updateRevision"].map(|name| object.str_at(&["status", name]));
    let observed = object
        .i64_at(&["status", "observedGeneration"])
        .unwrap_or_default();
    let (status, message) = if observed == 0 || is_stale(object) {
        (
            Progressing,
            "Waiting for statefulset spec update to be observed...".into(),
        )
    } else if ready < wanted {
        (
            Progressing,
            format!("Waiting for {} pods to be ready...", wanted - ready),
        )
    } else if strategy["type"] == "RollingUpdate" && strategy["rollingUpdate"].is_object() {
        match count(&strategy["rollingUpdate"]["partition"]).map(|kept| wanted - kept) {
            Some(due) if updated < due => (
                Progressing,
                format!(
                    "Waiting for partitioned roll out to finish: {updated} out of {due} new pods have been updated..."
                ),
            ),
            _ => (
                Healthy,
                format!("partitioned roll out complete: {updated} new pods have been updated..."),
            ),
        }
    } else if strategy["type"] == "OnDelete" {
        (Healthy, format!("statefulset has {ready} ready pods"))
    } else if old != new {
        (
            Progressing,
            format!(
                "waiting for statefulset rolling update to complete {updated} pods at revision {new}..."
            ),
        )
    } else {
        (
            Healthy,
            format!("statefulset rolling update complete {current} pods at revision {old}..."),
        )
    };
    Health::new(status, message)
}

/// Counts are 32-bit in the API. They are widened so that no subtraction can overflow.
fn count(value: &Value) -> Option<i64> {
    i32::try_from(value.as_i64()?).ok().map(i64::from)
}

fn counts<const N: usize>(object: &Value, fields: [&str; N]) -> [i64; N] {
    fields.map(|field| count(&object["status"][field]).unwrap_or_default())
}

fn wanted(object: &Value) -> i64 {
    count(&object["spec"]["replicas"]).unwrap_or_default()
}

/// Whether the object's controller has yet to see its latest spec.
fn is_stale(object: &Value) -> bool {
    let number = |path| object.i64_at(path).unwrap_or_default();
    number(&["metadata", "generation"]) > number(&["status", "observedGeneration"])
}

fn unobserved(kind: &str) -> Health {
    rolling_out(format!(
        "observed {kind} generation less than desired generation"
    ))
}

fn rolling_out(detail: String) -> Health {
    Health::new(
        Progressing,
        format!("Waiting for rollout to finish: {detail}"),
    )
}
