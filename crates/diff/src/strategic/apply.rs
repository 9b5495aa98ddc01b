//! What an API server makes of a strategic merge patch.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::{DELETE_PREFIX, DIRECTIVE, ORDER_PREFIX, RETAIN_KEYS};
use crate::Fields;
use crate::schema::{Patching, Type};

pub(crate) fn apply(object: &mut Fields, mut patch: Fields, of: &Type) {
    if let Some(Value::Array(retained)) = patch.remove(RETAIN_KEYS) {
        let retained: HashSet<_> = retained.iter().filter_map(Value::as_str).collect();
        object.retain(|key, _| retained.contains(key.as_str()));
    }
    let (directives, mut patch): (Fields, Fields) =
        patch.into_iter().partition(|(key, _)| is_directive(key));
    for (directive, argument) in &directives {
        let argument = argument.as_array().map_or(&[][..], Vec::as_slice);
        if let Some(name) = directive.strip_prefix(DELETE_PREFIX) {
            if let Some(Value::Array(values)) = object.get_mut(name) {
                let deleted: HashSet<_> = argument.iter().collect();
                values.retain(|value| !deleted.contains(value));
            }
        } else if let Some(name) = directive.strip_prefix(ORDER_PREFIX)
            && let Some(Value::Array(items)) = object.get_mut(name)
        {
            let changes = match patch.remove(name) {
                Some(Value::Array(changes)) => changes,
                _ => Vec::new(),
            };
            merge_list(items, changes, argument, of.child(name));
        }
    }
    for (key, change) in patch {
        let replace = of.field(&key).is_some_and(|field| field.replace);
        let of = of.child(&key);
        let merges = of
            .list()
            .is_some_and(|list| !matches!(list.patch, Patching::Replace));
        match (object.get_mut(&key), change) {
            (_, Value::Null) => drop(object.remove(&key)),
            (Some(Value::Object(map)), Value::Object(change)) if !replace => apply(map, change, of),
            (Some(Value::Array(items)), Value::Array(changes)) if merges => {
                let order = changes.clone();
                merge_list(items, changes, &order, of);
            }
            (Some(Value::Array(items)), Value::Array(change)) => *items = change,
            (_, change) => drop(object.insert(key, plain(change))),
        }
    }
}

fn is_directive(key: &str) -> bool {
    key == RETAIN_KEYS || key.starts_with(ORDER_PREFIX) || key.starts_with(DELETE_PREFIX)
}

/// A part of a patch as a value, for where there is nothing to merge it into.
fn plain(change: Value) -> Value {
    match change {
        Value::Object(map) => {
            let kept = map
                .into_iter()
                .filter(|(key, value)| !is_directive(key) && !value.is_null());
            kept.map(|(key, value)| (key, plain(value))).collect()
        }
        Value::Array(items) => items.into_iter().map(plain).collect(),
        scalar => scalar,
    }
}

/// Where in a list each key first occurs.
type Places = HashMap<Value, usize>;

/// What tells the items of a list apart: a field of theirs, or else their whole value.
#[derive(Clone, Copy)]
struct By<'a>(Option<&'a str>);

impl By<'_> {
    fn key(self, item: &Value) -> &Value {
        self.0.map_or(item, |name| &item[name])
    }

    fn places(self, items: &[Value]) -> Places {
        let places = items.iter().enumerate().rev();
        places
            .map(|(place, item)| (self.key(item).clone(), place))
            .collect()
    }
}

fn merge_list(items: &mut Vec<Value>, changes: Vec<Value>, order: &[Value], of: &Type) {
    let by = By(match of.list().map(|list| &list.patch) {
        Some(Patching::MergeByKey(key)) => Some(key),
        _ => None,
    });
    let (deletions, changes): (Vec<_>, Vec<_>) = changes
        .into_iter()
        .partition(|change| change[DIRECTIVE] == "delete");
    let (deleted, known) = (by.places(&deletions), items.len());
    items.retain(|item| !deleted.contains_key(by.key(item)));
    let mut places = by.places(items);
    for change in changes {
        let place = *places.entry(by.key(&change).clone()).or_insert(items.len());
        match (items.get_mut(place), change) {
            (Some(Value::Object(item)), Value::Object(change)) => apply(item, change, of.item()),
            (Some(_), _) => {}
            (None, change) => items.push(plain(change)),
        }
    }
    // An addition has no former place, unless it took the room of a deletion.
    places.retain(|_, place| *place < known);
    arrange(items, &places, &by.places(order), by);
}

/// Puts the items that `order` names in that order. Each other item goes before the first of them
/// that used to follow it.
fn arrange(items: &mut Vec<Value>, former: &Places, order: &Places, by: By) {
    let placed = items.drain(..).map(|item| {
        let [wanted, former] = [order, former].map(|places| places.get(by.key(&item)));
        (wanted, former, item)
    });
    let (mut named, mut others): (Vec<_>, Vec<_>) =
        placed.partition(|(wanted, ..)| wanted.is_some());
    named.sort_by_key(|(wanted, ..)| *wanted);
    others.sort_by_key(|(_, former, _)| *former);

    let mut others = others.into_iter().peekable();
    for (_, former, item) in named {
        while let Some((.., other)) = others.next_if(|(_, place, _)| *place < former) {
            items.push(other);
        }
        items.push(item);
    }
    items.extend(others.map(|(.., other)| other));
}
