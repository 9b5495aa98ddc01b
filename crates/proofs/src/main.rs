//! Runs a simulator on many seeds, or replays one.

use std::fmt::Display;
use std::process::ExitCode;
use std::time::Instant;

use tiphys_proofs::controller;

const USAGE: &str = "\
Usage: simulate [--controller] COUNT [FIRST]   run COUNT seeds on every core, from FIRST or else 0
       simulate [--controller] --replay SEED   run one seed and print everything that happens

--controller simulates whole replicas, and not the ownership protocol alone.";

fn main() -> ExitCode {
    let mut arguments: Vec<String> = std::env::args().skip(1).collect();
    let mut has = |flag| arguments.extract_if(.., |it| it == flag).count() > 0;
    let (is_whole, is_replay) = (has("--controller"), has("--replay"));
    let numbers: Result<Vec<u64>, _> = arguments.iter().map(|it| it.parse()).collect();
    let seeds = match (is_replay, numbers.as_deref()) {
        (true, Ok(&[seed])) => seed..seed,
        (false, Ok(&[count])) => 0..count,
        (false, Ok(&[count, first])) => first..first.saturating_add(count),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    let started = Instant::now();
    match (is_whole, is_replay) {
        (false, false) => report(tiphys_proofs::simulate(seeds, None), started),
        (false, true) => report(tiphys_proofs::replay(seeds.start), started),
        (true, false) => report(controller::simulate(seeds, None), started),
        (true, true) => report(controller::replay(seeds.start), started),
    }
}

fn report(result: Result<impl Display, impl Display>, started: Instant) -> ExitCode {
    match result {
        Ok(summary) => {
            println!("{summary}\nNo violation, in {:.1?}.", started.elapsed());
            ExitCode::SUCCESS
        }
        Err(failure) => {
            eprintln!("{failure}");
            ExitCode::FAILURE
        }
    }
}
