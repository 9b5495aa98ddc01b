//! A running replica, on real servers.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tiphys_client::Connection;
use tiphys_cluster::LiveCluster;
use tiphys_fleet::{Fleet, NoLease};
use tiphys_health::Scripts;
use tiphys_reconcile::Config;
use tiphys_reconcile::app::StoredApp;
use tiphys_reconcile::assign::Assignments;
use tiphys_services::{CommitServer, Redis, RepoServer};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::error::{Died, StartError};
use crate::hub::Hub;
use crate::hydrator::Hydrator;
use crate::main_loop::MainLoop;
use crate::metrics::{self, Metrics};
use crate::servers::{Edges, Servers};
use crate::snapshot::LatestSnapshot;
use crate::vitals::Vitals;

const LEASES_PATIENCE: Duration = Duration::from_secs(2);
/// A lapse of the Lease that is shorter than this leaves the replica Ready.
const LAPSE_PATIENCE: Duration = Duration::from_secs(10);

/// Dropping it stops it as a crash would: call [`Self::shutdown`] first.
pub struct Controller {
    config: Config,
    fleet: Fleet,
    repo_server: RepoServer,
    metrics: Arc<Metrics>,
    snapshot: LatestSnapshot<LiveCluster>,
    main_loop: Mutex<AbortOnDropHandle<Result<Infallible, Died>>>,
    vitals: Mutex<AbortOnDropHandle<Infallible>>,
}

impl Controller {
    /// Returns once the hub has been read. Taking slices and listing clusters go on afterwards.
    pub async fn start(config: Config, edges: Edges) -> Result<Self, StartError> {
        let host = &edges.fleet.host;
        let metrics = Arc::new(Metrics::new(edges.metrics.clone(), host));
        let scripts = Scripts::load(config.health_scripts.as_deref())?;
        let redis = Redis::new(edges.redis.clone())?.observed(metrics.redis_observer());
        let redis = redis.published_within(config.resync.stale_after().unwrap_or(Duration::MAX));
        let servers = Servers::read_only(&edges)?.observed(&metrics);
        let repo_server = servers.repo_server().clone();
        let servers = servers.with_writers(&edges, redis.clone(), config.tree_part_size)?;
        let fleet = Fleet::start(edges.fleet.clone(), &edges.hub, &std::env::temp_dir()).await?;
        let hub = Hub::read(&servers, &config, scripts, Some(host)).await?;
        // Without their Leases, the other replicas' pods could be taken for stock's for a moment.
        let mut views = fleet.views();
        let listed = views.wait_for(|view| !view.replicas.is_empty());
        drop(tokio::time::timeout(LEASES_PATIENCE, listed).await);
        let main_loop = MainLoop::new(servers, config.clone(), hub, fleet.clone(), metrics.clone());
        let snapshot = main_loop.snapshot();
        let hydrator = Hydrator {
            config: config.clone(),
            fleet: fleet.clone(),
            snapshot: snapshot.clone(),
            hub: Connection::new(&edges.hub)?,
            repo_server: repo_server.clone(),
            commit_server: CommitServer::new(&edges.commit_server),
            tried: main_loop.tried_branches(),
            metrics: metrics.clone(),
        };
        let vitals = Vitals {
            namespace: config.namespace.clone(),
            repo_server: repo_server.clone(),
            redis,
            fleet: fleet.clone(),
            metrics: metrics.clone(),
            snapshot: snapshot.clone(),
        };
        let hydrating = hydrator.run(main_loop.reviews());
        let running = async {
            tokio::select! {
                died = main_loop.run() => died,
                never = hydrating => match never {},
            }
        };
        Ok(Self {
            vitals: AbortOnDropHandle::new(tokio::spawn(vitals.run())).into(),
            repo_server,
            config,
            fleet,
            metrics,
            snapshot,
            main_loop: AbortOnDropHandle::new(tokio::spawn(running)).into(),
        })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    /// Why this replica is not Ready, if it is not. One that owns nothing is Ready, or a rollout would
    /// wait for it for ever.
    pub fn not_ready(&self) -> Option<NoLease> {
        let has_lasted = |since: Instant| since.elapsed() >= LAPSE_PATIENCE;
        self.fleet
            .no_lease()
            .filter(|it| it.since.is_none_or(has_lasted))
    }

    /// Every Application, whoever owns it, in order of key.
    pub fn applications(&self) -> Vec<Arc<StoredApp>> {
        self.snapshot.load().applications.all()
    }

    pub fn assignments(&self) -> Arc<Assignments> {
        self.snapshot.load().assignments.clone()
    }

    /// In Prometheus' text format.
    pub fn metrics_text(&self) -> String {
        metrics::render(
            &self.metrics,
            &self.snapshot.load(),
            &self.fleet,
            &self.config,
            &self.repo_server.versions(),
        )
    }

    /// Returns if a part of the replica has died. The process should exit.
    pub async fn died(&self) -> Died {
        let (mut main_loop, mut vitals) = (self.main_loop.lock().await, self.vitals.lock().await);
        let ended = tokio::select! {
            ended = &mut *main_loop => ended,
            ended = &mut *vitals => ended.map(Ok),
        };
        match ended {
            Ok(Err(died)) => died,
            Err(panic) => panic.into(),
        }
    }

    /// Hands everything over, working on meanwhile.
    pub async fn shutdown(&self) {
        self.fleet.leave().await;
    }
}
