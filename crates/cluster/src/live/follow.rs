//! The task that keeps one span of the cache current.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::FutureExt;
use tiphys_argocd::RespectRbac;
use tiphys_client::{Collection, Error, Heard, WatchEvent, Watcher};
use tiphys_object::Gvk;
use tokio::sync::Notify;

use super::Shared;
use super::entry::{Depth, Entry, Reading};
use super::state::{Span, Standing, State};

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// However often a broken kind is asked for, it is tried no more often than this.
const SHORTEST_RETRY: Duration = Duration::from_secs(1);
/// How often a dropped kind is tried again, in case the rights have been granted.
const DROPPED_RETRY: Duration = Duration::from_secs(300);
/// A kind that answers 404 for this long is gone, whatever discovery says.
const NOT_SERVED_AFTER: Duration = Duration::from_secs(5);
/// Reading a long list gives way to other tasks this often.
const TIME_SLICE: Duration = Duration::from_millis(2);
/// Up to this many missing bodies are fetched one by one. More are worth a list.
pub(super) const FEW_BODIES: usize = 8;

pub(super) struct Follower {
    pub shared: Arc<Shared>,
    pub span: Span,
    pub id: u64,
    pub collection: Collection,
    pub gvk: Arc<Gvk>,
    pub depth: Depth,
    pub retry: Arc<Notify>,
}

/// Why the watcher is given up for a new one, which lists again.
enum Restart {
    /// Some object needs more than this watcher gave.
    Deeper,
    Failed(Error),
}

#[derive(PartialEq, Eq)]
enum Recovery {
    Resume,
    /// The entries are gone, so a watch has nothing to build on.
    Relist,
}

impl Follower {
    pub async fn run(mut self) {
        loop {
            // A task that died would leave its entries looking current for ever.
            let outcome = AssertUnwindSafe(self.follow()).catch_unwind().await;
            match outcome.unwrap_or_else(|_| {
                Restart::Failed(Error::Malformed("reading an object panicked".into()))
            }) {
                Restart::Deeper if self.depth == Depth::Metadata => self.depth = Depth::AsNeeded,
                Restart::Deeper => {}
                Restart::Failed(error) => _ = self.recover(error, LONGEST_BACKOFF).await,
            }
        }
    }

    async fn follow(&self) -> Restart {
        let collection = self.collection.clone();
        let collection = if self.depth == Depth::Metadata {
            collection.metadata_only()
        } else {
            collection
        };
        let mut watcher = Watcher::new(self.shared.connection.clone(), collection, LONGEST_BACKOFF);
        let mut listed = Vec::new();
        let mut slice_began = Instant::now();
        let read = |json: &Bytes| {
            let (entry, too_shallow) = self.read(json).ok()?;
            let version = entry.node.resource_version().into();
            Some(((entry, too_shallow), version))
        };
        loop {
            let outcome = match watcher.next(read).await {
                Heard::Read(reading) => self.apply(reading, true),
                Heard::Event(event) => self.take(event, &mut watcher, &mut listed).await,
            };
            if let Err(restart) = outcome {
                return restart;
            }
            if slice_began.elapsed() > TIME_SLICE {
                tokio::task::yield_now().await;
                slice_began = Instant::now();
            }
        }
    }

    async fn take(
        &self,
        event: WatchEvent,
        watcher: &mut Watcher,
        listed: &mut Vec<Arc<Entry>>,
    ) -> Result<(), Restart> {
        match event {
            WatchEvent::ListStarted => {
                self.begin_list();
                Ok(())
            }
            WatchEvent::Listed(json) => self.stage(&json, listed),
            WatchEvent::ListEnded {
                sent_at,
                resource_version,
            } => self.end_list(std::mem::take(listed), sent_at, &resource_version),
            WatchEvent::Watching => {
                self.update(|state| state.set_standing(&self.span, Standing::Current));
                Ok(())
            }
            WatchEvent::Upsert(json) => self.apply(self.read(&json)?, true),
            WatchEvent::Delete(json) => self.apply(self.read(&json)?, false),
            WatchEvent::Failed(error) => {
                *listed = Vec::new();
                if self.recover(error, watcher.take_pause()).await == Recovery::Relist {
                    watcher.forget();
                }
                Ok(())
            }
        }
    }

    fn begin_list(&self) {
        self.update(|state| {
            let Some(watch) = state.watches.get_mut(&self.span) else {
                return;
            };
            watch.depth = self.depth;
            if matches!(watch.standing, Standing::Current) {
                self.shared.note_progress();
                state.set_standing(
                    &self.span,
                    Standing::Listing {
                        since: Instant::now(),
                    },
                );
            }
        });
    }

    /// A listed object waits outside the cache until the list is whole.
    fn stage(&self, json: &[u8], listed: &mut Vec<Arc<Entry>>) -> Result<(), Restart> {
        let (entry, too_shallow) = self.read(json)?;
        self.shared.note_progress();
        listed.push(entry);
        if too_shallow {
            Err(Restart::Deeper)
        } else {
            Ok(())
        }
    }

