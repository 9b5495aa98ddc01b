//! Turns the flags, and the variables that have no flag, into the settings of each part.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use secrecy::ExposeSecret;
use tiphys_client::Limits;
use tiphys_controller::MetricsOptions;
use tiphys_ownership::placement::Method;
use tiphys_reconcile::{Config, EventFilter, Resync};
use tiphys_services::{
    CommitServerConfig, Compression, Login, RedisConfig, RepoServerConfig, Sentinel, Tls,
    TracesConfig, Trust,
};
use tiphys_sync::SelfHeal;

use super::{Env, Flags, flags};

/// Where stock's setting has no upper bound, or means "no limit".
const MOST_AT_ONCE: usize = 10_000;

impl Flags {
    pub fn config(&self, env: &Env, namespace: &str) -> anyhow::Result<Config> {
        let work = &self.work;
        let default = Config::new(namespace);
        let jq_timeout = Some(work.ignore_normalizer_jq_execution_timeout_seconds);
        Ok(Config {
            application_namespaces: self.application_namespaces(),
            adopted_only: self.sharding.adopted_only,
            workload_name: workload_name(env),
            resync: self.resync(),
            repo_error_grace: seconds(work.repo_error_grace_period_seconds),
            self_heal: self.self_heal(),
            prune_limit: work.prune_limit,
            sync_timeout: unless_zero(work.sync_timeout),
            sync_wave_delay: (env.number("ARGOCD_SYNC_WAVE_DELAY", ..))
                .map_or(default.sync_wave_delay, seconds),
            persist_resource_health: work.persist_resource_health,
            server_side_diff: work.server_side_diff_enabled,
            jq_timeout: jq_timeout
                .filter(|it| !it.is_zero())
                .unwrap_or(default.jq_timeout),
            // Stock reads this one by itself, and takes everything else for true.
            gpg_enabled: !env.text("ARGOCD_GPG_ENABLED").is_some_and(|text| {
                ["false", "no"]
                    .iter()
                    .any(|off| text.eq_ignore_ascii_case(off))
            }),
            health_scripts: work.health_scripts.clone(),
            events: event_filter(&self.observability.enable_k8s_event),
            status_processors: at_once(work.status_processors),
            operation_processors: at_once(work.operation_processors),
            hydrator_enabled: self.hydrator.hydrator_enabled,
            hydration_processors: at_once(
                self.hydrator.hydration_processors.try_into().unwrap_or(0),
            ),
            cluster_info_period: (env.duration("ARGO_CD_UPDATE_CLUSTER_INFO_TIMEOUT"))
                .filter(|period| (seconds(10)..=seconds(60)).contains(period))
                .unwrap_or(default.cluster_info_period),
            tree_part_size: env
                .number("ARGOCD_APPLICATION_TREE_SHARD_SIZE", ..=1000)
                .unwrap_or(0),
            ..default
        })
    }

    pub fn self_heal(&self) -> SelfHeal {
        let work = &self.work;
        match unless_zero(work.self_heal_backoff_timeout_seconds) {
            Some(first) => SelfHeal::Backoff {
                first,
                factor: work.self_heal_backoff_factor,
                cap: seconds(work.self_heal_backoff_cap_seconds),
            },
            None => SelfHeal::Fixed(seconds(work.self_heal_timeout_seconds)),
        }
    }

    pub fn resync(&self) -> Resync {
        Resync {
            period: unless_zero(self.work.app_resync),
            jitter: seconds(self.work.app_resync_jitter),
            hard_period: unless_zero(self.work.app_hard_resync),
        }
    }

    /// Reads the settings as a start would, but no file. Returns what is [disregarded](Self::disregarded).
    pub fn check(&self, env: &Env, namespace: &str) -> anyhow::Result<Vec<String>> {
        self.config(env, namespace)?;
        self.fleet(env)?;
        self.limits(env);
        self.repo_server(env)?;
        if self.redis.redis_use_tls {
            redis_tls(&self.redis)?;
        }
        Ok(self.disregarded(env))
    }

