//! Compares an Application's targets with its cluster. It reads, and writes nothing.

mod pairing;
mod render;
mod summary;
mod targets;
mod verdict;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use tiphys_argocd::{
    Application, Condition, ConditionType, HealthStatus, ResourceStatus, Source, SyncStatus,
};
use tiphys_client::Catalog;
use tiphys_cluster::{LiveError, LiveObject, Unlisted};
use tiphys_diff::{Differ, Mode};
use tiphys_object::{Digest, Object, ObjectKey, ParseError};
use tiphys_services::Freshness;

use self::render::Rendered;
pub use self::targets::{Role, Target, Targets};
use self::verdict::Judge;
pub use self::verdict::Verdict;
use crate::hub::Compiled;
use crate::world::{Scope, World};

/// The condition types that a comparison decides.
pub const COMPARISON_CONDITIONS: [ConditionType; 4] = [
    ConditionType::ComparisonError,
    ConditionType::SharedResourceWarning,
    ConditionType::RepeatedResourceWarning,
    ConditionType::ExcludedResourceWarning,
];

/// What to compare the cluster with.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub sources: &'a [Source],
    /// One for each source. An empty one means the source's target revision.
    pub revisions: &'a [String],
    /// If there are any, they replace the sources.
    pub local_manifests: &'a [String],
    pub freshness: Freshness,
    pub purpose: Purpose,
}

/// Why a comparison is made, which decides how much of the last one is used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The cluster changed. The last render serves if it was of the same revisions.
    LiveChange,
    /// A sync or deletion step. As above, if the cluster's APIs are the same too.
    Operation,
    /// Time has passed. The repo-server is asked, and health is assessed again.
    Resync,
    /// Somebody asked. Server-side diffs are repeated too, as admission may have changed.
    Requested,
}

pub struct Comparison {
    pub sync: SyncStatus,
    pub health: HealthStatus,
    /// Resolved, one for each source. Empty if the render failed or the manifests are local.
    pub revisions: Vec<String>,
    pub source_types: Vec<String>,
    /// False if `manifest-generate-paths` showed that no commit touched this Application.
    pub revisions_may_differ: bool,
    /// Hooks included. Empty if the render failed, which `failures` tells apart from "nothing".
    pub targets: Arc<Targets>,
    /// Sorted by key.
    pub pairs: Vec<Pair>,
    /// Kinds whose objects are unknown. The Application's status names none of them.
    pub unlisted: Vec<Unlisted>,
    /// An API of the cluster that a chart or plugin was not told of. It may have left out wanted
    /// objects for that, so none may be pruned.
    pub undiscovered_api: Option<String>,
    /// If there are any, `pairs` is incomplete or wrong, and nothing may be changed because of it.
    pub failures: Vec<Failure>,
    /// Each failure, and the warnings. Any error among them forbids a sync.
    pub conditions: Vec<Condition>,
    /// The Application's ignore rules, unless they do not compile.
    pub differ: Option<Differ>,
}

/// One resource. At least one side is present.
#[derive(Clone)]
pub struct Pair {
    pub target: Option<Object>,
    pub live: Option<LiveObject>,
    pub verdict: Arc<Verdict>,
    pub status: ResourceStatus,
}

/// The texts are those of the `ComparisonError` conditions.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error(
        "Failed to load live state: the cluster has not been listed yet. Check that it is reachable"
    )]
    Connecting { since: Instant },
    /// The cluster, or a kind that the Application uses, cannot be read.
    #[error("Failed to load live state: {message}")]
    Outage { since: Instant, message: String },
    #[error("Failed to load target state: {message}")]
    Render { message: String, transient: bool },
    #[error("{0}")]
    Other(String),
}

/// What is kept from one comparison of an Application to the next.
#[derive(Default)]
pub struct Memo {
    compiled: Option<Arc<Compiled>>,
    rendered: Option<Rendered>,
    /// Of what the verdicts depend on besides the settings and their two sides.
    rules: Digest,
    /// Sorted by key.
    verdicts: Vec<Arc<Verdict>>,
    pub(crate) footprint: Footprint,
}

/// The memory that an Application's resources take: in the live cache, and in its [`Memo`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Footprint {
    pub live_bytes: u64,
    pub memo_bytes: u64,
}

impl Footprint {
    fn of(pairs: &[Pair]) -> Self {
        let bytes = |object: &Object| object.stored_bytes() as u64;
        Self {
            live_bytes: pairs
                .iter()
                .flat_map(|pair| &pair.live)
                .map(|live| bytes(&live.body))
                .sum(),
            memo_bytes: pairs
                .iter()
                .flat_map(|pair| pair.target.iter().chain([&pair.verdict.record]))
                .map(bytes)
                .sum(),
        }
    }
}

impl Memo {
    /// The resources of the last comparison, sorted by key.
    pub fn verdicts(&self) -> &[Arc<Verdict>] {
        &self.verdicts
    }

