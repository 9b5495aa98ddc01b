//! How the findings of a refresh are written into an Application.

use std::collections::HashSet;
use std::fmt::Display;

use tiphys_argocd::names::annotation;
use tiphys_argocd::{
    Application, Condition, ConditionType, HealthStatus, Project, ResourceStatus, Source, Status,
    SyncState, SyncStatus, Time, VALIDATION_CONDITIONS,
};
use tiphys_tree::Tree;

use crate::Config;
use crate::app::application_patch;
use crate::compare::{COMPARISON_CONDITIONS, Comparison, Request};
use crate::next::Level;

/// The condition on an Application whose status is no longer being checked. Its type is one that the
/// next comparison clears, whichever controller makes it.
pub(super) fn unchecked(why: &str) -> Condition {
    Condition::new(
        ConditionType::ComparisonError,
        format!("The status is not being checked: {why}."),
    )
}

/// Leaves everything but the colours and conditions as it was last seen.
pub(super) fn set_unknown(
    status: &mut Status,
    evaluated: &[ConditionType],
    conditions: Vec<Condition>,
    now: Time,
) {
    status.sync.status = Some(SyncStatus::Unknown);
    status.health.set(HealthStatus::Unknown, now);
    status.replace_conditions(evaluated, conditions, now);
}

/// The server waits for these annotations to go. It also asks any Application to hydrate, and only
/// the hydrator may answer for one that has something to hydrate.
pub(super) fn answer_request(app: &mut Application) {
    app.metadata.annotations.remove(annotation::REFRESH);
    app.metadata
        .annotations
        .remove(annotation::REFRESH_TIMESTAMP);
    if app.spec.source_hydrator.is_none() {
        tiphys_hydrator::take_request(app);
    }
}

pub fn revisions_to_compare(app: &Application, sources: &[Source], level: Level) -> Vec<String> {
    let sync = &app.status.sync;
    let compared = if app.spec.has_multiple_sources() {
        &sync.revisions[..]
    } else {
        std::slice::from_ref(&sync.revision)
    };
    if level <= Level::Live
        && compared.len() == sources.len()
        && compared.iter().all(|revision| !revision.is_empty())
    {
        return compared.to_vec();
    }
    sources
        .iter()
        .map(|source| source.target_revision.clone())
        .collect()
}

/// The manifests of the last sync, if it brought its own.
pub fn local_manifests(app: &Application) -> &[String] {
    let state = app.status.operation_state.as_ref();
    state
        .and_then(|state| state.operation.sync.as_ref())
        .map_or(&[], |sync| &sync.manifests)
}

/// Whether a comparison made for `compared` still answers `current`.
pub(super) fn asks_the_same(compared: &Application, current: &Application) -> bool {
    let steering = [
        annotation::REFRESH,
        annotation::REFRESH_TIMESTAMP,
        annotation::COMPARE_OPTIONS,
        annotation::MANIFEST_GENERATE_PATHS,
    ];
    compared.spec == current.spec
        && compared.status == current.status
        && steering
            .iter()
            .all(|key| compared.metadata.annotation(key) == current.metadata.annotation(key))
}

pub(super) fn set_comparison(
    app: &mut Application,
    comparison: &Comparison,
    request: &Request,
    level: Level,
    config: &Config,
    now: Time,
) {
    answer_request(app);
    tiphys_hydrator::set_warning(app, config.hydrator_enabled, now);
    let status = &mut app.status;
    status.sync = SyncState {
        status: Some(comparison.sync),
        compared_to: app.spec.compared_to(&request.sources),
        ..SyncState::default()
    };
    (status.source_type, status.source_types) = Default::default();
    if app.spec.has_multiple_sources() {
        status.sync.revisions = comparison.revisions.clone();
        status.source_types = comparison.source_types.clone();
    } else {
        status.sync.revision = comparison
            .revisions
            .first()
            .or(request.revisions.first())
            .cloned()
            .unwrap_or_default();
        status.source_type = comparison.source_types.first().cloned().unwrap_or_default();
    }
    set_health(status, comparison, config, now);
    let compared = comparison.pairs.iter().map(|pair| pair.status.clone());
    let before = std::mem::replace(&mut status.resources, compared.collect());
    if comparison.blind_since().is_some() {
        keep_unseen(&mut status.resources, before);
    }
    status.resource_health_source = if config.persist_resource_health {
        ""
    } else {
        "appTree"
    }
    .into();
    status.controller_namespace = config.namespace.clone();
    if level >= Level::Target || status.reconciled_at.is_none() {
        status.reconciled_at = Some(now);
    }
    let evaluated = [&VALIDATION_CONDITIONS[..], &COMPARISON_CONDITIONS[..]].concat();
    status.replace_conditions(&evaluated, comparison.conditions.iter().cloned(), now);
}