    /// `None` if none is set, which means `legacy` to stock and `balanced` to Tiphys.
    pub fn method(&self) -> Option<Method> {
        let name = self.sharding.sharding_method.as_ref()?;
        Some(name.parse().unwrap_or_else(|error| {
            tracing::warn!("{error}; using legacy, as stock does");
            Method::Legacy
        }))
    }

    pub fn application_namespaces(&self) -> Vec<String> {
        listed(&self.work.application_namespaces)
    }

    pub fn fleet(&self, env: &Env) -> anyhow::Result<tiphys_fleet::Config> {
        let host = match env.text("HOSTNAME") {
            Some(name) => name.to_owned(),
            None => {
                let name = nix::unistd::gethostname().context("cannot read the host name")?;
                name.to_string_lossy().into_owned()
            }
        };
        let shard: Option<i32> = env.number("ARGOCD_CONTROLLER_SHARD", ..);
        Ok(tiphys_fleet::Config {
            host,
            method: self.method().unwrap_or(Method::Balanced),
            shard: shard.and_then(|shard| shard.try_into().ok()),
            replicas: env.replicas(),
            dynamic: self
                .sharding
                .dynamic_cluster_distribution_enabled
                .then(|| workload_name(env)),
        })
    }

    /// The bounds on a connection to the hub or to a destination.
    pub fn limits(&self, env: &Env) -> Limits {
        let default = Limits::default();
        let qps = env
            .number("ARGOCD_K8S_CLIENT_QPS", 0.0..1e9)
            .unwrap_or(default.qps);
        Limits {
            qps,
            burst: env
                .number("ARGOCD_K8S_CLIENT_BURST", 1..)
                .unwrap_or((2.0 * qps).ceil() as u32),
            concurrency: match u32::try_from(self.work.kubectl_parallelism_limit) {
                Ok(0) | Err(_) => MOST_AT_ONCE,
                Ok(limit) => at_once(limit),
            },
            page_size: (env.number("ARGOCD_CLUSTER_CACHE_LIST_PAGE_SIZE", 1..))
                .unwrap_or(default.page_size),
            ..default
        }
    }

    pub fn metrics(&self) -> MetricsOptions {
        let flags = &self.observability;
        MetricsOptions {
            application_labels: listed(&flags.metrics_application_labels),
            application_conditions: listed(&flags.metrics_application_conditions),
            cluster_labels: listed(&flags.metrics_cluster_labels),
            reset_period: Some(flags.metrics_cache_expiration).filter(|it| !it.is_zero()),
        }
    }

    /// A header or attribute without its separator is skipped, as in stock.
    pub fn traces(&self) -> Option<TracesConfig> {
        let flags = &self.observability;
        let headers = flags
            .otlp_headers
            .iter()
            .filter_map(|it| it.expose_secret().split_once('='));
        let mut attributes = BTreeMap::from([("service.name", "argocd-controller")]);
        attributes.extend(flags.otlp_attrs.iter().filter_map(|it| it.split_once(':')));
        Some(TracesConfig {
            address: flags.otlp_address.clone().filter(|it| !it.is_empty())?,
            tls: (!flags.otlp_insecure).then_some(Tls {
                trust: Trust::System,
                identity: None,
            }),
            sample_ratio: flags.otlp_sample_ratio,
            headers: headers
                .map(|(name, value)| (name.trim().into(), value.trim().into()))
                .collect(),
            attributes: attributes
                .into_iter()
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        })
    }

    pub fn repo_server(&self, env: &Env) -> anyhow::Result<RepoServerConfig> {
        let flags = &self.repo_server;
        let folder = Path::new(env.text("ARGOCD_APP_CONF_PATH").unwrap_or("/app/config"));
        let authority = flags
            .repo_server_ca_cert_path
            .as_ref()
            .filter(|it| !it.is_empty());
        Ok(RepoServerConfig {
            address: flags.repo_server.clone(),
            tls: match authority {
                _ if flags.repo_server_plaintext => None,
                Some(file) => Some(Tls {
                    trust: Trust::Files(vec![file.into()]),
                    identity: None,
                }),
                None if flags.repo_server_strict_tls => Some(Tls::strict(folder)),
                None => Some(Tls::unverified()),
            },
            client_certificate: match (
                &*flags.repo_server_client_cert_path,
                &*flags.repo_server_client_cert_key_path,
            ) {
                ("", "") => None,
                ("", _) | (_, "") => bail!(
                    "--repo-server-client-cert-path and --repo-server-client-cert-key-path must both be set, or both be empty"
                ),
                (certificate, key) => Some((certificate.into(), key.into())),
            },
            assumed_version: self.work.argocd_version,
            timeout: seconds(flags.repo_server_timeout_seconds),
            max_message_bytes: max_message_bytes(env),
            concurrency: at_once(self.work.status_processors)
                + at_once(self.work.operation_processors),
        })
    }

