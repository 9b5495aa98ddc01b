//! Prometheus metrics: stock's, under their names, labels and buckets, and `tiphys_*`.
//!
//! This file counts what happens. The others describe what is, at each scrape.

mod applications;
mod clusters;
mod fleet;
mod process;
mod scrape;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::encoding::prometheus_text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tiphys_argocd::{Application, OperationState};
use tiphys_client::Observer;
use tiphys_object::Redacted;
use tiphys_ownership::Notice;
use tiphys_services::RedisObserver;
use tokio::sync::broadcast::error::RecvError;

use self::applications::Applications;
use self::scrape::Metric::{self, Gauge};
use self::scrape::{ExportedLabels, Scrape, labels, with};
use crate::Context;
use crate::demand::resolve;
use crate::hub::AppKey;

/// Refreshes and syncs share one queue, which goes by the name of stock's queue of refreshes.
const QUEUE: [(&str, &str); 2] = [
    ("controller", "app_reconciliation_queue"),
    ("name", "app_reconciliation_queue"),
];
const DEPTH: Metric = Gauge("workqueue_depth", "Applications waiting for a visit");
const ADDS: Metric = Metric::Counter("workqueue_adds", "Visits asked for");
const UNFINISHED: Metric = Gauge(
    "workqueue_unfinished_work_seconds",
    "Time in visits under way",
);
const LONGEST: Metric = Gauge(
    "workqueue_longest_running_processor_seconds",
    "Time in the oldest visit under way",
);
const NO_PROGRESS: Metric = Gauge(
    "tiphys_no_progress_seconds",
    "How long work has been due while none was completed",
);

const RECONCILE_BUCKETS: [f64; 7] = [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0];
const REDIS_BUCKETS: [f64; 6] = [0.01, 0.05, 0.1, 0.25, 0.5, 1.0];
/// Made by repeated multiplication, as stock's are, because the rounding errors show in the labels.
fn queue_buckets() -> impl Iterator<Item = f64> {
    std::iter::successors(Some(1e-8), |bound| Some(bound * 10.0)).take(12)
}

/// How often the series of departed Applications are dropped when nothing scrapes.
const TIDY_PERIOD: Duration = Duration::from_secs(10);

