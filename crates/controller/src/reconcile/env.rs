//! What a reconciliation is given. None of it leads back to the main loop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tiphys_argocd::{Application, Condition};
use tiphys_object::Str;
use tiphys_ownership::{NotOwner, Permit};
use tiphys_reconcile::app::Applications;
use tiphys_reconcile::compare::{Heads, Memo};
use tiphys_reconcile::definitions::Definitions;
use tiphys_reconcile::diagnose::Cause;
use tiphys_reconcile::interruption::{Backoff, Interruption};
use tiphys_reconcile::schedule::Progress;
use tiphys_reconcile::{Config, Now, Scope, operation, refresh};
use tokio::sync::Notify;

use super::events::Events;
use super::sibling_orders::Siblings;
use crate::caches::Cache;
use crate::metrics::Metrics;
use crate::outside::Outside;

/// What is the same for all tasks of a replica.
pub(crate) struct Services<O> {
    pub outside: O,
    pub config: Config,
    pub applications: Arc<Applications>,
    pub metrics: Arc<Metrics>,
    pub events: Events,
    pub siblings: Siblings,
    pub heads: Mutex<Heads>,
    pub progress: Mutex<Progress>,
    /// Woken when the standing of any Permit may have changed.
    pub holdings_changed: Notify,
}

pub(crate) struct Env<O: Outside> {
    pub services: Arc<Services<O>>,
    pub definitions: Arc<Definitions>,
    /// Of the destination, if it is registered and the settings can be read.
    pub cache: Option<Arc<Cache<O::Cluster>>>,
}

/// What the owner keeps between reconciliations. All of it can be lost: the next owner starts without.
pub(crate) struct Memory<O: Outside> {
    pub memo: Memo,
    pub refresh: refresh::Memory,
    pub operation: operation::Memory,
    pub backoff: Backoff,
    pub in_redis: O::InRedis,
    /// The namespace in which the project monitors orphans.
    pub orphans_in: Option<Str>,
    pub last_read: Option<Read>,
    pub quarantined_since: Option<Instant>,
    /// What the log last said to be in the way.
    pub logged: Option<(Cause, String)>,
}

/// A request that showed this version of the Application to be current. The watch shows no such thing.
pub(crate) struct Read {
    pub version: Str,
    pub sent_at: Instant,
}

impl<O: Outside> Default for Memory<O> {
    fn default() -> Self {
        Self {
            memo: Memo::default(),
            refresh: refresh::Memory::default(),
            operation: operation::Memory::default(),
            backoff: Backoff::default(),
            in_redis: O::InRedis::default(),
            orphans_in: None,
            last_read: None,
            quarantined_since: None,
            logged: None,
        }
    }
}

impl<O: Outside> Services<O> {
    pub fn new(
        outside: O,
        config: Config,
        applications: Arc<Applications>,
        metrics: Arc<Metrics>,
        events: Events,
    ) -> Self {
        Self {
            progress: Progress::new(outside.now().instant).into(),
            holdings_changed: Notify::new(),
            siblings: Siblings::new(),
            heads: Mutex::default(),
            outside,
            config,
            applications,
            metrics,
            events,
        }
    }

    /// Runs work that changes nothing of importance, and gives it up when its slice is to be handed over.
    pub async fn until_handoff<T>(
        &self,
        permit: &Permit,
        work: impl Future<Output = T>,
    ) -> Result<T, NotOwner> {
        let mut work = Box::pin(work);
        loop {
            let changed = self.holdings_changed.notified();
            permit.check(self.outside.now().instant)?;
            if permit.is_draining() {
                return Err(NotOwner::HandingOff);
            }
            tokio::select! {
                biased;
                done = &mut work => return Ok(done),
                () = changed => {}
            }
        }
    }
}

impl<O: Outside> Env<O> {
    pub fn now(&self) -> Now {
        self.services.outside.now()
    }

    pub fn config(&self) -> &Config {
        &self.services.config
    }

    pub fn outside(&self) -> &O {
        &self.services.outside
    }

    pub fn scope(&self, app: &Application) -> Result<Scope, Vec<Condition>> {
        Scope::of(app, &self.definitions, self.config())
    }

    /// There is one whenever there is a [`Scope`], since both follow from the same definitions.
    pub fn cache(&self) -> Result<&Cache<O::Cluster>, Interruption> {
        (self.cache.as_deref()).ok_or(Interruption::Wait(Duration::from_secs(1)))
    }

    /// Notes that a request has left or been answered.
    pub fn note_activity(&self) {
        self.services
            .progress
            .lock()
            .handle_activity(self.now().instant);
    }
}
