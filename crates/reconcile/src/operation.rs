//! When an operation takes its next step, what that step compares, and what follows it.

use std::time::{Duration, Instant};

use tiphys_argocd::{Application, Condition, Freshness, HealthStatus, OperationState, Time};
use tiphys_object::ParseError;
use tiphys_ownership::Destination;
use tiphys_sync::{Observation, Pair, Pause, Run, StepResult};

use crate::app::Checks;
use crate::compare::{Comparison, Failure, Purpose, Request, Role};
use crate::definitions::Definitions;
use crate::next::{Level, Next, Priority};
use crate::refresh::{self, RENDER_RETRY};
use crate::{Config, Now};

/// How long the owner of a new destination leaves the old one's owner to notice. It is longer than
/// [`READ_VALIDITY`](tiphys_ownership::READ_VALIDITY).
const DESTINATION_WAIT: Duration = Duration::from_secs(10);

/// A step makes way for a resync only after this long, so that slow renders cannot starve it.
const LONG_STEP: Duration = Duration::from_secs(60);

/// Who starts the syncs of an ApplicationSet's `RollingSync`.
const ROLLING_SYNC: &str = "applicationset-controller";
/// How long such a sync waits for a refresh that may be failing.
const ROLLING_SYNC_WAIT: Duration = Duration::from_secs(3);

/// How the message of a sync begins while it waits out the repo-server.
pub(crate) const AWAITS_REPO_SERVER: &str = "waiting for the repo-server: ";

/// What the owner keeps from one step to the next.
#[derive(Default)]
pub struct Memory {
    /// When the delay after the last wave ends. `None` until this replica has taken a step.
    settles_at: Option<Instant>,
    /// A run whose last results could not be stored.
    unstored: Option<Box<Run>>,
    /// When the owner of the Application's previous destination can no longer be writing.
    alone_from: Option<Instant>,
    /// Since when the repo-server has not answered the steps of this attempt.
    unanswered_since: Option<Instant>,
    /// When a rolling sync that has not begun was first seen.
    rolling_since: Option<Now>,
}

impl Memory {
    /// The operation that `app` asks for, with whatever this replica has done and not yet stored.
    pub fn resume(&self, app: &Application, config: &Config, now: Now) -> Option<Run> {
        let mut run = Run::resume(app, config.sync_timeout, now.wall)?;
        self.unstored.iter().for_each(|earlier| run.recall(earlier));
        Some(run)
    }

    /// The ApplicationSet controller asks for a sync over and over, until `startedAt` and `reconciledAt`
    /// are of a later second than its first request. Each repeat would run the hooks, push an entry out
    /// of the history, and could take a commit that earlier steps have not had. So such a sync begins
    /// after a refresh in the next second.
    pub fn hold_rolling_sync(
        &mut self,
        app: &Application,
        checks: Checks,
        now: Now,
    ) -> Option<Next> {
        let earlier = self.rolling_since.take();
        (app.operation.as_ref()).filter(|it| it.initiated_by.username == ROLLING_SYNC)?;
        Run::resume(app, None, now.wall).filter(|run| !run.is_stored())?;
        let since = *self.rolling_since.insert(earlier.unwrap_or(now));
        let is_refreshed = checks.last.max(app.status.reconciled_at) > Some(since.time());
        let next_second = Time::from_unix(now.time().unix() + 1).timestamp();
        let wait = next_second.duration_since(now.wall).unsigned_abs();
        (!is_refreshed && now.since(since.instant) < ROLLING_SYNC_WAIT)
            .then(|| Next::refresh_after(wait, Level::Target))
    }

