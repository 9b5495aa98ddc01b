//! Argo CD's data: Applications, projects, Secrets, settings and tracking.
//!
//! Everything here is a pure function of stored objects. Nothing reads the network.

mod application;
mod clusters;
mod directives;
mod glob;
pub mod go;
mod loose;
pub mod names;
mod namespaces;
mod project;
mod render;
mod repositories;
mod secret;
mod settings;
mod time;
mod tracking;
mod unknown;
mod validate;
mod version;
mod wire;

pub use application::*;
pub use clusters::*;
pub use directives::{Directives, HookDeletePolicy, HookType, Options};
pub use glob::{Glob, GlobError};
pub use namespaces::NamespacePatterns;
pub use project::*;
pub use render::{Commit, CommitReference, Freshness, Rendered, RenderedSource};
pub use repositories::{Credentials, Repositories, Repository, normalize_url};
pub use secret::{Problem, Secret, SecretObject};
pub use settings::*;
pub use time::Time;
pub use tracking::{Marks, Tracking, TrackingMethod};
pub use unknown::{ACCEPTED_FIELDS_KEY, NotUnderstood, Unknown, Unread};
pub use validate::{VALIDATION_CONDITIONS, Valid, validate};
pub use version::Version;
