//! Chooses the term of each renewal: the standard one, or the longest while renewals are slow.

use crate::time::{Millis, Timing};
use crate::{STANDARD_TERM, Time};

/// How many renewals in a row must succeed at the first try, and quickly, to end a longer term.
const QUICK_RENEWALS: u8 = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Term {
    /// When the first try since the last success was sent.
    trying_since: Option<Time>,
    quick_renewals_needed: u8,
}

impl Term {
    pub fn is_stretched(self) -> bool {
        self.quick_renewals_needed > 0
    }

    /// The term of a renewal sent now, by a replica that may already write until `expires`.
    ///
    /// It always covers that. Its reply may be lost, and then observers go by this version while the
    /// replica still goes by the one before. So a term shrinks no faster than time passes.
    pub fn for_renewal(&mut self, now: Time, expires: Time, timing: Timing) -> Millis {
        let is_retry = self.trying_since.is_some();
        let delay = now - *self.trying_since.get_or_insert(now);
        if delay >= timing.renew || is_retry && self.is_stretched() {
            self.quick_renewals_needed = QUICK_RENEWALS;
        }
        match self.is_stretched() {
            true => timing.longest_term,
            false => STANDARD_TERM.max(expires - now),
        }
    }

    pub fn renewed(&mut self, now: Time, timing: Timing) {
        let delay = self.trying_since.take().map_or(0, |since| now - since);
        self.quick_renewals_needed = match delay >= timing.renew {
            true => QUICK_RENEWALS,
            false => self.quick_renewals_needed.saturating_sub(1),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The terms, in seconds, of renewals that each take so many milliseconds.
    fn terms(delays: &[Millis]) -> Vec<Millis> {
        let (mut term, mut now, mut expires) = (Term::default(), Time(1_000), Time(0));
        let renew = |&delay: &Millis| {
            let asked = term.for_renewal(now, expires, Timing::STANDARD);
            assert!(now + asked >= expires);
            expires = now + asked;
            term.renewed(now + delay, Timing::STANDARD);
            now = now + delay.max(2_000);
            asked / 1_000
        };
        delays.iter().map(renew).collect()
    }

    #[test]
    fn a_slow_renewal_stretches_the_term_and_quick_ones_shrink_it_gradually() {
        assert_eq!(terms(&[5, 1_900, 5]), [8, 8, 8]);
        assert_eq!(
            terms(&[5, 4_500, 4_500, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5]),
            [8, 8, 16, 16, 16, 16, 16, 16, 14, 12, 10, 8, 8]
        );
    }
}
