//! Turns counters into recent rates, for `tiphys top`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use tiphys_cluster::LiveCluster;
use tiphys_reconcile::app::{AppKey, label};
use tiphys_reconcile::diagnose::{AppUsage, NoisyObject, Report, Usage};
use tiphys_tree::{Graph, instance_of};

use super::probes::millis;
use crate::metrics::{Metrics, process};
use crate::snapshot::Snapshot;

const WINDOW: Duration = Duration::from_secs(60);
/// So many Applications are named for each figure, and so many objects.
const NAMED: usize = 10;
const NOTED: usize = 50;

pub(super) struct Meters {
    began: Instant,
    measured_at: Instant,
    cpu: Rate,
    /// By the id of the cluster.
    events: HashMap<String, Rate>,
    /// Processor time, reconciliations and syncs.
    applications: HashMap<AppKey, [Rate; 3]>,
}

/// The moving average of a counter's growth a second.
#[derive(Clone, Copy, Default)]
struct Rate {
    total: f64,
    average: f64,
}

#[derive(Clone, Copy)]
struct Interval {
    seconds: f64,
    weight: f64,
}

impl Rate {
    fn per(&mut self, period_seconds: f64, total: f64, over: Interval) -> u64 {
        let latest = (total - self.total).max(0.0) / over.seconds;
        (self.total, self.average) = (total, self.average + (latest - self.average) * over.weight);
        (self.average * period_seconds).round() as u64
    }
}

impl Meters {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            began: now,
            measured_at: now,
            cpu: Rate {
                total: process::cpu_seconds().unwrap_or(0.0),
                average: 0.0,
            },
            events: HashMap::new(),
            applications: HashMap::new(),
        }
    }

    /// The report's clusters must be in the order of the snapshot's caches.
    pub fn measure(
        &mut self,
        report: &mut Report,
        snapshot: &Snapshot<LiveCluster>,
        metrics: &Metrics,
        namespace: &str,
    ) {
        let seconds = std::mem::replace(&mut self.measured_at, Instant::now())
            .elapsed()
            .as_secs_f64()
            .max(0.001);
        let window = self.began.elapsed().min(WINDOW).as_secs_f64();
        let over = Interval {
            seconds,
            weight: (seconds / window.max(seconds)),
        };
        report.queue = snapshot.queue.waiting;
        report.usage.millicores = self
            .cpu
            .per(1e3, process::cpu_seconds().unwrap_or(0.0), over);
        report.usage.bytes = process::resident_bytes().unwrap_or(0);

        self.events.retain(|id, _| snapshot.caches.contains_key(id));
        for ((id, cache), row) in snapshot.caches.iter().zip(&mut report.clusters) {
            let (cluster, rate) = (&cache.cluster, self.events.entry(id.clone()).or_default());
            let info = cluster.info();
            (row.usage.bytes, row.usage.events) =
                (info.bytes as u64, rate.per(60.0, info.events as f64, over));
            report.usage.events += row.usage.events;
            report
                .objects
                .extend(info.busiest.iter().map(|(key, rate)| NoisyObject {
                    object: label(key),
                    cluster: row.name.clone(),
                    application: cluster.with_graph(|graph| {
                        let instance = instance_of(graph, graph.get(key)?)?;
                        Some(AppKey::of_instance(instance, namespace).to_string())
                    }),
                    events: (rate * 60.0) as u64,
                }));
        }
        report.objects.sort_by_key(|it| Reverse(it.events));
        report.objects.truncate(NAMED);
        self.measure_applications(report, snapshot, metrics, over);
    }

    fn measure_applications(
        &mut self,
        report: &mut Report,
        snapshot: &Snapshot<LiveCluster>,
        metrics: &Metrics,
        over: Interval,
    ) {
        let served = &snapshot.assignments.applications;
        let rows: BTreeMap<_, _> = snapshot.caches.keys().zip(0..).collect();
        let (mut all, mut noted) = (Vec::new(), Vec::new());
        self.applications.retain(|key, _| served.contains_key(key));
        for (key, effort) in metrics.efforts() {
            let Some(assignment) = served.get(&key) else {
                continue;
            };
            let [cpu, turns, syncs] = self.applications.entry(key.clone()).or_default();
            let usage = Usage {
                millicores: cpu.per(1e3, effort.time_spent.as_secs_f64(), over),
                bytes: effort.bytes,
                events: turns.per(60.0, effort.turns as f64, over),
                syncs: syncs.per(3600.0, effort.syncs as f64, over),
            };
            let row: Option<usize> = assignment
                .cluster
                .as_ref()
                .and_then(|it| rows.get(&it.id).copied());
            if let Some(row) = row {
                report.clusters[row].usage += Usage {
                    bytes: 0,
                    events: 0,
                    ..usage
                };
            }
            report.usage.syncs += usage.syncs;
            noted.extend(
                effort
                    .notes
                    .map(|(cause, notes)| (cause, key.clone(), notes)),
            );
            all.push((key, row, usage, millis(effort.last_took)));
        }

        let mut chosen = BTreeSet::new();
        let figures: [fn(Usage, u32) -> u64; 5] = [
            |it, _| it.millicores,
            |it, _| it.bytes,
            |it, _| it.events,
            |it, _| it.syncs,
            |_, latency| latency.into(),
        ];
        for figure in figures {
            let mut ranked = Vec::from_iter(0..all.len());
            ranked.sort_by_key(|at| Reverse(figure(all[*at].2, all[*at].3)));
            chosen.extend(ranked.into_iter().take(NAMED));
        }
        let named = chosen
            .into_iter()
            .map(|at| &all[at])
            .map(|(key, row, usage, latency)| AppUsage {
                application: key.to_string(),
                cluster: row
                    .map(|row| report.clusters[row].name.clone())
                    .unwrap_or_default(),
                latency_millis: *latency,
                usage: *usage,
            });
        report.applications = named.collect();
        report
            .applications
            .sort_by_key(|it| Reverse((it.usage.millicores, it.usage.events)));
        noted.sort();
        let noted = noted.into_iter().take(NOTED);
        report.notes = noted
            .map(|(_, key, notes)| (key.to_string(), notes))
            .collect();
    }
}
