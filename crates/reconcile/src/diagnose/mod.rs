//! Whether an Application is deployed and, if not, what is in the way.
//!
//! [`diagnose`] is the one answer behind `why`, `status`, `doctor`, `wait`, the page, the log and the
//! alerts. It needs only what any controller stores in the Application, and says more when it also
//! has the [`Report`] of the owner.

mod cause;
mod group;
mod objects;
mod own;
mod report;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::Serialize;
use tiphys_argocd::{
    Application, Condition, ConditionType, HealthStatus, NotUnderstood, Project, SyncStatus, Time,
    Trigger,
};
use tiphys_object::Redacted;
use tiphys_ownership::Destination;
use tiphys_sync::{HoldKind, SelfHeal};

pub use self::cause::{Cause, State, Words};
pub use self::group::{Group, group};
pub use self::objects::notes;
pub use self::own::{cluster_name, diagnose_own};
pub use self::report::{AppUsage, ClusterReport, NoisyObject, Outage, Peer, Report, Usage};
use crate::app::{Automation, Details, Operation, Summary};
use crate::operation::AWAITS_REPO_SERVER;
use crate::prune::LONGEST_DOUBT;

/// A takeover or a restart leaves an Application without an owner for less than this.
pub const HANDOVER: Duration = Duration::from_secs(20);
/// A request is answered in seconds, or in this long while a large controller starts.
const ANSWER_WITHIN: Duration = Duration::from_secs(120);
const STUCK_AFTER: Duration = Duration::from_secs(600);
/// Ordinary syncs fail once or twice, as when a CRD or a webhook is not ready.
const MANY_RETRIES: i64 = 3;
const MANY_HEALS: i64 = 3;
/// For a heal that is due to begin.
const HEAL_ALLOWANCE: Duration = Duration::from_secs(30);
const LONGEST_DETAIL: usize = 2_000;

/// How long things may take.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// `None` if Applications are not checked periodically.
    pub stale_after: Option<Duration>,
    /// For a sync, a rollout or a deletion.
    pub stuck_after: Duration,
}

impl Patience {
    pub fn new(stale_after: Option<Duration>) -> Self {
        Self {
            stale_after,
            stuck_after: STUCK_AFTER,
        }
    }

    /// Whether a request made at `since` should have been taken up by now.
    pub fn is_overdue(self, since: Time, now: Time) -> bool {
        now.since(since) > self.stale_after.unwrap_or(ANSWER_WITHIN).min(ANSWER_WITHIN)
    }
}

/// Whether some controller is there to work on an Application.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// By a live replica or, as far as anyone can tell, by stock.
    Served,
    ClusterPaused,
    NoController {
        since: Option<Time>,
    },
    Unowned {
        since: Option<Time>,
    },
    Quarantined {
        since: Time,
    },
}

#[derive(Clone, Debug)]
pub struct Surroundings<'a> {
    pub now: Time,
    pub patience: Patience,
    pub service: Service,
    /// The cluster's name, or its URL if it has none.
    pub cluster: &'a str,
    /// Why the destination does not resolve, if the cluster Secrets show that.
    pub unresolved: Option<String>,
    pub project: Option<&'a Project>,
    pub self_heal: SelfHeal,
    /// That of its owner.
    pub report: Option<&'a Report>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    pub state: State,
    pub cause: Cause,
    pub summary: &'static str,
    /// Errors, objects and conditions, the most telling first. They may name private things, though
    /// never the password of a URL.
    pub details: Vec<String>,
    pub since: Option<Time>,
    pub next: &'static str,
    pub next_at: Option<Time>,
    pub remedy: String,
}

/// The first thing in the way, looking from the controller towards the objects.
pub fn diagnose(app: &Summary, around: &Surroundings<'_>) -> Diagnosis {
    let none = Details::default();
    let case = Case {
        app,
        around,
        details: app.details.as_deref().unwrap_or(&none),
    };
    let mut found = (case.service())
        .or_else(|| case.dependencies())
        .or_else(|| case.neglect())
        .or_else(|| case.deletion())
        .or_else(|| case.errors())
        .or_else(|| case.operation())
        .or_else(|| case.last_sync())
        .or_else(|| case.difference())
        .unwrap_or_else(|| case.health());

    // Whatever else the controller has to say is shown, whether or not this release knows it.
    if found.cause != Cause::Deployed {
        let notes = around
            .report
            .and_then(|it| it.notes.get(&app.key.to_string()));
        found = found.with_all(notes.into_iter().flatten());
    }
    for condition in &app.conditions {
        if !found
            .details
            .iter()
            .any(|it| condition.message.contains(it.as_str()))
        {
            found = found.with(format!("{}: {}", condition.kind, condition.message));
        }
    }

    let words = found.cause.words();
    Diagnosis {
        state: words.state,
        cause: found.cause,
        summary: words.summary,
        details: found
            .details
            .iter()
            .map(|it| shorten(it, LONGEST_DETAIL))
            .collect(),
        since: found.since,
        next: words.next,
        next_at: found.next_at,
        remedy: match words.remedy.split_once("APP") {
            Some((before, after)) => format!("{before}{}{after}", app.key),
            None => words.remedy.to_owned(),
        },
    }
}

