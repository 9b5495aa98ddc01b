//! The gRPC client of the repo-server.

mod messages;
mod pool;
mod render;
mod source;

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use http::uri::PathAndQuery;
pub use render::{Freshness, Render, RenderError, Rendered, RenderedSource};
use tokio::sync::Semaphore;
use tonic::Code;
use tonic::client::Grpc;
use tonic::transport::Channel;
use tonic_prost::ProstCodec;

use self::pool::Pool;
use crate::dial::{Dialer, Tls, TlsError};

const ATTEMPTS: usize = 3;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RepoServerConfig {
    /// `HOST:PORT`.
    pub address: String,
    /// `None` for plaintext.
    pub tls: Option<Tls>,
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
            timeout: Duration::from_secs(60),
            max_message_bytes: 100 << 20,
            concurrency: 30,
        }
    }
}

/// A failed call, worded as Go words it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("rpc error: code = {} desc = {message}", code_name(*code))]
pub struct RpcError {
    code: Code,
    message: String,
}

fn code_name(code: Code) -> String {
    match code {
        Code::Cancelled => "Canceled".to_owned(),
        code => format!("{code:?}"),
    }
}

impl RpcError {
    fn is_unanswered(&self) -> bool {
        matches!(self.code, Code::Unavailable | Code::DeadlineExceeded)
    }

    fn unavailable(address: &str, error: &dyn Error) -> Self {
        let cause = std::iter::successors(Some(error), |&error| error.source()).last();
        Self {
            code: Code::Unavailable,
            message: format!(
                "connection error: repo-server {address}: {}",
                cause.unwrap_or(error)
            ),
        }
    }
}

/// Clones share their connections and their limit.
#[derive(Clone)]
pub struct RepoServer(Arc<Shared>);

struct Shared {
    config: RepoServerConfig,
    dialer: Arc<Dialer>,
    turns: Semaphore,
    pool: Pool,
}

impl RepoServer {
    /// Reads the TLS files. Nothing is sent until the first call.
    pub fn new(mut config: RepoServerConfig) -> Result<Self, TlsError> {
        config.address = config.address.trim_start_matches("dns:///").to_owned();
        Ok(Self(Arc::new(Shared {
            dialer: Arc::new(Dialer::new(config.tls.as_ref(), &["h2"])?),
            turns: Semaphore::new(config.concurrency.clamp(1, Semaphore::MAX_PERMITS)),
            pool: Pool::default(),
            config,
        })))
    }

    /// Dropping the future cancels the call. `request` is asked again for each attempt.
    async fn call<Request, Reply>(
        &self,
        path: &'static str,
        request: impl Fn() -> Request,
    ) -> Result<Reply, RpcError>
    where
        Request: prost::Message + 'static,
        Reply: prost::Message + Default + 'static,
    {
        let limit = Some(self.0.config.timeout).filter(|limit| !limit.is_zero());
        let mut attempts = 0;
        loop {
            let turn = self.0.turns.acquire().await;
            let attempt = self.attempt(path, request());
            let outcome = tokio::time::timeout(limit.unwrap_or(Duration::MAX), attempt).await;
            drop(turn);
            attempts += 1;
            match outcome {
                Ok(Err(RpcError {
                    code: Code::Unavailable | Code::ResourceExhausted,
                    ..
                })) if attempts < ATTEMPTS => tokio::time::sleep(RETRY_PAUSE).await,
                Ok(outcome) => return outcome,
                Err(_) => {
                    return Err(RpcError {
                        code: Code::DeadlineExceeded,
                        message: "context deadline exceeded".to_owned(),
                    });
                }
            }
        }
    }

    #[tracing::instrument(name = "repo-server", skip_all, fields(method = path))]
    async fn attempt<Request, Reply>(
        &self,
        path: &'static str,
        request: Request,
    ) -> Result<Reply, RpcError>
    where
        Request: prost::Message + 'static,
        Reply: prost::Message + Default + 'static,
    {
        let (bytes, limit) = (request.encoded_len(), self.0.config.max_message_bytes);
        if bytes > limit {
            return Err(RpcError {
                code: Code::OutOfRange,
                message: format!(
                    "the request has {bytes} bytes, and ARGOCD_GRPC_MAX_SIZE_MB allows {limit}"
                ),
            });
        }
        let unavailable = |error: &dyn Error| {
            // The others are likely to be as dead.
            self.0.pool.clear();
            RpcError::unavailable(&self.0.config.address, error)
        };
        let open = || self.0.dialer.channel(&self.0.config.address);
        let channel = self
            .0
            .pool
            .lend(open)
            .map_err(|error| unavailable(&error))?;
        let mut grpc = Grpc::new(Channel::clone(&channel)).max_decoding_message_size(limit);
        let path = PathAndQuery::from_static(path);
        grpc.ready().await.map_err(|error| unavailable(&error))?;
        let mut request = tonic::Request::new(request);
        if let Some(parent) = crate::traces::traceparent() {
            request.metadata_mut().insert("traceparent", parent);
        }
        match grpc.unary(request, path, ProstCodec::default()).await {
            Ok(reply) => Ok(reply.into_inner()),
            // A status that the server sent has no source.
            Err(status) if status.source().is_some() => Err(unavailable(&status)),
            Err(status) => Err(RpcError {
                code: status.code(),
                message: status.message().to_owned(),
            }),
        }
    }
}
