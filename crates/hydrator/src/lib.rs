//! The source hydrator's decisions: which Applications are hydrated together, when, and what is
//! then committed and stored.
//!
//! A [`Branch`] has one owner, which runs its [`Group`]s one at a time. Nothing here reads the
//! network or a clock.

mod commit;
mod faults;
mod group;
mod need;
mod sprig;
mod status;
mod template;
#[cfg(test)]
mod tests;

pub use commit::{commit_message, readme_template, without_tracking};
pub use faults::{Failure, admit};
pub use group::{Branch, Group, Member, destination};
pub use need::Need;
pub use status::{Run, awaited_promotion, note_compared, set_warning, take_request};
pub use template::{TemplateError, check_template};
