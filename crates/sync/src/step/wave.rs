//! Running one wave: prunes, then making way for hooks, then applies kind by kind.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use serde_json::Value;
use tiphys_argocd::names::finalizer;
use tiphys_argocd::{
    Directives, HealthStatus, HookDeletePolicy, OperationPhase, ResultCode, SyncPhase, Time,
};
use tiphys_object::Manifest;

use super::closing::HookCleanup;
use super::observe::{ALL_TASKS_RUN, QUICK_POLL, SLOW_POLL, success};
use super::plan::is_prunable;
use super::task::Task;
use super::{Action, Flow, Id, Stage, Step};
use crate::request::{Confirmed, Live};
use crate::run::until;
use crate::{Cause, HOOK_STAMP, Pause, Propagation, Reprieve, StepResult, Verb};

impl Step<'_> {
    pub(super) fn run_wave(&mut self, wave: Vec<Id>) -> Flow<Stage> {
        if let Some(wait) = self.perform(&wave)? {
            return Continue(Stage::Pausing(wait));
        }
        let wave = self.narrow(wave, |_| true);
        let any = |is: fn(&Task) -> bool| wave.iter().any(|id| is(&self.tasks[*id]));
        let later = self.select(|task| task.is_pending() && task.phase != SyncPhase::SyncFail);
        Continue(if wave.is_empty() {
            self.next_wave()
        } else if any(Task::has_failed) {
            self.after_failure("one or more objects failed to apply", wave)
        } else if later.is_empty() && !any(Task::is_hook) {
            // Like stock's `Sync`, this does not wait for the last wave to be healthy.
            success(ALL_TASKS_RUN)
        } else {
            let delay = if later.is_empty() {
                Duration::ZERO
            } else {
                self.wave_delay
            };
            Stage::Pausing(self.await_progress(&wave, self.settle(delay)))
        })
    }

    /// Where a sync goes once a task has failed. `wave` is the one that has just run, if any.
    pub(super) fn after_failure(&self, headline: &str, wave: Vec<Id>) -> Stage {
        let hooks = self.select(|task| task.phase == SyncPhase::SyncFail && task.is_pending());
        let wave = self.narrow(wave, Task::is_running);
        if !hooks.is_empty() || !wave.is_empty() {
            return Stage::StartingSyncFailHooks { hooks, wave };
        }
        let cleanup = HookCleanup::Policy(HookDeletePolicy::HookFailed);
        Stage::Closing(StepResult::Failed(self.with_reasons(headline)), cleanup)
    }

    pub(super) fn start_sync_fail_hooks(&mut self, hooks: &[Id], wave: &[Id]) -> Flow<Stage> {
        // Or a successor could find the sync going well, after its SyncFail hooks have run.
        let unrecorded = self.select(|task| {
            task.phase != SyncPhase::SyncFail && task.has_failed() && !task.is_outcome_stored
        });
        if !hooks.is_empty() && !unrecorded.is_empty() {
            return Break(Action::Store);
        }
        let wait = self.perform(hooks)?;
        let settle = self.settle(Duration::ZERO);
        let wait = wait.unwrap_or_else(|| self.await_progress(&[wave, hooks].concat(), settle));
        Continue(Stage::Pausing(wait))
    }

    /// An operation is known by the second in which it started, so one that has stamped a hook
    /// outlasts that second. Or the next operation could take the hook for its own.
    fn settle(&self, delay: Duration) -> Pause {
        let second = Duration::from_secs(1);
        let has_stamped = !self.select(|t| t.is_hook() && t.is_running()).is_empty();
        let rest = until(self.run.state.started_at, second, self.now).min(second);
        Pause::Settle(if has_stamped { delay.max(rest) } else { delay })
    }

    /// Does the tasks' work, unless it has to wait. A failure before the applies stops there.
    pub(super) fn perform(&mut self, wave: &[Id]) -> Flow<Option<StepResult>> {
        let pending = |step: &Self, is: fn(&Task) -> bool| {
            step.narrow(wave.iter().copied(), |task| task.is_pending() && is(task))
        };
        let any = |step: &Self, is: fn(&Task) -> bool| wave.iter().any(|id| is(&step.tasks[*id]));

        let prunes = pending(self, Task::is_prune);
        let undecided = self.narrow(prunes.clone(), |task| {
            self.reprieve(task) == Some(&Reprieve::Undecided)
        });
        if !undecided.is_empty() {
            let message = self.progress(
                "other applications to be rendered before pruning",
                &undecided,
            );
            let pause = QUICK_POLL;
            return Continue(Some(StepResult::Waiting { message, pause }));
        }
        let unconfirmed = self.narrow(prunes.clone(), |task| self.lacks_confirmation(task));
        if !unconfirmed.is_empty() {
            let message = self.progress("pruning confirmation of", &unconfirmed);
            let pause = SLOW_POLL;
            return Continue(Some(StepResult::Waiting { message, pause }));
        }
        self.each(&prunes, Self::prune)?;
        if any(self, |task| task.is_prune() && task.has_failed()) {
            return Continue(None);
        }

        self.each(&pending(self, Task::is_hook), Self::delete_old_hook)?;
        if any(self, |task| {
            task.result.hook_phase == Some(OperationPhase::Error)
        }) {
            return Continue(None);
        }
        let lingering = self.narrow(pending(self, Task::is_hook), |task| {
            let live = task.subject.object();
            live.is_some_and(|live| live.is_terminating() && !self.is_run_of(task, live))
        });
        if !lingering.is_empty() {
            return Continue(Some(self.await_deletion(&lingering)));
        }

        let applies = pending(self, |task| !task.is_prune());
        let kind = |id: &Id| &self.tasks[*id].subject.gvk.kind;
        let kinds: Vec<_> = applies.chunk_by(|a, b| kind(a) == kind(b)).collect();
        for same_kind in kinds {
            self.each(same_kind, Self::apply)?;
            if let Some(wait) = self.await_setbacks(same_kind)? {
                return Continue(Some(wait));
            }
        }
        Continue(None)
    }

    fn prune_option<'t>(&'t self, task: &'t Task) -> Option<&'t str> {
        let own = (task.subject.object()).and_then(|live| live.sync_options().value("Prune"));
        own.or_else(|| self.sync.options().value("Prune"))
    }

    fn reprieve(&self, task: &Task) -> Option<&Reprieve> {
        self.reprieves.get(&task.subject.key)
    }

    pub(super) fn reason_to_spare(&self, task: &Task) -> Option<String> {
        if !self.sync.prune {
            Some("ignored (requires pruning)".into())
        } else if self.prune_option(task) == Some("false") {
            Some("ignored (no prune)".into())
        } else if let (None, Some(Reprieve::PutOff(hold))) = (&self.prune_hold, self.reprieve(task))
        {
            Some(hold.as_result())
        } else {
            self.prune_hold.clone()
        }
    }

    /// Stock's CLI takes a skipped prune for a failure, unless its message has `no prune`.
    pub(super) fn handed_over(&self, task: &Task) -> Option<String> {
        let Reprieve::HandOver(heir) = self.reprieve(task)? else {
            return None;
        };
        Some(format!("ignored (no prune): left to {}", heir.shown))
    }

    fn lacks_confirmation(&self, task: &Task) -> bool {
        self.sync.prune
            && self.reprieve(task).is_none()
            && self.prune_option(task) == Some("confirm")
            && !self.app.approves_deletion_since(self.run.state.started_at)
    }

    fn prune(&mut self, id: Id) -> Option<Verb> {
        let task = &self.tasks[id];
        let (reason, handed_over) = (self.reason_to_spare(task), self.handed_over(task));
        let (status, message) = match (task.subject.confirmed(), reason.as_deref()) {
            (Confirmed::Absent | Confirmed::Deleted, _) => (ResultCode::Pruned, "pruned"),
            (Confirmed::Failed(error), _) => (ResultCode::SyncFailed, error.message.as_str()),
            (_, Some(reason)) => (ResultCode::PruneSkipped, reason),
            (Confirmed::Unread, None) => return Some(Verb::Read),
            (Confirmed::Present(seen), None)
                if handed_over.is_some()
                    && self.env.tracker.other_owner(seen.object()).is_some() =>
            {
                (
                    ResultCode::PruneSkipped,
                    handed_over.as_deref().unwrap_or_default(),
                )
            }
            (Confirmed::Present(seen), None) => {
                if !is_prunable(seen.object(), self.app, self.env.tracker) {
                    self.tasks[id].is_dropped = true;
                    return None;
                }
                if !seen.object().is_terminating() {
                    return Some(match self.reprieve(task) {
                        Some(Reprieve::HandOver(heir)) => {
                            seen.hand_over(heir, self.env.tracker.tracking)
                        }
                        _ => seen.delete(self.propagation(), Cause::Prune),
                    });
                }
                (ResultCode::Pruned, "pruned")
            }
        };
        let message = message.to_owned();
        self.tasks[id].report(status, message);
        None
    }

    pub(super) fn propagation(&self) -> Propagation {
        let options = self.sync.options();
        if options.has("PrunePropagationPolicy=background") {
            Propagation::Background
        } else if options.has("PrunePropagationPolicy=orphan") {
            Propagation::Orphan
        } else {
            Propagation::Foreground
        }
    }

    /// Clears away what an earlier run left under the hook's name.
    fn delete_old_hook(&mut self, id: Id) -> Option<Verb> {
        let task = &self.tasks[id];
        if task.missing_kind.is_some() || task.setback.is_some() {
            return None;
        }
        let seen = match task.subject.confirmed() {
            Confirmed::Unread | Confirmed::Deleted => return Some(Verb::Read),
            Confirmed::Absent => return None,
            Confirmed::Present(seen) => seen,
            Confirmed::Failed(error) => {
                let message = format!("failed to delete resource: {error}");
                self.tasks[id].note(Some(OperationPhase::Error), message);
                return None;
            }
        };
        let live = seen.object();
        if self.is_run_of(task, live) {
            return None;
        }
        // Left by a sync that ended otherwise than the hook did, it would pass for this run.
        let is_overdue = || match self.env.health(live).map(|health| health?.status) {
            Ok(Some(HealthStatus::Healthy)) => {
                runs_to_an_end(live) && task.has_delete_policy(HookDeletePolicy::HookSucceeded)
            }
            Ok(Some(HealthStatus::Degraded)) => {
                runs_to_an_end(live) && task.has_delete_policy(HookDeletePolicy::HookFailed)
            }
            _ => false,
        };
        let must_go = task.has_delete_policy(HookDeletePolicy::BeforeHookCreation) || is_overdue();
        if live.is_terminating() || !must_go || task.holds_data() {
            return seen.release();
        }
        if !live.is_hook() && !self.env.tracker.tracks(live) {
            let whose = match self.env.tracker.other_owner(live) {
                Some(other_owner) => format!("belongs to application {other_owner}"),
                None => "is not a hook, and not tracked by this application".to_owned(),
            };
            let message = format!(
                "failed to delete resource: {} {whose}. Rename the hook",
                task.label()
            );
            self.tasks[id].result.status = Some(ResultCode::SyncFailed);
            self.tasks[id].note(Some(OperationPhase::Error), message);
            return None;
        }
        (seen.release()).or_else(|| Some(seen.delete(self.propagation(), Cause::HookRerun)))
    }

    /// Whether `live` was created for this task by a controller that did not live to store that.
    /// Stock stamps nothing. Its hook is known by the finalizer that it keeps until the outcome is
    /// seen, and by its age, unless an earlier attempt or phase could have made it.
    pub(super) fn is_run_of(&self, task: &Task, live: &Value) -> bool {
        if live.annotation(HOOK_STAMP).is_some() {
            return task.has_stamped(live);
        }
        let state = &self.run.state;
        let created = Time::parse(live.str_at(&["metadata", "creationTimestamp"]));
        let is_earlier_phase =
            |other: &Task| other.subject.key == task.subject.key && other.has_result();
        live.has_finalizer(finalizer::HOOK)
            && self.env.tracker.tracks(live)
            && created.is_some_and(|created| created >= state.started_at)
            && state.retry_count == 0
            && !self.tasks.iter().any(is_earlier_phase)
    }

    /// Takes over the hook that this task has already created, if there is one.
    pub(super) fn adopt(&mut self, id: Id) -> bool {
        let task = &self.tasks[id];
        let is_ours = task.is_hook()
            && matches!(&task.subject.live, Live::Fresh(Some(live)) if self.is_run_of(task, live));
        if is_ours {
            self.tasks[id].report_as("created");
        }
        is_ours
    }
}

fn runs_to_an_end(hook: &Value) -> bool {
    hook.is_kind("batch", "Job")
        || hook.is_kind("", "Pod")
        || hook.is_kind("argoproj.io", "Workflow")
}
