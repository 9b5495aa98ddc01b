//! What a run of the simulator went through, so that "no violation" can be weighed.

use std::fmt;

use tiphys_ownership::{Notice, Slice};

use crate::Moment;
use crate::faults::Fault;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub seeds: u64,
    /// The seeds that were followed until movement had ended.
    pub seeds_to_rest: u64,
    pub simulated: Moment,
    pub faults: [u64; Fault::ALL.len()],
    pub moves: u64,
    pub moves_of_parts: u64,
    pub caches_started: u64,
    pub evictions: u64,
    pub revocations: u64,
    pub quarantines: u64,
    pub stalls: u64,
    pub stretches: u64,
    pub lapses: u64,
    /// The seeds in which some replicas read only format 1.
    pub seeds_mixed: u64,
    pub cluster_writes: u64,
    /// The longest times until everything had an owner again, and until movement ended.
    pub worst_after_faults: Moment,
    pub worst_after_crash: Moment,
    pub worst_until_rest: Moment,
}

impl Summary {
    pub(crate) fn count(&mut self, notice: &Notice) {
        match notice {
            Notice::Took {
                moved, quarantine, ..
            } => {
                self.moves += 1;
                self.moves_of_parts += u64::from(moved.slice != Slice::WHOLE);
                self.quarantines += u64::from(quarantine.is_some());
            }
            Notice::Evicted(_) => self.evictions += 1,
            Notice::Revoked { .. } => self.revocations += 1,
            Notice::Stalled => self.stalls += 1,
            Notice::Stretched => self.stretches += 1,
            Notice::Lapsed => self.lapses += 1,
            _ => {}
        }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.seeds += other.seeds;
        self.seeds_to_rest += other.seeds_to_rest;
        self.simulated += other.simulated;
        (self.faults.iter_mut().zip(other.faults)).for_each(|(sum, count)| *sum += count);
        self.moves += other.moves;
        self.moves_of_parts += other.moves_of_parts;
        self.caches_started += other.caches_started;
        self.evictions += other.evictions;
        self.revocations += other.revocations;
        self.quarantines += other.quarantines;
        self.stalls += other.stalls;
        self.stretches += other.stretches;
        self.lapses += other.lapses;
        self.seeds_mixed += other.seeds_mixed;
        self.cluster_writes += other.cluster_writes;
        self.worst_after_faults = self.worst_after_faults.max(other.worst_after_faults);
        self.worst_after_crash = self.worst_after_crash.max(other.worst_after_crash);
        self.worst_until_rest = self.worst_until_rest.max(other.worst_until_rest);
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = |count: u64, what: &dyn fmt::Display| writeln!(f, "{count:>12}  {what}");
        row(self.seeds, &"seeds")?;
        row(self.seeds_to_rest, &"  followed until movement had ended")?;
        row(self.seeds_mixed, &"  with replicas of format 1")?;
        row(self.simulated / 3_600_000, &"hours simulated")?;
        row(self.faults.iter().sum(), &"faults and edits")?;
        for (fault, count) in Fault::ALL.iter().zip(self.faults) {
            row(count, &format_args!("  {fault:?}"))?;
        }
        row(self.moves, &"slices taken")?;
        row(self.moves_of_parts, &"  of a split destination")?;
        row(self.quarantines, &"  into quarantine")?;
        row(self.caches_started, &"caches started")?;
        row(self.evictions, &"evictions")?;
        row(self.stretches, &"terms stretched")?;
        row(self.lapses, &"leases lapsed")?;
        row(self.stalls, &"stalls")?;
        row(self.revocations, &"handoffs that had to revoke Permits")?;
        row(self.cluster_writes, &"writes to clusters")?;
        row(
            self.worst_after_crash,
            &"ms at worst from a lone crash until all was owned",
        )?;
        row(
            self.worst_after_faults,
            &"ms at worst from the end of the faults until all was owned",
        )?;
        row(self.worst_until_rest, &"ms at worst until movement ended")
    }
}
