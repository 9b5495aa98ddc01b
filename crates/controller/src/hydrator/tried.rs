//! The owned branches that have had a turn.
//!
//! Until all of a slice's have, it does not count as reconciled. So a hydration that brings down
//! each of its owners is quarantined, as an Application would be.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tiphys_hydrator::Branch;
use tiphys_ownership::{Destination, HeldSlice};
use tiphys_reconcile::assign::Assignments;

/// The hydrator writes it, and the main loop reads it.
#[derive(Clone, Default)]
pub(crate) struct TriedBranches(Arc<Mutex<BTreeSet<Branch>>>);

impl TriedBranches {
    pub(super) fn insert(&self, branch: Branch) {
        self.0.lock().insert(branch);
    }

    pub(super) fn keep_only(&self, assignments: &Assignments) {
        (self.0.lock()).retain(|branch| assignments.branches.contains_key(branch));
    }

    /// Takes out of `reconciled` the slices in which a branch has yet to finish a turn.
    pub fn withhold(
        &self,
        reconciled: &mut BTreeMap<Destination, Vec<HeldSlice>>,
        assignments: &Assignments,
    ) {
        if let Some(slices) = reconciled.get_mut(&tiphys_hydrator::destination()) {
            let tried = self.0.lock();
            for branch in (assignments.branches.keys()).filter(|it| !tried.contains(it)) {
                slices.retain(|held| !held.slice.contains(branch.hash()));
            }
        }
        reconciled.retain(|_, slices| !slices.is_empty());
    }
}
