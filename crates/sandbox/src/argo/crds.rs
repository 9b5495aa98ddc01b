//! The Application, AppProject and ApplicationSet CRDs.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::api::{Api, parse_yaml};

/// Installs the CRDs, unless they are there.
pub(super) fn install(api: &Api) -> Result<()> {
    // This one goes in last, so it stands for all.
    let last = api.get("/apis/argoproj.io/v1alpha1/namespaces/default/applicationsets")?;
    if last.is_success() {
        return Ok(());
    }
    apply(api, &crds(None)?)
}

pub(super) fn apply(api: &Api, crds: &[Value]) -> Result<()> {
    let installed = api.objects("apiextensions.k8s.io/v1", "CustomResourceDefinition", "");
    for crd in crds {
        api.apply(crd)?;
        installed.wait(
            crd["metadata"]["name"].as_str().unwrap_or_default(),
            "established",
            |crd| {
                let mut conditions = crd["status"]["conditions"].as_array().into_iter().flatten();
                conditions.any(|condition| {
                    condition["type"] == "Established" && condition["status"] == "True"
                })
            },
        )?;
    }
    Ok(())
}

/// Those in the folder that `TIPHYS_SANDBOX_CRDS` names, which is meant for Argo CD's real ones,
/// and small ones without a schema for the rest. A later `release`, such as `3.6`, is looked for in
/// the folder whose name ends in `-3.6`.
pub fn crds(release: Option<&str>) -> Result<Vec<Value>> {
    let mut folder = std::env::var_os("TIPHYS_SANDBOX_CRDS").unwrap_or_default();
    if let Some(release) = release {
        folder.push(format!("-{release}"));
    }
    let real = match folder.is_empty() || (release.is_some() && !Path::new(&folder).exists()) {
        true => Vec::new(),
        false => read_folder(folder.as_ref())
            .with_context(|| format!("cannot read TIPHYS_SANDBOX_CRDS ({})", folder.display()))?,
    };
    let best = |small: Value| {
        let real = real
            .iter()
            .find(|crd| crd["metadata"]["name"] == small["metadata"]["name"]);
        real.cloned().unwrap_or(small)
    };
    Ok([
        application(),
        small("AppProject", "appproj"),
        application_set(),
    ]
    .map(best)
    .into())
}

fn read_folder(folder: &Path) -> Result<Vec<Value>> {
    let mut crds = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path
            .extension()
            .is_some_and(|extension| extension == "yaml")
        {
            crds.extend(parse_yaml(&fs::read_to_string(path)?)?);
        }
    }
    Ok(crds)
}

fn application() -> Value {
    let mut crd = small("Application", "app");
    crd["spec"]["versions"][0]["additionalPrinterColumns"] = json!([
        {"name": "Sync", "type": "string", "jsonPath": ".status.sync.status"},
        {"name": "Health", "type": "string", "jsonPath": ".status.health.status"},
    ]);
    crd
}

fn application_set() -> Value {
    let mut crd = small("ApplicationSet", "appset");
    crd["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    crd
}

fn small(kind: &str, short_name: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.argoproj.io")},
        "spec": {
            "group": "argoproj.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural, "shortNames": [short_name]},
            "versions": [{
                "name": "v1alpha1",
                "served": true,
                "storage": true,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
            }],
        },
    })
}
