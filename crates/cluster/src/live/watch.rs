//! The task that lists and watches one kind, and reports to the cache.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::FutureExt;
use tiphys_argocd::RespectRbac;
use tiphys_client::{Collection, Error, Heard, Resource, WatchEvent, Watcher};
use tiphys_object::{Gvk, Str};
use tokio::sync::Notify;

use super::shared::Shared;
use crate::cache::{Depth, Entry, Reading, Recovery, Scripts, WatchId};

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// However often a failed kind is asked for, it is tried no more often than this.
const SHORTEST_RETRY: Duration = Duration::from_secs(1);
/// How often a skipped kind is tried again, in case the rights have been granted.
const SKIPPED_RETRY: Duration = Duration::from_secs(300);
/// A list that is unanswered for this long lets the next one start.
const LONGEST_TURN: Duration = Duration::from_secs(3);
/// Reading a long list gives way to other tasks this often.
const TIME_SLICE: Duration = Duration::from_millis(2);
/// How often a long list reports that it is moving.
const PROGRESS_PERIOD: Duration = Duration::from_millis(250);

/// How the supervisor wakes a watch.
#[derive(Default)]
pub(super) struct Signals {
    pub turn: Notify,
    pub retry: Notify,
}

pub(super) struct WatchTask {
    shared: Arc<Shared>,
    id: WatchId,
    collection: Collection,
    gvk: Arc<Gvk>,
    depth: Depth,
    signals: Arc<Signals>,
}

/// Why a watcher is given up for a new one, which lists again.
enum Restart {
    /// Some object needs more than this watcher gave.
    Deeper,
    Failed(Error),
}

/// An object as the cache will keep it.
struct Parsed {
    entry: Arc<Entry>,
    too_shallow: bool,
}

impl WatchTask {
    pub fn new(
        shared: Arc<Shared>,
        id: WatchId,
        resource: Resource,
        depth: Depth,
        signals: Arc<Signals>,
    ) -> Self {
        Self {
            shared,
            collection: resource.within(&id.key.namespace),
            gvk: Arc::new(resource.gvk),
            id,
            depth,
            signals,
        }
    }

    pub async fn run(mut self) {
        loop {
            // One object that cannot be read fails its kind, and not the process.
            let Err(restart) = match AssertUnwindSafe(self.follow()).catch_unwind().await {
                Ok(outcome) => outcome,
                Err(_) => Err(Restart::Failed(Error::Malformed(
                    "reading an object panicked".into(),
                ))),
            };
            match restart {
                Restart::Deeper if self.depth == Depth::Metadata => self.depth = Depth::AsNeeded,
                Restart::Deeper => {}
                Restart::Failed(error) => _ = Box::pin(self.recover(error, LONGEST_BACKOFF)).await,
            }
        }
    }

    async fn follow(&self) -> Result<std::convert::Infallible, Restart> {
        let (shared, id) = (&self.shared, &self.id);
        let collection = match self.depth {
            Depth::Metadata => self.collection.clone().metadata_only(),
            _ => self.collection.clone(),
        };
        let mut watcher = Watcher::new(shared.connection.clone(), collection, LONGEST_BACKOFF);
        // A listed object waits outside the cache until the list is whole.
        let mut listed = Vec::new();
        let mut lists_next = false;
        let (mut yielded_at, mut reported_at) = (Instant::now(), Instant::now());
        loop {
            if yielded_at.elapsed() > TIME_SLICE {
                tokio::task::yield_now().await;
                yielded_at = Instant::now();
            }
            let heard = match std::mem::take(&mut lists_next) {
                true => Box::pin(self.next_in_turn(&mut watcher)).await,
                false => watcher.next(|json| self.parse_quickly(json)).await,
            };
            match heard {
                Heard::Read(parsed) => self.upsert(parsed)?,
                Heard::Event(WatchEvent::Upsert(json)) => self.upsert(self.parse(&json).await?)?,
                Heard::Event(WatchEvent::Delete(json)) => self.delete(&json)?,
                Heard::Event(WatchEvent::ListStarted) => {
                    shared.update(|cache, now| cache.handle_list_started(id, self.depth, now));
                    lists_next = true;
                }
                Heard::Event(WatchEvent::Listed(json)) => {
                    let Parsed { entry, too_shallow } = self.parse(&json).await?;
                    if too_shallow {
                        return Err(Restart::Deeper);
                    }
                    listed.push(entry);
                    if reported_at.elapsed() > PROGRESS_PERIOD {
                        shared.update_quietly(|cache, now| cache.handle_list_moved(now));
                        reported_at = Instant::now();
                    }
                }
                Heard::Event(WatchEvent::ListEnded {
                    sent_at,
                    resource_version,
                }) => {
                    if shared.read().is_too_shallow(&listed) {
                        return Err(Restart::Deeper);
                    }
                    let listed = std::mem::take(&mut listed);
                    shared.update(|cache, now| {
                        cache.handle_list(id, listed, &resource_version, sent_at, now);
                    });
                }
                Heard::Event(WatchEvent::Watching) => {
                    shared.update(|cache, now| cache.handle_watching(id, watcher.version(), now));
                }
                Heard::Event(WatchEvent::Failed(error)) if watcher.resume_if_cut() => {
                    shared.update_quietly(|cache, now| cache.handle_cut(id, error, now));
                }
                Heard::Event(WatchEvent::Failed(error)) => {
                    listed = Vec::new();
                    let recovery = Box::pin(self.recover(error, watcher.take_pause())).await;
                    if recovery.is_skipped {
                        watcher.forget();
                    }
                    // Even resuming starts with a list, of one object.
                    lists_next = true;
                }
            }
        }
    }

