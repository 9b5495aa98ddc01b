//! A Permit for the tests of other crates, with the means to take it away.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::Permit;
use crate::permit::{Shared, Standing};

/// A Permit that lasts a day.
pub fn permit() -> Permit {
    permit_until(Instant::now() + Duration::from_secs(24 * 3600))
}

/// A Permit whose lease lapses at `expires`.
pub fn permit_until(expires: Instant) -> Permit {
    Permit::new(Arc::new(Shared::new(expires, || ())))
}

/// Does to `permit` what a renewal does.
pub fn renew(permit: &Permit, expires: Instant) {
    *permit.0.shared.lease_expires.lock() = expires;
}

/// Does to `permit` what the start of a handoff does.
pub fn drain(permit: &Permit) {
    *permit.0.standing.lock() = Standing::Draining;
}

/// Does to `permit` what the end of a handoff does.
pub fn revoke(permit: &Permit) {
    permit.0.revoke();
}
