//! kubectl's connection flags, which every command that talks to the hub takes.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::{Args, ValueHint};
use secrecy::SecretString;
use tiphys_argocd::go;
use tiphys_client::{Connection, ConnectionConfig, Overrides};
use tiphys_fleet::FleetView;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Connection")]
pub struct KubeFlags {
    /// The kubeconfig file, instead of $KUBECONFIG or ~/.kube/config
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    kubeconfig: Option<String>,
    /// The kubeconfig context
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Argo CD's namespace, instead of the context's
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// The kubeconfig cluster
    #[arg(long, value_name = "NAME", hide_short_help = true)]
    cluster: Option<String>,
    /// The kubeconfig user
    #[arg(long, value_name = "NAME", hide_short_help = true)]
    user: Option<String>,
    /// The address of the Kubernetes API server
    #[arg(long, value_name = "URL", hide_short_help = true)]
    server: Option<String>,
    /// A bearer token for the API server
    #[arg(long, hide_short_help = true)]
    token: Option<SecretString>,
    /// A user name for basic authentication
    #[arg(long, value_name = "NAME", hide_short_help = true)]
    username: Option<String>,
    /// A password for basic authentication
    #[arg(long, hide_short_help = true)]
    password: Option<SecretString>,
    /// The user to impersonate
    #[arg(long = "as", value_name = "USER", hide_short_help = true)]
    as_user: Option<String>,
    /// A group to impersonate; may be repeated
    #[arg(long, value_name = "GROUP", hide_short_help = true)]
    as_group: Vec<String>,
    /// The UID to impersonate
    #[arg(long, value_name = "UID", hide_short_help = true)]
    as_uid: Option<String>,
    /// The certificate of the authority to trust
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    certificate_authority: Option<String>,
    /// A TLS client certificate
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    client_certificate: Option<String>,
    /// The key of the client certificate
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    client_key: Option<String>,
    /// Do not check the API server's certificate
    #[arg(long, hide_short_help = true)]
    insecure_skip_tls_verify: bool,
    /// The name to expect in the API server's certificate
    #[arg(long, value_name = "NAME", hide_short_help = true)]
    tls_server_name: Option<String>,
    /// A proxy through which to reach the API server
    #[arg(long, value_name = "URL", hide_short_help = true)]
    proxy_url: Option<String>,
    /// How long to wait for one answer, such as 30s
    #[arg(long, value_name = "DURATION", value_parser = timeout, hide_short_help = true)]
    request_timeout: Option<Duration>,
    /// Do not ask for compressed answers
    #[arg(long, hide_short_help = true)]
    disable_compression: bool,
}

/// A connection to the cluster that Argo CD runs in, and its namespace there.
#[derive(Clone)]
pub struct Hub {
    pub connection: Connection,
    pub namespace: String,
}

impl Hub {
    pub async fn fleet(&self) -> anyhow::Result<FleetView> {
        let loaded = FleetView::load(&self.connection, &self.namespace).await;
        loaded.context("cannot list the Leases that hold the ownership records")
    }
}

impl KubeFlags {
    pub fn config(&self) -> anyhow::Result<ConnectionConfig> {
        // Scripts pass `--context="$CONTEXT"` and the like, and kubectl takes empty for unset.
        let given = |flag: &Option<String>| flag.clone().filter(|text| !text.is_empty());
        let overrides = Overrides {
            kubeconfig: given(&self.kubeconfig).map(PathBuf::from),
            context: given(&self.context),
            namespace: given(&self.namespace),
            cluster: given(&self.cluster),
            user: given(&self.user),
            server: given(&self.server),
            token: self.token.clone(),
            username: given(&self.username),
            password: self.password.clone(),
            impersonate: given(&self.as_user),
            impersonate_groups: self.as_group.clone(),
            impersonate_uid: given(&self.as_uid),
            certificate_authority: given(&self.certificate_authority),
            client_certificate: given(&self.client_certificate),
            client_key: given(&self.client_key),
            insecure_skip_tls_verify: self.insecure_skip_tls_verify,
            tls_server_name: given(&self.tls_server_name),
            proxy_url: given(&self.proxy_url),
            request_timeout: self.request_timeout,
            disable_compression: self.disable_compression,
        };
        Ok(ConnectionConfig::load(&overrides)?)
    }

    pub fn connect(&self) -> anyhow::Result<Hub> {
        let config = self.config()?;
        Ok(Hub {
            connection: Connection::new(&config).context("cannot connect to the hub")?,
            namespace: config.namespace().to_owned(),
        })
    }
}

/// The value parser of flags that take one of Go's durations.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = go::parse_signed_duration(text).and_then(|it| it.try_into().ok());
    parsed.ok_or("expected a duration with a unit, such as 90s, 5m or 1h30m")
}

/// kubectl also takes a bare number of seconds here.
fn timeout(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse::<u32>().map(|it| Duration::from_secs(it.into()));
    seconds.or_else(|_| duration(text))
}
