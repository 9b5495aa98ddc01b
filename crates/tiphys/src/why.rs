//! `tiphys why`: whether one Application is deployed, what is in the way, and who owns it.

use std::fmt;
use std::time::Duration;

use clap::Args;
use console::style;
use serde::Serialize;
use tiphys_argocd::Time;
use tiphys_ownership::ReplicaId;
use tiphys_reconcile::diagnose::{Diagnosis, Patience, State};

use crate::application::{self, ApplicationName};
use crate::checkup::{Case, Checkup};
use crate::install::{Install, Standing, wall_time};
use crate::kubectl::{KubeFlags, duration};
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
    /// How long a sync, a rollout or a deletion may take [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    stuck_after: Option<Duration>,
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
    let mut patience = Patience::new(install.stale_after);
    patience.stuck_after = flags.stuck_after.unwrap_or(patience.stuck_after);
    let checkup = Checkup::with_patience(&install, patience, Time::now());
    let Some(answer) = Answer::find(&checkup, &wanted) else {
        anyhow::bail!(
            "the controller in the namespace {} does not serve {wanted}: see its \
             --application-namespaces",
            hub.namespace
        );
    };
    flags.output.print(&answer)?;
    Ok(Outcome::good_if(
        answer.diagnosis.state != State::Blocked && !answer.standing.is_fault(),
    ))
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    pub application: String,
    at: Time,
    pub diagnosis: Diagnosis,
    cluster: String,
    destination: String,
    hash: String,
    /// `None` if the destination is not split.
    range: Option<String>,
    standing: Standing,
    owner: Option<Owner>,
    successor: Option<String>,
    /// What stock's method gives, when a stock controller serves it.
    computed_shard: Option<u32>,
    checked_at: Option<Time>,
    stale: bool,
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
    fn find(checkup: &Checkup<'_>, qualified_name: &str) -> Option<Self> {
        let case = checkup.case(qualified_name)?;
        let answer = Self::new(checkup, case);
        let mut shards = checkup
            .sites
            .iter()
            .zip(checkup.install.stock_shards(&checkup.sites));
        let (_, shard) = shards.find(|(site, _)| std::ptr::eq(*site, case.site))?;
        let computed_shard = shard.filter(|_| answer.standing == Standing::Stock);
        Some(Self {
            computed_shard,
            ..answer
        })
    }

    pub fn new(
        checkup: &Checkup<'_>,
        Case {
            site,
            app,
            diagnosis,
        }: Case<'_>,
    ) -> Self {
        let (install, fleet, now) = (checkup.install, &checkup.install.fleet, checkup.now);
        let entry = fleet.entry(&app.destination, app.hash);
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
        let standing = match app.is_paused {
            true => Standing::Paused,
            false => install.standing(site, entry, now),
        };
        Self {
            application: app.key.to_string(),
            at: now,
            diagnosis: diagnosis.clone(),
            cluster: site.label.clone(),
            destination: app.destination.to_string(),
            hash: format!("{:08x}", app.hash.0),
            range: entry.and_then(|entry| range(entry.slice)),
            standing,
            owner,
            successor: successor.map(|replica| replica.member.host.to_string()),
            computed_shard: None,
            checked_at: app.reconciled_at,
            stale: standing != Standing::Paused && app.is_stale(install.stale_after, now),
            sync: app.sync.map(|it| it.to_string()).unwrap_or_default(),
            health: app.health.map(|it| it.to_string()).unwrap_or_default(),
        }
    }

    fn when(&self, time: Time) -> String {
        match time > self.at {
            true => format!("in {} ({time})", age(time.since(self.at))),
            false => format!("{} ago ({time})", age(self.at.since(time))),
        }
    }

    fn write_diagnosis(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let it = &self.diagnosis;
        let state = style(<&str>::from(it.state)).bold();
        let state = match it.state {
            State::Deployed => state.green(),
            State::Progressing | State::Waiting => state.yellow(),
            State::Blocked => state.red(),
        };
        writeln!(f, "{} is {state}: {}", plain(&self.application), it.summary)?;
        for detail in it.details.iter().flat_map(|it| it.lines()) {
            writeln!(f, "  {}", plain(detail))?;
        }
        writeln!(f)?;
        line(
            f,
            "Since",
            &it.since.map(|at| self.when(at)).unwrap_or_default(),
        )?;
        line(f, "Next", it.next)?;
        line(
            f,
            "Next try",
            &it.next_at.map(|at| self.when(at)).unwrap_or_default(),
        )?;
        line(f, "You can", &it.remedy)?;
        if !self.sync.is_empty() {
            line(f, "Status", &format!("{}, {}", self.sync, self.health))?;
        }
        line(
            f,
            "Last checked",
            &self.checked_at.map_or("never".into(), |at| self.when(at)),
        )
    }

    fn write_ownership(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        line(
            f,
            "Cluster",
            &format!("{} ({})", self.cluster, self.destination),
        )?;
        if let Some(range) = &self.range {
            line(
                f,
                "Slice",
                &format!("{range}, which holds its hash {}", self.hash),
            )?;
        }
        match (&self.owner, self.computed_shard) {
            (Some(owner), _) => {
                line(
                    f,
                    "Owner",
                    &format!("{} (replica {}, {})", owner.host, owner.id, owner.state),
                )?;
                line(
                    f,
                    "Placed there",
                    &format!("{}, because {}", self.when(owner.since), owner.reason),
                )?;
                line(
                    f,
                    "Before that",
                    owner.previous.as_deref().unwrap_or_default(),
                )?;
            }
            (None, Some(shard)) => {
                line(
                    f,
                    "Owner",
                    &format!("stock's shard {shard}: computed, since stock keeps no record"),
                )?;
            }
            (None, None) if self.standing == Standing::Stock => {
                line(f, "Owner", "a stock controller, which keeps no record")?;
            }
            (None, None) => line(f, "Owner", "none")?,
        }
        line(
            f,
            "Moving to",
            self.successor.as_deref().unwrap_or_default(),
        )
    }
}

