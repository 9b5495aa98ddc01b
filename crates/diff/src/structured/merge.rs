//! Walking and merging values by the parts that server-side apply tells apart.

use std::collections::HashMap;

use serde_json::Value;

use crate::Fields;
use crate::schema::{List, Type};

/// The way from a value to one of its parts.
#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    Key(&'a str),
    /// See [`List::id_of`].
    Item(&'a str),
}

impl<'a> Step<'a> {
    pub fn key(self) -> Option<&'a str> {
        match self {
            Self::Key(key) => Some(key),
            Self::Item(_) => None,
        }
    }
}

/// The parts of a value, for looking up.
pub(super) enum Children<'a> {
    None,
    Keys(&'a Fields),
    Items(HashMap<String, &'a Value>),
}

impl<'a> Children<'a> {
    pub fn of(value: Option<&'a Value>, of: &Type) -> Self {
        match (value, of.granular_list()) {
            (Some(Value::Object(map)), _) => Self::Keys(map),
            (Some(Value::Array(items)), Some(list)) => Self::Items(
                items
                    .iter()
                    .filter_map(|item| Some((list.id_of(item)?, item)))
                    .collect(),
            ),
            _ => Self::None,
        }
    }

    pub fn get(&self, step: Step) -> Option<&'a Value> {
        match (self, step) {
            (Self::Keys(map), Step::Key(key)) => map.get(key),
            (Self::Items(items), Step::Item(id)) => items.get(id).copied(),
            _ => None,
        }
    }
}

/// Whether the value has no parts.
pub(super) fn is_leaf(value: &Value, of: &Type) -> bool {
    match value {
        Value::Object(map) => map.is_empty() || !of.is_granular_map(),
        Value::Array(items) => items.is_empty() || of.granular_list().is_none(),
        _ => true,
    }
}

/// Visits each part of a value, and keeps those for which `keep` says so.
pub(super) fn retain_children(
    value: &mut Value,
    of: &Type,
    mut keep: impl FnMut(Step, &mut Value, &Type) -> bool,
) {
    match (value, of.granular_list()) {
        (Value::Object(map), _) if of.is_granular_map() => {
            map.retain(|key, child| keep(Step::Key(key), child, of.child(key)));
        }
        (Value::Array(items), Some(list)) => items.retain_mut(|item| {
            list.id_of(item)
                .is_none_or(|id| keep(Step::Item(&id), item, &list.item))
        }),
        _ => {}
    }
}

/// Sets everything that `applied` has, and removes nothing.
pub(super) fn merge(value: &mut Value, applied: &Value, of: &Type) {
    if applied.is_null() && !is_leaf(value, of) {
        return;
    }
    match (&mut *value, applied, of.granular_list()) {
        (Value::Object(map), Value::Object(applied), _) if of.is_granular_map() => {
            for (key, applied) in applied {
                match map.get_mut(key) {
                    Some(child) => merge(child, applied, of.child(key)),
                    None => drop(map.insert(key.clone(), applied.clone())),
                }
            }
        }
        (Value::Array(items), Value::Array(applied), Some(list)) => {
            merge_items(items, applied, list)
        }
        _ => value.clone_from(applied),
    }
}

/// The applied items come in their own order. Every other item stays ahead of the applied item that
/// followed it, for as long as those keep their order.
fn merge_items(items: &mut Vec<Value>, applied: &[Value], list: &List) {
    let wanted: HashMap<_, _> = applied
        .iter()
        .map(|item| list.id_of(item))
        .zip(0..)
        .collect();
    let mut counterparts: Vec<Option<(usize, Value)>> = vec![None; applied.len()];
    let mut others = Vec::new();
    for (place, item) in items.drain(..).enumerate() {
        match wanted
            .get(&list.id_of(&item))
            .and_then(|i: &usize| counterparts.get_mut(*i))
        {
            Some(counterpart) => drop(counterpart.get_or_insert((place, item))),
            None => others.push((place, item)),
        }
    }
    let shared: Vec<usize> = counterparts
        .iter()
        .flatten()
        .map(|(place, _)| *place)
        .collect();
    let mut shared = shared.into_iter().peekable();
    let mut others = others.into_iter().peekable();
    let mut passed = 0;
    for (applied, counterpart) in applied.iter().zip(counterparts) {
        passed = shared
            .peek()
            .copied()
            .filter(|next| *next >= passed)
            .unwrap_or(usize::MAX);
        while let Some((_, other)) = others.next_if(|(place, _)| *place < passed) {
            items.push(other);
        }
        items.push(match counterpart {
            Some((_, mut item)) => {
                shared.next();
                merge(&mut item, applied, &list.item);
                item
            }
            None => applied.clone(),
        });
    }
    items.extend(others.map(|(_, other)| other));
}
