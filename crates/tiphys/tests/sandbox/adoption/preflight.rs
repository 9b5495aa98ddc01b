use tiphys_sandbox::*;

use super::{NAME, create_pod, grant};
use crate::support::{tiphys, tiphys_command};

/// An install whose controller has the Role of stock's namespaced manifests, and its token.
fn namespaced_install(name: &str) -> Result<(Argo, String)> {
    let argo = Argo::on_shared_hub(name)?;
    let token = argo.hub().service_account_token(argo.namespace(), NAME)?;
    grant(
        &argo,
        NAME,
        "Role",
        &json!([
            {"apiGroups": ["", "apps"], "resources": ["secrets", "configmaps", "deployments"], "verbs": ["get", "list", "watch"]},
            {"apiGroups": ["argoproj.io"], "resources": ["*"], "verbs": ["*"]},
            {"apiGroups": [""], "resources": ["events"], "verbs": ["create", "list"]},
        ]),
    )?;
    Ok((argo, token))
}

#[test]
fn preflight_lists_what_stands_in_the_way_until_it_is_gone() -> Result<()> {
    let (argo, _) = namespaced_install("preflight")?;
    let labels = json!({"app.kubernetes.io/name": NAME});
    let set_key_path = |path: &str| {
        let key_path = format!("--repo-server-client-cert-key-path={path}");
        let container = json!({"name": NAME, "image": "argocd", "args": [format!("/usr/local/bin/{NAME}"), key_path]});
        argo.api().apply(&json!({
            "apiVersion": "apps/v1", "kind": "StatefulSet",
            "metadata": {"name": NAME, "namespace": argo.namespace(), "labels": labels},
            "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": {
                "metadata": {"labels": labels}, "spec": {"serviceAccountName": NAME, "containers": [container]},
            }},
        }))
    };
    set_key_path("")?;
    create_pod(&argo, "repo-server", "argocd-repo-server", "argocd:v2.12.3")?;
    let set_denial = |pattern| {
        argo.projects()
            .patch("default", &json!({"spec": {"sourceRepos": ["*", pattern]}}))
    };
    set_denial("!https://git.test/[a-z0-9]*")?;

    let preflight = || {
        tiphys_command(&argo)?
            .args(["preflight", "-o", "json"])
            .run()
    };
    let first = preflight()?;
    let report: Value = serde_json::from_str(&first.stdout)?;
    let findings = report["findings"].as_array().into_iter().flatten();
    let findings = Vec::from_iter(
        findings.map(|it| format!("{} {}", it["level"], it["object"]).replace('"', "")),
    );
    let expected = [
        "blocker AppProject default",
        "blocker Argo CD 2.12",
        "blocker ServiceAccount argocd-application-controller",
        "blocker StatefulSet argocd-application-controller",
        "difference Argo CD 2.12",
    ];
    assert_eq!(
        (first.code, findings),
        (Some(1), expected.map(String::from).into())
    );

    set_key_path("/key")?;
    set_denial("!https://git.test/private-*")?;
    argo.configure(&json!({"application.resourceTrackingMethod": "label"}))?;
    grant(
        &argo,
        NAME,
        "Role",
        &rules_in(
            report["findings"][2]["message"]
                .as_str()
                .unwrap_or_default(),
        )?,
    )?;
    wait_until("preflight passes", || preflight()?.success().map(|_| true))
}

fn rules_in(message: &str) -> Result<Value> {
    let (_, rules) = message.split_once("with the rules ").unwrap_or_default();
    Ok(serde_json::from_str(rules.trim())?)
}

#[test]
fn a_missing_right_or_an_unsafe_version_stops_the_start() -> Result<()> {
    let (argo, token) = namespaced_install("refusals")?;
    let replica = argo.controller(&tiphys()).token(&token);
    let refusal = || {
        let refused = replica.spawn()?;
        assert_eq!(refused.wait_exit()?.code(), Some(1));
        let line: Value = serde_json::from_str(&refused.complaints().concat())?;
        Result::<_>::Ok(line["msg"].as_str().unwrap_or_default().to_owned())
    };
    let rules = rules_in(&refusal()?)?;
    assert_eq!(
        rules,
        json!([
            {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "list", "watch", "create", "update", "delete"]},
            {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]},
        ])
    );
    grant(&argo, NAME, "Role", &rules)?;
    let old = replica.clone().arg("--argocd-version=2.12").spawn()?;
    assert!(!old.wait_exit()?.success() && old.log().contains("tracks objects by label"));
    replica.arg("--argocd-version=4.0").start().map(drop)
}
