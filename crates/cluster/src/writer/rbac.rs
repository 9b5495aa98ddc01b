//! `kubectl auth reconcile`, which runs before a client-side apply of an RBAC object. It only ever
//! adds, except that it recreates a binding whose role has changed, which no patch can do.

use std::fmt::Write;

use serde_json::{Value, json};
use tiphys_client::{Request, Resource};
use tiphys_object::Manifest;

use super::apply::{ApplyError, CONFLICT_RETRIES, Task};

const AUTOUPDATE: &str = "rbac.authorization.kubernetes.io/autoupdate";

impl Task<'_> {
    /// Returns what it printed.
    pub(super) async fn reconcile_rbac(&self) -> Result<String, ApplyError> {
        let context = "error running rbacReconcile: error running kubectl auth reconcile: ";
        let namespace = &self.path.collection.namespace;
        if !namespace.is_empty() && !self.options.dry_run {
            let path =
                Resource::cluster_scoped("v1", "Namespace", "namespaces").object("", namespace);
            let found = self.writer.connection.fetch(&Request::get(&path)?).await;
            // A user confined to a namespace can seldom read the Namespace itself. Stock fails there.
            if let Some(error) = found.err().filter(|error| error.code() != Some(403)) {
                return Err(ApplyError::during(format!(
                    "{context}error getting namespace {namespace}: "
                ))(error));
            }
        }
        let mut conflicts = 0;
        loop {
            match self.reconcile_once().await {
                Err(ApplyError::Failed { cause, .. })
                    if cause.code() == Some(409) && conflicts < CONFLICT_RETRIES =>
                {
                    conflicts += 1
                }
                outcome => return outcome.map_err(ApplyError::during(context)),
            }
        }
    }

    pub(super) fn is_reconciled(&self, live: &Value) -> bool {
        plan(&self.target, Some(live)).is_none()
    }

    /// All that a server-side apply needs of this: an update of the whole object would change, and
    /// come to own, more than the manifest states.
    pub(super) async fn delete_if_bound_otherwise(&self) -> Result<(), ApplyError> {
        match self.live().await? {
            Some(live)
                if binds_another_role(&self.target, &live)
                    && live.annotation(AUTOUPDATE) != Some("false") =>
            {
                self.delete_binding(live).await
            }
            _ => Ok(()),
        }
    }

    /// Without the trial, a binding would be lost to a replacement that the server refuses.
    async fn delete_binding(&self, live: Value) -> Result<(), ApplyError> {
        let trial = self.post(&self.target, "")?.dry_run();
        match self.writer.exchange(self.permit, &trial).await {
            Err(error) if !error.is_already_exists() => Err(error.into()),
            _ => self.delete(live, &self.target).await,
        }
    }

    async fn reconcile_once(&self) -> Result<String, ApplyError> {
        let live = self.live().await?;
        let done = self.outcome("reconciled", None).message;
        let Some(plan) = plan(&self.target, live.as_ref()) else {
            return Ok(done);
        };
        let protected = live
            .as_ref()
            .is_some_and(|live| live.annotation(AUTOUPDATE) == Some("false"));
        if !protected && !self.options.dry_run {
            if let (Action::Recreate, Some(live)) = (plan.action, live) {
                self.delete_binding(live).await?;
            }
            let request = match plan.action {
                Action::Update => Request::update(&self.path, &plan.object),
                Action::Create | Action::Recreate => self.post(&plan.object, ""),
            };
            self.write(request).await?;
        }
        Ok(format!("{done}. {}", plan.describe(protected)))
    }
}

#[derive(Clone, Copy)]
enum Action {
    Create,
    Update,
    Recreate,
}

struct Plan {
    action: Action,
    object: Value,
    /// The subjects of a binding or the rules of a role.
    added: Vec<Value>,
}

