//! Reads an install from manifests: YAML or JSON, as lists or as several documents.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::Value;
use tiphys_argocd::names::label;
use tiphys_object::Manifest;

use super::Install;

const MAX_FILE_MIB: u64 = 512;

impl Install {
    /// A path is a file, a folder of manifests, or `-` for standard input.
    pub fn from_files(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let mut objects = Vec::new();
        for path in paths {
            let cannot_read = |path: &Path| format!("cannot read {}", path.display());
            for file in files_at(path).with_context(|| cannot_read(path))? {
                objects.extend(read(&file).with_context(|| cannot_read(&file))?);
            }
        }
        Self::from_objects(objects)
    }

    /// Objects of other kinds are skipped. Of two copies of one object the later counts.
    pub(super) fn from_objects(objects: Vec<Value>) -> anyhow::Result<Self> {
        let is_cluster = |object: &Value| object.label(label::SECRET_TYPE) == Some("cluster");
        let home = objects.iter().find(|it| is_cluster(it)).or(objects.first());
        let namespace = home.map(|it| it.namespace()).filter(|it| !it.is_empty());
        let mut this = Self {
            namespace: namespace.unwrap_or("argocd").into(),
            ..Self::default()
        };

        let by_key: BTreeMap<_, _> = objects
            .iter()
            .map(|object| (object.key(), object))
            .collect();
        let mut workloads = Vec::new();
        for object in by_key.into_values() {
            match object.kind() {
                "Application" if object.group() == "argoproj.io" => this.add_app(object),
                "Secret" if is_cluster(object) => {
                    let secret = super::secret(object).with_context(|| {
                        format!(
                            "the Secret {} is malformed: is its data base64?",
                            object.name()
                        )
                    })?;
                    this.secrets.get_or_insert_default().push(secret);
                }
                "ConfigMap" => this.add_config_map(object),
                "StatefulSet" | "Deployment" => workloads.push(object.clone()),
                _ => {}
            }
        }
        this.derive(&workloads);
        ensure!(
            !this.apps.is_empty() || this.secrets.is_some(),
            "the files hold no Applications and no cluster Secrets: make one with \
             `kubectl -n argocd get applications,secrets,configmaps,statefulsets,deployments -o yaml`"
        );
        this.note_what_files_lack();
        Ok(this)
    }

    fn add_app(&mut self, object: &Value) {
        let mut object = object.clone();
        if object.namespace().is_empty() {
            object.set_at(&["metadata", "namespace"], self.namespace.as_str().into());
        }
        self.apps.extend(super::summary(&object));
    }

    fn note_what_files_lack(&mut self) {
        let gap = match &self.secrets {
            None => "The files hold no cluster Secrets, so stock's shard numbers are unknown.",
            Some(secrets) if secrets.iter().any(|secret| secret.metadata.uid.is_empty()) => {
                "Some cluster Secrets have no metadata.uid, which stock's methods hash, so those \
                 shard numbers are not the real ones. Export the Secrets from the cluster."
            }
            Some(_) => return,
        };
        self.gaps.push(gap.to_owned());
    }
}

fn files_at(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = path.read_dir()?.map(|entry| Ok(entry?.path()));
    let mut files = entries.collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| {
        file.extension()
            .is_some_and(|it| ["yaml", "yml", "json"].iter().any(|known| it == *known))
    });
    files.sort();
    Ok(files)
}

fn read(path: &Path) -> anyhow::Result<Vec<Value>> {
    let source: Box<dyn Read> = match path == Path::new("-") {
        true => Box::new(std::io::stdin()),
        false => Box::new(File::open(path)?),
    };
    let (mut bytes, limit) = (Vec::new(), MAX_FILE_MIB << 20);
    source.take(limit + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= limit,
        "it is over {MAX_FILE_MIB} MiB: split it"
    );
    // PowerShell redirects into UTF-16, which this recognises by its byte order mark.
    objects(&encoding_rs::UTF_8.decode(&bytes).0)
}

fn objects(text: &str) -> anyhow::Result<Vec<Value>> {
    let json = serde_json::Deserializer::from_str(text)
        .into_iter()
        .collect::<Result<_, _>>();
    let mut objects = Vec::new();
    for document in json.or_else(|_| yaml(text))? {
        flatten(document, "", &mut objects)?;
    }
    Ok(objects)
}

