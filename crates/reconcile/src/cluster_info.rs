//! Which replica tells Redis about each cluster, for `argocd cluster list`.

use std::collections::BTreeMap;
use std::sync::Arc;

use tiphys_argocd::ClusterSecret;
use tiphys_argocd::names::label;
use tiphys_ownership::Destination;

use crate::app::StoredApp;
use crate::assign::Assignments;

/// One server URL that Tiphys reports on.
pub struct ClusterReport<'a> {
    pub cluster: &'a ClusterSecret,
    pub applications: usize,
    /// The first spelling in use, whose holder of hash 0 reports. Without one the planner does.
    pub reporter: Option<&'a Destination>,
}

pub fn reports<'a>(
    assignments: &'a Assignments,
    apps: &'a [Arc<StoredApp>],
) -> Vec<ClusterReport<'a>> {
    let definitions = &assignments.definitions;
    let mut by_server = BTreeMap::new();
    for registered in definitions.clusters.iter() {
        if let Ok(cluster) = definitions.clusters.find(&registered.server, "") {
            let unused = ClusterReport {
                cluster,
                applications: 0,
                reporter: None,
            };
            by_server.insert(&cluster.server, unused);
        }
    }
    for app in apps {
        let cluster = definitions.cluster(&app.destination);
        let Some((cluster, report)) =
            cluster.and_then(|it| Some((it, by_server.get_mut(&it.server)?)))
        else {
            continue;
        };
        report.applications += 1;
        if report.reporter.is_none_or(|first| app.destination < *first) && assignments.covers(app) {
            (report.reporter, report.cluster) = (Some(&app.destination), cluster);
        }
    }
    let is_ours = |it: &ClusterReport<'_>| assignments.coverage.covers(Some(it.cluster));
    by_server.into_values().filter(is_ours).collect()
}

impl ClusterReport<'_> {
    /// ApplicationSets select clusters by a label with their version, on the Secrets that ask for it.
    pub fn lacks_version_label(&self, version: &str) -> bool {
        let metadata = &self.cluster.metadata;
        !version.is_empty()
            && metadata.label(label::AUTO_LABEL_CLUSTER_INFO) == Some("true")
            && metadata.label(label::KUBERNETES_VERSION) != Some(version)
    }
}
