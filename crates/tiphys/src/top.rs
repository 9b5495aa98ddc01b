//! `tiphys top`: where the controller's time and memory go, from the reports on the Leases.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use anyhow::ensure;
use clap::{Args, ValueEnum};
use serde::Serialize;
use tiphys_argocd::Time;
use tiphys_fleet::FleetView;
use tiphys_reconcile::diagnose::{NoisyObject, Usage};

use crate::install::reports;
use crate::kubectl::KubeFlags;
use crate::output::{Cell, Outcome, OutputFlag, Table};

#[derive(Args, Debug)]
#[command(after_help = "\
Examples:
  tiphys top -n argocd
  tiphys top --sort-by latency")]
pub struct Flags {
    /// The figure that orders replicas, clusters and Applications
    #[arg(long, value_name = "FIGURE", default_value = "cpu")]
    sort_by: Figure,
    /// The most clusters, Applications and objects to show
    #[arg(long, value_name = "N", default_value = "10")]
    limit: usize,
    #[command(flatten)]
    output: OutputFlag,
    #[command(flatten)]
    kube: KubeFlags,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Figure {
    Cpu,
    Memory,
    Latency,
    Events,
    Syncs,
}

pub async fn run(flags: Flags) -> anyhow::Result<Outcome> {
    let hub = flags.kube.connect()?;
    let top = Top::new(&hub.fleet().await?, flags.sort_by, flags.limit, Time::now());
    ensure!(
        !top.replicas.is_empty(),
        "no live replica of Tiphys in the namespace {} reports its load: check -n and \
         `tiphys status`",
        hub.namespace
    );
    flags.output.print(&top)?;
    Ok(Outcome::Good)
}

#[derive(Default, Serialize)]
struct Top {
    replicas: Vec<Row>,
    clusters: Vec<Row>,
    applications: Vec<Row>,
    objects: Vec<NoisyObject>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    /// The replicas that it is on.
    replicas: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    queue: Option<usize>,
    latency_millis: Option<u32>,
    #[serde(flatten)]
    usage: Usage,
}

impl Top {
    fn new(fleet: &FleetView, sort_by: Figure, limit: usize, now: Time) -> Self {
        let (mut this, mut clusters) = (Self::default(), BTreeMap::<_, Row>::new());
        for (replica, report) in reports(fleet, now) {
            let host = || replica.member.host.to_string();
            this.replicas.push(Row {
                name: host(),
                replicas: vec![host()],
                queue: Some(report.queue),
                latency_millis: report.repo_server.latency_millis,
                usage: report.usage,
                cluster: None,
            });
            for cluster in report.clusters {
                let row = clusters.entry(cluster.name.clone()).or_default();
                row.name = cluster.name;
                row.replicas.push(host());
                row.latency_millis = row.latency_millis.max(cluster.peer.latency_millis);
                row.usage += cluster.usage;
            }
            this.applications
                .extend(report.applications.into_iter().map(|app| Row {
                    name: app.application,
                    replicas: vec![host()],
                    cluster: Some(app.cluster),
                    latency_millis: Some(app.latency_millis),
                    usage: app.usage,
                    queue: None,
                }));
            this.objects.extend(report.objects);
        }
        this.clusters = clusters.into_values().collect();
        for rows in [
            &mut this.replicas,
            &mut this.clusters,
            &mut this.applications,
        ] {
            rows.sort_by_key(|row| Reverse(row.figure(sort_by)));
        }
        // Each holder of a split cluster sees its objects change.
        this.objects.sort_by(|a, b| {
            (&a.cluster, &a.object, b.events).cmp(&(&b.cluster, &b.object, a.events))
        });
        this.objects
            .dedup_by(|a, b| (&a.cluster, &a.object) == (&b.cluster, &b.object));
        this.objects.sort_by_key(|it| Reverse(it.events));
        this.clusters.truncate(limit);
        this.applications.truncate(limit);
        this.objects.truncate(limit);
        this
    }
}

impl Row {
    fn figure(&self, figure: Figure) -> u64 {
        match figure {
            Figure::Cpu => self.usage.millicores,
            Figure::Memory => self.usage.bytes,
            Figure::Latency => self.latency_millis.unwrap_or(0).into(),
            Figure::Events => self.usage.events,
            Figure::Syncs => self.usage.syncs,
        }
    }
}

/// `own` has the headings that differ between the tables: the first, the latency's, the events' and
/// the last.
fn table(own: [&str; 4], rows: &[Row], last: fn(&Row) -> Cell) -> Table {
    let mut table = Table::new([own[0], "CPU", "MEMORY", own[1], own[2], "SYNCS/H", own[3]]);
    for row in rows {
        table.row([
            Cell::new(&row.name),
            Cell::new(format!("{}m", row.usage.millicores)),
            Cell::new(format!("{:.1}Mi", row.usage.bytes as f64 / 1_048_576.0)),
            Cell::or_dash(row.latency_millis.map(|it| format!("{it}ms"))),
            Cell::new(row.usage.events),
            Cell::new(row.usage.syncs),
            last(row),
        ]);
    }
    table
}

impl fmt::Display for Top {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let replicas = table(
            ["REPLICA", "REPO-SERVER", "EVENTS/MIN", "QUEUE"],
            &self.replicas,
            |it| Cell::or_dash(it.queue),
        );
        let clusters = table(
            ["CLUSTER", "LATENCY", "EVENTS/MIN", "REPLICAS"],
            &self.clusters,
            |it| Cell::new(it.replicas.join(",")),
        );
        let applications = table(
            ["APPLICATION", "LAST TOOK", "CHECKS/MIN", "CLUSTER"],
            &self.applications,
            |it| Cell::or_dash(it.cluster.as_ref()),
        );
        write!(f, "{replicas}\n{clusters}\n{applications}")?;
        let mut objects = Table::new(["NOISY OBJECT", "EVENTS/MIN", "CLUSTER", "APPLICATION"]);
        for it in &self.objects {
            objects.row([
                Cell::new(&it.object),
                Cell::new(it.events),
                Cell::new(&it.cluster),
                Cell::or_dash(it.application.as_ref()),
            ]);
        }
        match self.objects.is_empty() {
            true => Ok(()),
            false => write!(f, "\n{objects}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::install::fixtures::{ago, share, split_fleet};

    #[test]
    fn a_split_cluster_is_added_up_and_its_noisy_object_named_once() {
        let mut install = split_fleet();
        for (replica, latency) in [(0, 10), (1, 4_000)] {
            let big = json!({"name": "big", "millicores": 30, "latencyMillis": latency});
            let small = json!({"name": format!("small-{replica}"), "millicores": 50});
            let noisy = json!([{"object": "Lease a/b", "cluster": "big", "events": 600 + replica}]);
            share(
                &mut install,
                replica,
                json!({"clusters": [small, big], "objects": noisy}),
            );
        }
        let top = Top::new(&install.fleet, Figure::Cpu, 2, ago(0));
        let clusters = top
            .clusters
            .iter()
            .map(|it| (&*it.name, it.usage.millicores, it.latency_millis));
        assert_eq!(
            Vec::from_iter(clusters),
            [("big", 60, Some(4_000)), ("small-0", 50, None)]
        );
        assert_eq!(
            Vec::from_iter(top.objects.iter().map(|it| it.events)),
            [601]
        );
        assert!(
            Top::new(&install.fleet, Figure::Cpu, 2, ago(-60))
                .replicas
                .is_empty()
        );
    }
}