/// Unless each resource's health is stored anyway, a change of causes alone is not worth a write.
pub(crate) fn set_health(status: &mut Status, comparison: &Comparison, config: &Config, now: Time) {
    let health = &mut status.health;
    if health.status != Some(comparison.health) || config.persist_resource_health {
        health.set(comparison.health, now);
        health.message = comparison.health_message();
    }
}

/// Takes the new `reconciledAt` back if it is all that has changed.
pub(super) fn record_only_news(app: &mut Application, stored: &Application) {
    let now = std::mem::replace(&mut app.status.reconciled_at, stored.status.reconciled_at);
    if application_patch(stored, app).is_some() {
        app.status.reconciled_at = now;
    }
}

/// The list is what tells, on a later day or another replica, which kinds must be readable.
fn keep_unseen(resources: &mut Vec<ResourceStatus>, before: Vec<ResourceStatus>) {
    let known: HashSet<_> = resources.iter().map(ResourceStatus::key).collect();
    let unseen = before.into_iter().filter(|it| !known.contains(&it.key()));
    resources.extend(unseen.map(|resource| ResourceStatus {
        status: Some(SyncStatus::Unknown),
        health: None,
        ..resource
    }));
    resources.sort_by_cached_key(ResourceStatus::key);
}

pub(super) fn set_tree(app: &mut Application, tree: &Tree, project: &Project, now: Time) {
    app.status.summary = tree.summary(&app.metadata.annotations);
    let orphans = tree.orphaned_nodes.len();
    let warning = (orphans > 0 && project.orphans().is_some_and(|rules| rules.warn)).then(|| {
        Condition::new(
            ConditionType::OrphanedResourceWarning,
            format!("Application has {orphans} orphaned resources"),
        )
    });
    app.status
        .replace_conditions(&[ConditionType::OrphanedResourceWarning], warning, now);
}

/// The messages of the `ResourceUpdated` Events.
pub fn changes_of_colour(old: &Status, new: &Status) -> Vec<String> {
    fn change<T: Display + PartialEq>(
        what: &str,
        old: Option<T>,
        new: Option<T>,
    ) -> Option<String> {
        let word = |status: &Option<T>| status.as_ref().map(T::to_string).unwrap_or_default();
        (old != new).then(|| format!("Updated {what} status: {} -> {}", word(&old), word(&new)))
    }
    let sync = change("sync", old.sync.status, new.sync.status);
    let health = change("health", old.health.status, new.health.status);
    let health = health.map(|change| match new.health.message.as_str() {
        "" => change,
        cause => format!("{change} ({cause})"),
    });
    sync.into_iter().chain(health).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn app(value: Value) -> Application {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn a_live_change_is_compared_with_the_revision_in_the_status() {
        let check = |sync: Value, level, expected: &str| {
            let app = app(
                json!({"spec": {"source": {"targetRevision": "main"}}, "status": {"sync": sync}}),
            );
            assert_eq!(
                revisions_to_compare(&app, &app.spec.effective_sources(), level),
                [expected]
            );
        };
        check(json!({"revision": "abc"}), Level::Live, "abc");
        check(json!({"revision": "abc"}), Level::Target, "main");
        check(json!({}), Level::Live, "main");
    }

    #[test]
    fn a_result_survives_a_new_label_but_not_a_new_spec_or_request() {
        let compared = app(json!({}));
        assert!(asks_the_same(
            &compared,
            &app(json!({"metadata": {"labels": {"a": "b"}}}))
        ));
        assert!(!asks_the_same(
            &compared,
            &app(json!({"spec": {"project": "other"}}))
        ));
        assert!(!asks_the_same(
            &compared,
            &app(json!({"metadata": {"annotations": {(annotation::REFRESH): "hard"}}}))
        ));
    }

    #[test]
    fn a_second_request_is_told_from_the_first_and_only_a_hydrator_takes_its_own() {
        let asking = |at: &str, spec: Value| {
            let keys = [annotation::REFRESH, annotation::HYDRATE].map(|key| (key, "normal"));
            let stamps =
                [annotation::REFRESH_TIMESTAMP, annotation::HYDRATE_TIMESTAMP].map(|key| (key, at));
            let annotations = Value::from_iter(keys.into_iter().chain(stamps));
            app(json!({"metadata": {"annotations": annotations}, "spec": spec}))
        };
        assert!(!asks_the_same(
            &asking("1", json!({})),
            &asking("2", json!({}))
        ));
        for (spec, left) in [(json!({}), 0), (json!({"sourceHydrator": {}}), 2)] {
            let mut app = asking("1", spec);
            answer_request(&mut app);
            assert_eq!(app.metadata.annotations.len(), left);
        }
    }

    #[test]
    fn only_changed_colours_are_announced() {
        let old = app(json!({"status": {"health": {"status": "Healthy"}}}));
        let new =
            app(json!({"status": {"health": {"status": "Healthy"}, "sync": {"status": "Synced"}}}));
        assert_eq!(
            changes_of_colour(&old.status, &new.status),
            ["Updated sync status:  -> Synced"]
        );
    }
}
