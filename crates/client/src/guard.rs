//! Ties a write to a Permit.

use std::time::Duration;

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

/// Waits for a request's `turn` at a rate limit. A handoff cannot wait for a long queue, so a request
/// that is kept waiting during one gives up, unsent.
pub async fn queue<T>(permit: &Permit, turn: impl Future<Output = T>) -> Result<T, NotOwner> {
    const SHORT_WAIT: Duration = Duration::from_secs(1);

    let mut turn = std::pin::pin!(turn);
    loop {
        match tokio::time::timeout(SHORT_WAIT, &mut turn).await {
            Ok(turn) => return Ok(turn),
            Err(_) if permit.is_draining() => return Err(NotOwner::HandingOff),
            Err(_) => {}
        }
    }
}
