//! An install as it is and as it might be, run through the placement code that the controller uses.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use serde::Serialize;
use tiphys_ownership::placement::{
    Availability, Board, Cluster, Demand, Input, MAX_SHARDS, Method, Placer, Registration, Replica,
};
use tiphys_ownership::{AppHash, Destination, ReplicaId};

use super::{NewCluster, WhatIf};
use crate::install::{Install, Site};
use crate::output::{count, plain};

/// Replicas are numbered by shard, and that number is their id.
#[derive(Clone)]
pub struct World {
    pub replicas: u32,
    pub clusters: Vec<Cluster>,
}

impl World {
    /// Where placement comes to rest, starting from `board`.
    pub fn settle(&self, method: Method, placer: Placer, mut board: Board) -> Board {
        let replica = |shard: u32| Replica {
            id: ReplicaId(shard.into()),
            shard: Some(shard),
            availability: Availability::Available,
        };
        let replicas = &(0..self.replicas).map(replica).collect::<Vec<_>>();
        let (shard_count, clusters) = (self.replicas, &self.clusters);
        board.settle(
            placer,
            &Input {
                method,
                shard_count,
                replicas,
                clusters,
                loads: &[],
            },
        );
        board
    }

    /// Stock's methods have no memory, so where they start from does not matter.
    pub fn place(&self, method: Method, from: &Board) -> Board {
        let from = if method == Method::Balanced {
            from.clone()
        } else {
            Board::default()
        };
        self.settle(method, Placer::default(), from)
    }

    pub fn spread(&self, board: &Board) -> Spread {
        let mut applications = vec![0; self.replicas as usize];
        for owner in self
            .clusters
            .iter()
            .flat_map(|cluster| board.owners(cluster))
            .flatten()
        {
            if let Some(count) = applications.get_mut(owner.0 as usize) {
                *count += 1;
            }
        }
        let busiest = applications.iter().max().copied().unwrap_or(0);
        let total: usize = applications.iter().sum();
        let busiest_over_mean = (busiest * applications.len()) as f64 / total.max(1) as f64;
        Spread {
            applications,
            busiest,
            busiest_over_mean,
        }
    }

