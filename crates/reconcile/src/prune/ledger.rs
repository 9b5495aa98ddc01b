//! The renders that a replica makes of other Applications, shared by all of its inquiries.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tiphys_argocd::Freshness;
use tiphys_object::Digest;

use super::census::Census;
use super::question::{Question, Resolved};
use crate::Now;
use crate::app::{AppKey, Applications, StoredApp};
use crate::claims::{Claims, Line, Stake};

/// How long an Application that does not render holds up the deletions of others.
const PATIENCE: Duration = Duration::from_secs(120);
const RETRY: Duration = Duration::from_secs(10);
/// An older failure says nothing about the present.
const FAILURE_MEMORY: Duration = Duration::from_secs(60);
/// After this long, branches are resolved again even for the same commit or deletion.
const OCCASION_MEMORY: Duration = Duration::from_secs(120);
/// What has not been used for this long is dropped.
const MEMORY: Duration = Duration::from_secs(300);
/// Syncs of so many commits can be under way without one's renders displacing another's.
const COMMITS_KEPT: usize = 4;

#[derive(Default)]
pub struct Ledger {
    entries: HashMap<AppKey, Entry>,
    heads: Resolved,
    resolving: BTreeSet<Line>,
    /// When each commit, operation or deletion first caused an inquiry.
    occasions: HashMap<Digest, Instant>,
    /// Since when each asker has gone without a whole answer, and when it last asked.
    waiting: HashMap<AppKey, (Instant, Instant)>,
    under_way: usize,
    /// By the URL and name of the cluster.
    pub(super) censuses: HashMap<(String, String), Census>,
    /// How often an inquiry has considered an Application.
    #[cfg(test)]
    pub(super) looks: usize,
}

#[derive(Default)]
struct Entry {
    renders: Vec<Known>,
    failure: Option<Failed>,
    is_under_way: bool,
}

struct Known {
    spec: Digest,
    revisions: Vec<String>,
    claims: Arc<Claims>,
    used_at: Instant,
}

struct Failed {
    spec: Digest,
    revisions: Vec<String>,
    since: Instant,
    asked_at: Instant,
    answered_at: Instant,
}

/// A render to make. Hand it back to the [`Ledger`], whatever comes of it.
pub struct Job {
    pub app: Arc<StoredApp>,
    /// By source. An empty one means its target revision.
    pub revisions: Vec<String>,
    pub freshness: Freshness,
    asked_at: Instant,
    resolves: Vec<Line>,
}

pub(super) enum Knowledge {
    /// Its status tells all that can be learnt.
    Status,
    Rendered(Arc<Claims>),
    Pending,
    /// It has only just stopped rendering, perhaps by the very commit that moved an object to it.
    Broken,
}

impl Ledger {
    pub fn is_idle(&self) -> bool {
        self.under_way == 0
    }

    /// Gives the job back, unless the Application's owner has meanwhile compared it at those revisions.
    pub fn unless_overtaken(&mut self, job: Job, applications: &Applications) -> Option<Job> {
        let is_told = |latest: Arc<StoredApp>| {
            let stake = latest.stake();
            let compared = (stake.compared.as_ref()).filter(|_| stake.spec == job.app.stake().spec);
            compared.is_some_and(|compared| {
                let mut asked = job.revisions.iter().enumerate();
                asked.all(|(index, it)| it.is_empty() || compared.get(index) == Some(it))
            })
        };
        if !job.resolves.is_empty() || !applications.get(&job.app.key).is_some_and(is_told) {
            return Some(job);
        }
        self.end(&job);
        None
    }

    fn end(&mut self, job: &Job) {
        self.under_way = self.under_way.saturating_sub(1);
        self.resolving.retain(|line| !job.resolves.contains(line));
        (self.entries.entry(job.app.key.clone()).or_default()).is_under_way = false;
    }

    /// `answer` has the revision of each source.
    pub fn handle_rendered(&mut self, job: Job, answer: Option<(Vec<String>, Claims)>, now: Now) {
        self.end(&job);
        let (stake, now) = (job.app.stake(), now.instant);
        let entry = self.entries.entry(job.app.key.clone()).or_default();
        let earlier = entry.failure.take();
        let Some((mut revisions, claims)) = answer else {
            let earlier = earlier.filter(|it| job.asked_at < it.answered_at + FAILURE_MEMORY);
            entry.failure = Some(Failed {
                spec: stake.spec,
                since: earlier.map_or(job.asked_at, |it| it.since),
                revisions: job.revisions,
                asked_at: job.asked_at,
                answered_at: now,
            });
            return;
        };
        revisions.resize(job.revisions.len(), String::new());
        for ((line, asked), revision) in stake.lines.iter().zip(job.revisions).zip(&mut revisions) {
            if !asked.is_empty() {
                *revision = asked;
            } else if let Some(line) = line.as_ref().filter(|it| job.resolves.contains(it)) {
                (self.heads).insert(line.clone(), (revision.clone(), job.asked_at));
            }
        }
        entry.renders.truncate(COMMITS_KEPT - 1);
        let known = Known {
            spec: stake.spec,
            revisions,
            claims: claims.into(),
            used_at: now,
        };
        entry.renders.insert(0, known);
    }

