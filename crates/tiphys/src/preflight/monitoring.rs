//! What scrapes the stock controller. Stock stops reporting the Applications that a canary adopts,
//! so they leave the user's alerts unless Tiphys' pods are scraped in the same way.

use std::collections::BTreeMap;

use anyhow::Context;
use serde::Deserialize;
use serde_json::{Value, json};
use tiphys_argocd::LabelSelector;
use tiphys_client::{Error, Resource};
use tiphys_object::Manifest;

use super::{Finding, Level};
use crate::install::{Workload, list, texts};
use crate::kubectl::Hub;

const SCRAPE: &str = "prometheus.io/scrape";

pub async fn check(hub: &Hub, workload: &Workload) -> anyhow::Result<Vec<Finding>> {
    let mut objects = Vec::new();
    let mut findings = Vec::new();
    for (version, kind, plural) in [
        ("v1", "Service", "services"),
        (
            "monitoring.coreos.com/v1",
            "ServiceMonitor",
            "servicemonitors",
        ),
        ("monitoring.coreos.com/v1", "PodMonitor", "podmonitors"),
    ] {
        let resource = Resource::namespaced(version, kind, plural);
        let read = |collection| list(&hub.connection, collection, Some);
        let is_forbidden = |error: &Error| error.code() == Some(403);
        // Monitors are often kept with Prometheus.
        let listed = match kind {
            "Service" => read(resource.within(&hub.namespace)).await,
            _ => match read(resource.everywhere()).await {
                Err(error) if is_forbidden(&error) => read(resource.within(&hub.namespace)).await,
                listed => listed,
            },
        };
        match listed {
            Ok(listed) => objects.extend(listed.into_iter().map(|mut object| {
                object["kind"] = kind.into();
                object
            })),
            Err(error) if error.code() == Some(404) => {}
            Err(error) if is_forbidden(&error) => {
                let message = format!(
                    "you may not list {kind}s. Before a canary, see to it that Tiphys' pods are scraped as stock's are"
                );
                findings.push(Finding::new(Level::Difference, "monitoring", message));
            }
            Err(error) => return Err(error).with_context(|| format!("cannot list {kind}s")),
        }
    }
    findings.extend(scrapers(&objects, workload, &hub.namespace));
    Ok(findings)
}

fn scrapers(objects: &[Value], workload: &Workload, namespace: &str) -> Vec<Finding> {
    let selects_pods = |service: &&Value| {
        let selector = &service["spec"]["selector"];
        selector.is_object() && selects(&json!({"matchLabels": selector}), &workload.pod_labels)
    };
    let of_kind = |kind| objects.iter().filter(move |it| it.kind() == kind);
    let services = Vec::from_iter(of_kind("Service").filter(selects_pods));
    let finding = |object: String, values: Value| {
        let message = format!(
            "it has stock's metrics scraped, and those leave out the Applications that a canary adopts. \
             To keep them in your alerts, give Tiphys' chart the values {values}"
        );
        Finding::new(Level::Difference, object, message)
    };
    let title = |it: &Value| format!("{} {}/{}", it.kind(), it.namespace(), it.name());

    let mut findings = Vec::new();
    for monitor in of_kind("ServiceMonitor").filter(|it| looks_in(it, namespace)) {
        let selector = &monitor["spec"]["selector"];
        for service in services.iter().filter(|it| selects(selector, &labels(it))) {
            let job = service.label(monitor.str_at(&["spec", "jobLabel"]));
            let values = monitor_values(monitor, job.unwrap_or(service.name()));
            findings.push(finding(title(monitor), json!({"serviceMonitor": values})));
        }
    }
    for monitor in of_kind("PodMonitor").filter(|it| looks_in(it, namespace)) {
        if selects(&monitor["spec"]["selector"], &workload.pod_labels) {
            let job = (workload
                .pod_labels
                .get(monitor.str_at(&["spec", "jobLabel"]))
                .cloned())
            .unwrap_or_else(|| format!("{}/{}", monitor.namespace(), monitor.name()));
            let values = monitor_values(monitor, &job);
            findings.push(finding(title(monitor), json!({"podMonitor": values})));
        }
    }
    let annotated = services
        .iter()
        .find(|it| it.annotation(SCRAPE) == Some("true"));
    let is_annotated = workload
        .pod_annotations
        .get(SCRAPE)
        .is_some_and(|it| it == "true");
    let annotated = (annotated.map(|it| title(it))).or(is_annotated.then(|| workload.to_string()));
    let values = json!({"podAnnotations": {SCRAPE: "true", "prometheus.io/port": "8082"}});
    findings.extend(annotated.map(|object| finding(object, values)));
    findings
}