    /// What to wait for instead of taking a step now, if anything.
    pub fn hold(
        &mut self,
        run: &Run,
        has_processor: bool,
        config: &Config,
        now: Now,
    ) -> Option<Next> {
        let is_between_waves = run.has_running_tasks() && !run.is_terminating();
        let wait = run.backoff(now.wall).or_else(|| {
            // Nothing stored says when the last wave was applied, so a new owner waits the whole delay.
            let whole_delay = now.instant.checked_add(config.sync_wave_delay);
            let settles_at = is_between_waves.then(|| self.settles_at.or(whole_delay))?;
            self.settles_at = settles_at;
            now.until(settles_at?)
        });
        match wait {
            Some(wait) => Some(come_back(run, wait, now)),
            // Stopping a sync must not wait for other syncs.
            None if has_processor || run.is_terminating() => None,
            None => Some(wait_for_processor(run)),
        }
    }

    /// The wait that takes the place of a step, while the repo-server is away within its grace period.
    /// Failing the attempt would run its hooks again. A person's sync that has done nothing yet fails
    /// at once.
    pub fn wait_for_repo_server(
        &mut self,
        run: &Run,
        comparison: &Comparison,
        config: &Config,
        now: Now,
    ) -> Option<StepResult> {
        let since = self.unanswered_since.take().unwrap_or(now.instant);
        let [
            failure @ Failure::Render {
                transient: true, ..
            },
        ] = &comparison.failures[..]
        else {
            return None;
        };
        let state = run.state();
        let has_begun = state.sync_result.iter().any(|it| !it.resources.is_empty());
        let is_patient =
            (has_begun || state.operation.initiated_by.automated) && !run.is_terminating();
        (is_patient && now.since(since) < config.repo_error_grace).then(|| {
            self.unanswered_since = Some(since);
            StepResult::Waiting {
                message: format!("{AWAITS_REPO_SERVER}{failure}"),
                pause: Pause::Watch(RENDER_RETRY),
            }
        })
    }

    pub fn handle_interrupted(&mut self, run: Run, now: Now) {
        (self.settles_at, self.unstored) = (Some(now.instant), Some(Box::new(run)));
    }

    /// The step's results are stored. `pause` is `None` if the operation is over.
    pub fn handle_stored(&mut self, run: &Run, pause: Option<Pause>, now: Now) -> Next {
        (self.settles_at, self.unstored) = (Some(now.instant), None);
        self.rolling_since = None;
        match pause {
            None => after_the_end(run.state()),
            Some(Pause::Watch(wait)) => come_back(run, wait, now),
            Some(Pause::Settle(wait)) => {
                self.settles_at = now.instant.checked_add(wait);
                come_back(run, wait, now)
            }
        }
    }

    /// After an edit of the destination, the owner of the old one may still be changing its cluster.
    /// If it can have a step under way, even the refresh waits: it would overwrite `comparedTo`,
    /// which is all that tells a later owner of the edit. Returns how long everything must wait.
    pub fn notice_destination(&mut self, app: &Application, now: Now) -> Option<Duration> {
        let [compared, wanted] = [
            &app.status.sync.compared_to.destination,
            &app.spec.destination,
        ];
        let was_compared = !(compared.server.is_empty() && compared.name.is_empty());
        let [compared, wanted] = [compared, wanted].map(|it| Destination::of(&it.server, &it.name));
        if was_compared && compared != wanted {
            self.alone_from
                .get_or_insert(now.instant + DESTINATION_WAIT);
        }
        let is_changing = app.operation.is_some() || app.metadata.is_deleting();
        self.wait_until_alone(now).filter(|_| is_changing)
    }

    /// How long the cluster must still be left to the owner of the previous destination.
    pub fn wait_until_alone(&self, now: Now) -> Option<Duration> {
        now.until(self.alone_from?)
    }
}

/// `app` showing that a person's new operation has begun, to store before anything waits for the
/// repo-server. An operation with a time-out begins only once it has a processor.
pub fn acknowledged(
    app: &Application,
    has_processor: bool,
    config: &Config,
    now: Now,
) -> Option<Application> {
    Run::resume(app, config.sync_timeout, now.wall)
        .filter(|run| !run.is_stored() && !run.state().operation.initiated_by.automated)
        .filter(|_| has_processor || config.sync_timeout.is_none())?
        .put_on(app)
}

