//! A Kubernetes control plane: kube-apiserver on the sandbox's etcd.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use base64::prelude::*;
use rustls::RootCertStore;
use serde_json::json;

use crate::api::Api;
use crate::audit::AuditLog;
use crate::http::Client;
use crate::lazy::Lazy;
use crate::link::Link;
use crate::port::Port;
use crate::process::{Output, Process};
use crate::sandbox::Sandbox;

/// What Applications rely on. The rest would only cost CPU.
const CONTROLLERS: &str = "clusterrole-aggregation,daemonset,deployment,garbagecollector,job,namespace,\
    pvc-protection,pv-protection,replicaset,statefulset,ttl-after-finished";

pub(crate) struct Etcd {
    process: Process,
    client_port: Port,
    _peer_port: Port,
}

impl Etcd {
    pub fn start(sandbox: &Sandbox) -> Result<Self> {
        let (client_port, peer_port) = (Port::reserve()?, Port::reserve()?);
        let client = format!("http://{}", client_port.address());
        let peer = format!("http://{}", peer_port.address());
        let process = sandbox
            .launch("etcd")?
            .args([
                "--name=sandbox",
                "--data-dir=data",
                "--unsafe-no-fsync",
                "--logger=zap",
                "--log-level=error",
            ])
            // A lone member waits out an election before it serves.
            .args(["--heartbeat-interval=50", "--election-timeout=250"])
            .arg(format!("--quota-backend-bytes={}", 8_u64 << 30))
            .args([
                "--listen-client-urls",
                &client,
                "--advertise-client-urls",
                &client,
            ])
            .args([
                "--listen-peer-urls",
                &peer,
                "--initial-advertise-peer-urls",
                &peer,
            ])
            .arg(format!("--initial-cluster=sandbox={peer}"))
            .ready_on(client_port.address())
            .start()?;
        Ok(Self {
            process,
            client_port,
            _peer_port: peer_port,
        })
    }
}

#[derive(Debug, Clone, Default)]
pub struct ClusterOptions {
    /// Puts reads in the audit log too.
    pub audit_reads: bool,
    /// More flags for kube-apiserver.
    pub flags: Vec<String>,
    /// What kube-controller-manager runs, in place of the usual set.
    pub controllers: Option<&'static str>,
}

/// A real API server with no nodes. Clones share it, and it stops with the last.
#[derive(Clone)]
pub struct Cluster(Arc<Inner>);

struct Inner {
    controller_manager: Lazy<Process>,
    controllers: &'static str,
    process: Process,
    etcd: Arc<Etcd>,
    port: Port,
    api: Api,
    token: String,
    kubeconfig: PathBuf,
    audit: AuditLog,
    sandbox: Sandbox,
}

impl Cluster {
    /// The one cluster that all tests of this process can share, each in its own namespaces.
    /// A test that stops the server or changes cluster-wide things should start its own.
    pub fn shared() -> Result<Self> {
        static SHARED: Lazy<Cluster> = Lazy::new();
        SHARED
            .get_or_start(|| Self::start(&Sandbox::new()?))
            .cloned()
    }

    /// Starts another API server, with objects of its own.
    pub fn start(sandbox: &Sandbox) -> Result<Self> {
        Self::start_with(sandbox, &ClusterOptions::default())
    }

