//! Decides how a cluster is changed: when to sync, each step of a sync, and deletion.
//!
//! Nothing here does I/O or reads a clock.

mod automation;
mod finalizers;
mod lifecycle;

pub use automation::{AutoSync, Circumstances, SelfHeal, auto_sync};
pub use finalizers::match_hook_finalizers;
