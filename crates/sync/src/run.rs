//! An operation from start to end: attempts, the time-out, history, and what is stored.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use tiphys_argocd::{
    Application, BackoffError, HistoryEntry, Operation, OperationPhase, OperationState,
    ResourceResult, Retry, Source, SyncOperation, SyncResult, Time,
};

use crate::message;

/// Stored with `Terminating`, which is how a successor knows the cause.
const TIMED_OUT: &str = "operation is terminating due to timeout";

const TOO_LARGE: &str = "The operation's results are too large to store in the Application, so the \
    sync was stopped. Split the Application, or sync with ApplyOutOfSyncOnly=true";

/// So many retries may follow each other at a second's distance.
const QUICK_RETRIES: i64 = 10;
const MAX_RETRY_FLOOR: Duration = Duration::from_secs(10);

/// How a step ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StepResult {
    Waiting {
        message: String,
        pause: Pause,
    },
    Succeeded(String),
    Failed(String),
    /// Failed, and not to be retried.
    Abandoned(String),
    Error(String),
}

/// When to take the next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// After this long and no sooner, so that other controllers can react to what was applied.
    Settle(Duration),
    /// When the Application or one of its objects changes, or else after this long.
    Watch(Duration),
}

/// The operation of one Application: what has happened, and how much of that is stored.
#[derive(Clone, Debug)]
pub struct Run {
    pub(crate) state: OperationState,
    /// `None` until the operation's first write.
    stored: Option<OperationState>,
    timeout: Option<Duration>,
}

impl Run {
    /// Starts the requested operation, or takes up the one under way. `None` without a request.
    pub fn resume(app: &Application, timeout: Option<Duration>, now: Timestamp) -> Option<Self> {
        let operation = app.operation.as_ref()?;
        let stored = under_way(app).cloned();
        let state = stored.clone();
        let mut run = Self {
            state: state.unwrap_or_else(|| start(app, operation, now)),
            stored,
            timeout,
        };
        if !run.is_terminating() && run.time_left(now) == Some(Duration::ZERO) {
            run.state.phase = OperationPhase::Terminating;
            run.state.message = TIMED_OUT.into();
        }
        if run.backoff(now) == Some(Duration::ZERO) {
            run.begin_retry();
        }
        let state = &mut run.state;
        if let (None, Some(sync)) = (&state.sync_result, &state.operation.sync) {
            state.sync_result = Some(first_result(app, sync));
        }
        Some(run)
    }

    /// Takes over what `earlier` carried out in this same attempt and could not store. Hooks and
    /// failures are left out: a step finds those again, and must store them before it goes on.
    pub fn recall(&mut self, earlier: &Self) {
        fn attempt(run: &Run) -> Option<impl PartialEq> {
            let stored = (run.stored.as_ref()).filter(|stored| stored.finished_at.is_none())?;
            let result = run.state.sync_result.as_ref()?;
            Some((
                stored.started_at,
                stored.retry_count,
                &result.revision,
                &result.revisions,
            ))
        }
        let is_same_attempt = attempt(self).is_some() && attempt(self) == attempt(earlier);
        let (true, Some(ours), Some(theirs)) = (
            is_same_attempt,
            &mut self.state.sync_result,
            &earlier.state.sync_result,
        ) else {
            return;
        };
        let identity = |result: &ResourceResult| (result.key(), result.sync_phase);
        let known: HashSet<_> = ours.resources.iter().map(identity).collect();
        let is_recalled = |result: &&ResourceResult| {
            matches!(
                result.hook_phase,
                Some(OperationPhase::Running | OperationPhase::Succeeded)
            ) && result.hook_type.is_none()
                && !known.contains(&identity(result))
        };
        ours.resources
            .extend(theirs.resources.iter().filter(is_recalled).cloned());
    }

    pub fn state(&self) -> &OperationState {
        &self.state
    }

    pub fn is_terminating(&self) -> bool {
        self.state.phase == OperationPhase::Terminating
    }

    /// Whether the Application shows that the operation has started.
    pub fn is_stored(&self) -> bool {
        self.stored.is_some()
    }

    /// Whether something has been applied whose health is still open.
    pub fn has_running_tasks(&self) -> bool {
        let mut results = self.state.sync_result.iter().flat_map(|r| &r.resources);
        results.any(|result| result.hook_phase == Some(OperationPhase::Running))
    }

    /// What is left of the wait before the next attempt. While there is one, take no step.
    pub fn backoff(&self, now: Timestamp) -> Option<Duration> {
        let state = &self.state;
        let failed_at = (state.finished_at).filter(|_| state.phase == OperationPhase::Running)?;
        // A malformed back-off ends the operation when its first retry is planned.
        let wait = retry_wait(&state.operation.retry, state.retry_count);
        Some(until(failed_at, wait.unwrap_or_default(), now))
    }

    /// How long until the operation times out.
    pub fn time_left(&self, now: Timestamp) -> Option<Duration> {
        let timeout = self.timeout.filter(|_| !self.is_terminating())?;
        Some(until(self.state.started_at, timeout, now))
    }

