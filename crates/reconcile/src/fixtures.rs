//! A small install for the tests: one project that permits everything, and the local cluster.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};
use tiphys_argocd::Application;
use tiphys_ownership::{Destination, HeldSlice, Holding, Holdings, Slice, Time};

use crate::Now;
use crate::app::StoredApp;
use crate::definitions::{Compiler, Definitions, Inputs};
use crate::mirror::Update;

const SERVER: &str = "https://kubernetes.default.svc";

pub fn start() -> Now {
    Now {
        instant: Instant::now(),
        wall: Timestamp::constant(1_800_000_000, 0),
    }
}

pub fn definitions() -> Arc<Definitions> {
    fn only<T: serde::de::DeserializeOwned>(
        name: &str,
        object: Value,
    ) -> Update<(String, Option<T>)> {
        Update::Upsert((name.into(), Some(serde_json::from_value(object).unwrap())))
    }
    let mut inputs = Inputs::default();
    inputs.config_maps.apply(only("argocd-cm", json!({})));
    inputs.projects.apply(only(
        "default",
        json!({
            "metadata": {"name": "default"},
            "spec": {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}]},
        }),
    ));
    let compiler = Compiler {
        scripts: Arc::default(),
        jq_timeout: Duration::from_secs(1),
    };
    Arc::new(compiler.compile(&inputs, None))
}

fn manifest(name: &str, edit: Value) -> Value {
    let mut app = json!({
        "metadata": {"namespace": "argocd", "name": name, "uid": name},
        "spec": {
            "project": "default",
            "source": {"repoURL": "https://git.example/shop", "path": "web"},
            "destination": {"server": SERVER, "namespace": "shop"},
        },
    });
    json_patch::merge(&mut app, &edit);
    app
}

pub fn application(edit: Value) -> Application {
    serde_json::from_value(manifest("web", edit)).unwrap()
}

pub fn stored(name: &str, edit: Value) -> Arc<StoredApp> {
    let json = manifest(name, edit).to_string();
    Arc::new(StoredApp::read(json.as_bytes()).unwrap())
}

pub fn here() -> Destination {
    Destination::of(SERVER, "")
}

/// The whole of a destination.
pub fn held() -> Holding {
    let whole = HeldSlice {
        slice: Slice::WHOLE,
        since: Time(0),
        draining: false,
        reconciled: false,
        quarantine: None,
    };
    Holding {
        slices: vec![whole],
        ..Holding::default()
    }
}

pub fn holdings(destination: Destination, holding: Holding) -> Holdings {
    Holdings {
        destinations: [(destination, holding)].into(),
        ..Holdings::default()
    }
}
