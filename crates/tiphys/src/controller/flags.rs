//! The flags of `argocd-application-controller`, and the few that Tiphys adds.
//!
//! [`Env::adapt`](super::Env::adapt) changes how `env` and switches behave here.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};

use super::ignored::Ignored;
use crate::kubectl::{KubeFlags, duration};
use crate::logging::{LogFormat, LogLevel};

#[derive(Args, Debug)]
#[command(after_long_help = "\
Examples:
  # Beside a repo-server and Redis that are forwarded to this machine
  tiphys controller -n argocd --repo-server localhost:8081 --redis localhost:6379

  # Keep the shard numbers of an existing install
  ARGOCD_CONTROLLER_REPLICAS=3 tiphys controller --sharding-method round-robin")]
pub struct Flags {
    #[command(flatten)]
    pub work: Work,
    #[command(flatten)]
    pub sharding: Sharding,
    #[command(flatten)]
    pub repo_server: RepoServer,
    #[command(flatten)]
    pub hydrator: Hydrator,
    #[command(flatten)]
    pub redis: Redis,
    #[command(flatten)]
    pub observability: Observability,
    #[command(flatten)]
    pub kube: KubeFlags,
    #[command(flatten)]
    pub(super) ignored: Ignored,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Refresh and sync")]
pub struct Work {
    /// Compare each Application with Git this often; 0 for never
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    #[arg(env = "ARGOCD_RECONCILIATION_TIMEOUT")]
    pub app_resync: u32,
    /// Add up to this much to that period
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    #[arg(env = "ARGOCD_RECONCILIATION_JITTER")]
    pub app_resync_jitter: u32,
    /// Bypass the repo-server's cache this often; 0 for never
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    #[arg(env = "ARGOCD_HARD_RECONCILIATION_TIMEOUT")]
    pub app_hard_resync: u32,
    /// Keep the last verdict this long while rendering fails
    #[arg(long, value_name = "SECONDS", default_value_t = 180)]
    #[arg(env = "ARGOCD_REPO_ERROR_GRACE_PERIOD_SECONDS")]
    pub repo_error_grace_period_seconds: u32,
    /// Further namespaces whose Applications are served, as globs or /regex/
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(env = "ARGOCD_APPLICATION_NAMESPACES")]
    pub application_namespaces: Vec<String>,
    /// A fixed wait between attempts to self-heal
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    #[arg(env = "ARGOCD_APPLICATION_CONTROLLER_SELF_HEAL_TIMEOUT_SECONDS")]
    pub self_heal_timeout_seconds: u32,
    /// The first of the growing waits between attempts to self-heal; 0 for the fixed wait
    #[arg(long, value_name = "SECONDS", default_value_t = 2)]
    #[arg(env = "ARGOCD_APPLICATION_CONTROLLER_SELF_HEAL_BACKOFF_TIMEOUT_SECONDS")]
    pub self_heal_backoff_timeout_seconds: u32,
    /// What each of those waits is multiplied by
    #[arg(long, value_name = "N", default_value_t = 3)]
    #[arg(env = "ARGOCD_APPLICATION_CONTROLLER_SELF_HEAL_BACKOFF_FACTOR")]
    pub self_heal_backoff_factor: u32,
    /// The longest of those waits
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    #[arg(env = "ARGOCD_APPLICATION_CONTROLLER_SELF_HEAL_BACKOFF_CAP_SECONDS")]
    pub self_heal_backoff_cap_seconds: u32,
    /// Terminate a sync that takes longer; 0 for never
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    #[arg(env = "ARGOCD_APPLICATION_CONTROLLER_SYNC_TIMEOUT")]
    pub sync_timeout: u32,
    /// The share of an Application's objects that an automated sync may prune; 100 for all
    #[arg(
        long,
        value_name = "PERCENT",
        default_value_t,
        env = "TIPHYS_PRUNE_LIMIT"
    )]
    pub prune_limit: tiphys_reconcile::prune::PruneLimit,
    /// Store each resource's health in the Application
    #[arg(long, env = "ARGOCD_APPLICATION_CONTROLLER_PERSIST_RESOURCE_HEALTH")]
    pub persist_resource_health: bool,
    /// Compare by a dry run on the destination
    #[arg(long, env = "ARGOCD_APPLICATION_CONTROLLER_SERVER_SIDE_DIFF")]
    pub server_side_diff_enabled: bool,
    /// The longest run of one jq expression; 0 for one second
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "0")]
    #[arg(env = "ARGOCD_IGNORE_NORMALIZER_JQ_TIMEOUT")]
    pub ignore_normalizer_jq_execution_timeout_seconds: Duration,
    /// Applications refreshed at once
    #[arg(long, value_name = "N", default_value_t = 20)]
    #[arg(env = "ARGOCD_APPLICATION_CONTROLLER_STATUS_PROCESSORS")]
    pub status_processors: u32,
    /// Syncs advanced at once
    #[arg(long, value_name = "N", default_value_t = 10)]
    #[arg(env = "ARGOCD_APPLICATION_CONTROLLER_OPERATION_PROCESSORS")]
    pub operation_processors: u32,
    /// Reads, lists and writes in flight to one cluster, each; below 1 for no limit
    #[arg(
        long,
        value_name = "N",
        default_value_t = 20,
        allow_negative_numbers = true
    )]
    #[arg(env = "ARGOCD_APPLICATION_CONTROLLER_KUBECTL_PARALLELISM_LIMIT")]
    pub kubectl_parallelism_limit: i32,
    /// Read health scripts from this folder, instead of from the argocd binary on PATH
    #[arg(long, value_name = "DIR", env = "TIPHYS_HEALTH_SCRIPTS")]
    pub health_scripts: Option<PathBuf>,
    /// Argo CD's version, in place of what the repo-server says
    #[arg(long, value_name = "VERSION", env = "TIPHYS_ARGOCD_VERSION")]
    pub argocd_version: Option<tiphys_argocd::Version>,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Sharding")]
