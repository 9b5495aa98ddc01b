//! `tiphys release`: gives a cluster back to stock. It needs nothing of Tiphys but its Leases.

use std::collections::HashMap;
use std::time::Duration;

use clap::Args;
use tiphys_fleet::FleetView;
use tiphys_ownership::{LONGEST_TERM, ReplicaId, eviction_wait};
use tokio::time::Instant;

use super::{Cluster, Keeper, POLL, Report, is_busy};
use crate::install::Install;
use crate::kubectl::{KubeFlags, duration};
use crate::output::{Outcome, OutputFlag};

/// How long a replica's Lease must stand still to show that it writes no more, as for an eviction.
fn silence(term: u64) -> Duration {
    Duration::from_millis(eviction_wait(term))
}

#[derive(Args, Debug)]
#[command(after_help = "\
Examples:
  tiphys release staging -n argocd

  # In a hurry: stock continues any sync that is running
  tiphys release staging -n argocd --now")]
pub struct Flags {
    /// The cluster's name, its server's URL, or its Secret's name
    #[arg(value_name = "CLUSTER")]
    name: String,
    /// Do not wait for running syncs to end
    #[arg(long)]
    now: bool,
    /// How long to wait for syncs to end, for Tiphys to let go, and for stock's checks
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "15m")]
    timeout: Duration,
    #[command(flatten)]
    output: OutputFlag,
    #[command(flatten)]
    kube: KubeFlags,
}

pub async fn run(flags: Flags) -> anyhow::Result<Outcome> {
    let hub = flags.kube.connect()?;
    let install = Install::read(&hub).await?;
    let report = release(&Cluster::find(&hub, &install, &flags.name)?, &flags).await?;
    flags.output.print(&report)?;
    Ok(Outcome::good_if(report.note.is_empty()))
}

async fn release(cluster: &Cluster<'_>, flags: &Flags) -> anyhow::Result<Report> {
    let (keeper, mut pulses) = (cluster.keeper()?, Pulses::default());
    let deadline = Instant::now() + flags.timeout;
    // A sync that nobody is working on would never end.
    while keeper == Keeper::Tiphys && !flags.now && pulses.is_served(cluster).await? {
        let waiting = cluster
            .outlast("the sync or deletion", Instant::now() + 5 * POLL, is_busy)
            .await?;
        if waiting.is_empty() {
            break;
        }
        if Instant::now() >= deadline {
            let note = "Nothing was handed back, because these are still busy. With --now stock continues them:";
            return Ok(cluster.report(Keeper::Tiphys, waiting, note));
        }
    }
    if keeper != Keeper::Stock {
        cluster.hand_to(Keeper::Nobody).await?;
        eprintln!(
            "Holding {} until Tiphys lets go. If this is interrupted, run release again.",
            cluster.label
        );
        let deadline = Instant::now() + flags.timeout.max(2 * silence(LONGEST_TERM));
        // The first pause lets a replica finish taking a slice that it saw as free.
        loop {
            tokio::time::sleep(2 * POLL).await;
            if !pulses.is_served(cluster).await? {
                break;
            }
            if Instant::now() >= deadline {
                let note = "A live Tiphys replica still holds it. Stop that replica, and run release again.";
                return Ok(cluster.report(Keeper::Nobody, Vec::new(), note));
            }
        }
        cluster.hand_to(Keeper::Stock).await?;
        tokio::time::sleep(POLL).await;
    }
    // Stock does not look at a cluster's Applications just because its Secret has changed.
    let waiting = cluster.refresh_all(Instant::now() + flags.timeout).await?;
    let note = if waiting.is_empty() {
        ""
    } else {
        "It has not checked these yet. Is it running?"
    };
    Ok(cluster.report(Keeper::Stock, waiting, note))
}

/// When each replica's Lease was last seen to change, by this machine's monotonic clock.
#[derive(Default)]
struct Pulses(HashMap<ReplicaId, (Option<tiphys_ownership::Time>, Instant)>);

impl Pulses {
    async fn is_served(&mut self, cluster: &Cluster<'_>) -> anyhow::Result<bool> {
        let asked = Instant::now();
        let fleet = cluster.hub.fleet().await?;
        let records = fleet
            .records
            .iter()
            .filter(|it| cluster.is_meant_by(&it.destination));
        let owners = records
            .flat_map(|it| &it.slices)
            .filter_map(|it| it.owner_id());
        Ok(owners
            .filter(|&owner| self.may_write(&fleet, owner, asked))
            .count()
            > 0)
    }

    /// A Lease that has vanished is waited out like one that has stopped changing.
    fn may_write(&mut self, fleet: &FleetView, owner: ReplicaId, asked: Instant) -> bool {
        let member = fleet.replica(owner).map(|it| &it.member);
        let renewed = member.map(|it| it.renewed);
        let pulse = self.0.entry(owner).or_insert((renewed, Instant::now()));
        if pulse.0 != renewed {
            *pulse = (renewed, Instant::now());
        }
        let term = member.map_or(LONGEST_TERM, |it| it.term);
        !member.is_some_and(|it| it.state.is_final())
            && asked.saturating_duration_since(pulse.1) < silence(term)
    }
}
