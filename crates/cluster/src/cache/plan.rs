//! Decides which watches exist, from the Secret, the settings and discovery.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tiphys_argocd::ClusterSecret;
use tiphys_client::{Catalog, Error, Resource};
use tiphys_object::Str;

use super::change::Change;
use super::entry::{CacheRules, Depth, FEW_BODIES, Keep, Reader};
use super::state::{Cache, Effect};
use super::watch::{Outage, Watch, WatchId, WatchKey, WatchState};

impl Cache {
    /// Follows an edit of the Secret that leaves its `server` as it is.
    pub fn set_secret(&mut self, secret: &ClusterSecret, now: Instant) {
        let before = std::mem::replace(&mut self.secret, secret.clone());
        if secret.config != before.config {
            let waiting = self.watches.iter().filter(|(_, watch)| {
                matches!(watch.state, WatchState::Failed { .. } | WatchState::Skipped)
            });
            let retries = waiting.map(|(key, _)| Effect::Retry(key.clone()));
            self.effects.extend(retries.chain([Effect::Reconnect]));
        }
        if (&secret.namespaces, secret.cluster_resources)
            != (&before.namespaces, before.cluster_resources)
        {
            self.plan_watches(now);
            self.effects.push(Effect::Tell(Change::Availability));
        }
        // Another authority may mean another cluster at the same address.
        if secret.config.tls.ca_data != before.config.tls.ca_data
            || secret.refresh_requested_at() > before.refresh_requested_at()
        {
            self.relist_all(now);
        }
    }

    /// Only the kinds that the edit affects are listed again.
    pub fn set_rules(&mut self, rules: Arc<CacheRules>, now: Instant) {
        let before = self.reader.rules.clone();
        self.reader = Arc::new(Reader {
            rules: rules.clone(),
            ..Reader::clone(&self.reader)
        });
        let outdated = rules.outdates(&before);
        let rbac_changed = rules.settings.respect_rbac != before.settings.respect_rbac;
        self.relist(now, |key, watch| {
            outdated(&key.kind) || (rbac_changed && !watch.is_current())
        });
        self.plan_watches(now);
    }

    /// Frees the bodies that are no longer needed, and lists those that now are.
    pub fn set_keep(&mut self, keep: Keep, now: Instant) {
        let reader = Arc::new(Reader {
            keep,
            ..Reader::clone(&self.reader)
        });
        self.reader = reader.clone();
        let (mut freed, mut missing) = (Vec::new(), HashMap::<WatchKey, usize>::new());
        for entry in self.store.tracked() {
            if reader.misses_body(entry) {
                if let Some((key, _)) = self.watch_over(&entry.node.key()) {
                    *missing.entry(key.clone()).or_default() += 1;
                }
            } else if entry.has_body() && !reader.is_ours(entry) {
                freed.push(entry.without_body());
            }
        }
        for entry in freed {
            self.store.insert(Arc::new(entry));
        }
        self.relist(now, |key, watch| {
            watch.is_listed() && missing.get(key).is_some_and(|count| *count > FEW_BODIES)
        });
    }

    /// Takes the answer to a discovery that was sent at `asked_at`.
    pub fn handle_discovery(
        &mut self,
        answer: Result<Arc<Catalog>, Error>,
        asked_at: Instant,
        now: Instant,
    ) {
        let availability = Effect::Tell(Change::Availability);
        match answer {
            Ok(catalog) => {
                let groups_changed = match self.catalog.replace(catalog.clone()) {
                    Some(previous) => !previous.undiscovered().eq(catalog.undiscovered()),
                    None => {
                        self.relisted_at = now;
                        false
                    }
                };
                if self.outage.take().is_some() || groups_changed {
                    self.effects.push(availability);
                }
                self.discovered_at = Some(asked_at);
                self.plan_watches(now);
            }
            Err(cause) => match &mut self.outage {
                Some(outage) => outage.cause = cause,
                None if cause.is_cluster_wide() || self.catalog.is_none() => {
                    let since = asked_at;
                    self.outage = Some(Outage { since, cause });
                    self.effects.extend([availability, Effect::Discover]);
                }
                // The watches go on, and the last catalog stands.
                None => self.discovered_at = Some(asked_at),
            },
        }
    }

    pub fn relist_if_older_than(&mut self, age: Duration, now: Instant) {
        if now > self.relisted_at + age {
            self.relist_all(now);
        }
    }

