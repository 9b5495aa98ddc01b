//! What the cache holds and how far each part of it can be trusted. One lock covers both, so that
//! a reader never takes a kind that is not listed yet for one that is empty.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use tiphys_argocd::ClusterSecret;
use tiphys_client::{Catalog, Error, Resource};
use tiphys_object::{GroupKind, ObjectKey, Str};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::LIST_STALL;
use super::change::{Change, Replacement, classify};
use super::entry::{Depth, Entry};
use super::store::Store;

pub(super) struct State {
    pub secret: ClusterSecret,
    pub store: Store,
    pub watches: HashMap<Span, Watch>,
    pub catalog: Option<Arc<Catalog>>,
    /// When the request for the catalog was sent.
    pub discovered_at: Option<Instant>,
    pub outage: Option<Outage>,
    /// When the lists of everything last ended. Before the first time nobody is told of changes.
    pub synced_at: Option<jiff::Timestamp>,
    /// When everything was last set to be listed.
    pub rebuilt_at: jiff::Timestamp,
    pub rebuilding: bool,
    pub stopped: bool,
    /// To be told once the lock is released.
    pub changes: Vec<Change>,
}

/// What one watch covers: a kind in one namespace, or with an empty name in all.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Span {
    pub kind: GroupKind,
    pub namespace: Str,
}

pub(super) struct Watch {
    pub resource: Resource,
    pub depth: Depth,
    pub standing: Standing,
    /// Tells the task apart from an earlier one, which may not have noticed its end yet.
    pub id: u64,
    /// Cuts the task's back-off short.
    pub retry: Arc<Notify>,
    pub _task: AbortOnDropHandle<()>,
    pub events: u64,
    /// The newest `resourceVersion` seen.
    pub seen: u64,
    /// Our own writes that have not come back yet, oldest first.
    pub unseen: Vec<(Instant, Written)>,
}

#[derive(Clone, Debug)]
pub(super) enum Standing {
    /// A list is under way. Any entries are from before it.
    Listing {
        since: Instant,
    },
    Current,
    /// Any entries are the last known.
    Broken {
        since: Instant,
        cause: Error,
    },
    /// Left alone on purpose (`resource.respectRBAC`), or not served after all. It has no entries.
    Dropped,
}

#[derive(Clone, Debug)]
pub(super) enum Written {
    Version(u64),
    /// The answer to a delete may carry no version, so this is the one that must go.
    Deleted {
        key: ObjectKey,
        version: Str,
    },
}

/// The cluster as a whole does not answer, or refuses our credentials.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct Outage {
    pub since: Instant,
    pub cause: Error,
}

/// Objects of which the cache knows nothing, or nothing recent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Unlisted {
    pub group: Str,
    /// Empty if the group's kinds could not be discovered.
    pub kind: Str,
    /// Empty for all namespaces.
    pub namespace: Str,
    pub since: Instant,
    /// `None` while a list is under way that has not failed.
    pub cause: Option<Box<Error>>,
}

impl Unlisted {
    pub fn covers(&self, key: &ObjectKey) -> bool {
        self.group == key.group
            && (self.kind.is_empty() || self.kind == key.kind)
            && (self.namespace.is_empty() || self.namespace == key.namespace)
    }
}

impl fmt::Display for Unlisted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind.as_str() {
            "" => write!(f, "failed to discover API group {}", self.group)?,
            kind => write!(f, "failed to list {}", GroupKind::new(&self.group, kind))?,
        }
        if !self.namespace.is_empty() {
            write!(f, " in namespace {}", self.namespace)?;
        }
        match &self.cause {
            Some(cause) => write!(f, ": {cause}"),
            None => f.write_str(": the server has not finished answering"),
        }
    }
}

impl Span {
    /// The spans that may cover a key. At most one is watched.
    fn around(key: &ObjectKey) -> [Self; 2] {
        [Str::default(), key.namespace.clone()].map(|namespace| Self {
            kind: key.group_kind(),
            namespace,
        })
    }
}

impl Watch {
    pub fn unlisted(&self, span: &Span) -> Option<Unlisted> {
        let (since, cause) = match &self.standing {
            Standing::Current | Standing::Dropped => return None,
            Standing::Listing { since } => (*since, None),
            Standing::Broken { since, cause } => (*since, Some(cause.clone().into())),
        };
        let Span {
            kind: GroupKind { group, kind },
            namespace,
        } = span.clone();
        Some(Unlisted {
            group,
            kind,
            namespace,
            since,
            cause,
        })
    }

