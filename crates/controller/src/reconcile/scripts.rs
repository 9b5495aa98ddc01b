//! Runs users' Lua and jq where they can delay no other cluster, within an Application's budget.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::outside::Sources;

/// What one comparison or step may spend on scripts. The Application then rests for as long, and
/// goes on from where it stopped.
pub(super) const BUDGET: Duration = Duration::from_secs(5);

pub(super) struct Scripts<'a, S> {
    sources: &'a S,
    /// The cluster's.
    turns: &'a Semaphore,
    spent: Mutex<Duration>,
}

impl<'a, S: Sources> Scripts<'a, S> {
    pub fn new(sources: &'a S, turns: &'a Semaphore) -> Self {
        Self {
            sources,
            turns,
            spent: Mutex::default(),
        }
    }

    /// Work that runs no scripts is quick, and stays on its worker.
    pub async fn run<T>(&self, has_scripts: bool, work: impl FnOnce() -> T) -> T {
        if !has_scripts {
            return work();
        }
        let _turn = self.turns.acquire().await;
        self.sources.off_workers(work)
    }

    /// As [`Self::run`], and the time counts against the budget.
    pub async fn run_charged<T>(&self, has_scripts: bool, work: impl FnOnce() -> T) -> T {
        match has_scripts {
            true => self.run(true, || self.charge(work)).await,
            false => work(),
        }
    }

    /// For a script inside work that is already off the workers.
    pub fn charge<T>(&self, script: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let output = script();
        *self.spent.lock() += began.elapsed();
        output
    }

    pub fn are_over_budget(&self) -> bool {
        *self.spent.lock() >= BUDGET
    }
}
