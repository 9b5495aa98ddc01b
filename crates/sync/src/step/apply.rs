//! Applying one object: the request, and the replies that call for a wait or a second look.

use std::ops::ControlFlow::Continue;
use std::time::Duration;

use serde_json::Value;
use tiphys_argocd::names::annotation;
use tiphys_argocd::{Directives, OperationPhase, ResultCode, Time};
use tiphys_object::Manifest;
use xxhash_rust::xxh3::xxh3_64;

use super::observe::QUICK_POLL;
use super::task::{MissingKind, Setback, Task, Work};
use super::{Flow, Id, Step, order};
use crate::request::{Confirmed, Live};
use crate::run::until;
use crate::{
    ApplyMethod, ApplyMode, Failure, FailureKind, Pause, REPLACE_STAMP, Reply, StepResult, Verb,
};

/// How long a forced object may take to go before it is created again.
const DELETION_WAIT: Duration = Duration::from_secs(300);
/// API servers that run as several instances take 5 s to establish a CRD, and busy ones longer.
const CRD_WAIT: Duration = Duration::from_secs(60);
/// Discovery wakes no Application.
const CRD_POLL: Pause = Pause::Watch(Duration::from_secs(1));
/// How often an object that must run once is sent while no answer comes and it does not appear.
const CREATE_TRIES: u8 = 2;

impl Step<'_> {
    pub(super) fn apply(&mut self, id: Id) -> Option<Verb> {
        if let Some(MissingKind::Unchecked(reason)) = self.tasks[id].missing_kind.clone() {
            self.tasks[id].report(ResultCode::SyncFailed, reason);
            return None;
        }
        if self.adopt(id) {
            return None;
        }
        let task = &self.tasks[id];
        if let Some(stamp) = self.replace_stamp(task) {
            match task.subject.confirmed() {
                Confirmed::Unread if task.setback.is_none() => return Some(Verb::Read),
                Confirmed::Failed(failure) if task.setback.is_none() => {
                    let message = failure.to_string();
                    self.tasks[id].report(ResultCode::SyncFailed, message);
                    return None;
                }
                Confirmed::Present(seen)
                    if seen.object().annotation(REPLACE_STAMP) == Some(&stamp) =>
                {
                    self.tasks[id].report_as("replaced");
                    return None;
                }
                _ => {}
            }
        }
        match (task.setback.clone(), task.subject.confirmed()) {
            (None, _) => self.apply_verb(id, false),
            (Some(Setback::Unanswered { .. }), Confirmed::Unread) => Some(Verb::Read),
            (Some(Setback::Unanswered { .. }), Confirmed::Failed(_)) => None,
            (Some(Setback::Unanswered { tries, .. }), _) if tries < CREATE_TRIES => {
                self.apply_verb(id, false)
            }
            (Some(Setback::Unanswered { message, .. }), _) => {
                self.tasks[id].report(ResultCode::SyncFailed, message);
                None
            }
            (Some(Setback::Terminating { .. } | Setback::KindNotServed(_)), _) => None,
        }
    }

    /// The wait for those of `ids` that cannot be applied yet. The ones that have waited too long
    /// fail. Both limits count from a time that the cluster stores, so a handoff changes neither.
    pub(super) fn await_setbacks(&mut self, ids: &[Id]) -> Flow<Option<StepResult>> {
        let held = self.narrow(ids.iter().copied(), Task::is_pending);
        let mut crds: Vec<_> = held.iter().filter_map(|id| self.awaited_crd(*id)).collect();
        crds.dedup();
        self.each(&crds, |step, crd| {
            matches!(step.tasks[crd].subject.confirmed(), Confirmed::Unread).then_some(Verb::Read)
        })?;
        for &id in &held {
            let failure = match self.tasks[id].setback.clone() {
                Some(Setback::Terminating { since }) if !self.is_within(DELETION_WAIT, since) => {
                    let label = self.tasks[id].label();
                    format!("timed out waiting for {label} to be deleted. Check its finalizers")
                }
                Some(Setback::KindNotServed(message)) if !self.may_soon_be_served(id) => message,
                _ => continue,
            };
            self.tasks[id].report(ResultCode::SyncFailed, failure);
        }
        let held = self.narrow(held, Task::is_pending);
        let Some(&first) = held.first() else {
            return Continue(None);
        };
        let (message, pause) = match (self.awaited_crd(first), &self.tasks[first].setback) {
            (Some(crd), _) => (self.progress("the API of", &[crd]), CRD_POLL),
            (_, Some(Setback::Unanswered { .. })) => {
                (self.progress("creation of", &held), QUICK_POLL)
            }
            _ => (self.progress("deletion of", &held), QUICK_POLL),
        };
        Continue(Some(StepResult::Waiting { message, pause }))
    }

    /// The CRD that this sync has applied for a task whose kind is not served.
    fn awaited_crd(&self, id: Id) -> Option<Id> {
        let task = &self.tasks[id];
        let Some(Setback::KindNotServed(_)) = task.setback else {
            return None;
        };
        let kind = Some(task.subject.gvk.group_kind());
        self.tasks.iter().position(|crd| {
            crd.result.status == Some(ResultCode::Synced) && order::kind_defined(crd) == kind
        })
    }

    fn may_soon_be_served(&self, id: Id) -> bool {
        let crd = (self.awaited_crd(id)).and_then(|crd| self.tasks[crd].subject.object());
        (crd.and_then(last_written)).is_some_and(|written| self.is_within(CRD_WAIT, written))
    }

    fn is_within(&self, limit: Duration, since: Time) -> bool {
        !until(since.max(self.run.state.started_at), limit, self.now).is_zero()
    }

    pub(super) fn apply_verb(&self, id: Id, dry_run: bool) -> Option<Verb> {
        let task = &self.tasks[id];
        let target = task.target()?;
        let (options, own) = (self.sync.options(), target.sync_options());
        let method = if self.is_replaced(task) {
            ApplyMethod::Replace
        } else if !dry_run
            && !own.has("ServerSideApply=false")
            && (options.has("ServerSideApply=true") || own.has("ServerSideApply=true"))
        {
            ApplyMethod::ServerSide {
                migrate_from: self.manager_to_migrate(task),
            }
        } else {
            ApplyMethod::ClientSide
        };
        let mut manifest = target.clone();
        match task.subject.key.namespace.as_str() {
            "" => drop(manifest.remove_at(&["metadata", "namespace"])),
            namespace => manifest.set_at(&["metadata", "namespace"], namespace.into()),
        }
        if let Some(stamp) = self.replace_stamp(task) {
            manifest.set_at(&["metadata", "annotations", REPLACE_STAMP], stamp.into());
        }
        let mode = ApplyMode {
            method,
            force: self.is_forced(task),
            dry_run,
        };
        Some(Verb::Apply { manifest, mode })
    }

    fn is_replaced(&self, task: &Task) -> bool {
        self.sync.options().has("Replace=true") || has_option(task, "Replace=true")
    }

    fn is_forced(&self, task: &Task) -> bool {
        self.sync.is_forced() || has_option(task, "Force=true")
    }

    /// The mark of an object that each apply creates anew, so that a successor does not run a Job
    /// twice. Two operations can start within one second, which the digest tells apart.
    fn replace_stamp(&self, task: &Task) -> Option<String> {
        let Work::Apply(target) = &task.work else {
            return None;
        };
        let state = &self.run.state;
        (self.is_replaced(task) && self.is_forced(task)).then(|| {
            let (uid, started) = (&self.app.metadata.uid, state.started_at.unix());
            let digest = xxh3_64(target.to_string().as_bytes());
            format!("{uid}/{started}/{}/{digest:x}", state.retry_count)
        })
    }

    /// The manager of which a server-side apply takes over all fields, and so removes those that Git
    /// lacks. Stock does that to kubectl unasked, which empties an object that is managed in part.
    fn manager_to_migrate(&self, task: &Task) -> Option<String> {
        let named = (self.app.metadata).annotation(annotation::CLIENT_SIDE_APPLY_MIGRATION_MANAGER);
        let manager = named.filter(|name| !name.is_empty())?;
        let entries = task
            .subject
            .object()?
            .list_at(&["metadata", "managedFields"]);
        let has_fields =
            (entries.iter()).any(|it| it["manager"] == manager && it["operation"] == "Update");
        let migrates = !self.sync.options().has("ClientSideApplyMigration=false");
        (has_fields && migrates).then(|| manager.to_owned())
    }
}

