//! How long the health checks and jq rules of one kind may hold up its watch.
//!
//! Beyond the budget, objects enter the cache at once with Unknown health, and their scripts run
//! later in the background. The budget is whole again when none is left to run.

use std::time::Duration;

/// What one object's scripts may take for free. Ordinary ones take a hundredth of it.
pub(crate) const SCRIPT_ALLOWANCE: Duration = Duration::from_millis(10);
const BUDGET: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct ScriptBudget {
    /// Quick runs pay it back.
    overrun: Duration,
    /// A task is running the postponed scripts.
    pub is_catching_up: bool,
}

impl ScriptBudget {
    pub fn charge(&mut self, took: Duration) {
        self.overrun = (self.overrun + took).saturating_sub(SCRIPT_ALLOWANCE);
    }

    pub fn is_spent(&self) -> bool {
        self.is_catching_up || self.overrun >= BUDGET
    }
}
