//! What the UI and the CLI are shown of an Application's resources.

use std::sync::Arc;

use tiphys_argocd::Application;
use tiphys_object::{Digest, Document};
use tiphys_tree::{Managed, Orphans, Tree};

use crate::app::{AppKey, Applications};
use crate::compare::{Comparison, Verdict};
use crate::{Config, Scope};

/// The resources as a refresh found them. Only [`Refresh`](super::Refresh) makes one, so what is
/// shown is always of the revision that the status names.
#[derive(Clone)]
pub struct Published(pub(super) Arc<[Arc<Verdict>]>);

impl Published {
    pub(super) fn of(comparison: &Comparison) -> Self {
        Self(
            comparison
                .pairs
                .iter()
                .map(|it| it.verdict.clone())
                .collect(),
        )
    }

    /// `walk` builds a tree from the cluster's objects.
    pub fn tree(
        &self,
        app: &Application,
        scope: &Scope,
        applications: &Applications,
        config: &Config,
        walk: impl FnOnce(&tiphys_tree::Scope<'_>) -> Tree,
    ) -> Tree {
        let managed = self.0.iter().map(|verdict| Managed {
            key: verdict.key.clone(),
            version: verdict.version.clone(),
            live: verdict.is_live,
        });
        let rules = scope.project.orphans();
        let ignores = |key: &_| rules.is_some_and(|rules| rules.ignores(key));
        let app_exists = |instance: &str| {
            let key = AppKey::of_instance(instance, &config.namespace);
            applications.get(&key).is_some()
        };
        walk(&tiphys_tree::Scope {
            managed: &managed.collect::<Vec<_>>(),
            permits: &|key| scope.project.permits_object(key, &scope.cluster),
            orphans: rules.map(|_| Orphans {
                namespace: &app.spec.destination.namespace,
                ignores: &ignores,
                app_exists: &app_exists,
            }),
            node_labels: &scope.settings().node_labels,
        })
    }

    /// The JSON list of managed resources. It is large, so ask only if [`Self::digest`] is new.
    pub fn managed_resources(&self) -> Document {
        let mut list = Document::from(vec![b'[']);
        for (index, verdict) in self.0.iter().enumerate() {
            if index > 0 {
                list.push_text(b",");
            }
            list.push(&verdict.record);
        }
        list.push_text(b"]");
        list
    }

    pub fn digest(&self) -> Digest {
        Digest::of_json(&Vec::from_iter(self.0.iter().map(|it| it.record.digest())))
    }
}
