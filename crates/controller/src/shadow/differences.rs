//! Where two statuses of one Application differ.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use tiphys_argocd::{
    Condition, HealthStatus, ResourceStatus, Status, SyncStatus, VALIDATION_CONDITIONS,
};

use tiphys_reconcile::compare::COMPARISON_CONDITIONS;

/// In order of consequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(into = "&str")]
pub enum Aspect {
    /// One side would prune an object and the other would not.
    Prune,
    Sync,
    Health,
    Resource,
    Condition,
}

impl From<Aspect> for &'static str {
    fn from(aspect: Aspect) -> Self {
        match aspect {
            Aspect::Prune => "prune",
            Aspect::Sync => "sync",
            Aspect::Health => "health",
            Aspect::Resource => "resource",
            Aspect::Condition => "condition",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Difference {
    pub aspect: Aspect,
    /// An object's key or a condition's type. Empty for the Application as a whole.
    pub subject: String,
    pub stock: String,
    pub tiphys: String,
}

/// Messages are not compared, and the health of a resource only if both sides store it.
pub(super) fn differences(stock: &Status, tiphys: &Status) -> Vec<Difference> {
    let mut found = Vec::new();
    let mut compare = |aspect, subject: &str, [stock, tiphys]: [String; 2]| {
        let subject = subject.to_owned();
        found.extend((stock != tiphys).then_some(Difference {
            aspect,
            subject,
            stock,
            tiphys,
        }));
    };
    let both = [stock, tiphys];
    compare(Aspect::Sync, "", both.map(|it| word(it.sync.status)));
    for kind in VALIDATION_CONDITIONS
        .into_iter()
        .chain(COMPARISON_CONDITIONS)
    {
        let conditions = both.map(|it| it.conditions.iter().find(|it| it.is(kind)));
        if conditions[0].is_some() != conditions[1].is_some() {
            let text = |it: Option<&Condition>| word(it.map(|it| &it.message));
            compare(Aspect::Condition, kind.as_str(), conditions.map(text));
        }
    }
    // Under Unknown nothing is pruned, and the rest of a status is partial or left over.
    if both
        .iter()
        .all(|it| it.sync.status != Some(SyncStatus::Unknown))
    {
        compare(Aspect::Health, "", both.map(|it| word(it.health.status)));
        let resources =
            both.map(|it| BTreeMap::from_iter(it.resources.iter().map(|it| (it.key(), it))));
        for key in BTreeSet::from_iter(resources.iter().flat_map(BTreeMap::keys)) {
            let (subject, pair) = (
                key.to_string(),
                resources.each_ref().map(|it| it.get(key).copied()),
            );
            let fates = pair.map(fate);
            if fates[0] != fates[1] {
                compare(Aspect::Prune, &subject, fates.map(str::to_owned));
            } else {
                compare(Aspect::Resource, &subject, pair.map(describe));
            }
            if let [Some(stock), Some(tiphys)] = pair.map(health) {
                compare(
                    Aspect::Health,
                    &subject,
                    [stock, tiphys].map(|it| it.to_string()),
                );
            }
        }
    }
    found.sort();
    found
}

fn word(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

fn fate(resource: Option<&ResourceStatus>) -> &'static str {
    match resource {
        Some(resource) if resource.requires_pruning && !resource.hook => "pruned",
        _ => "kept",
    }
}

fn describe(resource: Option<&ResourceStatus>) -> String {
    match resource {
        None => "not managed".to_owned(),
        Some(resource) if resource.hook => "hook".to_owned(),
        Some(resource) => word(resource.status),
    }
}

fn health(resource: Option<&ResourceStatus>) -> Option<HealthStatus> {
    resource?.health.as_ref()?.status
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[track_caller]
    fn check(stock: Value, tiphys: Value, expected: &[&str]) {
        let [stock, tiphys] = [stock, tiphys].map(|it| serde_json::from_value(it).unwrap());
        let print = |it: &Difference| {
            format!(
                "{:?} {}: {} / {}",
                it.aspect, it.subject, it.stock, it.tiphys
            )
        };
        assert_eq!(
            Vec::from_iter(differences(&stock, &tiphys).iter().map(print)),
            expected
        );
    }

    fn status(sync: &str, resources: Value) -> Value {
        json!({"sync": {"status": sync}, "health": {"status": "Healthy"}, "resources": resources})
    }

    #[test]
    fn a_prune_that_only_one_side_would_make_comes_first() {
        let extra =
            json!({"kind": "Pod", "name": "z", "status": "OutOfSync", "requiresPruning": true});
        let hook = json!({"kind": "Job", "name": "a", "hook": true, "requiresPruning": true});
        check(
            status("Synced", json!([])),
            status("OutOfSync", json!([hook, extra])),
            &[
                "Prune /Pod//z: kept / pruned",
                "Sync : Synced / OutOfSync",
                "Resource /Job//a: not managed / hook",
            ],
        );
    }

    #[test]
    fn resource_health_counts_only_where_both_store_it() {
        let pod = |health: Value| {
            status(
                "Synced",
                json!([{"kind": "Pod", "name": "a", "health": health}]),
            )
        };
        check(pod(json!(null)), pod(json!({"status": "Degraded"})), &[]);
        check(
            pod(json!({"status": "Healthy"})),
            pod(json!({"status": "Degraded"})),
            &["Health /Pod//a: Healthy / Degraded"],
        );
    }

    #[test]
    fn two_failures_agree_whatever_their_words() {
        let failed = |message| {
            let conditions = json!([{"type": "ComparisonError", "message": message}]);
            json!({"sync": {"status": "Unknown"}, "conditions": conditions, "resources": [{"name": message}]})
        };
        check(failed("theirs"), failed("ours"), &[]);
        check(
            status("Synced", json!([])),
            failed("ours"),
            &[
                "Sync : Synced / Unknown",
                "Condition ComparisonError: - / ours",
            ],
        );
    }
}
