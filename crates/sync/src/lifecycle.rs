//! An operation from start to end: attempts, the time-out, and history.

use std::time::Duration;

use jiff::Timestamp;
use tiphys_argocd::{Application, Operation, OperationState, SyncOperation, SyncResult, Time};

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
