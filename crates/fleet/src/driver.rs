//! The loop that runs the protocol. It has a thread to itself, so busy work delays no renewal.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use futures::stream::{BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tiphys_client::Error;
use tiphys_ownership::placement::Load;
use tiphys_ownership::{
    Destination, Gate, HeldSlice, Holdings, Name, Output, RecordKey, Replica, ReplicaId, Slice,
    Snapshot, Stored, Time, Vouch, Workload, WriteResult,
};
use tokio::sync::{Notify, watch};

use crate::announce::Announcer;
use crate::startup_wait::StartupWait;
use crate::{FleetView, LeaseStore, NoLease, Watched};

/// How many answers and events are taken in before the protocol runs.
const BATCH: usize = 256;
const LONGEST_SLEEP: u64 = 60_000;
/// The view is for people, and building it takes time in a large fleet.
const VIEW_INTERVAL: Duration = Duration::from_millis(100);

/// Tokio's clock, which a simulator can pause.
pub(crate) fn instant_now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// What the rest of the process has to tell the protocol. Later news replaces earlier, so it
/// cannot grow.
#[derive(Default)]
pub(crate) struct News {
    pub workload: Option<Arc<Workload>>,
    pub standby: Option<Option<Arc<str>>>,
    pub shard_count: Option<Option<u32>>,
    pub loads: Option<Vec<(RecordKey, Load)>>,
    pub report: Option<Arc<str>>,
    pub vouches: Option<Arc<[Vouch]>>,
    pub warm: BTreeMap<Destination, Vec<Slice>>,
    pub reconciled: BTreeMap<Destination, Vec<HeldSlice>>,
    pub kept_leases: Option<Vec<ReplicaId>>,
    pub progress: bool,
    pub work_ended: bool,
    pub leave: bool,
}

#[derive(Default)]
pub(crate) struct Inbox {
    news: Mutex<News>,
    posted: Notify,
}

impl Inbox {
    pub fn post(&self, edit: impl FnOnce(&mut News)) {
        edit(&mut self.news.lock());
        self.posted.notify_one();
    }
}

enum Answer {
    Write(Name, Result<WriteResult, Error>),
    List(Result<Snapshot, Error>),
}

pub(crate) struct Driver {
    pub replica: Replica,
    pub startup_wait: Option<StartupWait>,
    /// The workload, until the wait for the other replicas is over.
    pub withheld: Option<Arc<Workload>>,
    pub gate: Arc<Gate>,
    pub inbox: Arc<Inbox>,
    pub store: Box<dyn LeaseStore>,
    pub no_lease: Arc<Mutex<Option<NoLease>>>,
    pub announcer: Announcer,
    pub holdings: watch::Sender<Arc<Holdings>>,
    pub view: watch::Sender<Arc<FleetView>>,
    pub has_left: watch::Sender<bool>,
}

/// The requests under way.
struct Traffic {
    answers: FuturesUnordered<BoxFuture<'static, Answer>>,
    watch: BoxStream<'static, Watched>,
    is_listing: bool,
}

impl Driver {
    /// Returns once the replica has left.
    pub async fn run(&mut self) {
        let mut traffic = Traffic {
            answers: FuturesUnordered::new(),
            watch: self.store.watch(),
            is_listing: true,
        };
        let mut view_due = None;
        loop {
            self.read_news();
            self.release_workload();
            self.act(&mut traffic);
            if view_due.take_if(|due| *due <= instant_now()).is_some() {
                self.view
                    .send_replace(Arc::new(FleetView::of(self.replica.leases())));
            }
            if self.replica.has_left() {
                return;
            }
            let timeout = self.replica.poll_timeout().min(self.now() + LONGEST_SLEEP);
            let timeout = self.gate.instant(timeout);
            let others = [
                view_due,
                self.startup_wait.as_ref().and_then(StartupWait::deadline),
            ];
            let wake = others.into_iter().flatten().fold(timeout, Instant::min);
            tokio::select! {
                biased;
                Some(answer) = traffic.answers.next() => self.take_answer(answer),
                Some(watched) = traffic.watch.next() => self.take_watched(watched, &mut traffic),
                () = self.inbox.posted.notified() => continue,
                () = tokio::time::sleep_until(wake.into()) => continue,
            }
            view_due.get_or_insert_with(|| instant_now() + VIEW_INTERVAL);
            self.take_waiting(&mut traffic);
        }
    }

    fn now(&self) -> Time {
        self.gate.time(instant_now())
    }

