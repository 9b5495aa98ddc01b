//! Whether a comparison calls for an automated sync.

use std::time::Duration;

use jiff::Timestamp;
use tiphys_argocd::{
    Application, Condition, ConditionType, Initiator, Operation, OperationPhase, OperationState,
    ResourceStatus, Retry, SelectedResource, Source, SyncOperation, SyncStatus,
};

use tiphys_object::ObjectKey;

use crate::run::{self, until, until_next_minute};
use crate::{message, outage};

/// The retries of an automated sync whose policy names none.
const DEFAULT_RETRY_LIMIT: i64 = 5;

/// The wait between two attempts to heal one Application.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SelfHeal {
    Fixed(Duration),
    /// No wait before the first attempt, then `first`, growing by `factor`. A `cap` of zero is none.
    Backoff {
        first: Duration,
        factor: u32,
        cap: Duration,
    },
}

impl Default for SelfHeal {
    fn default() -> Self {
        Self::Backoff {
            first: Duration::from_secs(2),
            factor: 3,
            cap: Duration::from_secs(300),
        }
    }
}

impl SelfHeal {
    /// The wait after this many attempts in a row.
    pub fn wait_after(self, attempts: i64) -> Duration {
        match self {
            Self::Fixed(wait) => wait,
            Self::Backoff { .. } if attempts <= 0 => Duration::ZERO,
            Self::Backoff { first, factor, cap } => {
                let steps = u32::try_from(attempts - 1).unwrap_or(u32::MAX);
                let wait = first.saturating_mul(factor.max(1).saturating_pow(steps));
                if cap.is_zero() { wait } else { wait.min(cap) }
            }
        }
    }
}

/// What the decision needs beyond the Application.
#[derive(Clone, Copy, Debug)]
pub struct AutoSyncInput<'a> {
    pub now: Timestamp,
    /// Whether the project's sync windows allow an automated sync.
    pub window_is_open: bool,
    /// False when `manifest-generate-paths` showed that no commit since [`last_attempt`] has touched
    /// this Application.
    pub revisions_may_differ: bool,
    /// Whether the render holds no object to apply, hooks aside.
    pub renders_nothing: bool,
    /// As in [`Observation`](crate::Observation): while there is one, a sync prunes nothing.
    pub undiscovered_api: Option<&'a str>,
    /// The prunes that are put off, in order. They are for [`resume_prunes`], not for a self-heal.
    pub put_off: &'a [ObjectKey],
    pub self_heal: SelfHeal,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AutoSync {
    Idle,
    /// A sync is wanted but not yet allowed. Compare again after this long.
    Later(Duration),
    /// The Application now holds a started operation. Once that is stored, `event` is the message
    /// of the `OperationStarted` Event.
    Started {
        event: String,
    },
}

/// Decides on an Application whose `status.sync` and `status.resources` are fresh, and leaves the
/// outcome in it: the `SyncError` condition, or an operation together with its started state. The
/// caller stores all that with the status, in one write conditional on `resourceVersion`.
pub fn auto_sync(app: &mut Application, input: AutoSyncInput) -> AutoSync {
    let now = input.now;
    let decision = decide(app, input);
    if !input.window_is_open {
        return match decision {
            Decision::Start(_) | Decision::Wait(_) => AutoSync::Later(until_next_minute(now)),
            Decision::Nothing | Decision::Refuse(_) => AutoSync::Idle,
        };
    }
    let (outcome, refusal) = match decision {
        Decision::Nothing => (AutoSync::Idle, None),
        Decision::Refuse(reason) => (AutoSync::Idle, Some(reason)),
        Decision::Wait(wait) => (AutoSync::Later(wait), None),
        Decision::Start(operation) => {
            let revisions = compared_revisions(app).join(", ");
            app.status.operation_state = Some(run::start(app, &operation, now));
            app.operation = Some(*operation);
            let event = format!("Initiated automated sync to '{revisions}'");
            (AutoSync::Started { event }, None)
        }
    };
    let kind = ConditionType::SyncError;
    let condition = refusal.map(|reason| Condition::new(kind, reason));
    app.status
        .replace_conditions(&[kind], condition, now.into());
    outcome
}

/// Whether `app`, with its status as it is, calls for an automated sync now or after a wait.
pub fn calls_for_sync(app: &Application) -> bool {
    let input = AutoSyncInput {
        now: Timestamp::MAX,
        window_is_open: true,
        revisions_may_differ: true,
        renders_nothing: app.status.resources.iter().all(|it| it.requires_pruning),
        undiscovered_api: None,
        put_off: &[],
        self_heal: SelfHeal::default(),
    };
    matches!(decide(app, input), Decision::Start(_) | Decision::Wait(_))
}

