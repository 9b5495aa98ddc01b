//! Which Applications a change to the cache concerns.

use std::sync::Arc;

use tiphys_object::{ObjectKey, Str};
use tiphys_tree::{instance_of, is_ownerless};

use super::entry::Entry;
use super::store::Store;

/// What the cache tells its sink, at once and with no lock held.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// An object that the Application tracks, or tracked until now.
    Root { instance: Str, key: ObjectKey },
    /// Something owned by one of the Application's objects.
    Descendant { instance: Str, key: ObjectKey },
    /// A namespaced object of no Application.
    Orphan { key: ObjectKey },
    /// The cluster or one of its kinds has failed or recovered. These come in bursts, and never
    /// for a watch that only reconnects.
    Availability,
}

/// The entry that was at a key, and the one that is there now.
pub(super) type Replacement = (Option<Arc<Entry>>, Option<Arc<Entry>>);

/// The changes that a replacement, already made in `store`, amounts to.
pub(super) fn classify(store: &Store, (old, new): &Replacement, changes: &mut Vec<Change>) {
    if let (Some(old), Some(new)) = (old, new)
        // Endpoints change with every Pod, and the tree shows nothing of what changes in them.
        && (old.is_as_good_as(new) || new.node.is_kind("", "Endpoints"))
    {
        return;
    }
    let Some(key) = new.as_ref().or(old.as_ref()).map(|entry| entry.node.key()) else {
        return;
    };
    let [before, after] = [old, new].map(|entry| {
        let node = &entry.as_ref()?.node;
        Some((
            instance_of(store, node)?,
            node.instance().is_some() && is_ownerless(store, node),
        ))
    });
    let concerned = match (before, after) {
        (Some((a, was_root)), Some((b, is_root))) if a == b => {
            [Some((a, was_root || is_root)), None]
        }
        (None, None) if !key.namespace.is_empty() => return changes.push(Change::Orphan { key }),
        (before, after) => [before, after],
    };
    changes.extend(concerned.into_iter().flatten().map(|(instance, is_root)| {
        let (instance, key) = (instance.into(), key.clone());
        if is_root {
            Change::Root { instance, key }
        } else {
            Change::Descendant { instance, key }
        }
    }));
}
