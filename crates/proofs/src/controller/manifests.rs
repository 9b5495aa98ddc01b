//! The objects that stories put in Git and on the hub.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tiphys_argocd::names::{annotation, finalizer, label};
use tiphys_object::Manifest;

use super::setup::NAMESPACE;

/// The cluster takes it off once the object has been terminating for a while.
pub const SLOW_FINALIZER: &str = "example.com/slow";

/// A Deployment of this image never gets ready.
pub const BROKEN_IMAGE: &str = "broken";

fn object(api_version: &str, kind: &str, name: &str, mut rest: Value) -> Value {
    (rest["apiVersion"], rest["kind"]) = (api_version.into(), kind.into());
    rest["metadata"]["name"] = name.into();
    rest
}

pub fn annotated(mut object: Value, key: &str, value: &str) -> Value {
    object.set_at(&["metadata", "annotations", key], value.into());
    object
}

pub fn in_wave(object: Value, wave: i64) -> Value {
    annotated(object, annotation::SYNC_WAVE, &wave.to_string())
}

pub fn config_map(name: &str, value: &str) -> Value {
    object("v1", "ConfigMap", name, json!({"data": {"value": value}}))
}

pub fn namespace(name: &str) -> Value {
    object("v1", "Namespace", name, json!({}))
}

fn template(image: &str) -> Value {
    json!({"spec": {"containers": [{"name": "main", "image": image}]}})
}

pub fn deployment(name: &str, image: &str) -> Value {
    let spec = json!({"spec": {"replicas": 1, "template": template(image)}});
    object("apps/v1", "Deployment", name, spec)
}

fn job(name: &str) -> Value {
    object(
        "batch/v1",
        "Job",
        name,
        json!({"spec": {"template": template("job")}}),
    )
}

/// A Job that is a hook of this phase, such as `PreSync`.
pub fn hook(name: &str, phase: &str) -> Value {
    annotated(job(name), annotation::HOOK, phase)
}

/// A Job that each sync deletes and creates again, and that is slow to go.
pub fn forced_job(name: &str) -> Value {
    let mut job = annotated(
        job(name),
        annotation::SYNC_OPTIONS,
        "Replace=true,Force=true",
    );
    job["metadata"]["finalizers"] = json!([SLOW_FINALIZER]);
    job
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Manual,
    /// With prunes and self-heal.
    Automated,
}

/// Its folder in Git and its namespace have its name.
pub fn application(name: &str, cluster: usize, policy: Policy) -> Value {
    let automated = (policy == Policy::Automated)
        .then(|| json!({"automated": {"prune": true, "selfHeal": true}}));
    let rest = json!({
        "metadata": {"namespace": NAMESPACE, "finalizers": [finalizer::RESOURCES]},
        "spec": {
            "project": "default",
            "source": {"repoURL": "https://git.example/fleet", "path": name},
            "destination": {"server": server(cluster), "namespace": name},
            "syncPolicy": automated,
        },
    });
    object("argoproj.io/v1alpha1", "Application", name, rest)
}

pub fn server(cluster: usize) -> String {
    format!("https://c{cluster}.example")
}

/// The inverse of [`server`].
pub fn cluster_at(server: &str) -> Option<usize> {
    server
        .strip_prefix("https://c")?
        .strip_suffix(".example")?
        .parse()
        .ok()
}

pub fn cluster_secret(cluster: usize) -> Value {
    let name = format!("c{cluster}");
    let rest = json!({
        "metadata": {"namespace": NAMESPACE, "labels": {(label::SECRET_TYPE): "cluster"}},
        "data": {"name": BASE64_STANDARD.encode(&name), "server": BASE64_STANDARD.encode(server(cluster))},
    });
    object("v1", "Secret", &name, rest)
}

pub fn default_project() -> Value {
    let spec = json!({
        "sourceRepos": ["*"],
        "destinations": [{"server": "*", "namespace": "*"}],
        "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
    });
    object(
        "argoproj.io/v1alpha1",
        "AppProject",
        "default",
        json!({"spec": spec}),
    )
}

pub fn settings() -> Value {
    object(
        "v1",
        "ConfigMap",
        tiphys_argocd::SETTINGS_CONFIG_MAP,
        json!({}),
    )
}
