//! The ownership protocol as a state machine, placement, and their simulator.

mod names;
mod permit;
pub mod placement;
#[cfg(feature = "testing")]
pub mod testing;

pub use names::{AppHash, BadDestination, Destination, ReplicaId, Slice};
pub use permit::{ClusterPermit, NotOwner, Permit, READ_VALIDITY};
