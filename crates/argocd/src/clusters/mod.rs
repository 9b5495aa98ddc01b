//! The registered clusters, and which of them a destination means.

mod secret;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

pub use secret::*;

use crate::secret::oldest_first;
use crate::{Destination, Problem, SecretObject};

/// A snapshot, indexed by URL and by name. It does not depend on the order of its input.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Clusters {
    all: Vec<Arc<ClusterSecret>>,
    by_id: HashMap<String, Arc<ClusterSecret>>,
    by_server: HashMap<String, Arc<ClusterSecret>>,
    by_name: HashMap<String, Vec<Arc<ClusterSecret>>>,
    unusable: Vec<Unusable>,
    problems: Vec<Problem>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Unusable {
    server: String,
    name: String,
    problem: Problem,
}

/// The texts are stock's, and become `InvalidSpecError` conditions.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ResolveError {
    #[error("application destination can't have both name and server defined: {name} {server}")]
    Both { name: String, server: String },
    #[error("Destination server missing from app spec")]
    Neither,
    #[error(
        "error getting cluster by server {0:?}: rpc error: code = NotFound desc = cluster {server:?} {why}",
        server = .0.trim_end_matches('/'),
        why = if .0.trim_end_matches('/') == LOCAL_SERVER { "is disabled" } else { "not found" },
    )]
    UnknownServer(String),
    #[error("there are no clusters with this name: {0}")]
    UnknownName(String),
    #[error("there are {} clusters with the same name: [{}]", .0.len(), .0.join(" "))]
    AmbiguousName(Vec<String>),
    /// The cluster is registered, so this is no reason to give up on its objects.
    #[error("the destination's cluster cannot be used until this is fixed: {0}")]
    Unusable(Problem),
}

impl Clusters {
    /// Secrets of other types are skipped. `local_enabled` is `cluster.inClusterEnabled`.
    pub fn new<'a>(
        secrets: impl IntoIterator<Item = &'a SecretObject>,
        local_enabled: bool,
    ) -> Self {
        let mut clusters = Self::default();
        for secret in oldest_first(secrets, "cluster") {
            match ClusterSecret::parse(secret) {
                Ok(cluster) if cluster.is_local() && !local_enabled => {}
                Ok(cluster) => clusters.add(cluster),
                Err(problem) => {
                    clusters.problems.push(problem.clone());
                    clusters.unusable.push(Unusable {
                        server: secret.text("server").trim_end_matches('/').to_owned(),
                        name: secret.text("name").to_owned(),
                        problem,
                    });
                }
            }
        }
        if local_enabled {
            clusters.add_local();
        }
        clusters
    }

    fn add(&mut self, cluster: ClusterSecret) {
        let cluster = Arc::new(cluster);
        let mut report = |message| {
            let problem = Problem::of_secret(&cluster.metadata.name, message);
            self.problems.push(problem);
        };
        match self.by_server.entry(cluster.server.clone()) {
            Entry::Vacant(slot) => drop(slot.insert(cluster.clone())),
            Entry::Occupied(first) => report(format!(
                "Secret {} has the same `server` and is older, so destinations that give the URL use that one",
                first.get().metadata.name
            )),
        }
        if !cluster.name.is_empty() {
            let namesakes = self.by_name.entry(cluster.name.clone()).or_default();
            if let Some(first) = namesakes.first() {
                report(format!(
                    "Secret {} has the same `name`, so destinations that give the name are refused",
                    first.metadata.name
                ));
            }
            namesakes.push(cluster.clone());
        }
        self.by_id.insert(cluster.id.clone(), cluster.clone());
        self.all.push(cluster);
    }

    /// A broken Secret for the local cluster may have narrowed it to some namespaces, so the
    /// unrestricted default must not take its place.
    fn add_local(&mut self) {
        if !self.by_server.contains_key(LOCAL_SERVER) {
            if self.unusable.iter().any(|it| it.server == LOCAL_SERVER) {
                return;
            }
            let local = Arc::new(ClusterSecret::local());
            self.by_server.insert(LOCAL_SERVER.into(), local.clone());
            self.by_id.insert(local.id.clone(), local.clone());
            self.all.push(local);
        }
        let local = self.by_server.get(LOCAL_SERVER).cloned();
        (self.by_name.entry(LOCAL_NAME.into())).or_insert_with(|| local.into_iter().collect());
    }

    /// Two Secrets may share a URL, with different credentials or namespaces. A name selects its
    /// own Secret, so caches are keyed by [`ClusterSecret::id`] and not by URL.
    pub fn resolve(&self, destination: &Destination) -> Result<&Arc<ClusterSecret>, ResolveError> {
        self.find(&destination.server, &destination.name)
    }

    /// As [`Self::resolve`], where one of the two is empty.
    pub fn find(&self, server: &str, name: &str) -> Result<&Arc<ClusterSecret>, ResolveError> {
        let missing = |is_meant: &dyn Fn(&Unusable) -> bool, otherwise| {
            let unusable = self.unusable.iter().find(|it| is_meant(it));
            unusable.map_or(otherwise, |it| ResolveError::Unusable(it.problem.clone()))
        };
        match (server, name) {
            ("", "") => Err(ResolveError::Neither),
            (_, "") => {
                let url = server.trim_end_matches('/');
                self.by_server.get(url).ok_or_else(|| {
                    let unknown = ResolveError::UnknownServer(server.to_owned());
                    missing(&|it| it.server == url, unknown)
                })
            }
            ("", _) => match self.by_name.get(name).map(Vec::as_slice) {
                Some([cluster]) => Ok(cluster),
                Some(several) => {
                    let servers = several.iter().map(|cluster| cluster.server.clone());
                    Err(ResolveError::AmbiguousName(servers.collect()))
                }
                None => Err(missing(
                    &|it| it.name == name || (name == LOCAL_NAME && it.server == LOCAL_SERVER),
                    ResolveError::UnknownName(name.to_owned()),
                )),
            },
            _ => Err(ResolveError::Both {
                name: name.to_owned(),
                server: server.to_owned(),
            }),
        }
    }

    pub fn by_id(&self, id: &str) -> Option<&Arc<ClusterSecret>> {
        self.by_id.get(id)
    }

    /// Every usable cluster, duplicates included, oldest first.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<ClusterSecret>> {
        self.all.iter()
    }

    /// Malformed and duplicate Secrets.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }
}