    pub(super) fn relist_all(&mut self, now: Instant) {
        (self.relisted_at, self.is_relisting) = (now, true);
        self.mismatches.clear();
        self.relist(now, |_, _| true);
        (self.effects).extend([Effect::ForgetSchemas(None), Effect::Discover]);
    }

    /// Lists some watches again. Their entries stay until the new list is whole.
    fn relist(&mut self, now: Instant, is_chosen: impl Fn(&WatchKey, &Watch) -> bool) {
        let chosen: BTreeMap<_, _> = (self.watches.iter())
            .filter(|(key, watch)| is_chosen(key, watch))
            .map(|(key, watch)| (key.clone(), watch.resource.clone()))
            .collect();
        for (key, resource) in chosen {
            self.start_watch(key, resource, now);
        }
    }

    /// Starts and ends watches to match the catalog, the Secret and the filter. Others are untouched.
    fn plan_watches(&mut self, now: Instant) {
        let Some(catalog) = self.catalog.clone().filter(|_| !self.is_stopped) else {
            return;
        };
        // A server that has just started omits kinds that it does serve, so a kind that still has
        // objects stays until its own watch says that it is gone.
        let lingering: Vec<_> = (self.lingering(&catalog))
            .map(|(_, watch)| watch.resource.clone())
            .collect();
        let mut wanted = BTreeMap::new();
        for resource in catalog.watchable().chain(&lingering) {
            for namespace in self.namespaces_of(resource) {
                let kind = resource.gvk.group_kind();
                wanted.insert(WatchKey { namespace, kind }, resource);
            }
        }

        let ended = self.watches.extract_if(|key, _| !wanted.contains_key(key));
        for (key, watch) in ended.collect::<Vec<_>>() {
            self.queue.remove(&key);
            self.replace(&key, Vec::new());
            self.owes_availability |= watch.is_awaited;
            self.effects.push(Effect::StopWatch(key));
        }
        for (key, resource) in wanted {
            if (self.watches.get(&key)).is_none_or(|watch| watch.resource != *resource) {
                self.start_watch(key, resource.clone(), now);
            }
        }
        self.end_lists(now);
    }

    /// Where a kind is to be watched. An empty name stands for the whole cluster.
    fn namespaces_of(&self, resource: &Resource) -> Vec<Str> {
        let (secret, gvk) = (&self.secret, &resource.gvk);
        let filter = &self.reader.rules.settings.filter;
        match (secret.namespaces.is_empty(), resource.namespaced) {
            _ if filter.excludes(&gvk.group, &gvk.kind, &secret.server) => Vec::new(),
            (false, true) => {
                let named = secret.namespaces.iter().filter(|name| !name.is_empty());
                named.map(Str::from).collect()
            }
            (false, false) if !secret.cluster_resources => Vec::new(),
            _ => vec![Str::default()],
        }
    }

    pub(super) fn start_watch(&mut self, key: WatchKey, resource: Resource, now: Instant) {
        let before = self.watches.remove(&key);
        let before = before.as_ref();
        let depth = self.depth_for(&key, before);
        self.next_serial += 1;
        let watch = Watch {
            serial: self.next_serial,
            resource: resource.clone(),
            depth,
            state: match before.map(|watch| &watch.state) {
                Some(failed @ WatchState::Failed { .. }) => failed.clone(),
                _ => WatchState::Listing { since: now },
            },
            is_needed: before.is_some_and(|watch| watch.is_needed),
            is_awaited: before.is_some_and(|watch| watch.is_awaited),
            events: before.map_or(0, |watch| watch.events),
            seen: 0,
            unseen: Vec::new(),
            opened_at: None,
            resumed_from: None,
        };
        self.watches.insert(key.clone(), watch);
        self.queue.remove(&key);
        self.enqueue(&key);
        self.list_moved_at = now;
        let serial = self.next_serial;
        self.effects.push(Effect::StartWatch {
            id: WatchId { key, serial },
            resource,
            depth,
        });
    }

    fn depth_for(&self, key: &WatchKey, before: Option<&Watch>) -> Depth {
        let mut entries = self.store.entries(&key.kind, &key.namespace);
        if self.reader.rules.needs_content(&key.kind) {
            Depth::Content
        } else if before.is_some_and(|watch| watch.depth == Depth::AsNeeded)
            || entries.any(|entry| self.reader.misses_body(entry))
        {
            Depth::AsNeeded
        } else {
            Depth::Metadata
        }
    }
}
