//! Stock Argo CD's repo-server and API server.

use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use base64::prelude::*;
use serde_json::{Value, json};

use super::Argo;
use crate::http;
use crate::port::Port;
use crate::process::{Launch, Output, Process};
use crate::redis::Redis;
use crate::sandbox::Sandbox;
use crate::wait::wait_for;

/// Prepares a component of Argo CD, or a replacement for one, to run outside a pod.
pub(crate) fn component(
    sandbox: &Sandbox,
    name: &str,
    program: PathBuf,
    redis: &Redis,
) -> Result<Launch> {
    let mut launch = Launch::new(sandbox, name, program)?;
    for variable in [
        "PLUGINSOCKFILEPATH",
        "TLS_DATA_PATH",
        "SSH_DATA_PATH",
        "GPG_DATA_PATH",
        "APP_CONF_PATH",
    ] {
        let folder = launch.folder().join(variable.to_lowercase());
        std::fs::create_dir(&folder)?;
        launch = launch.env(format!("ARGOCD_{variable}"), folder);
    }
    let keyring = launch.folder().join("gnupg");
    Ok(launch
        .env("ARGOCD_GNUPGHOME", keyring)
        .env("ARGOCD_FAKE_IN_CLUSTER", "true")
        .env("ARGOCD_GPG_ENABLED", "false")
        .env("REDIS_SERVER", redis.address().to_string())
        .env("REDIS_PASSWORD", redis.password()))
}

/// A stock server that listens on `ports`: the first for its API, the second for metrics.
fn stock_server(
    sandbox: &Sandbox,
    name: &str,
    redis: &Redis,
    [api, metrics]: &[Port; 2],
) -> Result<Launch> {
    Ok(
        component(sandbox, name, sandbox.programs().path("argocd")?, redis)?
            .env("ARGOCD_BINARY_NAME", name)
            .args([
                "--address=127.0.0.1",
                "--metrics-address=127.0.0.1",
                "--loglevel=warn",
            ])
            .arg(format!("--port={}", api.number()))
            .arg(format!("--metrics-port={}", metrics.number()))
            .ready_on(api.address()),
    )
}

/// Stock's repo-server. As in a real install it serves TLS with a certificate that it makes up.
pub struct RepoServer {
    process: Process,
    ports: [Port; 2],
}

impl RepoServer {
    pub fn start(sandbox: &Sandbox, redis: &Redis) -> Result<Self> {
        Self::start_with(sandbox, redis, |launch| launch)
    }

    /// `adjust` may add flags, such as `--disable-tls`, and variables.
    pub fn start_with(
        sandbox: &Sandbox,
        redis: &Redis,
        adjust: impl FnOnce(Launch) -> Launch,
    ) -> Result<Self> {
        let ports = [Port::reserve()?, Port::reserve()?];
        let launch = stock_server(sandbox, "argocd-repo-server", redis, &ports)?;
        // Argo CD's image has a script of this name that asks GnuPG.
        let verifier = "#!/bin/sh\ngit show \"$1:signature.txt\" 2>/dev/null || true\n";
        let verifier = launch.file("git-verify-wrapper.sh", verifier)?;
        std::fs::set_permissions(verifier, PermissionsExt::from_mode(0o755))?;
        let mut path = sandbox.programs().search_path();
        path.extend([":".as_ref(), launch.folder().as_os_str()]);
        let process = adjust(launch.env("PATH", path)).start()?;
        Ok(Self { process, ports })
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    pub fn address(&self) -> SocketAddr {
        self.ports[0].address()
    }

    /// Its Prometheus metrics.
    pub fn metrics(&self) -> Result<String> {
        Ok(http::get(&format!("http://{}/metrics", self.ports[1].address()))?.body)
    }
}

/// Stock's argocd-server, without TLS, and a session as its `admin`.
pub struct Server {
    process: Process,
    ports: [Port; 2],
    token: String,
    cli: Launch,
}

impl Server {
    pub(super) fn start(argo: &Argo) -> Result<Self> {
        let ports = [Port::reserve()?, Port::reserve()?];
        let (hub, address) = (argo.hub(), ports[0].address());
        let token = argo.sandbox().identity("argocd-server")?.token;
        let process = stock_server(argo.sandbox(), "argocd-server", argo.redis()?, &ports)?
            .env(
                "KUBECONFIG",
                hub.write_kubeconfig(&hub.url(), &token, argo.namespace())?,
            )
            .env("ARGOCD_APPLICATION_NAMESPACES", "*")
            .arg("--insecure")
            .arg(format!("--repo-server={}", argo.repo_server()?.address()))
            .arg(format!("--dex-server={}", argo.nowhere()))
            .start()?;

        let token = wait_for("a session with argocd-server", || {
            log_in(argo, address).map(Some)
        })?;
        let cli = argo
            .sandbox()
            .launch("argocd")?
            .env("ARGOCD_SERVER", address.to_string())
            .env("ARGOCD_AUTH_TOKEN", &token)
            .env("ARGOCD_OPTS", "--plaintext");
        Ok(Self {
            process,
            ports,
            token,
            cli,
        })
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    pub fn address(&self) -> SocketAddr {
        self.ports[0].address()
    }

    /// The value for `ARGOCD_AUTH_TOKEN`.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// Runs the stock `argocd` command against this server.
    pub fn cli(&self, args: &[&str]) -> Result<Output> {
        self.cli.clone().args(args).run()
    }

    /// Reads from the REST API, such as `/api/v1/applications/web/resource-tree`.
    pub fn get(&self, path: &str) -> Result<Value> {
        let request = ::http::Request::get(format!("http://{}{path}", self.address()));
        http::send(
            request
                .header("authorization", format!("Bearer {}", self.token))
                .body(Vec::new())?,
        )?
        .json()
    }
}

/// Uses the random password that the server gives itself on its first start.
fn log_in(argo: &Argo, address: SocketAddr) -> Result<String> {
    let secret = argo.secrets().get("argocd-initial-admin-secret")?;
    let password =
        BASE64_STANDARD.decode(secret["data"]["password"].as_str().unwrap_or_default())?;
    let body = json!({"username": "admin", "password": String::from_utf8(password)?});
    let request = ::http::Request::post(format!("http://{address}/api/v1/session"));
    let request = request
        .header("content-type", "application/json")
        .body(serde_json::to_vec(&body)?)?;
    Ok(http::send(request)?.json()?["token"]
        .as_str()
        .context("the reply has no token")?
        .to_owned())
}
