//! Tells the fleet what needs an owner, and makes the scheduler and the caches follow what it grants.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tiphys_argocd::ClusterSecret;
use tiphys_ownership::placement::Cluster;
use tiphys_ownership::{Destination, Holding, Holdings, Slice};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::Context;
use crate::demand::{Remit, demand, resolve};
use crate::hub::{Definitions, StoredApp};
use crate::scheduler::Assignment;

/// The shortest rest between two reviews, so that a burst of new Applications is taken together.
const REST: Duration = Duration::from_millis(20);

struct Steward {
    context: Arc<Context>,
    demand: Option<Vec<Cluster>>,
    /// For each open cache, the slices whose bodies it keeps.
    kept: HashMap<String, Vec<(Destination, Slice)>>,
    warming: HashMap<Destination, (Vec<Slice>, AbortOnDropHandle<()>)>,
}

/// Settles the remit before it returns, so that no other duty acts on a wrong one. `stock_pods` names
/// the stock controller's pods that are running.
pub(crate) fn start(
    context: Arc<Context>,
    mut stock_pods: watch::Receiver<Vec<String>>,
) -> impl Future<Output = ()> {
    let mut holdings = context.fleet.holdings();
    let mut losses = context.redis.losses();
    let mut steward = Steward {
        context: context.clone(),
        demand: None,
        kept: HashMap::new(),
        warming: HashMap::new(),
    };
    steward.settle_remit(&stock_pods.borrow());
    async move {
        loop {
            let started = Instant::now();
            let (held, pods) = (
                holdings.borrow_and_update().clone(),
                stock_pods.borrow_and_update().clone(),
            );
            steward.review(&held, &pods);
            tokio::time::sleep((started.elapsed() * 10).clamp(REST, REST * 10)).await;
            tokio::select! {
                () = context.scheduler.review.notified() => {}
                Ok(()) = holdings.changed() => {}
                Ok(()) = stock_pods.changed() => {}
                Ok(()) = losses.changed() => context.scheduler.ask_all(),
            }
        }
    }
}

impl Steward {
    fn review(&mut self, holdings: &Holdings, stock_pods: &[String]) {
        let context = self.context.clone();
        let definitions = context.world.definitions();
        let remit = self.settle_remit(stock_pods);
        let mut by_destination = BTreeMap::<Destination, Vec<Arc<StoredApp>>>::new();
        for app in context
            .world
            .applications
            .all()
            .into_iter()
            .filter(|app| !app.paused)
        {
            by_destination
                .entry(app.destination.clone())
                .or_default()
                .push(app);
        }
        by_destination.retain(|destination, _| {
            remit.covers(resolve(&definitions.clusters, destination).map(Arc::as_ref))
        });

        let applications = by_destination
            .values()
            .flatten()
            .map(|app| (app.destination.clone(), app.hash));
        let demand = demand(&definitions.clusters, applications);
        if self.demand.as_ref() != Some(&demand) {
            context.fleet.set_demand(self.demand.insert(demand).clone());
        }

        let held = || {
            holdings
                .destinations
                .iter()
                .filter_map(|(destination, holding)| {
                    Some((destination, holding, by_destination.get(destination)?))
                })
        };
        let (mut served, mut warm) = (Vec::new(), HashSet::new());
        for (destination, holding, apps) in held() {
            let cluster = resolve(&definitions.clusters, destination);
            for held in &holding.slices {
                let assignment = Arc::new(Assignment {
                    destination: destination.clone(),
                    since: held.since,
                    cluster: cluster.map(|cluster| (cluster.id.clone(), cluster.server.clone())),
                    quarantine: held.quarantine.map(|quarantine| quarantine.strikes),
                });
                let within = apps.iter().filter(|app| held.slice.contains(app.hash));
                served.extend(within.map(|app| (app.clone(), assignment.clone())));
            }
            let is_warm = |app: &&Arc<StoredApp>| {
                cached_slices(holding).any(|slice| slice.contains(app.hash))
            };
            warm.extend(apps.iter().filter(is_warm).map(|app| app.key.clone()));
        }
        context.scheduler.keep_warm(warm);
        self.tend_caches(
            &definitions,
            held().map(|(destination, holding, _)| (destination, holding)),
        );
        context.scheduler.assign(&served);
        self.report_warmth(&definitions, holdings);
    }

