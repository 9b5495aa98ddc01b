//! The story that a seed tells: a storm of faults, a calm, one more fault alone, and rest.

use std::ops::Range;

use fastrand::Rng;
use tiphys_ownership::State;
use tiphys_ownership::placement::{Method, PATIENCE};

use crate::estate::Estate;
use crate::faults::Fault;
use crate::process::MAX_DRIFT;
use crate::seeds::for_each_seed;
use crate::world::{Event, HOSTS, World};
use crate::{Bug, Moment, Summary, Violation};

/// From the end of any mixture of faults until everything has an owner.
const RECOVERY_BOUND: Moment = 30_000;
/// Added to that if the longest term may have to be waited out: 10 s more, on the slowest clock.
const LONGER_TERM: Moment = 12_000;
/// From one crash in a healthy fleet until everything has an owner.
const CRASH_BOUND: Moment = 15_000;
/// From the last progress of a wedged replica until it holds nothing.
const WEDGE_BOUND: Moment = 85_000;
/// From the last fault until the last write to any record.
const REST_BOUND: Moment = 600_000;
/// Longer than placement waits before it acts, so a fleet this quiet has stopped for good.
const QUIET: Moment = PATIENCE.as_millis() as Moment * 5 / 4;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("seed {seed}, at {at} ms: {violation}\nReplay it with: cargo simulate --replay {seed}")]
pub struct Failure {
    pub seed: u64,
    pub at: Moment,
    pub violation: Violation,
}

/// Runs the seeds on every core, and stops at the first that fails.
pub fn simulate(seeds: Range<u64>, bug: Option<Bug>) -> Result<Summary, Failure> {
    let run = |seed| {
        std::panic::catch_unwind(|| run(seed, bug, false)).unwrap_or(Err(Failure {
            seed,
            at: 0,
            violation: Violation::Panic,
        }))
    };
    for_each_seed(seeds, run, Summary::add)
}

/// Runs one seed, printing every change at the hub, every fault and every notice.
pub fn replay(seed: u64) -> Result<Summary, Failure> {
    run(seed, None, true)
}

fn run(seed: u64, bug: Option<Bug>, is_traced: bool) -> Result<Summary, Failure> {
    let mut rng = Rng::with_seed(seed);
    let estate = Estate::random(&mut rng);
    let mut world = World::new(rng, estate);
    (world.bug, world.is_traced) = (bug, is_traced);
    match world.tell_story() {
        Ok(()) => Ok(Summary {
            seeds: 1,
            simulated: world.now,
            ..world.summary
        }),
        Err(violation) => Err(Failure {
            seed,
            at: world.now,
            violation,
        }),
    }
}

impl World {
    fn tell_story(&mut self) -> Result<(), Violation> {
        self.storm()?;
        self.recover()?;
        self.lone_fault()?;
        // Waiting out placement's patience costs several times as much as all the rest.
        if self.rng.u8(..8) == 0 {
            self.come_to_rest()?;
        }
        Ok(())
    }

    fn staying(&self) -> Vec<usize> {
        self.processes()
            .filter(|(_, it)| !it.is_leaving)
            .map(|(host, _)| host)
            .collect()
    }

    fn storm(&mut self) -> Result<(), Violation> {
        let rng = &mut self.rng;
        // A few kinds at a time reach corners that all of them together would never leave room for.
        let kinds: Vec<_> = (0..rng.usize(2..10))
            .filter_map(|_| rng.choice(Fault::ALL))
            .collect();
        let is_long = rng.u8(..24) == 0;
        let (length, longest_fault) = if is_long {
            (120_000, 90_000)
        } else {
            (rng.u64(10_000..40_000), 16_000)
        };
        let longest_lull = rng.u64(1_000..8_000) * if is_long { 3 } else { 1 };
        self.faults_until = length;
        self.deletes_records = kinds.contains(&Fault::DeleteRecord);
        self.method = [Method::Legacy, Method::RoundRobin]
            .get(rng.usize(..10))
            .copied()
            .unwrap_or_default();
        self.is_dynamic = rng.bool();
        self.percent_of_format_1 = if rng.u8(..4) == 0 { 50 } else { 0 };
        self.summary.seeds_mixed = (self.percent_of_format_1 > 0).into();
        self.drift = if rng.bool() { MAX_DRIFT } else { 1 };
        self.shard_count = [1, 2, 2, 2, 3, 3, 3, 4][rng.usize(..8)];
        for host in 0..self.shard_count as usize {
            self.agenda.add(rng.u64(..1_500), Event::Starts(host));
        }

        while self.now < length {
            // Faults come in bursts, so that they land inside each other's handling.
            let lull = if self.rng.u8(..3) == 0 {
                100
            } else {
                longest_lull
            };
            let lull = self.rng.u64(1..lull);
            self.run_for(lull.min(length - self.now))?;
            let running: Vec<_> = self.processes().map(|(host, _)| host).collect();
            let until = (self.now + self.rng.u64(1..longest_fault)).min(length);
            match self.rng.choice(running).zip(self.rng.choice(&kinds)) {
                Some((host, &fault)) => drop(self.inflict(fault, host, until)),
                None => self.start(0),
            }
        }
        Ok(())
    }

