//! What a replica asks of the hub and hears from it, with no word of HTTP or JSON.

use std::fmt;
use std::sync::Arc;

use crate::{Member, Record, RecordKey, ReplicaId};

/// The name of one of our Leases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Name {
    Replica(ReplicaId),
    Record(RecordKey),
}

const REPLICA_PREFIX: &str = "tiphys-replica-";
const RECORD_PREFIX: &str = "tiphys-destination-";

impl Name {
    /// `None` for a Lease that is not ours, such as a copy somebody made under another name.
    pub fn parse(text: &str) -> Option<Self> {
        let number = |prefix| u64::from_str_radix(text.strip_prefix(prefix)?, 16).ok();
        let replica = number(REPLICA_PREFIX).map(|id| Self::Replica(ReplicaId(id)));
        let record = number(RECORD_PREFIX).map(|key| Self::Record(RecordKey(key)));
        replica.or(record).filter(|name| name.to_string() == text)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Replica(id) => write!(f, "{REPLICA_PREFIX}{id}"),
            Self::Record(key) => write!(f, "{RECORD_PREFIX}{key}"),
        }
    }
}

/// A `resourceVersion`. Its order keeps a replica's view current; safety needs only equality.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Revision(pub u64);

/// A `metadata.uid`: one object from its creation to its deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Uid(pub u128);

/// What a compare-and-swap compares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Version {
    pub uid: Uid,
    pub revision: Revision,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Content {
    Member(Arc<Member>),
    Record(Arc<Record>),
    /// Of a newer format, or damaged. The text says which, and what to do.
    Unreadable(Arc<str>),
}

/// One Lease as the hub has it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stored {
    pub name: Name,
    pub version: Version,
    /// `creationTimestamp` in Unix seconds. It only ranks replicas by age.
    pub created: i64,
    pub content: Content,
}

/// Every Lease at one revision, from a consistent read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Snapshot {
    pub revision: Revision,
    pub leases: Vec<Stored>,
}

/// What the watch delivers, in order of revision.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum WatchEvent {
    /// The watch has begun, or begun again, from here.
    Reset(Snapshot),
    Changed(Stored),
    /// The last content, under the revision of the deletion.
    Deleted(Stored),
}

/// One write. At most one is in flight for each name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Write {
    pub name: Name,
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Change {
    Create(Content),
    /// Must carry the UID as well as the revision: a PUT to a missing Lease would create it.
    Update(Version, Content),
    Delete(Version),
}

/// How a [`Write`] ended. Each gets exactly one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum WriteResult {
    Written(Stored),
    Deleted,
    /// The object was not as the write expected: changed, gone, or there already.
    Conflict,
    /// Anything else. The write may have landed, and may still.
    Unknown,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_exact_names_are_ours() {
        for (text, name) in [
            (
                "tiphys-replica-00000000000000ff",
                Some(Name::Replica(ReplicaId(255))),
            ),
            (
                "tiphys-destination-0000000000000001",
                Some(Name::Record(RecordKey(1))),
            ),
            ("tiphys-replica-ff", None),
            ("tiphys-replica-00000000000000ff-copy", None),
            ("kube-scheduler", None),
        ] {
            assert_eq!(Name::parse(text), name, "{text}");
        }
    }
}
