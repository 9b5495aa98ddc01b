//! The connections to the repo-server.
//!
//! A Service picks a pod for each connection, not for each call. So calls go over several
//! connections, each soon replaced, which spreads the load at a fraction of the handshakes and
//! buffers that a connection per call would cost.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tonic::transport::Channel;

const CONNECTIONS: usize = 12;
const CONNECTION_CALLS: u32 = 64;
const CONNECTION_AGE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Pool(Mutex<Vec<Connection>>);

struct Connection {
    /// Each call under way holds a clone.
    channel: Arc<Channel>,
    opened: Instant,
    calls: u32,
}

impl Connection {
    fn calls_under_way(&self) -> usize {
        Arc::strong_count(&self.channel) - 1
    }
}

impl Pool {
    /// An idle connection, or else a new one, or else the least busy. Hold it until the call ends.
    pub fn lend<E>(&self, open: impl FnOnce() -> Result<Channel, E>) -> Result<Arc<Channel>, E> {
        let mut all = self.0.lock();
        all.retain(|it| it.calls < CONNECTION_CALLS && it.opened.elapsed() < CONNECTION_AGE);
        let is_full = all.len() >= CONNECTIONS;
        let least_busy = all
            .iter_mut()
            .min_by_key(|it| (it.calls_under_way(), it.calls));
        if let Some(connection) = least_busy.filter(|it| is_full || it.calls_under_way() == 0) {
            connection.calls += 1;
            return Ok(connection.channel.clone());
        }
        let channel = Arc::new(open()?);
        all.push(Connection {
            channel: channel.clone(),
            opened: Instant::now(),
            calls: 1,
        });
        Ok(channel)
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
