//! What the cache says of itself: how far its lists are, and what it cannot see.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use tiphys_client::Catalog;
use tiphys_object::{GroupKind, ObjectKey, Str};

use super::state::Cache;
use super::watch::{Outage, Progress, RECONNECT_WAIT, Unlisted};

/// A render is told only of kinds that can be watched, and these groups have none.
const METRICS_GROUPS: [&str; 3] = [
    "metrics.k8s.io",
    "custom.metrics.k8s.io",
    "external.metrics.k8s.io",
];

/// The state of a cache, for Redis, metrics and placement.
#[derive(Clone, Debug, Default)]
pub struct Info {
    /// `None` until the cluster has answered once.
    pub catalog: Option<Arc<Catalog>>,
    pub outage: Option<Outage>,
    /// When everything was last listed.
    pub synced_at: Option<jiff::Timestamp>,
    pub objects: usize,
    /// The kinds watched.
    pub kinds: usize,
    /// An estimate of the cache's memory.
    pub bytes: usize,
    /// Watch events since the start, of the kinds that are still watched.
    pub events: u64,
    pub events_by_kind: Vec<(GroupKind, u64)>,
    pub unlisted: Vec<Unlisted>,
    /// Up to ten objects that change once a second or more, with their changes a second.
    pub busiest: Vec<(ObjectKey, f64)>,
}

impl Cache {
    pub fn info(&mut self, now: Instant) -> Info {
        let mut events = BTreeMap::<GroupKind, u64>::new();
        for (key, watch) in self.watches.iter().filter(|(_, it)| !it.is_skipped()) {
            *events.entry(key.kind.clone()).or_default() += watch.events;
        }
        let (started, wall) = self.started;
        Info {
            catalog: self.catalog.clone(),
            outage: self.outage.clone(),
            synced_at: (self.synced_at).and_then(|at| wall.checked_add(at - started).ok()),
            objects: self.store.objects(),
            kinds: events.len(),
            bytes: self.store.bytes(),
            events: events.values().sum(),
            events_by_kind: events.into_iter().filter(|(_, count)| *count > 0).collect(),
            unlisted: self.unlisted(now.checked_sub(RECONNECT_WAIT).unwrap_or(now)),
            busiest: self.activity.busiest(now),
        }
    }

    pub fn progress(&self) -> Progress {
        Progress {
            done: self.watches.values().filter(|it| !it.is_listing()).count(),
            total: self.watches.len(),
        }
    }

    /// The groups that have never answered, and the kinds that `catalog` lacks but that have objects.
    pub fn missing_apis(&self, catalog: &Catalog) -> Vec<String> {
        let groups = catalog.undiscovered().map(|(group, ..)| group.as_str());
        let groups = groups.filter(|it| self.includes_group(it) && !METRICS_GROUPS.contains(it));
        let kinds = self.lingering(catalog).map(|(key, _)| key.kind.to_string());
        let mut missing: Vec<_> = groups.map(str::to_owned).chain(kinds).collect();
        missing.sort();
        missing.dedup();
        missing
    }

    /// What was not current at `as_of`, and is not yet.
    pub(super) fn unlisted(&self, as_of: Instant) -> Vec<Unlisted> {
        let Some(catalog) = &self.catalog else {
            return Vec::new();
        };
        let progress = self.progress();
        let kinds = self.watches.iter().filter_map(|(key, watch)| {
            let (since, cause) = watch.gap(as_of)?;
            let is_group_down = cause.is_some() && catalog.is_failing(&watch.resource.gvk);
            Some(Unlisted {
                group: key.kind.group.clone(),
                kind: match is_group_down {
                    true => Str::default(),
                    false => key.kind.kind.clone(),
                },
                namespace: key.namespace.clone(),
                since,
                cause: cause.cloned().map(Box::new),
                progress,
            })
        });
        let groups = (catalog.undiscovered()).filter(|(group, ..)| self.includes_group(group));
        let groups = groups.map(|(group, since, cause)| Unlisted {
            group: group.clone(),
            kind: Str::default(),
            namespace: Str::default(),
            since,
            cause: Some(cause.clone().into()),
            progress,
        });
        kinds.chain(groups).collect()
    }

    fn includes_group(&self, group: &str) -> bool {
        let filter = &self.reader.rules.settings.filter;
        !filter.excludes_group(group, &self.secret.server)
    }
}
