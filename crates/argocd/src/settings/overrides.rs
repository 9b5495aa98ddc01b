//! `resource.customizations` and `resource.compareoptions`.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Data, SettingsError};
use crate::{go, loose};

const KEY: &str = "resource.customizations";

/// The customizations of the kinds that one key matches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Override {
    pub health_lua: String,
    pub use_open_libs: bool,
    pub ignore_differences: IgnoreFields,
    pub ignore_resource_updates: IgnoreFields,
    pub known_type_fields: Vec<KnownTypeField>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct IgnoreFields {
    pub json_pointers: Vec<String>,
    pub jq_path_expressions: Vec<String>,
    pub managed_fields_managers: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct KnownTypeField {
    pub field: String,
    #[serde(rename = "type")]
    pub type_name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CompareOptions {
    pub ignore_aggregated_roles: bool,
    pub ignore_differences_on_resource_updates: bool,
    /// Already folded into the overrides.
    ignore_resource_status_field: String,
}

impl Default for CompareOptions {
    fn default() -> Self {
        Self {
            ignore_aggregated_roles: false,
            ignore_differences_on_resource_updates: true,
            ignore_resource_status_field: String::new(),
        }
    }
}

/// An entry of the single-key form, which nests YAML inside strings.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    #[serde(rename = "health.lua")]
    health_lua: String,
    #[serde(rename = "health.lua.useOpenLibs")]
    use_open_libs: bool,
    ignore_differences: String,
    ignore_resource_updates: String,
    known_type_fields: Vec<KnownTypeField>,
}

pub(super) fn parse(
    data: Data,
    compare: &CompareOptions,
) -> Result<BTreeMap<String, Override>, SettingsError> {
    let mut overrides = BTreeMap::new();
    for (kinds, entry) in data.yaml::<BTreeMap<String, Entry>>(KEY)? {
        let fields = |member, yaml| {
            loose::from_yaml(yaml)
                .map_err(|error| SettingsError::new(KEY, format!("{kinds}.{member}: {error}")))
        };
        let parsed = Override {
            ignore_differences: fields("ignoreDifferences", &entry.ignore_differences)?,
            ignore_resource_updates: fields(
                "ignoreResourceUpdates",
                &entry.ignore_resource_updates,
            )?,
            health_lua: entry.health_lua,
            use_open_libs: entry.use_open_libs,
            known_type_fields: entry.known_type_fields,
        };
        overrides.insert(kinds, parsed);
    }
    for (key, rest, _) in data.under("resource.customizations.") {
        if let Some((what, kinds)) = rest.split_once('.') {
            let entry = overrides.entry(override_key(key, kinds)?).or_default();
            set_member(entry, what, key, data)?;
        }
    }
    let status_ignored_on = match compare.ignore_resource_status_field.as_str() {
        "none" | "off" | "false" => None,
        "crd" => Some("apiextensions.k8s.io/CustomResourceDefinition"),
        _ => Some("*/*"),
    };
    if let Some(kinds) = status_ignored_on {
        let entry: &mut Override = overrides.entry(kinds.to_owned()).or_default();
        let pointers = &mut entry.ignore_differences.json_pointers;
        pointers.push("/status".to_owned());
    }
    Ok(overrides)
}

fn override_key(key: &str, kinds: &str) -> Result<String, SettingsError> {
    match kinds {
        "all" => Ok("*/*".to_owned()),
        _ if !kinds.is_empty() && kinds.matches('_').count() <= 1 => Ok(kinds.replace('_', "/")),
        _ => Err(SettingsError::new(
            key,
            "the key must end in `group_Kind`, `Kind` or `all`",
        )),
    }
}

fn set_member(
    entry: &mut Override,
    what: &str,
    key: &str,
    data: Data,
) -> Result<(), SettingsError> {
    match what {
        "health" => data.text(key).clone_into(&mut entry.health_lua),
        "useOpenLibs" => {
            entry.use_open_libs = go::parse_bool(data.text(key))
                .ok_or_else(|| SettingsError::new(key, "expected `true` or `false`"))?;
        }
        "ignoreDifferences" => entry.ignore_differences = data.yaml(key)?,
        "ignoreResourceUpdates" => entry.ignore_resource_updates = data.yaml(key)?,
        "knownTypeFields" => entry.known_type_fields = data.yaml(key)?,
        // Actions are run by the API server.
        "actions" => {}
        _ => {
            let known = "health, useOpenLibs, actions, ignoreDifferences, ignoreResourceUpdates and knownTypeFields";
            let message = format!("`{what}` is none of {known}");
            return Err(SettingsError::new(key, message));
        }
    }
    Ok(())
}
