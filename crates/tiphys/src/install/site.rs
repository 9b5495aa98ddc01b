//! Applications grouped by the cluster that they deploy to.

use std::collections::BTreeMap;
use std::sync::Arc;

use tiphys_argocd::ClusterSecret;
use tiphys_controller::without_userinfo;
use tiphys_ownership::Destination;
use tiphys_ownership::placement::{Cluster, Demand, Registration};

use super::{App, Install};

/// One server URL, or one destination that does not resolve.
#[derive(Default)]
pub struct Site<'a> {
    /// The cluster's name, or its URL if it has none.
    pub label: String,
    /// Oldest first. There are none if the destination does not resolve.
    pub secrets: Vec<Arc<ClusterSecret>>,
    pub apps: Vec<&'a App>,
}

impl Site<'_> {
    /// Whether no controller is meant to handle it.
    pub fn is_paused(&self) -> bool {
        self.secrets
            .first()
            .is_some_and(|it| it.skips_reconcile() && !it.is_adopted())
    }

    /// The Applications that a controller should be checking.
    pub fn active_apps(&self) -> impl Iterator<Item = &App> {
        self.apps
            .iter()
            .copied()
            .filter(|app| !app.paused && !self.is_paused())
    }

    pub fn answers_to(&self, name: &str) -> bool {
        let is_named = |it: &Arc<ClusterSecret>| {
            [&it.name, &it.server, &it.metadata.name]
                .iter()
                .any(|it| *it == name.trim_end_matches('/'))
        };
        self.label == name || self.secrets.iter().any(is_named)
    }

    pub fn for_placement(&self) -> Cluster {
        let mut by_destination = BTreeMap::<_, Vec<_>>::new();
        for app in &self.apps {
            by_destination
                .entry(app.destination())
                .or_default()
                .push(app.hash);
        }
        let demand = by_destination
            .into_iter()
            .map(|(destination, mut applications)| {
                applications.sort_unstable();
                Demand {
                    destination,
                    applications,
                }
            });
        let registration = self.secrets.first().map(|secret| Registration {
            id: secret.id.as_str().into(),
            server: secret.server.as_str().into(),
            pin: secret.shard,
            exclusive: secret.is_exclusive(),
        });
        Cluster {
            registration,
            demand: demand.collect(),
        }
    }
}

impl Install {
    /// Every cluster, with Applications or without, in order of label.
    pub fn sites(&self) -> Vec<Site<'_>> {
        let clusters = &self.clusters;
        let mut sites = BTreeMap::<Destination, Site>::new();
        for secret in clusters.iter() {
            let site = sites
                .entry(Destination::of(&secret.server, ""))
                .or_default();
            if site.secrets.is_empty() {
                site.label = label(&Destination::of("", &secret.name), &secret.server);
            }
            site.secrets.push(secret.clone());
        }
        for app in &self.apps {
            // As for ownership, the URL wins when an Application gives both.
            let name = if app.server.is_empty() {
                &app.cluster_name
            } else {
                ""
            };
            let key = match clusters.find(&app.server, name) {
                Ok(secret) => Destination::of(&secret.server, ""),
                Err(_) => app.destination(),
            };
            let unresolved = |key: &_| Site {
                label: label(key, "(none)"),
                ..Site::default()
            };
            sites
                .entry(key)
                .or_insert_with_key(unresolved)
                .apps
                .push(app);
        }
        let mut sites: Vec<_> = sites.into_values().collect();
        sites.sort_by(|a, b| a.label.cmp(&b.label));
        sites
    }
}

fn label(destination: &Destination, otherwise: &str) -> String {
    let (Destination::Server(text) | Destination::Name(text)) = destination;
    without_userinfo(if text.is_empty() { otherwise } else { text }).into_owned()
}
