//! What a branch's owner writes into its members: `status.sourceHydrator`, a warning and annotations.

use std::time::Duration;

use tiphys_argocd::names::annotation;
use tiphys_argocd::{
    Application, Condition, ConditionType, Hydrated, Hydration, HydrationPhase, Time,
};

use crate::{Failure, Member};

/// Holds the time until which a call to the commit-server that was given up on may still land.
const IN_DOUBT: &str = "tiphys/hydration-in-doubt-until";
const DOUBT: Duration = Duration::from_secs(600);

pub(crate) fn doubt_of(app: &Application) -> Option<Time> {
    Some(Time::parse(app.metadata.annotation(IN_DOUBT)?).unwrap_or_default())
}

fn doubt(app: &mut Application, now: Time) {
    (app.metadata.annotations).insert(IN_DOUBT.into(), (now + DOUBT).to_string());
}

/// Call it before Git is asked. A request that comes later then stays, and is answered next.
pub fn take_request(app: &mut Application) {
    app.metadata.annotations.remove(annotation::HYDRATE);
    app.metadata
        .annotations
        .remove(annotation::HYDRATE_TIMESTAMP);
}

/// Records a dry commit that left the watched paths alone.
pub fn note_compared(app: &mut Application, dry_sha: &str) {
    if let Some(status) = &mut app.status.source_hydrator {
        dry_sha.clone_into(&mut status.last_compared_dry_revision);
    }
}

/// Says in a condition if dry commits do not arrive, which neither colour of the status shows.
pub fn set_warning(app: &mut Application, is_enabled: bool, now: Time) {
    let operation = app
        .status
        .source_hydrator
        .as_ref()
        .and_then(|it| it.current_operation.as_ref());
    let message = match operation.and_then(|it| it.phase) {
        _ if app.spec.source_hydrator.is_none() => None,
        _ if !is_enabled => Some(
            "Nothing hydrates this Application, so commits to its dry source are not deployed. \
             Set hydrator.enabled in argocd-cmd-params-cm, and restart the controller",
        ),
        Some(HydrationPhase::Failed) => Some(
            "The last hydration failed, so commits to the dry source are not deployed. \
             The cause is in status.sourceHydrator.currentOperation.message",
        ),
        // A retry is no news.
        Some(HydrationPhase::Hydrating) => return,
        Some(HydrationPhase::Hydrated) | None => None,
    };
    let warning = message.map(|message| Condition::new(ConditionType::HydrationWarning, message));
    (app.status).replace_conditions(&[ConditionType::HydrationWarning], warning, now);
}

/// What to add to the error of a render whose folder is still only in the branch of `hydrateTo`.
pub fn awaited_promotion(app: &Application, error: &str) -> Option<String> {
    let hydrator = app.spec.source_hydrator.as_ref()?;
    let (synced, staged) = (
        &hydrator.sync_source.target_branch,
        hydrator.target_branch(),
    );
    (synced != staged && error.ends_with("app path does not exist"))
        .then(|| format!(" - waiting for an external process to update {synced} from {staged}"))
}

/// One run of a group. Each edit is given a member as the run saw it, and its stored version now.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub started_at: Time,
}

impl Run {
    pub fn start(self, member: &Member, app: &mut Application) {
        if app.metadata.uid != member.app.metadata.uid
            || app.spec.source_hydrator.as_deref() != Some(&member.spec)
        {
            return;
        }
        take_request(app);
        if member.phase() == Some(HydrationPhase::Hydrating) {
            doubt(app, self.started_at);
        }
        app.status
            .source_hydrator
            .get_or_insert_default()
            .current_operation = Some(Hydration {
            phase: Some(HydrationPhase::Hydrating),
            started_at: Some(self.started_at),
            source_hydrator: member.spec.clone(),
            ..Hydration::default()
        });
    }

    /// Also asks for a refresh, which finds the new commit.
    pub fn succeed(
        self,
        member: &Member,
        app: &mut Application,
        dry_sha: &str,
        hydrated_sha: &str,
        now: Time,
    ) {
        let Some(operation) = self.own_operation(member, app) else {
            return;
        };
        operation.phase = Some(HydrationPhase::Hydrated);
        operation.finished_at = Some(now);
        (operation.dry_sha, operation.hydrated_sha) = (dry_sha.into(), hydrated_sha.into());
        app.status
            .source_hydrator
            .get_or_insert_default()
            .last_successful_operation = Some(Hydrated {
            dry_sha: dry_sha.into(),
            hydrated_sha: hydrated_sha.into(),
            source_hydrator: member.spec.clone(),
        });
        note_compared(app, dry_sha);
        set_warning(app, true, now);
        if doubt_of(app).is_some_and(|until| until <= self.started_at) {
            app.metadata.annotations.remove(IN_DOUBT);
        }
        let annotations = &mut app.metadata.annotations;
        annotations
            .entry(annotation::REFRESH.into())
            .or_insert_with(|| "normal".into());
        // A comparison under way may have resolved the branch already, and must not answer for this.
        annotations.insert(annotation::REFRESH_TIMESTAMP.into(), now.to_string());
    }

    pub fn fail(self, member: &Member, app: &mut Application, failure: &Failure, now: Time) {
        let Some(operation) = self.own_operation(member, app) else {
            return;
        };
        operation.phase = Some(HydrationPhase::Failed);
        operation.finished_at = Some(now);
        operation.dry_sha.clone_from(&failure.dry_sha);
        operation.message = failure.message_for(member);
        set_warning(app, true, now);
        if failure.may_have_pushed {
            doubt(app, now);
        }
    }

    /// `None` once the Application has been made anew, or taken up by another branch's owner.
    fn own_operation<'a>(
        self,
        member: &Member,
        app: &'a mut Application,
    ) -> Option<&'a mut Hydration> {
        let operation = app
            .status
            .source_hydrator
            .as_mut()?
            .current_operation
            .as_mut()?;
        (app.metadata.uid == member.app.metadata.uid
            && operation.phase == Some(HydrationPhase::Hydrating)
            && operation.started_at == Some(self.started_at)
            && member.has_spec(&operation.source_hydrator))
        .then_some(operation)
    }
}
