//! The Kubernetes Nodes that run an Application's Pods, and how full they are.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;
use tiphys_object::{ObjectKey, Str};

use crate::documents::is_default;
use crate::info::{Amounts, Facts, Pod, RESOURCES, StringMap};
use crate::{Graph, Node, TreeNode};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Host {
    name: Str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resources_info: Vec<Usage>,
    system_info: serde_json::Value,
    #[serde(skip_serializing_if = "StringMap::is_empty")]
    labels: StringMap,
}

/// In thousandths of a core or a byte.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Usage {
    resource_name: &'static str,
    #[serde(skip_serializing_if = "is_default")]
    requested_by_app: i64,
    #[serde(skip_serializing_if = "is_default")]
    requested_by_neighbors: i64,
    capacity: i64,
}

pub(crate) fn of(graph: &impl Graph, nodes: &[TreeNode], allowed_labels: &[String]) -> Vec<Host> {
    let mut pods_by_host: BTreeMap<&str, HashSet<_>> = BTreeMap::new();
    for TreeNode { node, .. } in nodes {
        if let Some(host) = node.host() {
            pods_by_host.entry(host).or_default().insert(node.uid());
        }
    }
    let host = |(name, ours): (&str, HashSet<_>)| {
        let node = graph.get(&ObjectKey::new("", "Node", "", name))?;
        let Facts::Machine(machine) = &node.info()?.facts else {
            return None;
        };
        let (mut by_app, mut by_neighbors) = (Amounts::default(), Amounts::default());
        for (uid, pod) in graph
            .pods_on(name)
            .filter_map(|node| Some((node.uid(), pod(node)?)))
        {
            if ours.contains(uid) {
                by_app = by_app.plus(pod.requests);
            } else if !pod.finished {
                by_neighbors = by_neighbors.plus(pod.requests);
            }
        }
        let usage = RESOURCES
            .into_iter()
            .enumerate()
            .map(|(index, resource_name)| Usage {
                resource_name,
                requested_by_app: by_app.0[index],
                requested_by_neighbors: by_neighbors.0[index],
                capacity: machine.capacity.0[index],
            });
        Some(Host {
            name: name.into(),
            resources_info: usage.filter(|usage| usage.capacity > 0).collect(),
            system_info: serde_json::from_str(&machine.system_info).unwrap_or_default(),
            labels: machine.labels.only(allowed_labels),
        })
    };
    pods_by_host.into_iter().filter_map(host).collect()
}

fn pod(node: &Node) -> Option<&Pod> {
    match &node.info()?.facts {
        Facts::Pod(pod) => Some(pod),
        _ => None,
    }
}