pub fn wait_for_processor(run: &Run) -> Next {
    Next::with_processor(match run.state().operation.initiated_by.automated {
        true => Priority::Automated,
        false => Priority::Manual,
    })
}

/// Whether a step that has run since `began` should stop for now, so that a refresh can be made.
pub fn makes_way_for_refresh(
    app: &Application,
    checks: Checks,
    began: Instant,
    config: &Config,
    now: Now,
) -> bool {
    let is_due = || refresh::due(app, None, checks, config.resync, now.time()).is_some();
    app.refresh_requested().is_some() || (now.since(began) >= LONG_STEP && is_due())
}

/// What a step compares the cluster with.
pub fn request(run: &Run) -> Request {
    let (sources, revisions) = run.sources();
    let mut revisions = revisions.to_vec();
    revisions.resize(sources.len(), String::new());
    let sync = run.state().operation.sync.as_ref();
    Request {
        sources: sources.to_vec(),
        revisions,
        local_manifests: sync.map(|sync| sync.manifests.clone()).unwrap_or_default(),
        freshness: Freshness::ResolveRevision,
        purpose: Purpose::Operation,
    }
}

pub fn observation(comparison: Comparison) -> Result<Observation, ParseError> {
    let pairs = comparison.pairs.into_iter().map(|pair| {
        Ok(Pair {
            target: pair.target.map(|target| target.to_value()).transpose()?,
            live: pair.live.map(|live| live.body.to_value()).transpose()?,
            modified: pair.verdict.modified,
        })
    });
    let hooks = comparison.targets.with_role(Role::Hook);
    Ok(Observation {
        pairs: pairs.collect::<Result<_, ParseError>>()?,
        hooks: (hooks.map(|hook| hook.body.to_value())).collect::<Result<_, _>>()?,
        revisions: comparison.revisions,
        conditions: comparison.conditions,
        undiscovered_api: comparison.undiscovered_api,
    })
}

/// Whether storing this result would pair `Succeeded` with a green that is from before the sync.
/// Notifications and rolling syncs read that pair as "deployed".
pub fn needs_fresh_health(app: &Application, run: &Run, result: &StepResult) -> bool {
    let sync = run.state().operation.sync.as_ref();
    matches!(result, StepResult::Succeeded(_))
        && sync.is_some_and(|sync| !sync.dry_run)
        && app.status.health.status == Some(HealthStatus::Healthy)
}

/// Gives `app` the health that a comparison after its sync has found. Without one, it is not
/// Healthy until the next refresh says so.
pub fn set_fresh_health(
    app: &mut Application,
    after: Option<&Comparison>,
    config: &Config,
    now: Now,
) {
    match after.filter(|it| it.failures.is_empty()) {
        Some(after) => refresh::set_health(&mut app.status, after, config, now.time()),
        None => app.status.health.set(HealthStatus::Progressing, now.time()),
    }
}

/// The result of a step whose Application has these conditions in place of a [`Scope`](crate::Scope).
pub fn refusal(
    app: &Application,
    definitions: &Definitions,
    conditions: &[Condition],
) -> StepResult {
    let project = app.spec.project_name();
    match definitions.projects.get(project) {
        Some(_) => tiphys_sync::refuse_invalid(conditions),
        None => StepResult::Error(format!(
            "Failed to load application project: error getting app project {project:?}: \
             appproject.argoproj.io {project:?} not found"
        )),
    }
}

fn come_back(run: &Run, wait: Duration, now: Now) -> Next {
    Next::after(run.time_left(now.wall).map_or(wait, |left| left.min(wait)))
}

