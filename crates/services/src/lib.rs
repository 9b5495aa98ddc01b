//! Clients for Argo CD's repo-server and Redis.

mod dial;
mod redis;
mod repo;
#[cfg(test)]
mod tests;

pub use dial::{Tls, TlsError, Trust};
pub use repo::{
    Freshness, Render, RenderError, Rendered, RenderedSource, RepoServer, RepoServerConfig,
    RpcError,
};

pub use crate::redis::{
    Compression, Json, Login, Presence, Redis, RedisConfig, RedisError, RedisObserver, Sentinel,
    Written,
};
