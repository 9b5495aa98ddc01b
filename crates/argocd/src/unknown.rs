//! Fields that a later Argo CD has added.
//!
//! The CRDs prune what they do not declare, so such a field was set on purpose, for a controller
//! that acts on it. Going on without it could deploy what it was meant to prevent.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use tiphys_object::Str;

use crate::{Application, IntOrString, ProjectSpec, Time};

/// The key of `argocd-cm` that lists the unknown fields to disregard.
pub const ACCEPTED_FIELDS_KEY: &str = "tiphys.acceptUnknownFields";

const MAX_NAMED: usize = 5;

/// The members of an object that Tiphys has no field for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Unknown(BTreeMap<String, Value>);

impl<'de> Deserialize<'de> for Unknown {
    fn deserialize<D: Deserializer<'de>>(members: D) -> Result<Self, D::Error> {
        let mut members = BTreeMap::<String, Value>::deserialize(members)?;
        // A merge patch cannot store a null, so a copy that held one would never equal its original.
        members.retain(|_, value| !value.is_null());
        Ok(Self(members))
    }
}

/// A known member that does not concern the controller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Unread;

impl<'de> Deserialize<'de> for Unread {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        IgnoredAny::deserialize(value).map(|_| Self)
    }
}

/// An object sets fields that Tiphys does not know. Their values are never shown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NotUnderstood {
    /// Such as `AppProject team`.
    object: String,
    /// Such as `spec.sources[].helm.newOption`.
    paths: BTreeSet<String>,
}

impl NotUnderstood {
    /// `accepted` holds the ends of the paths that do not count.
    pub fn in_application(app: &Application, accepted: &[String]) -> Option<Self> {
        let mut finder = Finder::default();
        finder.enter("spec", &app.spec);
        finder.enter("operation", &app.operation);
        if let Some(state) = &app.status.operation_state
            && !state.phase.is_final()
            && app.operation.is_none()
        {
            finder.enter("status.operation_state.operation", &state.operation);
        }
        finder.finish(accepted, || format!("Application {}", app.qualified_name()))
    }

    pub(crate) fn in_project(name: &str, spec: &ProjectSpec, accepted: &[String]) -> Option<Self> {
        let mut finder = Finder::default();
        finder.enter("spec", spec);
        finder.finish(accepted, || format!("AppProject {name}"))
    }

    /// Whether a condition's message is one of these.
    pub fn is_told_by(message: &str) -> bool {
        message.contains(ACCEPTED_FIELDS_KEY)
    }
}

impl std::fmt::Display for NotUnderstood {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let named = self.paths.iter().take(MAX_NAMED);
        let mut fields = Vec::from_iter(named.map(|path| format!("`{path}`"))).join(", ");
        if self.paths.len() > MAX_NAMED {
            fields += &format!(" and {} more", self.paths.len() - MAX_NAMED);
        }
        write!(
            f,
            "{} sets {fields}, which this version of Tiphys does not know. Upgrade Tiphys or remove \
             the field. If it can safely be disregarded, list its name in {ACCEPTED_FIELDS_KEY} in \
             argocd-cm",
            self.object
        )
    }
}

/// Implemented by [`crate::wire::open`] for each struct.
pub(crate) trait Search {
    fn search(&self, _finder: &mut Finder) {}
}

#[derive(Default)]
pub(crate) struct Finder {
    /// Rust's names of the fields that lead here, and `[]` for each list.
    path: Vec<&'static str>,
    found: BTreeSet<String>,
}

impl Finder {
    pub fn enter(&mut self, field: &'static str, value: &impl Search) {
        self.path.push(field);
        value.search(self);
        self.path.pop();
    }

    pub fn note(&mut self, unknown: &Unknown) {
        for (name, _) in unknown.0.iter().filter(|(_, value)| !is_zero(value)) {
            let parent = camel_case(&self.path.join(".")).replace(".[]", "[]");
            self.found.insert(format!("{parent}.{name}"));
        }
    }

