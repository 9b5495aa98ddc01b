//! The rights that a controller needs on the hub, and which of them a ServiceAccount lacks.

use std::fmt;

use futures::future::try_join_all;
use serde_json::{Value, json};
use tiphys_client::{Connection, Error, Resource, Unpermitted};

use crate::install::SHARD_MAP;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Stock,
    Tiphys,
    Shadow,
}

/// What decides the rights.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    pub role: Role,
    pub is_dynamic: bool,
    pub has_shard_map: bool,
    pub serves_other_namespaces: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    group: &'static str,
    resource: &'static str,
    /// Of the one object, if it is only that.
    name: &'static str,
    verbs: Vec<&'static str>,
    /// It belongs in a ClusterRole.
    pub is_cluster_wide: bool,
}

impl Rule {
    fn new(group: &'static str, resource: &'static str, verbs: &[&'static str]) -> Self {
        Self {
            group,
            resource,
            name: "",
            verbs: verbs.to_vec(),
            is_cluster_wide: false,
        }
    }
}

/// As it would stand among the `rules` of a Role.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rule =
            json!({"apiGroups": [self.group], "resources": [self.resource], "verbs": self.verbs});
        if !self.name.is_empty() {
            rule["resourceNames"] = json!([self.name]);
        }
        rule.fmt(f)
    }
}

impl Needs {
    fn rules(self) -> Vec<Rule> {
        const ARGO: &str = "argoproj.io";
        const READ: &[&str] = &["list", "watch"];
        let (applications, projects): (&[_], &[_]) = match self.role {
            Role::Stock => (&["get", "list", "watch", "update", "patch"], READ),
            Role::Tiphys => (
                &["get", "list", "watch", "patch"],
                &["list", "watch", "patch"],
            ),
            Role::Shadow => (READ, READ),
        };
        let mut rules = vec![
            Rule::new(ARGO, "applications", applications),
            Rule::new(ARGO, "appprojects", projects),
            Rule::new("", "secrets", READ),
            Rule::new("", "configmaps", READ),
        ];
        if self.serves_other_namespaces {
            rules.push(Rule {
                is_cluster_wide: true,
                ..Rule::new(ARGO, "applications", READ)
            });
        }
        if self.role == Role::Shadow {
            return rules;
        }
        rules.push(Rule::new("", "events", &["create"]));
        if self.role == Role::Tiphys {
            let verbs = ["get", "list", "watch", "create", "update", "delete"];
            rules.extend([
                Rule::new("coordination.k8s.io", "leases", &verbs),
                Rule::new("", "pods", READ),
            ]);
        }
        if self.is_dynamic {
            rules.push(Rule::new("apps", "deployments", READ));
            rules.push(Rule {
                name: SHARD_MAP,
                ..Rule::new("", "configmaps", &["get", "update"])
            });
            // A rule that names one object cannot allow its creation.
            rules.extend((!self.has_shard_map).then(|| Rule::new("", "configmaps", &["create"])));
        }
        rules
    }

    /// The parts of the rules that are denied to a ServiceAccount of `namespace`, or with `None` to
    /// the caller. A review is a question: the hub stores nothing.
    pub async fn missing(
        self,
        hub: &Connection,
        namespace: &str,
        account: Option<&str>,
    ) -> Result<Vec<Rule>, Error> {
        let denied_part = async |rule: Rule| {
            let reviews = rule
                .verbs
                .iter()
                .map(|verb| is_allowed(hub, namespace, account, &rule, verb));
            let answers = try_join_all(reviews).await?;
            let denied = rule
                .verbs
                .iter()
                .zip(answers)
                .filter(|(_, allowed)| !allowed);
            Ok::<_, Error>(Rule {
                verbs: denied.map(|(verb, _)| *verb).collect(),
                ..rule
            })
        };
        let mut missing = try_join_all(self.rules().into_iter().map(denied_part)).await?;
        missing.retain(|rule| !rule.verbs.is_empty());
        Ok(missing)
    }
}

async fn is_allowed(
    hub: &Connection,
    namespace: &str,
    account: Option<&str>,
    rule: &Rule,
    verb: &str,
) -> Result<bool, Error> {
    let mut spec = json!({"resourceAttributes": {
        "namespace": if rule.is_cluster_wide { "" } else { namespace },
        "group": rule.group, "resource": rule.resource, "name": rule.name, "verb": verb,
    }});
    let (kind, plural) = match account {
        None => ("SelfSubjectAccessReview", "selfsubjectaccessreviews"),
        Some(account) => {
            spec["user"] = json!(format!("system:serviceaccount:{namespace}:{account}"));
            spec["groups"] = json!([
                "system:authenticated",
                "system:serviceaccounts",
                format!("system:serviceaccounts:{namespace}")
            ]);
            ("SubjectAccessReview", "subjectaccessreviews")
        }
    };
    let reviews = Resource::cluster_scoped("authorization.k8s.io/v1", kind, plural).everywhere();
    let answer = Unpermitted::new(hub.clone())
        .create(&reviews, &json!({"spec": spec}))
        .await?;
    Ok(serde_json::from_slice::<Value>(&answer)?["status"]["allowed"] == true)
}

/// What to do about rules that are missing.
pub fn remedy(missing: &[Rule], namespace: &str) -> String {
    let places = [
        (false, format!("a Role in the namespace {namespace}")),
        (true, "a ClusterRole".to_owned()),
    ];
    let additions = places.iter().filter_map(|(is_cluster_wide, place)| {
        let rules = missing
            .iter()
            .filter(|rule| rule.is_cluster_wide == *is_cluster_wide);
        let rules: Vec<_> = rules.map(Rule::to_string).collect();
        (!rules.is_empty()).then(|| format!("{place} with the rules [{}]", rules.join(", ")))
    });
    // Which namespaces those are is known only once Applications can be listed.
    let writes = match missing.iter().any(|rule| rule.is_cluster_wide) {
        true => {
            "In each other namespace of Applications, a controller also needs get and patch on applications and create on events. "
        }
        false => "",
    };
    format!(
        "{writes}Bind it to {}",
        additions.collect::<Vec<_>>().join(", and to ")
    )
}
