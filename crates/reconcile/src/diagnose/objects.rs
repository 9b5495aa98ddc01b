//! What only the owner can say of an Application's objects, since only it has compared them.

use serde_json::Value;
use tiphys_object::Manifest;

use super::{Cause, shorten};
use crate::app::{first, ill_health, label};
use crate::compare::Verdict;
use crate::refresh::Memory;

/// So many objects are unpacked for one Application.
const EXAMINED: usize = 20;
const FIELDS_NAMED: usize = 3;
const LONGEST_NOTE: usize = 300;

/// Sentences for the [`Report`](super::Report). They name fields, and never give a value.
pub fn notes(cause: Cause, memory: &Memory) -> Vec<String> {
    let verdicts = memory.verdicts().iter().map(|it| &**it);
    let notes = match cause {
        Cause::SelfHealLoop | Cause::Drifted => first(
            verdicts
                .filter(|it| it.modified && it.is_live)
                .take(EXAMINED)
                .filter_map(drift),
        ),
        Cause::Deleting | Cause::StuckDeletion => first(
            verdicts
                .filter(|it| it.is_live)
                .take(EXAMINED)
                .filter_map(held),
        ),
        Cause::Degraded | Cause::StuckRollout | Cause::RollingOut | Cause::Suspended => {
            first(verdicts.filter_map(|it| ill_health(&it.key, it.health.health.as_ref()?)))
        }
        _ => Vec::new(),
    };
    notes.iter().map(|it| shorten(it, LONGEST_NOTE)).collect()
}

/// Members of the verdict's entry among the managed resources.
fn states<const N: usize>(verdict: &Verdict, names: [&str; N]) -> Option<[Value; N]> {
    let record: Value = serde_json::from_slice(&verdict.record.to_vec()).ok()?;
    Some(names.map(|name| record.str_at(&[name]).parse().unwrap_or_default()))
}

fn held(verdict: &Verdict) -> Option<String> {
    let [live] = states(verdict, ["liveState"])?;
    let finalizers = live.list_at(&["metadata", "finalizers"]).iter();
    let finalizers = Vec::from_iter(finalizers.filter_map(Value::as_str)).join(", ");
    (live.is_terminating() && !finalizers.is_empty()).then(|| {
        format!(
            "{} is held by the finalizers {finalizers}",
            label(&verdict.key)
        )
    })
}

fn drift(verdict: &Verdict) -> Option<String> {
    let names = ["liveState", "normalizedLiveState", "predictedLiveState"];
    let [live, is, wanted] = states(verdict, names)?;
    Some(format!(
        "{}: {}",
        label(&verdict.key),
        changes(&live, &is, &wanted)?
    ))
}

pub(super) fn changes(live: &Value, is: &Value, wanted: &Value) -> Option<String> {
    let mut paths = Vec::new();
    differing(is, wanted, &mut Vec::new(), &mut paths);
    let told = paths.iter().map(|path| {
        let field: String = path.iter().map(Step::text).collect();
        let field = field.trim_start_matches('.');
        match manager(live, path) {
            Some(manager) => format!("{field} was last set by {manager}"),
            None => format!("{field} differs"),
        }
    });
    (!paths.is_empty()).then(|| Vec::from_iter(told).join("; "))
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Member(&'a str),
    Item(usize, &'a Value),
}

impl Step<'_> {
    fn text(&self) -> String {
        match self {
            Self::Member(name) => format!(".{name}"),
            Self::Item(index, _) => format!("[{index}]"),
        }
    }

    /// Its entry in a set of managed fields, where the items of a list go by their key fields.
    fn within<'f>(&self, fields: &'f Value) -> Option<&'f Value> {
        match self {
            Self::Member(name) => fields.get(format!("f:{name}")),
            Self::Item(_, item) => fields.as_object()?.iter().find_map(|(key, entry)| {
                let key: Value = key.strip_prefix("k:")?.parse().ok()?;
                (key.as_object()?
                    .iter()
                    .all(|(name, value)| item[name] == *value))
                .then_some(entry)
            }),
        }
    }
}

fn differing<'a>(
    is: &'a Value,
    wanted: &'a Value,
    at: &mut Vec<Step<'a>>,
    into: &mut Vec<Vec<Step<'a>>>,
) {
    if is == wanted || into.len() == FIELDS_NAMED {
        return;
    }
    let below: Vec<_> = match (is, wanted) {
        (Value::Object(ours), Value::Object(theirs)) => {
            let names = ours
                .keys()
                .chain(theirs.keys().filter(|it| !ours.contains_key(*it)));
            names
                .map(|name| (Step::Member(name), &is[name], &wanted[name]))
                .collect()
        }
        (Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() => {
            let items = ours.iter().zip(theirs).enumerate();
            items
                .map(|(index, (is, wanted))| (Step::Item(index, is), is, wanted))
                .collect()
        }
        _ => return into.push(at.clone()),
    };
    for (step, is, wanted) in below {
        at.push(step);
        differing(is, wanted, at, into);
        at.pop();
    }
}

/// The latest writer among those that own the field, or a whole that holds it.
fn manager<'a>(live: &'a Value, path: &[Step<'_>]) -> Option<&'a str> {
    let owns = |entry: &&Value| {
        let is_whole = |fields: &Value| fields.as_object().is_some_and(|it| it.is_empty());
        let descend = |fields: &'_ Value| {
            path.iter()
                .try_fold(fields, |fields, step| {
                    step.within(fields).or(is_whole(fields).then_some(fields))
                })
                .is_some()
        };
        !is_whole(&entry["fieldsV1"]) && descend(&entry["fieldsV1"])
    };
    let owners = live
        .list_at(&["metadata", "managedFields"])
        .iter()
        .filter(owns);
    owners.max_by_key(|it| it.str_at(&["time"]))?["manager"].as_str()
}
