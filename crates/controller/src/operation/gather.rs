//! Collects what the pure decisions of a sync or a deletion are made from.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use tiphys_client::ResolveError;
use tiphys_cluster::LiveCluster;
use tiphys_diff::{Differ, Mode};
use tiphys_object::{Gvk, Manifest, ParseError};
use tiphys_sync::{Discovered, HealthCheck, Observation, Pair, Run, SyncEnv, Tracker};

use crate::compare::{Comparison, Role};
use crate::world::Scope;

/// What [`SyncEnv`] borrows.
pub(crate) struct Facts<'a> {
    scope: &'a Scope,
    instance: String,
    kinds: HashMap<Gvk, Discovered>,
    health: Box<HealthCheck<'a>>,
}

impl<'a> Facts<'a> {
    pub async fn gather(scope: &'a Scope, instance: String, kinds: HashSet<Gvk>) -> Self {
        let lookups = kinds.into_iter().map(|gvk| async {
            let served = look_up(&scope.live, &gvk).await;
            (gvk, served)
        });
        let assessor = &scope.definitions.compiled.assessor;
        Self {
            scope,
            instance,
            kinds: futures::future::join_all(lookups)
                .await
                .into_iter()
                .collect(),
            health: Box::new(|live| assessor.assess(live).map_err(|error| error.to_string())),
        }
    }

    pub fn env(&self) -> SyncEnv<'_> {
        SyncEnv {
            project: &self.scope.project,
            cluster: &self.scope.cluster,
            tracker: Tracker {
                tracking: &self.scope.definitions.compiled.settings.tracking,
                instance: &self.instance,
            },
            kinds: &self.kinds,
            health: &*self.health,
        }
    }
}

async fn look_up(cluster: &LiveCluster, gvk: &Gvk) -> Discovered {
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

#[derive(Debug, thiserror::Error)]
pub(super) enum GatherError {
    #[error("Failed to read a resource: {0}")]
    Parse(#[from] ParseError),
    #[error("Failed to normalize target resources: {0}")]
    Normalize(String),
}

pub(super) async fn observation(
    scope: &Scope,
    comparison: Comparison,
    run: &Run,
) -> Result<Observation, GatherError> {
    let sync = run.state().operation.sync.as_ref();
    let respects = sync.is_some_and(|sync| sync.options().has("RespectIgnoreDifferences=true"));
    let differ = comparison
        .differ
        .filter(|_| respects && comparison.failures.is_empty());
    let mut pairs = Vec::with_capacity(comparison.pairs.len());
    for pair in comparison.pairs {
        let live = pair.live.map(|live| live.body.to_value()).transpose()?;
        let target = match (
            pair.target.map(|target| target.to_value()).transpose()?,
            &live,
            &differ,
        ) {
            (Some(target), Some(live), Some(differ)) => {
                Some(keep_ignored_fields(scope, differ, target, live).await?)
            }
            (target, ..) => target,
        };
        let modified = pair.verdict.modified;
        pairs.push(Pair {
            target,
            live,
            modified,
        });
    }
    let hooks = comparison.targets.with_role(Role::Hook);
    Ok(Observation {
        pairs,
        hooks: hooks
            .map(|hook| hook.body.to_value())
            .collect::<Result<_, _>>()?,
        revisions: comparison.revisions,
        conditions: comparison.conditions,
        undiscovered_api: comparison.undiscovered_api,
    })
}

async fn keep_ignored_fields(
    scope: &Scope,
    differ: &Differ,
    target: Value,
    live: &Value,
) -> Result<Value, GatherError> {
    let mut schema = None;
    if differ.needs_schema(&target, live, Mode::Legacy) {
        let found = scope.live.schema(&target.gvk()).await;
        schema = found.map_err(|error| GatherError::Normalize(error.to_string()))?;
    }
    (differ.respect_ignored(target, live, schema.as_ref()))
        .map_err(|error| GatherError::Normalize(error.to_string()))
}
