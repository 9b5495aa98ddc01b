//! Connections to Kubernetes, discovery, the live cache and apply.
//!
//! A [`Connection`] only reads. Every write goes through a writer that asks for a Permit, or
//! through [`Unpermitted`], whose uses are few enough to count.

mod backoff;
mod connection;
mod error;
mod guard;
mod hub;
mod list;
mod resource;
mod watch;

pub use connection::{
    ConfigError, Connection, ConnectionConfig, FIELD_MANAGER, Limits, Observer, Overrides,
    PatchType, Preconditions, Propagation, RequestReport, Verb,
};
pub use error::{Cause, Details, Error, Status};
pub use guard::guard;
pub use hub::{HubWriter, Unpermitted};
pub use list::List;
pub use resource::{Collection, ObjectPath, Resource};
pub use watch::{WatchEvent, watch};
