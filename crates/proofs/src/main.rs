//! Runs the simulator on many seeds, or replays one.

use std::process::ExitCode;
use std::time::Instant;

const USAGE: &str = "\
Usage: simulate COUNT [FIRST]   run COUNT seeds on every core, from FIRST or else 0
       simulate --replay SEED   run one seed and print everything that happens";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let is_replay = arguments.first().is_some_and(|first| first == "--replay");
    let numbers = arguments[is_replay.into()..]
        .iter()
        .map(|it| it.parse::<u64>());
    let started = Instant::now();
    let result = match (is_replay, numbers.collect::<Result<Vec<_>, _>>().as_deref()) {
        (true, Ok(&[seed])) => tiphys_proofs::replay(seed),
        (false, Ok(&[count])) => tiphys_proofs::simulate(0..count, None),
        (false, Ok(&[count, first])) => {
            tiphys_proofs::simulate(first..first.saturating_add(count), None)
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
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
