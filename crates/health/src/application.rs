//! Folding the health of an Application's managed resources into its own.

use serde_json::Value;
use tiphys_argocd::names::annotation;
use tiphys_argocd::{Directives, Health, HealthStatus};
use tiphys_object::{Manifest, ObjectKey};

use crate::Assessor;

/// How many resources the message of an unhealthy Application names.
const MAX_CAUSES: usize = 3;

/// What one managed resource means for its Application's health. It depends only on the pair and
/// the settings, so it can be remembered with the pair's diff.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contribution {
    /// For `status.resources[].health`, when that is persisted.
    pub health: Option<Health>,
    /// Why the check failed, for a ComparisonError.
    pub error: Option<String>,
    role: Role,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Role {
    /// A hook, or a target that is never applied.
    #[default]
    Bystander,
    Absent,
    Live(HealthStatus),
}

impl Contribution {
    /// The same resource, had it been judged to be `status`.
    pub fn judged_as(&self, status: HealthStatus) -> Self {
        Self {
            role: Role::Live(status),
            ..self.clone()
        }
    }
}

impl Assessor {
    /// `application_uid` tells an Application that manages itself, whose health must not feed back.
    pub fn contribution(
        &self,
        application_uid: &str,
        target: Option<&Value>,
        live: Option<&Value>,
    ) -> Contribution {
        if target.is_some_and(Value::is_skipped) || live.is_some_and(Value::is_hook) {
            return Contribution::default();
        }
        let Some(live) = live else {
            return Contribution {
                health: Some(Health::new(HealthStatus::Missing, "")),
                error: None,
                role: Role::Absent,
            };
        };
        let is_application = live.is_kind("argoproj.io", "Application");
        let ignored = live.annotation(annotation::IGNORE_HEALTHCHECK) == Some("true")
            || is_application && live.uid() == application_uid;
        let (health, error) = match if ignored { Ok(None) } else { self.assess(live) } {
            Ok(health) => (health, None),
            Err(error) => {
                let (kind, name, namespace) = (live.kind(), live.name(), live.namespace());
                let text = format!(
                    "failed to get resource health for {kind:?} with name {name:?} in namespace {namespace:?}: {error}"
                );
                (Some(error.health()), Some(text))
            }
        };
        let status = match health.as_ref().and_then(|health| health.status) {
            Some(HealthStatus::Missing | HealthStatus::Unknown) if is_application => {
                HealthStatus::Healthy
            }
            status => status.unwrap_or(HealthStatus::Healthy),
        };
        Contribution {
            health,
            error,
            role: Role::Live(status),
        }
    }
}

/// The worst of the live resources. Absent ones show as OutOfSync instead, unless none is live.
pub fn application_health<'a>(
    resources: impl IntoIterator<Item = &'a Contribution>,
) -> HealthStatus {
    let mut worst = None;
    let mut without_live = HealthStatus::Healthy;
    for resource in resources {
        match resource.role {
            Role::Bystander => {}
            Role::Absent => without_live = HealthStatus::Missing,
            Role::Live(status) => worst = worst.max(Some(status)),
        }
    }
    worst.unwrap_or(without_live)
}

/// The message of an Application whose health is `status`: the resources that make it so.
pub fn health_cause<'a>(
    status: HealthStatus,
    resources: impl IntoIterator<Item = (&'a ObjectKey, &'a Contribution)>,
) -> String {
    let is_cause = |resource: &Contribution| {
        status != HealthStatus::Healthy && resource.role == Role::Live(status)
    };
    let mut causes = resources
        .into_iter()
        .filter(|(_, resource)| is_cause(resource));
    let name = |(key, _): (&ObjectKey, _)| {
        let within = |part: &str| {
            if part.is_empty() {
                String::new()
            } else {
                format!("{part}/")
            }
        };
        format!(
            "{}{}:{}{}",
            within(&key.group),
            key.kind,
            within(&key.namespace),
            key.name
        )
    };
    let named: Vec<_> = causes.by_ref().take(MAX_CAUSES).map(name).collect();
    match (named.join(", "), causes.count()) {
        (none, _) if none.is_empty() => none,
        (named, 0) => format!("Caused by {named}"),
        (named, more) => format!("Caused by {named} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use HealthStatus::*;
    use serde_json::json;
    use tiphys_argocd::Settings;

    use super::*;

    fn check(live: &[Option<Value>], expected: HealthStatus) {
        let key = "resource.customizations.health.argoproj.io_Application";
        let settings = Settings::parse(&[(key.into(), "return obj.status".into())].into()).unwrap();
        let assessor = Assessor::new(Default::default(), &settings);
        let resources: Vec<_> = live
            .iter()
            .map(|live| assessor.contribution("self", None, live.as_ref()))
            .collect();
        assert_eq!(application_health(&resources), expected, "{live:?}");
    }

    fn claim(phase: &str, annotations: Value) -> Option<Value> {
        Some(json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim",
            "metadata": {"annotations": annotations}, "status": {"phase": phase},
        }))
    }

    fn child(uid: &str, status: &str) -> Option<Value> {
        Some(json!({
            "apiVersion": "argoproj.io/v1alpha1", "kind": "Application",
            "metadata": {"uid": uid}, "status": {"status": status},
        }))
    }

    #[test]
    fn the_worst_live_resource_decides() {
        check(&[], Healthy);
        check(&[None], Missing);
        check(&[None, claim("Bound", json!({}))], Healthy);
        check(
            &[claim("Lost", json!({})), claim("Pending", json!({}))],
            Degraded,
        );
    }

    #[test]
    fn the_message_names_three_of_the_worst_resources() {
        let live = |status| Contribution {
            role: Role::Live(status),
            ..Contribution::default()
        };
        let (web, node) = (
            ObjectKey::new("apps", "Deployment", "shop", "web"),
            ObjectKey::new("", "Node", "", "a"),
        );
        let (bad, good) = (live(Degraded), live(Healthy));
        assert_eq!(health_cause(Healthy, [(&web, &good)]), "");
        assert_eq!(
            health_cause(Degraded, [(&node, &good), (&web, &bad)]),
            "Caused by apps/Deployment:shop/web"
        );
        assert_eq!(
            health_cause(Degraded, [(&node, &bad); 5]),
            "Caused by Node:a, Node:a, Node:a and 2 more"
        );
    }

    #[test]
    fn hooks_ignored_resources_and_unsure_children_do_not_count() {
        check(
            &[None, claim("Lost", json!({annotation::HOOK: "PreSync"}))],
            Missing,
        );
        check(
            &[
                None,
                claim("Lost", json!({annotation::IGNORE_HEALTHCHECK: "true"})),
            ],
            Healthy,
        );
        check(
            &[
                child("a", "Unknown"),
                child("b", "Missing"),
                child("self", "Degraded"),
            ],
            Healthy,
        );
        check(&[child("a", "Degraded")], Degraded);
    }
}
