//! Placement's promises, checked on fleets whose handoffs succeed at once.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;
use crate::{AppHash, Slice};

pub(super) fn cluster(id: &str, applications: usize) -> Cluster {
    let server = format!("https://{id}");
    Cluster {
        demand: vec![demand(Destination::of(&server, ""), applications)],
        registration: Some(Registration {
            id: id.into(),
            server: server.into(),
            ..Registration::default()
        }),
    }
}

pub(super) fn pinned(id: &str, applications: usize, pin: i64) -> Cluster {
    let mut cluster = cluster(id, applications);
    cluster.registration.as_mut().unwrap().pin = Some(pin);
    cluster
}

fn exclusive(id: &str, applications: usize, pin: i64) -> Cluster {
    let mut cluster = pinned(id, applications, pin);
    cluster.registration.as_mut().unwrap().exclusive = true;
    cluster
}

/// A larger count gives the same Applications and more.
fn demand(destination: Destination, applications: usize) -> Demand {
    let mut rng = Rng::with_seed(AppHash::of("", &destination.to_string()).0.into());
    let mut applications: Vec<_> = (0..applications).map(|_| AppHash(rng.u32(..))).collect();
    applications.sort_unstable();
    Demand {
        destination,
        applications,
    }
}

fn clusters(sizes: impl IntoIterator<Item = usize>) -> Vec<Cluster> {
    sizes
        .into_iter()
        .enumerate()
        .map(|(n, size)| cluster(&format!("c{n}"), size))
        .collect()
}

const ROUND: Duration = Duration::from_secs(10);
const PROMPTLY: Duration = Duration::from_secs(30);
const LONG: Duration = Duration::from_secs(400);

#[derive(Default)]
struct Fleet {
    method: Method,
    shard_count: u32,
    replicas: Vec<Replica>,
    clusters: Vec<Cluster>,
    loads: Vec<(Destination, Load)>,
    board: Board,
    placer: Placer,
    now: Duration,
    joined: u64,
}

impl Fleet {
    fn new(replicas: u32, clusters: Vec<Cluster>) -> Self {
        let mut fleet = Self {
            clusters,
            shard_count: replicas,
            ..Self::default()
        };
        (0..replicas).for_each(|shard| fleet.join(shard));
        fleet
    }

    fn settled(replicas: u32, clusters: Vec<Cluster>) -> Self {
        let mut fleet = Self::new(replicas, clusters);
        fleet.run(LONG);
        fleet
    }

    fn join(&mut self, shard: u32) {
        let (id, shard) = (ReplicaId(self.joined), Some(shard));
        self.replicas.push(Replica {
            id,
            shard,
            availability: Availability::Available,
        });
        self.joined += 1;
    }

    fn plan_with<A: IntoIterator<Item = Assignment>>(&self, f: impl Fn(&Destination) -> A) -> Plan {
        let Self {
            method,
            shard_count,
            ref replicas,
            ref clusters,
            ref loads,
            ..
        } = *self;
        let input = Input {
            method,
            shard_count,
            replicas,
            clusters,
            loads,
        };
        self.placer.clone().plan(self.now, &input, f)
    }

    fn plan(&self) -> Plan {
        self.plan_with(|destination| self.board.assignments(destination))
    }

    fn run(&mut self, time: Duration) -> Vec<Move> {
        let Self {
            method,
            shard_count,
            ref replicas,
            ref clusters,
            ref loads,
            ..
        } = *self;
        let input = Input {
            method,
            shard_count,
            replicas,
            clusters,
            loads,
        };
        let (end, mut moves) = (self.now + time, Vec::new());
        while self.now < end {
            moves.extend(self.board.step(&mut self.placer, self.now, &input));
            self.now += ROUND;
        }
        moves
    }

    fn owners(&self) -> Vec<Option<ReplicaId>> {
        self.clusters
            .iter()
            .flat_map(|cluster| self.board.owners(cluster))
            .collect()
    }