/// The same for two details that tell of the same thing. The repo-server marks an error that it repeats.
pub fn essence(detail: &str) -> String {
    detail
        .replace("Manifest generation error (cached): ", "")
        .replace("code = Unknown desc = rpc error: ", "")
}

/// Without the passwords of URLs, and cut to about `most` bytes.
pub fn shorten(text: &str, most: usize) -> String {
    let mut text = Redacted(text).to_string();
    if text.len() > most {
        text.truncate(text.floor_char_boundary(most));
        text.push_str("...");
    }
    text
}

struct Found {
    cause: Cause,
    since: Option<Time>,
    next_at: Option<Time>,
    details: Vec<String>,
}

fn found(cause: Cause, since: impl Into<Option<Time>>) -> Found {
    Found {
        cause,
        since: since.into(),
        next_at: None,
        details: Vec::new(),
    }
}

impl Found {
    fn with(mut self, detail: impl Into<String>) -> Self {
        let detail = detail.into();
        if !detail.is_empty() && !self.details.contains(&detail) {
            self.details.push(detail);
        }
        self
    }

    fn with_all<'a>(self, details: impl IntoIterator<Item = &'a String>) -> Self {
        details.into_iter().fold(self, Self::with)
    }

    fn until(self, next_at: Option<Time>) -> Self {
        Self { next_at, ..self }
    }

    fn of(cause: Cause, condition: &Condition) -> Self {
        found(cause, condition.last_transition_time).with(&condition.message)
    }
}

struct Case<'a> {
    app: &'a Summary,
    details: &'a Details,
    around: &'a Surroundings<'a>,
}

