//! Connections to Kubernetes, discovery, the live cache and apply.
//!
//! A [`Connection`] only reads. Every write goes through a writer that asks for a Permit, or
//! through [`Unpermitted`], whose uses are few enough to count.

mod backoff;
mod connection;
mod discovery;
mod error;
mod guard;
mod hub;
mod list;
mod live;
mod redact;
mod resource;
#[cfg(test)]
mod tests;
mod tls;
mod watch;
mod writer;

pub use connection::{
    ConfigError, Connection, ConnectionConfig, Limits, Observer, Overrides, PatchType,
    Preconditions, Propagation, RequestReport, Verb,
};
pub use discovery::{Catalog, ResolveError};
pub use error::{Cause, Details, Error, Status};
pub use guard::guard;
pub use hub::{HubWriter, Unpermitted};
pub use list::List;
pub use live::{
    CacheRules, Change, Info, Keep, LiveCluster, LiveError, LiveObject, LiveObjects, Outage, Setup,
    Sink, Store, Unlisted,
};
pub use resource::{Collection, ObjectPath, Resource};
pub use tls::client_tls;
pub use watch::{Heard, WatchEvent, watch, watch_reading};
pub use writer::{Applied, ApplyError, ApplyOptions, ClusterWriter, Method};
