//! The objects without which a hook or a cascade could not run.

use std::collections::HashSet;

use serde_json::Value;
use tiphys_object::{Manifest, ObjectKey};

const RBAC: &str = "rbac.authorization.k8s.io";

/// How a Pod's spec names another object: the field, the path to the name inside it, and the kind.
const REFERENCES: [(&str, &[&str], &str); 9] = [
    ("serviceAccountName", &[], "ServiceAccount"),
    ("configMap", &["name"], "ConfigMap"),
    ("configMapRef", &["name"], "ConfigMap"),
    ("configMapKeyRef", &["name"], "ConfigMap"),
    ("secret", &["name"], "Secret"),
    ("secretName", &[], "Secret"),
    ("secretRef", &["name"], "Secret"),
    ("secretKeyRef", &["name"], "Secret"),
    ("claimName", &[], "PersistentVolumeClaim"),
];

/// The hooks' Namespaces, what their specs name, and the rights among `live` of their accounts.
pub(crate) fn of_hooks<'a>(
    hooks: impl Iterator<Item = &'a Value>,
    live: &[Value],
) -> HashSet<ObjectKey> {
    let mut needed = HashSet::new();
    for hook in hooks {
        needed.insert(ObjectKey::new("", "Namespace", "", hook.namespace()));
        add_references(&hook["spec"], hook.namespace(), &mut needed);
    }
    for binding in live.iter().filter(|live| live.group() == RBAC) {
        let is_needed = |subject: &Value| {
            let namespace = subject["namespace"].as_str().unwrap_or(binding.namespace());
            let (kind, name) = (subject.str_at(&["kind"]), subject.str_at(&["name"]));
            needed.contains(&ObjectKey::new("", kind, namespace, name))
        };
        if binding.list_at(&["subjects"]).iter().any(is_needed) {
            let [kind, name] = ["kind", "name"].map(|key| binding.str_at(&["roleRef", key]));
            let namespace = if kind == "Role" {
                binding.namespace()
            } else {
                ""
            };
            needed.extend([binding.key(), ObjectKey::new(RBAC, kind, namespace, name)]);
        }
    }
    needed
}

fn add_references(value: &Value, namespace: &str, needed: &mut HashSet<ObjectKey>) {
    let key = |kind, name| ObjectKey::new("", kind, namespace, name);
    for (field, path, kind) in REFERENCES {
        let name = value.get(field).and_then(|it| it.at(path)?.as_str());
        needed.extend(name.map(|name| key(kind, name)));
    }
    let pull_secrets = value.list_at(&["imagePullSecrets"]).iter();
    needed.extend(pull_secrets.map(|secret| key("Secret", secret.str_at(&["name"]))));
    let members = value.as_object().into_iter().flat_map(|map| map.values());
    for inner in members.chain(value.as_array().into_iter().flatten()) {
        add_references(inner, namespace, needed);
    }
}

/// Whether deleting this object begins a cascade, which cannot end without its AppProject.
pub(crate) fn a_project(key: &ObjectKey) -> bool {
    key.is_kind("argoproj.io", "Application") || key.is_kind("argoproj.io", "ApplicationSet")
}
