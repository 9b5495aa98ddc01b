//! Deleting an Application's objects: which may go, and in what order.

use serde_json::Value;
use tiphys_argocd::names::{annotation, finalizer};
use tiphys_argocd::{Directives, HookType, Options};
use tiphys_object::Manifest;

use super::{
    Deletion, DeletionAction, DeletionStage, Item, Origin, is_deleted, is_own_project, is_unread,
    once_read,
};
use crate::request::Seen;
use crate::{Cause, HOOK_STAMP, HoldKind, Propagation, Reprieve, Verb, needs};

impl Deletion<'_> {
    pub(super) fn cascade(&self, propagation: Propagation) -> DeletionAction {
        // A hook that an interrupted sync still holds would never go.
        let releases = self.ask(|item| {
            let live = self.ours(item)?;
            let is_held = live.has_finalizer(finalizer::HOOK) && self.may_go(live);
            (is_held && live.is_terminating()).then(|| once_read(item, Seen::release))?
        });
        if let Some(releases) = releases {
            return releases;
        }
        let all = || self.items.iter().filter_map(|item| self.ours(item));
        if all().any(|live| self.reprieve(live) == Some(&Reprieve::Undecided)) {
            return DeletionAction::Wait;
        }
        let handovers = self.ask(|item| {
            let Reprieve::HandOver(heir) = self.reprieve(self.ours(item)?)? else {
                return None;
            };
            once_read(item, |seen| {
                Some(seen.hand_over(heir, self.env.tracker.tracking))
            })
        });
        if let Some(handovers) = handovers {
            return handovers;
        }
        let objects = || all().filter(|live| !self.goes_later(live));
        let deletable = || objects().filter(|live| self.may_go(live));
        let has_begun = self.deleting_wave.is_some();
        if objects().any(Value::is_terminating) && !has_begun
            || all().any(|live| self.may_go(live) && self.lacks_confirmation(live))
        {
            return DeletionAction::Wait;
        }
        let Some(highest) = deletable().map(Value::wave).max() else {
            if has_begun {
                return DeletionAction::Wait;
            }
            let is_unseen = |item: &Item| matches!(item.origin, Origin::Status) && is_unread(item);
            let last_look = self.ask(|item| is_unseen(item).then_some(Verb::Read));
            return last_look.unwrap_or_else(|| self.complete());
        };
        // After the first delete, a pass keeps to that wave.
        let wave = self.deleting_wave.unwrap_or(highest);
        let is_due = |item: &Item| {
            self.ours(item).is_some_and(|live| {
                self.may_go(live)
                    && !self.goes_later(live)
                    && live.wave() == wave
                    && !live.is_terminating()
            })
        };
        (self.ask(|item| (is_due(item) && is_unread(item)).then_some(Verb::Read)))
            .or_else(|| {
                self.ask(|item| {
                    is_due(item).then(|| {
                        once_read(item, |seen| Some(seen.delete(propagation, Cause::Cascade)))
                    })?
                })
            })
            .unwrap_or(DeletionAction::Wait)
    }

    /// Whether a later part of the deletion needs the object, or decides on it.
    fn goes_later(&self, live: &Value) -> bool {
        let metadata = &self.app.metadata;
        let stamp = live.annotation(HOOK_STAMP).unwrap_or_default();
        let has_run_now = live.is_delete_hook(HookType::PostDelete)
            && stamp.split('/').next() == Some(&metadata.uid);
        has_run_now
            || self.reprieve(live).is_some()
            || self.needed_by_hooks.contains(&live.key())
            || is_own_project(self.app, &live.key())
            || live.is_kind("argoproj.io", "AppProject") && self.has_children_to_delete()
    }

    fn has_children_to_delete(&self) -> bool {
        let is_to_go = |live: &Value| self.may_go(live) && self.reprieve(live).is_none();
        let mut children = (self.items.iter()).filter(|it| needs::a_project(&it.subject.key));
        children.any(|it| is_deleted(it) || self.ours(it).is_some_and(is_to_go))
    }

    fn reprieve(&self, live: &Value) -> Option<&Reprieve> {
        (self.reprieves.get(&live.key())).filter(|_| self.may_go(live) && !live.is_terminating())
    }

    /// All else has gone by now, so whoever holds the rest is not waiting for this Application.
    pub(super) fn await_holds(&self) -> Option<DeletionAction> {
        let left = self.items.iter().filter_map(|item| self.ours(item));
        let holds = left.filter_map(|live| match self.reprieve(live)? {
            Reprieve::PutOff(hold) => Some(hold),
            _ => None,
        });
        holds.min().map(|hold| self.fail(&hold.to_string()))
    }

    /// The hooks come after the cascade, so they wait while that is in doubt.
    pub(super) fn is_kept_for_hooks(&self) -> bool {
        let left = || self.items.iter().filter_map(|item| self.ours(item));
        let is_in_doubt = |live| matches!(self.reprieve(live), Some(Reprieve::PutOff(it)) if it.kind == HoldKind::Unknown);
        left().any(|live| self.may_go(live) && self.needed_by_hooks.contains(&live.key()))
            && !left().any(is_in_doubt)
    }

    /// Every pass needs the project, and its finalizer waits for this Application. So it goes last
    /// and is not waited for. It stays if another stage is to come.
    pub(super) fn delete_own_project(&self) -> DeletionAction {
        let is_last_stage = DeletionStage::of(&self.stage.completed(self.app)).is_none();
        let deletes = self.ask(|item| {
            let live = self
                .ours(item)
                .filter(|live| is_own_project(self.app, &live.key()))?;
            let is_due = is_last_stage && self.may_go(live) && !live.is_terminating();
            is_due.then(|| {
                once_read(item, |seen| {
                    Some(seen.delete(Propagation::Background, Cause::Cascade))
                })
            })?
        });
        deletes.unwrap_or(DeletionAction::Complete)
    }

    fn option<'o>(&'o self, live: &'o Value, name: &str) -> Option<&'o str> {
        (live.sync_options().value(name)).or_else(|| self.app.spec.sync_options().value(name))
    }

    fn may_go(&self, live: &Value) -> bool {
        let helm_policy =
            Options::from_annotation(live.annotation(annotation::HELM_RESOURCE_POLICY));
        !live.key().is_crd()
            && self.option(live, "Delete") != Some("false")
            && !helm_policy.has("keep")
    }

    fn lacks_confirmation(&self, live: &Value) -> bool {
        let began = self.app.metadata.deletion_timestamp;
        if began.is_some_and(|began| self.app.approves_deletion_since(began)) {
            return false;
        }
        let mut flagged =
            (self.app.status.resources.iter()).filter(|r| r.requires_deletion_confirmation);
        ["Delete", "Prune"]
            .iter()
            .any(|name| self.option(live, name) == Some("confirm"))
            || flagged.any(|resource| resource.key() == live.key())
    }
}
