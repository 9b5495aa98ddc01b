//! `cargo bench-cost`: CPU, memory and requests for the same work.

mod content;
mod follower;
mod meter;
mod phases;
mod report;
mod soak;
mod world;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tiphys_sandbox::Implementation;

use self::content::Content;
use self::phases::{Phase, Run};
use self::world::{Shape, World};
use super::Contenders;
use crate::progress::step;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Preset {
    /// 1,000 Applications in 20 namespaces of one cluster.
    OneCluster,
    /// 100 Applications among 100 CRDs and 50,000 objects that none of them manages.
    Crowded,
    /// 3,300 Applications in 48 clusters, on 10 replicas.
    Fleet,
    /// 20 Helm charts and Kustomizations of 20 to 200 objects.
    Realistic,
    /// 1,000 Applications of one repository, checked every 30 s.
    AtRest,
    /// A commit that changes one of an Application's 200 ConfigMaps.
    Wide,
    /// One sync of 100 ConfigMaps in 10 waves.
    Waves,
    /// 50 ConfigMaps of 900 kB in one Application.
    Large,
    /// 100 folders of one ConfigMap in each of 500 clusters, already deployed, on 3 replicas.
    Huge,
}

impl Preset {
    fn shape(self) -> Shape {
        let one = Shape {
            applications: 1000,
            clusters: 1,
            replicas: 1,
            repositories: 1,
            crds: 0,
            unmanaged: 0,
            content: Content::Service,
            is_stamped_out: false,
            sync_options: Vec::new(),
            resync_seconds: 120,
            jitter_seconds: 60,
        };
        let maps = |applications, count, waves, kilobytes| Shape {
            applications,
            content: Content::ConfigMaps {
                count,
                waves,
                kilobytes,
            },
            ..one.clone()
        };
        match self {
            Self::OneCluster => one,
            Self::Crowded => Shape {
                applications: 100,
                crds: 100,
                unmanaged: 50_000,
                ..one
            },
            Self::Fleet => Shape {
                applications: 3300,
                clusters: 48,
                replicas: 10,
                repositories: 66,
                ..one
            },
            Self::Realistic => Shape {
                applications: 20,
                content: Content::Realistic,
                ..one
            },
            Self::AtRest => Shape {
                resync_seconds: 30,
                jitter_seconds: 0,
                ..maps(1000, 1, 1, 0)
            },
            Self::Wide => maps(1, 200, 1, 0),
            Self::Waves => maps(1, 100, 10, 0),
            Self::Large => Shape {
                sync_options: vec!["ServerSideApply=true".into()],
                ..maps(1, 51, 1, 900)
            },
            Self::Huge => Shape {
                clusters: 500,
                replicas: 3,
                repositories: 20,
                is_stamped_out: true,
                ..maps(50_000, 1, 1, 0)
            },
        }
    }

    fn phases(self) -> Vec<Phase> {
        use Phase::*;
        match self {
            Self::OneCluster => vec![Restart, Refresh, PodChurn, Commit, Idle, Drift, Urgent],
            Self::Crowded => vec![Restart, Refresh, CrowdChurn],
            Self::Fleet => vec![Restart, Refresh, PodChurn, Commit, Bystander],
            Self::Realistic => vec![Restart, Commit, Idle],
            Self::AtRest => vec![Idle; 4],
            Self::Wide => vec![Commit],
            Self::Waves => Vec::new(),
            Self::Large => vec![Touch, Commit],
            Self::Huge => vec![Idle, Push, Loss],
        }
    }
}

/// Measures what each controller spends on the same work, and writes a table and a chart.
///
/// Unless the workload says otherwise, each Application has a Deployment of 2 Pods, a Service, a ConfigMap, a Secret and a
/// ServiceAccount. Costs are summed over replicas. To see what splitting a cluster adds, run
/// one-cluster with --replicas 1 and with --replicas 3.
#[derive(clap::Args)]
pub struct CostBench {
    #[arg(default_value = "one-cluster")]
    workload: Preset,
    /// The phases after the first sync. The default depends on the workload.
    #[arg(long, value_delimiter = ',', num_args = 0..)]
    phases: Option<Vec<Phase>>,
    #[arg(long, value_parser = at_least_one())]
    applications: Option<usize>,
    #[arg(long, value_parser = at_least_one())]
    clusters: Option<usize>,
    #[arg(long, value_parser = at_least_one())]
    replicas: Option<usize>,
    /// Over which the Applications are spread. The repo-server's cost for each render grows with
    /// the size of the repository.
    #[arg(long, value_parser = at_least_one())]
    repositories: Option<usize>,
    #[arg(long)]
    crds: Option<usize>,
    /// Objects that no Application manages. One in 100 holds 100 kB.
    #[arg(long)]
    unmanaged: Option<usize>,
    /// Give each Application only its ConfigMap, and watch no other kind. That spares the API
    /// servers, which bound a large run on a small machine.
    #[arg(long)]
    light: bool,
    /// As --light, with so many ConfigMaps each.
    #[arg(long, value_parser = at_least_one())]
    objects: Option<usize>,
    /// Over which the ConfigMaps are spread.
    #[arg(long, value_parser = at_least_one(), requires = "objects")]
    waves: Option<usize>,
    /// For every Application, such as ServerSideApply=true,ApplyOutOfSyncOnly=true.
    #[arg(long, value_delimiter = ',')]
    sync_options: Vec<String>,
    /// The controllers' --app-resync. Its jitter is half of that.
    #[arg(long, value_name = "SECONDS")]
    resync: Option<u64>,
    /// Let Tiphys make the first sync, unmeasured, and run both controllers on what it leaves.
    /// Each starts in its first phase. Stock needs about a second of CPU to sync each Application.
    #[arg(long)]
    presynced: bool,
    /// Also run this build of Tiphys, first.
    #[arg(long, value_name = "PATH")]
    earlier: Option<PathBuf>,
    /// Where to write NAME.md and NAME.svg.
    #[arg(long, value_name = "NAME", default_value = "target/bench/cost")]
    output: PathBuf,
    #[command(flatten)]
    contenders: Contenders,
}

