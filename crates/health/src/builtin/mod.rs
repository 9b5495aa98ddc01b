//! The rules that Argo CD has built in. Their messages are part of its interface: the UI shows
//! them and sync results quote them.

mod pod;
mod stock;
#[cfg(test)]
mod tests;
mod workloads;

use serde_json::Value;
use tiphys_argocd::Health;
use tiphys_argocd::HealthStatus::{Degraded, Healthy, Progressing, Suspended, Unknown};
use tiphys_object::Manifest;

pub use self::stock::misread_by_stock;

pub(crate) struct Rule {
    /// The versions whose fields it knows. Empty for any.
    versions: &'static [&'static str],
    judge: fn(&Value) -> Health,
}

pub(crate) fn rule(group: &str, kind: &str) -> Option<Rule> {
    let (versions, judge): (&[&str], fn(&Value) -> Health) = match (group, kind) {
        ("", "PersistentVolumeClaim") => (&["v1"], claim),
        ("", "Pod") => (&["v1"], pod::pod),
        ("", "Service") => (&["v1"], service),
        ("apiregistration.k8s.io", "APIService") => (&["v1", "v1beta1"], api_service),
        ("apps", "DaemonSet") => (&["v1"], workloads::daemon_set),
        ("apps", "Deployment") => (&["v1"], workloads::deployment),
        ("apps", "ReplicaSet") => (&["v1"], workloads::replica_set),
        ("apps", "StatefulSet") => (&["v1"], workloads::stateful_set),
        ("argoproj.io", "Workflow") => (&[], workflow),
        ("autoscaling", "HorizontalPodAutoscaler") => {
            (&["v1", "v2beta1", "v2beta2", "v2"], autoscaler)
        }
        ("batch", "Job") => (&["v1"], job),
        ("extensions" | "networking.k8s.io", "Ingress") => (&[], load_balancer),
        _ => return None,
    };
    Some(Rule { versions, judge })
}

impl Rule {
    pub fn apply(&self, object: &Value) -> Result<Health, String> {
        let gvk = object.gvk();
        if self.versions.is_empty() || self.versions.contains(&gvk.version.as_str()) {
            Ok((self.judge)(object))
        } else {
            Err(format!("unsupported {} GVK: {gvk}", gvk.kind))
        }
    }
}

fn conditions(object: &Value) -> &[Value] {
    object.list_at(&["status", "conditions"])
}

fn condition<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    conditions(object)
        .iter()
        .find(|condition| condition["type"] == name)
}

fn message(parent: &Value) -> &str {
    parent.str_at(&["message"])
}

fn claim(claim: &Value) -> Health {
    let status = match claim.str_at(&["status", "phase"]) {
        "Bound" => Healthy,
        "Pending" => Progressing,
        "Lost" => Degraded,
        _ => Unknown,
    };
    Health::new(status, "")
}

fn service(service: &Value) -> Health {
    match service.str_at(&["spec", "type"]) {
        "LoadBalancer" => load_balancer(service),
        _ => Health::new(Healthy, ""),
    }
}

fn load_balancer(object: &Value) -> Health {
    match object.list_at(&["status", "loadBalancer", "ingress"]) {
        [] => Health::new(Progressing, ""),
        _ => Health::new(Healthy, ""),
    }
}

fn api_service(service: &Value) -> Health {
    let Some(available) = condition(service, "Available") else {
        return Health::new(Progressing, "Waiting to be processed");
    };
    let status = if available["status"] == "True" {
        Healthy
    } else {
        Progressing
    };
    Health::new(
        status,
        format!("{}: {}", available.str_at(&["reason"]), message(available)),
    )
}

fn workflow(workflow: &Value) -> Health {
    let status = match workflow.str_at(&["status", "phase"]) {
        "" | "Pending" | "Running" => Progressing,
        "Succeeded" => Healthy,
        "Failed" | "Error" => Degraded,
        _ => Unknown,
    };
    Health::new(status, message(&workflow["status"]))
}

/// A Job that was resumed keeps its Suspended condition, as False.
fn job(job: &Value) -> Health {
    let verdicts = [
        ("Failed", Degraded),
        ("Complete", Healthy),
        ("Suspended", Suspended),
    ];
    let verdict = verdicts.into_iter().find_map(|(name, status)| {
        let holds = condition(job, name).filter(|condition| condition["status"] == "True")?;
        Some(Health::new(status, message(holds)))
    });
    verdict.unwrap_or_else(|| Health::new(Progressing, ""))
}

/// The controller writes AbleToScale first, and ScalingActive whatever that says. ScalingDisabled
/// only means that somebody has scaled the target to zero.
fn autoscaler(autoscaler: &Value) -> Health {
    let conditions = autoscaler_conditions(autoscaler);
    let is_broken = |condition: &&Value| {
        let field = |name| condition.str_at(&[name]);
        match (field("type"), field("status"), field("reason")) {
            ("AbleToScale", _, reason) => reason.starts_with("Failed"),
            ("ScalingActive", "False", reason) => reason != "ScalingDisabled",
            _ => false,
        }
    };
    let is_working = |condition: &&Value| {
        matches!(
            condition.str_at(&["type"]),
            "AbleToScale" | "ScalingLimited"
        ) && condition["status"] == "True"
    };
    match (
        conditions.iter().find(is_broken),
        conditions.iter().find(is_working),
    ) {
        (Some(broken), _) => Health::new(Degraded, message(broken)),
        (None, Some(working)) => Health::new(Healthy, message(working)),
        (None, None) => Health::new(Progressing, "Waiting to Autoscale"),
    }
}

fn autoscaler_conditions(autoscaler: &Value) -> Vec<Value> {
    match autoscaler.annotation("autoscaling.alpha.kubernetes.io/conditions") {
        Some(text) if autoscaler["apiVersion"] == "autoscaling/v1" => {
            serde_json::from_str(text).unwrap_or_default()
        }
        _ => conditions(autoscaler).to_vec(),
    }
}
