//! The gRPC client of the repo-server.

mod abilities;
mod integrity;
pub(crate) mod messages;
mod pool;
mod render;
mod revisions;
mod source;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
pub use render::{Render, RenderError};
pub use revisions::RevisionMetadata;
use tiphys_argocd::Version;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tonic::Code;

use self::abilities::Needs;
use self::pool::{Connection, Pool};
use crate::dial::{Dialer, Tls, TlsError};
use crate::grpc::{Peer, RpcError, within};

const ATTEMPTS: usize = 3;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// How many connections are tried for a pod that can serve a call. During a rollout only some can.
const PODS_TRIED: usize = 8;
/// How long a version is remembered after another has been seen since.
const VERSION_MEMORY: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RepoServerConfig {
    /// `HOST:PORT`.
    pub address: String,
    /// `None` for plaintext.
    pub tls: Option<Tls>,
    /// The PEM files of a certificate and its key. They are presented whenever the first exists.
    pub client_certificate: Option<(PathBuf, PathBuf)>,
    /// Believed in place of what the repo-server says.
    pub assumed_version: Option<Version>,
    /// For each attempt. Zero waits without limit.
    pub timeout: Duration,
    pub max_message_bytes: usize,
    /// How many calls may be under way. More wait their turn.
    pub concurrency: usize,
}

impl Default for RepoServerConfig {
    fn default() -> Self {
        Self {
            address: "argocd-repo-server:8081".to_owned(),
            tls: Some(Tls::unverified()),
            client_certificate: None,
            assumed_version: None,
            timeout: Duration::from_secs(60),
            max_message_bytes: 100 << 20,
            concurrency: 30,
        }
    }
}

/// Clones share their connections and their limit.
#[derive(Clone)]
pub struct RepoServer(Arc<Shared>);

struct Shared {
    config: RepoServerConfig,
    peer: Peer,
    dialer: Arc<Dialer>,
    turns: Semaphore,
    pool: Pool,
    /// When a pod last reported each.
    versions: Mutex<BTreeMap<Version, Instant>>,
}

impl RepoServer {
    /// Checks the TLS files, which each connection reads again. Nothing is sent until the first call.
    pub fn new(config: RepoServerConfig) -> Result<Self, TlsError> {
        let identity = config.client_certificate.clone();
        Ok(Self(Arc::new(Shared {
            peer: Peer::new("repo-server", &config.address, config.max_message_bytes),
            dialer: Arc::new(Dialer::rereading(config.tls.clone(), identity, &["h2"])?),
            turns: Semaphore::new(config.concurrency.clamp(1, Semaphore::MAX_PERMITS)),
            pool: Pool::default(),
            versions: Mutex::default(),
            config,
        })))
    }

    /// The versions of the pods that have answered lately. There are two during an upgrade.
    pub fn versions(&self) -> Vec<Version> {
        self.0.versions.lock().keys().copied().collect()
    }

    /// Asks one pod, once. `None` if it answers without telling.
    pub async fn ask_version(&self, limit: Duration) -> Result<Option<Version>, RpcError> {
        within(limit, async {
            self.version_of(&*self.connection(false)?).await
        })
        .await
    }

    /// Whether a pod answers at all. It always asks, and does not wait for a turn.
    pub async fn ping(&self, limit: Duration) -> Result<(), RpcError> {
        let asked = within(limit, async {
            let connection = self.connection(false)?;
            abilities::Knowledge::default()
                .version(&self.0.peer, &connection.channel)
                .await
        });
        asked.await.map(drop)
    }

    /// Dropping the future cancels the call. `request` is asked again for each attempt.
    async fn call<Request, Reply>(
        &self,
        path: &'static str,
        needs: &Needs<'_>,
        request: impl Fn() -> Request,
    ) -> Result<Reply, RpcError>
    where
        Request: prost::Message + 'static,
        Reply: prost::Message + Default + 'static,
    {
        let mut attempts = 0;
        loop {
            let turn = self.0.turns.acquire().await;
            let outcome = within(self.0.config.timeout, self.attempt(path, needs, request())).await;
            drop(turn);
            attempts += 1;
            let code = outcome.as_ref().err().map(|error| error.code);
            if code == Some(Code::Unavailable) {
                // The others are likely to be as dead.
                self.0.pool.clear();
            }
            if attempts == ATTEMPTS
                || !matches!(code, Some(Code::Unavailable | Code::ResourceExhausted))
            {
                return outcome;
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    #[tracing::instrument(name = "repo-server", skip_all, fields(method = path))]
    async fn attempt<Request, Reply>(
        &self,
        path: &'static str,
        needs: &Needs<'_>,
        request: Request,
    ) -> Result<Reply, RpcError>
    where
        Request: prost::Message + 'static,
        Reply: prost::Message + Default + 'static,
    {
        let connection = self.able_connection(needs).await?;
        let reply = self.0.peer.call(&connection.channel, path, request).await?;
        if !needs.abilities.is_empty() && connection.was_reopened() {
            let error = std::io::Error::other(
                "another pod answered than the one that was asked what it knows",
            );
            return Err(self.0.peer.unavailable(&error));
        }
        Ok(reply)
    }

    async fn able_connection(&self, needs: &Needs<'_>) -> Result<Arc<Connection>, RpcError> {
        let mut tried = 0;
        loop {
            let connection = self.connection(tried > 0)?;
            let version = self.version_of(&connection).await?;
            let Connection {
                channel, knowledge, ..
            } = &*connection;
            tried += 1;
            match knowledge
                .objection(&self.0.peer, channel, needs, version)
                .await?
            {
                None => return Ok(connection),
                Some(_) if tried < PODS_TRIED => self.0.pool.retire(&connection),
                Some(message) => {
                    return Err(RpcError {
                        code: Code::FailedPrecondition,
                        message,
                    });
                }
            }
        }
    }

    fn connection(&self, must_be_new: bool) -> Result<Arc<Connection>, RpcError> {
        let Shared {
            peer, dialer, pool, ..
        } = &*self.0;
        let lent = pool.lend(must_be_new, || Connection::open(dialer, &peer.address));
        lent.map_err(|error| peer.unavailable(&error))
    }

    async fn version_of(&self, connection: &Connection) -> Result<Option<Version>, RpcError> {
        let version = match self.0.config.assumed_version {
            None => {
                (connection
                    .knowledge
                    .version(&self.0.peer, &connection.channel))
                .await?
            }
            assumed => assumed,
        };
        if let Some(version) = version {
            let mut versions = self.0.versions.lock();
            if versions.insert(version, Instant::now()).is_none() {
                match version.novelty() {
                    Some(warning) => tracing::warn!(parent: None, "{warning}"),
                    None => {
                        tracing::info!(parent: None, "the repo-server is of Argo CD {version}");
                    }
                }
            }
            versions.retain(|_, seen| seen.elapsed() < VERSION_MEMORY);
        }
        Ok(version)
    }
}
