//! A case as it is written down.

use std::collections::BTreeMap;
use std::fmt;
use std::fs;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::shorthand::{self, Variables};

/// With its number after it, a name must fit a label and leave room for a suffix.
const MAX_NAME: usize = 48;

/// One Application, and what happens to it.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Case {
    #[serde(skip)]
    pub(super) name: String,
    #[serde(skip)]
    file: String,
    /// Keys of `argocd-cm`.
    settings: BTreeMap<String, Value>,
    flags: Vec<String>,
    env: BTreeMap<String, String>,
    /// Kinds without a schema to install beforehand, as `GROUP/VERSION/KIND`.
    kinds: Vec<String>,
    /// Whole CRDs to install beforehand.
    crds: Vec<Value>,
    /// More keys for a cluster Secret, which is then the destination.
    pub(super) cluster: Option<Value>,
    /// Makes every workload ready and every Job succeed, as soon as it appears.
    pub(super) run_workloads: bool,
    /// Whether stock may be asked to refresh when the worlds disagree.
    pub(super) nudge: Option<bool>,
    /// Paths that differ on purpose, each with its situation in `docs/compatibility.md`.
    pub(super) kept: BTreeMap<String, String>,
    /// Paths whose values differ between two runs of stock.
    pub(super) racy: Vec<String>,
    /// The Application is created at the end of the first.
    pub(super) steps: Vec<Step>,
}

/// What is done to both worlds before they are compared, in the order of these fields.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Step {
    /// A folder to copy into Git as it is, relative to the case's file.
    pub copy: Option<PathBuf>,
    /// Texts to commit, by path. Null removes one.
    pub files: BTreeMap<String, Option<String>>,
    /// Objects to commit, each merged over its last version. Null removes one.
    pub git: Ordered,
    pub settings: Option<Value>,
    /// Merged over the spec of the case's own project, which at first allows everything.
    pub project: Option<Value>,
    pub apply: Ordered,
    pub patch: Ordered,
    pub status: Ordered,
    /// Workloads to make ready, and Jobs to make succeed.
    pub ready: Vec<String>,
    /// Jobs to make fail.
    pub fail: Vec<String>,
    pub delete: Vec<String>,
    pub event: Option<Event>,
    /// A merge patch for the Application.
    pub app: Option<Value>,
    /// `operation.sync` of a manual sync.
    pub sync: Option<Value>,
    /// A whole `operation`.
    pub operation: Option<Value>,
    /// The id of an entry in the history.
    pub rollback: Option<u64>,
    /// Arguments for the stock `argocd` command, which must succeed unless `cli_fails`.
    pub cli: Vec<String>,
    pub cli_fails: bool,
    pub refresh: Option<Refresh>,
    /// Paths and the values that both worlds must reach, in place of "nothing is under way".
    pub until: BTreeMap<String, Value>,
    /// More such values, for a step in which stock is wrong: what it does, and what Tiphys must do.
    pub until_stock: BTreeMap<String, Value>,
    pub until_tiphys: BTreeMap<String, Value>,
    /// For how many seconds nothing may change.
    pub quiet: Option<u64>,
    pub kept: BTreeMap<String, String>,
    pub racy: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Event {
    Terminate,
    DeleteApp,
    CutCluster,
    RestartController,
    StopRepoServer,
    StartRepoServer,
    FlushRedis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Refresh {
    None,
    Normal,
    Hard,
}

/// What cases must have in common to share a controller.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Profile {
    /// The one case that may use it, because that case disturbs it.
    reserved_for: Option<String>,
    pub settings: BTreeMap<String, String>,
    pub flags: Vec<String>,
    pub env: BTreeMap<String, String>,
}

impl Case {
    /// Reads every `*.yaml` in `folder`.
    pub fn load(folder: &Path) -> Result<Vec<Self>> {
        let mut cases = Vec::new();
        for path in entries(folder)? {
            if path
                .extension()
                .is_some_and(|extension| extension == "yaml")
            {
                let file = path.file_stem().unwrap_or_default().to_string_lossy();
                let parsed = Self::parse(&file, &fs::read_to_string(&path)?);
                cases.extend(parsed.with_context(|| format!("cannot read {}", path.display()))?);
            }
        }
        for step in cases.iter_mut().flat_map(|case| &mut case.steps) {
            step.copy = step.copy.take().map(|relative| folder.join(relative));
        }
        Ok(cases)
    }

    /// Reads a map from names to cases. The key `anchors` is free for what cases share.
    pub fn parse(file: &str, yaml: &str) -> Result<Vec<Self>> {
        #[derive(Deserialize)]
        struct File {
            #[serde(default, rename = "anchors")]
            _anchors: IgnoredAny,
            #[serde(flatten)]
            cases: Ordered<Case>,
        }

        let budget = serde_saphyr::budget! { enforce_alias_anchor_ratio: false };
        let options = serde_saphyr::options! { budget: budget, strict_booleans: true };
        let File { cases, .. } = serde_saphyr::from_str_with_options(yaml, options)?;
        let finish = |(name, case): (String, Self)| {
            ensure!(
                name == label(&name),
                "{name}: a name is up to {MAX_NAME} of a-z, 0-9 and -"
            );
            ensure!(!case.steps.is_empty(), "{name} has no steps");
            Ok(Self {
                name,
                file: file.to_owned(),
                ..case
            })
        };
        cases.0.into_iter().map(finish).collect()
    }

