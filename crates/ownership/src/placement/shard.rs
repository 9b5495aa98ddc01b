//! How a replica comes by its shard number, which only pins and stock's methods use.

use super::Method;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ShardChoice {
    Fixed(u32),
    LowestFree,
}

/// The number that another replica has published. Leavers are left out.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub shard: u32,
    pub is_older: bool,
}

/// A setting that leaves this replica with less to do than the operator expects.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ShardWarning {
    #[error(
        "the host name {0:?} does not end in a shard number, so this replica takes the lowest free \
         one: run a StatefulSet, or set ARGOCD_CONTROLLER_SHARD"
    )]
    NoOrdinal(String),
    #[error(
        "this replica is shard {shard}, but {method} uses only shards below {count}: raise \
         ARGOCD_CONTROLLER_REPLICAS, or use the balanced method"
    )]
    OutOfRange {
        shard: u32,
        count: u32,
        method: Method,
    },
}

impl ShardChoice {
    /// `configured` is `ARGOCD_CONTROLLER_SHARD`, and `count` is `ARGOCD_CONTROLLER_REPLICAS`.
    pub fn new(
        configured: Option<u32>,
        host_name: &str,
        dynamic: bool,
        method: Method,
        count: u32,
    ) -> (Self, Option<ShardWarning>) {
        let ordinal = host_name
            .rsplit_once('-')
            .and_then(|(_, suffix)| suffix.parse().ok());
        match (configured.or(ordinal.filter(|_| !dynamic)), dynamic) {
            (Some(shard), false) if method != Method::Balanced && shard >= count.max(1) => {
                let warning = ShardWarning::OutOfRange {
                    shard,
                    count: count.max(1),
                    method,
                };
                (Self::Fixed(shard), Some(warning))
            }
            (Some(shard), _) => (Self::Fixed(shard), None),
            (None, false) if count > 1 => (
                Self::LowestFree,
                Some(ShardWarning::NoOrdinal(host_name.to_owned())),
            ),
            (None, _) => (Self::LowestFree, None),
        }
    }

    /// The number to publish next. A replica keeps its number unless an older one has it too, or it
    /// is beyond `count` (as a rollout's extra pod is) and a lower one has come free.
    pub fn next(self, current: Option<u32>, peers: &[Peer], count: u32) -> u32 {
        let contested = |shard| {
            peers
                .iter()
                .any(|peer| peer.is_older && peer.shard == shard)
        };
        let is_free = |shard: &u32| peers.iter().all(|peer| peer.shard != *shard);
        let lowest_free = || (0..).find(is_free).unwrap_or(u32::MAX);
        match (self, current) {
            (Self::Fixed(shard), _) => shard,
            (_, Some(shard)) if !contested(shard) && shard < count => shard,
            (_, Some(shard)) if !contested(shard) => shard.min(lowest_free()),
            _ => lowest_free(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::ShardChoice::{Fixed, LowestFree};
    use super::*;

    #[test]
    fn the_setting_beats_the_ordinal_and_only_surprises_warn() {
        let (balanced, legacy) = (Method::Balanced, Method::Legacy);
        for (configured, host, dynamic, method, count, expected, warns) in [
            (None, "controller-2", false, legacy, 3, Fixed(2), false),
            (Some(1), "controller-2", false, legacy, 3, Fixed(1), false),
            (None, "controller-7", false, balanced, 1, Fixed(7), false),
            (None, "controller-3", false, legacy, 3, Fixed(3), true),
            (
                None,
                "controller-5f7c-24567",
                true,
                legacy,
                3,
                LowestFree,
                false,
            ),
            (
                Some(2),
                "controller-5f7c-x2x",
                true,
                legacy,
                0,
                Fixed(2),
                false,
            ),
            (None, "laptop", false, balanced, 0, LowestFree, false),
            (None, "laptop", false, balanced, 3, LowestFree, true),
        ] {
            let (choice, warning) = ShardChoice::new(configured, host, dynamic, method, count);
            assert_eq!((choice, warning.is_some()), (expected, warns), "{host}");
        }
    }

    #[test]
    fn a_free_number_is_kept_until_it_is_contested_or_spare() {
        let older = |shard| Peer {
            shard,
            is_older: true,
        };
        let younger = |shard| Peer {
            shard,
            is_older: false,
        };
        for (current, peers, expected) in [
            (None, vec![older(0), older(2)], 1),
            (Some(2), vec![], 2),
            (Some(0), vec![younger(0)], 0),
            (Some(0), vec![older(0), younger(1)], 2),
            (Some(3), vec![older(0), older(1), older(2)], 3),
            (Some(3), vec![older(0), older(2)], 1),
        ] {
            assert_eq!(
                LowestFree.next(current, &peers, 3),
                expected,
                "{current:?} {peers:?}"
            );
        }
    }
}
