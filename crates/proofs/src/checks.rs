//! The promises, as checks on the simulated world.

use tiphys_ownership::{AppHash, Destination, Slice};

use crate::Moment;
use crate::process::Process;
use crate::world::World;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("hosts {hosts:?} may both write for hash {:08x} of {destination}", hash.0)]
    TwoOwners {
        destination: Destination,
        hash: AppHash,
        hosts: [usize; 2],
    },
    #[error("hosts {hosts:?} may both change a cluster for Application {application}")]
    TwoSyncs {
        application: usize,
        hosts: [usize; 2],
    },
    #[error("part of {destination} has had no owner since {since} ms")]
    Unowned {
        destination: Destination,
        since: Moment,
    },
    #[error("host {0} is wedged, and still holds slices")]
    WedgedOwner(usize),
    #[error("a slice was taken from host {0} while its lease held")]
    Overruled(usize),
    #[error("records are still being written")]
    Restless,
    #[error("the protocol or the simulator panicked")]
    Panic,
}

impl Process {
    fn gives_permit(&self, destination: &Destination, hash: AppHash, now: Moment) -> bool {
        self.gate
            .permit(destination, hash, self.instant(now))
            .is_ok()
    }

    /// The slices it holds under a lease that has not run out, whether or not it has noticed.
    fn slices(&self, destination: &Destination) -> impl Iterator<Item = Slice> {
        let holding = self
            .holdings
            .destinations
            .get(destination)
            .filter(|_| self.holdings.lease_valid);
        holding
            .into_iter()
            .flat_map(|it| &it.slices)
            .map(|held| held.slice)
    }
}

impl World {
    pub fn processes(&self) -> impl Iterator<Item = (usize, &Process)> {
        self.hosts
            .iter()
            .enumerate()
            .filter_map(|(host, it)| Some((host, it.as_ref()?)))
    }

    /// Fails if a process other than `host` can get a Permit for the hash, has one that works, or
    /// has a write in flight. A paused process counts: it could wake at any moment.
    fn check_no_rival(
        &self,
        host: usize,
        destination: &Destination,
        hash: AppHash,
    ) -> Result<(), Violation> {
        let is_rival = |other: &Process| {
            let mut work = other
                .work
                .iter()
                .filter(|it| it.hash == hash && it.destination == *destination);
            other.gives_permit(destination, hash, self.now)
                || work.any(|it| it.is_live(other, self.now))
        };
        match self
            .processes()
            .find(|&(rival, other)| rival != host && is_rival(other))
        {
            Some((rival, _)) => Err(Violation::TwoOwners {
                destination: destination.clone(),
                hash,
                hosts: [host, rival],
            }),
            None => Ok(()),
        }
    }

    /// Run whenever a process's holdings change. Two ranges that overlap share the first hash of
    /// one of them, so trying those hashes, and the ones being worked on, tries them all.
    pub fn check_holdings(&self, host: usize) -> Result<(), Violation> {
        let Some(process) = &self.hosts[host] else {
            return Ok(());
        };
        for (destination, holding) in &process.holdings.destinations {
            for (_, other) in self.processes().filter(|&(other, _)| other != host) {
                let theirs = other.holdings.destinations.get(destination).into_iter();
                let held = theirs.flat_map(|it| &it.slices).chain(&holding.slices);
                let firsts = held.map(|held| AppHash(held.slice.first));
                for hash in firsts.chain(other.work.iter().map(|work| work.hash)) {
                    if holding.slices.iter().any(|held| held.slice.contains(hash))
                        && process.gives_permit(destination, hash, self.now)
                    {
                        self.check_no_rival(host, destination, hash)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Run at each step of work. It trusts nothing but the Permits themselves.
    pub fn check_work(&self, host: usize) -> Result<(), Violation> {
        let Some(process) = &self.hosts[host] else {
            return Ok(());
        };
        let may_sync = |process: &Process, application| {
            let work = process
                .work
                .iter()
                .filter(|work| work.application == application);
            let mut permits = work.filter_map(|work| work.cluster_permit.as_ref());
            permits.any(|permit| permit.check(process.instant(self.now)).is_ok())
        };
        for work in process
            .work
            .iter()
            .filter(|work| work.is_live(process, self.now))
        {
            self.check_no_rival(host, &work.destination, work.hash)?;
            let application = work.application;
            let rival = self
                .processes()
                .find(|&(rival, other)| rival != host && may_sync(other, application));
            if let Some((rival, _)) = rival.filter(|_| may_sync(process, application)) {
                return Err(Violation::TwoSyncs {
                    application,
                    hosts: [host, rival],
                });
            }
        }
        Ok(())
    }

    fn is_owned(&self, destination: &Destination) -> bool {
        let slices = self
            .processes()
            .flat_map(|(_, process)| process.slices(destination));
        slices
            .map(|slice| u64::from(slice.last - slice.first) + 1)
            .sum::<u64>()
            >= 1 << 32
    }

    /// Keeps `gaps` true. Run whenever holdings or the estate change.
    pub fn track_gaps(&mut self) {
        let (now, old) = (self.now, std::mem::take(&mut self.gaps));
        let since = |destination| {
            old.iter()
                .find(|(it, _)| it == destination)
                .map_or(now, |(_, since)| *since)
        };
        let unowned = self
            .knowledge
            .destinations
            .iter()
            .filter(|it| !self.is_owned(it));
        self.gaps = unowned
            .map(|destination| (destination.clone(), since(destination)))
            .collect();
        for (destination, since) in old {
            if !self.gaps.iter().any(|(open, _)| *open == destination) {
                self.closed_gaps.push((destination, since, now));
            }
        }
    }

    /// Fails if, after `deadline`, anything was without an owner for longer than a handoff takes.
    /// Returns when the last gap that was longer ended.
    pub fn check_gaps(&mut self, deadline: Moment) -> Result<Moment, Violation> {
        let open = self
            .gaps
            .iter()
            .map(|(destination, since)| (destination.clone(), *since, self.now));
        let mut last_end = 0;
        for (destination, since, until) in self.closed_gaps.drain(..).chain(open) {
            if until - since < HANDOFF_BOUND {
                continue;
            }
            if until > deadline {
                return Err(Violation::Unowned { destination, since });
            }
            last_end = last_end.max(until);
        }
        Ok(last_end)
    }

    /// Fails unless some gate gives a Permit for each Application. For a fleet at rest.
    pub fn check_all_served(&self) -> Result<(), Violation> {
        for application in &self.estate.applications {
            let destination = crate::estate::destination(application.destination);
            if !self
                .processes()
                .any(|(_, it)| it.gives_permit(&destination, application.hash, self.now))
            {
                return Err(Violation::Unowned {
                    destination,
                    since: self.now,
                });
            }
        }
        Ok(())
    }
}

/// From a planned release to the successor's Permit.
const HANDOFF_BOUND: Moment = 1_000;
