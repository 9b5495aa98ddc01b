//! One replica's picture of the hub, pieced together from its watch, its lists and its own writes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::{Content, Member, Name, Record, RecordKey, ReplicaId, Revision, Snapshot, Stored};

/// It may be stale, so it only suggests what to try. A compare-and-swap decides.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct View {
    leases: BTreeMap<Name, Stored>,
    /// Up to here the view is complete, so a Lease this old that it lacks has been deleted.
    pub complete_to: Revision,
}

/// The revisions that a replica had seen when it sent a list.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Known {
    newest: Revision,
    leases: BTreeMap<Name, Revision>,
}

impl Known {
    /// A consistent read is never older than what was seen before it, unless the hub was restored.
    /// A restore may raise the hub's own revision, but not that of each Lease.
    pub fn is_ahead_of(&self, snapshot: &Snapshot) -> bool {
        let went_back =
            |stored: &Stored| self.leases.get(&stored.name) > Some(&stored.version.revision);
        snapshot.revision < self.newest || snapshot.leases.iter().any(went_back)
    }
}

impl View {
    pub fn get(&self, name: Name) -> Option<&Stored> {
        self.leases.get(&name)
    }

    pub fn member(&self, id: ReplicaId) -> Option<&Member> {
        self.get(Name::Replica(id))?.member()
    }

    pub fn leases(&self) -> impl Iterator<Item = &Stored> {
        self.leases.values()
    }

    pub fn replicas(&self) -> impl Iterator<Item = (ReplicaId, &Stored)> {
        self.leases().map_while(|stored| match stored.name {
            Name::Replica(id) => Some((id, stored)),
            Name::Record(_) => None,
        })
    }

    pub fn members(&self) -> impl Iterator<Item = (ReplicaId, &Member)> {
        self.replicas()
            .filter_map(|(id, stored)| Some((id, stored.member()?)))
    }

    pub fn record(&self, key: RecordKey) -> Option<&Record> {
        self.get(Name::Record(key))?.record()
    }

    pub fn records(&self) -> impl Iterator<Item = (RecordKey, &Record)> {
        self.leases().filter_map(|stored| match stored.name {
            Name::Record(key) => Some((key, stored.record()?)),
            Name::Replica(_) => None,
        })
    }

    pub fn known(&self) -> Known {
        let leases: BTreeMap<_, _> = self
            .leases()
            .map(|it| (it.name, it.version.revision))
            .collect();
        let newest = leases
            .values()
            .copied()
            .fold(self.complete_to, Revision::max);
        Known { newest, leases }
    }

    pub fn names_as_owner(&self, id: ReplicaId) -> bool {
        let mut entries = self.records().flat_map(|(_, record)| &record.slices);
        entries.any(|entry| entry.owner_id() == Some(id))
    }

    /// Sorts replicas from the oldest to the newest. One without a Lease is the newest.
    pub fn seniority(&self, id: ReplicaId) -> (i64, ReplicaId) {
        let created = self.get(Name::Replica(id)).map(|stored| stored.created);
        (created.unwrap_or(i64::MAX), id)
    }

    /// Keeps `stored`, known to exist at `as_of`, unless it is old news. If it is kept, returns
    /// what it replaced.
    pub fn insert(&mut self, stored: Stored, as_of: Revision) -> Option<Option<Stored>> {
        let revision = stored.version.revision;
        match self.leases.entry(stored.name) {
            Entry::Occupied(mut known) if known.get().version.revision < revision => {
                Some(Some(known.insert(stored)))
            }
            Entry::Vacant(slot) if self.complete_to <= as_of => {
                slot.insert(stored);
                Some(None)
            }
            _ => None,
        }
    }

    /// Forgets a Lease known not to exist at `revision`, unless it has been made again since.
    pub fn remove(&mut self, name: Name, revision: Revision) -> Option<Stored> {
        match self.leases.entry(name) {
            Entry::Occupied(known) if known.get().version.revision <= revision => {
                Some(known.remove())
            }
            _ => None,
        }
    }
}

impl Stored {
    pub fn member(&self) -> Option<&Member> {
        match &self.content {
            Content::Member(member) => Some(member),
            Content::Record(_) | Content::Unreadable(_) => None,
        }
    }

    pub fn record(&self) -> Option<&Record> {
        match &self.content {
            Content::Record(record) => Some(record),
            Content::Member(_) | Content::Unreadable(_) => None,
        }
    }
}
