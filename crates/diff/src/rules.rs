//! What `argocd-cm` says about diffing, compiled once.

use std::collections::HashMap;
use std::time::Duration;

use tiphys_argocd::{Settings, Tracking};

use crate::ignore::{BadExpression, IgnoreRule};
use crate::known_types::KnownTypes;

pub struct Rules {
    /// An error here fails the diff of every Application, as it does in stock.
    pub(crate) ignored: Result<Vec<IgnoreRule>, BadExpression>,
    /// `managedFieldsManagers`, by the key of their customization.
    pub(crate) managers: HashMap<String, Vec<String>>,
    pub(crate) known_types: KnownTypes,
    pub(crate) ignore_aggregated_roles: bool,
    pub(crate) masked_annotations: Vec<String>,
    pub(crate) tracking: Tracking,
    pub(crate) jq_timeout: Duration,
}

impl Rules {
    /// `jq_timeout` limits one expression's run on one object.
    pub fn new(settings: &Settings, jq_timeout: Duration) -> Self {
        let customized = settings
            .overrides
            .iter()
            .map(|(kinds, all)| (kinds, &all.ignore_differences));
        Self {
            ignored: (customized.clone())
                .map(|(kinds, fields)| IgnoreRule::of_settings(kinds, fields))
                .filter(|rule| !rule.as_ref().is_ok_and(IgnoreRule::removes_nothing))
                .collect(),
            managers: customized
                .filter(|(_, fields)| !fields.managed_fields_managers.is_empty())
                .map(|(kinds, fields)| (kinds.clone(), fields.managed_fields_managers.clone()))
                .collect(),
            known_types: KnownTypes::new(settings),
            ignore_aggregated_roles: settings.compare.ignore_aggregated_roles,
            masked_annotations: settings.masked_annotations.clone(),
            tracking: settings.tracking.clone(),
            jq_timeout,
        }
    }
}
