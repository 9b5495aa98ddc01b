//! Blocked Applications by their common cause.

use std::collections::BTreeMap;

use tiphys_argocd::Time;

use super::{Cause, Diagnosis, State};
use crate::app::Summary;

/// So many different details of one group are told.
const TOLD: usize = 5;

#[derive(Debug)]
pub struct Group<'a> {
    pub cause: Cause,
    /// Set for a cause that lies with one cluster.
    pub cluster: Option<&'a str>,
    /// Never empty.
    pub members: Vec<(&'a Summary, &'a Diagnosis)>,
}

/// Each Application comes with its cluster. The most urgent cause is first.
pub fn group<'a>(
    all: impl IntoIterator<Item = (&'a Summary, &'a str, &'a Diagnosis)>,
) -> Vec<Group<'a>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (app, cluster, diagnosis) in all {
        if diagnosis.state == State::Blocked {
            let cluster = diagnosis.cause.is_by_cluster().then_some(cluster);
            groups
                .entry((diagnosis.cause, cluster))
                .or_default()
                .push((app, diagnosis));
        }
    }
    let group = |((cause, cluster), members)| Group {
        cause,
        cluster,
        members,
    };
    groups.into_iter().map(group).collect()
}

impl Group<'_> {
    pub fn since(&self) -> Option<Time> {
        self.members.iter().filter_map(|(_, it)| it.since).min()
    }

    /// All that is known of an only member, or else what the most members have as their first detail.
    pub fn details(&self) -> Vec<String> {
        if let [(_, only)] = self.members[..] {
            return only.details.clone();
        }
        let mut sharers = BTreeMap::<_, Vec<_>>::new();
        for (app, diagnosis) in &self.members {
            if let Some(detail) = diagnosis.details.first() {
                sharers.entry(detail).or_default().push(&app.key);
            }
        }
        let mut sharers = Vec::from_iter(sharers);
        sharers.sort_by_key(|(_, apps)| std::cmp::Reverse(apps.len()));
        let told = sharers
            .into_iter()
            .take(TOLD)
            .map(|(detail, apps)| match apps.len() {
                all if all == self.members.len() => detail.clone(),
                1 => format!("{}: {detail}", apps[0]),
                some => format!("{} and {} more: {detail}", apps[0], some - 1),
            });
        told.collect()
    }
}
