//! Where an API server is and who we are to it.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use kube::config::{
    AuthInfo, Cluster, Context, Kubeconfig, NamedAuthInfo, NamedCluster, NamedContext,
};
use secrecy::SecretString;

/// The settings cannot give a connection. The text holds no credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(crate) String);

/// Everything that a [`Connection`](crate::Connection) is made from.
#[derive(Clone)]
pub struct ConnectionConfig {
    pub(crate) kube: kube::Config,
    pub limits: Limits,
}

/// The bounds on one connection. Reads, lists and writes each get these to themselves, so that
/// none waits behind another. Watches are not counted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// Requests a second. Zero or less means no limit.
    pub qps: f64,
    pub burst: u32,
    /// Requests in flight.
    pub concurrency: usize,
    /// The longest wait for an answer to begin, and then for each further piece of it.
    pub timeout: Duration,
    /// A silent connection is pinged after this long, and dropped after as long again. Opening one
    /// may take this long too.
    pub ping: Duration,
    pub page_size: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            qps: 50.0,
            burst: 100,
            concurrency: 20,
            // The API server gives up at 60 s, and its reason is better than ours.
            timeout: Duration::from_secs(65),
            ping: Duration::from_secs(10),
            page_size: 500,
        }
    }
}

/// kubectl's connection flags.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub namespace: Option<String>,
    pub cluster: Option<String>,
    pub user: Option<String>,
    pub server: Option<String>,
    pub token: Option<SecretString>,
    pub username: Option<String>,
    pub password: Option<SecretString>,
    pub impersonate: Option<String>,
    pub impersonate_groups: Vec<String>,
    pub impersonate_uid: Option<String>,
    pub certificate_authority: Option<String>,
    pub client_certificate: Option<String>,
    pub client_key: Option<String>,
    pub insecure_skip_tls_verify: bool,
    pub tls_server_name: Option<String>,
    pub proxy_url: Option<String>,
    pub request_timeout: Option<Duration>,
    pub disable_compression: bool,
}

impl ConnectionConfig {
    /// Chooses as kubectl does: the flags over `--kubeconfig`, `$KUBECONFIG` or `~/.kube/config`,
    /// and the pod's service account if those name no server.
    pub fn load(overrides: &Overrides) -> Result<Self, ConfigError> {
        let file = read_kubeconfig(overrides)?;
        let (mut context, mut cluster, mut user) = select(file, overrides)?;
        overrides.apply(&mut cluster, &mut user);
        context.namespace = overrides
            .namespace
            .clone()
            .or(context.namespace)
            .filter(|name| !name.is_empty());

        let mut config = if cluster.server.is_some() {
            Self::from_parts(cluster, user, context.namespace)?
        } else {
            let mut config = Self::in_cluster().map_err(|error| {
                ConfigError(format!(
                    "no cluster is configured: pass --kubeconfig or set KUBECONFIG ({error})"
                ))
            })?;
            overrides.apply(&mut cluster, &mut config.kube.auth_info);
            if let Some(namespace) = context.namespace {
                config.kube.default_namespace = namespace;
            }
            config
        };
        if let Some(timeout) = overrides
            .request_timeout
            .filter(|timeout| !timeout.is_zero())
        {
            config.limits.timeout = timeout;
        }
        Ok(config)
    }

    /// The pod's service account.
    pub fn in_cluster() -> Result<Self, ConfigError> {
        let kube = kube::Config::incluster()
            .map_err(|error| ConfigError(format!("not running in a pod: {error}")))?;
        Ok(Self {
            kube,
            limits: Limits::default(),
        })
    }

    /// What `https://kubernetes.default.svc` stands for: the pod's service account, or with
    /// `ARGOCD_FAKE_IN_CLUSTER=true` the default kubeconfig.
    pub fn local() -> Result<Self, ConfigError> {
        if fakes_in_cluster() {
            Self::load(&Overrides::default())
        } else {
            Self::in_cluster()
        }
    }

    /// The namespace of the flag, the kubeconfig's context or the pod, else `default`.
    pub fn namespace(&self) -> &str {
        &self.kube.default_namespace
    }

