//! Takes a deleted Application one stage further: gathers what [`Deletion`] needs, and does as it says.

use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use serde_json::Value;
use tiphys_argocd::names::label;
use tiphys_argocd::{
    Application, Clusters, Condition, ConditionType, HookType, ResolveError, SecretObject,
};
use tiphys_client::Resource;
use tiphys_object::GroupKind;
use tiphys_services::Freshness;
use tiphys_sync::{Deletion, DeletionAction, DeletionStage, Inventory};

use crate::compare::{Purpose, Request};
use crate::operation::{Courier, Facts};
use crate::visit::{Next, Reason, Visit, VisitError};
use crate::world::Scope;

/// Changes to the Application's objects bring a visit sooner.
const POLL: Duration = Duration::from_secs(10);

/// For a cache that is only just catching up.
const CATCH_UP: Duration = Duration::from_secs(1);

enum Halt {
    Visit(VisitError),
    /// For the `DeletionError` condition. The finalizers stay.
    Fault(String),
}

impl From<VisitError> for Halt {
    fn from(error: VisitError) -> Self {
        Self::Visit(error)
    }
}

fn fault(error: impl ToString) -> Halt {
    Halt::Fault(error.to_string())
}

#[tracing::instrument(name = "delete", skip_all)]
pub(crate) async fn advance(visit: &mut Visit<'_>) -> Result<Next, VisitError> {
    if DeletionStage::of(visit.app()).is_some() {
        visit.confirm().await?;
    }
    while let Some(stage) = DeletionStage::of(visit.app()) {
        let (app, complaint) = match serve(visit, stage).await {
            Ok(Some(released)) => (released, None),
            Ok(None) => (visit.app().clone(), None),
            Err(Halt::Fault(complaint)) => (visit.app().clone(), Some(complaint)),
            Err(Halt::Visit(error)) => return Err(error),
        };
        store(visit, app, complaint).await?;
        if DeletionStage::of(visit.app()) == Some(stage) {
            return Ok(Next {
                again: Some(POLL),
                refresh: None,
            });
        }
    }
    if visit.app().operation.is_none() {
        let forgotten = visit
            .context
            .redis
            .delete_application(visit.permit(), &visit.instance())
            .await;
        if let Err(error) = forgotten {
            tracing::warn!(%error, "Could not remove the Application from Redis; its entries will expire");
        }
    }
    Ok(Next::default())
}

async fn store(
    visit: &mut Visit<'_>,
    mut app: Application,
    complaint: Option<String>,
) -> Result<(), VisitError> {
    let kind = ConditionType::DeletionError;
    let condition = complaint.as_ref().map(|text| Condition::new(kind, text));
    app.status
        .replace_conditions(&[kind], condition, Timestamp::now().into());
    let is_news = app.status.conditions != visit.app().status.conditions;
    visit.store(&app).await?;
    if let Some(complaint) = complaint.filter(|_| is_news) {
        let message = format!("Unable to delete application resources: {complaint}");
        visit.event(Reason::DeletionFailed, message);
    }
    Ok(())
}

/// The Application without the finalizers that it no longer needs, if there are any.
async fn serve(visit: &mut Visit<'_>, stage: DeletionStage) -> Result<Option<Application>, Halt> {
    let app = visit.app().clone();
    let Some(scope) = scope(visit).await? else {
        tracing::warn!(
            "The destination is not registered, so the Application goes and its objects stay"
        );
        return Ok(Some(tiphys_sync::without_deletion_finalizers(&app)));
    };
    let impersonates = scope.definitions.compiled.settings.impersonation;
    let user = impersonates
        .then(|| scope.project.service_account(&app, &scope.cluster))
        .transpose();
    let user = user.map_err(|error| fault(format!("cannot apply impersonation: {error}")))?;

    let mut inventory = inventory(visit, &scope).await?;
    if let Some(kind) = stage.hooks_to_render(&app) {
        inventory.targets = hooks(visit, kind).await?;
    }
    let facts = Facts::gather(&scope, visit.instance(), inventory.kinds(&app)).await;
    let env = facts.env();
    let courier = Courier::new(visit, &scope, user.as_deref());
    let mut deletion = Deletion::new(&app, stage, inventory, &env);
    let is_unchanged =
        |now: &Application| DeletionStage::of(now) == Some(stage) && now.spec == app.spec;
    loop {
        match deletion.poll() {
            DeletionAction::Send(requests) => {
                for (request, reply) in courier.send(visit, requests, is_unchanged).await? {
                    deletion.handle_reply(&request, reply);
                }
            }
            DeletionAction::Wait => return Ok(None),
            DeletionAction::Complete => return Ok(Some(deletion.completed(visit.app()))),
            DeletionAction::Fail(complaint) => return Err(Halt::Fault(complaint)),
        }
    }
}

