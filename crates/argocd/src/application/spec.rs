//! What the user asks of an Application.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::{ComparedTo, Retry, Source, SourceHydrator};
use crate::Options;
use crate::wire::open;

/// The project of an Application that names none.
pub const DEFAULT_PROJECT: &str = "default";

open! {
    pub struct Spec {
        always {
            destination: Destination,
            project: String,
        }
        omit_empty {
            source: Option<Source>,
            sources: Vec<Source>,
            source_hydrator: Option<Box<SourceHydrator>>,
            sync_policy: Option<SyncPolicy>,
            ignore_differences: Vec<IgnoreDifferences>,
            info: Vec<NameValue>,
            revision_history_limit: Option<i64>,
        }
    }

    #[derive(Hash)]
    pub struct Destination {
        omit_empty {
            server: String,
            namespace: String,
            name: String,
        }
    }

    pub struct NameValue {
        always {
            name: String,
            value: String,
        }
    }

    #[derive(Hash)]
    pub struct IgnoreDifferences {
        always {
            kind: String,
        }
        omit_empty {
            group: String,
            name: String,
            namespace: String,
            json_pointers: Vec<String>,
            jq_path_expressions: Vec<String>,
            managed_fields_managers: Vec<String>,
        }
    }

    pub struct SyncPolicy {
        omit_empty {
            automated: Option<Automated>,
            sync_options: Vec<String>,
            retry: Option<Retry>,
            managed_namespace_metadata: Option<ManagedNamespaceMetadata>,
        }
    }

    pub struct Automated {
        omit_empty {
            prune: Option<bool>,
            self_heal: Option<bool>,
            allow_empty: Option<bool>,
            enabled: Option<bool>,
        }
    }

    pub struct ManagedNamespaceMetadata {
        omit_empty {
            labels: BTreeMap<String, String>,
            annotations: BTreeMap<String, String>,
        }
    }
}

impl Spec {
    pub fn project_name(&self) -> &str {
        match self.project.as_str() {
            "" => DEFAULT_PROJECT,
            name => name,
        }
    }

    /// Whether status and operations use their plural fields, even for a list of one.
    pub fn has_multiple_sources(&self) -> bool {
        self.source_hydrator.is_none() && !self.sources.is_empty()
    }

    /// What is rendered: the hydrator's output, else `sources`, else `source`.
    pub fn effective_sources(&self) -> Cow<'_, [Source]> {
        match &self.source_hydrator {
            Some(hydrator) => Cow::Owned(vec![Source {
                repo_url: hydrator.sync_repo_url().to_owned(),
                path: hydrator.sync_source.path.clone(),
                target_revision: hydrator.sync_source.target_branch.clone(),
                ..Source::default()
            }]),
            None if self.sources.is_empty() => Cow::Borrowed(self.source.as_slice()),
            None => Cow::Borrowed(&self.sources),
        }
    }

    /// The record of a comparison of this spec with `sources`.
    pub fn compared_to(&self, sources: &[Source]) -> ComparedTo {
        let (source, sources) = if self.has_multiple_sources() {
            (Source::default(), sources.to_vec())
        } else {
            (sources.first().cloned().unwrap_or_default(), Vec::new())
        };
        ComparedTo {
            source,
            sources,
            destination: self.destination.clone(),
            ignore_differences: self.ignore_differences.clone(),
        }
    }

    /// The automated policy, unless it is absent or switched off.
    pub fn automated(&self) -> Option<&Automated> {
        let automated = self.sync_policy.as_ref()?.automated.as_ref();
        automated.filter(|automated| automated.enabled != Some(false))
    }

    pub fn sync_options(&self) -> Options<'_> {
        let policy = self.sync_policy.as_ref();
        Options::from_list(policy.map_or(&[], |policy| &policy.sync_options))
    }

    pub fn managed_namespace_metadata(&self) -> Option<&ManagedNamespaceMetadata> {
        let policy = self.sync_policy.as_ref()?;
        policy.managed_namespace_metadata.as_ref()
    }

    /// How many history entries are kept.
    pub fn history_limit(&self) -> usize {
        let limit = self.revision_history_limit.unwrap_or(10);
        limit.try_into().unwrap_or(0)
    }

    /// The spec as stock rewrites it, or `None` if it is already in that form. Like
    /// `NormalizeApplicationSpec`, this leaves the entries of `sources` alone.
    pub fn normalized(&self) -> Option<Self> {
        let mut spec = self.clone();
        spec.project = self.project_name().to_owned();
        spec.sync_policy
            .take_if(|policy| *policy == SyncPolicy::default());
        if let Some(source) = &mut spec.source
            && spec.sources.is_empty()
        {
            source.drop_empty_tools();
        }
        (spec != *self).then_some(spec)
    }
}

impl Automated {
    pub fn prunes(&self) -> bool {
        self.prune == Some(true)
    }

    pub fn self_heals(&self) -> bool {
        self.self_heal == Some(true)
    }

    pub fn allows_empty(&self) -> bool {
        self.allow_empty == Some(true)
    }
}
