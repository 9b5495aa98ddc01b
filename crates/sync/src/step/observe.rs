//! The stages before a wave: admission, the dry run, and learning how earlier waves have fared.

use std::collections::BTreeSet;
use std::ops::ControlFlow::Continue;
use std::time::Duration;

use serde_json::Value;
use tiphys_argocd::{HealthStatus, HookDeletePolicy, OperationPhase, ResultCode, SyncPhase};
use tiphys_object::Manifest;

use super::closing::HookCleanup;
use super::task::{Task, Work};
use super::{Flow, Id, Stage, Step, admit, order};
use crate::request::{Confirmed, Live};
use crate::{HoldKind, Pause, StepResult, SyncEnv, Verb};

/// The cache reports changes to what is awaited. This is only a safety net.
pub(super) const SLOW_POLL: Pause = Pause::Watch(Duration::from_secs(60));
/// For an object that may be untracked, as a CRD is. Its changes wake no Application.
pub(super) const QUICK_POLL: Pause = Pause::Watch(Duration::from_secs(3));

pub(super) const NO_MORE_TASKS: &str = "successfully synced (no more tasks)";
pub(super) const ALL_TASKS_RUN: &str = "successfully synced (all tasks run)";

impl Step<'_> {
    pub(super) fn admit(&mut self) -> Flow<Stage> {
        let result = self.run.state.sync_result.as_ref();
        let has_begun = result.is_some_and(|result| !result.resources.is_empty());
        let namespace = self.select(|t| matches!(t.work, Work::Namespace(_)) && t.is_pending());
        self.each(&namespace, Self::look_for_namespace)?;
        if !admit::admit(&mut self.tasks, &self.sync, self.env) {
            let invalid = self
                .tasks
                .iter()
                .filter(|task| task.result.status == Some(ResultCode::SyncFailed));
            let reasons: BTreeSet<_> = invalid.map(|task| task.result.message.as_str()).collect();
            let reasons = Vec::from_iter(reasons).join("; ");
            let message = format!("one or more synchronization tasks are not valid: {reasons}");
            return Continue(self.failure(message));
        }
        if self.sync.dry_run {
            return Continue(Stage::DryRun);
        }
        if let Some(wave) = self.unfinished_wave().filter(|_| has_begun) {
            return Continue(Stage::Running(wave));
        }
        if has_begun || !self.select(Task::has_failed).is_empty() {
            return Continue(Stage::Observing);
        }
        let destination = &self.app.spec.destination.namespace;
        let missing = self.select(|task| {
            order::namespace_made(task).is_some_and(|name| name == destination)
                && task.subject.object().is_none()
        });
        Continue(
            missing
                .first()
                .map_or(Stage::DryRun, |id| Stage::CreatingNamespace(*id)),
        )
    }

    /// The wave that an earlier step began and did not get through. The rest of it must not wait
    /// for the health of the first part, which may depend on it.
    fn unfinished_wave(&self) -> Option<Vec<Id>> {
        let is_regular = |task: &Task| task.phase != SyncPhase::SyncFail;
        let tasks = || self.tasks.iter().filter(|task| !task.is_dropped);
        let slot = tasks()
            .find(|task| is_regular(task) && task.is_pending())?
            .slot();
        let wave = || tasks().filter(|task| task.slot() == slot);
        let is_carried_out =
            |task: &Task| (task.result.status).is_some_and(|it| it != ResultCode::SyncFailed);
        // Prunes go first, so one that is pending after an apply has only just turned up.
        let has_only_new_prunes = wave().any(|task| !task.is_prune() && task.has_result())
            && wave().all(|task| task.is_prune() || !task.is_pending());
        let stops_the_wave = |task: &Task| match task.slot() == slot {
            true => {
                task.is_prune() && task.has_failed()
                    || task.result.hook_phase == Some(OperationPhase::Error)
            }
            false => {
                task.is_running() || task.has_failed() || !is_regular(task) && task.has_result()
            }
        };
        (wave().any(is_carried_out) && !has_only_new_prunes && !tasks().any(stops_the_wave)).then(
            || self.select(|task| task.slot() == slot && (task.is_pending() || task.has_result())),
        )
    }

    fn look_for_namespace(&mut self, id: Id) -> Option<Verb> {
        let task = &mut self.tasks[id];
        match task.subject.confirmed() {
            Confirmed::Unread => return Some(Verb::Read),
            Confirmed::Present(_) => {
                task.is_dropped = self.app.spec.managed_namespace_metadata().is_none();
            }
            Confirmed::Failed(error) => {
                let message = format!("namespace auto creation failed: {error}");
                task.result.status = Some(ResultCode::SyncFailed);
                task.note(Some(OperationPhase::Error), message);
            }
            Confirmed::Absent | Confirmed::Deleted => {}
        }
        None
    }

    pub(super) fn create_namespace(&mut self, namespace: Id) -> Flow<Stage> {
        if let Some(wait) = self.perform(&[namespace])? {
            return Continue(Stage::Pausing(wait));
        }
        if self.tasks[namespace].has_failed() {
            return Continue(self.failure(self.with_reasons("the namespace failed to apply")));
        }
        // A Namespace that only had to exist is no wave to wait for.
        let task = &mut self.tasks[namespace];
        task.is_dropped = matches!(task.work, Work::Namespace(_))
            && self.app.spec.managed_namespace_metadata().is_none();
        Continue(Stage::DryRun)
    }

    pub(super) fn dry_run(&mut self) -> Flow<Stage> {
        let applies = self.select(|task| {
            task.is_pending()
                && !task.is_prune()
                && !task.is_dry_run_done
                && task.missing_kind.is_none()
        });
        self.each(&applies, |step, id| step.apply_verb(id, true))?;
        if self.sync.dry_run {
            for id in self.select(|task| task.is_prune() && task.is_pending()) {
                match self
                    .reason_to_spare(&self.tasks[id])
                    .or_else(|| self.handed_over(&self.tasks[id]))
                {
                    Some(reason) => self.tasks[id].report(ResultCode::PruneSkipped, reason),
                    None => self.tasks[id].report(ResultCode::Pruned, "pruned (dry run)"),
                }
            }
        }
        Continue(if !self.select(Task::has_failed).is_empty() {
            let message = "one or more objects failed to apply (dry run)";
            Stage::Stopped(StepResult::Failed(message.into()))
        } else if !self.sync.dry_run {
            Stage::Observing
        } else if self.select(Task::is_pending).is_empty() {
            Stage::Stopped(StepResult::Succeeded(NO_MORE_TASKS.into()))
        } else {
            Stage::Stopped(StepResult::Succeeded(ALL_TASKS_RUN.into()))
        })
    }

    pub(super) fn observe(&mut self) -> Flow<Stage> {
        let all = self.select(|_| true);
        let slot = |id: Option<&Id>| id.map(|id| self.tasks[*id].slot());
        let has_several_waves = slot(all.first()) != slot(all.last());
        let is_awaited =
            move |task: &Task| task.is_running() && (has_several_waves || task.is_hook());

        let running = self.select(Task::is_running);
        self.each(&running, |step, id| {
            let task = &mut step.tasks[id];
            check_on(task, is_awaited(task), step.env)
        })?;
        let awaited = self.select(is_awaited);
        if let Some(outcome) = self.give_way(&awaited) {
            return Continue(Stage::Closing(outcome, HookCleanup::Nothing));
        }
        if !awaited.is_empty() {
            let mut objects = awaited.iter().map(|id| self.tasks[*id].subject.object());
            let is_watched = objects.all(|live| live.is_some_and(|it| self.env.tracker.tracks(it)));
            let pause = if is_watched { SLOW_POLL } else { QUICK_POLL };
            return Continue(Stage::Pausing(self.await_progress(&awaited, pause)));
        }

        let pruned = self.select(|task| task.result.status == Some(ResultCode::Pruned));
        self.each(&pruned, |step, id| {
            let subject = &step.tasks[id].subject;
            matches!(&subject.live, Live::Cached(Some(live)) if !live.is_terminating())
                .then_some(Verb::Read)
        })?;
        let lingering = self.narrow(pruned, |task| {
            matches!(task.subject.live, Live::Failed(_))
                || (task.subject.object())
                    .is_some_and(|it| it.is_terminating() && !is_held_child(it))
        });
        if !lingering.is_empty() {
            return Continue(Stage::Pausing(self.await_deletion(&lingering)));
        }
        Continue(self.next_wave())
    }

    /// Nothing is running any more: fail, finish, or start the lowest wave.
    pub(super) fn next_wave(&mut self) -> Stage {
        let is_regular = |task: &Task| task.phase != SyncPhase::SyncFail;
        if !self.select(|t| is_regular(t) && t.has_failed()).is_empty() {
            let headline = "one or more synchronization tasks completed unsuccessfully";
            return self.after_failure(headline, Vec::new());
        }
        let pending = self.select(|task| is_regular(task) && task.is_pending());
        match pending.first().map(|first| self.tasks[*first].slot()) {
            Some(slot) if self.await_kept_objects(slot) => Stage::Observing,
            Some(slot) => Stage::Running(self.narrow(pending, |task| task.slot() == slot)),
            None => success(NO_MORE_TASKS),
        }
    }

    /// An object that needed no apply still holds up the waves after it. Makes those that are not
    /// healthy running tasks, and says whether there were any.
    fn await_kept_objects(&mut self, next: (SyncPhase, i64)) -> bool {
        let started = self
            .tasks
            .iter()
            .filter(|task| task.has_result() && task.slot() < next);
        let reached = started.map(Task::slot).max();
        let unhealthy = self.select(|task| {
            let is_healthy =
                |live| progress_of(false, live, self.env).progress == OperationPhase::Succeeded;
            matches!(task.work, Work::Keep)
                && !task.has_result()
                && (reached..Some(next)).contains(&Some(task.slot()))
                && !task.subject.object().is_some_and(is_healthy)
        });
        for &id in &unhealthy {
            self.tasks[id].report_as("unchanged");
        }
        !unhealthy.is_empty()
    }

    /// A failure that runs no SyncFail hooks and deletes no hooks.
    fn failure(&self, message: String) -> Stage {
        let outcome = StepResult::Failed(message);
        match self.sync.dry_run {
            true => Stage::Stopped(outcome),
            false => Stage::Closing(outcome, HookCleanup::Nothing),
        }
    }
}

