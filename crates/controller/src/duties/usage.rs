//! Tells the fleet what each destination costs this replica.

use std::convert::Infallible;
use std::time::Duration;

use tiphys_fleet::Fleet;
use tiphys_ownership::placement::Usage;

use super::ticks::every;
use crate::outside::Cluster;
use crate::snapshot::LatestSnapshot;

pub(super) async fn run(fleet: &Fleet, snapshot: &LatestSnapshot<impl Cluster>) -> Infallible {
    let mut ticks = every(Duration::from_secs(10));
    loop {
        ticks.tick().await;
        let snapshot = snapshot.load();
        let usage = snapshot.loads.iter().map(|(destination, load)| {
            let cluster = snapshot.assignments.definitions.cluster(destination);
            let info = cluster.and_then(|cluster| snapshot.cache_info(cluster));
            let (cache_bytes, events) = info.map_or((0, 0), |it| (it.bytes as u64, it.events));
            let usage = Usage {
                applications: load.applications,
                application_bytes: load.footprint.live_bytes + load.footprint.memo_bytes,
                // The cache's total includes the bodies, which are the part that a split divides.
                watch_bytes: cache_bytes.saturating_sub(load.footprint.live_bytes),
                work: load.time_spent,
                events,
            };
            (destination.clone(), usage)
        });
        fleet.report_usage(usage.collect());
    }
}
