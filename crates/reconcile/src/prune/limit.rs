//! The brake on an automated sync that would prune most of its Application.

use tiphys_argocd::names::annotation;
use tiphys_argocd::{Application, HistoryEntry, ResultCode, SyncStatus};
use tiphys_object::{Manifest, ObjectKey};
use tiphys_sync::{Hold, HoldKind, REPLACE_STAMP, Reprieve, Reprieves, put_off_by};

use super::{Doomed, created, holds};
use crate::compare::Comparison;
use crate::config::PruneLimit;

/// A smaller loss never trips the brake.
const FEWEST_OBJECTS: usize = 10;
const FEWEST_CHILDREN: usize = 3;

#[derive(Clone, Copy, Default)]
struct Count {
    objects: usize,
    children: usize,
}

impl Count {
    fn of<'a>(keys: impl IntoIterator<Item = &'a ObjectKey>) -> Self {
        keys.into_iter().fold(Self::default(), |sum, key| {
            let is_child = (["Application", "ApplicationSet"].iter())
                .any(|kind| key.is_kind("argoproj.io", kind));
            Self {
                objects: sum.objects + 1,
                children: sum.children + usize::from(is_child),
            }
        })
    }

    fn less(self, other: Self) -> Self {
        Self {
            objects: self.objects.saturating_sub(other.objects),
            children: self.children.saturating_sub(other.children),
        }
    }

    fn is_many(self) -> bool {
        self.objects >= FEWEST_OBJECTS || self.children >= FEWEST_CHILDREN
    }
}

/// Puts off each of `doomed` that has no reprieve yet, if together they are too many.
pub fn apply_limit(
    app: &Application,
    fleet: PruneLimit,
    comparison: &Comparison,
    doomed: &[Doomed],
    reprieves: &mut Reprieves,
) {
    let free = doomed.iter().filter(|it| !reprieves.contains_key(&it.key));
    let free: Vec<_> = free.collect();
    let pruned = Count::of(free.iter().map(|it| &it.key));
    if !pruned.is_many() {
        return;
    }
    // What this change has created already must count as it did while it was missing, or a rename
    // would pass for a loss. The cluster's own times guard against a clock that differs from ours.
    let youngest = free.iter().filter_map(|it| it.created).max();
    let mut history = app.status.history.iter().rev();
    let is_present = |entry: &HistoryEntry| is_of(entry, app, &comparison.revisions);
    let previous = history.clone().find(|it| !is_present(it));
    let before_the_change = youngest.max(previous.map(|it| it.deployed_at));
    // Once the brake is on, an object that is created anew, as by a self-heal, must not release it.
    let mut put_off = app.status.operation_state.iter().flat_map(put_off_by);
    let is_on = put_off.any(|(_, kind)| kind == HoldKind::Limit)
        || holds::reported(app, HoldKind::Limit).is_some()
            && history.next().is_some_and(is_present);
    let wanted = || comparison.pairs.iter().filter(|it| it.target.is_some());
    let added = wanted().filter(|pair| {
        let live = pair.live.as_ref().and_then(|it| it.body.to_value().ok());
        live.is_none_or(|live| {
            !is_on && live.annotation(REPLACE_STAMP).is_none() && created(&live) > before_the_change
        })
    });
    let loss = pruned.less(Count::of(added.map(|it| &it.verdict.key)));
    if let Some(reason) = objection(app, fleet, loss, wanted().count()) {
        let kind = HoldKind::Limit;
        let hold = Reprieve::PutOff(Hold { kind, reason });
        reprieves.extend(free.iter().map(|it| (it.key.clone(), hold.clone())));
    }
}

/// Why the limit would have stopped the last automated sync, going by a status that stock wrote.
pub fn foresee_limit(app: &Application, fleet: PruneLimit) -> Option<String> {
    let last = app.status.operation_state.as_ref()?;
    let results = &last.sync_result.as_ref()?.resources;
    let results = || results.iter().filter(|it| it.hook_type.is_none());
    let pruned = results().filter(|it| it.status == Some(ResultCode::Pruned));
    let added = results().filter(|it| {
        it.message.ends_with(" created") || it.message.ends_with(" serverside-applied")
    });
    let pruned: Vec<_> = pruned.map(|it| it.key()).collect();
    let added: Vec<_> = added.map(|it| it.key()).collect();
    let kept = (app.status.resources.iter())
        .filter(|it| !it.hook && !it.requires_pruning && it.status != Some(SyncStatus::Unknown));
    let loss = Count::of(&pruned).less(Count::of(&added));
    objection(app, fleet, loss, kept.count()).filter(|_| last.operation.initiated_by.automated)
}

/// `loss` is net of what is added, and `after` is the size that the Application is left with.
fn objection(app: &Application, fleet: PruneLimit, loss: Count, after: usize) -> Option<String> {
    if !loss.is_many() || app.spec.automated().is_some_and(|it| it.allows_empty()) {
        return None;
    }
    let name = annotation::PRUNE_LIMIT;
    let (limit, rule) = match app.metadata.annotation(name).map_or(Ok(fleet), str::parse) {
        Ok(limit) => (limit, format!("it may lose {limit}")),
        Err(error) => (PruneLimit(0), format!("{name} cannot be read ({error})")),
    };
    let before = after + loss.objects;
    (loss.objects * 100 > before * usize::from(limit.0)).then(|| {
        format!("an automated sync would shrink the application from {before} objects to {after}, and {rule}")
    })
}

/// Whether `entry` is a sync of the present sources at `revisions`.
fn is_of(entry: &HistoryEntry, app: &Application, revisions: &[String]) -> bool {
    let sources = app.spec.effective_sources();
    match entry.sources.is_empty() {
        true => {
            sources.first() == Some(&entry.source) && revisions.first() == Some(&entry.revision)
        }
        false => *sources == *entry.sources && revisions == entry.revisions,
    }
}
