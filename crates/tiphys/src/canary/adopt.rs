//! `tiphys adopt`: takes a cluster from stock.
//!
//! Stock checks the mark only when it queues an Application. What it has already queued for later
//! still runs, finds the cluster closed to it, and writes Unknown or fails a sync. So every
//! Application is refreshed first, which leaves those entries nothing to do, and the cluster is held
//! until the last of them is past.

use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use tiphys_argocd::{Application, Time};
use tiphys_reconcile::Config;
use tiphys_sync::SelfHeal;
use tokio::time::Instant;

use super::{Cluster, Keeper, Report, is_busy};
use crate::install::{Install, is_silent};
use crate::kubectl::{KubeFlags, duration};
use crate::output::{Outcome, OutputFlag, age};

/// For stock to see the mark, and to end a refresh that it has begun.
const MARGIN: Duration = Duration::from_secs(3);
/// How long stock is given to show that it still serves the cluster.
const TRIAL: Duration = Duration::from_secs(5);

#[derive(Args, Debug)]
#[command(after_help = "\
Examples:
  tiphys adopt staging -n argocd")]
pub struct Flags {
    /// The cluster's name, its server's URL, or its Secret's name
    #[arg(value_name = "CLUSTER")]
    name: String,
    /// How long to wait for syncs to end and checks to be made
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "15m")]
    timeout: Duration,
    /// How long to hold the cluster for stock's queue to empty [default: from its jitter and self-heal settings]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    hold: Option<Duration>,
    #[command(flatten)]
    output: OutputFlag,
    #[command(flatten)]
    kube: KubeFlags,
}

pub async fn run(flags: Flags) -> anyhow::Result<Outcome> {
    let hub = flags.kube.connect()?;
    let install = Install::read(&hub).await?;
    let cluster = Cluster::find(&hub, &install, &flags.name)?;
    ensure!(
        install.replicas().any(|it| !is_silent(it, Time::now())),
        "no Tiphys replica is running in {}: start one with --adopted-only first",
        hub.namespace
    );
    let report = adopt(&cluster, &flags).await?;
    flags.output.print(&report)?;
    Ok(Outcome::good_if(report.note.is_empty()))
}

async fn adopt(cluster: &Cluster<'_>, flags: &Flags) -> anyhow::Result<Report> {
    let (deadline, keeper) = (Instant::now() + flags.timeout, cluster.keeper()?);
    if keeper == Keeper::Stock {
        let mut waiting = cluster
            .outlast("the sync or deletion", deadline, is_busy)
            .await?;
        if waiting.is_empty() {
            waiting = cluster.refresh_all(deadline).await?;
        }
        // A refresh may have started an automated sync.
        if waiting.is_empty() {
            waiting = cluster
                .outlast("the sync or deletion", deadline, is_busy)
                .await?;
        }
        if !waiting.is_empty() {
            let note = "Nothing was handed over, because stock has not finished with these:";
            return Ok(cluster.report(Keeper::Stock, waiting, note));
        }
    }
    if keeper != Keeper::Tiphys {
        let apps = cluster.applications().await?;
        let queued = || longest_queued(&stock_config(cluster.install), &apps, Time::now());
        let hold = flags.hold.unwrap_or_else(queued) + MARGIN;
        cluster.hand_to(Keeper::Nobody).await?;
        eprintln!(
            "Holding {} for {} while stock's queue empties. If this is interrupted, run adopt or release again.",
            cluster.label,
            age(hold + TRIAL)
        );
        tokio::time::sleep(hold).await;
        if is_still_served(cluster).await? {
            cluster.hand_to(Keeper::Stock).await?;
            let note = "Nothing was handed over, because the stock controller ignores skip-reconcile on a \
                        cluster Secret. A canary needs Argo CD 3.4.";
            return Ok(cluster.report(Keeper::Stock, Vec::new(), note));
        }
        cluster.hand_to(Keeper::Tiphys).await?;
    }
    let waiting = cluster.refresh_all(Instant::now() + flags.timeout).await?;
    let note = if waiting.is_empty() {
        ""
    } else {
        "It has not checked these yet. See `tiphys status`, or run `tiphys release`:"
    };
    Ok(cluster.report(Keeper::Tiphys, waiting, note))
}

/// Asks for refreshes that nobody should answer. The version of an image would be a weaker proof.
async fn is_still_served(cluster: &Cluster<'_>) -> anyhow::Result<bool> {
    let apps = cluster.applications().await?;
    let sample = Vec::from_iter(
        apps.iter()
            .filter(|app| app.refresh_requested().is_none())
            .take(3),
    );
    for app in &sample {
        cluster.set_refresh(app, Some("normal")).await?;
    }
    tokio::time::sleep(TRIAL).await;
    let is_sampled =
        |app: &Application| sample.iter().any(|it| it.metadata.uid == app.metadata.uid);
    let now = cluster.applications().await?;
    Ok(now
        .iter()
        .any(|app| is_sampled(app) && app.refresh_requested().is_none()))
}

/// Stock's defaults if its workload cannot be found or read.
fn stock_config(install: &Install) -> Config {
    let configured = install.workload.as_ref().and_then(|workload| {
        let env = workload.env();
        let flags = workload.known_flags(&env);
        flags.config(&env, &install.namespace).ok()
    });
    configured.unwrap_or_else(|| Config::new(&install.namespace))
}

/// How long an entry may yet wait in stock's queue: its jitter, or the back-off of a self-heal.
fn longest_queued(config: &Config, apps: &[Application], now: Time) -> Duration {
    let jitter = config
        .resync
        .period
        .map_or(Duration::ZERO, |_| config.resync.jitter);
    let back_offs = apps
        .iter()
        .filter_map(|app| self_heal_due(config.self_heal, app));
    back_offs
        .map(|due| due.since(now))
        .fold(jitter, Duration::max)
}

fn self_heal_due(policy: SelfHeal, app: &Application) -> Option<Time> {
    app.spec
        .automated()
        .filter(|automated| automated.self_heals())?;
    let state = app.status.operation_state.as_ref()?;
    Some(
        state.finished_at?
            + policy.wait_after(state.operation.sync.as_ref()?.auto_heal_attempts_count),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_hold_outlasts_stocks_jitter_and_any_self_heal_back_off() {
        let check = |attempts: i64, self_heal: bool, expected_secs| {
            let app = json!({
                "spec": {"syncPolicy": {"automated": {"selfHeal": self_heal}}},
                "status": {"operationState": {
                    "finishedAt": Time::from_unix(1000), "operation": {"sync": {"autoHealAttemptsCount": attempts}},
                }},
            });
            let apps = [serde_json::from_value(app).unwrap()];
            let hold = longest_queued(&Config::new("argocd"), &apps, Time::from_unix(1010));
            assert_eq!(hold, Duration::from_secs(expected_secs));
        };
        check(1, true, 60);
        check(5, true, 152);
        check(50, true, 290);
        check(50, false, 60);
    }
}
