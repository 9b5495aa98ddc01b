//! The shard numbers of stock's three methods, bit for bit.

use std::collections::HashMap;
use std::sync::Arc;

use blake2::{Blake2b512, Digest};

use super::{Cluster, Method, Registration};
use crate::Destination;

/// A larger configured count is read as this one, since the hash ring grows with it.
pub const MAX_SHARDS: u32 = 1000;

const POINTS_PER_SHARD: u32 = 1000;

/// Computes stock's table. It keeps the last hash ring, which is slow to build.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct StockShards {
    ring: Option<Arc<Ring>>,
}

impl StockShards {
    /// The shard of each cluster, pins included. It is `None` where stock has no single answer: for
    /// a destination that does not resolve, for a negative pin, and under `balanced`.
    pub fn table(&mut self, method: Method, count: u32, clusters: &[Cluster]) -> Vec<Option<u32>> {
        let count = count.clamp(1, MAX_SHARDS);
        let mut by_id: Vec<(usize, &Registration)> = (clusters.iter().enumerate())
            .filter_map(|(index, cluster)| Some((index, cluster.registration.as_ref()?)))
            .collect();
        by_id.sort_by_key(|&(_, cluster)| (&cluster.id, &cluster.server));

        let unpinned: Vec<u32> = match method {
            Method::Balanced => Vec::new(),
            Method::Legacy => by_id
                .iter()
                .map(|(_, cluster)| legacy(&cluster.id, count))
                .collect(),
            Method::RoundRobin => (0..count).cycle().take(by_id.len()).collect(),
            Method::ConsistentHashing => {
                let sizes = literal_counts(clusters);
                self.ring(count).fill(by_id.iter().map(|(_, cluster)| {
                    (
                        cluster.id.as_str(),
                        sizes.get(cluster.server.as_str()).copied().unwrap_or(0),
                    )
                }))
            }
        };

        let mut table = vec![None; clusters.len()];
        for ((index, cluster), shard) in by_id.into_iter().zip(unpinned) {
            table[index] = match cluster.pin {
                None => Some(shard),
                // `updateDistribution` does not fall back to the method for such a pin.
                Some(pin) if pin >= i64::from(count) => Some(0),
                Some(pin) => u32::try_from(pin).ok(),
            };
        }
        table
    }

    fn ring(&mut self, shards: u32) -> &Ring {
        self.ring.take_if(|ring| ring.shards != shards);
        self.ring.get_or_insert_with(|| Arc::new(Ring::new(shards)))
    }
}

fn legacy(id: &str, count: u32) -> u32 {
    let fnv1a = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    if id.is_empty() {
        0
    } else {
        id.bytes().fold(0x811c_9dc5, fnv1a) % count
    }
}

/// `getAppDistribution` counts only the Applications that spell the server exactly.
fn literal_counts(clusters: &[Cluster]) -> HashMap<&str, u64> {
    (clusters.iter().flat_map(|cluster| &cluster.demand))
        .filter_map(|demand| match &demand.destination {
            Destination::Server(url) => Some((url.as_str(), demand.applications.len() as u64)),
            Destination::Name(_) => None,
        })
        .collect()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Ring {
    shards: u32,
    /// Position and shard, sorted.
    points: Vec<(u64, u32)>,
}

impl Ring {
    fn new(shards: u32) -> Self {
        let mut points: Vec<_> = (0..shards)
            .flat_map(|shard| {
                (0..POINTS_PER_SHARD).map(move |n| (position(&format!("{shard}{n}")), shard))
            })
            .collect();
        // Point 10 of shard 1 is also point 0 of shard 11. The higher shard keeps it.
        points.sort_unstable_by_key(|&(position, shard)| (position, u32::MAX - shard));
        points.dedup_by_key(|&mut (position, _)| position);
        Self { shards, points }
    }

    /// Gives each `(id, size)` in turn the next shard on the ring whose load is under the bound.
    fn fill<'a>(&self, clusters: impl Iterator<Item = (&'a str, u64)>) -> Vec<u32> {
        let mut loads = vec![0; self.shards as usize];
        let mut total = 0;
        let place = |(id, size)| {
            let bound = (((total + 1) / u64::from(self.shards)).max(1) * 5).div_ceil(4);
            let own = position(id);
            let (before, after) = self
                .points
                .split_at(self.points.partition_point(|&(point, _)| point <= own));
            let mut shards = after.iter().chain(before).map(|&(_, shard)| shard);
            // The bound is above the mean, so some shard is always under it.
            let shard = shards
                .find(|&shard| loads[shard as usize] < bound)
                .unwrap_or(0);
            loads[shard as usize] += size;
            total += size;
            shard
        };
        clusters.map(place).collect()
    }
}

fn position(text: &str) -> u64 {
    let digest: [u8; 64] = Blake2b512::digest(text).into();
    u64::from_le_bytes(digest.as_chunks().0[0])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::placement::tests::{cluster, pinned};

    fn check(method: Method, count: u32, ids: &[&str], applications: usize, expected: &[u32]) {
        let clusters: Vec<_> = ids.iter().map(|id| cluster(id, applications)).collect();
        let table = StockShards::default().table(method, count, &clusters);
        assert_eq!(
            table,
            expected.iter().copied().map(Some).collect::<Vec<_>>()
        );
    }

    #[test]
    fn legacy_hashes_the_id() {
        check(
            Method::Legacy,
            3,
            &["", "1", "2", "3", "4"],
            0,
            &[0, 1, 1, 2, 1],
        );
        let ids = [
            "c6e30ba7-8f0c-443e-add4-9e70f031cbaf",
            "e4bcf18c-4d97-486d-be48-d49d8c0fb59c",
            "0aecff21-eb62-4b17-9557-92e7d430e604",
            "f72dd0c6-610e-4951-a652-e78af6e499cc",
        ];
        check(Method::Legacy, 5, &ids, 0, &[4, 3, 1, 2]);
    }

    #[test]
    fn round_robin_deals_in_id_order() {
        check(
            Method::RoundRobin,
            3,
            &["d", "", "b", "a", "c"],
            0,
            &[1, 0, 2, 1, 0],
        );
    }

    #[test]
    fn consistent_hashing_walks_past_full_shards() {
        assert_eq!(position("00"), 0x2689_45de_f254_477a);
        let ids = ["", "1", "2", "3", "4", "5"];
        check(Method::ConsistentHashing, 3, &ids, 0, &[1, 1, 1, 2, 0, 0]);
        check(Method::ConsistentHashing, 3, &ids, 10, &[1, 0, 2, 2, 0, 0]);
    }

    #[test]
    fn without_a_count_everything_is_on_shard_zero() {
        check(Method::Legacy, 0, &["1", "2", "3"], 0, &[0, 0, 0]);
    }

    #[test]
    fn a_pinned_cluster_keeps_its_turn_and_a_pin_too_high_gives_zero() {
        let clusters = [
            pinned("a", 1, 2),
            pinned("b", 1, 3),
            cluster("c", 1),
            pinned("d", 1, -1),
        ];
        let table = StockShards::default().table(Method::RoundRobin, 3, &clusters);
        assert_eq!(table, [Some(2), Some(0), Some(2), None]);
    }
}
