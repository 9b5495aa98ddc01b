//! Runs stock's application controller or Tiphys, with the same flags.

use std::net::{Ipv6Addr, SocketAddr};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;

use crate::argo::{Argo, component};
use crate::background::Background;
use crate::gateway::Gateway;
use crate::http::{self, Response};
use crate::link::Link;
use crate::port::Port;
use crate::process::{Launch, Process};

const NAME: &str = "argocd-application-controller";

/// With `unshare` before and a host name and a command after, runs the command under that name.
const UNDER_HOST_NAME: [&str; 6] = [
    "--user",
    "--map-root-user",
    "--uts",
    "sh",
    "-c",
    r#"hostname "$0" && exec "$@""#,
];

/// Stock asks the kernel for its host name, so it needs a UTS namespace, which some systems deny
/// to ordinary users.
static CAN_SET_HOST_NAME: LazyLock<bool> = LazyLock::new(|| {
    let trial = Command::new("unshare")
        .args(UNDER_HOST_NAME)
        .args(["trial", "true"])
        .output();
    trial.is_ok_and(|output| output.status.success())
});

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Implementation {
    Stock,
    /// The path of the `tiphys` binary.
    Tiphys(PathBuf),
}

impl Implementation {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Stock => "stock",
            Self::Tiphys(_) => "Tiphys",
        }
    }
}

/// By default, the only replica of a StatefulSet.
#[derive(Clone)]
#[must_use]
pub struct ControllerBuilder {
    argo: Argo,
    implementation: Implementation,
    host_name: String,
    subcommand: String,
    token: Option<String>,
    gateway: Option<Gateway>,
    args: Vec<String>,
    env: Vec<(String, String)>,
}

impl ControllerBuilder {
    pub(crate) fn new(argo: &Argo, implementation: &Implementation) -> Self {
        Self {
            argo: argo.clone(),
            implementation: implementation.clone(),
            host_name: format!("{NAME}-0"),
            subcommand: "controller".to_owned(),
            token: None,
            gateway: None,
            args: Vec::new(),
            env: Vec::new(),
        }
    }

    pub(crate) fn argo(&self) -> &Argo {
        &self.argo
    }

    pub(crate) fn is_stock(&self) -> bool {
        self.implementation == Implementation::Stock
    }

    /// The pod's name.
    pub fn host_name(mut self, name: &str) -> Self {
        name.clone_into(&mut self.host_name);
        self
    }

    /// One pod of a StatefulSet of `replicas`.
    pub fn ordinal(self, ordinal: usize, replicas: usize) -> Self {
        let builder = self
            .host_name(&format!("{NAME}-{ordinal}"))
            .env("ARGOCD_CONTROLLER_REPLICAS", replicas);
        if builder.is_stock() && !*CAN_SET_HOST_NAME {
            return builder.env("ARGOCD_CONTROLLER_SHARD", ordinal);
        }
        builder
    }

    /// One pod of a Deployment, with a random name. See [`Argo::set_deployment_replicas`].
    pub fn dynamic(self) -> Self {
        let suffix: String = std::iter::repeat_with(fastrand::lowercase)
            .take(5)
            .collect();
        self.host_name(&format!("{NAME}-6d8f9c-{suffix}"))
            .env("ARGOCD_ENABLE_DYNAMIC_CLUSTER_DISTRIBUTION", true)
    }

    /// Reaches the hub with this token, such as a ServiceAccount's, instead of with every right.
    pub fn token(mut self, token: &str) -> Self {
        self.token = Some(token.to_owned());
        self
    }

    /// Reaches the hub through `gateway`.
    pub fn through(mut self, gateway: &Gateway) -> Self {
        self.gateway = Some(gateway.clone());
        self
    }

    /// Runs another `tiphys` command that takes the controller's flags, such as `shadow`.
    pub fn subcommand(mut self, name: &str) -> Self {
        name.clone_into(&mut self.subcommand);
        self
    }

    /// The sandbox sets addresses through the environment, so a flag overrides any of them.
    pub fn arg(mut self, arg: impl Into<String>) -> Self {
        self.args.push(arg.into());
        self
    }

    pub fn args(self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.push((name.to_owned(), value.to_string()));
        self
    }

    /// Starts the replica and waits until `/healthz` answers 200.
    pub fn start(&self) -> Result<Controller> {
        let controller = self.spawn()?;
        controller.wait_ready()?;
        Ok(controller)
    }

