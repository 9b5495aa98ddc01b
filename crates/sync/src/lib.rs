//! Decides how a cluster is changed: when to sync, each step of a sync, and deletion.
//!
//! Nothing here does I/O or reads a clock. A [`Step`] or a [`Deletion`] is built from the stored
//! Application and a view of the cluster. Its `poll` says what to do next, and its `handle_*`
//! methods take in what came of that. Either may be dropped between any two requests, as a crash
//! would: a new one carries on from what is stored.

mod automation;
mod deletion;
mod env;
mod finalizers;
mod gate;
mod message;
mod needs;
mod outage;
mod reprieve;
mod request;
mod run;
mod step;
#[cfg(test)]
mod tests;

pub use automation::{
    Attempt, AutoSync, AutoSyncInput, SelfHeal, auto_sync, calls_for_sync, is_partial,
    last_attempt, resume_prunes,
};
pub use deletion::{
    Deletion, DeletionAction, DeletionStage, Inventory, without_deletion_finalizers,
};
pub use env::{Discovered, HealthCheck, SyncEnv, Tracker};
pub use finalizers::match_hook_finalizers;
pub use gate::{Permission, check_operation, refuse_invalid};
pub use outage::{is_ended_by_outage, tells_of_outage};
pub use reprieve::{Heir, Hold, HoldKind, Reprieve, Reprieves, put_off_by};
pub use request::{
    ApplyMethod, ApplyMode, Cause, Failure, FailureKind, Propagation, Reply, Request, Verb,
};
pub use run::{Pause, Run, StepResult};
pub use step::{Action, NewerCommit, Observation, Pair, Step, is_prunable, managed_namespace};

/// The annotation that ties a hook to the one run that created it.
pub const HOOK_STAMP: &str = "tiphys/hook-run";

/// The annotation that ties an object under `Replace=true,Force=true` to the run that created it.
pub const REPLACE_STAMP: &str = "tiphys/replace-run";

/// The annotation on an object that one Application has left to another. It holds the version that
/// the object had until then.
pub const HANDED_OVER: &str = "tiphys/handed-over";
