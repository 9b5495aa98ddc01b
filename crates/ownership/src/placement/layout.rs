//! One round's working copy of who holds what. It is edited freely, then compared with the records.

use std::cmp::Reverse;

use super::load::Cost;
use super::pins::{Home, Homes, Role};
use super::{Assignment, Input, MAX_SLICES, Move, Reason, Replica};
use crate::{AppHash, Destination, ReplicaId, Slice};

/// A cluster with fewer Applications is never split.
const SPLIT_FROM: usize = 64;
/// A split cluster with fewer is merged. The distance between the two keeps it from flapping.
const MERGE_BELOW: usize = 48;
/// The same pair for a cluster's weight, in per cent of a replica's fair share.
const SPLIT_ABOVE_PERCENT: u64 = 125;
const MERGE_UP_TO_PERCENT: u64 = 105;
/// Fewer Applications than this are not worth one more watch of their cluster.
pub(super) const MIN_HOLDING: usize = 10;
/// How many clusters one replica is asked to warm at once, unless their owner is going or gone.
const MAX_WARMING: usize = 4;

/// A recorded slice, or a piece of one. Replicas are indices into the input's list.
#[derive(Clone, Copy)]
struct Part<'a> {
    destination: &'a Destination,
    slice: Slice,
    applications: &'a [AppHash],
    owner: Option<usize>,
    successor: Option<usize>,
    /// Where it should be.
    holder: Option<usize>,
    /// The first reason there was to move it.
    reason: Option<Reason>,
}

impl Part<'_> {
    fn give(&mut self, to: usize, reason: Reason) {
        self.holder = Some(to);
        self.reason.get_or_insert(reason);
    }

    fn comes_before(&self, other: &Self) -> bool {
        self.destination == other.destination
            && self.slice.last.checked_add(1) == Some(other.slice.first)
    }

    /// Keeps the first `count` Applications and returns the rest, unless equal hashes prevent it.
    fn split_off(&mut self, count: usize) -> Option<Self> {
        let boundary = self.applications.get(count)?.0;
        let lower = Slice::new(self.slice.first, boundary.checked_sub(1)?);
        let (kept, rest) = self
            .applications
            .split_at(lower.select(self.applications).len());
        if kept.is_empty() {
            return None;
        }
        let upper = Slice::new(boundary, self.slice.last);
        (self.slice, self.applications) = (lower, kept);
        Some(Self {
            slice: upper,
            applications: rest,
            ..*self
        })
    }
}

/// All the parts of one cluster.
pub(super) struct Group<'a> {
    parts: Vec<Part<'a>>,
    pub cost: Cost,
    applications: usize,
    pub home: Option<usize>,
    /// Whether it is worth splitting.
    pub is_large: bool,
}

impl Group<'_> {
    /// Its weight on one replica.
    pub fn weight(&self) -> u64 {
        self.cost.of(self.applications)
    }

    /// How many Applications a replica has, if it has any part.
    pub fn holding(&self, replica: Option<usize>) -> Option<usize> {
        let held = self.parts.iter().filter(|part| part.holder == replica);
        held.map(|part| part.applications.len())
            .reduce(|a, b| a + b)
    }

    fn weight_on(&self, replica: Option<usize>) -> u64 {
        self.holding(replica)
            .map_or(0, |applications| self.cost.of(applications))
    }

    /// Each holder once.
    fn holders(&self) -> impl Iterator<Item = usize> + '_ {
        self.parts.iter().enumerate().filter_map(|(index, part)| {
            let is_first = self.parts[..index]
                .iter()
                .all(|other| other.holder != part.holder);
            part.holder.filter(|_| is_first)
        })
    }

    pub fn sole_holder(&self) -> Option<usize> {
        let first = self.parts.first()?.holder;
        first.filter(|_| self.parts.iter().all(|part| part.holder == first))
    }

    /// A handoff under way is left to finish.
    pub fn is_movable(&self) -> bool {
        self.home.is_none() && self.parts.iter().all(|part| part.successor.is_none())
    }

    fn work(&self) -> u64 {
        self.weight() - self.cost.watch
    }

    /// Moves about `count` Applications, with as few new slices as it can.
    fn give_some(&mut self, from: usize, to: usize, count: usize) {
        let mut left = count;
        while left > count / 10 {
            let Some((index, from_below)) = self.best_part(from, to, left) else {
                return;
            };
            let size = self.parts[index].applications.len();
            if size <= left {
                self.parts[index].give(to, Reason::Split);
                left -= size;
                continue;
            }
            let keep = if from_below { left } else { size - left };
            if self.parts.len() < MAX_SLICES
                && let Some(upper) = self.parts[index].split_off(keep)
            {
                self.parts.insert(index + 1, upper);
                self.parts[index + usize::from(!from_below)].give(to, Reason::Split);
            }
            return;
        }
    }

    /// Prefers a part that fits whole, then one that touches the receiver's, so that slices can
    /// join. Also says whether the receiver's part lies below.
    fn best_part(&self, from: usize, to: usize, wanted: usize) -> Option<(usize, bool)> {
        let of_receiver = |index: usize| self.parts.get(index).filter(|it| it.holder == Some(to));
        (self.parts.iter().enumerate())
            .filter(|(_, part)| part.holder == Some(from))
            .map(|(index, part)| {
                let below = index.checked_sub(1).and_then(of_receiver);
                let below = below.is_some_and(|other| other.comes_before(part));
                let above = of_receiver(index + 1).is_some_and(|other| part.comes_before(other));
                let size = part.applications.len();
                ((size <= wanted, below || above, size), index, below)
            })
            .max()
            .map(|(_, index, below)| (index, below))
    }
}

