//! Counts what happens, as it happens.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tiphys_argocd::{Application, OperationState};
use tiphys_client::{Observer, Verb};
use tiphys_object::Redacted;
use tiphys_ownership::Notice;
use tiphys_reconcile::app::AppKey;
use tiphys_reconcile::assign::Assignments;
use tiphys_reconcile::diagnose::{Cause, Report};
use tiphys_reconcile::schedule::Finished;
use tiphys_services::RedisObserver;

use super::applications::{Applications, Effort};
use super::options::MetricsOptions;
use super::scrape::ExportedLabels;

/// Refreshes and syncs share one queue, which goes by the name of stock's queue of refreshes.
pub(super) const QUEUE: [(&str, &str); 2] = [
    ("controller", "app_reconciliation_queue"),
    ("name", "app_reconciliation_queue"),
];
const RECONCILE_BUCKETS: [f64; 7] = [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0];
const REDIS_BUCKETS: [f64; 6] = [0.01, 0.05, 0.1, 0.25, 0.5, 1.0];
const REQUEST_BUCKETS: [f64; 9] = [0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0];
/// Made by repeated multiplication, as stock's are, because the rounding errors show in the labels.
fn queue_buckets() -> impl Iterator<Item = f64> {
    std::iter::successors(Some(1e-8), |bound| Some(bound * 10.0)).take(12)
}

type Labelled<M> = Family<Vec<(&'static str, String)>, M>;

pub struct Metrics {
    pub(super) host: String,
    pub(super) cluster_labels: ExportedLabels,
    pub(crate) reset_period: Option<Duration>,
    pub(super) applications: Mutex<Applications>,
    pub(super) registry: Registry,
    /// All of it, of which the Lease may have only a part.
    pub(crate) report: ArcSwap<Report>,
    request_seconds: Labelled<Histogram>,
    reconciles: Labelled<Histogram>,
    hydrations: Labelled<Counter>,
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
            report: ArcSwap::default(),
            request_seconds: Family::new_with_constructor(|| Histogram::new(REQUEST_BUCKETS)),
            reconciles: Family::new_with_constructor(|| Histogram::new(RECONCILE_BUCKETS)),
            hydrations: Family::default(),
            redis_requests: Family::default(),
            redis_seconds: Family::new_with_constructor(|| Histogram::new(REDIS_BUCKETS)),
            queue_wait: Histogram::new(queue_buckets()),
            queue_work: Histogram::new(queue_buckets()),
            takeovers: Family::default(),
            incidents: Family::default(),
        };
        let all = &mut this.registry;
        all.register(
            "tiphys_request_duration_seconds",
            "Requests to the hub and to clusters, and renders",
            this.request_seconds.clone(),
        );
        all.register(
            "argocd_app_reconcile",
            "Seconds that refreshes took",
            this.reconciles.clone(),
        );
        all.register(
            "tiphys_hydrations",
            "Runs of the hydrator, by their result",
            this.hydrations.clone(),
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
            "Waits for a reconciliation",
            this.queue_wait.clone(),
        );
        queue.register(
            "workqueue_work_duration_seconds",
            "Lengths of reconciliations",
            this.queue_work.clone(),
        );
        this
    }

    pub(crate) fn refreshed(&self, app: &Application, server: &str, elapsed: Duration) {
        let server = Redacted(server).to_string();
        let labels = vec![
            ("namespace", app.metadata.namespace.clone()),
            ("dest_server", server),
        ];
        self.reconciles
            .get_or_create(&labels)
            .observe(elapsed.as_secs_f64());
    }

    pub(crate) fn synced(&self, app: &Application, server: &str, state: &OperationState) {
        self.applications
            .lock()
            .synced(app, &Redacted(server).to_string(), state);
    }

    pub(crate) fn orphans_found(&self, app: &Application, count: usize) {
        self.applications.lock().orphans_found(app, count);
    }

    pub(crate) fn worked(&self, waited: Duration, worked: Duration) {
        self.queue_wait.observe(waited.as_secs_f64());
        self.queue_work.observe(worked.as_secs_f64());
    }

    pub(crate) fn request_observer(self: &Arc<Self>, app: &Application) -> Observer {
        let (this, key) = (self.clone(), AppKey::of(&app.metadata));
        Arc::new(move |request| {
            this.timed("cluster", request.elapsed);
            this.applications.lock().requested(key.clone(), request);
        })
    }

    pub(crate) fn timed(&self, peer: &str, elapsed: Duration) {
        self.request_seconds
            .get_or_create(&vec![("peer", peer.to_owned())])
            .observe(elapsed.as_secs_f64());
    }

    pub(crate) fn timer(self: &Arc<Self>, peer: &'static str) -> Observer {
        let this = self.clone();
        Arc::new(move |request| {
            if request.verb != Verb::Watch {
                this.timed(peer, request.elapsed);
            }
        })
    }

    pub(crate) fn reconciled(&self, key: &AppKey, finished: &Finished, took: Duration) {
        let mut applications = self.applications.lock();
        let effort = applications.effort(key);
        effort.time_spent += finished.time_spent;
        effort.turns += 1;
        effort.bytes = finished.footprint.live_bytes + finished.footprint.memo_bytes;
        effort.last_took = took;
    }

    pub(crate) fn noted(&self, key: &AppKey, cause: Cause, notes: Vec<String>) {
        self.applications.lock().effort(key).notes = (!notes.is_empty()).then_some((cause, notes));
    }

    pub(crate) fn efforts(&self) -> Vec<(AppKey, Effort)> {
        self.applications.lock().efforts()
    }

    pub(crate) fn hydrated(&self, has_succeeded: bool) {
        let phase = if has_succeeded { "Hydrated" } else { "Failed" };
        self.hydrations
            .get_or_create(&vec![("phase", phase.to_owned())])
            .inc();
    }

    pub(crate) fn redis_observer(self: &Arc<Self>) -> RedisObserver {
        let this = self.clone();
        Arc::new(move |command, elapsed, failed| {
            let initiator = "argocd-application-controller".to_owned();
            let mut labels = vec![("hostname", this.host.clone()), ("initiator", initiator)];
            this.redis_seconds
                .get_or_create(&labels)
                .observe(elapsed.as_secs_f64());
            labels.push(("command", command.to_owned()));
            labels.push(("failed", failed.to_string()));
            this.redis_requests.get_or_create(&labels).inc();
        })
    }

    pub(crate) fn noticed(&self, notice: &Notice) {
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

    /// Drops the series of the Applications that have left.
    pub(crate) fn keep_only(&self, assignments: &Assignments) {
        self.applications.lock().keep_only(assignments);
    }

    pub(crate) fn reset(&self) {
        self.applications.lock().reset_counters();
        self.reconciles.clear();
        self.redis_requests.clear();
        self.redis_seconds.clear();
    }
}
