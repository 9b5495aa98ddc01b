//! Finds an Application's live objects, or says why it cannot.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use tiphys_argocd::{ClusterSecret, TrackingMethod};
use tiphys_client::{Error, ResolveError};
use tiphys_object::{Gvk, ObjectKey, Str};
use tiphys_tree::{Node, may_be_claimed};

use super::Shared;
use super::entry::LiveObject;
use super::state::{Outage, Standing, State, Unlisted};

/// A watch that has just broken usually resumes within this time, so it is waited for.
const BLIP: Duration = Duration::from_secs(2);
/// How long to wait for our own write to come back before asking the server instead.
const WRITE_LAG: Duration = Duration::from_millis(500);
/// A kind that a catalog this young does not have is taken not to exist.
const CATALOG_AGE: Duration = Duration::from_secs(2);
/// One Application's share of the cluster's reads.
const CONCURRENT_FETCHES: usize = 8;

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
    /// When the cache lost sight, for the errors that end with a [`Change::Availability`].
    ///
    /// [`Change::Availability`]: crate::Change::Availability
    pub fn since(&self) -> Option<Instant> {
        match self {
            Self::Unavailable(Outage { since, .. }) | Self::Unlisted(Unlisted { since, .. }) => {
                Some(*since)
            }
            Self::OutOfScope(_) | Self::Request(_) => None,
        }
    }
}

/// What the cache could answer, and what the server has to.
struct View {
    found: LiveObjects,
    to_fetch: Vec<Fetch>,
}

struct Fetch {
    key: ObjectKey,
    version: Str,
    /// If not, it counts only while it is still tracked.
    is_target: bool,
}

/// No view can be given now.
enum Hold {
    /// Something may change by then. If not, the next look will not ask to wait.
    Until(Instant),
    Failed(LiveError),
}

impl Shared {
    pub(super) async fn live_objects(
        self: &Arc<Self>,
        instance: &str,
        targets: &[(ObjectKey, Str)],
    ) -> Result<LiveObjects, LiveError> {
        let catalog = self.ready().await?;
        check_scope(&self.state.read().secret, targets)?;
        if targets
            .iter()
            .any(|(key, _)| catalog.is_namespaced(&key.group_kind()).is_none())
        {
            let now = Instant::now();
            self.discover(now.checked_sub(CATALOG_AGE).unwrap_or(now))
                .await?;
        }

        let asked_at = Instant::now();
        let View {
            mut found,
            to_fetch,
        } = loop {
            let changed = self.changed.notified();
            let look = self.look(&self.state.read(), instance, targets, asked_at);
            match look {
                Ok(view) => break view,
                Err(Hold::Failed(error)) => return Err(error),
                Err(Hold::Until(deadline)) => {
                    _ = tokio::time::timeout_at(deadline.into(), changed).await
                }
            }
        };

        let fetched = futures::stream::iter(to_fetch).map(|fetch| self.fetch(instance, fetch));
        let fetched: Vec<_> = fetched
            .buffer_unordered(CONCURRENT_FETCHES)
            .try_collect()
            .await?;
        found.objects.extend(fetched.into_iter().flatten());
        Ok(found)
    }

    fn look(
        &self,
        state: &State,
        instance: &str,
        targets: &[(ObjectKey, Str)],
        asked_at: Instant,
    ) -> Result<View, Hold> {
        if let Some(outage) = &state.outage {
            return Err(Hold::Failed(outage.clone().into()));
        }
        let roots = state.store.tracked_by(instance).map(|entry| &entry.node);
        let roots = roots.filter(|node| self.is_ownerless(state, node));
        let mut wanted: BTreeMap<_, _> = roots
            .map(|node| (node.key(), (&node.gvk().version, false)))
            .collect();
        wanted.extend(
            targets
                .iter()
                .filter(|(key, _)| !key.name.is_empty())
                .map(|(key, version)| (key.clone(), (version, true))),
        );

        // A hook that was just created is neither a target nor in the cache yet.
        let lag_ends = state
            .watches
            .values()
            .filter_map(|watch| watch.unseen.first())
            .map(|(at, _)| *at);
        if let Some(deadline) = lag_ends
            .filter(|at| *at <= asked_at)
            .map(|at| at + WRITE_LAG)
            .find(|end| Instant::now() < *end)
        {
            return Err(Hold::Until(deadline));
        }

        let unlisted = self.unlisted(state);
        let mut view = View {
            found: LiveObjects::default(),
            to_fetch: Vec::new(),
        };
        for (key, (version, is_target)) in wanted {
            // Only its StatefulSet tells that a claim is not the Application's to delete.
            if !is_target && key.is_kind("", "PersistentVolumeClaim") {
                let sets = ObjectKey::new("apps", "StatefulSet", &key.namespace, "");
                if let Some(gap) = unlisted.iter().find(|gap| gap.covers(&sets)) {
                    return Err(self.hold_for(gap.clone()));
                }
            }
            let trusted = match state.watch_over(&key) {
                Some((span, watch)) => match watch.unlisted(span) {
                    Some(gap) => {
                        watch.retry.notify_one();
                        return Err(self.hold_for(gap));
                    }
                    None => {
                        matches!(watch.standing, Standing::Current)
                            && watch.unseen.first().is_none_or(|(at, _)| *at > asked_at)
                    }
                },
                None => match unlisted.iter().find(|gap| gap.covers(&key)) {
                    Some(gap) => return Err(Hold::Failed(gap.clone().into())),
                    None => false,
                },
            };
            match state
                .store
                .entry(&key)
                .filter(|_| trusted)
                .map(|entry| entry.at_version(version))
            {
                Some(Some(object)) => _ = view.found.objects.insert(key, object),
                None if trusted => {}
                _ => view.to_fetch.push(Fetch {
                    key,
                    version: version.clone(),
                    is_target,
                }),
            }
        }
        view.found.unlisted = unlisted;
        Ok(view)
    }

