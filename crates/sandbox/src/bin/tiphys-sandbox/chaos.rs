//! `cargo chaos`: the long chaos run.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tiphys_sandbox::fleet::Workload;
use tiphys_sandbox::fleet::chaos::{Chaos, Round};
use tiphys_sandbox::{Argo, Cluster, Implementation, Sandbox};

use crate::build::Binary;
use crate::progress::{Step, step};

/// Kills, pauses and cuts off real replicas, and checks the audit log for overlaps, gaps and
/// Applications that turn Unknown without a cause.
#[derive(clap::Args)]
pub struct ChaosRun {
    /// How long to inject faults.
    #[arg(long, default_value_t = 30)]
    minutes: u32,
    /// Chooses the faults, their victims and their lengths. Random by default.
    #[arg(long)]
    seed: Option<u64>,
    /// The longest that a request for a refresh may wait, in seconds.
    #[arg(long, default_value_t = 15, value_name = "SECONDS")]
    bound: u64,
    /// How many objects each of the three big Applications has.
    #[arg(long, default_value_t = 200, value_name = "COUNT")]
    big_objects: usize,
    /// Run the replicas as a Deployment in dynamic mode instead of as a StatefulSet.
    #[arg(long)]
    dynamic: bool,
    #[command(flatten)]
    binary: Binary,
}

impl ChaosRun {
    pub fn run(self) -> Result<()> {
        let tiphys = Implementation::Tiphys(self.binary.find_or_build("dev")?);
        let seed = self.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
        let workload = if self.dynamic {
            Workload::Deployment
        } else {
            Workload::StatefulSet
        };
        let sandbox = Sandbox::new()?;
        let mut chaos = step(&format!("Start the fleet, with --seed {seed}"), || {
            Chaos::start(
                &Argo::install(&Cluster::start(&sandbox)?, "argocd")?,
                &tiphys,
                workload,
                self.big_objects,
                seed,
            )
        })?;

        let end = Instant::now() + Duration::from_mins(self.minutes.into());
        'run: while Instant::now() < end {
            for fault in chaos
                .shuffled_faults()
                .into_iter()
                .take_while(|_| Instant::now() < end)
            {
                let step = Step::begin(&format!("{fault:?}"));
                let Some(gap) = chaos.inject(fault).map(Round::gap) else {
                    break 'run;
                };
                step.end(&format!("{fault:?}: the longest wait was {gap:.1?}"));
            }
        }
        let report = chaos.finish(Duration::from_secs(self.bound))?;
        println!("\n{report}");
        ensure!(
            report.violations().is_empty(),
            "there were violations; TIPHYS_SANDBOX_KEEP=1 keeps the logs"
        );
        Ok(())
    }
}