    fn recover(&mut self) -> Result<(), Violation> {
        // A request that is still on its way, or a start that is still to come, is a fault too.
        self.run_for(
            self.agenda
                .last_at()
                .max(self.no_starts_until)
                .saturating_sub(self.now),
        )?;
        while self.staying().is_empty() {
            match (0..HOSTS).find(|&host| self.hosts[host].is_none()) {
                Some(host) => self.start(host),
                None => self.run_for(1_000)?,
            }
        }
        let calm = self.now;
        self.work_until = calm + RECOVERY_BOUND / 2;
        self.trace(format_args!("the faults have ended"));
        let mut members = self.hub.leases.values().filter_map(|it| it.member());
        let was_deleted = self.summary.faults[Fault::DeleteLease as usize] > 0;
        let is_longer = was_deleted || members.any(|it| it.is_stretched());
        let bound = RECOVERY_BOUND + if is_longer { LONGER_TERM } else { 0 };
        self.run_for(bound + 1_000)?;
        let recovered = self.check_gaps(calm + bound)?;
        self.summary.worst_after_faults = recovered.saturating_sub(calm);
        Ok(())
    }

    /// In a healthy fleet the bounds are tighter.
    fn lone_fault(&mut self) -> Result<(), Violation> {
        let staying = self.staying();
        let Some(&host) = self.rng.choice(&staying).filter(|_| staying.len() > 1) else {
            return Ok(());
        };
        let began = self.now;
        self.resume_work(began + 2_000);
        match self.rng.u8(..32) {
            0 if !self.any_stalled() => {
                self.inflict(Fault::Wedge, host, began + WEDGE_BOUND);
                self.run_for(WEDGE_BOUND)?;
                if self.hosts[host]
                    .as_ref()
                    .is_some_and(|it| !it.holdings.destinations.is_empty())
                {
                    return Err(Violation::WedgedOwner(host));
                }
                self.check_gaps(began).map(drop)
            }
            ..16 => {
                self.crash(host, None);
                self.run_for(CRASH_BOUND + 1_000)?;
                self.summary.worst_after_crash =
                    self.check_gaps(began + CRASH_BOUND)?.saturating_sub(began);
                Ok(())
            }
            _ => {
                self.terminate(host);
                while self.hosts[host].is_some() {
                    self.run_for(1_000)?;
                }
                self.run_for(1_000)?;
                self.check_gaps(began).map(drop)
            }
        }
    }

    fn any_stalled(&self) -> bool {
        self.hub
            .leases
            .values()
            .filter_map(|it| it.member())
            .any(|it| it.state == State::Stalled)
    }

    /// Whether some timer of the protocol's will yet move a slice.
    fn has_pending_timer(&self) -> bool {
        let records = self
            .hub
            .leases
            .values()
            .filter_map(|stored| stored.record());
        self.any_stalled()
            || records
                .flat_map(|it| &it.slices)
                .any(|it| it.is_quarantined())
    }

    fn come_to_rest(&mut self) -> Result<(), Violation> {
        let (began, mut disturbed) = (self.now, self.now);
        self.work_until = began;
        while self.now < disturbed + QUIET {
            self.run_for(10_000)?;
            disturbed = if self.has_pending_timer() {
                self.now
            } else {
                disturbed.max(self.last_record_write)
            };
            if disturbed > began + REST_BOUND {
                return Err(Violation::Restless);
            }
        }
        self.summary.seeds_to_rest = 1;
        self.summary.worst_until_rest = self.last_record_write.saturating_sub(began);
        self.check_gaps(began)?;
        self.check_all_served()
    }
}
