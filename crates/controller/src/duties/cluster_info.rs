//! Writes each cluster's connection state and counts to Redis, for `argocd cluster list`.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;
use tiphys_argocd::names::label;
use tiphys_argocd::{ClusterSecret, Time};
use tiphys_client::Resource;
use tiphys_cluster::Info;
use tiphys_ownership::{AppHash, Destination, Permit};
use tiphys_services::Json;
use tiphys_tree::{CacheInfo, ClusterInfo, ConnectionState, ConnectionStatus};

use crate::Context;
use crate::demand::resolve;

/// The Applications on one server URL.
#[derive(Default)]
struct Use<'a> {
    applications: usize,
    /// The first spelling in use, whose holder of hash 0 speaks for the cluster.
    speaker: Option<(Destination, &'a ClusterSecret)>,
}

pub(crate) async fn run(context: Arc<Context>) {
    let mut ticks = super::every(context.world.config.cluster_info_period);
    let mut losses = context.redis.losses();
    loop {
        tokio::select! {
            _ = ticks.tick() => {}
            Ok(()) = losses.changed() => {}
        }
        write_all(&context).await;
    }
}

async fn write_all(context: &Context) {
    let (definitions, remit) = (context.world.definitions(), context.remit());
    let clusters = &definitions.clusters;
    let mut uses = BTreeMap::<&str, Use<'_>>::new();
    for app in context.world.applications.all() {
        let Some(cluster) = resolve(clusters, &app.destination) else {
            continue;
        };
        let used = uses.entry(&cluster.server).or_default();
        used.applications += 1;
        let is_first = used
            .speaker
            .as_ref()
            .is_none_or(|(first, _)| app.destination < *first);
        if is_first && !app.paused && remit.covers(Some(cluster)) {
            used.speaker = Some((app.destination.clone(), cluster));
        }
    }
    let is_chosen_by_url = |cluster: &&Arc<ClusterSecret>| {
        clusters
            .find(&cluster.server, "")
            .is_ok_and(|chosen| chosen.id == cluster.id)
    };
    for registered in clusters.iter().filter(is_chosen_by_url) {
        let used = uses.remove(registered.server.as_str()).unwrap_or_default();
        let (permit, cluster) = match used.speaker {
            Some((destination, cluster)) => {
                (context.fleet.permit(&destination, AppHash::ZERO), cluster)
            }
            None if remit.covers(Some(registered)) => {
                (context.fleet.planner_permit(), &**registered)
            }
            None => continue,
        };
        let Ok(permit) = permit else { continue };
        let cache = context.world.caches.get(cluster).map(|live| live.info());
        let info = cluster_info(cache.as_ref(), used.applications, Time::now());
        // Redis reports its own outages, and this is written again in a few seconds.
        let _ = context
            .redis
            .set_cluster_info(&permit, &cluster.server, &Json::of(&info))
            .await;
        label_version(context, &permit, cluster, &info.server_version).await;
    }
}

fn cluster_info(cache: Option<&Info>, applications: usize, now: Time) -> ClusterInfo {
    let state = |status, message: &str| ConnectionState {
        status,
        message: message.into(),
        attempted_at: Some(now),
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

/// ApplicationSets select clusters by this label, for the Secrets that ask to have it.
async fn label_version(context: &Context, permit: &Permit, cluster: &ClusterSecret, version: &str) {
    let metadata = &cluster.metadata;
    if version.is_empty()
        || metadata.label(label::AUTO_LABEL_CLUSTER_INFO) != Some("true")
        || metadata.label(label::KUBERNETES_VERSION) == Some(version)
    {
        return;
    }
    let path = Resource::secrets().object(&metadata.namespace, &metadata.name);
    let patch = json!({"metadata": {"labels": {(label::KUBERNETES_VERSION): version}}});
    if let Err(error) = context.writer.merge_patch(permit, &path, &patch).await {
        tracing::warn!(secret = metadata.name, %error, "Could not label the cluster's Secret with its version");
    }
}