    pub fn has_render(&self) -> bool {
        self.rendered.is_some()
    }

    fn verdict(&self, key: &ObjectKey, sides: Digest) -> Option<&Arc<Verdict>> {
        let index = self
            .verdicts
            .binary_search_by(|verdict| verdict.key.cmp(key))
            .ok()?;
        self.verdicts
            .get(index)
            .filter(|verdict| verdict.sides == sides && verdict.diff_error.is_none())
    }
}

/// Never waits for a cluster that is still being listed: that is [`Failure::Connecting`].
pub async fn compare(
    world: &World,
    scope: &Scope,
    app: &Application,
    request: Request<'_>,
    memo: &mut Memo,
) -> Comparison {
    let catalog = match scope.live.ready().now_or_never() {
        Some(Ok(catalog)) => catalog,
        Some(Err(error)) => return Comparison::failed(live_failure(&error)),
        None => {
            let since = world
                .caches
                .opened_at(&scope.cluster)
                .unwrap_or_else(Instant::now);
            return Comparison::failed(Failure::Connecting { since });
        }
    };
    let compiled = &scope.definitions.compiled;
    if !memo
        .compiled
        .as_ref()
        .is_some_and(|last| Arc::ptr_eq(last, compiled))
    {
        *memo = Memo {
            compiled: Some(compiled.clone()),
            ..Memo::default()
        };
    }

    let mut failures = Vec::new();
    let rendered = match render::render(
        world,
        scope,
        app,
        &request,
        &catalog,
        memo.rendered.as_ref(),
    )
    .await
    {
        Ok(rendered) => memo.rendered.insert(rendered).clone(),
        Err(failure) => {
            failures.push(failure);
            Rendered::default()
        }
    };

    let instance = app.instance_name(&world.config.namespace);
    let (live, unlisted) = live_objects(scope, app, &instance, &rendered.targets)
        .await
        .unwrap_or_else(|failure| {
            failures.push(failure);
            Default::default()
        });
    let namespace = managed_namespace(app, &rendered.targets, &live);
    let sides = pairing::pair(
        rendered.targets.objects.iter().chain(&namespace),
        live,
        |live| live.node.uid().clone(),
    );

    let differ = Differ::new(compiled.diff_rules.clone(), &app.spec.ignore_differences)
        .map_err(|error| error.to_string());
    let judge = Judge {
        scope,
        app,
        differ: &differ,
        mode: Mode::of(app, world.config.server_side_diff),
    };
    forget_outdated_verdicts(memo, &judge, &request, &catalog);
    let mut pairs = judge_all(&judge, sides, &rendered.targets, request.purpose, memo)
        .await
        .unwrap_or_else(|error| {
            failures.push(Failure::Other(format!(
                "Failed to load live state: {error}"
            )));
            Vec::new()
        });
    pairs.sort_by(|a, b| a.verdict.key.cmp(&b.verdict.key));
    memo.verdicts = pairs.iter().map(|pair| pair.verdict.clone()).collect();
    memo.footprint = Footprint::of(&pairs);
    let diff_error = differ.as_ref().err().or_else(|| {
        pairs
            .iter()
            .find_map(|pair| pair.verdict.diff_error.as_ref())
    });
    failures.extend(diff_error.map(|error| {
        Failure::Other(format!(
            "Failed to compare desired state to live state: {error}"
        ))
    }));

    let mut comparison = Comparison {
        sync: SyncStatus::Unknown,
        health: HealthStatus::Unknown,
        conditions: rendered.signature_errors(scope).collect(),
        undiscovered_api: (rendered.source_types.iter().any(|tool| tool != "Directory"))
            .then(|| scope.live.missing_from(&catalog))
            .flatten(),
        revisions: rendered.revisions,
        source_types: rendered.source_types,
        revisions_may_differ: rendered.may_have_changed,
        targets: rendered.targets,
        pairs,
        unlisted,
        failures,
        differ: differ.ok(),
    };
    comparison.sum_up(&summary::Subject {
        app,
        instance: &instance,
        project: &scope.project,
        catalog: &catalog,
        persist_health: world.config.persist_resource_health,
    });
    comparison
}

impl Comparison {
    fn failed(failure: Failure) -> Self {
        Self {
            sync: SyncStatus::Unknown,
            health: HealthStatus::Unknown,
            revisions: Vec::new(),
            source_types: Vec::new(),
            revisions_may_differ: true,
            targets: Arc::default(),
            pairs: Vec::new(),
            unlisted: Vec::new(),
            undiscovered_api: None,
            conditions: vec![failure.condition()],
            failures: vec![failure],
            differ: None,
        }
    }

    /// Since when the cluster, or the part of it that matters here, has been out of sight.
    pub fn blind_since(&self) -> Option<Instant> {
        self.failures.iter().find_map(|failure| match failure {
            Failure::Connecting { since } | Failure::Outage { since, .. } => Some(*since),
            Failure::Render { .. } | Failure::Other(_) => None,
        })
    }
}

