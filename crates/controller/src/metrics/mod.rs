//! Prometheus metrics.

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tiphys_argocd::{Application, OperationState};
use tiphys_ownership::Notice;
use tiphys_services::RedisObserver;
use tokio::sync::broadcast::error::RecvError;

use crate::Context;

type Labels = Vec<(&'static str, String)>;

#[derive(Clone, Debug, Default)]
pub struct MetricsOptions {}

pub(crate) struct Metrics {
    registry: Registry,
    reconciles: Family<Labels, Histogram>,
    syncs: Family<Labels, Counter>,
    orphans: Family<Labels, Gauge>,
    redis_requests: Family<Labels, Counter>,
    queue_wait: Histogram,
    work: Histogram,
    evictions: Counter,
    served: Gauge,
    host: String,
}

impl Metrics {
    pub fn new(MetricsOptions {}: MetricsOptions, host: &str) -> Self {
        let seconds = || Histogram::new([0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0]);
        let mut metrics = Self {
            registry: Registry::default(),
            reconciles: Family::new_with_constructor(seconds),
            syncs: Family::default(),
            orphans: Family::default(),
            redis_requests: Family::default(),
            queue_wait: seconds(),
            work: seconds(),
            evictions: Counter::default(),
            served: Gauge::default(),
            host: host.to_owned(),
        };
        let registry = &mut metrics.registry;
        registry.register(
            "argocd_app_reconcile",
            "Seconds that refreshes took",
            metrics.reconciles.clone(),
        );
        registry.register("argocd_app_sync", "Finished syncs", metrics.syncs.clone());
        registry.register(
            "argocd_app_orphaned_resources_count",
            "Orphans",
            metrics.orphans.clone(),
        );
        registry.register(
            "argocd_redis_request",
            "Writes to Redis",
            metrics.redis_requests.clone(),
        );
        registry.register(
            "workqueue_queue_duration_seconds",
            "Waits for a visit",
            metrics.queue_wait.clone(),
        );
        registry.register(
            "workqueue_work_duration_seconds",
            "Lengths of visits",
            metrics.work.clone(),
        );
        registry.register(
            "tiphys_evictions",
            "Replicas that this one evicted",
            metrics.evictions.clone(),
        );
        registry.register(
            "tiphys_applications",
            "Applications served",
            metrics.served.clone(),
        );
        metrics
    }

    pub fn reconciled(&self, app: &Application, server: &str, elapsed: Duration) {
        let labels = vec![
            ("namespace", app.metadata.namespace.clone()),
            ("dest_server", server.into()),
        ];
        self.reconciles
            .get_or_create(&labels)
            .observe(elapsed.as_secs_f64());
    }

    pub fn synced(&self, app: &Application, server: &str, state: &OperationState) {
        let mut labels = labels_of(app);
        labels.extend([
            ("dest_server", server.into()),
            ("phase", state.phase.to_string()),
        ]);
        self.syncs.get_or_create(&labels).inc();
    }

    pub fn orphans_found(&self, app: &Application, count: usize) {
        self.orphans
            .get_or_create(&labels_of(app))
            .set(count as i64);
    }

    pub fn visited(&self, waited: Duration, worked: Duration) {
        self.queue_wait.observe(waited.as_secs_f64());
        self.work.observe(worked.as_secs_f64());
    }

    pub fn redis_observer(&self) -> RedisObserver {
        let (requests, host) = (self.redis_requests.clone(), self.host.clone());
        Arc::new(move |_, failed| {
            requests
                .get_or_create(&vec![
                    ("hostname", host.clone()),
                    ("failed", failed.to_string()),
                ])
                .inc();
        })
    }
}

fn labels_of(app: &Application) -> Labels {
    let metadata = &app.metadata;
    vec![
        ("namespace", metadata.namespace.clone()),
        ("name", metadata.name.clone()),
        ("project", app.spec.project_name().into()),
    ]
}

pub(crate) async fn count_notices(context: Arc<Context>) {
    let mut notices = context.fleet.notices();
    loop {
        match notices.recv().await {
            Ok(Notice::Evicted(_)) => drop(context.metrics.evictions.inc()),
            Ok(_) | Err(RecvError::Lagged(_)) => {}
            Err(RecvError::Closed) => return,
        }
    }
}

pub(crate) fn render(context: &Context) -> String {
    context
        .metrics
        .served
        .set(context.scheduler.served().len() as i64);
    let mut text = String::new();
    let _ = prometheus_client::encoding::text::encode(&mut text, &context.metrics.registry);
    text
}
