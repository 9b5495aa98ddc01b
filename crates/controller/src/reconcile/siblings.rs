//! Finds out what other Applications want before a deletion, rendering them in the background.

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use tiphys_argocd::Application;
use tiphys_client::Catalog;
use tiphys_reconcile::Scope;
use tiphys_reconcile::compare::Comparison;
use tiphys_reconcile::definitions::Definitions;
use tiphys_reconcile::interruption::Interruption;
use tiphys_reconcile::prune::{Claims, Doomed, Inquiry, Job};
use tiphys_sync::Reprieves;

use super::env::{Env, Services};
use super::sibling_orders::Order;
use crate::outside::{Cluster, Outside};

/// The rest of the repo-server's turns are left to refreshes.
const RENDERS_AT_ONCE: usize = 8;
/// How long a worker is held for renders that have only just been asked for.
const MOMENT: Duration = Duration::from_secs(2);
const SWEEP_PERIOD: Duration = Duration::from_secs(60);

/// Those of `doomed` that must not simply be deleted. A cascade has no `comparison`.
pub(super) async fn inquire<O: Outside>(
    env: &Env<O>,
    app: &Application,
    scope: &Scope,
    comparison: Option<&Comparison>,
    doomed: &[Doomed],
) -> Result<Reprieves, Interruption> {
    if doomed.is_empty() {
        return Ok(Reprieves::new());
    }
    let cluster = &env.cache()?.cluster;
    let catalog = cluster.ready().now_or_never();
    let catalog = (catalog.and_then(Result::ok)).ok_or(Interruption::Wait(MOMENT))?;
    let siblings = &env.services.siblings;
    let inquiry = Inquiry {
        app,
        scope,
        config: env.config(),
        applications: &env.services.applications,
        has_objects_of: &|instance| cluster.has_objects_of(instance),
        comparison,
        doomed,
    };
    let began = env.now().instant;
    loop {
        let idle = siblings.idle.notified();
        let findings = inquiry.run(&siblings.ledger, env.now());
        for job in findings.jobs {
            let _ = siblings.orders.unbounded_send(Order {
                job,
                definitions: scope.definitions.clone(),
                catalog: catalog.clone(),
            });
        }
        let waited = findings
            .pending_for
            .map(|it| it.max(env.now().since(began)));
        if let Some(waited) = waited.filter(|it| *it < MOMENT) {
            let _ = tokio::time::timeout(MOMENT - waited, idle).await;
            continue;
        }
        // A condition does not name the Applications of other projects, so the log has to.
        if let Some(holder) = findings.holders.first() {
            tracing::info!(%holder, "A deletion waits for another Application");
        }
        return Ok(findings.reprieves);
    }
}

/// Makes the renders that inquiries ask for.
pub(crate) async fn render_siblings<O: Outside>(services: &Services<O>) {
    let Some(pending) = services.siblings.pending.lock().take() else {
        return;
    };
    let rendering = pending.for_each_concurrent(RENDERS_AT_ONCE, |order| fill(services, order));
    futures::future::join(rendering.boxed(), sweep(services)).await;
}

async fn fill<O: Outside>(services: &Services<O>, order: Order) {
    let ledger = &services.siblings.ledger;
    let job = (ledger.lock()).unless_overtaken(order.job, &services.applications);
    if let Some(job) = job {
        let answer = render(services, &job, &order.definitions, &order.catalog).await;
        (ledger.lock()).handle_rendered(job, answer, services.outside.now());
    }
    if ledger.lock().is_idle() {
        services.siblings.idle.notify_waiters();
    }
}

async fn sweep<O: Outside>(services: &Services<O>) {
    loop {
        tokio::time::sleep(SWEEP_PERIOD).await;
        (services.siblings.ledger.lock()).forget_the_old(services.outside.now());
    }
}

/// Asks just as the Application's owner would, so that the repo-server renders once for both.
async fn render<O: Outside>(
    services: &Services<O>,
    job: &Job,
    definitions: &Arc<Definitions>,
    catalog: &Catalog,
) -> Option<(Vec<String>, Claims)> {
    let app = job.app.parse().ok()?;
    let scope = Scope::of(&app, definitions, &services.config).ok()?;
    let render = tiphys_services::Render {
        app: &app,
        instance: &scope.instance,
        sources: &app.spec.effective_sources(),
        revisions: &job.revisions,
        freshness: job.freshness,
        gpg_enabled: services.config.gpg_enabled,
        project: &scope.project,
        repositories: &definitions.repositories,
        settings: scope.settings(),
        kube_version: catalog.server_version(),
        api_versions: catalog.api_versions(),
    };
    let rendered = services.outside.render(&render).await.ok()?;
    let namespace = &app.spec.destination.namespace;
    let claims = Claims::of_render(&rendered, namespace, |kind| catalog.is_namespaced(kind))?;
    let revisions = rendered.sources.into_iter().map(|it| it.revision);
    Some((revisions.collect(), claims))
}