/// A child Application whose cascade waits for another. That may take a commit to this very parent.
fn is_held_child(live: &Value) -> bool {
    let mut conditions = live.list_at(&["status", "conditions"]).iter();
    live.is_kind("argoproj.io", "Application")
        && conditions
            .any(|it| HoldKind::of_message(it.str_at(&["message"])) == Some(HoldKind::InUse))
}

pub(super) fn success(message: &str) -> Stage {
    let cleanup = HookCleanup::Policy(HookDeletePolicy::HookSucceeded);
    Stage::Closing(StepResult::Succeeded(message.into()), cleanup)
}

/// Updates a running task from its object's health. The cache may still show the object as it was
/// before the apply, so a verdict that lets the sync move on is confirmed by a read.
fn check_on(task: &mut Task, is_awaited: bool, env: &SyncEnv) -> Option<Verb> {
    let (live, is_fresh) = match &task.subject.live {
        Live::Cached(Some(live)) => (live, false),
        Live::Fresh(Some(live)) => (live, true),
        Live::Cached(None) => return is_awaited.then_some(Verb::Read),
        Live::Fresh(None) if is_awaited => {
            let label = task.label();
            task.result.status = Some(ResultCode::SyncFailed);
            let message = format!("Resource {label} is missing, it might have been deleted");
            task.note(Some(OperationPhase::Error), message);
            return None;
        }
        Live::Fresh(None) | Live::Deleted | Live::Failed(_) => return None,
    };
    let Progress {
        progress,
        message,
        is_from_health,
    } = progress_of(task.is_hook(), live, env);
    if progress.is_final() && is_from_health && !is_fresh {
        return Some(Verb::Read);
    }
    task.note(Some(progress), message);
    None
}

