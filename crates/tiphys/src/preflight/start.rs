//! The checks that stop a replica before it does anything.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::ensure;
use serde_json::Value;
use tiphys_argocd::{SETTINGS_CONFIG_MAP, Settings, Version};
use tiphys_client::{Connection, Error, Resource};
use tiphys_reconcile::Config;
use tiphys_services::{RepoServer, RepoServerConfig};

use crate::controller::Flags;
use crate::install::{SHARD_MAP, list, texts};
use crate::rights::{Needs, Role, remedy};

/// Refuses to go on without a needed right, or beside an old Argo CD whose settings mean something
/// else. It waits for the hub, but not for the repo-server: each render checks the version again.
pub async fn before_start(
    hub: &Connection,
    flags: &Flags,
    config: &Config,
    repo_server: &RepoServerConfig,
    role: Role,
) -> anyhow::Result<()> {
    const ATTEMPTS: usize = 60;
    let repo_server = RepoServer::new(repo_server.clone())?;
    let version = repo_server.ask_version(Duration::from_secs(3)).await;
    let version = version.unwrap_or_default();
    let mut attempts = 1;
    loop {
        match check(hub, flags, config, version, role).await {
            Err(error) if attempts < ATTEMPTS && error.downcast_ref().is_some_and(is_passing) => {
                attempts += 1
            }
            verdict => return verdict,
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn is_passing(error: &Error) -> bool {
    matches!(error, Error::Unreachable { .. })
        || error.code().is_some_and(|code| code == 429 || code >= 500)
}

async fn check(
    hub: &Connection,
    flags: &Flags,
    config: &Config,
    version: Option<Version>,
    role: Role,
) -> anyhow::Result<()> {
    let namespace = &config.namespace;
    let is_dynamic = flags.sharding.dynamic_cluster_distribution_enabled;
    let needs = Needs {
        role,
        is_dynamic,
        has_shard_map: is_dynamic && config_map(hub, namespace, SHARD_MAP).await?.is_some(),
        serves_other_namespaces: !config.application_namespaces.is_empty(),
    };
    let missing = needs.missing(hub, namespace, None).await?;
    ensure!(
        missing.is_empty(),
        "this ServiceAccount lacks rights. {}",
        remedy(&missing, namespace)
    );

    if let Some(version) = version.filter(|version| *version < Version::V3) {
        let data = config_map(hub, namespace, SETTINGS_CONFIG_MAP).await?;
        // Malformed settings stop every comparison, and say so themselves.
        let settings = Settings::parse(&data.unwrap_or_default());
        let hazards = settings.map(|it| version.hazards(&it)).unwrap_or_default();
        ensure!(hazards.is_empty(), "{}", hazards.join(". "));
    }
    Ok(())
}

async fn config_map(
    hub: &Connection,
    namespace: &str,
    name: &str,
) -> Result<Option<BTreeMap<String, String>>, Error> {
    let named = Resource::config_maps()
        .within(namespace)
        .fields(format!("metadata.name={name}"));
    let data = |object: Value| Some(texts(&object["data"]).collect());
    Ok(unless_forbidden(list(hub, named, data).await)?.pop())
}

/// A right that is needed is reported by the review, with the rule to add.
fn unless_forbidden<T: Default>(result: Result<T, Error>) -> Result<T, Error> {
    result.or_else(|error| {
        if error.code() == Some(403) {
            Ok(T::default())
        } else {
            Err(error)
        }
    })
}