    fn counts(&self) -> Vec<usize> {
        let owners = self.owners();
        let count = |id| owners.iter().filter(|&&owner| owner == Some(id)).count();
        self.replicas
            .iter()
            .map(|replica| count(replica.id))
            .collect()
    }

    fn busiest_over_mean(&self) -> f64 {
        let counts = self.counts();
        (counts.iter().max().unwrap() * counts.len()) as f64 / counts.iter().sum::<usize>() as f64
    }

    fn holders(&self, cluster: usize) -> Vec<u64> {
        let owners = self.board.owners(&self.clusters[cluster]);
        BTreeSet::from_iter(owners.map(|owner| owner.unwrap().0))
            .into_iter()
            .collect()
    }

    fn applications_in(&self, moves: &[Move]) -> usize {
        let size = |step: &Move| {
            let mut demands = self.clusters.iter().flat_map(|cluster| &cluster.demand);
            let demand = demands
                .find(|demand| demand.destination == step.destination)
                .unwrap();
            step.slice.select(&demand.applications).len()
        };
        moves.iter().map(size).sum()
    }

    /// `cost` gives a cluster's work for each Application, and the size of its watch.
    fn report(&mut self, mut cost: impl FnMut(usize) -> (u64, u64)) {
        let report = |(index, cluster): (usize, &Cluster)| {
            let ((millis, watch_bytes), size) = (cost(index), cluster.applications());
            let load = Load {
                applications: size as u32,
                work_millis_a_minute: millis * size as u64,
                watch_bytes,
                ..Load::default()
            };
            (cluster.demand[0].destination.clone(), load)
        };
        self.loads = self.clusters.iter().enumerate().map(report).collect();
    }
}

#[test]
fn clusters_of_10_50_and_500_even_out_on_three_replicas_however_they_arrive() {
    let mut together = Fleet::new(3, clusters([10, 50, 500]));
    together.run(ROUND);

    let mut replicas_last = Fleet::settled(1, clusters([10, 50, 500]));
    for shard in 1..3 {
        replicas_last.join(shard);
        replicas_last.run(ROUND);
    }

    let growing = [[0, 1, 2], [2, 1, 0]].map(|order| {
        let (mut fleet, mut sizes) = (Fleet::settled(3, Vec::new()), [0; 3]);
        for index in order {
            while sizes[index] < [10, 50, 500][index] {
                sizes[index] += 10;
                fleet.clusters = clusters(sizes);
                fleet.clusters.retain(|cluster| cluster.applications() > 0);
                fleet.run(ROUND);
            }
        }
        fleet
    });

    for fleet in [together, replicas_last].iter().chain(&growing) {
        assert!(fleet.busiest_over_mean() <= 1.15, "{:?}", fleet.counts());
        assert_eq!((fleet.holders(0).len(), fleet.holders(1).len()), (1, 1));
    }
}

#[test]
fn eight_equal_clusters_on_eight_replicas_get_one_each() {
    for size in [1, 30, 200] {
        assert_eq!(Fleet::settled(8, clusters([size; 8])).counts(), [size; 8]);

        let mut one_by_one = Fleet::settled(1, clusters([size; 8]));
        for shard in 1..8 {
            one_by_one.join(shard);
            one_by_one.run(PROMPTLY);
        }
        assert_eq!(one_by_one.counts(), [size; 8]);
        assert!((0..8).all(|cluster| one_by_one.holders(cluster).len() == 1));
    }
}

