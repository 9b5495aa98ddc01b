//! Why a reconciliation ends early, and what follows from that.

use std::error::Error;
use std::time::{Duration, Instant};

use tiphys_ownership::NotOwner;

use crate::Now;
use crate::next::{Level, Next};

/// How long an owner may be unable to check an Application before its status says so.
pub const UNCHECKED_LIMIT: Duration = Duration::from_secs(60);

pub const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// After any of these the Application is reconciled again, if it is still this replica's.
#[derive(Debug, thiserror::Error)]
pub enum Interruption {
    #[error(transparent)]
    NotOwner(#[from] NotOwner),
    #[error("the Application changed while it was being worked on")]
    Conflict,
    /// Deleted, made anew, paused or sent to another destination.
    #[error("the Application is no longer the one that was being worked on")]
    Gone,
    #[error("the Application would exceed the API server's size limit")]
    TooLarge,
    #[error("nothing can be done for another {0:?}")]
    Wait(Duration),
    /// A request to the hub failed.
    #[error(transparent)]
    Hub(Box<dyn Error + Send + Sync>),
}

impl Interruption {
    /// Whether an operator should hear of it. The others are part of ordinary work.
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Hub(_) | Self::TooLarge)
    }
}

/// The interruptions of one Application since its last whole reconciliation.
#[derive(Debug, Default)]
pub struct Backoff {
    count: u32,
    failing_since: Option<Instant>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Retry {
    pub next: Next,
    /// The status can no longer stand, for this reason.
    pub unchecked: Option<String>,
}

impl Backoff {
    /// The refresh that was `asked` for is still owed.
    pub fn retry(&mut self, cause: &Interruption, asked: Option<Level>, now: Now) -> Retry {
        let wait = match cause {
            Interruption::Gone | Interruption::Conflict if self.count == 0 => Duration::ZERO,
            Interruption::Wait(left) => *left,
            Interruption::NotOwner(NotOwner::StaleRead) => Duration::ZERO,
            // If the slice is gone for good, the Application leaves the schedule before then.
            Interruption::NotOwner(_) => Duration::from_millis(500),
            _ => (Duration::from_millis(100) * 2u32.pow(self.count.min(10))).min(LONGEST_BACKOFF),
        };
        if !matches!(cause, Interruption::Wait(_) | Interruption::NotOwner(_)) {
            self.count = self.count.saturating_add(1);
        }
        let is_hopeless = cause.is_failure() && {
            let since = *self.failing_since.get_or_insert(now.instant);
            matches!(cause, Interruption::TooLarge) || now.since(since) >= UNCHECKED_LIMIT
        };
        Retry {
            next: Next {
                refresh: asked.max(is_hopeless.then_some(Level::Target)),
                ..Next::after(wait)
            },
            unchecked: is_hopeless.then(|| cause.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::start;

    /// Retries as told, and gives the second at which the status is first given up.
    fn given_up_at(cause: fn() -> Interruption) -> Option<u64> {
        let (began, mut backoff) = (start(), Backoff::default());
        let mut now = began;
        for _ in 0..1_000 {
            let retry = backoff.retry(&cause(), None, now);
            if retry.unchecked.is_some() {
                assert_eq!(retry.next.refresh, Some(Level::Target));
                return Some(now.since(began.instant).as_secs());
            }
            now = now + retry.next.after.unwrap();
        }
        None
    }

    #[test]
    fn only_failures_that_last_end_the_green() {
        assert_eq!(given_up_at(|| Interruption::Hub("503".into())), Some(81));
        assert_eq!(given_up_at(|| Interruption::TooLarge), Some(0));
        assert_eq!(given_up_at(|| Interruption::Conflict), None);
        assert_eq!(given_up_at(|| NotOwner::LeaseExpired.into()), None);
    }

    #[test]
    fn an_interrupted_refresh_is_still_owed() {
        let retry = Backoff::default().retry(&Interruption::Conflict, Some(Level::Live), start());
        assert_eq!(retry.next, Next::refresh_after(Duration::ZERO, Level::Live));
    }
}
