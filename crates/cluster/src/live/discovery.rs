//! Asks a cluster which kinds it serves. That is also the probe of one that does not answer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tiphys_client::{Backoff, Catalog, Error, ResolveError, Resource};
use tiphys_object::Gvk;
use tokio::sync::Notify;

use super::shared::Shared;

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
const RELIST_PERIOD: Duration = Duration::from_secs(12 * 3600);

/// Runs discovery now and then, and when `asked`. Only `reconnected` cuts a probe's back-off short.
pub(super) async fn keep_discovering(shared: &Shared, asked: &Notify, reconnected: &Notify) {
    let mut probes = Backoff::up_to(LONGEST_PROBE_BACKOFF);
    let mut groups = Backoff::up_to(LONGEST_GROUP_BACKOFF);
    let relist_period = RELIST_PERIOD.mul_f64(1.0 - fastrand::f64() / 10.0);
    let mut look_again = false;
    loop {
        let Ok(catalog) = shared.probe(Instant::now()).await else {
            let pause = probes.next_wait().max(SHORTEST_PAUSE);
            let _ = tokio::time::timeout(pause, reconnected.notified()).await;
            look_again = true;
            continue;
        };
        probes.reset();
        shared.update(|cache, now| cache.relist_if_older_than(relist_period, now));
        let wait = if look_again {
            SECOND_LOOK
        } else if catalog.undiscovered().next().is_some() {
            groups.next_wait().max(SECOND_LOOK)
        } else {
            groups.reset();
            DISCOVERY_PERIOD
        };
        tokio::time::sleep(SHORTEST_PAUSE).await;
        look_again = tokio::time::timeout(wait, asked.notified()).await.is_ok();
    }
}

impl Shared {
    /// Where a kind is served. The server is asked again before the answer is no.
    pub async fn resolve(&self, gvk: &Gvk) -> Result<Resource, ResolveError> {
        let known = self.read().catalog().map(|catalog| catalog.resolve(gvk));
        match known {
            Some(Ok(resource)) => Ok(resource),
            _ => self.discover(Instant::now()).await?.resolve(gvk),
        }
    }

    /// A catalog asked for no earlier than `not_before`. It never probes a cluster that is down.
    pub(super) async fn discover(&self, not_before: Instant) -> Result<Arc<Catalog>, Error> {
        tokio::select! {
            biased;
            outage = self.wait_for_discovery(|cache| cache.outage().cloned()) => Err(outage.cause),
            answer = self.probe(not_before) => answer,
        }
    }

    /// Everyone who waits meanwhile shares the next answer.
    async fn probe(&self, not_before: Instant) -> Result<Arc<Catalog>, Error> {
        let _turn = self.discovering.lock().await;
        let (previous, is_fresh, was_down) = {
            let cache = self.read();
            let is_fresh = cache.discovered_at() >= Some(not_before);
            (cache.catalog().cloned(), is_fresh, cache.outage().is_some())
        };
        if let Some(catalog) = previous.clone().filter(|_| is_fresh) {
            return Ok(catalog);
        }
        let asked_at = Instant::now();
        let timeout = PROBE_TIMEOUT.min(self.connection.limits().timeout);
        let connection = self.connection.with_timeout(timeout);
        let answer = Catalog::discover(&connection, previous.as_deref()).await;
        let answer = answer.map(Arc::new);
        self.update(|cache, now| {
            cache.handle_discovery(answer.clone(), asked_at, now);
            let server = &cache.secret().server;
            match (was_down, cache.outage()) {
                (true, None) => tracing::info!(server, "The cluster answers again"),
                (false, Some(error)) => {
                    tracing::warn!(server, %error, "The cluster does not answer")
                }
                _ => {}
            }
        });
        self.discovered.notify_waiters();
        answer
    }
}
