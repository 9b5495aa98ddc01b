//! Decides what is watched, and probes a cluster that does not answer.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tiphys_client::{Backoff, Catalog, Error, Resource};
use tiphys_object::Str;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::entry::Depth;
use super::follow::Follower;
use super::state::{Outage, Span, Standing, State, Watch};
use super::{Change, Shared};

/// Discovery is cheap, and in namespaced mode nothing else shows a new CRD or an upgrade.
const DISCOVERY_PERIOD: Duration = Duration::from_secs(180);
/// Discovery lags behind a CRD's events and a server's start, so it is asked again after this.
const SECOND_LOOK: Duration = Duration::from_secs(2);
/// A chart that installs a hundred CRDs causes a discovery at most this often.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PROBE_BACKOFF: Duration = Duration::from_secs(10);
const LONGEST_GROUP_BACKOFF: Duration = Duration::from_secs(60);
const PROBE_TIMEOUT: Duration = Duration::from_secs(15);
/// Everything is listed again this often, in case a server has lost an event.
const REBUILD_PERIOD: jiff::SignedDuration = jiff::SignedDuration::from_hours(12);

pub(super) async fn supervise(shared: Arc<Shared>) {
    let mut probes = Backoff::up_to(LONGEST_PROBE_BACKOFF);
    let mut groups = Backoff::up_to(LONGEST_GROUP_BACKOFF);
    let rebuild_period = REBUILD_PERIOD.mul_f64(1.0 - fastrand::f64() / 10.0);
    let mut look_again = false;
    loop {
        let Ok(catalog) = shared.ask(Instant::now()).await else {
            let _ = tokio::time::timeout(
                probes.next_wait().max(SHORTEST_PAUSE),
                shared.reconfigured.notified(),
            )
            .await;
            look_again = true;
            continue;
        };
        probes.reset();
        shared.update(|state| {
            if jiff::Timestamp::now().duration_since(state.rebuilt_at) > rebuild_period {
                shared.rebuild(state);
            }
        });
        let wait = if look_again {
            SECOND_LOOK
        } else if catalog.undiscovered().next().is_some() {
            groups.next_wait().max(SECOND_LOOK)
        } else {
            groups.reset();
            DISCOVERY_PERIOD
        };
        tokio::time::sleep(SHORTEST_PAUSE).await;
        look_again = tokio::time::timeout(wait, shared.rediscover.notified())
            .await
            .is_ok();
    }
}

impl Shared {
    /// A catalog asked for no earlier than `not_before`. It never probes a cluster that is down.
    pub(super) async fn discover(
        self: &Arc<Self>,
        not_before: Instant,
    ) -> Result<Arc<Catalog>, Error> {
        let outage = self.until(|state| state.outage.clone());
        tokio::select! {
            biased;
            outage = outage => Err(outage.cause),
            outcome = self.ask(not_before) => outcome,
        }
    }

    /// Everyone who waits meanwhile shares the next answer.
    async fn ask(self: &Arc<Self>, not_before: Instant) -> Result<Arc<Catalog>, Error> {
        let _turn = self.discovering.lock().await;
        let previous = {
            let state = self.state.read();
            match &state.catalog {
                Some(catalog) if state.discovered_at >= Some(not_before) => {
                    return Ok(catalog.clone());
                }
                catalog => catalog.clone(),
            }
        };
        let asked_at = Instant::now();
        let connection = self
            .connection
            .with_timeout(PROBE_TIMEOUT.min(self.connection.limits().timeout));
        let outcome = Catalog::discover(&connection, previous.as_deref())
            .await
            .map(Arc::new);
        self.update(|state| match &outcome {
            Ok(catalog) => {
                if state.outage.take().is_some() {
                    tracing::info!(server = state.secret.server, "The cluster answers again");
                    state.changes.push(Change::Availability);
                }
                if previous.is_some_and(|previous| !previous.undiscovered().eq(catalog.undiscovered())) {
                    state.changes.push(Change::Availability);
                }
                state.catalog = Some(catalog.clone());
                state.discovered_at = Some(asked_at);
                self.reconcile(state);
            }
            Err(cause) if cause.is_cluster_wide() || previous.is_none() || state.outage.is_some() => {
                let since = state.outage.as_ref().map(|outage| outage.since).unwrap_or_else(|| {
                    tracing::warn!(server = state.secret.server, error = %cause, "The cluster does not answer");
                    state.changes.push(Change::Availability);
                    self.rediscover.notify_one();
                    asked_at
                });
                state.outage = Some(Outage { since, cause: cause.clone() });
            }
            // The watches go on, and the last catalog stands.
            Err(_) => state.discovered_at = Some(asked_at),
        });
        outcome
    }

