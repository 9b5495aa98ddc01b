//! The NetworkPolicies that Tiphys' chart must know of, to get its own pods through them.

use anyhow::Context;
use serde_json::{Value, json};
use tiphys_client::Resource;
use tiphys_object::Manifest;

use super::{Finding, Level};
use crate::install::list;
use crate::kubectl::Hub;

const NAME: &str = "app.kubernetes.io/name";

pub async fn check(hub: &Hub) -> anyhow::Result<Option<Finding>> {
    let policies = Resource::namespaced("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies");
    let listed = list(&hub.connection, policies.within(&hub.namespace), selector).await;
    let message = match listed {
        Ok(selectors) if selectors.is_empty() => return Ok(None),
        Ok(selectors) => format!(
            "they may keep a shadow or canary from Redis, the repo-server and the commit-server. `helm install` sees to that; \
             where the chart is only rendered, give it the values {}",
            json!({"networkPolicy": {"isolated": selectors}})
        ),
        Err(error) if error.code() == Some(403) => {
            "you may not list them, so Helm cannot either: set networkPolicy.isolated in Tiphys' chart".into()
        }
        Err(error) => return Err(error).context("cannot list NetworkPolicies"),
    };
    Ok(Some(Finding::new(
        Level::Difference,
        "NetworkPolicies",
        message,
    )))
}

/// `None` if the policy is the chart's own, or cannot stand in Tiphys' way.
fn selector(policy: Value) -> Option<Value> {
    let selector = &policy["spec"]["podSelector"];
    let may_select_a_service = (selector["matchLabels"][NAME].as_str()).is_none_or(|name| {
        ["redis", "repo-server", "commit-server"]
            .iter()
            .any(|it| name.contains(it))
    });
    let is_ingress = (policy.list_at(&["spec", "policyTypes"])).contains(&"Ingress".into());
    (may_select_a_service && is_ingress && policy.label(NAME) != Some("tiphys"))
        .then(|| selector.clone())
}
