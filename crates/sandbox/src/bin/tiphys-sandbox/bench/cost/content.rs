//! What the Applications have in Git.

use std::fmt::{self, Write};

#[derive(Debug, Clone, Copy)]
pub enum Content {
    /// A Deployment of 2 Pods, a Service, a ConfigMap, a Secret and a ServiceAccount.
    Service,
    /// Helm charts and Kustomizations by turns, of 4 to 40 such services.
    Realistic,
    /// No other kind is watched, which spares the API servers.
    ConfigMaps {
        count: usize,
        waves: usize,
        /// Of each but the first.
        kilobytes: usize,
    },
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Service => f.write_str("5 objects each"),
            Self::Realistic => f.write_str("Helm and Kustomize, 20 to 200 objects each"),
            Self::ConfigMaps {
                count,
                waves,
                kilobytes,
            } => {
                let plural = if count == 1 { "" } else { "s" };
                write!(f, "{count} ConfigMap{plural} each")?;
                if kilobytes > 0 {
                    write!(f, " of {kilobytes} kB")?;
                }
                if waves > 1 {
                    write!(f, " in {waves} waves")?;
                }
                Ok(())
            }
        }
    }
}

impl Content {
    pub fn waves(self) -> usize {
        match self {
            Self::ConfigMaps { waves, .. } => waves,
            Self::Service | Self::Realistic => 1,
        }
    }

    /// The files of an Application's folder. Only the ConfigMap of its own name shows the `release`.
    pub fn files(self, index: usize, name: &str, release: u32) -> Vec<(&'static str, String)> {
        match self {
            Self::Service => vec![("all.yaml", manifests(name, release))],
            Self::Realistic => {
                let more = [3, 3, 5, 5, 9, 9, 19, 19, 39, 39][index % 10];
                match index % 2 {
                    0 => chart(name, release, more),
                    _ => kustomization(name, release, more),
                }
            }
            Self::ConfigMaps {
                count,
                waves,
                kilobytes,
            } => {
                let mut all = config_map(name, release);
                for number in 1..count {
                    let (wave, text) = (number * waves / count, text(number, kilobytes));
                    let _ = write!(
                        all,
                        "
---
apiVersion: v1
kind: ConfigMap
metadata: {{name: {name}-{number}, annotations: {{argocd.argoproj.io/sync-wave: '{wave}'}}}}
data: {{text: '{text}'}}"
                    );
                }
                // The repo-server refuses a plain directory of over 10 MB.
                let tool =
                    (kilobytes > 0).then(|| ("kustomization.yaml", "resources: [all.yaml]".into()));
                [("all.yaml", all)].into_iter().chain(tool).collect()
            }
        }
    }
}

fn chart(name: &str, release: u32, more: usize) -> Vec<(&'static str, String)> {
    let template = format!(
        "{{{{- range $number := until (int .Values.more) }}}}\n---\n{}{{{{- end }}}}\n",
        manifests("NAME", 0)
            .replace("NAME", &format!("\"{name}-{{{{ $number }}}}\""))
            .replace("invalid/\"", "invalid/")
            .replace("\":1.0", ":1.0")
    );
    vec![
        (
            "Chart.yaml",
            format!("{{apiVersion: v2, name: {name}, version: 1.0.0}}"),
        ),
        ("values.yaml", format!("more: {more}")),
        ("templates/first.yaml", manifests(name, release)),
        ("templates/more.yaml", template),
    ]
}

fn kustomization(name: &str, release: u32, more: usize) -> Vec<(&'static str, String)> {
    let services = (0..more).map(|number| manifests(&format!("{name}-{number}"), 0));
    let resources = "resources: [first.yaml, more.yaml]";
    vec![
        (
            "kustomization.yaml",
            format!("{resources}\nlabels: [{{pairs: {{team: {name}}}}}]"),
        ),
        ("first.yaml", manifests(name, release)),
        ("more.yaml", Vec::from_iter(services).join("---\n")),
    ]
}

/// Like the dashboards that large ConfigMaps usually hold: the same keys, with values that vary.
fn text(seed: usize, kilobytes: usize) -> String {
    let (mut random, mut text) = (fastrand::Rng::with_seed(seed as u64), String::new());
    while text.len() < kilobytes * 1_000 {
        let [id, x, y, metric, job] = [100_000, 24, 200, 500, 50].map(|it| random.u32(..it));
        let _ = write!(
            text,
            r#"{{"id":{id},"type":"timeseries","gridPos":{{"x":{x},"y":{y}}},"targets":[{{"expr":"sum(rate(metric_{metric}_total{{job=service-{job}}}[5m]))"}}]}},"#
        );
    }
    text
}

fn config_map(name: &str, release: u32) -> String {
    format!(
        "\
apiVersion: v1
kind: ConfigMap
metadata: {{name: {name}}}
data: {{RELEASE: '{release}', LOG_LEVEL: info}}"
    )
}

fn manifests(name: &str, release: u32) -> String {
    let config_map = config_map(name, release);
    format!(
        "\
apiVersion: apps/v1
kind: Deployment
metadata: {{name: {name}, labels: {{app: {name}}}}}
spec:
  replicas: 2
  selector: {{matchLabels: {{app: {name}}}}}
  template:
    metadata: {{labels: {{app: {name}}}}}
    spec:
      serviceAccountName: {name}
      containers:
        - name: main
          image: example.invalid/{name}:1.0
          ports: [{{containerPort: 8080}}]
          envFrom: [{{configMapRef: {{name: {name}}}}}, {{secretRef: {{name: {name}}}}}]
          resources: {{requests: {{cpu: 100m, memory: 128Mi}}}}
          readinessProbe: {{httpGet: {{path: /healthz, port: 8080}}}}
---
apiVersion: v1
kind: Service
metadata: {{name: {name}}}
spec: {{selector: {{app: {name}}}, ports: [{{port: 80, targetPort: 8080}}]}}
---
{config_map}
---
apiVersion: v1
kind: Secret
metadata: {{name: {name}}}
data: {{PASSWORD: bm90LWEtc2VjcmV0}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{name: {name}}}
"
    )
}
