//! Strategic merge patches: making the three-way patch, and predicting what a server does with it.

mod apply;
mod create;

pub(crate) use apply::apply;
pub use create::MissingMergeKey;
pub(crate) use create::three_way;

/// In a list item, with the value `delete`: remove the items that have this item's key.
const DIRECTIVE: &str = "$patch";
/// In a map: remove the keys not listed.
const RETAIN_KEYS: &str = "$retainKeys";
/// Before the name of a list: the order of its items.
const ORDER_PREFIX: &str = "$setElementOrder/";
/// Before the name of a list of scalars: the values to remove.
const DELETE_PREFIX: &str = "$deleteFromPrimitiveList/";
