//! One cluster Secret.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};

use crate::directives::comma_list;
use crate::names::annotation;
use crate::secret::decode_base64;
use crate::{Metadata, Problem, Secret, SecretObject, Time, loose};

/// The cluster in which the controller runs.
pub const LOCAL_SERVER: &str = "https://kubernetes.default.svc";
pub const LOCAL_NAME: &str = "in-cluster";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterSecret {
    /// The Secret's UID, or empty for the local cluster when it has no Secret.
    pub id: String,
    /// Without trailing slashes. Nothing else is normalised.
    pub server: String,
    pub name: String,
    /// If any, only these are watched and managed.
    pub namespaces: Vec<String>,
    /// Whether cluster-scoped objects are managed although `namespaces` is set.
    pub cluster_resources: bool,
    pub shard: Option<i64>,
    pub project: String,
    pub config: ClusterConfig,
    /// The Secret's own.
    pub metadata: Metadata,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterConfig {
    pub username: String,
    pub password: Secret,
    pub bearer_token: Secret,
    #[serde(rename = "tlsClientConfig")]
    pub tls: TlsConfig,
    #[serde(rename = "awsAuthConfig")]
    pub aws: Option<AwsConfig>,
    #[serde(rename = "execProviderConfig")]
    pub exec: Option<ExecConfig>,
    /// It may hold a password.
    pub proxy_url: Secret,
    pub disable_compression: bool,
}

/// The data fields hold PEM.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TlsConfig {
    pub insecure: bool,
    pub server_name: String,
    #[serde(deserialize_with = "from_base64")]
    pub ca_data: Vec<u8>,
    #[serde(deserialize_with = "from_base64")]
    pub cert_data: Vec<u8>,
    #[serde(deserialize_with = "secret_from_base64")]
    pub key_data: Secret<Vec<u8>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AwsConfig {
    pub cluster_name: String,
    pub role_arn: String,
    pub profile: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExecConfig {
    pub command: String,
    pub args: Secret<Vec<String>>,
    pub env: Secret<BTreeMap<String, String>>,
    pub api_version: String,
    pub install_hint: String,
    /// Whether the plugin is told the cluster's address, authority and `config`.
    pub provide_cluster_info: bool,
    pub config: Secret<Option<serde_json::Value>>,
}

fn from_base64<'de, D: Deserializer<'de>>(text: D) -> Result<Vec<u8>, D::Error> {
    decode_base64(&String::deserialize(text)?)
}

fn secret_from_base64<'de, D: Deserializer<'de>>(text: D) -> Result<Secret<Vec<u8>>, D::Error> {
    from_base64(text).map(Secret::new)
}

impl ClusterSecret {
    pub fn parse(secret: &SecretObject) -> Result<Self, Problem> {
        let problem = |message| Problem::of_secret(&secret.metadata.name, message);
        let config = match secret.text("config") {
            "" => ClusterConfig::default(),
            json => loose::from_json(json)
                .map_err(|error| problem(format!("its `config` is unusable: {error}")))?,
        };
        let server = secret.text("server").trim_end_matches('/');
        if server.is_empty() {
            return Err(problem("it has no `server`".into()));
        }
        Ok(Self {
            id: secret.metadata.uid.clone(),
            server: server.to_owned(),
            name: secret.text("name").to_owned(),
            namespaces: (comma_list(secret.text("namespaces")).map(str::to_owned)).collect(),
            cluster_resources: secret.text("clusterResources") == "true",
            shard: secret.text("shard").parse().ok(),
            project: secret.text("project").to_owned(),
            config,
            metadata: secret.metadata.clone(),
        })
    }

    /// The local cluster as it is without a Secret.
    pub fn local() -> Self {
        Self {
            server: LOCAL_SERVER.to_owned(),
            name: LOCAL_NAME.to_owned(),
            ..Self::default()
        }
    }

    /// Such a cluster is reached with the pod's service account.
    pub fn is_local(&self) -> bool {
        self.server == LOCAL_SERVER
    }

    pub fn skips_reconcile(&self) -> bool {
        self.metadata.skips_reconcile()
    }

    /// Handed to Tiphys, and hidden from a stock controller that still runs. It takes both marks.
    pub fn is_adopted(&self) -> bool {
        self.skips_reconcile() && self.metadata.is_marked(annotation::ADOPT)
    }

    /// Pinned, and not to share its replica.
    pub fn is_exclusive(&self) -> bool {
        self.shard.is_some() && self.metadata.is_marked(annotation::EXCLUSIVE)
    }

    /// A cache last rebuilt before this time is to be rebuilt.
    pub fn refresh_requested_at(&self) -> Option<Time> {
        Time::parse(self.metadata.annotation(annotation::REFRESH)?)
    }
}
