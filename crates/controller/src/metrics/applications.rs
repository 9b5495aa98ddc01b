//! Stock's series about each Application. They leave this replica when the Application does.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tiphys_argocd::{Application, HealthStatus, OperationState, SyncStatus, normalize_url};
use tiphys_client::RequestReport;
use tiphys_object::Redacted;
use tiphys_reconcile::app::{AppKey, Automation, Summary};
use tiphys_reconcile::assign::Assignments;
use tiphys_reconcile::diagnose::Cause;

use super::options::MetricsOptions;
use super::scrape::Metric::{self, Counter, Gauge};
use super::scrape::{ExportedLabels, Labels, Scrape, labels, with};

const INFO: Metric = Gauge("argocd_app_info", "An Application that this replica owns");
const LABELS: Metric = Gauge("argocd_app_labels", "The chosen labels of an Application");
const CONDITION: Metric = Gauge(
    "argocd_app_condition",
    "An Application's conditions of one type",
);
const HELD: Metric = Gauge(
    "tiphys_app_deletions_held",
    "An Application whose prunes or cascade wait",
);
const ORPHANS: Metric = Gauge(
    "argocd_app_orphaned_resources_count",
    "Objects in its namespace that nothing manages",
);
const SYNCS: Metric = Counter("argocd_app_sync", "Finished syncs");
const SYNC_SECONDS: Metric = Counter("argocd_app_sync_duration_seconds", "Time spent in them");
const HEALS: Metric = Counter(
    "tiphys_app_self_heals",
    "Syncs that undid a change in the cluster",
);
const REQUESTS: Metric = Counter(
    "argocd_app_k8s_request",
    "Requests made to sync or delete an Application",
);

pub(super) struct Applications {
    labels: ExportedLabels,
    conditions: Vec<String>,
    by_key: HashMap<AppKey, Entry>,
}

#[derive(Default)]
struct Entry {
    orphans: Option<usize>,
    effort: Effort,
    /// By the labels that follow the Application's own.
    counters: BTreeMap<(Metric, Labels), f64>,
}

/// What one Application has cost this replica, and what the replica can add to its diagnosis.
#[derive(Clone, Default)]
pub(crate) struct Effort {
    pub time_spent: Duration,
    pub turns: u64,
    pub syncs: u64,
    pub bytes: u64,
    pub last_took: Duration,
    pub notes: Option<(Cause, Vec<String>)>,
}

impl Applications {
    pub fn effort(&mut self, key: &AppKey) -> &mut Effort {
        &mut self.by_key.entry(key.clone()).or_default().effort
    }

    pub fn efforts(&self) -> Vec<(AppKey, Effort)> {
        self.by_key
            .iter()
            .map(|(key, entry)| (key.clone(), entry.effort.clone()))
            .collect()
    }

    pub fn new(options: &MetricsOptions) -> Self {
        Self {
            labels: ExportedLabels::new(&options.application_labels),
            conditions: options.application_conditions.clone(),
            by_key: HashMap::new(),
        }
    }

    fn count(&mut self, key: AppKey, metric: Metric, labels: Labels, amount: f64) {
        let counters = &mut self.by_key.entry(key).or_default().counters;
        *counters.entry((metric, labels)).or_default() += amount;
    }

    pub fn synced(&mut self, app: &Application, server: &str, state: &OperationState) {
        let (key, on) = (AppKey::of(&app.metadata), labels([("dest_server", server)]));
        let dry_run = word(
            state
                .operation
                .sync
                .as_ref()
                .is_some_and(|sync| sync.dry_run),
        );
        let outcome = with(&on, [("phase", state.phase.as_str()), ("dry_run", dry_run)]);
        let took = state
            .finished_at
            .map_or(Duration::ZERO, |end| end.since(state.started_at));
        self.count(key.clone(), SYNCS, outcome, 1.0);
        self.effort(&key).syncs += 1;
        if state
            .operation
            .sync
            .as_ref()
            .is_some_and(|sync| sync.auto_heal_attempts_count > 0)
        {
            self.count(key.clone(), HEALS, Vec::new(), 1.0);
        }
        self.count(key, SYNC_SECONDS, on, took.as_secs_f64());
    }

    pub fn requested(&mut self, key: AppKey, request: &RequestReport<'_>) {
        let labels = labels([
            ("server", request.server),
            ("response_code", &request.code.unwrap_or(0).to_string()),
            ("verb", request.verb.as_str()),
            ("resource_kind", request.resource),
            ("resource_namespace", request.namespace),
            ("dry_run", word(request.dry_run)),
        ]);
        self.count(key, REQUESTS, labels, 1.0);
    }

    pub fn orphans_found(&mut self, app: &Application, count: usize) {
        self.by_key
            .entry(AppKey::of(&app.metadata))
            .or_default()
            .orphans = Some(count);
    }

    pub fn keep_only(&mut self, assignments: &Assignments) {
        self.by_key
            .retain(|key, _| assignments.applications.contains_key(key));
    }

    pub fn reset_counters(&mut self) {
        self.by_key
            .values_mut()
            .for_each(|entry| entry.counters.clear());
    }

    /// `server` is empty if the destination does not resolve.
    pub fn export(&self, scrape: &mut Scrape, app: &Summary, server: &str) {
        let AppKey { namespace, name } = &app.key;
        let own = labels([
            ("namespace", namespace),
            ("name", name),
            ("project", &app.project),
        ]);
        let operation = match app.operation {
            _ if app.is_deleting => "delete",
            Some(_) => "sync",
            None => "",
        };
        let repository = normalize_url(&Redacted(&app.repository).to_string());
        let info = [
            (
                "autosync_enabled",
                word(app.automation != Automation::Manual),
            ),
            ("repo", &repository),
            ("dest_server", server),
            ("dest_namespace", &app.destination_namespace),
            (
                "sync_status",
                app.sync.unwrap_or(SyncStatus::Unknown).as_str(),
            ),
            (
                "health_status",
                app.health.unwrap_or(HealthStatus::Unknown).as_str(),
            ),
            ("operation", operation),
        ];
        scrape.set(INFO, with(&own, info), true);
        if let Some(labels) = self.labels.of(|key| app.label(key)) {
            scrape.set(LABELS, [&own[..], &labels].concat(), true);
        }
        for condition in app
            .conditions
            .iter()
            .map(|condition| &condition.kind)
            .filter(|kind| self.conditions.iter().any(|it| it == *kind))
        {
            scrape.add(CONDITION, with(&own, [("condition", condition)]), true);
        }
        if let Some(hold) = app.hold {
            scrape.set(HELD, with(&own, [("reason", hold.as_str())]), true);
        }
        let Some(entry) = self.by_key.get(&app.key) else {
            return;
        };
        for ((metric, labels), value) in &entry.counters {
            scrape.set(*metric, [&own[..], labels].concat(), *value);
        }
        if let Some(count) = entry.orphans {
            scrape.set(ORPHANS, own, count);
        }
    }
}

fn word(value: bool) -> &'static str {
    if value { "true" } else { "false" }
}
