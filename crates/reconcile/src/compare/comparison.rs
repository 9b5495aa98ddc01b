//! Adds the verdicts on an Application's resources up to the verdict on the Application.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tiphys_argocd::{
    Application, Condition, ConditionType, Freshness, HealthStatus, ResourceStatus, SyncStatus,
};
use tiphys_health::{application_health, health_cause};
use tiphys_object::{Digest, Gvk, Object};
use tiphys_tree::LiveObject;

use super::pairing::Resource;
use super::render::Render;
use super::subject::{Failure, Purpose, Request, Subject, namespace_metadata_changed};
use super::targets::{Role, Targets};
use super::verdict::{Judge, Verdict};
use crate::Now;
use crate::interruption::UNCHECKED_LIMIT;

/// The condition types that a comparison decides.
pub const COMPARISON_CONDITIONS: [ConditionType; 4] = [
    ConditionType::ComparisonError,
    ConditionType::SharedResourceWarning,
    ConditionType::RepeatedResourceWarning,
    ConditionType::ExcludedResourceWarning,
];

pub struct Comparison {
    pub sync: SyncStatus,
    pub health: HealthStatus,
    /// Resolved, one for each source. Empty if the render failed or the manifests are local.
    pub revisions: Vec<String>,
    pub source_types: Vec<String>,
    /// Of the manifests as the repo-server gave them.
    pub manifests: Digest,
    /// Hooks included. Empty if the render failed, which `failures` tells apart from "nothing".
    pub targets: Arc<Targets>,
    /// Sorted by key.
    pub pairs: Vec<Pair>,
    /// An API of the cluster that a chart or plugin was not told of. It may have left out wanted
    /// objects for that, so none may be pruned.
    pub undiscovered_api: Option<String>,
    /// If there are any, `pairs` is incomplete or wrong, and nothing may be changed because of it.
    pub failures: Vec<Failure>,
    /// Each failure, and the warnings. Any error among them forbids a sync.
    pub conditions: Vec<Condition>,
}

/// One resource, judged. At least one side is present.
#[derive(Clone)]
pub struct Pair {
    pub target: Option<Object>,
    pub live: Option<LiveObject>,
    pub verdict: Arc<Verdict>,
    pub status: ResourceStatus,
}

impl Pair {
    fn new(resource: Resource, verdict: Arc<Verdict>, targets: &Targets) -> Self {
        let hook = || (targets.with_role(Role::Hook)).find(|hook| hook.key == resource.key);
        let target = (resource.target.as_ref()).or_else(|| verdict.is_hook.then(hook)?);
        Self {
            status: ResourceStatus {
                sync_wave: target.map_or(0, |target| target.wave),
                ..verdict.status()
            },
            target: resource.target.map(|target| target.body),
            live: resource.live,
            verdict,
        }
    }

    /// Whether this is the APIService of a group, and Git no longer wants it. A render without that
    /// group is then the right one.
    fn removes_api(&self, group: &str) -> bool {
        let key = &self.verdict.key;
        self.status.requires_pruning
            && key.is_kind("apiregistration.k8s.io", "APIService")
            && key.name.split_once('.').is_some_and(|(_, it)| it == group)
    }
}

impl Comparison {
    /// `failures` are those of fetching the render and the live objects. `missing_apis` are those
    /// that the cluster has and the render was not told of.
    pub fn new(
        subject: &Subject<'_>,
        judge: &Judge<'_>,
        render: Render,
        judged: impl Iterator<Item = (Resource, Arc<Verdict>)>,
        missing_apis: &[String],
        mut failures: Vec<Failure>,
    ) -> Self {
        let pairs = judged.map(|(resource, verdict)| Pair::new(resource, verdict, &render.targets));
        let mut pairs: Vec<_> = pairs.collect();
        pairs.sort_by(|a, b| a.verdict.key.cmp(&b.verdict.key));
        for failure in &mut failures {
            if let Failure::Render { message, .. } = failure {
                message.extend(tiphys_hydrator::awaited_promotion(subject.app, message));
            }
        }
        let of_resources = || pairs.iter().find_map(|it| it.verdict.diff_error.as_ref());
        if let Some(error) = judge.differ.as_ref().err().or_else(of_resources) {
            let message = format!("Failed to compare desired state to live state: {error}");
            failures.push(Failure::Other(message));
        }
        let undiscovered_api = (missing_apis.iter())
            .filter(|_| render.depends_on_apis(&subject.scope.settings().tools))
            .find(|api| !pairs.iter().any(|pair| pair.removes_api(api)))
            .cloned();
        let mut this = Self {
            sync: SyncStatus::Unknown,
            health: HealthStatus::Unknown,
            conditions: render.signature_errors().collect(),
            undiscovered_api,
            revisions: render.revisions,
            source_types: render.source_types,
            manifests: render.manifests,
            targets: render.targets,
            pairs,
            failures,
        };
        this.sum_up(subject);
        this
    }

