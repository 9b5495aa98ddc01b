//! Findings about Applications that their controller neglects. Stock keeps no record of what its
//! replicas do, so these add a guess to the diagnosis.

use tiphys_argocd::Time;
use tiphys_reconcile::app::{Operation, Summary};
use tiphys_reconcile::assign::Coverage;
use tiphys_reconcile::diagnose::Cause;

use super::Examination;
use super::finding::{Finding, Kind};
use crate::install::{Site, is_silent};
use crate::output::{age, count};

pub const NEGLECT: [Cause; 3] = [
    Cause::Stale,
    Cause::UnansweredRefresh,
    Cause::SyncNotStarted,
];

/// The Applications of one cluster that nothing else explains.
struct Neglected<'a> {
    site: &'a Site<'a>,
    shard: Option<u32>,
    apps: Vec<&'a Summary>,
}

impl Examination<'_> {
    pub fn freshness(&self) -> Vec<Finding> {
        let sites = self.checkup.sites.iter().zip(&self.shards).enumerate();
        let by_site = sites.flat_map(|(index, (site, &shard))| {
            let cases = self
                .checkup
                .cases_of(index)
                .filter(|it| NEGLECT.contains(&it.diagnosis.cause));
            let all = Neglected {
                site,
                shard,
                apps: cases.map(|it| it.app).collect(),
            };
            [
                self.stale(&all),
                self.unanswered(&all),
                self.not_started(&all),
            ]
        });
        by_site
            .chain([self.unreadable_records()])
            .flatten()
            .collect()
    }

    pub fn is_stale(&self, app: &Summary) -> bool {
        app.is_stale(self.checkup.patience.stale_after, self.now)
    }

    fn stale(&self, all: &Neglected<'_>) -> Option<Finding> {
        let apps: Vec<_> = all
            .apps
            .iter()
            .copied()
            .filter(|app| self.is_stale(app))
            .collect();
        let longest = apps.iter().map(|app| app.unchecked_for(self.now)).max()?;
        let green = apps.iter().filter(|app| app.looks_green()).count();
        let observed = vec![
            format!("the longest has gone {} without a check", age(longest)),
            format!("{green} of them still show Synced and Healthy"),
        ];
        Some(self.neglect(
            Kind::of(Cause::Stale),
            "not being checked",
            all.site,
            all.shard,
            &apps,
            observed,
        ))
    }

    fn unanswered(&self, all: &Neglected<'_>) -> Option<Finding> {
        self.overdue(
            all,
            Cause::UnansweredRefresh,
            "waiting for a refresh",
            |app| app.refresh_requested_at,
        )
    }

    fn not_started(&self, all: &Neglected<'_>) -> Option<Finding> {
        self.overdue(
            all,
            Cause::SyncNotStarted,
            "waiting for a sync to start",
            |app| match app.operation.as_deref()? {
                Operation::Requested { at } => *at,
                Operation::Started { at, .. } => app.details.as_ref()?.is_queued.then_some(*at),
            },
        )
    }

    fn overdue(
        &self,
        all: &Neglected<'_>,
        cause: Cause,
        what: &str,
        asked_at: fn(&Summary) -> Option<Time>,
    ) -> Option<Finding> {
        let is_waiting = |app: &&Summary| {
            asked_at(app).is_some_and(|at| self.checkup.patience.is_overdue(at, self.now))
        };
        let apps: Vec<_> = all.apps.iter().copied().filter(is_waiting).collect();
        let oldest = apps.iter().filter_map(|app| asked_at(app)).min()?;
        let observed = format!(
            "the oldest request has waited {}",
            age(self.now.since(oldest))
        );
        Some(self.neglect(
            Kind::of(cause),
            what,
            all.site,
            all.shard,
            &apps,
            vec![observed],
        ))
    }

    /// Applications that their controller is not attending to.
    fn neglect(
        &self,
        kind: Kind,
        what: &str,
        site: &Site,
        shard: Option<u32>,
        apps: &[&Summary],
        mut observed: Vec<String>,
    ) -> Finding {
        let is_for_tiphys = self.install.is_for_tiphys(site);
        let stock_pods = self.stock_pods().filter(|_| !is_for_tiphys);
        observed.extend(
            stock_pods.map(|it| format!("Tiphys stands aside for the stock controller's pod {it}")),
        );
        let (total, method) = (site.active_apps().count(), self.install.method());
        let mut everywhere = self.checkup.sites.iter().flat_map(Site::active_apps);
        let nothing_is_checked = everywhere.all(|app| self.is_stale(app) || app.refusal.is_some());
        let (cause, remedy) = match is_for_tiphys {
            true if kind == Kind::of(Cause::SyncNotStarted) => (
                "Other syncs hold all of their owner's operation processors, or it is unable to work.",
                "See in `tiphys top` what that replica is busy with. If it is syncing, raise --operation-processors.",
            ),
            true => (
                "Their owner is missing, overloaded or unable to work.",
                "Run `tiphys why` on one of them, and read that replica's log.",
            ),
            false if stock_pods.is_some() => (
                "Tiphys leaves this cluster to a stock controller's pod, which is not working on it.",
                "Finish or undo the swap. If that pod's node is gone, delete the pod with --force.",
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

    fn stock_pods(&self) -> Option<&str> {
        let mut live = self
            .install
            .replicas()
            .filter(|it| !is_silent(it, self.now));
        live.find_map(|it| Coverage::stock_pods_in(it.member.standby.as_deref()?))
    }

    fn unreadable_records(&self) -> Option<Finding> {
        let unreadable = &self.install.fleet.unreadable;
        (!unreadable.is_empty()).then(|| Finding {
            kind: Kind::of(Cause::Unowned),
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
}
