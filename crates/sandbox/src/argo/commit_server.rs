//! Stock Argo CD's commit-server.

use std::net::SocketAddr;

use anyhow::Result;

use crate::port::Port;
use crate::process::{Launch, Process};
use crate::sandbox::Sandbox;

/// The commit-server works in fixed places under `/tmp`. With `unshare` before, and the sandbox's
/// folder and a command after, this gives it a `/tmp` that holds only that folder.
const WITH_OWN_TMP: [&str; 6] = [
    "--user",
    "--map-root-user",
    "--mount",
    "sh",
    "-c",
    r#"mkdir -p "root$0" root/tmp && mount --bind "$0" "root$0" && mount --rbind root/tmp /tmp && exec "$@""#,
];

pub struct CommitServer {
    process: Process,
    ports: [Port; 2],
}

impl CommitServer {
    /// Where `unshare` is not allowed it uses the real `/tmp`.
    pub fn start(sandbox: &Sandbox) -> Result<Self> {
        const NAME: &str = "argocd-commit-server";
        let (argocd, ports) = (
            sandbox.programs().path("argocd")?,
            [Port::reserve()?, Port::reserve()?],
        );
        let confined = || {
            let launch = Launch::new(sandbox, NAME, sandbox.programs().path("unshare")?)?;
            anyhow::Ok(launch.args(WITH_OWN_TMP).arg(sandbox.folder()))
        };
        let trial =
            confined().and_then(|launch| launch.args(["test", "-x"]).arg(&argocd).run()?.success());
        let launch = match trial {
            Ok(_) => confined()?.arg(argocd),
            Err(_) => Launch::new(sandbox, NAME, argocd)?,
        };
        let process = launch
            .env("ARGOCD_BINARY_NAME", NAME)
            .args([
                "--address=127.0.0.1",
                "--metrics-address=127.0.0.1",
                "--loglevel=warn",
            ])
            .arg(format!("--port={}", ports[0].number()))
            .arg(format!("--metrics-port={}", ports[1].number()))
            .ready_on(ports[0].address())
            .start()?;
        Ok(Self { process, ports })
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    pub fn address(&self) -> SocketAddr {
        self.ports[0].address()
    }
}
