//! Choosing the check for an object and running it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use tiphys_argocd::names::finalizer;
use tiphys_argocd::{Glob, Health, HealthStatus, Settings};
use tiphys_object::{GroupKind, Manifest};

use crate::lua::{Libraries, Script};
use crate::{Scripts, builtin};

/// The health checks under one version of the settings.
pub struct Assessor {
    bundled: Arc<Scripts>,
    /// By `group/Kind`, or `Kind` in the core group. Any key may be a glob.
    overrides: BTreeMap<String, (Glob, Script)>,
}

/// A check could not give a verdict. It is shown in Argo CD's words.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AssessError {
    #[error("failed to get resource health for {object}: {cause}")]
    Script { object: String, cause: String },
    #[error("{0}")]
    Rule(String),
}

impl AssessError {
    /// What the object's health reads as.
    pub fn health(&self) -> Health {
        let (Self::Script { cause, .. } | Self::Rule(cause)) = self;
        Health::new(HealthStatus::Unknown, cause)
    }
}

impl Assessor {
    pub fn new(bundled: Arc<Scripts>, settings: &Settings) -> Self {
        let scripted = settings
            .overrides
            .iter()
            .filter(|(_, entry)| !entry.health_lua.is_empty());
        let overrides = scripted.map(|(key, entry)| {
            let libraries = match entry.use_open_libs {
                true => Libraries::Open,
                false => Libraries::Few,
            };
            (
                key.clone(),
                (Glob::new(key), Script::new(&entry.health_lua, libraries)),
            )
        });
        Self {
            bundled,
            overrides: overrides.collect(),
        }
    }

    /// The key of each script in the settings, and why it does not compile if it does not.
    pub fn compile_overrides(&self) -> impl Iterator<Item = (&str, Option<String>)> {
        let overrides = self.overrides.iter();
        overrides.map(|(key, (_, script))| {
            (
                key.as_str(),
                script.compiled().err().map(|it| it.to_string()),
            )
        })
    }

    /// Whether judging this kind takes more of an object than its metadata.
    pub fn has_check(&self, kind: &GroupKind) -> bool {
        let GroupKind { group, kind } = kind;
        builtin::rule(group, kind).is_some() || self.script(group, kind).is_some()
    }

    /// Whether the same object may get another verdict later. Only a script can read the clock.
    pub fn may_read_clock(&self, kind: &GroupKind) -> bool {
        self.script(&kind.group, &kind.kind).is_some()
    }

    /// `None` if the kind has no check.
    pub fn assess(&self, object: &Value) -> Result<Option<Health>, AssessError> {
        // A hook is held by its finalizer precisely so that its outcome can still be read.
        if object.is_terminating() && !object.has_finalizer(finalizer::HOOK) {
            return Ok(Some(Health::new(
                HealthStatus::Progressing,
                "Pending deletion",
            )));
        }
        let (group, kind) = (object.group(), object.kind());
        if let Some(script) = self.script(group, kind) {
            return script
                .run(object)
                .map(Some)
                .map_err(|error| AssessError::Script {
                    object: format!("{}/{}", object.namespace(), object.name()),
                    cause: error.to_string(),
                });
        }
        let rule = builtin::rule(group, kind);
        rule.map(|rule| rule.apply(object).map_err(AssessError::Rule))
            .transpose()
    }

    /// [`Self::assess`] for callers that only show the result: an error reads as Unknown.
    pub fn health_of(&self, object: &Value) -> Option<Health> {
        self.assess(object)
            .unwrap_or_else(|error| Some(error.health()))
    }

    /// Of several globs that match, Argo CD takes any. We take the last in byte order, which puts
    /// `example.com/*` before `*/*`.
    fn script(&self, group: &str, kind: &str) -> Option<&Script> {
        let key = match group {
            "" => kind.to_owned(),
            _ => format!("{group}/{kind}"),
        };
        let by_glob = || {
            self.overrides
                .values()
                .rfind(|(glob, _)| glob.matches(&key))
        };
        let overridden = self.overrides.get(&key).or_else(by_glob);
        overridden
            .map(|(_, script)| script)
            .or_else(|| self.bundled.find(&key))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(overrides: &[&str], object: Value, expected: Option<&str>) {
        let entry = |key: &&str| {
            format!("'{key}': {{health.lua: 'return {{status=\"Healthy\", message=\"{key}\"}}'}}\n")
        };
        let yaml = overrides.iter().map(entry).collect();
        let settings = Settings::parse(&[("resource.customizations".into(), yaml)].into()).unwrap();
        let health = Assessor::new(Arc::default(), &settings).health_of(&object);
        assert_eq!(
            health.map(|health| health.message).as_deref(),
            expected,
            "{object}"
        );
    }

    #[test]
    fn the_most_exact_override_wins_and_a_group_glob_misses_core_kinds() {
        let thing = || json!({"apiVersion": "a.io/v1", "kind": "Thing"});
        check(
            &["*/*", "a.io/*", "a.io/Thing"],
            thing(),
            Some("a.io/Thing"),
        );
        check(&["*/*", "a.io/*"], thing(), Some("a.io/*"));
        check(&["b.io/*"], thing(), None);
        check(
            &["*/*"],
            json!({"apiVersion": "v1", "kind": "Secret"}),
            None,
        );
        check(
            &["Pod"],
            json!({"apiVersion": "v1", "kind": "Pod"}),
            Some("Pod"),
        );
    }

    #[test]
    fn deletion_outranks_every_check_except_for_a_held_hook() {
        let deleted = |finalizer| {
            let metadata =
                json!({"deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": [finalizer]});
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata})
        };
        check(&["Pod"], deleted("other"), Some("Pending deletion"));
        check(&["Pod"], deleted(finalizer::HOOK), Some("Pod"));
    }
}
