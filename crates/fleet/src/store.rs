//! What the protocol needs of the place where the Leases are kept.

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use tiphys_client::Error;
use tiphys_ownership::{Snapshot, WatchEvent, Write, WriteResult};

/// The hub, or a simulator's stand-in for it. Each request must end in bounded time.
pub trait LeaseStore: Send + 'static {
    /// An error means that the write may have landed, and may still.
    fn write(&self, write: Write) -> BoxFuture<'static, Result<WriteResult, Error>>;

    /// A write to this replica's own Lease, which no other request should delay.
    fn renew(&self, write: Write) -> BoxFuture<'static, Result<WriteResult, Error>> {
        self.write(write)
    }

    /// A consistent read of every Lease.
    fn list(&self) -> BoxFuture<'static, Result<Snapshot, Error>>;

    /// Begins with a [`WatchEvent::Reset`], retries by itself, and never ends.
    fn watch(&self) -> BoxStream<'static, Watched>;
}

pub enum Watched {
    /// A list has begun. It may be long, and is not to be interrupted.
    Listing,
    Event(WatchEvent),
    Failed(Error),
}
