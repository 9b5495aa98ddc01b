//! Lets a deleted AppProject go once no Application uses it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tiphys_argocd::Project;
use tiphys_argocd::names::finalizer;
use tiphys_client::Resource;

use crate::Context;
use crate::demand::Remit;

pub(crate) async fn run(context: Arc<Context>) {
    let mut ticks = super::every(Duration::from_secs(1));
    loop {
        ticks.tick().await;
        if context.remit() != Remit::Everything || context.world.watch_health.worst().is_some() {
            continue;
        }
        let definitions = context.world.definitions();
        let is_held = |project: &&Arc<Project>| {
            project.metadata.is_deleting() && project.metadata.has_finalizer(finalizer::RESOURCES)
        };
        for project in definitions.projects.iter().filter(is_held) {
            if let Err(error) = release_if_unused(&context, project).await
                && !(error.is_conflict()
                    || error.is_not_found()
                    || matches!(error, tiphys_client::Error::NotOwner(_)))
            {
                tracing::warn!(project = project.name(), %error, "Could not remove the AppProject's finalizer; retrying");
            }
        }
    }
}

async fn release_if_unused(
    context: &Context,
    project: &Project,
) -> Result<(), tiphys_client::Error> {
    let permit = context.fleet.planner_permit()?;
    let namespace = &context.world.config.namespace;
    let apps = context.world.applications.all();
    if apps.iter().any(|app| {
        app.project == project.name()
            && project.permits_app_namespace(&app.key.namespace, namespace)
    }) {
        return Ok(());
    }
    let metadata = &project.metadata;
    let others: Vec<_> = metadata
        .finalizers
        .iter()
        .filter(|name| *name != finalizer::RESOURCES)
        .collect();
    let patch =
        json!({"metadata": {"finalizers": others, "resourceVersion": metadata.resource_version}});
    let path = Resource::app_projects().object(namespace, project.name());
    context
        .writer
        .merge_patch(&permit, &path, &patch)
        .await
        .map(drop)
}