    /// What this attempt renders: its sources, and the revision of each. A revision that is empty
    /// or missing stands for the source's `targetRevision`.
    pub fn sources(&self) -> (&[Source], &[String]) {
        match &self.state.sync_result {
            None => (&[], &[]),
            Some(result) if self.has_multiple_sources() => (&result.sources, &result.revisions),
            Some(result) => (
                std::slice::from_ref(&result.source),
                std::slice::from_ref(&result.revision),
            ),
        }
    }

    pub fn has_multiple_sources(&self) -> bool {
        let result = self.state.sync_result.as_ref();
        result.is_some_and(|result| !result.sources.is_empty())
    }

    /// Fixes the revisions that later steps render, whatever is committed meanwhile.
    pub(crate) fn pin(&mut self, revisions: Vec<String>) {
        let result = self.state.sync_result.get_or_insert_default();
        if result.sources.is_empty() {
            result.revision = revisions.into_iter().next().unwrap_or_default();
            result.revisions.clear();
        } else {
            result.revision.clear();
            result.revisions = revisions;
        }
    }

    /// Whether a successor would take up this very attempt. Until then no cluster may be changed.
    pub(crate) fn is_attempt_stored(&self) -> bool {
        fn attempt(state: &OperationState) -> impl PartialEq {
            let result = state.sync_result.as_ref();
            let revisions = result.map(|result| (&result.revision, &result.revisions));
            (state.phase, state.finished_at, revisions)
        }
        (self.stored.as_ref()).is_some_and(|stored| attempt(stored) == attempt(&self.state))
    }

    /// Takes in the outcome of a step. `None` means that the operation is over.
    pub fn conclude(&mut self, outcome: StepResult, now: Timestamp) -> Option<Pause> {
        let (phase, message) = match outcome {
            StepResult::Waiting { message, pause } => {
                self.state.message = message;
                return Some(pause);
            }
            StepResult::Succeeded(message) => {
                self.finish(OperationPhase::Succeeded, message, now);
                return None;
            }
            StepResult::Abandoned(message) => {
                let message = message::shorten(message, message::MAX_OPERATION_BYTES);
                self.finish(OperationPhase::Failed, message, now);
                return None;
            }
            StepResult::Failed(message) => (OperationPhase::Failed, message),
            StepResult::Error(message) => (OperationPhase::Error, message),
        };
        let mut message = message::shorten(message, message::MAX_OPERATION_BYTES);
        let (retry, retries) = (&self.state.operation.retry, self.state.retry_count);
        if !self.is_terminating() && (retry.limit < 0 || retries < retry.limit) {
            return self.plan_retry(&message, now);
        }
        if self.is_terminating() && self.state.message == TIMED_OUT {
            message.push_str(", triggered by controller sync timeout");
        }
        if retries > 0 {
            message = format!("{message} (retried {retries} times).");
        }
        self.finish(phase, message, now);
        None
    }

    /// Ends the operation in a state small enough to store. Another attempt would fare no better.
    pub fn give_up_as_too_large(&mut self, now: Timestamp) {
        if let Some(result) = &mut self.state.sync_result {
            result.resources.clear();
        }
        if let Some(sync) = &mut self.state.operation.sync {
            sync.manifests.clear();
        }
        self.finish(OperationPhase::Error, TOO_LARGE.into(), now);
    }

    /// Whether `app` still asks for this operation, at the attempt that was last stored.
    pub fn is_current(&self, app: &Application) -> bool {
        let identity = |state: &OperationState| (state.started_at, state.retry_count);
        match (&app.operation, &self.stored) {
            (None, _) => false,
            (Some(asked), None) => *asked == self.state.operation && under_way(app).is_none(),
            (Some(_), Some(stored)) => under_way(app).map(identity) == Some(identity(stored)),
        }
    }

    /// `app` with this operation's progress, or `None` if it has moved on to another. A request to
    /// terminate survives. The final phase, history and the end of the request go together, so no
    /// interruption can record a sync twice.
    pub fn put_on(&self, app: &Application) -> Option<Application> {
        if !self.is_current(app) {
            return None;
        }
        let mut app = app.clone();
        let mut state = self.state.clone();
        let asked_to_stop = under_way(&app).is_some_and(|s| s.phase == OperationPhase::Terminating);
        if state.phase.is_final() {
            app.operation = None;
            record_history(&mut app, &state);
        } else if asked_to_stop && !self.is_terminating() {
            state.phase = OperationPhase::Terminating;
            state.message = "operation is terminating".into();
        }
        app.status.operation_state = Some(state);
        Some(app)
    }

    /// Takes in the Application as it was stored after [`Self::put_on`].
    pub fn handle_stored(&mut self, app: &Application) {
        self.stored.clone_from(&app.status.operation_state);
        if let Some(stored) = &self.stored {
            self.state.phase = stored.phase;
        }
    }

    /// The message of the `OperationCompleted` Event.
    pub fn summary(&self) -> String {
        let state = &self.state;
        let sync = state.operation.sync.as_ref();
        let subject = match sync.is_some_and(|sync| !sync.resources.is_empty()) {
            true => "Partial sync operation",
            false => "Sync operation",
        };
        let target = (state.sync_result.as_ref()).map(|result| format!(" to {}", result.revision));
        let target = target.unwrap_or_default();
        match state.phase {
            OperationPhase::Succeeded => format!("{subject}{target} succeeded"),
            _ => format!("{subject}{target} failed: {}", state.message),
        }
    }

