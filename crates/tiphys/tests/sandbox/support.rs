//! What the topics have in common.

use tiphys_sandbox::differential::Name;
use tiphys_sandbox::{Argo, Implementation, Launch, Result, Value, json};

const BINARY: &str = env!("CARGO_BIN_EXE_tiphys");

/// The controller under test.
pub fn tiphys() -> Implementation {
    Implementation::Tiphys(BINARY.into())
}

/// The `tiphys` command, pointed at `argo`. Add arguments, then `run` or `spawn` it.
pub fn tiphys_command(argo: &Argo) -> Result<Launch> {
    Ok(argo
        .sandbox()
        .launch(BINARY)?
        .env("KUBECONFIG", argo.kubeconfig()))
}

/// The manifest of a ConfigMap with one key, `value`.
pub fn config_map(name: &str, value: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{value: '{value}'}}}}\n"
    )
}

/// A Job or a Deployment with one annotation under `argocd.argoproj.io/`.
pub fn workload(kind: &str, name: &str, annotation: &str, value: &str) -> Value {
    let api_version = if kind == "Job" { "batch/v1" } else { "apps/v1" };
    let name = Name {
        kind,
        namespace: None,
        name,
    };
    let mut workload = name.stub(Some(api_version.into()));
    workload["metadata"]["annotations"] =
        json!({format!("argocd.argoproj.io/{annotation}"): value});
    workload
}

/// Runs a `tiphys` command to its end, whatever its exit status.
pub fn run_tiphys(argo: &Argo, args: &[&str]) -> Result<tiphys_sandbox::Output> {
    tiphys_command(argo)?.args(args).run()
}

/// What a `tiphys` command prints with `-o json`.
pub fn tiphys_json(argo: &Argo, args: &[&str]) -> Result<Value> {
    let output = run_tiphys(argo, &[args, &["-o", "json"]].concat())?;
    output
        .stdout
        .parse()
        .map_err(|_| anyhow::anyhow!("tiphys {args:?}: {}", output.stderr))
}

/// A Pod with the labels of one of Argo CD's components, pending. Nothing runs it.
pub fn create_pending_pod(argo: &Argo, name: &str, component: &str, image: &str) -> Result<Value> {
    argo.api().create(&json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "namespace": argo.namespace(), "labels": {"app.kubernetes.io/name": component}},
        "spec": {"containers": [{"name": component, "image": image}]},
    }))
}

/// The same, with the status of one that runs.
pub fn create_pod(argo: &Argo, name: &str, component: &str, image: &str) -> Result<Value> {
    let pod = create_pending_pod(argo, name, component, image)?;
    tiphys_sandbox::kubelet::mark_pod_ready(argo.api(), &pod)?;
    Ok(pod)
}
