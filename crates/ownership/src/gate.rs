//! Where Permits come from: the one piece of the protocol that other threads touch.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::permit::{Shared, Standing, Ticket};
use crate::replica::{Hold, Issuer, Phase};
use crate::{AppHash, Destination, NotOwner, Permit, Slice, Time};

/// Issues Permits for what a [`Replica`](crate::Replica) holds. Only the replica can make it do so.
#[derive(Debug)]
pub struct Gate {
    origin: (Instant, Time),
    shared: Arc<Shared>,
    by_destination: Mutex<BTreeMap<Destination, Issued>>,
    planner: Mutex<Option<Permit>>,
}

#[derive(Debug, Default)]
struct Issued {
    holds: Vec<Hold>,
    tickets: Vec<(AppHash, Weak<Ticket>)>,
}

impl Gate {
    /// `instant` and `time` are the same moment. `work_ended` runs, on any thread, when the last
    /// clone of a Permit that a handoff waits for is dropped. It must only arrange a call of
    /// [`Replica::handle_work_ended`](crate::Replica::handle_work_ended).
    pub fn new(
        instant: Instant,
        time: Time,
        work_ended: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        Self {
            origin: (instant, time),
            shared: Arc::new(Shared::new(instant, work_ended)),
            by_destination: Mutex::default(),
            planner: Mutex::default(),
        }
    }

    /// `instant` on the protocol's clock. It rounds down, which can only shorten a lease.
    pub fn time(&self, instant: Instant) -> Time {
        self.origin.1 + instant.saturating_duration_since(self.origin.0).as_millis() as u64
    }

    pub fn instant(&self, time: Time) -> Instant {
        self.origin.0 + Duration::from_millis(time - self.origin.1)
    }

    /// Permission to start work on one Application.
    pub fn permit(
        &self,
        destination: &Destination,
        hash: AppHash,
        now: Instant,
    ) -> Result<Permit, NotOwner> {
        let mut by_destination = self.by_destination.lock();
        let issued = by_destination
            .get_mut(destination)
            .ok_or(NotOwner::Unassigned)?;
        match phase_at(&issued.holds, hash).ok_or(NotOwner::Unassigned)? {
            Phase::Draining { .. } | Phase::Revoked { .. } => Err(NotOwner::HandingOff),
            Phase::Serving if now >= *self.shared.lease_expires.lock() => {
                Err(NotOwner::LeaseExpired)
            }
            Phase::Serving => {
                let permit = Permit::new(self.shared.clone());
                // Sweeping only when the list would grow keeps this constant time on average.
                if issued.tickets.len() == issued.tickets.capacity() {
                    issued
                        .tickets
                        .retain(|(_, ticket)| ticket.strong_count() > 0);
                    issued.tickets.reserve(issued.tickets.len());
                }
                issued.tickets.push((hash, Arc::downgrade(&permit.0)));
                Ok(permit)
            }
        }
    }

    /// Permission for the work that belongs to no Application. For a moment two replicas may both
    /// have it, so that work must be harmless to do twice.
    pub fn planner_permit(&self, now: Instant) -> Result<Permit, NotOwner> {
        let permit = self.planner.lock().clone().ok_or(NotOwner::Unassigned)?;
        permit.check(now).map(|()| permit)
    }

    /// Revokes every Permit and issues no more, for when the protocol can no longer run.
    pub fn close(mut self: &Self) {
        self.set_planner(false);
        for issued in std::mem::take(&mut *self.by_destination.lock()).values() {
            let tickets = issued
                .tickets
                .iter()
                .filter_map(|(_, ticket)| ticket.upgrade());
            tickets.for_each(|ticket| ticket.revoke());
        }
    }
}

fn phase_at(holds: &[Hold], hash: AppHash) -> Option<Phase> {
    let hold = holds.iter().find(|hold| hold.slice.contains(hash))?;
    Some(hold.phase)
}

impl Issuer for &Gate {
    fn renew(&mut self, expires: Time) {
        *self.shared.lease_expires.lock() = self.instant(expires);
    }

    fn set_planner(&mut self, is_planner: bool) {
        let mut planner = self.planner.lock();
        if is_planner {
            planner.get_or_insert_with(|| Permit::new(self.shared.clone()));
        } else if let Some(permit) = planner.take() {
            permit.0.revoke();
        }
    }

    fn set(&mut self, destination: &Destination, holds: &[Hold]) {
        let mut by_destination = self.by_destination.lock();
        let issued = by_destination.entry(destination.clone()).or_default();
        holds.clone_into(&mut issued.holds);
        issued.tickets.retain(|(hash, ticket)| {
            let Some(ticket) = ticket.upgrade() else {
                return false;
            };
            let phase = phase_at(holds, *hash);
            match phase {
                Some(Phase::Serving) => {}
                Some(Phase::Draining { .. }) => *ticket.standing.lock() = Standing::Draining,
                Some(Phase::Revoked { .. }) | None => ticket.revoke(),
            }
            phase.is_some()
        });
        if holds.is_empty() {
            by_destination.remove(destination);
        }
    }

    fn is_busy(&self, destination: &Destination, slice: Slice) -> bool {
        self.by_destination
            .lock()
            .get(destination)
            .is_some_and(|issued| {
                let mut tickets = issued.tickets.iter();
                tickets.any(|(hash, ticket)| slice.contains(*hash) && ticket.strong_count() > 0)
            })
    }
}
