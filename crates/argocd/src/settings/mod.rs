//! `argocd-cm`, read once into a snapshot.

mod filter;
mod overrides;
mod selector;
#[cfg(test)]
mod tests;
mod tools;

use std::collections::BTreeMap;

pub use filter::ResourceFilter;
pub use overrides::{CompareOptions, IgnoreFields, KnownTypeField, Override};
pub use selector::LabelSelector;
use serde::de::DeserializeOwned;
pub use tools::{KustomizeVersion, Tools};

use crate::{Glob, Tracking, TrackingMethod, go, loose};

/// The name of the ConfigMap. Stock sees it only with the label `app.kubernetes.io/part-of=argocd`.
pub const SETTINGS_CONFIG_MAP: &str = "argocd-cm";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub tracking: Tracking,
    pub filter: ResourceFilter,
    pub respect_rbac: RespectRbac,
    /// By `group/Kind`, `Kind` for the core group, or a glob such as `*/*`. The rule that ignores
    /// `/status` is among them.
    pub overrides: BTreeMap<String, Override>,
    pub compare: CompareOptions,
    pub ignore_resource_updates: bool,
    /// Labels shown on tree nodes.
    pub custom_labels: Vec<String>,
    /// Labels shown on hosts.
    pub node_labels: Vec<String>,
    /// Annotations of Secrets that are masked like their data.
    pub masked_annotations: Vec<String>,
    pub impersonation: bool,
    /// If not, an Application with no matching account uses the cluster's own credentials.
    pub impersonation_enforced: bool,
    pub hydrator: HydratorSettings,
    /// The ends of the paths of unknown fields that stop nothing.
    pub accepted_fields: Vec<String>,
    pub(crate) names_tracking_method: bool,
    /// The keys in use that held repositories before Argo CD 3.
    pub(crate) repository_keys: Vec<&'static str>,
    pub local_cluster_enabled: bool,
    pub tools: Tools,
    included_event_labels: Vec<Glob>,
    excluded_event_labels: Vec<Glob>,
    pub(crate) global_projects: Vec<selector::GlobalProject>,
}

/// How hydrated commits are worded. An empty text means the default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HydratorSettings {
    pub message_template: String,
    pub readme_template: String,
    pub author_name: String,
    pub author_email: String,
}

/// What happens to a kind that may not be listed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RespectRbac {
    #[default]
    Off,
    /// It is dropped.
    Normal,
    /// It is dropped if an access review confirms the refusal.
    Strict,
}

/// One bad value refuses the whole ConfigMap: going on with a default in its place could widen
/// what is watched or pruned.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("argocd-cm key `{key}`: {message}")]
pub struct SettingsError {
    pub key: String,
    pub message: String,
}

