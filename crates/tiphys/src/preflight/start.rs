//! The checks that stop a replica before it does anything.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::ensure;
use serde_json::Value;
use tiphys_argocd::SETTINGS_CONFIG_MAP;
use tiphys_client::{Connection, Error, Resource};
use tiphys_reconcile::Config;
use tracing::{error, info};

use super::version::{self, Version};
use crate::controller::Flags;
use crate::install::{SHARD_MAP, list, texts};
use crate::rights::{Needs, Role, remedy};

/// Refuses to go on without a needed right, or beside a version of Argo CD that is unsafe.
/// It waits for a hub that cannot be reached, so that an outage is no way around it.
pub async fn before_start(
    hub: &Connection,
    flags: &Flags,
    config: &Config,
    role: Role,
) -> anyhow::Result<()> {
    const ATTEMPTS: usize = 60;
    let mut attempts = 1;
    loop {
        match check(hub, flags, config, role).await {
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

async fn check(hub: &Connection, flags: &Flags, config: &Config, role: Role) -> anyhow::Result<()> {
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

    let versions = match flags.work.argocd_version {
        Some(version) => [version].into(),
        None => unless_forbidden(version::running(hub, namespace).await)?,
    };
    if versions.is_empty() {
        info!(
            "no pod tells Argo CD's version, so it is taken for {}: set --argocd-version if it is not",
            version::CURRENT
        );
        return Ok(());
    }
    let hazards = hazards(hub, namespace, &versions).await?;
    ensure!(hazards.is_empty(), "{}", hazards.join(". "));
    Ok(())
}

/// Argo CD can be upgraded beside a running replica. Stopping then would be an outage that nobody
/// asked for, so the replica goes on, and keeps saying what is unsafe.
pub async fn watch_version(hub: Connection, namespace: String) {
    const PERIOD: Duration = Duration::from_secs(300);
    loop {
        tokio::time::sleep(PERIOD).await;
        // The watches report a hub that is away.
        let versions = version::running(&hub, &namespace).await.unwrap_or_default();
        for hazard in hazards(&hub, &namespace, &versions)
            .await
            .unwrap_or_default()
        {
            error!("{hazard}. Until then no replica will start");
        }
    }
}

async fn hazards(
    hub: &Connection,
    namespace: &str,
    versions: &BTreeSet<Version>,
) -> Result<Vec<String>, Error> {
    let settings = config_map(hub, namespace, SETTINGS_CONFIG_MAP).await?;
    let settings = settings.unwrap_or_default();
    Ok(versions
        .iter()
        .flat_map(|it| it.hazards(&settings))
        .collect())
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
