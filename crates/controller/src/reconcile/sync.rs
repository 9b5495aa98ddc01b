//! Takes one step of an Application's operation: gathers what [`Step`] needs, and does as it says.

use std::time::Duration;

use tiphys_argocd::{Application, OperationPhase};
use tiphys_diff::{Differ, Mode};
use tiphys_object::Manifest;
use tiphys_ownership::NotOwner;
use tiphys_reconcile::Scope;
use tiphys_reconcile::compare::{Comparison, Memo, Request};
use tiphys_reconcile::events::Reason;
use tiphys_reconcile::interruption::Interruption;
use tiphys_reconcile::next::Next;
use tiphys_reconcile::operation::{
    acknowledged, needs_fresh_health, observation, refusal, request, set_fresh_health,
    wait_for_processor,
};
use tiphys_reconcile::prune::{Doomed, apply_limit};
use tiphys_reconcile::record::Origin;
use tiphys_sync::{
    Action, Observation, Pair, Pause, Reprieves, Run, Step, StepResult, check_operation,
};
use tokio::time::timeout;

use super::compare::compare;
use super::env::{Env, Memory};
use super::owned::OwnedApp;
use super::scripts::{BUDGET, Scripts};
use super::send::Sender;
use super::siblings::inquire;
use super::sync_env::Gathered;
use crate::outside::{Cluster, Outside};

/// An automated operation is stored together with its resolved revisions, unless finding those takes
/// longer than this. Until it is stored, users can neither see it nor terminate it.
const SILENT_START: Duration = Duration::from_secs(3);

/// How long the end of a sync waits for the health that it has led to.
const LAST_LOOK: Duration = Duration::from_secs(3);

/// Attempts to store results on an Application that others keep touching.
const STORE_ATTEMPTS: usize = 10;

/// Shows that a person's new operation has begun. Its one write is conditional and not repeated, so
/// afterwards nothing else of the Application has changed.
pub(super) async fn acknowledge<O: Outside>(
    env: &Env<O>,
    owned: &mut OwnedApp<'_, O>,
    has_processor: bool,
) -> Result<(), Interruption> {
    let Some(app) = acknowledged(owned.app(), has_processor, env.config(), env.now()) else {
        return Ok(());
    };
    match owned.store(&app).await {
        // The first step ends such an operation, and says why.
        Err(Interruption::TooLarge) => Ok(()),
        other => other,
    }
}

#[tracing::instrument(name = "sync", skip_all)]
pub(super) async fn step<O: Outside>(
    env: &Env<O>,
    owned: &mut OwnedApp<'_, O>,
    memory: &mut Memory<O>,
    has_processor: bool,
) -> Result<Next, Interruption> {
    let (config, remembered) = (env.config(), &mut memory.operation);
    if let Some(wait) = remembered.wait_until_alone(env.now()) {
        return Ok(Next::after(wait));
    }
    let mut ready_run = |app: &Application| {
        let run = remembered
            .resume(app, config, env.now())
            .ok_or_else(Next::default)?;
        (remembered.hold(&run, has_processor, config, env.now())).map_or(Ok(run), Err)
    };
    // Most looks end in a wait, for which the watch's word is enough.
    if let Err(wait) = ready_run(owned.app()) {
        return Ok(wait);
    }
    owned.confirm().await?;
    let mut run = match ready_run(owned.app()) {
        Ok(run) => run,
        Err(wait) => return Ok(wait),
    };

    let stepped = match step_and_store(env, owned, &mut run, memory).await {
        Err(Interruption::TooLarge) => {
            run.give_up_as_too_large(env.now().wall);
            store(owned, &run).await.map(|()| Stepped::Paused(None))
        }
        other => other,
    };
    match stepped {
        Ok(Stepped::Paused(pause)) => {
            if pause.is_none() {
                report_end(env, owned, &run);
            }
            Ok(memory.operation.handle_stored(&run, pause, env.now()))
        }
        Ok(Stepped::MadeWay) => {
            let next = wait_for_processor(&run);
            memory.operation.handle_interrupted(run, env.now());
            Ok(next)
        }
        Err(cause) => {
            memory.operation.handle_interrupted(run, env.now());
            Err(cause)
        }
    }
}

enum Stepped {
    /// `None` if the operation is over.
    Paused(Option<Pause>),
    /// It stopped in the middle of a wave, and can go on at once.
    MadeWay,
}

