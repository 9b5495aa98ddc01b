//! An Application's tree, in the JSON that argocd-server reads.

use std::collections::BTreeSet;

use serde::Serialize;
use tiphys_argocd::{Health, Summary, Time};
use tiphys_object::Str;

use crate::info::{Item, LINK_PREFIX, Networking, Reference};
use crate::{Host, Node};

/// Each list is sorted by key. The default is the empty tree of an invalid Application.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tree {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<TreeNode>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub orphaned_nodes: Vec<TreeNode>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<Host>,
    #[serde(skip_serializing_if = "crate::documents::is_default")]
    pub(crate) shards_count: usize,
}

impl Tree {
    /// The Application's `status.summary`, given its own annotations.
    pub fn summary<'a>(
        &'a self,
        annotations: impl IntoIterator<Item = (&'a String, &'a String)>,
    ) -> Summary {
        let infos = || self.nodes.iter().filter_map(|entry| entry.node.info());
        let own_links = annotations
            .into_iter()
            .filter(|(key, _)| key.starts_with(LINK_PREFIX))
            .map(|(_, link)| link.as_str());
        let links = infos()
            .filter_map(|info| info.networking.as_deref())
            .flat_map(|networking| networking.external_urls.iter().map(Str::as_str));
        let images = infos().flat_map(|info| info.images().iter().map(Str::as_str));
        Summary {
            external_urls: sorted_unique(links.chain(own_links)),
            images: sorted_unique(images),
            is_app_of_apps: self.has_applications(),
        }
    }

    fn has_applications(&self) -> bool {
        let mut kinds = self.nodes.iter().map(|entry| entry.node.gvk());
        kinds.any(|gvk| gvk.group == "argoproj.io" && gvk.kind == "Application")
    }

    /// Cuts the tree into parts of at most `size` items, as `ARGOCD_APPLICATION_TREE_SHARD_SIZE`
    /// asks. The first says how many there are. A size of 0 leaves it whole.
    pub fn split(&self, size: usize) -> Vec<Tree> {
        let total = self.nodes.len() + self.orphaned_nodes.len() + self.hosts.len();
        if size == 0 || total == 0 {
            return vec![self.clone()];
        }
        let count = total.div_ceil(size);
        let mut nodes = self.nodes.iter().cloned();
        let mut orphaned_nodes = self.orphaned_nodes.iter().cloned();
        let mut hosts = self.hosts.iter().cloned();
        let part = |index| {
            let nodes: Vec<_> = nodes.by_ref().take(size).collect();
            let room = size - nodes.len();
            let orphaned_nodes: Vec<_> = orphaned_nodes.by_ref().take(room).collect();
            Tree {
                hosts: hosts.by_ref().take(room - orphaned_nodes.len()).collect(),
                nodes,
                orphaned_nodes,
                shards_count: if index == 0 { count } else { 0 },
            }
        };
        (0..count).map(part).collect()
    }
}

fn sorted_unique<'a>(texts: impl Iterator<Item = &'a str>) -> Vec<String> {
    let texts: BTreeSet<_> = texts.collect();
    texts.into_iter().map(String::from).collect()
}

/// A [`Node`] with its owners resolved.
#[derive(Clone, Debug, PartialEq)]
pub struct TreeNode {
    pub node: Node,
    pub(crate) parents: Vec<Reference>,
}

impl Serialize for TreeNode {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Wire<'a> {
            #[serde(flatten)]
            reference: Reference,
            #[serde(skip_serializing_if = "<[_]>::is_empty")]
            parent_refs: &'a [Reference],
            #[serde(skip_serializing_if = "Vec::is_empty")]
            info: Vec<Item>,
            #[serde(skip_serializing_if = "Option::is_none")]
            networking_info: Option<&'a Networking>,
            #[serde(skip_serializing_if = "str::is_empty")]
            resource_version: &'a str,
            #[serde(skip_serializing_if = "<[_]>::is_empty")]
            images: &'a [Str],
            #[serde(skip_serializing_if = "Option::is_none")]
            health: Option<&'a Health>,
            #[serde(skip_serializing_if = "Option::is_none")]
            created_at: Option<Time>,
        }

        let node = &self.node;
        let info = node.info();
        Wire {
            reference: Reference::to(node),
            parent_refs: &self.parents,
            info: info.map(|info| info.items(node.host())).unwrap_or_default(),
            networking_info: info.and_then(|info| info.networking.as_deref()),
            resource_version: node.resource_version(),
            images: info.map_or(&[], |info| info.images()),
            health: node.health(),
            created_at: node.created_at(),
        }
        .serialize(serializer)
    }
}
