//! The patch that removes what left the base and sets what the target wants.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};

use super::{DELETE_PREFIX, DIRECTIVE, ORDER_PREFIX, RETAIN_KEYS};
use crate::Fields;
use crate::schema::{Patching, Type};

/// A list that merges by key has an item without that key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an item of `{list}` does not contain declared merge key: {key}")]
pub struct MissingMergeKey {
    list: String,
    key: String,
}

/// The three versions of one part of an object.
#[derive(Clone, Copy)]
struct Sides<'a, T: ?Sized> {
    base: Option<&'a T>,
    target: &'a T,
    live: &'a T,
}

/// Empty if live already is as the target wants it.
pub(crate) fn three_way(
    base: Option<&Fields>,
    target: &Fields,
    live: &Fields,
    of: &Type,
) -> Result<Fields, MissingMergeKey> {
    patch_map(Sides { base, target, live }, of, false)
}

fn patch_map(
    sides: Sides<Fields>,
    of: &Type,
    retain_keys: bool,
) -> Result<Fields, MissingMergeKey> {
    let mut patch = Map::new();
    for (key, wanted) in sides.target {
        let base = sides.base.and_then(|base| base.get(key));
        let field = of.field(key);
        let of = field.map_or_else(|| of.child(key), |field| &field.of);
        let retain_keys = field.is_some_and(|field| field.retain_keys);
        let patching = of.list().map_or(&Patching::Replace, |list| &list.patch);
        match (wanted, sides.live.get(key), patching) {
            (Value::Object(_), _, _) if field.is_some_and(|field| field.replace) => {
                patch.insert(key.clone(), wanted.clone());
            }
            (Value::Object(target), Some(Value::Object(live)), _) => {
                let base = base.and_then(Value::as_object);
                let inner = patch_map(Sides { base, target, live }, of, retain_keys)?;
                if !inner.is_empty() {
                    patch.insert(key.clone(), inner.into());
                }
            }
            (Value::Array(target), Some(Value::Array(live)), Patching::MergeValues) => {
                patch_values(list_sides(base, target, live)).add_to(&mut patch, key);
            }
            (Value::Array(target), Some(Value::Array(live)), Patching::MergeByKey(by)) => {
                let list = KeyedList {
                    name: key,
                    key: by,
                    item: of.item(),
                    retain_keys,
                };
                list.patch(list_sides(base, target, live))?
                    .add_to(&mut patch, key);
            }
            (_, live, _) if live == Some(wanted) => {}
            _ => drop(patch.insert(key.clone(), wanted.clone())),
        }
    }
    let is_unwanted = |key: &String| !sides.target.contains_key(key);
    let removed = sides
        .base
        .into_iter()
        .flat_map(Map::keys)
        .filter(|key| is_unwanted(key));
    patch.extend(removed.map(|key| (key.clone(), Value::Null)));

    if retain_keys && (!patch.is_empty() || keys_in_use(sides.live).any(is_unwanted)) {
        let retained: Vec<_> = keys_in_use(sides.target).cloned().collect();
        if !retained.is_empty() {
            patch.insert(RETAIN_KEYS.into(), retained.into());
        }
    }
    Ok(patch)
}

fn keys_in_use(map: &Fields) -> impl Iterator<Item = &String> {
    map.iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, _)| key)
}

fn list_sides<'a>(
    base: Option<&'a Value>,
    target: &'a [Value],
    live: &'a [Value],
) -> Sides<'a, [Value]> {
    let base = base.and_then(Value::as_array).map(Vec::as_slice);
    Sides { base, target, live }
}

#[derive(Default)]
struct ListPatch {
    items: Vec<Value>,
    deleted_values: Vec<Value>,
    order: Vec<Value>,
}

impl ListPatch {
    fn add_to(self, patch: &mut Fields, name: &str) {
        let parts = [
            ("", self.items),
            (DELETE_PREFIX, self.deleted_values),
            (ORDER_PREFIX, self.order),
        ];
        for (prefix, part) in parts.into_iter().filter(|(_, part)| !part.is_empty()) {
            patch.insert(format!("{prefix}{name}"), part.into());
        }
    }
}

