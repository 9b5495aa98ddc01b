//! The course of a visit, and what follows from its outcome.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use tiphys_argocd::{Application, Condition, ConditionType, Time};
use tiphys_ownership::{Destination, NotOwner, Permit};

use super::{BLIND_LIMIT, Memory, Next, Visit, VisitError};
use crate::hub::{AppKey, StoredApp};
use crate::refresh::{self, Level};
use crate::scheduler::{Outcome, Turn};
use crate::{Context, deletion, operation};

/// How long the owner of a new destination leaves the old one's owner to notice. It is longer than
/// [`READ_VALIDITY`](tiphys_ownership::READ_VALIDITY).
const DESTINATION_WAIT: Duration = Duration::from_secs(10);

const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// Visits one Application. A panic costs that Application its status, and nothing else.
pub(crate) async fn run(context: &Arc<Context>, key: &AppKey, turn: Turn) -> Outcome {
    let Turn {
        assignment,
        mut memory,
        asked,
    } = turn;
    let stored = context
        .world
        .applications
        .get(key)
        .filter(|stored| !stored.paused && stored.destination == assignment.destination);
    let Some(stored) = stored else {
        return Outcome::idle(memory);
    };
    let permit = match context.fleet.permit(&stored.destination, stored.hash) {
        Ok(permit) => permit,
        Err(cause) => return after_error(&cause.into(), asked, memory),
    };

    let mut visit = Visit::new(context, &mut memory, permit.clone(), stored.clone());
    let result = AssertUnwindSafe(visit.work(asked, assignment.quarantine))
        .catch_unwind()
        .await;
    let complaint = match &result {
        Ok(Err(error @ (VisitError::Request(_) | VisitError::TooLarge))) => {
            tracing::warn!(%error, "Could not finish work on the Application; retrying");
            let since = *visit.memory.failing_since.get_or_insert_with(Instant::now);
            let is_hopeless =
                matches!(error, VisitError::TooLarge) || since.elapsed() >= BLIND_LIMIT;
            is_hopeless.then(|| error.to_string())
        }
        Ok(_) => None,
        Err(_) => {
            tracing::error!(
                "Work on the Application panicked; other Applications are not affected"
            );
            Some(
                "Tiphys hit a bug while working on it. Please report the panic in the owner's log"
                    .into(),
            )
        }
    };
    let resync = refresh::until_resync(
        &visit.app,
        context.world.config.resync,
        fastrand::f64(),
        Time::now(),
    );
    let is_marked = complaint.is_some();
    if let Some(why) = complaint {
        // If this fails too, the other replicas notice that the status has stopped moving.
        let _ = visit.mark_unchecked(&why).await;
    }
    match result {
        Ok(Ok(next)) => {
            (memory.failures, memory.failing_since) = (0, None);
            Outcome {
                next,
                resync,
                memory,
            }
        }
        Ok(Err(error)) => after_error(
            &error,
            asked.max(is_marked.then_some(Level::Target)),
            memory,
        ),
        Err(_) => Outcome {
            next: Next {
                again: Some(LONGEST_BACKOFF),
                refresh: Some(Level::Target),
            },
            resync: None,
            memory: Box::default(),
        },
    }
}

/// What was asked for is still owed.
fn after_error(error: &VisitError, asked: Option<Level>, mut memory: Box<Memory>) -> Outcome {
    let again = match error {
        VisitError::Gone | VisitError::Conflict if memory.failures == 0 => Duration::ZERO,
        VisitError::Wait(left) => *left,
        // Should the slice be gone for good, the Application leaves the scheduler before this fires.
        VisitError::NotOwner(NotOwner::StaleRead) => Duration::ZERO,
        VisitError::NotOwner(_) => Duration::from_millis(500),
        _ => backoff(memory.failures),
    };
    if !matches!(error, VisitError::Wait(_) | VisitError::NotOwner(_)) {
        memory.failures = memory.failures.saturating_add(1);
    }
    Outcome {
        next: Next {
            again: Some(again),
            refresh: asked,
        },
        resync: None,
        memory,
    }
}

fn backoff(failures: u32) -> Duration {
    (Duration::from_millis(100) * 2u32.pow(failures.min(10))).min(LONGEST_BACKOFF)
}

impl<'a> Visit<'a> {
    fn new(
        context: &'a Arc<Context>,
        memory: &'a mut Memory,
        permit: Permit,
        stored: Arc<StoredApp>,
    ) -> Self {
        Self {
            context,
            memory,
            permit,
            stored,
            app: Application::default(),
            is_malformed: false,
            confirmed_at: None,
            cluster_permit: None,
        }
    }

    async fn work(
        &mut self,
        asked: Option<Level>,
        quarantine: Option<u8>,
    ) -> Result<Next, VisitError> {
        match self.stored.parse() {
            Ok(app) => self.app = app,
            Err(malformed) => {
                (self.app, self.is_malformed) = (*malformed.readable, true);
                let condition = Condition::new(ConditionType::InvalidSpecError, malformed.message);
                return refresh::refuse(self, vec![condition]).await;
            }
        }
        if let Some(strikes) = quarantine {
            let why = format!(
                "{strikes} replicas in a row crashed or stalled while they had this destination, so it is set aside and will be retried on one. Look for the cause in their logs"
            );
            self.mark_unchecked(&why).await?;
            return Ok(Next::default());
        }
        self.wait_out_previous_destination()?;

        let mut next = Next::default();
        let resync = self.context.world.config.resync;
        let due = refresh::due(&self.app, asked, resync, Time::now());
        if self.app.operation.is_some() {
            Box::pin(operation::acknowledge(self)).await?;
        }
        if let Some(due) = due {
            next = Box::pin(refresh::refresh(self, due)).await?;
        }
        if self.app.operation.is_some() {
            next = next.and(Box::pin(operation::advance(self)).await?);
        } else if self.app.metadata.is_deleting() {
            next = next.and(Box::pin(deletion::advance(self)).await?);
        }
        Ok(next)
    }

    async fn mark_unchecked(&mut self, why: &str) -> Result<(), VisitError> {
        self.memory.refresh.is_settled = false;
        refresh::mark_unknown(
            self,
            &[ConditionType::ComparisonError],
            vec![refresh::unchecked(why)],
        )
        .await
    }

    /// After an edit of the destination, the owner of the old one may still be changing its cluster.
    /// If it can have a step under way, even the refresh waits: it would overwrite `comparedTo`,
    /// which is all that tells a later owner of the edit.
    fn wait_out_previous_destination(&mut self) -> Result<(), VisitError> {
        let compared = &self.app.status.sync.compared_to.destination;
        let was_compared = !(compared.server.is_empty() && compared.name.is_empty());
        if !was_compared
            || Destination::of(&compared.server, &compared.name) == self.stored.destination
        {
            return Ok(());
        }
        let now = Instant::now();
        let alone_from = *self.memory.alone_from.get_or_insert(now + DESTINATION_WAIT);
        match alone_from.checked_duration_since(now) {
            Some(left) if self.app.operation.is_some() || self.app.metadata.is_deleting() => {
                Err(VisitError::Wait(left))
            }
            _ => Ok(()),
        }
    }
}
