//! Asks whether any Application still wants what one of them is about to delete.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tiphys_argocd::{Application, ClusterSecret, Project};
use tiphys_object::{Digest, ObjectKey, Str};
use tiphys_ownership::Destination;
use tiphys_sync::{Heir, Hold, HoldKind, Reprieve, Reprieves};

use super::census::Census;
use super::ledger::{Job, Knowledge, Ledger};
use super::question::Question;
use super::together::go_together;
use super::{Doomed, holds};
use crate::app::{AppKey, Applications, StoredApp};
use crate::claims::{Claims, Line, compared_revisions};
use crate::compare::Comparison;
use crate::{Config, Now, Scope};

/// How long a sync waits for renders, before it puts off its prunes and applies the rest.
const SHORT_WAIT: Duration = Duration::from_secs(30);

pub struct Inquiry<'a> {
    pub app: &'a Application,
    pub scope: &'a Scope,
    pub config: &'a Config,
    pub applications: &'a Applications,
    /// Whether an instance tracks anything in the cluster, which it may know by another URL.
    pub has_objects_of: &'a (dyn Fn(&str) -> bool + Sync),
    /// That of a prune. A cascade has none.
    pub comparison: Option<&'a Comparison>,
    pub doomed: &'a [Doomed],
}

#[derive(Default)]
pub struct Findings {
    pub reprieves: Reprieves,
    /// Renders to start. Ask again when they are done.
    pub jobs: Vec<Job>,
    /// The Applications behind holds that are not reported yet. Conditions name only some.
    pub holders: Vec<AppKey>,
    /// For how long renders have been waited for, if they still are.
    pub pending_for: Option<Duration>,
}

/// An Application on the same cluster whose project lets it have a say.
struct Sibling<'a> {
    stored: Arc<StoredApp>,
    project: &'a Project,
    cluster: &'a ClusterSecret,
    is_asker: bool,
    knowledge: Knowledge,
}

/// By destination and project, those of the Applications that have a say. `None` for the others.
type Standings<'a> = BTreeMap<(Destination, Str), Option<(&'a Project, &'a ClusterSecret)>>;

impl<'a> Inquiry<'a> {
    pub fn run(&self, ledger: &Mutex<Ledger>, now: Now) -> Findings {
        let mut findings = Findings::default();
        if self.doomed.is_empty() {
            return findings;
        }
        let asker = AppKey::of(&self.app.metadata);
        let is_overruled = holds::is_over(self.app, HoldKind::InUse, now);
        let in_use = |siblings: &[Sibling<'_>], doomed: &Doomed| {
            (doomed.holds_others() && !is_overruled).then(|| self.user_of(doomed, siblings))?
        };

        // While statuses alone hold everything, as when a Namespace waits, nothing is rendered.
        let by_status = (self.doomed.iter().all(Doomed::holds_others))
            .then(|| self.with_census(ledger, now, |_, census| self.by_status(census)))
            .filter(|siblings| self.doomed.iter().all(|it| in_use(siblings, it).is_some()));
        let mut siblings = by_status.unwrap_or_else(|| {
            self.with_census(ledger, now, |ledger, census| {
                self.look_up(ledger, census, &mut findings.jobs, now)
            })
        });
        siblings.sort_by(|a, b| a.stored.key.cmp(&b.stored.key));
        let is_answered = !siblings.iter().any(Sibling::is_unknown);
        let waited = ledger.lock().waited(&asker, is_answered, now);
        let unknown = self.doubt(&siblings, waited, &mut findings, now);

        for doomed in self.doomed {
            let wanting = siblings.iter().filter(|it| it.wants(doomed));
            let heir = wanting.min_by_key(|it| !it.is_asker);
            let reprieve = match (heir, &unknown) {
                // The asker itself may be among the unknown, and it comes first.
                (_, Some(unknown)) if doomed.handed_over.is_some() => Some(unknown.clone()),
                (Some(heir), _) if heir.is_asker => (!is_overruled).then(|| {
                    let reason = format!("a newer commit has {} in it", label(&doomed.key));
                    put_off(HoldKind::InUse, reason)
                }),
                (Some(heir), _) => Some(Reprieve::HandOver(self.heir(&heir.stored))),
                (None, _) => match in_use(&siblings, doomed) {
                    Some((user, reason)) => {
                        let is_new = holds::reported(self.app, HoldKind::InUse).is_none();
                        findings.holders.extend(is_new.then_some(user));
                        Some(put_off(HoldKind::InUse, reason))
                    }
                    None => unknown.clone(),
                },
            };
            (findings.reprieves).extend(reprieve.map(|it| (doomed.key.clone(), it)));
        }
        findings
    }