    fn end_list(
        &self,
        listed: Vec<Arc<Entry>>,
        sent_at: Instant,
        version: &str,
    ) -> Result<(), Restart> {
        // Slices may have been gained while the list was read.
        let reader = self.shared.reader.load();
        if listed
            .iter()
            .filter(|entry| reader.misses_body(entry))
            .count()
            > FEW_BODIES
        {
            return Err(Restart::Deeper);
        }
        self.shared.note_progress();
        self.update(|state| {
            state.replace(&self.span, listed);
            if let Some(watch) = state.watches.get_mut(&self.span) {
                watch.seen = version.parse().unwrap_or_default();
                watch.unseen.retain(|(at, _)| *at > sent_at);
                watch.catch_up(&state.store);
            }
            state.set_standing(&self.span, Standing::Current);
        });
        Ok(())
    }

    fn apply(&self, (entry, too_shallow): (Arc<Entry>, bool), exists: bool) -> Result<(), Restart> {
        let key = entry.node.key();
        self.update(|state| {
            let version = entry.node.resource_version().parse().unwrap_or_default();
            let replacement = if exists {
                (state.store.insert(entry.clone()), Some(entry))
            } else {
                (state.store.remove(&key), None)
            };
            state.report(&[replacement]);
            if let Some(watch) = state.watches.get_mut(&self.span) {
                watch.events += 1;
                watch.seen = watch.seen.max(version);
                watch.catch_up(&state.store);
            }
        });
        self.shared.activity.lock().note(&key, Instant::now());
        if key.is_crd() || key.is_kind("apiregistration.k8s.io", "APIService") {
            // Both are named `something.GROUP`.
            self.shared
                .schemas
                .forget(key.name.split_once('.').map_or("", |(_, group)| group));
            self.shared.rediscover.notify_one();
        }
        if too_shallow && exists {
            Err(Restart::Deeper)
        } else {
            Ok(())
        }
    }

    fn read(&self, json: &[u8]) -> Result<(Arc<Entry>, bool), Restart> {
        let reading = self.shared.reader.load().read(json, &self.gvk, self.depth);
        let Reading {
            mut entry,
            too_shallow,
        } = reading.map_err(Restart::Failed)?;
        let known = self
            .shared
            .state
            .read()
            .store
            .entry(&entry.node.key())
            .cloned();
        match known {
            // Sharing what has not changed keeps a second list from doubling the memory.
            Some(known) if known.subsumes(&entry) => return Ok((known, too_shallow)),
            Some(known) if known.is_pinned() && self.depth != Depth::Metadata => entry.pin(json),
            _ => {}
        }
        Ok((Arc::new(entry), too_shallow))
    }

    /// Records a failure, and waits until it is time to try again.
    async fn recover(&self, error: Error, pause: Duration) -> Recovery {
        let failed_at = Instant::now();
        let before = self
            .shared
            .state
            .read()
            .watches
            .get(&self.span)
            .map(|watch| watch.standing.clone());
        let (since, earlier) = match &before {
            Some(Standing::Broken { since, cause }) => (*since, cause.code()),
            _ => (failed_at, None),
        };
        let was_dropped = matches!(before, Some(Standing::Dropped));
        let not_served = matches!(error.code(), Some(404 | 405));
        let dropped = match error.code() {
            _ if not_served => {
                was_dropped || (earlier == error.code() && since.elapsed() > NOT_SERVED_AFTER)
            }
            Some(403) => self.respects_denial().await,
            // The first 401 is more likely about the credentials, which are tested before a second.
            Some(401) => (was_dropped || earlier == Some(401)) && self.respects_denial().await,
            _ => was_dropped && error.is_cluster_wide(),
        };

        let (server, kind, namespace) = (
            self.shared.connection.server(),
            &self.span.kind,
            self.span.namespace.as_str(),
        );
        if dropped && !was_dropped {
            tracing::info!(server, %kind, namespace, %error, "Not watching this kind");
        } else if !dropped && earlier != error.code() && !not_served && !error.is_cluster_wide() {
            tracing::warn!(server, %kind, namespace, %error, "Cannot list this kind: Applications that use it will report an error");
        }
        self.update(|state| {
            if dropped {
                state.set_standing(&self.span, Standing::Dropped);
                state.replace(&self.span, Vec::new());
            } else {
                state.set_standing(
                    &self.span,
                    Standing::Broken {
                        since,
                        cause: error.clone(),
                    },
                );
            }
        });

        if error.is_cluster_wide() || (not_served && !was_dropped) {
            self.shared.rediscover.notify_one();
            self.shared
                .until(|state| state.discovered_at.filter(|at| *at > failed_at))
                .await;
        }
        let pause = if dropped { DROPPED_RETRY } else { pause };
        tokio::time::sleep_until((failed_at + pause.min(SHORTEST_RETRY)).into()).await;
        let _ = tokio::time::timeout_at((failed_at + pause).into(), self.retry.notified()).await;
        // While the cluster is down its one probe speaks for every watch.
        self.shared
            .until(|state| state.outage.is_none().then_some(()))
            .await;
        if dropped {
            Recovery::Relist
        } else {
            Recovery::Resume
        }
    }

    async fn respects_denial(&self) -> bool {
        let respect = self.shared.reader.load().rules.settings.respect_rbac;
        match respect {
            RespectRbac::Off => false,
            RespectRbac::Normal => true,
            RespectRbac::Strict => {
                self.shared.connection.may("list", &self.collection).await == Ok(false)
            }
        }
    }

    /// Does nothing once this task has been replaced.
    fn update(&self, change: impl FnOnce(&mut State)) {
        self.shared.update(|state| {
            if state
                .watches
                .get(&self.span)
                .is_some_and(|watch| watch.id == self.id)
            {
                change(state);
            }
        });
    }
}
