//! `tiphys status`: how each part of the install is, and who holds what.

pub mod overview;
#[cfg(test)]
mod tests;

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::ensure;
use clap::Args;
use console::{Term, style};
use tiphys_argocd::Time;
use tiphys_fleet::FleetView;

use self::overview::{Overview, SliceRow};
use crate::checkup::{Checkup, Reach, Tone};
use crate::install::{Install, Standing};
use crate::kubectl::{Hub, KubeFlags};
use crate::output::{Cell, Format, Outcome, OutputFlag, Table, age, plain, print};

/// With `--watch`, how often the Leases are read, and how often the far larger rest.
const LEASES_EVERY: Duration = Duration::from_secs(1);
const EVERYTHING_EVERY: Duration = Duration::from_secs(15);
const MOVES_PRINTED: usize = 5;
const PROBLEMS_PRINTED: usize = 10;

#[derive(Args, Debug)]
#[command(after_help = "\
Examples:
  tiphys status -n argocd
  tiphys status --watch
  tiphys status -o json | jq '.replicas[] | {host, applications}'")]
pub struct Flags {
    /// Keep it up to date until interrupted
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    output: OutputFlag,
    #[command(flatten)]
    kube: KubeFlags,
}

pub async fn run(flags: Flags) -> anyhow::Result<Outcome> {
    let hub = flags.kube.connect()?;
    // Unlike the rest of the install, the Leases are essential here.
    let fleet = hub.fleet().await?;
    ensure!(
        flags.watch || fleet != FleetView::default(),
        "no replica of Tiphys has run in the namespace {}: check -n, or for a stock controller \
         use `tiphys doctor` and `tiphys plan`",
        hub.namespace
    );
    let install = Install::read(&hub).await?;
    if flags.watch {
        return watch(&hub, install, flags.output).await;
    }
    let overview = Overview::new(&Checkup::new(&install, Time::now()));
    flags.output.print(&overview)?;
    Ok(Outcome::good_if(overview.is_sound()))
}

/// A terminal is redrawn. Anything else gets a new report whenever more than the time has changed.
async fn watch(hub: &Hub, mut install: Install, output: OutputFlag) -> anyhow::Result<Outcome> {
    let terminal = Some(Term::stdout()).filter(|it| it.is_term() && output.output == Format::Table);
    let (mut read_at, mut shown) = (Instant::now(), None);
    loop {
        let overview = Overview::new(&Checkup::new(&install, Time::now()));
        if let Some(terminal) = &terminal {
            let (text, (rows, _)) = (overview.to_string(), terminal.size());
            let visible: Vec<_> = text
                .lines()
                .take(usize::from(rows).saturating_sub(1))
                .collect();
            terminal.clear_screen()?;
            print(format_args!("{}\n", visible.join("\n")))?;
        } else if shown.replace(gist(&overview)) != shown {
            output.print(&overview)?;
            print("\n")?;
        }
        tokio::time::sleep(LEASES_EVERY).await;
        let refreshed = if read_at.elapsed() < EVERYTHING_EVERY {
            hub.fleet().await.map(|fleet| install.fleet = fleet)
        } else {
            read_at = Instant::now();
            Install::read(hub).await.map(|fresh| install = fresh)
        };
        refreshed?;
    }
}

fn gist(overview: &Overview) -> String {
    let replicas: Vec<_> = overview
        .replicas
        .iter()
        .map(|it| (it.id, it.state, it.shard))
        .collect();
    let slices = overview.clusters.iter().flat_map(|cluster| &cluster.slices);
    let slices: Vec<_> = slices
        .map(|it| {
            (
                it.owner_id,
                it.standing,
                &it.successor,
                it.applications,
                it.stale,
            )
        })
        .collect();
    let (components, problems) = (&overview.components, overview.problems.iter());
    let problems = Vec::from_iter(problems.map(|it| (it.kind, &it.objects)));
    format!("{replicas:?}{slices:?}{components:?}{problems:?}")
}

impl Overview {
    fn ago(&self, time: Time) -> String {
        age(self.at.since(time))
    }

