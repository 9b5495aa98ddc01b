//! Takes a deleted Application as far as it can go: gathers what [`Deletion`] needs for each stage,
//! and does as it says.

use std::time::Duration;

use futures::FutureExt;
use serde_json::Value;
use tiphys_argocd::names::label;
use tiphys_argocd::{
    Application, Clusters, Condition, ConditionType, Freshness, HookType, SecretObject,
};
use tiphys_client::{Error, Resource};
use tiphys_object::GroupKind;
use tiphys_reconcile::Scope;
use tiphys_reconcile::compare::{Memo, Purpose, Request};
use tiphys_reconcile::events::Reason;
use tiphys_reconcile::interruption::Interruption;
use tiphys_reconcile::next::{Next, Priority};
use tiphys_reconcile::prune::{Doomed, deletion_condition, settled_hold};
use tiphys_reconcile::record::Origin;
use tiphys_sync::{
    Deletion, DeletionAction, DeletionStage, Inventory, Reprieves, without_deletion_finalizers,
};

use super::compare::compare;
use super::env::{Env, Memory};
use super::owned::{OwnedApp, interruption};
use super::scripts::Scripts;
use super::send::Sender;
use super::siblings::inquire;
use super::sync_env::Gathered;
use crate::outside::{Cluster, Outside};

/// Changes to the Application's objects bring it back sooner.
const POLL: Duration = Duration::from_secs(10);

/// For a cache that is only just catching up.
const CATCH_UP: Duration = Duration::from_secs(1);

/// Why a stage is not complete.
enum Halt {
    /// For objects to go or hooks to end.
    Waiting,
    /// It stopped for a handoff or a refresh, and can go on at once.
    MadeWay,
    /// For the `DeletionError` condition. The finalizers stay.
    Fault(String),
    Interrupted(Interruption),
}

impl From<Interruption> for Halt {
    fn from(cause: Interruption) -> Self {
        Self::Interrupted(cause)
    }
}

fn fault(error: impl ToString) -> Halt {
    Halt::Fault(error.to_string())
}

#[tracing::instrument(name = "delete", skip_all)]
pub(super) async fn advance<O: Outside>(
    env: &Env<O>,
    owned: &mut OwnedApp<'_, O>,
    memory: &mut Memory<O>,
    has_processor: bool,
) -> Result<Next, Interruption> {
    let with_processor = Next::with_processor(Priority::Automated);
    if DeletionStage::of(owned.app()).is_some() {
        if let Some(wait) = memory.operation.wait_until_alone(env.now()) {
            return Ok(Next::after(wait));
        } else if !has_processor {
            return Ok(with_processor);
        }
        owned.confirm().await?;
    }
    while let Some(stage) = DeletionStage::of(owned.app()) {
        let (app, complaint) = match serve(env, owned, stage, &mut memory.memo).await {
            Ok(released) => (released, None),
            Err(Halt::Waiting) => (owned.app().clone(), settled_hold(owned.app(), env.now())),
            Err(Halt::MadeWay) => return Ok(with_processor),
            Err(Halt::Fault(complaint)) => (owned.app().clone(), Some(complaint)),
            Err(Halt::Interrupted(cause)) => return Err(cause),
        };
        store(env, owned, app, complaint).await?;
        if DeletionStage::of(owned.app()) == Some(stage) {
            return Ok(Next::after(POLL));
        }
    }
    if owned.app().operation.is_none() {
        let instance = owned.app().instance_name(&env.config().namespace);
        env.outside().unpublish(owned.permit(), &instance).await;
    }
    Ok(Next::default())
}

async fn store<O: Outside>(
    env: &Env<O>,
    owned: &mut OwnedApp<'_, O>,
    mut app: Application,
    complaint: Option<String>,
) -> Result<(), Interruption> {
    let kind = ConditionType::DeletionError;
    let condition =
        (complaint.as_ref()).map(|text| deletion_condition(owned.app(), text, env.now()));
    app.status
        .replace_conditions(&[kind], condition, env.now().time());
    let is_news = app.status.conditions != owned.app().status.conditions;
    owned.store(&app).await?;
    if let Some(complaint) = complaint.filter(|_| is_news) {
        let message = format!("Unable to delete application resources: {complaint}");
        owned.event(Reason::DeletionFailed, &message);
    }
    Ok(())
}