    /// Starts the replica without waiting for it.
    pub fn spawn(&self) -> Result<Controller> {
        let (argo, hub) = (&self.argo, self.argo.hub());
        let identity = argo.sandbox().identity(&self.host_name)?;
        let token = self.token.as_ref().unwrap_or(&identity.token);
        let hub_link = Link::to(
            self.gateway
                .as_ref()
                .map_or(hub.address(), Gateway::address),
        )?;
        let port = Port::reserve()?;
        let address = match self.implementation {
            Implementation::Stock => (Ipv6Addr::LOCALHOST, port.number()).into(),
            Implementation::Tiphys(_) => port.address(),
        };
        let is_ready = move || {
            http::get(&format!("http://{address}/healthz")).is_ok_and(|reply| reply.is_success())
        };
        let launch = self
            .program()?
            .env("HOSTNAME", &self.host_name)
            .env(
                "KUBECONFIG",
                hub.write_kubeconfig(&hub_link.url(), token, argo.namespace())?,
            )
            .env(
                "ARGOCD_APPLICATION_CONTROLLER_REPO_SERVER",
                argo.repo_server()?.address().to_string(),
            )
            .env(
                "ARGOCD_APPLICATION_CONTROLLER_COMMIT_SERVER",
                argo.nowhere().to_string(),
            )
            .arg(format!("--metrics-port={}", port.number()))
            .args(&self.args)
            .ready_when(is_ready);
        let process = self
            .env
            .iter()
            .fold(launch, |launch, (name, value)| launch.env(name, value))
            .spawn()?;
        Ok(Controller {
            process,
            // As a kubelet would. Stock's dynamic mode beats only inside these requests.
            _probe: Background::repeat(Duration::from_secs(10), move || _ = is_ready()),
            hub_link,
            address,
            _port: port,
            host_name: self.host_name.clone(),
            user: identity.user,
        })
    }

    fn program(&self) -> Result<Launch> {
        let (sandbox, redis) = (self.argo.sandbox(), self.argo.redis()?);
        let launch = |program| component(sandbox, &self.host_name, program, redis);
        match &self.implementation {
            Implementation::Tiphys(path) => Ok(launch(std::path::absolute(path)?)?
                .arg(&self.subcommand)
                .env("TIPHYS_METRICS_ADDRESS", "127.0.0.1")),
            Implementation::Stock => {
                let argocd = sandbox.programs().argocd_on_loopback()?;
                let launch = if *CAN_SET_HOST_NAME {
                    launch(sandbox.programs().path("unshare")?)?
                        .args(UNDER_HOST_NAME)
                        .arg(&self.host_name)
                        .arg(argocd)
                } else {
                    launch(argocd)?
                };
                Ok(launch.env("ARGOCD_BINARY_NAME", NAME))
            }
        }
    }
}

/// One replica. Signals, logs and costs are those of its [`Process`], to which it dereferences.
pub struct Controller {
    process: Process,
    _probe: Background,
    hub_link: Link,
    address: SocketAddr,
    _port: Port,
    host_name: String,
    user: String,
}

impl Controller {
    pub fn host_name(&self) -> &str {
        &self.host_name
    }

    /// Its name in the hub's audit log, unless it was given a token. Two replicas never share one,
    /// even if they share a host name.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// Its own way to the hub, which is also its way to [`crate::IN_CLUSTER`].
    pub fn hub_link(&self) -> &Link {
        &self.hub_link
    }

    /// The root of its metrics port, without a final slash.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Fetches `path`, such as `/metrics`, from its metrics port.
    pub fn get(&self, path: &str) -> Result<Response> {
        http::get(&format!("{}{path}", self.url()))
    }

    /// The lines of its log that are warnings or worse, in JSON or text.
    pub fn complaints(&self) -> Vec<String> {
        let is_complaint = |line: &&str| {
            let line = line.to_lowercase().replace(r#""level":""#, "level=");
            ["level=warn", "level=error", "level=fatal", "panicked at"]
                .iter()
                .any(|mark| line.contains(mark))
        };
        self.log()
            .lines()
            .filter(is_complaint)
            .map(str::to_owned)
            .collect()
    }
}

impl Deref for Controller {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Drop for Controller {
    /// The test harness shows this only for a test that fails, which is when it is wanted. Tests
    /// never run on the main thread, and the demo and benchmarks do.
    fn drop(&mut self) {
        if std::thread::current().name() != Some("main") {
            let complaints = self.complaints();
            for line in &complaints[complaints.len().saturating_sub(10)..] {
                eprintln!("{}: {line}", self.user);
            }
        }
    }
}