/// A monitor that the same Prometheus selects, and whose series have the same `job`.
fn monitor_values(monitor: &Value, job: &str) -> Value {
    let mut labels = labels(monitor);
    labels.retain(|key, _| !key.starts_with("app.kubernetes.io/") && key != "helm.sh/chart");
    json!({"enabled": true, "namespace": monitor.namespace(), "labels": labels, "job": job})
}

fn looks_in(monitor: &Value, namespace: &str) -> bool {
    let selector = &monitor["spec"]["namespaceSelector"];
    match selector.list_at(&["matchNames"]) {
        _ if selector["any"] == true => true,
        [] => monitor.namespace() == namespace,
        names => names.iter().any(|name| name == namespace),
    }
}

fn labels(object: &Value) -> BTreeMap<String, String> {
    texts(&object["metadata"]["labels"]).collect()
}

fn selects(selector: &Value, labels: &BTreeMap<String, String>) -> bool {
    LabelSelector::deserialize(selector).is_ok_and(|it| it.matches(labels))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(object: Value, expected: Option<&str>) {
        let service = json!({
            "kind": "Service", "metadata": {"name": "metrics", "labels": {"role": "metrics"}},
            "spec": {"selector": {"app": "controller"}},
        });
        let workload = Workload {
            pod_labels: [("app".into(), "controller".into())].into(),
            ..Workload::default()
        };
        let findings = scrapers(&[service, object], &workload, "argocd");
        let values = findings
            .iter()
            .filter_map(|it| it.message.split("the values ").nth(1));
        assert_eq!(Vec::from_iter(values), Vec::from_iter(expected));
    }

    #[test]
    fn whatever_scrapes_stock_is_named_with_the_values_that_match_it() {
        let monitor = |kind, namespace, selector: Value, namespaces: Value| {
            let labels = json!({"release": "prom", "app.kubernetes.io/name": "theirs"});
            json!({
                "kind": kind, "metadata": {"name": "m", "namespace": namespace, "labels": labels},
                "spec": {"selector": {"matchLabels": selector}, "namespaceSelector": namespaces},
            })
        };
        let role = || json!({"role": "metrics"});
        check(
            monitor(
                "ServiceMonitor",
                "prom",
                role(),
                json!({"matchNames": ["argocd"]}),
            ),
            Some(
                r#"{"serviceMonitor":{"enabled":true,"job":"metrics","labels":{"release":"prom"},"namespace":"prom"}}"#,
            ),
        );
        check(monitor("ServiceMonitor", "prom", role(), json!({})), None);
        check(
            monitor("ServiceMonitor", "argocd", json!({"role": "ui"}), json!({})),
            None,
        );
        check(
            monitor(
                "PodMonitor",
                "argocd",
                json!({"app": "controller"}),
                json!({}),
            ),
            Some(
                r#"{"podMonitor":{"enabled":true,"job":"argocd/m","labels":{"release":"prom"},"namespace":"argocd"}}"#,
            ),
        );
        check(
            json!({
                "kind": "Service", "metadata": {"annotations": {SCRAPE: "true"}},
                "spec": {"selector": {"app": "controller"}},
            }),
            Some(
                r#"{"podAnnotations":{"prometheus.io/port":"8082","prometheus.io/scrape":"true"}}"#,
            ),
        );
    }
}
