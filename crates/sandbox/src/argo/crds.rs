//! The Application, AppProject and ApplicationSet CRDs.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::api::{Api, parse_yaml};

/// Installs the CRDs that are missing: those in the folder that `TIPHYS_SANDBOX_CRDS` names, which
/// is meant for Argo CD's real ones, and small ones without a schema for the rest.
pub(super) fn install(api: &Api) -> Result<()> {
    let installed = api.objects("apiextensions.k8s.io/v1", "CustomResourceDefinition", "");
    // This one goes in last, so it stands for all.
    if api
        .get("/apis/argoproj.io/v1alpha1/namespaces/default/applicationsets")?
        .is_success()
    {
        return Ok(());
    }
    let real = match std::env::var_os("TIPHYS_SANDBOX_CRDS").filter(|folder| !folder.is_empty()) {
        Some(folder) => read_folder(folder.as_ref())
            .with_context(|| format!("cannot read TIPHYS_SANDBOX_CRDS ({})", folder.display()))?,
        None => Vec::new(),
    };
    for small in [
        application(),
        small("AppProject", "appproj"),
        small("ApplicationSet", "appset"),
    ] {
        let name = &small["metadata"]["name"];
        api.apply(
            real.iter()
                .find(|crd| crd["metadata"]["name"] == *name)
                .unwrap_or(&small),
        )?;
        installed.wait(name.as_str().unwrap_or_default(), "established", |crd| {
            let mut conditions = crd["status"]["conditions"].as_array().into_iter().flatten();
            conditions.any(|condition| {
                condition["type"] == "Established" && condition["status"] == "True"
            })
        })?;
    }
    Ok(())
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
