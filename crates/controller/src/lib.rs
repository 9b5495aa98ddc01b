//! The queues and the loop that refresh, sync and delete Applications.
//!
//! [`World`] reads: the hub, the clusters and the repo-server. The steward turns what the fleet
//! grants into work, the scheduler gives each Application its turn, and a visit does the work under
//! a Permit.

mod caches;
pub mod compare;
mod config;
mod deletion;
mod demand;
mod duties;
mod hub;
mod metrics;
mod operation;
mod queue;
mod refresh;
mod scheduler;
pub mod shadow;
mod visit;
mod world;

use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwapOption;
use tiphys_client::{Connection, ConnectionConfig, HubWriter, Limits};
use tiphys_fleet::Fleet;
use tiphys_object::Str;
use tiphys_ownership::{NotOwner, Permit};
use tiphys_services::{Redis, RedisConfig, RepoServer, RepoServerConfig};
pub use tiphys_sync::SelfHeal;
use tokio::task::JoinSet;

pub use crate::caches::Caches;
pub use crate::config::{Config, EventFilter, Resync};
pub use crate::demand::{Remit, demand, resolve};
pub use crate::duties::stale::stale_after;
pub use crate::hub::{AppKey, Applications, Compiled, Definitions, Malformed, StoredApp};
use crate::metrics::Metrics;
pub use crate::metrics::MetricsOptions;
use crate::scheduler::Scheduler;
use crate::visit::Events;
pub use crate::world::{Listener, Scope, World};

/// How to reach everything outside the process.
pub struct Edges {
    pub hub: ConnectionConfig,
    /// For each destination cluster.
    pub clusters: Limits,
    pub repo_server: RepoServerConfig,
    pub redis: RedisConfig,
    pub fleet: tiphys_fleet::Config,
    pub metrics: MetricsOptions,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Hub(#[from] tiphys_client::ConfigError),
    #[error("cannot list {resource} on the hub: {cause}")]
    List {
        resource: Str,
        cause: tiphys_client::Error,
    },
    #[error(transparent)]
    HealthScripts(#[from] tiphys_health::LoadError),
    #[error(transparent)]
    Tls(#[from] tiphys_services::TlsError),
    #[error(transparent)]
    Fleet(#[from] tiphys_fleet::StartError),
}

/// One running replica. Dropping it stops it as a crash would: call [`Self::shutdown`] first.
pub struct Controller {
    context: Arc<Context>,
    tasks: tokio::sync::Mutex<JoinSet<()>>,
}

/// What all the tasks of a replica share.
pub(crate) struct Context {
    pub world: World,
    pub scheduler: Arc<Scheduler>,
    pub fleet: Fleet,
    pub writer: HubWriter,
    pub redis: Redis,
    pub events: Events,
    pub metrics: Arc<Metrics>,
    /// Why only adopted clusters are served, if that is so.
    pub standby: ArcSwapOption<String>,
}

impl Controller {
    /// Returns once the hub has been read. Joining the fleet and listing clusters go on afterwards.
    pub async fn start(config: Config, edges: Edges) -> Result<Self, StartError> {
        let (host, longest_call) = (edges.fleet.host.clone(), edges.repo_server.timeout);
        let metrics = Arc::new(Metrics::new(edges.metrics, &host));
        let hub = Connection::new(&edges.hub)?;
        let workers = config.status_processors + config.operation_processors;
        let scheduler = Arc::new(Scheduler::new(config.namespace.clone(), workers));
        let repo_server = RepoServer::new(edges.repo_server)?;
        let redis = Redis::new(edges.redis)?.observed(metrics.redis_observer());
        let world = World::start(
            config,
            hub.clone(),
            repo_server,
            edges.clusters,
            Arc::default(),
            scheduler.clone(),
        )
        .await?;
        let (stock_pods, watching_pods) = duties::stock_pods::watch(&world, host).await?;
        let context = Arc::new(Context {
            world,
            scheduler,
            fleet: Fleet::start(edges.fleet, &edges.hub).await?,
            writer: HubWriter::new(hub),
            redis,
            events: Events::new(HubWriter::new(Connection::new(&edges.hub)?)),
            metrics,
            standby: ArcSwapOption::empty(),
        });

        let mut tasks = JoinSet::new();
        tasks.spawn(watching_pods);
        tasks.spawn(duties::steward::start(context.clone(), stock_pods));
        tasks.spawn(Scheduler::dispatch(context.clone()));
        tasks.spawn(duties::progress::run(context.clone(), longest_call));
        tasks.spawn(duties::cluster_info::run(context.clone()));
        tasks.spawn(duties::projects::run(context.clone()));
        tasks.spawn(duties::stale::run(context.clone()));
        tasks.spawn(metrics::run(context.clone()));
        Ok(Self {
            context,
            tasks: tasks.into(),
        })
    }

    pub fn world(&self) -> &World {
        &self.context.world
    }

    pub fn fleet(&self) -> &Fleet {
        &self.context.fleet
    }

    /// In Prometheus' text format.
    pub fn metrics_text(&self) -> String {
        metrics::render(&self.context)
    }

    /// Returns if a part of the replica has died, which takes a bug. The process should exit.
    pub async fn failed(&self) {
        let task_panicked = async {
            let mut tasks = self.tasks.lock().await;
            while let Some(Ok(())) = tasks.join_next().await {}
        };
        tokio::select! {
            () = self.context.fleet.failed() => {}
            () = task_panicked => {}
        }
    }

    /// Hands everything over, working on meanwhile.
    pub async fn shutdown(&self) {
        self.context.fleet.leave().await;
    }
}

impl Context {
    pub fn remit(&self) -> Remit {
        if self.standby.load().is_some() {
            Remit::Adopted
        } else {
            Remit::Everything
        }
    }

    /// Runs work that changes nothing of importance, and gives it up when its slice is to be handed over.
    pub async fn until_handoff<T>(
        &self,
        permit: &Permit,
        mut work: impl Future<Output = T> + Unpin,
    ) -> Result<T, NotOwner> {
        let mut holdings = self.fleet.holdings();
        loop {
            holdings.mark_unchanged();
            permit.check(Instant::now())?;
            if permit.is_draining() {
                return Err(NotOwner::HandingOff);
            }
            tokio::select! {
                done = &mut work => return Ok(done),
                changed = holdings.changed() => changed.map_err(|_| NotOwner::Revoked)?,
            }
        }
    }
}
