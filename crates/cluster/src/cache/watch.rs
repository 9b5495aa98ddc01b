//! One watch of the cache, and how far its objects can be trusted.

use std::fmt;
use std::time::{Duration, Instant};

use tiphys_client::{Error, Resource};
use tiphys_object::{GroupKind, ObjectKey, Str};

use super::entry::Depth;
use super::store::Store;

/// A watch that has just broken usually resumes within this time, so readers wait for it.
pub(super) const RECONNECT_WAIT: Duration = Duration::from_secs(2);

/// Beyond this a watch is not keeping up, and the oldest write says so well enough.
pub(super) const MAX_UNSEEN_WRITES: usize = 1000;

/// What one watch covers: a kind in one namespace, or with an empty namespace in all.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct WatchKey {
    pub namespace: Str,
    pub kind: GroupKind,
}

/// Tells a watch apart from the one that it replaced, whose task may not have stopped yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct WatchId {
    pub key: WatchKey,
    pub serial: u64,
}

pub(super) struct Watch {
    pub serial: u64,
    pub resource: Resource,
    pub depth: Depth,
    pub state: WatchState,
    /// Some Application has, or wants, an object here.
    pub is_needed: bool,
    /// A reader was refused because of this watch, and has to be told when it is current.
    pub is_awaited: bool,
    pub events: u64,
    /// The newest `resourceVersion` seen.
    pub seen: u64,
    /// Our own writes that have not come back yet, oldest first.
    pub unseen: Vec<(Instant, Written)>,
    /// When the request under way was opened. `None` between a list and its first watch.
    pub opened_at: Option<Instant>,
    /// The version from which it reconnected, until the server is known to be the same one.
    pub resumed_from: Option<u64>,
}

#[derive(Clone, Debug)]
pub(super) enum WatchState {
    /// A list is queued or under way. Any entries are from before it.
    Listing {
        since: Instant,
    },
    Current,
    /// A working watch was cut, and is being reopened where it stopped. Nobody is told.
    Reconnecting {
        since: Instant,
        cause: Error,
    },
    /// Any entries are the last known.
    Failed {
        since: Instant,
        cause: Error,
    },
    /// Forbidden under `resource.respectRBAC`, or not served after all. It has no entries.
    Skipped,
}

#[derive(Clone, Debug)]
pub(crate) enum Written {
    Version {
        key: ObjectKey,
        version: u64,
    },
    /// The answer to a delete may carry no version, so this is the version that was deleted.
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

/// How far the lists are. There is one for each kind, and for each of the Secret's `namespaces`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub done: usize,
    /// Zero until the cluster has said which kinds it has.
    pub total: usize,
}

/// Objects of which the cache knows nothing, or nothing recent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Unlisted {
    pub group: Str,
    /// Empty if the whole group fails discovery.
    pub kind: Str,
    /// Empty for all namespaces.
    pub namespace: Str,
    pub since: Instant,
    /// `None` while a list is queued or under way, and has not failed.
    pub cause: Option<Box<Error>>,
    pub progress: Progress,
}

impl WatchKey {
    /// The keys that may cover an object. At most one is watched.
    pub(super) fn around(key: &ObjectKey) -> [Self; 2] {
        [Str::default(), key.namespace.clone()].map(|namespace| Self {
            kind: key.group_kind(),
            namespace,
        })
    }

    pub(super) fn covers(&self, key: &ObjectKey) -> bool {
        key.is_kind(&self.kind.group, &self.kind.kind)
            && (self.namespace.is_empty() || self.namespace == key.namespace)
    }
}

impl Watch {
    pub fn is_current(&self) -> bool {
        matches!(self.state, WatchState::Current)
    }

    /// Current, or about to be again without a list.
    pub fn is_listed(&self) -> bool {
        matches!(
            self.state,
            WatchState::Current | WatchState::Reconnecting { .. }
        )
    }

    pub fn is_listing(&self) -> bool {
        matches!(self.state, WatchState::Listing { .. })
    }

    pub fn is_skipped(&self) -> bool {
        matches!(self.state, WatchState::Skipped)
    }

    /// Since when and why it has not been current, for a reader who needs it as of `as_of`.
    pub fn gap(&self, as_of: Instant) -> Option<(Instant, Option<&Error>)> {
        match &self.state {
            WatchState::Current | WatchState::Skipped => None,
            WatchState::Reconnecting { since, .. } if *since > as_of => None,
            WatchState::Listing { since } => Some((*since, None)),
            WatchState::Reconnecting { since, cause } | WatchState::Failed { since, cause } => {
                Some((*since, Some(cause)))
            }
        }
    }

    /// Whether a write of ours to this object may be yet to come back.
    pub fn awaits_write_to(&self, object: &ObjectKey) -> bool {
        self.unseen.len() >= MAX_UNSEEN_WRITES
            || (self.unseen.iter()).any(
                |(_, Written::Version { key, .. } | Written::Deleted { key, .. })| key == object,
            )
    }

    /// Forgets the writes that have come back.
    pub fn catch_up(&mut self, store: &Store) {
        self.unseen.retain(|(_, written)| match written {
            Written::Version { version, .. } => *version > self.seen,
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

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.total {
            0 => f.write_str("the cluster has not answered yet. Check that it is reachable"),
            total => write!(
                f,
                "the cluster is being listed, and {} of {total} lists are done",
                self.done
            ),
        }
    }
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
        let kind = GroupKind::new(&self.group, &self.kind);
        match (self.kind.as_str(), &self.cause) {
            ("", _) => write!(f, "failed to discover API group {}", self.group)?,
            (_, Some(_)) => write!(f, "failed to list {kind}")?,
            (_, None) => write!(f, "still waiting for the list of {kind}")?,
        }
        if !self.namespace.is_empty() {
            write!(f, " in namespace {}", self.namespace)?;
        }
        match &self.cause {
            Some(cause) => write!(f, ": {cause}"),
            None => write!(f, ": {}", self.progress),
        }
    }
}
