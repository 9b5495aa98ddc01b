//! The shell of the controller: one loop, and the tasks that it starts. It fetches, waits and
//! writes, and leaves every decision to `tiphys_reconcile` and `tiphys_sync`.
//!
//! Read [`MainLoop`] to see a replica run, and `reconcile/mod.rs` to see an Application reconciled.
//! Both reach everything outside the process through [`Outside`], so the simulator runs them
//! unchanged. [`Controller`] runs them against real servers.

mod caches;
mod controller;
mod duties;
mod error;
mod hub;
mod hydrator;
mod main_loop;
mod metrics;
mod outside;
mod reconcile;
mod servers;
pub mod shadow;
mod snapshot;
mod vitals;

pub use crate::controller::Controller;
pub use crate::error::{Died, StartError};
pub use crate::hub::Hub;
pub use crate::main_loop::MainLoop;
pub use crate::metrics::{Metrics, MetricsOptions};
pub use crate::outside::{Cluster, Outside, Sources};
pub use crate::servers::Edges;
