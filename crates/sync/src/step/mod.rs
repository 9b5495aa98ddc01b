//! One step of a sync: from the stored operation and a view of the cluster to requests.
//!
//! A step runs at most one wave. It passes through the [`Stage`]s in order. The function of a stage
//! is called again after each batch of replies, and falls through whatever it has already done.

mod admit;
mod apply;
mod closing;
mod observe;
mod order;
mod plan;
mod supersede;
mod task;
mod wave;

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use tiphys_argocd::{Application, Condition, ConditionType, Directives, SyncOperation};
use tiphys_object::{Gvk, Manifest};

use self::closing::HookCleanup;
use self::plan::Planner;
pub use self::plan::{is_prunable, managed_namespace};
pub use self::supersede::NewerCommit;
use self::task::Task;
use crate::{Reply, Reprieves, Request, Run, StepResult, SyncEnv, Verb, refuse_invalid};

/// Each request holds a copy of its manifest, so large ones are asked for a few at a time.
const BATCH_BYTES: usize = 4 << 20;

/// A desired object and its live counterpart. At least one of them exists.
#[derive(Clone, Debug, Default)]
pub struct Pair {
    pub target: Option<Value>,
    pub live: Option<Value>,
    pub modified: bool,
}

/// One comparison of the operation's sources with the cluster. The live objects may be out of date.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    /// Live hooks are among those without a target.
    pub pairs: Vec<Pair>,
    pub hooks: Vec<Value>,
    /// What each source resolved to.
    pub revisions: Vec<String>,
    /// What went wrong. With an error here the rest may be incomplete, or empty.
    pub conditions: Vec<Condition>,
    /// An API that the render was not told of, and for lack of which it may have left objects out.
    pub undiscovered_api: Option<String>,
}

impl Observation {
    /// The kinds about which the step will ask its [`SyncEnv`].
    pub fn kinds(&self) -> HashSet<Gvk> {
        let resources =
            (self.pairs.iter()).filter_map(|pair| pair.target.as_ref().or(pair.live.as_ref()));
        let kinds = resources.chain(&self.hooks).map(Value::gvk);
        kinds.chain([Gvk::new("v1", "Namespace")]).collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Send these, in any order or at once, and pass each reply to [`Step::handle_reply`]. The next
    /// poll asks again for any that were left out.
    Send(Vec<Request>),
    /// Store [`Step::run`], then call [`Step::handle_stored`].
    Store,
    /// The step is over. Pass this to [`Run::conclude`] and store the result.
    Stop(StepResult),
}

/// Either the caller has to act first, or the work goes on.
type Flow<T = ()> = ControlFlow<Action, T>;

/// The position of a task.
type Id = usize;

#[derive(Clone, Debug)]
enum Stage {
    /// Checking every task against discovery and the project.
    Admitting,
    /// Creating the destination Namespace, which even a dry run needs.
    CreatingNamespace(Id),
    /// Trying every apply without sending it.
    DryRun,
    /// Learning how the tasks that were started have fared.
    Observing,
    Running(Vec<Id>),
    /// Starting the SyncFail `hooks`, while the rest of a failed `wave` is still running.
    StartingSyncFailHooks {
        hooks: Vec<Id>,
        wave: Vec<Id>,
    },
    /// Learning which hooks a termination cuts short.
    Terminating,
    /// Letting go of finished hooks before a wait.
    Pausing(StepResult),
    /// Letting go of all hooks before the end.
    Closing(StepResult, HookCleanup),
    Stopped(StepResult),
}

pub struct Step<'a> {
    app: &'a Application,
    env: &'a SyncEnv<'a>,
    run: &'a mut Run,
    sync: SyncOperation,
    tasks: Vec<Task>,
    stage: Stage,
    /// Why nothing may be pruned now.
    prune_hold: Option<String>,
    reprieves: Reprieves,
    newer: Option<NewerCommit>,
    wave_delay: Duration,
    now: Timestamp,
}

