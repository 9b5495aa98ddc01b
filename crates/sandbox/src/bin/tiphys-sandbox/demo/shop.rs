//! What the demo deploys: the services of a small shop, as plain YAML, Kustomize and Helm.

use anyhow::Result;
use tiphys_sandbox::GitRepo;

pub const SERVICES: [(&str, Tool); 6] = [
    ("web", Tool::Plain),
    ("search", Tool::Plain),
    ("cart", Tool::Kustomize),
    ("mail", Tool::Kustomize),
    ("orders", Tool::Helm),
    ("payments", Tool::Helm),
];

#[derive(Debug, Clone, Copy)]
pub enum Tool {
    Plain,
    Kustomize,
    Helm,
}

const MANIFESTS: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata: {name: NAME}
spec:
  selector:
    matchLabels: {app: NAME}
  template:
    metadata:
      labels: {app: NAME}
    spec:
      containers:
        - name: NAME
          image: \"example.invalid/NAME:VERSION\"
---
apiVersion: v1
kind: Service
metadata: {name: NAME}
spec:
  selector: {app: NAME}
  ports: [{port: 80}]
";

pub fn image(service: &str, version: &str) -> String {
    format!("example.invalid/{service}:{version}")
}

/// Commits every service at `version`, each in the way of its tool, and returns the commit.
pub fn release(repo: &GitRepo, version: &str) -> Result<String> {
    for (name, tool) in SERVICES {
        let write = |file: &str, content: String| repo.write(format!("{name}/{file}"), content);
        let manifests = |version| MANIFESTS.replace("NAME", name).replace("VERSION", version);
        match tool {
            Tool::Plain => write("manifests.yaml", manifests(version))?,
            Tool::Kustomize => {
                let images = format!("[{{name: example.invalid/{name}, newTag: '{version}'}}]");
                write(
                    "kustomization.yaml",
                    format!("resources: [base.yaml]\nimages: {images}\n"),
                )?;
                write("base.yaml", manifests("latest"))?;
            }
            Tool::Helm => {
                write(
                    "Chart.yaml",
                    format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n"),
                )?;
                write("values.yaml", format!("tag: '{version}'\n"))?;
                write("templates/manifests.yaml", manifests("{{ .Values.tag }}"))?;
            }
        }
    }
    repo.commit_all()
}