enum Decision {
    Nothing,
    Refuse(String),
    Wait(Duration),
    Start(Box<Operation>),
}

fn decide(app: &Application, input: AutoSyncInput) -> Decision {
    let Some(policy) = app.spec.automated() else {
        return Decision::Nothing;
    };
    let resources = &app.status.resources;
    let only_prunes = (resources.iter().filter(|resource| is_drifted(resource)))
        .all(|resource| resource.requires_pruning);
    let last = app.status.operation_state.as_ref();
    let rest = last.and_then(|last| outage::rest_after(last, input.now));
    // The hooks that a sync left out when it was cut short are owed even if no object differs.
    let is_owed = last.is_some_and(|last| {
        let is_whole = (last.operation.sync.iter()).all(|sync| sync.resources.is_empty());
        last.message.starts_with(message::SUPERSEDED) || rest.is_some() && is_whole
    });
    let is_wanted = match app.status.sync.status {
        Some(SyncStatus::OutOfSync) => is_owed || policy.prunes() || !only_prunes,
        Some(SyncStatus::Synced) => is_owed,
        _ => false,
    };
    if app.operation.is_some() || app.metadata.is_deleting() || !is_wanted {
        return Decision::Nothing;
    }
    if let Some(rest) = rest.filter(|rest| !rest.is_zero())
        && last.is_some_and(|last| aimed_at_the_same(app, last, input))
    {
        return Decision::Wait(rest);
    }
    if let Some(api) = input.undiscovered_api.filter(|_| only_prunes && !is_owed) {
        return Decision::Refuse(format!(
            "Skipping sync attempt: {}",
            message::undiscovered(api)
        ));
    }

    let mut sync = full_sync(app, policy.prunes());
    let is_unfinished = |last: &OperationState| {
        input.undiscovered_api.is_none() && policy.prunes() && has_put_off_prunes(last)
    };
    let last = last.filter(|last| !is_unfinished(last) && !is_owed);
    if let Some(last) = last.filter(|last| aimed_at_the_same(app, last, input)) {
        if last.phase != OperationPhase::Succeeded && !is_partial(last) && rest.is_none() {
            let revisions = last_attempt(app)
                .map(|it| it.revisions.join(" "))
                .unwrap_or_default();
            let message = &last.message;
            return Decision::Refuse(format!(
                "Failed last sync attempt to [{revisions}]: {message}"
            ));
        }
        let mut drifted = (resources.iter()).filter(|it| it.status == Some(SyncStatus::OutOfSync));
        let is_put_off = |it: &ResourceStatus| input.put_off.binary_search(&it.key()).is_ok();
        if !policy.self_heals() || !input.put_off.is_empty() && drifted.all(is_put_off) {
            return Decision::Nothing;
        }
        let attempts =
            (last.operation.sync.as_ref()).map_or(0, |sync| sync.auto_heal_attempts_count);
        let finished = last.finished_at.unwrap_or(last.started_at);
        let wait = input.self_heal.wait_after(attempts);
        // Another replica's clock may be ahead of ours, which must not lengthen the wait.
        let left = until(finished, wait, input.now).min(wait);
        if !left.is_zero() {
            return Decision::Wait(left);
        }
        sync.auto_heal_attempts_count = attempts.saturating_add(1);
        let drifted = resources.iter().filter(|resource| is_drifted(resource));
        sync.resources = drifted.map(select).collect();
    }

    let would_empty = input.renders_nothing && resources.iter().any(|it| it.requires_pruning);
    if policy.prunes() && !policy.allows_empty() && would_empty {
        let revisions = compared_revisions(app).join(" ");
        return Decision::Refuse(format!(
            "Skipping sync attempt to [{revisions}]: {}",
            message::WOULD_EMPTY
        ));
    }

    Decision::Start(Box::new(automated(app, sync)))
}

fn automated(app: &Application, sync: SyncOperation) -> Operation {
    let retry = (app.spec.sync_policy.as_ref()).and_then(|policy| policy.retry.clone());
    Operation {
        sync: Some(sync),
        initiated_by: Initiator {
            automated: true,
            ..Initiator::default()
        },
        retry: retry.unwrap_or(Retry {
            limit: DEFAULT_RETRY_LIMIT,
            ..Retry::default()
        }),
        ..Operation::default()
    }
}

