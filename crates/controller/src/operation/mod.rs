//! Takes one step of an Application's operation: gathers what [`Step`] needs, and does as it says.

mod courier;
mod gather;

use std::time::{Duration, Instant};

use jiff::Timestamp;
use tiphys_argocd::{Condition, OperationPhase};
use tiphys_services::Freshness;
use tiphys_sync::{Action, Pause, Run, Step, StepResult};

pub(crate) use self::courier::Courier;
pub(crate) use self::gather::Facts;
use crate::compare::{Comparison, Purpose, Request};
use crate::refresh::Level;
use crate::visit::{Next, Reason, Visit, VisitError};
use crate::world::Scope;

/// An automated operation is stored together with its resolved revisions, unless finding those takes
/// longer than this. Until it is stored, users can neither see it nor terminate it.
const SILENT_START: Duration = Duration::from_secs(3);

/// Attempts to store results on an Application that others keep touching.
const STORE_ATTEMPTS: usize = 10;

#[derive(Default)]
pub(crate) struct Memory {
    /// When the delay after the last wave ends. `None` until this replica has taken a step.
    settles_at: Option<Instant>,
}

/// Shows that a user's new operation has begun, before anything waits for the repo-server. Its one
/// write is conditional and not repeated, so afterwards nothing else of the Application has changed.
pub(crate) async fn acknowledge(visit: &mut Visit<'_>) -> Result<(), VisitError> {
    let timeout = visit.context.world.config.sync_timeout;
    let begun = Run::resume(visit.app(), timeout, Timestamp::now())
        .filter(|run| !run.is_stored() && !run.state().operation.initiated_by.automated)
        .and_then(|run| run.put_on(visit.app()));
    let Some(app) = begun else { return Ok(()) };
    match visit.store(&app).await {
        // The first step ends such an operation, and says why.
        Err(VisitError::TooLarge) => Ok(()),
        other => other,
    }
}

#[tracing::instrument(name = "sync", skip_all)]
pub(crate) async fn advance(visit: &mut Visit<'_>) -> Result<Next, VisitError> {
    let config = &visit.context.world.config;
    let resume =
        |visit: &Visit<'_>| Run::resume(visit.app(), config.sync_timeout, Timestamp::now());
    if let Some(run) = resume(visit)
        && let Some(wait) = time_to_wait(&run, &mut visit.memory.operation, config.sync_wave_delay)
    {
        return Ok(come_back(&run, wait));
    }
    visit.confirm().await?;
    let Some(mut run) = resume(visit) else {
        return Ok(Next::default());
    };
    if let Some(wait) = run.backoff(Timestamp::now()) {
        return Ok(come_back(&run, wait));
    }

    visit.memory.operation.settles_at = Some(Instant::now());
    let pause = match step_and_store(visit, &mut run).await {
        Err(VisitError::TooLarge) => {
            run.give_up_as_too_large(Timestamp::now());
            store(visit, &run).await?;
            None
        }
        other => other?,
    };
    Ok(match pause {
        None => report_end(visit, &run),
        Some(Pause::Watch(wait)) => come_back(&run, wait),
        Some(Pause::Settle(wait)) => {
            visit.memory.operation.settles_at = Instant::now().checked_add(wait);
            come_back(&run, wait)
        }
    })
}

/// Nothing stored says when the last wave was applied, so a new owner waits the whole delay.
fn time_to_wait(run: &Run, memory: &mut Memory, wave_delay: Duration) -> Option<Duration> {
    if run.is_terminating() || !run.has_running_tasks() {
        return run.backoff(Timestamp::now());
    }
    let now = Instant::now();
    let settles_at = memory.settles_at.or(now.checked_add(wave_delay))?;
    memory.settles_at = Some(settles_at);
    let left = settles_at.saturating_duration_since(now);
    Some(left).filter(|left| !left.is_zero())
}

fn come_back(run: &Run, wait: Duration) -> Next {
    let time_left = run.time_left(Timestamp::now());
    Next {
        again: Some(time_left.map_or(wait, |left| left.min(wait))),
        refresh: None,
    }
}

async fn step_and_store(visit: &mut Visit<'_>, run: &mut Run) -> Result<Option<Pause>, VisitError> {
    let outcome = match visit.scope() {
        Ok(scope) => step(visit, &scope, run).await?,
        Err(conditions) => refuse(visit, &conditions),
    };
    let pause = run.conclude(outcome, Timestamp::now());
    store(visit, run).await?;
    let was_terminating = run.is_terminating();
    run.handle_stored(visit.app());
    let is_overtaken = run.is_terminating() && !was_terminating;
    Ok(if is_overtaken {
        Some(Pause::Watch(Duration::ZERO))
    } else {
        pause
    })
}

