//! Series about the clusters that this replica watches.

use std::collections::BTreeSet;

use jiff::Timestamp;
use tiphys_argocd::ClusterSecret;
use tiphys_cluster::Info;
use tiphys_object::Redacted;
use tiphys_ownership::{AppHash, Holdings};

use super::scrape::Metric::{self, Counter, Gauge};
use super::scrape::{ExportedLabels, Scrape, labels, with};
use crate::outside::Cluster;
use crate::snapshot::Snapshot;

const INFO: Metric = Gauge(
    "argocd_cluster_info",
    "A cluster that this replica reports on",
);
const LABELS: Metric = Gauge(
    "argocd_cluster_labels",
    "The chosen labels of a cluster Secret",
);
const CONNECTED: Metric = Gauge(
    "argocd_cluster_connection_status",
    "Whether it can be reached",
);
const OBJECTS: Metric = Gauge(
    "argocd_cluster_api_resource_objects",
    "Objects in its cache",
);
const KINDS: Metric = Gauge("argocd_cluster_api_resources", "Kinds watched");
const AGE: Metric = Gauge(
    "argocd_cluster_cache_age_seconds",
    "Time since it was listed, or -1",
);
const EVENTS_BY_KIND: Metric = Counter("argocd_cluster_events", "Watch events, by kind");

const REACHABLE: Metric = Gauge(
    "tiphys_cluster_reachable",
    "Whether this holder can reach it",
);
const BYTES: Metric = Gauge(
    "tiphys_cluster_cache_bytes",
    "The estimated size of this holder's cache",
);
const EVENTS: Metric = Counter(
    "tiphys_cluster_watch_events",
    "Watch events that this holder got",
);
const UNLISTED: Metric = Gauge(
    "tiphys_cluster_unlisted_kinds",
    "Kinds whose list or watch fails",
);
const BUSY_OBJECT: Metric = Gauge(
    "tiphys_cluster_object_changes_per_second",
    "Up to ten objects that change once a second or more",
);

pub(super) fn export(
    scrape: &mut Scrape,
    snapshot: &Snapshot<impl Cluster>,
    holdings: &Holdings,
    chosen: &ExportedLabels,
) {
    let (mut watched, mut reported) = (BTreeSet::new(), BTreeSet::new());
    for destination in holdings.destinations.keys() {
        let Some(cluster) = snapshot.assignments.definitions.cluster(destination) else {
            continue;
        };
        let Some(info) = snapshot.cache_info(cluster) else {
            continue;
        };
        if watched.insert(&cluster.id) {
            as_holder(scrape, cluster, &info);
        }
        // Dashboards add stock's series up, so a split cluster must appear in them once.
        if holdings.find(destination, AppHash::ZERO).is_some() && reported.insert(&cluster.server) {
            as_reporter(scrape, cluster, &info, chosen);
        }
    }
}

fn as_holder(scrape: &mut Scrape, cluster: &ClusterSecret, info: &Info) {
    let own = labels([
        ("server", &Redacted(&cluster.server).to_string()),
        ("name", &cluster.name),
    ]);
    let failing = info.unlisted.iter().filter(|kind| kind.cause.is_some());
    scrape.set(REACHABLE, own.clone(), info.outage.is_none());
    scrape.add(BYTES, own.clone(), info.bytes);
    scrape.add(EVENTS, own.clone(), info.events);
    scrape.add(UNLISTED, own.clone(), failing.count());
    for (key, rate) in &info.busiest {
        let object = [
            ("group", &*key.group),
            ("kind", &key.kind),
            ("object_namespace", &key.namespace),
            ("object_name", &key.name),
        ];
        scrape.set(BUSY_OBJECT, with(&own, object), *rate);
    }
}

fn as_reporter(scrape: &mut Scrape, cluster: &ClusterSecret, info: &Info, chosen: &ExportedLabels) {
    let own = labels([("server", &Redacted(&cluster.server).to_string())]);
    let version = (
        "k8s_version",
        info.catalog.as_ref().map_or("", |it| it.server_version()),
    );
    let age = info
        .synced_at
        .map(|at| Timestamp::now().duration_since(at).as_secs().max(0) as f64);
    scrape.set(INFO, with(&own, [version, ("name", &cluster.name)]), true);
    scrape.set(CONNECTED, with(&own, [version]), info.outage.is_none());
    scrape.set(OBJECTS, own.clone(), info.objects);
    scrape.set(KINDS, own.clone(), info.kinds);
    scrape.set(AGE, own.clone(), age.unwrap_or(-1.0));
    if let Some(labels) = chosen.of(|key| cluster.metadata.label(key)) {
        scrape.set(
            LABELS,
            [with(&own, [("name", &cluster.name)]), labels].concat(),
            true,
        );
    }
    for (kind, events) in info.events_by_kind.iter().filter(|(_, events)| *events > 0) {
        scrape.add(
            EVENTS_BY_KIND,
            with(&own, [("group", &kind.group), ("kind", &kind.kind)]),
            *events,
        );
    }
}