/// Whether the target or the live object carries a sync option.
fn has_option(task: &Task, option: &str) -> bool {
    let mut objects = task.target().into_iter().chain(task.subject.object());
    objects.any(|object| object.sync_options().has(option))
}

/// The dry run before a real sync leaves a result only where it fails.
pub(super) fn note_reply(task: &mut Task, mode: &ApplyMode, is_dry_run: bool, reply: Reply) {
    task.is_dry_run_done = true;
    let earlier = task.setback.take();
    let runs_once = task.is_hook() || mode.force && mode.method == ApplyMethod::Replace;
    match reply {
        Reply::Applied(message) if is_dry_run => {
            task.result.status = Some(ResultCode::Synced);
            task.note(Some(OperationPhase::Succeeded), message);
        }
        Reply::Applied(_) if mode.dry_run => {}
        Reply::Applied(message) => task.report(ResultCode::Synced, message),
        Reply::StillTerminating { since } => task.setback = Some(Setback::Terminating { since }),
        Reply::Failed(Failure { kind, message }) => match kind {
            FailureKind::KindNotServed if !mode.dry_run => {
                task.setback = Some(Setback::KindNotServed(message));
            }
            FailureKind::Unanswered if !mode.dry_run && runs_once => {
                let tries = match earlier {
                    Some(Setback::Unanswered { tries, .. }) => tries + 1,
                    _ => 1,
                };
                task.setback = Some(Setback::Unanswered { message, tries });
            }
            _ => task.report(ResultCode::SyncFailed, explain(message)),
        },
        Reply::Object(_) | Reply::Deleted | Reply::Conflict => {
            task.report(ResultCode::SyncFailed, "the apply was not carried out");
        }
    }
    if !mode.dry_run {
        // Even an apply that failed may have landed.
        task.subject.live = Live::Cached(None);
    }
}

/// When the object was created or last changed, its status aside.
fn last_written(live: &Value) -> Option<Time> {
    let entries = live.list_at(&["metadata", "managedFields"]).iter();
    let writes = entries.filter(|entry| entry.str_at(&["subresource"]).is_empty());
    let times = writes.map(|entry| entry.str_at(&["time"]));
    let created = live.str_at(&["metadata", "creationTimestamp"]);
    times.chain([created]).filter_map(Time::parse).max()
}

fn explain(mut error: String) -> String {
    if error.contains("metadata.annotations: Too long") {
        error.push_str(". The object is too large for client-side apply: use ServerSideApply=true");
    }
    error
}
