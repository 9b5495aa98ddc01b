//! The conditions that report holds. Their times are what bounds a wait and dates an approval, on
//! whichever replica.
//!
//! They have stock's types, so that a stock controller clears them after a rollback.

use std::time::Duration;

use tiphys_argocd::{Application, Condition, ConditionType, Time};
use tiphys_sync::HoldKind;

use crate::Now;

/// How long deletions wait, all told, to learn what other Applications want.
pub(crate) const LONGEST_DOUBT: Duration = Duration::from_secs(300);

pub(super) fn kind_of(condition: &Condition) -> Option<HoldKind> {
    HoldKind::of_message(&condition.message)
}

pub(super) fn reported(app: &Application, kind: HoldKind) -> Option<&Condition> {
    (app.status.conditions.iter()).find(|it| kind_of(it) == Some(kind))
}

/// An approval counts only if the hold was there to be seen, so that one for `Prune=confirm` does
/// not lift it unawares.
pub(super) fn is_over(app: &Application, kind: HoldKind, now: Now) -> bool {
    let since = reported(app, kind).and_then(|it| it.last_transition_time);
    since.is_some_and(|since| match kind {
        HoldKind::Limit => false,
        HoldKind::Unknown if now.time().since(since) >= LONGEST_DOUBT => true,
        HoldKind::Unknown | HoldKind::InUse => app.approves_deletion_since(since),
    })
}

/// The message of a hold that is over. A cascade keeps it, or its next wave would be held anew.
pub fn settled_hold(app: &Application, now: Now) -> Option<String> {
    let mut kinds = HoldKind::ALL.into_iter();
    let kind = kinds.find(|kind| is_over(app, *kind, now))?;
    Some(reported(app, kind)?.message.clone())
}

pub fn deletion_condition(stored: &Application, message: &str, now: Now) -> Condition {
    condition(stored, ConditionType::DeletionError, message, now.time())
}

/// A doubt keeps its time when its cause changes, or a busy fleet could prolong it for ever.
pub(super) fn condition(
    stored: &Application,
    of_type: ConditionType,
    message: &str,
    now: Time,
) -> Condition {
    let mut condition = Condition::new(of_type, message);
    let is_doubt = |it: &Condition| kind_of(it) == Some(HoldKind::Unknown);
    let is_same = |it: &&Condition| it.message == message || is_doubt(it) && is_doubt(&condition);
    let earlier = stored.status.conditions.iter().find(is_same);
    condition.last_transition_time = earlier.and_then(|it| it.last_transition_time).or(Some(now));
    condition
}