/// `None` if `live` has all that `target` has.
fn plan(target: &Value, live: Option<&Value>) -> Option<Plan> {
    let is_binding = target.kind().ends_with("Binding");
    let field = if is_binding { "subjects" } else { "rules" };
    let wanted = target.list_at(&[field]);
    let Some(live) = live else {
        return Some(Plan {
            action: Action::Create,
            object: target.clone(),
            added: wanted.to_vec(),
        });
    };
    if binds_another_role(target, live) {
        return Some(Plan {
            action: Action::Recreate,
            object: target.clone(),
            added: Vec::new(),
        });
    }

    let mut object = live.clone();
    for map in ["labels", "annotations"] {
        for (key, value) in target
            .at(&["metadata", map])
            .and_then(Value::as_object)
            .into_iter()
            .flatten()
        {
            if live.at(&["metadata", map, key]).is_none() {
                object.set_at(&["metadata", map, key], value.clone());
            }
        }
    }
    let present = live.list_at(&[field]);
    let added: Vec<_> = if is_binding {
        let same = |a: &Value, b: &Value| {
            ["kind", "name", "namespace"]
                .iter()
                .all(|key| a.str_at(&[key]) == b.str_at(&[key]))
        };
        wanted
            .iter()
            .filter(|subject| !present.iter().any(|other| same(subject, other)))
            .cloned()
            .collect()
    } else {
        wanted
            .iter()
            .flat_map(single_rights)
            .filter(|right| !present.iter().any(|rule| grants(rule, right)))
            .collect()
    };
    if !added.is_empty() {
        object.set_at(&[field], [present, &added].concat().into());
    }
    let selectors = ["aggregationRule", "clusterRoleSelectors"];
    let known = live.list_at(&selectors);
    let missing: Vec<_> = target
        .list_at(&selectors)
        .iter()
        .filter(|selector| !known.contains(selector))
        .cloned()
        .collect();
    if !missing.is_empty() {
        object.set_at(&selectors, [known, &missing].concat().into());
    } else if target["aggregationRule"].is_null() && !wanted.is_empty() {
        // Or the aggregation would overwrite the manifest's rules.
        object.remove_at(&["aggregationRule"]);
    }
    (object != *live).then_some(Plan {
        action: Action::Update,
        object,
        added,
    })
}

/// A manifest that names no role leaves it to whoever does.
fn binds_another_role(target: &Value, live: &Value) -> bool {
    let role = |binding| ["kind", "name"].map(|key| Value::str_at(binding, &["roleRef", key]));
    role(target) != ["", ""] && role(target) != role(live)
}

/// A rule as rules of one verb on one thing each.
fn single_rights(rule: &Value) -> Vec<Value> {
    let mut rights = Vec::new();
    let (verbs, names) = (rule.list_at(&["verbs"]), rule.list_at(&["resourceNames"]));
    for group in rule.list_at(&["apiGroups"]) {
        for resource in rule.list_at(&["resources"]) {
            for verb in verbs {
                if names.is_empty() {
                    rights.push(
                        json!({"apiGroups": [group], "resources": [resource], "verbs": [verb]}),
                    );
                }
                rights.extend(names.iter().map(|name| json!({"apiGroups": [group], "resources": [resource], "verbs": [verb], "resourceNames": [name]})));
            }
        }
    }
    for url in rule.list_at(&["nonResourceURLs"]) {
        rights.extend(
            verbs
                .iter()
                .map(|verb| json!({"nonResourceURLs": [url], "verbs": [verb]})),
        );
    }
    rights
}

fn grants(rule: &Value, right: &Value) -> bool {
    let covers = |field, matches: fn(&str, &str) -> bool| {
        words(right, field).all(|asked| {
            words(rule, field).any(|given| given == "*" || given == asked || matches(given, asked))
        })
    };
    let any_parent = |given: &str, asked: &str| {
        given
            .strip_prefix("*/")
            .is_some_and(|sub| asked.split_once('/').is_some_and(|(_, asked)| asked == sub))
    };
    let prefix = |given: &str, asked: &str| {
        given
            .strip_suffix('*')
            .is_some_and(|prefix| asked.starts_with(prefix))
    };
    let names = rule.list_at(&["resourceNames"]);
    covers("verbs", |_, _| false)
        && covers("apiGroups", |_, _| false)
        && covers("resources", any_parent)
        && covers("nonResourceURLs", prefix)
        && (names.is_empty()
            || right
                .list_at(&["resourceNames"])
                .first()
                .is_some_and(|name| names.contains(name)))
}