pub(super) struct Layout<'a> {
    replicas: &'a [Replica],
    roles: &'a [Role],
    pub groups: Vec<Group<'a>>,
    pub sharers: Vec<usize>,
    /// By replica.
    pub load: Vec<u64>,
    fair_share: u64,
}

impl<'a> Layout<'a> {
    pub fn new<A: IntoIterator<Item = Assignment>>(
        input: &Input<'a>,
        homes: &'a Homes,
        costs: Vec<Cost>,
        assignments: impl Fn(&Destination) -> A,
    ) -> Self {
        let mut this = Self {
            replicas: input.replicas,
            roles: &homes.roles,
            groups: Vec::with_capacity(input.clusters.len()),
            sharers: homes.sharers().collect(),
            load: vec![0; input.replicas.len()],
            fair_share: 0,
        };
        let mut shared = 0;
        for ((cluster, &home), cost) in input.clusters.iter().zip(&homes.homes).zip(costs) {
            let mut parts = Vec::with_capacity(cluster.demand.len());
            for demand in &cluster.demand {
                let mut recorded = assignments(&demand.destination).into_iter().peekable();
                let unrecorded = recorded.peek().is_none().then_some(None);
                parts.extend(recorded.map(Some).chain(unrecorded).map(|assignment| {
                    this.part(&demand.destination, &demand.applications, assignment, home)
                }));
            }
            if parts.is_empty() {
                continue;
            }
            let (home, applications) = (home.map(|it| it.replica), cluster.applications());
            let group = Group {
                parts,
                cost,
                applications,
                home,
                is_large: false,
            };
            for holder in group.holders() {
                this.load[holder] += group.weight_on(Some(holder));
            }
            if home.is_none_or(|replica| this.roles[replica] == Role::Sharer) {
                shared += group.weight();
            }
            this.groups.push(group);
        }
        this.fair_share = shared / this.sharers.len() as u64;
        this
    }

    pub fn find_large_clusters(&mut self) {
        for group in &mut self.groups {
            let is_split = group.holders().nth(1).is_some();
            let (fewest, percent, watch) = match is_split {
                true => (MERGE_BELOW, MERGE_UP_TO_PERCENT, group.cost.watch / 2),
                false => (SPLIT_FROM, SPLIT_ABOVE_PERCENT, group.cost.watch),
            };
            group.is_large = group.applications >= fewest
                && group.work() > watch
                && group.weight() > self.fair_share / 100 * percent;
        }
    }

