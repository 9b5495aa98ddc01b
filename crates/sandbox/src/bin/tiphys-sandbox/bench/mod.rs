//! Benchmarks that put stock's controller and Tiphys through the same work in the same run.

pub mod cost;
pub mod ownership;

use std::time::Duration;

use anyhow::Result;
use tiphys_sandbox::{Argo, ControllerBuilder, Implementation};

use crate::build::Binary;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Contender {
    Stock,
    Tiphys,
}

#[derive(clap::Args)]
struct Contenders {
    /// The controllers to run.
    #[arg(long, value_delimiter = ',', default_value = "stock,tiphys")]
    controllers: Vec<Contender>,
    #[command(flatten)]
    binary: Binary,
}

impl Contenders {
    fn prepare(&self) -> Result<Vec<Implementation>> {
        let prepare = |contender: &Contender| match contender {
            Contender::Stock => Ok(Implementation::Stock),
            Contender::Tiphys => self
                .binary
                .find_or_build("release")
                .map(Implementation::Tiphys),
        };
        self.controllers.iter().map(prepare).collect()
    }
}

/// Both controllers get the tuning of a large stock install. Stock gets its most even sharding
/// method, and Go's default garbage collection instead of the sandbox's.
fn tuned(argo: &Argo, implementation: &Implementation) -> ControllerBuilder {
    let controller = argo
        .controller(implementation)
        .args(["--status-processors=50", "--operation-processors=25"])
        .env("ARGOCD_K8S_CLIENT_QPS", 500)
        .env("GOGC", 100);
    match implementation {
        Implementation::Stock => controller.arg("--sharding-method=round-robin"),
        Implementation::Tiphys(_) => controller,
    }
}

/// A Markdown table whose first row is the heading.
fn table(rows: &[Vec<String>]) -> String {
    let columns = rows.first().map_or(0, Vec::len);
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| Some(row.get(column)?.chars().count()))
            .max()
    };
    let widths: Vec<usize> = (0..columns).filter_map(width).collect();
    let line = |cells: &[String]| {
        let cells: Vec<String> = cells
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:<width$}"))
            .collect();
        format!("| {} |\n", cells.join(" | "))
    };
    let mut lines: Vec<String> = rows.iter().map(|row| line(row)).collect();
    lines.insert(
        1,
        line(
            &widths
                .iter()
                .map(|width| "-".repeat(*width))
                .collect::<Vec<_>>(),
        ),
    );
    lines.concat()
}

/// Named results of one controller, in the order in which they were taken.
type Findings = Vec<(String, String)>;

/// A row for each name, and a column for each controller.
fn side_by_side(columns: &[(&str, &Findings)]) -> String {
    let mut names: Vec<&String> = Vec::new();
    for (name, _) in columns.iter().rev().flat_map(|(_, findings)| *findings) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    let heading = std::iter::once("")
        .chain(columns.iter().map(|(name, _)| *name))
        .map(str::to_owned)
        .collect();
    let rows = names.into_iter().map(|name| {
        let value = |(_, findings): &(_, &Findings)| {
            findings
                .iter()
                .find(|(other, _)| other == name)
                .map_or("-".to_owned(), |(_, value)| value.clone())
        };
        std::iter::once(name.clone())
            .chain(columns.iter().map(value))
            .collect()
    });
    table(&std::iter::once(heading).chain(rows).collect::<Vec<_>>())
}

fn seconds(duration: Duration) -> String {
    format!("{:.2} s", duration.as_secs_f64())
}

fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
