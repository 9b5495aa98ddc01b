//! Ending a step: what it says, termination, and letting go of hooks.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::ControlFlow::Continue;

use tiphys_argocd::names::finalizer;
use tiphys_argocd::{Directives, HookDeletePolicy, OperationPhase, ResultCode, SyncPhase};
use tiphys_object::Manifest;

use super::observe::{QUICK_POLL, progress_of};
use super::task::Task;
use super::{Flow, Id, Stage, Step};
use crate::request::Confirmed;
use crate::{Cause, HOOK_STAMP, Pause, StepResult, Verb};

const TERMINATED: &str = "Terminated";

/// Which hooks are deleted when the operation ends.
#[derive(Clone, Debug)]
pub(super) enum HookCleanup {
    Nothing,
    Policy(HookDeletePolicy),
    /// Those that a termination has cut short.
    Terminated,
}

impl Step<'_> {
    /// Lets go of finished hooks. Their outcomes are stored first, in the write that the wait needs
    /// anyway. What goes wrong here is tried again when the operation ends.
    pub(super) fn pause(&mut self, outcome: StepResult) -> Flow<Stage> {
        if let StepResult::Waiting { message, .. } = &outcome {
            self.run.state.message.clone_from(message);
        }
        let held = self.select(|task| {
            let live = task.subject.object();
            // A hook of several phases is one object, which a later phase may be waiting on.
            let is_reused = |later: &Task| {
                later.subject.key == task.subject.key
                    && (later.is_running()
                        || later.is_pending() && live.is_some_and(|live| later.has_stamped(live)))
            };
            task.is_hook()
                && task.is_finished()
                && live.is_some_and(|live| live.has_finalizer(finalizer::HOOK))
                && !self.tasks.iter().any(is_reused)
        });
        self.each(&held, |step, id| match step.tasks[id].subject.confirmed() {
            Confirmed::Unread => Some(Verb::Read),
            Confirmed::Present(seen) => seen.release(),
            _ => None,
        })?;
        Continue(Stage::Stopped(outcome))
    }

    pub(super) fn terminate(&mut self) -> Flow<Stage> {
        let outcome = StepResult::Failed("Operation terminated".into());
        if self.sync.dry_run {
            return Continue(Stage::Stopped(outcome));
        }
        let hooks = self.select(|task| task.is_hook() && !task.is_finished());
        self.each(&hooks, Self::cut_short)?;
        Continue(Stage::Closing(outcome, HookCleanup::Terminated))
    }

    fn cut_short(&mut self, id: Id) -> Option<Verb> {
        if matches!(self.tasks[id].subject.confirmed(), Confirmed::Unread) {
            return Some(Verb::Read);
        }
        if self.tasks[id].is_pending() && !self.adopt(id) {
            return None;
        }
        let task = &mut self.tasks[id];
        let (progress, message) = match task.subject.confirmed() {
            Confirmed::Present(seen) => match progress_of(true, seen.object(), self.env) {
                over if over.progress.is_final() => (over.progress, over.message),
                _ => (OperationPhase::Failed, TERMINATED.into()),
            },
            Confirmed::Failed(_) => (OperationPhase::Failed, TERMINATED.into()),
            _ => (OperationPhase::Succeeded, TERMINATED.into()),
        };
        task.note(Some(progress), message);
        None
    }

    /// No hook keeps its finalizer beyond the operation, whether or not its start was recorded.
    pub(super) fn close(&mut self, outcome: StepResult, cleanup: &HookCleanup) -> Flow<Stage> {
        let mut hooks = self.select(|task| {
            task.is_hook() && (task.result.hook_phase.is_some() || task.subject.object().is_some())
        });
        // The tasks of a hook with several phases share one object. The last to start speaks for it.
        hooks.sort_by_key(|id| (self.tasks[*id].is_pending(), Reverse(*id)));
        let mut keys = HashSet::new();
        hooks.retain(|id| keys.insert(&self.tasks[*id].subject.key));
        self.each(&hooks, |step, id| step.clean_up_hook(id, cleanup))?;

        let mut had_errors = false;
        for id in hooks {
            let task = &mut self.tasks[id];
            if let Confirmed::Failed(error) = task.subject.confirmed()
                && task.result.status == Some(ResultCode::Synced)
            {
                let message = format!("failed to clean up hook: {error}");
                task.note(Some(OperationPhase::Error), message);
                had_errors = true;
            }
        }
        Continue(Stage::Stopped(match cleanup {
            HookCleanup::Terminated if had_errors => {
                StepResult::Error("Operation termination had errors".into())
            }
            _ => outcome,
        }))
    }

    fn clean_up_hook(&self, id: Id, cleanup: &HookCleanup) -> Option<Verb> {
        let task = &self.tasks[id];
        let seen = match task.subject.confirmed() {
            Confirmed::Unread => return Some(Verb::Read),
            Confirmed::Present(seen) => seen,
            Confirmed::Absent | Confirmed::Deleted | Confirmed::Failed(_) => return None,
        };
        let live = seen.object();
        // A CRD is never tracked, so only its stamp can vouch for it.
        let stamp = live.annotation(HOOK_STAMP).unwrap_or_default();
        let is_ours = self.env.tracker.tracks(live)
            || stamp.split('/').next() == Some(&self.app.metadata.uid) && !stamp.is_empty();
        if !is_ours {
            return None;
        }
        let is_due = match cleanup {
            HookCleanup::Nothing => false,
            HookCleanup::Policy(policy) => task.has_delete_policy(*policy),
            HookCleanup::Terminated => {
                task.result.message == TERMINATED && !task.holds_data()
                    || task.has_failed() && task.has_delete_policy(HookDeletePolicy::HookFailed)
            }
        };
        let must_go = is_due && live.is_hook() && !live.is_terminating();
        (seen.release())
            .or_else(|| must_go.then(|| seen.delete(self.propagation(), Cause::HookCleanup)))
    }

    pub(super) fn await_progress(&self, ids: &[Id], pause: Pause) -> StepResult {
        let message = match ids.iter().any(|id| self.tasks[*id].is_hook()) {
            true => self.progress("completion of hook", ids),
            false => self.progress("healthy state of", ids),
        };
        StepResult::Waiting { message, pause }
    }

    pub(super) fn await_deletion(&self, ids: &[Id]) -> StepResult {
        let message = match ids.iter().any(|id| self.tasks[*id].is_hook()) {
            true => self.progress("deletion of hook", ids),
            false => self.progress("deletion of", ids),
        };
        let pause = QUICK_POLL;
        StepResult::Waiting { message, pause }
    }

    pub(super) fn progress(&self, awaited: &str, ids: &[Id]) -> String {
        let tasks = || ids.iter().map(|id| &self.tasks[*id]);
        let first = tasks().find(|task| task.is_hook()).or(tasks().next());
        let label = first.map(Task::label).unwrap_or_default();
        let others = if tasks().all(Task::is_hook) {
            "hooks"
        } else {
            "resources"
        };
        match ids.len().saturating_sub(1) {
            0 => format!("waiting for {awaited} {label}"),
            more => format!("waiting for {awaited} {label} and {more} more {others}"),
        }
    }

    /// `headline` with the reasons of the tasks that could not be carried out.
    pub(super) fn with_reasons(&self, headline: &str) -> String {
        let reasons = |are_sync_fail_hooks: bool| {
            let refused = self.select(|task| {
                task.result.status == Some(ResultCode::SyncFailed)
                    && (task.phase == SyncPhase::SyncFail) == are_sync_fail_hooks
            });
            let mut seen = HashSet::new();
            let reasons = refused
                .iter()
                .map(|id| self.tasks[*id].result.message.as_str());
            let reasons: Vec<_> = reasons.filter(|reason| seen.insert(*reason)).collect();
            (!reasons.is_empty()).then(|| format!(", reason: {}", reasons.join(",")))
        };
        let mut message = format!("{headline}{}", reasons(false).unwrap_or_default());
        if let Some(reasons) = reasons(true) {
            message = format!("{message}\none or more SyncFail hooks failed{reasons}");
        }
        message
    }
}
