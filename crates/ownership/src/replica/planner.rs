//! The planner's job: asks placement where slices belong, and turns the answer into successors.

use std::collections::BTreeMap;
use std::time::Duration;

use super::situation::Situation;
use crate::member::Fitness;
use crate::placement::{self, Assignment, Availability, Input, Method, Placer, Reason, Warning};
use crate::quarantine::ISOLATION_STRIKES;
use crate::time::Millis;
use crate::{Cause, Destination, RecordKey, ReplicaId, Slice, State, Successor, Time, Workload};

/// A warning must hold this long, because a pin looks wrong until its replica has started.
const WARNING_DELAY: Millis = 4_000;

/// What one replica remembers while it is the planner.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Planner {
    placer: Placer,
    /// When each is to be given, or `NEVER` once it has been.
    warnings: BTreeMap<Warning, Time>,
}

/// A successor to write, or with `None` to remove.
pub(super) struct Order {
    pub key: RecordKey,
    pub slice: Slice,
    pub successor: Option<Successor>,
}

impl Planner {
    /// Returns the orders, and the warnings to give now.
    pub fn plan(
        &mut self,
        situation: &Situation<'_>,
        workload: &Workload,
        method: Method,
        shard_count: u32,
    ) -> (Vec<Order>, Vec<Warning>) {
        let retrier = Retrier::find(situation, workload);
        let isolated = retrier
            .as_ref()
            .filter(|retrier| retrier.is_isolated)
            .map(|retrier| retrier.replica);
        let entries = |destination: &Destination| {
            let record = workload
                .keys
                .get(destination)
                .and_then(|&key| situation.view.record(key));
            record.map_or(&[][..], |record| &record.slices)
        };
        let input = Input {
            method,
            shard_count,
            replicas: &replicas(situation, isolated),
            clusters: &workload.clusters,
            loads: &loads(situation),
        };
        let plan = self.placer.plan(
            Duration::from_millis(situation.now.0),
            &input,
            |destination| {
                entries(destination).iter().map(|entry| Assignment {
                    slice: entry.slice,
                    owner: entry.owner_id(),
                    // With a successor, placement counts it on that replica and does not move it.
                    successor: match &retrier {
                        Some(retrier) if situation.will_be_quarantined(entry) => {
                            Some(retrier.replica)
                        }
                        _ => entry.successor_id(),
                    },
                })
            },
        );

        let mut orders = retrier.map(|retrier| retrier.orders).unwrap_or_default();
        for step in plan.moves {
            let entry = entries(&step.destination)
                .iter()
                .find(|it| it.slice.covers(step.slice));
            let Some(&key) = workload.keys.get(&step.destination) else {
                continue;
            };
            if entry.is_some_and(|entry| situation.will_be_quarantined(entry)) {
                continue;
            }
            // A stalled replica keeps its slices while no other could do better.
            let owner = step.from.and_then(|id| situation.view.member(id));
            if owner.is_some_and(|it| it.state == State::Stalled)
                && !situation.roster.any_keeps_up
                && step.from != Some(step.to)
            {
                continue;
            }
            let cause = match step.reason {
                Reason::Drained if step.from == isolated => Cause::Isolation,
                reason => Cause::Planned(reason),
            };
            let successor =
                (step.from != Some(step.to)).then_some(Successor { id: step.to, cause });
            orders.push(Order {
                key,
                slice: step.slice,
                successor,
            });
        }
        (orders, self.due_warnings(situation.now, plan.warnings))
    }

    fn due_warnings(&mut self, now: Time, current: Vec<Warning>) -> Vec<Warning> {
        let known = std::mem::take(&mut self.warnings);
        let mut due = Vec::new();
        for warning in current {
            let mut at = known.get(&warning).copied().unwrap_or(now + WARNING_DELAY);
            if at <= now {
                due.push(warning.clone());
                at = Time::NEVER;
            }
            self.warnings.insert(warning, at);
        }
        due
    }
}

fn replicas(situation: &Situation<'_>, isolated: Option<ReplicaId>) -> Vec<placement::Replica> {
    let living = situation
        .view
        .replicas()
        .filter(|&(id, _)| situation.peers.end_of(id, situation.view).is_none());
    // A replica whose Lease has gone still owns its slices for a while.
    let ids = living
        .map(|(id, _)| id)
        .chain(situation.peers.unaccounted());
    let mut replicas: Vec<_> = ids
        .map(|id| {
            let member = situation.view.member(id);
            let availability = match member.and_then(|member| member.fitness()) {
                _ if isolated == Some(id) => Availability::Drained,
                fitness if fitness.is_some() && fitness == situation.roster.fitness => {
                    Availability::Available
                }
                Some(Fitness::Drained) => Availability::Drained,
                _ => Availability::Leaving,
            };
            placement::Replica {
                id,
                shard: member.and_then(|member| member.shard),
                availability,
            }
        })
        .collect();
    replicas.sort_by_key(|replica| situation.view.seniority(replica.id));
    replicas
}

fn loads(situation: &Situation<'_>) -> Vec<(Destination, placement::Load)> {
    let reports = situation
        .view
        .members()
        .flat_map(|(_, member)| member.loads.iter());
    reports
        .filter_map(|&(key, load)| Some((situation.view.record(key)?.destination.clone(), load)))
        .collect()
}

/// The one replica on which quarantined slices are retried.
struct Retrier {
    replica: ReplicaId,
    /// Whether everything else is kept off it.
    is_isolated: bool,
    orders: Vec<Order>,
}

impl Retrier {
    /// The choice goes by host name, which a crashed pod keeps, so that each retry crashes the
    /// same pod. One that an exclusive pin reserves comes last.
    fn find(situation: &Situation<'_>, workload: &Workload) -> Option<Self> {
        let mut quarantined = (situation.view.records())
            .flat_map(|(key, record)| record.slices.iter().map(move |entry| (key, record, entry)))
            .filter(|(_, record, entry)| {
                situation.will_be_quarantined(entry)
                    && workload.keys.contains_key(&record.destination)
            })
            .peekable();
        quarantined.peek()?;
        let registrations = workload
            .clusters
            .iter()
            .filter_map(|it| it.registration.as_ref());
        let reserved: Vec<_> = registrations
            .filter(|it| it.exclusive)
            .filter_map(|it| it.pin)
            .collect();
        let replica = *situation.roster.eligible.iter().max_by_key(|&&id| {
            let member = situation.view.member(id)?;
            let is_reserved = member
                .shard
                .is_some_and(|shard| reserved.contains(&shard.into()));
            Some((!is_reserved, &member.host))
        })?;
        let mut retrier = Self {
            replica,
            is_isolated: false,
            orders: Vec::new(),
        };
        for (key, _, entry) in quarantined {
            retrier.is_isolated |= situation.roster.eligible.len() > 1
                && situation.strikes_once_taken(entry) >= ISOLATION_STRIKES;
            let wanted = Some(replica).filter(|&id| entry.owner_id() != Some(id));
            if entry.successor_id() != wanted {
                let successor = wanted.map(|id| Successor {
                    id,
                    cause: Cause::Quarantined,
                });
                retrier.orders.push(Order {
                    key,
                    slice: entry.slice,
                    successor,
                });
            }
        }
        Some(retrier)
    }
}
