//! An hour of churn, to see whether memory stays flat.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use tiphys_sandbox::Controller;

use super::meter::usage;
use super::world::{World, application_name};
use crate::bench::{Findings, mebibytes};
use crate::progress::Step;

const ROUND: Duration = Duration::from_secs(60);
const ROUNDS: usize = 60;
const ROUNDS_PER_READING: usize = 5;
/// One in this many Applications and Pods is replaced in each round.
const SHARE: usize = 10;

/// Returns the readings of the heap.
pub fn run(world: &mut World, replicas: &[Controller], step: &Step) -> Result<Findings> {
    let (start, mut readings) = (Instant::now(), Findings::new());
    for round in 1..=ROUNDS {
        churn(world, round)?;
        sleep((ROUND * round as u32).saturating_sub(start.elapsed()));
        let heap = format!("{:.1}", mebibytes(usage(replicas)?.heap_bytes));
        step.show(&format!("  minute {round}: {heap} MiB of heap"));
        if round % ROUNDS_PER_READING == 0 {
            readings.push((format!("Heap MiB after {round} minutes of churn"), heap));
        }
    }
    Ok(readings)
}

/// New Pods have new names and new Applications new UIDs, so whatever is kept by either must grow.
fn churn(world: &mut World, round: usize) -> Result<()> {
    world.commit()?;
    world.restart_containers()?;
    let pods = |namespace| world.workloads.api().objects("v1", "Pod", namespace);
    let all = pods("").list()?;
    for pod in all.iter().skip(round % SHARE).step_by(SHARE) {
        let text = |key: &str| pod["metadata"][key].as_str().unwrap_or_default();
        pods(text("namespace")).delete(text("name"))?;
    }
    for index in (round % SHARE..world.shape.applications).step_by(SHARE) {
        world.argo.applications().delete(&application_name(index))?;
        world.create_application(index)?;
    }
    Ok(())
}
