//! `tiphys why`: who owns one Application, since when, why, and when it was last checked.

use std::fmt;

use clap::Args;
use serde::Serialize;
use tiphys_argocd::Time;
use tiphys_ownership::ReplicaId;
use tiphys_reconcile::app::Summary;

use crate::application::{self, ApplicationName};
use crate::install::{Install, Site, Standing, wall_time};
use crate::kubectl::KubeFlags;
use crate::output::{Outcome, OutputFlag, age, plain};
use crate::status::overview::{range, state_of};

#[derive(Args, Debug)]
#[command(after_help = "\
Examples:
  tiphys why shop -n argocd

  # The log of its owner
  kubectl logs \"$(tiphys why team-a/billing -o json | jq -r .owner.host)\"")]
pub struct Flags {
    /// NAME, or NAMESPACE/NAME
    #[arg(value_name = "APP")]
    application: ApplicationName,
    #[command(flatten)]
    output: OutputFlag,
    #[command(flatten)]
    kube: KubeFlags,
}

pub async fn run(flags: Flags) -> anyhow::Result<Outcome> {
    let hub = flags.kube.connect()?;
    let wanted = application::get(&hub, &flags.application)
        .await?
        .qualified_name();
    // Without them, a fleet of Tiphys would be described as if it were stock.
    hub.fleet().await?;
    let install = Install::read(&hub).await?;
    let Some(answer) = Answer::find(&install, &wanted, Time::now()) else {
        anyhow::bail!(
            "the controller in the namespace {} does not serve {wanted}: see its \
             --application-namespaces",
            hub.namespace
        );
    };
    flags.output.print(&answer)?;
    Ok(Outcome::good_if(
        !answer.stale && !answer.standing.is_fault(),
    ))
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    pub application: String,
    at: Time,
    cluster: String,
    destination: String,
    hash: String,
    /// `None` if the destination is not split.
    range: Option<String>,
    pub standing: Standing,
    owner: Option<Owner>,
    successor: Option<String>,
    /// What stock's method gives, when a stock controller serves it.
    computed_shard: Option<u32>,
    checked_at: Option<Time>,
    pub stale: bool,
    sync: String,
    health: String,
}

#[derive(Debug, Serialize)]
struct Owner {
    host: String,
    id: ReplicaId,
    state: &'static str,
    since: Time,
    reason: String,
    previous: Option<String>,
}

impl Answer {
    fn find(install: &Install, qualified_name: &str, now: Time) -> Option<Self> {
        let sites = install.sites();
        sites
            .iter()
            .zip(install.stock_shards(&sites))
            .find_map(|(site, shard)| {
                let app = site
                    .apps
                    .iter()
                    .find(|app| app.key.to_string() == qualified_name)?;
                let answer = Self::new(install, site, app, now);
                let computed_shard = shard.filter(|_| answer.standing == Standing::Stock);
                Some(Self {
                    computed_shard,
                    ..answer
                })
            })
    }

    pub fn new(install: &Install, site: &Site, app: &Summary, now: Time) -> Self {
        let (fleet, destination) = (&install.fleet, app.destination.clone());
        let entry = fleet.entry(&destination, app.hash);
        let owner = entry.and_then(|entry| {
            let replica = fleet.live_owner(entry)?;
            Some(Owner {
                host: replica.member.host.to_string(),
                id: replica.id,
                state: state_of(replica, now),
                since: wall_time(entry.since),
                reason: entry.cause.to_string(),
                previous: entry
                    .previous
                    .as_ref()
                    .map(|holder| holder.host.to_string()),
            })
        });
        let successor = entry.and_then(|entry| fleet.replica(entry.successor_id()?));
        let is_paused = app.is_paused || site.is_paused();
        Self {
            application: app.key.to_string(),
            at: now,
            cluster: site.label.clone(),
            destination: destination.to_string(),
            hash: format!("{:08x}", app.hash.0),
            range: entry.and_then(|entry| range(entry.slice)),
            standing: if is_paused {
                Standing::Paused
            } else {
                install.standing(site, entry, now)
            },
            owner,
            successor: successor.map(|replica| replica.member.host.to_string()),
            computed_shard: None,
            checked_at: app.reconciled_at,
            stale: !is_paused && app.is_stale(install.stale_after, now),
            sync: app.sync.map(|it| it.to_string()).unwrap_or_default(),
            health: app.health.map(|it| it.to_string()).unwrap_or_default(),
        }
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |label: &str, text: &str| writeln!(f, "{label:<14}{}", plain(text));
        let when = |time: Time| format!("{} ago ({time})", age(self.at.since(time)));
        line("Application", &self.application)?;
        line(
            "Cluster",
            &format!("{} ({})", self.cluster, self.destination),
        )?;
        if let Some(range) = &self.range {
            line(
                "Slice",
                &format!("{range}, which holds its hash {}", self.hash),
            )?;
        }
        match (&self.owner, self.computed_shard) {
            (Some(owner), _) => {
                line(
                    "Owner",
                    &format!("{} (replica {}, {})", owner.host, owner.id, owner.state),
                )?;
                line("Since", &when(owner.since))?;
                line("Because", &owner.reason)?;
                owner
                    .previous
                    .iter()
                    .try_for_each(|host| line("Before that", host))?;
            }
            (None, Some(shard)) => {
                line(
                    "Owner",
                    &format!("stock's shard {shard}: computed, since stock keeps no record"),
                )?;
            }
            (None, None) if self.standing == Standing::Stock => {
                line("Owner", "a stock controller, which keeps no record")?;
            }
            (None, None) => line("Owner", "none")?,
        }
        self.successor
            .iter()
            .try_for_each(|host| line("Moving to", host))?;
        line(
            "Last checked",
            &self.checked_at.map_or("never".into(), when),
        )?;
        if !self.sync.is_empty() {
            line("Status", &format!("{}, {}", self.sync, self.health))?;
        }
        match self.standing {
            Standing::Paused => line("Note", "skip-reconcile pauses it or its cluster"),
            Standing::Unowned => line("Problem", "no live replica owns it: see `tiphys status`"),
            Standing::Quarantined => line("Problem", "its slice has crashed two owners in a row"),
            _ if self.stale => line("Problem", "it is not being checked: see `tiphys doctor`"),
            Standing::Owned | Standing::Stock => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::install::fixtures::{ago, fleet, install, split_fleet};

    #[test]
    fn the_owner_and_the_reason_come_from_the_record() {
        let answer = Answer::find(&split_fleet(), "argocd/big-0", ago(0)).unwrap();
        let expected = "\
Application   argocd/big-0
Cluster       big (server:https://big)
Slice         80000000-ffffffff, which holds its hash a6b3c905
Owner         controller-1 (replica 2222222222222222, active)
Since         5m ago (2001-09-09T01:41:40Z)
Because       its cluster is too large for one replica
Before that   controller-0
Last checked  60s ago (2001-09-09T01:45:40Z)
Status        Synced, Healthy
";
        assert_eq!(answer.to_string(), expected);
    }

    #[test]
    fn under_stock_the_shard_is_said_to_be_computed() {
        let answer =
            Answer::find(&install(fleet(2, &[("a", 1)])), "argocd/a-0", ago(-900)).unwrap();
        let text = answer.to_string();
        assert!(text.contains("stock's shard 1: computed"), "{text}");
        assert!(
            text.ends_with("it is not being checked: see `tiphys doctor`\n"),
            "{text}"
        );
    }
}
