//! One turn of a branch, and what is remembered for the next.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tiphys_hydrator::Branch;
use tiphys_ownership::Permit;
use tiphys_reconcile::app::{AppKey, StoredApp};
use tokio::time::Instant;

use super::env::Hydrator;

/// What the owner keeps between turns. All of it can be lost: the next owner checks at once.
#[derive(Default)]
pub(super) struct Memory {
    pub written: BTreeMap<AppKey, (Instant, Arc<StoredApp>)>,
    pub check_at: Option<Instant>,
    /// By group, `lastComparedDryRevision`, which an older CRD does not store.
    pub compared: BTreeMap<(String, String), String>,
    /// The groups whose last check got no answer.
    pub unanswered: BTreeSet<(String, String)>,
}

pub(super) struct Turn<'a> {
    pub hydrator: &'a Hydrator,
    pub branch: &'a Branch,
    pub permit: Permit,
    pub memory: &'a mut Memory,
}