    /// An object that was handed over may belong to a commit that the asker has not heard of yet.
    fn may_be_behind(&self) -> bool {
        self.comparison.is_some() && self.doomed.iter().any(|it| it.handed_over.is_some())
    }

    /// Runs `read` on the cluster's census, brought up to date.
    fn with_census<T>(
        &self,
        ledger: &Mutex<Ledger>,
        now: Now,
        read: impl FnOnce(&mut Ledger, &mut Census) -> T,
    ) -> T {
        let (definitions, cluster) = (&self.scope.definitions, &self.scope.cluster);
        let (here, mut places) = (address(&cluster.server), BTreeMap::new());
        let is_member = |app: &StoredApp| {
            let is_here = places.entry(app.destination.clone()).or_insert_with(|| {
                (definitions.cluster(&app.destination)).map(|it| address(&it.server) == here)
            });
            let has_objects = || (self.has_objects_of)(&app.key.instance(&self.config.namespace));
            !app.is_deleting && is_here.is_some_and(|is_here| is_here || has_objects())
        };
        let name = (cluster.server.to_string(), cluster.name.to_string());
        let ledger = &mut *ledger.lock();
        let mut census = (ledger.censuses.remove(&name)).unwrap_or_else(|| Census::new(now));
        census.catch_up(self.applications, definitions, is_member, now);
        let result = read(ledger, &mut census);
        ledger.censuses.insert(name, census);
        result
    }

