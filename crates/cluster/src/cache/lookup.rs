//! Finds an Application's live objects, or says why it cannot.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tiphys_argocd::{ClusterSecret, TrackingMethod};
use tiphys_client::{Catalog, Error, ResolveError, Resource};
use tiphys_object::{Gvk, Object, ObjectKey, Str};
use tiphys_tree::{LiveObject, Node, may_be_claimed};

use super::entry::Depth;
use super::queue::Priority;
use super::state::{Answer, Cache, Effect, LIST_STALL};
use super::watch::{Outage, RECONNECT_WAIT, Unlisted, WatchState};

/// How long to wait for our own write to come back before asking the server instead.
const WRITE_LAG: Duration = Duration::from_millis(500);
/// How long one reader waits for lists that are moving.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// More lists than this take over ten seconds at the default rate limit. Applications then do not
/// wait for all of them.
const MANY_LISTS: usize = 500;

/// What an Application has in a cluster.
#[derive(Clone, Debug, Default)]
pub struct LiveObjects {
    /// The ownerless objects that it tracks, and whatever exists at its targets' keys. A target's
    /// counterpart is at the target's version.
    pub objects: BTreeMap<ObjectKey, LiveObject>,
    /// Where it may track more objects than these, although it is not known to.
    pub unlisted: Vec<Unlisted>,
}