    /// Forgets the writes that have come back.
    pub fn catch_up(&mut self, store: &Store) {
        self.unseen.retain(|(_, written)| match written {
            Written::Version(version) => *version > self.seen,
            Written::Deleted { key, version } => {
                version
                    .parse()
                    .is_ok_and(|version: u64| version > self.seen)
                    || store
                        .entry(key)
                        .is_some_and(|entry| entry.node.resource_version() == version)
            }
        });
    }
}

impl State {
    pub fn new(secret: ClusterSecret) -> Self {
        Self {
            secret,
            store: Store::default(),
            watches: HashMap::new(),
            catalog: None,
            discovered_at: None,
            outage: None,
            synced_at: None,
            rebuilt_at: jiff::Timestamp::now(),
            rebuilding: true,
            stopped: false,
            changes: Vec::new(),
        }
    }

    pub fn watch_over(&self, key: &ObjectKey) -> Option<(&Span, &Watch)> {
        Span::around(key)
            .iter()
            .find_map(|span| self.watches.get_key_value(span))
    }

    pub fn is_watched(&self, key: &ObjectKey) -> bool {
        self.watch_over(key)
            .is_some_and(|(_, watch)| !matches!(watch.standing, Standing::Dropped))
    }

    /// The watches that still have objects of a kind that `catalog` lacks.
    pub fn lingering(&self, catalog: &Catalog) -> impl Iterator<Item = (&Span, &Watch)> {
        self.watches.iter().filter(|(span, _)| {
            let mut objects = self.store.entries(&span.kind, &span.namespace);
            catalog.is_namespaced(&span.kind).is_none() && objects.next().is_some()
        })
    }

    pub fn is_listing(&self) -> bool {
        self.watches
            .values()
            .any(|watch| matches!(watch.standing, Standing::Listing { .. }))
    }

    pub fn set_standing(&mut self, span: &Span, standing: Standing) {
        let Some(watch) = self.watches.get_mut(span) else {
            return;
        };
        let before = std::mem::replace(&mut watch.standing, standing);
        let is_news = match (&before, &watch.standing) {
            (Standing::Broken { .. }, Standing::Broken { .. }) => false,
            (Standing::Broken { .. }, _) | (_, Standing::Broken { .. }) => true,
            // A short list has only made its readers wait.
            (Standing::Listing { since }, _) => since.elapsed() >= LIST_STALL,
            (Standing::Dropped, standing) => matches!(standing, Standing::Current),
            (Standing::Current, _) => false,
        };
        if is_news && self.synced_at.is_some() {
            self.changes.push(Change::Availability);
        }
        if self.rebuilding && !self.is_listing() {
            self.end_rebuild();
        }
    }

    pub fn end_rebuild(&mut self) {
        self.rebuilding = false;
        self.synced_at = Some(jiff::Timestamp::now());
    }

    /// Notes a write of ours, so that readers can wait for it to come back.
    pub fn expect(&mut self, key: &ObjectKey, written: Written) {
        /// Beyond this the watch is not keeping up, and the oldest write says so well enough.
        const MAX_UNSEEN: usize = 1000;
        let span = self.watch_over(key).map(|(span, _)| span.clone());
        if let Some(watch) = span.and_then(|span| self.watches.get_mut(&span))
            && !matches!(watch.standing, Standing::Dropped)
        {
            if watch.unseen.len() >= MAX_UNSEEN {
                watch.unseen.remove(1);
            }
            watch.unseen.push((Instant::now(), written));
            watch.catch_up(&self.store);
        }
    }

    /// Makes a span hold exactly these entries.
    pub fn replace(&mut self, span: &Span, entries: Vec<Arc<Entry>>) {
        let mut known = self.store.entries(&span.kind, &span.namespace).peekable();
        let mut gone = Vec::new();
        if known.peek().is_some() {
            let listed: HashSet<_> = entries
                .iter()
                .map(|entry| (entry.node.namespace(), entry.node.name()))
                .collect();
            let missing = known
                .filter(|entry| !listed.contains(&(entry.node.namespace(), entry.node.name())));
            gone.extend(missing.map(|entry| entry.node.key()));
        } else {
            drop(known);
        }
        let mut replacements: Vec<_> = gone
            .iter()
            .map(|key| (self.store.remove(key), None))
            .collect();
        replacements.extend(
            entries
                .into_iter()
                .map(|entry| (self.store.insert(entry.clone()), Some(entry))),
        );
        self.report(&replacements);
    }

    pub fn report(&mut self, replacements: &[Replacement]) {
        if self.synced_at.is_some() {
            for replacement in replacements {
                classify(&self.store, replacement, &mut self.changes);
            }
        }
    }
}
