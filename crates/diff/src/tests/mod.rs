//! The public API on small objects. `tests/stock` compares it with stock on many generated ones.

mod apply;
mod ignore;
mod legacy;
mod secrets;
mod stock_faults;
mod structured;

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;
use tiphys_argocd::{IgnoreDifferences, Settings};
use tiphys_object::Manifest;

use crate::*;

const AMPLE: Duration = Duration::from_secs(60);

fn yaml<T: DeserializeOwned>(text: &str) -> T {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

/// An object named `x` from `group/version/Kind` and the inside of a YAML flow map.
fn object(kind: &str, fields: &str) -> Value {
    let (api_version, kind) = kind.rsplit_once('/').unwrap();
    let mut object: Value = yaml(&format!("{{{fields}}}"));
    object["apiVersion"] = api_version.into();
    object["kind"] = kind.into();
    object["metadata"]["name"] = "x".into();
    object
}

fn with_last_applied(mut live: Value, base: &Value) -> Value {
    live.set_at(&last_applied::PATH, base.to_string().into());
    live
}

/// `data` is that of `argocd-cm`.
fn settings(data: &str) -> Settings {
    Settings::parse(&yaml(data)).unwrap()
}

fn try_differ(data: &str, ignored: &str) -> Result<Differ, DiffError> {
    let ignored: Vec<IgnoreDifferences> = yaml(ignored);
    Differ::new(Arc::new(Rules::new(&settings(data), AMPLE)), &ignored)
}

fn differ(data: &str, ignored: &str) -> Differ {
    try_differ(data, ignored).unwrap()
}

fn plain_differ() -> Differ {
    differ("{}", "[]")
}

fn done(outcome: Result<Diffing, DiffError>) -> Diff {
    match outcome.unwrap() {
        Diffing::Done(diff) => diff,
        Diffing::DryRun(_) => panic!("a dry run was asked for"),
    }
}

fn legacy_diff(differ: &Differ, target: Value, live: Value) -> Diff {
    done(differ.diff(Some(target), Some(live), Mode::Legacy, None))
}

/// What a sync would change: `path=new value`, or `path=-` for a removal, separated by spaces.
fn changes(diff: &Diff) -> String {
    fn walk(path: &str, live: Option<&Value>, predicted: Option<&Value>, found: &mut Vec<String>) {
        match (live, predicted) {
            _ if live == predicted => {}
            (Some(Value::Object(a)), Some(Value::Object(b))) => {
                for key in a.keys().chain(b.keys().filter(|key| !a.contains_key(*key))) {
                    walk(&format!("{path}.{key}"), a.get(key), b.get(key), found);
                }
            }
            (_, Some(value)) => found.push(format!("{path}={value}").replace('"', "")),
            (_, None) => found.push(format!("{path}=-")),
        }
    }
    let mut found = Vec::new();
    walk(
        "",
        Some(diff.normalized_live()),
        Some(diff.predicted_live()),
        &mut found,
    );
    assert_eq!(diff.is_modified(), !found.is_empty());
    found.join(" ")
}
