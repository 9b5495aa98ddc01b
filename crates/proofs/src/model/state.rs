//! A state of the whole fleet in the model, and everything that can happen in it.

use std::sync::Arc;

use tiphys_ownership::{Change, Name, State as Standing, Time, WatchEvent, Write, WriteResult};

use super::node::{Frozen, Message, Node};
use crate::Bug;
use crate::hub::Hub;

/// Revisions are numbered for each Lease apart, within eras that creations and deletions begin. That
/// keeps every order the protocol can see, and lets writes to different Leases commute.
const ERA: u64 = 1_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct State {
    pub now: Time,
    pub hub: Arc<Hub>,
    pub nodes: Vec<Frozen>,
    /// Writes whose senders have given up on them.
    pub strays: Vec<Write>,
    /// The steps by which time may still pass.
    pub clock: &'static [u64],
    pub faults_left: u8,
}

/// Numbers are a node, and one of its messages. Nothing ever has to happen, which covers crashes,
/// pauses, partitions and stalled watches at no cost in faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// A request is carried out and answered, or a delayed answer arrives.
    Complete(usize, usize),
    WatchCatchesUp(usize),
    WorkEnds(usize),
    StrayLands(usize),
    TimePasses,
    Fault(Fault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    DelayAnswer(usize, usize),
    /// The sender gives up. The write may land at any later time.
    LoseWrite(usize, usize),
    Terminate(usize),
    Delete(Name),
    /// Plants [`Bug::NoWaitBeforeEviction`].
    EvictAtOnce(Name),
}

impl State {
    pub fn ordinary_actions(&self, actions: &mut Vec<Action>) {
        for (index, node) in self.nodes.iter().enumerate() {
            actions
                .extend((0..node.messages.len()).map(|message| Action::Complete(index, message)));
            let seen = node.replica.leases().map(|stored| stored.version);
            if !seen.eq(self.hub.leases.values().map(|stored| stored.version)) {
                actions.push(Action::WatchCatchesUp(index));
            }
            if node.permits.is_winding_down() {
                actions.push(Action::WorkEnds(index));
            }
        }
        actions.extend((0..self.strays.len()).map(Action::StrayLands));
    }

    pub fn faults(&self, bug: Option<Bug>) -> Vec<Fault> {
        let mut faults = Vec::new();
        for (index, node) in self.nodes.iter().enumerate() {
            for (number, message) in node.messages.iter().enumerate() {
                if matches!(message, Message::Write(_) | Message::List) {
                    faults.push(Fault::DelayAnswer(index, number));
                }
                if matches!(message, Message::Write(_)) {
                    faults.push(Fault::LoseWrite(index, number));
                }
            }
            if !node.is_leaving {
                faults.push(Fault::Terminate(index));
            }
        }
        for &name in self.hub.leases.keys() {
            // The limit of the promise: see `delete_lease` in the simulator.
            let has_seen = |node: &Frozen| node.replica.leases().any(|stored| stored.name == name);
            if matches!(name, Name::Record(_)) || self.nodes.iter().all(has_seen) {
                faults.push(Fault::Delete(name));
            }
            if bug == Some(Bug::NoWaitBeforeEviction) {
                faults.push(Fault::EvictAtOnce(name));
            }
        }
        faults
    }

    pub fn apply(&mut self, action: Action, bug: Option<Bug>) -> Option<()> {
        let now = self.now;
        match action {
            Action::Complete(index, number) => {
                let answer = self.answer(self.nodes[index].messages[number].clone(), bug);
                self.change(index, |node| {
                    node.messages.remove(number);
                    match answer {
                        Message::Answer(name, result) => {
                            node.replica.handle_write_result(now, name, result)
                        }
                        Message::Listed(snapshot) => node.replica.handle_list(now, snapshot),
                        Message::Write(_) | Message::List => {
                            unreachable!("an answer is not a request")
                        }
                    }
                });
            }
            Action::WatchCatchesUp(index) => {
                let event = WatchEvent::Reset(self.hub.snapshot());
                self.change(index, |node| node.replica.handle_watch(now, event));
            }
            Action::WorkEnds(index) => self.change(index, |node| {
                node.permits.end_work();
                node.replica.handle_work_ended();
            }),
            Action::StrayLands(number) => {
                let write = self.strays.remove(number);
                (self.commit(write, bug) != WriteResult::Conflict).then_some(())?;
            }
            Action::TimePasses => {
                let (step, rest) = self.clock.split_first()?;
                self.clock = rest;
                self.pass_time(*step);
            }
            Action::Fault(fault) => {
                self.faults_left -= 1;
                self.inflict(fault, bug)?;
            }
        }
        // A write that can never land may as well never arrive.
        self.strays.retain(|write| match write.change {
            Change::Create(_) => true,
            Change::Update(version, _) | Change::Delete(version) => {
                self.hub.version(write.name) == Some(version)
            }
        });
        Some(())
    }

    fn inflict(&mut self, fault: Fault, bug: Option<Bug>) -> Option<()> {
        let now = self.now;
        match fault {
            Fault::DelayAnswer(index, number) => {
                let answer = self.answer(self.nodes[index].messages[number].clone(), bug);
                self.change(index, |node| node.messages[number] = answer);
            }
            Fault::LoseWrite(index, number) => {
                let Message::Write(write) = self.nodes[index].messages[number].clone() else {
                    return None;
                };
                self.change(index, |node| {
                    node.messages.remove(number);
                    node.replica
                        .handle_write_result(now, write.name, WriteResult::Unknown);
                });
                self.strays.push(write);
            }
            Fault::Terminate(index) => self.change(index, |node| node.leave(now)),
            Fault::Delete(name) => drop(self.commit(self.hub.deletion(name)?, bug)),
            Fault::EvictAtOnce(name) => {
                self.commit(
                    self.hub
                        .edit(name, |member| member.state = Standing::Evicted)?,
                    bug,
                );
            }
        }
        Some(())
    }

    pub fn pass_time(&mut self, step: u64) {
        self.now = self.now + step;
        (0..self.nodes.len()).for_each(|index| self.change(index, |_| ()));
    }

    pub fn change(&mut self, index: usize, change: impl FnOnce(&mut Node)) {
        let mut node = Node::clone(&self.nodes[index]);
        change(&mut node);
        node.poll(self.now);
        self.nodes[index] = node.into();
    }

    fn answer(&mut self, message: Message, bug: Option<Bug>) -> Message {
        match message {
            Message::Write(write) => Message::Answer(write.name, self.commit(write, bug)),
            Message::List => Message::Listed(Some(self.hub.snapshot())),
            answer => answer,
        }
    }

    fn commit(&mut self, mut write: Write, bug: Option<Bug>) -> WriteResult {
        let hub = Arc::make_mut(&mut self.hub);
        if bug == Some(Bug::NoCompareAndSwap) {
            hub.make_unconditional(&mut write);
        }
        let era_end = hub.revision;
        let begins_era = !matches!(write.change, Change::Update(..));
        if let Change::Update(version, _) = write.change {
            hub.revision = version.revision.0;
        }
        let (result, event) = hub.apply(write, 0);
        hub.revision = era_end
            + if begins_era && event.is_some() {
                ERA
            } else {
                0
            };
        result
    }
}
