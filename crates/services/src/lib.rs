//! Clients for Argo CD's repo-server, commit-server and Redis, and for a collector of traces.

mod commit;
mod dial;
mod grpc;
mod redis;
mod repo;
mod traces;

pub use commit::{CommitServer, CommitServerConfig, Folder, Push};
pub use dial::{Tls, TlsError, Trust};
pub use grpc::RpcError;
pub use repo::{Render, RenderError, RepoServer, RepoServerConfig, RevisionMetadata};
pub use traces::{Traces, TracesConfig, TracesError};

pub use crate::redis::{
    Compression, Json, Login, Presence, Redis, RedisConfig, RedisError, RedisObserver, Sentinel,
    Written,
};