async fn step_and_store<O: Outside>(
    env: &Env<O>,
    owned: &mut OwnedApp<'_, O>,
    run: &mut Run,
    memory: &mut Memory<O>,
) -> Result<Stepped, Interruption> {
    let scope = env.scope(owned.app());
    let result = match &scope {
        Ok(scope) => carry_out(env, owned, scope, run, memory).await?,
        Err(conditions) => Some(refusal(owned.app(), &env.definitions, conditions)),
    };
    let Some(result) = result else {
        return Ok(Stepped::MadeWay);
    };
    let mut after = None;
    let needs_health = needs_fresh_health(owned.app(), run, &result);
    if let (true, Ok(scope)) = (needs_health, &scope) {
        // The results are stored whatever becomes of this look, so it gets little time.
        let request = request(run);
        let looking = compare(env, owned, scope, &request, &mut memory.memo);
        after = timeout(LAST_LOOK, looking).await.ok().and_then(Result::ok);
    }
    let pause = run.conclude(result, env.now().wall);
    store_with(owned, run, |app| {
        if needs_health {
            set_fresh_health(app, after.as_ref(), env.config(), env.now());
        }
    })
    .await?;
    let was_terminating = run.is_terminating();
    run.handle_stored(owned.app());
    Ok(Stepped::Paused(
        match run.is_terminating() && !was_terminating {
            true => Some(Pause::Watch(Duration::ZERO)),
            false => pause,
        },
    ))
}

/// Compares, and runs at most one wave. `None` if it made way before the wave's end.
async fn carry_out<O: Outside>(
    env: &Env<O>,
    owned: &mut OwnedApp<'_, O>,
    scope: &Scope,
    run: &mut Run,
    memory: &mut Memory<O>,
) -> Result<Option<StepResult>, Interruption> {
    let (app, cache) = (owned.app().clone(), env.cache()?);
    let permission = match check_operation(
        &app,
        run,
        &scope.project,
        &scope.cluster,
        scope.settings(),
        env.now().wall,
    ) {
        Ok(permission) => permission,
        Err(result) => return Ok(Some(result)),
    };
    let (request, commits) = (request(run), &mut memory.refresh.commits);
    let comparison = compare_visibly(env, owned, scope, run, &request, &mut memory.memo).await?;
    if let Some(waiting) =
        (memory.operation).wait_for_repo_server(run, &comparison, env.config(), env.now())
    {
        return Ok(Some(waiting));
    }
    commits.handle_compared(&app, &request, &comparison);
    let newer = commits.newer_than(&request, &comparison);
    let reprieves = reprieves(env, &app, scope, run, &comparison).await?;
    let origin = Origin::of_sync(run.state(), &comparison.revisions, &scope.cluster.server);
    let scripts = Scripts::new(env.outside(), &cache.script_turns);
    let observation = match observe(&cache.cluster, &scripts, &app, scope, run, comparison).await {
        Ok(observation) => observation,
        Err(message) => return Ok(Some(StepResult::Error(message))),
    };
    let gathered = Gathered::new(&cache.cluster, scope, &scripts, observation.kinds()).await;
    let (sync_env, has_scripts) = (gathered.env(), gathered.has_scripts());
    let mut sender = Sender::new(env, &app, permission.user, origin)?;
    let delay = env.config().sync_wave_delay;
    let mut step = Step::new(&app, run, observation, &sync_env, delay, env.now().wall);
    step.handle_reprieves(reprieves);
    if let Some(newer) = newer {
        step.handle_newer_commit(newer);
    }
    loop {
        match scripts.run(has_scripts, || step.poll()).await {
            // What is done is stored as the wave goes on, so that no interruption loses much of it.
            Action::Send(_) if sender.take_checkpoint() => {
                store(owned, step.checkpoint()).await?;
                step.handle_stored(owned.app());
                if sender.should_make_way(owned) {
                    return Ok(None);
                }
            }
            Action::Send(requests) => {
                let run = step.run();
                let sent = sender
                    .send(owned, requests, |app| run.is_current(app))
                    .await;
                for (request, reply) in sent.replies {
                    step.handle_reply(&request, reply);
                }
                match sent.interruption {
                    None => {}
                    Some(Interruption::NotOwner(NotOwner::HandingOff)) => {
                        store(owned, step.checkpoint()).await?;
                        step.handle_stored(owned.app());
                        return Ok(None);
                    }
                    Some(cause) => {
                        step.checkpoint();
                        return Err(cause);
                    }
                }
            }
            Action::Store => {
                store(owned, step.run()).await?;
                step.handle_stored(owned.app());
            }
            Action::Stop(StepResult::Waiting { message, .. }) if scripts.are_over_budget() => {
                let pause = Pause::Settle(BUDGET.max(delay));
                return Ok(Some(StepResult::Waiting { message, pause }));
            }
            Action::Stop(result) => return Ok(Some(result)),
        }
    }
}

