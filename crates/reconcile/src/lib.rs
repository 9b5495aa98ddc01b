//! Every decision of the controller. Nothing here does I/O, and the time is an argument.
//!
//! In the order in which an Application meets them:
//!
//! 1. [`app`] reads it, and [`definitions`] reads the settings, projects and Secrets around it.
//! 2. [`assign`] says whether this replica serves it, and [`schedule`] says when.
//! 3. [`compare`] judges its targets against its live objects.
//! 4. [`refresh`] turns that into a status, and perhaps an automated sync.
//! 5. [`operation`] paces the steps of a sync, which `tiphys_sync` decides.
//! 6. [`prune`] says what a sync or a cascade may not delete, and [`record`] words what it has.
//! 7. [`next`] says when to come back, and [`interruption`] does so after an error.
//!
//! [`diagnose`] says of any Application whether it is deployed, and what is in the way if not.

pub mod app;
pub mod assign;
mod claims;
pub mod cluster_info;
pub mod compare;
mod config;
pub mod definitions;
pub mod diagnose;
pub mod events;
#[cfg(test)]
mod fixtures;
pub mod interruption;
pub mod mirror;
pub mod next;
pub mod operation;
pub mod projects;
pub mod prune;
pub mod record;
pub mod refresh;
pub mod schedule;
mod scope;
mod time;

pub use config::{Config, EventFilter, Resync};
pub use scope::Scope;
pub use time::Now;
