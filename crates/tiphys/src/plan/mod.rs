//! `tiphys plan`: placement under each method, side by side, and what a change would move.

mod pins;
mod report;
mod scenario;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::str::FromStr;

use clap::{Args, ValueHint, value_parser};
use tiphys_ownership::placement::{MAX_SHARDS, Method};

use self::pins::Pins;
use self::report::Report;
pub use self::scenario::Scenario;
use crate::install::Install;
use crate::kubectl::KubeFlags;
use crate::output::{Outcome, OutputFlag};

/// The most Applications that an imagined cluster may have.
const MAX_ADDED_APPLICATIONS: usize = 100_000;

#[derive(Args, Debug)]
#[command(after_help = "\
Examples:
  # How are clusters spread now, and how would each method spread them?
  tiphys plan -n argocd

  # What would a fifth replica and a new cluster of 300 Applications move?
  tiphys plan -n argocd --replicas 5 --add-cluster eu-3=300

  # From an export, the pins that would balance a stock install
  kubectl -n argocd get applications,secrets,configmaps,statefulsets -o yaml > argocd.yaml
  tiphys plan -f argocd.yaml --pins")]
pub struct Flags {
    /// Read manifests from a file, a folder or - instead of from the hub; may be repeated
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::AnyPath)]
    filename: Vec<PathBuf>,
    /// Print the `shard` pins that would balance a stock install with the fewest moves
    #[arg(long)]
    pins: bool,
    #[command(flatten)]
    output: OutputFlag,
    #[command(flatten)]
    what_if: WhatIf,
    #[command(flatten)]
    kube: KubeFlags,
}

#[derive(Args, Debug, Default)]
#[command(next_help_heading = "What if")]
pub struct WhatIf {
    /// There were this many replicas
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_SHARDS.into()))]
    replicas: Option<u32>,
    /// The method were balanced, legacy, round-robin or consistent-hashing; show only that one
    #[arg(long, alias = "sharding-method")]
    method: Option<Method>,
    /// This cluster were added, with so many Applications; may be repeated
    #[arg(long, value_name = "NAME=COUNT")]
    add_cluster: Vec<NewCluster>,
    /// This cluster, given by name or URL, were removed; may be repeated
    #[arg(long, value_name = "CLUSTER")]
    remove_cluster: Vec<String>,
    /// Today's replica count, if the controller's workload cannot be read
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_SHARDS.into()))]
    current_replicas: Option<u32>,
    /// Today's method, likewise
    #[arg(long, value_name = "METHOD")]
    current_method: Option<Method>,
}

#[derive(Clone, Debug)]
struct NewCluster {
    name: String,
    applications: usize,
}

impl FromStr for NewCluster {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (name, count) = text.rsplit_once('=').filter(|(name, _)| !name.is_empty())?;
            let applications = count
                .parse()
                .ok()
                .filter(|&it| it <= MAX_ADDED_APPLICATIONS)?;
            Some(Self {
                name: name.to_owned(),
                applications,
            })
        };
        parse().ok_or(format!(
            "expected a name and up to {MAX_ADDED_APPLICATIONS} Applications, such as eu-3=300"
        ))
    }
}

pub async fn run(flags: Flags) -> anyhow::Result<Outcome> {
    let install = match flags.filename.is_empty() {
        true => Install::read(&flags.kube.connect()?).await?,
        false => Install::from_files(&flags.filename)?,
    };
    let scenario = Scenario::new(&install, &flags.what_if)?;
    scenario
        .notes
        .iter()
        .for_each(|note| eprintln!("note: {note}"));
    match flags.pins {
        true => flags
            .output
            .print(&Pins::new(&scenario, &install.namespace)?)?,
        false => flags.output.print(&Report::new(&scenario))?,
    }
    Ok(Outcome::Good)
}
