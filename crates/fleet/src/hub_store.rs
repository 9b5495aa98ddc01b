//! The hub as the protocol's store, over connections that keep renewals apart from all else.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use tiphys_client::{ConfigError, Connection, ConnectionConfig, Error};
use tiphys_ownership::{Change, Content, LONGEST_TERM, Snapshot, Write, WriteResult};
use tokio::time::sleep;

use crate::leases::Leases;
use crate::{LeaseStore, Watched};

/// A reply that takes longer would renew nothing.
const REQUEST_TIMEOUT: Duration = Duration::from_millis(LONGEST_TERM);
/// A socket on which a copy of a renewal goes unanswered for this long is replaced.
const COPY_TIMEOUT: Duration = Duration::from_secs(4);
const COPY_PAUSE: Duration = Duration::from_secs(1);
const PING: Duration = Duration::from_secs(5);

pub(crate) struct HubStore {
    pub leases: Leases,
    /// For this replica's own Lease alone.
    heartbeat: Leases,
    /// For copies of a renewal that is overdue.
    spare: Leases,
}

impl HubStore {
    pub fn new(hub: &ConnectionConfig) -> Result<Self, ConfigError> {
        Ok(Self {
            leases: connect(hub, REQUEST_TIMEOUT)?,
            heartbeat: connect(hub, REQUEST_TIMEOUT)?,
            spare: connect(hub, COPY_TIMEOUT)?,
        })
    }
}

/// The protocol paces its own requests, and a limit meant for reconciling must not starve it.
fn connect(hub: &ConnectionConfig, timeout: Duration) -> Result<Leases, ConfigError> {
    let mut config = hub.clone();
    let limits = &mut config.limits;
    (limits.qps, limits.concurrency, limits.timeout, limits.ping) = (0.0, 64, timeout, PING);
    Ok(Leases {
        connection: Connection::new(&config)?,
        namespace: config.namespace().to_owned(),
    })
}

impl LeaseStore for HubStore {
    fn write(&self, write: Write) -> BoxFuture<'static, Result<WriteResult, Error>> {
        let leases = self.leases.clone();
        async move { leases.write(write).await }.boxed()
    }

    /// Silence may mean a slow hub, which needs patience, or a dead socket, which needs another. So an
    /// overdue renewal is left running and also sent on a second connection. Both are conditional on
    /// the same version, so at most one lands.
    fn renew(&self, write: Write) -> BoxFuture<'static, Result<WriteResult, Error>> {
        let (heartbeat, spare) = (self.heartbeat.clone(), self.spare.clone());
        let overdue_after = match &write.change {
            Change::Update(_, Content::Member(it)) => Duration::from_millis(it.term * 3 / 8),
            _ => return async move { heartbeat.write(write).await }.boxed(),
        };
        async move {
            let copies = async {
                sleep(overdue_after).await;
                loop {
                    match spare.write(write.clone()).await {
                        Ok(result) => return Ok(result),
                        Err(_) => sleep(COPY_PAUSE).await,
                    }
                }
            };
            tokio::select! {
                biased;
                result = heartbeat.write(write.clone()) => result,
                result = copies => result,
            }
        }
        .boxed()
    }

    fn list(&self) -> BoxFuture<'static, Result<Snapshot, Error>> {
        let leases = self.leases.clone();
        async move { leases.list().await }.boxed()
    }

    fn watch(&self) -> BoxStream<'static, Watched> {
        self.leases.watch()
    }
}
