//! Checks the cache against the server.
//!
//! A watch resumes from a `resourceVersion`, which another cluster accepts just as well if the URL
//! has come to reach a standby. It then brings that cluster's changes on top of this one's objects.
//! So a few objects are looked up after every reconnection, and an Application's own on a hard
//! refresh. One that differs is read from the server from then on. If its watch does not explain
//! the difference in time, everything is listed again.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use tiphys_client::Collection;
use tiphys_object::{ObjectKey, Str};
use tiphys_tree::{Node, Uid};

use super::state::{Cache, Effect};
use super::watch::Watch;

/// How many objects are looked up after a reconnection.
const SAMPLES: usize = 3;
/// How long a watch has to report that an object was deleted.
const DELETION_LAG: Duration = Duration::from_secs(2);
/// How long a watch may be behind the server. Listing everything would not help one that is busy.
const WATCH_LAG: Duration = Duration::from_secs(60);

/// How long a watch that has just reopened takes to bring what it missed.
const SETTLING: Duration = Duration::from_millis(500);

/// A UID and a `resourceVersion`.
type Version = (Uid, Str);

/// Objects of one kind and namespace, as the cache had them before the server was asked.
#[derive(Debug)]
pub(crate) struct Sample {
    /// The list that answers for them.
    pub collection: Collection,
    objects: Vec<(ObjectKey, Option<Version>)>,
    serial: u64,
    seen: u64,
}

/// The server's answer for a [`Sample`].
#[derive(Debug, Default)]
pub(crate) struct ServerList {
    pub resource_version: String,
    pub by_name: HashMap<Str, Version>,
}

impl Cache {
    /// The objects that best show whether the server is the same: from before a reconnection, and of
    /// those the tracked ones that changed last, which a restored backup would lack.
    pub fn sample_cluster(&self) -> Vec<Sample> {
        // A core kind has a sound history, so its objects serve where nothing is tracked.
        let core = self.watches.keys().filter(|key| key.kind.group.is_empty());
        let core = core.filter_map(|key| self.store.entries(&key.kind, &key.namespace).next());
        let mut best = HashMap::new();
        for node in self.store.tracked().chain(core).map(|entry| &entry.node) {
            let Some((key, watch)) = self.watch_over(&node.key()) else {
                continue;
            };
            let version: u64 = node.resource_version().parse().unwrap_or_default();
            if watch.is_current() && watch.resumed_from.is_none_or(|resumed| version <= resumed) {
                let rank = (
                    watch.resumed_from.is_some(),
                    node.instance().is_some(),
                    version,
                );
                let best = best.entry(key).or_insert((rank, node));
                if rank > best.0 {
                    *best = (rank, node);
                }
            }
        }
        let mut best: Vec<_> = best.into_values().collect();
        best.sort_by_key(|(rank, _)| Reverse(*rank));
        self.sample(best.iter().take(SAMPLES).map(|(_, node)| node.key()))
    }

    pub fn sample_application(&self, instance: &str, targets: &[(ObjectKey, Str)]) -> Vec<Sample> {
        self.sample(self.wanted(instance, targets).into_iter().map(|it| it.key))
    }

    /// Watches that are listing or have failed are left out, since nobody is answered from them.
    fn sample(&self, keys: impl Iterator<Item = ObjectKey>) -> Vec<Sample> {
        let mut samples = BTreeMap::new();
        for key in keys.filter(|_| self.outage.is_none()) {
            let Some((_, watch)) = self.watch_over(&key).filter(|(_, it)| it.is_listed()) else {
                continue;
            };
            // Callers that do not know a kind's scope ask for both keys.
            if watch.resource.namespaced == key.namespace.is_empty() {
                continue;
            }
            let place = (key.group_kind(), key.namespace.clone());
            let sample = samples.entry(place).or_insert_with(|| Sample {
                collection: watch.resource.within(&key.namespace).metadata_only(),
                objects: Vec::new(),
                serial: watch.serial,
                seen: watch.seen,
            });
            let version = self.version_of(&key);
            sample.objects.push((key, version));
        }
        let narrow = |mut sample: Sample| {
            if let [(key, _)] = &sample.objects[..]
                && !key.name.contains([',', '=', '\\'])
            {
                sample.collection =
                    (sample.collection).fields(format!("metadata.name={}", key.name));
            }
            sample
        };
        samples.into_values().map(narrow).collect()
    }

    pub fn handle_sample(&mut self, sample: &Sample, server: &ServerList, now: Instant) {
        let number = |version: &str| version.parse::<u64>().ok().filter(|number| *number > 0);
        let went_back = number(&server.resource_version).is_some_and(|it| it < sample.seen);
        for (key, cached) in &sample.objects {
            let is_unchanged = self.version_of(key) == *cached
                && (self.watch_over(key)).is_some_and(|(_, watch)| watch.serial == sample.serial);
            let actual = server.by_name.get(&key.name);
            let lag = match (cached, actual) {
                _ if !is_unchanged => continue,
                _ if went_back => Duration::ZERO,
                _ if cached.as_ref() == actual => continue,
                (Some((ours, _)), Some((theirs, _))) if ours != theirs => DELETION_LAG,
                // The watch has passed this version, so it can no longer bring it.
                (_, Some((_, it))) if number(it).is_some_and(|it| it <= sample.seen) => {
                    DELETION_LAG
                }
                (_, Some(_)) => WATCH_LAG,
                (_, None) => DELETION_LAG,
            };
            let deadline = self.mismatches.entry(key.clone()).or_insert(now + lag);
            *deadline = (now + lag).min(*deadline);
            self.effects.push(Effect::FollowMismatches);
        }
    }

    /// Every sample that was taken at `sampled_at` has been answered.
    pub fn handle_verified(&mut self, sampled_at: Instant) {
        if self.mismatches.is_empty() {
            for watch in self.watches.values_mut() {
                if watch.is_current() && watch.opened_at.is_some_and(|at| at <= sampled_at) {
                    watch.resumed_from = None;
                }
            }
        }
    }

    pub fn has_mismatches(&self) -> bool {
        !self.mismatches.is_empty()
    }

    /// Lists everything again if a watch has failed to explain a mismatch.
    pub fn expire_mismatches(&mut self, now: Instant) {
        let has_had_time = |watch: &Watch| watch.opened_at.is_none_or(|at| now >= at + SETTLING);
        let expired = self.mismatches.iter().find(|(key, deadline)| {
            now >= **deadline && self.current_watch(key).is_some_and(has_had_time)
        });
        if let Some((key, _)) = expired {
            self.effects.push(Effect::ReportMismatch(key.clone()));
            self.relist_all(now);
        }
    }

    fn current_watch(&self, key: &ObjectKey) -> Option<&Watch> {
        let watch = self.watch_over(key).map(|(_, watch)| watch);
        watch.filter(|watch| watch.is_current())
    }

    fn version_of(&self, key: &ObjectKey) -> Option<Version> {
        let version = |node: &Node| (node.uid().clone(), node.resource_version().into());
        self.store.entry(key).map(|entry| version(&entry.node))
    }
}