fn words<'a>(rule: &'a Value, field: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    rule.list_at(&[field]).iter().filter_map(Value::as_str)
}

impl Plan {
    /// The subjects and rules are in Go's `%+v`.
    fn describe(&self, protected: bool) -> String {
        let mut text = String::from(match self.action {
            Action::Create => "reconciliation required create",
            Action::Update => "reconciliation required update",
            Action::Recreate => "reconciliation required recreate",
        });
        if protected {
            let _ = write!(text, ", but object opted out ({AUTOUPDATE}: false)");
        }
        let is_binding = self.object.kind().ends_with("Binding");
        if !self.added.is_empty() {
            text += if is_binding {
                "\n\tmissing subjects added:"
            } else {
                "\n\tmissing rules added:"
            };
        }
        for item in &self.added {
            let _ = if is_binding {
                let [kind, group, name, namespace] =
                    ["kind", "apiGroup", "name", "namespace"].map(|key| item.str_at(&[key]));
                write!(
                    text,
                    "\n\t\t{{Kind:{kind} APIGroup:{group} Name:{name} Namespace:{namespace}}}"
                )
            } else {
                let [verbs, groups, resources, names, urls] = [
                    "verbs",
                    "apiGroups",
                    "resources",
                    "resourceNames",
                    "nonResourceURLs",
                ]
                .map(|field| words(item, field).collect::<Vec<_>>().join(" "));
                write!(
                    text,
                    "\n\t\t{{Verbs:[{verbs}] APIGroups:[{groups}] Resources:[{resources}] ResourceNames:[{names}] NonResourceURLs:[{urls}]}}"
                )
            };
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(target: Value, live: Value, expected: Option<&str>) {
        assert_eq!(
            plan(&target, Some(&live))
                .map(|plan| plan.describe(false))
                .as_deref(),
            expected
        );
    }

    fn role(resources: &[&str], verbs: &[&str]) -> Value {
        json!({"kind": "Role", "rules": [{"apiGroups": [""], "resources": resources, "verbs": verbs}]})
    }

    fn binding(role: &str, user: &str) -> Value {
        json!({"kind": "RoleBinding", "roleRef": {"kind": "Role", "name": role}, "subjects": [{"kind": "User", "name": user}]})
    }

    #[test]
    fn only_rights_that_no_rule_grants_are_added() {
        check(
            role(&["pods", "pods/log"], &["get"]),
            role(&["pods", "*/log"], &["*"]),
            None,
        );
        check(
            role(&["pods"], &["get", "list"]),
            role(&["pods"], &["get"]),
            Some(
                "reconciliation required update\n\tmissing rules added:\n\t\t{Verbs:[list] APIGroups:[] Resources:[pods] ResourceNames:[] NonResourceURLs:[]}",
            ),
        );
    }

    #[test]
    fn a_manifest_without_rules_or_a_role_leaves_them_alone() {
        let aggregated = json!({"kind": "ClusterRole", "aggregationRule": {}});
        check(json!({"kind": "ClusterRole"}), aggregated, None);
        check(json!({"kind": "RoleBinding"}), binding("a", "x"), None);
    }

    #[test]
    fn a_binding_gains_subjects_and_is_recreated_for_another_role() {
        check(binding("a", "x"), binding("a", "x"), None);
        check(
            binding("b", "x"),
            binding("a", "x"),
            Some("reconciliation required recreate"),
        );
        check(
            binding("a", "y"),
            binding("a", "x"),
            Some(
                "reconciliation required update\n\tmissing subjects added:\n\t\t{Kind:User APIGroup: Name:y Namespace:}",
            ),
        );
    }
}