impl<'a> Step<'a> {
    pub fn new(
        app: &'a Application,
        run: &'a mut Run,
        observation: Observation,
        env: &'a SyncEnv<'a>,
        wave_delay: Duration,
        now: Timestamp,
    ) -> Self {
        let sync = run.state.operation.sync.clone().unwrap_or_default();
        let refusal = refusal(&sync, &observation.conditions)
            .or_else(|| refuse_to_empty(app, run, &observation.pairs));
        if !observation.revisions.is_empty() {
            run.pin(observation.revisions);
        }
        if refusal.is_none() {
            let result = run.state.sync_result.get_or_insert_default();
            result.managed_namespace_metadata = app.spec.managed_namespace_metadata().cloned();
        }
        let planner = Planner {
            app,
            state: &run.state,
            sync: &sync,
            tracker: env.tracker,
        };
        let mut tasks = match refusal {
            None => planner.tasks(observation.pairs, &observation.hooks),
            Some(_) => planner.running_hooks(),
        };
        admit::address(&mut tasks, env);
        let stage = match refusal {
            _ if run.is_terminating() => Stage::Terminating,
            Some(outcome) => Stage::Closing(outcome, HookCleanup::Nothing),
            None => Stage::Admitting,
        };
        Self {
            app,
            env,
            run,
            sync,
            tasks,
            stage,
            prune_hold: (observation.undiscovered_api)
                .map(|api| format!("ignored ({})", crate::message::undiscovered(&api))),
            reprieves: Reprieves::new(),
            newer: None,
            wave_delay,
            now,
        }
    }

    /// Keeps the step from pruning these. Call it before the first poll.
    pub fn handle_reprieves(&mut self, reprieves: Reprieves) {
        self.reprieves = reprieves;
    }

    pub fn poll(&mut self) -> Action {
        loop {
            let flow = match self.stage.clone() {
                Stage::Admitting => self.admit(),
                Stage::CreatingNamespace(namespace) => self.create_namespace(namespace),
                Stage::DryRun => self.dry_run(),
                Stage::Observing => self.observe(),
                Stage::Running(wave) => self.run_wave(wave),
                Stage::StartingSyncFailHooks { hooks, wave } => {
                    self.start_sync_fail_hooks(&hooks, &wave)
                }
                Stage::Terminating => self.terminate(),
                Stage::Pausing(outcome) => self.pause(outcome),
                Stage::Closing(outcome, cleanup) => self.close(outcome, &cleanup),
                Stage::Stopped(outcome) => Break(Action::Stop(self.forgo_retries(outcome))),
            };
            match flow {
                Continue(stage) => self.stage = stage,
                Break(action @ Action::Send(_)) => return action,
                Break(action) => {
                    self.publish_results();
                    return action;
                }
            }
        }
    }

    pub fn handle_reply(&mut self, request: &Request, mut reply: Reply) {
        if self.run.state.operation.initiated_by.automated {
            crate::outage::note_if_unanswered(&mut reply);
        }
        let Some(task) = self.tasks.get_mut(request.subject) else {
            return;
        };
        match &request.verb {
            Verb::Apply { mode, .. } => apply::note_reply(task, mode, self.sync.dry_run, reply),
            _ => task.subject.handle_reply(reply),
        }
    }

    pub fn run(&self) -> &Run {
        self.run
    }

    /// The run with the results of all replies so far, to store in the middle of a long wave. Call
    /// [`Self::handle_stored`] afterwards.
    pub fn checkpoint(&mut self) -> &Run {
        // A successor takes any stored result to mean that the dry run has passed.
        if !matches!(
            self.stage,
            Stage::Admitting | Stage::CreatingNamespace(_) | Stage::DryRun
        ) {
            self.publish_results();
        }
        self.run
    }

    /// Takes in the Application as it was stored. If someone has asked for termination meanwhile,
    /// the step turns to that.
    pub fn handle_stored(&mut self, app: &Application) {
        let was_terminating = self.run.is_terminating();
        self.run.handle_stored(app);
        for task in &mut self.tasks {
            task.is_outcome_stored = task.is_outcome_published;
        }
        if self.run.is_terminating() && !was_terminating {
            self.stage = Stage::Terminating;
        }
    }

    /// The tasks that satisfy `is_wanted`, in order.
    fn select(&self, is_wanted: impl Fn(&Task) -> bool) -> Vec<Id> {
        self.narrow(0..self.tasks.len(), is_wanted)
    }

    fn narrow(
        &self,
        ids: impl IntoIterator<Item = Id>,
        is_wanted: impl Fn(&Task) -> bool,
    ) -> Vec<Id> {
        let is_wanted = |id: &Id| !self.tasks[*id].is_dropped && is_wanted(&self.tasks[*id]);
        ids.into_iter().filter(is_wanted).collect()
    }