    fn finish(mut self, accepted: &[String], object: impl Fn() -> String) -> Option<NotUnderstood> {
        self.found.retain(|path| {
            let before = accepted.iter().filter_map(|end| path.strip_suffix(end));
            !before
                .into_iter()
                .any(|it| it.is_empty() || it.ends_with('.'))
        });
        (!self.found.is_empty()).then(|| NotUnderstood {
            object: object(),
            paths: self.found,
        })
    }
}

/// What Go cannot tell from an absent member. `{}` is not among them: presence can mean something.
fn is_zero(value: &Value) -> bool {
    *value == false || *value == 0 || *value == "" || value.as_array().is_some_and(Vec::is_empty)
}

fn camel_case(snake_case: &str) -> String {
    let mut words = snake_case.split('_');
    let mut joined = words.next().unwrap_or_default().to_owned();
    for mut letters in words.map(str::chars) {
        joined.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        joined.extend(letters);
    }
    joined
}

impl<T: Search> Search for Option<T> {
    fn search(&self, finder: &mut Finder) {
        self.iter().for_each(|value| value.search(finder));
    }
}

impl<T: Search> Search for Box<T> {
    fn search(&self, finder: &mut Finder) {
        T::search(self, finder);
    }
}

impl<T: Search> Search for Vec<T> {
    fn search(&self, finder: &mut Finder) {
        self.iter().for_each(|item| finder.enter("[]", item));
    }
}

impl Search for bool {}
impl Search for i64 {}
impl Search for String {}
impl Search for Str {}
impl Search for Time {}
impl Search for IntOrString {}
impl Search for Value {}
impl Search for Unread {}
impl Search for BTreeMap<String, String> {}
impl Search for BTreeMap<String, bool> {}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn paths(app: Value, accepted: &[&str]) -> Vec<String> {
        let accepted = Vec::from_iter(accepted.iter().map(|it| it.to_string()));
        let found = NotUnderstood::in_application(&serde_json::from_value(app).unwrap(), &accepted);
        found.into_iter().flat_map(|it| it.paths).collect()
    }

    #[test]
    fn unknown_fields_are_found_at_any_depth_unless_they_are_zero() {
        let app = json!({
            "spec": {
                "off": false, "none": null, "zero": 0, "blank": "", "noItems": [], "present": {},
                "sources": [{"helm": {"fileParameters": [{"new_one": 1}], "valuesObject": {"a": 1}}}],
                "syncPolicy": {"automated": {"later": true}},
            },
            "operation": {"sync": {"canary": true}},
            "status": {"later": 1, "history": [{"later": 1}]},
        });
        let expected = [
            "operation.sync.canary",
            "spec.present",
            "spec.sources[].helm.fileParameters[].new_one",
            "spec.syncPolicy.automated.later",
        ];
        assert_eq!(paths(app.clone(), &[]), expected);
        let accepted = ["canary", "spec.present", "fileParameters[].new_one", "ater"];
        assert_eq!(paths(app, &accepted), expected[3..]);
    }

    #[test]
    fn only_an_operation_under_way_counts() {
        let app = |phase| json!({"status": {"operationState": {"phase": phase, "operation": {"new": 1}}}});
        let expected = ["status.operationState.operation.new"];
        assert_eq!(paths(app("Running"), &[]), expected);
        assert!(paths(app("Failed"), &[]).is_empty());
    }

    #[test]
    fn unknown_fields_survive_normalising_copying_and_writing() {
        let source = json!({"repoURL": "a", "directory": {"new": true}});
        let entry = json!({
            "id": 0, "deployedAt": "2026-01-02T03:04:05Z", "initiatedBy": {"robot": "r"},
            "source": source, "approvedBy": ["x"],
        });
        let app: Application = serde_json::from_value(json!({
            "spec": {"project": "p", "source": source, "syncPolicy": {"new": {}}},
            "status": {"history": [entry]},
        }))
        .unwrap();
        assert_eq!(app.spec.normalized(), None);
        let compared = app.spec.compared_to(&app.spec.effective_sources());
        assert_eq!(json!(compared.source), source);
        assert_eq!(json!(app.status.history), json!([entry]));
    }
}
