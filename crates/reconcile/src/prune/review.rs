//! What a refresh makes of the prunes that were put off: conditions, and a sync once they are free.

use std::collections::BTreeMap;
use std::time::Duration;

use tiphys_argocd::{Application, ConditionType, Initiator, OperationPhase};
use tiphys_object::ObjectKey;
use tiphys_sync::{AutoSync, Hold, HoldKind, Reprieve, Reprieves, put_off_by, resume_prunes};

use super::{Doomed, apply_limit, holds};
use crate::compare::{Comparison, Role};
use crate::{Config, Now, Scope};

/// Other Applications' changes wake nobody, so a hold is looked at this often.
const POLL: Duration = Duration::from_secs(15);
const QUICK_POLL: Duration = Duration::from_secs(3);
/// The least time between two syncs, should a step hold what a review has found free.
const REST: Duration = Duration::from_secs(5);

/// The default is for a refresh that cannot tell, and leaves the conditions as they are.
#[derive(Clone, Debug, Default)]
pub struct Review {
    /// The prunes that a sync was asked for and has not made.
    pub owed: Vec<Doomed>,
    /// Who asked, if it was not the sync policy.
    initiator: Option<Initiator>,
    reprieves: Reprieves,
    is_made: bool,
}

impl Review {
    /// Have an [`Inquiry`](super::Inquiry) made about `owed`, and [`Self::complete`] it.
    pub fn new(app: &Application, scope: &Scope, comparison: &Comparison) -> Self {
        if app.operation.is_some() || !comparison.failures.is_empty() {
            return Self::default();
        }
        let mut review = Self {
            is_made: true,
            ..Self::default()
        };
        let last = app.status.operation_state.as_ref();
        let put_off: BTreeMap<_, _> = last.into_iter().flat_map(put_off_by).collect();
        let prunes = prunes_by_itself(app);
        if app.metadata.is_deleting() || put_off.is_empty() && !prunes {
            return review;
        }
        let doomed = Doomed::by_sync(app, scope, comparison, app.spec.sync_options());
        let asker = last.map(|it| &it.operation.initiated_by);
        let asker = asker.filter(|it| !it.automated || !prunes);
        let asked = doomed.iter().filter(|it| put_off.contains_key(&it.key));
        if asker.is_some() && asked.clone().next().is_some() {
            (review.owed, review.initiator) = (asked.cloned().collect(), asker.cloned());
        } else if prunes {
            // The results go with the next operation, and an object can be handed over after a sync.
            let is_held = |kind| holds::reported(app, kind).is_some();
            let is_owed = !put_off.is_empty()
                || HoldKind::ALL.into_iter().any(is_held)
                || doomed.iter().any(|it| it.handed_over.is_some());
            review.owed = if is_owed { doomed } else { Vec::new() };
        }
        review
    }

    pub fn complete(
        &mut self,
        mut reprieves: Reprieves,
        app: &Application,
        comparison: &Comparison,
        config: &Config,
    ) {
        if self.initiator.as_ref().is_none_or(|it| it.automated) {
            apply_limit(
                app,
                config.prune_limit,
                comparison,
                &self.owed,
                &mut reprieves,
            );
        }
        self.reprieves = reprieves;
    }

    /// The objects that are no reason to heal the Application.
    pub(crate) fn keys(&self) -> Vec<ObjectKey> {
        self.owed.iter().map(|it| it.key.clone()).collect()
    }

    /// When to look again.
    pub(crate) fn poll(&self) -> Option<Duration> {
        (!self.owed.is_empty()).then_some(if self.is_undecided() {
            QUICK_POLL
        } else {
            POLL
        })
    }

    fn is_undecided(&self) -> bool {
        self.reprieves.values().any(|it| *it == Reprieve::Undecided)
    }

    fn has_work(&self) -> bool {
        let is_held = |it: &Doomed| {
            let reprieve = self.reprieves.get(&it.key);
            matches!(reprieve, Some(Reprieve::PutOff(_) | Reprieve::Undecided))
        };
        !self.owed.iter().all(is_held)
    }
}

fn prunes_by_itself(app: &Application) -> bool {
    app.spec.automated().is_some_and(|it| it.prunes())
}

/// Starts a sync of the owed prunes alone, if some of them are free. It selects those that are still
/// held too, so that its results go on showing them as owed.
pub(crate) fn follow_up(
    app: &mut Application,
    review: &Review,
    comparison: &Comparison,
    window_is_open: bool,
    now: Now,
) -> Option<AutoSync> {
    let last = app.status.operation_state.as_ref()?;
    let policy = app.spec.automated();
    let is_allowed = match &review.initiator {
        // Whatever made an automated sync without a policy, as a rollout does, makes the next one too.
        Some(initiator) => !initiator.automated,
        None => {
            policy.is_some_and(|it| it.allows_empty())
                || comparison
                    .targets
                    .with_role(Role::Resource)
                    .next()
                    .is_some()
        }
    };
    if !(review.has_work() && is_allowed)
        || app.operation.is_some()
        || last.phase != OperationPhase::Succeeded
        || comparison.undiscovered_api.is_some()
    {
        return None;
    }
    let since = now
        .time()
        .since(last.finished_at.unwrap_or(last.started_at));
    Some(match REST.saturating_sub(since) {
        _ if !window_is_open => AutoSync::Later(POLL),
        Duration::ZERO => resume_prunes(app, &review.keys(), review.initiator.clone(), now.wall),
        rest => AutoSync::Later(rest),
    })
}

/// Puts the holds among the conditions, and returns the messages of those that are new. While a
/// sync is owed or running they stay as `stored`, since it goes by their times.
pub(crate) fn report(
    app: &mut Application,
    stored: &Application,
    review: &Review,
    is_followed_up: bool,
    now: Now,
) -> Vec<String> {
    let is_ours = |it: &tiphys_argocd::Condition| {
        holds::kind_of(it).is_some() && !it.is(ConditionType::DeletionError)
    };
    let mut first = BTreeMap::<HoldKind, &Hold>::new();
    for reprieve in review.reprieves.values() {
        if let Reprieve::PutOff(hold) = reprieve {
            first.entry(hold.kind).or_insert(hold);
        }
    }
    let found = first.values().map(|hold| {
        let of_type = match hold.kind {
            HoldKind::Limit => ConditionType::SyncError,
            HoldKind::Unknown | HoldKind::InUse => ConditionType::SharedResourceWarning,
        };
        holds::condition(stored, of_type, &hold.to_string(), now.time())
    });
    let mut conditions: Vec<_> = found.collect();
    let news = (first.values().zip(&conditions))
        .filter(|(hold, _)| holds::reported(stored, hold.kind).is_none())
        .map(|(_, condition)| condition.message.clone());
    let news = news.collect();

    let is_owed = is_followed_up || app.operation.is_some() && !review.owed.is_empty();
    if !review.is_made || review.is_undecided() || is_owed {
        let is_replaced = |it| holds::kind_of(it).is_some_and(|kind| first.contains_key(&kind));
        let kept = stored.status.conditions.iter();
        conditions.extend(kept.filter(|it| is_ours(it) && !is_replaced(*it)).cloned());
    }
    app.status.conditions.retain(|it| !is_ours(it));
    app.status.replace_conditions(&[], conditions, now.time());
    news
}
