//! What a diagnosis needs to know of an Application that is not simply green.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tiphys_argocd::{
    ConditionType, Health, HealthStatus, Operation, OperationPhase, ResourceStatus, ResultCode,
    SyncResult, SyncStatus, Time,
};
use tiphys_object::{Manifest, ObjectKey};
use tiphys_sync::tells_of_outage;

use super::excerpt::{Excerpt, OperationExcerpt, StatusExcerpt, lenient};

/// So many objects are named in each list.
const NAMED: usize = 5;

#[derive(Clone, Debug, Default)]
pub struct Details {
    pub deleted_at: Option<Time>,
    pub finalizers: Vec<String>,
    pub health_since: Option<Time>,
    /// Since when its dry source has not been hydrated, and why.
    pub failed_hydration: Option<(Option<Time>, String)>,
    /// A sentence on each of the first objects that are out of sync.
    pub differing: Vec<String>,
    /// Whether all that differs is objects that Git no longer has, and the policy does not prune.
    pub awaits_prune: bool,
    /// Empty unless the controller stores the health of each object in the Application.
    pub unhealthy: Vec<String>,

    /// The rest is of the operation under way, or else of the last.
    pub is_automated: bool,
    /// Whether it is stored as running, and has nothing to show for a first step.
    pub is_queued: bool,
    pub finished_at: Option<Time>,
    pub retries: i64,
    /// Set while it waits for its next attempt.
    pub retry_at: Option<Time>,
    /// How many times in a row the same revision has been healed.
    pub heals: i64,
    /// Whether it succeeded, with the revisions now compared.
    pub has_synced_this: bool,
    pub failure: Option<FailedSync>,
}

