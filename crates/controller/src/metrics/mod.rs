//! Prometheus metrics: stock's, under their names, labels and buckets, and `tiphys_*`.
//!
//! [`Metrics`] counts what happens. The other files describe what is, at each scrape.

mod applications;
mod clusters;
mod counters;
mod diagnoses;
mod fleet;
mod neighbours;
mod options;
pub(crate) mod process;
mod scrape;

use prometheus_client::encoding::prometheus_text::encode;
use prometheus_client::registry::Registry;
use tiphys_argocd::Version;
use tiphys_fleet::Fleet;
use tiphys_object::Redacted;
use tiphys_reconcile::Config;

pub use self::counters::Metrics;
use self::counters::QUEUE;
pub use self::options::MetricsOptions;
use self::scrape::Metric::{self, Gauge};
use self::scrape::{Scrape, labels, with};
use crate::outside::Cluster;
use crate::snapshot::Snapshot;

const DEPTH: Metric = Gauge("workqueue_depth", "Applications waiting to be reconciled");
const ADDS: Metric = Metric::Counter("workqueue_adds", "Reconciliations asked for");
const UNFINISHED: Metric = Gauge(
    "workqueue_unfinished_work_seconds",
    "Time in reconciliations under way",
);
const LONGEST: Metric = Gauge(
    "workqueue_longest_running_processor_seconds",
    "Time in the oldest reconciliation under way",
);
const NO_PROGRESS: Metric = Gauge(
    "tiphys_no_progress_seconds",
    "How long work has been due while none was completed and no answer was awaited",
);

/// In Prometheus' text format.
pub(crate) fn render(
    metrics: &Metrics,
    snapshot: &Snapshot<impl Cluster>,
    fleet: &Fleet,
    config: &Config,
    versions: &[Version],
) -> String {
    let (assignments, mut scrape) = (&snapshot.assignments, Scrape::default());
    let report = metrics.report.load();
    diagnoses::peers(&mut scrape, &report);
    let holdings = fleet.holdings().borrow().clone();
    // A replica that has lost its Lease may not know yet that another exports these now.
    if holdings.lease_valid {
        let served = assignments.applications.keys();
        for app in served.filter_map(|key| snapshot.applications.get(key)) {
            let checked = snapshot.vouches.apply(&app);
            diagnoses::application(
                &mut scrape,
                &checked,
                &assignments.definitions,
                config,
                &report,
            );
            let server = assignments
                .definitions
                .cluster(&app.destination)
                .map_or("", |it| &it.server);
            metrics
                .applications
                .lock()
                .export(&mut scrape, &app, &Redacted(server).to_string());
        }
        clusters::export(&mut scrape, snapshot, &holdings, &metrics.cluster_labels);
    }
    fleet::export(
        &mut scrape,
        snapshot,
        &holdings,
        &fleet.view(),
        config,
        &metrics.host,
    );
    neighbours::export(&mut scrape, snapshot, versions);
    process::export(&mut scrape);

    let queue = snapshot.queue;
    scrape.set(
        DEPTH,
        with(&labels(QUEUE), [("priority", "")]),
        queue.waiting,
    );
    scrape.set(ADDS, labels(QUEUE), queue.added);
    scrape.set(UNFINISHED, labels(QUEUE), queue.unfinished_work);
    scrape.set(LONGEST, labels(QUEUE), queue.longest_running);
    scrape.set(NO_PROGRESS, Vec::new(), snapshot.stalled_for);

    let (mut computed, mut text) = (Registry::default(), String::new());
    computed.register_collector(Box::new(scrape));
    // Writing to a String cannot fail.
    let _ = encode(&mut text, &metrics.registry).and(encode(&mut text, &computed));
    text
}
