//! `RespectIgnoreDifferences`: puts the live values of ignored fields into a target, and nothing else.

use serde_json::{Map, Value};
use tiphys_object::Manifest;

use crate::schema::{Patching, Type};

/// A value, and what is left of it without its ignored parts.
#[derive(Clone, Copy)]
pub(crate) struct Split<'a> {
    pub whole: &'a Value,
    pub rest: &'a Value,
}

/// The status is ignored by default, but is its controller's to write. It is never copied.
pub(crate) fn with_live_values(target: Split, live: Split, of: &Type) -> Value {
    let mut restored = restore(target, live, of);
    match target.rest.get("status") {
        Some(status) => restored.set_at(&["status"], status.clone()),
        None => drop(restored.remove_at(&["status"])),
    }
    restored
}

fn restore(target: Split, live: Split, of: &Type) -> Value {
    match (target.rest, live.whole) {
        (Value::Object(_), Value::Object(_)) => restore_members(target, live, of).into(),
        (Value::Array(_), Value::Array(_)) => restore_items(target, live, of).into(),
        _ => target.whole.clone(),
    }
}

fn restore_members(target: Split, live: Split, of: &Type) -> Map<String, Value> {
    let mut members = target.rest.as_object().cloned().unwrap_or_default();
    for (key, whole) in live.whole.as_object().into_iter().flatten() {
        let restored = match (target.member(key), live.member(key)) {
            (_, None) => whole.clone(),
            (Some(target), Some(live)) => restore(target, live, of.child(key)),
            (None, Some(live)) => match ignored_parts(live, of.child(key)) {
                Some(parts) => parts,
                None => continue,
            },
        };
        members.insert(key.clone(), restored);
    }
    members
}

/// What is ignored in a map or list that the target does not have.
fn ignored_parts(live: Split, of: &Type) -> Option<Value> {
    let empty = match live.whole {
        _ if live.whole == live.rest => return None,
        Value::Array(_) => Value::Array(Vec::new()),
        _ => Value::Object(Map::new()),
    };
    let target = Split {
        whole: &empty,
        rest: &empty,
    };
    Some(restore(target, live, of)).filter(|parts| *parts != empty)
}

/// An item that is not live yet is applied as it is written, like an object that is not.
fn restore_items(target: Split, live: Split, of: &Type) -> Vec<Value> {
    let ((wanted, _), (present, ignored)) = (target.items(), live.items());
    let counterparts = pair_up(&wanted, &present, of);
    let restore = |(target, live): (&Split, Option<usize>)| match live {
        Some(live) => restore(*target, present[live], of.item()),
        None => target.whole.clone(),
    };
    let mut items: Vec<_> = wanted.iter().zip(counterparts).map(restore).collect();
    for (place, item) in ignored {
        items.insert(place.min(items.len()), item.clone());
    }
    items
}

/// The place in `live` of each wanted item: by its key or name, else by its content, else in order.
fn pair_up(wanted: &[Split], live: &[Split], of: &Type) -> Vec<Option<usize>> {
    let key = match of.list().map(|list| &list.patch) {
        Some(Patching::MergeByKey(key)) => key.as_str(),
        _ => "name",
    };
    let mut places = vec![None; wanted.len()];
    let mut free: Vec<_> = (0..live.len()).collect();
    for by_content in [true, false] {
        for (item, place) in wanted
            .iter()
            .zip(&mut places)
            .filter(|(_, place)| place.is_none())
        {
            let fits = |other: &usize| {
                let other = live[*other].rest;
                item.rest.get(key) == other.get(key)
                    && (!by_content || is_part_of(item.rest, other))
            };
            *place = free.iter().position(fits).map(|found| free.remove(found));
        }
    }
    places
}

impl<'a> Split<'a> {
    fn member(self, key: &str) -> Option<Self> {
        Some(Self {
            whole: self.whole.get(key)?,
            rest: self.rest.get(key)?,
        })
    }

    /// The items of which something is left, and the places of those that are ignored whole.
    fn items(self) -> (Vec<Self>, Vec<(usize, &'a Value)>) {
        let (all, mut left) = (self.whole.list_at(&[]), self.rest.list_at(&[]));
        let (mut kept, mut ignored) = (Vec::new(), Vec::new());
        for (place, whole) in all.iter().enumerate() {
            match left.split_first() {
                Some((rest, others))
                    if left.len() >= all.len() - place || is_part_of(rest, whole) =>
                {
                    kept.push(Self { whole, rest });
                    left = others;
                }
                _ => ignored.push((place, whole)),
            }
        }
        (kept, ignored)
    }
}

/// Whether removing members and items from `whole` can give `part`.
fn is_part_of(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Object(part), Value::Object(whole)) => (part.iter())
            .all(|(key, part)| whole.get(key).is_some_and(|whole| is_part_of(part, whole))),
        (Value::Array(part), Value::Array(whole)) => {
            let mut whole = whole.iter();
            part.iter()
                .all(|part| whole.any(|whole| is_part_of(part, whole)))
        }
        _ => part == whole,
    }
}
