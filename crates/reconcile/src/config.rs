//! What the operator chooses at start-up. Everything in `argocd-cm` is followed live instead.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use tiphys_sync::SelfHeal;

/// The controller's settings, already parsed. The defaults are stock's.
#[derive(Clone, Debug)]
pub struct Config {
    /// The namespace that holds Argo CD's settings, Secrets and AppProjects.
    pub namespace: String,
    /// Further namespaces whose Applications are served, as globs or `/regex/`.
    pub application_namespaces: Vec<String>,
    /// Serve only the clusters that were handed over with `tiphys adopt`.
    pub adopted_only: bool,
    /// The name of the controller's StatefulSet or Deployment.
    pub workload_name: String,
    pub resync: Resync,
    /// A fleet is large if storing each resync would take more writes than this in a second. It has
    /// no flag: only the simulator changes it.
    pub most_writes_at_rest: f64,
    /// How long a failing repo-server leaves the last verdict standing.
    pub repo_error_grace: Duration,
    pub self_heal: SelfHeal,
    pub prune_limit: PruneLimit,
    pub sync_timeout: Option<Duration>,
    pub sync_wave_delay: Duration,
    pub persist_resource_health: bool,
    pub server_side_diff: bool,
    pub jq_timeout: Duration,
    /// Whether projects' `signatureKeys` are enforced.
    pub gpg_enabled: bool,
    /// A folder of health scripts. Without one they are read from the `argocd` binary on PATH.
    pub health_scripts: Option<PathBuf>,
    pub events: EventFilter,
    /// Applications refreshed at once.
    pub status_processors: usize,
    /// Syncs and deletions that take a step at once.
    pub operation_processors: usize,
    pub hydrator_enabled: bool,
    /// Branches hydrated at once.
    pub hydration_processors: usize,
    /// How often each cluster's connection state and counts are written to Redis.
    pub cluster_info_period: Duration,
    /// The most items in one part of a resource tree in Redis. Zero leaves trees whole.
    pub tree_part_size: usize,
}

impl Config {
    pub fn new(namespace: impl Into<String>) -> Self {
        Self {
            namespace: namespace.into(),
            application_namespaces: Vec::new(),
            adopted_only: false,
            workload_name: "argocd-application-controller".into(),
            resync: Resync::default(),
            most_writes_at_rest: 20.0,
            repo_error_grace: Duration::from_secs(180),
            self_heal: SelfHeal::default(),
            prune_limit: PruneLimit::default(),
            sync_timeout: None,
            sync_wave_delay: Duration::from_secs(2),
            persist_resource_health: false,
            server_side_diff: false,
            jq_timeout: Duration::from_secs(1),
            gpg_enabled: true,
            health_scripts: None,
            events: EventFilter::All,
            status_processors: 20,
            operation_processors: 10,
            hydrator_enabled: false,
            hydration_processors: 5,
            cluster_info_period: Duration::from_secs(10),
            tree_part_size: 0,
        }
    }
}

/// When an Application is compared with Git although nothing asked for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resync {
    /// `None` means never.
    pub period: Option<Duration>,
    /// The most that is added to the period, to spread the work.
    pub jitter: Duration,
    /// The period of comparisons that bypass the repo-server's cache.
    pub hard_period: Option<Duration>,
}

impl Resync {
    /// How long an Application may go unchecked: three periods. `None` if resyncs are off.
    pub fn stale_after(self) -> Option<Duration> {
        Some(self.period?.saturating_add(self.jitter).saturating_mul(3))
    }
}

impl Default for Resync {
    fn default() -> Self {
        Self {
            period: Some(Duration::from_secs(120)),
            jitter: Duration::from_secs(60),
            hard_period: None,
        }
    }
}

/// Which Kubernetes Events about Applications are recorded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EventFilter {
    All,
    /// Only these reasons, which may be none.
    Only(Vec<String>),
}

impl EventFilter {
    pub fn admits(&self, reason: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(reasons) => reasons.iter().any(|enabled| enabled == reason),
        }
    }
}

/// The percentage of its objects that an Application may lose to an automated sync.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PruneLimit(pub(crate) u8);

impl Default for PruneLimit {
    fn default() -> Self {
        Self(50)
    }
}

impl FromStr for PruneLimit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
        (number.filter(|it| *it <= 100).map(Self)).ok_or("expected a percentage from 0 to 100")
    }
}

impl fmt::Display for PruneLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.0)
    }
}
