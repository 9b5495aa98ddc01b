//! Times one round of planning for 5,000 clusters and 100,000 Applications on 100 replicas.

use std::time::{Duration, Instant};

use tiphys_ownership::placement::{
    Availability, Board, Cluster, Demand, Input, Load, Method, Placer, Registration, Replica,
};
use tiphys_ownership::{AppHash, Destination, ReplicaId};

const REPLICAS: u32 = 100;
const RUNS: usize = 9;

fn main() {
    // Five clusters are large enough to be split.
    let sizes = (0..5000).map(|n| if n < 5 { 4025 } else { 1 + n % 31 });
    let clusters: Vec<_> = sizes
        .enumerate()
        .map(|(n, size)| cluster(n, size))
        .collect();
    let replicas: Vec<_> = (0..REPLICAS).map(replica).collect();
    let loads: Vec<_> = clusters.iter().map(load).collect();
    let applications: usize = clusters.iter().map(Cluster::applications).sum();
    println!(
        "{} clusters, {applications} Applications, {REPLICAS} replicas",
        clusters.len()
    );
    println!("median of {RUNS} rounds, each by a new planner, in milliseconds\n");
    println!(
        "{:<20}{:>12}{:>12}{:>12}",
        "method", "unowned", "all on one", "at rest"
    );

    for method in Method::ALL {
        let (replicas, clusters, loads) = (&replicas[..], &clusters[..], &loads[..]);
        let input = Input {
            method,
            shard_count: REPLICAS,
            replicas,
            clusters,
            loads,
        };
        let [mut on_one, mut at_rest] = [Board::default(), Board::default()];
        on_one.settle(
            Placer::default(),
            &Input {
                replicas: &replicas[..1],
                ..input
            },
        );
        at_rest.settle(Placer::default(), &input);
        print!("{method:<20}");
        for board in [Board::default(), on_one, at_rest] {
            print!("{:>12.1}", time(&board, &input).as_secs_f64() * 1000.0);
        }
        println!();
    }
}

fn time(board: &Board, input: &Input<'_>) -> Duration {
    let mut times = [(); RUNS].map(|()| {
        let started = Instant::now();
        let plan = Placer::default().plan(Duration::ZERO, input, |it| board.assignments(it));
        std::hint::black_box(plan);
        started.elapsed()
    });
    times.sort_unstable();
    times[RUNS / 2]
}

fn replica(shard: u32) -> Replica {
    let id = ReplicaId(shard.into());
    Replica {
        id,
        shard: Some(shard),
        availability: Availability::Available,
    }
}

fn cluster(number: usize, size: usize) -> Cluster {
    let server = format!("https://cluster-{number}.example.com:6443");
    let mut applications: Vec<_> = (0..size)
        .map(|n| AppHash::of("argocd", &format!("app-{number}-{n}")))
        .collect();
    applications.sort_unstable();
    Cluster {
        demand: vec![Demand {
            destination: Destination::of(&server, ""),
            applications,
        }],
        registration: Some(Registration {
            id: format!("{:08x}", AppHash::of("uid", &server).0).into(),
            server: server.into(),
            ..Registration::default()
        }),
    }
}

fn load(cluster: &Cluster) -> (Destination, Load) {
    let size = cluster.applications() as u64;
    let load = Load {
        applications: size as u32,
        application_bytes: size * 30_000,
        work_millis_a_minute: size * 2,
        watch_bytes: 200_000 + size * 2000,
        events_a_minute: 10,
    };
    (cluster.demand[0].destination.clone(), load)
}
