//! Runs the ownership protocol against the hub's Leases.
//!
//! A controller joins with [`Fleet::start`], and a simulator with [`Fleet::join`]. Commands that only
//! look use [`FleetView::load`].

mod announce;
mod driver;
mod dynamic;
mod fleet;
mod format;
mod hub_store;
mod leases;
mod process_lock;
mod start;
mod startup_wait;
mod store;
mod view;

pub use fleet::{Fleet, Identity, MAX_REPORT_BYTES, NoLease};
pub use format::{FORMAT, timestamp};
pub use leases::set_drained;
pub use start::{Config, StartError};
pub use store::{LeaseStore, Watched};
pub use view::{FleetView, ReplicaView};