    fn write_summary(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for component in &self.components {
            let text = style(&component.text);
            let text = match component.tone {
                Tone::Good => text.green(),
                Tone::Notable => text.yellow(),
                Tone::Bad => text.red(),
            };
            writeln!(f, "{:<15}{text}", component.name)?;
        }
        writeln!(f)?;
        for problem in self.problems.iter().take(PROBLEMS_PRINTED) {
            let kind = style(format!("[{}]", <&str>::from(problem.kind))).red();
            let lasted = problem
                .since
                .map(|at| format!(", for {}", self.ago(at)))
                .unwrap_or_default();
            writeln!(f, "{kind} {}{lasted}", plain(&problem.summary))?;
            if let Some(detail) = problem.details.first() {
                writeln!(f, "  {}", plain(detail))?;
            }
        }
        match self.problems.len() {
            0 => Ok(()),
            1..=PROBLEMS_PRINTED => writeln!(f, "`tiphys doctor` has the remedies.\n"),
            all => writeln!(f, "`tiphys doctor` has all {all}, with their remedies.\n"),
        }
    }

    fn replica_table(&self) -> Table {
        let mut table = Table::new([
            "REPLICA", "ID", "STATE", "SHARD", "AGE", "RENEWED", "CLUSTERS", "APPS", "CACHE",
            "WORK",
        ]);
        for row in &self.replicas {
            let state = format!("{}{}", row.state, if row.planner { ",planner" } else { "" });
            table.row([
                Cell::new(&row.host),
                Cell::new(&row.id.to_string()[..8]),
                match row.state {
                    "active" => Cell::good(state),
                    "silent" | "stalled" | "evicted" => Cell::bad(state),
                    _ => Cell::notable(state),
                },
                Cell::or_dash(row.shard),
                Cell::new(self.ago(row.joined_at)),
                Cell::new(self.ago(row.renewed_at)),
                Cell::new(row.clusters),
                Cell::new(row.applications),
                Cell::or_dash(
                    row.load
                        .map(|it| format!("{:.1}Mi", it.cache_bytes as f64 / 1_048_576.0)),
                ),
                Cell::or_dash(
                    row.load
                        .map(|it| format!("{}ms/min", it.work_millis_a_minute)),
                ),
            ]);
        }
        table
    }

    fn cluster_table(&self) -> Table {
        let mut table = Table::new(["CLUSTER", "SLICE", "APPS", "OWNER", "SINCE", "STATE"]);
        for cluster in &self.clusters {
            let is_spelt_once = cluster
                .slices
                .windows(2)
                .all(|it| it[0].destination == it[1].destination);
            for slice in &cluster.slices {
                let spelling = (!is_spelt_once).then_some(slice.destination.as_str());
                let parts: Vec<_> = spelling.into_iter().chain(slice.range.as_deref()).collect();
                table.row([
                    Cell::new(&cluster.name),
                    Cell::new(if parts.is_empty() {
                        "all".into()
                    } else {
                        parts.join("#")
                    }),
                    Cell::new(slice.applications),
                    Cell::or_dash(slice.owner.as_ref()),
                    Cell::or_dash(slice.since.map(|since| self.ago(since))),
                    slice_state(slice, cluster.state),
                ]);
            }
        }
        table
    }

    fn move_table(&self) -> Table {
        let mut table = Table::new(["MOVED", "CLUSTER", "FROM", "TO", "BECAUSE"]);
        for row in self.moves.iter().take(MOVES_PRINTED) {
            let [at, cluster, to, reason] =
                [&self.ago(row.at), &row.cluster, &row.to, &row.reason].map(Cell::new);
            table.row([at, cluster, Cell::or_dash(row.from.as_ref()), to, reason]);
        }
        table
    }
}

fn slice_state(slice: &SliceRow, cluster: Reach) -> Cell {
    match (slice.standing, &slice.successor) {
        (Standing::Unowned, _) => Cell::bad("unowned"),
        (Standing::Quarantined, _) => Cell::bad("quarantined"),
        _ if cluster.tone() == Tone::Bad => Cell::bad(<&str>::from(cluster)),
        _ if slice.stale > 0 => Cell::bad(format!("{} stale", slice.stale)),
        (Standing::Owned, Some(successor)) => Cell::notable(format!("moving to {successor}")),
        (Standing::Owned, None) => Cell::good("owned"),
        (Standing::Paused, _) => Cell::new("paused"),
        (Standing::Stock, _) => Cell::new("left to stock"),
    }
}

impl fmt::Display for Overview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_summary(f)?;
        write!(f, "{}", self.replica_table())?;
        if let Some(why) = self.replicas.iter().find_map(|row| row.standby.as_ref()) {
            writeln!(f, "Standby: {}", plain(why))?;
        }
        for lease in &self.unreadable_leases {
            writeln!(f, "Unreadable Lease {}", plain(lease))?;
        }
        write!(f, "\n{}", self.cluster_table())?;
        if !self.moves.is_empty() {
            write!(f, "\n{}", self.move_table())?;
        }
        Ok(())
    }
}
