//! Asks the hub whether the controller's ServiceAccount has the rights that it needs there.

use futures::future::try_join_all;
use serde_json::{Value, json};
use tiphys_cluster::{Error, Resource, Unpermitted};

use super::finding::{Finding, Kind};
use crate::install::{Install, SHARD_MAP, Workload};
use crate::kubectl::Hub;

/// API group, resource, the one object's name if it is only that, and verbs.
type Rule = (
    &'static str,
    &'static str,
    &'static str,
    &'static [&'static str],
);

const ALWAYS: &[Rule] = &[
    (
        "argoproj.io",
        "applications",
        "",
        &["get", "list", "watch", "patch"],
    ),
    ("argoproj.io", "appprojects", "", &["list", "watch"]),
    ("", "secrets", "", &["list", "watch"]),
    ("", "configmaps", "", &["list", "watch"]),
    ("", "events", "", &["create"]),
];
const STOCK: &[Rule] = &[("argoproj.io", "applications", "", &["update"])];
const TIPHYS: &[Rule] = &[(
    "coordination.k8s.io",
    "leases",
    "",
    &["get", "list", "watch", "create", "update", "delete"],
)];
const DYNAMIC: &[Rule] = &[
    ("apps", "deployments", "", &["list", "watch"]),
    ("", "configmaps", SHARD_MAP, &["get", "update"]),
];
/// A rule that names one object cannot allow its creation.
const DYNAMIC_WITHOUT_MAP: &[Rule] = &[("", "configmaps", "", &["create"])];

/// A review is a question: the hub stores nothing.
pub async fn check(
    hub: &Hub,
    install: &Install,
    workload: &Workload,
) -> Result<Option<Finding>, Error> {
    let has_map = install.config_maps.contains_key(SHARD_MAP);
    let sets = [
        (ALWAYS, true),
        (if install.runs_tiphys() { TIPHYS } else { STOCK }, true),
        (DYNAMIC, workload.is_dynamic()),
        (DYNAMIC_WITHOUT_MAP, workload.is_dynamic() && !has_map),
    ];
    let rules = sets
        .into_iter()
        .filter(|&(_, applies)| applies)
        .flat_map(|(rules, _)| rules);
    let account = &workload.service_account;
    let missing = try_join_all(rules.map(|rule| missing(hub, account, rule))).await?;
    let missing: Vec<_> = missing.into_iter().flatten().collect();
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
        remedy: format!(
            "Add those rules to a Role bound to it in the namespace {}.",
            hub.namespace
        ),
    }))
}

/// The part of a rule that is denied, as it would stand in a Role.
async fn missing(hub: &Hub, account: &str, rule: &Rule) -> Result<Option<Value>, Error> {
    let &(group, resource, name, verbs) = rule;
    let namespace = &hub.namespace;
    let reviews = Resource::cluster_scoped(
        "authorization.k8s.io/v1",
        "SubjectAccessReview",
        "subjectaccessreviews",
    );
    let asker = Unpermitted::new(hub.connection.clone());
    let mut denied = Vec::new();
    for verb in verbs {
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview",
            "spec": {
                "user": format!("system:serviceaccount:{namespace}:{account}"),
                "groups": [
                    "system:authenticated", "system:serviceaccounts",
                    format!("system:serviceaccounts:{namespace}"),
                ],
                "resourceAttributes": {
                    "namespace": namespace, "group": group, "resource": resource, "name": name, "verb": verb,
                },
            },
        });
        let answer: Value =
            serde_json::from_slice(&asker.create(&reviews.everywhere(), &review).await?)?;
        if answer["status"]["allowed"] != true {
            denied.push(verb);
        }
    }
    let mut rule = json!({"apiGroups": [group], "resources": [resource], "verbs": denied});
    if !name.is_empty() {
        rule["resourceNames"] = json!([name]);
    }
    Ok((!denied.is_empty()).then_some(rule))
}
