//! Matches targets with live objects.

use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;

use tiphys_object::ObjectKey;

use super::targets::{Role, Target};

/// The sides of one resource. At least one is present.
pub(super) type Sides<'a, L> = (Option<&'a Target>, Option<L>);

/// Hooks are not paired, so a live hook is left over like any object without a target.
pub(super) fn pair<'a, L, U: Eq + Hash>(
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
