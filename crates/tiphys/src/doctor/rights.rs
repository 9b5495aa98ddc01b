//! Asks the hub whether the controller's ServiceAccount has the rights that it needs there.

use tiphys_client::Error;

use super::finding::{Finding, Kind};
use crate::install::{Install, Workload};
use crate::kubectl::Hub;
use crate::rights::Role;

pub async fn check(
    hub: &Hub,
    install: &Install,
    workload: &Workload,
) -> Result<Option<Finding>, Error> {
    let role = if install.runs_tiphys() {
        Role::Tiphys
    } else {
        Role::Stock
    };
    let (needs, account) = (install.needs(workload, role), &workload.service_account);
    let missing = needs
        .missing(&hub.connection, &hub.namespace, Some(account))
        .await?;
    let place = if missing.iter().any(|rule| rule.is_cluster_wide) {
        "a ClusterRole bound to it".to_owned()
    } else {
        format!("a Role bound to it in the namespace {}", hub.namespace)
    };
    Ok((!missing.is_empty()).then(|| Finding {
        kind: Kind::MissingRights,
        summary: format!("the ServiceAccount {account} lacks rights that the controller needs"),
        objects: vec![format!("ServiceAccount {account}"), workload.to_string()],
        observed: missing
            .iter()
            .map(|rule| format!("denied: {rule}"))
            .collect(),
        computed: Vec::new(),
        cause: "Its Role was narrowed, or predates a feature now in use.".into(),
        remedy: format!("Add those rules to {place}."),
    }))
}
