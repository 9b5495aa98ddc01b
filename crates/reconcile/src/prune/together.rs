//! Whether two Applications go in one deletion of an app of apps.
//!
//! A parent deletes its children wave by wave. A child that waited for one of a later wave would
//! wait for ever.

use std::sync::Arc;

use serde_json::Value;
use tiphys_argocd::names::{annotation, finalizer};
use tiphys_argocd::{Application, Directives, Options};
use tiphys_object::Manifest;

use crate::app::{AppKey, Applications, StoredApp};
use crate::{Config, Scope};

/// Applications can manage each other in a circle.
const GENERATIONS: usize = 8;

/// Whether `asker` is being deleted, and an ancestor of it is about to delete `other` too.
pub(super) fn go_together(
    asker: &Application,
    other: &Arc<StoredApp>,
    applications: &Applications,
    scope: &Scope,
    config: &Config,
) -> bool {
    if !asker.metadata.is_deleting() {
        return false;
    }
    let parent = |child: &Arc<StoredApp>| {
        let child = child.to_value();
        let instance = scope.settings().tracking.owner(&child)?;
        applications.get(&AppKey::of_instance(instance, &config.namespace))
    };
    let key = AppKey::of(&asker.metadata);
    let ancestors = std::iter::successors(applications.get(&key), parent).take(GENERATIONS);
    let ancestors: Vec<_> = ancestors.filter(|it| it.key != key).collect();

    let mut child = other.clone();
    for _ in 0..GENERATIONS {
        let Some((stored, Ok(app))) = parent(&child).map(|it| (it.clone(), it.parse())) else {
            return false;
        };
        let object = child.to_value();
        let is_deleting_it = stored.is_deleting && cascades_to(&app, &object);
        if ancestors.iter().any(|it| it.key == stored.key)
            && (is_deleting_it || is_pruning(&app, &object))
        {
            return !stored.is_paused;
        } else if !cascades_to(&app, &object) {
            return false;
        }
        child = stored;
    }
    false
}

fn cascades_to(parent: &Application, child: &Value) -> bool {
    let mut finalizers = parent.metadata.finalizers.iter();
    let option =
        (child.sync_options().value("Delete")).or(parent.spec.sync_options().value("Delete"));
    let helm_policy = Options::from_annotation(child.annotation(annotation::HELM_RESOURCE_POLICY));
    finalizers.any(|it| it.starts_with(finalizer::RESOURCES))
        && option != Some("false")
        && !helm_policy.has("keep")
}

fn is_pruning(parent: &Application, child: &Value) -> bool {
    let Some(sync) = parent.operation.as_ref().and_then(|it| it.sync.as_ref()) else {
        return false;
    };
    let option = (child.sync_options().value("Prune")).or(sync.options().value("Prune"));
    let is_selected = sync.resources.is_empty()
        || (sync.resources.iter()).any(|it| it.kind == child.kind() && it.name == child.name());
    let mut extras = parent
        .status
        .resources
        .iter()
        .filter(|it| it.requires_pruning);
    sync.prune
        && !sync.dry_run
        && is_selected
        && option != Some("false")
        && extras.any(|it| it.key() == child.key())
}
