//! What must hold before an operation is even rendered.

use jiff::Timestamp;
use tiphys_argocd::{
    Application, ClusterSecret, Condition, ImpersonationError, Project, Settings, Trigger,
};

use crate::run::until_next_minute;
use crate::{Pause, Run, StepResult};

/// An operation may take its next step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permission {
    /// The user to impersonate.
    pub user: Option<String>,
}

/// The outcome of a step whose Application has no project, or a spec that its project refuses.
pub fn refuse_invalid(conditions: &[Condition]) -> StepResult {
    let errors = conditions
        .iter()
        .map(|c| format!("{}: {}", c.kind, c.message));
    StepResult::Error(errors.collect::<Vec<_>>().join(";"))
}

/// Checks an operation against the project that has admitted its Application's spec.
pub fn check_operation(
    app: &Application,
    run: &Run,
    project: &Project,
    cluster: &ClusterSecret,
    settings: &Settings,
    now: Timestamp,
) -> Result<Permission, StepResult> {
    let operation = &run.state().operation;
    if operation.sync.is_none() {
        let message = "Invalid operation request: no operation specified";
        return Err(StepResult::Error(message.into()));
    }

    let trigger = match operation.initiated_by.automated {
        true => Trigger::Automated,
        false => Trigger::Manual,
    };
    let began = run.state().started_at;
    let blocked = match project.permits_running_sync(app, trigger, began, now.into()) {
        Ok(true) => None,
        // A window keeps a sync from changing the cluster, not from stopping.
        _ if run.is_terminating() => None,
        Ok(false) => Some("Sync operation blocked by sync window".into()),
        Err(fault) => Some(format!("Sync operation blocked by sync window: {fault}")),
    };
    if let Some(message) = blocked {
        let pause = Pause::Watch(until_next_minute(now));
        return Err(StepResult::Waiting { message, pause });
    }

    // An operation can name sources of its own, which validating the spec has not seen.
    let (sources, _) = run.sources();
    if let Some(source) = (sources.iter()).find(|source| !project.permits_source(&source.repo_url))
    {
        return Err(StepResult::Error(format!(
            "InvalidSpecError: application repo {} is not permitted in project '{}'",
            source.repo_url,
            project.name()
        )));
    }

    let user = project
        .impersonated_user(app, cluster, settings)
        .map_err(|error| {
            StepResult::Error(match error {
                ImpersonationError::NoAccount { .. } => error.to_string(),
                _ => format!("failed to derive service account to impersonate: {error}"),
            })
        })?;
    Ok(Permission { user })
}
