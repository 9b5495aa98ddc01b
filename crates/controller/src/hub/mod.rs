//! What this replica knows of the hub, kept current by watches.

mod applications;
mod definitions;
mod facts;
mod mirror;
mod stored;

pub use applications::Applications;
pub use definitions::{Compiled, Definitions};
pub(crate) use definitions::{Compiler, Inputs};
pub(crate) use mirror::{Mirror, Update, WatchHealth, follow};
pub use stored::{AppKey, Malformed, StoredApp};
