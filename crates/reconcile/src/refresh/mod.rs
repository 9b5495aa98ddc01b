//! What a refresh asks for, and what it concludes: the status, and perhaps an automated sync.

mod commits;
mod due;
mod published;
mod status;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use tiphys_argocd::names::annotation;
use tiphys_argocd::{
    Application, Condition, ConditionType, Freshness, SyncStatus, Time, Trigger,
    VALIDATION_CONDITIONS,
};
use tiphys_sync::{AutoSync, AutoSyncInput, auto_sync, match_hook_finalizers};
use tiphys_tree::Tree;

pub use self::commits::Commits;
pub use self::due::{Due, due, until_resync};
pub use self::published::Published;
pub(crate) use self::status::set_health;
pub use self::status::{changes_of_colour, local_manifests, revisions_to_compare};
use crate::compare::{Comparison, Failure, Purpose, Request};
use crate::next::{Level, Next};
use crate::prune::{self, Review};
use crate::{Config, Now, Scope};

/// How often, on average, a repo-server that does not answer is tried again.
pub(crate) const RENDER_RETRY: Duration = Duration::from_secs(10);

/// What the owner keeps from one refresh to the next.
#[derive(Default)]
pub struct Memory {
    /// Of the last refresh, if it reached a verdict.
    settled: Option<Published>,
    render_failing_since: Option<Instant>,
    pub commits: Commits,
}

impl Memory {
    pub fn is_settled(&self) -> bool {
        self.settled.is_some()
    }

    /// Those of the last refresh, if it reached any.
    pub(crate) fn verdicts(&self) -> &[std::sync::Arc<crate::compare::Verdict>] {
        self.settled.as_ref().map_or(&[], |it| &it.0)
    }

    /// The next refresh must compare, however little has changed.
    pub fn unsettle(&mut self) {
        self.settled = None;
    }

    /// What to build the tree from, if that is all that is due.
    pub fn tree_only(&self, due: Due) -> Option<Published> {
        self.settled.clone().filter(|_| due.level == Level::Tree)
    }
}

/// One refresh that compares. Make it, get the comparison for its `request`, [`Self::weigh`] that,
/// and store what it [`Self::conclude`]s.
pub struct Refresh {
    pub request: Request,
    /// To be set from the comparison, before concluding.
    pub prunes: Review,
    due: Due,
    /// The Application that was asked about.
    compared: Application,
    started_at: Time,
    /// As [`Commits::concerns`] has it.
    is_concerned: Option<bool>,
}

/// What to do with a comparison.
pub enum Weighed {
    /// Conclude. The resources are absent if the cluster cannot be seen, and then Redis is left alone.
    Report(Option<Published>),
    /// The render failed, and the last verdict stands for now. `meanwhile` is a refresh that needs no
    /// repo-server, since the last render can still show drift.
    Postpone { next: Next, meanwhile: Option<Due> },
}

/// Store `app`, in one write that is conditional on its version.
pub struct Conclusion {
    pub app: Application,
    /// The message of the `OperationStarted` Event.
    pub started: Option<String>,
    /// The messages of the `PrunesPutOff` Events.
    pub put_off: Vec<String>,
    pub next: Next,
}

impl Refresh {
    pub fn new(app: &Application, due: Due, now: Now) -> Self {
        let normalized = app.spec.normalized();
        let sources = normalized.as_ref().unwrap_or(&app.spec).effective_sources();
        let request = Request {
            revisions: revisions_to_compare(app, &sources, due.level),
            sources: sources.into_owned(),
            local_manifests: local_manifests(app).to_vec(),
            freshness: match due.level {
                _ if due.hard => Freshness::Hard,
                Level::Resolve => Freshness::ResolveRevision,
                _ => Freshness::Cached,
            },
            purpose: match due.level {
                _ if app.refresh_requested().is_some() => Purpose::Requested,
                Level::Tree | Level::Live => Purpose::LiveChange,
                Level::Target | Level::Resolve => Purpose::Resync,
            },
        };
        Self {
            request,
            prunes: Review::default(),
            due,
            compared: app.clone(),
            started_at: now.time(),
            is_concerned: Some(true),
        }
    }

