//! JSON merge patches (RFC 7386), by which custom resources are applied.

use serde_json::{Map, Value};

use crate::Fields;

/// How much of the live object a patch is computed against.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum View {
    Whole,
    /// Only the keys that the base has, so that what a server added inside a list is no change.
    TrimmedToBase,
}

/// The patch that removes what left the base and sets what the target wants.
pub(crate) fn three_way(
    base: Option<&Fields>,
    target: &Fields,
    live: Option<&Fields>,
    view: View,
) -> Fields {
    let mut patch = Map::new();
    for (key, wanted) in target {
        let was = base.and_then(|base| base.get(key));
        let is_hidden = view == View::TrimmedToBase && base.is_some() && was.is_none();
        let is = live.and_then(|live| live.get(key)).filter(|_| !is_hidden);
        let change = match wanted {
            Value::Null => (was != Some(wanted)).then_some(Value::Null),
            Value::Object(target) => {
                let live = is.and_then(Value::as_object);
                let inner = three_way(was.and_then(Value::as_object), target, live, view);
                (!inner.is_empty() || (target.is_empty() && live.is_none())).then(|| inner.into())
            }
            _ => {
                let mask = was.filter(|_| view == View::TrimmedToBase);
                is.is_none_or(|is| !equals_trimmed(wanted, is, mask))
                    .then(|| wanted.clone())
            }
        };
        patch.extend(change.map(|change| (key.clone(), change)));
    }
    let removed = base
        .into_iter()
        .flat_map(Map::keys)
        .filter(|key| !target.contains_key(*key));
    patch.extend(removed.map(|key| (key.clone(), Value::Null)));
    patch
}

/// Whether `wanted` equals `live` without the map keys that `mask` lacks. List items pair by
/// position, and surplus live items count in full.
pub(crate) fn equals_trimmed(wanted: &Value, live: &Value, mask: Option<&Value>) -> bool {
    match (wanted, live, mask) {
        (Value::Object(wanted), Value::Object(live), Some(Value::Object(mask))) => {
            let mut wanted = wanted.iter();
            let mut seen = live.iter().filter(|(key, _)| mask.contains_key(*key));
            let all_match = seen.all(|(key, live)| {
                wanted.next().is_some_and(|(name, wanted)| {
                    name == key && equals_trimmed(wanted, live, mask.get(key))
                })
            });
            all_match && wanted.next().is_none()
        }
        (Value::Array(wanted), Value::Array(live), Some(Value::Array(mask))) => {
            let mut pairs = wanted.iter().zip(live).enumerate();
            wanted.len() == live.len()
                && pairs.all(|(i, (wanted, live))| equals_trimmed(wanted, live, mask.get(i)))
        }
        _ => wanted == live,
    }
}

/// Unlike RFC 7386, and like stock, this also drops the nulls in maps inside a new list. A server
/// prunes those too, so keeping them would be drift that no sync can mend.
pub(crate) fn apply(object: &mut Fields, patch: Fields) {
    for (key, change) in patch {
        match (object.get_mut(&key), change) {
            (_, Value::Null) => drop(object.remove(&key)),
            (Some(Value::Object(map)), Value::Object(change)) => apply(map, change),
            (_, mut change) => {
                drop_nulls(&mut change);
                object.insert(key, change);
            }
        }
    }
}

/// Removes every map entry that holds null, at any depth.
pub(crate) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(map) => map.retain(|_, value| {
            drop_nulls(value);
            !value.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