    pub fn commit_server(&self, env: &Env) -> CommitServerConfig {
        CommitServerConfig {
            address: self.hydrator.commit_server.clone(),
            timeout: seconds(self.hydrator.commit_server_timeout_seconds),
            max_message_bytes: max_message_bytes(env),
        }
    }

    pub fn redis(&self, env: &Env) -> anyhow::Result<RedisConfig> {
        let flags = &self.redis;
        let (login, sentinel_login) = Login::load(|name| env.text(name).map(str::to_owned))?;
        let addresses = listed(&flags.sentinel);
        Ok(RedisConfig {
            address: match flags.redis.as_str() {
                "" => RedisConfig::default().address,
                address => address.to_owned(),
            },
            sentinel: (!addresses.is_empty()).then(|| Sentinel {
                addresses,
                master: flags.sentinelmaster.clone(),
                login: sentinel_login,
            }),
            database: flags.redisdb,
            key_prefix: env
                .text("ARGOCD_REDIS_KEY_PREFIX")
                .unwrap_or_default()
                .to_owned(),
            login,
            tls: flags.redis_use_tls.then(|| redis_tls(flags)).transpose()?,
            compression: match flags.redis_compress {
                flags::Compression::Gzip => Compression::Gzip,
                flags::Compression::None => Compression::None,
            },
            expiration: match flags.app_state_cache_expiration {
                Duration::ZERO => flags.default_cache_expiration,
                expiration => expiration,
            },
        })
    }
}

fn max_message_bytes(env: &Env) -> usize {
    let mebibytes = env.number("ARGOCD_GRPC_MAX_SIZE_MB", 1..4096_usize);
    mebibytes.map_or(RepoServerConfig::default().max_message_bytes, |it| it << 20)
}

fn redis_tls(flags: &flags::Redis) -> anyhow::Result<Tls> {
    let file = |flag: &Option<String>| flag.as_ref().filter(|it| !it.is_empty()).map(PathBuf::from);
    Ok(Tls {
        trust: match file(&flags.redis_ca_certificate) {
            _ if flags.redis_insecure_skip_tls_verify => Trust::Anyone,
            Some(authority) => Trust::Files(vec![authority]),
            None => Trust::System,
        },
        identity: match (
            file(&flags.redis_client_certificate),
            file(&flags.redis_client_key),
        ) {
            (Some(_), None) => bail!("--redis-client-certificate needs --redis-client-key"),
            (certificate, key) => certificate.zip(key),
        },
    })
}

fn workload_name(env: &Env) -> String {
    env.text("ARGOCD_APPLICATION_CONTROLLER_NAME")
        .unwrap_or(crate::STOCK_NAME)
        .to_owned()
}

/// The first of `all` and `none` decides, wherever it stands in the list.
fn event_filter(reasons: &[String]) -> EventFilter {
    match reasons
        .iter()
        .map(String::as_str)
        .find(|&it| it == "all" || it == "none")
    {
        Some("all") => EventFilter::All,
        Some(_) => EventFilter::Only(Vec::new()),
        None => EventFilter::Only(listed(reasons)),
    }
}

/// `--flag=` gives an empty list, not a list of one empty entry.
fn listed(entries: &[String]) -> Vec<String> {
    entries
        .iter()
        .map(|it| it.trim().to_owned())
        .filter(|it| !it.is_empty())
        .collect()
}

fn at_once(setting: u32) -> usize {
    (setting as usize).clamp(1, MOST_AT_ONCE)
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

fn unless_zero(count: u32) -> Option<Duration> {
    (count > 0).then(|| seconds(count))
}