fn at_least_one() -> clap::builder::RangedU64ValueParser<usize> {
    clap::builder::RangedU64ValueParser::new().range(1..)
}

impl CostBench {
    pub fn run(self) -> Result<()> {
        let preset = self.workload.shape();
        let shape = Shape {
            applications: self.applications.unwrap_or(preset.applications),
            clusters: self.clusters.unwrap_or(preset.clusters),
            replicas: self.replicas.unwrap_or(preset.replicas),
            repositories: self.repositories.unwrap_or(preset.repositories),
            crds: self.crds.unwrap_or(preset.crds),
            unmanaged: self.unmanaged.unwrap_or(preset.unmanaged),
            resync_seconds: self.resync.unwrap_or(preset.resync_seconds),
            jitter_seconds: self.resync.map_or(preset.jitter_seconds, |it| it / 2),
            content: (self.objects.or(self.light.then_some(1))).map_or(preset.content, |count| {
                Content::ConfigMaps {
                    count,
                    waves: self.waves.unwrap_or(1),
                    kilobytes: 0,
                }
            }),
            is_stamped_out: preset.is_stamped_out,
            sync_options: [preset.sync_options, self.sync_options].concat(),
        };
        let phases = self.phases.unwrap_or_else(|| self.workload.phases());
        let folder = self.output.parent().unwrap_or(&self.output);
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;

        let mut implementations =
            Vec::from_iter((self.contenders.prepare()?.into_iter()).map(|it| (it.name(), it)));
        if let Some(path) = &self.earlier {
            let path = (path.canonicalize())
                .with_context(|| format!("cannot use --earlier {}", path.display()))?;
            implementations.insert(0, ("earlier", Implementation::Tiphys(path)));
        }
        let runs = match self.presynced {
            true => in_one_world(&implementations, &shape, &phases)?,
            false => in_a_world_each(&implementations, &shape, &phases)?,
        };
        let differences = report::differences(&runs);
        let markdown = report::markdown(&shape, &runs, &differences);
        println!("\n{markdown}");
        for (extension, content) in [("md", markdown), ("svg", report::chart(&shape, &runs))] {
            let path = self.output.with_added_extension(extension);
            fs::write(&path, content)
                .with_context(|| format!("cannot write {}", path.display()))?;
            eprintln!("Wrote {}", path.display());
        }
        ensure!(
            differences.is_empty(),
            "the controllers did not reach the same state"
        );
        Ok(())
    }
}

type Named = (&'static str, Implementation);

fn set_up(shape: &Shape) -> Result<World> {
    step(&format!("Set up {shape}"), || World::create(shape))
}

/// So that neither finds the other's renders cached.
fn in_a_world_each(all: &[Named], shape: &Shape, phases: &[Phase]) -> Result<Vec<Run>> {
    let phases = [&[Phase::FirstSync], phases].concat();
    all.iter()
        .map(|each| Run::measure(each, &mut set_up(shape)?, &phases, all.len() > 1))
        .collect()
}

fn in_one_world(all: &[Named], shape: &Shape, phases: &[Phase]) -> Result<Vec<Run>> {
    let tiphys = (all.iter().rfind(|(_, each)| *each != Implementation::Stock))
        .context("--presynced needs tiphys among --controllers")?;
    let mut world = set_up(shape)?;
    Run::measure(tiphys, &mut world, &[Phase::FirstSync], false)?;
    let measure = |each| {
        // Or the trees of the one before would pass for this one's.
        world.redis.command::<()>(&["FLUSHALL"])?;
        Run::measure(each, &mut world, phases, all.len() > 1)
    };
    all.iter().map(measure).collect()
}
