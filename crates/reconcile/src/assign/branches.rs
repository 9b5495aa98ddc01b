//! Which hydrated branches need an owner, and which of them this replica has.

use std::collections::BTreeMap;
use std::sync::Arc;

use tiphys_hydrator::Branch;
use tiphys_object::Digest;
use tiphys_ownership::Holdings;
use tiphys_ownership::placement::{Cluster, Demand};

use super::{Assignments, Coverage};
use crate::app::{AppKey, StoredApp};

/// The Applications that are hydrated to one branch, each with the digest of its hydration.
pub type BranchMembers = Vec<(AppKey, Digest)>;

impl Assignments {
    /// Adds the hydrator's part. A stock controller hydrates all members of a group if it has one
    /// of them, so beside it a branch is Tiphys' only if every member that is not paused is.
    pub fn add_branches(&mut self, apps: &[Arc<StoredApp>], holdings: &Holdings) {
        let mut branches = BTreeMap::<&Branch, Vec<(&StoredApp, Digest)>>::new();
        for app in apps {
            if let Some(hydration) = &app.hydration {
                branches
                    .entry(&hydration.branch)
                    .or_default()
                    .push((app, hydration.digest));
            }
        }
        branches.retain(|_, members| {
            let is_ours = |app: &StoredApp| app.is_paused || self.covers(app);
            members.iter().any(|(app, _)| self.covers(app))
                && (self.coverage == Coverage::Everything
                    || members.iter().all(|(app, _)| is_ours(app)))
        });
        if branches.is_empty() {
            return;
        }
        let destination = tiphys_hydrator::destination();
        let held = holdings
            .destinations
            .get(&destination)
            .into_iter()
            .flat_map(|it| &it.slices);
        for (&branch, members) in &branches {
            if held
                .clone()
                .any(|it| it.quarantine.is_none() && it.slice.contains(branch.hash()))
            {
                let members = members
                    .iter()
                    .map(|(app, digest)| (app.key.clone(), *digest));
                self.branches.insert(branch.clone(), members.collect());
            }
        }
        let mut applications = Vec::from_iter(branches.keys().map(|branch| branch.hash()));
        applications.sort_unstable();
        // An Application may name this destination too, and is then told that it does not exist.
        let mut demands = self
            .demand
            .iter_mut()
            .flat_map(|cluster| &mut cluster.demand);
        match demands.find(|demand| demand.destination == destination) {
            Some(demand) => {
                demand.applications.extend(applications);
                demand.applications.sort_unstable();
            }
            None => self.demand.push(Cluster {
                registration: None,
                demand: vec![Demand {
                    destination,
                    applications,
                }],
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{definitions, held, here, holdings, stored};

    #[test]
    fn a_branch_has_an_owner_of_its_own_unless_it_is_paused_or_left_to_stock() {
        let member = |name, branch: &str, is_paused: bool| {
            let annotations = json!({"argocd.argoproj.io/skip-reconcile": is_paused.to_string()});
            let spec = json!({"sourceHydrator": {"syncSource": {"targetBranch": branch}}});
            stored(
                name,
                json!({"metadata": {"annotations": annotations}, "spec": spec}),
            )
        };
        let apps = [
            member("a", "env", false),
            member("b", "env", true),
            member("c", "idle", true),
        ];
        let check = |owned, coverage, expected: (usize, &[usize])| {
            let holdings = holdings(owned, held());
            let mut it = Assignments::new(&apps, definitions(), coverage, &holdings);
            it.add_branches(&apps, &holdings);
            let demands = it.demand.iter().flat_map(|cluster| &cluster.demand);
            let demands = demands.filter(|it| it.destination == tiphys_hydrator::destination());
            let members = Vec::from_iter(it.branches.values().map(Vec::len));
            assert_eq!(
                (demands.map(|it| it.applications.len()).sum(), &*members),
                expected
            );
        };
        check(here(), Coverage::Everything, (1, &[]));
        check(
            tiphys_hydrator::destination(),
            Coverage::Everything,
            (1, &[2]),
        );
        check(
            tiphys_hydrator::destination(),
            Coverage::new(true, &[]),
            (0, &[]),
        );
    }
}
