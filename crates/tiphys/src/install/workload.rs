//! The controller's StatefulSet or Deployment, and the settings that its pods start with.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::anyhow;
use clap::{Args, FromArgMatches};
use serde_json::Value;
use tiphys_argocd::{NamespacePatterns, go};
use tiphys_object::Manifest;
use tiphys_ownership::placement::Method;

use crate::controller::{Env, Flags};

/// Stock's manifests and chart both label the workload so, whatever they name it.
pub const LABEL: (&str, &str) = ("app.kubernetes.io/name", "argocd-application-controller");

/// That of Tiphys's own chart.
pub const OUR_NAME: &str = "tiphys";

#[derive(Clone, Debug, Default)]
pub struct Workload {
    pub kind: String,
    pub name: String,
    pub replicas: u32,
    pub service_account: String,
    /// The container's `command` and `args`.
    pub args: Vec<String>,
    /// Without the variables that come from Secrets or from the pod's own fields.
    pub env: BTreeMap<String, String>,
    /// What comes from Secrets and may be a setting.
    pub hidden: Vec<String>,
    /// Whether it is that of Tiphys's own chart in the mode `sole`.
    pub is_ours: bool,
}

impl Workload {
    /// `None` for any other object.
    pub fn of(
        object: &Value,
        config_maps: &BTreeMap<String, BTreeMap<String, String>>,
    ) -> Option<Self> {
        let pod = object.at(&["spec", "template", "spec"])?;
        let containers = pod.list_at(&["containers"]);
        let is_controller = |it: &&Value| it.str_at(&["name"]).ends_with("application-controller");
        let container = containers
            .iter()
            .find(is_controller)
            .or(containers.first())?;
        let has_arg = |wanted: &str| container.list_at(&["args"]).iter().any(|arg| arg == wanted);
        let is_ours = object.label(LABEL.0) == Some(OUR_NAME)
            && has_arg("controller")
            && !has_arg("--adopted-only");
        if !is_ours && object.label(LABEL.0) != Some(LABEL.1) && object.name() != LABEL.1 {
            return None;
        }

        let imported = container.list_at(&["envFrom"]).iter().flat_map(|source| {
            let data = config_maps.get(source.str_at(&["configMapRef", "name"]));
            let prefixed = |(key, value): (&String, &String)| {
                (
                    format!("{}{key}", source.str_at(&["prefix"])),
                    value.clone(),
                )
            };
            data.into_iter().flatten().map(prefixed)
        });
        let listed = container.list_at(&["env"]).iter().filter_map(|variable| {
            let from = |field| variable.str_at(&["valueFrom", "configMapKeyRef", field]);
            let referenced = || config_maps.get(from("name"))?.get(from("key")).cloned();
            let value = super::text(&variable["value"]).or_else(referenced)?;
            Some((variable.str_at(&["name"]).to_owned(), value))
        });
        let args = ["command", "args"]
            .into_iter()
            .flat_map(|list| container.list_at(&[list]));
        Some(Self {
            kind: object.kind().to_owned(),
            name: object.name().to_owned(),
            replicas: object
                .i64_at(&["spec", "replicas"])
                .unwrap_or(1)
                .try_into()
                .ok()?,
            service_account: pod["serviceAccountName"]
                .as_str()
                .unwrap_or("default")
                .to_owned(),
            args: args.filter_map(super::text).collect(),
            env: imported.chain(listed).collect(),
            hidden: hidden_settings(container).collect(),
            is_ours,
        })
    }

    /// Of several, the highest is at work. Tiphys stands aside for stock, and a switch of mode may
    /// have left a workload behind, scaled to nothing.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.replicas > 0, !self.is_ours, self.replicas)
    }

    /// Its arguments, as `tiphys controller` would read them in its pods.
    pub fn flags(&self, env: &Env) -> anyhow::Result<Flags> {
        let expand = |arg: &String| {
            let fill = |arg: String, (name, value): (_, &String)| {
                arg.replace(&format!("$({name})"), value)
            };
            self.env.iter().fold(arg.clone(), fill)
        };
        let is_program = |arg: &String| arg.ends_with(crate::STOCK_NAME) || arg == "controller";
        let first = self.args.iter().position(is_program).map_or(0, |at| at + 1);
        let args = self.args.iter().skip(first).map(expand);
        let command = env.adapt(Flags::augment_args(
            clap::Command::new(crate::STOCK_NAME).no_binary_name(true),
        ));
        let parsed = command
            .try_get_matches_from(args)
            .and_then(|it| Flags::from_arg_matches(&it));
        // The rest of clap's message is advice for a terminal.
        let gist = |error: clap::Error| error.to_string().lines().take(1).collect::<String>();
        parsed.map_err(|error| anyhow!("{}", gist(error).trim_start_matches("error: ")))
    }

    /// The flag's last value, or else the variable's.
    fn setting(&self, flag: &str, variable: &str) -> Option<&str> {
        let given = self.args.iter().enumerate().rev().find_map(|(index, arg)| {
            match arg.strip_prefix(flag)? {
                "" => {
                    let next = self
                        .args
                        .get(index + 1)
                        .filter(|next| !next.starts_with('-'));
                    Some(next.map_or("true", String::as_str))
                }
                rest => rest.strip_prefix('='),
            }
        });
        given
            .or(self.env.get(variable).map(String::as_str))
            .filter(|value| !value.is_empty())
    }

    pub fn is_dynamic(&self) -> bool {
        let flag = "--dynamic-cluster-distribution-enabled";
        let value = self.setting(flag, "ARGOCD_ENABLE_DYNAMIC_CLUSTER_DISTRIBUTION");
        value.and_then(go::parse_bool) == Some(true)
    }

    /// `None` if none is set, which means `legacy` to stock and `balanced` to Tiphys.
    pub fn method(&self) -> Option<Method> {
        let name = self.setting("--sharding-method", "ARGOCD_CONTROLLER_SHARDING_ALGORITHM")?;
        Some(name.parse().unwrap_or(Method::Legacy))
    }

    /// The number of shards over which its pods divide the clusters.
    pub fn shard_count(&self) -> u32 {
        let configured = || self.env.get("ARGOCD_CONTROLLER_REPLICAS")?.parse().ok();
        let count = if self.is_dynamic() {
            Some(self.replicas)
        } else {
            configured()
        };
        count.unwrap_or(1).max(1)
    }

    pub fn application_namespaces(&self) -> NamespacePatterns {
        let list = self.setting("--application-namespaces", "ARGOCD_APPLICATION_NAMESPACES");
        let patterns = list.into_iter().flat_map(|list| list.split(','));
        NamespacePatterns::new(&patterns.map(|it| it.trim().to_owned()).collect::<Vec<_>>())
    }
}

