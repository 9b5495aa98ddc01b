//! What placement is told: the replicas, the clusters, and who holds what now.

use std::fmt;
use std::str::FromStr;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::Load;
use crate::{AppHash, Destination, ReplicaId, Slice};

#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    pub method: Method,
    /// The configured replica count, or 0 if none is. Only stock's methods divide by it.
    pub shard_count: u32,
    /// Every replica that is not evicted, oldest first.
    pub replicas: &'a [Replica],
    /// One for each server URL, those without Applications included because stock's methods count
    /// them, and one for each destination that does not resolve.
    pub clusters: &'a [Cluster],
    /// The latest report of every holder. There may be none.
    pub loads: &'a [(Destination, Load)],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    #[default]
    Balanced,
    Legacy,
    RoundRobin,
    ConsistentHashing,
}

impl Method {
    pub const ALL: [Self; 4] = [
        Self::Balanced,
        Self::Legacy,
        Self::RoundRobin,
        Self::ConsistentHashing,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Balanced => "balanced",
            Self::Legacy => "legacy",
            Self::RoundRobin => "round-robin",
            Self::ConsistentHashing => "consistent-hashing",
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a sharding method: use balanced, legacy, round-robin or consistent-hashing")]
pub struct UnknownMethod(String);

impl FromStr for Method {
    type Err = UnknownMethod;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let known = Self::ALL.into_iter().find(|method| method.name() == text);
        known.ok_or_else(|| UnknownMethod(text.to_owned()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Replica {
    pub id: ReplicaId,
    /// Of two replicas with one number, the older serves that shard.
    pub shard: Option<u32>,
    pub availability: Availability,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Availability {
    Available,
    /// An operator wants it empty. It is used only if no replica is available.
    Drained,
    /// It is stopping, stalled or standing by. It is given nothing, and is emptied at once.
    Leaving,
}

/// The destinations that are placed together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cluster {
    /// `None` for a destination that does not resolve.
    pub registration: Option<Registration>,
    /// Each spelling of this cluster that some Application uses.
    pub demand: Vec<Demand>,
}

impl Cluster {
    pub fn applications(&self) -> usize {
        self.demand
            .iter()
            .map(|demand| demand.applications.len())
            .sum()
    }
}

/// What a cluster's Secret says about placement.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Registration {
    /// The Secret's UID, which is empty for the implicit local cluster.
    pub id: CompactString,
    /// Without trailing slashes.
    pub server: CompactString,
    /// The Secret's `shard`.
    pub pin: Option<i64>,
    /// Whether other clusters are kept off the pinned replica.
    pub exclusive: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Demand {
    pub destination: Destination,
    /// Sorted.
    pub applications: Vec<AppHash>,
}

/// One slice of a record. An owner or successor that is not among the replicas counts as none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Assignment {
    pub slice: Slice,
    pub owner: Option<ReplicaId>,
    pub successor: Option<ReplicaId>,
}
