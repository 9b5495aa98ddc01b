//! The simulated fleet, and the loop that moves it through time.

use std::fmt;
use std::rc::Rc;
use std::time::Instant;

use fastrand::Rng;
use tiphys_ownership::placement::{Method, ShardChoice};
use tiphys_ownership::{Destination, Notice, Output, ReplicaId, Settings, WatchEvent};

use crate::agenda::Agenda;
use crate::estate::{Estate, Knowledge, destination};
use crate::format_1::Reader;
use crate::hub::Hub;
use crate::network::{Request, ReturnPath};
use crate::process::{Happening, Process, Watch};
use crate::{Bug, Moment, Summary, Violation};

pub const HOSTS: usize = 5;

/// What happens outside the processes.
#[derive(Debug)]
pub enum Event {
    Arrives(Request, Option<ReturnPath>),
    Starts(usize),
    /// A watch that has lost events ends, as Kubernetes promises, with a new list.
    WatchBreaks(usize),
}

pub struct World {
    pub now: Moment,
    pub rng: Rng,
    pub agenda: Agenda<Event>,
    pub hub: Hub,
    pub log: Vec<WatchEvent>,
    pub hub_down_until: Moment,
    /// Until when each write takes how long.
    pub hub_slow: (Moment, Moment),
    /// Until then four requests in five are turned away.
    pub hub_throttled_until: Moment,
    /// Of a hundred processes that start, how many read only format 1.
    pub percent_of_format_1: u8,
    /// For each host, the ids in its lock file.
    pub exited: [Vec<ReplicaId>; HOSTS],
    pub hosts: [Option<Process>; HOSTS],
    pub estate: Estate,
    pub knowledge: Rc<Knowledge>,

    pub method: Method,
    pub is_dynamic: bool,
    pub shard_count: u32,
    pub drift: u64,
    pub bug: Option<Bug>,
    /// The Application that kills whoever works on it.
    pub poison: Option<usize>,
    pub faults_until: Moment,
    /// After this no work begins, which makes a long calm cheap.
    pub work_until: Moment,
    pub deletes_records: bool,
    pub no_starts_until: Moment,

    /// The destinations that lack an owner, and since when; and those that did, from and until.
    pub gaps: Vec<(Destination, Moment)>,
    pub closed_gaps: Vec<(Destination, Moment, Moment)>,
    pub last_record_write: Moment,
    /// The host of each crash so far.
    pub crashes: Vec<usize>,
    pub summary: Summary,
    pub is_traced: bool,
    epoch: Instant,
    runs: u32,
}

impl World {
    pub fn new(rng: Rng, estate: Estate) -> Self {
        Self {
            now: 0,
            rng,
            agenda: Agenda::default(),
            hub: Hub::default(),
            log: Vec::with_capacity(256),
            hub_down_until: 0,
            hub_slow: (0, 0),
            hub_throttled_until: 0,
            percent_of_format_1: 0,
            exited: Default::default(),
            hosts: Default::default(),
            knowledge: Rc::new(estate.knowledge()),
            estate,
            method: Method::Balanced,
            is_dynamic: false,
            shard_count: 0,
            drift: 0,
            bug: None,
            poison: None,
            faults_until: 0,
            work_until: Moment::MAX,
            deletes_records: false,
            no_starts_until: 0,
            gaps: Vec::new(),
            closed_gaps: Vec::new(),
            last_record_write: 0,
            crashes: Vec::new(),
            summary: Summary::default(),
            is_traced: false,
            epoch: Instant::now(),
            runs: 0,
        }
    }

    pub fn trace(&self, what: fmt::Arguments<'_>) {
        if self.is_traced {
            println!("{:>7} {what}", self.now);
        }
    }