fn hidden_settings(container: &Value) -> impl Iterator<Item = String> {
    let imports = container.list_at(&["envFrom"]).iter();
    let imports =
        imports.filter_map(|it| Some(format!("the Secret {}", it["secretRef"]["name"].as_str()?)));
    let variables = container.list_at(&["env"]).iter();
    let names = variables
        .filter(|it| it["valueFrom"]["secretKeyRef"].is_object())
        .map(|it| it.str_at(&["name"]));
    let settings =
        names.filter(|name| name.starts_with("ARGOCD_") && !name.ends_with("_OTLP_HEADERS"));
    imports.chain(settings.map(|name| format!("the secret value of {name}")))
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[track_caller]
    fn check(container: Value, expected: (Option<Method>, u32)) {
        let params = [
            ("algorithm".into(), "round-robin".into()),
            ("REPLICAS".into(), "7".into()),
        ];
        let object = json!({
            "metadata": {"name": LABEL.1},
            "spec": {"replicas": 4, "template": {"spec": {"containers": [container]}}},
        });
        let workload = Workload::of(&object, &[("params".into(), params.into())].into()).unwrap();
        assert_eq!((workload.method(), workload.shard_count()), expected);
    }

    fn workload(name: &str, replicas: u32, container: Value) -> Option<Workload> {
        let object = json!({
            "metadata": {"labels": {LABEL.0: name}},
            "spec": {"replicas": replicas, "template": {"spec": {"containers": [container]}}},
        });
        Workload::of(&object, &BTreeMap::new())
    }

    #[test]
    fn our_chart_counts_once_it_is_the_sole_controller() {
        let ours = |args: &[&str]| workload(OUR_NAME, 2, json!({"args": args}));
        assert!(
            ours(&["shadow"])
                .or(ours(&["controller", "--adopted-only"]))
                .is_none()
        );
        let sole = ours(&["controller"]).unwrap();
        let outranks =
            |replicas| workload(LABEL.1, replicas, json!({})).unwrap().rank() > sole.rank();
        assert_eq!([outranks(1), outranks(0)], [true, false]);
    }

    #[test]
    fn settings_from_secrets_are_named_but_credentials_are_not() {
        let secret = |name| json!({"name": name, "valueFrom": {"secretKeyRef": {}}});
        let container = json!({
            "env": [secret("REDIS_PASSWORD"), secret("ARGOCD_HYDRATOR_ENABLED")],
            "envFrom": [{"secretRef": {"name": "more"}}],
        });
        assert_eq!(
            workload(LABEL.1, 1, container).unwrap().hidden,
            [
                "the Secret more",
                "the secret value of ARGOCD_HYDRATOR_ENABLED"
            ]
        );
    }

    #[test]
    fn settings_come_from_flags_variables_and_config_maps() {
        let from = json!({"configMapKeyRef": {"name": "params", "key": "algorithm"}});
        let env = json!([{"name": "ARGOCD_CONTROLLER_SHARDING_ALGORITHM", "valueFrom": from}]);
        check(json!({}), (None, 1));
        check(json!({"env": env}), (Some(Method::RoundRobin), 1));
        check(
            json!({"env": env, "args": ["--sharding-method", "odd"]}),
            (Some(Method::Legacy), 1),
        );
        check(
            json!({"args": ["--dynamic-cluster-distribution-enabled"]}),
            (None, 4),
        );
        let import = json!({"prefix": "ARGOCD_CONTROLLER_", "configMapRef": {"name": "params"}});
        check(json!({"envFrom": [import]}), (None, 7));
    }
}
