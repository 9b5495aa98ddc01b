//! What needs an owner, which of that this replica serves, and which live caches that takes.

mod branches;
mod coverage;
mod demand;
mod pod;
mod stock;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use tiphys_argocd::ClusterSecret;
use tiphys_hydrator::Branch;
use tiphys_ownership::placement::Cluster;
use tiphys_ownership::{Destination, Holding, Holdings, Slice};

pub use self::branches::BranchMembers;
pub use self::coverage::Coverage;
pub use self::demand::demand;
pub use self::pod::ArgoPod;
pub use self::stock::{PodLease, StockVerdict, StockWatch};
use crate::app::{AppKey, StoredApp, Summary};
use crate::definitions::Definitions;

/// The one statement of what this replica serves. The schedule, the caches and the metrics follow it.
pub struct Assignments {
    /// What destinations were resolved with. Reconciliations use these, so that they never run ahead
    /// of the caches.
    pub definitions: Arc<Definitions>,
    pub coverage: Coverage,
    /// What needs an owner, on any replica.
    pub demand: Vec<Cluster>,
    pub applications: BTreeMap<AppKey, Arc<Assignment>>,
    /// By [`ClusterSecret::id`], because two Secrets may give different access to one URL.
    pub caches: BTreeMap<String, CacheNeed>,
    /// Those that this replica hydrates.
    pub branches: BTreeMap<Branch, BranchMembers>,
}

/// The terms on which an Application is served. When they change, its owner starts afresh.
#[derive(Debug, PartialEq, Eq)]
pub struct Assignment {
    pub destination: Destination,
    /// When this replica took the slice.
    pub since: tiphys_ownership::Time,
    /// `None` if the destination is not registered.
    pub cluster: Option<ClusterIdentity>,
    /// The slice's strikes, while it waits out the back-off of a quarantine.
    pub quarantine: Option<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct ClusterIdentity {
    pub id: String,
    pub server: String,
}

/// What one cluster's live cache is for.
#[derive(Clone)]
pub struct CacheNeed {
    pub cluster: Arc<ClusterSecret>,
    /// Those held, and those about to be.
    pub slices: Vec<(Destination, Slice)>,
    /// The Applications in those slices. The cache keeps the bodies of their objects.
    pub applications: HashSet<AppKey>,
}

impl Assignments {
    pub fn new(
        apps: &[Arc<StoredApp>],
        definitions: Arc<Definitions>,
        coverage: Coverage,
        holdings: &Holdings,
    ) -> Self {
        let mut by_destination = BTreeMap::<&Destination, Vec<&Summary>>::new();
        for app in apps.iter().filter(|app| !app.is_paused) {
            by_destination
                .entry(&app.destination)
                .or_default()
                .push(app);
        }
        by_destination.retain(|it, _| coverage.covers(definitions.cluster(it).map(Arc::as_ref)));
        let wanting = by_destination.values().flatten();
        let mut this = Self {
            demand: demand(
                &definitions.clusters,
                wanting.map(|app| (app.destination.clone(), app.hash)),
            ),
            definitions,
            coverage,
            applications: BTreeMap::new(),
            caches: BTreeMap::new(),
            branches: BTreeMap::new(),
        };
        for (destination, holding) in &holdings.destinations {
            if let Some(apps) = by_destination.get(destination) {
                this.serve(destination, holding, apps);
            }
        }
        this
    }

    /// Whether some Tiphys replica should be checking this Application.
    pub fn covers(&self, app: &Summary) -> bool {
        let cluster = self.definitions.cluster(&app.destination);
        !app.is_paused && self.coverage.covers(cluster.map(Arc::as_ref))
    }

    /// Whether Tiphys or the stock controller that it stands aside for should be checking it. A stock
    /// pod on a dead node checks nothing.
    pub fn expects_checks(&self, app: &Summary) -> bool {
        let cluster = self.definitions.cluster(&app.destination).map(Arc::as_ref);
        let is_left_to_stock = matches!(self.coverage, Coverage::BesideStock(_))
            && Coverage::Everything.covers(cluster);
        self.covers(app) || !app.is_paused && is_left_to_stock
    }

