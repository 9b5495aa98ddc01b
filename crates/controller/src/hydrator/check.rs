//! Finds out which groups of a branch must run, and runs them one at a time.

use std::time::Duration;

use tiphys_argocd::Time;
use tiphys_client::Error;
use tiphys_hydrator::{Group, Member, Need, admit, note_compared, take_request};
use tiphys_services::RenderError;
use tokio::time::Instant;

use super::dry::Dry;
use super::turn::Turn;

pub(super) const DAY: Duration = Duration::from_hours(24);
/// How soon a check that got no answer is repeated, and how often a doubted branch is looked at.
const SOON: Duration = Duration::from_secs(5);
/// A new pod usually shows within this time that it is not stock's.
const HELD: Duration = Duration::from_secs(1);

impl Turn<'_> {
    /// Returns how long the branch can rest if nothing changes.
    pub async fn take(mut self) -> Result<Duration, Error> {
        let snapshot = self.hydrator.snapshot.load_full();
        // Work from a stale picture could push what a member no longer wants.
        if !snapshot.is_in_touch || snapshot.assignments.definitions.settings_problem.is_some() {
            return Ok(SOON);
        }
        if snapshot.is_held {
            return Ok(HELD);
        }
        drop(snapshot);
        let is_check_due = self.memory.check_at.is_none_or(|at| at <= Instant::now());
        let mut groups = self.groups();
        let keys = Vec::from_iter(groups.iter().map(Group::key));
        self.memory.compared.retain(|key, _| keys.contains(key));
        self.memory.unanswered.retain(|key| keys.contains(key));
        let mut rest = DAY;
        for key in keys {
            let Some(group) = groups.iter().find(|it| it.key() == key) else {
                continue;
            };
            let must_run = match group.need(Time::now()) {
                Need::Run => true,
                Need::Check => {
                    self.edit_all(group.active(), |_, app| take_request(app))
                        .await?;
                    rest = Duration::ZERO;
                    self.has_moved(group, &groups).await?
                }
                Need::Nothing(wait) => {
                    rest = rest.min(wait.unwrap_or(DAY)).min(if group.is_in_doubt() {
                        SOON
                    } else {
                        DAY
                    });
                    let checks = is_check_due || self.memory.unanswered.contains(&key);
                    (checks && self.has_moved(group, &groups).await?)
                        || (group.is_in_doubt() && self.is_overtaken(group, &groups).await?)
                }
            };
            if must_run {
                // An annotated tag resolves to another SHA than it renders at, and is no news again.
                let checked = self.memory.compared.remove(&key);
                let dry_sha = self.run(group, &groups).await?;
                if dry_sha.is_some()
                    && group
                        .active()
                        .all(|it| it.hydrated_from() == dry_sha.as_deref())
                {
                    self.memory
                        .compared
                        .extend(checked.map(|commit| (key, commit)));
                }
                (groups, rest) = (self.groups(), Duration::ZERO);
            }
        }
        if is_check_due {
            let resync = self.hydrator.config.resync;
            let period =
                resync.period.unwrap_or(DAY * 3650) + resync.jitter.mul_f64(fastrand::f64());
            self.memory.check_at = Some(Instant::now() + period);
        }
        let until_check = self.memory.check_at.map_or(DAY, |at| at - Instant::now());
        Ok(rest
            .min(until_check)
            .min(if self.memory.unanswered.is_empty() {
                DAY
            } else {
                SOON
            }))
    }

    /// Whether the dry source has a commit that concerns a member. If that cannot be told, the
    /// answer is yes, so that a run stores the cause.
    async fn has_moved(&mut self, group: &Group, branch: &[Group]) -> Result<bool, Error> {
        let key = group.key();
        let was_unanswered = self.memory.unanswered.remove(&key);
        let is_hydrated = group
            .active()
            .all(|member| member.hydrated_from().is_some());
        let definitions = self.hydrator.definitions();
        let namespace = &self.hydrator.config.namespace;
        let Ok(projects) = admit(group, branch, &definitions.projects, namespace) else {
            return Ok(is_hydrated && group.active().next().is_some());
        };
        let members = group.members().iter().zip(&projects);
        let members = members.filter(|(member, _)| !member.is_paused);
        let members = Vec::from_iter(
            members.map(|(it, project)| (it, Dry::new(self.hydrator, &definitions, it, project))),
        );
        let checking = self.check(&members, self.memory.compared.get(&key));
        match self.hydrator.until_handoff(&self.permit, checking).await? {
            Ok(Checked::Same) => Ok(false),
            Ok(Checked::Moved(commit)) => {
                self.memory.compared.insert(key, commit);
                Ok(true)
            }
            Ok(Checked::Irrelevant(commit)) => {
                self.edit_all(group.active(), |_, app| note_compared(app, &commit))
                    .await?;
                self.memory.compared.insert(key, commit);
                Ok(false)
            }
            Err(error) if error.is_transient() && !was_unanswered && is_hydrated => {
                self.memory.unanswered.insert(key);
                Ok(false)
            }
            // A group that has failed already is retried in its own time.
            Err(_) => Ok(is_hydrated),
        }
    }

    async fn check(
        &self,
        members: &[(&Member, Dry<'_>)],
        compared: Option<&String>,
    ) -> Result<Checked, RenderError> {
        let (repo_server, Some((_, first))) = (&self.hydrator.repo_server, members.first()) else {
            return Ok(Checked::Same);
        };
        let commit = [repo_server.resolve(&first.render(&[]), 0).await?];
        let mut checked = Checked::Same;
        for (member, dry) in members {
            if compared == Some(&commit[0]) || !member.is_news(&commit[0]) {
                continue;
            }
            match member.hydrated_from() {
                Some(since)
                    if !repo_server
                        .may_differ_since(&dry.check(&commit), since)
                        .await? =>
                {
                    checked = Checked::Irrelevant(commit[0].clone());
                }
                _ => return Ok(Checked::Moved(commit[0].clone())),
            }
        }
        Ok(checked)
    }

    /// Whether a commit that no member knows of lies on top of the branch.
    async fn is_overtaken(&self, group: &Group, branch: &[Group]) -> Result<bool, Error> {
        let tip = self.tip(group, group.leader().spec.target_branch());
        let tip = self.hydrator.until_handoff(&self.permit, tip).await?;
        Ok(matches!(tip, Ok(Some(tip)) if !branch.iter().any(|it| it.has_made(&tip))))
    }
}

enum Checked {
    Same,
    Moved(String),
    /// This commit is new, but touches no member's `manifest-generate-paths`.
    Irrelevant(String),
}
