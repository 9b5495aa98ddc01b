//! Times decoding and diffing one ordinary Deployment: `cargo bench -p tiphys-diff`.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};
use tiphys_argocd::{IgnoreDifferences, Settings};
use tiphys_diff::{Differ, Diffing, FIELD_MANAGER, Mode, Rules, UpdateFilter, apply};
use tiphys_object::Object;

const JQ_TIMEOUT: Duration = Duration::from_secs(1);

fn main() -> Result<()> {
    let settings = Settings::default();
    let rules = Arc::new(Rules::new(&settings, JQ_TIMEOUT));
    let plain = Differ::new(rules.clone(), &[])?;
    let ignored = IgnoreDifferences {
        group: "apps".into(),
        kind: "Deployment".into(),
        jq_path_expressions: vec![
            r#".spec.template.spec.containers[].env[] | select(.name == "V3")"#.into(),
        ],
        ..IgnoreDifferences::default()
    };
    let with_jq = Differ::new(rules, &[ignored])?;
    let filter = UpdateFilter::new(&settings, JQ_TIMEOUT);

    let (target, changed) = (deployment("app:1"), deployment("app:2"));
    let live = live(&plain, &target)?;
    let stored = Object::from_value(&live);
    println!(
        "live: {} bytes of JSON, {} stored",
        stored.to_json().len(),
        stored.stored_bytes()
    );

    time("decode", || (), |()| stored.to_value());
    time("encode", || (), |()| Object::from_value(&live));
    for (name, differ, target, mode) in [
        ("legacy, in sync", &plain, &target, Mode::Legacy),
        ("legacy, modified", &plain, &changed, Mode::Legacy),
        ("legacy, one jq rule", &with_jq, &target, Mode::Legacy),
        ("structured, in sync", &plain, &target, Mode::Structured),
    ] {
        let pair = || (Some(target.clone()), Some(live.clone()));
        time(name, pair, |(target, live)| {
            differ.diff(target, live, mode, None).is_ok()
        });
    }
    time("apply patch", || (), |()| apply::patch(&changed, &live));
    time("update digest", || live.clone(), |live| filter.digest(live));
    Ok(())
}

/// Prints the median, which a busy machine disturbs least. Preparing the input is not counted.
fn time<I, O>(name: &str, prepare: impl Fn() -> I, work: impl Fn(I) -> O) {
    let mut times: [Duration; 2001] = std::array::from_fn(|_| {
        let input = prepare();
        let started = Instant::now();
        black_box(work(input));
        started.elapsed()
    });
    times.sort();
    println!("{name:20} {:>8.1?}", times[times.len() / 2]);
}

fn deployment(image: &str) -> Value {
    let labels = json!({"app.kubernetes.io/name": "web", "app.kubernetes.io/part-of": "shop"});
    let env: Vec<_> = (0..8)
        .map(|i| json!({"name": format!("V{i}"), "value": "some value"}))
        .collect();
    let probe = json!({"httpGet": {"path": "/healthz", "port": "http"}});
    let container = json!({
        "name": "web", "image": image, "env": env, "livenessProbe": probe, "readinessProbe": probe,
        "ports": [{"name": "http", "containerPort": 8080}],
        "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}},
        "volumeMounts": [{"name": "config", "mountPath": "/etc/web"}],
    });
    let pod = json!({"containers": [container], "volumes": [{"name": "config", "configMap": {"name": "web"}}]});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": "web", "namespace": "shop", "labels": labels},
        "spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}

/// The target as a server would hold it: with defaults, last-applied, `managedFields` and a status.
fn live(differ: &Differ, target: &Value) -> Result<Value> {
    let created = apply::object_to_create(target.clone());
    let Diffing::Done(diff) =
        differ.diff(Some(target.clone()), Some(created), Mode::Legacy, None)?
    else {
        anyhow::bail!("a legacy diff asked for a dry run");
    };
    let mut live = diff.normalized_live().clone();
    let fields = json!({"f:spec": owned(&live["spec"])});
    live["metadata"]["managedFields"] = json!([{"manager": FIELD_MANAGER, "operation": "Update", "apiVersion": "apps/v1", "fieldsV1": fields}]);
    live["status"] = json!({"observedGeneration": 1, "replicas": 2, "readyReplicas": 2});
    Ok(live)
}

fn owned(value: &Value) -> Value {
    match value {
        Value::Object(map) => map
            .iter()
            .map(|(key, value)| (format!("f:{key}"), owned(value)))
            .collect(),
        Value::Array(items) => items
            .iter()
            .map(|item| (format!("k:{}", json!({"name": item["name"]})), owned(item)))
            .collect(),
        _ => json!({}),
    }
}
