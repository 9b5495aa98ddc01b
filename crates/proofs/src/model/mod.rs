//! An exhaustive check of safety, on the state machine that ships.
//!
//! From each opening it tries every order of requests, answers, watch updates, ends of work and
//! steps of the clock, with every placing of a few faults. The bounds are those two budgets.

mod node;
mod state;

use std::sync::Arc;

use stateright::{Checker, HasDiscoveries, Model, Property};
use tiphys_ownership::{Name, Time, WatchEvent};

use self::node::{Message, Node, PROBES, RENEW};
use self::state::{Action, State};
use crate::Bug;
use crate::estate::{Estate, LARGE};

const EXCLUSIVE: &str = "no two replicas may write for one Application";
const TAKEOVER: &str = "the second replica comes to own an Application";

const NO_TIME: &[u64] = &[];
/// Time enough to plan and to retry, but for no lease to run out.
const MOMENTS: &[u64] = &[300];
/// Time enough to evict a replica, and then to plan.
const EVICTION: &[u64] = &[RENEW, RENEW, 300];

#[derive(Clone, Copy, Debug)]
enum Opening {
    /// The replicas have joined, and have just learnt of a destination that has no record.
    Cold,
    /// The first replica owns the destination.
    Owned,
    /// The first replica owns it, and its renewal has been on its way for so long that the others
    /// are about to evict it.
    Silent,
    /// The first replica, which is the planner, has released it and names no successor, and the
    /// others are about to step in.
    Vacant,
    /// The first replica owns it, and has just had SIGTERM.
    Leaving,
    /// The first replica owns it, and has just learnt that it has grown enough to be split.
    Splitting,
}

#[derive(Clone, Copy, Debug)]
struct Bounds {
    opening: Opening,
    replicas: usize,
    clock: &'static [u64],
    faults: u8,
    bug: Option<Bug>,
}

fn bounds(opening: Opening, replicas: usize, clock: &'static [u64], faults: u8) -> Bounds {
    Bounds {
        opening,
        replicas,
        clock,
        faults,
        bug: None,
    }
}

impl State {
    /// Lets `step` pass, and then everything happen that is `allowed` to.
    fn play(&mut self, step: u64, allowed: impl Fn(&Self, Action) -> bool) {
        self.pass_time(step);
        loop {
            let mut actions = Vec::new();
            self.ordinary_actions(&mut actions);
            let Some(action) = actions.into_iter().find(|&action| allowed(self, action)) else {
                return;
            };
            self.apply(action, None);
        }
    }

    /// Whether an action is a renewal or a watch update of a replica other than the first.
    fn is_routine_of_the_rest(&self, action: Action) -> bool {
        match action {
            Action::Complete(index @ 1.., number) => {
                let (node, own) = (
                    &self.nodes[index],
                    Name::Replica(self.nodes[index].replica.id()),
                );
                matches!(&node.messages[number], Message::Write(write) if write.name == own)
            }
            action => matches!(action, Action::WatchCatchesUp(1..)),
        }
    }

    fn learn(&mut self, applications: u32) {
        let mut estate = Estate::default();
        estate.crowds[0] = applications;
        let (now, workload) = (self.now, estate.knowledge().workload);
        for index in 0..self.nodes.len() {
            self.change(index, |node| {
                node.replica.set_workload(now, workload.clone())
            });
        }
    }

    fn writers(&self, probe: usize) -> usize {
        self.nodes
            .iter()
            .filter(|node| node.permits.may_write(probe, self.now))
            .count()
    }
}