    /// Starts and ends watches to match the catalog, the Secret and the filter. Others are untouched.
    pub(super) fn reconcile(self: &Arc<Self>, state: &mut State) {
        let Some(catalog) = state.catalog.clone().filter(|_| !state.stopped) else {
            return;
        };
        // A server that has just started omits kinds that it does serve, so a kind that still has
        // objects stays until its own watch says that it is gone.
        let lingering: Vec<_> = (state.lingering(&catalog))
            .map(|(_, watch)| watch.resource.clone())
            .collect();

        let reader = self.reader.load();
        let secret = &state.secret;
        let mut wanted = HashMap::new();
        for resource in catalog.watchable().chain(&lingering) {
            let namespaces = match (secret.namespaces.is_empty(), resource.namespaced) {
                _ if reader.rules.settings.filter.excludes(
                    &resource.gvk.group,
                    &resource.gvk.kind,
                    &secret.server,
                ) =>
                {
                    continue;
                }
                (false, true) => secret
                    .namespaces
                    .iter()
                    .filter(|name| !name.is_empty())
                    .map(Str::from)
                    .collect(),
                (false, false) if !secret.cluster_resources => continue,
                _ => vec![Str::default()],
            };
            wanted.extend(namespaces.into_iter().map(|namespace| {
                (
                    Span {
                        kind: resource.gvk.group_kind(),
                        namespace,
                    },
                    resource,
                )
            }));
        }

        let ended: Vec<_> = state
            .watches
            .extract_if(|span, _| !wanted.contains_key(span))
            .collect();
        for (span, _) in ended {
            state.replace(&span, Vec::new());
        }
        for (span, resource) in wanted {
            if state
                .watches
                .get(&span)
                .is_none_or(|watch| watch.resource != *resource)
            {
                self.start_watch(state, span, resource.clone());
            }
        }
        if state.rebuilding && !state.is_listing() {
            state.end_rebuild();
        }
    }

    pub(super) fn rebuild(self: &Arc<Self>, state: &mut State) {
        state.rebuilt_at = jiff::Timestamp::now();
        state.rebuilding = true;
        self.relist(state, |_, _| true);
    }

    /// Lists some spans again. Their entries stay until the new list is whole.
    pub(super) fn relist(
        self: &Arc<Self>,
        state: &mut State,
        which: impl Fn(&Span, &Watch) -> bool,
    ) {
        let chosen = state
            .watches
            .iter()
            .filter(|(span, watch)| which(span, watch));
        for (span, resource) in chosen
            .map(|(span, watch)| (span.clone(), watch.resource.clone()))
            .collect::<Vec<_>>()
        {
            self.start_watch(state, span, resource);
        }
    }

    fn start_watch(self: &Arc<Self>, state: &mut State, span: Span, resource: Resource) {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let before = state.watches.remove(&span);
        let depth = self.depth_for(state, &span, before.as_ref());
        let (id, retry) = (IDS.fetch_add(1, Ordering::Relaxed), Arc::new(Notify::new()));
        let follower = Follower {
            shared: self.clone(),
            span: span.clone(),
            id,
            collection: resource.within(&span.namespace),
            gvk: Arc::new(resource.gvk.clone()),
            depth,
            retry: retry.clone(),
        };
        let (standing, events) = match before {
            Some(Watch {
                standing: standing @ Standing::Broken { .. },
                events,
                ..
            }) => (standing, events),
            before => (
                Standing::Listing {
                    since: Instant::now(),
                },
                before.map_or(0, |watch| watch.events),
            ),
        };
        self.note_progress();
        let _task = AbortOnDropHandle::new(self.runtime.spawn(follower.run()));
        state.watches.insert(
            span,
            Watch {
                resource,
                depth,
                standing,
                id,
                retry,
                _task,
                events,
                seen: 0,
                unseen: Vec::new(),
            },
        );
    }

    fn depth_for(&self, state: &State, span: &Span, before: Option<&Watch>) -> Depth {
        let reader = self.reader.load();
        if reader.rules.needs_content(&span.kind) {
            Depth::Content
        } else if before.is_some_and(|watch| watch.depth == Depth::AsNeeded)
            || state
                .store
                .entries(&span.kind, &span.namespace)
                .any(|entry| reader.misses_body(entry))
        {
            Depth::AsNeeded
        } else {
            Depth::Metadata
        }
    }
}
