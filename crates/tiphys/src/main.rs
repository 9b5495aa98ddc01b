//! The `tiphys` command: a table of subcommands, and their exit codes.

mod application;
mod doctor;
mod drain;
mod install;
mod kubectl;
mod output;
mod plan;
mod server;
mod status;
mod wait;
mod why;

use clap::{CommandFactory, Parser};

use crate::output::Outcome;

/// An Argo CD application controller whose sharding can be trusted
#[derive(Parser)]
#[command(name = "tiphys", version, max_term_width = 100)]
#[command(after_help = "Exit status: 0 for good, 1 for findings or failure, 2 for could not run.")]
enum Command {
    /// Show replicas, clusters, slices, load and handoffs, from the ownership records
    Status(status::Flags),
    /// Say who owns an Application, since when, why, and when it was last checked
    Why(why::Flags),
    /// Move all work off a replica, or undo that
    Drain(drain::Flags),
    /// Find neglected Applications and sharding mistakes, under stock or Tiphys
    Doctor(doctor::Flags),
    /// Compare the sharding methods on your fleet, and see what a change would move
    Plan(plan::Flags),
    /// Wait until a controller has checked Applications anew and found them Synced and Healthy
    Wait(wait::Flags),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(tiphys completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[tokio::main]
async fn main() {
    let result = match Command::parse() {
        Command::Status(flags) => status::run(flags).await,
        Command::Why(flags) => why::run(flags).await,
        Command::Drain(flags) => drain::run(flags).await,
        Command::Doctor(flags) => doctor::run(flags).await,
        Command::Plan(flags) => plan::run(flags).await,
        Command::Wait(flags) => wait::run(flags).await,
        Command::Completions { shell } => completions(shell),
    };
    let code = result
        .map(|outcome| outcome as i32)
        .unwrap_or_else(|error| {
            eprintln!("error: {}", output::plain(&format!("{error:#}")));
            2
        });
    // Returning would wait for blocking tasks, such as a credential plugin that hangs.
    std::process::exit(code)
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<Outcome> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "tiphys", &mut script);
    output::print(String::from_utf8_lossy(&script))?;
    Ok(Outcome::Good)
}
