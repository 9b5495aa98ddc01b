//! Records on paper, where every handoff succeeds at once: for asking what placement would do.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Assignment, Cluster, Input, Move, PATIENCE, Placer};
use crate::{Destination, ReplicaId, Slice};

/// Who holds each slice of each destination.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Board {
    /// Sorted, and covering every hash.
    records: BTreeMap<Destination, Vec<(Slice, Option<ReplicaId>)>>,
}

impl Board {
    /// Gives a range to a replica, splitting and joining slices as needed.
    pub fn assign(&mut self, destination: &Destination, slice: Slice, to: ReplicaId) {
        let record = self
            .records
            .entry(destination.clone())
            .or_insert_with(|| vec![(Slice::WHOLE, None)]);
        let mut pieces = vec![(slice, Some(to))];
        for &(old, owner) in record.iter() {
            if old.first < slice.first {
                pieces.push((Slice::new(old.first, old.last.min(slice.first - 1)), owner));
            }
            if old.last > slice.last {
                pieces.push((Slice::new(old.first.max(slice.last + 1), old.last), owner));
            }
        }
        pieces.sort_unstable();
        pieces.dedup_by(|next, kept| {
            let joins = next.1 == kept.1;
            if joins {
                kept.0.last = next.0.last;
            }
            joins
        });
        *record = pieces;
    }

    pub fn assignments(
        &self,
        destination: &Destination,
    ) -> impl Iterator<Item = Assignment> + use<'_> {
        let record = self.records.get(destination).into_iter().flatten();
        record.map(|&(slice, owner)| Assignment {
            slice,
            owner,
            successor: None,
        })
    }

    /// The owner of each of a cluster's Applications, in the order of its demand.
    pub fn owners<'a>(&'a self, cluster: &'a Cluster) -> impl Iterator<Item = Option<ReplicaId>> {
        cluster.demand.iter().flat_map(|demand| {
            demand.applications.iter().map(|&hash| {
                self.assignments(&demand.destination)
                    .find(|it| it.slice.contains(hash))?
                    .owner
            })
        })
    }

    /// Plans one round and carries it out.
    pub fn step(&mut self, placer: &mut Placer, now: Duration, input: &Input<'_>) -> Vec<Move> {
        let moves = placer
            .plan(now, input, |destination| self.assignments(destination))
            .moves;
        for step in &moves {
            self.assign(&step.destination, step.slice, step.to);
        }
        moves
    }

    /// Lets a planner work until it has nothing more to do, however long it waits.
    pub fn settle(&mut self, mut placer: Placer, input: &Input<'_>) {
        let (mut now, mut quiet_rounds) = (Duration::ZERO, 0);
        // Each round moves something, or is one of three in a row that end the work.
        for _ in 0..10 * (input.clusters.len() + input.replicas.len() + 1) {
            quiet_rounds = match self.step(&mut placer, now, input).is_empty() {
                true => quiet_rounds + 1,
                false => 0,
            };
            if quiet_rounds == 3 {
                return;
            }
            now += PATIENCE;
        }
    }
}
