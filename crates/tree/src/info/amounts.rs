//! Amounts of the three resources that the UI shows.

use serde_json::Value;
use tiphys_object::Quantity;

pub(crate) const RESOURCES: [&str; 3] = ["cpu", "memory", "storage"];

/// Each of [`RESOURCES`], in thousandths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Amounts(pub [i64; 3]);

impl Amounts {
    /// Reads a map such as `requests` or `capacity`.
    pub(super) fn of(list: Option<&Value>) -> Self {
        let amount = |name| list?.get(name)?.as_str()?.parse::<Quantity>().ok();
        Self(RESOURCES.map(|name| amount(name).map_or(0, |amount| amount.milli_value())))
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, i64::saturating_add)
    }

    pub(super) fn max(self, other: Self) -> Self {
        self.combine(other, i64::max)
    }

    fn combine(self, other: Self, with: fn(i64, i64) -> i64) -> Self {
        Self(std::array::from_fn(|index| {
            with(self.0[index], other.0[index])
        }))
    }
}