    /// `has_render` tells whether an earlier render is at hand. `spread`, from 0 to 1, keeps
    /// Applications from retrying together.
    pub fn weigh(
        &mut self,
        comparison: &Comparison,
        memory: &mut Memory,
        has_render: bool,
        config: &Config,
        spread: f64,
        now: Now,
    ) -> Weighed {
        let level = self.due.level;
        self.is_concerned = memory.commits.concerns(&self.compared, comparison);
        let published = (comparison.blind_since().is_none()).then(|| Published::of(comparison));
        memory.settled = published.clone().filter(|_| comparison.failures.is_empty());
        if render_failure(comparison).is_none() {
            // A look at the cluster may have used the last render, and says nothing about the next.
            (memory.render_failing_since).take_if(|_| level >= Level::Target);
            return Weighed::Report(published);
        }
        if level == Level::Resolve || published.is_none() {
            return Weighed::Report(published);
        }
        let failing_for = now.since(*memory.render_failing_since.get_or_insert(now.instant));
        let grace_left = config.repo_error_grace.checked_sub(failing_for);
        let Some(grace_left) = grace_left.filter(|left| !left.is_zero()) else {
            return Weighed::Report(published);
        };
        let retry = retry_after(comparison, spread);
        let live = Due {
            level: Level::Live,
            hard: false,
            may_go_unrecorded: false,
        };
        // The last render keeps a verdict current. It must not bring back one that was given up.
        let has_verdict = self.compared.status.sync.status != Some(SyncStatus::Unknown);
        let may_look = retry.is_some() && level == Level::Target && has_render && has_verdict;
        Weighed::Postpone {
            next: Next::refresh_after(retry.map_or(grace_left, |it| it.min(grace_left)), level),
            meanwhile: may_look.then_some(live),
        }
    }