pub struct Sharding {
    /// balanced (the default), legacy, round-robin or consistent-hashing
    #[arg(long, value_name = "METHOD")]
    #[arg(env = "ARGOCD_CONTROLLER_SHARDING_ALGORITHM")]
    pub sharding_method: Option<String>,
    /// Take the lowest free shard number, and the replica count from the Deployment
    #[arg(long, env = "ARGOCD_ENABLE_DYNAMIC_CLUSTER_DISTRIBUTION")]
    pub dynamic_cluster_distribution_enabled: bool,
    /// Serve only the clusters handed over with `tiphys adopt`
    #[arg(long, env = "TIPHYS_ADOPTED_ONLY")]
    pub adopted_only: bool,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Repo-server")]
pub struct RepoServer {
    /// Its address
    #[arg(
        long,
        value_name = "HOST:PORT",
        default_value = "argocd-repo-server:8081"
    )]
    #[arg(env = "ARGOCD_APPLICATION_CONTROLLER_REPO_SERVER")]
    pub repo_server: String,
    /// The longest wait for one attempt at a call; 0 for no limit
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    #[arg(env = "ARGOCD_APPLICATION_CONTROLLER_REPO_SERVER_TIMEOUT_SECONDS")]
    pub repo_server_timeout_seconds: u32,
    /// Connect without TLS
    #[arg(long, env = "ARGOCD_APPLICATION_CONTROLLER_REPO_SERVER_PLAINTEXT")]
    pub repo_server_plaintext: bool,
    /// Check its certificate against the mounted tls.crt and ca.crt
    #[arg(long, env = "ARGOCD_APPLICATION_CONTROLLER_REPO_SERVER_STRICT_TLS")]
    pub repo_server_strict_tls: bool,
    /// Check its certificate against this authority instead
    #[arg(long, value_name = "FILE")]
    #[arg(env = "ARGOCD_APPLICATION_CONTROLLER_REPO_SERVER_CA_CERT_PATH")]
    pub repo_server_ca_cert_path: Option<String>,
    /// A TLS client certificate, which is presented whenever the file exists
    #[arg(
        long,
        value_name = "FILE",
        default_value = "/app/config/reposerver/mtls/client.crt"
    )]
    #[arg(env = "ARGOCD_APPLICATION_CONTROLLER_REPO_SERVER_CLIENT_CERT_PATH")]
    pub repo_server_client_cert_path: String,
    /// The key of the client certificate
    #[arg(
        long,
        value_name = "FILE",
        default_value = "/app/config/reposerver/mtls/client.key"
    )]
    #[arg(env = "ARGOCD_APPLICATION_CONTROLLER_REPO_SERVER_CLIENT_CERT_KEY_PATH")]
    pub repo_server_client_cert_key_path: String,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Source hydrator")]
