//! One controller process: the shipped state machine and gate, on a clock of its own.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use fastrand::Rng;
use tiphys_ownership::{
    Gate, Holdings, Name, Replica, ReplicaId, Settings, Snapshot, Time, WriteResult,
};

use tiphys_ownership::testing;

use crate::Moment;
use crate::agenda::Agenda;
use crate::estate::Knowledge;
use crate::format_1::Reader;
use crate::work::Work;

/// How far a clock's rate may be from true, in thousandths. The protocol tolerates 25% between two
/// clocks; real ones differ by less than 0.1%.
pub const MAX_DRIFT: u64 = 100;

/// What happens inside a process.
#[derive(Debug)]
pub enum Happening {
    Reply(Name, WriteResult),
    Listed(Option<Snapshot>),
    /// The list with which the watch of this number begins, and where in the log it goes on.
    WatchBegan(u32, Option<(Snapshot, usize)>),
    WatchDelivers,
    Learns(Rc<Knowledge>),
    CachesWarm,
    /// It has been through each Application of these slices.
    Reconciled(Holdings),
    WorkStep,
    /// SIGTERM.
    Terminated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watch {
    Listing,
    /// Everything before this place in the hub's log has been delivered.
    At {
        cursor: usize,
        is_scheduled: bool,
    },
}

/// Until when each thing is wrong with a process.
#[derive(Clone, Copy, Debug, Default)]
pub struct Troubles {
    pub paused: Moment,
    /// Nothing passes between it and the hub.
    pub cut: Moment,
    /// Requests and replies are lost, or arrive after their sender has given up.
    pub lossy: Moment,
    pub slow: Moment,
    pub watch_stalled: Moment,
    pub watch_dropping: Moment,
    /// It learns late of edits to clusters and Applications.
    pub lagging: Moment,
    /// Its work neither completes nor lets go.
    pub wedged: Moment,
}

pub struct Process {
    /// Tells this run from others on the same host.
    pub run: u32,
    pub replica: Replica,
    pub reader: Reader,
    pub gate: Gate,
    work_ended: Arc<AtomicBool>,
    origin: Time,
    /// Its milliseconds in a true second.
    rate: u64,
    pub agenda: Agenda<Happening>,
    /// When the state machine wants to be polled.
    pub timeout: Moment,
    pub troubles: Troubles,
    pub watch: Watch,
    pub watch_number: u32,
    pub knowledge: Rc<Knowledge>,
    /// When the last edit that it will learn of reaches it.
    pub learns_at: Moment,
    pub holdings: Holdings,
    pub work: Vec<Work>,
    pub is_leaving: bool,
}

impl Process {
    pub fn new(
        run: u32,
        settings: Settings,
        reader: Reader,
        drift: u64,
        epoch: Instant,
        rng: &mut Rng,
    ) -> Self {
        let origin = Time(rng.u64(1_000..1 << 40));
        let work_ended = Arc::new(AtomicBool::new(false));
        let flag = work_ended.clone();
        let id = ReplicaId(rng.u64(..));
        Self {
            run,
            replica: match reader {
                Reader::Current => Replica::new(id, settings),
                Reader::Format1 { .. } => testing::replica_of_format_1(id, settings),
            },
            reader,
            gate: Gate::new(epoch, origin, move || flag.store(true, Ordering::Relaxed)),
            work_ended,
            origin,
            rate: rng.u64(1_000 - drift..=1_000 + drift),
            agenda: Agenda::default(),
            timeout: Moment::MAX,
            troubles: Troubles::default(),
            watch: Watch::Listing,
            watch_number: 0,
            knowledge: Rc::default(),
            learns_at: 0,
            holdings: Holdings::default(),
            work: Vec::new(),
            is_leaving: false,
        }
    }

    pub fn time(&self, now: Moment) -> Time {
        self.origin + now * self.rate / 1_000
    }

    pub fn instant(&self, now: Moment) -> Instant {
        self.gate.instant(self.time(now))
    }

    /// The first moment at which its clock shows `time`.
    pub fn moment(&self, time: Time) -> Moment {
        let scaled = (time - self.origin).checked_mul(1_000);
        scaled.map_or(Moment::MAX, |scaled| scaled.div_ceil(self.rate))
    }

    pub fn next_at(&self) -> Moment {
        self.agenda
            .next_at()
            .min(self.timeout)
            .max(self.troubles.paused)
    }

    pub fn pass_on_ended_work(&mut self) {
        if self.work_ended.load(Ordering::Relaxed) {
            self.work_ended.store(false, Ordering::Relaxed);
            self.replica.handle_work_ended();
        }
    }
}
