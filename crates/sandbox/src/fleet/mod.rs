//! Many clusters, many replicas, and the audit log's verdict on who owns what.

pub mod chaos;
mod history;
mod owners;
mod replicas;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::json;

pub use self::history::{History, Overlap, Wait};
pub use self::owners::Owners;
pub use self::replicas::{Replicas, Workload};
use crate::argo::{Argo, Destination};
use crate::background::Background;
use crate::git::GitRepo;
use crate::wait::wait_for;

/// Clusters and Applications that cost as little as can be, for questions of ownership.
///
/// Cluster `c3` is a namespace of the hub. Its Applications are `c3-0`, `c3-1`..., and each wants
/// one ConfigMap. Controllers watch no other kind.
pub struct Fleet {
    argo: Argo,
    repo: GitRepo,
    automated: bool,
    has_big: bool,
    clusters: BTreeMap<String, FleetCluster>,
    clusters_ever: usize,
}

const BIG: &str = "big";

fn config_map(name: &str, value: &str) -> String {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"value": value}}).to_string()
}

struct FleetCluster {
    destination: Destination,
    applications: Vec<String>,
    removed: Vec<String>,
}

impl Fleet {
    /// A cluster for each of `sizes`, with that many Applications. They are compared, never synced.
    pub fn manual(argo: &Argo, sizes: &[usize]) -> Result<Self> {
        Self::new(argo, sizes, false)
    }

    /// The same, but the Applications sync by themselves.
    pub fn automated(argo: &Argo, sizes: &[usize]) -> Result<Self> {
        Self::new(argo, sizes, true)
    }

    fn new(argo: &Argo, sizes: &[usize], automated: bool) -> Result<Self> {
        argo.configure(&json!({"resource.inclusions": "[{apiGroups: [''], kinds: [ConfigMap], clusters: ['*']}]"}))?;
        let repo = GitRepo::new(argo.sandbox())?;
        let mut fleet = Self {
            argo: argo.clone(),
            repo,
            automated,
            has_big: false,
            clusters: BTreeMap::new(),
            clusters_ever: 0,
        };
        fleet.commit_folders(sizes.iter().copied().max().unwrap_or(1), "first")?;
        for &size in sizes {
            fleet.add_cluster(size)?;
        }
        Ok(fleet)
    }

    pub fn argo(&self) -> &Argo {
        &self.argo
    }

    /// Application `cN-7` deploys its folder `7`.
    pub fn repo(&self) -> &GitRepo {
        &self.repo
    }

    /// Changes every ConfigMap's `value` in Git, and returns the commit.
    pub fn commit(&self, value: &str) -> Result<String> {
        let sizes = self
            .clusters
            .values()
            .map(|cluster| cluster.applications.len());
        self.commit_folders(sizes.max().unwrap_or(1), value)
    }

    fn commit_folders(&self, count: usize, value: &str) -> Result<String> {
        // Applications that never sync may as well share a folder, and the repo-server is much
        // quicker with few files.
        let count = if self.automated { count } else { 1 };
        let file = |folder: String| {
            let map = config_map(&format!("map-{folder}"), value);
            (format!("{folder}/map.json"), map)
        };
        let folders = (0..count).map(|index| index.to_string());
        let big = self.has_big.then(|| BIG.to_owned());
        self.repo.commit(folders.chain(big).map(file))
    }

    /// Gives each of `clusters` an Application `cN-big` of `objects` ConfigMaps, which syncs by itself.
    /// [`Self::commit`] changes one of them.
    pub fn add_big_applications(&mut self, clusters: &[String], objects: usize) -> Result<()> {
        self.has_big = true;
        let maps =
            (1..objects).map(|index| format!("---\n{}\n", config_map(&format!("big-{index}"), "")));
        self.repo
            .write(format!("{BIG}/rest.yaml"), maps.collect::<String>())?;
        self.commit("first")?;
        for cluster in clusters {
            let (name, namespace) = (format!("{cluster}-{BIG}"), self.namespace(cluster));
            let cluster = self.clusters.get_mut(cluster).context("no such cluster")?;
            let server = &cluster.destination.server;
            (self
                .argo
                .application(&name, &self.repo, BIG, server, &namespace)
                .automated())
            .create()?;
            cluster.applications.push(name);
        }
        Ok(())
    }

    /// Adds a cluster no larger than the largest of the first, and returns its name.
    pub fn add_cluster(&mut self, size: usize) -> Result<String> {
        let name = format!("c{}", self.clusters_ever);
        self.clusters_ever += 1;
        let destination =
            self.argo
                .add_cluster(&name, self.argo.hub(), &[&self.namespace(&name)])?;
        self.clusters.insert(
            name.clone(),
            FleetCluster {
                destination,
                applications: Vec::new(),
                removed: Vec::new(),
            },
        );
        self.add_applications(&name, size)?;
        Ok(name)
    }

