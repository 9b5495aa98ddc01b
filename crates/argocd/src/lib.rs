//! Argo CD's data: Applications, projects, Secrets, settings and tracking.
//!
//! Everything here is a pure function of stored objects. Nothing reads the network.

mod application;
mod directives;
mod glob;
pub mod go;
pub mod names;
mod time;
mod tracking;
mod wire;

pub use application::*;
pub use directives::{Directives, HookDeletePolicy, HookType, Options};
pub use glob::{Glob, GlobError};
pub use time::Time;
pub use tracking::{Marks, Tracking, TrackingMethod};
