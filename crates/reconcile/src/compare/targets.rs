//! Turns rendered manifests into the objects that should exist.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use tiphys_argocd::{Condition, ConditionType, Directives, HookType, Settings};
use tiphys_object::{GroupKind, Manifest, Object, ObjectKey, ParseError, Str};

/// One desired object.
#[derive(Clone, Debug)]
pub struct Target {
    /// The name is empty for an object that has only `generateName`.
    pub key: ObjectKey,
    pub version: Str,
    pub body: Object,
    pub role: Role,
    pub wave: i64,
    is_skipped: bool,
    pre_delete: bool,
    post_delete: bool,
    /// What discovery said when the namespace was settled.
    namespaced: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Compared with its live object.
    Resource,
    /// Run by a sync.
    Hook,
    /// A hook that no sync runs, such as a Helm test or a delete hook.
    OtherHook,
}

#[derive(Debug, Default)]
pub struct Targets {
    /// In the order of the manifests.
    pub objects: Vec<Target>,
    pub warnings: Vec<Condition>,
}

/// Where an Application's objects go.
pub(super) struct Placement<'a> {
    pub instance: &'a str,
    pub namespace: &'a str,
    pub server: &'a str,
    pub settings: &'a Settings,
    pub is_namespaced: &'a (dyn Fn(&GroupKind) -> Option<bool> + Sync),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ManifestError {
    #[error(transparent)]
    Json(#[from] ParseError),
    #[error("manifest {0} has no `kind`")]
    NoKind(usize),
}

impl Target {
    pub(super) fn new(object: &Value, namespaced: Option<bool>) -> Self {
        let role = match (object.is_hook(), object.hook_types().is_empty()) {
            (false, _) => Role::Resource,
            (true, false) => Role::Hook,
            (true, true) => Role::OtherHook,
        };
        Self {
            key: object.key(),
            version: object.gvk().version,
            body: Object::from_value(object),
            role,
            wave: object.wave(),
            is_skipped: object.is_skipped(),
            pre_delete: object.is_delete_hook(HookType::PreDelete),
            post_delete: object.is_delete_hook(HookType::PostDelete),
            namespaced,
        }
    }

    pub fn is_delete_hook(&self, kind: HookType) -> bool {
        match kind {
            HookType::PreDelete => self.pre_delete,
            HookType::PostDelete => self.post_delete,
            _ => false,
        }
    }
}

impl Targets {
    /// One unreadable manifest fails them all: leaving it out would make its object prunable.
    pub(super) fn prepare<'a>(
        manifests: impl IntoIterator<Item = &'a String>,
        placement: &Placement<'_>,
    ) -> Result<Self, ManifestError> {
        let mut objects = Vec::<Target>::new();
        let mut seen = HashMap::<ObjectKey, (usize, usize)>::new();
        for (index, manifest) in manifests.into_iter().enumerate() {
            if matches!(manifest.as_str(), "" | "null") {
                continue;
            }
            let object: Value = serde_json::from_str(manifest).map_err(ParseError::from)?;
            if object.kind().is_empty() {
                return Err(ManifestError::NoKind(index + 1));
            }
            let target = place(object, placement);
            if target.key.name.is_empty() {
                objects.push(target);
                continue;
            }
            let (position, count) = seen.entry(target.key.clone()).or_insert((objects.len(), 0));
            *count += 1;
            match objects.get_mut(*position) {
                Some(earlier) => *earlier = target,
                None => objects.push(target),
            }
        }

        let repeated = seen
            .iter()
            .filter(|(_, (_, count))| *count > 1)
            .map(|(key, (_, count))| {
                let message =
                    format!("Resource {key} appeared {count} times among application resources.");
                Condition::new(ConditionType::RepeatedResourceWarning, message)
            });
        let filter = &placement.settings.filter;
        let excluded = objects
            .extract_if(.., |target| {
                filter.excludes(&target.key.group, &target.key.kind, placement.server)
            })
            .map(|Target { key, .. }| {
                let message = format!(
                    "Resource {}/{} {} is excluded in the settings",
                    key.group, key.kind, key.name
                );
                Condition::new(ConditionType::ExcludedResourceWarning, message)
            });
        let warnings = repeated.chain(excluded).collect();
        objects.shrink_to_fit();
        Ok(Self { objects, warnings })
    }

    /// Whether every kind still has the scope under which these were prepared.
    pub(super) fn still_fit(&self, placement: &Placement<'_>) -> bool {
        self.objects
            .iter()
            .all(|target| (placement.is_namespaced)(&target.key.group_kind()) == target.namespaced)
    }

    /// Whether a sync would apply nothing but hooks.
    pub fn is_empty(&self) -> bool {
        self.with_role(Role::Resource)
            .all(|target| target.is_skipped)
    }

    /// The keys of those that `newer` has otherwise, or not at all.
    pub fn changed_in(&self, newer: &Self) -> HashSet<ObjectKey> {
        let identity = |target: &Target| (target.key.clone(), target.body.digest());
        let kept: HashSet<_> = newer.objects.iter().map(identity).collect();
        let changed = self
            .objects
            .iter()
            .map(identity)
            .filter(|it| !kept.contains(it));
        changed.map(|(key, _)| key).collect()
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Target> {
        self.objects
            .iter()
            .filter(move |target| target.role == role)
    }

    pub fn delete_hooks(&self, kind: HookType) -> impl Iterator<Item = &Target> {
        self.objects
            .iter()
            .filter(move |target| target.is_delete_hook(kind))
    }
}

