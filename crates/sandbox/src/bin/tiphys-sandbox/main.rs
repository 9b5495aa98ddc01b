//! The commands behind `cargo demo`, `cargo chaos` and the benchmarks.

mod bench;
mod build;
mod chaos;
mod demo;
mod progress;

use std::process::ExitCode;

use clap::Parser;
use console::style;

/// Runs Tiphys on a real local Argo CD. Everything listens on loopback and ends with this command.
#[derive(Parser)]
enum Command {
    Demo(demo::Demo),
    Chaos(chaos::ChaosRun),
    BenchOwnership(bench::ownership::OwnershipBench),
    BenchCost(bench::cost::CostBench),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Demo(demo) => demo.run(),
        Command::Chaos(chaos) => chaos.run(),
        Command::BenchOwnership(bench) => bench.run(),
        Command::BenchCost(bench) => bench.run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{} {error:#}", style("error:").for_stderr().red().bold());
            ExitCode::FAILURE
        }
    }
}
