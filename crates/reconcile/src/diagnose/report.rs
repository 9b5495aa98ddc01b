//! What only a replica knows, as it shares it on its Lease.
//!
//! Releases read each other's reports, so a member may be added and never given a new meaning. A
//! report that cannot be read counts as absent, which costs detail and nothing else.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use tiphys_argocd::Time;

/// A peer that takes this long to answer a trivial request is slow.
const SLOW_MILLIS: u32 = 2_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    /// The replica's release.
    pub version: String,
    pub repo_server: Peer,
    pub redis: Peer,
    /// Of the whole process.
    pub usage: Usage,
    /// Applications that wait to be reconciled.
    pub queue: usize,
    /// These three lists have what matters most first, since their ends may be cut off.
    pub clusters: Vec<ClusterReport>,
    pub applications: Vec<AppUsage>,
    pub objects: Vec<NoisyObject>,
    /// What [`notes`](super::notes) says, by `namespace/name`.
    pub notes: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Peer {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outage: Option<Outage>,
    /// Of a trivial request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_millis: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outage {
    pub since: Time,
    pub error: String,
}

/// Rates are averages over about a minute.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Usage {
    pub millicores: u64,
    pub bytes: u64,
    /// Watch events a minute. For an Application, its reconciliations.
    pub events: u64,
    /// Finished syncs an hour.
    pub syncs: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterReport {
    /// Its URL if it has none.
    pub name: String,
    #[serde(flatten)]
    pub peer: Peer,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AppUsage {
    pub application: String,
    pub cluster: String,
    /// How long its last reconciliation took, waits for others included.
    pub latency_millis: u32,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NoisyObject {
    pub object: String,
    pub cluster: String,
    pub application: Option<String>,
    /// Changes a minute.
    pub events: u64,
}

impl Peer {
    pub fn is_slow(&self) -> bool {
        self.outage.is_none() && self.latency_millis >= Some(SLOW_MILLIS)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.millicores = self.millicores.saturating_add(other.millicores);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.events = self.events.saturating_add(other.events);
        self.syncs = self.syncs.saturating_add(other.syncs);
    }
}

impl Report {
    pub fn decode(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    pub fn cluster(&self, name: &str) -> Option<&ClusterReport> {
        self.clusters.iter().find(|it| it.name == name)
    }

    /// As JSON of at most `most` bytes, for which its longest list is shortened again and again.
    pub fn encode(mut self, most: usize) -> String {
        fn size(part: &impl Serialize) -> usize {
            serde_json::to_vec(part).map_or(0, |it| it.len())
        }
        fn shorten<T>(list: &mut Vec<T>) {
            list.truncate(list.len() * 3 / 4);
        }
        while size(&self) > most {
            let sizes = [
                size(&self.clusters),
                size(&self.applications),
                size(&self.objects),
                size(&self.notes),
            ];
            match (0..sizes.len())
                .filter(|it| sizes[*it] > "[]".len())
                .max_by_key(|it| sizes[*it])
            {
                Some(0) => shorten(&mut self.clusters),
                Some(1) => shorten(&mut self.applications),
                Some(2) => shorten(&mut self.objects),
                Some(_) => drop(self.notes.pop_last()),
                None => break,
            }
        }
        serde_json::to_string(&self).unwrap_or_default()
    }
}
