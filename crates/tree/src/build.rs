//! Walking from an Application's managed objects to everything that they own.

use std::collections::HashSet;
use std::sync::Arc;

use tiphys_argocd::{Health, HealthStatus};
use tiphys_object::{ObjectKey, Str};

use crate::graph::{children, claimants, find_owner};
use crate::info::Reference;
use crate::{Graph, Node, Tree, TreeNode, hosts, instance_of, is_ownerless};

/// What one Application may see of a cluster.
pub struct Scope<'a> {
    pub managed: &'a [Managed],
    /// Whether the project permits an object. One that it forbids is left out with all it owns.
    pub permits: &'a dyn Fn(&ObjectKey) -> bool,
    /// Present if the project monitors orphaned resources.
    pub orphans: Option<Orphans<'a>>,
    /// The setting `application.allowedNodeLabels`.
    pub node_labels: &'a [String],
}

/// One entry of an Application's `status.resources`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Managed {
    pub key: ObjectKey,
    pub version: Str,
    /// Whether the object existed when the Application was last compared.
    pub live: bool,
}

/// Where to look for objects that belong to no Application.
pub struct Orphans<'a> {
    pub namespace: &'a str,
    /// Whether the project's `ignore` list covers an object.
    pub ignores: &'a dyn Fn(&ObjectKey) -> bool,
    /// Whether an Application with this instance name exists.
    pub app_exists: &'a dyn Fn(&str) -> bool,
}

pub fn build(graph: &impl Graph, scope: &Scope<'_>) -> Tree {
    let (live, absent): (Vec<_>, Vec<_>) = scope.managed.iter().partition(|entry| entry.live);
    let roots = live.iter().filter_map(|entry| graph.get(&entry.key));
    let mut nodes = descend(graph, roots.collect(), |node| (scope.permits)(&node.key()));

    let missing = Arc::new(Health::new(HealthStatus::Missing, ""));
    nodes.extend(absent.iter().map(|entry| TreeNode {
        node: Node::missing(&entry.key, &entry.version, Arc::clone(&missing)),
        parents: Vec::new(),
    }));

    let mut orphaned_nodes = match &scope.orphans {
        Some(orphans) => orphaned(graph, scope, orphans),
        None => Vec::new(),
    };
    nodes.sort_by_cached_key(|entry| entry.node.key());
    orphaned_nodes.sort_by_cached_key(|entry| entry.node.key());
    Tree {
        hosts: hosts::of(graph, &nodes, scope.node_labels),
        nodes,
        orphaned_nodes,
        shards_count: 0,
    }
}

fn orphaned(graph: &impl Graph, scope: &Scope<'_>, orphans: &Orphans<'_>) -> Vec<TreeNode> {
    let managed: HashSet<_> = scope.managed.iter().map(|entry| &entry.key).collect();
    let roots = graph.in_namespace(orphans.namespace).filter(|node| {
        if node.namespace().is_empty() || !is_ownerless(graph, node) {
            return false;
        }
        let key = node.key();
        !managed.contains(&key) && !comes_with_namespace(&key) && !(orphans.ignores)(&key)
    });
    descend(graph, roots.collect(), |node| {
        !instance_of(graph, node).is_some_and(orphans.app_exists) && (scope.permits)(&node.key())
    })
}

fn comes_with_namespace(key: &ObjectKey) -> bool {
    key.group.is_empty()
        && matches!(
            (key.kind.as_str(), key.namespace.as_str(), key.name.as_str()),
            ("Service", "default", "kubernetes")
                | ("ServiceAccount", _, "default")
                | ("ConfigMap", _, "kube-root-ca.crt")
        )
}

/// The roots and their descendants, each once, so that a cycle of owners ends.
fn descend<'a>(
    graph: &'a impl Graph,
    mut pending: Vec<&'a Node>,
    admits: impl Fn(&Node) -> bool,
) -> Vec<TreeNode> {
    let mut seen = HashSet::new();
    let mut found = Vec::new();
    while let Some(node) = pending.pop() {
        if seen.insert(std::ptr::from_ref(node)) && admits(node) {
            pending.extend(children(graph, node));
            found.push(TreeNode {
                node: node.clone(),
                parents: parents(graph, node),
            });
        }
    }
    found
}

/// An owner that is not found beside its child is taken to be cluster-scoped.
fn parents(graph: &impl Graph, node: &Node) -> Vec<Reference> {
    let named = node.owners().iter().map(|owner| {
        let found = find_owner(graph, node, owner);
        let uid = match found {
            Some(parent) if owner.uid.is_empty() => parent.uid(),
            _ => &owner.uid,
        };
        Reference::new(
            &owner.gvk,
            found.map_or("", Node::namespace),
            &owner.name,
            uid,
        )
    });
    let inferred = claimants(graph, node)
        .filter(|set| node.owner_uids().all(|uid| uid != set.uid()))
        .map(Reference::to);
    named.chain(inferred).collect()
}