    /// Call it every minute or so.
    pub fn forget_the_old(&mut self, now: Now) {
        let is_recent = |at: Instant| now.since(at) < MEMORY;
        self.entries.retain(|_, entry| {
            entry.renders.retain(|it| is_recent(it.used_at));
            entry.failure.take_if(|it| !is_recent(it.answered_at));
            entry.is_under_way || entry.failure.is_some() || !entry.renders.is_empty()
        });
        self.censuses.retain(|_, it| is_recent(it.began));
        self.heads.retain(|_, (_, at)| is_recent(*at));
        self.occasions.retain(|_, at| is_recent(*at));
        self.waiting.retain(|_, (_, at)| is_recent(*at));
    }

    pub(super) fn began(&mut self, occasion: Digest, now: Now) -> Instant {
        let began = self.occasions.entry(occasion).or_insert(now.instant);
        if now.since(*began) >= OCCASION_MEMORY {
            *began = now.instant;
        }
        *began
    }

    /// Notes whether `asker` has its answer, and says for how long it has not.
    pub(super) fn waited(&mut self, asker: &AppKey, is_answered: bool, now: Now) -> Duration {
        let earlier = self.waiting.remove(asker);
        let earlier = earlier.filter(|(_, last)| now.since(*last) < FAILURE_MEMORY);
        let since = earlier.map_or(now.instant, |(since, _)| since);
        if !is_answered {
            self.waiting.insert(asker.clone(), (since, now.instant));
        }
        now.since(since)
    }

    /// Whether a render could add nothing to what the status tells.
    pub(super) fn is_told_by_status(&self, stake: &Stake, question: &Question) -> bool {
        let answers = |revisions| question.is_answered_by(stake, revisions, &self.heads);
        !stake.is_new && question.shared(stake).all(|line| line.is_none())
            || stake.compared.as_deref().is_some_and(answers)
    }

    /// What is known of `app`. If that is not enough, a job is added, unless one is under way.
    pub(super) fn look_up(
        &mut self,
        app: &Arc<StoredApp>,
        question: &Question,
        jobs: &mut Vec<Job>,
        now: Now,
    ) -> Knowledge {
        let stake = app.stake();
        if self.is_told_by_status(stake, question) {
            return Knowledge::Status;
        }
        let (shared, heads) = (|| question.shared(stake), &self.heads);
        let reads_the_same = shared().any(|line| line.is_some());
        let commit = |line: &Line| question.commit_of(line, heads).map(str::to_owned);
        let answers = |revisions: &[String]| question.is_answered_by(stake, revisions, heads);
        let entry = self.entries.entry(app.key.clone()).or_default();
        let mut renders = entry.renders.iter_mut();
        if let Some(known) = renders.find(|it| it.spec == stake.spec && answers(&it.revisions)) {
            known.used_at = now.instant;
            return Knowledge::Rendered(known.claims.clone());
        }

        let revisions: Vec<_> =
            (shared().map(|it| it.and_then(commit).unwrap_or_default())).collect();
        let resolves = shared().flatten().filter(|line| commit(line).is_none());
        let resolves: Vec<_> = resolves.cloned().collect();
        let failure = entry.failure.as_ref().filter(|it| {
            (it.spec, &it.revisions) == (stake.spec, &revisions)
                && (resolves.is_empty() || it.asked_at >= question.since)
                && now.since(it.answered_at) < FAILURE_MEMORY
        });
        if failure.is_some_and(|it| !reads_the_same || it.has_lasted(stake, now)) {
            return Knowledge::Status;
        }
        let knowledge = failure.map_or(Knowledge::Pending, |_| Knowledge::Broken);
        let is_due = failure.is_none_or(|it| now.since(it.answered_at) >= RETRY);
        // One render resolves a line for all that follow it, and most are then known by their status.
        let is_next = !resolves.iter().any(|line| self.resolving.contains(line));
        if is_due && is_next && !entry.is_under_way {
            (entry.is_under_way, self.under_way) = (true, self.under_way + 1);
            self.resolving.extend(resolves.iter().cloned());
            jobs.push(Job {
                app: app.clone(),
                freshness: match resolves.is_empty() {
                    true => Freshness::Cached,
                    false => Freshness::ResolveRevision,
                },
                asked_at: now.instant,
                revisions,
                resolves,
            });
        }
        knowledge
    }
}

impl Failed {
    fn has_lasted(&self, stake: &Stake, now: Now) -> bool {
        self.answered_at >= self.since + PATIENCE
            || (stake.broken_since).is_some_and(|at| now.time().since(at) >= PATIENCE)
    }
}