/// Why an Application's live objects are not known.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LiveError {
    #[error(transparent)]
    Unavailable(#[from] Outage),
    /// It has a target, or was last seen with an object, of a kind that cannot be listed.
    #[error(transparent)]
    Unlisted(#[from] Unlisted),
    /// A target lies outside the cluster Secret's `namespaces`.
    #[error("{0}")]
    OutOfScope(String),
    #[error("failed to get managed objects: unexpected error getting managed object: {0}")]
    Request(#[from] Error),
}

impl LiveError {
    /// When the trouble began, for the errors whose end is told as `Change::Availability`.
    pub fn since(&self) -> Option<Instant> {
        match self {
            Self::Unavailable(Outage { since, .. }) | Self::Unlisted(Unlisted { since, .. }) => {
                Some(*since)
            }
            Self::OutOfScope(_) | Self::Request(_) => None,
        }
    }
}

/// One Application's question.
#[derive(Clone, Copy)]
pub(crate) struct Query<'a> {
    pub instance: &'a str,
    /// Each with the version it is written in. A hook with `generateName` has no name.
    pub targets: &'a [(ObjectKey, Str)],
    /// What its status lists. An object that awaits pruning has no target to show that its kind
    /// matters.
    pub last_seen: &'a [ObjectKey],
    pub asked_at: Instant,
}

/// What the cache could answer, and what the server has to.
#[derive(Debug, Default)]
pub(crate) struct View {
    pub found: LiveObjects,
    pub to_fetch: Vec<Fetch>,
}

#[derive(Debug)]
pub(crate) struct Fetch {
    pub key: ObjectKey,
    pub version: Str,
    /// If not, it counts only while it is still tracked.
    pub is_target: bool,
}

impl Cache {
    /// The catalog, once Applications may be compared: when the first lists have ended or stalled,
    /// or are so many that each Application had better wait for its own.
    pub fn ready(&mut self, now: Instant) -> Answer<Result<Arc<Catalog>, Outage>> {
        let catalog = match (&self.outage, &self.catalog) {
            (Some(outage), _) => return Answer::Now(Err(outage.clone())),
            (None, None) => return Answer::Later(None),
            (None, Some(catalog)) => catalog.clone(),
        };
        if self.synced_at.is_none() {
            let deadline = match self.queue.waiting() {
                0 => self.list_moved_at + LIST_STALL,
                1..=MANY_LISTS => self.relisted_at + LIST_STALL,
                _ => now,
            };
            if now < deadline {
                return Answer::Later(Some(deadline));
            }
            self.synced_at = Some(now);
        }
        Answer::Now(Ok(catalog))
    }

    /// Whether no list is left, or waiting for those that are has become pointless.
    pub fn settled(&self, now: Instant) -> Answer<()> {
        let stalls_at = self.list_moved_at + LIST_STALL;
        match (&self.outage, &self.catalog) {
            (None, None) => Answer::Later(None),
            (None, Some(_)) if now < stalls_at && self.is_listing() => {
                Answer::Later(Some(stalls_at))
            }
            _ => Answer::Now(()),
        }
    }

    /// One view of an Application's objects, as of `asked_at` or later. What it needs is listed
    /// first from now on.
    pub fn look(&mut self, query: Query<'_>, now: Instant) -> Answer<Result<View, LiveError>> {
        if let Some(outage) = &self.outage {
            return Answer::Now(Err(outage.clone().into()));
        }
        if let Err(error) = check_scope(&self.secret, query.targets) {
            return Answer::Now(Err(error));
        }
        let wanted = self.wanted(query.instance, query.targets);
        // Only its StatefulSet tells that a claim is not the Application's to delete.
        let stateful_sets: Vec<_> = (wanted.iter())
            .filter(|it| !it.is_target && it.key.is_kind("", "PersistentVolumeClaim"))
            .map(|it| ObjectKey::new("apps", "StatefulSet", &it.key.namespace, ""))
            .collect();
        let required = wanted.iter().map(|it| &it.key).chain(query.last_seen);
        let mut required: Vec<_> = required.chain(&stateful_sets).collect();
        // A hook that has no name yet is not held up by a failed watch, only by a first list.
        required.extend(query.targets.iter().map(|(key, _)| key).filter(|key| {
            key.name.is_empty() && self.watch_over(key).is_some_and(|it| it.1.is_listing())
        }));
        required.dedup_by_key(|key| (&key.group, &key.kind, &key.namespace));
        required.iter().for_each(|key| self.need(key, now));

        let deadlines = required.iter().filter_map(|key| self.wait_for(key, query));
        let deadline = deadlines.min().or_else(|| {
            let others = self.catching_up(query.asked_at);
            others.filter(|at| now < *at).min()
        });
        if deadline.is_some_and(|deadline| now < deadline) {
            return Answer::Later(deadline);
        }

        let unlisted = self.unlisted(query.asked_at);
        let mut gaps = Vec::new();
        for key in required {
            let watch = self.watch_over(key);
            if watch.is_none_or(|(_, watch)| watch.gap(query.asked_at).is_some()) {
                let watch = watch.map(|(key, _)| key.clone());
                if let Some(watch) = watch.and_then(|key| self.watches.get_mut(&key)) {
                    watch.is_awaited = true;
                }
                gaps.extend(unlisted.iter().find(|gap| gap.covers(key)));
            }
        }
        // A failure says more than a list that is under way.
        match gaps.into_iter().min_by_key(|gap| gap.cause.is_none()) {
            Some(gap) => Answer::Now(Err(gap.clone().into())),
            None => Answer::Now(Ok(self.view(wanted, unlisted, query.asked_at))),
        }
    }

    /// The ownerless objects that an Application tracks, and its targets that have a name.
    pub(super) fn wanted(&self, instance: &str, targets: &[(ObjectKey, Str)]) -> Vec<Fetch> {
        let roots = self.store.tracked_by(instance).map(|entry| &entry.node);
        let roots = roots.filter(|node| self.is_ownerless(node));
        let roots = roots.map(|node| (node.key(), (&node.gvk().version, false)));
        let targets = targets.iter().filter(|(key, _)| !key.name.is_empty());
        let targets = targets.map(|(key, version)| (key.clone(), (version, true)));
        let mut wanted: BTreeMap<_, _> = roots.collect();
        wanted.extend(targets);
        let fetch = |(key, (version, is_target)): (ObjectKey, (&Str, bool))| Fetch {
            key,
            version: version.clone(),
            is_target,
        };
        wanted.into_iter().map(fetch).collect()
    }

    /// Puts an object's watch first in the queue and the rest of its namespace next.
    fn need(&mut self, object: &ObjectKey, now: Instant) {
        let Some((key, watch)) = self.watch_over(object) else {
            return;
        };
        let (key, has_failed) = (
            key.clone(),
            matches!(watch.state, WatchState::Failed { .. }),
        );
        if let Some(watch) = self.watches.get_mut(&key)
            && !std::mem::replace(&mut watch.is_needed, true)
        {
            let is_waiting = self.queue.is_waiting(&key);
            if is_waiting && watch.is_listing() && watch.depth == Depth::Metadata {
                // A list of metadata would find the Application's objects, and have to be repeated.
                watch.depth = Depth::AsNeeded;
                let resource = watch.resource.clone();
                self.start_watch(key.clone(), resource, now);
            } else if is_waiting {
                self.enqueue(&key);
            }
            if self.used_namespaces.insert(key.namespace.clone()) {
                (self.queue).raise(Priority::UsedNamespace, |it| it.namespace == key.namespace);
            }
        }
        if has_failed {
            self.effects.push(Effect::Retry(key));
        }
    }

    /// Until when an object's watch is worth waiting for, if it is not current.
    fn wait_for(&self, key: &ObjectKey, query: Query<'_>) -> Option<Instant> {
        Some(match self.watch_over(key)?.1.gap(query.asked_at)? {
            (since, Some(_)) => since + RECONNECT_WAIT,
            (_, None) => (self.list_moved_at + LIST_STALL).min(query.asked_at + LONGEST_WAIT),
        })
    }

    /// Until when to wait for watches that are a moment behind: reconnecting, or yet to bring back a
    /// write of ours. Any may matter, since a hook that was just created is neither a target nor in
    /// the cache.
    fn catching_up(&self, asked_at: Instant) -> impl Iterator<Item = Instant> {
        self.watches.values().flat_map(move |watch| {
            let cut = match watch.state {
                WatchState::Reconnecting { since, .. } => Some((since, RECONNECT_WAIT)),
                _ => None,
            };
            let write = watch.unseen.first().map(|(at, _)| (*at, WRITE_LAG));
            let earlier = cut
                .into_iter()
                .chain(write)
                .filter(move |(at, _)| *at <= asked_at);
            earlier.map(|(at, wait)| at + wait)
        })
    }

    fn view(&self, wanted: Vec<Fetch>, unlisted: Vec<Unlisted>, asked_at: Instant) -> View {
        let mut view = View::default();
        for fetch in wanted {
            let is_trusted = !self.mismatches.contains_key(&fetch.key)
                && self.watch_over(&fetch.key).is_some_and(|(_, watch)| {
                    !watch.is_skipped() && watch.unseen.first().is_none_or(|(at, _)| *at > asked_at)
                });
            let entry = self.store.entry(&fetch.key).filter(|_| is_trusted);
            match entry.map(|entry| entry.at_version(&fetch.version)) {
                Some(Some(object)) => _ = view.found.objects.insert(fetch.key, object),
                None if is_trusted => {}
                _ => view.to_fetch.push(fetch),
            }
        }
        view.found.unlisted = unlisted;
        view
    }

    /// Where to read an object from the server. `None` if there can be no such object.
    pub fn locate(&self, fetch: &Fetch) -> Result<Option<Resource>, Error> {
        let key = &fetch.key;
        let gvk = Gvk {
            group: key.group.clone(),
            version: fetch.version.clone(),
            kind: key.kind.clone(),
        };
        let resource = match self.catalog.as_ref().map(|catalog| catalog.resolve(&gvk)) {
            Some(Ok(resource)) => Some(resource),
            Some(Err(ResolveError::Failed(error))) => return Err(error),
            // A target at a version that is no longer served. If the object exists, it is not missing.
            _ => self.watch_over(key).map(|(_, it)| it.resource.clone()),
        };
        // Callers that do not know a kind's scope ask for both keys.
        Ok(resource.filter(|resource| resource.namespaced != key.namespace.is_empty()))
    }

    /// Keeps an object that was read from the server, if the cache is at the same state.
    pub fn handle_fetched(&mut self, key: &ObjectKey, object: &LiveObject) {
        if let Some(entry) = (self.store.entry(key)).and_then(|entry| entry.remembering(object)) {
            self.store.insert(Arc::new(entry));
        }
    }

    /// What is at a key, if the cache is sure: an object at this version, or nothing. It is not
    /// sure after a reconnection until the server is known to be the same.
    pub fn peek(&self, key: &ObjectKey, version: &str) -> Option<Option<Object>> {
        self.watch_over(key).filter(|(_, watch)| {
            watch.is_current()
                && watch.resumed_from.is_none()
                && !watch.awaits_write_to(key)
                && self.mismatches.is_empty()
        })?;
        match self.store.entry(key) {
            Some(entry) => entry.at_version(version).map(|object| Some(object.body)),
            None => Some(None),
        }
    }

    /// Whether [`Self::look`] omits a tracked object at this key however long one waits: it is not
    /// watched, or it has an owner.
    pub fn leaves_out(&self, key: &ObjectKey) -> bool {
        !self.is_watched(key)
            || (self.store.entry(key)).is_some_and(|entry| !self.is_ownerless(&entry.node))
    }

    /// A StatefulSet copies its labels to its claims. So where labels track and StatefulSets are
    /// not watched, a claim's name is all that tells of an owner.
    fn is_ownerless(&self, node: &Node) -> bool {
        let may_hide_owner = may_be_claimed(node)
            && self.reader.rules.settings.tracking.method == TrackingMethod::Label
            && !self.is_watched(&ObjectKey::new("apps", "StatefulSet", node.namespace(), ""));
        !may_hide_owner && tiphys_tree::is_ownerless(&self.store, node)
    }
}

fn check_scope(secret: &ClusterSecret, targets: &[(ObjectKey, Str)]) -> Result<(), LiveError> {
    if secret.namespaces.is_empty() {
        return Ok(());
    }
    for (
        ObjectKey {
            kind,
            namespace,
            name,
            ..
        },
        _,
    ) in targets
    {
        if namespace.is_empty() && !secret.cluster_resources {
            return Err(LiveError::OutOfScope(format!(
                "cluster level {kind} {name:?} can not be managed when in namespaced mode"
            )));
        }
        if !namespace.is_empty() && !secret.namespaces.iter().any(|managed| managed == namespace) {
            return Err(LiveError::OutOfScope(format!(
                "namespace {namespace:?} for {kind} {name:?} is not managed"
            )));
        }
    }
    Ok(())
}
