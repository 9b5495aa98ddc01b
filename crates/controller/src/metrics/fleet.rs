//! Series about ownership: this replica's standing, and the whole fleet as this replica sees it.

use tiphys_argocd::Time;
use tiphys_fleet::FleetView;
use tiphys_object::Redacted;
use tiphys_ownership::{Destination, Holdings, State};
use tiphys_reconcile::Config;

use super::scrape::Metric::{self, Counter, Gauge};
use super::scrape::{Scrape, labels};
use crate::snapshot::Snapshot;

const INFO: Metric = Gauge("tiphys_replica_info", "This replica");
const LEASE_VALID: Metric = Gauge("tiphys_lease_valid", "Whether this replica may write");
const PLANNER: Metric = Gauge("tiphys_planner", "Whether this replica plans placement");
const STANDBY: Metric = Gauge("tiphys_standby", "Whether it serves only adopted clusters");
const STALLED: Metric = Gauge(
    "tiphys_stalled",
    "Whether it has been set aside for lack of progress",
);
const SLICES: Metric = Gauge("tiphys_slices", "Slices on this replica");

const APPLICATIONS: Metric = Gauge(
    "tiphys_applications",
    "Applications that this replica serves",
);
const BYTES: Metric = Gauge(
    "tiphys_application_bytes",
    "Memory spent on those of one destination",
);
const WORK: Metric = Counter(
    "tiphys_work_seconds",
    "Processor time spent on those of one destination",
);

const REPLICAS: Metric = Gauge("tiphys_fleet_replicas", "Replicas that have a Lease");
const TOTAL: Metric = Gauge(
    "tiphys_fleet_applications",
    "Applications that Tiphys should be checking",
);
const UNOWNED: Metric = Gauge(
    "tiphys_fleet_unowned_applications",
    "Those without a live owner",
);
const STALE: Metric = Gauge(
    "tiphys_fleet_stale_applications",
    "Those not checked for three periods",
);
const OLDEST: Metric = Gauge(
    "tiphys_fleet_oldest_check_age_seconds",
    "The age of the oldest recorded check",
);

pub(super) fn export<C>(
    scrape: &mut Scrape,
    snapshot: &Snapshot<C>,
    holdings: &Holdings,
    view: &FleetView,
    config: &Config,
    host: &str,
) {
    let is_standby = snapshot.assignments.coverage.standby_reason().is_some();
    scrape.set(STANDBY, Vec::new(), is_standby);
    own_standing(scrape, holdings, view, host);
    load(scrape, snapshot);
    whole_fleet(scrape, snapshot, view, config);
}

fn own_standing(scrape: &mut Scrape, holdings: &Holdings, view: &FleetView, host: &str) {
    let member = holdings
        .replica
        .and_then(|id| view.replica(id))
        .map(|it| &it.member);
    let shard = member
        .and_then(|it| it.shard)
        .map(|it| it.to_string())
        .unwrap_or_default();
    let version = env!("CARGO_PKG_VERSION");
    scrape.set(
        INFO,
        labels([("hostname", host), ("shard", &shard), ("version", version)]),
        true,
    );
    scrape.set(LEASE_VALID, Vec::new(), holdings.lease_valid);
    scrape.set(PLANNER, Vec::new(), holdings.is_planner);
    scrape.set(
        STALLED,
        Vec::new(),
        member.is_some_and(|it| it.state == State::Stalled),
    );

    let held = || {
        holdings
            .destinations
            .values()
            .flat_map(|holding| &holding.slices)
    };
    for (state, count) in [
        ("held", held().count()),
        ("draining", held().filter(|it| it.draining).count()),
        (
            "quarantined",
            held().filter(|it| it.quarantine.is_some()).count(),
        ),
        (
            "incoming",
            holdings
                .destinations
                .values()
                .map(|it| it.incoming.len())
                .sum(),
        ),
    ] {
        scrape.set(SLICES, labels([("state", state)]), count);
    }
    for replica in &view.replicas {
        scrape.add(
            REPLICAS,
            labels([("state", replica.member.state.as_str())]),
            true,
        );
    }
}

fn load<C>(scrape: &mut Scrape, snapshot: &Snapshot<C>) {
    let loads = &snapshot.loads;
    let served: u64 = loads
        .values()
        .map(|load| u64::from(load.applications))
        .sum();
    scrape.set(APPLICATIONS, Vec::new(), served);
    for (destination, load) in loads {
        let own = labels([("destination", &destination.to_string())]);
        scrape.add(
            BYTES,
            own.clone(),
            load.footprint.live_bytes + load.footprint.memo_bytes,
        );
        scrape.add(WORK, own, load.time_spent);
    }
}

/// Every replica exports these, since the one at fault may be the one that cannot be scraped.
/// The series of a cluster exist only while they are above zero.
fn whole_fleet<C>(scrape: &mut Scrape, snapshot: &Snapshot<C>, view: &FleetView, config: &Config) {
    let (assignments, limit, now) = (
        &snapshot.assignments,
        config.resync.stale_after(),
        Time::now(),
    );
    let (mut total, mut oldest) = (0_usize, std::time::Duration::ZERO);
    for app in snapshot
        .applications
        .all()
        .iter()
        .filter(|app| assignments.covers(app))
    {
        let cluster = assignments.definitions.cluster(&app.destination);
        total += 1;
        let (Destination::Server(spelt) | Destination::Name(spelt)) = &app.destination;
        let name = cluster
            .map(|it| it.name.as_str())
            .filter(|it| !it.is_empty())
            .unwrap_or(spelt);
        let own = || labels([("dest_cluster", &Redacted(name).to_string())]);
        let entry = view.entry(&app.destination, app.hash);
        if entry.and_then(|entry| view.live_owner(entry)).is_none() {
            scrape.add(UNOWNED, own(), true);
        }
        let checked = snapshot.vouches.apply(app);
        oldest = oldest.max(checked.unchecked_for(now));
        if checked.is_stale(limit, now) {
            scrape.add(STALE, own(), true);
        }
    }
    scrape.set(TOTAL, Vec::new(), total);
    scrape.set(OLDEST, Vec::new(), oldest);
}