fn yaml(text: &str) -> anyhow::Result<Vec<Value>> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        // The size of the file bounds these. The limits on depth and on what aliases repeat stay.
        budget: serde_saphyr::budget! {
            enforce_alias_anchor_ratio: false,
            max_aliases: usize::MAX,
            max_anchors: usize::MAX,
            max_documents: usize::MAX,
            max_events: usize::MAX,
            max_merge_keys: usize::MAX,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: 2 * (MAX_FILE_MIB << 20) as usize,
        },
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        // The parser's own text may quote a credential.
        let place = error
            .location()
            .map(|at| format!(" at line {}, column {}", at.line(), at.column()));
        if is_over_a_limit(&error) {
            return anyhow!(
                "it is nested over 64 deep, or its aliases repeat over a million nodes or 1 GiB{}: \
                 export it with `kubectl get -o yaml`",
                place.unwrap_or_default()
            );
        }
        let advice = match error.to_string().contains("duplicate") {
            true => "a key is repeated, so outputs joined in one file may lack `---` between them",
            false => "look there for a tab or for text that is not part of the manifest",
        };
        anyhow!(
            "it is not valid YAML or JSON{}: {advice}",
            place.unwrap_or_default()
        )
    })
}

fn is_over_a_limit(error: &serde_saphyr::Error) -> bool {
    use serde_saphyr::Error::*;
    match error {
        AliasError { error, .. } | WithSnippet { error, .. } => is_over_a_limit(error),
        error => matches!(error, Budget { .. } | AliasReplayLimitExceeded { .. }),
    }
}

/// The items of a `SecretList`, as the API returns it, do not repeat their kind.
fn flatten(mut value: Value, implied_kind: &str, into: &mut Vec<Value>) -> anyhow::Result<()> {
    let item_kind = value.kind().strip_suffix("List").map(str::to_owned);
    match (&mut value, item_kind) {
        (Value::Null, _) => {}
        (Value::Array(items), _) => {
            for item in items {
                flatten(item.take(), implied_kind, into)?;
            }
        }
        (Value::Object(list), Some(kind)) => {
            flatten(list.remove("items").unwrap_or_default(), &kind, into)?;
        }
        (Value::Object(object), None) => {
            // Nor do those that `argocd app list -o json` prints.
            if !object.contains_key("kind")
                && object
                    .get("spec")
                    .is_some_and(|it| it["destination"].is_object())
            {
                object.insert("apiVersion".into(), "argoproj.io/v1alpha1".into());
                object.insert("kind".into(), "Application".into());
            }
            object.entry("kind").or_insert_with(|| implied_kind.into());
            ensure!(
                !value.kind().is_empty(),
                "it holds an object without a `kind`; is it cut short?"
            );
            into.push(value);
        }
        _ => bail!("it holds text that is not a Kubernetes object: export it with `-o yaml`"),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(text: &str, expected: &str) {
        let kinds = |objects: Vec<Value>| {
            objects
                .iter()
                .map(|it| it.kind())
                .collect::<Vec<_>>()
                .join(" ")
        };
        let outcome = objects(text).map_or_else(|error| error.to_string(), kinds);
        assert!(
            outcome.starts_with(expected) && !outcome.contains("hunter2"),
            "{outcome}"
        );
    }

    #[test]
    fn every_way_to_export_several_objects_is_read() {
        check("---\nkind: A\n---\n# nothing\n---\nkind: B\n", "A B");
        check(
            "kind: List\nitems:\n- kind: A\n- {kind: List, items: [{kind: B}]}",
            "A B",
        );
        check(r#"{"kind": "A"} {"kind": "B"}"#, "A B");
        check(r#"{"kind": "SecretList", "items": [{}]}"#, "Secret");
        check(r#"[{"spec": {"destination": {}}}]"#, "Application");
    }

    #[test]
    fn an_anchor_may_be_used_often_but_may_not_explode() {
        let uses = "- {<<: *first, name: more}\n".repeat(300);
        let list = objects(&format!("kind: List\nitems:\n- &first {{kind: A}}\n{uses}"));
        assert_eq!(list.unwrap().len(), 301);
        let level = |n: u8| format!("l{n}: &l{n} [{}]\n", format!("*l{}, ", n - 1).repeat(9));
        let levels = String::from_iter((1..10).map(level));
        check(
            &format!("l0: &l0 [a]\n{levels}"),
            "it is nested over 64 deep, or its aliases",
        );
    }

    #[test]
    fn mistakes_are_refused_without_quoting_the_file() {
        check(
            "kind: Secret\npassword: *hunter2",
            "it is not valid YAML or JSON at line 2",
        );
        check(
            "kind: List\nitems: []\nkind: List\nitems: []",
            "it is not valid YAML or JSON at line 3, column 1: a key is repeated",
        );
        check(
            "NAME  TOKEN\nprod  hunter2",
            "it holds text that is not a Kubernetes object",
        );
        check("items:\n- kind: A", "it holds an object without a `kind`");
    }
}
