//! What the controller reports about an Application.

use serde::{Deserialize, Serialize};
use tiphys_object::{ObjectKey, Str};

use super::{Destination, HydratorStatus, IgnoreDifferences, Initiator, OperationState, Source};
use crate::Time;
use crate::wire::{code, open, wire};

wire! {
    pub struct Status {
        always {
            sync: SyncState,
            health: AppHealth,
            summary: Summary,
        }
        omit_empty {
            resources: Vec<ResourceStatus>,
            history: Vec<HistoryEntry>,
            conditions: Vec<Condition>,
            reconciled_at: Option<Time>,
            operation_state: Option<OperationState>,
            source_type: String,
            source_types: Vec<String>,
            /// `appTree` when the health of each resource is in Redis, empty when it is inline.
            resource_health_source: String,
            controller_namespace: String,
            source_hydrator: Option<Box<HydratorStatus>>,
        }
    }

    pub struct ComparedTo {
        always {
            source: Source,
            destination: Destination,
        }
        omit_empty {
            sources: Vec<Source>,
            ignore_differences: Vec<IgnoreDifferences>,
        }
    }

    pub struct AppHealth {
        omit_empty {
            message: String,
            last_transition_time: Option<Time>,
        }
        codes {
            status: Option<HealthStatus>,
        }
    }

    /// The health of one object.
    #[derive(Hash)]
    pub struct Health {
        omit_empty {
            message: String,
        }
        codes {
            /// `None` when a script gave no verdict, which ranks as Healthy.
            status: Option<HealthStatus>,
        }
    }

    pub struct Summary {
        omit_empty {
            #[serde(rename = "externalURLs")]
            external_urls: Vec<String>,
            images: Vec<String>,
            /// The CRD of Argo CD 3.4 prunes it.
            is_app_of_apps: bool,
        }
    }

    pub struct ResourceStatus {
        omit_empty {
            group: Str,
            version: Str,
            kind: Str,
            namespace: Str,
            name: Str,
            health: Option<Health>,
            hook: bool,
            requires_pruning: bool,
            sync_wave: i64,
            requires_deletion_confirmation: bool,
        }
        codes {
            status: Option<SyncStatus>,
        }
    }
}

open! {
    pub struct HistoryEntry {
        always {
            id: i64,
            deployed_at: Time,
            source: Source,
            initiated_by: Initiator,
        }
        omit_empty {
            revision: String,
            revisions: Vec<String>,
            sources: Vec<Source>,
            deploy_started_at: Option<Time>,
        }
    }

    pub struct Condition {
        always {
            /// Text, because other tools add types of their own, which must survive our writes.
            #[serde(rename = "type")]
            kind: Str,
            message: String,
        }
        omit_empty {
            last_transition_time: Option<Time>,
        }
    }
}

/// `status.sync`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SyncState {
    /// `None` before the first comparison.
    #[serde(deserialize_with = "crate::wire::known_word")]
    #[serde(serialize_with = "crate::wire::word_or_empty")]
    pub status: Option<SyncStatus>,
    #[serde(deserialize_with = "crate::wire::null_as_default")]
    pub compared_to: ComparedTo,
    #[serde(deserialize_with = "crate::wire::null_as_default")]
    #[serde(skip_serializing_if = "String::is_empty")]
    pub revision: String,
    #[serde(deserialize_with = "crate::wire::null_as_default")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub revisions: Vec<String>,
}

code! {
    pub enum SyncStatus {
        Synced,
        OutOfSync,
        Unknown,
    }

    /// From best to worst, so `max` gives the worse.
    pub enum HealthStatus {
        Healthy,
        Suspended,
        Progressing,
        Missing,
        Degraded,
        Unknown,
    }

    pub enum ConditionType {
        ComparisonError,
        DeletionError,
        ExcludedResourceWarning,
        HydrationWarning,
        InvalidSpecError,
        OrphanedResourceWarning,
        RepeatedResourceWarning,
        SharedResourceWarning,
        SyncError,
        UnknownError,
    }
}

impl Health {
    pub fn new(status: HealthStatus, message: impl Into<String>) -> Self {
        Self {
            status: Some(status),
            message: message.into(),
        }
    }
}

impl AppHealth {
    /// The transition time moves only when the status does.
    pub fn set(&mut self, status: HealthStatus, now: Time) {
        if self.status.replace(status) != Some(status) {
            self.last_transition_time = Some(now);
        }
        self.message.clear();
    }
}

impl ResourceStatus {
    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.group, &self.kind, &self.namespace, &self.name)
    }
}

impl Condition {
    /// [`Status::replace_conditions`] gives it its time.
    pub fn new(kind: ConditionType, message: impl Into<String>) -> Self {
        Self {
            kind: kind.as_str().into(),
            message: message.into(),
            ..Self::default()
        }
    }

    pub fn is(&self, kind: ConditionType) -> bool {
        self.kind == kind.as_str()
    }

    pub fn is_error(&self) -> bool {
        self.kind.ends_with("Error")
    }
}

impl Status {
    /// Puts `fresh` in place of all conditions of the `evaluated` types. One that was already there
    /// keeps its time. Stock does that only for the first of each type, and so rewrites the status
    /// on every refresh when there are two.
    pub fn replace_conditions(
        &mut self,
        evaluated: &[ConditionType],
        fresh: impl IntoIterator<Item = Condition>,
        now: Time,
    ) {
        let is_evaluated = |old: &mut Condition| evaluated.iter().any(|kind| old.is(*kind));
        let replaced: Vec<_> = self.conditions.extract_if(.., is_evaluated).collect();
        self.conditions.extend(fresh.into_iter().map(|fresh| {
            let is_same = |old: &&Condition| old.kind == fresh.kind && old.message == fresh.message;
            replaced.iter().find(is_same).cloned().unwrap_or(fresh)
        }));
        for condition in &mut self.conditions {
            condition.last_transition_time.get_or_insert(now);
        }
        self.conditions
            .sort_by(|a, b| (&a.kind, &a.message).cmp(&(&b.kind, &b.message)));
    }
}
