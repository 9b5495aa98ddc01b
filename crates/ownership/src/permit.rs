//! The proof, asked for by every write, that this replica owns an Application right now.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How old the last consistent read of an Application may be when a destination is changed for it.
pub const READ_VALIDITY: Duration = Duration::from_secs(8);

/// Why this replica may not write. None of these is the Application's fault, so none belongs in
/// its status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotOwner {
    #[error("this replica does not own the Application")]
    Unassigned,
    #[error("this replica is handing the Application to another")]
    HandingOff,
    #[error("this replica has not renewed its Lease in time")]
    LeaseExpired,
    #[error("this replica has given the Application up")]
    Revoked,
    /// Read the Application again and call [`ClusterPermit::renew`].
    #[error("the Application was last read too long ago to be sure of its destination")]
    StaleRead,
}

/// Permission to write for one Application.
///
/// While any clone lives the work counts as under way and a handoff waits for it. So take one for
/// each piece of work, never store it, and drop it soon after [`Self::is_draining`] turns true.
#[derive(Clone, Debug)]
pub struct Permit(pub(crate) Arc<Ticket>);

impl Permit {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        let standing = Mutex::new(Standing::Held);
        Self(Arc::new(Ticket { standing, shared }))
    }

    /// Call this as each request is sent.
    pub fn check(&self, now: Instant) -> Result<(), NotOwner> {
        match *self.0.standing.lock() {
            Standing::Revoked { .. } => Err(NotOwner::Revoked),
            _ if now >= *self.0.shared.lease_expires.lock() => Err(NotOwner::LeaseExpired),
            Standing::Held | Standing::Draining => Ok(()),
        }
    }

    /// When a request still in flight must be aborted. It never moves back, and moves on with each
    /// renewal: sleep until it, then ask again.
    pub fn expires(&self) -> Instant {
        match *self.0.standing.lock() {
            Standing::Revoked { expires } => expires,
            Standing::Held | Standing::Draining => *self.0.shared.lease_expires.lock(),
        }
    }

    /// Whether a handoff is waiting: stop rendering and waiting, store what is done, and let go.
    pub fn is_draining(&self) -> bool {
        !matches!(*self.0.standing.lock(), Standing::Held)
    }

    /// Permission to change the destination too. `read_sent_at` is when a consistent read (or a
    /// successful write) of the Application was *sent* whose answer named this destination.
    pub fn for_cluster(&self, read_sent_at: Instant) -> ClusterPermit {
        ClusterPermit {
            permit: self.clone(),
            read_sent_at: Arc::new(Mutex::new(read_sent_at)),
        }
    }
}

/// Permission to change a destination cluster for one Application.
///
/// After an edit of the destination, two records each give a valid [`Permit`]. The old owner is
/// stopped by the age of its last read, and the new one waits that out.
#[derive(Clone, Debug)]
pub struct ClusterPermit {
    permit: Permit,
    read_sent_at: Arc<Mutex<Instant>>,
}

impl ClusterPermit {
    /// Call this as each request is sent.
    pub fn check(&self, now: Instant) -> Result<(), NotOwner> {
        self.permit.check(now)?;
        if now < self.read_expires() {
            Ok(())
        } else {
            Err(NotOwner::StaleRead)
        }
    }

    /// Records, for every clone, a newer read that still named this destination.
    pub fn renew(&self, read_sent_at: Instant) {
        let mut known = self.read_sent_at.lock();
        *known = read_sent_at.max(*known);
    }

    /// When [`Self::check`] starts to fail unless renewed.
    pub fn read_expires(&self) -> Instant {
        *self.read_sent_at.lock() + READ_VALIDITY
    }

    pub fn permit(&self) -> &Permit {
        &self.permit
    }
}

/// What the clones of one Permit share with their issuer.
#[derive(Debug)]
pub(crate) struct Ticket {
    pub standing: Mutex<Standing>,
    pub shared: Arc<Shared>,
}

impl Ticket {
    pub fn revoke(&self) {
        let mut standing = self.standing.lock();
        if !matches!(*standing, Standing::Revoked { .. }) {
            let expires = *self.shared.lease_expires.lock();
            *standing = Standing::Revoked { expires };
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if !matches!(self.standing.get_mut(), Standing::Held) {
            (self.shared.work_ended)();
        }
    }
}

/// What all the Permits of one process share.
pub(crate) struct Shared {
    pub lease_expires: Mutex<Instant>,
    work_ended: Box<dyn Fn() + Send + Sync>,
}

impl Shared {
    pub fn new(lease_expires: Instant, work_ended: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            lease_expires: Mutex::new(lease_expires),
            work_ended: Box::new(work_ended),
        }
    }
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shared")
            .field("lease_expires", &self.lease_expires)
            .finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Standing {
    Held,
    Draining,
    /// For good. Requests in flight have until `expires`, which no renewal extends.
    Revoked {
        expires: Instant,
    },
}