#[test]
fn one_more_replica_moves_little_more_than_its_share() {
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let replicas = rng.u32(1..=12);
        let mut sizes: Vec<_> = (0..replicas * 12).map(|_| rng.usize(1..=40)).collect();
        if rng.bool() {
            sizes.push(rng.usize(500..3000));
        }
        let least = sizes.iter().sum::<usize>() as f64 / f64::from(replicas + 1);
        let mut fleet = Fleet::settled(replicas, clusters(sizes));
        fleet.join(replicas);
        let moves = fleet.run(LONG);
        let moved = fleet.applications_in(&moves) as f64;
        assert!(
            moved <= 1.25 * least,
            "seed {seed}: moved {moved} for a share of {least}"
        );
        assert!(
            fleet.busiest_over_mean() <= 1.25,
            "seed {seed}: {:?}",
            fleet.counts()
        );
    }
}

#[test]
fn adding_or_removing_a_cluster_moves_no_other_cluster() {
    for seed in 0..30 {
        let mut rng = Rng::with_seed(seed);
        let mut fleet = Fleet::settled(10, clusters((0..47).map(|_| rng.usize(1..140))));
        fleet
            .clusters
            .insert(20, cluster("new", rng.usize(1..2000)));
        let added = &fleet.clusters[20].demand[0].destination.clone();
        assert!(
            fleet
                .run(PROMPTLY)
                .iter()
                .all(|step| step.destination == *added),
            "seed {seed}"
        );
        fleet.clusters.remove(20);
        fleet.clusters.remove(rng.usize(..47));
        assert_eq!(fleet.run(PROMPTLY), [], "seed {seed}");
    }
}

#[test]
fn lasting_unevenness_is_put_right_after_a_wait() {
    let mut fleet = Fleet::settled(2, clusters([10; 8]));
    let gone: Vec<_> = (0..8)
        .filter(|&cluster| fleet.holders(cluster) == [1])
        .collect();
    fleet.clusters.remove(gone[1]);
    fleet.clusters.remove(gone[0]);
    assert_eq!(fleet.run(PATIENCE), []);
    assert_eq!(fleet.run(ROUND).len(), 1);
    assert_eq!(fleet.counts(), [30, 30]);
}

#[test]
fn steady_or_noisy_load_moves_nothing() {
    for seed in 0..8 {
        let mut rng = Rng::with_seed(seed);
        let sizes: Vec<_> = (0..20).map(|_| rng.usize(5..60)).chain([600]).collect();
        let work: Vec<_> = sizes.iter().map(|_| rng.u64(10..50)).collect();
        let mut fleet = Fleet::new(4, clusters(sizes));
        fleet.report(|cluster| (work[cluster], 1 << 20));
        fleet.run(LONG);
        assert_eq!(fleet.run(LONG), [], "seed {seed}");
        for _ in 0..60 {
            fleet.report(|cluster| (work[cluster] * rng.u64(70..=130) / 100, 1 << 20));
            assert_eq!(fleet.run(Duration::from_secs(60)), [], "seed {seed}");
        }
    }
}

#[test]
fn measured_cost_outweighs_counts_and_a_new_planner_keeps_to_it() {
    let mut fleet = Fleet::settled(2, clusters([20; 6]));
    assert_eq!(fleet.counts(), [60, 60]);
    fleet.report(|cluster| (if cluster == 0 { 580 } else { 100 }, 0));
    assert_eq!(fleet.run(PROMPTLY), []);
    fleet.run(4 * LONG);
    assert_eq!(fleet.counts(), [20, 100]);

    fleet.placer = Placer::default();
    assert_eq!(fleet.run(LONG), []);
}

#[test]
fn load_that_is_negligible_moves_nothing_however_uneven() {
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let mut fleet = Fleet::settled(3, clusters([2; 6]));
        for shard in 0..3 {
            // Up to 600 ms a minute for each cluster.
            fleet.report(|_| (rng.u64(..300), rng.u64(..1 << 20)));
            assert_eq!(fleet.run(4 * LONG), [], "seed {seed}");
            fleet.replicas.remove(0);
            fleet.run(ROUND);
            fleet.join(shard);
            fleet.run(LONG);
            assert_eq!(fleet.counts(), [4, 4, 4], "seed {seed}");
        }
    }
}

