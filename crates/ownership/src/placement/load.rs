//! Turns what holders measure into one steady cost for each cluster.
//!
//! Costs are in bytes of memory. Processor time is converted at one core to 2 GiB, about the ratio
//! in which machines are sold. A holder's [`Meter`] drops bursts and the planner smooths the rest.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::{Cluster, Input};
use crate::Destination;

/// What every Application costs before anything is measured.
const APPLICATION: u64 = 64 * 1024;
const MILLISECOND_A_MINUTE: u64 = (2 << 30) / 60_000;
/// An event is reckoned at a tenth of a millisecond.
const EVENT_A_MINUTE: u64 = MILLISECOND_A_MINUTE / 10;
/// Reports come from outside, so each term is capped where sums cannot overflow.
const MAX_WATCH: u64 = 1 << 38;
const MAX_APPLICATION: u64 = 1 << 30;
/// The time constant of the planner's smoothing.
const SMOOTHING: Duration = Duration::from_secs(300);

/// Up to this much measured load for each replica, which is 64 MiB or 3% of a core, evenness is not
/// worth a move, and Applications are only counted. From twice as much, measurements count in full.
const NEGLIGIBLE: u64 = 64 << 20;

const WINDOW: Duration = Duration::from_secs(60);
const WINDOWS_KEPT: usize = 5;
const WINDOWS_NEEDED: usize = 3;

/// What one destination costs one holder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Load {
    /// How many of its Applications the holder has.
    pub applications: u32,
    /// Memory spent on those Applications' objects.
    pub application_bytes: u64,
    pub work_millis_a_minute: u64,
    /// Memory that any holder spends on the cluster, however few Applications it has.
    pub watch_bytes: u64,
    pub events_a_minute: u64,
}

impl Load {
    /// Memory and time in one figure, as placement weighs them.
    pub fn weight(&self) -> u64 {
        let cost = Cost::measured([self].into_iter());
        cost.map_or(0, |cost| cost.of(self.applications as usize))
    }
}

/// A holder's raw counters for one destination.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub applications: u32,
    pub application_bytes: u64,
    pub watch_bytes: u64,
    /// Time spent on its Applications so far, without waits.
    pub work: Duration,
    /// Watch events so far.
    pub events: u64,
}

/// Turns counters into rates: the median of the last five minutes, so that the rush after a
/// handoff or a commit does not count.
#[derive(Clone, Debug, Default)]
pub struct Meter {
    window_start: Option<(Duration, Usage)>,
    /// Work and events of each finished window.
    rates: VecDeque<[u64; 2]>,
}

impl Meter {
    /// Call it every few seconds. There is nothing to report for the first three minutes.
    pub fn observe(&mut self, now: Duration, usage: Usage) -> Option<Load> {
        let (started, before) = *self.window_start.get_or_insert((now, usage));
        let elapsed = now.saturating_sub(started);
        if elapsed >= WINDOW {
            let work = usage.work.saturating_sub(before.work).as_millis();
            let events = usage.events.saturating_sub(before.events).into();
            let a_minute = |amount: u128| amount * WINDOW.as_millis() / elapsed.as_millis();
            self.rates.truncate(WINDOWS_KEPT - 1);
            self.rates
                .push_front([work, events].map(|it| saturate(a_minute(it))));
            self.window_start = Some((now, usage));
        }
        (self.rates.len() >= WINDOWS_NEEDED).then(|| Load {
            applications: usage.applications,
            application_bytes: usage.application_bytes,
            work_millis_a_minute: self.median(0),
            watch_bytes: usage.watch_bytes,
            events_a_minute: self.median(1),
        })
    }

    fn median(&self, column: usize) -> u64 {
        let mut values: Vec<_> = self.rates.iter().map(|rates| rates[column]).collect();
        values.sort_unstable();
        values[(values.len() - 1) / 2]
    }
}

fn saturate(value: u128) -> u64 {
    value.try_into().unwrap_or(u64::MAX)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Cost {
    /// Paid by every holder.
    pub watch: u64,
    /// Never zero.
    pub application: u64,
}

impl Cost {
    const UNMEASURED: Self = Self {
        watch: 0,
        application: APPLICATION,
    };

    /// Holding a slice is never free, even if it is empty.
    pub fn of(self, applications: usize) -> u64 {
        self.watch + self.application * applications.max(1) as u64
    }

    fn measured<'a>(reports: impl Iterator<Item = &'a Load>) -> Option<Self> {
        let (mut watch, mut spent, mut applications) = (0, 0, 0);
        for load in reports {
            let events = u128::from(load.events_a_minute) * u128::from(EVENT_A_MINUTE);
            watch = watch.max(u128::from(load.watch_bytes) + events);
            spent += u128::from(load.application_bytes)
                + u128::from(load.work_millis_a_minute) * u128::from(MILLISECOND_A_MINUTE);
            applications += u128::from(load.applications);
        }
        Some(Self {
            watch: saturate(watch).min(MAX_WATCH),
            application: saturate(spent.checked_div(applications)?).min(MAX_APPLICATION)
                + APPLICATION,
        })
    }

    fn toward(self, target: Self, elapsed: Duration) -> Self {
        self.mixed_with(target, elapsed.as_millis(), SMOOTHING.as_millis())
    }

    /// `part` in `whole` of the way to `target`, and no further.
    fn mixed_with(self, target: Self, part: u128, whole: u128) -> Self {
        let part = part.min(whole);
        let mix = |old: u64, new: u64| {
            saturate((u128::from(old) * (whole - part) + u128::from(new) * part) / whole)
        };
        Self {
            watch: mix(self.watch, target.watch),
            application: mix(self.application, target.application),
        }
    }
}

