//! `tiphys doctor`: finds what is silently wrong with an install, stock or not. It changes nothing.

mod finding;
mod freshness;
mod rights;
mod serve;
mod setup;
#[cfg(test)]
mod tests;

use std::fmt;
use std::io::IsTerminal;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use serde::Serialize;
use tiphys_argocd::Time;
use tiphys_reconcile::diagnose::Patience;

use self::finding::Finding;
use crate::checkup::{Checkup, Issue};
use crate::install::Install;
use crate::kubectl::{Hub, KubeFlags, duration};
use crate::output::{Outcome, OutputFlag, count};

#[derive(Args, Debug)]
#[command(after_help = "\
Examples:
  # Is anything being neglected? It prints nothing if all is well.
  tiphys doctor -n argocd

  # Keep watch from a pod of its own, for Prometheus to scrape
  tiphys doctor --serve :9090")]
pub struct Flags {
    #[command(flatten)]
    limits: Limits,
    /// Keep running, and export freshness as Prometheus metrics at HOST:PORT or :PORT
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    serve: Option<SocketAddr>,
    /// With --serve, how often to read the hub
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "1m", requires = "serve")]
    interval: Duration,
    #[command(flatten)]
    output: OutputFlag,
    #[command(flatten)]
    kube: KubeFlags,
}

#[derive(Args, Clone, Copy, Debug, Default)]
struct Limits {
    /// How long an Application may go unchecked [default: 3 reconciliation periods with their jitter]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    stale_after: Option<Duration>,
    /// How long a sync, a rollout or a deletion may take [default: --stale-after if given, or 10m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    stuck_after: Option<Duration>,
}

fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = match text.strip_prefix(':').map(str::parse) {
        Some(Ok(port)) => Some((Ipv4Addr::UNSPECIFIED, port).into()),
        _ => text.to_socket_addrs().ok().and_then(|mut all| all.next()),
    };
    address.ok_or("expected HOST:PORT or :PORT")
}

pub async fn run(flags: Flags) -> anyhow::Result<Outcome> {
    let hub = flags.kube.connect()?;
    if let Some(address) = flags.serve {
        let interval = flags.interval.max(Duration::from_secs(1));
        return serve::run(&hub, address, interval, flags.limits).await;
    }
    let install = Install::read(&hub).await?;
    let examination = Examination::new(&install, flags.limits, Time::now());
    let report = examination.report_with_rights(&hub).await?;
    flags.output.print(&report)?;
    report
        .not_checked
        .iter()
        .for_each(|gap| eprintln!("note: {gap}"));
    if report.findings.is_empty() && std::io::stderr().is_terminal() {
        eprintln!(
            "No findings in {}.",
            count(install.apps.len(), "Application")
        );
    }
    Ok(Outcome::good_if(report.findings.is_empty()))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    findings: Vec<Finding>,
    not_checked: Vec<String>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let findings: Vec<_> = self.findings.iter().map(Finding::to_string).collect();
        f.write_str(&findings.join("\n"))
    }
}

/// One look at an install.
struct Examination<'a> {
    install: &'a Install,
    checkup: Checkup<'a>,
    /// Parallel to its sites.
    shards: Vec<Option<u32>>,

    now: Time,
}

impl<'a> Examination<'a> {
    fn new(install: &'a Install, limits: Limits, now: Time) -> Self {
        let mut patience = Patience::new(limits.stale_after.or(install.stale_after));
        patience.stuck_after =
            (limits.stuck_after.or(limits.stale_after)).unwrap_or(patience.stuck_after);
        let checkup = Checkup::with_patience(install, patience, now);
        Self {
            install,
            shards: install.stock_shards(&checkup.sites),
            checkup,
            now,
        }
    }

    fn report(&self) -> Report {
        let mut not_checked = self.install.gaps.clone();
        if self.checkup.patience.stale_after.is_none() {
            not_checked
                .push("Periodic checks are off, so nothing is stale without --stale-after.".into());
        }
        if self.install.workload.is_none() {
            let gap = "The controller's StatefulSet or Deployment was not found, so its replica \
                       count and rights are not checked.";
            not_checked.push(gap.into());
        }
        let mut findings = self.freshness();
        let is_neglect =
            |kind| matches!(kind, Issue::Blocked(cause) if freshness::NEGLECT.contains(&cause));
        let problems = self
            .checkup
            .problems()
            .into_iter()
            .filter(|it| !is_neglect(it.kind));
        findings.extend(problems.map(|it| Finding::of(it, self.now)));
        findings.extend(self.setup());
        findings.sort_by_key(|finding| finding.kind);
        Report {
            findings,
            not_checked,
        }
    }

    async fn report_with_rights(&self, hub: &Hub) -> anyhow::Result<Report> {
        let mut report = self.report();
        let Some(workload) = &self.install.workload else {
            return Ok(report);
        };
        match rights::check(hub, self.install, workload).await {
            Err(error) if error.is_denied() => report.not_checked.push(
                "You may not create SubjectAccessReviews, so the controller's rights are not checked.".into(),
            ),
            result => report.findings.extend(result.context("cannot review the controller's rights")?),
        }
        report.findings.sort_by_key(|finding| finding.kind);
        Ok(report)
    }
}