    /// For a cluster that cannot be looked at.
    pub fn failed(failure: Failure) -> Self {
        Self {
            sync: SyncStatus::Unknown,
            health: HealthStatus::Unknown,
            revisions: Vec::new(),
            source_types: Vec::new(),
            manifests: Digest::default(),
            targets: Arc::default(),
            pairs: Vec::new(),
            undiscovered_api: None,
            conditions: vec![failure.condition()],
            failures: vec![failure],
        }
    }

    /// The resources that make the Application's health what it is.
    pub fn health_message(&self) -> String {
        let verdicts = self.pairs.iter().map(|pair| &*pair.verdict);
        health_cause(self.health, verdicts.map(|it| (&it.key, &it.health)))
    }

    /// Since when the cluster, or the part of it that matters here, has been out of sight.
    pub fn blind_since(&self) -> Option<Instant> {
        self.failures.iter().find_map(|failure| match failure {
            Failure::Connecting { since, .. } | Failure::Outage { since, .. } => Some(*since),
            Failure::Render { .. } | Failure::Other(_) => None,
        })
    }

    /// How much longer to wait for the cluster before acting on this, so that a blip changes no
    /// status and fails no sync. A user's refresh waits only for a cluster's first list.
    pub fn wait_for_cluster(&self, request: &Request, now: Now) -> Option<Duration> {
        let is_connecting = matches!(self.failures[..], [Failure::Connecting { .. }]);
        let is_awaited =
            request.purpose != Purpose::Operation && request.freshness != Freshness::Cached;
        let since = self
            .blind_since()
            .filter(|_| is_connecting || !is_awaited)?;
        now.until(since + UNCHECKED_LIMIT)
    }

    fn sum_up(&mut self, subject: &Subject<'_>) {
        let failed = !self.failures.is_empty();
        self.conditions
            .extend(self.failures.iter().map(Failure::condition));
        self.conditions
            .extend(self.targets.warnings.iter().cloned());

        let mut in_sync = !namespace_metadata_changed(subject.app);
        for pair in &mut self.pairs {
            let verdict = &*pair.verdict;
            let key = &verdict.key;
            let namespaced = (subject.is_namespaced)(&key.group_kind()) == Some(true);
            if is_awaited_namespace(verdict, subject.app) {
                pair.status.status = Some(SyncStatus::Synced);
            }
            in_sync &=
                pair.status.status != Some(SyncStatus::OutOfSync) || verdict.is_ignored_extra;
            if failed
                || !subject
                    .scope
                    .project
                    .permits_kind(&key.group, &key.kind, &key.name, namespaced)
            {
                pair.status.status = Some(SyncStatus::Unknown);
            }
            if subject.config.persist_resource_health {
                pair.status.health = verdict.health.health.clone();
            }
            self.conditions.extend(shared_warning(verdict, subject));
            if namespaced && key.namespace.is_empty() {
                self.conditions.push(missing_namespace(verdict));
            }
        }

        self.sync = match (failed, in_sync) {
            (true, _) => SyncStatus::Unknown,
            (false, true) => SyncStatus::Synced,
            (false, false) => SyncStatus::OutOfSync,
        };
        let health = || self.pairs.iter().map(|pair| &pair.verdict.health);
        if self.blind_since().is_none() {
            self.health = application_health(health());
        }
        if let Some(error) = health().find_map(|health| health.error.as_ref()) {
            let message = format!("error setting app health: {error}");
            self.conditions
                .push(Condition::new(ConditionType::ComparisonError, message));
        }
    }
}

/// As in `CompareAppState`, a managed destination Namespace that does not exist yet counts as Synced.
fn is_awaited_namespace(verdict: &Verdict, app: &Application) -> bool {
    let is_destination =
        verdict.key.is_kind("", "Namespace") && verdict.key.name == app.spec.destination.namespace;
    is_destination
        && !verdict.is_live
        && verdict.sync.is_some()
        && app.spec.managed_namespace_metadata().is_some()
}

fn shared_warning(verdict: &Verdict, subject: &Subject<'_>) -> Option<Condition> {
    let other = verdict
        .tracked_by
        .as_ref()
        .filter(|owner| **owner != subject.scope.instance)?;
    let (key, ours, other) = (
        &verdict.key,
        subject.app.qualified_name(),
        other.replace('_', "/"),
    );
    let message = format!(
        "{}/{} is part of applications {ours} and {other}",
        key.kind, key.name
    );
    Some(Condition::new(
        ConditionType::SharedResourceWarning,
        message,
    ))
}

fn missing_namespace(verdict: &Verdict) -> Condition {
    let key = &verdict.key;
    let gvk = Gvk {
        group: key.group.clone(),
        version: verdict.version.clone(),
        kind: key.kind.clone(),
    };
    Condition::new(
        ConditionType::InvalidSpecError,
        format!("Namespace for {} {gvk} is missing.", key.name),
    )
}
