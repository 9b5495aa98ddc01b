//! Follows one collection of the hub, and notes when that fails.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use tiphys_client::{Collection, Connection, Error, Heard, WatchEvent, watch_reading};
use tiphys_object::Str;

use crate::StartError;

/// How long the first lists of the hub may fail before start-up does.
const START_PATIENCE: Duration = Duration::from_secs(60);

/// A change to a collection. A list arrives only once it is whole.
pub(crate) enum Update<T> {
    Listed(Vec<T>),
    Upsert(T),
    Delete(T),
}

/// Which hub watches are broken. While one is, this replica may be missing work.
#[derive(Default)]
pub(crate) struct WatchHealth(Mutex<HashMap<Str, (Instant, Error)>>);

impl WatchHealth {
    /// The watch that has been broken longest.
    pub fn worst(&self) -> Option<(Str, Instant, Error)> {
        let broken = self.0.lock();
        let (name, (since, error)) = broken.iter().min_by_key(|(_, (since, _))| *since)?;
        Some((name.clone(), *since, error.clone()))
    }

    /// For start-up: resolves when a list is refused, or has failed for too long.
    pub async fn hopeless(&self) -> StartError {
        loop {
            tokio::time::sleep(Duration::from_millis(200)).await;
            if let Some((resource, since, cause)) = self.worst()
                && (cause.is_denied() || cause.is_not_found() || since.elapsed() > START_PATIENCE)
            {
                return StartError::List { resource, cause };
            }
        }
    }

    fn failed(&self, name: &Str, error: Error) {
        self.0.lock().entry(name.clone()).or_insert_with(|| {
            tracing::warn!(resource = %name, %error, "Lost the watch on the hub; retrying");
            (Instant::now(), error)
        });
    }

    fn recovered(&self, name: &Str) {
        if self.0.lock().remove(name).is_some() {
            tracing::info!(resource = %name, "The watch on the hub is back");
        }
    }
}

/// `read` gives an object and its `resourceVersion`. Those that it turns down are left out.
pub(crate) fn follow<
    T: Send + 'static,
    R: Fn(&[u8]) -> Option<(T, Str)> + Send + Sync + 'static,
>(
    hub: &Connection,
    collection: Collection,
    health: Arc<WatchHealth>,
    read: R,
) -> impl Stream<Item = Update<T>> + Send + use<T, R> {
    let name = collection.resource.plural.clone();
    let mut listed = Vec::new();
    let versioned = Arc::new(read);
    let heard = watch_reading(hub, collection, {
        let versioned = versioned.clone();
        move |json| versioned(json)
    });
    let read = move |json: &[u8]| versioned(json).map(|(object, _)| object);
    heard.filter_map(move |heard| {
        let event = match heard {
            Heard::Read(object) => return std::future::ready(Some(Update::Upsert(object))),
            Heard::Event(event) => event,
        };
        let mut update = None;
        match event {
            WatchEvent::ListStarted => listed.clear(),
            WatchEvent::Listed(json) => listed.extend(read(&json)),
            WatchEvent::ListEnded { .. } => {
                update = Some(Update::Listed(std::mem::take(&mut listed)))
            }
            WatchEvent::Upsert(json) => update = read(&json).map(Update::Upsert),
            WatchEvent::Delete(json) => update = read(&json).map(Update::Delete),
            WatchEvent::Watching => health.recovered(&name),
            WatchEvent::Failed(error) => health.failed(&name, error),
        }
        std::future::ready(update)
    })
}

/// A copy of a small collection in one namespace, by name.
pub(crate) struct Mirror<T>(Option<BTreeMap<String, T>>);

impl<T> Default for Mirror<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Mirror<T> {
    pub fn apply(&mut self, update: Update<(String, T)>) {
        match (update, &mut self.0) {
            (Update::Listed(objects), all) => *all = Some(objects.into_iter().collect()),
            (Update::Upsert((name, object)), Some(all)) => drop(all.insert(name, object)),
            (Update::Delete((name, _)), Some(all)) => drop(all.remove(&name)),
            (_, None) => {}
        }
    }

    pub fn is_listed(&self) -> bool {
        self.0.is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &T)> + Clone {
        self.0.iter().flatten()
    }

    pub fn values(&self) -> impl Iterator<Item = &T> + Clone {
        self.iter().map(|(_, object)| object)
    }
}