impl SettingsError {
    fn new(key: &str, message: impl ToString) -> Self {
        Self {
            key: key.to_owned(),
            message: message.to_string(),
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::parse(&BTreeMap::new()).expect("every setting has a default")
    }
}

impl Settings {
    /// From the ConfigMap's `data`.
    pub fn parse(data: &BTreeMap<String, String>) -> Result<Self, SettingsError> {
        let data = Data(data);
        let rules = |key| {
            filter::Rule::parse_list(data.text(key)).map_err(|error| SettingsError::new(key, error))
        };
        let globs = |key| data.list(key).iter().map(|it| Glob::new(it)).collect();
        let compare = data.yaml("resource.compareoptions")?;
        Ok(Self {
            tracking: parse_tracking(data)?,
            filter: ResourceFilter {
                exclusions: rules("resource.exclusions")?,
                inclusions: rules("resource.inclusions")?,
            },
            respect_rbac: (data.word("resource.respectRBAC", "`normal` or `strict`", |word| {
                match word {
                    "normal" => Some(RespectRbac::Normal),
                    "strict" => Some(RespectRbac::Strict),
                    _ => None,
                }
            })?)
            .unwrap_or_default(),
            overrides: overrides::parse(data, &compare)?,
            compare,
            ignore_resource_updates: (data.word(
                "resource.ignoreResourceUpdatesEnabled",
                "`true` or `false`",
                go::parse_bool,
            )?)
            .unwrap_or(true),
            // Unlike the other lists, stock does not trim this one.
            custom_labels: (data.text("resource.customLabels").split_terminator(','))
                .map(str::to_owned)
                .collect(),
            node_labels: data.list("application.allowedNodeLabels"),
            masked_annotations: data.list("resource.sensitive.mask.annotations"),
            impersonation: data.text("application.sync.impersonation.enabled") == "true",
            impersonation_enforced: data.text("application.sync.impersonation.enforced") != "false",
            hydrator: HydratorSettings {
                message_template: data.text("sourceHydrator.commitMessageTemplate").to_owned(),
                readme_template: data.text("sourceHydrator.readmeMessageTemplate").to_owned(),
                author_name: data.text("commit.author.name").to_owned(),
                author_email: data.text("commit.author.email").to_owned(),
            },
            accepted_fields: data.list(crate::ACCEPTED_FIELDS_KEY),
            names_tracking_method: !data.text("application.resourceTrackingMethod").is_empty(),
            repository_keys: [
                "repositories",
                "repository.credentials",
                "helm.repositories",
            ]
            .into_iter()
            .filter(|key| !data.text(key).trim().is_empty())
            .collect(),
            local_cluster_enabled: data.text("cluster.inClusterEnabled") != "false",
            tools: Tools::parse(data)?,
            included_event_labels: globs("resource.includeEventLabelKeys"),
            excluded_event_labels: globs("resource.excludeEventLabelKeys"),
            global_projects: data.yaml("globalProjects")?,
        })
    }

    /// The labels that an Application's Events carry. Its own win over its project's.
    pub fn event_labels(
        &self,
        application: &BTreeMap<String, String>,
        project: Option<&BTreeMap<String, String>>,
    ) -> BTreeMap<String, String> {
        let lists = |globs: &[Glob], key| globs.iter().any(|glob| glob.matches(key));
        (project.into_iter().flatten().chain(application))
            .filter(|(key, _)| lists(&self.included_event_labels, key))
            .filter(|(key, _)| !lists(&self.excluded_event_labels, key))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }
}

fn parse_tracking(data: Data) -> Result<Tracking, SettingsError> {
    let method = data.word(
        "application.resourceTrackingMethod",
        "`annotation`, `annotation+label` or `label`",
        TrackingMethod::parse,
    )?;
    Ok(Tracking {
        method: method.unwrap_or_default(),
        label_key: match data.text("application.instanceLabelKey") {
            "" => Tracking::default().label_key,
            key => key.to_owned(),
        },
        installation_id: data.text("installationID").to_owned(),
    })
}

#[derive(Clone, Copy)]
struct Data<'a>(&'a BTreeMap<String, String>);

impl<'a> Data<'a> {
    fn get(self, key: &str) -> Option<&'a str> {
        self.0.get(key).map(String::as_str)
    }

    fn text(self, key: &str) -> &'a str {
        self.get(key).unwrap_or_default()
    }

    fn list(self, key: &str) -> Vec<String> {
        let items = crate::directives::comma_list(self.text(key));
        items.map(str::to_owned).collect()
    }

    fn yaml<T: DeserializeOwned>(self, key: &str) -> Result<T, SettingsError> {
        loose::from_yaml(self.text(key)).map_err(|error| SettingsError::new(key, error))
    }

    /// `None` if the value is absent or empty.
    fn word<T>(
        self,
        key: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, SettingsError> {
        let word = self.get(key).filter(|word| !word.is_empty());
        let refusal = |word| SettingsError::new(key, format!("expected {expected}, not {word:?}"));
        word.map(|word| parse(word).ok_or_else(|| refusal(word)))
            .transpose()
    }

    /// The key, the rest of the key, and the value of each entry with this prefix.
    fn under(self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str, &'a str)> {
        (self.0.iter()).filter_map(move |(key, value)| {
            Some((key.as_str(), key.strip_prefix(prefix)?, value.as_str()))
        })
    }
}
