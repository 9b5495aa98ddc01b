//! Faults on real processes, one after another, with the audit log as judge.

mod report;

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

pub use self::report::Report;
use super::{Fleet, History, Replicas, Wait, Workload};
use crate::argo::Argo;
use crate::controller::Implementation;
use crate::gateway::{Gateway, Trouble};

const REPLICAS: usize = 3;
const CLUSTERS: usize = 6;
const CLUSTER_SIZE: usize = 2;
/// Between requests for a refresh of each Application.
const ASKING_PAUSE: Duration = Duration::from_millis(700);
/// From well inside a lease to well past an eviction.
const OUTAGE_MILLIS: std::ops::Range<u64> = 3_000..16_000;
const SLOW_WRITE: Duration = Duration::from_millis(4_500);
/// How much longer a takeover may be while a slow hub has stretched the replicas' Leases.
const STRETCH: Duration = Duration::from_secs(10);
/// The clusters are namespaces of the hub. For this long after its restart they may be unreachable.
const RECONNECTION: SignedDuration = SignedDuration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// SIGKILL, then a new pod.
    Kill,
    /// SIGKILL and a restart in the same pod, three times.
    RepeatedKills,
    /// SIGTERM, then a new pod.
    Terminate,
    /// SIGSTOP, then SIGCONT.
    Pause,
    /// One replica's connections to the hub are closed and refused.
    CutFromHub,
    /// One replica's bytes to and from the hub are held back, and then arrive late.
    StallHubLink,
    HubRestart,
    /// Each write to the hub takes 4.5 s.
    SlowHub,
    /// The hub answers four requests in five with 429.
    ThrottledHub,
    RollingRestart,
    /// One cluster is removed and another added.
    ClusterChurn,
    /// Someone deletes an ownership record.
    DeleteRecord,
    /// One replica more, and then one fewer.
    Scale,
}

impl Fault {
    pub const ALL: [Self; 13] = [
        Self::Kill,
        Self::RepeatedKills,
        Self::Terminate,
        Self::Pause,
        Self::CutFromHub,
        Self::StallHubLink,
        Self::HubRestart,
        Self::SlowHub,
        Self::ThrottledHub,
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
    pub began: Timestamp,
    /// Added to the bound on its waits.
    pub allowance: Duration,
    /// When the fault began, or, if it was the hub's, when the hub was well again.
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
    gateway: Gateway,
    random: fastrand::Rng,
    start: Timestamp,
    /// Kept up as we go, because the record of a removed cluster is removed too.
    records: BTreeMap<String, String>,
    rounds: Vec<Round>,
    failures: Vec<String>,
}

impl Chaos {
    /// Restarts the hub of `argo`, so that must not be a shared one. Half of the clusters get an
    /// Application of `big_objects` objects.
    pub fn start(
        argo: &Argo,
        implementation: &Implementation,
        workload: Workload,
        big_objects: usize,
        seed: u64,
    ) -> Result<Self> {
        let start = Timestamp::now();
        let mut fleet = Fleet::automated(argo, &[CLUSTER_SIZE; CLUSTERS])?;
        fleet.add_big_applications(&fleet.clusters()[..CLUSTERS / 2], big_objects)?;
        let gateway = Gateway::to(argo.hub())?;
        let template = argo.controller(implementation).through(&gateway);
        let replicas = Replicas::start(template, workload, REPLICAS)?;
        argo.wait_all("Synced", Argo::is_synced)?;
        let (records, random) = (fleet.records()?, fastrand::Rng::with_seed(seed));
        Ok(Self {
            replicas,
            fleet,
            gateway,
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
    pub fn shuffled_faults(&mut self) -> [Fault; 13] {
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

        let leases = self.fleet.argo().leases().list()?;
        let is_stretched =
            (leases.iter()).any(|it| it["metadata"]["annotations"]["tiphys/format"] == "2");
        let began = Timestamp::now();
        self.apply(fault)?;
        let clock_start = match fault {
            Fault::HubRestart | Fault::SlowHub | Fault::ThrottledHub => Timestamp::now(),
            _ => began,
        };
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
            began,
            allowance: if is_stretched {
                STRETCH
            } else {
                Duration::ZERO
            },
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
            Fault::RepeatedKills => {
                for _ in 0..3 {
                    victim.restart()?;
                    sleep(outage / 4);
                }
            }
            Fault::SlowHub | Fault::ThrottledHub => {
                self.gateway.set(match fault {
                    Fault::SlowHub => Trouble::SlowWrites(SLOW_WRITE),
                    _ => Trouble::Throttled(80),
                });
                sleep(outage + STRETCH);
                self.gateway.set(Trouble::None);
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

    /// Applications that turned Unknown without a cause, and replicas evicted for the hub's slowness.
    fn needless_alarms(&self, history: &History) -> Vec<String> {
        let during = |faults: &[Fault], after: SignedDuration, at: Timestamp| {
            let mut rounds = self.rounds.iter().filter(|it| faults.contains(&it.fault));
            rounds.any(|round| (round.began..round.clock_start + after).contains(&at))
        };
        let unknowns = history.unknowns().into_iter().filter_map(|write| {
            let (name, at, message) = (&write.name, write.received, write.unknown.as_ref()?);
            let has_cause = !message.is_empty() && during(&[Fault::HubRestart], RECONNECTION, at);
            (!has_cause)
                .then(|| format!("{name} turned Unknown without a cause at {at}: {message}"))
        });
        let slow = [Fault::SlowHub, Fault::ThrottledHub];
        let evictions = (history.evictions().into_iter())
            .filter(|write| during(&slow, SignedDuration::ZERO, write.received))
            // The victim of an earlier fault is rightly evicted, and renews no more.
            .filter(|write| {
                history.lease_writes().any(|it| {
                    it.name == write.name
                        && it.user != write.user
                        && it.verb == "update"
                        && during(&slow, SignedDuration::ZERO, it.received)
                })
            })
            .map(|write| {
                format!(
                    "{} was evicted on a slow hub at {}",
                    write.name, write.received
                )
            });
        unknowns.chain(evictions).collect()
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
        let needless = self.needless_alarms(&history);
        Ok(Report {
            bound,
            writes: history.writes().count(),
            changes_of_writer: history.changes_of_writer().len(),
            overlaps: history.overlaps(&self.records),
            other_violations: self
                .failures
                .into_iter()
                .chain(needless)
                .chain(deployed.err().map(|error| format!("{error:#}")))
                .collect(),
            rounds: self.rounds,
        })
    }
}
