//! Where each branch, tag and range was last found, shared by all Applications of a replica.
//!
//! The first Application that finds this knowledge a period old asks the repo-server, with an
//! ordinary render. That uses the repo-server's cache of revisions, which `ResolveRevision` does
//! not, so the Git host is asked no more often than under stock. The others go by its answer.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tiphys_object::Digest;

use super::subject::Subject;
use crate::Resync;

/// For how long the last answer still serves while the next is awaited. Those who took it are woken
/// if the next differs.
const ANSWER_WAIT: Duration = Duration::from_secs(5);

/// A target revision of a repository, and the credentials that it is read with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct TargetRevision(Digest);

/// A target revision, and what one Application last found it to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Followed {
    target: TargetRevision,
    revision: Digest,
}

#[derive(Default)]
pub struct Heads {
    heads: HashMap<TargetRevision, Head>,
    /// When the repo-server may last have lost its cache.
    cache_lost_at: Option<Instant>,
}

struct Head {
    /// `None` if the last render failed.
    revision: Option<Digest>,
    asked_at: Instant,
    asking_since: Option<Instant>,
    is_news: bool,
    announced_at: Option<Instant>,
}

/// The target revisions that have moved or failed.
#[derive(Default)]
pub struct Moves(HashMap<TargetRevision, Option<Digest>>);

impl Moves {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn concern(&self, followed: &[Followed]) -> bool {
        (followed.iter())
            .any(|it| (self.0.get(&it.target)).is_some_and(|to| *to != Some(it.revision)))
    }
}

impl Followed {
    /// One for each source. `None` unless the subject asks for the target revision of all.
    pub(super) fn by(subject: &Subject<'_>, revisions: &[String]) -> Option<Box<[Self]>> {
        let (request, scope) = (subject.request, subject.scope);
        let definitions = &scope.definitions;
        let follow = |(index, source): (usize, &tiphys_argocd::Source)| {
            let asked = request.revisions.get(index)?;
            let repository = (definitions.repositories).get(&source.repo_url, scope.project.name());
            let target = (
                [&source.repo_url, &source.chart],
                [&source.target_revision, &source.tag_prefix],
                (repository.ok()?.project, definitions.repositories_serial),
            );
            (asked.is_empty() || *asked == source.target_revision).then_some(Self {
                target: TargetRevision(Digest::of_json(&target)),
                revision: Digest::of(revisions.get(index)?.as_bytes()),
            })
        };
        request.sources.iter().enumerate().map(follow).collect()
    }
}

impl Heads {
    /// Whether another's render shows each target revision to be where `followed` has it. If not, the caller is
    /// expected to ask. `rendered_at` is when it last did so itself.
    pub(super) fn confirm(
        &mut self,
        followed: &[Followed],
        rendered_at: Instant,
        resync: Resync,
        now: Instant,
    ) -> bool {
        let Some((period, limit)) = resync.period.zip(resync.stale_after()) else {
            return false;
        };
        let age = |at: Instant| now.saturating_duration_since(at);
        let confirms = |it: &Followed| {
            self.heads.get(&it.target).is_some_and(|head| {
                let is_recent = head.asked_at > rendered_at && age(head.asked_at) < period;
                let is_being_asked = head.asking_since.is_some_and(|at| age(at) < ANSWER_WAIT)
                    && age(head.asked_at) < limit / 2;
                head.revision == Some(it.revision) && (is_recent || is_being_asked)
            })
        };
        if self.cache_lost_at < Some(rendered_at) && followed.iter().all(confirms) {
            return true;
        }
        for it in followed {
            if let Some(head) = self.heads.get_mut(&it.target) {
                head.asking_since.get_or_insert(now);
            }
        }
        false
    }

    pub(super) fn handle_found(&mut self, followed: &[Followed], asked_at: Instant) {
        (followed.iter()).for_each(|it| self.set(it.target, Some(it.revision), asked_at));
    }

