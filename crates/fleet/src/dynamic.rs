//! Stock's dynamic mode: the replica count comes from the Deployment, and a ConfigMap lists who
//! has which shard. Here the ConfigMap is only a view, for people and tools that know it.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use serde::Serialize;
use serde_json::{Value, json};
use tiphys_client::{Error, Resource, Unpermitted, WatchEvent};
use tiphys_ownership::placement::MAX_SHARDS;
use tiphys_ownership::{Holdings, State};
use tokio::sync::watch;
use tracing::{debug, warn};

use crate::FleetView;
use crate::driver::Inbox;
use crate::leases::Leases;

const CONFIG_MAP: &str = "argocd-app-controller-shard-cm";
const KEY: &str = "shardControllerMapping";
/// Stock's default heartbeat.
const HEARTBEAT: Duration = Duration::from_secs(10);

fn deployments() -> Resource {
    Resource::namespaced("apps/v1", "Deployment", "deployments")
}

fn replicas_of(deployment: &[u8]) -> Option<u32> {
    let deployment: Value = serde_json::from_slice(deployment).ok()?;
    deployment["spec"]["replicas"].as_u64()?.try_into().ok()
}

/// The Deployment's `spec.replicas`, if it exists.
pub(crate) async fn replica_count(hub: &Leases, deployment: &str) -> Result<Option<u32>, Error> {
    let path = deployments().object(&hub.namespace, deployment);
    Ok(hub
        .connection
        .get(&path)
        .await?
        .and_then(|json| replicas_of(&json)))
}

/// Passes on each change of the count. While it is unknown the last one stands.
pub(crate) async fn follow_count(
    hub: Leases,
    deployment: String,
    inbox: Arc<Inbox>,
    count: watch::Sender<Option<u32>>,
) {
    let collection = deployments()
        .within(&hub.namespace)
        .fields(format!("metadata.name={deployment}"));
    let mut events = tiphys_client::watch(&hub.connection, collection);
    while let Some(event) = events.next().await {
        match event {
            WatchEvent::Listed(json) | WatchEvent::Upsert(json) => {
                let replicas = replicas_of(&json);
                if count.send_replace(replicas) != replicas {
                    inbox.post(|news| news.shard_count = Some(replicas));
                }
            }
            WatchEvent::Failed(error) => debug!("Could not watch Deployment {deployment}: {error}"),
            _ => {}
        }
    }
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Slot {
    shard_number: u32,
    controller_name: String,
    heartbeat_time: Option<String>,
}

/// `None` while a stock controller may be using the ConfigMap for real.
fn slots(view: &FleetView, count: Option<u32>) -> Option<Vec<Slot>> {
    let is_staying = |state: State| !state.is_final() && state != State::Leaving;
    let staying = || {
        view.replicas
            .iter()
            .filter(|it| is_staying(it.member.state))
    };
    if staying().any(|replica| replica.member.standby.is_some()) {
        return None;
    }
    let count = count.unwrap_or_else(|| staying().count() as u32);
    let slot = |shard| {
        let holder = staying().find(|replica| replica.member.shard == Some(shard));
        Slot {
            shard_number: shard,
            controller_name: holder
                .map(|it| it.member.host.to_string())
                .unwrap_or_default(),
            heartbeat_time: holder.map(|it| it.renewed.strftime("%FT%TZ").to_string()),
        }
    };
    Some((0..count.min(MAX_SHARDS)).map(slot).collect())
}

/// While this replica is the planner, rewrites the ConfigMap when a name in it changes and at each
/// heartbeat.
pub(crate) async fn keep_config_map(
    hub: Leases,
    mut view: watch::Receiver<Arc<FleetView>>,
    holdings: watch::Receiver<Arc<Holdings>>,
    count: watch::Receiver<Option<u32>>,
) {
    let mut written: Option<(Vec<String>, tokio::time::Instant)> = None;
    let mut has_warned = false;
    // The view changes with every renewal, so no timer is needed.
    while view.changed().await.is_ok() {
        let slots = slots(&view.borrow_and_update(), *count.borrow());
        let Some(slots) = slots.filter(|_| holdings.borrow().is_planner) else {
            continue;
        };
        let names: Vec<_> = slots
            .iter()
            .map(|slot| slot.controller_name.clone())
            .collect();
        if written
            .as_ref()
            .is_some_and(|(known, at)| *known == names && at.elapsed() < HEARTBEAT)
        {
            continue;
        }
        written = Some((names, tokio::time::Instant::now()));
        match write_config_map(&hub, &slots).await {
            Err(error) if error.is_denied() && !std::mem::replace(&mut has_warned, true) => warn!(
                "ConfigMap {CONFIG_MAP} is not kept up to date, which affects no Application: \
                 allow get, create and update on it ({error})"
            ),
            Err(error) => debug!("Could not write ConfigMap {CONFIG_MAP}: {error}"),
            Ok(()) => {}
        }
    }
}

async fn write_config_map(hub: &Leases, slots: &[Slot]) -> Result<(), Error> {
    let mapping =
        serde_json::to_string(slots).map_err(|error| Error::Invalid(error.to_string()))?;
    let path = Resource::config_maps().object(&hub.namespace, CONFIG_MAP);
    let writer = Unpermitted::new(hub.connection.clone());
    match hub.connection.get_value(&path).await? {
        Some(Value::Object(mut config_map)) => {
            config_map.insert("data".into(), json!({KEY: mapping}));
            writer.replace(&path, &config_map).await.map(drop)
        }
        _ => {
            let config_map = json!({
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": CONFIG_MAP},
                "data": {KEY: mapping},
            });
            writer.create(&path.collection, &config_map).await.map(drop)
        }
    }
}
