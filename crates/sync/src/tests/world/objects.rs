//! Objects for tests, written as only what matters of them.

use serde_json::{Value, json};
use tiphys_argocd::Tracking;
use tiphys_argocd::names::annotation;
use tiphys_object::{Manifest, ObjectKey};

pub(super) const CLUSTER_SCOPED: [&str; 3] =
    ["Namespace", "CustomResourceDefinition", "ClusterRole"];

/// `Kind/name`, with annotations. A key without a slash is one of Argo CD's.
pub fn object(label: &str, annotations: &[(&str, &str)]) -> Value {
    let (kind, name) = label.split_once('/').unwrap();
    let api_version = match kind {
        "Job" => "batch/v1",
        "Deployment" => "apps/v1",
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
        "Widget" => "example.com/v1",
        "Application" | "AppProject" => "argoproj.io/v1alpha1",
        "Role" | "RoleBinding" => "rbac.authorization.k8s.io/v1",
        _ => "v1",
    };
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    if !CLUSTER_SCOPED.contains(&kind) {
        object.set_at(&["metadata", "namespace"], "web".into());
    }
    if kind == "CustomResourceDefinition" {
        object["spec"] = json!({"group": "example.com", "names": {"kind": "Widget"}});
    } else {
        Tracking::default().stamp(&mut object, "shop", "web");
    }
    for (key, value) in annotations {
        let key = match key.contains('/') {
            true => key.to_string(),
            false => format!("argocd.argoproj.io/{key}"),
        };
        object.set_at(&["metadata", "annotations", &key], json!(value));
    }
    object
}

pub fn plain(label: &str) -> Value {
    object(label, &[])
}

pub fn with(mut object: Value, patch: Value) -> Value {
    merge(&mut object, patch);
    object
}

pub(super) fn merge(object: &mut Value, patch: Value) {
    match (object, patch) {
        (Value::Object(members), Value::Object(patch)) => {
            for (key, value) in patch {
                match value {
                    Value::Null => drop(members.remove(&key)),
                    value => merge(members.entry(key).or_insert(Value::Null), value),
                }
            }
        }
        (object, patch) => *object = patch,
    }
}

pub(super) fn label(key: &ObjectKey) -> String {
    format!("{}/{}", key.kind, key.name)
}

/// Gives an object to another Application.
pub fn moved() -> Value {
    json!({"metadata": {"annotations": {annotation::TRACKING_ID: "other:/ConfigMap:web/a"}}})
}
