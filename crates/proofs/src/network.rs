//! Requests, replies and watch events on their way between the processes and the hub.

use tiphys_ownership::{Name, WatchEvent, Write, WriteResult};

use crate::process::{Happening, Watch};
use crate::world::{Event, World};
use crate::{Bug, Moment};

/// When the driver gives up on a request.
const TIMEOUT: Moment = 4_000;

#[derive(Debug)]
pub enum Request {
    Write(Write),
    List,
    Watch(u32),
}

/// Where a reply goes, and how long it takes.
#[derive(Clone, Copy, Debug)]
pub struct ReturnPath {
    host: usize,
    run: u32,
    delay: Moment,
}

impl Request {
    fn failure(&self) -> Happening {
        match *self {
            Self::Write(ref write) => Happening::Reply(write.name, WriteResult::Unknown),
            Self::List => Happening::Listed(None),
            Self::Watch(number) => Happening::WatchBegan(number, None),
        }
    }
}

impl World {
    pub fn send(&mut self, host: usize, request: Request) {
        let (now, rng) = (self.now, &mut self.rng);
        let Some(process) = &mut self.hosts[host] else {
            return;
        };
        let troubles = &process.troubles;
        let slowest = if now < troubles.slow { TIMEOUT / 2 } else { 20 };
        let (mut there, mut back) = (rng.u64(1..slowest), rng.u64(1..slowest));
        if let (Request::Write(_), (until, delay)) = (&request, self.hub_slow)
            && now < until
        {
            let before_commit = rng.u64(..=delay);
            (there, back) = (there + before_commit, back + delay - before_commit);
        }
        let mut reply = Some(ReturnPath {
            host,
            run: process.run,
            delay: back,
        });
        let is_cut = now < troubles.cut;
        if is_cut || now < troubles.lossy && rng.bool() {
            let gives_up = if rng.bool() { TIMEOUT } else { rng.u64(1..100) };
            process.agenda.add(now + gives_up, request.failure());
            reply = None;
            match rng.u8(..4) {
                _ if is_cut => return,
                0 => return,
                1 => there = rng.u64(1..3 * TIMEOUT),
                _ => {}
            }
        }
        self.agenda.add(now + there, Event::Arrives(request, reply));
    }

    pub fn arrive(&mut self, request: Request, path: Option<ReturnPath>) {
        let reply = match request {
            _ if self.now < self.hub_down_until => request.failure(),
            _ if self.now < self.hub_throttled_until && self.rng.u8(..5) > 0 => request.failure(),
            Request::List => Happening::Listed(Some(self.hub.snapshot())),
            Request::Watch(number) => {
                Happening::WatchBegan(number, Some((self.hub.snapshot(), self.log.len())))
            }
            Request::Write(mut write) => {
                if self.bug == Some(Bug::NoCompareAndSwap) {
                    self.hub.make_unconditional(&mut write);
                }
                Happening::Reply(write.name, self.commit(write))
            }
        };
        if let Some(path) = path
            && let Some(process) = self.hosts[path.host]
                .as_mut()
                .filter(|it| it.run == path.run)
        {
            process.agenda.add(self.now + path.delay, reply);
        }
    }

    pub fn commit(&mut self, write: Write) -> WriteResult {
        let is_record = matches!(write.name, Name::Record(_));
        let (result, event) = self.hub.apply(write, (self.now / 1_000) as i64);
        if let Some(event) = event {
            self.trace(format_args!("hub: {event:x?}"));
            self.log.push(event);
            if is_record {
                self.last_record_write = self.now;
            }
            (0..self.hosts.len()).for_each(|host| self.schedule_delivery(host));
        }
        result
    }

    pub fn schedule_delivery(&mut self, host: usize) {
        let Some(process) = &mut self.hosts[host] else {
            return;
        };
        if let Watch::At {
            cursor,
            is_scheduled: is_scheduled @ false,
        } = &mut process.watch
            && *cursor < self.log.len()
        {
            *is_scheduled = true;
            let troubles = &process.troubles;
            let slowest = if self.now < troubles.slow { 2_000 } else { 20 };
            let flows_from = self.now.max(troubles.cut).max(troubles.watch_stalled);
            process.agenda.add(
                flows_from + self.rng.u64(1..slowest),
                Happening::WatchDelivers,
            );
        }
    }

    /// Delivers the next events, which may be old by now.
    pub fn deliver(&mut self, host: usize) {
        let Some(process) = &mut self.hosts[host] else {
            return;
        };
        let Watch::At { cursor, .. } = process.watch else {
            return;
        };
        let (time, is_dropping) = (
            process.time(self.now),
            self.now < process.troubles.watch_dropping,
        );
        let pending: &[WatchEvent] = &self.log[cursor..];
        let count = if pending.len() > 1 {
            self.rng.usize(1..=pending.len())
        } else {
            pending.len()
        };
        for event in &pending[..count] {
            if !(is_dropping && self.rng.bool()) {
                process
                    .replica
                    .handle_watch(time, process.reader.event(event.clone()));
            }
        }
        process.watch = Watch::At {
            cursor: cursor + count,
            is_scheduled: false,
        };
        self.schedule_delivery(host);
    }

    pub fn restart_watch(&mut self, host: usize) {
        let Some(process) = &mut self.hosts[host] else {
            return;
        };
        process.watch = Watch::Listing;
        process.watch_number += 1;
        let number = process.watch_number;
        self.send(host, Request::Watch(number));
    }
}
