//! For the tests of other crates: a Permit with the means to take it away, and a replica that a
//! model checker can copy together with its Permits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::permit::{Shared, Standing};
pub use crate::replica::{Hold, Issuer, Phase};
use crate::time::Timing;
use crate::{Output, Permit, Replica, ReplicaId, STANDARD_TERM, Settings, Time};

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

/// A replica that renews every `renew` milliseconds, and is otherwise the one that ships.
pub fn replica(id: ReplicaId, settings: Settings, renew: u64) -> Replica {
    Replica::with_timing(
        id,
        settings,
        Timing {
            renew,
            ..Timing::STANDARD
        },
    )
}

/// A replica with the timing of format 1: it knows of no term but the standard one.
pub fn replica_of_format_1(id: ReplicaId, settings: Settings) -> Replica {
    let timing = Timing {
        longest_term: STANDARD_TERM,
        ..Timing::STANDARD
    };
    Replica::with_timing(id, settings, timing)
}

/// [`Replica::poll_output`] with something else in the gate's place.
pub fn poll_output(replica: &mut Replica, now: Time, issuer: &mut impl Issuer) -> Option<Output> {
    replica.poll_with(now, issuer)
}