pub struct Hydrator {
    /// Push the manifests of Applications that have a sourceHydrator
    #[arg(long, env = "ARGOCD_HYDRATOR_ENABLED")]
    pub hydrator_enabled: bool,
    /// The commit-server's address
    #[arg(
        long,
        value_name = "HOST:PORT",
        default_value = "argocd-commit-server:8086"
    )]
    #[arg(env = "ARGOCD_APPLICATION_CONTROLLER_COMMIT_SERVER")]
    pub commit_server: String,
    /// The longest wait for one commit, up to 600
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=600))]
    #[arg(env = "TIPHYS_COMMIT_SERVER_TIMEOUT_SECONDS")]
    pub commit_server_timeout_seconds: u32,
    /// Branches hydrated at once
    #[arg(
        long,
        value_name = "N",
        default_value_t = 5,
        allow_negative_numbers = true
    )]
    #[arg(env = "ARGOCD_APPLICATION_CONTROLLER_HYDRATION_PROCESSORS")]
    pub hydration_processors: i32,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Redis")]
pub struct Redis {
    /// Its address
    #[arg(long, value_name = "HOST:PORT", default_value = "argocd-redis:6379")]
    #[arg(env = "REDIS_SERVER")]
    pub redis: String,
    /// The database
    #[arg(long, value_name = "N", default_value_t = 0, env = "REDISDB")]
    pub redisdb: u32,
    /// How values are stored; it must match argocd-server's setting
    #[arg(
        long,
        value_name = "MODE",
        default_value = "gzip",
        env = "REDIS_COMPRESSION"
    )]
    pub redis_compress: Compression,
    /// A Sentinel to ask for the address instead; may be repeated
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    #[arg(env = "REDIS_SENTINEL_HOSTS")]
    pub sentinel: Vec<String>,
    /// The name of the master that the Sentinels watch
    #[arg(long, value_name = "NAME", default_value = "master")]
    #[arg(env = "REDIS_SENTINEL_MASTER")]
    pub sentinelmaster: String,
    /// Connect with TLS
    #[arg(long)]
    pub redis_use_tls: bool,
    /// The certificate of the authority to trust, instead of the system's
    #[arg(long, value_name = "FILE")]
    pub redis_ca_certificate: Option<String>,
    /// A TLS client certificate
    #[arg(long, value_name = "FILE")]
    pub redis_client_certificate: Option<String>,
    /// The key of the client certificate
    #[arg(long, value_name = "FILE")]
    pub redis_client_key: Option<String>,
    /// Do not check its certificate
    #[arg(long)]
    pub redis_insecure_skip_tls_verify: bool,
    /// How long it keeps an Application's tree and diffs
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "1h")]
    #[arg(env = "ARGOCD_APP_STATE_CACHE_EXPIRATION")]
    pub app_state_cache_expiration: Duration,
    /// The same, when that is 0
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "24h")]
    #[arg(env = "ARGOCD_DEFAULT_CACHE_EXPIRATION")]
    pub default_cache_expiration: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Compression {
    Gzip,
    None,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Logs, metrics and Events")]
pub struct Observability {
    /// The shape of log lines
    #[arg(
        long,
        value_name = "FORMAT",
        default_value = "json",
        ignore_case = true
    )]
    #[arg(env = "ARGOCD_APPLICATION_CONTROLLER_LOGFORMAT")]
    pub logformat: LogFormat,
    /// The least that is logged
    #[arg(long, value_name = "LEVEL", default_value = "info", ignore_case = true)]
    #[arg(env = "ARGOCD_APPLICATION_CONTROLLER_LOGLEVEL")]
    pub loglevel: LogLevel,
    /// The address on which /healthz, /metrics and the status page are served
    #[arg(
        long,
        value_name = "IP",
        default_value = "0.0.0.0",
        env = "TIPHYS_METRICS_ADDRESS"
    )]
    pub metrics_address: IpAddr,
    /// Their port
    #[arg(long, value_name = "PORT", default_value_t = 8082)]
    pub metrics_port: u16,
    /// Do not serve the status page at /
    #[arg(long, env = "TIPHYS_NO_STATUS_PAGE")]
    pub no_status_page: bool,
    /// Show errors and the names of objects on the status page, which has no login
    #[arg(long, env = "TIPHYS_STATUS_PAGE_DETAILS")]
    pub status_page_details: bool,
    /// Application labels to export in argocd_app_labels
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(env = "ARGOCD_APPLICATION_CONTROLLER_METRICS_APPLICATION_LABELS")]
    pub metrics_application_labels: Vec<String>,
    /// Condition types to export in argocd_app_condition
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(env = "ARGOCD_APPLICATION_CONTROLLER_METRICS_APPLICATION_CONDITIONS")]
    pub metrics_application_conditions: Vec<String>,
    /// Cluster labels to export in argocd_cluster_labels
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(env = "ARGOCD_APPLICATION_CONTROLLER_METRICS_CLUSTER_LABELS")]
    pub metrics_cluster_labels: Vec<String>,
    /// Reset counters this often; 0 for never
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "0")]
    #[arg(env = "ARGOCD_APPLICATION_CONTROLLER_METRICS_CACHE_EXPIRATION")]
    pub metrics_cache_expiration: Duration,
    /// The Events to record about Applications: all, none, or their reasons
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "all"
    )]
    #[arg(env = "ARGOCD_ENABLE_K8S_EVENT")]
    pub enable_k8s_event: Vec<String>,
    /// An OpenTelemetry collector to send traces to, over gRPC
    #[arg(
        long,
        value_name = "HOST:PORT",
        env = "ARGOCD_APPLICATION_CONTROLLER_OTLP_ADDRESS"
    )]
    pub otlp_address: Option<String>,
    /// Connect to the collector without TLS
    #[arg(
        long,
        default_value = "true",
        env = "ARGOCD_APPLICATION_CONTROLLER_OTLP_INSECURE"
    )]
    pub otlp_insecure: bool,
    /// Headers for the collector, as KEY=VALUE
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        hide_default_value = true
    )]
    #[arg(env = "ARGOCD_APPLICATION_CONTROLLER_OTLP_HEADERS")]
    pub otlp_headers: Vec<secrecy::SecretString>,
    /// Attributes of every trace, as KEY:VALUE
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(env = "ARGOCD_APPLICATION_CONTROLLER_OTLP_ATTRS")]
    pub otlp_attrs: Vec<String>,
    /// The share of traces that is sent, from 0 to 1
    #[arg(long, value_name = "RATIO", value_parser = ratio, default_value = "1")]
    #[arg(env = "ARGOCD_APPLICATION_CONTROLLER_OTLP_SAMPLE_RATIO")]
    pub otlp_sample_ratio: f64,
}

fn ratio(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|it| (0.0..=1.0).contains(it));
    number.ok_or("expected a number from 0 to 1")
}
