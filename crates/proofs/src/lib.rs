//! Evidence that Tiphys keeps its promises. Never linked into `tiphys`.
//!
//! [`controller`] simulates whole replicas. The rest is about the ownership protocol alone: its
//! simulator runs the `Replica` and `Gate` that ship through a story of faults drawn from a seed, and
//! the tests add scripted stories, planted bugs and an exhaustive model check.

mod agenda;
mod checks;
pub mod controller;
mod estate;
mod faults;
mod format_1;
mod hub;
#[cfg(test)]
mod model;
mod network;
mod process;
#[cfg(test)]
mod scenarios;
mod seeds;
mod story;
mod summary;
mod work;
mod world;

pub use checks::Violation;
pub use seeds::for_each_seed;
pub use story::{Failure, replay, simulate};
pub use summary::Summary;

/// Milliseconds of true time, which no replica can read.
type Moment = u64;

/// A mistake that the harness makes on the protocol's behalf, to show that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// A replica evicts a peer without waiting for its lease to run out.
    NoWaitBeforeEviction,
    /// Work lets go of its Permit while a write is in flight, so the slice is released too soon.
    ReleaseBeforeWritesEnd,
    /// Writes to records succeed whatever version they were based on.
    NoCompareAndSwap,
    /// After an Application's destination is edited, the new owner changes the cluster at once.
    NoWaitAfterEdit,
    /// A longer term is written in format 1, so that a replica of that format reads past it.
    TermOverlooked,
    /// A replica that is cut off is taken to have exited, as a matching host name would suggest.
    ExitWithoutProof,
}
