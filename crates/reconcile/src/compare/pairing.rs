//! Matches targets with live objects.

use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;

use tiphys_object::{Digest, ObjectKey};
use tiphys_tree::LiveObject;

use super::subject::Subject;
use super::targets::{Role, Target, Targets};

/// A target and its live object. At least one is present.
pub struct Resource {
    pub key: ObjectKey,
    pub(super) target: Option<Target>,
    pub(super) live: Option<LiveObject>,
    /// Of both. While it stays the same, so does the verdict.
    pub(super) sides: Digest,
}

/// `live` is the Application's own objects, and whatever stands at a target's key. What the project
/// forbids is left out.
pub fn resources(
    subject: &Subject<'_>,
    targets: &Targets,
    mut live: BTreeMap<ObjectKey, LiveObject>,
) -> Vec<Resource> {
    let scope = subject.scope;
    // The cache follows the newest settings, and the targets were filtered by these.
    let filter = &scope.settings().filter;
    live.retain(|key, _| {
        scope.project.permits_object(key, &scope.cluster)
            && !filter.excludes(&key.group, &key.kind, &scope.cluster.server)
    });
    let namespace = managed_namespace(subject, targets, &live);
    let targets = targets.objects.iter().chain(&namespace);
    let pairs = pair(targets, live, |live| live.node.uid().clone());
    pairs.into_iter().map(Resource::new).collect()
}

impl Resource {
    fn new((target, live): Sides<'_, LiveObject>) -> Self {
        let live_side = live.as_ref().map(|LiveObject { node, body }| {
            (node.resource_version(), &node.gvk().version, body.digest())
        });
        Self {
            key: (live.as_ref().map(|live| live.node.key()))
                .or_else(|| target.map(|target| target.key.clone()))
                .unwrap_or_default(),
            sides: Digest::of_json(&(target.map(|target| target.body.digest()), live_side)),
            target: target.cloned(),
            live,
        }
    }
}

/// A stand-in target for a tracked destination Namespace whose metadata the Application manages,
/// so that it is not pruned.
fn managed_namespace(
    subject: &Subject<'_>,
    targets: &Targets,
    live: &BTreeMap<ObjectKey, LiveObject>,
) -> Option<Target> {
    let spec = &subject.app.spec;
    let metadata = spec.managed_namespace_metadata()?;
    let key = ObjectKey::new("", "Namespace", "", &spec.destination.namespace);
    let is_extra = live.contains_key(&key) && !targets.objects.iter().any(|it| it.key == key);
    let namespace = is_extra.then(|| tiphys_sync::managed_namespace(&key.name, metadata))?;
    Some(Target::new(&namespace, Some(false)))
}

type Sides<'a, L> = (Option<&'a Target>, Option<L>);

/// Hooks are not paired, so a live hook is left over like any object without a target.
fn pair<'a, L, U: Eq + Hash>(
    targets: impl IntoIterator<Item = &'a Target>,
    mut live: BTreeMap<ObjectKey, L>,
    uid: impl Fn(&L) -> U,
) -> Vec<Sides<'a, L>> {
    let resources = targets
        .into_iter()
        .filter(|target| target.role == Role::Resource);
    let mut pairs: Vec<_> = resources
        .map(|target| (Some(target), take(&mut live, target)))
        .collect();

    // One object can be served under two API groups. Its second appearance is not an extra object,
    // and pruning it would delete the first.
    let mut paired: HashSet<U> = pairs
        .iter()
        .filter_map(|(_, live)| live.as_ref().map(&uid))
        .collect();
    let extra = live.into_values().filter(|live| paired.insert(uid(live)));
    pairs.extend(extra.map(|live| (None, Some(live))));
    pairs
}

fn take<L>(live: &mut BTreeMap<ObjectKey, L>, target: &Target) -> Option<L> {
    // A kind of unknown scope was given a namespace that it may turn out not to have.
    let cluster_scoped = || ObjectKey {
        namespace: "".into(),
        ..target.key.clone()
    };
    live.remove(&target.key)
        .or_else(|| live.remove(&cluster_scoped()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Live objects are `(group, namespace, name, uid)`. Each pair is shown as `target=uid`.
    #[track_caller]
    fn check(hook: bool, live: &[(&str, &str, &str, u8)], expected: &[&str]) {
        let annotations = if hook {
            json!({"argocd.argoproj.io/hook": "PreSync"})
        } else {
            json!({})
        };
        let metadata = json!({"name": "a", "namespace": "shop", "annotations": annotations});
        let target = Target::new(
            &json!({"apiVersion": "new/v1", "kind": "Thing", "metadata": metadata}),
            None,
        );
        let live = live.iter().map(|(group, namespace, name, uid)| {
            (ObjectKey::new(group, "Thing", namespace, name), *uid)
        });
        let pairs: Vec<_> = (pair([&target], live.collect(), |uid| *uid).iter())
            .map(|(target, live)| {
                format!(
                    "{}={}",
                    target.map_or("", |target| &target.key.name),
                    live.unwrap_or(0)
                )
            })
            .collect();
        assert_eq!(pairs, expected);
    }

    #[test]
    fn leftovers_follow_the_targets() {
        check(false, &[], &["a=0"]);
        check(
            false,
            &[("new", "shop", "a", 1), ("new", "shop", "b", 2)],
            &["a=1", "=2"],
        );
    }

    #[test]
    fn a_wanted_object_under_a_second_group_is_not_extra() {
        check(
            false,
            &[("aged", "shop", "a", 1), ("new", "shop", "a", 1)],
            &["a=1"],
        );
        check(
            false,
            &[("aged", "shop", "b", 2), ("new", "shop", "b", 2)],
            &["a=0", "=2"],
        );
    }

    #[test]
    fn a_wanted_object_of_unknown_scope_is_not_extra() {
        check(false, &[("new", "", "a", 1)], &["a=1"]);
    }

    #[test]
    fn hooks_are_not_paired() {
        check(true, &[("new", "shop", "a", 1)], &["=1"]);
    }
}
