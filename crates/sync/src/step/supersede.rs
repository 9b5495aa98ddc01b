//! Ending an automated sync that stands in the way of the commit that fixes it.

use std::collections::HashSet;

use tiphys_argocd::{OperationPhase, ResultCode};
use tiphys_object::ObjectKey;

use super::task::Task;
use super::{Id, Step};
use crate::StepResult;
use crate::message::SUPERSEDED;

/// What the Application's sources are by now, if that is not what its operation syncs.
#[derive(Clone, Debug, Default)]
pub struct NewerCommit {
    pub revisions: Vec<String>,
    /// The operation's objects and named hooks that it renders otherwise, or not at all.
    pub changed: HashSet<ObjectKey>,
}

impl Step<'_> {
    /// Lets the step end its sync in favour of `newer`.
    pub fn handle_newer_commit(&mut self, newer: NewerCommit) {
        self.newer = Some(newer);
    }

    /// The end of a sync whose wait for `awaited` has lost its point. A hook is never cut short.
    pub(super) fn give_way(&self, awaited: &[Id]) -> Option<StepResult> {
        let awaited = || awaited.iter().map(|id| &self.tasks[*id]);
        if !self.is_automated() || awaited().any(Task::is_hook) {
            return None;
        }
        let label = awaited().next()?.label();
        if self.app.metadata.is_deleting() {
            return Some(StepResult::Abandoned(format!(
                "The application is being deleted, so the sync no longer waits for {label}"
            )));
        }
        let (revisions, label) = self.changed_among(awaited())?;
        Some(StepResult::Abandoned(format!(
            "{SUPERSEDED}{revisions}, which changes or removes {label} that this sync was waiting for"
        )))
    }

    /// A failure that a newer commit may have fixed is not tried again.
    pub(super) fn forgo_retries(&self, outcome: StepResult) -> StepResult {
        let StepResult::Failed(failure) = &outcome else {
            return outcome;
        };
        if !self.is_automated() || self.run.state.phase != OperationPhase::Running {
            return outcome;
        }
        if self.app.metadata.is_deleting() {
            return StepResult::Abandoned(failure.clone());
        }
        let failed = (self.tasks.iter())
            .filter(|task| task.has_failed() || task.result.status == Some(ResultCode::SyncFailed));
        match self.changed_among(failed) {
            Some((revisions, label)) => StepResult::Abandoned(format!(
                "{SUPERSEDED}{revisions}, which changes or removes {label}: {failure}"
            )),
            None => outcome,
        }
    }

    /// An ApplicationSet's rolling sync is marked as automated too, but no policy would follow it up.
    fn is_automated(&self) -> bool {
        self.run.state.operation.initiated_by.automated && self.app.spec.automated().is_some()
    }

    fn changed_among<'t>(
        &self,
        mut tasks: impl Iterator<Item = &'t Task>,
    ) -> Option<(String, String)> {
        let newer = self.newer.as_ref()?;
        let task = tasks.find(|task| newer.changed.contains(&task.subject.key))?;
        Some((newer.revisions.join(", "), task.label()))
    }
}
