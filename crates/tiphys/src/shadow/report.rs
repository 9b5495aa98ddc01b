//! What the shadow has found, as a table, as JSON and as metrics.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use serde::Serialize;
use tiphys_controller::shadow::{Agreement, Aspect, Sighting};

use crate::output::{Cell, Table, count};

/// The table shows this many differences of one Application. The JSON has all.
const DIFFERENCES_SHOWN: usize = 10;

#[derive(Clone, Default, Serialize)]
pub struct Report {
    counts: BTreeMap<&'static str, usize>,
    /// Those that disagree, then those that are undecided.
    applications: Vec<Sighting>,
    /// Those that agree but for faults of stock that Tiphys does not have.
    intended: Vec<Sighting>,
}

impl Report {
    pub fn of<'a>(sightings: impl IntoIterator<Item = &'a Sighting>) -> Self {
        let mut report = Self {
            counts: Agreement::ALL.map(|verdict| (verdict.into(), 0)).into(),
            applications: Vec::new(),
            intended: Vec::new(),
        };
        for sighting in sightings {
            *report.counts.entry(sighting.verdict.into()).or_default() += 1;
            if matches!(
                sighting.verdict,
                Agreement::Disagrees | Agreement::Undecided
            ) {
                report.applications.push(sighting.clone());
            } else if !sighting.intended.is_empty() {
                report.intended.push(sighting.clone());
            }
        }
        report
            .applications
            .sort_by_key(|it| (it.verdict, it.differences.first().map(|it| it.aspect)));
        report
    }

    pub fn count(&self, verdict: Agreement) -> usize {
        self.counts.get(<&str>::from(verdict)).copied().unwrap_or(0)
    }

    /// Having compared nothing is not agreement.
    pub fn all_agree(&self) -> bool {
        self.applications.is_empty() && self.count(Agreement::Agrees) > 0
    }

    pub fn disagreements(&self) -> impl Iterator<Item = &Sighting> {
        (self.applications.iter()).filter(|it| it.verdict == Agreement::Disagrees)
    }

    pub fn summary(&self) -> String {
        let [agree, disagree, undecided, skipped] = Agreement::ALL.map(|it| self.count(it));
        let all = count(self.counts.values().sum(), "Application");
        format!(
            "{all}: {agree} agree, {disagree} disagree, {undecided} undecided, {skipped} skipped."
        )
    }

    fn intended_differences(&self) -> Option<Table> {
        let mut table = Table::new([
            "APPLICATION",
            "SUBJECT",
            "STOCK",
            "TIPHYS",
            "WOULD SYNC",
            "INTENDED, BECAUSE",
        ]);
        let apps = || self.applications.iter().chain(&self.intended);
        for app in apps() {
            for it in app.intended.iter().take(DIFFERENCES_SHOWN) {
                let name = format!("{}/{}", app.namespace, app.name);
                let would_sync = if app.would_sync { "yes" } else { "no" };
                table.row(
                    [
                        &*name,
                        &it.subject,
                        it.stock,
                        it.tiphys,
                        would_sync,
                        it.reason,
                    ]
                    .map(Cell::new),
                );
            }
        }
        apps().any(|app| !app.intended.is_empty()).then_some(table)
    }

    pub fn metrics(&self) -> String {
        type ByLabels = Family<Vec<(&'static str, String)>, Gauge>;
        let (verdicts, differences) = (ByLabels::default(), ByLabels::default());
        for (verdict, count) in &self.counts {
            let labels = vec![("verdict", verdict.to_string())];
            verdicts
                .get_or_create(&labels)
                .set(count.cast_signed() as i64);
        }
        for app in self.disagreements() {
            for difference in &app.differences {
                let labels = vec![
                    ("namespace", app.namespace.clone()),
                    ("name", app.name.clone()),
                    ("aspect", <&str>::from(difference.aspect).to_owned()),
                ];
                differences.get_or_create(&labels).inc();
            }
        }
        let mut registry = Registry::with_prefix("tiphys_shadow");
        registry.register(
            "applications",
            "Applications by how the two controllers compare",
            verdicts,
        );
        registry.register(
            "differences",
            "Confirmed differences from the stock controller",
            differences,
        );
        let mut text = String::new();
        prometheus_client::encoding::prometheus_text::encode(&mut text, &registry)
            .expect("a String takes any text");
        text
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new([
            "APPLICATION",
            "VERDICT",
            "ASPECT",
            "SUBJECT",
            "STOCK",
            "TIPHYS",
        ]);
        for app in &self.applications {
            let mut row = |cells: Vec<Cell>| {
                let paint = if app.verdict == Agreement::Disagrees {
                    Cell::bad
                } else {
                    Cell::notable
                };
                let name = Cell::new(format_args!("{}/{}", app.namespace, app.name));
                table.row(
                    [name, paint(<&str>::from(app.verdict))]
                        .into_iter()
                        .chain(cells),
                );
            };
            for it in app.differences.iter().take(DIFFERENCES_SHOWN) {
                let paint = if it.aspect == Aspect::Prune {
                    Cell::bad
                } else {
                    Cell::new
                };
                let subject = Cell::or_dash(Some(&it.subject).filter(|it| !it.is_empty()));
                row(vec![
                    paint(<&str>::from(it.aspect)),
                    subject,
                    Cell::new(&it.stock),
                    Cell::new(&it.tiphys),
                ]);
            }
            match app.differences.len() {
                0 => row(vec![Cell::new("-"), Cell::new("not compared yet")]),
                1..=DIFFERENCES_SHOWN => {}
                all => row(vec![
                    Cell::new("-"),
                    Cell::new(format_args!("{} more", all - DIFFERENCES_SHOWN)),
                ]),
            }
        }
        if !self.applications.is_empty() {
            writeln!(f, "{table}")?;
        }
        if let Some(table) = self.intended_differences() {
            writeln!(f, "{table}")?;
        }
        writeln!(f, "{}", self.summary())
    }
}
