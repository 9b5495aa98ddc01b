//! The diagnosis of every Application of an install at one moment. The commands and the page all
//! draw on it, so they cannot disagree.

mod components;
mod problems;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use tiphys_argocd::{ResolveError, Time};
use tiphys_fleet::ReplicaView;
use tiphys_ownership::ReplicaId;
use tiphys_reconcile::app::Summary;
use tiphys_reconcile::diagnose::{Diagnosis, Patience, Report, Service, Surroundings, diagnose};

pub use self::components::{Component, Reach, Tone};
pub use self::problems::{Issue, Problem};
use crate::install::{Absence, Install, Site, Standing, wall_time};

pub struct Checkup<'a> {
    pub install: &'a Install,
    pub now: Time,
    pub patience: Patience,
    pub sites: Vec<Site<'a>>,
    /// Parallel to `sites`, and then to their Applications.
    diagnoses: Vec<Vec<Diagnosis>>,
    reports: BTreeMap<ReplicaId, (&'a ReplicaView, Report)>,
    absence: Option<Absence>,
}

#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub site: &'a Site<'a>,
    pub app: &'a Summary,
    pub diagnosis: &'a Diagnosis,
}

impl<'a> Checkup<'a> {
    pub fn new(install: &'a Install, now: Time) -> Self {
        Self::with_patience(install, Patience::new(install.stale_after), now)
    }

    pub fn with_patience(install: &'a Install, patience: Patience, now: Time) -> Self {
        let reports = crate::install::reports(&install.fleet, now);
        let mut this = Self {
            install,
            now,
            patience,
            sites: install.sites(),
            diagnoses: Vec::new(),
            reports: reports
                .map(|(replica, report)| (replica.id, (replica, report)))
                .collect(),
            absence: install.absence(now),
        };
        let of_site = |site: &Site| {
            site.apps
                .iter()
                .map(|app| this.diagnose(site, app))
                .collect()
        };
        this.diagnoses = this.sites.iter().map(of_site).collect();
        this
    }

    pub fn cases(&self) -> impl Iterator<Item = Case<'_>> {
        (0..self.sites.len()).flat_map(|site| self.cases_of(site))
    }

    /// `site` is an index into [`Self::sites`].
    pub fn cases_of(&self, site: usize) -> impl Iterator<Item = Case<'_>> {
        let (site, diagnoses) = (&self.sites[site], &self.diagnoses[site]);
        (site.apps.iter().zip(diagnoses)).map(move |(app, diagnosis)| Case {
            site,
            app,
            diagnosis,
        })
    }

    pub fn case(&self, qualified_name: &str) -> Option<Case<'_>> {
        self.cases()
            .find(|case| case.app.key.to_string() == qualified_name)
    }

    fn diagnose(&self, site: &Site, app: &Summary) -> Diagnosis {
        let install = self.install;
        let entry = install.fleet.entry(&app.destination, app.hash);
        let owner = entry.and_then(|entry| entry.owner_id());
        let taken_at = entry.map(|entry| wall_time(entry.since));
        let service = match (install.standing(site, entry, self.now), &self.absence) {
            (Standing::Paused, _) => Service::ClusterPaused,
            (_, Some(absence)) if absence.is_scaled_down => Service::NoController { since: None },
            (Standing::Unowned, Some(absence)) => Service::NoController {
                since: absence.since,
            },
            (Standing::Unowned, None) => {
                let last_owner = owner.and_then(|id| install.fleet.replica(id));
                let last_heard = last_owner.map(|it| wall_time(it.member.renewed));
                Service::Unowned {
                    since: taken_at.max(last_heard).max(app.created_at),
                }
            }
            (Standing::Quarantined, _) => Service::Quarantined {
                since: taken_at.unwrap_or(self.now),
            },
            (Standing::Owned | Standing::Stock, _) => Service::Served,
        };
        let resolved = install
            .clusters
            .find(app.destination_server(), &app.destination_name);
        let around = Surroundings {
            now: self.now,
            patience: self.patience,
            service,
            cluster: &site.label,
            unresolved: resolved
                .err()
                .filter(|_| install.secrets.is_some())
                .map(explain),
            project: install.projects.get(app.project.as_str()).map(|it| &**it),
            self_heal: install.self_heal,
            report: owner.and_then(|id| Some(&self.reports.get(&id)?.1)),
        };
        diagnose(app, &around)
    }
}

fn explain(error: ResolveError) -> String {
    match error {
        ResolveError::UnknownServer(url) => format!("no cluster has the URL {url}"),
        error => error.to_string(),
    }
}