    pub fn run_for(&mut self, period: Moment) -> Result<(), Violation> {
        let end = self.now + period;
        loop {
            let next_process = self
                .processes()
                .map(|(host, it)| (it.next_at(), host))
                .min();
            let (due, host) = next_process.unwrap_or((Moment::MAX, 0));
            let next = due.min(self.agenda.next_at());
            self.now = next.clamp(self.now, end);
            if next > end {
                return Ok(());
            }
            match self.agenda.take_due(self.now) {
                Some(Event::Arrives(request, path)) => self.arrive(request, path),
                Some(Event::Starts(host)) => self.start(host),
                Some(Event::WatchBreaks(host)) => self.restart_watch(host),
                None => {
                    self.step(host)?;
                    self.poll(host)?;
                }
            }
        }
    }

    pub fn start(&mut self, host: usize) {
        if self.now < self.no_starts_until {
            return self.agenda.add(self.no_starts_until, Event::Starts(host));
        }
        if self.hosts[host].is_some() {
            return;
        }
        self.trace(format_args!("host {host} starts"));
        let settings = Settings {
            host: ["host-0", "host-1", "host-2", "host-3", "host-4"][host].into(),
            method: self.method,
            shard: if self.is_dynamic {
                ShardChoice::LowestFree
            } else {
                ShardChoice::Fixed(host as u32)
            },
            shard_count: Some(self.shard_count),
        };
        self.runs += 1;
        let reader = match self.rng.u8(..100) < self.percent_of_format_1 {
            true => Reader::Format1 { bug: self.bug },
            false => Reader::Current,
        };
        let mut process = Process::new(
            self.runs,
            settings,
            reader,
            self.drift,
            self.epoch,
            &mut self.rng,
        );
        for &id in self.exited[host]
            .iter()
            .filter(|_| reader == Reader::Current)
        {
            process.replica.handle_exited(id);
        }
        process.learns_at = self.now + self.rng.u64(1..300);
        process
            .agenda
            .add(process.learns_at, Happening::Learns(self.knowledge.clone()));
        process.agenda.add(self.now + 300, Happening::WorkStep);
        self.hosts[host] = Some(process);
        self.restart_watch(host);
    }

    /// A crash after which the container starts again in the same pod.
    pub fn crash_in_place(&mut self, host: usize, restart_after: Moment) {
        let mut ids = std::mem::take(&mut self.exited[host]);
        ids.extend(self.hosts[host].as_ref().map(|it| it.replica.id()));
        self.crash(host, Some(restart_after));
        self.exited[host] = ids;
    }

    /// The loss of a pod, with its scratch volume.
    pub fn crash(&mut self, host: usize, restart_after: Option<Moment>) {
        self.exited[host].clear();
        self.trace(format_args!("host {host} crashes"));
        self.hosts[host] = None;
        self.crashes.push(host);
        self.track_gaps();
        if let Some(delay) = restart_after {
            self.agenda.add(self.now + delay, Event::Starts(host));
        }
    }

    pub fn terminate(&mut self, host: usize) {
        if let Some(process) = &mut self.hosts[host] {
            process.is_leaving = true;
            process.agenda.add(self.now, Happening::Terminated);
        }
    }

    /// Lets every process know, sooner or later, that the estate has changed.
    pub fn publish_estate(&mut self) {
        self.knowledge = Rc::new(self.estate.knowledge());
        for process in self.hosts.iter_mut().flatten() {
            let soonest = self.now + self.rng.u64(1..50);
            process.learns_at = soonest.max(process.learns_at).max(process.troubles.lagging);
            process
                .agenda
                .add(process.learns_at, Happening::Learns(self.knowledge.clone()));
        }
        self.track_gaps();
    }

