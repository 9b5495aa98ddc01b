//! One cluster's objects, indexed by key, Application, owner and node.

use std::borrow::Borrow;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{Hash, Hasher};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use tiphys_object::{GroupKind, ObjectKey, Str};
use tiphys_tree::{Graph, Node, Uid};

use super::entry::Entry;

/// A cluster's objects at one moment, seen as a [`Graph`].
#[derive(Default)]
pub struct Store {
    by_namespace: HashMap<Str, HashMap<GroupKind, HashSet<Named>>>,
    by_instance: Index<Str>,
    by_owner: Index<Uid>,
    by_host: Index<Str>,
    /// The objects whose scripts have not run.
    postponed: HashMap<GroupKind, BTreeSet<ObjectKey>>,
    objects: usize,
    bytes: usize,
}

impl Store {
    pub(crate) fn entry(&self, key: &ObjectKey) -> Option<&Arc<Entry>> {
        Some(
            &self
                .by_namespace
                .get(&key.namespace)?
                .get(&key.group_kind())?
                .get(key.name.as_str())?
                .0,
        )
    }

    /// The entries of a kind in one namespace, or with an empty name in all.
    pub(super) fn entries<'a>(
        &'a self,
        kind: &'a GroupKind,
        namespace: &'a str,
    ) -> impl Iterator<Item = &'a Arc<Entry>> {
        let all = namespace
            .is_empty()
            .then(|| self.by_namespace.values())
            .into_iter()
            .flatten();
        let one = self
            .by_namespace
            .get(namespace)
            .filter(|_| !namespace.is_empty());
        all.chain(one)
            .filter_map(|kinds| kinds.get(kind))
            .flatten()
            .map(|named| &named.0)
    }

    /// The entries whose [`Node::instance`] is `instance`.
    pub(crate) fn tracked_by(&self, instance: &str) -> impl Iterator<Item = &Arc<Entry>> {
        self.by_instance.get(instance)
    }

    pub(super) fn tracked(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.by_instance
            .0
            .values()
            .flatten()
            .map(|member| &member.0)
    }

    /// The first postponed entry of a kind after a key, or else the first of all.
    pub(super) fn postponed_after(&self, kind: &GroupKind, key: &ObjectKey) -> Option<&Arc<Entry>> {
        let keys = self.postponed.get(kind)?;
        let next = keys.range((Excluded(key), Unbounded)).next();
        self.entry(next.or(keys.first())?)
    }

    pub(super) fn objects(&self) -> usize {
        self.objects
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns the entry that it replaces.
    pub(super) fn insert(&mut self, entry: Arc<Entry>) -> Option<Arc<Entry>> {
        let node = &entry.node;
        let kinds = self
            .by_namespace
            .entry(node.namespace().into())
            .or_default();
        let old = kinds
            .entry(node.gvk().group_kind())
            .or_default()
            .replace(Named(entry.clone()));
        let old = old.map(|old| self.unindex(old));
        if let Some(instance) = node.instance() {
            self.by_instance.insert(instance.into(), &entry);
        }
        if let Some(host) = node.host() {
            self.by_host.insert(host.into(), &entry);
        }
        for uid in node.owner_uids() {
            self.by_owner.insert(uid.clone(), &entry);
        }
        if entry.postponed().is_some() {
            let keys = self.postponed.entry(node.gvk().group_kind()).or_default();
            keys.insert(node.key());
        }
        self.objects += 1;
        self.bytes += entry.stored_bytes();
        old
    }

    pub(super) fn remove(&mut self, key: &ObjectKey) -> Option<Arc<Entry>> {
        let kind = key.group_kind();
        let kinds = self.by_namespace.get_mut(&key.namespace)?;
        let named = kinds.get_mut(&kind)?;
        let old = named.take(key.name.as_str())?;
        if named.is_empty() {
            kinds.remove(&kind);
        }
        if kinds.is_empty() {
            self.by_namespace.remove(&key.namespace);
        }
        Some(self.unindex(old))
    }

    fn unindex(&mut self, Named(entry): Named) -> Arc<Entry> {
        if let Some(instance) = entry.node.instance() {
            self.by_instance.remove(instance, &entry);
        }
        if let Some(host) = entry.node.host() {
            self.by_host.remove(host, &entry);
        }
        for uid in entry.node.owner_uids() {
            self.by_owner.remove(uid, &entry);
        }
        if entry.postponed().is_some()
            && let Some(keys) = self.postponed.get_mut(&entry.node.gvk().group_kind())
        {
            keys.remove(&entry.node.key());
        }
        self.objects -= 1;
        self.bytes -= entry.stored_bytes();
        entry
    }
}

impl Graph for Store {
    fn get(&self, key: &ObjectKey) -> Option<&Node> {
        self.entry(key).map(|entry| &entry.node)
    }

    fn owned_by(&self, uid: &Uid) -> impl Iterator<Item = &Node> {
        self.by_owner.get(uid).map(|entry| &entry.node)
    }

    fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &Node> {
        let kinds = self
            .by_namespace
            .get(namespace)
            .into_iter()
            .flat_map(HashMap::values);
        kinds.flatten().map(|named| &named.0.node)
    }

    fn of_kind(&self, namespace: &str, group: &str, kind: &str) -> impl Iterator<Item = &Node> {
        let named = self
            .by_namespace
            .get(namespace)
            .and_then(|kinds| kinds.get(&GroupKind::new(group, kind)));
        named.into_iter().flatten().map(|named| &named.0.node)
    }

    fn pods_on(&self, host: &str) -> impl Iterator<Item = &Node> {
        self.by_host.get(host).map(|entry| &entry.node)
    }
}

struct Index<K>(HashMap<K, HashSet<Member>>);

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Hash + Eq> Index<K> {
    fn get<Q: Hash + Eq + ?Sized>(
        &self,
        key: &Q,
    ) -> impl Iterator<Item = &Arc<Entry>> + use<'_, K, Q>
    where
        K: Borrow<Q>,
    {
        self.0
            .get(key)
            .into_iter()
            .flatten()
            .map(|member| &member.0)
    }

    fn insert(&mut self, key: K, entry: &Arc<Entry>) {
        self.0.entry(key).or_default().insert(Member(entry.clone()));
    }

    fn remove<Q: Hash + Eq + ?Sized>(&mut self, key: &Q, entry: &Arc<Entry>)
    where
        K: Borrow<Q>,
    {
        if let Some(members) = self.0.get_mut(key)
            && members.remove(&Member(entry.clone()))
            && members.is_empty()
        {
            self.0.remove(key);
        }
    }
}

/// An entry that is found by its own name, so that the name is stored once.
struct Named(Arc<Entry>);

impl Borrow<str> for Named {
    fn borrow(&self) -> &str {
        self.0.node.name()
    }
}

impl Hash for Named {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.node.name().hash(state);
    }
}

impl PartialEq for Named {
    fn eq(&self, other: &Self) -> bool {
        self.0.node.name() == other.0.node.name()
    }
}

impl Eq for Named {}

/// An entry that is found by its address.
struct Member(Arc<Entry>);

impl Hash for Member {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl PartialEq for Member {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Member {}
