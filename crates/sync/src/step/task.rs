//! One thing that a sync does to one object, and how far it has got.

use serde_json::Value;
use tiphys_argocd::{
    Directives, HookDeletePolicy, HookType, OperationPhase, ResourceResult, ResultCode, SyncPhase,
    Time,
};
use tiphys_object::{Manifest, ObjectKey, hide_secrets};

use crate::request::Subject;
use crate::{HOOK_STAMP, message};

#[derive(Clone, Debug)]
pub(super) struct Task {
    pub work: Work,
    pub subject: Subject,
    pub phase: SyncPhase,
    pub wave: i64,
    /// Its entry in the operation's results, which exists only once it has a status or a progress.
    /// Like stock's, it names the destination namespace even for a cluster-scoped target.
    pub result: ResourceResult,
    /// Whether a final progress has been copied into the operation state.
    pub is_outcome_published: bool,
    /// Whether a final progress is known to be stored.
    pub is_outcome_stored: bool,
    /// Why the object cannot be applied, if that is no reason to refuse the whole sync.
    pub missing_kind: Option<MissingKind>,
    pub is_dry_run_done: bool,
    /// What this step's apply came to, if that has not settled the task.
    pub setback: Option<Setback>,
    /// It has turned out to need no doing, and is left out from here on.
    pub is_dropped: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Work {
    Apply(Value),
    /// With `ApplyOutOfSyncOnly`, an object that is as it should be. It counts as a wave.
    Keep,
    Hook(Value),
    /// The destination Namespace that `CreateNamespace` asks for.
    Namespace(Value),
    Prune,
}

/// The cluster does not serve the kind yet.
#[derive(Clone, Debug)]
pub(super) enum MissingKind {
    /// It may by the time the task runs, and the project admits the object.
    Permitted,
    /// Its scope is unknown, and with it the project's verdict. The task fails with this message.
    Unchecked(String),
}

/// An apply that neither succeeded nor failed for good.
#[derive(Clone, Debug)]
pub(super) enum Setback {
    /// The old object must go first.
    Terminating { since: Time },
    /// With the message to fail with, unless the kind's CRD is only just being established.
    KindNotServed(String),
    /// A hook or a forced replacement may have been created all the same. Failing would run it again in the next attempt.
    Unanswered { message: String, tries: u8 },
}

impl Task {
    /// `object` is the target, or the live object of a prune.
    pub fn new(object: &Value, live: Option<Value>, phase: SyncPhase, namespace: &str) -> Self {
        let gvk = object.gvk();
        let mut key = object.key();
        if key.namespace.is_empty() {
            key.namespace = namespace.into();
        }
        let ObjectKey {
            group,
            kind,
            namespace,
            name,
        } = key.clone();
        Self {
            work: Work::Prune,
            phase,
            wave: object.wave(),
            result: ResourceResult {
                group,
                version: gvk.version.clone(),
                kind,
                namespace,
                name,
                images: images(object),
                ..ResourceResult::default()
            },
            subject: Subject::new(gvk, key, live),
            is_outcome_published: false,
            is_outcome_stored: false,
            missing_kind: None,
            is_dry_run_done: false,
            setback: None,
            is_dropped: false,
        }
    }

    pub fn target(&self) -> Option<&Value> {
        match &self.work {
            Work::Apply(target) | Work::Hook(target) | Work::Namespace(target) => Some(target),
            Work::Keep | Work::Prune => None,
        }
    }

    pub fn is_hook(&self) -> bool {
        matches!(self.work, Work::Hook(_))
    }

    pub fn is_prune(&self) -> bool {
        matches!(self.work, Work::Prune)
    }

    pub fn slot(&self) -> (SyncPhase, i64) {
        (self.phase, self.wave)
    }

    pub fn is_pending(&self) -> bool {
        self.result.hook_phase.is_none() && !matches!(self.work, Work::Keep)
    }

    pub fn is_running(&self) -> bool {
        self.result.hook_phase == Some(OperationPhase::Running)
    }

    pub fn is_finished(&self) -> bool {
        self.result.hook_phase.is_some_and(OperationPhase::is_final)
    }

    pub fn has_failed(&self) -> bool {
        self.is_finished() && self.result.hook_phase != Some(OperationPhase::Succeeded)
    }

    pub fn has_delete_policy(&self, policy: HookDeletePolicy) -> bool {
        matches!(&self.work, Work::Hook(hook) if hook.has_delete_policy(policy))
    }

    /// Whether deleting this hook, to run it again or to cut it short, would lose what others have put
    /// in it. Only a volume is taken for scratch space, and only if its manifest says so.
    pub fn holds_data(&self) -> bool {
        let key = &self.subject.key;
        let is_volume =
            key.is_kind("", "PersistentVolumeClaim") || key.is_kind("", "PersistentVolume");
        let is_scratch = || {
            let mut policies = self
                .target()
                .into_iter()
                .flat_map(Value::named_delete_policies);
            policies.any(|it| it == HookDeletePolicy::BeforeHookCreation)
        };
        key.is_kind("", "Namespace") || key.is_crd() || is_volume && !is_scratch()
    }

    /// Whether `live` was created by this very task.
    pub fn has_stamped(&self, live: &Value) -> bool {
        let ours = self.target().and_then(|hook| hook.annotation(HOOK_STAMP));
        ours.is_some() && ours == live.annotation(HOOK_STAMP)
    }

    /// Notes progress. An empty message keeps the one before.
    pub fn note(&mut self, progress: Option<OperationPhase>, message: impl Into<String>) {
        let message = message.into();
        if !message.is_empty() {
            let objects = self.target().into_iter().chain(self.subject.object());
            let message = hide_secrets(message, objects);
            self.result.message = message::shorten(message, message::MAX_RESULT_BYTES);
        }
        self.result.hook_phase = progress;
        self.result.sync_phase = Some(self.phase);
        self.result.hook_type = HookType::parse(self.phase.as_str()).filter(|_| self.is_hook());
    }

    /// Notes the outcome of the apply or prune itself.
    pub fn report(&mut self, status: ResultCode, message: impl Into<String>) {
        let progress = match status {
            ResultCode::Synced => OperationPhase::Running,
            ResultCode::SyncFailed => OperationPhase::Failed,
            ResultCode::Pruned | ResultCode::PruneSkipped => OperationPhase::Succeeded,
        };
        self.result.status = Some(status);
        self.note(Some(progress), message);
    }

    /// Notes an object that needed no request, in the words of an apply.
    pub fn report_as(&mut self, verb: &str) {
        let key = &self.subject.key;
        let kind = key.group_kind().to_string().to_lowercase();
        self.report(ResultCode::Synced, format!("{kind}/{} {verb}", key.name));
    }

    pub fn has_result(&self) -> bool {
        self.result.sync_phase.is_some()
    }

    /// `group/kind/name`, as progress messages have it.
    pub fn label(&self) -> String {
        let key = &self.subject.key;
        format!("{}/{}/{}", key.group, key.kind, key.name)
    }
}

fn images(object: &Value) -> Vec<String> {
    const CONTAINERS: [&[&str]; 3] = [
        &["spec", "containers"],
        &["spec", "template", "spec", "containers"],
        &[
            "spec",
            "jobTemplate",
            "spec",
            "template",
            "spec",
            "containers",
        ],
    ];
    let containers = (CONTAINERS.iter()).find_map(|path| object.at(path)?.as_array());
    let images = containers.into_iter().flatten();
    let images = images.filter_map(|container| container.get("image")?.as_str());
    images.map(str::to_owned).collect()
}