    /// A render that worked before has failed. The cause may be common to all, so they must ask too.
    pub(super) fn handle_failed(&mut self, followed: &[Followed], asked_at: Instant) {
        (followed.iter()).for_each(|it| self.set(it.target, None, asked_at));
    }

    /// The repo-server keeps its renders in Redis, and the next may come out otherwise.
    pub fn handle_cache_lost(&mut self, now: Instant) {
        self.cache_lost_at = Some(now);
    }

    /// Call it every few seconds. A target revision is announced at most once in a period, or a busy repository
    /// would have all its Applications rendered for every commit.
    pub fn take_moves(&mut self, resync: Resync, now: Instant) -> Moves {
        let Some((period, limit)) = resync.period.zip(resync.stale_after()) else {
            self.heads.clear();
            return Moves::default();
        };
        let age = |at: Instant| now.saturating_duration_since(at);
        self.heads.retain(|_, head| age(head.asked_at) < limit);
        let mut moves = Moves::default();
        for (target, head) in &mut self.heads {
            if head.is_news && head.announced_at.is_none_or(|at| age(at) >= period) {
                (head.is_news, head.announced_at) = (false, Some(now));
                moves.0.insert(*target, head.revision);
            }
        }
        moves
    }

    fn set(&mut self, target: TargetRevision, revision: Option<Digest>, asked_at: Instant) {
        let head = self.heads.entry(target).or_insert(Head {
            revision,
            asked_at,
            asking_since: None,
            is_news: false,
            announced_at: None,
        });
        // A slow render may be of a commit that a quicker one has seen the target revision leave.
        if asked_at >= head.asked_at {
            head.is_news |= head.revision != revision;
            (head.revision, head.asked_at, head.asking_since) = (revision, asked_at, None);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(revision: &str) -> [Followed; 1] {
        [Followed {
            target: TargetRevision(Digest::default()),
            revision: Digest::of(revision.as_bytes()),
        }]
    }

    /// Another Application found `a` at second 10. Ours was rendered at second 0.
    fn found() -> (Heads, impl Fn(u64) -> Instant) {
        let (mut heads, start) = (Heads::default(), Instant::now());
        let second = move |it| start + Duration::from_secs(it);
        heads.handle_found(&at("a"), second(10));
        (heads, second)
    }

    #[test]
    fn an_answer_serves_others_for_a_period_and_while_the_next_is_awaited() {
        let (mut heads, second) = found();
        let mut confirms = |now| heads.confirm(&at("a"), second(0), Resync::default(), second(now));
        assert_eq!(
            [129, 130, 131, 135].map(&mut confirms),
            [true, false, true, false]
        );
    }

    #[test]
    fn it_serves_no_other_revision_nor_the_one_who_asked_nor_a_lost_cache() {
        let (resync, (mut heads, second)) = (Resync::default(), found());
        assert!(!heads.confirm(&at("a"), second(10), resync, second(20)));
        assert!(!heads.confirm(&at("b"), second(0), resync, second(30)));
        heads.handle_cache_lost(second(5));
        assert!(!heads.confirm(&at("a"), second(0), resync, second(40)));
        assert!(heads.confirm(&at("a"), second(6), resync, second(50)));
    }

    #[test]
    fn a_move_or_a_failure_is_announced_but_only_once_in_a_period() {
        let (resync, (mut heads, second)) = (Resync::default(), found());
        assert!(heads.take_moves(resync, second(11)).is_empty());
        heads.handle_found(&at("b"), second(20));
        heads.handle_found(&at("a"), second(15));
        let moves = heads.take_moves(resync, second(21));
        assert!(moves.concern(&at("a")) && !moves.concern(&at("b")));

        heads.handle_failed(&at("b"), second(30));
        assert!(!heads.confirm(&at("b"), second(0), resync, second(31)));
        assert!(heads.take_moves(resync, second(140)).is_empty());
        assert!(heads.take_moves(resync, second(141)).concern(&at("b")));
    }
}