fn after_the_end(state: &OperationState) -> Next {
    let operation = &state.operation;
    let refresh = match &operation.sync {
        Some(sync) if sync.dry_run => None,
        _ if operation.initiated_by.automated => Some(Level::Target),
        // A user may have synced a commit that the repo-server's cache has not heard of yet.
        _ => Some(Level::Resolve),
    };
    Next {
        refresh,
        ..Next::after(Duration::ZERO)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{application, start};

    const SECOND: Duration = Duration::from_secs(1);

    fn syncing(state: Value) -> Application {
        let mut app = json!({
            "operation": {"sync": {}},
            "status": {"operationState": {"phase": "Running", "operation": {"sync": {}}}},
        });
        json_patch::merge(&mut app["status"]["operationState"], &state);
        application(app)
    }

    #[track_caller]
    fn check(state: Value, has_processor: bool, expected: Option<Next>) {
        let (mut memory, config, now) = (Memory::default(), Config::new("argocd"), start());
        let run = memory.resume(&syncing(state), &config, now).unwrap();
        assert_eq!(memory.hold(&run, has_processor, &config, now), expected);
    }

    #[test]
    fn a_step_needs_a_processor_unless_it_ends_the_sync() {
        check(json!({}), true, None);
        check(
            json!({}),
            false,
            Some(Next::with_processor(Priority::Manual)),
        );
        check(json!({"phase": "Terminating"}), false, None);
    }

    #[test]
    fn a_rolling_sync_begins_after_a_refresh_in_a_later_second() {
        let (quarter, asked) = (SECOND / 4, start() + SECOND / 4);
        let hold = |memory: &mut Memory, username, refreshed: Now, now| {
            let app = application(json!({
                "operation": {"sync": {}, "initiatedBy": {"username": username}},
                "status": {"reconciledAt": refreshed.time()},
            }));
            memory.hold_rolling_sync(&app, Checks::default(), now)
        };
        let refresh_after = |wait| Some(Next::refresh_after(wait, Level::Target));
        assert_eq!(hold(&mut Memory::default(), "admin", asked, asked), None);

        let memory = &mut Memory::default();
        let mut hold = |refreshed, now| hold(memory, ROLLING_SYNC, refreshed, now);
        assert_eq!(hold(asked, asked), refresh_after(3 * quarter));
        assert_eq!(hold(asked, asked + quarter), refresh_after(2 * quarter));
        assert_eq!(hold(asked + SECOND, asked + SECOND), None);
        // The refresh keeps failing.
        assert_eq!(hold(asked, asked + SECOND), refresh_after(3 * quarter));
        assert_eq!(hold(asked, asked + 3 * SECOND), None);
    }

    #[test]
    fn a_new_owner_waits_the_whole_delay_between_waves() {
        let applied = json!({"syncResult": {"resources": [{"hookPhase": "Running"}]}});
        check(applied, true, Some(Next::after(2 * SECOND)));
    }

    #[test]
    fn the_wait_for_a_retry_holds_although_the_failed_attempt_left_tasks_running() {
        let failed = json!({
            "finishedAt": start().time(),
            "retryCount": 1,
            "syncResult": {"resources": [{"hookPhase": "Running"}]},
        });
        check(failed, true, Some(Next::after(10 * SECOND)));
    }

    #[test]
    fn a_time_out_does_not_run_while_the_sync_waits_for_a_processor() {
        let app = application(json!({"operation": {"sync": {}}}));
        let begins = |sync_timeout, has_processor| {
            let config = Config {
                sync_timeout,
                ..Config::new("argocd")
            };
            acknowledged(&app, has_processor, &config, start()).is_some()
        };
        assert!(begins(None, false) && begins(Some(SECOND), true));
        assert!(!begins(Some(SECOND), false));
    }

    #[test]
    fn after_an_edit_of_the_destination_only_changes_wait() {
        let moved = json!({"sync": {"comparedTo": {"destination": {"name": "old"}}}});
        let (mut memory, now) = (Memory::default(), start());
        let idle = application(json!({"status": moved}));
        assert_eq!(memory.notice_destination(&idle, now), None);
        let wait = |memory: &mut Memory, later| {
            memory.notice_destination(&syncing(json!({})), now + later)
        };
        assert_eq!(wait(&mut memory, 4 * SECOND), Some(6 * SECOND));
        assert_eq!(wait(&mut memory, 10 * SECOND), None);
    }
}
