//! What placement answers: moves, each with its reason, and warnings about pins.

use std::fmt;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use tiphys_object::Redacted;

use crate::{Destination, ReplicaId, Slice};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// What to start now. Handoffs already under way are not repeated.
    pub moves: Vec<Move>,
    /// Moves kept for a later round, because their receiver is warming enough caches already.
    pub deferred: usize,
    /// Repeated in every plan while they hold, so log each once.
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    pub destination: Destination,
    /// Lies within one recorded slice, which must be split if this is narrower. Placement never
    /// asks for a merge: it brings neighbours to one owner, who may then join them.
    pub slice: Slice,
    /// The owner, if there is a live one. If it equals `to`, a handoff is being called off.
    pub from: Option<ReplicaId>,
    pub to: ReplicaId,
    pub reason: Reason,
}

/// Why a slice is where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    New,
    Ownerless,
    Leaving,
    Drained,
    Pinned,
    Exclusive,
    Method,
    Balance,
    Split,
    Merge,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::New => "it was new, and this replica had room",
            Self::Ownerless => "its owner was gone",
            Self::Leaving => "its owner was leaving",
            Self::Drained => "its owner was drained",
            Self::Pinned => "its cluster Secret pins it to this shard",
            Self::Exclusive => "its owner was reserved by an exclusive pin",
            Self::Method => "the sharding method gives it this shard",
            Self::Balance => "its owner was busier than this replica",
            Self::Split => "its cluster is too large for one replica",
            Self::Merge => "the rest of its cluster is on this replica",
        })
    }
}

/// A pin that cannot be followed. The cluster is placed all the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, thiserror::Error)]
pub enum Warning {
    #[error(
        "cluster {} is pinned to shard {pin}, which does not exist, so another replica \
         serves it: correct or remove `shard` in its Secret",
        Redacted(.server)
    )]
    NoSuchShard { server: CompactString, pin: i64 },
    #[error(
        "cluster {} is pinned to shard {pin}, which an exclusive pin reserves, so another \
         replica serves it: change `shard` in its Secret",
        Redacted(.server)
    )]
    ShardReserved { server: CompactString, pin: i64 },
    #[error(
        "cluster {} shares its replica in spite of an exclusive pin, because no other \
         replica is free for the rest: add a replica",
        Redacted(.server)
    )]
    NoRoomForExclusive { server: CompactString },
}