    fn read_news(&mut self) {
        let news = std::mem::take(&mut *self.inbox.news.lock());
        let (now, replica) = (self.now(), &mut self.replica);
        if let Some(workload) = news.workload
            && self.withheld.replace(workload).is_none()
            && let Some(wait) = &mut self.startup_wait
        {
            wait.begin(instant_now());
            // Any workload makes the replica active, which is what the others are waiting for.
            replica.set_workload(now, Arc::default());
        }
        if let Some(reason) = news.standby {
            replica.set_standby(reason);
        }
        if let Some(count) = news.shard_count {
            replica.set_shard_count(count);
        }
        if let Some(loads) = news.loads {
            replica.set_loads(loads);
        }
        if let Some(report) = news.report {
            replica.set_report(report);
        }
        if let Some(vouches) = news.vouches {
            replica.set_vouches(vouches);
        }
        for (destination, slices) in news.warm {
            replica.handle_warm(&destination, slices);
        }
        for (destination, slices) in news.reconciled {
            replica.handle_reconciled(&destination, slices);
        }
        if let Some(ids) = news.kept_leases {
            replica.set_kept_leases(ids);
        }
        if news.progress {
            replica.handle_progress(now);
        }
        if news.work_ended {
            replica.handle_work_ended();
        }
        if news.leave {
            replica.leave(now);
        }
    }

    fn release_workload(&mut self) {
        let members = self.replica.leases().filter_map(Stored::member);
        (self.startup_wait).take_if(|startup_wait| startup_wait.is_over(members, instant_now()));
        if self.startup_wait.is_none()
            && let Some(workload) = self.withheld.take()
        {
            self.replica.set_workload(self.now(), workload);
        }
    }

    fn act(&mut self, traffic: &mut Traffic) {
        let now = self.now();
        while let Some(output) = self.replica.poll_output(now, &self.gate) {
            match output {
                Output::Write(write) => {
                    let name = write.name;
                    let request = match name == Name::Replica(self.replica.id()) {
                        true => self.store.renew(write),
                        false => self.store.write(write),
                    };
                    let answer = request.map(move |result| Answer::Write(name, result));
                    traffic.answers.push(answer.boxed());
                }
                Output::List => traffic
                    .answers
                    .push(self.store.list().map(Answer::List).boxed()),
                Output::Rewatch if traffic.is_listing => {}
                Output::Rewatch => (traffic.watch, traffic.is_listing) = (self.store.watch(), true),
                Output::Notice(notice) => self.announcer.announce(notice),
            }
        }
        if let Some(holdings) = self.replica.poll_holdings(now)
            && holdings != **self.holdings.borrow()
        {
            let mut no_lease = self.no_lease.lock();
            match holdings.lease_valid {
                true => *no_lease = None,
                false => _ = no_lease.get_or_insert_with(|| NoLease::lost_at(instant_now())),
            }
            self.holdings.send_replace(Arc::new(holdings));
        }
    }

    fn request_ended(&mut self, purpose: &str, error: Option<&Error>) {
        self.announcer.request_ended(purpose, error);
        if let Some((no_lease, error)) = self.no_lease.lock().as_mut().zip(error) {
            no_lease.cause = Some(format!("could not {purpose}: {error}"));
        }
    }

    /// Takes in whatever else has arrived, so that a burst costs one pass and not one each.
    fn take_waiting(&mut self, traffic: &mut Traffic) {
        for _ in 0..BATCH {
            if let Some(Some(answer)) = traffic.answers.next().now_or_never() {
                self.take_answer(answer);
            } else if let Some(Some(watched)) = traffic.watch.next().now_or_never() {
                self.take_watched(watched, traffic);
            } else {
                return;
            }
        }
    }

    fn take_answer(&mut self, answer: Answer) {
        match answer {
            Answer::Write(name, result) => {
                self.request_ended("write a Lease", result.as_ref().err());
                self.replica.handle_write_result(
                    self.now(),
                    name,
                    result.unwrap_or(WriteResult::Unknown),
                );
            }
            Answer::List(result) => {
                self.request_ended("list the Leases", result.as_ref().err());
                self.replica.handle_list(self.now(), result.ok());
            }
        }
    }

    fn take_watched(&mut self, watched: Watched, traffic: &mut Traffic) {
        traffic.is_listing = matches!(watched, Watched::Listing);
        match watched {
            Watched::Listing => {}
            Watched::Event(event) => self.replica.handle_watch(self.now(), event),
            Watched::Failed(error) => self.request_ended("watch the Leases", Some(&error)),
        }
    }
}

/// However the loop ends, a panic included, no Permit outlives it.
impl Drop for Driver {
    fn drop(&mut self) {
        self.gate.close();
        self.holdings.send_replace(Arc::default());
        self.has_left.send_replace(self.replica.has_left());
    }
}
