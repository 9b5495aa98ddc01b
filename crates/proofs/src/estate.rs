//! The clusters and Applications that need owners, and users' edits of them.

use std::sync::Arc;

use fastrand::Rng;
use tiphys_ownership::placement::{Cluster, Demand, Registration};
use tiphys_ownership::{AppHash, Destination, Workload};

/// Two spellings for each of four clusters.
const DESTINATIONS: usize = 8;
/// Enough Applications for a cluster to be split.
pub const LARGE: u32 = 72;

/// An Application on which work is simulated. The others only add weight.
#[derive(Clone, Copy, Debug)]
pub struct Application {
    pub hash: AppHash,
    pub destination: usize,
    /// How often the destination has been edited.
    pub edits: u32,
    /// `status.sync.comparedTo.destination`.
    pub compared_to: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Estate {
    pub applications: Vec<Application>,
    /// The number of other Applications at each destination.
    pub crowds: [u32; DESTINATIONS],
    pub pins: [Option<(i64, bool)>; DESTINATIONS / 2],
}

/// The estate at one moment, as a replica's watch of the hub shows it.
#[derive(Debug, Default)]
pub struct Knowledge {
    pub applications: Vec<Application>,
    pub destinations: Vec<Destination>,
    pub workload: Arc<Workload>,
}

pub fn destination(index: usize) -> Destination {
    let name = ["a", "b", "c", "d"][index / 2];
    match index % 2 {
        0 => Destination::Server(name.into()),
        _ => Destination::Name(name.into()),
    }
}

fn random_destination(rng: &mut Rng) -> usize {
    2 * rng.usize(..3) + usize::from(rng.u8(..8) == 0)
}

impl Estate {
    pub fn random(rng: &mut Rng) -> Self {
        let mut estate = Self::default();
        let clusters = rng.usize(1..=3);
        for _ in 0..rng.usize(2..=4) {
            estate.add_application(AppHash(rng.u32(..)), 2 * rng.usize(..clusters));
        }
        for _ in 0..rng.usize(..3) {
            estate.edit_cluster(rng);
        }
        estate
    }

    pub fn add_application(&mut self, hash: AppHash, destination: usize) {
        self.applications.push(Application {
            hash,
            destination,
            edits: 0,
            compared_to: destination,
        });
    }

    /// Adds, removes, grows, shrinks or pins a cluster.
    pub fn edit_cluster(&mut self, rng: &mut Rng) {
        let cluster = rng.usize(..self.pins.len());
        match rng.u8(..6) {
            0 => self.pins[cluster] = rng.bool().then(|| (rng.i64(-1..4), rng.bool())),
            1 | 2 => self.crowds[2 * cluster] = 0,
            3 => self.crowds[2 * cluster] = rng.u32(1..12),
            _ => self.crowds[2 * cluster] = LARGE,
        }
    }

    pub fn edit_destination(&mut self, rng: &mut Rng) {
        let index = rng.usize(..self.applications.len());
        let application = &mut self.applications[index];
        application.destination = random_destination(rng);
        application.edits += 1;
    }

    pub fn knowledge(&self) -> Knowledge {
        let demand = |index: usize| {
            let crowd = self.crowds[index];
            let spread = (0..crowd).map(|number| AppHash(u32::MAX / crowd * number));
            let own = self
                .applications
                .iter()
                .filter(|it| it.destination == index);
            let applications: Vec<_> = spread.chain(own.map(|it| it.hash)).collect();
            (!applications.is_empty()).then(|| Demand {
                destination: destination(index),
                applications,
            })
        };
        let cluster = |(index, pin): (usize, &Option<(i64, bool)>)| {
            let Destination::Server(server) = destination(2 * index) else {
                return None;
            };
            let demand: Vec<_> = [2 * index, 2 * index + 1]
                .into_iter()
                .filter_map(demand)
                .collect();
            let registration = Registration {
                id: server.clone(),
                server,
                pin: pin.map(|(shard, _)| shard),
                exclusive: pin.is_some_and(|(_, exclusive)| exclusive),
            };
            (!demand.is_empty()).then_some(Cluster {
                registration: Some(registration),
                demand,
            })
        };
        let clusters: Vec<_> = self.pins.iter().enumerate().filter_map(cluster).collect();
        let demands = clusters.iter().flat_map(|cluster| &cluster.demand);
        Knowledge {
            applications: self.applications.clone(),
            destinations: demands.map(|demand| demand.destination.clone()).collect(),
            workload: Arc::new(Workload::new(clusters)),
        }
    }
}
