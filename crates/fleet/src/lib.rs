//! Runs the ownership protocol against the hub's Leases.
//!
//! A controller joins with [`Fleet::start`]. Commands that only look use [`FleetView::load`].

mod announce;
mod driver;
mod dynamic;
mod fleet;
mod format;
mod leases;
mod start;
mod startup_wait;
mod view;

pub use fleet::Fleet;
pub use format::{FORMAT, timestamp};
pub use leases::set_drained;
pub use start::{Config, StartError};
pub use view::{FleetView, ReplicaView};