impl Model for Bounds {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        let mut state = State {
            now: Time(1_000),
            hub: Arc::default(),
            nodes: (0..self.replicas)
                .map(|index| Node::new(index).into())
                .collect(),
            strays: Vec::new(),
            clock: self.clock,
            faults_left: self.faults,
        };
        let (now, empty) = (state.now, state.hub.snapshot());
        for index in 0..self.replicas {
            state.change(index, |node| {
                node.permits.hides_work = self.bug == Some(Bug::ReleaseBeforeWritesEnd);
                node.replica
                    .handle_watch(now, WatchEvent::Reset(empty.clone()));
            });
        }
        state.learn(if let Opening::Cold = self.opening {
            0
        } else {
            1
        });
        (0..3).for_each(|_| state.play(300, |_, _| true));
        state.pass_time(300);
        let now = state.now;
        match self.opening {
            Opening::Cold => state.learn(1),
            Opening::Owned => {}
            Opening::Silent => {
                for step in [RENEW, RENEW, 300] {
                    state.play(step, State::is_routine_of_the_rest);
                }
            }
            Opening::Vacant => {
                state.change(0, |node| node.replica.set_workload(now, Arc::default()));
                state.play(0, |_, _| true);
                state.play(3_100, State::is_routine_of_the_rest);
            }
            Opening::Leaving => state.change(0, |node| node.leave(now)),
            Opening::Splitting => state.learn(LARGE),
        }
        assert!(!second_writes(&state), "the opening is already over");
        vec![state]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        state.ordinary_actions(actions);
        actions.push(Action::TimePasses);
        if state.faults_left > 0 {
            actions.extend(state.faults(self.bug).into_iter().map(Action::Fault));
        }
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut next = state.clone();
        next.apply(action, self.bug).map(|()| next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(EXCLUSIVE, |_, state: &State| {
                (0..PROBES.len()).all(|probe| state.writers(probe) <= 1)
            }),
            // Without this, bounds too tight for anything to happen would pass.
            Property::sometimes(TAKEOVER, |_, state| second_writes(state)),
        ]
    }
}

fn second_writes(state: &State) -> bool {
    (0..PROBES.len()).any(|probe| state.nodes[1].permits.may_write(probe, state.now))
}

fn explore(bounds: Bounds) -> impl Checker<Bounds> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let checker = bounds
        .checker()
        .threads(cores)
        .finish_when(HasDiscoveries::AnyFailures);
    checker.spawn_dfs().join()
}

fn check(cases: &[Bounds]) {
    for &bounds in cases {
        let checker = explore(bounds);
        println!("{:>9} states: {bounds:?}", checker.unique_state_count());
        if let Some(path) = checker.discovery(EXCLUSIVE) {
            panic!(
                "two owners from {bounds:?} after {:#?}",
                path.into_actions()
            );
        }
        assert!(
            checker.discovery(TAKEOVER).is_some(),
            "nothing changes hands in {bounds:?}"
        );
    }
}

#[test]
fn two_replicas_never_share_an_application() {
    check(&[
        bounds(Opening::Cold, 2, NO_TIME, 1),
        bounds(Opening::Owned, 2, EVICTION, 0),
        bounds(Opening::Vacant, 2, NO_TIME, 2),
        bounds(Opening::Leaving, 2, NO_TIME, 1),
        bounds(Opening::Splitting, 2, NO_TIME, 1),
    ]);
}

#[test]
fn three_replicas_never_share_an_application() {
    check(&[
        bounds(Opening::Silent, 3, NO_TIME, 0),
        bounds(Opening::Vacant, 3, NO_TIME, 1),
        bounds(Opening::Leaving, 3, MOMENTS, 0),
        bounds(Opening::Splitting, 3, NO_TIME, 0),
    ]);
}

#[test]
fn the_planted_bugs_are_caught() {
    for (bug, bounds) in [
        (
            Bug::NoWaitBeforeEviction,
            bounds(Opening::Owned, 2, NO_TIME, 1),
        ),
        (
            Bug::ReleaseBeforeWritesEnd,
            bounds(Opening::Leaving, 2, NO_TIME, 0),
        ),
        (
            Bug::NoCompareAndSwap,
            bounds(Opening::Vacant, 3, NO_TIME, 0),
        ),
    ] {
        let checker = explore(Bounds {
            bug: Some(bug),
            ..bounds
        });
        assert!(
            checker.discovery(EXCLUSIVE).is_some(),
            "{bug:?} went unnoticed"
        );
    }
}
