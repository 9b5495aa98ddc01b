//! One reconciliation of one Application, under one Permit. [`reconcile`] tells the whole story.
//!
//! It waits only for its own requests. Whatever else has to wait says so in its [`Next`], and gives
//! up its worker.

pub(crate) mod compare;
mod delete;
mod env;
mod events;
pub(crate) mod explain;
mod owned;
mod record;
mod refresh;
mod scripts;
mod send;
mod sibling_orders;
mod siblings;
mod sync;
mod sync_env;

use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use futures::FutureExt;
use tiphys_ownership::{NotOwner, Permit};
use tiphys_reconcile::app::{Checks, Transition};
use tiphys_reconcile::interruption::{Backoff, Interruption, LONGEST_BACKOFF, UNCHECKED_LIMIT};
use tiphys_reconcile::next::{Level, Next};
use tiphys_reconcile::refresh::{due, until_resync};
use tiphys_reconcile::schedule::{Finished, Work};
use tracing::Instrument;

pub(crate) use self::env::{Env, Memory, Services};
pub(crate) use self::events::Events;
use self::owned::OwnedApp;
pub(crate) use self::owned::path_of;
pub(crate) use self::siblings::render_siblings;
use crate::outside::Outside;

/// Refreshes if that is due, and then takes one step of a sync or a deletion.
async fn reconcile<O: Outside>(
    env: &Env<O>,
    owned: &mut OwnedApp<'_, O>,
    work: &mut Work<Memory<O>>,
) -> Result<Next, Interruption> {
    let memory = &mut *work.memory;

    // Some Applications can only be told why nothing is done for them.
    if let Some(condition) = owned.malformed() {
        return refresh::refuse(env, owned, memory, vec![condition]).await;
    }
    if let Some(strikes) = work.assignment.quarantine {
        let since = *memory.quarantined_since.get_or_insert(env.now().instant);
        if let Some(wait) = env.now().until(since + UNCHECKED_LIMIT) {
            return Err(Interruption::Wait(wait));
        }
        let why = format!(
            "{strikes} replicas in a row crashed before they had reconciled this destination, so it is set aside and will be retried on one. Look for the cause in their logs"
        );
        refresh::give_up(env, owned, memory, &why).await?;
        return Ok(Next::default());
    }
    if let Some(wait) = memory.operation.notice_destination(owned.app(), env.now()) {
        return Err(Interruption::Wait(wait));
    }

    // A person who asked for a sync sees it begin before anything waits for the repo-server.
    let due = due(
        owned.app(),
        work.asked,
        owned.checks(),
        env.config().resync,
        env.now().time(),
    );
    sync::acknowledge(env, owned, work.has_processor).await?;

    // Render, compare, publish the tree, and store the status with any automated sync.
    let refreshed = match due {
        Some(due) => Box::pin(refresh::refresh(env, owned, memory, due)).await?,
        None => Next::default(),
    };

    // Run at most one wave of the sync, or take the deletion as far as it can go.
    let held = (memory.operation).hold_rolling_sync(owned.app(), owned.checks(), env.now());
    let changed = if let Some(wait) = held {
        wait
    } else if owned.app().operation.is_some() {
        Box::pin(sync::step(env, owned, memory, work.has_processor)).await?
    } else if owned.app().metadata.is_deleting() {
        Box::pin(delete::advance(env, owned, memory, work.has_processor)).await?
    } else {
        Next::default()
    };
    Ok(refreshed.and(changed))
}

/// What a reconciliation leaves for the main loop.
pub(crate) struct Reconciled<O: Outside> {
    pub work: Work<Memory<O>>,
    pub finished: Finished,
    /// An edit that it read before the watch brought it.
    pub edited_by_others: Option<Transition>,
}

