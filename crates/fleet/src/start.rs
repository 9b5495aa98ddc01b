//! Checks that this replica can take part, and starts the protocol's thread.

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use tiphys_client::{ConfigError, ConnectionConfig, Error};
use tiphys_ownership::placement::{Method, ShardChoice};
use tiphys_ownership::{Holdings, Name, ReplicaId, Settings, Time};
use tokio::sync::watch;
use tracing::{info, warn};

use crate::announce::write_events;
use crate::format::{self, Problem};
use crate::hub_store::HubStore;
use crate::leases::Leases;
use crate::process_lock::ProcessLock;
use crate::{Fleet, Identity, dynamic};

#[derive(Clone, Debug)]
pub struct Config {
    pub host: String,
    pub method: Method,
    /// `ARGOCD_CONTROLLER_SHARD`.
    pub shard: Option<u32>,
    /// `ARGOCD_CONTROLLER_REPLICAS`, or 0.
    pub replicas: u32,
    /// In dynamic mode, the name of the controller's Deployment.
    pub dynamic: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Connection(#[from] ConfigError),
    #[error(
        "the Leases in namespace {namespace} cannot be read ({cause}): give this ServiceAccount a \
         Role with the rule {{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, \
         list, watch, create, update, delete]}}"
    )]
    Denied { namespace: String, cause: Error },
    #[error("Lease {name} cannot be used, because {}", Problem::Newer(*format))]
    NewerFormat { name: Name, format: u32 },
    #[error("no random id could be drawn for this replica: {0}")]
    Random(getrandom::Error),
    #[error("the thread that renews this replica's Lease could not be started: {0}")]
    Thread(#[from] std::io::Error),
}

impl Fleet {
    /// Joins in the background. An unreachable hub is no error: the replica keeps trying.
    /// Call it before the hub is read, so that other replicas can tell this pod from stock's.
    /// `scratch` is a folder that the next process in this pod will see too.
    pub async fn start(
        config: Config,
        hub: &ConnectionConfig,
        scratch: &Path,
    ) -> Result<Self, StartError> {
        let settings = settings(&config, &HubStore::new(hub)?.leases).await?;
        let id = ReplicaId(getrandom::u64().map_err(StartError::Random)?);
        let (count, count_reader) = watch::channel(settings.shard_count);
        let lock = ProcessLock::take(scratch, &config.host).inspect_err(|error| {
            info!(
                "Could not lock a file in {} ({error}), so a restart after a crash waits out the \
                 old Lease",
                scratch.display()
            );
        });
        let identity = Identity {
            settings,
            id,
            wall_time: Time(Timestamp::now().as_millisecond().try_into().unwrap_or(0)),
            exited: lock.iter().flat_map(ProcessLock::ids).copied().collect(),
        };
        // A connection belongs to the runtime that first uses it, so the thread gets new ones.
        let store = HubStore::new(hub)?;
        let leases = store.leases.clone();
        let (fleet, protocol, events) = Self::join_with_events(Box::new(store), identity);

        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        runtime.spawn(write_events(leases.clone(), events));
        if let Ok(lock) = lock {
            runtime.spawn(record_ids(lock, id, fleet.holdings()));
        }
        if let Some(deployment) = config.dynamic {
            let inbox = fleet.0.inbox.clone();
            runtime.spawn(dynamic::follow_count(
                leases.clone(),
                deployment,
                inbox,
                count,
            ));
            let (views, holdings) = (fleet.views(), fleet.holdings());
            runtime.spawn(dynamic::keep_config_map(
                leases,
                views,
                holdings,
                count_reader,
            ));
        }
        std::thread::Builder::new()
            .name("ownership".into())
            .spawn(move || runtime.block_on(protocol))?;
        Ok(fleet)
    }
}

/// A replica takes a new id after each eviction. One that is not recorded only costs a wait.
async fn record_ids(
    mut lock: ProcessLock,
    first: ReplicaId,
    mut holdings: watch::Receiver<Arc<Holdings>>,
) {
    let mut id = first;
    while lock.record(id).is_ok() && holdings.changed().await.is_ok() {
        id = holdings.borrow_and_update().replica.unwrap_or(id);
    }
}

async fn settings(config: &Config, hub: &Leases) -> Result<Settings, StartError> {
    check_leases(hub).await?;
    let Config {
        host,
        method,
        shard,
        replicas,
        dynamic,
    } = config;
    let (shard, warning) = ShardChoice::new(*shard, host, dynamic.is_some(), *method, *replicas);
    if let Some(warning) = warning {
        warn!("{warning}");
    }
    let shard_count = match dynamic {
        Some(deployment) => dynamic_count(hub, deployment, *method).await,
        None => Some(*replicas),
    };
    Ok(Settings {
        host: host.into(),
        method: *method,
        shard,
        shard_count,
    })
}

async fn check_leases(hub: &Leases) -> Result<(), StartError> {
    match hub.connection.list(&hub.collection()).await {
        Ok(list) => match list
            .objects
            .iter()
            .find_map(|json| format::newer_format(json))
        {
            Some((name, format)) => Err(StartError::NewerFormat { name, format }),
            None => Ok(()),
        },
        Err(cause) if cause.code() == Some(403) => Err(StartError::Denied {
            namespace: hub.namespace.clone(),
            cause,
        }),
        Err(_) => Ok(()),
    }
}

/// Only stock's methods divide by the count, so only with them is its absence worth a warning.
async fn dynamic_count(hub: &Leases, deployment: &str, method: Method) -> Option<u32> {
    let problem = match dynamic::replica_count(hub, deployment).await {
        Ok(Some(count)) => return Some(count),
        Ok(None) => "does not exist: set ARGOCD_APPLICATION_CONTROLLER_NAME".to_owned(),
        Err(error) => format!("cannot be read: {error}"),
    };
    if method != Method::Balanced {
        warn!(
            "Sharding method {method} counts the live replicas, because Deployment {deployment} {problem}"
        );
    }
    None
}
