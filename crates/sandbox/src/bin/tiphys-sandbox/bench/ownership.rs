//! `cargo bench-ownership`: failover, balance, moves and writes at rest.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use tiphys_sandbox::fleet::{Fleet, Owners, Replicas, Workload};
use tiphys_sandbox::{Argo, Cluster, Implementation, Sandbox, Usage, wait_within};

use super::{Contenders, Findings, mebibytes, seconds, side_by_side, tuned};
use crate::progress::step;

/// After this an Application counts as orphaned.
const GIVE_UP: Duration = Duration::from_secs(60);
/// How long no owner may change before the fleet counts as settled. Longer than a planning round.
const SETTLED: Duration = Duration::from_secs(12);

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Scenario {
    /// SIGTERM, SIGKILL and a rolling restart of a StatefulSet of 3.
    Failover,
    /// The same of a Deployment in dynamic mode.
    DynamicFailover,
    /// Clusters of 10, 50 and 500 Applications on 3 replicas.
    Balance,
    /// Adding clusters, and adding a replica.
    Moves,
    /// Writes to the hub while nothing happens.
    Rest,
}

/// Measures failover, balance, moves and writes at rest, all from the audit log.
#[derive(clap::Args)]
pub struct OwnershipBench {
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "failover,dynamic-failover,balance,moves,rest"
    )]
    scenarios: Vec<Scenario>,
    /// The sizes of the clusters in the balance scenario.
    #[arg(long, value_delimiter = ',', default_value = "10,50,500")]
    sizes: Vec<usize>,
    #[command(flatten)]
    contenders: Contenders,
}

impl OwnershipBench {
    pub fn run(self) -> Result<()> {
        let implementations = self.contenders.prepare()?;
        let sandbox = Sandbox::new()?;
        let hub = step("Start the hub", || Cluster::start(&sandbox))?;
        for scenario in &self.scenarios {
            let mut columns = Vec::new();
            for implementation in &implementations {
                let mut trial = Trial {
                    hub: &hub,
                    implementation,
                    findings: Findings::new(),
                };
                step(
                    &format!("{scenario:?}, {}", implementation.name()),
                    || match scenario {
                        Scenario::Failover => trial.failover(Workload::StatefulSet),
                        Scenario::DynamicFailover => trial.failover(Workload::Deployment),
                        Scenario::Balance => trial.balance(&self.sizes),
                        Scenario::Moves => trial.moves(),
                        Scenario::Rest => trial.rest(),
                    },
                )?;
                columns.push((implementation.name(), trial.findings));
            }
            let columns: Vec<_> = columns
                .iter()
                .map(|(name, findings)| (*name, findings))
                .collect();
            println!("\n### {scenario:?}\n\n{}", side_by_side(&columns));
        }
        Ok(())
    }
}

struct Trial<'a> {
    hub: &'a Cluster,
    implementation: &'a Implementation,
    findings: Findings,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Loss {
    Terminated,
    Killed,
    KilledForGood,
}

