//! What has changed in one cluster since the schedule last heard.

use std::collections::{BTreeMap, BTreeSet};

use tiphys_object::{ObjectKey, Str};

use crate::app::AppKey;
use crate::next::Level;

/// It holds each Application and namespace once, so it stays small however busy the cluster is.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct ClusterChanges {
    pub(super) applications: BTreeMap<AppKey, Level>,
    pub(super) orphans_in: BTreeSet<Str>,
    pub(super) availability: bool,
}

impl ClusterChanges {
    /// An Application that manages itself must not be woken by its own status.
    pub fn note_object(&mut self, app: AppKey, object: &ObjectKey, level: Level) {
        let is_itself = object.is_kind("argoproj.io", "Application")
            && (&object.namespace, &object.name) == (&app.namespace, &app.name);
        if !is_itself {
            let known = self.applications.entry(app).or_insert(level);
            *known = level.max(*known);
        }
    }

    /// An object that belongs to no Application.
    pub fn note_orphan(&mut self, object: &ObjectKey) {
        self.orphans_in.insert(object.namespace.clone());
    }

    /// The cluster or one of its kinds has failed or recovered.
    pub fn note_availability(&mut self) {
        self.availability = true;
    }

    pub fn is_empty(&self) -> bool {
        self.applications.is_empty() && self.orphans_in.is_empty() && !self.availability
    }
}