/// The Application without the finalizers that it no longer needs.
async fn serve<O: Outside>(
    env: &Env<O>,
    owned: &mut OwnedApp<'_, O>,
    stage: DeletionStage,
    memo: &mut Memo,
) -> Result<Application, Halt> {
    let app = owned.app().clone();
    let Some(scope) = Scope::of_deletion(&app, &env.definitions, env.config()).map_err(fault)?
    else {
        return abandon_objects(env, &app).await;
    };
    let user = scope
        .impersonated_user(&app)
        .map_err(|it| fault(format!("cannot apply impersonation: {it}")))?;

    let cache = env.cache()?;
    let mut inventory = inventory(&cache.cluster, &app, &scope).await?;
    if let Some(kind) = stage.hooks_to_render(&app) {
        inventory.targets = hooks(env, owned, kind, memo).await?;
    }
    if let DeletionStage::Cascade(_) = stage {
        let doomed = Doomed::by_cascade(&app, &inventory);
        inventory.reprieves = inquire(env, &app, &scope, None, &doomed).await?;
    }
    let scripts = Scripts::new(env.outside(), &cache.script_turns);
    let gathered = Gathered::new(&cache.cluster, &scope, &scripts, inventory.kinds(&app)).await;
    let (sync_env, has_scripts) = (gathered.env(), gathered.has_scripts());
    let mut sender = Sender::new(
        env,
        &app,
        user,
        Origin::of_deletion(&app, &scope.cluster.server),
    )?;
    let mut deletion = Deletion::new(&app, stage, inventory, &sync_env);
    let is_unchanged =
        |now: &Application| DeletionStage::of(now) == Some(stage) && now.spec == app.spec;
    loop {
        match scripts.run(has_scripts, || deletion.poll()).await {
            DeletionAction::Send(_)
                if sender.take_checkpoint() && sender.should_make_way(owned) =>
            {
                return Err(Halt::MadeWay);
            }
            DeletionAction::Send(requests) => {
                let sent = sender.send(owned, requests, is_unchanged).await;
                if let Some(cause) = sent.interruption {
                    return Err(cause.into());
                }
                for (request, reply) in sent.replies {
                    deletion.handle_reply(&request, reply);
                }
            }
            DeletionAction::Wait => return Err(Halt::Waiting),
            DeletionAction::Complete => return Ok(deletion.completed(owned.app())),
            DeletionAction::Fail(complaint) => return Err(Halt::Fault(complaint)),
        }
    }
}

/// For a destination that is not registered. That is confirmed by a consistent read, because
/// dropping finalizers on the word of a lagging watch would strand the objects.
async fn abandon_objects<O: Outside>(env: &Env<O>, app: &Application) -> Result<Application, Halt> {
    let secrets = Resource::secrets().within(&env.config().namespace);
    let secrets = secrets.labels(format!("{}=cluster", label::SECRET_TYPE));
    let secrets = env.outside().list(&secrets).await.map_err(interruption)?;
    let secrets = secrets
        .iter()
        .map(|json| serde_json::from_slice(json).map_err(Error::from));
    let secrets: Vec<SecretObject> = secrets.collect::<Result<_, _>>().map_err(interruption)?;
    let clusters = Clusters::new(
        &secrets,
        env.definitions.compiled.settings.local_cluster_enabled,
    );
    if !(clusters.resolve(&app.spec.destination)).is_err_and(|it| Scope::is_unregistered(&it)) {
        return Err(Interruption::Wait(CATCH_UP).into());
    }
    tracing::warn!(
        "The destination is not registered, so the Application goes and its objects stay"
    );
    Ok(without_deletion_finalizers(app))
}

async fn inventory(
    cluster: &impl Cluster,
    app: &Application,
    scope: &Scope,
) -> Result<Inventory, Halt> {
    let server = &scope.cluster.server;
    let unreadable = |error| {
        fault(format!(
            "failed to get cluster info for {server:?}: {error}"
        ))
    };
    // A cluster's first list can take minutes, for which no worker may be held.
    let ready = cluster.ready().now_or_never();
    ready
        .ok_or(Interruption::Wait(CATCH_UP))?
        .map_err(unreadable)?;
    let live = cluster
        .live_objects(&scope.instance, &[], &[])
        .await
        .map_err(unreadable)?;
    // A kind that is not listed yet may hold objects to delete.
    if live.unlisted.iter().any(|it| it.cause.is_none()) {
        return Err(Interruption::Wait(CATCH_UP).into());
    }
    let objects = live.objects.values().map(|live| live.body.to_value());
    Ok(Inventory {
        live: objects.collect::<Result<_, _>>().map_err(fault)?,
        unlisted: (live
            .unlisted
            .iter()
            .map(|it| GroupKind::new(&it.group, &it.kind)))
        .collect(),
        targets: Vec::new(),
        reprieves: Reprieves::new(),
        spared: (Inventory::last_synced(app).filter(|key| cluster.leaves_out(key))).collect(),
    })
}

/// The delete hooks at the target revision. Only a spec that the project permits is rendered.
async fn hooks<O: Outside>(
    env: &Env<O>,
    owned: &OwnedApp<'_, O>,
    kind: HookType,
    memo: &mut Memo,
) -> Result<Vec<Value>, Halt> {
    let refusal = |conditions: Vec<Condition>| {
        let messages: Vec<_> = conditions.into_iter().map(|it| it.message).collect();
        fault(format!(
            "cannot render the {kind} hooks: {}",
            messages.join("; ")
        ))
    };
    let scope = env.scope(owned.app()).map_err(refusal)?;
    let sources = owned.app().spec.effective_sources().into_owned();
    let request = Request {
        revisions: vec![String::new(); sources.len()],
        sources,
        local_manifests: Vec::new(),
        freshness: Freshness::Cached,
        purpose: Purpose::Operation,
    };
    let mut comparison = compare(env, owned, &scope, &request, memo).await?;
    comparison.conditions.retain(Condition::is_error);
    if !comparison.conditions.is_empty() {
        return Err(refusal(comparison.conditions));
    }
    let hooks = comparison
        .targets
        .delete_hooks(kind)
        .map(|hook| hook.body.to_value());
    hooks.collect::<Result<_, _>>().map_err(fault)
}
