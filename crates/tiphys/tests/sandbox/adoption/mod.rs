//! The way from a stock install to Tiphys and back, with the real stock controller running.

mod canary;
mod chart;
mod checklist;
mod image;
mod network;
mod packaging;
mod preflight;
mod release;
mod shadow;
mod site;
mod swap;

use std::path::Path;

use tiphys_sandbox::*;

use crate::support::{create_pod, tiphys};

const NAME: &str = "argocd-application-controller";
const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart");

/// The name and the objects of each file in `TIPHYS_TEST_INSTALLS`.
fn rendered_installs() -> Result<Vec<(String, Vec<Value>)>> {
    let mut installs = Vec::new();
    for file in Path::new(&std::env::var("TIPHYS_TEST_INSTALLS")?).read_dir()? {
        let file = file?;
        let objects = parse_yaml(&std::fs::read_to_string(file.path())?)?;
        installs.push((file.file_name().to_string_lossy().into_owned(), objects));
    }
    installs.sort_by(|a, b| a.0.cmp(&b.0));
    ensure!(!installs.is_empty(), "TIPHYS_TEST_INSTALLS is empty");
    Ok(installs)
}

fn stock(argo: &Argo) -> Result<Controller> {
    argo.controller(&Implementation::Stock)
        .env("ARGOCD_RECONCILIATION_JITTER", "0s")
        .start()
}

/// A replica that serves only adopted clusters, once it has joined.
fn canary(argo: &Argo) -> Result<Controller> {
    let canary = argo
        .controller(&tiphys())
        .host_name("canary-0")
        .arg("--adopted-only")
        .start()?;
    wait_until("the canary has joined", || {
        Ok(!argo.leases().list()?.is_empty())
    })?;
    Ok(canary)
}

/// Gives a ServiceAccount of Argo CD's namespace these rules, through a `Role` or a `ClusterRole`.
fn grant(argo: &Argo, account: &str, kind: &str, rules: &Value) -> Result<()> {
    let api_version = "rbac.authorization.k8s.io/v1";
    let (name, namespace) = (argo.sandbox().unique(account), argo.namespace());
    let metadata = json!({"name": name, "namespace": (kind == "Role").then_some(namespace)});
    argo.api().create(
        &json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": rules}),
    )?;
    argo.api().create(&json!({
        "apiVersion": api_version, "kind": format!("{kind}Binding"), "metadata": metadata,
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
    }))?;
    Ok(())
}
