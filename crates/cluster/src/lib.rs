//! A destination cluster: its live cache, and the writer that applies and deletes.
//!
//! `cache` is the state and every decision about it. `live` is the tasks that feed it, and
//! [`LiveCluster`] the handle on both.

mod cache;
mod cluster;
mod live;
mod writer;

pub use cache::{
    CacheRules, Change, Info, Keep, LiveError, LiveObjects, Outage, Progress, Store, Unlisted,
};
pub use cluster::{LiveCluster, Setup};
pub use live::Sink;
pub use writer::{Applied, ApplyError, ApplyOptions, ClusterWriter, Method, Replacing, Witness};