    /// Asks `need` what each task needs, and goes on once none needs anything. Every request
    /// leaves through here, so this is where writes wait for what must be stored before them.
    fn each(&mut self, ids: &[Id], need: impl Fn(&mut Self, Id) -> Option<Verb>) -> Flow {
        let (mut requests, mut bytes) = (Vec::new(), 0);
        for &id in ids {
            if bytes >= BATCH_BYTES {
                break;
            }
            let verb = need(self, id);
            if let Some(Verb::Apply { manifest, .. }) = &verb {
                bytes += text_bytes(manifest);
            }
            requests.extend(verb.map(|verb| self.tasks[id].subject.request(id, verb)));
        }
        let unrecorded = self.select(|t| t.is_hook() && t.is_finished() && !t.is_outcome_stored);
        let loses_an_outcome = |request: &Request| {
            (unrecorded.iter()).any(|hook| self.tasks[*hook].subject.key == request.key)
        };
        let is_attempt_stored = self.run.is_attempt_stored();
        let mut writes = requests.iter().filter(|request| request.verb.is_write());
        if writes.any(|write| !is_attempt_stored || loses_an_outcome(write)) {
            Break(Action::Store)
        } else if requests.is_empty() {
            Continue(())
        } else {
            Break(Action::Send(requests))
        }
    }

    /// Copies the tasks' results into the operation state. Results outlive their tasks, as that of
    /// a prune does.
    fn publish_results(&mut self) {
        for task in &mut self.tasks {
            task.is_outcome_published = task.is_finished();
        }
        let results = &mut self.run.state.sync_result.get_or_insert_default().resources;
        let positions = results.iter().enumerate();
        let positions: HashMap<_, _> = positions
            .map(|(position, result)| ((result.key(), result.sync_phase), position))
            .collect();
        let reported = self.tasks.iter().filter(|task| task.has_result());
        // Like the requests: prunes come first in their wave.
        let mut reported: Vec<_> = reported.collect();
        reported.sort_by_key(|task| (task.slot(), !task.is_prune()));
        for result in reported.into_iter().map(|task| task.result.clone()) {
            match positions.get(&(result.key(), result.sync_phase)) {
                Some(position) => results[*position] = result,
                None => results.push(result),
            }
        }
    }
}

fn text_bytes(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(text_bytes).sum(),
        Value::Object(members) => members.values().map(text_bytes).sum(),
        _ => 0,
    }
}

/// Why nothing may be done. A failed render looks like an empty one, which would prune everything.
fn refusal(sync: &SyncOperation, conditions: &[Condition]) -> Option<StepResult> {
    let of_type = |kind| conditions.iter().filter(move |c| c.is(kind));
    if sync.options().has("FailOnSharedResource=true")
        && let Some(shared) = of_type(ConditionType::SharedResourceWarning).next()
    {
        let message = format!("Shared resource found: {}", shared.message);
        return Some(StepResult::Failed(message));
    }
    let errors = [
        ConditionType::ComparisonError,
        ConditionType::InvalidSpecError,
        ConditionType::UnknownError,
    ];
    let errors = errors.into_iter().flat_map(of_type);
    let errors: Vec<_> = errors.cloned().collect();
    (!errors.is_empty()).then(|| refuse_invalid(&errors))
}

/// An automated sync starts only from a render that wants something, but a retry can move on to a
/// newer commit, and a plugin can answer otherwise the second time.
fn refuse_to_empty(app: &Application, run: &Run, pairs: &[Pair]) -> Option<StepResult> {
    let (operation, policy) = (&run.state.operation, app.spec.automated()?);
    let prunes = operation.sync.as_ref().is_some_and(|sync| sync.prune);
    let managed = app.spec.managed_namespace_metadata();
    let stand_in = managed.map(|it| managed_namespace(&app.spec.destination.namespace, it));
    let mut targets = pairs.iter().filter_map(|pair| pair.target.as_ref());
    let is_wanted = |target: &Value| !target.is_skipped() && Some(target) != stand_in.as_ref();
    let is_extra = |pair: &Pair| {
        pair.target.is_none() && pair.live.as_ref().is_some_and(|live| !live.is_hook())
    };
    let would_empty = prunes && !targets.any(is_wanted) && pairs.iter().any(is_extra);
    (operation.initiated_by.automated && !policy.allows_empty() && would_empty)
        .then(|| StepResult::Failed(crate::message::WOULD_EMPTY.into()))
}