    pub fn add_applications(&mut self, cluster: &str, count: usize) -> Result<()> {
        let namespace = self.namespace(cluster);
        let FleetCluster {
            destination,
            applications,
            ..
        } = self.clusters.get_mut(cluster).context("no such cluster")?;
        for index in applications.len()..applications.len() + count {
            let name = format!("{cluster}-{index}");
            let folder = if self.automated { index } else { 0 }.to_string();
            let application =
                self.argo
                    .application(&name, &self.repo, &folder, &destination.server, &namespace);
            if self.automated {
                application.automated()
            } else {
                application
            }
            .create()?;
            applications.push(name);
        }
        Ok(())
    }

    /// Deletes the last `count`, or all if there are fewer.
    pub fn remove_applications(&mut self, cluster: &str, count: usize) -> Result<()> {
        let FleetCluster {
            applications,
            removed,
            ..
        } = self.clusters.get_mut(cluster).context("no such cluster")?;
        for name in applications.split_off(applications.len().saturating_sub(count)) {
            self.argo.applications().delete(&name)?;
            removed.push(name);
        }
        Ok(())
    }

    /// Deletes a cluster's Applications, and then its Secret.
    pub fn remove_cluster(&mut self, name: &str) -> Result<()> {
        self.remove_applications(name, usize::MAX)?;
        self.clusters.remove(name);
        self.argo.secrets().delete(name)
    }

    /// Sets `shard` in the cluster's Secret.
    pub fn pin(&self, cluster: &str, shard: &str) -> Result<()> {
        self.argo
            .secrets()
            .patch(cluster, &json!({"stringData": {"shard": shard}}))
            .map(drop)
    }

    /// The namespace that stands for `cluster`.
    pub fn namespace(&self, cluster: &str) -> String {
        format!("{}-{cluster}", self.argo.namespace())
    }

    pub fn destination(&self, cluster: &str) -> Result<&Destination> {
        Ok(&self
            .clusters
            .get(cluster)
            .context("no such cluster")?
            .destination)
    }

    pub fn clusters(&self) -> Vec<String> {
        self.clusters.keys().cloned().collect()
    }

    pub fn applications(&self) -> Vec<String> {
        self.clusters
            .values()
            .flat_map(|cluster| cluster.applications.iter().cloned())
            .collect()
    }

    /// Asks every Application for a refresh, waits for the answers, and says who gave them.
    pub fn census(&self) -> Result<Owners> {
        Owners::census(&self.argo, &self.applications())
    }

    /// Takes a census until one finds a single owner for each Application and meets `condition`.
    pub fn wait_for_owners(
        &self,
        what: &str,
        mut condition: impl FnMut(&Owners) -> bool,
    ) -> Result<Owners> {
        wait_for(what, || {
            let owners = self.census()?;
            anyhow::ensure!(
                owners.contested().is_empty() && condition(&owners),
                "the owners are {owners}"
            );
            Ok(Some(owners))
        })
    }

    /// Waits until `replicas` all have work, and none has more than `most` Applications.
    pub fn wait_for_balance(&self, replicas: &Replicas, most: usize) -> Result<Owners> {
        self.wait_for_owners(
            &format!("each replica to own 1 to {most} Applications"),
            |owners| {
                let loads = replicas
                    .iter()
                    .map(|replica| owners.of_replica(replica.user()).len());
                loads.clone().sum::<usize>() == owners.len()
                    && loads.into_iter().all(|load| (1..=most).contains(&load))
            },
        )
    }

    /// Asks for a refresh of `applications` again and again, so that the audit log shows at every
    /// moment whether someone answers.
    pub fn keep_asking(&self, applications: Vec<String>, pause: Duration) -> Background {
        let argo = self.argo.clone();
        Background::repeat(pause, move || {
            // The hub may be down, or the Application deleted.
            applications
                .iter()
                .for_each(|name| drop(argo.request_refresh(name)));
        })
    }

    /// What has been written to this install's Applications and Leases since `start`.
    pub fn history(&self, start: Timestamp) -> Result<History> {
        History::read(&self.argo, start)
    }

    /// For each Application that its cluster has ever had, the name of the Lease that records the
    /// owners of its destination.
    pub fn records(&self) -> Result<BTreeMap<String, String>> {
        let mut records = BTreeMap::new();
        for lease in self.argo.leases().list()? {
            let name = lease["metadata"]["name"].as_str().unwrap_or_default();
            if !name.starts_with("tiphys-destination-") {
                continue;
            }
            let text = lease.to_string().replace('\\', "");
            let is_named = |cluster: &&FleetCluster| {
                text.contains(&format!("server:{}\"", cluster.destination.server))
            };
            for application in self
                .clusters
                .values()
                .filter(is_named)
                .flat_map(|cluster| cluster.applications.iter().chain(&cluster.removed))
            {
                records.insert(application.clone(), name.to_owned());
            }
        }
        Ok(records)
    }
}
