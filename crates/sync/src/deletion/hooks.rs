//! Running the PreDelete or PostDelete hooks, and deleting them afterwards.

use serde_json::Value;
use tiphys_argocd::{Directives, HealthStatus, HookDeletePolicy, HookType};
use tiphys_object::{Gvk, Manifest, ObjectKey};

use super::{Deletion, DeletionAction, Item, Origin, is_deleted, is_unread, once_read};
use crate::request::{Confirmed, Seen};
use crate::{Cause, Discovered, HOOK_STAMP, Propagation, Verb};

impl Deletion<'_> {
    pub(super) fn run_hooks(&self, kind: HookType) -> DeletionAction {
        let starts = self.ask(|item| match (item.subject.confirmed(), &item.origin) {
            (Confirmed::Unread, _) => Some(Verb::Read),
            (Confirmed::Absent, Origin::Manifest(hook)) => Some(Verb::Create(hook.clone())),
            _ => None,
        });
        if let Some(starts) = starts {
            return starts;
        }
        let health = match self.health() {
            Ok(health) => health,
            Err(error) => return self.fail(&error),
        };
        // A failed hook is deleted, so that the next pass runs it again, perhaps mended.
        let is_degraded = |item: &Item| self.health_of(item) == Ok(Some(HealthStatus::Degraded));
        let discard = |seen: Seen| Some(seen.delete(Propagation::Background, Cause::HookRerun));
        if let Some(deletes) = self.ask(|i| is_degraded(i).then(|| once_read(i, discard))?) {
            return deletes;
        }
        let failed = self.items.iter().filter(|item| is_deleted(item));
        let failed = failed.map(|Item { subject, .. }| &subject.key);
        let failed: Vec<_> =
            (failed.map(|key| format!("{}/{}", key.namespace, key.name))).collect();
        if !failed.is_empty() {
            self.fail(&format!("{kind} hook(s) failed: {}", failed.join(", ")))
        } else if health.contains(&HealthStatus::Progressing) {
            DeletionAction::Wait
        } else {
            DeletionAction::Complete
        }
    }

    pub(super) fn clean_up(&self) -> DeletionAction {
        if let Some(reads) = self.ask(|item| is_unread(item).then_some(Verb::Read)) {
            return reads;
        }
        let policy = match self.health().map(|health| health.into_iter().max()) {
            Err(error) => return self.fail(&error),
            Ok(None | Some(HealthStatus::Healthy)) => Some(HookDeletePolicy::HookSucceeded),
            Ok(Some(HealthStatus::Degraded)) => Some(HookDeletePolicy::HookFailed),
            Ok(Some(_)) => None,
        };
        let is_due = |hook: &Value| {
            !hook.is_terminating() && policy.is_some_and(|policy| hook.has_delete_policy(policy))
        };
        let discard = |seen: Seen| Some(seen.delete(Propagation::Background, Cause::HookCleanup));
        let deletes = self.ask(|item| {
            self.ours(item).filter(|hook| is_due(hook))?;
            once_read(item, discard)
        });
        let is_going =
            |item: &Item| is_deleted(item) || self.ours(item).is_some_and(Value::is_terminating);
        match deletes {
            Some(deletes) => deletes,
            None if self.items.iter().any(is_going) => DeletionAction::Wait,
            None => self.complete(),
        }
    }

    /// A kind that is not served yet may turn out to have either scope.
    pub(super) fn admit(&self, gvk: &Gvk, key: &ObjectKey) -> Result<(), String> {
        self.env.permits(key, !key.namespace.is_empty())?;
        match self.env.served(gvk) {
            Discovered::Namespaced | Discovered::ClusterScoped => Ok(()),
            _ => self.env.permits(key, false),
        }
    }

    fn health_of(&self, item: &Item) -> Result<Option<HealthStatus>, String> {
        match self.ours(item) {
            Some(hook) => Ok(self.env.health(hook)?.and_then(|health| health.status)),
            None => Ok(None),
        }
    }

    fn health(&self) -> Result<Vec<HealthStatus>, String> {
        let health = self.items.iter().map(|item| self.health_of(item));
        health.filter_map(Result::transpose).collect()
    }

    /// Names and marks a hook from stored facts alone, so that every pass finds the same object.
    pub(super) fn instantiate(&self, mut hook: Value, kind: HookType) -> Value {
        let metadata = &self.app.metadata;
        let began = metadata.deletion_timestamp.unwrap_or_default().unix();
        if hook.name().is_empty() {
            let prefix = hook.str_at(&["metadata", "generateName"]);
            let name = format!("{prefix}{}-{began}", kind.as_str().to_lowercase());
            hook.set_at(&["metadata", "name"], name.into());
        }
        let destination = &self.app.spec.destination.namespace;
        if self.env.served(&hook.gvk()) == Discovered::ClusterScoped {
            hook.remove_at(&["metadata", "namespace"]);
        } else if hook.namespace().is_empty() {
            hook.set_at(&["metadata", "namespace"], destination.as_str().into());
        }
        let tracker = self.env.tracker;
        tracker
            .tracking
            .stamp(&mut hook, tracker.instance, destination);
        let stamp = format!("{}/{began}/0/{kind}", metadata.uid);
        hook.set_at(&["metadata", "annotations", HOOK_STAMP], stamp.into());
        hook
    }
}