    /// The watcher's next step, when that sends a list.
    async fn next_in_turn(&self, watcher: &mut Watcher) -> Heard<Parsed> {
        let (shared, id) = (&self.shared, &self.id);
        shared.update_quietly(|cache, _| cache.request_turn(id));
        while !shared.read().has_turn(id) {
            self.signals.turn.notified().await;
        }
        let mut next = std::pin::pin!(watcher.next(|json| self.parse_quickly(json)));
        let heard = tokio::time::timeout(LONGEST_TURN, &mut next).await;
        shared.update_quietly(|cache, _| cache.end_turn(id));
        match heard {
            Ok(heard) => heard,
            Err(_) => next.await,
        }
    }

    fn upsert(&self, Parsed { entry, too_shallow }: Parsed) -> Result<(), Restart> {
        (self.shared).update(|cache, now| cache.handle_event(&self.id, entry, true, now));
        match too_shallow {
            true => Err(Restart::Deeper),
            false => Ok(()),
        }
    }

    fn delete(&self, json: &[u8]) -> Result<(), Restart> {
        let reader = self.shared.read().reader().clone();
        let last = reader.read(json, &self.gvk, Depth::Metadata, Scripts::Postpone);
        let last = Arc::new(last.map_err(Restart::Failed)?.entry);
        (self.shared).update(|cache, now| cache.handle_event(&self.id, last, false, now));
        Ok(())
    }

    async fn parse(&self, json: &Bytes) -> Result<Parsed, Restart> {
        let reading = self.shared.read_object(json, &self.gvk, self.depth).await;
        Ok(self.share(reading.map_err(Restart::Failed)?, json))
    }

    /// For [`Watcher::next`]. It turns down the kinds that have scripts, since it cannot wait.
    fn parse_quickly(&self, json: &Bytes) -> Option<(Parsed, Str)> {
        let reader = self.shared.read().reader().clone();
        if reader.rules.runs_scripts(&self.id.key.kind, self.depth) {
            return None;
        }
        let reading = reader.read(json, &self.gvk, self.depth, Scripts::Run);
        let parsed = self.share(reading.ok()?, json);
        let version = parsed.entry.node.resource_version().into();
        Some((parsed, version))
    }

    fn share(&self, Reading { entry, too_shallow }: Reading, json: &[u8]) -> Parsed {
        let known = self.shared.read().store().entry(&entry.node.key()).cloned();
        Parsed {
            entry: entry.succeeding(known.as_ref(), json, self.depth),
            too_shallow,
        }
    }

    /// Reports a failure, and waits until it is time to try again.
    async fn recover(&self, error: Error, pause: Duration) -> Recovery {
        let (shared, id) = (&self.shared, &self.id);
        let is_denial = shared.read().is_denial(id, &error);
        let is_respected = is_denial && self.respects_denial().await;
        let (recovery, failed_at) = shared.update(|cache, now| {
            (
                cache.handle_failure(id, error.clone(), is_respected, now),
                now,
            )
        });
        if recovery.is_worth_logging {
            let server = shared.connection.server();
            let (kind, namespace) = (&id.key.kind, id.key.namespace.as_str());
            match recovery.is_skipped {
                true => tracing::info!(server, %kind, namespace, %error, "Not watching this kind"),
                false => tracing::warn!(
                    server, %kind, namespace, %error,
                    "Cannot list this kind: Applications that use it will report an error"
                ),
            }
        }

        if recovery.awaits_discovery {
            shared
                .wait_for_discovery(|cache| cache.discovered_at().filter(|at| *at > failed_at))
                .await;
        }
        let pause = if recovery.is_skipped {
            SKIPPED_RETRY
        } else {
            pause
        };
        tokio::time::sleep_until((failed_at + pause.min(SHORTEST_RETRY)).into()).await;
        let retry = self.signals.retry.notified();
        let _ = tokio::time::timeout_at((failed_at + pause).into(), retry).await;
        // While the cluster is down, only its probe is sent.
        shared
            .wait_for_discovery(|cache| cache.outage().is_none().then_some(()))
            .await;
        recovery
    }

    async fn respects_denial(&self) -> bool {
        let respect = self.shared.read().reader().rules.settings.respect_rbac;
        match respect {
            RespectRbac::Off => false,
            RespectRbac::Normal => true,
            RespectRbac::Strict => {
                self.shared.connection.may("list", &self.collection).await == Ok(false)
            }
        }
    }
}
