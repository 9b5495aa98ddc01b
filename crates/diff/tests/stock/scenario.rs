//! One generated Application: its targets, and the history that its live objects have had.

use tiphys_argocd::Tracking;
use tiphys_diff::{FIELD_MANAGER, Mode, apply};
use tiphys_object::Manifest;
use tiphys_sandbox::{Api, Result, Value, ensure, json};

use crate::generate::Dice;

pub const NAMESPACE: &str = "apps";
/// The manager of the edits that are made behind Argo CD's back.
const EDITOR: &str = "editor";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Legacy,
    LegacyIgnoring,
    Structured,
    StructuredIgnoring,
    ServerSide,
}

pub struct Scenario {
    pub name: String,
    pub style: Style,
    /// As stock's repo-server stamps them.
    pub targets: Vec<Value>,
}

impl Scenario {
    /// Creates an object from each template, and takes it through a few random changes.
    pub fn stage(api: &Api, style: Style, seed: u64, templates: &[Value]) -> Result<Self> {
        let name = format!("{style:?}-{seed}").to_lowercase();
        let mut scenario = Self {
            name,
            style,
            targets: Vec::new(),
        };
        for (number, template) in (0..).zip(templates) {
            let seed = (seed * 10 + style as u64) * 1000 + number;
            let dice = Dice {
                seed,
                edit: 0,
                nulls: scenario.mode() == Mode::Legacy,
            };
            match scenario.stage_object(api, template, dice) {
                Ok(target) => scenario.targets.push(target),
                Err(error) => eprintln!("left out: {:.220}", format!("{error:#}")),
            }
        }
        // A few combinations of choices are invalid, which the server is the best judge of.
        ensure!(
            scenario.targets.len() + 3 >= templates.len(),
            "too many objects were refused"
        );
        Ok(scenario)
    }

    fn stage_object(&self, api: &Api, template: &Value, dice: Dice) -> Result<Value> {
        let version = |edit| {
            let mut object = dice
                .edited(edit)
                .manifest(template, &format!("o{}", dice.seed));
            let is_namespaced = path_of(api, &object, NAMESPACE)? != path_of(api, &object, "")?;
            if is_namespaced && object.namespace().is_empty() {
                object["metadata"]["namespace"] = NAMESPACE.into();
            }
            Tracking::default().stamp(&mut object, &self.name, NAMESPACE);
            Ok::<_, anyhow::Error>(object)
        };
        let sometimes = |what: &str, one_in| dice.roll(what, one_in) == 0;
        let is_client_side = self.mode() == Mode::Legacy;
        let (original, target) = (
            version(0)?,
            version(u64::from(!sometimes("unchanged in Git", 3)))?,
        );

        // Now and then an object is adopted from the other way of applying.
        let created = match is_client_side != sometimes("adopted", 6) {
            true => create(api, &original),
            false => apply_server_side(api, &original, FIELD_MANAGER, "")
                .or_else(|_| create(api, &original)),
        };
        let mut live = created?;
        // The server refuses some changes, such as those to immutable fields. That is history too.
        if sometimes("edited", 2) {
            let edit = version(2)?;
            let edited = match sometimes("replaced", 2) {
                true => replace(api, edit, &live),
                false => apply_server_side(api, &edit, EDITOR, ""),
            };
            live = edited.unwrap_or(live);
        }
        if sometimes("synced again", 3) {
            drop(match is_client_side {
                true => apply_client_side(api, &target, &live, ""),
                false => apply_server_side(api, &target, FIELD_MANAGER, ""),
            });
        }
        Ok(target)
    }

    pub fn mode(&self) -> Mode {
        match self.style {
            Style::Legacy | Style::LegacyIgnoring => Mode::Legacy,
            Style::Structured | Style::StructuredIgnoring => Mode::Structured,
            Style::ServerSide => Mode::ServerSide {
                include_mutations: false,
            },
        }
    }

    pub fn ignore_differences(&self) -> Value {
        if !matches!(
            self.style,
            Style::LegacyIgnoring | Style::StructuredIgnoring
        ) {
            return json!([]);
        }
        json!([
            {"group": "*", "kind": "*", "managedFieldsManagers": [EDITOR], "jsonPointers": ["/metadata/labels/team"]},
            {"group": "apps", "kind": "*Set", "jsonPointers": ["/spec/replicas", "/spec/template/spec/containers/0/image"]},
            {"group": "apps", "kind": "Deployment", "jqPathExpressions": [
                ".spec.template.spec.containers[].env[]? | select(.name | startswith(\"P\"))",
                ".spec.template.spec.initContainers[].resources",
            ]},
            {"group": "admissionregistration.k8s.io", "kind": "*", "jqPathExpressions": [".webhooks[]?.clientConfig.caBundle"]},
            {"group": "example.com", "kind": "Widget", "jqPathExpressions": [".spec.steps[].retries"]},
            {"kind": "Secret", "jsonPointers": ["/data/b"]},
        ])
    }

    /// What sets this Application apart, as a merge patch.
    pub fn application(&self) -> Value {
        let server_side = matches!(self.mode(), Mode::ServerSide { .. });
        json!({
            "metadata": {"annotations": {"argocd.argoproj.io/compare-options": format!("ServerSideDiff={server_side}")}},
            "spec": {
                "ignoreDifferences": self.ignore_differences(),
                "syncPolicy": {"syncOptions": [format!("ServerSideApply={}", self.mode() != Mode::Legacy)]},
            },
        })
    }
}

fn path_of(api: &Api, object: &Value, namespace: &str) -> Result<String> {
    let collection = api.objects(object.str_at(&["apiVersion"]), object.kind(), namespace);
    Ok(format!("{}/{}", collection.path()?, object.name()))
}

pub fn get(api: &Api, object: &Value) -> Result<Value> {
    api.get(&path_of(api, object, object.namespace())?)?.json()
}

fn create(api: &Api, target: &Value) -> Result<Value> {
    let collection = api.objects(
        target.str_at(&["apiVersion"]),
        target.kind(),
        target.namespace(),
    );
    let path = format!("{}?fieldManager={FIELD_MANAGER}", collection.path()?);
    api.send(
        "POST",
        &path,
        "application/json",
        &apply::object_to_create(target.clone()),
    )
}

/// Like `kubectl edit`, it can remove fields, and leaves the annotations alone.
fn replace(api: &Api, mut edit: Value, live: &Value) -> Result<Value> {
    for kept in ["annotations", "resourceVersion"] {
        edit["metadata"][kept] = live["metadata"][kept].clone();
    }
    let path = format!(
        "{}?fieldManager={EDITOR}",
        path_of(api, &edit, edit.namespace())?
    );
    api.send("PUT", &path, "application/json", &edit)
}

/// `query` is empty or starts with `&`.
pub fn apply_server_side(api: &Api, object: &Value, manager: &str, query: &str) -> Result<Value> {
    let path = format!(
        "{}?force=true&fieldManager={manager}{query}",
        path_of(api, object, object.namespace())?
    );
    api.send("PATCH", &path, "application/apply-patch+yaml", object)
}

pub fn apply_client_side(api: &Api, target: &Value, live: &Value, query: &str) -> Result<Value> {
    let Some(patch) = apply::patch(target, live)? else {
        return Ok(live.clone());
    };
    let path = format!(
        "{}?fieldManager={FIELD_MANAGER}{query}",
        path_of(api, target, target.namespace())?
    );
    api.send("PATCH", &path, patch.kind.content_type(), &patch.body)
}
