//! Which Applications need an owner, grouped as placement wants them.

use std::collections::BTreeMap;

use tiphys_argocd::{ClusterSecret, Clusters};
use tiphys_ownership::placement::{Cluster, Demand, Registration};
use tiphys_ownership::{AppHash, Destination};

use crate::definitions::resolve;

/// One entry for each server URL, used or not, because stock's methods count them all. Then one for
/// each destination that does not resolve.
pub fn demand(
    clusters: &Clusters,
    applications: impl IntoIterator<Item = (Destination, AppHash)>,
) -> Vec<Cluster> {
    let mut by_destination = BTreeMap::<Destination, Vec<AppHash>>::new();
    for (destination, hash) in applications {
        by_destination.entry(destination).or_default().push(hash);
    }
    let mut registered = BTreeMap::<&str, Cluster>::new();
    for cluster in clusters.iter() {
        let registration = || {
            Some(registration(
                clusters.find(&cluster.server, "").unwrap_or(cluster),
            ))
        };
        registered
            .entry(&cluster.server)
            .or_insert_with(|| Cluster {
                registration: registration(),
                demand: Vec::new(),
            });
    }
    let mut unresolved = Vec::new();
    for (destination, mut applications) in by_destination {
        applications.sort_unstable();
        let cluster = resolve(clusters, &destination)
            .and_then(|cluster| registered.get_mut(cluster.server.as_str()));
        let demand = Demand {
            destination,
            applications,
        };
        match cluster {
            Some(cluster) => cluster.demand.push(demand),
            None => unresolved.push(Cluster {
                registration: None,
                demand: vec![demand],
            }),
        }
    }
    registered.into_values().chain(unresolved).collect()
}

fn registration(cluster: &ClusterSecret) -> Registration {
    Registration {
        id: cluster.id.as_str().into(),
        server: cluster.server.as_str().into(),
        pin: cluster.shard,
        exclusive: cluster.is_exclusive(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_cluster_go_together_and_the_rest_alone() {
        let spellings = [
            ("https://kubernetes.default.svc/", ""),
            ("", "in-cluster"),
            ("", "lost"),
            ("", ""),
        ];
        let applications =
            spellings.map(|(server, name)| (Destination::of(server, name), AppHash(1)));
        let groups: Vec<Vec<_>> = (demand(&Clusters::new([], true), applications).iter())
            .map(|cluster| {
                cluster
                    .demand
                    .iter()
                    .map(|demand| demand.destination.to_string())
                    .collect()
            })
            .collect();
        assert_eq!(
            groups,
            [
                vec!["server:https://kubernetes.default.svc/", "name:in-cluster"],
                vec!["name:"],
                vec!["name:lost"]
            ]
        );
    }
}
