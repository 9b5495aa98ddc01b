//! The verdict on a chaos run.

use std::fmt;
use std::time::Duration;

use super::{Fault, Round};
use crate::fleet::Overlap;

#[derive(Debug, Clone)]
pub struct Report {
    pub rounds: Vec<Round>,
    pub bound: Duration,
    /// To Applications, by replicas.
    pub writes: usize,
    pub changes_of_writer: usize,
    pub overlaps: Vec<Overlap>,
    pub(super) other_violations: Vec<String>,
}

impl Report {
    pub fn violations(&self) -> Vec<String> {
        let gaps = self
            .rounds
            .iter()
            .filter(|round| round.gap() > self.bound + round.allowance)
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
