//! The connection that a cluster Secret describes.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::config::{AuthInfo, Cluster, ExecConfig, NamedExtension};
use tiphys_argocd::{AwsConfig, ClusterConfig, ClusterSecret};

use super::config::parse_proxy;
use super::{ConfigError, ConnectionConfig};

impl ConnectionConfig {
    pub fn for_secret(secret: &ClusterSecret) -> Result<Self, ConfigError> {
        let stored = &secret.config;
        let mut config = if secret.is_local() {
            local(stored)?
        } else {
            remote(&secret.server, stored)?
        };
        if let Some(proxy) = text(stored.proxy_url.expose()) {
            config.kube.proxy_url = Some(parse_proxy(&proxy)?);
        }
        config.kube.disable_compression = stored.disable_compression;
        Ok(config)
    }
}

/// The pod's address and authority. The Secret can only put another user in place of the pod's.
fn local(stored: &ClusterConfig) -> Result<ConnectionConfig, ConfigError> {
    let mut config = ConnectionConfig::local()?;
    let user = fixed_user(stored);
    if (user.token.is_some() || user.username.is_some()) && !super::config::fakes_in_cluster() {
        config.kube.auth_info = user;
    }
    Ok(config)
}

fn remote(server: &str, stored: &ClusterConfig) -> Result<ConnectionConfig, ConfigError> {
    let encoded = |pem: &[u8]| text(&BASE64_STANDARD.encode(pem));
    if stored.tls.insecure && !stored.tls.ca_data.is_empty() {
        return Err(ConfigError(
            "specifying a root certificates file with the insecure flag is not allowed".into(),
        ));
    }
    let for_plugin = stored
        .exec
        .as_ref()
        .and_then(|exec| exec.config.expose().clone());
    let cluster = Cluster {
        extensions: for_plugin.map(|extension| {
            let name = "client.authentication.k8s.io/exec".into();
            vec![NamedExtension { name, extension }]
        }),
        server: Some(server.into()),
        insecure_skip_tls_verify: Some(stored.tls.insecure),
        certificate_authority_data: encoded(&stored.tls.ca_data),
        tls_server_name: text(&stored.tls.server_name),
        ..Cluster::default()
    };
    let mut user = match plugin(stored) {
        Some(plugin) => AuthInfo {
            exec: Some(plugin),
            ..AuthInfo::default()
        },
        None => fixed_user(stored),
    };
    user.client_certificate_data = encoded(&stored.tls.cert_data);
    user.client_key_data = encoded(stored.tls.key_data.expose()).map(Into::into);
    ConnectionConfig::from_parts(cluster, user, None)
}

fn fixed_user(stored: &ClusterConfig) -> AuthInfo {
    AuthInfo {
        username: text(&stored.username),
        password: text(stored.password.expose()).map(Into::into),
        token: text(stored.bearer_token.expose()).map(Into::into),
        ..AuthInfo::default()
    }
}

fn plugin(stored: &ClusterConfig) -> Option<ExecConfig> {
    let mut plugin = ExecConfig {
        api_version: Some("client.authentication.k8s.io/v1beta1".into()),
        command: Some("argocd-k8s-auth".into()),
        args: None,
        env: None,
        drop_env: None,
        install_hint: None,
        interactive_mode: None,
        provide_cluster_info: false,
        cluster: None,
        other: Default::default(),
    };
    if let Some(aws) = &stored.aws {
        plugin.args = Some(aws_arguments(aws));
        return Some(plugin);
    }
    let exec = stored.exec.as_ref()?;
    let variable = |(name, value): (&String, &String)| {
        HashMap::from([
            ("name".into(), name.clone()),
            ("value".into(), value.clone()),
        ])
    };
    Some(ExecConfig {
        api_version: text(&exec.api_version).or(plugin.api_version),
        command: Some(exec.command.clone()),
        args: Some(exec.args.expose().clone()),
        env: Some(exec.env.expose().iter().map(variable).collect()),
        install_hint: text(&exec.install_hint),
        provide_cluster_info: exec.provide_cluster_info,
        ..plugin
    })
}

fn aws_arguments(aws: &AwsConfig) -> Vec<String> {
    let mut arguments = vec!["aws", "--cluster-name", &aws.cluster_name];
    for (flag, value) in [("--role-arn", &aws.role_arn), ("--profile", &aws.profile)] {
        if !value.is_empty() {
            arguments.extend([flag, value]);
        }
    }
    arguments.into_iter().map(String::from).collect()
}

fn text(value: &str) -> Option<String> {
    (!value.is_empty()).then(|| value.to_owned())
}