/// `None` if the destination is not registered. Unlike a sync, a cascade does not need the project to
/// permit the spec: it deletes only those objects that the project permits.
async fn scope(visit: &Visit<'_>) -> Result<Option<Scope>, Halt> {
    let (world, app) = (&visit.context.world, visit.app());
    let definitions = world.definitions();
    if let Some(problem) = &definitions.settings_problem {
        return Err(fault(problem));
    }
    let project = definitions.projects.of(app, &world.config.namespace);
    let project = project
        .map_err(|condition| fault(condition.message))?
        .clone();
    let cluster = match definitions.clusters.resolve(&app.spec.destination) {
        Ok(cluster) => cluster.clone(),
        Err(error) if !is_unregistered(&error) => return Err(fault(error)),
        Err(_) => {
            let local_enabled = definitions.compiled.settings.local_cluster_enabled;
            let stored = stored_clusters(visit, local_enabled)
                .await
                .map_err(VisitError::from)?;
            return match stored.resolve(&app.spec.destination) {
                Err(error) if is_unregistered(&error) => Ok(None),
                _ => Err(VisitError::Wait(CATCH_UP).into()),
            };
        }
    };
    let live = world.caches.open(&cluster);
    Ok(Some(Scope {
        definitions,
        project,
        cluster,
        live,
    }))
}

fn is_unregistered(error: &ResolveError) -> bool {
    use ResolveError::{Neither, UnknownName, UnknownServer};
    matches!(error, Neither | UnknownServer(_) | UnknownName(_))
}

/// A consistent read, because dropping finalizers on a lagging watch would strand the objects.
async fn stored_clusters(
    visit: &Visit<'_>,
    local_enabled: bool,
) -> Result<Clusters, tiphys_client::Error> {
    let world = &visit.context.world;
    let secrets = Resource::secrets().within(&world.config.namespace);
    let list = world
        .hub
        .list(&secrets.labels(format!("{}=cluster", label::SECRET_TYPE)))
        .await?;
    let secrets = list.objects.iter().map(|json| serde_json::from_slice(json));
    let secrets: Vec<SecretObject> = secrets.collect::<Result<_, _>>()?;
    Ok(Clusters::new(&secrets, local_enabled))
}

async fn inventory(visit: &Visit<'_>, scope: &Scope) -> Result<Inventory, Halt> {
    let unreadable = |error| {
        fault(format!(
            "failed to get cluster info for {:?}: {error}",
            scope.cluster.server
        ))
    };
    // A cluster's first list can take minutes, for which no worker may be held.
    let ready = scope.live.ready().now_or_never();
    ready
        .ok_or(VisitError::Wait(CATCH_UP))?
        .map_err(unreadable)?;
    let live = scope
        .live
        .live_objects(&visit.instance(), &[])
        .await
        .map_err(unreadable)?;
    let objects = live.objects.values().map(|live| live.body.to_value());
    Ok(Inventory {
        live: objects.collect::<Result<_, _>>().map_err(fault)?,
        unlisted: (live.unlisted.iter())
            .map(|it| GroupKind::new(&it.group, &it.kind))
            .collect(),
        targets: Vec::new(),
        spared: (Inventory::last_synced(visit.app()).filter(|key| scope.live.leaves_out(key)))
            .collect(),
    })
}

/// The delete hooks at the target revision. Only a spec that the project permits is rendered.
async fn hooks(visit: &mut Visit<'_>, kind: HookType) -> Result<Vec<Value>, Halt> {
    let refusal = |conditions: Vec<Condition>| {
        let messages: Vec<_> = conditions.into_iter().map(|it| it.message).collect();
        fault(format!(
            "cannot render the {kind} hooks: {}",
            messages.join("; ")
        ))
    };
    let scope = visit.scope().map_err(refusal)?;
    let sources = visit.app().spec.effective_sources().into_owned();
    let request = Request {
        sources: &sources,
        revisions: &vec![String::new(); sources.len()],
        local_manifests: &[],
        freshness: Freshness::Cached,
        purpose: Purpose::Operation,
    };
    let mut comparison = visit.compare(&scope, request).await?;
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
