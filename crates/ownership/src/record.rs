//! A destination's record: who owns which slice of it, and how that came about.

use std::fmt;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::placement::Reason;
use crate::{AppHash, Destination, ReplicaId, Slice, Time};

/// How many moves a record remembers.
pub const MOVES_KEPT: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Record {
    pub destination: Destination,
    /// Counts writes. The hub keeps the version of an object rewritten unchanged, which would
    /// leave an earlier write, believed lost, free to land afterwards.
    pub serial: u64,
    /// Whether it is known that nobody still holds a deleted record of the same name. Until then
    /// no slice is taken.
    pub open: bool,
    /// In order of hash, covering every hash once.
    pub slices: Vec<Entry>,
    /// Oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moves: Vec<Move>,
}

/// One slice of a record.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub slice: Slice,
    /// Only ever written by the replica it names, which may since have been evicted.
    pub owner: Option<Holder>,
    /// When the owner took it, or the previous one let go.
    pub since: Time,
    pub cause: Cause,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<Holder>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub successor: Option<Successor>,
    /// How many owners in a row have died before they had reconciled it.
    pub strikes: u8,
    /// Whether this owner has been through each of its Applications once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reconciled: bool,
}

/// A replica, with the host name by which people know it after its Lease has gone.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Holder {
    pub id: ReplicaId,
    pub host: CompactString,
}

/// The planner's advice on who should own a slice next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Successor {
    pub id: ReplicaId,
    pub cause: Cause,
}

/// A change of owner that has happened.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Move {
    pub at: Time,
    #[serde(flatten)]
    pub slice: Slice,
    pub from: Option<Holder>,
    pub to: Holder,
    pub cause: Cause,
}

/// Why a slice last changed hands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Evicted,
    /// An eviction that the owner turned out to have survived.
    CutOff,
    LeaseDeleted,
    Stalled,
    Unplanned,
    Quarantined,
    Isolation,
    Unwanted,
    #[serde(untagged)]
    Planned(Reason),
}

impl Cause {
    /// One word, as the record has it. Fit for a metric's label.
    pub fn code(self) -> String {
        let word = serde_json::to_value(self).unwrap_or_default();
        word.as_str().unwrap_or_default().to_owned()
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Evicted => "its owner stopped renewing its Lease and was evicted",
            Self::CutOff => "its owner was paused or cut off from the hub, and was evicted",
            Self::LeaseDeleted => "its owner's Lease was deleted",
            Self::Stalled => "its owner's work had stopped completing",
            Self::Unplanned => "it had no owner, and the planner did not supply one in time",
            Self::Quarantined => "its owners keep failing, so it is retried on this replica alone",
            Self::Isolation => "its owner was set aside to retry quarantined Applications",
            Self::Unwanted => "its owner had no Applications to serve there",
            Self::Planned(reason) => return reason.fmt(f),
        })
    }
}

impl Entry {
    pub(crate) fn vacant(slice: Slice, since: Time) -> Self {
        Self {
            slice,
            owner: None,
            since,
            cause: Cause::Planned(Reason::New),
            previous: None,
            successor: None,
            strikes: 0,
            reconciled: false,
        }
    }

    pub fn owner_id(&self) -> Option<ReplicaId> {
        self.owner.as_ref().map(|owner| owner.id)
    }

    pub fn successor_id(&self) -> Option<ReplicaId> {
        self.successor.map(|successor| successor.id)
    }
}

impl Record {
    pub(crate) fn new(destination: Destination, now: Time) -> Self {
        Self {
            destination,
            serial: 0,
            open: false,
            slices: vec![Entry::vacant(Slice::WHOLE, now)],
            moves: Vec::new(),
        }
    }

    /// Whether the slices cover every hash exactly once. Check this of a record from outside.
    pub fn is_whole(&self) -> bool {
        let end = self.slices.iter().try_fold(0, |next: u64, entry| {
            let Slice { first, last } = entry.slice;
            (u64::from(first) == next && first <= last).then_some(u64::from(last) + 1)
        });
        end == Some(1 << 32)
    }

