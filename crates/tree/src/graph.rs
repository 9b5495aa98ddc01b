//! Who owns whom among a cluster's objects, by reference or by inference.

use std::collections::HashSet;

use tiphys_object::ObjectKey;

use crate::info::Facts;
use crate::node::Owner;
use crate::{Node, Uid};

/// One consistent view of a cluster's [`Node`]s. Each method stands for an index.
pub trait Graph {
    fn get(&self, key: &ObjectKey) -> Option<&Node>;

    /// The nodes, in any namespace, that have `uid` among their [`Node::owner_uids`].
    fn owned_by(&self, uid: &Uid) -> impl Iterator<Item = &Node>;

    /// The nodes of one namespace, or with an empty name the cluster-scoped ones.
    fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &Node>;

    fn of_kind(&self, namespace: &str, group: &str, kind: &str) -> impl Iterator<Item = &Node> {
        self.in_namespace(namespace)
            .filter(move |node| node.is_kind(group, kind))
    }

    /// The Pods whose [`Node::host`] is `host`.
    fn pods_on(&self, host: &str) -> impl Iterator<Item = &Node>;
}

/// Whether nothing owns `node`, even by inference. Only such an object may be pruned.
pub fn is_ownerless(graph: &impl Graph, node: &Node) -> bool {
    !node.has_owners() && claimants(graph, node).next().is_none()
}

/// The Application that tracks `node`, or else the first of its ancestors in its own namespace.
/// The node need not be in the graph any more.
pub fn instance_of<'a>(graph: &'a impl Graph, node: &'a Node) -> Option<&'a str> {
    let mut seen = HashSet::new();
    let mut pending = vec![node];
    while let Some(node) = pending.pop() {
        if let Some(instance) = node.instance() {
            return Some(instance);
        }
        let named = node.owners().iter();
        let first = pending.len();
        pending.extend(
            named
                .filter_map(|owner| find_owner(graph, node, owner))
                .chain(claimants(graph, node))
                .filter(|parent| seen.insert(std::ptr::from_ref(*parent))),
        );
        pending[first..].reverse();
    }
    None
}

/// The owner of that kind and name in the child's own namespace.
pub(crate) fn find_owner<'a>(
    graph: &'a impl Graph,
    child: &Node,
    owner: &Owner,
) -> Option<&'a Node> {
    let Owner { gvk, name, .. } = owner;
    graph.get(&ObjectKey::new(
        &gvk.group,
        &gvk.kind,
        child.namespace(),
        name,
    ))
}

/// The StatefulSets from whose templates a PersistentVolumeClaim could have its name.
pub(crate) fn claimants<'a>(
    graph: &'a impl Graph,
    claim: &'a Node,
) -> impl Iterator<Item = &'a Node> {
    let stem = claim_stem(claim).unwrap_or_default();
    stem.match_indices('-')
        .filter_map(move |(dash, _)| {
            let name = &stem[dash + 1..];
            graph.get(&ObjectKey::new(
                "apps",
                "StatefulSet",
                claim.namespace(),
                name,
            ))
        })
        .filter(move |set| claims(set, stem))
}

/// Whether `node` is a claim with a name that some StatefulSet could have given it.
pub fn may_be_claimed(node: &Node) -> bool {
    claim_stem(node).is_some_and(|stem| stem.contains('-'))
}

/// The name of a PersistentVolumeClaim without its trailing ordinal.
fn claim_stem(node: &Node) -> Option<&str> {
    if !node.is_kind("", "PersistentVolumeClaim") {
        return None;
    }
    let (stem, ordinal) = node.name().rsplit_once('-')?;
    (!ordinal.is_empty() && ordinal.bytes().all(|byte| byte.is_ascii_digit())).then_some(stem)
}

/// Argo CD's `isStatefulSetChild` anchors only the end of the name, so a template `data` also
/// claims `old-data-web-0`. Doing the same keeps such a volume from being pruned.
fn claims(set: &Node, stem: &str) -> bool {
    let rest = stem.strip_suffix(set.name());
    rest.and_then(|rest| rest.strip_suffix('-'))
        .is_some_and(|rest| claim_templates(set).any(|template| rest.ends_with(template)))
}

fn claim_templates(node: &Node) -> impl Iterator<Item = &str> {
    let templates = match node.info().map(|info| &info.facts) {
        Some(Facts::ClaimTemplates(templates)) => &templates[..],
        _ => &[],
    };
    templates.iter().map(|template| template.as_str())
}

/// What `parent` owns: objects in its own namespace or, if it has none, in any.
pub(crate) fn children<'a>(graph: &'a impl Graph, parent: &'a Node) -> Vec<&'a Node> {
    let namespace = parent.namespace();
    let mut children: Vec<_> = graph
        .owned_by(parent.uid())
        .filter(|child| namespace.is_empty() || child.namespace() == namespace)
        .collect();
    let names_parent = |child: &&Node| {
        child.owners().iter().any(|owner| {
            owner.uid.is_empty()
                && owner.name == parent.name()
                && parent.is_kind(&owner.gvk.group, &owner.gvk.kind)
        })
    };
    match (parent.gvk().group.as_str(), parent.gvk().kind.as_str()) {
        ("", "Service") => {
            let key = ObjectKey::new("", "Endpoints", namespace, parent.name());
            children.extend(graph.get(&key).filter(names_parent));
        }
        ("operators.coreos.com", "OperatorGroup") => children.extend(
            graph
                .of_kind(namespace, "operators.coreos.com", "ClusterServiceVersion")
                .filter(names_parent),
        ),
        _ if claim_templates(parent).next().is_some() => children.extend(
            graph
                .of_kind(namespace, "", "PersistentVolumeClaim")
                .filter(|claim| claim_stem(claim).is_some_and(|stem| claims(parent, stem))),
        ),
        _ => {}
    }
    // An object that is served under two groups is shown once, always under the same one.
    children.sort_by_cached_key(|child| child.key());
    let mut uids = HashSet::new();
    children.retain(|child| child.uid().is_empty() || uids.insert(child.uid()));
    children
}
