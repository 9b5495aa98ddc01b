//! The source hydrator's part of an Application: what is asked, and how far it has got.

use super::{Directory, Helm, Kustomize, Plugin, Source};
use crate::Time;
use crate::wire::{code, open, wire};

open! {
    pub struct SourceHydrator {
        always {
            dry_source: DrySource,
            sync_source: SyncSource,
        }
        omit_empty {
            hydrate_to: Option<HydrateTo>,
        }
    }

    pub struct DrySource {
        always {
            #[serde(rename = "repoURL")]
            repo_url: String,
            target_revision: String,
            path: String,
        }
        omit_empty {
            helm: Option<Box<Helm>>,
            kustomize: Option<Box<Kustomize>>,
            directory: Option<Box<Directory>>,
            plugin: Option<Box<Plugin>>,
        }
    }

    pub struct SyncSource {
        always {
            target_branch: String,
            path: String,
        }
        omit_empty {
            #[serde(rename = "repoURL")]
            repo_url: String,
        }
    }

    pub struct HydrateTo {
        always {
            target_branch: String,
        }
    }
}

wire! {
    /// `status.sourceHydrator`.
    pub struct HydratorStatus {
        omit_empty {
            current_operation: Option<Hydration>,
            last_successful_operation: Option<Hydrated>,
            /// The CRD of Argo CD 3.4 prunes it.
            last_compared_dry_revision: String,
        }
    }

    pub struct Hydration {
        always {
            message: String,
            source_hydrator: SourceHydrator,
        }
        omit_empty {
            started_at: Option<Time>,
            finished_at: Option<Time>,
            #[serde(rename = "drySHA")]
            dry_sha: String,
            #[serde(rename = "hydratedSHA")]
            hydrated_sha: String,
        }
        codes {
            phase: Option<HydrationPhase>,
        }
    }

    pub struct Hydrated {
        always {
            source_hydrator: SourceHydrator,
        }
        omit_empty {
            #[serde(rename = "drySHA")]
            dry_sha: String,
            #[serde(rename = "hydratedSHA")]
            hydrated_sha: String,
        }
    }
}

code! {
    pub enum HydrationPhase {
        Hydrating,
        Hydrated,
        Failed,
    }
}

impl SourceHydrator {
    /// The repository that is pushed to and synced from.
    pub fn sync_repo_url(&self) -> &str {
        match self.sync_source.repo_url.as_str() {
            "" => &self.dry_source.repo_url,
            own => own,
        }
    }

    /// The branch that is pushed to.
    pub fn target_branch(&self) -> &str {
        let staging = self.hydrate_to.as_ref();
        staging.map_or(&self.sync_source.target_branch, |it| &it.target_branch)
    }
}

impl DrySource {
    pub fn to_source(&self) -> Source {
        let dry = self.clone();
        Source {
            repo_url: dry.repo_url,
            target_revision: dry.target_revision,
            path: dry.path,
            helm: dry.helm,
            kustomize: dry.kustomize,
            directory: dry.directory,
            plugin: dry.plugin,
            ..Source::default()
        }
    }
}