    /// What has an owner on both boards, and not the same one.
    pub fn moves(&self, from: &Board, to: &Board) -> Moves {
        let moved = self.clusters.iter().map(|cluster| {
            let owners = from.owners(cluster).zip(to.owners(cluster));
            owners
                .filter(|(old, new)| old.is_some() && old != new)
                .count()
        });
        let moved: Vec<_> = moved.filter(|&count| count > 0).collect();
        Moves {
            clusters: moved.len(),
            applications: moved.iter().sum(),
        }
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Spread {
    /// By shard.
    pub applications: Vec<usize>,
    pub busiest: usize,
    pub busiest_over_mean: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Moves {
    pub clusters: usize,
    pub applications: usize,
}

/// How many of a cluster's Applications each shard has.
pub fn shares(board: &Board, cluster: &Cluster) -> BTreeMap<u64, usize> {
    let mut shares = BTreeMap::new();
    board
        .owners(cluster)
        .flatten()
        .for_each(|owner| *shares.entry(owner.0).or_default() += 1);
    shares
}

pub struct Scenario<'a> {
    pub method: Method,
    pub today: World,
    pub board: Board,
    /// Whether `board` was read from records, not computed.
    pub is_recorded: bool,
    pub after: World,
    /// Parallel to the clusters of `after`.
    pub sites: Vec<Site<'a>>,
    /// The what-ifs, in words.
    pub changes: Vec<String>,
    /// The methods to show.
    pub methods: Vec<Method>,
    pub notes: Vec<String>,
}

impl<'a> Scenario<'a> {
    pub fn new(install: &'a Install, what_if: &WhatIf) -> anyhow::Result<Self> {
        let (sites, mut notes) = (install.sites(), install.gaps.clone());
        let mut unresolved = sites.iter().filter(|site| site.secrets.is_empty());
        if let (Some(site), Some(_)) = (unresolved.next(), &install.secrets) {
            notes.push(format!(
                "No cluster Secret matches {}, such as {}. Each is placed as a cluster of its own.",
                count(unresolved.count() + 1, "destination"),
                plain(&site.label),
            ));
        }
        let is_recorded = install.runs_tiphys() && install.replicas().next().is_some();
        let replicas = match (
            what_if.current_replicas,
            &install.workload,
            what_if.replicas,
        ) {
            _ if is_recorded => install.replicas().count() as u32,
            (Some(replicas), ..) => replicas,
            (None, Some(workload), _) => workload.shard_count(),
            (None, None, Some(replicas)) => {
                notes.push(format!(
                    "The controller's workload was not found, so today is taken to be {replicas} \
                     replicas too. See --current-replicas and --current-method."
                ));
                replicas
            }
            (None, None, None) => bail!(
                "the controller's StatefulSet or Deployment was not found: give the number of \
                 replicas with --replicas"
            ),
        };
        let method = what_if.current_method.unwrap_or(install.method());
        let clusters = sites.iter().map(|site| site.cluster.clone()).collect();
        let today = World {
            replicas: replicas.min(MAX_SHARDS),
            clusters,
        };
        let board = match (is_recorded, &install.secrets) {
            (true, _) => recorded(install),
            (false, Some(_)) => today.place(method, &Board::default()),
            (false, None) => Board::default(),
        };
        let methods = match what_if.method {
            Some(method) => vec![method],
            None if install.secrets.is_some() => Method::ALL.to_vec(),
            None => vec![Method::Balanced],
        };
        ensure!(
            install.secrets.is_some() || methods == [Method::Balanced],
            "stock's methods need the cluster Secrets, which could not be read"
        );
        let (after, changes) = (today.clone(), Vec::new());
        let mut this = Self {
            method,
            today,
            board,
            is_recorded,
            after,
            sites,
            changes,
            methods,
            notes,
        };
        this.imagine(what_if)?;
        Ok(this)
    }

    fn imagine(&mut self, what_if: &WhatIf) -> anyhow::Result<()> {
        if let Some(replicas) = what_if.replicas.filter(|&it| it != self.today.replicas) {
            self.after.replicas = replicas;
            self.changes.push(count(replicas as usize, "replica"));
        }
        for name in &what_if.remove_cluster {
            let Some(index) = self.sites.iter().position(|site| site.answers_to(name)) else {
                bail!("there is no cluster {name} to remove: `tiphys plan` lists them");
            };
            self.after.clusters.remove(index);
            self.changes
                .push(format!("without {}", self.sites.remove(index).label));
        }
        for new in &what_if.add_cluster {
            let name = &new.name;
            let exists = self.sites.iter().any(|site| site.answers_to(name));
            ensure!(
                !exists,
                "there is a cluster {name} already: choose another name"
            );
            self.after.clusters.push(imagined(new));
            self.sites.push(Site {
                label: name.clone(),
                ..Site::default()
            });
            self.changes.push(format!("with {name}"));
        }
        if !what_if.add_cluster.is_empty() && self.methods != [Method::Balanced] {
            let note = "Stock's methods depend on the random UID of a new cluster's Secret, so \
                        they show one outcome of many.";
            self.notes.push(note.to_owned());
        }
        Ok(())
    }
}

fn imagined(NewCluster { name, applications }: &NewCluster) -> Cluster {
    let mut applications: Vec<_> = (0..*applications)
        .map(|number| AppHash::of(name, &number.to_string()))
        .collect();
    applications.sort_unstable();
    let destination = Destination::of("", name);
    let server = format!("https://{name}.invalid");
    Cluster {
        registration: Some(Registration {
            id: destination.key().to_string().into(),
            server: server.as_str().into(),
            ..Registration::default()
        }),
        demand: vec![Demand {
            destination: Destination::of(&server, ""),
            applications,
        }],
    }
}

/// Replicas are numbered in the order of their shard numbers, which may have gaps.
fn recorded(install: &Install) -> Board {
    let mut replicas: Vec<_> = install.replicas().collect();
    replicas.sort_by_key(|replica| replica.member.shard.unwrap_or(u32::MAX));
    let mut board = Board::default();
    for record in &install.fleet.records {
        for entry in &record.slices {
            if let Some(number) = replicas
                .iter()
                .position(|it| Some(it.id) == entry.owner_id())
            {
                board.assign(&record.destination, entry.slice, ReplicaId(number as u64));
            }
        }
    }
    board
}