fn refuse(visit: &Visit<'_>, conditions: &[Condition]) -> StepResult {
    let definitions = visit.context.world.definitions();
    let project = visit.app().spec.project_name();
    match definitions.projects.get(project) {
        Some(_) => tiphys_sync::refuse_invalid(conditions),
        None => StepResult::Error(format!(
            "Failed to load application project: error getting app project {project:?}: \
             appproject.argoproj.io {project:?} not found"
        )),
    }
}

async fn step(
    visit: &mut Visit<'_>,
    scope: &Scope,
    run: &mut Run,
) -> Result<StepResult, VisitError> {
    let impersonates = scope.definitions.compiled.settings.impersonation;
    let (project, cluster) = (&scope.project, &scope.cluster);
    let permission = match tiphys_sync::check_operation(
        visit.app(),
        run,
        project,
        cluster,
        impersonates,
        Timestamp::now(),
    ) {
        Ok(permission) => permission,
        Err(outcome) => return Ok(outcome),
    };
    let app = visit.app().clone();
    let comparison = compare(visit, scope, run).await?;
    let observation = match gather::observation(scope, comparison, run).await {
        Ok(observation) => observation,
        Err(error) => return Ok(StepResult::Error(error.to_string())),
    };
    let facts = Facts::gather(scope, visit.instance(), observation.kinds()).await;
    let env = facts.env();
    let courier = Courier::new(visit, scope, permission.user.as_deref());
    let delay = visit.context.world.config.sync_wave_delay;
    let mut step = Step::new(&app, run, observation, &env, delay, Timestamp::now());
    loop {
        match step.poll() {
            Action::Send(requests) => {
                let run = step.run();
                for (request, reply) in courier
                    .send(visit, requests, |app| run.is_current(app))
                    .await?
                {
                    step.handle_reply(&request, reply);
                }
            }
            Action::Store => {
                store(visit, step.run()).await?;
                step.handle_stored(visit.app());
            }
            Action::Stop(outcome) => return Ok(outcome),
        }
    }
}

async fn compare(
    visit: &mut Visit<'_>,
    scope: &Scope,
    run: &mut Run,
) -> Result<Comparison, VisitError> {
    let (sources, revisions) = run.sources();
    let (sources, mut revisions) = (sources.to_vec(), revisions.to_vec());
    revisions.resize(sources.len(), String::new());
    let sync = run.state().operation.sync.as_ref();
    let local_manifests = sync.map(|sync| sync.manifests.clone()).unwrap_or_default();
    let request = Request {
        sources: &sources,
        revisions: &revisions,
        local_manifests: &local_manifests,
        freshness: Freshness::ResolveRevision,
        purpose: Purpose::Operation,
    };
    if !run.is_stored() {
        match tokio::time::timeout(SILENT_START, visit.compare(scope, request)).await {
            Ok(Err(VisitError::Wait(_))) | Err(_) => {}
            Ok(compared) => return compared,
        }
        store(visit, run).await?;
        run.handle_stored(visit.app());
    }
    visit.compare(scope, request).await
}

/// Puts the run's results on the Application as it now is. A conflict never repeats the step.
async fn store(visit: &mut Visit<'_>, run: &Run) -> Result<(), VisitError> {
    for _ in 0..STORE_ATTEMPTS {
        let app = run.put_on(visit.app()).ok_or(VisitError::Conflict)?;
        match visit.store(&app).await {
            Err(VisitError::Conflict) => visit.reread().await?,
            other => return other,
        }
    }
    Err(VisitError::Conflict)
}

fn report_end(visit: &Visit<'_>, run: &Run) -> Next {
    let state = run.state();
    let reason = match state.phase {
        OperationPhase::Succeeded => Reason::OperationSucceeded,
        _ => Reason::OperationFailed,
    };
    visit.event(reason, run.summary());
    let definitions = visit.context.world.definitions();
    let cluster = definitions.clusters.resolve(&visit.app().spec.destination);
    let server = cluster.map_or("", |cluster| &cluster.server);
    visit.context.metrics.synced(visit.app(), server, state);

    // A user may have synced a commit that the repo-server's cache has not heard of yet.
    let level = if state.operation.initiated_by.automated {
        Level::Target
    } else {
        Level::Resolve
    };
    let is_dry_run = state
        .operation
        .sync
        .as_ref()
        .is_some_and(|sync| sync.dry_run);
    Next {
        again: Some(Duration::ZERO),
        refresh: (!is_dry_run).then_some(level),
    }
}
