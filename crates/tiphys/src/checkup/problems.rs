//! What needs a person: blocked Applications by their common cause, and faults of the fleet itself.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;
use tiphys_argocd::Time;
use tiphys_fleet::ReplicaView;
use tiphys_ownership::{Cause as MoveCause, State};
use tiphys_reconcile::diagnose::{Cause, Group, HANDOVER, Report, group};

use super::{Checkup, Reach};
use crate::install::{is_silent, wall_time};
use crate::output::{count, shell_word};

/// For how long a replica that was not replaced is missed.
const MISSED_FOR: Duration = Duration::from_secs(3600);
/// A replica is busy from this much, if that is also so many times the mean of the others.
const BUSY_MILLICORES: u64 = 500;
const BUSY_RATIO: u64 = 3;
/// Every replica is busy while it lists its clusters.
const WARM_UP: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&str")]
pub enum Issue {
    Blocked(Cause),
    LostReplica,
    RedisDown,
    SlowCluster,
    BusyReplica,
}

impl Issue {
    pub const OF_THE_FLEET: [Self; 4] = [
        Self::LostReplica,
        Self::RedisDown,
        Self::SlowCluster,
        Self::BusyReplica,
    ];
}

impl From<Issue> for &'static str {
    fn from(issue: Issue) -> Self {
        match issue {
            Issue::Blocked(cause) => cause.into(),
            Issue::LostReplica => "lost-replica",
            Issue::RedisDown => "redis-down",
            Issue::SlowCluster => "slow-cluster",
            Issue::BusyReplica => "busy-replica",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Problem {
    pub kind: Issue,
    pub summary: String,
    pub cluster: Option<String>,
    /// How many it blocks.
    pub applications: usize,
    /// Applications, replicas or clusters.
    pub objects: Vec<String>,
    /// Only these may name more than Applications, replicas and clusters.
    pub details: Vec<String>,
    pub since: Option<Time>,
    pub next: &'static str,
    pub remedy: String,
}

impl Problem {
    fn new(kind: Issue, summary: String, next: &'static str, remedy: &str) -> Self {
        Self {
            kind,
            summary,
            cluster: None,
            applications: 0,
            objects: Vec::new(),
            details: Vec::new(),
            since: None,
            next,
            remedy: remedy.to_owned(),
        }
    }

    fn of(group: &Group<'_>) -> Self {
        let (words, size) = (group.cause.words(), group.members.len());
        let ((first, diagnosis), what) = (group.members[0], words.summary);
        let summary = match (group.cause, group.cluster) {
            (_, Some(cluster)) => format!("{cluster}, {}: {what}", count(size, "Application")),
            (Cause::NoController | Cause::RepoServerDown, _) => {
                format!("{what}, which blocks {}", count(size, "Application"))
            }
            _ if size == 1 => format!("{}: {what}", first.key),
            _ => format!("{} and {} more: {what}", first.key, size - 1),
        };
        Self {
            cluster: group.cluster.map(str::to_owned),
            applications: size,
            objects: group
                .members
                .iter()
                .map(|(app, _)| app.key.to_string())
                .collect(),
            details: group.details(),
            since: group.since(),
            ..Self::new(
                Issue::Blocked(group.cause),
                summary,
                words.next,
                &diagnosis.remedy,
            )
        }
    }
}

impl Checkup<'_> {
    /// The most urgent first.
    pub fn problems(&self) -> Vec<Problem> {
        let cases = self
            .cases()
            .map(|it| (it.app, it.site.label.as_str(), it.diagnosis));
        let mut problems: Vec<_> = group(cases).iter().map(Problem::of).collect();
        self.add_absence(&mut problems);
        problems.extend(self.lost_replicas());
        problems.extend(self.redis_down());
        problems.extend(self.slow_clusters());
        problems.extend(
            self.reports
                .values()
                .filter_map(|(it, report)| self.busy(it, report)),
        );
        problems.sort_by_key(|it| it.kind);
        problems
    }

    /// It is a problem even if it blocks no Application.
    fn add_absence(&self, problems: &mut Vec<Problem>) {
        let is_brief = |at| self.now.since(at) < HANDOVER;
        let lasting = self
            .absence
            .as_ref()
            .filter(|it| it.is_scaled_down || !it.since.is_some_and(is_brief));
        let Some(absence) = lasting else { return };
        let (kind, words) = (
            Issue::Blocked(Cause::NoController),
            Cause::NoController.words(),
        );
        let blocked = problems.extract_if(.., |it| it.kind == kind).next();
        let bare = || Problem::new(kind, words.summary.into(), words.next, words.remedy);
        problems.push(Problem {
            objects: absence.objects.clone(),
            details: vec![absence.detail.clone()],
            since: absence.since,
            ..blocked.unwrap_or_else(bare)
        });
    }

    /// The Lease of an evicted replica soon goes, so its loss is read from the moves that it caused.
    pub(super) fn lost_replicas(&self) -> Vec<Problem> {
        let fleet = &self.install.fleet;
        let moves = fleet.records.iter().flat_map(|record| &record.moves);
        let evictions =
            moves.filter(|it| matches!(it.cause, MoveCause::Evicted | MoveCause::Quarantined));
        let evictions =
            evictions.filter_map(|it| Some((&it.from.as_ref()?.host, wall_time(it.at))));
        let evicted = fleet
            .replicas
            .iter()
            .filter(|it| it.member.state == State::Evicted);
        let evicted = evicted.map(|it| (&it.member.host, wall_time(it.member.renewed)));

        let mut lost = BTreeMap::new();
        for (host, at) in evictions.chain(evicted) {
            // The pod of a Deployment comes back under another name.
            let keeps_its_name = host
                .rsplit('-')
                .next()
                .is_some_and(|it| it.len() < 5 && it.parse::<u32>().is_ok());
            let replaces = |it: &ReplicaView| {
                it.member.host == *host || !keeps_its_name && Time::from(it.joined) + HANDOVER > at
            };
            if self.now.since(at) < MISSED_FOR && !self.install.replicas().any(replaces) {
                lost.insert(host, ("was lost, and has not been replaced", Some(at)));
            }
        }
        for replica in self.install.replicas() {
            let member = &replica.member;
            if is_silent(replica, self.now) {
                lost.insert(&member.host, ("is silent", Some(wall_time(member.renewed))));
            } else if member.state == State::Stalled {
                lost.insert(&member.host, ("is stalled", None));
            }
        }
        let problem = |(host, (what, since)): (&tiphys_object::Str, _)| {
            let (namespace, pod) = (shell_word(&self.install.namespace), shell_word(host));
            let remedy =
                format!("Run `kubectl -n {namespace} describe pod {pod}`, and read its log.");
            let next =
                "The other replicas serve its Applications, with less room for another loss.";
            Problem {
                objects: vec![host.to_string()],
                since,
                ..Problem::new(
                    Issue::LostReplica,
                    format!("the replica {host} {what}"),
                    next,
                    &remedy,
                )
            }
        };
        lost.into_iter()
            .filter(|_| self.absence.is_none())
            .map(problem)
            .collect()
    }

    fn redis_down(&self) -> Option<Problem> {
        let outages = || {
            (self.reports.values())
                .filter_map(|(replica, it)| Some((replica, it.redis.outage.as_ref()?)))
        };
        let since = outages().map(|(_, it)| it.since).min()?;
        let errors: BTreeSet<_> = outages().map(|(_, it)| it.error.clone()).collect();
        let next =
            "The UI shows old trees and diffs until it is back. Tiphys then writes them again.";
        let remedy = "Check Redis' pods and password, and the NetworkPolicies that lead to them.";
        Some(Problem {
            objects: outages()
                .map(|(replica, _)| replica.member.host.to_string())
                .collect(),
            details: errors.into_iter().collect(),
            since: Some(since),
            ..Problem::new(
                Issue::RedisDown,
                "Redis does not answer".into(),
                next,
                remedy,
            )
        })
    }

    fn slow_clusters(&self) -> impl Iterator<Item = Problem> {
        self.sites.iter().filter_map(|site| {
            let (Reach::Slow, Some(millis)) = self.reach(site) else { return None };
            let summary = format!("the cluster {} takes {:.1} s to answer", site.label, f64::from(millis) / 1e3);
            let next = "Its syncs take longer. Other clusters are not held up.";
            let remedy = "Check the network to it, and the load on its API server. `tiphys top` shows what Tiphys asks of it.";
            Some(Problem {
                cluster: Some(site.label.clone()),
                objects: vec![format!("cluster {}", site.label)],
                ..Problem::new(Issue::SlowCluster, summary, next, remedy)
            })
        })
    }

    fn busy(&self, replica: &ReplicaView, report: &Report) -> Option<Problem> {
        let others = self.reports.values().filter(|(it, _)| it.id != replica.id);
        let total = others.clone().fold(0, |sum: u64, (_, it)| {
            sum.saturating_add(it.usage.millicores)
        });
        let (own, mean) = (
            report.usage.millicores,
            total.checked_div(others.count() as u64)?,
        );
        if own < BUSY_MILLICORES.max(mean.saturating_mul(BUSY_RATIO))
            || self.now.since(replica.joined.into()) < WARM_UP
        {
            return None;
        }
        let costliest = report.applications.first().map(|it| {
            format!(
                "{} in {} takes the most, {}m",
                it.application, it.cluster, it.usage.millicores
            )
        });
        let noisiest = report.objects.first().map(|it| {
            format!(
                "{} in {} changes {} times a minute",
                it.object, it.cluster, it.events
            )
        });
        let host = &replica.member.host;
        let summary = format!("the replica {host} uses {own}m of CPU, and the others {mean}m");
        let next =
            "Balancing moves work away if the load lasts, but cannot divide one Application.";
        let remedy = "Run `tiphys top`. Quiet a noisy object with ignoreResourceUpdates or resource.exclusions.";
        Some(Problem {
            objects: vec![host.to_string()],
            details: costliest.into_iter().chain(noisiest).collect(),
            ..Problem::new(Issue::BusyReplica, summary, next, remedy)
        })
    }
}
