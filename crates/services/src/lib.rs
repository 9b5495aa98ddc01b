//! Clients for Argo CD's repo-server and Redis, and for a collector of traces.

mod dial;
mod grpc;
mod redis;
mod repo;
mod traces;

pub use dial::{Tls, TlsError, Trust};
pub use grpc::RpcError;
pub use repo::{Render, RenderError, RepoServer, RepoServerConfig, RevisionMetadata};
pub use tiphys_argocd::{Freshness, Rendered, RenderedSource};
pub use traces::{Traces, TracesConfig, TracesError};

pub use crate::redis::{
    Compression, Json, Login, Presence, Redis, RedisConfig, RedisError, RedisObserver, Sentinel,
    Written,
};