/// The planner's smoothed cost of each measured cluster, by server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Estimates {
    costs: BTreeMap<CompactString, Cost>,
    updated: Option<Duration>,
}

impl Estimates {
    /// The cost of each cluster of the input. One that nobody has measured is taken to be typical,
    /// and one that is between holders keeps its last cost.
    pub fn update(&mut self, now: Duration, input: &Input<'_>) -> Vec<Cost> {
        if input.clusters.is_empty() {
            return Vec::new();
        }
        // A new planner believes the first reports. Starting from counts would undo the balance.
        let elapsed = self
            .updated
            .replace(now)
            .map_or(SMOOTHING, |at| now.saturating_sub(at));
        if input.loads.is_empty() && self.costs.is_empty() {
            return vec![Cost::UNMEASURED; input.clusters.len()];
        }
        let mut reports: BTreeMap<&Destination, Vec<&Load>> = BTreeMap::new();
        for (destination, load) in input.loads {
            reports.entry(destination).or_default().push(load);
        }
        let typical = self.typical(input.clusters);
        let estimate = |cluster: &Cluster| {
            let server = &cluster.registration.as_ref()?.server;
            let known = self.costs.get(server).copied();
            let loads = cluster
                .demand
                .iter()
                .filter_map(|it| reports.get(&it.destination));
            let measured = Cost::measured(loads.flatten().copied());
            let smoothed = measured.map(|cost| known.unwrap_or(typical).toward(cost, elapsed));
            Some((server.clone(), smoothed.or(known)?))
        };
        self.costs = input.clusters.iter().filter_map(estimate).collect();
        let typical = self.typical(input.clusters);
        let cost = |cluster| self.get(cluster).unwrap_or(typical);
        let measured = |cluster: &'_ Cluster, cost: Cost| {
            let applications = cluster.applications();
            u128::from(
                cost.of(applications)
                    .saturating_sub(Cost::UNMEASURED.of(applications)),
            )
        };
        let total: u128 = input.clusters.iter().map(|it| measured(it, cost(it))).sum();
        let negligible = u128::from(NEGLIGIBLE) * input.replicas.len().max(1) as u128;
        let excess = total.saturating_sub(negligible);
        let discounted = |cluster| Cost::UNMEASURED.mixed_with(cost(cluster), excess, negligible);
        input.clusters.iter().map(discounted).collect()
    }

    fn get(&self, cluster: &Cluster) -> Option<Cost> {
        self.costs
            .get(&cluster.registration.as_ref()?.server)
            .copied()
    }

    fn typical(&self, clusters: &[Cluster]) -> Cost {
        let (spent, applications) = (clusters.iter())
            .filter_map(|cluster| Some((self.get(cluster)?, cluster.applications() as u64)))
            .fold((0, 0), |(spent, total), (cost, n)| {
                (spent + cost.application * n, total + n)
            });
        Cost {
            watch: 0,
            application: spent.checked_div(applications).unwrap_or(APPLICATION),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_meter_reports_from_the_third_minute_and_ignores_bursts() {
        let (mut meter, mut usage) = (Meter::default(), Usage::default());
        let work_in_each_minute = [0, 50_000, 100, 120, 40_000, 110, 900, 900, 900];
        let reported = (0..).zip(work_in_each_minute).map(|(minute, millis)| {
            usage.work += Duration::from_millis(millis);
            meter
                .observe(WINDOW * minute, usage)
                .map(|load| load.work_millis_a_minute)
        });
        let expected = [120, 120, 120, 120, 900, 900].map(Some);
        assert_eq!(
            reported.collect::<Vec<_>>(),
            [&[None; 3][..], &expected].concat()
        );
    }

    #[test]
    fn absurd_reports_are_capped() {
        let load = Load {
            applications: 1,
            application_bytes: u64::MAX,
            work_millis_a_minute: u64::MAX,
            watch_bytes: u64::MAX,
            events_a_minute: u64::MAX,
        };
        let cost = Cost::measured([load, load].iter());
        assert_eq!(
            cost,
            Some(Cost {
                watch: 1 << 38,
                application: (1 << 30) + APPLICATION
            })
        );
    }
}
