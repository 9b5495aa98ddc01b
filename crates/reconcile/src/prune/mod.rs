//! Which of the objects that an Application lets go of may really be deleted.
//!
//! Each step of a sync or a cascade finds its [`Doomed`] objects. An [`Inquiry`] reprieves those that
//! other Applications want, and [`apply_limit`] the rest if they are too many. A sync ends without
//! the prunes that were put off. Refreshes then [`Review`] them, and start a sync of those alone once
//! they are free.

mod census;
mod holds;
mod inquiry;
mod ledger;
mod limit;
mod question;
mod review;
#[cfg(test)]
mod tests;
mod together;

use std::collections::BTreeMap;

use serde_json::Value;
use tiphys_argocd::{Application, Directives, Options, Time};
use tiphys_object::{GroupKind, Manifest, ObjectKey};
use tiphys_sync::{HANDED_OVER, Inventory, Tracker, is_prunable};

pub(crate) use self::holds::LONGEST_DOUBT;
pub use self::holds::{deletion_condition, settled_hold};
pub use self::inquiry::{Findings, Inquiry};
pub use self::ledger::{Job, Ledger};
pub use self::limit::{apply_limit, foresee_limit};
pub use self::review::Review;
pub(crate) use self::review::{follow_up, report};
use crate::Scope;
pub use crate::claims::{Claims, Stake};
use crate::compare::Comparison;
pub use crate::config::PruneLimit;

/// An object that is about to be deleted, unless it is reprieved.
#[derive(Clone, Debug, Default)]
pub struct Doomed {
    pub key: ObjectKey,
    /// The kind that would go with it, if it is a CRD.
    defines: Option<GroupKind>,
    /// The mark that it got if another Application handed it over.
    handed_over: Option<String>,
    created: Option<Time>,
}

impl Doomed {
    pub fn new(live: &Value) -> Self {
        let (key, spec) = (live.key(), &live["spec"]);
        let defined = || GroupKind::new(spec.str_at(&["group"]), spec.str_at(&["names", "kind"]));
        Self {
            defines: key.is_crd().then(defined),
            handed_over: live.annotation(HANDED_OVER).map(str::to_owned),
            created: created(live),
            key,
        }
    }

    /// What a cascade may come to delete, which includes what the cache has not seen yet.
    pub fn by_cascade(app: &Application, inventory: &Inventory) -> Vec<Self> {
        let unseen = Inventory::last_synced(app).map(|key| Self {
            key,
            ..Self::default()
        });
        let all = unseen.chain(inventory.live.iter().map(Self::new));
        let by_key: BTreeMap<_, _> = all.map(|it| (it.key.clone(), it)).collect();
        by_key.into_values().collect()
    }

    /// What a sync with `prune` and these `options` would delete.
    pub fn by_sync(
        app: &Application,
        scope: &Scope,
        comparison: &Comparison,
        options: Options<'_>,
    ) -> Vec<Self> {
        let tracker = Tracker {
            tracking: &scope.settings().tracking,
            instance: &scope.instance,
        };
        let extras = (comparison.pairs.iter())
            .filter(|pair| comparison.failures.is_empty() && pair.target.is_none())
            .filter(|pair| !pair.verdict.is_hook)
            .filter_map(|pair| pair.live.as_ref()?.body.to_value().ok());
        let would_go = |live: &Value| {
            let option = (live.sync_options().value("Prune")).or(options.value("Prune"));
            is_prunable(live, app, tracker) && !live.is_terminating() && option != Some("false")
        };
        extras.filter(would_go).map(|it| Self::new(&it)).collect()
    }

    fn is_namespace(&self) -> bool {
        self.key.is_kind("", "Namespace")
    }

    fn holds_others(&self) -> bool {
        self.is_namespace() || self.defines.is_some()
    }

    /// Whether deleting this object deletes that one too.
    fn takes_along(&self, other: &ObjectKey) -> bool {
        match &self.defines {
            Some(kind) => other.is_kind(&kind.group, &kind.kind),
            None => self.is_namespace() && other.namespace == self.key.name,
        }
    }
}

fn created(live: &Value) -> Option<Time> {
    Time::parse(live.str_at(&["metadata", "creationTimestamp"]))
}
