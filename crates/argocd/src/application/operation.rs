//! A requested sync and its stored progress.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tiphys_object::{ObjectKey, Str};

use super::{ManagedNamespaceMetadata, NameValue, Source};
use crate::wire::{code, open};
use crate::{HookType, Options, Time, go};

open! {
    pub struct Operation {
        always {
            initiated_by: Initiator,
            retry: Retry,
        }
        omit_empty {
            sync: Option<SyncOperation>,
            info: Vec<NameValue>,
        }
    }

    pub struct Initiator {
        omit_empty {
            username: String,
            automated: bool,
        }
    }

    pub struct Retry {
        omit_empty {
            /// Negative means without limit.
            limit: i64,
            backoff: Option<Backoff>,
            refresh: bool,
        }
    }

    pub struct Backoff {
        omit_empty {
            duration: String,
            factor: Option<i64>,
            max_duration: String,
        }
    }

    pub struct SyncOperation {
        omit_empty {
            revision: String,
            revisions: Vec<String>,
            source: Option<Source>,
            sources: Vec<Source>,
            prune: bool,
            dry_run: bool,
            sync_strategy: Option<SyncStrategy>,
            resources: Vec<SelectedResource>,
            /// Local manifests, which replace the repository's.
            manifests: Vec<String>,
            sync_options: Vec<String>,
            auto_heal_attempts_count: i64,
        }
    }

    pub struct SyncStrategy {
        omit_empty {
            apply: Option<StrategyOptions>,
            hook: Option<StrategyOptions>,
        }
    }

    pub struct StrategyOptions {
        omit_empty {
            force: bool,
        }
    }

    pub struct SelectedResource {
        always {
            kind: Str,
            name: Str,
        }
        omit_empty {
            group: Str,
            /// Empty selects every namespace.
            namespace: Str,
        }
    }

    pub struct SyncResult {
        always {
            revision: String,
            source: Source,
        }
        omit_empty {
            revisions: Vec<String>,
            sources: Vec<Source>,
            resources: Vec<ResourceResult>,
            managed_namespace_metadata: Option<ManagedNamespaceMetadata>,
        }
    }

    pub struct ResourceResult {
        always {
            group: Str,
            version: Str,
            kind: Str,
            namespace: Str,
            name: Str,
        }
        omit_empty {
            message: String,
            images: Vec<String>,
        }
        codes {
            status: Option<ResultCode>,
            hook_type: Option<HookType>,
            /// The progress of any task, hook or not. `None` means not started.
            hook_phase: Option<OperationPhase>,
            sync_phase: Option<SyncPhase>,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OperationState {
    #[serde(deserialize_with = "crate::wire::null_as_default")]
    pub operation: Operation,
    #[serde(deserialize_with = "phase_or_running")]
    pub phase: OperationPhase,
    #[serde(deserialize_with = "crate::wire::null_as_default")]
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sync_result: Option<SyncResult>,
    #[serde(deserialize_with = "crate::wire::null_as_default")]
    pub started_at: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Time>,
    #[serde(deserialize_with = "crate::wire::null_as_default")]
    #[serde(skip_serializing_if = "crate::wire::is_default")]
    pub retry_count: i64,
}

/// Stock treats every phase that is not final as under way.
fn phase_or_running<'de, D: serde::Deserializer<'de>>(word: D) -> Result<OperationPhase, D::Error> {
    crate::wire::known_word(word).map(Option::unwrap_or_default)
}

code! {
    #[derive(Default)]
    pub enum OperationPhase {
        #[default]
        Running,
        Terminating,
        Succeeded,
        Failed,
        Error,
    }

    /// In the order in which they run.
    pub enum SyncPhase {
        PreSync,
        Sync,
        PostSync,
        SyncFail,
    }

    pub enum ResultCode {
        Synced,
        SyncFailed,
        Pruned,
        PruneSkipped,
    }
}

impl OperationPhase {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Error)
    }
}

impl SyncOperation {
    pub fn options(&self) -> Options<'_> {
        Options::from_list(&self.sync_options)
    }

    /// Whether the `apply` strategy, which runs no hooks, is chosen.
    pub fn is_apply_strategy(&self) -> bool {
        let strategy = self.sync_strategy.as_ref();
        strategy.is_some_and(|strategy| strategy.apply.is_some())
    }

    pub fn is_forced(&self) -> bool {
        let strategy = self.sync_strategy.as_ref();
        strategy
            .and_then(|strategy| strategy.apply.as_ref().or(strategy.hook.as_ref()))
            .is_some_and(|options| options.force)
    }
}

impl ResourceResult {
    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.group, &self.kind, &self.namespace, &self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unable to parse {0} as a duration")]
pub struct BackoffError(String);

impl Retry {
    /// The wait after `retry_count` retries: `duration * factor^retry_count`, up to `maxDuration`.
    pub fn wait(&self, retry_count: i64) -> Result<Duration, BackoffError> {
        let read = |text: &str, default_secs| match (text, text.parse::<i64>()) {
            ("", _) => Ok(Duration::from_secs(default_secs)),
            (_, Ok(seconds)) => Ok(Duration::from_secs(seconds.try_into().unwrap_or(0))),
            _ => go::parse_duration(text).ok_or_else(|| BackoffError(text.to_owned())),
        };
        let backoff = self.backoff.clone().unwrap_or_default();
        let first = read(&backoff.duration, 5)?;
        let cap = read(&backoff.max_duration, 180)?;
        let growth = (backoff.factor.unwrap_or(2) as f64).powf(retry_count as f64);
        let seconds = (first.as_secs_f64() * growth).clamp(0.0, u32::MAX.into());
        let wait = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        Ok(if cap.is_zero() { wait } else { wait.min(cap) })
    }
}
