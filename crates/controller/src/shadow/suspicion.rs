//! Tells a disagreement from a race.
//!
//! The two controllers look at a changing cluster at different moments, and stock does not look
//! again when settings change. So a difference counts only once stock has had its turn.

use std::time::{Duration, Instant};

use tiphys_argocd::Time;

use super::Difference;

/// A refresh by stock may have begun before the change that we saw. Its next follows within this.
const AFTERMATH: Duration = Duration::from_secs(5);

/// A difference that has been the same at every look since it was first seen.
#[derive(Debug)]
pub(super) struct Suspicion {
    pub differences: Vec<Difference>,
    /// Stock's `reconciledAt` at the first look.
    reconciled_at: Option<Time>,
    confirmed_from: Instant,
}

impl Suspicion {
    /// Takes one more look into account. `patience` is how long stock may take to look again: it
    /// stamps no time on an Application that it refuses, or that it neglects.
    pub fn after(
        earlier: Option<Self>,
        differences: Vec<Difference>,
        reconciled_at: Option<Time>,
        patience: Duration,
        now: Instant,
    ) -> Option<Self> {
        let is_about_the_same = |earlier: &Self| {
            let topic = |it: &Difference| (it.aspect, it.subject.clone());
            (earlier.differences.iter().map(topic)).eq(differences.iter().map(topic))
        };
        let (first_reconciled_at, mut confirmed_from) = match earlier.filter(is_about_the_same) {
            Some(earlier) => (earlier.reconciled_at, earlier.confirmed_from),
            None => (reconciled_at, now + patience),
        };
        if reconciled_at != first_reconciled_at {
            confirmed_from = confirmed_from.min(now + AFTERMATH);
        }
        (!differences.is_empty()).then_some(Self {
            differences,
            reconciled_at: first_reconciled_at,
            confirmed_from,
        })
    }

    pub fn is_confirmed(&self, looked_at: Instant) -> bool {
        looked_at >= self.confirmed_from
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shadow::Aspect;

    /// Each look is the second, what differs, and stock's `reconciledAt`. The patience is 100 s.
    #[track_caller]
    fn check(looks: &[(u64, &str, i64)], expected: Option<bool>) {
        let (start, mut suspicion, mut verdict) = (Instant::now(), None, None);
        for &(second, subject, reconciled_at) in looks {
            let now = start + Duration::from_secs(second);
            let difference = (!subject.is_empty()).then(|| Difference {
                aspect: Aspect::Prune,
                subject: subject.to_owned(),
                stock: String::new(),
                tiphys: format!("a text that changes at {second}"),
            });
            let (at, patience) = (
                Some(Time::from_unix(reconciled_at)),
                Duration::from_secs(100),
            );
            suspicion = Suspicion::after(suspicion, Vec::from_iter(difference), at, patience, now);
            verdict = suspicion.as_ref().map(|it| it.is_confirmed(now));
        }
        assert_eq!(verdict, expected);
    }

    #[test]
    fn a_difference_is_real_once_it_has_outlived_a_refresh_by_stock() {
        check(&[(0, "a", 1), (50, "a", 1)], Some(false));
        check(&[(0, "a", 1), (50, "a", 2), (54, "a", 3)], Some(false));
        check(&[(0, "a", 1), (50, "a", 2), (55, "a", 3)], Some(true));
        check(&[(0, "a", 1), (100, "a", 1)], Some(true));
    }

    #[test]
    fn a_difference_that_goes_or_changes_was_a_race() {
        check(&[(0, "a", 1), (50, "a", 2), (55, "", 2)], None);
        check(&[(0, "a", 1), (50, "a", 2), (55, "b", 2)], Some(false));
        check(&[(0, "a", 1), (50, "", 1), (100, "a", 1)], Some(false));
    }
}