    /// Puts the result on the Application as it is `stored` now. `None` if that has changed so that
    /// the comparison no longer answers it.
    #[expect(
        clippy::too_many_arguments,
        reason = "each is read, and none belongs with another"
    )]
    pub fn conclude(
        &self,
        stored: &Application,
        comparison: &Comparison,
        tree: Option<&Tree>,
        scope: &Scope,
        config: &Config,
        spread: f64,
        now: Now,
    ) -> Option<Conclusion> {
        if !status::asks_the_same(&self.compared, stored) {
            return None;
        }
        let (mut app, at) = (stored.clone(), self.started_at);
        if let Some(normalized) = app.spec.normalized() {
            app.spec = normalized;
        }
        status::set_comparison(
            &mut app,
            comparison,
            &self.request,
            self.due.level,
            config,
            at,
        );
        if let Some(tree) = tree {
            status::set_tree(&mut app, tree, &scope.project, at);
        }
        if comparison.failures.is_empty() {
            let has_hooks = |kind| comparison.targets.delete_hooks(kind).next().is_some();
            match_hook_finalizers(&mut app.metadata, has_hooks);
        }
        let (decision, is_followed_up) = self.automate(&mut app, comparison, scope, config, now);
        let put_off = prune::report(&mut app, stored, &self.prunes, is_followed_up, now);
        let (wait, started) = match decision {
            AutoSync::Idle => (None, None),
            AutoSync::Later(wait) => (Some(wait), None),
            AutoSync::Started { event } => (None, Some(event)),
        };
        if self.due.may_go_unrecorded {
            status::record_only_news(&mut app, stored);
        }
        let wait = wait.or(retry_after(comparison, spread));
        let next = wait.map_or_else(Next::default, |it| Next::refresh_after(it, Level::Target));
        let poll = self
            .prunes
            .poll()
            .map(|it| Next::refresh_after(it, Level::Live));
        let next = next.and(poll.unwrap_or_default());
        Some(Conclusion {
            app,
            started,
            put_off,
            next,
        })
    }

    /// The sources whose revision to look up once more after the conclusion is stored. A second
    /// request for a refresh leaves no trace while the first is open, unless it has a timestamp, and
    /// may have been for a commit that came after the render began.
    pub fn sources_to_recheck(&self, comparison: &Comparison) -> Vec<usize> {
        let has_timestamp = self
            .compared
            .metadata
            .annotation(annotation::REFRESH_TIMESTAMP)
            .is_some();
        if self.request.purpose != Purpose::Requested || has_timestamp {
            return Vec::new();
        }
        let asked = self.request.revisions.iter().zip(&comparison.revisions);
        let can_move = asked
            .enumerate()
            .filter(|(_, (asked, found))| asked != found);
        can_move.map(|(index, _)| index).collect()
    }

    /// Also tells whether the decision is about prunes that were put off.
    fn automate(
        &self,
        app: &mut Application,
        comparison: &Comparison,
        scope: &Scope,
        config: &Config,
        now: Now,
    ) -> (AutoSync, bool) {
        let Some(revisions_may_differ) = self.is_concerned else {
            return (AutoSync::Later(RENDER_RETRY), false);
        };
        let put_off = self.prunes.keys();
        let window = (scope.project).permits_sync(app, Trigger::Automated, now.time());
        let input = AutoSyncInput {
            now: now.wall,
            window_is_open: window == Ok(true),
            revisions_may_differ,
            renders_nothing: comparison.targets.is_empty(),
            undiscovered_api: comparison.undiscovered_api.as_deref(),
            put_off: &put_off,
            self_heal: config.self_heal,
        };
        // A time-out must not run while the sync waits for a processor, so its first step starts it.
        let last = config
            .sync_timeout
            .map(|_| app.status.operation_state.clone());
        let decision = auto_sync(app, input);
        let follow_up = prune::follow_up(app, &self.prunes, comparison, input.window_is_open, now);
        if let Some(last) = last {
            app.status.operation_state = last;
        }
        follow_up.map_or((decision, false), |it| (it, true))
    }
}

/// Whether it was transient, if the render failed.
fn render_failure(comparison: &Comparison) -> Option<bool> {
    comparison
        .failures
        .iter()
        .find_map(|failure| match failure {
            Failure::Render { transient, .. } => Some(*transient),
            _ => None,
        })
}

/// A cluster that comes back announces itself. The repo-server has to be asked.
fn retry_after(comparison: &Comparison, spread: f64) -> Option<Duration> {
    render_failure(comparison)?.then(|| RENDER_RETRY.mul_f64(0.5 + spread))
}

/// The Application after a refresh of its tree alone.
pub fn with_tree(app: &Application, tree: &Tree, scope: &Scope, now: Now) -> Application {
    let mut app = app.clone();
    status::set_tree(&mut app, tree, &scope.project, now.time());
    app
}

/// The Application after its owner has found that it cannot be compared at all.
pub fn refused(app: &Application, conditions: Vec<Condition>, now: Now) -> Application {
    let mut app = app.clone();
    status::set_unknown(
        &mut app.status,
        &VALIDATION_CONDITIONS,
        conditions,
        now.time(),
    );
    status::answer_request(&mut app);
    app
}

/// The Application with its status marked as no longer checked. Any replica may store this, so a
/// request for a refresh stays.
pub fn unchecked(app: &Application, why: &str, now: Now) -> Application {
    let (mut app, conditions) = (app.clone(), vec![status::unchecked(why)]);
    let evaluated = [ConditionType::ComparisonError];
    status::set_unknown(&mut app.status, &evaluated, conditions, now.time());
    app
}

/// As [`unchecked`], by the owner, which also answers a request for a refresh that way.
pub fn given_up(app: &Application, why: &str, now: Now) -> Application {
    let mut app = unchecked(app, why, now);
    status::answer_request(&mut app);
    app
}
