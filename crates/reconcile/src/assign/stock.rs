//! Notices a stock controller running beside this one, as happens during a rolling image swap.
//!
//! Stock knows nothing of our Leases, so the only safe answer is to stand aside until it has gone. It
//! is recognised by that: a controller pod that runs, and that no replica's Lease accounts for.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use tiphys_ownership::ReplicaId;

use super::pod::{ArgoPod, Image, Stage};

/// How long a pod that has just started may take to create its Lease.
const TIME_TO_JOIN: Duration = Duration::from_secs(10);

/// What a replica's Lease says of the pod that it ran in. Times are Unix seconds.
#[derive(Clone, Copy, Debug)]
pub struct PodLease<'a> {
    pub id: ReplicaId,
    pub host: &'a str,
    /// On the hub's clock, as a pod's creation is.
    pub created: i64,
    /// On the node's clock, as a container's start is.
    pub renewed: i64,
}

impl PodLease<'_> {
    /// A StatefulSet uses a name again, and a container can be restarted with another image.
    fn accounts_for(&self, pod: &ArgoPod) -> bool {
        pod.has_host_name(self.host)
            && self.created >= pod.created
            && pod.started.is_none_or(|started| self.renewed >= started)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StockVerdict {
    /// The pods to stand aside for.
    pub stock_pods: Vec<String>,
    /// A pod has just started that may be stock's. Until then, or until its Lease appears, start no
    /// work, but give nothing up.
    pub wait_until: Option<Instant>,
    /// The newest Lease of each pod. A pod on a dead node is told from stock's only by that.
    pub needed_leases: Vec<ReplicaId>,
}

pub struct StockWatch {
    host: String,
    has_seen_own_pod: bool,
    /// Those that a replica has run from.
    tiphys_images: BTreeSet<Image>,
    /// Tiphys' image contains Argo CD's, so an install may use it for every component.
    components_run_tiphys_image: bool,
    /// Whether this replica has work that standing aside would make it give up.
    is_serving: bool,
    unaccounted_since: Option<Instant>,
}

impl StockWatch {
    /// `host` is this replica's host name.
    pub fn new(host: &str) -> Self {
        Self {
            host: host.to_owned(),
            has_seen_own_pod: false,
            tiphys_images: BTreeSet::new(),
            components_run_tiphys_image: false,
            is_serving: false,
            unaccounted_since: None,
        }
    }

    /// `leases` are oldest first, with the final ones.
    pub fn judge<'a>(
        &mut self,
        pods: impl Iterator<Item = &'a ArgoPod>,
        leases: &[PodLease<'_>],
        now: Instant,
    ) -> StockVerdict {
        let (mut controllers, components): (Vec<_>, Vec<_>) = pods.partition(|it| it.is_controller);
        let mut verdict = StockVerdict::default();
        controllers.retain(|pod| {
            let lease = leases.iter().rev().find(|lease| lease.accounts_for(pod));
            verdict.needed_leases.extend(lease.map(|lease| lease.id));
            let is_own = !self.has_seen_own_pod && pod.has_host_name(&self.host);
            self.has_seen_own_pod |= is_own;
            if lease.is_some() || is_own {
                self.tiphys_images.insert(pod.image.clone());
            }
            pod.stage != Stage::Ended
        });
        let is_tiphys = |pod: &&ArgoPod| self.tiphys_images.iter().any(|it| it.covers(&pod.image));
        controllers.retain(|pod| !is_tiphys(pod));
        let shares_image = self.components_run_tiphys_image || components.iter().any(is_tiphys);
        self.components_run_tiphys_image = shares_image;

        // Such a pod counts before it starts, so that this replica has stopped by then.
        let runs_argo_cd = |pod: &&ArgoPod| {
            !shares_image && components.iter().any(|it| it.image.name == pod.image.name)
        };
        controllers.retain(|pod| pod.stage == Stage::Running || runs_argo_cd(pod));
        if controllers.is_empty() {
            (self.is_serving, self.unaccounted_since) = (true, None);
            return verdict;
        }
        let deadline = *self.unaccounted_since.get_or_insert(now) + TIME_TO_JOIN;
        self.is_serving &= now < deadline && !controllers.iter().any(runs_argo_cd);
        match self.is_serving {
            true => verdict.wait_until = Some(deadline),
            false => verdict.stock_pods = controllers.iter().map(|it| it.name.clone()).collect(),
        }
        verdict
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const CONTROLLER: &str = "argocd-application-controller";
    /// 100 s after the epoch.
    const CREATED: &str = "1970-01-01T00:01:40Z";

    fn pod_with(name: &str, component: &str, image: &str, status: Value) -> ArgoPod {
        let pod = json!({
            "metadata": {"name": name, "creationTimestamp": CREATED, "labels": {"app.kubernetes.io/name": component}},
            "spec": {"containers": [{"name": component, "image": image}, {"name": "proxy", "image": "mesh"}]},
            "status": status,
        });
        ArgoPod::read(&pod, "mine").unwrap()
    }

    fn pod(name: &str, image: &str, phase: &str) -> ArgoPod {
        pod_with(name, CONTROLLER, image, json!({"phase": phase}))
    }

    fn container(name: &str, image: &str, id: &str, state: Value) -> ArgoPod {
        let containers = [json!({"name": CONTROLLER, "imageID": id, "state": state})];
        pod_with(
            name,
            CONTROLLER,
            image,
            json!({"phase": "Running", "containerStatuses": containers}),
        )
    }

    fn server(image: &str) -> ArgoPod {
        pod_with(
            "server",
            "argocd-repo-server",
            image,
            json!({"phase": "Running"}),
        )
    }

    fn lease(host: &str, created: i64) -> PodLease<'_> {
        PodLease {
            id: ReplicaId(created as u64),
            host,
            created,
            renewed: created + 10,
        }
    }

    /// Replica `c-0`, of the image `argocd:1`, has been serving.
    struct Replica(StockWatch, Instant);

    impl Replica {
        fn new() -> Self {
            let mut replica = Self(StockWatch::new("c-0"), Instant::now());
            assert_eq!(replica.at(0, &[], &[]), "serves");
            replica
        }

        fn at(&mut self, second: u64, others: &[ArgoPod], leases: &[PodLease<'_>]) -> String {
            let own = container("c-0", "argocd:1", "sha256:1", json!({"running": {}}));
            let now = self.1 + Duration::from_secs(second);
            let verdict = self.0.judge(others.iter().chain([&own]), leases, now);
            match (verdict.wait_until, verdict.stock_pods.join(" ")) {
                (Some(_), _) => "waits".into(),
                (None, pods) if pods.is_empty() => "serves".into(),
                (None, pods) => format!("aside for {pods}"),
            }
        }
    }

    #[test]
    fn an_upgrade_waits_only_from_the_start_of_a_pod_until_its_lease() {
        let (mut replica, running) = (Replica::new(), [pod("c-1", "argocd:2", "Running")]);
        assert_eq!(
            replica.at(60, &[pod("c-1", "argocd:2", "Pending")], &[]),
            "serves"
        );
        assert_eq!(replica.at(61, &running, &[]), "waits");
        assert_eq!(replica.at(62, &running, &[lease("c-1", 101)]), "serves");
        // The image is known from then on.
        assert_eq!(
            replica.at(99, &[pod("c-2", "argocd:2", "Running")], &[]),
            "serves"
        );
    }

    #[test]
    fn a_running_pod_without_a_lease_is_stock_whatever_its_image_is_called() {
        let (mut replica, stock) = (Replica::new(), [pod("c-1", "tiphys/argocd", "Running")]);
        assert_eq!(replica.at(1, &stock, &[]), "waits");
        assert_eq!(replica.at(11, &stock, &[]), "aside for c-1");
        assert_eq!(
            replica.at(12, &[pod("c-1", "tiphys/argocd", "Failed")], &[]),
            "serves"
        );

        let mut starting = Replica(StockWatch::new("c-0"), Instant::now());
        assert_eq!(starting.at(0, &stock, &[]), "aside for c-1");
    }

    #[test]
    fn a_pod_with_the_other_components_image_counts_before_it_starts() {
        let pods = || [server("argocd:v3"), pod("c-1", "argocd:v3", "Pending")];
        assert_eq!(Replica::new().at(1, &pods(), &[]), "aside for c-1");

        let mut sharing = Replica::new();
        assert_eq!(sharing.at(1, &[server("argocd:1")], &[]), "serves");
        assert_eq!(sharing.at(2, &pods(), &[]), "serves");
    }

    #[test]
    fn a_lease_does_not_account_for_a_later_pod_container_or_push_of_a_tag() {
        let started = || json!({"running": {"startedAt": "1970-01-01T00:10:00Z"}});
        for (pod, created) in [
            (pod("c-1", "argocd:v3", "Running"), 99),
            (container("c-1", "argocd:v3", "", started()), 101),
            (container("c-1", "argocd:1", "sha256:2", started()), 99),
        ] {
            assert_eq!(
                Replica::new().at(1, &[pod], &[lease("c-1", created)]),
                "waits"
            );
        }
    }

    #[test]
    fn a_build_that_cannot_start_stops_nothing() {
        let crashing = container("c-1", "argocd:2", "sha256:2", json!({"waiting": {}}));
        assert_eq!(Replica::new().at(1, &[crashing], &[]), "serves");
    }

    #[test]
    fn the_newest_lease_of_each_pod_is_kept() {
        let leases = [lease("c-1", 101), lease("gone", 102), lease("c-1", 103)];
        let pods = [pod("c-1", "argocd:0", "Running")];
        let verdict = StockWatch::new("c-0").judge(pods.iter(), &leases, Instant::now());
        assert_eq!(
            (verdict.stock_pods.len(), verdict.needed_leases),
            (0, vec![ReplicaId(103)])
        );
    }
}
