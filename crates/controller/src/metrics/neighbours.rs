//! Series about the Argo CD beside this replica: its version, its new fields and its hydrator.

use tiphys_argocd::Version;

use super::scrape::Metric::{self, Gauge};
use super::scrape::{Scrape, labels};
use crate::snapshot::Snapshot;

const VERSION: Metric = Gauge(
    "tiphys_argocd_version_info",
    "The versions of the repo-servers that answered lately, and whether each is newer than Tiphys knows",
);
const NOT_UNDERSTOOD: Metric = Gauge(
    "tiphys_applications_not_understood",
    "Applications of this replica that an unknown field has stopped",
);
const BRANCHES: Metric = Gauge(
    "tiphys_hydrator_branches",
    "Branches that this replica hydrates",
);

pub(super) fn export<C>(scrape: &mut Scrape, snapshot: &Snapshot<C>, versions: &[Version]) {
    for version in versions {
        let (text, is_newer) = (version.to_string(), version.novelty().is_some().to_string());
        scrape.set(
            VERSION,
            labels([("version", &text), ("newer", &is_newer)]),
            true,
        );
    }
    let served = snapshot.assignments.applications.keys();
    let served = served.filter_map(|key| snapshot.applications.get(key));
    scrape.set(
        NOT_UNDERSTOOD,
        Vec::new(),
        served.filter(|app| app.is_not_understood()).count(),
    );
    scrape.set(BRANCHES, Vec::new(), snapshot.assignments.branches.len());
}