impl Failure {
    fn condition(&self) -> Condition {
        Condition::new(ConditionType::ComparisonError, self.to_string())
    }
}

fn live_failure(error: &LiveError) -> Failure {
    match error.since() {
        Some(since) => Failure::Outage {
            since,
            message: error.to_string(),
        },
        None => Failure::Other(format!("Failed to load live state: {error}")),
    }
}

/// The Application's own objects and whatever stands at a target's key, less what the project forbids.
async fn live_objects(
    scope: &Scope,
    app: &Application,
    instance: &str,
    targets: &Targets,
) -> Result<(BTreeMap<ObjectKey, LiveObject>, Vec<Unlisted>), Failure> {
    let wanted: Vec<_> = targets
        .objects
        .iter()
        .map(|target| (target.key.clone(), target.version.clone()))
        .collect();
    let mut live = scope
        .live
        .live_objects(instance, &wanted)
        .await
        .map_err(|error| live_failure(&error))?;
    // An object that awaits pruning has no target to show that its kind matters.
    let listed_before = app.status.resources.iter().map(ResourceStatus::key);
    for key in listed_before {
        if let Some(unlisted) = live.unlisted.iter().find(|unlisted| unlisted.covers(&key)) {
            return Err(live_failure(&LiveError::Unlisted(unlisted.clone())));
        }
    }
    // The cache follows the newest settings, and the targets were filtered by these.
    let filter = &scope.definitions.compiled.settings.filter;
    live.objects.retain(|key, _| {
        scope.project.permits_object(key, &scope.cluster)
            && !filter.excludes(&key.group, &key.kind, &scope.cluster.server)
    });
    Ok((live.objects, live.unlisted))
}

/// A stand-in target for a tracked destination Namespace whose metadata the Application manages,
/// so that it is not pruned.
fn managed_namespace(
    app: &Application,
    targets: &Targets,
    live: &BTreeMap<ObjectKey, LiveObject>,
) -> Option<Target> {
    let metadata = app.spec.managed_namespace_metadata()?;
    let key = ObjectKey::new("", "Namespace", "", &app.spec.destination.namespace);
    let is_extra =
        live.contains_key(&key) && !targets.objects.iter().any(|target| target.key == key);
    is_extra.then(|| {
        Target::new(
            &tiphys_sync::managed_namespace(&key.name, metadata),
            Some(false),
        )
    })
}

fn forget_outdated_verdicts(
    memo: &mut Memo,
    judge: &Judge<'_>,
    request: &Request<'_>,
    catalog: &Catalog,
) {
    let (spec, mode) = (&judge.app.spec, judge.mode);
    let options: Vec<_> = spec.sync_options().iter().collect();
    let schemas = (mode != Mode::Legacy).then(|| catalog.digest());
    let rules = Digest::of_json(&(
        &spec.ignore_differences,
        options,
        format!("{mode:?}"),
        schemas,
    ));
    let asked_again = request.purpose == Purpose::Requested && mode != Mode::Legacy;
    if std::mem::replace(&mut memo.rules, rules) != rules
        || asked_again
        || request.freshness == Freshness::Hard
    {
        memo.verdicts.clear();
    }
}

async fn judge_all(
    judge: &Judge<'_>,
    sides: Vec<pairing::Sides<'_, LiveObject>>,
    targets: &Targets,
    purpose: Purpose,
    memo: &Memo,
) -> Result<Vec<Pair>, ParseError> {
    let assessor = &judge.scope.definitions.compiled.assessor;
    let time_has_passed = matches!(purpose, Purpose::Resync | Purpose::Requested);
    let mut pairs = Vec::with_capacity(sides.len());
    for (target, live) in sides {
        let key = (live.as_ref().map(|live| live.node.key()))
            .or_else(|| target.map(|target| target.key.clone()))
            .unwrap_or_default();
        let verdict = match (
            memo.verdict(&key, verdict::digest_of(target, live.as_ref())),
            &live,
        ) {
            (Some(known), Some(live))
                if time_has_passed && assessor.may_read_clock(&key.group_kind()) =>
            {
                Arc::new(Verdict {
                    health: judge.reassess(target, live)?,
                    ..Verdict::clone(known)
                })
            }
            (Some(known), _) => known.clone(),
            (None, _) => Arc::new(judge.judge(target, live.as_ref()).await?),
        };
        let hook = || {
            targets
                .with_role(Role::Hook)
                .find(|hook| verdict.is_hook && hook.key == key)
        };
        let status = ResourceStatus {
            sync_wave: target.or_else(hook).map_or(0, |target| target.wave),
            ..verdict.status()
        };
        pairs.push(Pair {
            target: target.map(|target| target.body.clone()),
            live,
            verdict,
            status,
        });
        // Scripts may take a second each. Other Applications get their turn in between.
        tokio::task::yield_now().await;
    }
    Ok(pairs)
}
