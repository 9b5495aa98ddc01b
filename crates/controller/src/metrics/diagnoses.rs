//! Series about what is in the way: the peers that do not answer, and the blocked Applications.

use tiphys_argocd::Time;
use tiphys_object::Redacted;
use tiphys_ownership::Destination;
use tiphys_reconcile::Config;
use tiphys_reconcile::app::Summary;
use tiphys_reconcile::definitions::Definitions;
use tiphys_reconcile::diagnose::{Report, State, cluster_name, diagnose_own};

use super::scrape::Metric::{self, Gauge};
use super::scrape::{Scrape, labels};

const UP: Metric = Gauge("tiphys_dependency_up", "Whether it answers this replica");
const LATENCY: Metric = Gauge(
    "tiphys_cluster_latency_seconds",
    "How long it takes to answer a trivial request",
);
const BLOCKED: Metric = Gauge(
    "tiphys_blocked_applications",
    "Applications of this replica that cannot be checked or are stuck",
);

pub(super) fn peers(scrape: &mut Scrape, report: &Report) {
    for (name, peer) in [
        ("repo-server", &report.repo_server),
        ("redis", &report.redis),
    ] {
        scrape.set(UP, labels([("dependency", name)]), peer.outage.is_none());
    }
    for cluster in &report.clusters {
        if let Some(millis) = cluster.peer.latency_millis {
            scrape.set(
                LATENCY,
                labels([("dest_cluster", &cluster.name)]),
                f64::from(millis) / 1e3,
            );
        }
    }
}

pub(super) fn application(
    scrape: &mut Scrape,
    app: &Summary,
    definitions: &Definitions,
    config: &Config,
    report: &Report,
) {
    let diagnosis = diagnose_own(app, definitions, config, Some(report), Time::now());
    if diagnosis.state == State::Blocked {
        let (Destination::Server(spelt) | Destination::Name(spelt)) = &app.destination;
        let cluster = definitions.cluster(&app.destination);
        let cluster = cluster.map_or_else(|| Redacted(spelt).to_string(), |it| cluster_name(it));
        scrape.add(
            BLOCKED,
            labels([
                ("cause", diagnosis.cause.into()),
                ("dest_cluster", &cluster),
            ]),
            true,
        );
    }
}
