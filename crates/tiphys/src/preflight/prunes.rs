//! The Applications that the prune limit would have stopped.

use serde::Deserialize;
use serde_json::Value;
use tiphys_argocd::Application;
use tiphys_argocd::names::annotation;
use tiphys_reconcile::prune::{PruneLimit, foresee_limit};

use super::{Finding, Level};

pub fn check(stored: &Value, limit: PruneLimit) -> Option<Finding> {
    let app = Application::deserialize(stored).ok()?;
    let reason = foresee_limit(&app, limit)?;
    let message = format!(
        "Tiphys would have put off the prunes of its last sync, because {reason}: if that is routine, annotate it with {}",
        annotation::PRUNE_LIMIT
    );
    let object = format!("Application {}", app.qualified_name());
    Some(Finding::new(Level::Difference, object, message))
}