    /// `Running` together with `finishedAt` is how stock stores the wait for another attempt. Like
    /// `processRequestedAppOperation`, the first wait is already `duration * factor`.
    fn plan_retry(&mut self, failure: &str, now: Timestamp) -> Option<Pause> {
        let attempt = self.state.retry_count.saturating_add(1);
        let wait = match retry_wait(&self.state.operation.retry, attempt) {
            Ok(wait) => wait,
            Err(error) => {
                let message = format!("{failure} (failed to retry: {error})");
                self.finish(OperationPhase::Error, message, now);
                return None;
            }
        };
        let at = (Time::from(now) + wait).timestamp().strftime("%-I:%M%p");
        self.state.message = format!("{failure}. Retrying attempt #{attempt} at {at}.");
        self.state.retry_count = attempt;
        self.state.finished_at = Some(now.into());
        self.backoff(now).map(Pause::Watch)
    }

    fn begin_retry(&mut self) {
        let state = &mut self.state;
        let mut revisions = "";
        if let Some(sync) = &mut state.operation.sync
            && state.operation.retry.refresh
        {
            sync.revision.clear();
            sync.revisions.clear();
            revisions = " with latest revisions";
        }
        state.message = format!(
            "Retrying operation{revisions}. Attempt #{}",
            state.retry_count
        );
        state.finished_at = None;
        state.sync_result = None;
    }

    fn finish(&mut self, phase: OperationPhase, message: String, now: Timestamp) {
        self.state.phase = phase;
        self.state.message = message;
        self.state.finished_at = Some(now.into());
    }
}

/// The wait that the policy asks for, but no less than a floor that grows once the first retries have
/// failed. A back-off of 0 with no limit would otherwise write to the hub without pause for ever.
fn retry_wait(retry: &Retry, attempt: i64) -> Result<Duration, BackoffError> {
    let beyond = u32::try_from(attempt.saturating_sub(QUICK_RETRIES).max(0)).unwrap_or(u32::MAX);
    let floor = Duration::from_secs(2u64.saturating_pow(beyond)).min(MAX_RETRY_FLOOR);
    Ok(retry.wait(attempt)?.max(floor))
}

fn under_way(app: &Application) -> Option<&OperationState> {
    let state = app.status.operation_state.as_ref();
    state.filter(|state| !state.phase.is_final())
}

fn record_history(app: &mut Application, state: &OperationState) {
    let (Some(sync), Some(result)) = (&state.operation.sync, &state.sync_result) else {
        return;
    };
    if state.phase != OperationPhase::Succeeded || sync.dry_run || !sync.resources.is_empty() {
        return;
    }
    let history = &mut app.status.history;
    history.push(HistoryEntry {
        id: history.last().map_or(0, |last| last.id.saturating_add(1)),
        deploy_started_at: Some(state.started_at),
        deployed_at: state.finished_at.unwrap_or(state.started_at),
        initiated_by: state.operation.initiated_by.clone(),
        revision: result.revision.clone(),
        revisions: result.revisions.clone(),
        sources: result.sources.clone(),
        source: match result.sources.is_empty() {
            true => result.source.clone(),
            false => Source::default(),
        },
        ..HistoryEntry::default()
    });
    history.drain(..history.len().saturating_sub(app.spec.history_limit()));
}

/// The state of an operation that starts now.
pub(crate) fn start(app: &Application, operation: &Operation, now: Timestamp) -> OperationState {
    OperationState {
        operation: operation.clone(),
        started_at: now.into(),
        sync_result: operation.sync.as_ref().map(|sync| first_result(app, sync)),
        ..OperationState::default()
    }
}

/// Pins the sources of an attempt: the operation's, else the spec's.
fn first_result(app: &Application, sync: &SyncOperation) -> SyncResult {
    let (source, sources) = if sync.source.is_some() || !sync.sources.is_empty() {
        (sync.source.clone(), sync.sources.clone())
    } else {
        let first = app.spec.effective_sources().first().cloned();
        (first, app.spec.sources.clone())
    };
    SyncResult {
        source: source.unwrap_or_default(),
        sources,
        revision: sync.revision.clone(),
        revisions: sync.revisions.clone(),
        ..SyncResult::default()
    }
}

/// What is left at `now` of a `wait` that began at `since`.
pub(crate) fn until(since: Time, wait: Duration, now: Timestamp) -> Duration {
    let elapsed = now.duration_since(since.timestamp());
    if elapsed.is_negative() {
        wait.saturating_add(elapsed.unsigned_abs())
    } else {
        wait.saturating_sub(elapsed.unsigned_abs())
    }
}

/// Sync windows open on whole minutes.
pub(crate) fn until_next_minute(now: Timestamp) -> Duration {
    Duration::from_secs(60 - now.as_second().rem_euclid(60).unsigned_abs())
}
