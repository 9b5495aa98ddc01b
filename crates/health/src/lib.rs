//! The health of one object and of an Application.
//!
//! An [`Assessor`] judges an object by the first of: an override from `argocd-cm`, one of
//! Argo CD's bundled [`Scripts`], a built-in rule.

mod application;
mod assessor;
mod builtin;
mod lua;
mod scripts;

pub use application::{Contribution, application_health, health_cause};
pub use assessor::{AssessError, Assessor};
pub use builtin::misread_by_stock;
pub use scripts::{LoadError, Scripts};