impl Trial<'_> {
    fn start(
        &self,
        sizes: &[usize],
        workload: Workload,
        count: usize,
    ) -> Result<(Fleet, Replicas)> {
        let argo = Argo::install(self.hub, &self.hub.sandbox().unique("argocd"))?;
        let fleet = Fleet::manual(&argo, sizes)?;
        let replicas = Replicas::start(tuned(&argo, self.implementation), workload, count)?;
        Ok((fleet, replicas))
    }

    fn found(&mut self, name: impl Into<String>, value: impl ToString) {
        self.findings.push((name.into(), value.to_string()));
    }

    fn failover(&mut self, workload: Workload) -> Result<()> {
        let (fleet, mut replicas) = self.start(&[3; 9], workload, 3)?;
        self.lose_a_replica(&fleet, &mut replicas, Loss::Terminated)?;
        self.lose_a_replica(&fleet, &mut replicas, Loss::Killed)?;

        settle(&fleet)?;
        let start = Timestamp::now();
        let asking = fleet.keep_asking(fleet.applications(), Duration::from_millis(250));
        replicas.roll()?;
        drop(asking);
        let orphans =
            Owners::census_within(GIVE_UP, fleet.argo(), &fleet.applications())?.orphans();
        let longest = fleet.history(start)?.longest_wait();
        self.found(
            "Rolling restart: longest wait for a refresh",
            gap(longest, orphans.len()),
        );

        self.lose_a_replica(&fleet, &mut replicas, Loss::KilledForGood)
    }

    /// A new pod starts the moment that the old one has ended, which no real cluster manages.
    fn lose_a_replica(&mut self, fleet: &Fleet, replicas: &mut Replicas, loss: Loss) -> Result<()> {
        let owners = settle(fleet)?;
        let loads = replicas
            .iter()
            .map(|replica| owners.of_replica(replica.user()))
            .enumerate();
        let (index, applications) = loads
            .max_by_key(|(_, owned)| owned.len())
            .context("no replica")?;
        let victim = replicas[index].user().to_owned();

        let start = Timestamp::now();
        let asking = fleet.keep_asking(applications.clone(), Duration::from_millis(50));
        sleep(Duration::from_secs(1));
        let fault = Timestamp::now();
        match loss {
            Loss::Terminated => drop(replicas[index].stop()?),
            Loss::Killed | Loss::KilledForGood => replicas[index].kill(),
        }
        if loss != Loss::KilledForGood {
            replicas.replace(index)?;
        }
        let first_answers = || -> Result<Vec<Timestamp>> {
            let history = fleet.history(fault)?;
            let first = |name: &String| {
                history
                    .answers()
                    .find(|write| write.name == *name && write.user != victim)
            };
            Ok(applications
                .iter()
                .filter_map(first)
                .map(|write| write.completed)
                .collect())
        };
        wait_within(GIVE_UP, "answers", || {
            Ok((first_answers()?.len() == applications.len()).then_some(()))
        })
        .ok();
        drop(asking);

        let answers = first_answers()?;
        let last = answers
            .iter()
            .max()
            .unwrap_or(&fault)
            .duration_since(fault)
            .unsigned_abs();
        let what = match loss {
            Loss::Terminated => "SIGTERM and a new pod",
            Loss::Killed => "SIGKILL and a new pod",
            Loss::KilledForGood => "SIGKILL and no new pod",
        };
        self.found(
            format!("{what}: until another replica has reconciled all"),
            gap(last, applications.len() - answers.len()),
        );
        if loss == Loss::Terminated {
            let history = fleet.history(start)?;
            self.found(
                "SIGTERM: longest wait for a refresh",
                seconds(history.longest_wait()),
            );
            if let Some(longest) = history.handoff_gaps(&fleet.records()?).into_iter().max() {
                self.found(
                    "SIGTERM: longest from release to the successor's write",
                    seconds(longest),
                );
            }
        }
        Ok(())
    }

    fn balance(&mut self, sizes: &[usize]) -> Result<()> {
        let start = Timestamp::now();
        let (fleet, replicas) = self.start(sizes, Workload::StatefulSet, 3)?;
        let ready = Timestamp::now();
        let owners = settle(&fleet)?;
        let history = fleet.history(start)?;
        let last_move = history
            .changes_of_writer()
            .last()
            .map_or(ready, |(_, write)| write.completed);
        let each = |cells: Vec<String>| cells.join(" / ");
        let loads = replicas
            .iter()
            .map(|replica| owners.of_replica(replica.user()).len().to_string());
        self.found("Applications of each replica", each(loads.collect()));
        self.found(
            "Busiest, as a multiple of the mean",
            format!("{:.2}", owners.skew(replicas.len())),
        );
        self.found(
            "From ready to the last move",
            seconds(
                last_move
                    .duration_since(ready)
                    .try_into()
                    .unwrap_or_default(),
            ),
        );

        let usages = || {
            replicas
                .iter()
                .map(|replica| replica.usage())
                .collect::<Result<Vec<Usage>>>()
        };
        let before = usages()?;
        for _ in 0..3 {
            fleet.census()?;
        }
        let after = usages()?;
        let cpu = after
            .iter()
            .zip(before)
            .map(|(after, before)| format!("{:.2}", (after.cpu - before.cpu).as_secs_f64()));
        self.found(
            "CPU seconds of each to refresh all 3 times",
            each(cpu.collect()),
        );
        let heaps = after
            .iter()
            .map(|usage| format!("{:.0}", mebibytes(usage.heap_bytes)));
        self.found("Heap MiB of each", each(heaps.collect()));
        Ok(())
    }

    fn moves(&mut self) -> Result<()> {
        // Stock follows a change of replica count only by restarting every pod.
        let (mut fleet, mut replicas) = self.start(&[2; 20], Workload::StatefulSet, 4)?;
        let mut owners = settle(&fleet)?;
        let mut moved = Vec::new();
        for _ in 0..3 {
            fleet.add_cluster(2)?;
            let before = std::mem::replace(&mut owners, settle(&fleet)?);
            moved.push(owners.moved_since(&before).len().to_string());
        }
        self.found(
            "20 clusters of 2 on 4 replicas; Applications moved as 3 are added one by one",
            moved.join(", "),
        );

        let restarted = if *self.implementation == Implementation::Stock {
            drop(replicas);
            replicas = Replicas::start(
                tuned(fleet.argo(), self.implementation),
                Workload::StatefulSet,
                5,
            )?;
            4
        } else {
            replicas.scale(5)?;
            0
        };
        let after = settle(&fleet)?;
        let pod =
            |owners: &Owners, name: &str| Some(owners.of(name)?.split('~').next()?.to_owned());
        let moved = fleet
            .applications()
            .iter()
            .filter(|name| pod(&owners, name) != pod(&after, name))
            .count();
        let least = after.len() / replicas.len();
        self.found(
            format!("From 4 replicas to 5: Applications moved, where a fifth is {least}"),
            moved,
        );
        self.found("From 4 replicas to 5: pods restarted", restarted);
        self.found(
            "From 4 replicas to 5: busiest, as a multiple of the mean",
            format!("{:.2}", after.skew(5)),
        );
        Ok(())
    }

    fn rest(&mut self) -> Result<()> {
        const WINDOW: Duration = Duration::from_secs(20);

        for (count, clusters) in [(2, 4), (2, 32), (4, 32)] {
            let (fleet, _replicas) = self.start(&vec![1; clusters], Workload::Deployment, count)?;
            settle(&fleet)?;
            let start = Timestamp::now();
            sleep(WINDOW);
            // Each Application's status is written once in each period of resync, whoever owns it.
            let writes = self.hub.audit().events(|event| {
                event.received >= start && event.is_write() && event.resource != "applications"
            })?;
            let per_minute = writes.len() as f64 * 60.0 / WINDOW.as_secs_f64();
            let name = format!(
                "{count} replicas, {clusters} clusters: writes a minute, less those to Applications"
            );
            self.found(name, format!("{per_minute:.0}"));
        }
        Ok(())
    }
}

/// Returns the owners once they have stayed the same for [`SETTLED`].
fn settle(fleet: &Fleet) -> Result<Owners> {
    let census = || Owners::census_within(GIVE_UP, fleet.argo(), &fleet.applications());
    let (mut owners, mut since) = (census()?, Instant::now());
    wait_within(10 * GIVE_UP, "the owners to stop changing", || {
        sleep(Duration::from_secs(2));
        let now = census()?;
        if now != owners {
            (owners, since) = (now, Instant::now());
        }
        Ok((since.elapsed() >= SETTLED).then(|| owners.clone()))
    })
}

fn gap(length: Duration, orphans: usize) -> String {
    match orphans {
        0 => seconds(length),
        _ => format!("{orphans} orphaned after {} s", GIVE_UP.as_secs()),
    }
}
