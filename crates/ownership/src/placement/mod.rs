//! Decides which replica should hold which slice.
//!
//! The planner calls [`Placer::plan`] whenever it likes and turns each [`Move`] into a handoff.
//! A plan is only advice: a wrong, late or doubled one costs balance, never safety. What a
//! [`Placer`] remembers between calls only prevents moves, so a new planner starts with a new one.

mod balance;
mod board;
mod input;
mod layout;
mod load;
mod pins;
mod plan;
mod shard;
mod stock;
#[cfg(test)]
mod tests;

use std::time::Duration;

use self::balance::{Balancer, Scope};
pub use self::board::Board;
pub use self::input::{
    Assignment, Availability, Cluster, Demand, Input, Method, Registration, Replica, UnknownMethod,
};
use self::layout::Layout;
use self::load::Estimates;
pub use self::load::{Load, Meter, Usage};
use self::pins::Homes;
pub use self::plan::{Move, Plan, Reason, Warning};
pub use self::shard::{Peer, ShardChoice, ShardWarning};
pub use self::stock::{MAX_SHARDS, StockShards};
use crate::{Destination, ReplicaId};

/// How long load must stay uneven before whole clusters move for it, and how long the set of
/// replicas must stay the same before a split is undone. With steady input, movement ends within
/// twice this time plus that of the handoffs.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// The most slices into which one destination is cut.
pub const MAX_SLICES: usize = 256;

/// Plans placement, round after round.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Placer {
    phase: Phase,
    /// The replicas that shared the load in the last round, and since when.
    sharers: Vec<ReplicaId>,
    sharers_since: Duration,
    estimates: Estimates,
    stock: StockShards,
    keeps_clusters_whole: bool,
}

/// Whether whole clusters may move for the sake of balance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Phase {
    #[default]
    Even,
    /// A move would help, but the cause may pass.
    Uneven { since: Duration },
    /// A replica has joined, so unevenness will not pass by itself.
    Due,
    /// Moves continue well into the band, so that noise does not start them again.
    Evening,
}

impl Placer {
    /// One that splits no cluster, so that its plan can be written down as pins.
    pub fn keeping_clusters_whole() -> Self {
        Self {
            keeps_clusters_whole: true,
            ..Self::default()
        }
    }

    /// `now` is the time since any fixed moment. `assignments` gives the slices in a destination's
    /// record in hash order, and nothing if it has no record.
    pub fn plan<A>(
        &mut self,
        now: Duration,
        input: &Input<'_>,
        assignments: impl Fn(&Destination) -> A,
    ) -> Plan
    where
        A: IntoIterator<Item = Assignment>,
    {
        let Some(homes) = Homes::find(input, &mut self.stock) else {
            return Plan::default();
        };
        self.note_sharers(now, input.replicas, &homes);
        let costs = self.estimates.update(now, input);
        let mut layout = Layout::new(input, &homes, costs, assignments);
        if !self.keeps_clusters_whole {
            layout.find_large_clusters();
        }

        layout.place_unowned();
        if layout.merge(now.saturating_sub(self.sharers_since) >= PATIENCE) {
            self.hurry();
        }
        self.balance(now, &mut layout);

        let (moves, deferred) = layout.moves();
        Plan {
            moves,
            deferred,
            warnings: homes.warnings,
        }
    }

    fn note_sharers(&mut self, now: Duration, replicas: &[Replica], homes: &Homes) {
        let sharers = homes.sharers().map(|index| replicas[index].id);
        if sharers.clone().eq(self.sharers.iter().copied()) {
            return;
        }
        if sharers.clone().any(|id| !self.sharers.contains(&id)) {
            self.hurry();
        }
        self.sharers = sharers.collect();
        self.sharers_since = now;
    }

    fn hurry(&mut self) {
        if self.phase != Phase::Evening {
            self.phase = Phase::Due;
        }
    }

    fn balance(&mut self, now: Duration, layout: &mut Layout<'_>) {
        // Until then the picture is incomplete, and "no move helps" may only mean "not yet".
        let at_rest = layout.is_at_rest();
        let mut balancer = Balancer::new(layout);
        self.phase = match (self.phase, balancer.is_uneven(Scope::Everything)) {
            (Phase::Evening, _) | (Phase::Due, true) => Phase::Evening,
            (Phase::Due, false) if !at_rest => Phase::Due,
            (_, false) => Phase::Even,
            (Phase::Even, true) => Phase::Uneven { since: now },
            (Phase::Uneven { since }, true) if now >= since + PATIENCE => Phase::Evening,
            (waiting @ Phase::Uneven { .. }, true) => waiting,
        };
        match self.phase {
            Phase::Evening => {
                if !balancer.even_out(Scope::Everything) && at_rest {
                    self.phase = Phase::Even;
                }
            }
            Phase::Uneven { .. } if balancer.is_uneven(Scope::LargeClusters) => {
                balancer.even_out(Scope::LargeClusters);
            }
            Phase::Uneven { .. } | Phase::Even | Phase::Due => {}
        }
    }
}
