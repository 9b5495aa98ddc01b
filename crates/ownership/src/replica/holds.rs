//! The hashes of one destination for which this replica has Permits out, or may issue them.

use crate::{Destination, Slice, Time};

/// Hands out Permits as the protocol directs: the [`Gate`](crate::Gate), or the model checker.
pub trait Issuer {
    fn renew(&mut self, expires: Time);
    fn set_planner(&mut self, is_planner: bool);
    /// From now on issues Permits only for the serving holds, and marks the rest as they say.
    fn set(&mut self, destination: &Destination, holds: &[Hold]);
    /// Whether a Permit in `slice` is still alive.
    fn is_busy(&self, destination: &Destination, slice: Slice) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Hold {
    pub slice: Slice,
    pub phase: Phase,
}

/// A hold only ever moves down this list, and then ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    Serving,
    /// Finishing work already begun; starting none.
    Draining {
        since: Time,
    },
    /// The work did not end in time. Its requests are certain to have been aborted by `until`.
    Revoked {
        until: Time,
    },
}

/// Disjoint holds in order of hash. They are cut independently of the record's slices, so a split
/// or a merge by the planner disturbs no work.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Holds(pub Vec<Hold>);

impl Holds {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn are_revoked(&self) -> bool {
        (self.0.iter()).all(|hold| matches!(hold.phase, Phase::Revoked { .. }))
    }

    pub fn within(&self, slice: Slice) -> impl Iterator<Item = Hold> {
        self.0.iter().filter_map(move |hold| {
            let slice = hold.slice.intersect(slice)?;
            Some(Hold { slice, ..*hold })
        })
    }

    pub fn serves_all_of(&self, slice: Slice) -> bool {
        let mut holds = self.0.iter();
        holds.any(|hold| hold.phase == Phase::Serving && hold.slice.covers(slice))
    }

    pub fn is_winding_down(&self, slice: Slice) -> bool {
        self.within(slice).any(|hold| hold.phase != Phase::Serving)
    }

    /// Serves `slice`, unless part of it is still winding down.
    pub fn grant(&mut self, mut slice: Slice) {
        if self.is_winding_down(slice) {
            return;
        }
        let reach = Slice::new(slice.first.saturating_sub(1), slice.last.saturating_add(1));
        self.0.retain(|hold| {
            let joins = hold.phase == Phase::Serving && hold.slice.overlaps(reach);
            if joins {
                slice = Slice::new(
                    slice.first.min(hold.slice.first),
                    slice.last.max(hold.slice.last),
                );
            }
            !joins
        });
        let index = self.0.partition_point(|hold| hold.slice < slice);
        self.0.insert(
            index,
            Hold {
                slice,
                phase: Phase::Serving,
            },
        );
    }

    /// Moves the part of `slice` that is not yet that far on to `phase`. Returns whether any was.
    pub fn advance(&mut self, slice: Slice, phase: Phase) -> bool {
        let behind = |hold: &Hold| match (hold.phase, phase) {
            (Phase::Serving, _) | (Phase::Draining { .. }, Phase::Revoked { .. }) => {
                hold.slice.intersect(slice)
            }
            _ => None,
        };
        if !self.0.iter().any(|hold| behind(hold).is_some()) {
            return false;
        }
        for hold in std::mem::take(&mut self.0) {
            let Some(common) = behind(&hold) else {
                self.0.push(hold);
                continue;
            };
            let [below, above] = hold.slice.around(common);
            self.0.extend(below.map(|slice| Hold { slice, ..hold }));
            self.0.push(Hold {
                slice: common,
                phase,
            });
            self.0.extend(above.map(|slice| Hold { slice, ..hold }));
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DRAINING: Phase = Phase::Draining { since: Time(1) };
    const REVOKED: Phase = Phase::Revoked { until: Time(2) };

    fn check(holds: &Holds, expected: &[(u32, u32, Phase)]) {
        let actual = holds
            .0
            .iter()
            .map(|hold| (hold.slice.first, hold.slice.last, hold.phase));
        assert_eq!(actual.collect::<Vec<_>>(), expected);
    }

    #[test]
    fn neighbouring_grants_join() {
        let mut holds = Holds::default();
        for (first, last) in [(20, 29), (0, 9), (40, 49), (10, 19)] {
            holds.grant(Slice::new(first, last));
        }
        check(&holds, &[(0, 29, Phase::Serving), (40, 49, Phase::Serving)]);
    }

    #[test]
    fn a_hold_never_moves_back() {
        let mut holds = Holds::default();
        holds.grant(Slice::new(0, 29));
        holds.advance(Slice::new(10, 19), REVOKED);
        holds.advance(Slice::new(15, 24), DRAINING);
        holds.grant(Slice::new(0, 29));
        check(
            &holds,
            &[
                (0, 9, Phase::Serving),
                (10, 19, REVOKED),
                (20, 24, DRAINING),
                (25, 29, Phase::Serving),
            ],
        );
    }
}
