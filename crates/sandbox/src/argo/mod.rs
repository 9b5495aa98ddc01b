//! One install of Argo CD: its namespace, its settings and the clusters that it knows.

mod application;
mod commit_server;
mod crds;
mod followers;
mod services;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use base64::prelude::*;
use parking_lot::Mutex;
use serde_json::{Value, json};

pub use self::application::ApplicationBuilder;
pub(crate) use self::application::REFRESH;
pub use self::commit_server::CommitServer;
pub use self::crds::crds;
pub(crate) use self::services::component;
pub use self::services::{RepoServer, Server};
use crate::api::{Api, Objects};
use crate::cluster::Cluster;
use crate::controller::{ControllerBuilder, Implementation};
use crate::credentials::random_token;
use crate::lazy::Lazy;
use crate::link::Link;
use crate::port::Port;
use crate::process::Output;
use crate::redis::Redis;
use crate::sandbox::Sandbox;

/// How Applications name the cluster that Argo CD itself is in.
pub const IN_CLUSTER: &str = "https://kubernetes.default.svc";

/// Everything of Argo CD but the controller. Clones share it.
///
/// A hub can hold many installs. Each has its own namespace, Redis and repo-server.
#[derive(Clone)]
pub struct Argo(Arc<Inner>);

struct Inner {
    server: Lazy<Server>,
    repo_server: Lazy<RepoServer>,
    redis: Lazy<Redis>,
    /// Those of the registered clusters, which stay open as long as the install.
    links: Mutex<Vec<Link>>,
    nowhere: Port,
    namespace: String,
    kubeconfig: PathBuf,
    hub: Cluster,
}

/// A cluster as one Secret of Argo CD describes it.
#[derive(Clone)]
pub struct Destination {
    /// Of both the cluster and its Secret.
    pub name: String,
    pub server: String,
    pub link: Link,
}

impl Argo {
    /// An install named `argocd`, with a sandbox and a hub of its own.
    pub fn start() -> Result<Self> {
        Self::install(&Cluster::start(&Sandbox::new()?)?, "argocd")
    }

    /// An install in a new namespace of [`Cluster::shared`], whose name starts with `name`.
    pub fn on_shared_hub(name: &str) -> Result<Self> {
        let hub = Cluster::shared()?;
        Self::install(&hub, &hub.sandbox().unique(name))
    }

    /// As [`Self::on_shared_hub`], on a second hub, whose CRDs are those of Argo CD 3.6.
    pub fn on_newer_hub(name: &str) -> Result<Self> {
        static HUB: Lazy<Cluster> = Lazy::new();
        let hub = HUB.get_or_start(|| {
            let hub = Cluster::start(Cluster::shared()?.sandbox())?;
            crds::apply(hub.api(), &crds(Some("3.6"))?)?;
            Ok(hub)
        })?;
        Self::install(hub, &hub.sandbox().unique(name))
    }

