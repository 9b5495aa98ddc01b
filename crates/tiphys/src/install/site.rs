//! Applications grouped by the cluster that they deploy to.

use std::collections::BTreeMap;
use std::sync::Arc;

use tiphys_argocd::ClusterSecret;
use tiphys_object::Redacted;
use tiphys_ownership::Destination;
use tiphys_ownership::placement::Cluster;
use tiphys_reconcile::app::Summary;
use tiphys_reconcile::assign::demand;

use super::Install;

/// One server URL, or one destination that does not resolve.
#[derive(Default)]
pub struct Site<'a> {
    /// The cluster's name, or its URL if it has none.
    pub label: String,
    /// Oldest first. There are none if the destination does not resolve.
    pub secrets: Vec<Arc<ClusterSecret>>,
    pub apps: Vec<&'a Summary>,
    /// The same, as placement takes it.
    pub cluster: Cluster,
}

impl Site<'_> {
    /// Whether no controller is meant to handle it.
    pub fn is_paused(&self) -> bool {
        self.secrets
            .first()
            .is_some_and(|it| it.skips_reconcile() && !it.is_adopted())
    }

    /// The Applications that a controller should be checking.
    pub fn active_apps(&self) -> impl Iterator<Item = &Summary> {
        self.apps
            .iter()
            .copied()
            .filter(|app| !app.is_paused && !self.is_paused())
    }

    pub fn answers_to(&self, name: &str) -> bool {
        let is_named = |it: &Arc<ClusterSecret>| {
            [&it.name, &it.server, &it.metadata.name]
                .iter()
                .any(|it| *it == name.trim_end_matches('/'))
        };
        self.label == name || self.secrets.iter().any(is_named)
    }
}

impl Install {
    /// Every cluster, with Applications or without, in order of label.
    pub fn sites(&self) -> Vec<Site<'_>> {
        let (mut secrets, mut apps) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for secret in self.clusters.iter() {
            secrets
                .entry(&*secret.server)
                .or_default()
                .push(secret.clone());
        }
        for app in &self.apps {
            apps.entry(app.destination.clone()).or_default().push(app);
        }
        let site = |cluster: Cluster| {
            let server = cluster.registration.as_ref().map_or("", |it| &it.server);
            let secrets = secrets.remove(server).unwrap_or_default();
            let destinations = || cluster.demand.iter().map(|demand| &demand.destination);
            let spellings =
                destinations().map(|(Destination::Server(it) | Destination::Name(it))| it.as_str());
            let names = secrets
                .first()
                .map(|it| [&*it.name, &it.server])
                .into_iter()
                .flatten();
            let label = names
                .chain(spellings)
                .find(|it| !it.is_empty())
                .unwrap_or("(none)");
            Site {
                label: Redacted(label).to_string(),
                apps: destinations()
                    .filter_map(|it| apps.remove(it))
                    .flatten()
                    .collect(),
                secrets,
                cluster,
            }
        };
        let hashes = self
            .apps
            .iter()
            .map(|app| (app.destination.clone(), app.hash));
        let mut sites: Vec<_> = demand(&self.clusters, hashes)
            .into_iter()
            .map(site)
            .collect();
        sites.sort_by(|a, b| a.label.cmp(&b.label));
        sites
    }
}
