//! What the UI and the CLI read from Redis: an Application's tree and its managed resources.
//!
//! Redis being down stops nothing. Its client says when it is back, and everything is written then.

use tiphys_object::Digest;
use tiphys_services::{Json, Presence, RedisError};
use tiphys_tree::{Managed, Orphans, Tree};

use crate::compare::Memo;
use crate::hub::AppKey;
use crate::visit::{Visit, VisitError};
use crate::world::{Scope, World};

pub(super) async fn publish(visit: &mut Visit<'_>, scope: &Scope) -> Result<Tree, VisitError> {
    let context = visit.context;
    let namespace = visit.app().spec.destination.namespace.clone();
    let tree = build_tree(&context.world, scope, &namespace, &visit.memory.memo);
    context
        .metrics
        .orphans_found(visit.app(), tree.orphaned_nodes.len());
    visit.memory.refresh.orphans_in = scope.project.orphans().map(|_| namespace);

    let parts: Vec<_> = match context.world.config.tree_part_size {
        0 => vec![Json::of(&tree)],
        size => tree.split(size).iter().map(Json::of).collect(),
    };
    let (permit, instance) = (visit.permit().clone(), visit.instance());
    let (memo, known) = (&visit.memory.memo, &mut visit.memory.refresh);
    let records = Digest::of_json(&Vec::from_iter(
        memo.verdicts().iter().map(|it| it.record.digest()),
    ));
    // The managed resources are large, and are put together only if they changed or were lost.
    for with_managed in [std::mem::take(&mut known.records) != records, true] {
        let managed = with_managed.then(|| context.redis.compress(managed_resources(memo)));
        let stored = context.redis.set_application(
            &permit,
            &instance,
            &mut known.written,
            Some(&parts),
            managed.as_ref(),
        );
        match tolerate(stored.await)? {
            Some(Presence::Incomplete) => continue,
            Some(Presence::Complete) => known.records = records,
            None => {}
        }
        break;
    }
    Ok(tree)
}

pub(super) async fn withdraw(visit: &mut Visit<'_>) -> Result<(), VisitError> {
    let (permit, instance) = (visit.permit().clone(), visit.instance());
    let written = &mut visit.memory.refresh.written;
    tolerate(
        visit
            .context
            .redis
            .clear_application(&permit, &instance, written)
            .await,
    )
    .map(drop)
}

fn tolerate<T>(result: Result<T, RedisError>) -> Result<Option<T>, VisitError> {
    match result {
        Ok(value) => return Ok(Some(value)),
        Err(RedisError::NotOwner(cause)) => return Err(cause.into()),
        Err(RedisError::Down(_)) => {}
        Err(error) => {
            tracing::warn!(%error, "Could not store the resource tree; the UI may show an old one")
        }
    }
    Ok(None)
}

fn build_tree(world: &World, scope: &Scope, namespace: &str, memo: &Memo) -> Tree {
    let managed: Vec<_> = (memo.verdicts().iter())
        .map(|verdict| Managed {
            key: verdict.key.clone(),
            version: verdict.version.clone(),
            live: verdict.is_live,
        })
        .collect();
    let rules = scope.project.orphans();
    let ignores = |key: &_| rules.is_some_and(|rules| rules.ignores(key));
    let app_exists = |instance: &str| {
        world
            .applications
            .get(&AppKey::of_instance(instance, &world.config.namespace))
            .is_some()
    };
    let within = tiphys_tree::Scope {
        managed: &managed,
        permits: &|key| scope.project.permits_object(key, &scope.cluster),
        orphans: rules.map(|_| Orphans {
            namespace,
            ignores: &ignores,
            app_exists: &app_exists,
        }),
        node_labels: &scope.definitions.compiled.settings.node_labels,
    };
    scope
        .live
        .with_graph(|graph| tiphys_tree::build(graph, &within))
}

fn managed_resources(memo: &Memo) -> Json {
    let mut list = vec![b'['];
    for (index, verdict) in memo.verdicts().iter().enumerate() {
        if index > 0 {
            list.push(b',');
        }
        list.append(&mut verdict.record.to_json());
    }
    list.push(b']');
    Json::from_bytes(list)
}
