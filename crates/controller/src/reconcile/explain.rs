//! Logs what is in an Application's way, once for each change, and keeps what the commands show.

use tiphys_reconcile::app::Summary;
use tiphys_reconcile::diagnose::{Cause, State, diagnose_own, essence, notes};
use tracing::Span;

use super::env::{Env, Memory};
use crate::outside::Outside;

/// Gives every line within it the fields that stock's lines have.
pub(crate) fn span(app: &Summary, server: &str) -> Span {
    tracing::info_span!(
        "reconcile",
        application = app.key.name.as_str(),
        "app-namespace" = app.key.namespace.as_str(),
        "app-qualified-name" = %app.key,
        project = app.project.as_str(),
        "dest-server" = %tiphys_object::Redacted(server),
        "dest-namespace" = app.destination_namespace.as_str(),
    )
}

/// Call it after each reconciliation, with the Application as that left it.
pub(super) fn explain<O: Outside>(env: &Env<O>, app: &Summary, memory: &mut Memory<O>) {
    let diagnosis = diagnose_own(app, &env.definitions, env.config(), None, env.now().time());
    let (cause, summary) = (diagnosis.cause, diagnosis.summary);
    (env.services.metrics).noted(&app.key, cause, notes(cause, &memory.refresh));

    let is_setback = matches!(
        cause,
        Cause::Retrying | Cause::SyncEnded | Cause::AwaitingRepoServer
    );
    if diagnosis.state != State::Blocked && !is_setback {
        // A loop passes through the other states in every round.
        if diagnosis.state != State::Progressing && memory.logged.take().is_some() {
            tracing::info!("No longer blocked: {summary}");
        }
        return;
    }
    let detail = essence(diagnosis.details.first().map_or("", String::as_str));
    if memory
        .logged
        .as_ref()
        .is_some_and(|it| (it.0, &it.1) == (cause, &detail))
    {
        return;
    }
    let (code, next_at) = (
        cause.words().code,
        diagnosis.next_at.map(tracing::field::display),
    );
    match cause {
        // These are news of the cluster, and no fault in the work.
        Cause::SyncWindow
        | Cause::ClusterListing
        | Cause::Degraded
        | Cause::StuckRollout
        | Cause::Stale
        | Cause::UnansweredRefresh
        | Cause::SyncNotStarted => {
            tracing::info!(cause = code, detail, next_at, "Not deployed: {summary}");
        }
        _ => tracing::warn!(cause = code, detail, next_at, "Not deployed: {summary}"),
    }
    memory.logged = Some((cause, detail));
}