    fn settle_remit(&self, stock_pods: &[String]) -> Remit {
        let reason = match stock_pods {
            _ if self.context.world.config.adopted_only => {
                Some("started with --adopted-only".to_owned())
            }
            [] => None,
            pods => Some(format!(
                "a stock controller is running: {}",
                pods.join(", ")
            )),
        };
        let remit = if reason.is_some() {
            Remit::Adopted
        } else {
            Remit::Everything
        };
        if self
            .context
            .standby
            .swap(reason.clone().map(Arc::new))
            .as_deref()
            != reason.as_ref()
        {
            match &reason {
                Some(reason) => {
                    tracing::info!("Serving only the clusters handed to Tiphys: {reason}")
                }
                None => {
                    tracing::info!("No stock controller is running any more; serving every cluster")
                }
            }
            self.context.fleet.set_standby(reason);
        }
        remit
    }

    fn tend_caches<'a>(
        &mut self,
        definitions: &Definitions,
        held: impl Iterator<Item = (&'a Destination, &'a Holding)>,
    ) {
        let caches = &self.context.world.caches;
        let mut wanted = HashMap::<&str, (&ClusterSecret, Vec<_>)>::new();
        for (destination, holding) in held {
            let Some(cluster) = resolve(&definitions.clusters, destination) else {
                continue;
            };
            for slice in cached_slices(holding) {
                let (_, slices) = wanted.entry(&cluster.id).or_insert((cluster, Vec::new()));
                slices.push((destination.clone(), slice));
            }
        }
        caches.retain(|id| wanted.contains_key(id));
        self.kept.retain(|id, _| wanted.contains_key(id.as_str()));
        if definitions.settings_problem.is_some() {
            return;
        }
        for (cluster, slices) in wanted.into_values() {
            let live = caches.open(cluster);
            if self
                .kept
                .get(&cluster.id)
                .is_some_and(|kept| *kept != slices)
            {
                caches.review_bodies(&live);
            }
            self.kept.insert(cluster.id.clone(), slices);
        }
    }

    /// A handoff to this replica goes ahead once its cache has been listed, or has failed to be.
    fn report_warmth(&mut self, definitions: &Definitions, holdings: &Holdings) {
        let is_awaited = |destination: &Destination, slices: &[Slice]| {
            (holdings.destinations.get(destination))
                .is_some_and(|holding| !holding.is_warm && holding.incoming == slices)
        };
        self.warming.retain(|destination, (slices, task)| {
            is_awaited(destination, slices) && !task.is_finished()
        });
        for (destination, holding) in &holdings.destinations {
            if holding.is_warm
                || holding.incoming.is_empty()
                || self.warming.contains_key(destination)
            {
                continue;
            }
            let live = resolve(&definitions.clusters, destination)
                .and_then(|cluster| self.context.world.caches.get(cluster));
            let (fleet, warmed, slices) = (
                self.context.fleet.clone(),
                destination.clone(),
                holding.incoming.clone(),
            );
            let task = tokio::spawn(async move {
                if let Some(live) = live {
                    live.settled().await;
                }
                fleet.report_warm(&warmed, slices);
            });
            self.warming.insert(
                destination.clone(),
                (holding.incoming.clone(), AbortOnDropHandle::new(task)),
            );
        }
    }
}

/// A quarantined slice gets no cache, as its cluster may be what brings replicas down.
fn cached_slices(holding: &Holding) -> impl Iterator<Item = Slice> {
    let held = holding
        .slices
        .iter()
        .filter(|held| held.quarantine.is_none());
    held.map(|held| held.slice)
        .chain(holding.incoming.iter().copied())
}
