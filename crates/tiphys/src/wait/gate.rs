//! Decides whether one Application has passed, from successive readings of it.
//!
//! A green status proves nothing by itself, because it outlives the controller that wrote it. So
//! the gate first wants to see a controller at work after the command began.

use std::fmt;

use tiphys_argocd::{Application, HealthStatus, SyncStatus, Time};

/// The shortest abbreviation of a commit that is accepted.
const SHORT_COMMIT: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Proof {
    /// A refresh must be requested, once any request of somebody else has been answered.
    Wanted,
    /// Ours is pending. This was `reconciledAt` when it was made.
    Requested(Option<Time>),
    /// We may not ask, so we wait for the periodic check. This was `reconciledAt` at first.
    Awaited(Option<Time>),
    Seen,
}

#[derive(Debug)]
pub struct Gate {
    began: Time,
    proof: Proof,
}

/// Why an Application has not passed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Paused,
    Unchecked {
        last: Option<Time>,
    },
    SpecChanged,
    Operation,
    Revision {
        wanted: String,
        found: Vec<String>,
    },
    Status {
        sync: SyncStatus,
        health: HealthStatus,
        error: Option<String>,
    },
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused => write!(f, "it is paused by the skip-reconcile annotation"),
            Self::Unchecked { last: None } => write!(f, "no controller has ever checked it"),
            Self::Unchecked { last: Some(at) } => {
                write!(f, "no controller has checked it since {at}")
            }
            Self::SpecChanged => write!(f, "its spec has changed since it was compared"),
            Self::Operation => write!(f, "a sync is under way"),
            Self::Revision { wanted, found } => {
                write!(f, "it is at {}, not {wanted}", found.join(", "))
            }
            Self::Status {
                sync,
                health,
                error,
            } => {
                write!(f, "it is {sync} and {health}")?;
                error.iter().try_for_each(|error| write!(f, ": {error}"))
            }
        }
    }
}

impl Gate {
    pub fn new(began: Time) -> Self {
        Self {
            began,
            proof: Proof::Wanted,
        }
    }

    /// Whether to request a refresh of the Application as last given to [`Self::observe`].
    pub fn wants_refresh(&self, app: &Application) -> bool {
        self.proof == Proof::Wanted
            && app.refresh_requested().is_none()
            && !app.metadata.skips_reconcile()
    }

    pub fn requested_refresh(&mut self, app: &Application) {
        self.proof = Proof::Requested(app.status.reconciled_at);
    }

    pub fn cannot_request_refresh(&mut self, app: &Application) {
        self.proof = Proof::Awaited(app.status.reconciled_at);
    }

    pub fn observe(&mut self, app: &Application, revisions: &[String]) -> Result<(), Obstacle> {
        let checked = app.status.reconciled_at;
        self.proof = match self.proof {
            Proof::Requested(_) if app.refresh_requested().is_some() => self.proof,
            Proof::Requested(before) if checked != before => Proof::Seen,
            // Answered within the second of the last check, or removed by something else.
            Proof::Requested(_) => Proof::Wanted,
            Proof::Awaited(before) if checked != before && checked >= Some(self.began) => {
                Proof::Seen
            }
            proof => proof,
        };
        match self.proof {
            Proof::Seen => verdict(app, revisions),
            _ if app.metadata.skips_reconcile() => Err(Obstacle::Paused),
            // An invalid spec is answered with a condition, and no time.
            _ if checked.is_none() && first_error(app).is_some() => Err(status(app)),
            _ => Err(Obstacle::Unchecked { last: checked }),
        }
    }
}

fn verdict(app: &Application, revisions: &[String]) -> Result<(), Obstacle> {
    let sync = &app.status.sync;
    if sync.status == Some(SyncStatus::Unknown) {
        return Err(status(app));
    }
    if sync.compared_to != app.spec.compared_to(&app.spec.effective_sources()) {
        return Err(Obstacle::SpecChanged);
    }
    if app.operation.is_some() {
        return Err(Obstacle::Operation);
    }
    if let Some(wanted) = revisions.iter().find(|wanted| !is_at(app, wanted)) {
        let found = resolved_revisions(app).cloned().collect();
        return Err(Obstacle::Revision {
            wanted: wanted.clone(),
            found,
        });
    }
    match (sync.status, app.status.health.status) {
        (Some(SyncStatus::Synced), Some(HealthStatus::Healthy)) => Ok(()),
        _ => Err(status(app)),
    }
}