    /// The siblings that the doomed objects may concern, known by their statuses alone.
    fn by_status(&self, census: &Census) -> Vec<Sibling<'a>> {
        let mut standings = Standings::new();
        let concerned = census.concerned(self.doomed).into_iter();
        (concerned.filter_map(|id| self.sibling(census.get(id)?, &mut standings))).collect()
    }

    /// The siblings that the doomed objects may concern at the commit, and at least one of those that
    /// are not known there, if there is any.
    fn look_up(
        &self,
        ledger: &mut Ledger,
        census: &mut Census,
        jobs: &mut Vec<Job>,
        now: Now,
    ) -> Vec<Sibling<'a>> {
        let (question, mut standings) = (self.question(ledger, now), Standings::new());
        let open = census.take_open(&question);
        // The first to ask starts the renders. For the others, one that is under way is reason enough
        // to wait, unless they have waited too long and must go by all that has been learnt.
        let may_stop = open.is_some() && !holds::is_over(self.app, HoldKind::Unknown, now);
        let mut open = open.unwrap_or_else(|| census.everyone());
        let (mut known, mut siblings) = (Vec::new(), BTreeMap::new());
        for &id in &open {
            #[cfg(test)]
            {
                ledger.looks += 1;
            }
            let is_behind = |it: &&Arc<StoredApp>| !ledger.is_told_by_status(it.stake(), &question);
            let Some(stored) = census.get(id).filter(is_behind) else {
                known.push(id);
                continue;
            };
            let Some(mut sibling) = self.sibling(stored, &mut standings) else {
                continue;
            };
            let jobs_before = jobs.len();
            sibling.knowledge = ledger.look_up(&sibling.stored, &question, jobs, now);
            match &sibling.knowledge {
                Knowledge::Status => known.push(id),
                Knowledge::Rendered(claims) => {
                    census.handle_rendered(id, claims);
                    known.push(id);
                }
                Knowledge::Pending if may_stop && jobs.len() == jobs_before => {
                    siblings.insert(id, sibling);
                    break;
                }
                Knowledge::Pending | Knowledge::Broken => drop(siblings.insert(id, sibling)),
            }
        }
        for id in known {
            open.remove(&id);
        }
        for id in census.concerned(self.doomed) {
            #[cfg(test)]
            {
                ledger.looks += 1;
            }
            let sibling = (census.get(id)).and_then(|it| self.sibling(it, &mut standings));
            if let Some(mut sibling) = sibling {
                sibling.knowledge = ledger.look_up(&sibling.stored, &question, jobs, now);
                siblings.insert(id, sibling);
            }
        }
        census.leave_open(question, open);
        siblings.into_values().collect()
    }

    /// `None` if this member of the census has no say.
    fn sibling(
        &self,
        stored: &Arc<StoredApp>,
        standings: &mut Standings<'a>,
    ) -> Option<Sibling<'a>> {
        let scope: &'a Scope = self.scope;
        let standing = || {
            let cluster = scope.definitions.cluster(&stored.destination)?;
            let project = scope.definitions.projects.get(&stored.project)?;
            let may_want = |doomed: &Doomed| match doomed.is_namespace() {
                _ if project.permits_object(&doomed.key, cluster) => true,
                true => project.permits_destination(cluster, &doomed.key.name),
                false => doomed.holds_others(),
            };
            (self.doomed.iter().any(may_want)).then_some((&**project, &**cluster))
        };
        let place = (stored.destination.clone(), stored.project.as_str().into());
        let (project, cluster) = (*standings.entry(place).or_insert_with(standing))?;
        let is_asker = stored.key == AppKey::of(&self.app.metadata);
        let has_a_say = (!is_asker || self.may_be_behind())
            && project.permits_app_namespace(&stored.key.namespace, &self.config.namespace);
        has_a_say.then(|| Sibling {
            stored: stored.clone(),
            project,
            cluster,
            is_asker,
            knowledge: Knowledge::Status,
        })
    }

    fn question(&self, ledger: &mut Ledger, now: Now) -> Question {
        let app = self.app;
        // A rollback is of an old commit, and what counts is what the others want now.
        let commits = (self.comparison.map(|it| &it.revisions[..]))
            .filter(|it| *it == compared_revisions(app) && !self.may_be_behind());
        let occasion = match commits {
            Some(commits) => Digest::of_json(&commits),
            None => Digest::of_json(&(
                &app.metadata.uid,
                app.metadata.deletion_timestamp,
                (app.status.operation_state.as_ref()).map(|it| it.started_at),
                Vec::from_iter(self.doomed.iter().filter_map(|it| it.handed_over.as_ref())),
            )),
        };
        let sources = app.spec.effective_sources();
        let lines = sources.iter().enumerate().filter_map(|(index, source)| {
            let commit = commits
                .and_then(|it| it.get(index))
                .filter(|it| !it.is_empty());
            Some((Line::of(source)?, commit.cloned()))
        });
        Question {
            lines: lines.collect(),
            since: ledger.began(occasion, now),
        }
    }

    /// The reprieve of everything that no known Application wants.
    fn doubt(
        &self,
        siblings: &[Sibling<'_>],
        waited: Duration,
        findings: &mut Findings,
        now: Now,
    ) -> Option<Reprieve> {
        if holds::is_over(self.app, HoldKind::Unknown, now) {
            return None;
        }
        let pending = siblings
            .iter()
            .find(|it| matches!(it.knowledge, Knowledge::Pending));
        let broken = siblings
            .iter()
            .find(|it| matches!(it.knowledge, Knowledge::Broken));
        findings.pending_for = pending.map(|_| waited);
        let is_reported = holds::reported(self.app, HoldKind::Unknown).is_some();
        let (sibling, reason) = match (broken, pending) {
            (None, None) => return None,
            (None, Some(_)) if waited < SHORT_WAIT && !is_reported => {
                return Some(Reprieve::Undecided);
            }
            (None, Some(it)) => (it, "other applications are still being rendered".to_owned()),
            (Some(it), _) => {
                let shown = self.show(&it.stored);
                (
                    it,
                    format!("{shown} reads the same repository, and does not render"),
                )
            }
        };
        (findings.holders).extend((!is_reported).then(|| sibling.stored.key.clone()));
        Some(put_off(HoldKind::Unknown, reason))
    }

    /// An Application with objects that would go with `doomed`, and how to say so.
    fn user_of(&self, doomed: &Doomed, siblings: &[Sibling<'_>]) -> Option<(AppKey, String)> {
        // The object itself goes to whoever wants it, and with it the care for what it holds.
        if siblings.iter().any(|it| it.wants(doomed)) {
            return None;
        }
        let users = siblings.iter().filter(|it| {
            !it.is_asker
                && it.uses(doomed)
                && !go_together(
                    self.app,
                    &it.stored,
                    self.applications,
                    self.scope,
                    self.config,
                )
        });
        let user = users.min_by_key(|it| !self.may_see(&it.stored));
        let mut own = self.comparison.iter().flat_map(|it| &it.targets.objects);
        let (user, shown) = match user {
            Some(user) => (user.stored.key.clone(), self.show(&user.stored)),
            None if own.any(|it| doomed.takes_along(&it.key)) => {
                (AppKey::of(&self.app.metadata), "this application".into())
            }
            None => return None,
        };
        let label = label(&doomed.key);
        Some((
            user,
            format!("{label} would take objects of {shown} with it"),
        ))
    }

    fn heir(&self, app: &StoredApp) -> Heir {
        Heir {
            instance: app.key.instance(&self.config.namespace),
            namespace: app.destination_namespace.to_string(),
            shown: self.show(app),
        }
    }

    fn may_see(&self, app: &StoredApp) -> bool {
        app.project == self.scope.project.name()
    }

    fn show(&self, app: &StoredApp) -> String {
        match self.may_see(app) {
            true => format!("application {}", app.key),
            false => "an application of another project".into(),
        }
    }
}

impl Sibling<'_> {
    fn is_unknown(&self) -> bool {
        matches!(self.knowledge, Knowledge::Pending | Knowledge::Broken)
    }

    /// Its status counts beside a render, for it may be of a newer commit, or not be synced yet.
    fn claims(&self) -> impl Iterator<Item = &Claims> {
        let rendered = match &self.knowledge {
            Knowledge::Rendered(claims) => Some(&**claims),
            _ => None,
        };
        rendered.into_iter().chain([&self.stored.stake().claims])
    }

    fn wants(&self, doomed: &Doomed) -> bool {
        self.claims().any(|it| it.wants(&doomed.key)) && self.may_have(&doomed.key)
    }

    fn uses(&self, doomed: &Doomed) -> bool {
        (self.claims().flat_map(Claims::keys))
            .any(|key| doomed.takes_along(key) && self.may_have(key))
    }

    fn may_have(&self, key: &ObjectKey) -> bool {
        let namespace = &self.stored.destination_namespace;
        self.project.permits_destination(self.cluster, namespace)
            && self.project.permits_object(key, self.cluster)
    }
}

fn put_off(kind: HoldKind, reason: String) -> Reprieve {
    Reprieve::PutOff(Hold { kind, reason })
}

fn label(key: &ObjectKey) -> String {
    format!("{} {}", key.kind, key.name)
}

/// One spelling for the URLs that are sure to reach the same server.
fn address(server: &str) -> String {
    let server = server.to_lowercase();
    let server = server
        .trim_start_matches("https://")
        .trim_end_matches(":443");
    match server.trim_end_matches(".cluster.local") {
        "kubernetes" | "kubernetes.default" | "kubernetes.default.svc" => String::new(),
        _ => server.to_owned(),
    }
}
