//! Findings about work that is not being done.

use std::time::Duration;

use tiphys_reconcile::app::{Operation, Summary};

use super::Examination;
use super::finding::{Finding, Kind};
use crate::install::{Site, Standing, is_silent, wall_time};
use crate::output::{age, count, shell_word};

/// A request is answered in seconds, or in this long while a large controller starts.
const ANSWER_WITHIN: Duration = Duration::from_secs(120);
/// How long a sync may run where nothing counts as stale.
const LONG_SYNC: Duration = Duration::from_secs(600);

impl Examination<'_> {
    pub fn freshness(&self) -> Vec<Finding> {
        let by_site = self
            .sites
            .iter()
            .zip(&self.shards)
            .flat_map(|(site, &shard)| {
                let stuck = self.stuck_operations(site, shard);
                [
                    self.unowned(site),
                    self.stale(site, shard),
                    self.unanswered(site, shard),
                    stuck,
                ]
            });
        by_site
            .chain([self.no_controller(), self.unreadable_records()])
            .flatten()
            .collect()
    }

    pub fn is_stale(&self, app: &Summary) -> bool {
        app.is_stale(self.stale_after, self.now)
    }

    fn has_waited(&self, since: tiphys_argocd::Time) -> bool {
        self.now.since(since) > self.stale_after.unwrap_or(ANSWER_WITHIN).min(ANSWER_WITHIN)
    }

    fn stale(&self, site: &Site, shard: Option<u32>) -> Option<Finding> {
        let apps: Vec<_> = site
            .active_apps()
            .filter(|app| self.is_stale(app))
            .collect();
        let longest = apps.iter().map(|app| app.unchecked_for(self.now)).max()?;
        let green = apps.iter().filter(|app| app.looks_green()).count();
        let observed = vec![
            format!("the longest has gone {} without a check", age(longest)),
            format!("{green} of them still show Synced and Healthy"),
        ];
        Some(self.neglect(
            Kind::Stale,
            "not being checked",
            site,
            shard,
            &apps,
            observed,
        ))
    }

    fn unanswered(&self, site: &Site, shard: Option<u32>) -> Option<Finding> {
        let is_waiting = |app: &&Summary| {
            app.refresh_requested_at
                .is_some_and(|at| self.has_waited(at))
        };
        let apps: Vec<_> = site.active_apps().filter(is_waiting).collect();
        let oldest = apps
            .iter()
            .filter_map(|app| app.refresh_requested_at)
            .min()?;
        let observed = format!(
            "the oldest request has waited {}",
            age(self.now.since(oldest))
        );
        let what = "waiting for a refresh";
        Some(self.neglect(
            Kind::UnansweredRefresh,
            what,
            site,
            shard,
            &apps,
            vec![observed],
        ))
    }

    fn stuck_operations(&self, site: &Site, shard: Option<u32>) -> Option<Finding> {
        let too_long = self.stale_after.unwrap_or(LONG_SYNC);
        let describe = |app: &Summary| match app.operation.as_deref()? {
            Operation::Requested { at: None } => None,
            Operation::Requested { at: Some(at) } => self.has_waited(*at).then(|| {
                format!(
                    "{}: requested {} ago, not started",
                    app.key.name,
                    age(self.now.since(*at))
                )
            }),
            Operation::Started { at, phase, message } => {
                (self.now.since(*at) > too_long).then(|| {
                    format!(
                        "{}: {phase} for {}: {message}",
                        app.key.name,
                        age(self.now.since(*at))
                    )
                })
            }
        };
        let (apps, mut observed): (Vec<_>, Vec<_>) = site
            .active_apps()
            .filter_map(|app| Some((app, describe(app)?)))
            .unzip();
        let first = apps.first()?;
        observed.truncate(5);
        let what = "in a sync that does not end";
        let mut finding = self.neglect(Kind::StuckOperation, what, site, shard, &apps, observed);
        let is_attended = |app: &&Summary| {
            matches!(app.operation.as_deref(), Some(Operation::Started { .. }))
                && !self.is_stale(app)
        };
        if apps.iter().all(is_attended) {
            finding.cause = "A hook or a resource that the sync waits for never finishes.".into();
            finding.remedy = format!(
                "Fix what the message names, or run `argocd app terminate-op {}`. The controller's \
                 --sync-timeout ends such syncs.",
                shell_word(&first.key.to_string())
            );
        }
        Some(finding)
    }

    /// Applications that their controller is not attending to.
    fn neglect(
        &self,
        kind: Kind,
        what: &str,
        site: &Site,
        shard: Option<u32>,
        apps: &[&Summary],
        observed: Vec<String>,
    ) -> Finding {
        let (total, method) = (site.active_apps().count(), self.install.method());
        let mut everywhere = self.sites.iter().flat_map(Site::active_apps);
        let nothing_is_checked = everywhere.all(|app| self.is_stale(app) || app.refusal.is_some());
        let (cause, remedy) = match self.install.is_for_tiphys(site) {
            true => (
                "Their owner is missing, overloaded or unable to work.",
                "Run `tiphys why` on one of them, and read that replica's log.",
            ),
            false if nothing_is_checked => (
                "No controller is working at all.",
                "Check that the controller's pods run, and read their logs.",
            ),
            false if apps.len() == total || site.active_apps().all(|app| self.is_stale(app)) => (
                "No replica takes this cluster for its own: its replica is gone or frozen, or the \
                 replicas have computed different tables.",
                "Restart all the controller's pods, not only one, so that they agree again.",
            ),
            false => (
                "Its replica is overloaded, or the replicas have computed different tables.",
                "Look at workqueue_depth on that replica. If it is low, restart all the \
                 controller's pods.",
            ),
        };
        let computed = shard.map(|shard| format!("{method} puts this cluster on shard {shard}"));
        Finding {
            kind,
            summary: format!(
                "{}: {} of {} {what}",
                site.label,
                apps.len(),
                count(total, "Application")
            ),
            objects: apps.iter().map(|app| app.key.to_string()).collect(),
            observed,
            computed: computed.into_iter().collect(),
            cause: cause.into(),
            remedy: remedy.into(),
        }
    }

    fn unowned(&self, site: &Site) -> Option<Finding> {
        let standing = |app: &Summary| {
            let entry = self.install.fleet.entry(&app.destination, app.hash);
            // A handoff or a new Application is without an owner for a moment.
            let since = entry.map(|entry| wall_time(entry.since)).or(app.created_at);
            let is_settled = since.is_none_or(|at| self.now.since(at) > Duration::from_secs(10));
            is_settled.then(|| self.install.standing(site, entry, self.now))
        };
        let lacking = |wanted| {
            site.active_apps()
                .filter(move |app| standing(app) == Some(wanted))
        };
        let (apps, what, cause, remedy): (Vec<_>, _, _, _) = match lacking(Standing::Unowned).next()
        {
            Some(_) => (
                lacking(Standing::Unowned).collect(),
                "without a live owner",
                "No replica of Tiphys is able to take them.",
                "Run `tiphys status`, and read the log of a replica.",
            ),
            None => (
                lacking(Standing::Quarantined).collect(),
                "quarantined",
                "One of them, or the cluster, has crashed two owners in a row.",
                "Read the last log lines of those owners. Pause the culprit with skip-reconcile.",
            ),
        };
        (!apps.is_empty()).then(|| Finding {
            kind: Kind::Unowned,
            summary: format!(
                "{}: {} {what}",
                site.label,
                count(apps.len(), "Application")
            ),
            objects: apps.iter().map(|app| app.key.to_string()).collect(),
            observed: vec![format!("the ownership records show them {what}")],
            computed: Vec::new(),
            cause: cause.into(),
            remedy: remedy.into(),
        })
    }

    fn unreadable_records(&self) -> Option<Finding> {
        let unreadable = &self.install.fleet.unreadable;
        (!unreadable.is_empty()).then(|| Finding {
            kind: Kind::Unowned,
            summary: format!(
                "{} of Tiphys cannot be read",
                count(unreadable.len(), "Lease")
            ),
            objects: unreadable
                .iter()
                .map(|(name, _)| format!("Lease {name}"))
                .collect(),
            observed: unreadable
                .iter()
                .map(|(_, problem)| problem.to_string())
                .take(1)
                .collect(),
            computed: Vec::new(),
            cause: "They were edited by hand, or written by a later release.".into(),
            remedy: "Use the release that the controller runs. Delete a damaged Lease.".into(),
        })
    }

    fn no_controller(&self) -> Option<Finding> {
        let replicas: Vec<_> = self.install.replicas().collect();
        let last_heard = replicas
            .iter()
            .map(|replica| wall_time(replica.member.renewed))
            .max();
        let (objects, observed, cause, remedy) = match (last_heard, &self.install.workload) {
            (Some(at), _) if replicas.iter().all(|replica| is_silent(replica, self.now)) => (
                replicas
                    .iter()
                    .map(|replica| replica.member.host.to_string())
                    .collect(),
                format!(
                    "no replica of Tiphys has renewed its Lease for {}",
                    age(self.now.since(at))
                ),
                "Every pod is down or cut off from the hub.",
                "Check the pods. After a return to stock, delete the Leases named tiphys-*.",
            ),
            (None, Some(workload)) if workload.replicas == 0 => (
                vec![workload.to_string()],
                "spec.replicas is 0".to_owned(),
                "It was scaled down and not up again.",
                "Scale it up.",
            ),
            _ => return None,
        };
        Some(Finding {
            kind: Kind::NoController,
            summary: "no controller is running".into(),
            objects,
            observed: vec![observed],
            computed: Vec::new(),
            cause: cause.into(),
            remedy: remedy.into(),
        })
    }
}