    pub(crate) fn from_parts(
        mut cluster: Cluster,
        user: AuthInfo,
        namespace: Option<String>,
    ) -> Result<Self, ConfigError> {
        if let Some(server) = cluster
            .server
            .as_mut()
            .filter(|server| !server.contains("://"))
        {
            server.insert_str(0, "https://");
        }
        let proxy_url = cluster.proxy_url.take().filter(|url| !url.is_empty());
        let name = String::from("only");
        let context = Context {
            cluster: name.clone(),
            user: Some(name.clone()),
            namespace,
            ..Context::default()
        };
        let file = Kubeconfig {
            clusters: vec![NamedCluster {
                name: name.clone(),
                cluster: Some(cluster),
                ..Default::default()
            }],
            auth_infos: vec![NamedAuthInfo {
                name: name.clone(),
                auth_info: Some(user),
                ..Default::default()
            }],
            contexts: vec![NamedContext {
                name: name.clone(),
                context: Some(context),
                ..Default::default()
            }],
            current_context: Some(name),
            ..Kubeconfig::default()
        };
        let mut kube =
            kube::Config::try_from(file).map_err(|error| ConfigError(error.to_string()))?;
        // The dialer reads the proxy variables, by Go's rules, which differ from kube's.
        kube.proxy_url = proxy_url.as_deref().map(parse_proxy).transpose()?;
        Ok(Self {
            kube,
            limits: Limits::default(),
        })
    }
}

pub(super) fn fakes_in_cluster() -> bool {
    std::env::var("ARGOCD_FAKE_IN_CLUSTER").is_ok_and(|value| value.eq_ignore_ascii_case("true"))
}

pub(super) fn parse_proxy(url: &str) -> Result<http::Uri, ConfigError> {
    url.parse::<http::Uri>()
        .ok()
        .filter(|url| {
            matches!(
                url.scheme_str(),
                Some("http" | "https" | "socks5" | "socks5h")
            )
        })
        .ok_or_else(|| {
            ConfigError(
                "the proxy must be a URL that starts with http://, https:// or socks5://".into(),
            )
        })
}

/// Shows the server alone.
impl fmt::Debug for ConnectionConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "ConnectionConfig({})",
            self.kube.cluster_url.host().unwrap_or_default()
        )
    }
}

fn read_kubeconfig(overrides: &Overrides) -> Result<Kubeconfig, ConfigError> {
    let paths: Vec<PathBuf> = match (&overrides.kubeconfig, std::env::var_os("KUBECONFIG")) {
        (Some(path), _) => vec![path.clone()],
        (None, Some(list)) if !list.is_empty() => std::env::split_paths(&list)
            .filter(|path| path.exists())
            .collect(),
        (None, _) => std::env::home_dir()
            .map(|home| home.join(".kube/config"))
            .into_iter()
            .filter(|path| path.exists())
            .collect(),
    };
    paths
        .iter()
        .try_fold(Kubeconfig::default(), |merged, path| {
            Kubeconfig::read_from(path)
                .and_then(|next| merged.merge(next))
                .map_err(|error| match error {
                    // The parser quotes the lines around the fault, which may hold a token.
                    kube::config::KubeconfigError::Parse(_) => {
                        ConfigError(format!("{} is not a valid kubeconfig", path.display()))
                    }
                    error => ConfigError(error.to_string()),
                })
        })
}

fn select(
    file: Kubeconfig,
    overrides: &Overrides,
) -> Result<(Context, Cluster, AuthInfo), ConfigError> {
    /// No name selects nothing; a name that is not there is a mistake.
    fn find<T: Default>(
        what: &str,
        name: Option<&String>,
        mut entries: impl Iterator<Item = (String, Option<T>)>,
    ) -> Result<T, ConfigError> {
        let Some(name) = name.filter(|name| !name.is_empty()) else {
            return Ok(T::default());
        };
        let found = entries.find(|(candidate, _)| candidate == name);
        let (_, entry) = found.ok_or_else(|| {
            ConfigError(format!("{what} {name:?} does not exist in the kubeconfig"))
        })?;
        Ok(entry.unwrap_or_default())
    }
    let name = overrides.context.as_ref().or(file.current_context.as_ref());
    let context: Context = find(
        "context",
        name,
        file.contexts
            .into_iter()
            .map(|entry| (entry.name, entry.context)),
    )?;
    let name = overrides.cluster.as_ref().or(Some(&context.cluster));
    let cluster = find(
        "cluster",
        name,
        file.clusters
            .into_iter()
            .map(|entry| (entry.name, entry.cluster)),
    )?;
    let name = overrides.user.as_ref().or(context.user.as_ref());
    let user = find(
        "user",
        name,
        file.auth_infos
            .into_iter()
            .map(|entry| (entry.name, entry.auth_info)),
    )?;
    Ok((context, cluster, user))
}

