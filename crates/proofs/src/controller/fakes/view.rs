//! The objects of a cluster as one replica's cache has heard of them.

use std::collections::{BTreeMap, BTreeSet};

use tiphys_cluster::Change;
use tiphys_object::{ObjectKey, Str};
use tiphys_tree::{Graph, LiveObject, Node, Uid, instance_of};

#[derive(Default)]
pub(super) struct View {
    objects: BTreeMap<ObjectKey, LiveObject>,
    /// These two may also name objects that have since gone or changed hands.
    by_instance: BTreeMap<Str, BTreeSet<ObjectKey>>,
    by_owner: BTreeMap<String, BTreeSet<ObjectKey>>,
}

impl View {
    /// Returns what the Applications concerned are to be told.
    pub fn apply(&mut self, key: &ObjectKey, new: Option<&LiveObject>) -> Vec<Change> {
        let old = match new {
            Some(new) => self.objects.insert(key.clone(), new.clone()),
            None => self.objects.remove(key),
        };
        if let Some(LiveObject { node, .. }) = new {
            for instance in node.instance().into_iter() {
                self.by_instance
                    .entry(instance.into())
                    .or_default()
                    .insert(key.clone());
            }
            for uid in node.owner_uids() {
                self.by_owner
                    .entry(uid.to_string())
                    .or_default()
                    .insert(key.clone());
            }
        }
        let changes = old.iter().chain(new).filter_map(|LiveObject { node, .. }| {
            let (instance, key) = (instance_of(self, node)?.into(), key.clone());
            Some(match node.has_owners() {
                true => Change::Descendant { instance, key },
                false => Change::Root { instance, key },
            })
        });
        changes.collect()
    }

    /// What the Application tracks, and whatever stands at the keys of its targets.
    pub fn objects_of<'a>(
        &'a self,
        instance: &str,
        targets: impl Iterator<Item = &'a ObjectKey>,
    ) -> BTreeMap<ObjectKey, LiveObject> {
        let tracked = self.at(self.by_instance.get(instance).into_iter().flatten());
        let tracked = tracked.filter(|live| live.node.instance() == Some(instance));
        (tracked
            .chain(self.at(targets))
            .map(|live| (live.node.key(), live.clone())))
        .collect()
    }

    fn at<'a>(
        &'a self,
        keys: impl Iterator<Item = &'a ObjectKey>,
    ) -> impl Iterator<Item = &'a LiveObject> {
        keys.filter_map(|key| self.objects.get(key))
    }
}

impl Graph for View {
    fn get(&self, key: &ObjectKey) -> Option<&Node> {
        Some(&self.objects.get(key)?.node)
    }

    fn owned_by(&self, uid: &Uid) -> impl Iterator<Item = &Node> {
        let owned = self.at(self.by_owner.get(&uid.to_string()).into_iter().flatten());
        (owned.map(|live| &live.node)).filter(move |node| node.owner_uids().any(|it| it == uid))
    }

    fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &Node> {
        (self.objects.values().map(|live| &live.node)).filter(move |it| it.namespace() == namespace)
    }

    fn pods_on(&self, _: &str) -> impl Iterator<Item = &Node> {
        std::iter::empty()
    }
}
