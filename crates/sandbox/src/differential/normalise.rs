//! Turning what a world holds into paths and values, with what differs on every run blanked out.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use regex::{NoExpand, Regex};
use serde_json::{Map, Value};

/// Leaves by path, such as `app.status.resources[ConfigMap/web].status`.
pub(super) type Observation = BTreeMap<String, Value>;

/// Patterns inside any string, each with what stands for it.
const VOLATILE: [(&str, &str); 9] = [
    (
        "[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}",
        "<uid>",
    ),
    (
        "20[0-9]{2}-[0-9]{2}-[0-9]{2}T[0-9:]{8}(?:\\.[0-9]+)?Z",
        "<time>",
    ),
    ("[0-9]{1,2}:[0-9]{2}[AP]M", "<time>"),
    ("(?-u:\\b)1[7-9][0-9]{8}(?-u:\\b)", "<seconds>"),
    ("10\\.96\\.[0-9]+\\.[0-9]+", "<cluster IP>"),
    ("127\\.0\\.0\\.1:[0-9]+", "<address>"),
    ("/[^ \"'`]*/_argocd-repo/", "<checkouts>/"),
    // The repo-server wraps an error once it has been asked a few times.
    ("Manifest generation error \\(cached\\): ", ""),
    ("rpc error: code = Unknown desc = rpc error:", "rpc error:"),
];

static PATTERNS: LazyLock<[Regex; VOLATILE.len()]> =
    LazyLock::new(|| VOLATILE.map(|(pattern, _)| Regex::new(pattern).expect("a constant")));

/// Where an apply's error names its manifest: stock's temporary file, or `kind/name`.
static MANIFEST_NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(ing|from|for:) "[^" ]*/[^" ]*":"#).expect("a constant"));

/// Fields whose presence is compared but not their value.
const VOLATILE_FIELDS: [&str; 3] = ["resourceVersion", "nodePort", "healthCheckNodePort"];

/// The marks by which Tiphys adopts a hook or a forced replacement after a handoff. Stock has none.
const STAMPS: [&str; 2] = ["tiphys/hook-run", "tiphys/replace-run"];

/// A field of Argo CD 3.5, which a CRD without a schema stores.
const NEWER_FIELD: &str = "isAppOfApps";

/// Strings that hold JSON.
const DOCUMENTS: [&str; 5] = [
    "targetState",
    "liveState",
    "normalizedLiveState",
    "predictedLiveState",
    "kubectl.kubernetes.io/last-applied-configuration",
];

pub(super) struct Normaliser<'a> {
    /// The namespace that labels leave out.
    pub namespace: &'a str,
    /// What stands for a UID: which incarnation of its object it is.
    pub uids: HashMap<String, String>,
    /// Names that the API server made up, each with its prefix.
    pub generated: Vec<(String, String)>,
    pub observation: Observation,
}

