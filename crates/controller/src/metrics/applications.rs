//! Stock's series about each Application. They leave this replica when the Application does.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use tiphys_argocd::{Application, HealthStatus, OperationState, SyncStatus, normalize_url};
use tiphys_client::RequestReport;
use tiphys_object::{Redacted, Str};

use super::MetricsOptions;
use super::scrape::Metric::{self, Counter, Gauge};
use super::scrape::{ExportedLabels, Labels, Scrape, labels, with};
use crate::hub::{AppKey, StoredApp};

const INFO: Metric = Gauge("argocd_app_info", "An Application that this replica owns");
const LABELS: Metric = Gauge("argocd_app_labels", "The chosen labels of an Application");
const CONDITION: Metric = Gauge(
    "argocd_app_condition",
    "An Application's conditions of one type",
);
const ORPHANS: Metric = Gauge(
    "argocd_app_orphaned_resources_count",
    "Objects in its namespace that nothing manages",
);
const SYNCS: Metric = Counter("argocd_app_sync", "Finished syncs");
const SYNC_SECONDS: Metric = Counter("argocd_app_sync_duration_seconds", "Time spent in them");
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
    /// Kept so that a scrape parses only the Applications that have changed.
    facts: Option<Facts>,
    orphans: Option<usize>,
    /// By the labels that follow the Application's own.
    counters: BTreeMap<(Metric, Labels), f64>,
}

struct Facts {
    resource_version: Str,
    autosync: bool,
    repo: Str,
    sync: SyncStatus,
    health: HealthStatus,
    operation: &'static str,
    labels: Option<Labels>,
    conditions: Vec<Str>,
}

impl Applications {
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

    pub fn keep_only(&mut self, served: &[AppKey]) {
        let served: HashSet<_> = served.iter().collect();
        self.by_key.retain(|key, _| served.contains(key));
    }

    pub fn reset_counters(&mut self) {
        self.by_key
            .values_mut()
            .for_each(|entry| entry.counters.clear());
    }

    /// `server` is empty if the destination does not resolve.
    pub fn export(&mut self, scrape: &mut Scrape, app: &StoredApp, server: &str) {
        let entry = self.by_key.entry(app.key.clone()).or_default();
        entry
            .facts
            .take_if(|facts| facts.resource_version != app.resource_version);
        let facts = entry
            .facts
            .get_or_insert_with(|| Facts::of(app, &self.labels, &self.conditions));

        let AppKey { namespace, name } = &app.key;
        let own = labels([
            ("namespace", namespace),
            ("name", name),
            ("project", &app.project),
        ]);
        let info = [
            ("autosync_enabled", word(facts.autosync)),
            ("repo", &facts.repo),
            ("dest_server", server),
            ("dest_namespace", &app.destination_namespace),
            ("sync_status", facts.sync.as_str()),
            ("health_status", facts.health.as_str()),
            ("operation", facts.operation),
        ];
        scrape.set(INFO, with(&own, info), true);
        if let Some(labels) = &facts.labels {
            scrape.set(LABELS, [&own[..], labels].concat(), true);
        }
        for condition in &facts.conditions {
            scrape.add(CONDITION, with(&own, [("condition", condition)]), true);
        }
        for ((metric, labels), value) in &entry.counters {
            scrape.set(*metric, [&own[..], labels].concat(), *value);
        }
        if let Some(count) = entry.orphans {
            scrape.set(ORPHANS, own, count);
        }
    }
}

impl Facts {
    fn of(stored: &StoredApp, labels: &ExportedLabels, conditions: &[String]) -> Self {
        let app = stored
            .parse()
            .unwrap_or_else(|malformed| *malformed.readable);
        let sources = app.spec.effective_sources();
        let repo = sources.first().map_or("", |source| &source.repo_url);
        let kinds = app
            .status
            .conditions
            .iter()
            .map(|condition| condition.kind.clone());
        Self {
            resource_version: stored.resource_version.clone(),
            autosync: app.spec.automated().is_some(),
            repo: normalize_url(&Redacted(repo).to_string()).into(),
            sync: app.status.sync.status.unwrap_or(SyncStatus::Unknown),
            health: app.status.health.status.unwrap_or(HealthStatus::Unknown),
            operation: match &app.operation {
                _ if app.metadata.is_deleting() => "delete",
                Some(operation) if operation.sync.is_some() => "sync",
                _ => "",
            },
            labels: labels.of(&app.metadata.labels),
            conditions: kinds
                .filter(|kind| conditions.iter().any(|it| it == kind))
                .collect(),
        }
    }
}

fn word(value: bool) -> &'static str {
    if value { "true" } else { "false" }
}