type Labelled<M> = Family<Vec<(&'static str, String)>, M>;

#[derive(Clone, Debug, Default)]
pub struct MetricsOptions {
    pub application_labels: Vec<String>,
    pub application_conditions: Vec<String>,
    pub cluster_labels: Vec<String>,
    /// How often the counters of Applications, refreshes and Redis start again from zero.
    pub reset_period: Option<Duration>,
}

pub(crate) struct Metrics {
    host: String,
    cluster_labels: ExportedLabels,
    reset_period: Option<Duration>,
    applications: Mutex<Applications>,
    registry: Registry,
    reconciles: Labelled<Histogram>,
    redis_requests: Labelled<Counter>,
    redis_seconds: Labelled<Histogram>,
    queue_wait: Histogram,
    queue_work: Histogram,
    takeovers: Labelled<Counter>,
    incidents: Labelled<Counter>,
}

impl Metrics {
    pub fn new(options: MetricsOptions, host: &str) -> Self {
        let mut this = Self {
            host: host.to_owned(),
            cluster_labels: ExportedLabels::new(&options.cluster_labels),
            reset_period: options.reset_period,
            applications: Applications::new(&options).into(),
            registry: Registry::default(),
            reconciles: Family::new_with_constructor(|| Histogram::new(RECONCILE_BUCKETS)),
            redis_requests: Family::default(),
            redis_seconds: Family::new_with_constructor(|| Histogram::new(REDIS_BUCKETS)),
            queue_wait: Histogram::new(queue_buckets()),
            queue_work: Histogram::new(queue_buckets()),
            takeovers: Family::default(),
            incidents: Family::default(),
        };
        let all = &mut this.registry;
        all.register(
            "argocd_app_reconcile",
            "Seconds that refreshes took",
            this.reconciles.clone(),
        );
        all.register(
            "argocd_redis_request",
            "Requests to Redis",
            this.redis_requests.clone(),
        );
        all.register(
            "argocd_redis_request_duration",
            "Their seconds",
            this.redis_seconds.clone(),
        );
        all.register(
            "tiphys_takeovers",
            "Slices that this replica took",
            this.takeovers.clone(),
        );
        all.register(
            "tiphys_incidents",
            "Faults of ownership seen here",
            this.incidents.clone(),
        );
        let queue =
            all.sub_registry_with_labels(QUEUE.into_iter().map(|(k, v)| (k.into(), v.into())));
        queue.register(
            "workqueue_queue_duration_seconds",
            "Waits for a visit",
            this.queue_wait.clone(),
        );
        queue.register(
            "workqueue_work_duration_seconds",
            "Lengths of visits",
            this.queue_work.clone(),
        );
        this
    }

    pub fn reconciled(&self, app: &Application, server: &str, elapsed: Duration) {
        let server = Redacted(server).to_string();
        let labels = vec![
            ("namespace", app.metadata.namespace.clone()),
            ("dest_server", server),
        ];
        self.reconciles
            .get_or_create(&labels)
            .observe(elapsed.as_secs_f64());
    }

    pub fn synced(&self, app: &Application, server: &str, state: &OperationState) {
        self.applications
            .lock()
            .synced(app, &Redacted(server).to_string(), state);
    }

    pub fn orphans_found(&self, app: &Application, count: usize) {
        self.applications.lock().orphans_found(app, count);
    }

    pub fn visited(&self, waited: Duration, worked: Duration) {
        self.queue_wait.observe(waited.as_secs_f64());
        self.queue_work.observe(worked.as_secs_f64());
    }

    pub fn request_observer(self: &Arc<Self>, app: &Application) -> Observer {
        let (this, key) = (self.clone(), AppKey::of(&app.metadata));
        Arc::new(move |request| this.applications.lock().requested(key.clone(), request))
    }

    pub fn redis_observer(self: &Arc<Self>) -> RedisObserver {
        let this = self.clone();
        Arc::new(move |elapsed, failed| {
            let initiator = "argocd-application-controller".to_owned();
            let mut labels = vec![("hostname", this.host.clone()), ("initiator", initiator)];
            this.redis_seconds
                .get_or_create(&labels)
                .observe(elapsed.as_secs_f64());
            labels.push(("failed", failed.to_string()));
            this.redis_requests.get_or_create(&labels).inc();
        })
    }

    fn noticed(&self, notice: &Notice) {
        let incident = match notice {
            Notice::Took { moved, .. } => {
                self.takeovers
                    .get_or_create(&vec![("cause", moved.cause.code())])
                    .inc();
                return;
            }
            Notice::Evicted(_) => "evicted-another",
            Notice::Expelled => "was-evicted",
            Notice::Lapsed => "lease-lapsed",
            Notice::Stalled => "stalled",
            Notice::Revoked { .. } => "permits-revoked",
            Notice::Overruled { .. } => "overruled",
            _ => return,
        };
        self.incidents
            .get_or_create(&vec![("kind", incident.to_owned())])
            .inc();
    }

    fn reset(&self) {
        self.applications.lock().reset_counters();
        self.reconciles.clear();
        self.redis_requests.clear();
        self.redis_seconds.clear();
    }
}

pub(crate) async fn run(context: Arc<Context>) {
    let (metrics, mut notices) = (&context.metrics, context.fleet.notices());
    let (mut ticks, mut reset_at) = (tokio::time::interval(TIDY_PERIOD), Instant::now());
    loop {
        tokio::select! {
            notice = notices.recv() => match notice {
                Ok(notice) => metrics.noticed(&notice),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return,
            },
            _ = ticks.tick() => {
                let served = context.scheduler.served();
                metrics.applications.lock().keep_only(&served);
                if metrics.reset_period.is_some_and(|period| reset_at.elapsed() >= period) {
                    metrics.reset();
                    reset_at = Instant::now();
                }
            }
        }
    }
}

pub(crate) fn render(context: &Context) -> String {
    let (metrics, mut scrape) = (&context.metrics, Scrape::default());
    let definitions = context.world.definitions();
    // A replica that has lost its Lease may not know yet that another exports these now.
    let is_owner = context.fleet.holdings().borrow().lease_valid;
    if is_owner {
        for app in context
            .scheduler
            .served()
            .iter()
            .filter_map(|it| context.world.applications.get(it))
        {
            let server =
                resolve(&definitions.clusters, &app.destination).map_or("", |it| &it.server);
            metrics
                .applications
                .lock()
                .export(&mut scrape, &app, &Redacted(server).to_string());
        }
        clusters::export(&mut scrape, context, &metrics.cluster_labels);
    }
    fleet::export(&mut scrape, context, &metrics.host);
    process::export(&mut scrape);

    let queue = context.scheduler.stats();
    scrape.set(
        DEPTH,
        with(&labels(QUEUE), [("priority", "")]),
        queue.waiting,
    );
    scrape.set(ADDS, labels(QUEUE), queue.added);
    scrape.set(UNFINISHED, labels(QUEUE), queue.unfinished_work);
    scrape.set(LONGEST, labels(QUEUE), queue.longest_running);
    scrape.set(NO_PROGRESS, Vec::new(), queue.stalled_for);

    let (mut computed, mut text) = (Registry::default(), String::new());
    computed.register_collector(Box::new(scrape));
    // Writing to a String cannot fail.
    let _ = encode(&mut text, &metrics.registry).and(encode(&mut text, &computed));
    text
}
