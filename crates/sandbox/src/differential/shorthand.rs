//! What keeps cases short: variables, and objects written as only their difference from a stub.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use regex::{Captures, Regex};
use serde_json::{Map, Value, json};

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$([A-Z][A-Z0-9]*)").expect("a constant"));

/// Values for words such as `$NAME`. An unknown word stays as it is.
#[derive(Clone)]
pub(super) struct Variables(BTreeMap<String, String>);

impl<const N: usize> From<[(&str, &str); N]> for Variables {
    fn from(pairs: [(&str, &str); N]) -> Self {
        Self(
            pairs
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
                .into(),
        )
    }
}

impl Variables {
    pub fn set(&mut self, name: impl Into<String>, value: impl Into<String>) {
        self.0.insert(name.into(), value.into());
    }

    pub fn fill(&self, text: &str) -> String {
        let value = |word: &Captures| {
            self.0
                .get(&word[1])
                .map_or(&word[0], String::as_str)
                .to_owned()
        };
        VARIABLE.replace_all(text, value).into_owned()
    }

    /// `text` with the words in place of their values, so that two runs can be compared.
    pub fn unfill(&self, text: &str) -> String {
        let mut words: Vec<_> = self
            .0
            .iter()
            .map(|(word, value)| (word, value.as_str()))
            .collect();
        let commits = self.0.iter().filter(|(word, _)| word.starts_with("REV"));
        words.extend(commits.filter_map(|(word, commit)| Some((word, commit.get(..7)?))));
        words.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
        (words.into_iter()).fold(text.to_owned(), |text, (word, value)| {
            text.replace(value, &format!("${word}"))
        })
    }

    pub fn fill_value(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.fill(text).into(),
            Value::Array(items) => items.iter().map(|item| self.fill_value(item)).collect(),
            Value::Object(map) => map
                .iter()
                .map(|(key, value)| (self.fill(key), self.fill_value(value)))
                .collect(),
            other => other.clone(),
        }
    }
}

/// A value where a string is wanted. JSON serves for settings that hold YAML.
pub(super) fn text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

/// `Kind/name` or `Kind/namespace/name`.
pub struct Name<'a> {
    pub kind: &'a str,
    pub namespace: Option<&'a str>,
    pub name: &'a str,
}

impl<'a> Name<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let (kind, rest) = text
            .split_once('/')
            .with_context(|| format!("{text} is not Kind/name"))?;
        let (namespace, name) = rest
            .split_once('/')
            .map_or((None, rest), |(namespace, name)| (Some(namespace), name));
        Ok(Self {
            kind,
            namespace,
            name,
        })
    }

    /// The least valid object of this name.
    pub fn stub(&self, api_version: Option<String>) -> Value {
        let labels = json!({"app": self.name});
        let containers = json!([{"name": "main", "image": "example.com/app:1"}]);
        let job =
            json!({"template": {"spec": {"restartPolicy": "Never", "containers": containers}}});
        let spec = match self.kind {
            "DaemonSet" | "Deployment" | "ReplicaSet" | "StatefulSet" => json!({
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": {"containers": containers}},
            }),
            "Pod" => json!({"containers": containers}),
            "Job" => job,
            "CronJob" => json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job}}),
            "Service" => json!({"selector": labels, "ports": [{"port": 80}]}),
            "PersistentVolumeClaim" => {
                json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}})
            }
            _ => Value::Null,
        };
        let mut stub = json!({});
        let metadata = json!({"name": self.name, "namespace": self.namespace});
        json_patch::merge(
            &mut stub,
            &json!({"apiVersion": api_version, "kind": self.kind, "metadata": metadata, "spec": spec}),
        );
        stub
    }
}

/// Spells out the keys `labels`, `annotations` and `argo` (annotations under `argocd.argoproj.io/`).
pub(super) fn expand(mut patch: Value) -> Value {
    let Some(fields) = patch.as_object_mut() else {
        return patch;
    };
    let argo = fields.remove("argo");
    let short = ["labels", "annotations"].map(|key| (key, fields.remove(key)));
    for (key, value) in short {
        if let Some(value) = value {
            patch["metadata"][key] = value;
        }
    }
    for (key, value) in argo
        .as_ref()
        .and_then(Value::as_object)
        .unwrap_or(&Map::new())
    {
        let value = if value.is_null() {
            Value::Null
        } else {
            text(value).into()
        };
        patch["metadata"]["annotations"][format!("argocd.argoproj.io/{key}")] = value;
    }
    patch
}

/// A CRD that accepts anything, for `GROUP/VERSION/KIND`.
pub(super) fn crd(name: &str, scope: &str) -> Value {
    let mut parts = name.splitn(3, '/');
    let [group, version, kind] = std::array::from_fn(|_| parts.next().unwrap_or_default());
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    })
}
