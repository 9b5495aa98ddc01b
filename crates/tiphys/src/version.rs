//! `tiphys version`: that of this program, and of the replicas that run.

use std::fmt;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use serde::Serialize;
use tiphys_argocd::Time;

use crate::install::{is_silent, report_of};
use crate::kubectl::KubeFlags;
use crate::output::{Outcome, OutputFlag, plain};

const HUB_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Args, Debug)]
pub struct Flags {
    /// Do not ask the hub about the replicas
    #[arg(long)]
    client: bool,
    #[command(flatten)]
    output: OutputFlag,
    #[command(flatten)]
    kube: KubeFlags,
}

#[derive(Serialize)]
struct Versions {
    client: &'static str,
    replicas: Vec<Replica>,
}

#[derive(Serialize)]
struct Replica {
    host: String,
    /// `None` if it does not tell.
    version: Option<String>,
}

pub async fn run(flags: Flags) -> anyhow::Result<Outcome> {
    let mut versions = Versions {
        client: env!("CARGO_PKG_VERSION"),
        replicas: Vec::new(),
    };
    if !flags.client {
        match replicas(&flags.kube).await {
            Ok(replicas) => versions.replicas = replicas,
            Err(error) => eprintln!(
                "note: the replicas are left out: {}",
                plain(&format!("{error:#}"))
            ),
        }
    }
    flags.output.print(&versions)?;
    Ok(Outcome::Good)
}

async fn replicas(kube: &KubeFlags) -> anyhow::Result<Vec<Replica>> {
    let hub = kube.connect()?;
    let fleet = tokio::time::timeout(HUB_PATIENCE, hub.fleet())
        .await
        .context("the hub does not answer")??;
    let live = fleet
        .replicas
        .iter()
        .filter(|it| !it.member.state.is_final() && !is_silent(it, Time::now()));
    let replicas = live.map(|it| Replica {
        host: it.member.host.to_string(),
        version: report_of(it).map(|report| report.version),
    });
    Ok(replicas.collect())
}

impl fmt::Display for Versions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "tiphys {}", self.client)?;
        self.replicas
            .iter()
            .try_for_each(|Replica { host, version }| {
                writeln!(
                    f,
                    "{}: {}",
                    plain(host),
                    plain(version.as_deref().unwrap_or("not reported"))
                )
            })
    }
}