/// A sync of the revisions now compared, which has ended badly. Dry runs do not count.
#[derive(Clone, Debug)]
pub struct FailedSync {
    pub message: String,
    /// A sentence on each of the first objects or hooks that failed.
    pub tasks: Vec<String>,
    /// Whether something gave no answer, as against a refusal.
    pub is_outage: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Revisions {
    revision: String,
    revisions: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Results {
    resources: Vec<IgnoredAny>,
}

impl Details {
    pub(super) fn of(excerpt: &Excerpt<'_>) -> Option<Self> {
        let Excerpt {
            metadata,
            spec,
            status,
            ..
        } = excerpt;
        let state = status.operation_state.as_ref();
        let failed_hydration = spec.source_hydrator.and_then(|_| failed_hydration(status));
        let is_plain = failed_hydration.is_none()
            && SyncStatus::parse(&status.sync.status) == Some(SyncStatus::Synced)
            && HealthStatus::parse(&status.health.status) == Some(HealthStatus::Healthy)
            && metadata.deletion_timestamp.is_none()
            && state.is_none_or(|it| it.phase == OperationPhase::Succeeded.as_str());
        if is_plain {
            return None;
        }
        // A sync rewrites the Application many times, and its message says what it waits for.
        let is_syncing = state.is_some_and(|it| it.phase == OperationPhase::Running.as_str());
        let resources: Vec<ResourceStatus> = read(status.resources.filter(|_| !is_syncing));
        let differing = || {
            resources
                .iter()
                .filter(|it| it.status == Some(SyncStatus::OutOfSync))
        };
        let finalizers = metadata.finalizers.list_at(&[]).iter();
        let mut this = Self {
            failed_hydration,
            deleted_at: metadata.deletion_timestamp,
            finalizers: finalizers
                .filter_map(|it| Some(it.as_str()?.to_owned()))
                .collect(),
            health_since: read(status.health.last_transition_time),
            differing: first(differing().map(difference)),
            awaits_prune: spec.sync_policy["automated"]["prune"] != true
                && differing().next().is_some()
                && differing().all(|it| it.requires_pruning),
            unhealthy: first(
                resources
                    .iter()
                    .filter_map(|it| ill_health(&it.key(), it.health.as_ref()?)),
            ),
            ..Self::default()
        };
        if let Some(state) = state {
            this.add_operation(
                state,
                (read(status.sync.revision), read(status.sync.revisions)),
            );
        }
        Some(this)
    }

    fn add_operation(&mut self, state: &OperationExcerpt<'_>, compared: (String, Vec<String>)) {
        let operation: Operation = read(state.operation);
        let sync = operation.sync.unwrap_or_default();
        self.is_automated = operation.initiated_by.automated;
        self.finished_at = state.finished_at;
        self.retries = state.retry_count.as_i64().unwrap_or(0);
        self.heals = sync.auto_heal_attempts_count;
        match OperationPhase::parse(&state.phase) {
            Some(OperationPhase::Running) => {
                let wait = operation.retry.wait(self.retries).unwrap_or_default();
                self.retry_at = state.finished_at.map(|at| at + wait);
                self.is_queued = self.retries == 0
                    && state.message.as_ref().is_none_or(String::is_empty)
                    && read::<Results>(state.sync_result).resources.is_empty();
            }
            Some(OperationPhase::Failed | OperationPhase::Error) if !sync.dry_run => {
                let result: SyncResult = read(state.sync_result);
                let failed = result.resources.iter().filter(|it| {
                    it.status == Some(ResultCode::SyncFailed)
                        || matches!(
                            it.hook_phase,
                            Some(OperationPhase::Failed | OperationPhase::Error)
                        )
                });
                let tasks = first(failed.map(|it| format!("{}: {}", label(&it.key()), it.message)));
                let message = state.message.clone().unwrap_or_default();
                let is_outage = tells_of_outage(&message, &result.resources);
                let is_current = (result.revision, result.revisions) == compared;
                self.failure = is_current.then_some(FailedSync {
                    message,
                    tasks,
                    is_outage,
                });
            }
            Some(OperationPhase::Succeeded) if !sync.dry_run => {
                let synced: Revisions = read(state.sync_result);
                self.has_synced_this = (synced.revision, synced.revisions) == compared;
            }
            _ => {}
        }
    }
}

/// The warning also stands during a retry, and while no hydrator runs. Stock never removes it, so a
/// later success outranks it.
fn failed_hydration(status: &StatusExcerpt<'_>) -> Option<(Option<Time>, String)> {
    let run = &status.source_hydrator["currentOperation"];
    let ended_at = Time::parse(run.str_at(&["finishedAt"]));
    if run["phase"] == "Failed" {
        return Some((ended_at, run.str_at(&["message"]).to_owned()));
    }
    let mut conditions = status.conditions.list_at(&[]).iter();
    let warning = conditions.find(|it| it["type"] == ConditionType::HydrationWarning.as_str())?;
    let since = Time::parse(warning.str_at(&["lastTransitionTime"]));
    let is_left_over = run["phase"] == "Hydrated" && ended_at > since;
    (!is_left_over).then(|| (since, warning.str_at(&["message"]).to_owned()))
}

/// `Deployment shop/web`.
pub fn label(key: &ObjectKey) -> String {
    let slash = if key.namespace.is_empty() { "" } else { "/" };
    format!("{} {}{slash}{}", key.kind, key.namespace, key.name)
}

pub(crate) fn ill_health(key: &ObjectKey, health: &Health) -> Option<String> {
    let status = health.status.filter(|it| *it != HealthStatus::Healthy)?;
    let colon = if health.message.is_empty() { "" } else { ": " };
    Some(format!(
        "{} is {status}{colon}{}",
        label(key),
        health.message
    ))
}

/// The first few, and how many are left out.
pub fn first(mut lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut named: Vec<_> = lines.by_ref().take(NAMED).collect();
    let more = lines.count();
    named.extend((more > 0).then(|| format!("and {more} more")));
    named
}

fn difference(resource: &ResourceStatus) -> String {
    let how = match resource.requires_pruning {
        true => "is no longer in Git",
        false => "is out of sync",
    };
    format!("{} {how}", label(&resource.key()))
}

fn read<'a, T: Deserialize<'a> + Default>(raw: Option<&'a RawValue>) -> T {
    raw.map(lenient).unwrap_or_default()
}
