//! Takes the finalizer off a deleted AppProject that no Application uses.

use std::convert::Infallible;
use std::time::Duration;

use tiphys_client::{Error, Resource};
use tiphys_fleet::Fleet;
use tiphys_reconcile::assign::Coverage;
use tiphys_reconcile::{Config, projects};

use super::ticks::every;
use crate::outside::Outside;
use crate::snapshot::LatestSnapshot;

pub(super) async fn run<O: Outside>(
    outside: &O,
    config: &Config,
    fleet: &Fleet,
    snapshot: &LatestSnapshot<O::Cluster>,
) -> Infallible {
    let mut ticks = every(Duration::from_secs(1));
    loop {
        ticks.tick().await;
        let snapshot = snapshot.load_full();
        let sees_all =
            snapshot.is_in_touch && snapshot.assignments.coverage == Coverage::Everything;
        let (true, Ok(permit)) = (sees_all, fleet.planner_permit()) else {
            continue;
        };
        for project in snapshot.assignments.definitions.projects.iter() {
            let Some(patch) = projects::release(project, &snapshot.applications, config) else {
                continue;
            };
            let path = Resource::app_projects().object(&config.namespace, project.name());
            if let Err(error) = outside.patch(&permit, &path, &patch).await
                && !(error.is_conflict()
                    || error.is_not_found()
                    || matches!(error, Error::NotOwner(_)))
            {
                tracing::warn!(project = project.name(), %error, "Could not remove the AppProject's finalizer; retrying");
            }
        }
    }
}