    /// Creates the CRDs, the namespace, the settings and a `default` project that allows anything.
    pub fn install(hub: &Cluster, namespace: &str) -> Result<Self> {
        let api = hub.api();
        crds::install(api)?;
        api.create_namespace(namespace)?;
        let labels = json!({"app.kubernetes.io/part-of": "argocd"});
        let metadata = |name| json!({"name": name, "namespace": namespace, "labels": labels});
        for name in [
            "argocd-cm",
            "argocd-rbac-cm",
            "argocd-tls-certs-cm",
            "argocd-ssh-known-hosts-cm",
            "argocd-gpg-keys-cm",
        ] {
            api.apply(
                &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata(name)}),
            )?;
        }
        api.apply(&json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": metadata("argocd-secret"),
            "stringData": {"server.secretkey": random_token()?},
        }))?;
        api.apply(&json!({
            "apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": metadata("default"),
            "spec": {
                "sourceRepos": ["*"],
                "destinations": [{"server": "*", "namespace": "*"}],
                "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
            },
        }))?;
        Ok(Self(Arc::new(Inner {
            server: Lazy::new(),
            repo_server: Lazy::new(),
            redis: Lazy::new(),
            links: Mutex::default(),
            nowhere: Port::reserve()?,
            namespace: namespace.to_owned(),
            kubeconfig: hub.write_kubeconfig(&hub.url(), hub.token(), namespace)?,
            hub: hub.clone(),
        })))
    }

    pub fn sandbox(&self) -> &Sandbox {
        self.0.hub.sandbox()
    }

    pub fn hub(&self) -> &Cluster {
        &self.0.hub
    }

    /// The hub's API.
    pub fn api(&self) -> &Api {
        self.0.hub.api()
    }

    pub fn namespace(&self) -> &str {
        &self.0.namespace
    }

    /// An administrator's kubeconfig file for the hub, set to this install's namespace.
    pub fn kubeconfig(&self) -> &Path {
        &self.0.kubeconfig
    }

    /// A loopback address at which nothing listens.
    pub fn nowhere(&self) -> SocketAddr {
        self.0.nowhere.address()
    }

    /// Started on first use.
    pub fn redis(&self) -> Result<&Redis> {
        self.0.redis.get_or_start(|| Redis::start(self.sandbox()))
    }

    /// Started on first use.
    pub fn repo_server(&self) -> Result<&RepoServer> {
        self.0
            .repo_server
            .get_or_start(|| RepoServer::start(self.sandbox(), self.redis()?))
    }

    /// Started on first use.
    pub fn server(&self) -> Result<&Server> {
        self.0.server.get_or_start(|| Server::start(self))
    }

    /// Runs the stock `argocd` command through [`Self::server`].
    pub fn cli(&self, args: &[&str]) -> Result<Output> {
        self.server()?.cli(args)
    }

    pub fn controller(&self, implementation: &Implementation) -> ControllerBuilder {
        ControllerBuilder::new(self, implementation)
    }

    pub fn applications(&self) -> Objects {
        self.api()
            .objects("argoproj.io/v1alpha1", "Application", self.namespace())
    }

    pub fn projects(&self) -> Objects {
        self.api()
            .objects("argoproj.io/v1alpha1", "AppProject", self.namespace())
    }

    pub fn secrets(&self) -> Objects {
        self.api().objects("v1", "Secret", self.namespace())
    }

    pub fn config_maps(&self) -> Objects {
        self.api().objects("v1", "ConfigMap", self.namespace())
    }

    pub fn leases(&self) -> Objects {
        self.api()
            .objects("coordination.k8s.io/v1", "Lease", self.namespace())
    }

    /// Merges `data` into `argocd-cm`. A `null` removes a key.
    pub fn configure(&self, data: &Value) -> Result<()> {
        self.config_maps()
            .patch("argocd-cm", &json!({"data": data}))?;
        Ok(())
    }

    /// Registers `cluster` under `name`, through a link and with a token of its own.
    ///
    /// With `namespaces`, which are created, Argo CD sees only those. That is how one API server
    /// stands for many clusters. Writes through this Secret are audited as `cluster-NAME`.
    pub fn add_cluster(
        &self,
        name: &str,
        cluster: &Cluster,
        namespaces: &[&str],
    ) -> Result<Destination> {
        for namespace in namespaces {
            cluster.api().create_namespace(namespace)?;
        }
        let link = cluster.link()?;
        let token = cluster
            .sandbox()
            .identity(&format!("cluster-{name}"))?
            .token;
        let mut secret = self.cluster_secret(name, &link.url(), &token);
        if !namespaces.is_empty() {
            secret["stringData"]["namespaces"] = namespaces.join(",").into();
        }
        self.api().create(&secret)?;
        self.0.links.lock().push(link.clone());
        Ok(Destination {
            name: name.to_owned(),
            server: link.url(),
            link,
        })
    }

    /// A cluster Secret to edit and create. Its keys are under `stringData`.
    pub fn cluster_secret(&self, name: &str, server: &str, token: &str) -> Value {
        let authority = BASE64_STANDARD.encode(self.sandbox().authority());
        let config = json!({"bearerToken": token, "tlsClientConfig": {"caData": authority}});
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "name": name,
                "namespace": self.namespace(),
                "labels": {"argocd.argoproj.io/secret-type": "cluster"},
            },
            "stringData": {"name": name, "server": server, "config": config.to_string()},
        })
    }

    /// Creates or scales the Deployment from which dynamic mode reads its replica count. It is
    /// paused, so that a kube-controller-manager makes no Pods of it.
    pub fn set_deployment_replicas(&self, replicas: usize) -> Result<()> {
        const NAME: &str = "argocd-application-controller";
        let labels = json!({"app.kubernetes.io/name": NAME});
        self.api().apply(&json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": NAME, "namespace": self.namespace(), "labels": labels},
            "spec": {
                "replicas": replicas,
                "paused": true,
                "selector": {"matchLabels": labels},
                "template": {
                    "metadata": {"labels": labels},
                    "spec": {"containers": [{"name": "controller", "image": "controller"}]},
                },
            },
        }))?;
        Ok(())
    }
}
