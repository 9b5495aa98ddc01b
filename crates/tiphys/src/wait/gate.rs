//! Decides whether one Application has passed, from successive readings of it.
//!
//! A green status proves nothing by itself, because it outlives the controller that wrote it. So
//! the gate first wants to see a controller at work after the command began.

use std::fmt;

use tiphys_argocd::{Application, SyncStatus, Time};
use tiphys_reconcile::app::Summary;
use tiphys_reconcile::diagnose::{Cause, Diagnosis, Patience, Service, Surroundings, diagnose};

use super::ancestry::compared;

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
    Revision {
        wanted: String,
        found: Vec<String>,
    },
    /// Its sync has failed at the wanted revision, and nothing will retry it.
    Failed(Box<Diagnosis>),
    Other(Box<Diagnosis>),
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

            Self::Revision { wanted, found } => {
                write!(f, "it is at {}, not {wanted}", found.join(", "))
            }
            Self::Failed(diagnosis) | Self::Other(diagnosis) => f.write_str(&gist(diagnosis)),
        }
    }
}

pub fn gist(diagnosis: &Diagnosis) -> String {
    match diagnosis.details.first() {
        Some(detail) => format!("{}: {detail}", diagnosis.summary),
        None => diagnosis.summary.to_owned(),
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

    pub fn awaits_periodic_check(&self) -> bool {
        matches!(self.proof, Proof::Awaited(_))
    }

    /// In a large fleet a periodic check may show only on its owner's Lease. That must have been read
    /// before the Application that is observed next.
    pub fn handle_vouched(&mut self, checked_at: Option<Time>) {
        if self.awaits_periodic_check() && checked_at > Some(self.began) {
            self.proof = Proof::Seen;
        }
    }

    /// `lacking` is a wanted revision that the Application has not reached.
    pub fn observe(&mut self, app: &Application, lacking: Option<&str>) -> Result<(), Obstacle> {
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
            Proof::Seen => verdict(app, lacking),
            _ if app.metadata.skips_reconcile() => Err(Obstacle::Paused),
            // An invalid spec is answered with a condition, and no time.
            _ if checked.is_none() && app.status.conditions.iter().any(|it| it.is_error()) => {
                Err(Obstacle::Other(diagnosis(app).into()))
            }
            _ => Err(Obstacle::Unchecked { last: checked }),
        }
    }
}

fn verdict(app: &Application, lacking: Option<&str>) -> Result<(), Obstacle> {
    let (sync, diagnosis) = (&app.status.sync, Box::new(diagnosis(app)));
    if sync.status == Some(SyncStatus::Unknown) {
        return Err(Obstacle::Other(diagnosis));
    }
    if sync.compared_to != app.spec.compared_to(&app.spec.effective_sources()) {
        return Err(Obstacle::SpecChanged);
    }
    match (diagnosis.cause, lacking) {
        (_, Some(wanted)) if app.operation.is_none() => Err(Obstacle::Revision {
            wanted: wanted.to_owned(),
            found: compared(app).cloned().collect(),
        }),
        (Cause::Deployed, None) => Ok(()),
        (Cause::SyncFailed, None) => Err(Obstacle::Failed(diagnosis)),
        _ => Err(Obstacle::Other(diagnosis)),
    }
}

/// From the Application alone, since the gate has proof of its own that a controller is at work.
fn diagnosis(app: &Application) -> Diagnosis {
    let json = serde_json::to_vec(app).expect("an Application is plain data");
    let around = Surroundings {
        now: Time::now(),
        patience: Patience::new(None),
        service: Service::Served,
        cluster: "",
        unresolved: None,
        project: None,
        self_heal: Default::default(),
        report: None,
    };
    diagnose(&Summary::read(&json).expect("it is a JSON object"), &around)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tiphys_argocd::names::annotation;
    use tiphys_argocd::{HealthStatus, OperationPhase};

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
            let passed = gate.observe(app, None).is_ok();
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
    fn check(edit: impl FnOnce(&mut Application), lacking: Option<&str>, expected: &str) {
        let mut app = green(5);
        edit(&mut app);
        let outcome = verdict(&app, lacking).map_err(|it| it.to_string());
        assert_eq!(outcome.err().as_deref().unwrap_or("passed"), expected);
    }

    #[test]
    fn a_checked_application_must_be_settled_at_the_revision() {
        check(|_| (), None, "passed");
        check(|_| (), Some("abc"), "it is at abcdef012345, not abc");
        check(
            |app| app.operation = Some(Default::default()),
            None,
            "its sync has not taken a step yet",
        );
        check(
            |app| app.spec.destination.namespace = "other".into(),
            None,
            "its spec has changed since it was compared",
        );
        check(
            |app| app.status.health.status = Some(HealthStatus::Progressing),
            None,
            "it is synced, and not healthy yet",
        );
    }

    #[test]
    fn a_failed_sync_is_final_only_at_the_wanted_revision() {
        let mut app = green(5);
        let state = app.status.operation_state.insert(Default::default());
        state.phase = OperationPhase::Failed;
        state.sync_result.get_or_insert_default().revision = "abcdef012345".into();
        assert!(matches!(verdict(&app, None), Err(Obstacle::Failed(_))));
        assert!(matches!(
            verdict(&app, Some("later")),
            Err(Obstacle::Revision { .. })
        ));
    }
}
