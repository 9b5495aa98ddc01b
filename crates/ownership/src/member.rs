//! What a replica says about itself on its own Lease.

use std::sync::Arc;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::placement::Load;
use crate::{RecordKey, STANDARD_TERM, Slice, Time, Uid};

/// How many destinations one replica can hold. Its notes, loads, vouches and report must fit the 256 KiB that
/// Kubernetes allows for annotations.
pub const MAX_NOTES: usize = 6_000;
/// For how many slices one replica can vouch.
pub const MAX_VOUCHES: usize = 750;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    /// The pod's name. Unlike the id it may be used again.
    pub host: CompactString,
    /// Counts renewals. The hub keeps the version of an object rewritten unchanged, and a version
    /// that stands still gets its replica evicted.
    pub beat: u64,
    /// When it sent the last one, for people to read.
    pub renewed: Time,
    /// For how many milliseconds after sending this version it may write.
    pub term: u64,
    pub state: State,
    /// Its due work has not been completing lately, so a stalled replica hands it nothing.
    pub behind: bool,
    /// Set and cleared by an operator, never by the replica.
    pub drained: bool,
    pub shard: Option<u32>,
    /// Why it takes nothing but the clusters handed to Tiphys.
    pub standby: Option<Arc<str>>,
    /// Sorted by key.
    pub notes: Arc<[Note]>,
    /// What its part of each destination costs it, sorted by key.
    pub loads: Arc<[(RecordKey, Load)]>,
    /// What only it knows, for the commands and the page. The protocol never reads it.
    pub report: Option<Arc<str>>,
    /// The protocol never reads these either. `None` if its release does not know of them.
    pub vouches: Option<Arc<[Vouch]>>,
}

/// Says that each Application of a slice, unless it is Unknown, was checked at a time or later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Vouch {
    pub key: RecordKey,
    pub slice: Slice,
    /// In Unix seconds.
    pub checked_at: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// It has not yet read the Applications, so it is given none.
    Starting,
    Active,
    /// Alive, but its work stopped completing a short while ago.
    Stalled,
    /// Handing everything over before it exits.
    Leaving,
    /// It evicted itself after its writes had ended. Final.
    Left,
    /// Another replica saw this Lease stand still for too long. Final.
    Evicted,
}

impl State {
    /// Whether its slices are free for others to take.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Left | Self::Evicted)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Active => "active",
            Self::Stalled => "stalled",
            Self::Leaving => "leaving",
            Self::Left => "left",
            Self::Evicted => "evicted",
        }
    }
}

/// Says that a replica may hold part of a record. It is kept on the replica's Lease, so that
/// deleting the record does not free the slices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Note {
    pub key: RecordKey,
    pub incarnation: Incarnation,
    /// Its list of the cluster has completed or failed, so a handoff to it can go ahead.
    pub ready: bool,
}

/// Enough of a record's UID to tell it from a deleted record of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Incarnation(pub u32);

impl From<Uid> for Incarnation {
    fn from(uid: Uid) -> Self {
        // These bits of a version 4 UUID are all random.
        Self(uid.0 as u32)
    }
}

/// How fit a replica is to be given slices. Only the fittest in the fleet are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Fitness {
    Fit,
    Drained,
    Stalled,
}

impl Member {
    /// Whether it has asked for more than the standard term, because its renewals are slow.
    pub fn is_stretched(&self) -> bool {
        self.term > STANDARD_TERM
    }

    pub fn note(&self, key: RecordKey) -> Option<Note> {
        let index = self.notes.binary_search_by_key(&key, |note| note.key);
        self.notes.get(index.ok()?).copied()
    }

    pub fn load(&self, key: RecordKey) -> Option<Load> {
        let index = self.loads.binary_search_by_key(&key, |(key, _)| *key);
        self.loads.get(index.ok()?).map(|(_, load)| *load)
    }

    /// `None` if it takes nothing, even when no other replica would.
    pub(crate) fn fitness(&self) -> Option<Fitness> {
        match self.state {
            State::Active if self.drained => Some(Fitness::Drained),
            State::Active => Some(Fitness::Fit),
            State::Stalled => Some(Fitness::Stalled),
            State::Starting | State::Leaving | State::Left | State::Evicted => None,
        }
    }
}
