//! The `tiphys` command: a table of subcommands, and their exit codes.

mod application;
mod canary;
mod checkup;
mod controller;
mod doctor;
mod drain;
mod install;
mod kubectl;
mod logging;
mod output;
mod plan;
mod preflight;
mod rights;
mod runtime;
mod server;
mod shadow;
mod status;
mod top;
mod version;
mod wait;
mod why;

use std::ffi::OsString;
use std::path::Path;

use clap::{CommandFactory, FromArgMatches, Parser};

use crate::controller::Env;
use crate::output::Outcome;

/// Started under this name, the binary is `tiphys controller`.
const STOCK_NAME: &str = "argocd-application-controller";

/// An Argo CD application controller whose sharding can be trusted
#[derive(Parser)]
#[command(name = "tiphys", version, max_term_width = 100)]
#[command(after_help = "Exit status: 0 for good, 1 for findings or failure, 2 for could not run.")]
enum Command {
    /// Run one replica of the controller, with the flags and environment of Argo CD's own
    Controller(Box<controller::Flags>),
    /// Show how the controller, its dependencies and the Applications are, and who holds what
    Status(status::Flags),
    /// Say whether an Application is deployed, what is in the way, and who owns it
    Why(why::Flags),
    /// Show which replicas, clusters, Applications and objects take the most
    Top(top::Flags),
    /// Move all work off a replica, or undo that
    Drain(drain::Flags),
    /// Find blocked Applications, dead dependencies and sharding mistakes, under stock or Tiphys
    Doctor(doctor::Flags),
    /// Compare the sharding methods on your fleet, and see what a change would move
    Plan(plan::Flags),
    /// Wait until a controller has checked Applications anew and found them Synced and Healthy
    Wait(wait::Flags),
    /// List what Tiphys would refuse or do differently in a stock install
    Preflight(preflight::Flags),
    /// Work out every verdict beside the stock controller, write nothing, and report disagreements
    Shadow(Box<shadow::Flags>),
    /// Hand one cluster from the stock controller to Tiphys
    Adopt(canary::adopt::Flags),
    /// Hand an adopted cluster back to the stock controller
    Release(canary::release::Flags),
    /// Print the version of this program and of the running replicas
    Version(version::Flags),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(tiphys completions bash)")]
    Completions { shell: clap_complete::Shell },
}

fn main() -> std::io::Result<()> {
    runtime::start()?.block_on(run());
    Ok(())
}

async fn run() {
    let env = Env::of_process();
    let result = match parse(&env, std::env::args_os()).unwrap_or_else(|error| error.exit()) {
        Command::Controller(flags) => controller::run(*flags, &env).await,
        Command::Status(flags) => status::run(flags).await,
        Command::Why(flags) => why::run(flags).await,
        Command::Top(flags) => top::run(flags).await,
        Command::Version(flags) => version::run(flags).await,
        Command::Drain(flags) => drain::run(flags).await,
        Command::Doctor(flags) => doctor::run(flags).await,
        Command::Plan(flags) => plan::run(flags).await,
        Command::Wait(flags) => wait::run(flags).await,
        Command::Preflight(flags) => preflight::run(flags).await,
        Command::Shadow(flags) => shadow::run(*flags, &env).await,
        Command::Adopt(flags) => canary::adopt::run(flags).await,
        Command::Release(flags) => canary::release::run(flags).await,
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

fn definition(env: &Env) -> clap::Command {
    Command::command()
        .mut_subcommand("controller", |command| env.adapt(command))
        .mut_subcommand("shadow", |command| env.adapt(command))
}

fn parse(env: &Env, args: impl IntoIterator<Item = OsString>) -> Result<Command, clap::Error> {
    let mut args: Vec<_> = args.into_iter().collect();
    if args
        .first()
        .is_some_and(|program| Path::new(program).ends_with(STOCK_NAME))
    {
        args.splice(..1, ["tiphys".into(), "controller".into()]);
    }
    Command::from_arg_matches(&definition(env).try_get_matches_from(args)?)
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<Outcome> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition(&Env::new([])), "tiphys", &mut script);
    output::print(String::from_utf8_lossy(&script))?;
    Ok(Outcome::Good)
}