impl Case<'_> {
    fn service(&self) -> Option<Found> {
        let is_brief =
            |since: Option<Time>| since.is_some_and(|at| self.around.now.since(at) < HANDOVER);
        Some(match self.around.service {
            _ if self.app.is_paused => found(Cause::Paused, None),
            Service::ClusterPaused => found(Cause::Paused, None),
            Service::Served => return None,
            Service::NoController { since } | Service::Unowned { since } if is_brief(since) => {
                found(Cause::ChangingOwner, since)
            }
            Service::NoController { since } => found(Cause::NoController, since),
            Service::Unowned { since } => found(Cause::Unowned, since),
            Service::Quarantined { since } => found(Cause::Quarantined, since),
        })
    }

    /// The owner knows of these before any status shows them.
    fn dependencies(&self) -> Option<Found> {
        if let Some(why) = &self.around.unresolved {
            let refusal = self.condition(ConditionType::InvalidSpecError);
            let since = refusal.and_then(|it| it.last_transition_time);
            return Some(found(Cause::UnresolvedDestination, since).with(why));
        }
        let report = self.around.report?;
        let cluster = report
            .cluster(self.around.cluster)
            .and_then(|it| it.peer.outage.as_ref());
        let (cause, outage) = (cluster.map(|it| (Cause::ClusterUnreachable, it))).or(report
            .repo_server
            .outage
            .as_ref()
            .map(|it| (Cause::RepoServerDown, it)))?;
        Some(found(cause, outage.since).with(&outage.error))
    }

    fn neglect(&self) -> Option<Found> {
        let (app, Surroundings { now, patience, .. }) = (self.app, self.around);
        let overdue = |since: Option<Time>| since.filter(|at| patience.is_overdue(*at, *now));
        if app.is_stale(patience.stale_after, *now) {
            return Some(found(Cause::Stale, app.reconciled_at.or(app.created_at)));
        }
        if let Some(Operation::Requested { at }) = app.operation.as_deref()
            && let Some(at) = overdue(*at)
        {
            return Some(found(Cause::SyncNotStarted, at));
        }
        overdue(app.refresh_requested_at).map(|at| found(Cause::UnansweredRefresh, at))
    }

    fn deletion(&self) -> Option<Found> {
        // A deletion waits for the operation under way.
        let since = self
            .details
            .deleted_at
            .filter(|_| self.app.operation.is_none())?;
        if let Some(held) = self.hold() {
            return Some(held);
        }
        let found = match self.condition(ConditionType::DeletionError) {
            Some(error) => found(Cause::StuckDeletion, since).with(&error.message),
            None if self.is_stuck(since) => found(Cause::StuckDeletion, since),
            None => found(Cause::Deleting, since),
        };
        let finalizers = self.details.finalizers.join(", ");
        Some(found.with(format!(
            "the Application is held by the finalizers {finalizers}"
        )))
    }

    /// The conditions that keep it from being compared, by the words that stock and Tiphys share.
    fn errors(&self) -> Option<Found> {
        let errors = self.app.conditions.iter();
        let errors = errors.filter(|it| it.is_error() && !it.is(ConditionType::SyncError));
        let classified = errors.map(|condition| {
            let says = |words: &[&str]| words.iter().any(|it| condition.message.contains(it));
            let cause = if condition.is(ConditionType::InvalidSpecError) {
                match says(&[
                    "error getting cluster by",
                    "clusters with this name",
                    "clusters with the same name",
                ]) {
                    true => Cause::UnresolvedDestination,
                    false if NotUnderstood::is_told_by(&condition.message) => Cause::UnknownField,
                    false => Cause::InvalidSpec,
                }
            } else if says(&["the cluster is being listed"]) {
                Cause::ClusterListing
            } else if says(&["Failed to load live state", "failed to get cluster version"]) {
                Cause::ClusterUnreachable
            } else if !says(&["Failed to load target state"]) {
                Cause::Error
            } else if says(&["code = Unavailable desc = connection error"]) {
                Cause::RepoServerDown
            } else {
                Cause::SourceError
            };
            Found::of(cause, condition)
        });
        let hydration = self.details.failed_hydration.iter();
        let hydration = hydration.map(|(at, error)| found(Cause::HydrationFailed, *at).with(error));
        classified.chain(hydration).min_by_key(|it| it.cause)
    }

    fn operation(&self) -> Option<Found> {
        let (at, message) = match self.app.operation.as_deref()? {
            Operation::Requested { at } => return Some(found(Cause::SyncQueued, *at)),
            Operation::Started { at, message, .. } => (*at, message),
        };
        let details = self.details;
        let found = if message.contains("blocked by sync window") {
            let trigger = if details.is_automated {
                Trigger::Automated
            } else {
                Trigger::Manual
            };
            self.closed_window(trigger)
                .unwrap_or(found(Cause::SyncWindow, None))
        } else if details.is_queued {
            // Nothing of its own holds it, so terminating it would mend nothing.
            match self.is_stuck(at) && self.around.patience.is_overdue(at, self.around.now) {
                true => found(Cause::SyncNotStarted, at),
                false => found(Cause::SyncQueued, at),
            }
        } else if details.retries >= MANY_RETRIES || details.retries > 0 && self.is_stuck(at) {
            found(Cause::SyncKeepsFailing, at).until(details.retry_at)
        } else if details.retry_at.is_some() {
            found(Cause::Retrying, at).until(details.retry_at)
        } else if self.is_stuck(at) {
            found(Cause::StuckSync, at)
        } else if message.starts_with(AWAITS_REPO_SERVER) {
            found(Cause::AwaitingRepoServer, at)
        } else {
            found(Cause::Syncing, at)
        };
        Some(
            Found {
                since: Some(at),
                ..found
            }
            .with(message),
        )
    }

    fn last_sync(&self) -> Option<Found> {
        let refusal = self.condition(ConditionType::SyncError);
        if let Some(failure) = &self.details.failure {
            // The controller says in a condition that it has given up on an automated sync.
            let ended_at = self.details.finished_at;
            // One that an outage has ended is owed for its hooks, even if no object differs.
            let may_follow = self.details.is_automated
                && self.app.automation != Automation::Manual
                && (failure.is_outage || self.app.sync != Some(SyncStatus::Synced))
                && refusal.is_none();
            let is_recent = ended_at.is_some_and(|at| self.around.now.since(at) <= ANSWER_WITHIN);
            let window =
                (may_follow && failure.is_outage).then(|| self.closed_window(Trigger::Automated));
            let found = match window.flatten() {
                Some(closed) => closed,
                None if may_follow && is_recent => found(Cause::SyncEnded, ended_at),
                None => found(Cause::SyncFailed, ended_at),
            };
            return Some(found.with(&failure.message).with_all(&failure.tasks));
        }
        let shared = self.condition(ConditionType::SharedResourceWarning);
        self.hold()
            .or(refusal.map(|it| Found::of(Cause::SyncRefused, it)))
            .or(shared.map(|it| Found::of(Cause::SharedObject, it)))
    }

    /// Holds borrow stock's types of condition, and are told by their words. A cascade keeps the
    /// condition of one that is over.
    fn hold(&self) -> Option<Found> {
        let gravest = self.app.hold?;
        let holds = self.app.conditions.iter().filter_map(|condition| {
            let lasted = condition
                .last_transition_time
                .map(|at| self.around.now.since(at));
            let cause =
                match HoldKind::of_message(&condition.message).filter(|it| *it <= gravest)? {
                    HoldKind::Unknown if lasted >= Some(LONGEST_DOUBT) => return None,
                    HoldKind::Unknown => Cause::DeletionPutOff,
                    HoldKind::InUse | HoldKind::Limit => Cause::DeletionHeld,
                };
            Some(Found::of(cause, condition))
        });
        holds.min_by_key(|it| it.cause)
    }

    fn difference(&self) -> Option<Found> {
        let (app, details) = (self.app, self.details);
        match app.sync {
            Some(SyncStatus::Synced) => return None,
            Some(SyncStatus::OutOfSync) => {}
            None => return Some(found(Cause::Unchecked, app.created_at)),
            Some(SyncStatus::Unknown) => {
                return Some(found(Cause::Error, None).with("its sync status is Unknown"));
            }
        }
        let found = if app.automation == Automation::Manual {
            self.degraded().unwrap_or(found(Cause::NeedsSync, None))
        } else if details.awaits_prune {
            self.degraded().unwrap_or(found(Cause::NeedsPrune, None))
        } else if app.automation == Automation::Sync && details.has_synced_this {
            self.degraded().unwrap_or(found(Cause::Drifted, None))
        } else if let Some(closed) = self.closed_window(Trigger::Automated) {
            closed
        } else {
            self.healing()
        };
        Some(found.with_all(&details.differing))
    }

    /// The count of heals never falls, so it shows a loop only if the last was undone at once.
    fn healing(&self) -> Found {
        let Details {
            heals,
            finished_at,
            has_synced_this,
            ..
        } = *self.details;
        let wait = self.around.self_heal.wait_after(heals);
        let due = finished_at.filter(|_| has_synced_this).map(|at| at + wait);
        let due = due.filter(|at| self.around.now.since(*at) <= HEAL_ALLOWANCE);
        match due {
            Some(_) if heals >= MANY_HEALS => found(Cause::SelfHealLoop, None)
                .with(format!("it has been healed {heals} times at this revision")),
            _ => found(Cause::SyncDue, None),
        }
        .until(due)
    }

    fn health(&self) -> Found {
        let since = self.details.health_since;
        self.degraded().unwrap_or_else(|| {
            let cause = match self.app.health {
                Some(HealthStatus::Healthy) => Cause::Deployed,
                Some(HealthStatus::Suspended) => Cause::Suspended,
                _ if since.is_some_and(|at| self.is_stuck(at)) => Cause::StuckRollout,
                _ => Cause::RollingOut,
            };
            found(cause, since).with_all(&self.details.unhealthy)
        })
    }

    fn degraded(&self) -> Option<Found> {
        (self.app.health == Some(HealthStatus::Degraded)).then(|| {
            found(Cause::Degraded, self.details.health_since).with_all(&self.details.unhealthy)
        })
    }

    fn closed_window(&self, trigger: Trigger) -> Option<Found> {
        let (project, now) = (self.around.project?, self.around.now);
        // Windows select by these alone.
        let mut app = Application::default();
        app.metadata.name = self.app.key.name.to_string();
        let destination = &mut app.spec.destination;
        destination.name = self.app.destination_name.to_string();
        destination.namespace = self.app.destination_namespace.to_string();
        if let Destination::Server(server) = &self.app.destination {
            destination.server = server.to_string();
        }
        let closed = found(Cause::SyncWindow, None);
        match project.permits_sync(&app, trigger, now) {
            Ok(true) => None,
            Ok(false) => Some(
                closed
                    .with(format!(
                        "the sync windows of the project {} are closed",
                        project.name()
                    ))
                    .until(project.next_sync_window(&app, trigger, now)),
            ),
            Err(error) => Some(closed.with(error.to_string())),
        }
    }

    /// One that is not a hold.
    fn condition(&self, kind: ConditionType) -> Option<&Condition> {
        let is_meant = |it: &&Condition| it.is(kind) && HoldKind::of_message(&it.message).is_none();
        self.app.conditions.iter().find(is_meant)
    }

    fn is_stuck(&self, since: Time) -> bool {
        self.around.now.since(since) > self.around.patience.stuck_after
    }
}
