//! Ties a write to a Permit.

use tiphys_ownership::{NotOwner, Permit};
use tokio::time::Instant;

/// Runs `write` if the Permit holds now, and drops it unfinished when the lease lapses.
///
/// Do any waiting (for a connection, for a turn) before calling this, so that the check falls as
/// close as it can to the moment of sending.
pub async fn guard<T>(permit: &Permit, write: impl Future<Output = T>) -> Result<T, NotOwner> {
    permit.check(Instant::now().into_std())?;
    let mut write = std::pin::pin!(write);
    loop {
        let expires = permit.expires();
        // The lapse comes first: a process that wakes from a freeze must not move the write on.
        tokio::select! {
            biased;
            () = tokio::time::sleep_until(expires.into()) => {}
            outcome = &mut write => return Ok(outcome),
        }
        if permit.expires() <= expires {
            return Err(permit
                .check(Instant::now().into_std())
                .err()
                .unwrap_or(NotOwner::LeaseExpired));
        }
    }
}