impl Overrides {
    fn apply(&self, cluster: &mut Cluster, user: &mut AuthInfo) {
        fn set<T: Clone>(field: &mut Option<T>, flag: &Option<T>) {
            if flag.is_some() {
                field.clone_from(flag);
            }
        }
        if self.certificate_authority.is_some() || self.insecure_skip_tls_verify {
            cluster
                .certificate_authority
                .clone_from(&self.certificate_authority);
            cluster.certificate_authority_data = None;
            cluster.insecure_skip_tls_verify = Some(self.insecure_skip_tls_verify);
        }
        if self.client_certificate.is_some() {
            user.client_certificate_data = None;
        }
        if self.client_key.is_some() {
            user.client_key_data = None;
        }
        if !self.impersonate_groups.is_empty() {
            user.impersonate_groups = Some(self.impersonate_groups.clone());
        }
        set(&mut cluster.server, &self.server);
        set(&mut cluster.tls_server_name, &self.tls_server_name);
        set(&mut cluster.proxy_url, &self.proxy_url);
        set(
            &mut cluster.disable_compression,
            &self.disable_compression.then_some(true),
        );
        set(&mut user.token, &self.token);
        set(&mut user.username, &self.username);
        set(&mut user.password, &self.password);
        set(&mut user.client_certificate, &self.client_certificate);
        set(&mut user.client_key, &self.client_key);
        set(&mut user.impersonate, &self.impersonate);
        set(&mut user.impersonate_uid, &self.impersonate_uid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KUBECONFIG: &str = "
current-context: a
clusters: [{name: a, cluster: {server: 'https://a.test'}}, {name: b, cluster: {server: 'https://b.test'}}]
users: [{name: u, user: {token: hunter2}}]
contexts: [{name: a, context: {cluster: a, user: u, namespace: argocd}}, {name: b, context: {cluster: b}}]
";

    #[track_caller]
    fn check(kubeconfig: &str, edit: impl FnOnce(&mut Overrides), expected: &str) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, kubeconfig).unwrap();
        let mut overrides = Overrides {
            kubeconfig: Some(file.path().into()),
            ..Overrides::default()
        };
        edit(&mut overrides);
        let outcome = match ConnectionConfig::load(&overrides) {
            Ok(config) => format!("{} {}", config.kube.cluster_url, config.namespace()),
            Err(error) => error.0.replace(file.path().to_str().unwrap(), "FILE"),
        };
        assert_eq!(outcome, expected);
    }

    #[test]
    fn flags_beat_the_kubeconfig() {
        check(KUBECONFIG, |_| (), "https://a.test/ argocd");
        check(
            KUBECONFIG,
            |flags| flags.context = Some("b".into()),
            "https://b.test/ default",
        );
        check(
            KUBECONFIG,
            |flags| flags.cluster = Some("b".into()),
            "https://b.test/ argocd",
        );
        check(
            KUBECONFIG,
            |flags| flags.namespace = Some("x".into()),
            "https://a.test/ x",
        );
        check(
            "",
            |flags| flags.server = Some("c.test:6443".into()),
            "https://c.test:6443/ default",
        );
    }

    #[test]
    fn mistakes_are_named_without_quoting_the_file() {
        check(
            KUBECONFIG,
            |flags| flags.context = Some("z".into()),
            "context \"z\" does not exist in the kubeconfig",
        );
        check(
            "users: [{token: hunter2",
            |_| (),
            "FILE is not a valid kubeconfig",
        );
    }
}
