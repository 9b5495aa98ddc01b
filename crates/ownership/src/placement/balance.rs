//! Evens out load by moving work from the busiest replica to the idlest, one step at a time.
//!
//! Every step leaves both replicas below the load that the donor had, so steps cannot go in circles.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::Reason;
use super::layout::{Layout, MIN_HOLDING};

/// Nothing moves while every replica is this close to the level.
const BAND_PERCENT: u64 = 10;
/// Once things move they go on until this close, and a step must gain at least this much.
const AIM_PERCENT: u64 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    Everything,
    /// Only cuts through clusters that are worth splitting.
    LargeClusters,
}

#[derive(Clone, Copy)]
struct Step {
    group: usize,
    from: usize,
    to: usize,
    /// `None` for the whole cluster.
    applications: Option<usize>,
}

/// The busiest replica that may still give something, and the idlest.
#[derive(Clone, Copy)]
struct Pair {
    from: usize,
    to: usize,
    gap: u64,
    /// What brings the nearer of the two to the level.
    wanted: u64,
    margin: u64,
}

impl Pair {
    /// The receiver must end clearly below where the donor began: by more, the more is moved.
    fn earns(self, added: u64) -> bool {
        added + self.margin.max(added / 4) <= self.gap
    }
}

pub(super) struct Balancer<'l, 'a> {
    layout: &'l mut Layout<'a>,
    /// By replica, the weight and index of each cluster that can move whole.
    whole: Vec<BTreeSet<(u64, usize)>>,
    large: Vec<usize>,
    /// Loads that cannot be divided and fill a replica by themselves: their sum and number.
    lumps: (u64, u64),
}

impl<'l, 'a> Balancer<'l, 'a> {
    pub fn new(layout: &'l mut Layout<'a>) -> Self {
        let mut whole = vec![BTreeSet::new(); layout.load.len()];
        let mut housed = vec![0; layout.load.len()];
        let (mut large, mut lumps) = (Vec::new(), Vec::new());
        for (index, group) in layout.groups.iter().enumerate() {
            match (group.home, group.is_large) {
                (Some(home), _) => housed[home] += group.weight(),
                (None, true) => large.extend(group.is_movable().then_some(index)),
                (None, false) => {
                    lumps.push(group.weight());
                    if let Some(holder) = group.sole_holder().filter(|_| group.is_movable()) {
                        whole[holder].insert((group.weight(), index));
                    }
                }
            }
        }
        lumps.extend(layout.sharers.iter().map(|&replica| housed[replica]));
        lumps.sort_unstable_by_key(|&lump| Reverse(lump));

        let mut this = Self {
            layout,
            whole,
            large,
            lumps: (0, 0),
        };
        for lump in lumps.into_iter().take(this.layout.sharers.len() - 1) {
            if lump <= this.level() {
                break;
            }
            this.lumps = (this.lumps.0 + lump, this.lumps.1 + 1);
        }
        this
    }

    /// The mean load, apart from the lumps, which would put it beyond the reach of the others.
    fn level(&self) -> u64 {
        let Layout { sharers, load, .. } = &*self.layout;
        let total: u64 = sharers.iter().map(|&replica| load[replica]).sum();
        total.saturating_sub(self.lumps.0) / (sharers.len() as u64 - self.lumps.1)
    }

    /// Whether a replica is outside the band and a move would earn its cost.
    pub fn is_uneven(&self, scope: Scope) -> bool {
        self.next_step(scope, BAND_PERCENT, &mut self.layout.sharers.clone())
            .is_some()
    }

    /// Returns whether anything moved.
    pub fn even_out(&mut self, scope: Scope) -> bool {
        let mut donors = self.layout.sharers.clone();
        let mut moved = false;
        while let Some(step) = self.next_step(scope, AIM_PERCENT, &mut donors) {
            let before = self.layout.load[step.from];
            self.take(step);
            if self.layout.load[step.from] < before {
                moved = true;
            } else {
                // The record has no room for another slice.
                donors.retain(|&donor| donor != step.from);
            }
        }
        moved
    }

    fn take(
        &mut self,
        Step {
            group,
            from,
            to,
            applications,
        }: Step,
    ) {
        if let Some(count) = applications {
            return self.layout.give_some(group, from, to, count);
        }
        let entry = (self.layout.groups[group].weight(), group);
        self.whole[from].remove(&entry);
        self.whole[to].insert(entry);
        self.layout.give_all(group, Some(from), to, Reason::Balance);
    }

    /// Drops from `donors` those that have nothing worth giving.
    fn next_step(&self, scope: Scope, percent: u64, donors: &mut Vec<usize>) -> Option<Step> {
        let (load, level) = (&self.layout.load, self.level());
        let to = self.layout.least_loaded_sharer()?;
        let slack = level / 100 * percent;
        loop {
            let from = donors.iter().copied().max_by_key(|&donor| load[donor])?;
            let (surplus, room) = (
                load[from].saturating_sub(level),
                level.saturating_sub(load[to]),
            );
            if surplus.max(room) <= slack {
                return None;
            }
            let gap = load[from] - load[to];
            let margin = (level / 100 * AIM_PERCENT).max(1);
            let wanted = surplus.min(room).max(margin).min(gap / 2);
            let pair = Pair {
                from,
                to,
                gap,
                wanted,
                margin,
            };
            let step = match scope {
                Scope::LargeClusters => self.cut(pair),
                Scope::Everything => (self.whole_that_fits(pair))
                    .or_else(|| self.cut(pair))
                    .or_else(|| self.smallest_whole(pair)),
            };
            if step.is_some() {
                return step;
            }
            donors.retain(|&donor| donor != from);
        }
    }

    fn whole_that_fits(&self, pair: Pair) -> Option<Step> {
        let largest = self.whole[pair.from]
            .range(..=(pair.wanted, usize::MAX))
            .next_back();
        Self::whole_step(pair, *largest?)
    }

    fn smallest_whole(&self, pair: Pair) -> Option<Step> {
        Self::whole_step(pair, *self.whole[pair.from].first()?)
    }

    fn whole_step(pair: Pair, (weight, group): (u64, usize)) -> Option<Step> {
        let Pair { from, to, .. } = pair;
        pair.earns(weight).then_some(Step {
            group,
            from,
            to,
            applications: None,
        })
    }

    /// Prefers a cluster that the receiver watches already.
    fn cut(&self, pair: Pair) -> Option<Step> {
        let Pair { from, to, .. } = pair;
        let steps = self.large.iter().filter_map(|&index| {
            let group = &self.layout.groups[index];
            let held = group.holding(Some(from)).filter(|&held| held > 0)?;
            let (watch, fewest) = match group.holding(Some(to)) {
                Some(_) => (0, 1),
                None => (group.cost.watch, MIN_HOLDING),
            };
            let wanted = pair.wanted.min(pair.gap.saturating_sub(watch) / 2);
            let count = usize::try_from(wanted / group.cost.application)
                .ok()?
                .max(fewest);
            let count = if held < count + MIN_HOLDING {
                held
            } else {
                count
            };
            let work = group.cost.application * count as u64;
            // A new watch must be paid for by what this replica will come to hold in all.
            let is_worth_it = count >= fewest && 2 * watch <= pair.gap && pair.earns(work + watch);
            let step = Step {
                group: index,
                from,
                to,
                applications: Some(count),
            };
            is_worth_it.then_some(((fewest, Reverse(work)), step))
        });
        steps.min_by_key(|&(rank, _)| rank).map(|(_, step)| step)
    }
}