#[test]
fn a_cluster_is_not_split_if_it_is_small_or_mostly_watch() {
    assert_eq!(Fleet::settled(3, clusters([63])).holders(0).len(), 1);
    assert_eq!(Fleet::settled(3, clusters([90])).counts(), [30, 30, 30]);

    let mut fleet = Fleet::new(3, clusters([500, 10]));
    fleet.report(|cluster| (1, if cluster == 0 { 1 << 30 } else { 0 }));
    fleet.run(LONG);
    assert_eq!(fleet.counts(), [500, 10, 0]);
}

#[test]
fn a_split_cluster_is_merged_when_it_shrinks() {
    let mut fleet = Fleet::settled(3, clusters([900, 60, 60]));
    assert_eq!(fleet.holders(0).len(), 3);
    fleet.clusters[0] = cluster("c0", 60);
    fleet.run(LONG);
    assert_eq!(fleet.counts(), [60, 60, 60]);
    assert_eq!(
        fleet
            .board
            .assignments(&fleet.clusters[0].demand[0].destination)
            .count(),
        1
    );
}

#[test]
fn spellings_of_one_cluster_stay_together() {
    let mut fleet = Fleet::settled(3, clusters([20, 5]));
    let by_name = Destination::of("", "c0");
    fleet.clusters[0].demand.push(demand(by_name.clone(), 5));
    fleet.run(ROUND);
    assert_eq!(fleet.counts(), [25, 5, 0]);

    fleet.board.assign(&by_name, Slice::WHOLE, ReplicaId(2));
    assert_eq!(fleet.run(ROUND)[0].reason, Reason::Merge);
    assert_eq!(fleet.counts(), [25, 5, 0]);
}

#[test]
fn a_newcomer_warms_four_clusters_at_a_time_but_a_leaver_is_emptied_at_once() {
    let mut fleet = Fleet::settled(1, clusters([1; 40]));
    fleet.join(1);
    let plan = fleet.plan();
    assert_eq!((plan.moves.len(), plan.deferred), (4, 16));

    let under_way = fleet.plan_with(|destination| {
        let successor = plan
            .moves
            .iter()
            .find(|it| it.destination == *destination)
            .map(|it| it.to);
        fleet
            .board
            .assignments(destination)
            .map(move |it| Assignment { successor, ..it })
    });
    assert_eq!((under_way.moves.len(), under_way.deferred), (0, 16));

    fleet.replicas[0].availability = Availability::Leaving;
    assert_eq!(fleet.run(ROUND).len(), 40);
}

#[test]
fn a_handoff_to_a_drained_replica_is_called_off() {
    let mut fleet = Fleet::settled(2, clusters([1]));
    fleet.replicas[1].availability = Availability::Drained;
    let (owner, successor) = (Some(ReplicaId(0)), Some(ReplicaId(1)));
    let plan = fleet.plan_with(|_| {
        [Assignment {
            slice: Slice::WHOLE,
            owner,
            successor,
        }]
    });
    assert_eq!(
        (plan.moves[0].from, plan.moves[0].to),
        (owner, ReplicaId(0))
    );
}

#[test]
fn a_drained_replica_is_emptied_unless_it_is_the_last() {
    let mut fleet = Fleet::settled(2, vec![cluster("a", 5), pinned("b", 5, 1)]);
    fleet.replicas[1].availability = Availability::Drained;
    assert_eq!(fleet.run(ROUND)[0].reason, Reason::Drained);
    assert_eq!(fleet.counts(), [10, 0]);

    fleet.replicas[0].availability = Availability::Leaving;
    fleet.run(ROUND);
    assert_eq!(fleet.counts(), [0, 10]);
}

