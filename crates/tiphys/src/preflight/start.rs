//! The checks that stop a replica before it does anything.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use serde_json::Value;
use tiphys_argocd::SETTINGS_CONFIG_MAP;
use tiphys_cluster::{Connection, Error, Resource};
use tiphys_controller::Config;
use tracing::info;

use super::version;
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
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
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
    let settings = config_map(hub, namespace, SETTINGS_CONFIG_MAP)
        .await?
        .unwrap_or_default();
    match Vec::from_iter(versions.iter().flat_map(|it| it.hazards(&settings))) {
        hazards if hazards.is_empty() => Ok(()),
        hazards => bail!("{}", hazards.join(". ")),
    }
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
