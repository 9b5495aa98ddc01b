//! The Kubernetes client: connections, credentials, discovery, lists, watches and guarded writes.
//!
//! Every write goes through a writer that asks for a Permit, or through [`Unpermitted`], whose uses
//! are few enough to count. A bare [`Request`] is for building such writers, and the live cache.

mod backoff;
mod connection;
mod discovery;
mod error;
mod guard;
mod hub;
mod list;
mod redact;
mod resource;
mod tcp;
mod tls;
mod watch;

pub use backoff::Backoff;
pub use connection::{
    ConfigError, Connection, ConnectionConfig, Gate, Limits, Observer, Overrides, PatchType,
    Preconditions, Propagation, Request, RequestReport, THROTTLED_RETRIES, Verb,
};
pub use discovery::{Catalog, ResolveError};
pub use error::{Cause, Details, Error, Status};
pub use guard::{guard, queue};
pub use hub::{HubWriter, Unpermitted};
pub use list::List;
pub use redact::redact;
pub use resource::{Collection, ObjectPath, Resource, group_version_path};
pub use tcp::connect_to_any;
pub use tls::client_tls;
pub use watch::{Heard, WATCH_SECONDS, WatchEvent, Watcher, watch, watch_reading};
