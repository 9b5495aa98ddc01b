//! One replica in the model: the shipped state machine, its Permits, and its unanswered requests.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use tiphys_ownership::placement::{Method, ShardChoice};
use tiphys_ownership::testing::{self, Hold, Issuer, Phase};
use tiphys_ownership::{
    AppHash, Destination, Name, Output, Replica, ReplicaId, Settings, Slice, Snapshot, Time, Write,
    WriteResult,
};

/// Two Applications, which any split parts.
pub const PROBES: [AppHash; 2] = [AppHash(0), AppHash(u32::MAX)];
/// One renewal for each step of the model's clock. The lease and the eviction wait are the real ones.
pub const RENEW: u64 = 5_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Work {
    Serving,
    Draining,
    Revoked { expires: Time },
}

/// Stands in for the gate, and assumes the worst: whatever may be worked on is, until told to end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Permits {
    expires: Time,
    work: [Option<Work>; PROBES.len()],
    /// Plants [`Bug::ReleaseBeforeWritesEnd`](crate::Bug::ReleaseBeforeWritesEnd).
    pub hides_work: bool,
}

impl Permits {
    pub fn may_write(&self, probe: usize, now: Time) -> bool {
        match self.work[probe] {
            None => false,
            Some(Work::Serving | Work::Draining) => now < self.expires,
            Some(Work::Revoked { expires }) => now < expires,
        }
    }

    pub fn is_winding_down(&self) -> bool {
        self.work
            .iter()
            .flatten()
            .any(|work| *work != Work::Serving)
    }

    pub fn end_work(&mut self) {
        self.work = self
            .work
            .map(|work| work.filter(|work| *work == Work::Serving));
    }
}

impl Issuer for Permits {
    fn renew(&mut self, expires: Time) {
        self.expires = expires;
    }

    fn set_planner(&mut self, _: bool) {}

    fn set(&mut self, _: &Destination, holds: &[Hold]) {
        for (work, hash) in self.work.iter_mut().zip(PROBES) {
            let phase = holds
                .iter()
                .find(|hold| hold.slice.contains(hash))
                .map(|hold| hold.phase);
            *work = match (phase, *work) {
                (Some(Phase::Serving), _) => Some(Work::Serving),
                (_, None | Some(Work::Revoked { .. })) => *work,
                (Some(Phase::Draining { .. }), _) => Some(Work::Draining),
                (Some(Phase::Revoked { .. }) | None, _) => Some(Work::Revoked {
                    expires: self.expires,
                }),
            };
        }
    }

    fn is_busy(&self, _: &Destination, slice: Slice) -> bool {
        let mut work = self.work.iter().zip(PROBES);
        !self.hides_work && work.any(|(work, hash)| work.is_some() && slice.contains(hash))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Message {
    Write(Write),
    List,
    /// The hub has answered, and the answer is on its way.
    Answer(Name, WriteResult),
    Listed(Option<Snapshot>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub replica: Replica,
    pub permits: Permits,
    pub messages: Vec<Message>,
    pub is_leaving: bool,
}

impl Node {
    pub fn new(index: usize) -> Self {
        let settings = Settings {
            host: format!("host-{index}").into(),
            method: Method::Balanced,
            shard: ShardChoice::Fixed(index as u32),
            shard_count: Some(0),
        };
        Self {
            replica: testing::replica(ReplicaId(index as u64 + 1), settings, RENEW),
            permits: Permits::default(),
            messages: Vec::new(),
            is_leaving: false,
        }
    }

    pub fn leave(&mut self, now: Time) {
        self.is_leaving = true;
        self.replica.leave(now);
    }

    /// Lets the state machine act. Caches are warm at once, which only makes handoffs sooner.
    pub fn poll(&mut self, now: Time) {
        loop {
            while let Some(output) = testing::poll_output(&mut self.replica, now, &mut self.permits)
            {
                match output {
                    Output::Write(write) => self.messages.push(Message::Write(write)),
                    Output::List => self.messages.push(Message::List),
                    Output::Rewatch | Output::Notice(_) => {}
                }
            }
            let holdings = self.replica.poll_holdings(now).unwrap_or_default();
            let Some((destination, cold)) = holdings
                .destinations
                .into_iter()
                .find(|(_, it)| !it.is_warm)
            else {
                return;
            };
            self.replica.handle_warm(&destination, cold.incoming);
        }
    }
}

/// A node shared between states, and hashed only once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frozen(u64, Arc<Node>);

impl From<Node> for Frozen {
    fn from(node: Node) -> Self {
        let mut hasher = DefaultHasher::new();
        node.hash(&mut hasher);
        Self(hasher.finish(), Arc::new(node))
    }
}

impl Hash for Frozen {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.hash(hasher);
    }
}

impl Deref for Frozen {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.1
    }
}
