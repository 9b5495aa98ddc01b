//! Gives a built-in object the defaults that an API server would.

mod table;

use serde_json::{Map, Value};
use tiphys_object::{Manifest, Quantity, Str};

use table::{Action, Condition, Source};
pub(crate) use table::{Rule, rules_of};

use crate::pointer::Pointer;
use crate::schema::{Patching, Record, Type};
use crate::typed::{self, Form, Unknown};

/// An object that does not decode is left as it is.
pub(crate) fn fill(object: &mut Value, of: &Type) {
    if of.holds_defaults() && typed::fits(object, of, Unknown::Allow) {
        fill_value(object, of);
    }
}

/// Returns whether anything changed.
fn fill_value(value: &mut Value, of: &Type) -> bool {
    match (of, &mut *value) {
        (Type::List(list), Value::Array(items)) => {
            let changed = any_of_all(items.iter_mut().map(|item| fill_value(item, &list.item)));
            // Stock carries defaults over in a patch, which holds such a list whole, as Go wrote it.
            if changed && matches!(list.patch, Patching::Replace) {
                typed::normalize(value, of, Form::Full);
            }
            changed
        }
        (Type::Record(record), Value::Object(map)) if record.others.is_some() => {
            any_of_all(map.values_mut().map(round_to_thousandths))
        }
        (Type::Record(record), Value::Object(_)) => {
            let own = any_of_all(record.defaults.iter().map(|rule| run(rule, value, of)));
            value
                .as_object_mut()
                .is_some_and(|map| fill_fields(map, record))
                || own
        }
        _ => false,
    }
}

fn fill_fields(map: &mut Map<String, Value>, record: &Record) -> bool {
    let mut changed = false;
    for field in record
        .fields
        .iter()
        .filter(|field| field.of.holds_defaults())
    {
        match map
            .get_mut(field.name.as_str())
            .filter(|value| !value.is_null())
        {
            Some(value) => changed |= fill_value(value, &field.of),
            None if field.pointer => {}
            // A struct that is no pointer exists whether or not it was written.
            None => {
                let mut value = Map::new().into();
                if fill_value(&mut value, &field.of) {
                    map.insert(field.name.to_string(), value);
                    changed = true;
                }
            }
        }
    }
    changed
}

/// Like `any`, but takes every step.
fn any_of_all(steps: impl Iterator<Item = bool>) -> bool {
    steps.filter(|changed| *changed).count() > 0
}

fn round_to_thousandths(amount: &mut Value) -> bool {
    let finer = Quantity::from_json(amount)
        .ok()
        .filter(Quantity::is_finer_than_milli);
    let rounded =
        finer.and_then(|finer| format!("{}m", finer.milli_value()).parse::<Quantity>().ok());
    rounded
        .map(|rounded| *amount = rounded.to_string().into())
        .is_some()
}

fn run(rule: &Rule, value: &mut Value, of: &Type) -> bool {
    let holds = |condition: &Condition| match condition {
        Condition::Set(path) => read(value, of, path.steps()).is_some(),
        Condition::Unset(path) => read(value, of, path.steps()).is_none(),
        Condition::Equal(path, expected) => read(value, of, path.steps()) == Some(expected),
        Condition::Unequal(path, expected) => read(value, of, path.steps()) != Some(expected),
        Condition::Bare => value.as_object().into_iter().flatten().all(|(key, value)| {
            value.is_null() || of.field(key).is_none_or(|field| !field.pointer)
        }),
    };
    rule.conditions.iter().all(holds) && run_at(rule, rule.path.steps(), value, of)
}

fn run_at(rule: &Rule, path: &[Str], scope: &mut Value, of: &Type) -> bool {
    if let Some(star) = path.iter().position(|step| step == "*") {
        let (to_list, inside) = (&path[..star], &path[star + 1..]);
        let item = to_list.iter().fold(of, |of, key| of.child(key)).item();
        let list = to_list
            .iter()
            .try_fold(scope, |value, key| value.get_mut(key.as_str()));
        let items = list.and_then(Value::as_array_mut).into_iter().flatten();
        return any_of_all(items.map(|scope| run_at(rule, inside, scope, item)));
    }
    let current = read(scope, of, path);
    if current.is_some() && matches!(rule.action, Action::Fill) {
        return false;
    }
    let copied = |from: &Pointer| read(scope, of, from.steps()).cloned();
    let Some(mut wanted) = (match &rule.source {
        Source::Constant(value) => Some(value.clone()),
        Source::Copy(from) => copied(from),
        Source::PullPolicy => Some(pull_policy(scope["image"].as_str().unwrap_or_default()).into()),
    }) else {
        return false;
    };
    if let (Action::AddKeys, Value::Object(keys), Some(Value::Object(own))) =
        (rule.action, &mut wanted, current)
    {
        keys.extend(own.clone());
    }
    if current.unwrap_or(&Value::Null) == &wanted {
        return false;
    }
    write(scope, path, wanted);
    true
}

/// The value at a path, unless Go would take it for not set.
fn read<'a>(value: &'a Value, of: &Type, path: &[Str]) -> Option<&'a Value> {
    let (last, parents) = path.split_last()?;
    let descend = |(value, of): (&'a Value, _), key: &Str| {
        Some((value.get(key.as_str())?, Type::child(of, key)))
    };
    let (parent, of) = parents.iter().try_fold((value, of), descend)?;
    let value = parent.get(last.as_str()).filter(|value| !value.is_null())?;
    let is_set = !typed::is_empty(value) || of.field(last).is_some_and(|field| field.pointer);
    is_set.then_some(value)
}

fn write(scope: &mut Value, path: &[Str], value: Value) {
    let path: Vec<&str> = path.iter().map(Str::as_str).collect();
    match value {
        Value::Null => drop(scope.remove_at(&path)),
        value => scope.set_at(&path, value),
    }
}

/// `Always` for the tag `latest`, which an image with neither tag nor digest implies.
fn pull_policy(image: &str) -> &'static str {
    let (named, digest) = image.split_once('@').unzip();
    let name = named
        .unwrap_or(image)
        .rsplit('/')
        .next()
        .unwrap_or_default();
    let (name, tag) = name
        .split_once(':')
        .map_or((name, None), |(name, tag)| (name, Some(tag)));
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c);
    let is_valid = !name.is_empty() && name.chars().all(is_allowed);
    match tag {
        Some("latest") if is_valid => "Always",
        None if is_valid && digest.is_none() => "Always",
        _ => "IfNotPresent",
    }
}