    pub fn entry(&self, hash: AppHash) -> Option<&Entry> {
        self.slices.iter().find(|entry| entry.slice.contains(hash))
    }

    /// Names a successor for `slice`, or none, splitting what reaches beyond it.
    pub(crate) fn name_successor(&mut self, slice: Slice, successor: Option<Successor>) {
        self.cut_around(slice);
        let within = self.slices.iter_mut().filter(|it| slice.covers(it.slice));
        within.for_each(|entry| entry.successor = successor);
    }

    /// Splits the entries that lie partly in `slice`.
    pub(crate) fn cut_around(&mut self, slice: Slice) {
        for entry in std::mem::take(&mut self.slices) {
            let Some(common) = entry.slice.intersect(slice) else {
                self.slices.push(entry);
                continue;
            };
            let rest = entry.slice.around(common);
            let [below, above] = rest.map(|part| {
                Some(Entry {
                    slice: part?,
                    ..entry.clone()
                })
            });
            self.slices.extend(below);
            self.slices.push(Entry {
                slice: common,
                ..entry
            });
            self.slices.extend(above);
        }
    }

    /// Makes an edited record ready to be written.
    pub(crate) fn finish(&mut self) {
        self.serial = self.serial.wrapping_add(1);
        self.moves
            .drain(..self.moves.len().saturating_sub(MOVES_KEPT));
        self.slices.dedup_by(|upper, lower| {
            let terms = |entry: &Entry| {
                (
                    entry.owner_id(),
                    entry.successor,
                    entry.strikes,
                    entry.reconciled,
                )
            };
            let merges = upper.owner.is_some() && terms(upper) == terms(lower);
            if merges {
                let slice = Slice::new(lower.slice.first, upper.slice.last);
                if upper.since > lower.since {
                    std::mem::swap(upper, lower);
                }
                lower.slice = slice;
            }
            merges
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAX: u32 = u32::MAX;

    fn record(slices: &[(u32, u32, u64)]) -> Record {
        let entry = |&(first, last, owner)| Entry {
            owner: Some(Holder {
                id: ReplicaId(owner),
                host: "host".into(),
            }),
            ..Entry::vacant(Slice::new(first, last), Time(0))
        };
        Record {
            slices: slices.iter().map(entry).collect(),
            ..Record::new(Destination::of("", "a"), Time(0))
        }
    }

    fn check(record: &Record, expected: &[(u32, u32, u64)]) {
        let row = |entry: &Entry| {
            (
                entry.slice.first,
                entry.slice.last,
                entry.owner_id().unwrap().0,
            )
        };
        assert_eq!(record.slices.iter().map(row).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_successor_for_part_of_a_slice_splits_it_until_it_is_dropped() {
        let mut record = record(&[(0, MAX, 1)]);
        let successor = Successor {
            id: ReplicaId(2),
            cause: Cause::Planned(Reason::Split),
        };
        record.name_successor(Slice::new(10, 19), Some(successor));
        record.finish();
        check(&record, &[(0, 9, 1), (10, 19, 1), (20, MAX, 1)]);
        record.name_successor(Slice::WHOLE, None);
        record.finish();
        check(&record, &[(0, MAX, 1)]);
    }

    #[test]
    fn only_slices_of_one_owner_merge() {
        let mut record = record(&[(0, 9, 1), (10, 19, 2), (20, 29, 2), (30, MAX, 1)]);
        record.finish();
        check(&record, &[(0, 9, 1), (10, 29, 2), (30, MAX, 1)]);
    }

    #[test]
    fn a_gap_or_an_overlap_is_not_whole() {
        for (slices, whole) in [
            (vec![(0, 9, 1), (10, MAX, 1)], true),
            (vec![], false),
            (vec![(0, 9, 1)], false),
            (vec![(0, 9, 1), (11, MAX, 1)], false),
            (vec![(0, 9, 1), (9, MAX, 1)], false),
            (vec![(0, MAX, 1), (0, MAX, 1)], false),
            (vec![(0, 9, 1), (10, 5, 1), (6, MAX, 1)], false),
        ] {
            assert_eq!(record(&slices).is_whole(), whole, "{slices:?}");
        }
    }
}
