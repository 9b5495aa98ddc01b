//! The resource tree that the Argo CD UI shows, and the other documents it reads from Redis.
//!
//! A cluster's cache turns every object it sees into a [`Node`] through [`Nodes`], and indexes
//! them as a [`Graph`]. [`build`] walks that graph from an Application's managed objects.

mod build;
mod documents;
mod graph;
mod hosts;
mod info;
mod node;
mod pool;
#[cfg(test)]
mod tests;
mod tree;
mod uid;

pub use build::{Managed, Orphans, Scope, build};
pub use documents::{CacheInfo, ClusterInfo, ConnectionState, ConnectionStatus, ResourceDiff};
pub use graph::{Graph, instance_of, is_ownerless, may_be_claimed};
pub use hosts::Host;
pub use node::{LiveObject, Node, Nodes, Verdicts, needs_body};
pub use tree::{Tree, TreeNode};
pub use uid::Uid;
