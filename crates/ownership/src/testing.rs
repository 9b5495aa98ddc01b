//! A Permit for the tests of other crates, with the means to take it away.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Permit;
use crate::permit::{Standing, Ticket};

/// A Permit that lasts a day.
pub fn permit() -> Permit {
    permit_until(Instant::now() + Duration::from_secs(24 * 3600))
}

/// A Permit whose lease lapses at `expires`.
pub fn permit_until(expires: Instant) -> Permit {
    Permit(Arc::new(Ticket {
        standing: Mutex::new(Standing::Held),
        lease_expires: Arc::new(Mutex::new(expires)),
    }))
}

/// Does to `permit` what a renewal does.
pub fn renew(permit: &Permit, expires: Instant) {
    *permit.0.lease_expires.lock() = expires;
}

/// Does to `permit` what the start of a handoff does.
pub fn drain(permit: &Permit) {
    *permit.0.standing.lock() = Standing::Draining;
}

/// Does to `permit` what the end of a handoff does.
pub fn revoke(permit: &Permit) {
    let expires = permit.expires();
    *permit.0.standing.lock() = Standing::Revoked { expires };
}
