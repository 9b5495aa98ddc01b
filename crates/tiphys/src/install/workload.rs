//! The controller's StatefulSet or Deployment, and the settings that its pods start with.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::anyhow;
use clap::{Args, FromArgMatches};
use serde_json::Value;
use tiphys_argocd::NamespacePatterns;
use tiphys_object::Manifest;
use tiphys_ownership::placement::Method;
use tiphys_reconcile::prune::PruneLimit;

use super::container::Container;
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
    pub container: Container,
    pub pod_labels: BTreeMap<String, String>,
    pub pod_annotations: BTreeMap<String, String>,
    /// The Helm chart that made it, such as `argo-cd-9.5.21`.
    pub chart: Option<String>,
    /// Whether it is that of Tiphys's own chart in the mode `sole`.
    pub is_ours: bool,
}

impl Workload {
    /// `None` for any other object.
    pub fn of(
        object: &Value,
        config_maps: &BTreeMap<String, BTreeMap<String, String>>,
    ) -> Option<Self> {
        let template = object.at(&["spec", "template"])?;
        let containers = template.list_at(&["spec", "containers"]);
        let is_controller = |it: &&Value| it.str_at(&["name"]).ends_with("application-controller");
        let container = containers
            .iter()
            .find(is_controller)
            .or(containers.first())?;
        let this = Self {
            kind: object.kind().to_owned(),
            name: object.name().to_owned(),
            replicas: object
                .i64_at(&["spec", "replicas"])
                .unwrap_or(1)
                .try_into()
                .ok()?,
            service_account: template["spec"]["serviceAccountName"]
                .as_str()
                .unwrap_or("default")
                .to_owned(),
            container: Container::of(container, config_maps),
            pod_labels: super::texts(&template["metadata"]["labels"]).collect(),
            pod_annotations: super::texts(&template["metadata"]["annotations"]).collect(),
            chart: object.label("helm.sh/chart").map(str::to_owned),
            is_ours: object.label(LABEL.0) == Some(OUR_NAME),
        };
        let is_wanted = match this.is_ours {
            true => {
                this.container.args.iter().any(|arg| arg == "controller")
                    && !this.known_flags(&this.env()).sharding.adopted_only
            }
            false => object.label(LABEL.0) == Some(LABEL.1) || object.name() == LABEL.1,
        };
        is_wanted.then_some(this)
    }

    /// Of several, the highest is at work. Tiphys stands aside for stock, and a switch of mode may
    /// have left a workload behind, scaled to nothing.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.replicas > 0, !self.is_ours, self.replicas)
    }

    pub fn env(&self) -> Env {
        Env::new(self.container.env.clone())
    }

    /// Its arguments, as `tiphys controller` would read them in its pods.
    pub fn flags(&self, env: &Env) -> anyhow::Result<Flags> {
        // The rest of clap's message is advice for a terminal.
        let gist = |error: clap::Error| error.to_string().lines().take(1).collect::<String>();
        parse(&mut parser(env), self.arguments().flatten())
            .map_err(|error| anyhow!("{}", gist(error).trim_start_matches("error: ")))
    }

    /// The same, without the flags that Tiphys would refuse: a newer stock may have more.
    pub fn known_flags(&self, env: &Env) -> Flags {
        let mut parser = parser(env);
        let mut flags = parse(&mut parser, []).expect("only usable variables become defaults");
        let mut kept = Vec::new();
        for flag in self.arguments() {
            if let Ok(more) = parse(&mut parser, kept.iter().copied().chain(flag)) {
                flags = more;
                kept.extend(flag);
            }
        }
        flags
    }

    /// Each flag with the words after it. One whose value only the pod knows is left out.
    fn arguments(&self) -> impl Iterator<Item = &[String]> {
        let args = &self.container.args;
        let is_program = |arg: &String| arg.ends_with(crate::STOCK_NAME) || arg == "controller";
        let first = args.iter().position(is_program).map_or(0, |at| at + 1);
        args[first..]
            .chunk_by(|_, next| !next.starts_with("--"))
            .filter(|flag| !flag.iter().any(|word| word.contains("$(")))
    }

    pub fn is_dynamic(&self) -> bool {
        let sharding = self.known_flags(&self.env()).sharding;
        sharding.dynamic_cluster_distribution_enabled
    }

    /// `None` if none is set, which means `legacy` to stock and `balanced` to Tiphys.
    pub fn method(&self) -> Option<Method> {
        self.known_flags(&self.env()).method()
    }

    /// The number of shards over which its pods divide the clusters.
    pub fn shard_count(&self) -> u32 {
        match self.is_dynamic() {
            true => self.replicas.max(1),
            false => self.env().replicas().max(1),
        }
    }

    pub fn prune_limit(&self) -> PruneLimit {
        self.known_flags(&self.env()).work.prune_limit
    }

    pub fn application_namespaces(&self) -> NamespacePatterns {
        NamespacePatterns::new(&self.known_flags(&self.env()).application_namespaces())
    }
}

fn parser(env: &Env) -> clap::Command {
    let command = clap::Command::new(crate::STOCK_NAME).no_binary_name(true);
    env.adapt(Flags::augment_args(command))
}

fn parse<'a>(
    parser: &mut clap::Command,
    args: impl IntoIterator<Item = &'a String>,
) -> Result<Flags, clap::Error> {
    Flags::from_arg_matches(&parser.try_get_matches_from_mut(args)?)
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
    fn flags_are_read_as_the_pod_would_read_them() {
        let env = json!([{"name": "ALGO", "value": "round-robin"}]);
        let dynamic = "--dynamic-cluster-distribution-enabled";
        for (args, expected) in [
            (
                json!(["--sharding-method=$(ALGO)"]),
                (Some(Method::RoundRobin), 1),
            ),
            (
                json!(["--newer", "1", "--sharding-method", "$(ALGO)"]),
                (Some(Method::RoundRobin), 1),
            ),
            (json!(["--sharding-method=$(FROM_A_SECRET)"]), (None, 1)),
            (json!([dynamic, "false"]), (None, 4)),
            (json!([format!("{dynamic}=false")]), (None, 1)),
        ] {
            check(json!({"env": env, "args": args}), expected);
        }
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
