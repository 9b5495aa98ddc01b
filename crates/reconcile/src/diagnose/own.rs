//! The surroundings as an Application's owner sees them, for its log and metrics.

use tiphys_argocd::{ClusterSecret, Time};
use tiphys_object::Redacted;

use super::{Diagnosis, Patience, Report, Service, Surroundings, diagnose};
use crate::Config;
use crate::app::Summary;
use crate::definitions::Definitions;

/// As the commands call it.
pub fn cluster_name(cluster: &ClusterSecret) -> String {
    Redacted(if cluster.name.is_empty() {
        &cluster.server
    } else {
        &cluster.name
    })
    .to_string()
}

/// The diagnosis of an Application that this replica serves.
pub fn diagnose_own(
    app: &Summary,
    definitions: &Definitions,
    config: &Config,
    report: Option<&Report>,
    now: Time,
) -> Diagnosis {
    let cluster = report.and(definitions.cluster(&app.destination));
    let around = Surroundings {
        now,
        patience: Patience::new(config.resync.stale_after()),
        service: Service::Served,
        cluster: &cluster.map(|it| cluster_name(it)).unwrap_or_default(),
        unresolved: None,
        project: definitions.projects.get(&app.project).map(|it| &**it),
        self_heal: config.self_heal,
        report,
    };
    diagnose(app, &around)
}