    /// The condition for an Application that nobody checks. `no_lease` says why this replica may not write.
    pub fn why_unchecked(&self, app: &Summary, no_lease: Option<&str>) -> String {
        let since = app.reconciled_at.or(app.created_at).unwrap_or_default();
        let cause = match (&self.coverage, no_lease) {
            (Coverage::BesideStock(pods), _) if !self.covers(app) => format!(
                "Tiphys stands aside for the stock controller's pod {}. If that pod's node is gone, delete the pod with --force",
                pods.join(", ")
            ),
            (_, Some(cause)) => format!("Nobody has taken it over, and {cause}"),
            _ => "`tiphys why` shows its owner".to_owned(),
        };
        format!("no controller has reconciled this Application since {since}. {cause}")
    }

    fn serve(&mut self, destination: &Destination, holding: &Holding, apps: &[&Summary]) {
        let cluster = self.definitions.cluster(destination);
        let within = |slice: Slice| {
            let apps = apps.iter().filter(move |app| slice.contains(app.hash));
            apps.map(|app| app.key.clone())
        };
        for held in &holding.slices {
            let assignment = Arc::new(Assignment {
                destination: destination.clone(),
                since: held.since,
                cluster: cluster.map(|cluster| ClusterIdentity {
                    id: cluster.id.clone(),
                    server: cluster.server.clone(),
                }),
                quarantine: held.quarantine.map(|quarantine| quarantine.strikes),
            });
            (self.applications).extend(within(held.slice).map(|key| (key, assignment.clone())));
        }

        let Some(cluster) = cluster else { return };
        // A quarantined slice gets no cache, as its cluster may be what brings replicas down.
        let held = holding.slices.iter().filter(|it| it.quarantine.is_none());
        for slice in (held.map(|it| it.slice)).chain(holding.incoming.iter().copied()) {
            let need = self.caches.entry(cluster.id.clone());
            let need = need.or_insert_with(|| CacheNeed {
                cluster: cluster.clone(),
                slices: Vec::new(),
                applications: HashSet::new(),
            });
            need.slices.push((destination.clone(), slice));
            need.applications.extend(within(slice));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tiphys_ownership::{HeldSlice, Quarantine, Time};

    use super::*;
    use crate::fixtures::{definitions, held, here, holdings, stored};

    /// `web` deploys to the local cluster, as does `idle`, which is paused. The counts are of the
    /// Applications in demand, served, and cached.
    #[track_caller]
    fn check(holding: Holding, coverage: Coverage, expected: [usize; 3]) {
        let pause =
            json!({"metadata": {"annotations": {"argocd.argoproj.io/skip-reconcile": "true"}}});
        let apps = [stored("web", json!({})), stored("idle", pause)];
        let it = Assignments::new(&apps, definitions(), coverage, &holdings(here(), holding));
        let demand = it.demand.iter().flat_map(|cluster| &cluster.demand);
        let counts = [
            demand.map(|demand| demand.applications.len()).sum(),
            it.applications.len(),
            it.caches.values().map(|it| it.applications.len()).sum(),
        ];
        assert_eq!(counts, expected);
    }

    #[test]
    fn what_is_held_is_served_and_what_is_coming_is_only_cached() {
        check(Holding::default(), Coverage::Everything, [1, 0, 0]);
        check(held(), Coverage::Everything, [1, 1, 1]);
        let incoming = Holding {
            incoming: vec![held().slices[0].slice],
            ..Holding::default()
        };
        check(incoming, Coverage::Everything, [1, 0, 1]);
    }

    #[test]
    fn a_quarantined_slice_is_served_without_a_cache() {
        let quarantine = Some(Quarantine {
            strikes: 2,
            retry_at: Time(9),
        });
        let slices = vec![HeldSlice {
            quarantine,
            ..held().slices[0]
        }];
        check(
            Holding { slices, ..held() },
            Coverage::Everything,
            [1, 1, 0],
        );
    }

    #[test]
    fn a_stock_pod_is_expected_to_check_what_is_left_to_it_but_a_canary_expects_nothing() {
        let (app, pods) = (stored("web", json!({})), ["stock-0".to_owned()]);
        let beside = |adopted_only| {
            Assignments::new(
                &[],
                definitions(),
                Coverage::new(adopted_only, &pods),
                &Holdings::default(),
            )
        };
        assert!(beside(false).expects_checks(&app) && !beside(true).expects_checks(&app));
        assert!(
            beside(false)
                .why_unchecked(&app, None)
                .contains("pod stock-0")
        );
    }

    #[test]
    fn a_cluster_left_to_stock_is_dropped_even_while_it_is_held() {
        check(held(), Coverage::new(true, &[]), [0, 0, 0]);
    }
}