#[test]
fn an_exclusive_pin_keeps_the_rest_away_while_there_is_room() {
    let clusters = vec![
        exclusive("prod", 1, 1),
        cluster("a", 20),
        pinned("b", 20, 1),
    ];
    let mut fleet = Fleet::settled(3, clusters);
    assert_eq!(fleet.counts(), [20, 1, 20]);
    let reserved = Warning::ShardReserved {
        server: "https://b".into(),
        pin: 1,
    };
    assert_eq!(fleet.plan().warnings, [reserved]);

    fleet.replicas.retain(|replica| replica.shard == Some(1));
    fleet.shard_count = 1;
    fleet.run(ROUND);
    assert_eq!(fleet.counts(), [41]);
    let no_room = Warning::NoRoomForExclusive {
        server: "https://prod".into(),
    };
    assert_eq!(fleet.plan().warnings, [no_room]);
}

#[test]
fn a_wrong_pin_gets_an_owner_and_one_warning() {
    for method in Method::ALL {
        for pin in [-1, 2, i64::MAX, i64::MIN] {
            let mut fleet = Fleet {
                method,
                ..Fleet::new(2, vec![pinned("a", 3, pin)])
            };
            fleet.run(ROUND);
            assert_eq!(fleet.counts(), [3, 0], "{method} {pin}");
            let warning = Warning::NoSuchShard {
                server: "https://a".into(),
                pin,
            };
            assert_eq!(fleet.plan().warnings, [warning]);
        }
    }
}

#[test]
fn a_shard_without_a_replica_is_served_by_the_others_until_one_returns() {
    let mut fleet = Fleet {
        method: Method::RoundRobin,
        ..Fleet::new(3, clusters([1, 2, 4, 8]))
    };
    fleet.run(ROUND);
    assert_eq!(fleet.counts(), [9, 2, 4]);
    fleet.replicas.remove(2);
    fleet.run(ROUND);
    assert_eq!(fleet.counts(), [9, 6]);
    fleet.join(2);
    assert_eq!(fleet.run(LONG)[0].reason, Reason::Method);
    assert_eq!(fleet.counts(), [9, 2, 4]);
}

#[test]
fn rolling_restarts_do_not_shred_a_split_cluster() {
    let mut fleet = Fleet::settled(5, clusters([5000, 40, 30]));
    for shard in (0..5).cycle().take(100) {
        fleet.replicas.remove(0);
        fleet.run(ROUND);
        fleet.join(shard);
        fleet.run(PROMPTLY);
    }
    assert!(fleet.busiest_over_mean() <= 1.1, "{:?}", fleet.counts());
    let slices = fleet
        .board
        .assignments(&fleet.clusters[0].demand[0].destination)
        .count();
    assert!(slices <= 64, "{slices} slices");
}

#[test]
fn after_any_edits_everything_is_owned_and_movement_ends() {
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let mut fleet = Fleet::new(rng.u32(1..6), Vec::new());
        fleet.method = Method::ALL[rng.usize(..12).saturating_sub(9)];
        for edit in 0..25 {
            let (id, size) = (edit.to_string(), rng.usize(1..8).pow(rng.u32(1..4)));
            let (replica, pin) = (rng.usize(..fleet.replicas.len()), rng.i64(-1..6));
            match rng.u8(..10) {
                0 => fleet.join(rng.u32(..6)),
                1 if fleet.replicas.len() > 1 => drop(fleet.replicas.remove(replica)),
                2 => fleet.replicas[replica].availability = Availability::Drained,
                3 => drop(fleet.clusters.pop()),
                4 => fleet
                    .clusters
                    .push([pinned, exclusive][rng.usize(..2)](&id, size, pin)),
                5 => fleet.report(|_| (rng.u64(..20), rng.u64(..1 << 24))),
                _ => fleet.clusters.push(cluster(&id, size)),
            }
            fleet.run(ROUND);
            assert_eq!(
                fleet.counts().iter().sum::<usize>(),
                fleet.owners().len(),
                "seed {seed}"
            );
        }
        fleet.loads.clear();
        fleet.run(LONG);
        assert_eq!(fleet.run(LONG), [], "seed {seed}");
    }
}
