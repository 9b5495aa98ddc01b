//! Runs several replicas of the real shell, `reconcile` and ownership together on a paused clock.
//!
//! Only what lies behind [`tiphys_controller::Outside`] and [`tiphys_fleet::LeaseStore`] is faked.
//! A [`Simulation`](simulation::Simulation) is told a story, by a test or from a seed, while the
//! judge checks what users need: see [`Violation`].

mod cluster;
mod fakes;
mod feed;
pub mod git;
pub mod hub;
pub mod judge;
pub mod manifests;
pub mod setup;
pub mod simulation;
mod story;
mod world;

use std::ops::Range;

pub use self::judge::{Tally, Violation};
pub use self::setup::Bug;
use crate::seeds::for_each_seed;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("seed {seed}: {violation}\nReplay it with: cargo simulate --controller --replay {seed}")]
pub struct Failure {
    pub seed: u64,
    pub violation: Violation,
}

/// Runs the seeds on every core, and stops at the first that fails.
pub fn simulate(seeds: Range<u64>, bug: Option<Bug>) -> Result<Tally, Failure> {
    let run = |seed| {
        let told = std::panic::catch_unwind(|| story::tell(seed, bug, false));
        (told.unwrap_or(Err(Violation::Panic))).map_err(|violation| Failure { seed, violation })
    };
    for_each_seed(seeds, run, Tally::add)
}

/// Runs one seed, printing the story and every write.
pub fn replay(seed: u64) -> Result<Tally, Failure> {
    story::tell(seed, None, true).map_err(|violation| Failure { seed, violation })
}
