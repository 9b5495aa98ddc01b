//! Clients for Argo CD's repo-server and Redis, and for a collector of traces.

mod dial;
mod redis;
mod repo;
mod traces;

pub use dial::{Tls, TlsError, Trust};
pub use repo::{
    Freshness, Render, RenderError, Rendered, RenderedSource, RepoServer, RepoServerConfig,
    RpcError,
};
pub use traces::{Traces, TracesConfig, TracesError};

pub use crate::redis::{
    Compression, Json, Login, Presence, Redis, RedisConfig, RedisError, RedisObserver, Sentinel,
    Written,
};