    /// Passes the next thing that happens to a process into its state machine.
    fn step(&mut self, host: usize) -> Result<(), Violation> {
        let Some(process) = &mut self.hosts[host] else {
            return Ok(());
        };
        let time = process.time(self.now);
        let (replica, reader) = (&mut process.replica, process.reader);
        if self.now >= process.troubles.wedged {
            replica.handle_progress(time);
        }
        match process.agenda.take_due(self.now) {
            None => {}
            Some(Happening::Reply(name, result)) => {
                replica.handle_write_result(time, name, reader.result(result))
            }
            Some(Happening::Listed(snapshot)) => {
                replica.handle_list(time, snapshot.map(|it| reader.snapshot(it)))
            }
            Some(Happening::WatchBegan(number, _)) if number != process.watch_number => {}
            Some(Happening::WatchBegan(_, None)) => {
                self.agenda.add(self.now + 500, Event::WatchBreaks(host))
            }
            Some(Happening::WatchBegan(_, Some((snapshot, cursor)))) => {
                replica.handle_watch(time, reader.event(WatchEvent::Reset(snapshot)));
                process.watch = Watch::At {
                    cursor,
                    is_scheduled: false,
                };
                self.schedule_delivery(host);
            }
            Some(Happening::WatchDelivers) => self.deliver(host),
            Some(Happening::Learns(knowledge)) => {
                replica.set_workload(time, knowledge.workload.clone());
                process.knowledge = knowledge;
            }
            Some(Happening::CachesWarm) => {
                for (destination, holding) in &process.holdings.destinations {
                    replica.handle_warm(destination, holding.incoming.clone());
                }
            }
            Some(Happening::Reconciled(holdings)) => {
                let poison = self.poison.map(|index| self.estate.applications[index]);
                let is_able = self.now >= process.troubles.wedged && reader == Reader::Current;
                for (at, mut holding) in holdings.destinations.into_iter().filter(|_| is_able) {
                    let poison = poison.filter(|it| destination(it.destination) == at);
                    holding.slices.retain(|held| {
                        held.quarantine.is_none()
                            && !poison.is_some_and(|it| held.slice.contains(it.hash))
                    });
                    replica.handle_reconciled(&at, holding.slices);
                }
            }
            Some(Happening::WorkStep) => return self.step_work(host),
            Some(Happening::Terminated) => replica.leave(time),
        }
        Ok(())
    }

    /// Does what the state machine asks, as the real driver does.
    fn poll(&mut self, host: usize) -> Result<(), Violation> {
        let now = self.now;
        let (process, time) = loop {
            let Some(process) = &mut self.hosts[host] else {
                return Ok(());
            };
            let time = process.time(now);
            process.pass_on_ended_work();
            match process.replica.poll_output(time, &process.gate) {
                Some(Output::Write(write)) => self.send(host, Request::Write(write)),
                Some(Output::List) => self.send(host, Request::List),
                Some(Output::Rewatch) if process.watch == Watch::Listing => {}
                Some(Output::Rewatch) => self.restart_watch(host),
                Some(Output::Notice(notice)) => {
                    self.trace(format_args!("host {host}: {notice:x?}"));
                    self.summary.count(&notice);
                    if let (Notice::Overruled { .. }, None) = (notice, self.bug) {
                        return Err(Violation::Overruled(host));
                    }
                }
                None => break (process, time),
            }
        };
        process.timeout = process.moment(process.replica.poll_timeout());
        if process.replica.has_left() {
            self.hosts[host] = None;
            self.trace(format_args!("host {host} exits"));
            self.track_gaps();
        } else if let Some(holdings) = process
            .replica
            .poll_holdings(time)
            .filter(|it| *it != process.holdings)
        {
            if holdings
                .destinations
                .values()
                .any(|holding| !holding.is_warm)
            {
                let slowest = if now < self.faults_until && self.rng.u8(..8) == 0 {
                    20_000
                } else {
                    1_000
                };
                process
                    .agenda
                    .add(now + self.rng.u64(1..slowest), Happening::CachesWarm);
            }
            let mut held = holdings.destinations.values().flat_map(|it| &it.slices);
            if held.any(|it| !it.reconciled && it.quarantine.is_none()) {
                let slowest = if now < self.faults_until && self.rng.bool() {
                    30_000
                } else {
                    3_000
                };
                let reconciled = Happening::Reconciled(holdings.clone());
                process
                    .agenda
                    .add(now + self.rng.u64(500..slowest), reconciled);
            }
            let is_new = |it: &&Destination| !process.holdings.destinations.contains_key(it);
            self.summary.caches_started +=
                holdings.destinations.keys().filter(is_new).count() as u64;
            process.holdings = holdings;
            self.track_gaps();
            self.check_holdings(host)?;
        }
        Ok(())
    }
}
