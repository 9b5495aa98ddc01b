//! A refresh: compare, write Redis, then write the status and any automated sync together.

mod due;
mod publish;
mod status;

use std::time::{Duration, Instant};

use tiphys_argocd::{Application, Condition, ConditionType, Time, Trigger, VALIDATION_CONDITIONS};
use tiphys_object::Digest;
use tiphys_services::{Freshness, Written};
use tiphys_sync::{AutoSync, AutoSyncInput, auto_sync, match_hook_finalizers};

pub(crate) use self::due::{Due, Level, due, namespace_metadata_changed, until_resync};
pub(crate) use self::status::{local_manifests, revisions_to_compare, set_unknown, unchecked};
use crate::compare::{Comparison, Failure, Purpose, Request};
use crate::visit::{Next, Reason, Visit, VisitError};
use crate::world::Scope;

/// How often a repo-server that does not answer is tried again.
const RENDER_RETRY: Duration = Duration::from_secs(10);

/// Attempts to store one result on an Application that others keep touching.
const STORE_ATTEMPTS: usize = 4;

#[derive(Default)]
pub(crate) struct Memory {
    /// Whether the last refresh reached a verdict. If not, an edit of a project or Secret may help.
    pub is_settled: bool,
    /// The namespace in which the project monitors orphans.
    pub orphans_in: Option<String>,
    render_failing_since: Option<Instant>,
    written: Written,
    /// Of the records from which the managed resources were last written.
    records: Digest,
}

#[tracing::instrument(skip_all)]
pub(crate) async fn refresh(visit: &mut Visit<'_>, due: Due) -> Result<Next, VisitError> {
    let (started, now) = (Instant::now(), Time::now());
    let scope = match visit.scope() {
        Ok(scope) => scope,
        Err(conditions) => return refuse(visit, conditions).await,
    };
    let next = match due.level {
        Level::Tree if visit.memory.refresh.is_settled => refresh_tree(visit, &scope, now).await,
        _ => refresh_fully(visit, &scope, due, now).await,
    }?;
    visit
        .context
        .metrics
        .reconciled(visit.app(), &scope.cluster.server, started.elapsed());
    tracing::debug!(level = ?due.level, elapsed = ?started.elapsed(), "Refreshed");
    Ok(next)
}

/// Reports an Application that cannot be compared at all.
pub(crate) async fn refuse(
    visit: &mut Visit<'_>,
    conditions: Vec<Condition>,
) -> Result<Next, VisitError> {
    (visit.memory.memo, visit.memory.refresh.is_settled) = (Default::default(), false);
    publish::withdraw(visit).await?;
    mark_unknown(visit, &VALIDATION_CONDITIONS, conditions).await?;
    Ok(Next::default())
}

/// Puts `conditions` in place of the `evaluated` types, and answers any request for a refresh.
pub(crate) async fn mark_unknown(
    visit: &mut Visit<'_>,
    evaluated: &[ConditionType],
    conditions: Vec<Condition>,
) -> Result<(), VisitError> {
    let mut app = visit.app().clone();
    set_unknown(&mut app.status, evaluated, conditions, Time::now());
    status::answer_request(&mut app);
    store(visit, &app).await
}

async fn refresh_tree(visit: &mut Visit<'_>, scope: &Scope, now: Time) -> Result<Next, VisitError> {
    let tree = publish::publish(visit, scope).await?;
    let mut app = visit.app().clone();
    status::set_tree(&mut app, &tree, &scope.project, now);
    store(visit, &app).await?;
    Ok(Next::default())
}

