//! What the operator chooses to export.

use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct MetricsOptions {
    pub application_labels: Vec<String>,
    pub application_conditions: Vec<String>,
    pub cluster_labels: Vec<String>,
    /// How often the counters of Applications, refreshes and Redis start again from zero.
    pub reset_period: Option<Duration>,
}