    pub fn start_with(sandbox: &Sandbox, options: &ClusterOptions) -> Result<Self> {
        let etcd = sandbox.etcd()?;
        let port = Port::reserve()?;
        let url = format!("https://{}", port.address());
        let token = sandbox.identity("admin")?.token;
        let mut roots = RootCertStore::empty();
        roots.add(sandbox.credentials().authority_der())?;
        let api = Api::new(Client::trusting(roots), url.clone(), token.clone());

        let launch = sandbox.launch("kube-apiserver")?;
        let serving = sandbox.certificate("kube-apiserver", "servers")?;
        let signing = rcgen::KeyPair::generate()?;
        let files = [
            ("tls-cert-file", serving.certificate),
            ("tls-private-key-file", serving.key),
            ("client-ca-file", sandbox.authority()),
            ("token-auth-file", sandbox.credentials().token_file()),
            ("service-account-key-file", signing.public_key_pem()),
            ("service-account-signing-key-file", signing.serialize_pem()),
            (
                "audit-policy-file",
                AuditLog::policy(options.audit_reads).to_string(),
            ),
        ];
        for (flag, content) in &files {
            launch.file(flag, content)?;
        }
        let kubeconfig = launch
            .file("kubeconfig", kubeconfig(sandbox, &url, &token, "default"))?
            .into();
        let audit = AuditLog::new(sandbox, launch.folder().join("audit.log"));
        let probe = api.clone();
        let process = launch
            .args(files.iter().map(|(flag, _)| format!("--{flag}={flag}")))
            .arg(format!(
                "--etcd-servers=http://{}",
                etcd.client_port.address()
            ))
            .arg(format!("--etcd-prefix=/{}", sandbox.unique("cluster")))
            .arg(format!("--secure-port={}", port.number()))
            .arg(format!("--service-account-issuer={url}"))
            .args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=10.96.0.0/16",
                "--authorization-mode=RBAC",
                "--disable-admission-plugins=ServiceAccount",
                "--allow-privileged",
                "--enable-priority-and-fairness=false",
                "--profiling=false",
                "--audit-log-path=audit.log",
                "--audit-log-maxsize=100000",
            ])
            .args(&options.flags)
            .ready_when(move || {
                let answers = |path| probe.get(path).is_ok_and(|response| response.is_success());
                answers("/readyz") && answers("/api/v1/namespaces/default")
            })
            .start()?;
        Ok(Self(Arc::new(Inner {
            controller_manager: Lazy::new(),
            controllers: options.controllers.unwrap_or(CONTROLLERS),
            process,
            etcd,
            port,
            api,
            token,
            kubeconfig,
            audit,
            sandbox: sandbox.clone(),
        })))
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.0.sandbox
    }

    /// A client with every right, known to the audit log as `admin`.
    pub fn api(&self) -> &Api {
        &self.0.api
    }

    pub fn audit(&self) -> &AuditLog {
        &self.0.audit
    }

    /// kube-apiserver itself. Objects survive its restart.
    pub fn process(&self) -> &Process {
        &self.0.process
    }

    /// All clusters of a sandbox share it.
    pub fn etcd(&self) -> &Process {
        &self.0.etcd.process
    }

    pub fn address(&self) -> SocketAddr {
        self.0.port.address()
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address())
    }

    /// The token of [`Self::api`].
    pub fn token(&self) -> &str {
        &self.0.token
    }

    /// A kubeconfig file with the rights of [`Self::api`].
    pub fn kubeconfig(&self) -> &Path {
        &self.0.kubeconfig
    }

    /// Writes a kubeconfig file for any user, and for any URL that leads to a sandbox cluster.
    pub fn write_kubeconfig(&self, url: &str, token: &str, namespace: &str) -> Result<PathBuf> {
        let path = self
            .sandbox()
            .folder()
            .join(self.sandbox().unique("kubeconfig"));
        std::fs::write(&path, kubeconfig(self.sandbox(), url, token, namespace))?;
        Ok(path)
    }

    /// Another way to this server, which can fail on its own.
    pub fn link(&self) -> Result<Link> {
        Link::to(self.address())
    }

    /// Creates the ServiceAccount if need be. It has no rights until a binding gives it some.
    pub fn service_account_token(&self, namespace: &str, name: &str) -> Result<String> {
        let metadata = json!({"namespace": namespace, "name": name});
        self.api()
            .apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}))?;
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let request = json!({"spec": {"expirationSeconds": 86_400}});
        let reply = self
            .api()
            .send("POST", &path, "application/json", &request)?;
        Ok(reply["status"]["token"]
            .as_str()
            .context("the server issued no token")?
            .to_owned())
    }

    pub fn kubectl(&self, args: &[&str]) -> Result<Output> {
        let cache = self.kubeconfig().with_file_name("kubectl-cache");
        let launch = self.sandbox().launch("kubectl")?;
        launch
            .env("KUBECONFIG", self.kubeconfig())
            .env("KUBECACHEDIR", cache)
            .args(args)
            .run()
    }

    /// Starts kube-controller-manager on first use. Without it nothing creates ReplicaSets or
    /// Pods, collects garbage or finishes deleting a Namespace.
    pub fn controller_manager(&self) -> Result<&Process> {
        self.0.controller_manager.get_or_start(|| {
            let launch = self.sandbox().launch("kube-controller-manager")?;
            let client = self
                .sandbox()
                .certificate("system:kube-controller-manager", "system:masters")?;
            let user = json!({
                "client-certificate-data": BASE64_STANDARD.encode(client.certificate),
                "client-key-data": BASE64_STANDARD.encode(client.key),
            });
            launch.file(
                "kubeconfig",
                kubeconfig_for(self.sandbox(), &self.url(), &user, "default"),
            )?;
            launch
                .args([
                    "--kubeconfig=kubeconfig",
                    "--secure-port=0",
                    "--leader-elect=false",
                    "--profiling=false",
                ])
                .args(["--kube-api-qps=500", "--kube-api-burst=1000"])
                .arg(format!("--controllers={}", self.0.controllers))
                .start()
        })
    }
}

fn kubeconfig(sandbox: &Sandbox, url: &str, token: &str, namespace: &str) -> String {
    kubeconfig_for(sandbox, url, &json!({"token": token}), namespace)
}

fn kubeconfig_for(
    sandbox: &Sandbox,
    url: &str,
    user: &serde_json::Value,
    namespace: &str,
) -> String {
    let authority = BASE64_STANDARD.encode(sandbox.authority());
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "sandbox",
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox", "namespace": namespace}}],
        "clusters": [{"name": "sandbox", "cluster": {"server": url, "certificate-authority-data": authority}}],
        "users": [{"name": "sandbox", "user": user}],
    });
    config.to_string()
}
