//! A refresh: compare, publish to Redis, and then store the status with any automated sync.

use std::time::Duration;

use tiphys_argocd::{Application, Condition};
use tiphys_reconcile::Scope;
use tiphys_reconcile::compare::Comparison;
use tiphys_reconcile::events::Reason;
use tiphys_reconcile::interruption::Interruption;
use tiphys_reconcile::next::{Level, Next};
use tiphys_reconcile::prune::Review;
use tiphys_reconcile::refresh::{
    Due, Published, Refresh, Weighed, changes_of_colour, given_up, refused, with_tree,
};
use tiphys_tree::Tree;

use super::compare::{compare, has_moved};
use super::env::{Env, Memory};
use super::owned::OwnedApp;
use super::siblings::inquire;
use crate::outside::{Cluster, Outside};

/// Attempts to store one result on an Application that others keep touching.
const STORE_ATTEMPTS: usize = 4;

#[tracing::instrument(skip_all)]
pub(super) async fn refresh<O: Outside>(
    env: &Env<O>,
    owned: &mut OwnedApp<'_, O>,
    memory: &mut Memory<O>,
    due: Due,
) -> Result<Next, Interruption> {
    let began = env.now();
    let scope = match env.scope(owned.app()) {
        Ok(scope) => scope,
        Err(conditions) => return refuse(env, owned, memory, conditions).await,
    };
    // The API server asks for a refresh when it misses an entry.
    if owned.app().refresh_requested().is_some() {
        env.outside().doubt(&mut memory.in_redis);
    }
    let mut next = Next::default();
    let mut comparison_due = Some(due);
    if let Some(resources) = memory.refresh.tree_only(due) {
        let tree = publish(env, owned, memory, &scope, &resources).await?;
        store(owned, &with_tree(owned.app(), &tree, &scope, began)).await?;
        comparison_due = None;
    }
    while let Some(due) = comparison_due.take() {
        let mut refresh = Refresh::new(owned.app(), due, began);
        let comparison = compare(env, owned, &scope, &refresh.request, &mut memory.memo).await?;
        let commits = &mut memory.refresh.commits;
        commits.handle_compared(owned.app(), &refresh.request, &comparison);
        if let Some(request) = commits.attempt_to_render(owned.app(), &comparison) {
            let attempt = compare(env, owned, &scope, &request, &mut memory.memo).await?;
            commits.handle_attempt(&request, &attempt);
        }
        let (has_render, spread) = (memory.memo.has_render(), fastrand::f64());
        let remembered = &mut memory.refresh;
        match refresh.weigh(
            &comparison,
            remembered,
            has_render,
            env.config(),
            spread,
            env.now(),
        ) {
            Weighed::Postpone {
                next: retry,
                meanwhile,
            } => {
                (next, comparison_due) = (next.and(retry), meanwhile);
            }
            Weighed::Report(resources) => {
                let tree = match resources {
                    Some(resources) => Some(publish(env, owned, memory, &scope, &resources).await?),
                    None => None,
                };
                refresh.prunes = review_prunes(env, owned.app(), &scope, &comparison).await?;
                let concluded = conclude(env, owned, &scope, &refresh, &comparison, tree.as_ref());
                next = next.and(concluded.await?);
                if due.level >= Level::Target {
                    owned.handle_checked(began.time());
                }
                if has_moved(env, owned, &scope, &refresh, &comparison).await? {
                    next = next.and(Next::refresh_after(Duration::ZERO, Level::Resolve));
                }
            }
        }
    }
    let elapsed = env.now().since(began.instant);
    (env.services.metrics).refreshed(owned.app(), &scope.cluster.server, elapsed);
    tracing::debug!(level = ?due.level, ?elapsed, "Refreshed");
    Ok(next)
}

async fn review_prunes<O: Outside>(
    env: &Env<O>,
    app: &Application,
    scope: &Scope,
    comparison: &Comparison,
) -> Result<Review, Interruption> {
    let mut review = Review::new(app, scope, comparison);
    let reprieves = inquire(env, app, scope, Some(comparison), &review.owed).await?;
    review.complete(reprieves, app, comparison, env.config());
    Ok(review)
}

/// Reports an Application that cannot be compared at all.
pub(super) async fn refuse<O: Outside>(
    env: &Env<O>,
    owned: &mut OwnedApp<'_, O>,
    memory: &mut Memory<O>,
    conditions: Vec<Condition>,
) -> Result<Next, Interruption> {
    memory.memo = Default::default();
    memory.refresh.unsettle();
    let instance = owned.app().instance_name(&env.config().namespace);
    (env.outside()
        .publish_nothing(owned.permit(), &instance, &mut memory.in_redis))
    .await?;
    store(owned, &refused(owned.app(), conditions, env.now())).await?;
    Ok(Next::default())
}

/// Sets the status to Unknown, because this replica is not checking it.
pub(super) async fn give_up<O: Outside>(
    env: &Env<O>,
    owned: &mut OwnedApp<'_, O>,
    memory: &mut Memory<O>,
    why: &str,
) -> Result<(), Interruption> {
    memory.refresh.unsettle();
    store(owned, &given_up(owned.app(), why, env.now())).await
}

async fn publish<O: Outside>(
    env: &Env<O>,
    owned: &OwnedApp<'_, O>,
    memory: &mut Memory<O>,
    scope: &Scope,
    resources: &Published,
) -> Result<Tree, Interruption> {
    let (app, cluster, services) = (owned.app(), &env.cache()?.cluster, &env.services);
    let tree = resources.tree(app, scope, &services.applications, env.config(), |it| {
        cluster.tree(it)
    });
    services
        .metrics
        .orphans_found(app, tree.orphaned_nodes.len());
    memory.orphans_in =
        (scope.project.orphans()).map(|_| app.spec.destination.namespace.as_str().into());
    let known = &mut memory.in_redis;
    (services
        .outside
        .publish(owned.permit(), &scope.instance, known, &tree, resources))
    .await?;
    Ok(tree)
}

async fn conclude<O: Outside>(
    env: &Env<O>,
    owned: &mut OwnedApp<'_, O>,
    scope: &Scope,
    refresh: &Refresh,
    comparison: &Comparison,
    tree: Option<&Tree>,
) -> Result<Next, Interruption> {
    for _ in 0..STORE_ATTEMPTS {
        let (config, spread, now) = (env.config(), fastrand::f64(), env.now());
        let conclusion =
            refresh.conclude(owned.app(), comparison, tree, scope, config, spread, now);
        let conclusion = conclusion.ok_or(Interruption::Conflict)?;
        match store(owned, &conclusion.app).await {
            Err(Interruption::Conflict) => owned.reread().await?,
            Err(other) => return Err(other),
            Ok(()) => {
                for message in &conclusion.put_off {
                    owned.event(Reason::PrunesPutOff, message);
                }
                if let Some(message) = &conclusion.started {
                    owned.event(Reason::OperationStarted, message);
                }
                return Ok(conclusion.next);
            }
        }
    }
    Err(Interruption::Conflict)
}

/// Stores the Application, and records its changes of colour as Events.
pub(super) async fn store<O: Outside>(
    owned: &mut OwnedApp<'_, O>,
    app: &Application,
) -> Result<(), Interruption> {
    let changes = changes_of_colour(&owned.app().status, &app.status);
    owned.store(app).await?;
    (changes.iter()).for_each(|message| owned.event(Reason::ResourceUpdated, message));
    Ok(())
}
