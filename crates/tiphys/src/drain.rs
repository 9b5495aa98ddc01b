//! `tiphys drain`: empties a replica and keeps it empty, until that is undone or it restarts.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use clap::Args;
use serde::Serialize;
use tiphys_argocd::Time;
use tiphys_fleet::{FleetView, ReplicaView, set_drained};
use tiphys_ownership::ReplicaId;

use crate::install::is_silent;
use crate::kubectl::{KubeFlags, duration};
use crate::output::{Outcome, OutputFlag, count, plain};
use crate::status::overview::state_of;

const POLL: Duration = Duration::from_millis(500);
/// The shortest start of an id that is accepted, so that a shard number is never taken for one.
const SHORT_ID: usize = 4;

#[derive(Args, Debug)]
#[command(after_help = "\
Examples:
  tiphys drain argocd-application-controller-2 -n argocd
  tiphys drain argocd-application-controller-2 -n argocd --undo")]
pub struct Flags {
    /// Its pod's name, or the start of its id as `tiphys status` shows it
    replica: String,
    /// Let it take work again
    #[arg(long)]
    undo: bool,
    /// How long to wait until it is empty; 0 not to wait
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "5m")]
    timeout: Duration,
    #[command(flatten)]
    output: OutputFlag,
    #[command(flatten)]
    kube: KubeFlags,
}

pub async fn run(flags: Flags) -> anyhow::Result<Outcome> {
    let hub = flags.kube.connect()?;
    let mut fleet = hub.fleet().await?;
    let replica = choose(&fleet, &flags.replica, flags.undo, Time::now())?;
    let (id, host) = (replica.id, replica.member.host.to_string());
    let drained = !flags.undo;
    let marked = set_drained(&hub.connection, &hub.namespace, id, drained).await;
    marked.with_context(|| format!("cannot change the Lease of {host}"))?;

    let began = Instant::now();
    while drained && held(&fleet, id) > 0 && began.elapsed() < flags.timeout {
        tokio::time::sleep(POLL).await;
        fleet = hub.fleet().await?;
    }
    let report = Report {
        host,
        id,
        drained,
        slices: held(&fleet, id),
    };
    flags.output.print(&report)?;
    Ok(Outcome::good_if(
        !drained || report.slices == 0 || flags.timeout.is_zero(),
    ))
}

fn held(fleet: &FleetView, id: ReplicaId) -> usize {
    let entries = fleet.records.iter().flat_map(|record| &record.slices);
    entries.filter(|entry| entry.owner_id() == Some(id)).count()
}

fn choose<'a>(
    fleet: &'a FleetView,
    name: &str,
    undo: bool,
    now: Time,
) -> anyhow::Result<&'a ReplicaView> {
    let live = || {
        fleet
            .replicas
            .iter()
            .filter(|it| !it.member.state.is_final() && !is_silent(it, now))
    };
    let name = name.strip_prefix("pod/").unwrap_or(name);
    let is_meant = |replica: &&ReplicaView| {
        replica.member.host == name
            || name.len() >= SHORT_ID && replica.id.to_string().starts_with(name)
    };
    let replica = match live().filter(is_meant).collect::<Vec<_>>()[..] {
        [replica] => replica,
        [] => bail!("there is no live replica {name}: `tiphys status` lists them"),
        _ => bail!("{name} could mean several replicas: give the id that `tiphys status` shows"),
    };
    let can_take_over = |other: &ReplicaView| {
        other.id != replica.id && matches!(state_of(other, now), "active" | "standby")
    };
    ensure!(
        undo || live().any(can_take_over),
        "no other replica could take the work of {name}: add one, or undo another drain"
    );
    Ok(replica)
}

#[derive(Serialize)]
struct Report {
    host: String,
    id: ReplicaId,
    drained: bool,
    /// How many it still holds.
    slices: usize,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = plain(&self.host);
        match (self.drained, self.slices) {
            (false, _) => writeln!(f, "{host} takes work again."),
            (true, 0) => writeln!(
                f,
                "{host} is drained. It stays so until --undo or its restart."
            ),
            (true, left) => writeln!(
                f,
                "{host} is draining, with {} to go.",
                count(left, "slice")
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::install::fixtures::{ago, split_fleet};

    #[test]
    fn a_replica_is_named_by_pod_or_id_and_the_last_one_is_refused() {
        let mut fleet = split_fleet().fleet;
        Arc::make_mut(&mut fleet.replicas[1].member).drained = true;
        for (name, undo, expected) in [
            ("pod/controller-1", false, "controller-1"),
            ("2222", true, "controller-1"),
            ("controller-0", true, "controller-0"),
            ("controller-0", false, "no other replica could take"),
            ("2", false, "there is no live replica 2"),
        ] {
            let outcome = choose(&fleet, name, undo, ago(0));
            let text =
                outcome.map_or_else(|error| error.to_string(), |it| it.member.host.to_string());
            assert!(text.starts_with(expected), "{name}: {text}");
        }
    }
}