async fn refresh_fully(
    visit: &mut Visit<'_>,
    scope: &Scope,
    due: Due,
    now: Time,
) -> Result<Next, VisitError> {
    let compared = visit.app().clone();
    let spec = compared
        .spec
        .normalized()
        .unwrap_or_else(|| compared.spec.clone());
    let sources = spec.effective_sources();
    let is_requested = compared.refresh_requested().is_some();
    let revisions = status::revisions_to_compare(&compared, &sources, due.level);
    let request = Request {
        sources: &sources,
        revisions: &revisions,
        local_manifests: status::local_manifests(&compared),
        freshness: match due {
            Due { hard: true, .. } => Freshness::Hard,
            Due {
                level: Level::Resolve,
                ..
            } => Freshness::ResolveRevision,
            _ => Freshness::Cached,
        },
        purpose: match due.level {
            _ if is_requested => Purpose::Requested,
            Level::Tree | Level::Live => Purpose::LiveChange,
            Level::Target | Level::Resolve => Purpose::Resync,
        },
    };
    let comparison = visit.compare(scope, request).await?;
    visit.memory.refresh.is_settled = comparison.failures.is_empty();
    let mut next = retry_of(&comparison);
    if let Some(left) = grace_left(visit, &comparison, due.level) {
        let mut again = next.again.map_or(left, |retry| retry.min(left));
        // Only the repo-server is away. The last render can still show drift, and its end.
        if next.again.is_some() && due.level == Level::Target && visit.memory.memo.has_render() {
            let live = Due {
                level: Level::Live,
                hard: false,
                may_go_unrecorded: false,
            };
            let looked = Box::pin(refresh_fully(visit, scope, live, now)).await?;
            again = looked.again.map_or(again, |sooner| sooner.min(again));
        }
        return Ok(Next {
            again: Some(again),
            refresh: Some(due.level),
        });
    }
    let tree = match comparison.blind_since() {
        None => Some(publish::publish(visit, scope).await?),
        Some(_) => None,
    };

    let config = &visit.context.world.config;
    for _ in 0..STORE_ATTEMPTS {
        let mut app = visit.app().clone();
        app.spec = spec.clone();
        status::set_comparison(&mut app, &comparison, &request, due.level, config, now);
        if let Some(tree) = &tree {
            status::set_tree(&mut app, tree, &scope.project, now);
        }
        let decision = decide(&mut app, &comparison, scope, config.self_heal);
        if due.may_go_unrecorded {
            status::record_only_news(&mut app, visit.app());
        }
        match store(visit, &app).await {
            Err(VisitError::Conflict) => visit.reread().await?,
            Err(error) => return Err(error),
            Ok(()) => {
                match decision {
                    AutoSync::Idle => {}
                    AutoSync::Later(wait) => {
                        next = Next {
                            again: Some(wait),
                            refresh: Some(Level::Target),
                        }
                    }
                    AutoSync::Started { event } => visit.event(Reason::OperationStarted, event),
                }
                return Ok(next);
            }
        }
        if !status::asks_the_same(&compared, visit.app()) {
            break;
        }
    }
    Err(VisitError::Conflict)
}

/// What follows from a fresh status: finalizers for delete hooks, and an automated sync.
fn decide(
    app: &mut Application,
    comparison: &Comparison,
    scope: &Scope,
    self_heal: tiphys_sync::SelfHeal,
) -> AutoSync {
    if comparison.failures.is_empty() {
        match_hook_finalizers(&mut app.metadata, |kind| {
            comparison.targets.delete_hooks(kind).next().is_some()
        });
    }
    let now = jiff::Timestamp::now();
    let circumstances = AutoSyncInput {
        now,
        window_is_open: scope
            .project
            .permits_sync(app, Trigger::Automated, now.into())
            == Ok(true),
        revisions_may_differ: comparison.revisions_may_differ,
        renders_nothing: comparison
            .targets
            .with_role(crate::compare::Role::Resource)
            .next()
            .is_none(),
        undiscovered_api: comparison.undiscovered_api.as_deref(),
        self_heal,
    };
    auto_sync(app, circumstances)
}

/// A cluster that comes back announces itself. The repo-server has to be asked.
fn retry_of(comparison: &Comparison) -> Next {
    let is_transient = |failure: &Failure| {
        matches!(
            failure,
            Failure::Render {
                transient: true,
                ..
            }
        )
    };
    if !comparison.failures.iter().any(is_transient) {
        return Next::default();
    }
    Next {
        again: Some(RENDER_RETRY.mul_f64(0.5 + fastrand::f64())),
        refresh: Some(Level::Target),
    }
}

/// How much longer a failed render leaves the last verdict standing, if it does.
fn grace_left(visit: &mut Visit<'_>, comparison: &Comparison, level: Level) -> Option<Duration> {
    let failing_since = &mut visit.memory.refresh.render_failing_since;
    if !comparison
        .failures
        .iter()
        .any(|failure| matches!(failure, Failure::Render { .. }))
    {
        // A look at the cluster may have used the last render, and says nothing about the next.
        failing_since.take_if(|_| level >= Level::Target);
        return None;
    }
    if level == Level::Resolve || comparison.blind_since().is_some() {
        return None;
    }
    let failing_for = failing_since.get_or_insert_with(Instant::now).elapsed();
    visit
        .context
        .world
        .config
        .repo_error_grace
        .checked_sub(failing_for)
}

/// Stores the Application, and records its changes of colour as Events.
async fn store(visit: &mut Visit<'_>, app: &Application) -> Result<(), VisitError> {
    let changes = status::changes_of_colour(&visit.app().status, &app.status);
    visit.store(app).await?;
    for message in changes {
        visit.event(Reason::ResourceUpdated, message);
    }
    Ok(())
}