    fn part(
        &self,
        destination: &'a Destination,
        applications: &'a [AppHash],
        recorded: Option<Assignment>,
        home: Option<Home>,
    ) -> Part<'a> {
        let find = |id: ReplicaId| self.replicas.iter().position(|replica| replica.id == id);
        let slice = recorded.map_or(Slice::WHOLE, |it| it.slice);
        let owner = recorded.and_then(|it| find(it.owner?));
        let successor = recorded.and_then(|it| find(it.successor?));
        let shares = |replica: &usize| self.roles[*replica] == Role::Sharer;
        let (holder, reason) = match (home, successor.filter(shares), owner) {
            (Some(home), ..) => (Some(home.replica), Some(home.reason)),
            (None, Some(successor), _) => (Some(successor), None),
            (None, None, Some(owner)) => match self.roles[owner] {
                Role::Sharer => (Some(owner), None),
                Role::Reserved => (None, Some(Reason::Exclusive)),
                Role::Closed(reason) => (None, Some(reason)),
            },
            (None, None, None) if recorded.is_some() => (None, Some(Reason::Ownerless)),
            (None, None, None) => (None, Some(Reason::New)),
        };
        let applications = slice.select(applications);
        Part {
            destination,
            slice,
            applications,
            owner,
            successor,
            holder,
            reason,
        }
    }

    /// Whether there is something to place, and all of it is where the records say.
    pub fn is_at_rest(&self) -> bool {
        let mut parts = self.groups.iter().flat_map(|group| &group.parts);
        !self.groups.is_empty() && parts.all(|it| it.successor.is_none() && it.holder == it.owner)
    }

    /// Gives every part a holder, heaviest first, and moves nothing that has one.
    pub fn place_unowned(&mut self) {
        let mut unowned: Vec<_> = (self.groups.iter().enumerate())
            .map(|(index, group)| (Reverse(group.weight_on(None)), index))
            .filter(|&(Reverse(weight), _)| weight > 0)
            .collect();
        unowned.sort_unstable();
        for (_, index) in unowned {
            let group = &self.groups[index];
            let with_the_rest = self
                .least_loaded(group.holders())
                .filter(|_| !group.is_large);
            if let Some(to) = with_the_rest.or_else(|| self.least_loaded_sharer()) {
                self.give_all(index, None, to, Reason::New);
            }
        }
    }

    /// Reunites the clusters that are not worth their split, and says whether there were any. One
    /// that may be worth it again after a rollout waits until the replicas are `steady`.
    pub fn merge(&mut self, steady: bool) -> bool {
        let mut merged = false;
        for index in 0..self.groups.len() {
            let group = &self.groups[index];
            if group.sole_holder().is_some() || !group.is_movable() {
                continue;
            }
            let holds_too_few =
                |holder: &usize| group.holding(Some(*holder)) < Some(MIN_HOLDING / 2);
            let (leavers, target): (Vec<_>, _) = if group.is_large {
                let keepers = group.holders().filter(|holder| !holds_too_few(holder));
                (
                    group.holders().filter(holds_too_few).collect(),
                    self.least_loaded(keepers),
                )
            } else if steady || group.applications < MERGE_BELOW {
                let target = group.holders().min_by_key(|&holder| {
                    let own = group.weight_on(Some(holder));
                    (self.load[holder] - own, Reverse(own))
                });
                (
                    group
                        .holders()
                        .filter(|&holder| Some(holder) != target)
                        .collect(),
                    target,
                )
            } else {
                continue;
            };
            let Some(to) = target else { continue };
            for from in leavers {
                self.give_all(index, Some(from), to, Reason::Merge);
                merged = true;
            }
        }
        merged
    }

    pub fn least_loaded_sharer(&self) -> Option<usize> {
        self.least_loaded(self.sharers.iter().copied())
    }

    fn least_loaded(&self, replicas: impl Iterator<Item = usize>) -> Option<usize> {
        replicas.min_by_key(|&replica| (self.load[replica], replica))
    }

    pub fn give_all(&mut self, group: usize, from: Option<usize>, to: usize, reason: Reason) {
        self.edit(group, from, to, |group| {
            let held = group.parts.iter_mut().filter(|part| part.holder == from);
            held.for_each(|part| part.give(to, reason));
        });
    }

    pub fn give_some(&mut self, group: usize, from: usize, to: usize, count: usize) {
        self.edit(group, Some(from), to, |group| {
            group.give_some(from, to, count)
        });
    }

    /// Keeps `load` true across a change between two replicas.
    fn edit(&mut self, group: usize, from: Option<usize>, to: usize, f: impl FnOnce(&mut Group)) {
        let group = &mut self.groups[group];
        let touched = || from.into_iter().chain([to]);
        touched().for_each(|replica| self.load[replica] -= group.weight_on(Some(replica)));
        f(group);
        touched().for_each(|replica| self.load[replica] += group.weight_on(Some(replica)));
    }

    /// The moves to start now, and the number that must wait.
    pub fn moves(&self) -> (Vec<Move>, usize) {
        let mut warming = vec![Vec::new(); self.replicas.len()];
        let parts = || {
            (self.groups.iter().enumerate())
                .flat_map(|(index, group)| group.parts.iter().map(move |part| (index, part)))
        };
        let mut admit = |group: usize, replica: usize| {
            let groups: &mut Vec<usize> = &mut warming[replica];
            if !groups.contains(&group) && groups.len() < MAX_WARMING {
                groups.push(group);
            }
            groups.contains(&group)
        };
        for (group, part) in parts() {
            if let Some(successor) = part.successor {
                admit(group, successor);
            }
        }
        let (mut moves, mut deferred) = (Vec::new(), 0);
        for (group, part) in parts() {
            let Some(to) = part
                .holder
                .filter(|_| part.holder != part.successor.or(part.owner))
            else {
                continue;
            };
            let can_wait = (part.owner)
                .is_some_and(|it| it != to && self.roles[it] != Role::Closed(Reason::Leaving));
            if can_wait && !admit(group, to) {
                deferred += 1;
                continue;
            }
            moves.push(Move {
                destination: part.destination.clone(),
                slice: part.slice,
                from: part.owner.map(|owner| self.replicas[owner].id),
                to: self.replicas[to].id,
                reason: part.reason.unwrap_or(Reason::Balance),
            });
        }
        (moves, deferred)
    }
}
