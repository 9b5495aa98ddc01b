//! `RespectIgnoreDifferences`: puts the live values of ignored fields into a target.

use serde_json::Value;

use crate::json_merge::{self, View};
use crate::schema::Type;
use crate::{MissingMergeKey, strategic};

/// `compared` is `live` without its ignored fields, and `target` has lost them too. The patch from
/// `compared` back to `live` therefore holds just those fields.
///
/// As in stock, a list that does not merge comes back whole if anything in it is ignored, and so
/// overrules the target's.
pub(crate) fn restore(
    target: &mut Value,
    live: &Value,
    compared: &Value,
    builtin: Option<&Type>,
) -> Result<(), MissingMergeKey> {
    let (Value::Object(target), Value::Object(live), Value::Object(compared)) =
        (target, live, compared)
    else {
        return Ok(());
    };
    match builtin {
        Some(of) => strategic::apply(target, strategic::three_way(None, live, compared, of)?, of),
        None => {
            let patch = json_merge::three_way(Some(compared), live, Some(compared), View::Whole);
            json_merge::apply(target, patch);
        }
    }
    Ok(())
}
