//! Everything that needs an owner.

use std::collections::BTreeMap;

use crate::placement::Cluster;
use crate::{Destination, RecordKey};

/// The clusters and Applications as one replica knows them. Replicas may disagree for a while:
/// that decides which records exist, never who may write.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Workload {
    pub(crate) clusters: Vec<Cluster>,
    pub(crate) keys: BTreeMap<Destination, RecordKey>,
}

impl Workload {
    pub fn new(mut clusters: Vec<Cluster>) -> Self {
        let mut keys = BTreeMap::new();
        for demand in clusters.iter_mut().flat_map(|cluster| &mut cluster.demand) {
            demand.applications.sort_unstable();
            keys.insert(demand.destination.clone(), demand.destination.key());
        }
        Self { clusters, keys }
    }
}
