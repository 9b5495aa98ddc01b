//! A destination cluster: its live cache, and the writer that applies and deletes.

mod live;
mod writer;

pub use live::{
    CacheRules, Change, Info, Keep, LiveCluster, LiveError, LiveObject, LiveObjects, Outage, Setup,
    Sink, Store, Unlisted,
};
pub use writer::{Applied, ApplyError, ApplyOptions, ClusterWriter, Method};
