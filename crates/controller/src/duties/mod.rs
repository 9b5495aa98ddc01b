//! The work of a replica that concerns no single Application.

mod cluster_info;
mod metrics;
mod projects;
mod stale;
mod ticks;
mod usage;

use std::convert::Infallible;

use futures::future::{join3, join5};
use tiphys_fleet::Fleet;

use crate::outside::Outside;
use crate::reconcile::{Services, render_siblings};
use crate::snapshot::LatestSnapshot;

/// Runs them all side by side, and `also` with them. A panic in one ends the task, and so the process.
pub(crate) async fn run<O: Outside>(
    services: &Services<O>,
    fleet: &Fleet,
    snapshot: &LatestSnapshot<O::Cluster>,
    also: impl Future<Output = ()>,
) -> Infallible {
    let (outside, config) = (&services.outside, &services.config);
    let duties = join5(
        cluster_info::run(outside, config, fleet, snapshot),
        projects::run(outside, config, fleet, snapshot),
        stale::run(outside, config, fleet, snapshot),
        usage::run(fleet, snapshot),
        metrics::run(&services.metrics, fleet, snapshot),
    );
    join3(duties, also, render_siblings(services)).await.0.0
}