pub(super) struct Progress {
    pub progress: OperationPhase,
    pub message: String,
    /// Otherwise it follows from the object's existence.
    is_from_health: bool,
}

pub(super) fn progress_of(is_hook: bool, live: &Value, env: &SyncEnv) -> Progress {
    use HealthStatus::{Degraded, Healthy, Progressing, Suspended, Unknown};
    use OperationPhase::{Error, Failed, Running, Succeeded};

    let health = env.health(live);
    let is_from_health = health != Ok(None);
    let health = health.map(|health| health.map(|health| (health.status, health.message)));
    let (progress, message) = match (is_hook, health) {
        (_, Ok(Some((Some(Healthy), message)))) => (Succeeded, message),
        (_, Ok(Some((Some(Degraded), message)))) => (Failed, message),
        (true, Ok(Some((Some(Unknown), message)))) => (Failed, message),
        (true, Ok(Some((Some(Progressing | Suspended), message)))) => (Running, message),
        (true, Ok(_)) => (Succeeded, format!("{} created", live.name())),
        (true, Err(error)) => (Error, format!("failed to get resource health: {error}")),
        (false, Ok(None)) => (Succeeded, String::new()),
        (false, _) => (Running, String::new()),
    };
    Progress {
        progress,
        message,
        is_from_health,
    }
}
