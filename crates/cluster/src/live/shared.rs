//! What the tasks, readers and writers of one cluster share: the cache behind its lock.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::{RwLock, RwLockReadGuard};
use tiphys_client::{Connection, Error};
use tiphys_object::{Object, ObjectKey};
use tokio::sync::{Notify, Semaphore, mpsc};

use super::schemas::SchemaCache;
use crate::cache::{Answer, Cache, Change, Effect, Written};

/// Told of every change. It is called by the watches, so it must not block.
pub type Sink = Arc<dyn Fn(Change) + Send + Sync>;

pub(crate) struct Shared {
    pub connection: Connection,
    pub schemas: SchemaCache,
    cache: RwLock<Cache>,
    sink: Sink,
    /// To the supervisor, which carries out whatever concerns a task.
    effects: mpsc::UnboundedSender<Effect>,
    /// Woken after every change to the cache.
    changed: Notify,
    /// Woken after every discovery, so that thousands of failed watches need not wait on `changed`.
    pub(super) discovered: Notify,
    pub(super) discovering: tokio::sync::Mutex<()>,
    /// One object's scripts run at a time, so a cluster takes at most one core for them.
    pub(super) script_turn: Arc<Semaphore>,
}

impl Shared {
    pub fn new(
        connection: Connection,
        cache: Cache,
        sink: Sink,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<Effect>) {
        let (effects, receiver) = mpsc::unbounded_channel();
        let shared = Self {
            connection,
            schemas: SchemaCache::default(),
            cache: RwLock::new(cache),
            sink,
            effects,
            changed: Notify::new(),
            discovered: Notify::new(),
            discovering: tokio::sync::Mutex::default(),
            script_turn: Arc::new(Semaphore::new(1)),
        };
        (Arc::new(shared), receiver)
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Cache> {
        self.cache.read()
    }

    /// Changes the cache, and wakes the readers who wait.
    pub fn update<T>(&self, change: impl FnOnce(&mut Cache, Instant) -> T) -> T {
        let outcome = self.update_quietly(change);
        self.changed.notify_waiters();
        outcome
    }

    /// For a change that can end no reader's wait.
    pub fn update_quietly<T>(&self, change: impl FnOnce(&mut Cache, Instant) -> T) -> T {
        let mut cache = self.cache.write();
        let outcome = change(&mut cache, Instant::now());
        let mut changes = Vec::new();
        for effect in cache.take_effects() {
            match effect {
                Effect::Tell(change) => changes.push(change),
                Effect::ForgetSchemas(group) => self.schemas.forget(group.as_deref()),
                // Sent under the lock, to keep their order. It fails once the cache is stopped.
                effect => _ = self.effects.send(effect),
            }
        }
        drop(cache);
        for change in changes {
            (self.sink)(change);
        }
        outcome
    }

    /// Asks the cache until it answers.
    pub async fn wait<T>(&self, ask: impl Fn(&mut Cache, Instant) -> Answer<T>) -> T {
        loop {
            let changed = self.changed.notified();
            match self.update_quietly(&ask) {
                Answer::Now(answer) => return answer,
                Answer::Later(None) => changed.await,
                Answer::Later(Some(at)) => _ = tokio::time::timeout_at(at.into(), changed).await,
            }
        }
    }

    /// Waits for something that only a discovery changes.
    pub(super) async fn wait_for_discovery<T>(&self, ask: impl Fn(&Cache) -> Option<T>) -> T {
        loop {
            let discovered = self.discovered.notified();
            let answer = ask(&self.read());
            match answer {
                Some(answer) => return answer,
                None => discovered.await,
            }
        }
    }

    /// Fails while the cluster is down, so that nobody but its probe waits for it.
    pub fn check_available(&self) -> Result<(), Error> {
        (self.read().outage()).map_or(Ok(()), |outage| Err(outage.cause.clone()))
    }

    /// What is at a key, if the cache is sure: an object at this version, or nothing.
    pub fn peek(&self, key: &ObjectKey, version: &str) -> Option<Option<Object>> {
        self.read().peek(key, version)
    }

    /// Notes that we wrote this version of an object.
    pub fn wrote(&self, key: &ObjectKey, version: &str) {
        if let Ok(version) = version.parse() {
            self.update_quietly(|cache, now| {
                cache.handle_write(
                    key,
                    Written::Version {
                        key: key.clone(),
                        version,
                    },
                    now,
                )
            });
        }
    }

    /// Notes that we deleted this version of an object.
    pub fn deleted(&self, key: &ObjectKey, version: &str) {
        let written = Written::Deleted {
            key: key.clone(),
            version: version.into(),
        };
        self.update_quietly(|cache, now| cache.handle_write(key, written, now));
    }
}
