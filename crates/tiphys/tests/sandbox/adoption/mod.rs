//! The way from a stock install to Tiphys and back, with the real stock controller running.

mod canary;
mod checklist;
mod packaging;
mod preflight;
mod shadow;
mod site;
mod swap;

use tiphys_sandbox::{Argo, Controller, Implementation, Result, Value, json, wait_until};

use crate::support::tiphys;

const NAME: &str = "argocd-application-controller";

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

/// A Pod with the labels of one of Argo CD's components. Nothing runs it.
fn create_pod(argo: &Argo, name: &str, component: &str, image: &str) -> Result<Value> {
    argo.api().create(&json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "namespace": argo.namespace(), "labels": {"app.kubernetes.io/name": component}},
        "spec": {"containers": [{"name": component, "image": image}]},
    }))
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