    /// A case for each subfolder of `folder`: compare it as a source, then sync it.
    pub fn of_sources(folder: &Path) -> Result<Vec<Self>> {
        let case = |path: PathBuf| Self {
            name: label(&path.file_name().unwrap_or_default().to_string_lossy()),
            file: "sources".to_owned(),
            run_workloads: true,
            steps: vec![
                Step {
                    copy: Some(path),
                    ..Step::default()
                },
                Step {
                    sync: Some(json!({})),
                    ..Step::default()
                },
            ],
            ..Self::default()
        };
        Ok(entries(folder)?
            .into_iter()
            .filter(|path| path.is_dir())
            .map(case)
            .collect())
    }

    pub fn title(&self) -> String {
        format!("{}/{}", self.file, self.name)
    }

    /// Whether the case says what stock does wrong, and what Tiphys does instead.
    pub fn shows_a_fault_of_stock(&self) -> bool {
        (self.steps.iter())
            .any(|step| !step.until_stock.is_empty() && !step.until_tiphys.is_empty())
    }

    /// The situations in which this case expects a difference.
    pub fn kept_differences(&self) -> impl Iterator<Item = &String> {
        let of_steps = self.steps.iter().flat_map(|step| step.kept.values());
        self.kept.values().chain(of_steps)
    }

    pub(super) fn crds(&self) -> impl Iterator<Item = Value> {
        let schemaless = self
            .kinds
            .iter()
            .map(|kind| shorthand::crd(kind, "Namespaced"));
        schemaless.chain(self.crds.iter().cloned())
    }

    pub(super) fn changes_apis(&self) -> bool {
        let mentions_crds = |text: &str| text.contains("CustomResourceDefinition");
        self.steps.iter().any(|step| {
            step.files
                .values()
                .flatten()
                .any(|text| mentions_crds(text))
                || step
                    .git
                    .0
                    .iter()
                    .chain(&step.apply.0)
                    .any(|(key, _)| mentions_crds(key))
        })
    }

    pub(super) fn profile(&self, id: &str) -> Profile {
        let disturbs = |step: &Step| {
            use Event::{FlushRedis, RestartController, StopRepoServer};
            step.settings.is_some()
                || matches!(
                    step.event,
                    Some(RestartController | StopRepoServer | FlushRedis)
                )
        };
        let variables = Variables::from([("NAME", id)]);
        let setting = |(key, value): (&String, &Value)| {
            (variables.fill(key), variables.fill(&shorthand::text(value)))
        };
        Profile {
            reserved_for: self.steps.iter().any(disturbs).then(|| id.to_owned()),
            settings: self.settings.iter().map(setting).collect(),
            flags: self.flags.iter().map(|flag| variables.fill(flag)).collect(),
            env: self.env.clone(),
        }
    }
}

impl Step {
    /// All that a world with this controller must reach.
    pub fn goals(&self, is_stock: bool) -> impl Iterator<Item = (&String, &Value)> {
        let own = if is_stock {
            &self.until_stock
        } else {
            &self.until_tiphys
        };
        self.until.iter().chain(own)
    }

    pub fn commits(&self) -> bool {
        self.copy.is_some() || !self.files.is_empty() || !self.git.0.is_empty()
    }

    /// Whether it changes something that controllers follow but that triggers no refresh.
    pub fn reconfigures(&self) -> bool {
        self.settings.is_some() || self.project.is_some()
    }
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries =
        fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let mut paths = entries
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn label(name: &str) -> String {
    let allowed = |c: char| {
        if c.is_ascii_alphanumeric() {
            c.to_ascii_lowercase()
        } else {
            '-'
        }
    };
    name.chars().take(MAX_NAME).map(allowed).collect()
}

/// A map in the order in which it is written, so that an owner can come before its child.
#[derive(Debug)]
pub(super) struct Ordered<T = Value>(pub Vec<(String, T)>);

impl<T> Default for Ordered<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Ordered<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Entries<T> {
            type Value = Ordered<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map")
            }

            fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Ordered<T>, M::Error> {
                let mut entries = Vec::new();
                while let Some(key) = map.next_key::<String>()? {
                    let value = map
                        .next_value()
                        .map_err(|error| serde::de::Error::custom(format!("{key}: {error}")))?;
                    entries.push((key, value));
                }
                Ok(Ordered(entries))
            }
        }

        deserializer.deserialize_map(Entries(PhantomData))
    }
}
