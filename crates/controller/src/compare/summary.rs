//! Adds the verdicts on an Application's resources up to the verdict on the Application.

use tiphys_argocd::{Application, Condition, ConditionType, Project, SyncStatus};
use tiphys_client::Catalog;
use tiphys_health::application_health;
use tiphys_object::Gvk;

use super::{Comparison, Failure, Verdict};
use crate::refresh::namespace_metadata_changed;

pub(super) struct Subject<'a> {
    pub app: &'a Application,
    pub instance: &'a str,
    pub project: &'a Project,
    pub catalog: &'a Catalog,
    pub persist_health: bool,
}

impl Comparison {
    pub(super) fn sum_up(&mut self, subject: &Subject<'_>) {
        let failed = !self.failures.is_empty();
        self.conditions
            .extend(self.failures.iter().map(Failure::condition));
        self.conditions
            .extend(self.targets.warnings.iter().cloned());

        let mut in_sync = !namespace_metadata_changed(subject.app);
        for pair in &mut self.pairs {
            let verdict = &*pair.verdict;
            let key = &verdict.key;
            let namespaced = subject.catalog.is_namespaced(&key.group_kind()) == Some(true);
            if is_awaited_namespace(verdict, subject.app) {
                pair.status.status = Some(SyncStatus::Synced);
            }
            in_sync &=
                pair.status.status != Some(SyncStatus::OutOfSync) || verdict.is_ignored_extra;
            if failed
                || !subject
                    .project
                    .permits_kind(&key.group, &key.kind, &key.name, namespaced)
            {
                pair.status.status = Some(SyncStatus::Unknown);
            }
            if subject.persist_health {
                pair.status.health = verdict.health.health.clone();
            }
            self.conditions.extend(shared_warning(verdict, subject));
            if namespaced && key.namespace.is_empty() {
                self.conditions.push(missing_namespace(verdict));
            }
        }

        self.sync = match (failed, in_sync) {
            (true, _) => SyncStatus::Unknown,
            (false, true) => SyncStatus::Synced,
            (false, false) => SyncStatus::OutOfSync,
        };
        let health = || self.pairs.iter().map(|pair| &pair.verdict.health);
        if self.blind_since().is_none() {
            self.health = application_health(health());
        }
        if let Some(error) = health().find_map(|health| health.error.as_ref()) {
            let message = format!("error setting app health: {error}");
            self.conditions
                .push(Condition::new(ConditionType::ComparisonError, message));
        }
    }
}

/// As in `CompareAppState`, a managed destination Namespace that does not exist yet counts as Synced.
fn is_awaited_namespace(verdict: &Verdict, app: &Application) -> bool {
    let is_destination =
        verdict.key.is_kind("", "Namespace") && verdict.key.name == app.spec.destination.namespace;
    is_destination
        && !verdict.is_live
        && verdict.sync.is_some()
        && app.spec.managed_namespace_metadata().is_some()
}

fn shared_warning(verdict: &Verdict, subject: &Subject<'_>) -> Option<Condition> {
    let other = verdict
        .tracked_by
        .as_ref()
        .filter(|owner| *owner != subject.instance)?;
    let (key, ours, other) = (
        &verdict.key,
        subject.app.qualified_name(),
        other.replace('_', "/"),
    );
    let message = format!(
        "{}/{} is part of applications {ours} and {other}",
        key.kind, key.name
    );
    Some(Condition::new(
        ConditionType::SharedResourceWarning,
        message,
    ))
}

fn missing_namespace(verdict: &Verdict) -> Condition {
    let key = &verdict.key;
    let gvk = Gvk {
        group: key.group.clone(),
        version: verdict.version.clone(),
        kind: key.kind.clone(),
    };
    Condition::new(
        ConditionType::InvalidSpecError,
        format!("Namespace for {} {gvk} is missing.", key.name),
    )
}
