//! What is known of one cluster, as a state machine with no I/O and no clock.
//!
//! Every kind has its own watch and fails alone. The cache keeps a small record of every object,
//! and the body only of those that this replica's Applications compare.
//!
//! [`Cache`] is defined in `state`. `plan` decides which watches exist, `events` takes what they
//! report, `lookup` answers Applications, and `verify` checks the cache against the server.

mod activity;
mod budget;
mod change;
mod entry;
mod events;
mod excerpt;
mod info;
mod lookup;
mod plan;
mod queue;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod verify;
mod watch;

pub(crate) use budget::SCRIPT_ALLOWANCE;
pub use change::Change;
pub use entry::{CacheRules, Keep};
pub(crate) use entry::{Depth, Entry, Reading, Scripts};
pub(crate) use events::Recovery;
pub use info::Info;
pub(crate) use lookup::{Fetch, Query, View};
pub use lookup::{LiveError, LiveObjects};
pub(crate) use state::{Answer, Cache, Effect};
pub use store::Store;
pub(crate) use verify::{Sample, ServerList};
pub use watch::{Outage, Progress, Unlisted};
pub(crate) use watch::{WatchId, WatchKey, Written};
