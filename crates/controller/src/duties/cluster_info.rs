//! Writes each cluster's connection state and counts to Redis, for `argocd cluster list`.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use futures::StreamExt;
use serde_json::json;
use tiphys_argocd::ClusterSecret;
use tiphys_argocd::names::label;
use tiphys_client::Resource;
use tiphys_cluster::Info;
use tiphys_fleet::Fleet;
use tiphys_object::Digest;
use tiphys_ownership::{AppHash, Permit};
use tiphys_reconcile::Config;
use tiphys_reconcile::cluster_info::reports;
use tiphys_tree::{CacheInfo, ClusterInfo, ConnectionState, ConnectionStatus};

use super::ticks::every;
use crate::outside::Outside;
use crate::snapshot::LatestSnapshot;

/// How often an entry that has not changed is written again. It lasts ten minutes.
const RENEWAL: Duration = Duration::from_secs(180);

pub(super) async fn run<O: Outside>(
    outside: &O,
    config: &Config,
    fleet: &Fleet,
    snapshot: &LatestSnapshot<O::Cluster>,
) -> Infallible {
    let (mut ticks, mut losses) = (every(config.cluster_info_period), outside.redis_losses());
    let mut written = HashMap::new();
    loop {
        tokio::select! {
            biased;
            _ = ticks.tick() => {}
            Some(()) = losses.next() => written.clear(),
        }
        let mut before = std::mem::take(&mut written);
        let snapshot = snapshot.load_full();
        let apps = snapshot.applications.all();
        for report in reports(&snapshot.assignments, &apps) {
            let permit = match report.reporter {
                Some(destination) => fleet.permit(destination, AppHash::ZERO),
                None => fleet.planner_permit(),
            };
            let Ok(permit) = permit else { continue };
            let cache = snapshot.cache_info(report.cluster);
            let (server, now) = (&report.cluster.server, outside.now());
            let mut info = cluster_info(cache.as_ref(), report.applications);
            let digest = Digest::of_json(&info);
            let stands = (before.remove(server))
                .filter(|(last, at)| *last == digest && now.since(*at) < RENEWAL);
            if stands.is_none() {
                info.connection_state.attempted_at = Some(now.time());
                outside.publish_cluster(&permit, server, &info).await;
            }
            written.insert(server.clone(), stands.unwrap_or((digest, now.instant)));
            if report.lacks_version_label(&info.server_version) {
                label_version(outside, &permit, report.cluster, &info.server_version).await;
            }
        }
    }
}

fn cluster_info(cache: Option<&Info>, applications: usize) -> ClusterInfo {
    let state = |status, message: &str| ConnectionState {
        status,
        message: message.into(),
        attempted_at: None,
    };
    let mut info = ClusterInfo {
        connection_state: state(ConnectionStatus::Unknown, ""),
        applications_count: applications,
        ..ClusterInfo::default()
    };
    let Some(cache) = cache else {
        if applications == 0 {
            info.connection_state.message =
                "Cluster has no applications and is not being monitored.".into();
        }
        return info;
    };
    if let Some(catalog) = &cache.catalog {
        info.server_version = catalog.server_version().to_owned();
        info.api_versions = catalog.api_versions().to_vec();
    }
    if let Some(outage) = &cache.outage {
        info.connection_state = state(ConnectionStatus::Failed, &outage.cause.to_string());
    } else if let Some(synced_at) = cache.synced_at {
        info.connection_state = state(ConnectionStatus::Successful, "");
        info.cache_info = CacheInfo {
            resources_count: cache.objects,
            apis_count: cache.kinds,
            last_cache_sync_time: Some(synced_at.into()),
        };
    }
    info
}

async fn label_version(
    outside: &impl Outside,
    permit: &Permit,
    cluster: &ClusterSecret,
    version: &str,
) {
    let metadata = &cluster.metadata;
    let path = Resource::secrets().object(&metadata.namespace, &metadata.name);
    let patch = json!({"metadata": {"labels": {(label::KUBERNETES_VERSION): version}}});
    if let Err(error) = outside.patch(permit, &path, &patch).await {
        tracing::warn!(secret = metadata.name, %error, "Could not label the cluster's Secret with its version");
    }
}
