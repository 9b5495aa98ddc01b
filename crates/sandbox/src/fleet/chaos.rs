//! Faults on real processes, one after another, with the audit log as judge.

use std::collections::BTreeMap;
use std::fmt;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::{Fleet, Overlap, Replicas, Wait, Workload};
use crate::argo::Argo;
use crate::controller::Implementation;

const REPLICAS: usize = 3;
const CLUSTERS: usize = 6;
const CLUSTER_SIZE: usize = 2;
/// Between requests for a refresh of each Application.
const ASKING_PAUSE: Duration = Duration::from_millis(700);
/// From well inside a lease to well past an eviction.
const OUTAGE_MILLIS: std::ops::Range<u64> = 3_000..16_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// SIGKILL, then a new pod.
    Kill,
    /// SIGTERM, then a new pod.
    Terminate,
    /// SIGSTOP, then SIGCONT.
    Pause,
    /// One replica's connections to the hub are closed and refused.
    CutFromHub,
    /// One replica's bytes to and from the hub are held back, and then arrive late.
    StallHubLink,
    HubRestart,
    RollingRestart,
    /// One cluster is removed and another added.
    ClusterChurn,
    /// Someone deletes an ownership record.
    DeleteRecord,
    /// One replica more, and then one fewer.
    Scale,
}

impl Fault {
    pub const ALL: [Self; 10] = [
        Self::Kill,
        Self::Terminate,
        Self::Pause,
        Self::CutFromHub,
        Self::StallHubLink,
        Self::HubRestart,
        Self::RollingRestart,
        Self::ClusterChurn,
        Self::DeleteRecord,
        Self::Scale,
    ];
}

/// What one fault led to.
#[derive(Debug, Clone)]
pub struct Round {
    pub fault: Fault,
    /// When the fault began, or, if it took the hub down, when the hub was back.
    pub clock_start: Timestamp,
    /// The longest that a request for a refresh waited after `clock_start`.
    pub longest: Option<Wait>,
}

impl Round {
    pub fn gap(&self) -> Duration {
        self.longest
            .as_ref()
            .map_or(Duration::ZERO, |wait| wait.length_after(self.clock_start))
    }
}

pub struct Chaos {
    replicas: Replicas,
    fleet: Fleet,
    random: fastrand::Rng,
    start: Timestamp,
    /// Kept up as we go, because the record of a removed cluster is removed too.
    records: BTreeMap<String, String>,
    rounds: Vec<Round>,
    failures: Vec<String>,
}

impl Chaos {
    /// Restarts the hub of `argo`, so that must not be a shared one.
    pub fn start(
        argo: &Argo,
        implementation: &Implementation,
        workload: Workload,
        seed: u64,
    ) -> Result<Self> {
        let start = Timestamp::now();
        let fleet = Fleet::automated(argo, &[CLUSTER_SIZE; CLUSTERS])?;
        let replicas = Replicas::start(argo.controller(implementation), workload, REPLICAS)?;
        argo.wait_all("Synced", Argo::is_synced)?;
        let (records, random) = (fleet.records()?, fastrand::Rng::with_seed(seed));
        Ok(Self {
            replicas,
            fleet,
            random,
            start,
            records,
            rounds: Vec::new(),
            failures: Vec::new(),
        })
    }

    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    /// Every fault once, in an order that depends on the seed.
    pub fn shuffled_faults(&mut self) -> [Fault; 10] {
        let mut faults = Fault::ALL;
        self.random.shuffle(&mut faults);
        faults
    }

    /// Injects `fault` while Applications are being refreshed and synced, and returns once each has
    /// answered again. It does not wait for the fleet to settle: the next fault meets the moves
    /// that this one caused.
    ///
    /// `None` if the fleet does not recover. The report then says why.
    pub fn inject(&mut self, fault: Fault) -> Option<&Round> {
        match self.play_round(fault) {
            Ok(round) => Some(self.rounds.push_mut(round)),
            Err(error) => {
                self.failures
                    .push(format!("{fault:?} did not end well: {error:#}"));
                None
            }
        }
    }

    fn play_round(&mut self, fault: Fault) -> Result<Round> {
        let round_start = Timestamp::now();
        let asking = self
            .fleet
            .keep_asking(self.fleet.applications(), ASKING_PAUSE);
        self.fleet.commit(&round_start.to_string())?;
        // Somewhere among the syncs that the commit starts.
        sleep(Duration::from_millis(self.random.u64(0..1500)));

        let mut clock_start = Timestamp::now();
        self.apply(fault)?;
        if fault == Fault::HubRestart {
            clock_start = Timestamp::now();
        }
        self.fleet.census()?;
        drop(asking);

        self.records.extend(self.fleet.records()?);
        for index in 0..self.replicas.len() {
            if let Some(status) = self.replicas[index].exit_status() {
                let pod = self.replicas.replace(index)?;
                self.failures.push(format!(
                    "{} ended by itself ({status}):\n{}",
                    pod.user(),
                    pod.log_tail()
                ));
            }
        }
        let waits = self.fleet.history(round_start)?.waits();
        let longest = waits
            .into_iter()
            // A request made as the round ends is answered in the next. Left open, it would seem
            // to have waited until the report.
            .map(|wait| Wait {
                answered: wait.answered.or(Some(Timestamp::now())),
                ..wait
            })
            .max_by_key(|wait| wait.length_after(clock_start));
        Ok(Round {
            fault,
            clock_start,
            longest,
        })
    }

