//! What is owned and who owns it: destinations, slices of them, and replicas.

use std::fmt;
use std::str::FromStr;

use blake2::{Blake2s256, Digest};
use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use tiphys_object::Redacted;

/// A cluster as an Application spells it. Two spellings of one cluster are two destinations, so
/// that an Application's owner never depends on a Secret.
///
/// It prints without the password of its URL. `String::from` gives the stored form, which is whole.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Destination {
    Server(CompactString),
    Name(CompactString),
}

impl Destination {
    /// From `spec.destination`. Every spec gives one, however wrong, so that somebody owns the
    /// Application and reports the mistake: the server wins, and with neither it is `name:`.
    pub fn of(server: &str, name: &str) -> Self {
        match server {
            "" => Self::Name(name.into()),
            server => Self::Server(server.into()),
        }
    }

    /// The first eight bytes of BLAKE2s-256 of the stored form. Fixed for ever.
    pub fn key(&self) -> RecordKey {
        RecordKey(match self {
            Self::Server(url) => digest(&["server:", url]),
            Self::Name(name) => digest(&["name:", name]),
        })
    }
}

/// A destination in a form that fits an object's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RecordKey(pub u64);

impl fmt::Display for RecordKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Server(url) => write!(f, "server:{}", Redacted(url)),
            Self::Name(name) => write!(f, "name:{}", Redacted(name)),
        }
    }
}

impl fmt::Debug for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{:?} is not a destination: expected server:URL or name:NAME", Redacted(.0))]
pub struct BadDestination(String);

impl FromStr for Destination {
    type Err = BadDestination;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once(':') {
            Some(("server", url)) => Ok(Self::Server(url.into())),
            Some(("name", name)) => Ok(Self::Name(name.into())),
            _ => Err(BadDestination(text.to_owned())),
        }
    }
}

impl TryFrom<String> for Destination {
    type Error = BadDestination;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Destination> for String {
    fn from(destination: Destination) -> Self {
        match destination {
            Destination::Server(url) => format!("server:{url}"),
            Destination::Name(name) => format!("name:{name}"),
        }
    }
}

/// Where an Application falls among its destination's slices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AppHash(pub u32);

impl AppHash {
    /// The owner of this hash also reports the cluster's info and metrics.
    pub const ZERO: Self = Self(0);

    /// The first four bytes of BLAKE2s-256 of `namespace/name`. Fixed for ever: replicas of two
    /// releases must agree on it during a rollout.
    pub fn of(namespace: &str, name: &str) -> Self {
        Self((digest(&[namespace, "/", name]) >> 32) as u32)
    }
}

fn digest(parts: &[&str]) -> u64 {
    let mut hasher = Blake2s256::new();
    parts.iter().for_each(|part| hasher.update(part));
    let bytes: [u8; 32] = hasher.finalize().into();
    u64::from_be_bytes(bytes.as_chunks().0[0])
}

/// The Applications of one destination whose hash is in `first..=last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slice {
    pub first: u32,
    pub last: u32,
}

impl Slice {
    pub const WHOLE: Self = Self::new(0, u32::MAX);

    pub const fn new(first: u32, last: u32) -> Self {
        Self { first, last }
    }

    pub fn contains(self, hash: AppHash) -> bool {
        (self.first..=self.last).contains(&hash.0)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    pub fn covers(self, other: Self) -> bool {
        self.first <= other.first && other.last <= self.last
    }

    /// The hashes in both slices.
    pub fn intersect(self, other: Self) -> Option<Self> {
        self.overlaps(other)
            .then(|| Self::new(self.first.max(other.first), self.last.min(other.last)))
    }

    /// What is left of this slice below and above `other`, which must overlap it.
    pub(crate) fn around(self, other: Self) -> [Option<Self>; 2] {
        [
            (self.first < other.first).then(|| Self::new(self.first, other.first - 1)),
            (other.last < self.last).then(|| Self::new(other.last + 1, self.last)),
        ]
    }

    /// The part of a sorted list of hashes that falls in this slice.
    pub fn select(self, sorted: &[AppHash]) -> &[AppHash] {
        let rest = &sorted[sorted.partition_point(|hash| hash.0 < self.first)..];
        &rest[..rest.partition_point(|hash| hash.0 <= self.last)]
    }
}

impl fmt::Display for Slice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}-{:08x}", self.first, self.last)
    }
}

/// One run of one process, from joining to eviction. Random, and never used twice.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ReplicaId(pub u64);

impl fmt::Display for ReplicaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Debug for ReplicaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "replica {:x}", self.0)
    }
}

impl FromStr for ReplicaId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

impl TryFrom<String> for ReplicaId {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<ReplicaId> for String {
    fn from(id: ReplicaId) -> Self {
        id.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_and_keys_never_change() {
        assert_eq!(AppHash::of("argocd", "guestbook"), AppHash(0x7720_ccb2));
        assert_eq!(
            Destination::of("https://kubernetes.default.svc", "")
                .key()
                .to_string(),
            "c76657e2afa366ff"
        );
    }

    #[test]
    fn every_spec_has_a_destination_that_reads_back() {
        for (server, name, printed) in [
            ("https://a:6443", "", "server:https://a:6443"),
            ("", "prod", "name:prod"),
            ("https://a", "prod", "server:https://a"),
            ("", "", "name:"),
        ] {
            let destination = Destination::of(server, name);
            assert_eq!(destination.to_string(), printed);
            assert_eq!(printed.parse(), Ok(destination));
        }
    }

    #[test]
    fn a_password_is_stored_and_never_printed() {
        let destination = Destination::of("https://me:hunter2@a", "");
        assert_eq!(
            format!("{destination} {destination:?}"),
            "server:https://a server:https://a"
        );
        assert_eq!(
            serde_json::to_value(&destination).unwrap(),
            "server:https://me:hunter2@a"
        );
    }

    #[test]
    fn a_slice_includes_both_ends() {
        let hashes = [1, 2, 5, 9, 10].map(AppHash);
        assert_eq!(Slice::new(2, 9).select(&hashes), [2, 5, 9].map(AppHash));
    }
}
