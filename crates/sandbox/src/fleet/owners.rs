//! Who owns each Application, judged by who writes it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::History;
use crate::argo::Argo;
use crate::wait::{PATIENCE, wait_within};

/// The replicas, by their names in the audit log, that were seen to write each Application.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Owners(pub(super) BTreeMap<String, BTreeSet<String>>);

impl Owners {
    /// Asks for a refresh of `applications`, waits for the answers, and says who gave them.
    pub fn census(argo: &Argo, applications: &[String]) -> Result<Self> {
        let owners = Self::census_within(PATIENCE, argo, applications)?;
        ensure!(
            owners.orphans().is_empty(),
            "nobody answers for {:?}",
            owners.orphans()
        );
        Ok(owners)
    }

    /// The same, but what nobody has answered after `limit` is left as [`Self::orphans`].
    pub fn census_within(limit: Duration, argo: &Argo, applications: &[String]) -> Result<Self> {
        /// A request is lost if it lands just before the answer to an earlier one.
        const ASK_AGAIN: Duration = Duration::from_secs(10);

        let (start, deadline) = (Timestamp::now(), Instant::now() + limit);
        let mut open: BTreeSet<&String> = applications.iter().collect();
        while !open.is_empty() && Instant::now() < deadline {
            open.iter()
                .try_for_each(|name| argo.request_refresh(name))?;
            let all_answered = || {
                for wait in History::read(argo, start)?.waits() {
                    if wait.answered.is_some() {
                        open.remove(&wait.application);
                    }
                }
                Ok(open.is_empty().then_some(()))
            };
            wait_within(ASK_AGAIN.min(limit), "answers", all_answered).ok();
        }
        let mut owners = History::read(argo, start)?.owners(applications);
        owners
            .0
            .extend(open.into_iter().map(|name| (name.clone(), BTreeSet::new())));
        Ok(owners)
    }

    /// The number of Applications.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` unless exactly one replica wrote it.
    pub fn of(&self, application: &str) -> Option<&str> {
        self.0
            .get(application)
            .filter(|writers| writers.len() == 1)?
            .first()
            .map(String::as_str)
    }

    /// The replicas that wrote any Application of a [`super::Fleet`]'s cluster.
    pub fn of_cluster(&self, cluster: &str) -> BTreeSet<&str> {
        let in_cluster = self
            .0
            .iter()
            .filter(|(application, _)| cluster_of(application) == cluster);
        in_cluster
            .flat_map(|(_, writers)| writers)
            .map(String::as_str)
            .collect()
    }

    /// The Applications that `user` wrote.
    pub fn of_replica(&self, user: &str) -> Vec<String> {
        self.applications_where(|_, writers| writers.contains(user))
    }

    pub fn orphans(&self) -> Vec<String> {
        self.applications_where(|_, writers| writers.is_empty())
    }

    /// The Applications that more than one replica wrote.
    pub fn contested(&self) -> Vec<String> {
        self.applications_where(|_, writers| writers.len() > 1)
    }

    /// The Applications of both censuses whose owner is not the same.
    pub fn moved_since(&self, before: &Self) -> Vec<String> {
        self.applications_where(|name, writers| {
            before.0.get(name).is_some_and(|earlier| earlier != writers)
        })
    }

    /// The number of Applications of each replica that has any.
    pub fn loads(&self) -> BTreeMap<&str, usize> {
        let mut loads = BTreeMap::new();
        for writer in self.0.values().flatten() {
            *loads.entry(writer.as_str()).or_default() += 1;
        }
        loads
    }

    /// The busiest replica's Applications, as a multiple of the mean over `replicas`.
    pub fn skew(&self, replicas: usize) -> f64 {
        (self.loads().into_values().max().unwrap_or(0) * replicas) as f64 / self.len() as f64
    }

    fn applications_where(&self, wanted: impl Fn(&str, &BTreeSet<String>) -> bool) -> Vec<String> {
        self.0
            .iter()
            .filter(|(name, writers)| wanted(name, writers))
            .map(|(name, _)| name.clone())
            .collect()
    }
}

fn cluster_of(application: &str) -> &str {
    application
        .rsplit_once('-')
        .map_or(application, |(cluster, _)| cluster)
}

impl fmt::Display for Owners {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (replica, load) in self.loads() {
            let applications = self.of_replica(replica);
            let clusters: BTreeSet<&str> =
                applications.iter().map(|name| cluster_of(name)).collect();
            write!(f, "\n  {replica}: {load} Applications of {clusters:?}")?;
        }
        Ok(())
    }
}
