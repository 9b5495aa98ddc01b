//! What a simulation starts from, and what can go wrong in it.

use std::time::Duration;

use tiphys_ownership::placement::Method;
use tiphys_reconcile::Config;

pub const NAMESPACE: &str = "argocd";

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub seed: u64,
    pub replicas: usize,
    pub clusters: usize,
    pub config: Config,
    pub method: Method,
    /// Of each replica to each cluster, for reads and for writes.
    pub requests_a_second: f64,
    /// The time-out of one render.
    pub render_timeout: Duration,
    /// How long a cache that is ready takes to list what Applications use, as with many namespaces.
    pub listing_time: Duration,
    /// How long a Deployment takes to roll out, and a Job to run.
    pub workload_time: Duration,
    /// How long a deleted object with a finalizer of its own takes to go.
    pub finalizer_time: Duration,
    /// How long a request for a refresh or a termination may wait while nothing is at fault.
    pub answer_within: Duration,
    pub bug: Option<Bug>,
    pub is_traced: bool,
}

/// The shipped defaults, on three replicas and one cluster.
impl Default for Setup {
    fn default() -> Self {
        Self {
            seed: 0,
            replicas: 3,
            clusters: 1,
            config: Config::new(NAMESPACE),
            method: Method::Balanced,
            requests_a_second: 50.0,
            render_timeout: seconds(60),
            listing_time: Duration::ZERO,
            workload_time: seconds(3),
            finalizer_time: seconds(10),
            answer_within: seconds(20),
            bug: None,
            is_traced: std::env::var_os("TIPHYS_TRACE").is_some(),
        }
    }
}

impl Setup {
    /// Has even one Application count as a large fleet, so that Leases vouch for its checks.
    pub fn make_large(&mut self) {
        self.config.most_writes_at_rest = 0.001;
    }

    pub fn is_large(&self) -> bool {
        self.config.most_writes_at_rest < 1.0
    }
}

/// Something that is wrong for a while. A number is that of a replica, or of a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    /// Nothing passes between the replica and the hub.
    CutOff(usize),
    HubDown,
    /// Each request to the hub takes up to three seconds.
    HubSlow,
    /// Each write to the hub takes 4.5 s, and reads are quick.
    SlowWrites,
    /// Writes to Leases get 403.
    LeasesForbidden,
    ClusterDown(usize),
    /// The cluster carries out some writes without answering.
    RepliesLost(usize),
    /// The cluster carries out every create without answering.
    CreatesUnanswered(usize),
    /// The cluster's watches stay open and tell nothing.
    WatchesSilent(usize),
    /// An API group of the cluster has no backend.
    ApiDown(usize),
    RepoServerDown,
    /// The replica's renders hang, past their deadline.
    Wedged(usize),
}

/// A mistake that the fakes make on the controller's behalf, to show that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// A forced replace waits inside its request for the old object to go.
    ReplaceWaitsInside,
    /// A render of any commit but the first leaves an object out.
    RenderLosesAnObject,
    /// A render leaves the hooks out.
    RenderLosesHooks,
    /// Reads do not show which run created an object.
    StampsAreLost,
    /// The mark on an unchecked Application is never written.
    MarksAreLost,
    /// The repo-server never resolves a branch a second time.
    BranchNeverMoves,
    /// The watch of the Secrets ends after its list.
    WatchEnds,
}
