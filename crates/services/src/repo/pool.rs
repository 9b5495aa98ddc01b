//! The connections to the repo-server.
//!
//! A Service picks a pod for each connection, not for each call. So calls go over several
//! connections, each soon replaced, which spreads the load at a fraction of the handshakes and
//! buffers that a connection per call would cost.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tonic::transport::Channel;

use super::abilities::Knowledge;
use crate::dial::Dialer;

const CONNECTIONS: usize = 12;
const CONNECTION_CALLS: u32 = 64;
const CONNECTION_AGE: Duration = Duration::from_secs(10);

/// A connection, and what is known of the pod that it leads to.
pub(super) struct Connection {
    pub channel: Channel,
    pub knowledge: Knowledge,
    dials: Arc<AtomicU32>,
}

impl Connection {
    pub fn open(dialer: &Arc<Dialer>, address: &str) -> Result<Self, tonic::transport::Error> {
        let dials = Arc::<AtomicU32>::default();
        Ok(Self {
            channel: dialer.counting_channel(address, dials.clone())?,
            knowledge: Knowledge::default(),
            dials,
        })
    }

    /// A channel whose socket closes dials again by itself, and may reach another pod.
    pub fn was_reopened(&self) -> bool {
        self.dials.load(Ordering::Relaxed) > 1
    }
}

#[derive(Default)]
pub(super) struct Pool(Mutex<Vec<Entry>>);

struct Entry {
    /// Each call under way holds a clone.
    connection: Arc<Connection>,
    opened: Instant,
    calls: u32,
}

impl Entry {
    fn calls_under_way(&self) -> usize {
        Arc::strong_count(&self.connection) - 1
    }

    fn is_fresh(&self) -> bool {
        self.calls < CONNECTION_CALLS
            && self.opened.elapsed() < CONNECTION_AGE
            && !self.connection.was_reopened()
    }
}

impl Pool {
    /// An idle connection, or else a new one, or else the least busy. Hold it until the call ends.
    pub fn lend<E>(
        &self,
        must_be_new: bool,
        open: impl FnOnce() -> Result<Connection, E>,
    ) -> Result<Arc<Connection>, E> {
        let mut all = self.0.lock();
        all.retain(Entry::is_fresh);
        let is_full = all.len() >= CONNECTIONS;
        let least_busy = all
            .iter_mut()
            .min_by_key(|it| (it.calls_under_way(), it.calls));
        if let Some(entry) =
            least_busy.filter(|it| !must_be_new && (is_full || it.calls_under_way() == 0))
        {
            entry.calls += 1;
            return Ok(entry.connection.clone());
        }
        let connection = Arc::new(open()?);
        if !is_full {
            all.push(Entry {
                connection: connection.clone(),
                opened: Instant::now(),
                calls: 1,
            });
        }
        Ok(connection)
    }

    pub fn retire(&self, connection: &Arc<Connection>) {
        (self.0.lock()).retain(|it| !Arc::ptr_eq(&it.connection, connection));
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
