//! Gathers what the steps of a sync or a deletion must know about their cluster.

use std::collections::{HashMap, HashSet};

use futures::future::join_all;
use serde_json::Value;
use tiphys_argocd::{Health, HealthStatus};
use tiphys_client::ResolveError;
use tiphys_object::{Gvk, Manifest};
use tiphys_reconcile::Scope;
use tiphys_sync::{Discovered, HealthCheck, SyncEnv, Tracker};

use super::scripts::Scripts;
use crate::outside::{Cluster, Sources};

/// What a [`SyncEnv`] borrows.
pub(super) struct Gathered<'a> {
    scope: &'a Scope,
    kinds: HashMap<Gvk, Discovered>,
    health: Box<HealthCheck<'a>>,
}

impl<'a> Gathered<'a> {
    pub async fn new<S: Sources>(
        cluster: &S::Cluster,
        scope: &'a Scope,
        scripts: &'a Scripts<'_, S>,
        kinds: HashSet<Gvk>,
    ) -> Self {
        let lookups = kinds.into_iter().map(|gvk| async {
            let discovered = look_up(cluster, &gvk).await;
            (gvk, discovered)
        });
        let assessor = &scope.definitions.compiled.assessor;
        let health = move |live: &Value| {
            let assess = || assessor.assess(live).map_err(|error| error.to_string());
            if !assessor.may_read_clock(&live.gvk().group_kind()) {
                assess()
            } else if scripts.are_over_budget() {
                // It is waited for, and the next step looks again.
                Ok(Some(Health::new(HealthStatus::Progressing, "")))
            } else {
                scripts.charge(assess)
            }
        };
        Self {
            scope,
            kinds: join_all(lookups).await.into_iter().collect(),
            health: Box::new(health),
        }
    }

    /// Whether judging the health of some kind runs Lua.
    pub fn has_scripts(&self) -> bool {
        let assessor = &self.scope.definitions.compiled.assessor;
        self.kinds
            .keys()
            .any(|gvk| assessor.may_read_clock(&gvk.group_kind()))
    }

    pub fn env(&self) -> SyncEnv<'_> {
        SyncEnv {
            project: &self.scope.project,
            cluster: &self.scope.cluster,
            tracker: Tracker {
                tracking: &self.scope.settings().tracking,
                instance: &self.scope.instance,
            },
            kinds: &self.kinds,
            health: &*self.health,
        }
    }
}

async fn look_up(cluster: &impl Cluster, gvk: &Gvk) -> Discovered {
    match cluster.resolve(gvk).await {
        Ok(resource) if resource.namespaced => Discovered::Namespaced,
        Ok(_) => Discovered::ClusterScoped,
        Err(ResolveError::NoKind) => Discovered::NoSuchKind,
        Err(ResolveError::NoGroupVersion) => {
            let catalog = cluster.ready().await;
            let names = catalog.iter().flat_map(|catalog| catalog.api_versions());
            let namesakes =
                names.filter_map(|name| name.strip_suffix(gvk.kind.as_str())?.strip_suffix('/'));
            let namesakes = namesakes.map(|api_version| Gvk::new(api_version, &gvk.kind));
            Discovered::NoSuchVersion {
                instead: namesakes.min_by_key(|namesake| namesake.group != gvk.group),
            }
        }
        Err(ResolveError::Failed(error)) => Discovered::Unknown(format!(
            "failed to discover server resources for group version {}: {error}",
            gvk.api_version()
        )),
    }
}
