//! The tasks around a cluster's [`Cache`](crate::cache::Cache): they make its requests, read its
//! clock and run its scripts. They decide nothing about its state.

mod discovery;
mod lookup;
mod schemas;
mod scripts;
mod shared;
mod supervisor;
mod verify;
mod watch;

pub(crate) use shared::Shared;
pub use shared::Sink;
pub(crate) use supervisor::supervise;