/// Nothing, if there is no text.
fn line(f: &mut fmt::Formatter<'_>, label: &str, text: &str) -> fmt::Result {
    match text {
        "" => Ok(()),
        text => writeln!(f, "{label:<14}{}", plain(text)),
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_diagnosis(f)?;
        writeln!(f)?;
        self.write_ownership(f)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::install::fixtures::{ago, fleet, install, share, split_fleet};
    use crate::output::uncoloured;

    fn why(install: &Install, name: &str, now: Time) -> String {
        uncoloured(Answer::find(&Checkup::new(install, now), name).unwrap())
    }

    #[test]
    fn the_diagnosis_comes_first_and_the_owner_second() {
        let mut install = split_fleet();
        let outage = json!({"since": ago(90), "error": "Unauthorized\x1b[2J"});
        share(
            &mut install,
            1,
            json!({"clusters": [{"name": "big", "outage": outage}]}),
        );
        let expected = "\
argocd/big-0 is blocked: the cluster cannot be read
  Unauthorized\\u{1b}[2J

Since         90s ago (2001-09-09T01:45:10Z)
Next          Nothing there is changed. The connection is retried by itself.
You can       Fix the network, or the credentials or rights of the cluster's Secret. No restart is needed.
Status        Synced, Healthy
Last checked  60s ago (2001-09-09T01:45:40Z)

Cluster       big (server:https://big)
Slice         80000000-ffffffff, which holds its hash a6b3c905
Owner         controller-1 (replica 2222222222222222, active)
Placed there  5m ago (2001-09-09T01:41:40Z), because its cluster is too large for one replica
Before that   controller-0
";
        assert_eq!(why(&install, "argocd/big-0", ago(0)), expected);
    }

    #[test]
    fn under_stock_the_shard_is_said_to_be_computed() {
        let text = why(&install(fleet(2, &[("a", 1)])), "argocd/a-0", ago(-900));
        assert!(text.contains("stock's shard 1: computed"), "{text}");
        assert!(
            text.starts_with("argocd/a-0 is blocked: it is not being checked\n"),
            "{text}"
        );
    }
}