    /// A StatefulSet copies its labels to its claims. So where labels track and StatefulSets are
    /// not watched, a claim's name is all that tells of an owner.
    pub(super) fn is_ownerless(&self, state: &State, node: &Node) -> bool {
        let may_hide_owner = may_be_claimed(node)
            && self.reader.load().rules.settings.tracking.method == TrackingMethod::Label
            && !state.is_watched(&ObjectKey::new("apps", "StatefulSet", node.namespace(), ""));
        !may_hide_owner && tiphys_tree::is_ownerless(&state.store, node)
    }

    fn hold_for(&self, gap: Unlisted) -> Hold {
        let deadline = if gap.cause.is_some() {
            gap.since + BLIP
        } else {
            self.lists_stall_at()
        };
        if Instant::now() < deadline {
            Hold::Until(deadline)
        } else {
            Hold::Failed(gap.into())
        }
    }

    pub(super) fn unlisted(&self, state: &State) -> Vec<Unlisted> {
        let reader = self.reader.load();
        let groups = state
            .catalog
            .iter()
            .flat_map(|catalog| catalog.undiscovered());
        let groups = groups.filter(|(group, ..)| {
            !reader
                .rules
                .settings
                .filter
                .excludes_group(group, &state.secret.server)
        });
        let groups = groups.map(|(group, since, cause)| Unlisted {
            group: group.clone(),
            kind: Str::default(),
            namespace: Str::default(),
            since,
            cause: Some(cause.clone().into()),
        });
        state
            .watches
            .iter()
            .filter_map(|(span, watch)| watch.unlisted(span))
            .chain(groups)
            .collect()
    }

    /// Reads one object from the server, and keeps it if the cache is at the same state.
    async fn fetch(
        &self,
        instance: &str,
        Fetch {
            key,
            version,
            is_target,
        }: Fetch,
    ) -> Result<Option<(ObjectKey, LiveObject)>, Error> {
        let gvk = Gvk {
            group: key.group.clone(),
            version,
            kind: key.kind.clone(),
        };
        let resolved = self
            .state
            .read()
            .catalog
            .as_ref()
            .map(|catalog| catalog.resolve(&gvk));
        let resource = match resolved {
            Some(Ok(resource)) => resource,
            Some(Err(ResolveError::Failed(error))) => return Err(error),
            // A target at a version that is no longer served. If the object exists, it is not missing.
            _ => match self.state.read().watch_over(&key) {
                Some((_, watch)) => watch.resource.clone(),
                None => return Ok(None),
            },
        };
        // Callers that do not know a kind's scope ask for both keys.
        if resource.namespaced == key.namespace.is_empty() {
            return Ok(None);
        }
        let Some(json) = self
            .connection
            .get(&resource.object(&key.namespace, &key.name))
            .await?
        else {
            return Ok(None);
        };
        let object = self.reader.load().read_whole(&json, &resource.gvk)?;
        let mut state = self.state.write();
        if let Some(entry) = state
            .store
            .entry(&key)
            .and_then(|entry| entry.remembering(&object))
        {
            state.store.insert(Arc::new(entry));
        }
        Ok((is_target || object.node.instance() == Some(instance)).then_some((key, object)))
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