/// Starts a sync that prunes `keys` and does nothing else. With an `initiator` it completes that
/// person's last sync, and keeps its options.
pub fn resume_prunes(
    app: &mut Application,
    keys: &[ObjectKey],
    initiator: Option<Initiator>,
    now: Timestamp,
) -> AutoSync {
    let mut sync = full_sync(app, true);
    let selected = keys.iter().map(|key| SelectedResource {
        group: key.group.clone(),
        kind: key.kind.clone(),
        namespace: key.namespace.clone(),
        name: key.name.clone(),
        ..SelectedResource::default()
    });
    sync.resources = selected.collect();
    let last = app.status.operation_state.as_ref();
    if let Some(last) = last
        .and_then(|it| it.operation.sync.as_ref())
        .filter(|_| initiator.is_some())
    {
        sync.sync_options.clone_from(&last.sync_options);
        sync.manifests.clone_from(&last.manifests);
    }
    let mut operation = automated(app, sync);
    operation.initiated_by = initiator.unwrap_or(operation.initiated_by);
    app.status.operation_state = Some(run::start(app, &operation, now));
    app.operation = Some(operation);
    let event = "Initiated a sync of the prunes that were put off".to_owned();
    AutoSync::Started { event }
}

fn is_drifted(resource: &ResourceStatus) -> bool {
    resource.status != Some(SyncStatus::Synced)
}

/// Like stock's `autoSync`, this leaves out the namespace.
fn select(resource: &ResourceStatus) -> SelectedResource {
    SelectedResource {
        group: resource.group.clone(),
        kind: resource.kind.clone(),
        name: resource.name.clone(),
        ..SelectedResource::default()
    }
}

fn full_sync(app: &Application, prune: bool) -> SyncOperation {
    let sources = app.spec.effective_sources().into_owned();
    let (source, sources) = if app.spec.has_multiple_sources() {
        (None, sources)
    } else {
        (sources.into_iter().next(), Vec::new())
    };
    SyncOperation {
        source,
        sources,
        revision: app.status.sync.revision.clone(),
        revisions: app.status.sync.revisions.clone(),
        prune,
        sync_options: app.spec.sync_options().iter().map(str::to_owned).collect(),
        ..SyncOperation::default()
    }
}

/// What the last sync of the whole Application was for, whether or not it succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attempt<'a> {
    pub sources: &'a [Source],
    pub revisions: &'a [String],
}

/// After a dry run or a person's selective sync, which deploy no commit, this is from the history.
pub fn last_attempt(app: &Application) -> Option<Attempt<'_>> {
    let last = app.status.operation_state.as_ref()?;
    let (source, sources, revision, revisions) = if is_partial(last) {
        let it = app.status.history.last()?;
        (&it.source, &it.sources, &it.revision, &it.revisions)
    } else {
        let it = last.sync_result.as_ref()?;
        (&it.source, &it.sources, &it.revision, &it.revisions)
    };
    Some(match app.spec.has_multiple_sources() {
        true => Attempt { sources, revisions },
        false => Attempt {
            sources: std::slice::from_ref(source),
            revisions: std::slice::from_ref(revision),
        },
    })
}

/// Whether the operation was a dry run or a person's selective sync.
pub fn is_partial(state: &OperationState) -> bool {
    let is_manual = !state.operation.initiated_by.automated;
    (state.operation.sync.as_ref())
        .is_some_and(|sync| sync.dry_run || is_manual && !sync.resources.is_empty())
}

/// Whether the sources and revisions just compared have been attempted. An operation that ended
/// before it had a result counts, so that it is not repeated for ever.
fn aimed_at_the_same(app: &Application, last: &OperationState, input: AutoSyncInput) -> bool {
    let Some(attempt) = last_attempt(app) else {
        return last.sync_result.is_none() && last.phase.is_final();
    };
    *attempt.sources == *app.spec.effective_sources()
        && (!input.revisions_may_differ || attempt.revisions == compared_revisions(app))
}

fn has_put_off_prunes(last: &OperationState) -> bool {
    let mut results = last.sync_result.iter().flat_map(|it| &it.resources);
    last.phase == OperationPhase::Succeeded
        && results.any(|it| it.message.contains(message::UNDISCOVERED))
}

fn compared_revisions(app: &Application) -> &[String] {
    if app.spec.has_multiple_sources() {
        &app.status.sync.revisions
    } else {
        std::slice::from_ref(&app.status.sync.revision)
    }
}
