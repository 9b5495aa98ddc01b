//! The comparison that `tiphys plan` prints.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use tiphys_object::Redacted;
use tiphys_ownership::placement::{Board, Cluster, Method, StockShards};

use super::scenario::{Moves, Scenario, Spread, shares};
use crate::output::{Cell, Table, count, plain};

/// With more replicas than this, the count of each is left to the JSON.
const WIDEST_LIST: usize = 12;

#[derive(Serialize)]
pub struct Report {
    today: Today,
    changes: Vec<String>,
    replicas: u32,
    methods: Vec<MethodRow>,
    clusters: Vec<ClusterRow>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Today {
    method: Method,
    replicas: u32,
    clusters: usize,
    applications: usize,
    recorded: bool,
    spread: Spread,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MethodRow {
    method: Method,
    spread: Spread,
    moves_from_today: Moves,
    /// What the what-ifs would move if this method were already in use.
    moves_by_change: Option<Moves>,
}

#[derive(Serialize)]
struct ClusterRow {
    name: String,
    server: Option<String>,
    applications: usize,
    pin: Option<i64>,
    /// Applications by shard.
    today: BTreeMap<u64, usize>,
    /// The same under each method.
    methods: BTreeMap<&'static str, BTreeMap<u64, usize>>,
}

impl Report {
    pub fn new(scenario: &Scenario<'_>) -> Self {
        let Scenario {
            today,
            board,
            after,
            ..
        } = scenario;
        let row = |(cluster, site): (&Cluster, &crate::install::Site)| ClusterRow {
            name: site.label.clone(),
            server: site
                .secrets
                .first()
                .map(|secret| Redacted(&secret.server).to_string()),
            applications: cluster.applications(),
            pin: cluster.registration.as_ref().and_then(|it| it.pin),
            today: shares(board, cluster),
            methods: BTreeMap::new(),
        };
        let mut clusters: Vec<_> = after
            .clusters
            .iter()
            .zip(&scenario.sites)
            .map(row)
            .collect();

        let mut methods = Vec::new();
        for &method in &scenario.methods {
            let placed = after.place(method, board);
            // Stock gives a shard even to a cluster without Applications.
            let table = StockShards::default().table(method, after.replicas, &after.clusters);
            for ((row, cluster), shard) in clusters.iter_mut().zip(&after.clusters).zip(table) {
                let mut shares = shares(&placed, cluster);
                shares.extend(shard.filter(|_| shares.is_empty()).map(|it| (it.into(), 0)));
                row.methods.insert(method.name(), shares);
            }
            let by_change = |before: Board| after.moves(&before, &after.place(method, &before));
            methods.push(MethodRow {
                method,
                spread: after.spread(&placed),
                moves_from_today: after.moves(board, &placed),
                moves_by_change: (!scenario.changes.is_empty())
                    .then(|| by_change(today.place(method, board))),
            });
        }
        Self {
            today: Today {
                method: scenario.method,
                replicas: today.replicas,
                clusters: today.clusters.len(),
                applications: today.clusters.iter().map(Cluster::applications).sum(),
                recorded: scenario.is_recorded,
                spread: today.spread(board),
            },
            changes: scenario.changes.clone(),
            replicas: after.replicas,
            methods,
            clusters,
            notes: scenario.notes.clone(),
        }
    }

    fn method_table(&self) -> Table {
        let heading = [
            "METHOD",
            "BUSIEST/MEAN",
            "APPLICATIONS BY SHARD",
            "MOVES FROM TODAY",
        ];
        let extra = (!self.changes.is_empty()).then_some("MOVES BY THE CHANGE");
        let mut table = Table::new(heading.into_iter().chain(extra));
        if self.today.spread.busiest > 0 {
            table.row(
                [Cell::new("today")]
                    .into_iter()
                    .chain(spread_cells(&self.today.spread)),
            );
        }
        for row in &self.methods {
            let moves = [row.moves_from_today]
                .into_iter()
                .chain(row.moves_by_change);
            let cells = [Cell::new(row.method)]
                .into_iter()
                .chain(spread_cells(&row.spread));
            table.row(cells.chain(moves.map(Cell::new)));
        }
        table
    }

    fn cluster_table(&self) -> Table {
        let methods = self.methods.iter().map(|row| row.method.name());
        let heading = ["CLUSTER", "APPLICATIONS", "PIN", "TODAY"]
            .into_iter()
            .chain(methods.clone());
        let mut table = Table::new(heading.map(str::to_uppercase));
        for row in &self.clusters {
            let fixed = [
                Cell::new(&row.name),
                Cell::new(row.applications),
                Cell::or_dash(row.pin),
            ];
            let today = Cell::or_dash(shards(&row.today));
            let planned = methods
                .clone()
                .map(|method| &row.methods[method])
                .map(|planned| match shards(planned) {
                    Some(text) if !row.today.is_empty() && *planned != row.today => {
                        Cell::notable(text)
                    }
                    text => Cell::or_dash(text),
                });
            table.row(fixed.into_iter().chain([today]).chain(planned));
        }
        table
    }
}

fn spread_cells(spread: &Spread) -> [Cell; 2] {
    let ratio = format!("{:.2}", spread.busiest_over_mean);
    let counts = match spread.applications.iter().min() {
        Some(least) if spread.applications.len() > WIDEST_LIST => {
            format!("{least} to {}", spread.busiest)
        }
        _ => spread
            .applications
            .iter()
            .map(usize::to_string)
            .collect::<Vec<_>>()
            .join(" "),
    };
    let is_uneven = spread.busiest_over_mean > 1.25;
    [
        if is_uneven {
            Cell::bad(ratio)
        } else {
            Cell::good(ratio)
        },
        Cell::new(counts),
    ]
}

/// `2`, or `0,1,2` for a split cluster.
fn shards(shares: &BTreeMap<u64, usize>) -> Option<String> {
    let shards: Vec<_> = shares.keys().map(u64::to_string).collect();
    (!shards.is_empty()).then(|| shards.join(","))
}

impl fmt::Display for Moves {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.applications {
            0 => write!(f, "none"),
            moved => write!(f, "{moved} in {}", count(self.clusters, "cluster")),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Today {
            method,
            replicas,
            clusters,
            applications,
            recorded,
            ..
        } = self.today;
        writeln!(
            f,
            "Today: {} in {} on {}, by {method} ({}).",
            count(applications, "Application"),
            count(clusters, "cluster"),
            count(replicas as usize, "replica"),
            if recorded { "as recorded" } else { "computed" },
        )?;
        if !self.changes.is_empty() {
            writeln!(f, "What if: {}.", plain(&self.changes.join(", ")))?;
        }
        write!(f, "\n{}\n{}", self.method_table(), self.cluster_table())
    }
}
