//! What the topics have in common.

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
    let containers = json!([{"name": "main", "image": "example.com/app:1"}]);
    let labels = json!({"app": name});
    let (api_version, spec) = match kind {
        "Job" => {
            let pod = json!({"restartPolicy": "Never", "containers": containers});
            ("batch/v1", json!({"template": {"spec": pod}}))
        }
        _ => {
            let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
            (
                "apps/v1",
                json!({"selector": {"matchLabels": labels}, "template": pod}),
            )
        }
    };
    let annotations = json!({format!("argocd.argoproj.io/{annotation}"): value});
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "annotations": annotations}, "spec": spec})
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