impl Normaliser<'_> {
    pub fn add(&mut self, path: &str, value: &Value) {
        match value {
            Value::Object(fields) => self.add_fields(path, fields),
            Value::Array(items) if !items.is_empty() => self.add_items(path, items),
            Value::String(text) => self.leaf(path, self.text(text).into()),
            other => self.leaf(path, other.clone()),
        }
    }

    /// Adds objects, or references to them, under their names. Returns those names.
    pub fn add_named<'v>(
        &mut self,
        path: &str,
        items: impl IntoIterator<Item = &'v Value>,
    ) -> Vec<String> {
        let mut labels = Vec::new();
        for item in items {
            let named = item.get("metadata").unwrap_or(item);
            let field =
                |holder: &Value, key: &str| holder[key].as_str().unwrap_or_default().to_owned();
            let (kind, name) = (field(item, "kind"), self.text(&field(named, "name")));
            let mut label = match field(named, "namespace") {
                namespace if namespace.is_empty() || namespace == self.namespace => {
                    format!("{kind}/{name}")
                }
                namespace => format!("{kind}/{namespace}/{name}"),
            };
            if let Some(phase) = item["syncPhase"].as_str().filter(|phase| *phase != "Sync") {
                label = format!("{label} {phase}");
            }
            while labels.contains(&label) {
                label.push('\'');
            }
            self.add(&format!("{path}[{label}]"), item);
            labels.push(label);
        }
        labels
    }

    fn leaf(&mut self, path: &str, value: Value) {
        self.observation.insert(path.to_owned(), value);
    }

    fn add_fields(&mut self, path: &str, fields: &Map<String, Value>) {
        let mut fields = fields
            .iter()
            .filter(|(key, _)| !STAMPS.iter().any(|stamp| key.ends_with(stamp)))
            .filter(|(key, _)| !key.ends_with(NEWER_FIELD))
            .peekable();
        if fields.peek().is_none() {
            self.leaf(path, Map::new().into());
        }
        for (key, value) in fields {
            let path = format!("{path}.{}", self.text(key));
            let document = value.as_str().filter(|_| DOCUMENTS.contains(&key.as_str()));
            match document.and_then(|text| serde_json::from_str::<Value>(text).ok()) {
                Some(document) => self.add(&path, &without_own_state(document)),
                None if VOLATILE_FIELDS.contains(&key.as_str()) => self.leaf(&path, "<any>".into()),
                None => self.add(&path, value),
            }
        }
    }

    fn add_items(&mut self, path: &str, items: &[Value]) {
        let ends_with = |ends: &[&str]| ends.iter().any(|end| path.ends_with(end));
        if ends_with(&[
            "app.status.resources",
            "tree.nodes",
            "tree.orphanedNodes",
            "managed",
        ]) {
            let order = self.add_named(path, items);
            self.leaf(&format!("{path}.order"), order.join(" ").into());
        } else if ends_with(&["syncResult.resources"]) {
            // The objects of one kind are applied at once, and recorded as they finish.
            let mut items: Vec<_> = items.iter().collect();
            items.sort_by_key(|item| (item["name"].as_str(), item["group"].as_str()));
            self.add_named(path, items);
        } else if ends_with(&[".managedFields"]) {
            for entry in items {
                // Outside its image, stock's program goes by this name.
                let mut entry = entry.clone();
                if entry["manager"] == "argocd" {
                    entry["manager"] = "argocd-application-controller".into();
                }
                let label = ["manager", "operation", "subresource"]
                    .map(|key| entry[key].as_str().unwrap_or_default());
                self.add(&format!("{path}[{}]", label.join(" ").trim_end()), &entry);
            }
        } else {
            let mut items: Vec<_> = items.iter().collect();
            // Stock collects these in Go maps, and removes a finalizer by swapping it with the last.
            if ends_with(&[
                "app.metadata.finalizers",
                "].images",
                "networkingInfo.externalURLs",
                "networkingInfo.targetRefs",
            ]) {
                items.sort_by_cached_key(|item| item.to_string());
            }
            for (index, item) in items.into_iter().enumerate() {
                self.add(&format!("{path}[{index}]"), item);
            }
        }
    }

    fn text(&self, text: &str) -> String {
        // No pattern matches less, and most strings are keys or short words.
        if text.len() < 6 {
            return text.to_owned();
        }
        let mut text = match text.contains("\": ") {
            true => MANIFEST_NAME
                .replace_all(text, "$1 <manifest>:")
                .into_owned(),
            false => text.to_owned(),
        };
        for (name, prefix) in &self.generated {
            if text.contains(name) {
                text = text.replace(name, &format!("{prefix}<generated>"));
            }
        }
        if text.bytes().filter(u8::is_ascii_digit).nth(2).is_none() {
            return text;
        }
        if let Some(incarnation) = self.uids.get(&text) {
            return incarnation.clone();
        }
        let stand_ins = PATTERNS.iter().zip(VOLATILE);
        stand_ins.fold(text, |text, (pattern, (_, stand_in))| {
            match pattern.is_match(&text) {
                true => pattern.replace_all(&text, NoExpand(stand_in)).into_owned(),
                false => text,
            }
        })
    }
}

/// A managed Application's status is compared under its own name. The copy that its parent keeps
/// is as old as the parent's last refresh.
fn without_own_state(mut object: Value) -> Value {
    if object["kind"] == "Application" {
        let volatile = serde_json::json!({"status": null, "operation": null, "metadata": {"generation": null, "managedFields": null}});
        json_patch::merge(&mut object, &volatile);
    }
    object
}
