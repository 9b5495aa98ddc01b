//! Who serves what: read from Tiphys's records, or computed as stock would.

use std::time::Duration;

use tiphys_argocd::Time;
use tiphys_fleet::ReplicaView;
use tiphys_ownership::placement::{Method, StockShards};
use tiphys_ownership::{Entry, eviction_wait};

use super::{Install, Site};

/// Added to the wait after which a replica is evicted, to allow for this machine's clock.
const CLOCK_ALLOWANCE: Duration = Duration::from_secs(10);

/// Whether a slice is being served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    Owned,
    Unowned,
    Quarantined,
    /// By `skip-reconcile`. Paused Applications need no owner.
    Paused,
    /// Left to a stock controller.
    Stock,
}

impl Standing {
    pub fn is_fault(self) -> bool {
        matches!(self, Self::Unowned | Self::Quarantined)
    }
}

pub fn wall_time(time: tiphys_ownership::Time) -> Time {
    Time::from_unix((time.0 / 1000).cast_signed())
}

/// A replica that has died stays unevicted for as long as no other is alive to evict it.
pub fn is_silent(replica: &ReplicaView, now: Time) -> bool {
    let limit = Duration::from_millis(eviction_wait(replica.member.term)) + CLOCK_ALLOWANCE;
    !replica.member.state.is_final() && now.since(wall_time(replica.member.renewed)) > limit
}

impl Install {
    /// Those that have not left or been evicted, oldest first.
    pub fn replicas(&self) -> impl Iterator<Item = &ReplicaView> {
        self.fleet
            .replicas
            .iter()
            .filter(|replica| !replica.member.state.is_final())
    }

    /// Whether Tiphys is the controller, rather than a canary beside stock or absent.
    pub fn runs_tiphys(&self) -> bool {
        self.replicas()
            .any(|replica| replica.member.standby.is_none())
    }

    pub fn is_for_tiphys(&self, site: &Site) -> bool {
        self.runs_tiphys()
            || site
                .secrets
                .first()
                .is_some_and(|secret| secret.is_adopted())
    }

    pub fn standing(&self, site: &Site, entry: Option<&Entry>, now: Time) -> Standing {
        let owner = entry.and_then(|entry| self.fleet.live_owner(entry));
        match owner.filter(|owner| !is_silent(owner, now)) {
            Some(_) if entry.is_some_and(Entry::is_quarantined) => Standing::Quarantined,
            Some(_) => Standing::Owned,
            None if self.is_for_tiphys(site) => Standing::Unowned,
            None => Standing::Stock,
        }
    }

    pub fn method(&self) -> Method {
        let default = if self.runs_tiphys() {
            Method::Balanced
        } else {
            Method::Legacy
        };
        self.workload
            .as_ref()
            .and_then(|workload| workload.method())
            .unwrap_or(default)
    }

    /// The shard that stock's method gives each site, as far as that can be known.
    pub fn stock_shards(&self, sites: &[Site]) -> Vec<Option<u32>> {
        let Some(workload) = self.workload.as_ref().filter(|_| self.secrets.is_some()) else {
            return vec![None; sites.len()];
        };
        let clusters: Vec<_> = sites.iter().map(|site| site.cluster.clone()).collect();
        StockShards::default().table(self.method(), workload.shard_count(), &clusters)
    }
}