pub fn resolved_revisions(app: &Application) -> impl Iterator<Item = &String> {
    let sync = &app.status.sync;
    sync.revisions
        .iter()
        .chain([&sync.revision])
        .filter(|revision| !revision.is_empty())
}

/// `wanted` is a commit, perhaps abbreviated, a chart's version, or what a source tracks.
fn is_at(app: &Application, wanted: &str) -> bool {
    let is_commit = wanted.len() >= SHORT_COMMIT && wanted.bytes().all(|it| it.is_ascii_hexdigit());
    let abbreviates = |found: &str| is_commit && found.starts_with(&wanted.to_ascii_lowercase());
    resolved_revisions(app).any(|found| found == wanted || abbreviates(found))
        || app
            .spec
            .effective_sources()
            .iter()
            .any(|source| source.target_revision == wanted)
}

fn status(app: &Application) -> Obstacle {
    Obstacle::Status {
        sync: app.status.sync.status.unwrap_or(SyncStatus::Unknown),
        health: app.status.health.status.unwrap_or(HealthStatus::Unknown),
        error: first_error(app).map(str::to_owned),
    }
}

fn first_error(app: &Application) -> Option<&str> {
    let error = app
        .status
        .conditions
        .iter()
        .find(|condition| condition.is_error());
    error.map(|condition| condition.message.as_str())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tiphys_argocd::names::annotation;

    use super::*;

    const BEGAN: i64 = 1000;

    fn green(checked: i64) -> Application {
        let source = json!({"repoURL": "r", "targetRevision": "v1.2"});
        let mut app: Application = serde_json::from_value(json!({
            "spec": {"source": source},
            "status": {
                "sync": {"status": "Synced", "revision": "abcdef012345", "comparedTo": {"source": source}},
                "health": {"status": "Healthy"},
            },
        }))
        .unwrap();
        app.status.reconciled_at = Some(Time::from_unix(checked));
        app
    }

    fn with_request(mut app: Application) -> Application {
        app.metadata
            .annotations
            .insert(annotation::REFRESH.into(), "normal".into());
        app
    }

    /// Shows the gate each reading in turn, and requests a refresh whenever it asks.
    fn passes(readings: &[Application], may_ask: bool) -> Vec<bool> {
        let mut gate = Gate::new(Time::from_unix(BEGAN));
        let read = |app| {
            let passed = gate.observe(app, &[]).is_ok();
            match (gate.wants_refresh(app), may_ask) {
                (true, true) => gate.requested_refresh(app),
                (true, false) => gate.cannot_request_refresh(app),
                (false, _) => {}
            }
            passed
        };
        readings.iter().map(read).collect()
    }

    #[test]
    fn green_counts_only_after_our_request_is_answered() {
        let readings = [
            green(5),
            with_request(green(5)),
            with_request(green(9)),
            green(10),
        ];
        assert_eq!(passes(&readings, true), [false, false, false, true]);
    }

    #[test]
    fn an_answer_to_an_earlier_request_does_not_count() {
        let readings = [with_request(green(5)), green(9), green(10)];
        assert_eq!(passes(&readings, true), [false, false, true]);
    }

    #[test]
    fn a_request_that_vanishes_without_a_check_does_not_count() {
        assert_eq!(passes(&[green(5), green(5), green(5)], true), [false; 3]);
    }

    #[test]
    fn without_asking_it_takes_a_check_that_began_after_the_command() {
        let readings = [green(5), green(BEGAN - 1), green(BEGAN)];
        assert_eq!(passes(&readings, false), [false, false, true]);
    }

    #[track_caller]
    fn check(edit: impl FnOnce(&mut Application), revision: &str, expected: &str) {
        let mut app = green(5);
        edit(&mut app);
        let outcome = verdict(&app, &[revision.to_owned()]).map_err(|it| it.to_string());
        assert_eq!(outcome.err().as_deref().unwrap_or("passed"), expected);
    }

    #[test]
    fn a_checked_application_must_be_settled_at_the_revision() {
        check(|_| (), "ABCDEF0", "passed");
        check(|_| (), "v1.2", "passed");
        check(|_| (), "abc", "it is at abcdef012345, not abc");
        check(
            |app| app.operation = Some(Default::default()),
            "v1.2",
            "a sync is under way",
        );
        check(
            |app| app.spec.destination.namespace = "other".into(),
            "v1.2",
            "its spec has changed since it was compared",
        );
        check(
            |app| app.status.health.status = Some(HealthStatus::Progressing),
            "v1.2",
            "it is Synced and Progressing",
        );
    }
}