fn patch_values(sides: Sides<[Value]>) -> ListPatch {
    let lacking = |values: &[Value], from: &[Value]| -> Vec<Value> {
        let from: HashSet<_> = from.iter().collect();
        values
            .iter()
            .filter(|value| !from.contains(value))
            .cloned()
            .collect()
    };
    let deleted_values = lacking(sides.base.unwrap_or_default(), sides.target);
    // kubectl compares the target with the live values sorted, so their order alone may be no drift.
    let mut sorted: Vec<_> = sides.live.iter().collect();
    sorted.sort_by_key(|value| value.as_str());
    let is_settled = deleted_values.is_empty() && sorted.into_iter().eq(sides.target);
    ListPatch {
        items: lacking(sides.target, sides.live),
        order: if is_settled {
            Vec::new()
        } else {
            sides.target.to_vec()
        },
        deleted_values,
    }
}

struct KeyedList<'a> {
    name: &'a str,
    key: &'a str,
    item: &'a Type,
    retain_keys: bool,
}

impl KeyedList<'_> {
    fn patch(&self, sides: Sides<[Value]>) -> Result<ListPatch, MissingMergeKey> {
        let target = self.keyed(sides.target)?;
        let base = self.keyed(sides.base.unwrap_or_default())?;
        let live = self.keyed(sides.live)?;
        let is_in_order = target
            .iter()
            .map(|item| item.0)
            .eq(live.iter().map(|item| item.0));

        let (mut unwanted, mut live) = (ByKey::new(base.clone()), ByKey::new(live));
        let mut changes = Vec::new();
        for &(key, target) in target.iter().rev() {
            let base = unwanted.take_last(key);
            let mut item = match live.take_last(key) {
                Some(live) => patch_map(Sides { base, target, live }, self.item, self.retain_keys)?,
                None => target.clone(),
            };
            if !item.is_empty() {
                item.insert(self.key.into(), key.clone());
                changes.push((key, Value::Object(item)));
            }
        }
        changes.reverse();
        // A server merges all changes under one key into the first item that has it. That item's own
        // change goes last, so that it wins.
        let keys: Vec<_> = changes.iter().map(|(key, _)| *key).collect();
        let mut changes = ByKey::new(changes);
        let changes = keys.into_iter().filter_map(|key| changes.take_last(key));
        let deletions = (base.iter())
            .filter(|(key, _)| unwanted.take_last(key).is_some())
            .map(|(key, _)| json!({self.key: key, DIRECTIVE: "delete"}));
        let mut patch = ListPatch {
            items: changes.chain(deletions).collect(),
            ..ListPatch::default()
        };
        if !(is_in_order && patch.items.is_empty()) {
            patch.order = target
                .iter()
                .map(|(key, _)| json!({self.key: key}))
                .collect();
        }
        Ok(patch)
    }

    fn keyed<'a>(
        &self,
        items: &'a [Value],
    ) -> Result<Vec<(&'a Value, &'a Fields)>, MissingMergeKey> {
        let keyed = items
            .iter()
            .map(|item| item.get(self.key).zip(item.as_object()));
        keyed.collect::<Option<_>>().ok_or_else(|| MissingMergeKey {
            list: self.name.into(),
            key: self.key.into(),
        })
    }
}

/// Items that share a key, such as one port over TCP and UDP, pair up from the end, as in kubectl.
struct ByKey<'a, T>(HashMap<&'a Value, Vec<T>>);

impl<'a, T> ByKey<'a, T> {
    fn new(items: Vec<(&'a Value, T)>) -> Self {
        let mut groups: HashMap<_, Vec<_>> = HashMap::with_capacity(items.len());
        for (key, item) in items {
            groups.entry(key).or_default().push(item);
        }
        Self(groups)
    }

    fn take_last(&mut self, key: &Value) -> Option<T> {
        self.0.get_mut(key)?.pop()
    }
}