/// What the sync must not simply prune: what others want, and what is too much for an automated one.
async fn reprieves<O: Outside>(
    env: &Env<O>,
    app: &Application,
    scope: &Scope,
    run: &Run,
    comparison: &Comparison,
) -> Result<Reprieves, Interruption> {
    let operation = &run.state().operation;
    let Some(sync) = (operation.sync.as_ref()).filter(|it| it.prune && !run.is_terminating())
    else {
        return Ok(Reprieves::new());
    };
    let doomed = Doomed::by_sync(app, scope, comparison, sync.options());
    let mut reprieves = inquire(env, app, scope, Some(comparison), &doomed).await?;
    if operation.initiated_by.automated {
        apply_limit(
            app,
            env.config().prune_limit,
            comparison,
            &doomed,
            &mut reprieves,
        );
    }
    Ok(reprieves)
}

/// Compares, and stores an operation that has not been stored yet if that takes a while.
async fn compare_visibly<O: Outside>(
    env: &Env<O>,
    owned: &mut OwnedApp<'_, O>,
    scope: &Scope,
    run: &mut Run,
    request: &Request,
    memo: &mut Memo,
) -> Result<Comparison, Interruption> {
    if !run.is_stored() {
        match timeout(SILENT_START, compare(env, owned, scope, request, memo)).await {
            Ok(Err(Interruption::Wait(_))) | Err(_) => {}
            Ok(compared) => return compared,
        }
        store(owned, run).await?;
        run.handle_stored(owned.app());
    }
    compare(env, owned, scope, request, memo).await
}

/// Under `RespectIgnoreDifferences`, the targets get the live values of their ignored fields.
async fn observe<O: Outside>(
    cluster: &O::Cluster,
    scripts: &Scripts<'_, O>,
    app: &Application,
    scope: &Scope,
    run: &Run,
    comparison: Comparison,
) -> Result<Observation, String> {
    let sync = run.state().operation.sync.as_ref();
    let respects = comparison.failures.is_empty()
        && sync.is_some_and(|sync| sync.options().has("RespectIgnoreDifferences=true"));
    let mut observation =
        observation(comparison).map_err(|it| format!("Failed to read a resource: {it}"))?;
    if !respects {
        return Ok(observation);
    }
    fn failed(error: impl std::fmt::Display) -> String {
        format!("Failed to normalize target resources: {error}")
    }
    let rules = scope.definitions.compiled.diff_rules.clone();
    let differ = Differ::new(rules, &app.spec.ignore_differences).map_err(failed)?;
    for Pair { target, live, .. } in &mut observation.pairs {
        let (Some(target), Some(live)) = (target, &*live) else {
            continue;
        };
        let schema = match differ.needs_schema(target, live, Mode::Legacy) {
            true => cluster.schema(&target.gvk()).await.map_err(failed)?,
            false => None,
        };
        let respect = || differ.respect_ignored(target.take(), live, schema.as_ref());
        *target = scripts.run(true, respect).await.map_err(failed)?;
    }
    Ok(observation)
}

/// Puts the run's results on the Application as it now is. A conflict never repeats the step.
async fn store<O: Outside>(owned: &mut OwnedApp<'_, O>, run: &Run) -> Result<(), Interruption> {
    store_with(owned, run, |_| {}).await
}

async fn store_with<O: Outside>(
    owned: &mut OwnedApp<'_, O>,
    run: &Run,
    edit: impl Fn(&mut Application),
) -> Result<(), Interruption> {
    for _ in 0..STORE_ATTEMPTS {
        let mut app = run.put_on(owned.app()).ok_or(Interruption::Conflict)?;
        edit(&mut app);
        match super::refresh::store(owned, &app).await {
            Err(Interruption::Conflict) => owned.reread().await?,
            other => return other,
        }
    }
    Err(Interruption::Conflict)
}

fn report_end<O: Outside>(env: &Env<O>, owned: &OwnedApp<'_, O>, run: &Run) {
    let reason = match run.state().phase {
        OperationPhase::Succeeded => Reason::OperationSucceeded,
        _ => Reason::OperationFailed,
    };
    owned.event(reason, &run.summary());
    let cluster = env
        .definitions
        .clusters
        .resolve(&owned.app().spec.destination);
    let server = cluster.map_or("", |cluster| &cluster.server);
    env.services
        .metrics
        .synced(owned.app(), server, run.state());
}