/// A kind that the cluster does not know yet is taken to be namespaced.
fn place(mut object: Value, placement: &Placement<'_>) -> Target {
    const NAMESPACE: &[&str] = &["metadata", "namespace"];
    let namespaced = (placement.is_namespaced)(&object.gvk().group_kind());
    match (namespaced, object.namespace().is_empty()) {
        (Some(false), false) => {
            object.remove_at(NAMESPACE);
            placement
                .settings
                .tracking
                .stamp(&mut object, placement.instance, placement.namespace);
        }
        (Some(true) | None, true) if !placement.namespace.is_empty() => {
            object.set_at(NAMESPACE, placement.namespace.into());
            // Local manifests may come unmarked, and could then never be pruned.
            let tracking = &placement.settings.tracking;
            if tracking.owner(&object).is_none() && !object.key().is_crd() {
                tracking.stamp(&mut object, placement.instance, placement.namespace);
            }
        }
        (_, true) => drop(object.remove_at(NAMESPACE)),
        _ => {}
    }
    Target::new(&object, namespaced)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn prepare(manifests: &[Value]) -> Result<Targets, ManifestError> {
        let placement = Placement {
            instance: "web",
            namespace: "shop",
            server: "https://a.example",
            settings: &Settings::default(),
            is_namespaced: &|kind| (kind.kind != "Widget").then_some(kind.kind != "Namespace"),
        };
        let manifests: Vec<_> = manifests.iter().map(Value::to_string).collect();
        Targets::prepare(&manifests, &placement)
    }

    fn object(kind: &str, metadata: Value) -> Value {
        json!({"apiVersion": "v1", "kind": kind, "metadata": metadata})
    }

    fn keys(targets: &Targets) -> Vec<String> {
        targets
            .objects
            .iter()
            .map(|target| target.key.to_string())
            .collect()
    }

    #[test]
    fn namespaces_follow_the_scope_of_the_kind() {
        let targets = prepare(&[
            object("ConfigMap", json!({"name": "a"})),
            object("ConfigMap", json!({"name": "b", "namespace": "other"})),
            object("Widget", json!({"name": "c"})),
            object("Namespace", json!({"name": "d", "namespace": "other"})),
        ])
        .unwrap();
        assert_eq!(
            keys(&targets),
            [
                "/ConfigMap/shop/a",
                "/ConfigMap/other/b",
                "/Widget/shop/c",
                "/Namespace//d"
            ]
        );
        let restamped = targets.objects[3].body.to_value().unwrap();
        assert_eq!(
            restamped.annotation("argocd.argoproj.io/tracking-id"),
            Some("web:/Namespace:shop/d")
        );
    }

    #[test]
    fn the_last_duplicate_wins_and_excluded_kinds_go_with_a_warning() {
        let targets = prepare(&[
            object("ConfigMap", json!({"name": "a", "labels": {"n": "1"}})),
            object(
                "ConfigMap",
                json!({"name": "a", "namespace": "shop", "labels": {"n": "2"}}),
            ),
            object("Pod", json!({"generateName": "job-"})),
            object("Pod", json!({"generateName": "job-"})),
            object("Event", json!({"name": "e"})),
        ])
        .unwrap();
        assert_eq!(
            keys(&targets),
            ["/ConfigMap/shop/a", "/Pod/shop/", "/Pod/shop/"]
        );
        assert_eq!(
            targets.objects[0].body.to_value().unwrap().label("n"),
            Some("2")
        );
        let warnings: Vec<_> = targets
            .warnings
            .iter()
            .map(|warning| &warning.message)
            .collect();
        assert_eq!(
            warnings,
            [
                "Resource /ConfigMap/shop/a appeared 2 times among application resources.",
                "Resource /Event e is excluded in the settings"
            ]
        );
    }

    #[test]
    fn one_unreadable_manifest_fails_them_all() {
        let error = prepare(&[object("ConfigMap", json!({"name": "a"})), json!([1])]).unwrap_err();
        assert_eq!(error.to_string(), "manifest 2 has no `kind`");
    }
}
