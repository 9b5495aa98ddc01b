//! The results as Markdown and as an SVG chart.

use std::fmt::Write;

use super::meter::Cost;
use super::phases::Run;
use super::world::Shape;
use crate::bench::{mebibytes, side_by_side, table};

struct Measure {
    title: &'static str,
    decimals: usize,
    of: fn(&Cost) -> f64,
}

const fn measure(title: &'static str, decimals: usize, of: fn(&Cost) -> f64) -> Measure {
    Measure {
        title,
        decimals,
        of,
    }
}

const CPU: Measure = measure("CPU s", 3, |cost| cost.usage.cpu.as_secs_f64());
const PEAK: Measure = measure("Peak RSS MiB", 0, |cost| {
    mebibytes(cost.usage.peak_rss_bytes)
});
const MEASURES: [Measure; 11] = [
    measure("Wall s", 1, |cost| cost.wall.as_secs_f64()),
    CPU,
    measure("Neighbours' CPU s", 1, |cost| {
        cost.counters.neighbours_cpu.as_secs_f64()
    }),
    measure("Heap MiB", 0, |cost| mebibytes(cost.usage.heap_bytes)),
    PEAK,
    measure("Application writes", 0, |cost| {
        cost.application_writes as f64
    }),
    measure("Hub requests", 0, |cost| cost.hub_requests as f64),
    measure("Cluster requests", 0, |cost| {
        cost.destination_requests as f64
    }),
    measure("Cluster MiB", 1, |cost| {
        mebibytes(cost.counters.destination_bytes)
    }),
    measure("Repo-server calls", 0, |cost| {
        cost.counters.repo_server_calls as f64
    }),
    measure("Redis commands", 0, |cost| {
        cost.counters.redis_commands as f64
    }),
];

impl Measure {
    fn text(&self, cost: &Cost) -> String {
        format!("{:.*}", self.decimals, (self.of)(cost))
    }
}

/// The pairs of lines in which the end states differ.
pub fn differences(runs: &[Run]) -> Vec<String> {
    let [first, second] = runs else {
        return Vec::new();
    };
    let pairs = first
        .end_state
        .iter()
        .zip(&second.end_state)
        .filter(|(one, other)| one != other);
    pairs
        .map(|(one, other)| format!("{}: {one}\n{}: {other}\n", first.name, second.name))
        .collect()
}

pub fn markdown(shape: &Shape, runs: &[Run], differences: &[String]) -> String {
    let row = |phase: &str, who: &str, cell: &dyn Fn(&Measure) -> String| {
        [phase.to_owned(), who.to_owned()]
            .into_iter()
            .chain(MEASURES.iter().map(cell))
            .collect()
    };
    let mut rows = vec![row("Phase", "", &|measure| measure.title.to_owned())];
    for (index, (phase, _)) in runs.iter().take(1).flat_map(|run| &run.costs).enumerate() {
        for (position, run) in runs.iter().enumerate() {
            let title = if position == 0 { phase.title() } else { "" };
            rows.push(row(title, run.name, &|measure| {
                measure.text(&run.costs[index].1)
            }));
        }
        if let [first, second] = runs {
            let ratio = |measure: &Measure| {
                (measure.of)(&second.costs[index].1) / (measure.of)(&first.costs[index].1)
            };
            rows.push(row("", "ratio", &|measure| match ratio(measure) {
                ratio if ratio.is_finite() => format!("{ratio:.3}"),
                _ => "-".to_owned(),
            }));
        }
    }
    let mut text = format!("### {shape}\n\n{}", table(&rows));
    if runs.iter().any(|run| !run.latencies.is_empty()) {
        let columns: Vec<_> = runs.iter().map(|run| (run.name, &run.latencies)).collect();
        text = format!("{text}\n{}", side_by_side(&columns));
    }
    match differences {
        [] if runs.len() == 2 => text + "\nBoth reached the same statuses, trees and ConfigMaps.\n",
        [] => text,
        [first, ..] => format!(
            "{text}\n{} Applications ended differently, such as:\n\n```\n{first}```\n",
            differences.len()
        ),
    }
}

/// Two panels of bars, CPU and memory, with a group of bars for each phase.
pub fn chart(shape: &Shape, runs: &[Run]) -> String {
    const LABELS: usize = 130;
    const PANEL: usize = 340;
    const LONGEST_BAR: f64 = 270.0;
    const BAR: usize = 16;
    const TOP: usize = 76;

    let colour = |run: &Run| {
        if run.name != "tiphys" {
            "#9aa3ad"
        } else {
            "#0b7bd6"
        }
    };
    let phases: Vec<_> = runs
        .iter()
        .take(1)
        .flat_map(|run| &run.costs)
        .map(|(phase, _)| phase.title())
        .collect();
    let group = runs.len() * BAR + 14;
    let (width, height) = (LABELS + 2 * PANEL, TOP + phases.len() * group + 6);
    let mut shapes = String::new();
    let mut labels = String::new();
    let mut label = |x: f64, y: usize, weight: &str, text: &str| {
        let text = text.replace('&', "&amp;").replace('<', "&lt;");
        let _ = writeln!(
            labels,
            r#"<text x="{x:.0}" y="{y}" font-weight="{weight}">{text}</text>"#
        );
    };
    let mut bar = |x: usize, y: usize, length: f64, run: &Run| {
        let (height, fill) = (BAR - 2, colour(run));
        let _ = writeln!(
            shapes,
            r#"<rect x="{x}" y="{y}" width="{length:.1}" height="{height}" fill="{fill}"/>"#
        );
    };

    label(12.0, 24, "bold", &shape.to_string());
    for (position, run) in runs.iter().enumerate() {
        let x = 12 + position * 80;
        bar(x, 34, 14.0, run);
        label(x as f64 + 20.0, 46, "normal", run.name);
    }
    for (index, title) in phases.iter().enumerate() {
        label(
            12.0,
            TOP + index * group + runs.len() * BAR / 2 + 3,
            "normal",
            title,
        );
    }
    for (panel, measure) in [CPU, PEAK].iter().enumerate() {
        let x = LABELS + panel * PANEL;
        label(x as f64, TOP - 8, "bold", measure.title);
        let values = runs
            .iter()
            .flat_map(|run| &run.costs)
            .map(|(_, cost)| (measure.of)(cost));
        let largest = values.fold(f64::EPSILON, f64::max);
        for (position, run) in runs.iter().enumerate() {
            for (index, (_, cost)) in run.costs.iter().enumerate() {
                let y = TOP + index * group + position * BAR;
                let length = ((measure.of)(cost) / largest * LONGEST_BAR).max(1.0);
                bar(x, y, length, run);
                label(
                    x as f64 + length + 5.0,
                    y + 11,
                    "normal",
                    &measure.text(cost),
                );
            }
        }
    }
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" rx="6" fill="#fff"/>
{shapes}<g fill="#1f2328">
{labels}</g>
</svg>
"##
    )
}
