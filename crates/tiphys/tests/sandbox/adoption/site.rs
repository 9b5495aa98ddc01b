//! Runs the pods of a workload by hand: with the ServiceAccount's token, and the arguments and
//! environment that a kubelet would give them.

use std::collections::BTreeSet;

use tiphys_argocd::SecretObject;
use tiphys_object::Manifest;
use tiphys_sandbox::*;

use crate::support::{config_map, tiphys};

/// An install with an Application on each of two clusters, and nothing that serves them.
pub struct Site {
    pub argo: Argo,
    repo: GitRepo,
}

impl Site {
    pub fn new() -> Result<Self> {
        let argo = Argo::start()?;
        let repo = GitRepo::new(argo.sandbox())?;
        repo.commit([("app/a.yaml", config_map("a", "0"))])?;
        for name in ["east", "west"] {
            let cluster = argo.add_cluster(name, argo.hub(), &[name])?;
            argo.application(name, &repo, "app", &cluster.server, name)
                .automated()
                .create()?;
        }
        let (redis, repo_server) = (argo.redis()?, argo.repo_server()?);
        argo.api().apply(&json!({
            "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cmd-params-cm", "namespace": "argocd"},
            "data": {"redis.server": redis.address().to_string(), "repo.server": repo_server.address().to_string()},
        }))?;
        argo.api().apply(&json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "argocd-redis", "namespace": "argocd"},
            "stringData": {"auth": redis.password()},
        }))?;
        Ok(Self { argo, repo })
    }

    /// Applies the objects, and starts `count` pods of the workload among them.
    pub fn start(&self, objects: &[Value], count: usize) -> Result<Vec<Controller>> {
        objects
            .iter()
            .try_for_each(|object| self.argo.api().apply(object).map(drop))?;
        let workload = objects
            .iter()
            .find(|it| it.group() == "apps")
            .context("no workload")?;
        self.run_pods(workload, count)
    }

    pub fn run_pods(&self, workload: &Value, count: usize) -> Result<Vec<Controller>> {
        let pod = &workload["spec"]["template"]["spec"];
        let container = &pod["containers"][0];
        let token = self
            .argo
            .hub()
            .service_account_token("argocd", pod.str_at(&["serviceAccountName"]))?;
        // The sandbox's own addresses are taken away, so that the rendered ones have to work.
        let mut replica = (self.argo.controller(&tiphys()).token(&token))
            .env("REDIS_SERVER", self.argo.nowhere())
            .env("REDIS_PASSWORD", "")
            .env(
                "ARGOCD_APPLICATION_CONTROLLER_REPO_SERVER",
                self.argo.nowhere(),
            );
        for variable in container.list_at(&["env"]) {
            if let Some(value) = self.value_of(variable)? {
                replica = replica.env(variable.str_at(&["name"]), value);
            }
        }
        let args = Vec::from_iter(
            container
                .list_at(&["args"])
                .iter()
                .filter_map(Value::as_str),
        );
        let (subcommand, flags) = match &args[..] {
            ["/usr/local/bin/tiphys", subcommand, flags @ ..] => (*subcommand, flags),
            ["/usr/local/bin/argocd-application-controller", flags @ ..] => ("controller", flags),
            _ => bail!("the image has no such program: {args:?}"),
        };
        let flags = flags
            .iter()
            .copied()
            .filter(|flag| !flag.starts_with("--metrics-port"));
        let replica = replica.subcommand(subcommand).args(flags);
        let host = |ordinal| match workload.kind() {
            "StatefulSet" => format!("{}-{ordinal}", workload.name()),
            _ => format!("{}-7c9d-x{ordinal}z", workload.name()),
        };
        (0..count)
            .map(|ordinal| replica.clone().host_name(&host(ordinal)).start())
            .collect()
    }

    pub fn value_of(&self, variable: &Value) -> Result<Option<String>> {
        if let Some(from) = variable.at(&["valueFrom", "configMapKeyRef"]) {
            let config_map = self
                .argo
                .config_maps()
                .find(from.str_at(&["name"]))?
                .unwrap_or_default();
            return Ok(config_map["data"][from.str_at(&["key"])]
                .as_str()
                .map(str::to_owned));
        }
        if let Some(from) = variable.at(&["valueFrom", "secretKeyRef"]) {
            let secret = self
                .argo
                .secrets()
                .find(from.str_at(&["name"]))?
                .unwrap_or(json!({}));
            let secret: SecretObject = serde_json::from_value(secret)?;
            return Ok(secret
                .data
                .get(from.str_at(&["key"]))
                .map(|it| it.expose().clone()));
        }
        Ok(variable["value"].as_str().map(str::to_owned))
    }

    /// Commits `label`, and waits until both clusters hold it.
    pub fn deploy(&self, label: &str) -> Result<()> {
        self.repo.commit([("app/a.yaml", config_map("a", label))])?;
        for name in ["east", "west"] {
            self.argo.refresh(name)?;
            let config_maps = self.argo.api().objects("v1", "ConfigMap", name);
            config_maps.wait("a", "the commit is deployed", |it| {
                it["data"]["value"] == label
            })?;
            self.argo.wait_synced(name)?;
        }
        Ok(())
    }

    /// Two pods must share the clusters and deploy a commit, without a warning.
    pub fn check_serves(&self, objects: &[Value], label: &str) -> Result<()> {
        let replicas = self.start(objects, 2)?;
        wait_until("each replica owns a cluster", || {
            let records = self
                .argo
                .leases()
                .list_where("labelSelector=tiphys/lease%3Ddestination")?;
            let owner = |lease: &Value| {
                let record: Value =
                    serde_json::from_str(lease.annotation("tiphys/record")?).ok()?;
                Some(record["slices"][0]["owner"]["host"].as_str()?.to_owned())
            };
            let owners = BTreeSet::from_iter(records.iter().filter_map(owner));
            Ok(replicas
                .iter()
                .all(|replica| owners.contains(replica.host_name())))
        })?;
        self.argo
            .redis()?
            .command::<()>(&["DEL", "app|resources-tree|east|1.8.3.gz"])?;
        self.deploy(label)?;
        assert!(self.argo.redis()?.tree("east")?.is_some());
        for replica in &replicas {
            let mut complaints = replica.complaints();
            // The official chart always sets this in dynamic mode.
            complaints.retain(|it| !it.contains("ARGOCD_CONTROLLER_HEARTBEAT_TIME is ignored"));
            assert_eq!(complaints, [""; 0], "{label}");
        }
        replicas
            .iter()
            .try_for_each(|replica| replica.stop().map(drop))
    }
}
