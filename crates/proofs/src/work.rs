//! What a controller does with its Permits: syncs that write to the hub and to a cluster.

use tiphys_ownership::{AppHash, ClusterPermit, Destination, Permit};

use crate::estate::destination;
use crate::process::{Happening, Process};
use crate::world::World;
use crate::{Bug, Moment, Violation};

/// How long a new owner waits, on its own clock, after it finds the destination edited.
const EDIT_WAIT: u64 = 10_000;
const MAX_AT_ONCE: usize = 3;

pub struct Work {
    pub application: usize,
    pub hash: AppHash,
    pub destination: Destination,
    /// `None` only with [`Bug::ReleaseBeforeWritesEnd`].
    pub permit: Option<Permit>,
    pub cluster_permit: Option<ClusterPermit>,
    /// The edit that it is waiting out, and until when.
    waiting: Option<(u32, Moment)>,
    /// When the write in flight lands or is aborted.
    pub writing_until: Moment,
    ends_at: Moment,
    /// It ignores a handoff, as work stuck in a long call does.
    is_stubborn: bool,
}

impl Work {
    /// Whether it may send a write now, or has one in flight.
    pub fn is_live(&self, process: &Process, now: Moment) -> bool {
        let is_permitted = |permit: &Permit| permit.check(process.instant(now)).is_ok();
        now < self.writing_until || self.permit.as_ref().is_some_and(is_permitted)
    }
}

impl World {
    /// Has work begin again, at once, and go on until `until`.
    pub fn resume_work(&mut self, until: Moment) {
        self.work_until = until;
        for process in self.hosts.iter_mut().flatten() {
            process.agenda.add(self.now, Happening::WorkStep);
        }
    }

    pub fn step_work(&mut self, host: usize) -> Result<(), Violation> {
        let now = self.now;
        let Some(process) = &mut self.hosts[host] else {
            return Ok(());
        };
        if now < self.work_until || !process.work.is_empty() {
            process
                .agenda
                .add(now + self.rng.u64(200..2_500), Happening::WorkStep);
        }
        if now < process.troubles.wedged {
            return Ok(());
        }
        let mut works = std::mem::take(&mut process.work);
        if now < self.work_until && works.len() < MAX_AT_ONCE {
            works.extend(self.begin_work(host, &works));
        }
        works.retain_mut(|work| self.advance_work(host, work).is_some());
        if works
            .iter()
            .any(|work| Some(work.application) == self.poison)
        {
            self.crash_in_place(host, 2_000);
            return Ok(());
        }
        if let Some(process) = &mut self.hosts[host] {
            process.work = works;
        }
        self.check_work(host)
    }

    /// Takes up an Application as this process knows it, which may be as it once was.
    fn begin_work(&mut self, host: usize, under_way: &[Work]) -> Option<Work> {
        let process = self.hosts[host].as_ref()?;
        let known = &process.knowledge.applications;
        let first = self.rng.usize(..known.len().max(1));
        (first..known.len()).chain(0..first).find_map(|index| {
            let (destination, hash) = (destination(known[index].destination), known[index].hash);
            let held = process.holdings.find(&destination, hash);
            if under_way.iter().any(|work| work.application == index)
                || held.is_some_and(|held| held.quarantine.is_some())
            {
                return None;
            }
            let permit = process
                .gate
                .permit(&destination, hash, process.instant(self.now))
                .ok()?;
            Some(Work {
                application: index,
                hash,
                destination,
                permit: Some(permit),
                cluster_permit: None,
                waiting: None,
                writing_until: 0,
                ends_at: self.now + self.rng.u64(1_000..25_000),
                is_stubborn: self.now < self.faults_until && self.rng.u8(..8) == 0,
            })
        })
    }

    /// `None` once the work has ended.
    fn advance_work(&mut self, host: usize, work: &mut Work) -> Option<()> {
        let (now, process) = (self.now, self.hosts[host].as_ref()?);
        if now < work.writing_until {
            return Some(());
        }
        let (permit, instant) = (work.permit.as_ref()?, process.instant(now));
        let must_end = permit.is_draining() || now >= self.work_until;
        if now >= work.ends_at || must_end && !work.is_stubborn {
            return None;
        }
        if permit.check(instant).is_err() || now < process.troubles.cut || now < self.hub_down_until
        {
            return Some(());
        }

        // A consistent read of the Application, made only now and then.
        if work.cluster_permit.is_none() || self.rng.u8(..4) == 0 {
            let application = &mut self.estate.applications[work.application];
            if destination(application.destination) != work.destination {
                return None;
            }
            if application.compared_to != application.destination
                && self.bug != Some(Bug::NoWaitAfterEdit)
            {
                work.cluster_permit = None;
                let waiting = work.waiting.filter(|(edit, _)| *edit == application.edits);
                let until = process.moment(process.time(now) + EDIT_WAIT);
                if now
                    < work
                        .waiting
                        .insert(waiting.unwrap_or((application.edits, until)))
                        .1
                {
                    return Some(());
                }
            }
            application.compared_to = application.destination;
            work.cluster_permit
                .get_or_insert_with(|| permit.for_cluster(instant))
                .renew(instant);
        }

        if work.cluster_permit.as_ref()?.check(instant).is_ok() {
            let aborted = process.moment(process.gate.time(permit.expires()));
            work.writing_until = aborted.min(now + self.rng.u64(10..2_500));
            self.summary.cluster_writes += 1;
            if self.bug == Some(Bug::ReleaseBeforeWritesEnd) {
                (work.permit, work.cluster_permit) = (None, None);
            }
        }
        Some(())
    }
}
