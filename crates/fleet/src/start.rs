//! Checks that this replica can take part, and starts the protocol's thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tiphys_client::{ConfigError, Connection, ConnectionConfig, Error};
use tiphys_ownership::placement::{Method, ShardChoice};
use tiphys_ownership::{Gate, Name, Replica, ReplicaId, Settings, Time};
use tokio::sync::{broadcast, watch};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::announce::Announcer;
use crate::driver::{Driver, Inbox};
use crate::fleet::Inner;
use crate::format::{self, Problem};
use crate::leases::Leases;
use crate::startup_wait::StartupWait;
use crate::{Fleet, dynamic};

/// Renewals that take longer could not keep a lease of 8 s, and this leaves time for one more try.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(4);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const PING: Duration = Duration::from_secs(5);
const NOTICE_BACKLOG: usize = 1_024;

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
    /// `reading_took` is how long it took to list the Applications.
    pub async fn start(
        config: Config,
        hub: &ConnectionConfig,
        reading_took: Duration,
    ) -> Result<Self, StartError> {
        let settings = settings(&config, &connect(hub, REQUEST_TIMEOUT)?).await?;
        let id = ReplicaId(getrandom::u64().map_err(StartError::Random)?);
        let (count, count_reader) = watch::channel(settings.shard_count);

        let inbox = Arc::new(Inbox::default());
        let unix_time = Time(Timestamp::now().as_millisecond().try_into().unwrap_or(0));
        let gate = Arc::new(Gate::new(Instant::now(), unix_time, {
            let inbox = inbox.clone();
            move || inbox.post(|news| news.work_ended = true)
        }));
        let notices = broadcast::Sender::new(NOTICE_BACKLOG);
        // A connection belongs to the runtime that first uses it, so the thread gets new ones.
        let leases = connect(hub, REQUEST_TIMEOUT)?;
        let (announcer, write_events) = Announcer::new(&config.host, &leases, notices.clone());
        let mut driver = Driver {
            startup_wait: StartupWait::new(settings.shard_count, reading_took, Instant::now()),
            withheld: None,
            replica: Replica::new(id, settings),
            gate: gate.clone(),
            inbox: inbox.clone(),
            heartbeat: connect(hub, RENEWAL_TIMEOUT)?,
            leases: leases.clone(),
            announcer,
            holdings: watch::Sender::default(),
            view: watch::Sender::default(),
        };
        let (holdings, view) = (driver.holdings.subscribe(), driver.view.subscribe());

        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        runtime.spawn(write_events);
        if let Some(deployment) = config.dynamic {
            runtime.spawn(dynamic::follow_count(
                leases.clone(),
                deployment,
                inbox.clone(),
                count,
            ));
            runtime.spawn(dynamic::keep_config_map(
                leases,
                view.clone(),
                holdings.clone(),
                count_reader,
            ));
        }
        let (has_left, left) = watch::channel(false);
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        std::thread::Builder::new()
            .name("ownership".into())
            .spawn(move || {
                runtime.block_on(stopped.run_until_cancelled(driver.run()));
                drop(driver);
                has_left.send_replace(true);
            })?;
        Ok(Self(Arc::new(Inner {
            gate,
            inbox,
            holdings,
            view,
            notices,
            left,
            meters: Default::default(),
            _stop: stop.drop_guard(),
        })))
    }
}

/// The protocol paces its own requests, and a limit meant for reconciling must not starve it.
fn connect(hub: &ConnectionConfig, timeout: Duration) -> Result<Leases, ConfigError> {
    let mut config = hub.clone();
    let limits = &mut config.limits;
    (limits.qps, limits.concurrency, limits.timeout, limits.ping) = (0.0, 64, timeout, PING);
    Ok(Leases {
        connection: Connection::new(&config)?,
        namespace: config.namespace().to_owned(),
    })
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
