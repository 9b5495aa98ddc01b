//! Tells an automated sync that failed for want of an answer from one that was refused.
//!
//! A refused commit is not tried again. An outage says nothing about the commit, and must not lose it
//! just by outlasting the retries. Only the stored message survives, so the cause is known by its words.

use std::time::Duration;

use jiff::Timestamp;
use tiphys_argocd::{OperationPhase, OperationState, ResourceResult};

use crate::run::until;
use crate::{FailureKind, Reply};

/// Between the end of such a sync and the start of the next.
const REST: Duration = Duration::from_secs(60);

const UNANSWERED: &str = " (no verdict on the object, so it will be synced again)";

/// How stock, too, begins the message of a step that could not render or could not see the cluster.
const NOT_COMPARED: &str = "ComparisonError: Failed to load ";

/// How the message of an attempt begins that a task has ended, and not a person or a time-out.
const TASKS_FAILED: &str = "one or more ";

/// For the replies of an automated sync.
pub(crate) fn note_if_unanswered(reply: &mut Reply) {
    if let Reply::Failed(failure) = reply
        && failure.kind == FailureKind::Unanswered
    {
        failure.message.push_str(UNANSWERED);
    }
}

/// Whether a sync that failed with this message and these results did so for want of an answer.
pub fn tells_of_outage(message: &str, results: &[ResourceResult]) -> bool {
    message.starts_with(NOT_COMPARED)
        || (message.starts_with(TASKS_FAILED)
            && results.iter().any(|it| it.message.contains(UNANSWERED)))
}

/// How long until a sync that an outage has ended is made again. `None` for any other operation.
pub(crate) fn rest_after(last: &OperationState, now: Timestamp) -> Option<Duration> {
    let ended_at = last.finished_at.unwrap_or(last.started_at);
    is_ended_by_outage(last).then(|| until(ended_at, REST, now).min(REST))
}

/// Whether `last` is an automated sync that failed for want of an answer.
pub fn is_ended_by_outage(last: &OperationState) -> bool {
    let has_failed = matches!(last.phase, OperationPhase::Failed | OperationPhase::Error);
    let results = last
        .sync_result
        .as_ref()
        .map_or(&[][..], |it| &it.resources);
    has_failed && last.operation.initiated_by.automated && tells_of_outage(&last.message, results)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_automated_sync_that_got_no_answer_is_made_again() {
        let check = |automated: bool, message: &str, kind, expected: Option<u64>| {
            let mut reply = Reply::failed(kind, "no");
            note_if_unanswered(&mut reply);
            let state = json!({
                "phase": "Failed",
                "message": message,
                "finishedAt": Timestamp::UNIX_EPOCH,
                "operation": {"initiatedBy": {"automated": automated}},
                "syncResult": {"resources": [{"message": format!("{reply:?}")}]},
            });
            let now = Timestamp::constant(20, 0);
            let rest = rest_after(&serde_json::from_value(state).unwrap(), now);
            assert_eq!(rest.map(|it| it.as_secs()), expected, "{message}");
        };
        use FailureKind::{Refused, Unanswered};
        let failed = "one or more objects failed to apply";
        check(true, failed, Unanswered, Some(40));
        check(true, failed, Refused, None);
        check(false, failed, Unanswered, None);
        check(true, "Operation terminated", Unanswered, None);
        check(
            true,
            "ComparisonError: Failed to load live state: EOF",
            Refused,
            Some(40),
        );
        check(
            true,
            "ComparisonError: error setting app health",
            Refused,
            None,
        );
    }
}
