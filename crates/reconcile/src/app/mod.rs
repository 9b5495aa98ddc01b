//! Applications as every replica and every command knows them, whoever owns them.

mod applications;
mod details;
mod excerpt;
mod key;
mod patch;
mod stale;
mod stored;
mod summary;
mod vouches;

pub use applications::{Applications, Transition};
pub(crate) use details::ill_health;
pub use details::{Details, FailedSync, first, label};
pub use key::AppKey;
pub use patch::application_patch;
pub use stale::StaleWatch;
pub use stored::{Malformed, StoredApp};
pub use summary::{Automation, Hydration, Operation, Summary};
pub use vouches::{Checks, Renewal, Standing, Storing, Vouches, Vouching};
