//! Everything that goes wrong on purpose, and the edits that users make meanwhile.

use tiphys_ownership::{Name, State};

use crate::process::Troubles;
use crate::world::{Event, HOSTS, World};
use crate::{Bug, Moment};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Crash,
    CrashInPlace,
    Terminate,
    ScaleUp,
    Pause,
    Partition,
    HubOutage,
    SlowHub,
    ThrottledHub,
    LostMessages,
    SlowLink,
    StalledWatch,
    DroppedEvents,
    LaggingInformer,
    Wedge,
    DeleteRecord,
    DeleteLease,
    Drain,
    EditCluster,
    EditDestination,
}

impl Fault {
    pub const ALL: [Self; 20] = [
        Self::Crash,
        Self::CrashInPlace,
        Self::Terminate,
        Self::ScaleUp,
        Self::Pause,
        Self::Partition,
        Self::HubOutage,
        Self::SlowHub,
        Self::ThrottledHub,
        Self::LostMessages,
        Self::SlowLink,
        Self::StalledWatch,
        Self::DroppedEvents,
        Self::LaggingInformer,
        Self::Wedge,
        Self::DeleteRecord,
        Self::DeleteLease,
        Self::Drain,
        Self::EditCluster,
        Self::EditDestination,
    ];
}

/// Longer than any lease, on the slowest clock.
const LEASE_AND_MORE: Moment = 20_000;

impl World {
    /// Inflicts `fault` on `host`, or on the whole world, until `until` if it is one that lasts.
    /// Returns `None` if it does not apply just now.
    pub fn inflict(&mut self, fault: Fault, host: usize, until: Moment) -> Option<()> {
        self.trace(format_args!("fault: {fault:?}, host {host}, until {until}"));
        let own = Name::Replica(self.hosts[host].as_ref()?.replica.id());
        let troubles: &mut Troubles = &mut self.hosts[host].as_mut()?.troubles;
        let extend = |trouble: &mut Moment| *trouble = until.max(*trouble);
        match fault {
            Fault::Crash => {
                let restart = (self.rng.u8(..4) > 0).then_some(until - self.now);
                self.crash(host, restart);
            }
            Fault::CrashInPlace => self.crash_in_place(host, (until - self.now) / 8),
            Fault::Terminate => {
                self.terminate(host);
                self.agenda.add(until, Event::Starts(host));
            }
            Fault::ScaleUp => {
                self.start((0..HOSTS).find(|&host| self.hosts[host].is_none())?);
                self.shard_count = self.processes().count() as u32;
                let told = self.hosts.iter_mut().flatten().filter(|_| self.is_dynamic);
                told.for_each(|process| process.replica.set_shard_count(Some(self.shard_count)));
            }
            Fault::Pause => extend(&mut troubles.paused),
            Fault::Partition => extend(&mut troubles.cut),
            Fault::HubOutage => extend(&mut self.hub_down_until),
            Fault::SlowHub => self.hub_slow = (until, self.rng.u64(2_000..7_000)),
            Fault::ThrottledHub => extend(&mut self.hub_throttled_until),
            Fault::LostMessages => extend(&mut troubles.lossy),
            Fault::SlowLink => extend(&mut troubles.slow),
            Fault::StalledWatch => extend(&mut troubles.watch_stalled),
            Fault::DroppedEvents => {
                extend(&mut troubles.watch_dropping);
                self.agenda.add(until, Event::WatchBreaks(host));
            }
            Fault::LaggingInformer => extend(&mut troubles.lagging),
            Fault::Wedge => extend(&mut troubles.wedged),
            Fault::DeleteRecord => {
                let destination = self.rng.choice(&self.knowledge.destinations)?;
                self.commit(self.hub.deletion(Name::Record(destination.key()))?);
            }
            Fault::DeleteLease => self.delete_lease(own)?,
            Fault::Drain => drop(self.commit(self.hub.edit(own, |member| member.drained ^= true)?)),
            Fault::EditCluster => {
                self.estate.edit_cluster(&mut self.rng);
                self.publish_estate();
            }
            Fault::EditDestination => {
                self.estate.edit_destination(&mut self.rng);
                self.publish_estate();
            }
        }
        self.summary.faults[fault as usize] += 1;
        if self.bug == Some(Bug::NoWaitBeforeEviction) && fault == Fault::Pause {
            self.commit(self.hub.edit(own, |member| member.state = State::Evicted)?);
        }
        if let (Some(Bug::ExitWithoutProof), Fault::Partition, Name::Replica(id)) =
            (self.bug, fault, own)
        {
            (self.hosts.iter_mut().flatten()).for_each(|it| it.replica.handle_exited(id));
        }
        Some(())
    }

    /// With both its Lease and its record deleted, the hub has no trace of an owner, and only those
    /// who saw that Lease know to wait. That limit of the promise is kept out of the stories.
    /// So is the deletion of a Lease with a longer term beside a replica of format 1, which waits 10 s.
    fn delete_lease(&mut self, name: Name) -> Option<()> {
        if self.percent_of_format_1 > 0 && self.hub.leases.get(&name)?.member()?.is_stretched() {
            return None;
        }
        if self.deletes_records {
            let has_seen =
                |replica: &tiphys_ownership::Replica| replica.leases().any(|it| it.name == name);
            if !self
                .processes()
                .all(|(_, process)| has_seen(&process.replica))
            {
                return None;
            }
            self.no_starts_until = self.now + LEASE_AND_MORE;
        }
        self.commit(self.hub.deletion(name)?);
        Some(())
    }
}
