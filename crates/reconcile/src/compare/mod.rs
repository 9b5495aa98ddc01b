//! Judges an Application's targets against its live objects. Fetching those is the shell's job.
//!
//! For one [`Subject`]: get a [`Render`] through the [`Memo`], make [`Resource`]s of it and the live
//! objects, have a [`Judge`] give a [`Verdict`] on each that the memo does not know, and add them
//! up to a [`Comparison`].

mod comparison;
mod heads;
mod memo;
mod pairing;
mod render;
mod reuse;
mod stock;
mod subject;
mod targets;
#[cfg(test)]
pub(crate) mod tests;
mod verdict;

pub use comparison::{COMPARISON_CONDITIONS, Comparison, Pair};
pub use heads::{Followed, Heads, Moves};
pub use memo::{Footprint, Memo, Recalled};
pub use pairing::{Resource, resources};
pub use render::Render;
pub use stock::{Intended, allow_for_stock};
pub use subject::{Failure, Purpose, Request, Subject, namespace_metadata_changed};
pub use targets::{Role, Target, Targets};
pub use verdict::{Judge, Judgement, Parsed, PendingDryRun, Verdict};
