//! Server-side apply's way of merging, in which `managedFields` records who set what.

mod merge;
mod owned;
mod validate;

use serde_json::Value;
use tiphys_object::Manifest;

use merge::{Children, is_leaf, merge, retain_children};
use owned::Owned;
pub use validate::Violation;
pub(crate) use validate::validate;

use crate::schema::{List, Type};
use crate::{FIELD_MANAGER, managers};

/// The live object after a forced apply of the target.
pub(crate) fn predict_apply(live: &Value, target: &Value, of: &Type) -> Value {
    let mut predicted = live.clone();
    merge(&mut predicted, target, of);
    let taken_over = managers::taken_over(live, target);
    let entries = (taken_over.as_deref()).unwrap_or(live.list_at(&["metadata", "managedFields"]));
    prune_by(entries, &mut predicted, target, of);
    predicted
}

/// Removes from a dry run's result what the real apply removes besides, after its takeover.
pub(crate) fn predict_takeover(predicted: &mut Value, live: &Value, target: &Value, of: &Type) {
    if let Some(entries) = managers::taken_over(live, target) {
        prune_by(&entries, predicted, target, of);
    }
}

/// Removes the data keys and named list items that a replace once sent and the target now lacks. A
/// replace leaves no other record. It owns the server's defaults too, which are never of those sorts.
pub(crate) fn predict_replace(predicted: &mut Value, target: &Value, of: &Type) {
    let replaced = Owned::by(predicted, |entry| {
        is_entry_of(entry, managers::UNNAMED_MANAGER, "Update")
            && entry["apiVersion"] == target["apiVersion"]
    });
    let holds_data = target.is_kind("", "ConfigMap") || target.is_kind("", "Secret");
    retain_children(predicted, of, |step, child, of| {
        let Some((key, owned)) = step.key().zip(replaced.child(step)) else {
            return true;
        };
        match key {
            "data" | "binaryData" if holds_data => {
                drop_replaced(child, target.get(key), owned, of, true)
            }
            "spec" => drop_replaced(child, target.get(key), owned, of, false),
            _ => true,
        }
    });
}

/// Returns whether anything is left of the value.
fn drop_replaced(
    value: &mut Value,
    target: Option<&Value>,
    owned: &Owned,
    of: &Type,
    is_data: bool,
) -> bool {
    let wanted = Children::of(target, of);
    let has_names = of.list().is_some_and(|list| list.is_key("name"));
    retain_children(value, of, |step, child, of| {
        match (owned.child(step), wanted.get(step)) {
            (None, _) => true,
            (Some(_), None) if is_data || has_names => false,
            (Some(owned), target) => drop_replaced(child, target, owned, of, false),
        }
    });
    target.is_some() || !(is_data || has_names) || !crate::typed::is_empty(value)
}

/// Whether a replace is all that we have ever done to the object.
pub(crate) fn is_only_replaced(live: &Value) -> bool {
    let entries = live.list_at(&["metadata", "managedFields"]);
    entries
        .iter()
        .any(|entry| is_entry_of(entry, managers::UNNAMED_MANAGER, "Update"))
        && !entries
            .iter()
            .any(|entry| entry["manager"] == FIELD_MANAGER)
}

fn prune_by(entries: &[Value], predicted: &mut Value, target: &Value, of: &Type) {
    let is_ours = |entry: &Value| is_entry_of(entry, FIELD_MANAGER, "Apply");
    // Paths recorded under another version may mean other fields.
    let ours = Owned::among(entries, |entry| {
        is_ours(entry) && entry["apiVersion"] == target["apiVersion"]
    });
    let theirs = Owned::among(entries, |entry| !is_ours(entry));
    prune(predicted, Some(target), &ours, Some(&theirs), of);
}

/// Whether an entry of `managedFields` is that manager's for the object itself, not a subresource.
pub(crate) fn is_entry_of(entry: &Value, manager: &str, operation: &str) -> bool {
    entry["manager"] == manager
        && entry["operation"] == operation
        && entry.str_at(&["subresource"]).is_empty()
}

/// Removes what we applied last time, no longer want, and share with nobody.
fn prune(
    value: &mut Value,
    target: Option<&Value>,
    ours: &Owned,
    theirs: Option<&Owned>,
    of: &Type,
) {
    let wanted = Children::of(target, of);
    retain_children(value, of, |step, child, child_type| {
        let Some(ours) = ours.child(step) else {
            return true;
        };
        let theirs = theirs.and_then(|theirs| theirs.child(step));
        let target = wanted.get(step);
        // Owning anything inside a struct's field counts as owning the field.
        let is_declared = step.key().is_some_and(|key| of.field(key).is_some());
        let owns = |owned: &Owned| owned.is_member() || is_declared;
        if target.is_none() && owns(ours) && !theirs.is_some_and(owns) {
            return false;
        }
        prune(child, target, ours, theirs, child_type);
        // A list goes with its last item, even if others owned something inside that item.
        let is_emptied =
            child.as_array().is_some_and(Vec::is_empty) && child_type.granular_list().is_some();
        target.is_some() || !(is_declared && is_emptied)
    });
}

/// Removes from both sides the fields that one of `managers` owns and on which they disagree.
pub(crate) fn drop_contested(live: &mut Value, target: &mut Value, managers: &[&str], of: &Type) {
    let owned = Owned::by(live, |entry| managers.contains(&entry.str_at(&["manager"])));
    let original = live.clone();
    drop_disagreements(live, target, &owned, of);
    drop_disagreements(target, &original, &owned, of);
}

fn drop_disagreements(value: &mut Value, other: &Value, owned: &Owned, of: &Type) {
    let others = Children::of(Some(other), of);
    retain_children(value, of, |step, child, of| {
        let Some((owned, other)) = owned.child(step).zip(others.get(step)) else {
            return true;
        };
        if is_leaf(child, of) && is_leaf(other, of) {
            return !owned.is_member() || child == other;
        }
        drop_disagreements(child, other, owned, of);
        true
    });
}

/// The live object with only those changes of a dry run that are ours, and so without what
/// mutating webhooks added. `None` if the reply does not say which fields are ours.
pub(crate) fn without_mutations(live: &Value, reply: &Value, of: &Type) -> Option<Value> {
    let ours = Owned::by(reply, |entry| entry["manager"] == FIELD_MANAGER);
    if ours.is_empty() {
        return None;
    }
    let mut applied = reply.clone();
    keep_owned(&mut applied, &ours, of, None);
    let mut predicted = live.clone();
    merge(&mut predicted, &applied, of);
    keep_common(&mut predicted, reply, of);
    Some(predicted)
}

/// `item_of` is the list that `value` is an item of: its keys stay even if they were defaulted.
fn keep_owned(value: &mut Value, owned: &Owned, of: &Type, item_of: Option<&List>) {
    retain_children(value, of, |step, child, child_type| {
        let Some(owned) = owned.child(step) else {
            return step
                .key()
                .zip(item_of)
                .is_some_and(|(key, list)| list.is_key(key));
        };
        keep_owned(child, owned, child_type, of.list());
        true
    });
}

fn keep_common(value: &mut Value, other: &Value, of: &Type) {
    let others = Children::of(Some(other), of);
    retain_children(value, of, |step, child, of| {
        others
            .get(step)
            .map(|other| keep_common(child, other, of))
            .is_some()
    });
}
