//! Checking tasks against discovery and the project.

use std::collections::HashMap;

use tiphys_argocd::{Directives, ResultCode, SyncOperation};
use tiphys_object::{GroupKind, Gvk, Manifest, ObjectKey};

use super::order;
use super::task::{MissingKind, Task};
use crate::{Discovered, SyncEnv};

const SKIP_DRY_RUN: &str = "SkipDryRunOnMissingResource=true";

/// Whether each kind that the tasks themselves define is namespaced.
type Definitions = HashMap<GroupKind, bool>;

/// Takes the namespace out of the keys of cluster-scoped objects, so that they can be addressed.
pub(super) fn address(tasks: &mut [Task], env: &SyncEnv) {
    let definitions = definitions(tasks);
    for task in tasks {
        if is_namespaced(&task.subject.gvk, &definitions, env) == Some(false) {
            task.subject.key.namespace.clear();
        }
    }
}

/// Gives each task that must not run a result saying why. Returns whether all may run.
pub(super) fn admit(tasks: &mut [Task], sync: &SyncOperation, env: &SyncEnv) -> bool {
    let definitions = definitions(tasks);
    let mut all_may_run = true;
    for task in tasks.iter_mut().filter(|task| !task.is_dropped) {
        match judge(task, &definitions, sync, env) {
            Ok(missing_kind) => task.missing_kind = missing_kind,
            Err(reason) => {
                task.result.status = Some(ResultCode::SyncFailed);
                task.note(None, reason);
                all_may_run = false;
            }
        }
    }
    all_may_run
}

fn definitions(tasks: &[Task]) -> Definitions {
    let definition = |task: &Task| {
        let scope = task.target()?.str_at(&["spec", "scope"]);
        Some((order::kind_defined(task)?, scope != "Cluster"))
    };
    tasks.iter().filter_map(definition).collect()
}

fn is_namespaced(gvk: &Gvk, definitions: &Definitions, env: &SyncEnv) -> Option<bool> {
    match env.served(gvk) {
        Discovered::Namespaced => Some(true),
        Discovered::ClusterScoped => Some(false),
        _ => definitions.get(&gvk.group_kind()).copied(),
    }
}

/// Stock lets an object of an unknown kind past the project. Here none gets past unchecked.
fn judge(
    task: &Task,
    definitions: &Definitions,
    sync: &SyncOperation,
    env: &SyncEnv,
) -> Result<Option<MissingKind>, String> {
    let (gvk, key) = (&task.subject.gvk, &task.subject.key);
    let absence = match env.served(gvk) {
        Discovered::Namespaced => return env.permits(key, true).map(|()| None),
        Discovered::ClusterScoped => return env.permits(key, false).map(|()| None),
        Discovered::Unknown(error) => return Err(error),
        Discovered::NoSuchKind => format!("{} \"\" not found", gvk.group_kind()),
        Discovered::NoSuchVersion { instead } => no_such_version(task, instead),
    };
    if let Some(namespaced) = definitions.get(&gvk.group_kind()) {
        return (env.permits(key, *namespaced)).map(|()| Some(MissingKind::Permitted));
    }
    let target = task.target();
    if !sync.options().has(SKIP_DRY_RUN)
        && !target.is_some_and(|target| target.sync_options().has(SKIP_DRY_RUN))
    {
        return Err(absence);
    }
    let cluster_scoped = ObjectKey::new(&key.group, &key.kind, "", &key.name);
    match (env.permits(key, true), env.permits(&cluster_scoped, false)) {
        (Ok(()), Ok(())) => Ok(Some(MissingKind::Permitted)),
        (Err(refusal), Err(_)) => Err(refusal),
        _ => Ok(Some(MissingKind::Unchecked(absence))),
    }
}

fn no_such_version(task: &Task, instead: Option<Gvk>) -> String {
    let Gvk {
        group,
        version,
        kind,
    } = &task.subject.gvk;
    let object = format!("{}/{}", task.result.namespace, task.result.name);
    match instead {
        None => format!(
            "The Kubernetes API could not find {group}/{kind} for requested resource {object}. \
             Make sure the \"{kind}\" CRD is installed on the destination cluster."
        ),
        Some(served) => format!(
            "The Kubernetes API could not find version \"{version}\" of {group}/{kind} for \
             requested resource {object}. Version \"{}\" of {}/{} is installed on the destination \
             cluster.",
            served.version, served.group, served.kind
        ),
    }
}
