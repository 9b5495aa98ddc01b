//! `ignoreResourceUpdates`: telling the changes that call for a refresh from those that do not.

use std::time::Duration;

use serde_json::Value;
use tiphys_argocd::names::annotation::IGNORE_RESOURCE_UPDATES;
use tiphys_argocd::{Settings, go};
use tiphys_object::{Digest, GroupKind, Manifest};

use crate::ignore::{IgnoreRule, remove_ignored};

/// An update may be skipped if it changes neither the object's [digest](Self::digest) nor its health.
pub struct UpdateFilter {
    /// `None` when every update counts.
    rules: Option<Vec<IgnoreRule>>,
    jq_timeout: Duration,
    problems: Vec<String>,
}

impl UpdateFilter {
    /// A rule that does not compile is left out: a refresh too many does no harm.
    pub fn new(settings: &Settings, jq_timeout: Duration) -> Self {
        let (mut rules, mut problems) = (Vec::new(), Vec::new());
        for (kinds, customized) in &settings.overrides {
            let differences = Some(&customized.ignore_differences)
                .filter(|_| settings.compare.ignore_differences_on_resource_updates);
            for fields in [&customized.ignore_resource_updates]
                .into_iter()
                .chain(differences)
            {
                match IgnoreRule::of_settings(kinds, fields) {
                    Ok(rule) if rule.removes_nothing() => {}
                    Ok(rule) => rules.push(rule),
                    Err(error) => problems.push(format!(
                        "a rule for {kinds} is left out, so every update that it would ignore causes a refresh: {error}"
                    )),
                }
            }
        }
        Self {
            rules: settings.ignore_resource_updates.then_some(rules),
            jq_timeout,
            problems,
        }
    }

    /// A sentence for each rule that was left out.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    /// Whether updates to this object may be skipped at all. An untracked object has to ask for it.
    pub fn covers(&self, object: &Value, is_tracked: bool) -> bool {
        let asks = || {
            object
                .annotation(IGNORE_RESOURCE_UPDATES)
                .and_then(go::parse_bool)
                == Some(true)
        };
        self.rules.is_some()
            && (is_tracked || object.is_kind("argoproj.io", "Application") || asks())
    }

    /// Whether the digest of an object of this kind may run a user's jq expression.
    pub fn runs_jq(&self, kind: &GroupKind) -> bool {
        (self.rules.iter().flatten()).any(|rule| rule.may_run_jq_on(kind))
    }

    /// A hash of the object without its ignored fields.
    pub fn digest(&self, mut object: Value) -> Digest {
        for field in ["generation", "managedFields", "resourceVersion"] {
            object.remove_at(&["metadata", field]);
        }
        remove_ignored(&mut object, self.rules.iter().flatten(), self.jq_timeout);
        Digest::of_json(&object)
    }
}