    fn apply(&mut self, fault: Fault) -> Result<()> {
        let index = self.random.usize(..self.replicas.len());
        let outage = Duration::from_millis(self.random.u64(OUTAGE_MILLIS));
        let victim = &self.replicas[index];
        match fault {
            Fault::Kill => {
                victim.kill();
                self.replicas.replace(index)?;
            }
            Fault::Terminate => drop(self.replicas.restart(index)?),
            Fault::Pause => {
                victim.pause();
                sleep(outage);
                victim.resume();
            }
            Fault::CutFromHub | Fault::StallHubLink => {
                let link = victim.hub_link();
                if fault == Fault::CutFromHub {
                    link.cut()
                } else {
                    link.stall()
                }
                sleep(outage);
                link.restore();
            }
            Fault::HubRestart => {
                let hub = self.fleet.argo().hub().process();
                hub.kill();
                sleep(outage / 2);
                hub.restart()?;
            }
            Fault::RollingRestart => drop(self.replicas.roll()?),
            Fault::ClusterChurn => {
                if let Some(cluster) = self.random.choice(self.fleet.clusters()) {
                    self.fleet.remove_cluster(&cluster)?;
                }
                self.fleet.add_cluster(CLUSTER_SIZE)?;
            }
            Fault::DeleteRecord => {
                if let Some(record) = self.random.choice(self.fleet.records()?.into_values()) {
                    self.fleet.argo().leases().delete(&record)?;
                }
            }
            Fault::Scale => {
                self.replicas.scale(REPLICAS + 1)?;
                sleep(outage / 2);
                self.replicas.scale(REPLICAS)?;
            }
        }
        Ok(())
    }

    /// Checks that a last commit is deployed everywhere, and then judges the whole run.
    /// `bound` is the longest that a request for a refresh may wait.
    pub fn finish(self, bound: Duration) -> Result<Report> {
        let revision = self.fleet.commit("last")?;
        self.fleet
            .applications()
            .iter()
            .try_for_each(|name| self.fleet.argo().request_refresh(name))?;
        let deployed = self
            .fleet
            .argo()
            .wait_all("Synced to the last commit", |application| {
                Argo::is_synced(application)
                    && application["status"]["sync"]["revision"] == *revision
            });
        let history = self.fleet.history(self.start)?;
        Ok(Report {
            bound,
            writes: history.writes().count(),
            changes_of_writer: history.changes_of_writer().len(),
            overlaps: history.overlaps(&self.records),
            other_violations: self
                .failures
                .into_iter()
                .chain(deployed.err().map(|error| format!("{error:#}")))
                .collect(),
            rounds: self.rounds,
        })
    }
}

#[derive(Debug, Clone)]
pub struct Report {
    pub rounds: Vec<Round>,
    pub bound: Duration,
    /// To Applications, by replicas.
    pub writes: usize,
    pub changes_of_writer: usize,
    pub overlaps: Vec<Overlap>,
    other_violations: Vec<String>,
}

impl Report {
    pub fn violations(&self) -> Vec<String> {
        let gaps = self
            .rounds
            .iter()
            .filter(|round| round.gap() > self.bound)
            .filter_map(|round| {
                let (application, gap) = (&round.longest.as_ref()?.application, round.gap());
                Some(format!(
                    "{application} waited {gap:.1?} after {:?} at {}",
                    round.fault, round.clock_start
                ))
            });
        self.overlaps
            .iter()
            .map(Overlap::to_string)
            .chain(gaps)
            .chain(self.other_violations.clone())
            .collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "| Fault | Injected | Longest wait for a refresh |\n|---|---|---|"
        )?;
        for fault in Fault::ALL {
            let gaps = || {
                self.rounds
                    .iter()
                    .filter(|round| round.fault == fault)
                    .map(Round::gap)
            };
            if let Some(longest) = gaps().max() {
                writeln!(
                    f,
                    "| {fault:?} | {} | {:.1} s |",
                    gaps().count(),
                    longest.as_secs_f64()
                )?;
            }
        }
        let violations = self.violations();
        writeln!(
            f,
            "\n{} faults, {} writes to Applications, {} changes of writer. Violations, with a bound of {} s: {}",
            self.rounds.len(),
            self.writes,
            self.changes_of_writer,
            self.bound.as_secs(),
            violations.len()
        )?;
        violations
            .iter()
            .try_for_each(|violation| writeln!(f, "- {violation}"))
    }
}
