//! The default diff: what would a client-side apply make of the live object?

use serde_json::Value;
use tiphys_object::Manifest;

use crate::json_merge::{self, View};
use crate::schema::Type;
use crate::{Diff, Fields, MissingMergeKey, defaults, strategic};

/// `base` is what was last applied. Without a usable one, nothing is predicted to be removed.
pub(crate) fn diff(
    mut base: Option<Value>,
    mut target: Value,
    live: Value,
    builtin: Option<&Type>,
) -> Result<Diff, MissingMergeKey> {
    for side in base.iter_mut().chain([&mut target]) {
        side.remove_at(&["metadata", "namespace"]);
        let annotations = &side["metadata"]["annotations"];
        if annotations.is_null() || annotations.as_object().is_some_and(Fields::is_empty) {
            side.remove_at(&["metadata", "annotations"]);
        }
    }
    match builtin {
        Some(of) => diff_builtin(base.as_ref(), &target, live, of),
        None => Ok(diff_custom(base.as_ref().unwrap_or(&target), &target, live)),
    }
}

fn diff_builtin(
    base: Option<&Value>,
    target: &Value,
    mut live: Value,
    of: &Type,
) -> Result<Diff, MissingMergeKey> {
    let patch = match base.map(|base| strategic_patch(base, target, &live, of)) {
        Some(Ok(patch)) => patch,
        None | Some(Err(_)) => strategic_patch(target, target, &live, of)?,
    };
    let mut predicted = patched(&live, patch, |object, patch| {
        strategic::apply(object, patch, of)
    });
    for side in predicted.iter_mut().chain([&mut live]) {
        defaults::fill(side, of);
    }
    Ok(Diff::between(live, predicted))
}

fn strategic_patch(
    base: &Value,
    target: &Value,
    live: &Value,
    of: &Type,
) -> Result<Fields, MissingMergeKey> {
    const CLAIMS: [&str; 2] = ["spec", "volumeClaimTemplates"];
    let (Some(wanted), Some(present)) = (target.as_object(), live.as_object()) else {
        return Ok(Fields::new());
    };
    let mut patch = strategic::three_way(base.as_object(), wanted, present, of)?;
    // The server adds more to these than defaults, so what the base lacks is not looked at.
    if target.is_kind("apps", "StatefulSet")
        && let (Some(wanted), Some(present)) = (target.at(&CLAIMS), live.at(&CLAIMS))
        && json_merge::equals_trimmed(wanted, present, base.at(&CLAIMS))
        && let Some(Value::Object(spec)) = patch.get_mut(CLAIMS[0])
    {
        spec.remove(CLAIMS[1]);
    }
    Ok(patch)
}

fn diff_custom(base: &Value, target: &Value, live: Value) -> Diff {
    let patch = target.as_object().map(|target| {
        json_merge::three_way(
            base.as_object(),
            target,
            live.as_object(),
            View::TrimmedToBase,
        )
    });
    let predicted = patched(&live, patch.unwrap_or_default(), json_merge::apply);
    Diff::between(live, predicted)
}

/// `None` for an empty patch, which spares most objects a copy.
fn patched(live: &Value, patch: Fields, apply: impl FnOnce(&mut Fields, Fields)) -> Option<Value> {
    let mut object = live.as_object().filter(|_| !patch.is_empty())?.clone();
    apply(&mut object, patch);
    Some(object.into())
}
