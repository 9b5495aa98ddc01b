//! Waiting for a condition instead of sleeping.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

/// How long a wait lasts. It is generous because it only matters on an overloaded machine or in
/// a test that is about to fail anyway.
pub const PATIENCE: Duration = Duration::from_secs(180);

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Waits until `condition` is true. An error counts as "not yet" and is reported on time-out, so
/// `ensure!` in the condition explains a failure.
pub fn wait_until(what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_for(what, || Ok(condition()?.then_some(())))
}

/// Waits until `attempt` has a value. An error counts as "not yet".
pub fn wait_for<T>(what: &str, attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    wait_within(PATIENCE, what, attempt)
}

/// [`wait_for`] with a limit other than [`PATIENCE`].
pub fn wait_within<T>(
    limit: Duration,
    what: &str,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let deadline = Instant::now() + limit;
    let mut pause = FIRST_PAUSE;
    loop {
        let last_error = match attempt() {
            Ok(Some(value)) => return Ok(value),
            Ok(None) => None,
            Err(error) => Some(error),
        };
        if Instant::now() >= deadline {
            let message = format!("gave up after {} s waiting for {what}", limit.as_secs());
            return Err(match last_error {
                Some(error) => error.context(message),
                None => anyhow!(message),
            });
        }
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
}
