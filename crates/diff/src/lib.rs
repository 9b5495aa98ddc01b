//! Whether a live object differs from its target, and the patch that mends it.
//!
//! [`Rules`] are compiled once from the settings. A [`Differ`] adds one Application's rules and
//! compares its objects pair by pair. [`apply`] computes what a sync sends.
//!
//! One engine serves every kind. What it knows of built-in kinds is data: their types in
//! `data/types.txt` and their defaults in `data/defaults.txt`. Other kinds need a [`Schema`] from
//! the cluster, and only when [`Differ::needs_schema`] says so.

pub mod apply;
mod defaults;
mod differ;
mod ignore;
mod jq;
mod json_merge;
mod kinds;
mod known_types;
mod last_applied;
mod legacy;
mod managers;
mod mask;
mod pointer;
mod respect;
mod rules;
mod schema;
mod strategic;
mod structured;
#[cfg(test)]
mod tests;
mod typed;
mod updates;
mod verdict;

pub use differ::{Differ, Diffing, DryRun, Masked, Mode};
pub use ignore::BadExpression;
pub use rules::Rules;
pub use schema::{Schema, SchemaError};
pub use strategic::MissingMergeKey;
pub use structured::Violation;
pub use updates::UpdateFilter;
pub use verdict::{Diff, DiffError};

pub use tiphys_argocd::names::FIELD_MANAGER;

/// A JSON object. Its keys are sorted, as Go writes them.
type Fields = serde_json::Map<String, serde_json::Value>;
