//! What the refreshes have seen of Git, for two decisions about automated syncs: whether a commit
//! concerns the Application, and whether it has overtaken the sync under way.

use std::sync::Arc;

use tiphys_argocd::names::annotation;
use tiphys_argocd::{Application, Condition, Freshness, Source, SyncStatus};
use tiphys_object::Digest;
use tiphys_sync::{NewerCommit, last_attempt};

use super::render_failure;
use crate::compare::{Comparison, Purpose, Request, Targets};

#[derive(Default)]
pub struct Commits {
    /// The sources and revisions of the last attempted sync, and the manifests that they gave.
    attempted: Option<(Digest, Digest)>,
    /// The last render of the target revisions that a sync could start from.
    newest: Option<(Digest, Vec<String>, Arc<Targets>)>,
}

impl Commits {
    /// Takes in any comparison of `app`.
    pub fn handle_compared(
        &mut self,
        app: &Application,
        request: &Request,
        comparison: &Comparison,
    ) {
        let is_target =
            |(source, revision): (&Source, &String)| source.target_revision == *revision;
        if comparison.revisions.is_empty() {
            return;
        }
        let compared = identity(&request.sources, &comparison.revisions);
        if last_attempt(app).is_some_and(|it| identity(it.sources, it.revisions) == compared) {
            self.attempted = Some((compared, comparison.manifests));
        }
        if request.purpose == Purpose::Operation {
            // An operation that finds its own revisions may be ahead of the refreshes.
            self.newest
                .take_if(|_| request.revisions != comparison.revisions);
        } else if request
            .sources
            .iter()
            .zip(&request.revisions)
            .all(is_target)
            && !comparison.conditions.iter().any(Condition::is_error)
        {
            self.newest = Some((
                compared,
                comparison.revisions.clone(),
                comparison.targets.clone(),
            ));
        }
    }

    /// What must be rendered before [`Self::concerns`] can answer. Pass it to [`Self::handle_attempt`].
    pub fn attempt_to_render(&self, app: &Application, comparison: &Comparison) -> Option<Request> {
        let attempt = last_attempt(app).filter(|_| self.concerns(app, comparison).is_none())?;
        Some(Request {
            sources: attempt.sources.to_vec(),
            revisions: attempt.revisions.to_vec(),
            local_manifests: Vec::new(),
            freshness: Freshness::Cached,
            purpose: Purpose::LiveChange,
        })
    }

    /// A commit that can no longer be rendered differs from every other.
    pub fn handle_attempt(&mut self, request: &Request, comparison: &Comparison) {
        if render_failure(comparison) != Some(true) && comparison.blind_since().is_none() {
            self.attempted = Some((
                identity(&request.sources, &request.revisions),
                comparison.manifests,
            ));
        }
    }

    /// Whether the commits since the last attempted sync may concern `app`. `None` if that is not known.
    ///
    /// Under `manifest-generate-paths` they do only if the manifests differ. The repo-server's own
    /// answer will not serve: it is about the last commit compared, and some versions say "no
    /// change" without looking, or "changed" for a miss in their cache.
    pub fn concerns(&self, app: &Application, comparison: &Comparison) -> Option<bool> {
        let paths = app.metadata.annotation(annotation::MANIFEST_GENERATE_PATHS);
        let matters = paths.is_some_and(|paths| !paths.is_empty())
            && app.spec.automated().is_some()
            && app.operation.is_none()
            && comparison.sync == SyncStatus::OutOfSync;
        let attempt = last_attempt(app).filter(|it| {
            matters
                && it.revisions != comparison.revisions
                && it.revisions.len() == comparison.revisions.len()
                && it.revisions.iter().all(|revision| !revision.is_empty())
                && *it.sources == *app.spec.effective_sources()
        });
        let Some(attempt) = attempt else {
            return Some(true);
        };
        let (known, manifests) = self.attempted?;
        (known == identity(attempt.sources, attempt.revisions))
            .then_some(manifests != comparison.manifests)
    }

    /// The newest commit, if it is not the one that a sync step has compared.
    pub fn newer_than(&self, request: &Request, step: &Comparison) -> Option<NewerCommit> {
        let (newest, revisions, targets) = self.newest.as_ref()?;
        (*newest != identity(&request.sources, &step.revisions)).then(|| NewerCommit {
            revisions: revisions.clone(),
            changed: step.targets.changed_in(targets),
        })
    }
}

fn identity(sources: &[Source], revisions: &[String]) -> Digest {
    Digest::of_json(&(sources, revisions))
}
