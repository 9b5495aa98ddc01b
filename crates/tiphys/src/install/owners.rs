//! Who serves what: read from Tiphys's records, or computed as stock would.

use std::collections::BTreeSet;
use std::time::Duration;

use tiphys_argocd::Time;
use tiphys_fleet::{FleetView, ReplicaView};
use tiphys_ownership::placement::{Method, StockShards};
use tiphys_ownership::{Entry, eviction_wait};
use tiphys_reconcile::diagnose::Report;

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

pub fn report_of(replica: &ReplicaView) -> Option<Report> {
    Report::decode(replica.member.report.as_deref()?)
}

/// Those of the replicas that are alive.
pub fn reports(fleet: &FleetView, now: Time) -> impl Iterator<Item = (&ReplicaView, Report)> {
    let live = (fleet.replicas.iter())
        .filter(move |it| !it.member.state.is_final() && !is_silent(it, now));
    live.filter_map(|replica| Some((replica, report_of(replica)?)))
}

/// No controller is at work.
pub struct Absence {
    pub since: Option<Time>,
    pub is_scaled_down: bool,
    /// The last replicas, or the workload.
    pub objects: Vec<String>,
    pub detail: String,
}

impl Install {
    /// Those that have not left or been evicted, oldest first.
    pub fn replicas(&self) -> impl Iterator<Item = &ReplicaView> {
        self.fleet
            .replicas
            .iter()
            .filter(|replica| !replica.member.state.is_final())
    }

    /// Whether Tiphys is the controller, alive or not, rather than a canary beside stock or absent.
    pub fn runs_tiphys(&self) -> bool {
        self.replicas()
            .any(|replica| replica.member.standby.is_none())
            || self.was_last_at_work()
    }

    /// A fleet that has stopped cleanly looks like one that has made way for stock, until stock
    /// checks an Application.
    fn was_last_at_work(&self) -> bool {
        let all = &self.fleet.replicas;
        let last = all
            .iter()
            .max_by_key(|it| it.member.renewed)
            .map(|it| &it.member);
        let last_check = || self.apps.iter().filter_map(|app| app.reconciled_at).max();
        self.replicas().next().is_none()
            && last.is_some_and(|last| {
                last.standby.is_none()
                    && *self.last_check.get_or_init(last_check) <= Some(wall_time(last.renewed))
            })
    }

    pub fn absence(&self, now: Time) -> Option<Absence> {
        let all = &self.fleet.replicas;
        let scaled_down = self
            .workload
            .as_ref()
            .filter(|it| it.replicas == 0 && self.replicas().next().is_none());
        let detail = match (self.replicas().next(), scaled_down) {
            _ if self.replicas().any(|it| !is_silent(it, now)) => return None,
            // A dead canary is a lost replica, and stock goes on.
            (Some(_), _) if !self.runs_tiphys() => return None,
            (Some(_), _) => "no replica of Tiphys renews its Lease".to_owned(),
            (None, Some(workload)) => format!("spec.replicas of {workload} is 0"),
            (None, None) if self.was_last_at_work() => {
                "every replica of Tiphys has stopped, and nothing has checked an Application since"
                    .to_owned()
            }
            (None, None) => return None,
        };
        let hosts = all.iter().map(|it| it.member.host.to_string());
        let objects: BTreeSet<_> = hosts.chain(scaled_down.map(|it| it.to_string())).collect();
        Some(Absence {
            since: all.iter().map(|it| wall_time(it.member.renewed)).max(),
            is_scaled_down: scaled_down.is_some(),
            objects: objects.into_iter().collect(),
            detail,
        })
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
            _ if site.is_paused() => Standing::Paused,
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