/// The task of one reconciliation.
pub(crate) async fn run<O: Outside>(
    env: Env<O>,
    permit: Result<Permit, NotOwner>,
    mut work: Work<Memory<O>>,
    checks: Checks,
) -> Reconciled<O> {
    let (began, asked) = (env.now(), work.asked);
    let (mut finished, mut edited_by_others) = (Finished::default(), None);
    match permit {
        Err(cause) => finished.next = work.memory.backoff.retry(&cause.into(), asked, began).next,
        Ok(permit) => {
            let cluster = work.assignment.cluster.as_ref();
            let server = cluster.map_or(work.app.destination_server(), |it| &it.server);
            let span = explain::span(&work.app, server);
            let last_read = work.memory.last_read.take();
            let mut owned = OwnedApp::new(&env, permit, work.app.clone(), last_read, checks);
            let contained = contain(&env, &mut owned, &mut work).instrument(span.clone());
            ((finished.next, finished.is_whole), finished.time_spent) =
                with_processor_time(contained).await;
            finished.checked_at = owned.checks().last;
            let checked = owned.summary().as_checked_at(finished.checked_at);
            span.in_scope(|| explain::explain(&env, &checked, &mut work.memory));
            let (resync, now) = (env.config().resync, env.now().time());
            finished.resync_after =
                until_resync(owned.app(), owned.checks(), resync, fastrand::f64(), now);
            (work.memory.last_read, edited_by_others) = owned.finish();
        }
    }
    (env.services.metrics).worked(work.waited, env.now().since(began.instant));
    finished.is_settled = work.memory.refresh.is_settled();
    finished.orphans_in.clone_from(&work.memory.orphans_in);
    finished.followed = work.memory.memo.followed();
    finished.footprint = work.memory.memo.footprint();
    (env.services.metrics).reconciled(&work.app.key, &finished, env.now().since(began.instant));
    Reconciled {
        work,
        finished,
        edited_by_others,
    }
}

/// Turns an error into a retry. A panic costs this Application its status, and nothing else. Also
/// says whether the Application got a status, good or bad.
async fn contain<O: Outside>(
    env: &Env<O>,
    owned: &mut OwnedApp<'_, O>,
    work: &mut Work<Memory<O>>,
) -> (Next, bool) {
    let outcome = AssertUnwindSafe(reconcile(env, owned, work))
        .catch_unwind()
        .await;
    let has_ended = matches!(outcome, Ok(Ok(_)));
    let (next, unchecked) = match outcome {
        Ok(Ok(next)) => {
            work.memory.backoff = Backoff::default();
            (next, None)
        }
        Ok(Err(cause)) => {
            if cause.is_failure() {
                tracing::warn!(error = %cause, "Could not finish work on the Application; retrying");
            }
            let retry = work.memory.backoff.retry(&cause, work.asked, env.now());
            (retry.next, retry.unchecked)
        }
        Err(_) => {
            tracing::error!(
                "Work on the Application panicked; other Applications are not affected"
            );
            *work.memory = Memory::default();
            let why =
                "Tiphys hit a bug while working on it. Please report the panic in the owner's log";
            (
                Next::refresh_after(LONGEST_BACKOFF, Level::Target),
                Some(why.to_owned()),
            )
        }
    };
    if let Some(why) = &unchecked {
        // If this fails too, the other replicas notice that the status has stopped moving.
        let _ = refresh::give_up(env, owned, &mut work.memory, why).await;
    }
    (next, has_ended || unchecked.is_some())
}

/// Also gives the time that `future` spent running, as against waiting.
async fn with_processor_time<T>(future: impl Future<Output = T>) -> (T, Duration) {
    let (mut future, mut busy) = (std::pin::pin!(future), Duration::ZERO);
    let now = || Instant::from(tokio::time::Instant::now());
    let output = std::future::poll_fn(|context| {
        let resumed = now();
        let poll = future.as_mut().poll(context);
        busy += now() - resumed;
        poll
    });
    (output.await, busy)
}

/// Sends the Events that reconciliations record.
pub(crate) async fn send_events<O: Outside>(services: &Services<O>, pending: events::Pending) {
    let send = async |event: events::Event| {
        let creating = services
            .outside
            .create_event(&event.permit, &event.namespace, &event.body);
        if let Ok(Err(error)) = services.until_handoff(&event.permit, creating).await {
            tracing::debug!(%error, "Could not record an Event");
        }
    };
    pending.send_each(send).await;
}
