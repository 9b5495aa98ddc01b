//! Takes the values of Secrets out of what a server says about them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::Manifest;

const MASK: &str = "++++++++";

/// A shorter value is hidden only where it is quoted, or it would eat parts of ordinary words.
const MIN_BARE_SECRET_BYTES: usize = 4;

const PUBLIC_FIELDS: [&str; 5] = ["apiVersion", "immutable", "kind", "metadata", "type"];
const METADATA_FIELDS: [&str; 15] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Hides the values of `objects` that are Secrets. Validation errors and admission webhooks quote
/// what they refuse, either as it was sent or decoded.
pub fn hide_secrets<'a>(
    mut message: String,
    objects: impl IntoIterator<Item = &'a Value>,
) -> String {
    let secrets = (objects.into_iter()).filter(|object| object.is_kind("", "Secret"));
    let mut spellings = Vec::new();
    for secret in secrets {
        for path in secret_fields(secret) {
            let path: Vec<_> = path.iter().map(String::as_str).collect();
            add_spellings(secret.at(&path).unwrap_or(&Value::Null), &mut spellings);
        }
    }
    // The longest first, in case one value contains another.
    spellings.sort_by_key(|spelling| std::cmp::Reverse(spelling.len()));
    for spelling in spellings.iter().filter(|spelling| !spelling.is_empty()) {
        message = if spelling.len() < MIN_BARE_SECRET_BYTES {
            message.replace(&format!("\"{spelling}\""), &format!("\"{MASK}\""))
        } else {
            message.replace(spelling, MASK)
        };
    }
    message
}

/// The paths of all that may hold a Secret's values: `data`, `stringData`, and whatever Kubernetes
/// does not know, which is one of those misspelt or wrongly indented.
pub fn secret_fields(secret: &Value) -> Vec<Vec<String>> {
    let unknown = |parent: &[&str], known: &[&str]| {
        let members = secret
            .at(parent)
            .and_then(Value::as_object)
            .into_iter()
            .flatten();
        let names = members
            .map(|(name, _)| name.as_str())
            .filter(|name| !known.contains(name));
        let path = |name| {
            parent
                .iter()
                .copied()
                .chain([name])
                .map(str::to_owned)
                .collect()
        };
        names.map(path).collect::<Vec<_>>()
    };
    [
        unknown(&[], &PUBLIC_FIELDS),
        unknown(&["metadata"], &METADATA_FIELDS),
    ]
    .concat()
}

fn add_spellings(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::Object(members) => members.values().for_each(|it| add_spellings(it, found)),
        Value::Array(items) => items.iter().for_each(|it| add_spellings(it, found)),
        leaf => found.extend(spellings(leaf)),
    }
}

fn spellings(value: &Value) -> Vec<String> {
    let text = match value {
        Value::Null => return Vec::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let decoded = (STANDARD.decode(&text).ok()).and_then(|bytes| String::from_utf8(bytes).ok());
    let mut spellings = vec![STANDARD.encode(&text)];
    for plain in decoded.into_iter().chain([text]) {
        // Once for a quoted value, and twice for one inside last-applied-configuration.
        let escaped = escape(&plain);
        spellings.extend([escape(&escaped), escaped, plain.trim().to_owned()]);
    }
    spellings
}

fn escape(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    let inner = quoted.strip_prefix('"').and_then(|s| s.strip_suffix('"'));
    inner.unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn secret_values_are_hidden_in_every_spelling() {
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "data": {"a": "aHVudGVyMg==", "pin": 90210},
            "stringData": {"b": "two\nlines", "c": "on"},
            "stringdata": {"d": "misspelt"},
        });
        let check = |message: &str, expected: &str| {
            assert_eq!(hide_secrets(message.into(), [&secret]), expected);
        };
        check("misspelt!", "++++++++!");
        check("got aHVudGVyMg==", "got ++++++++");
        check("hunter2 is weak", "++++++++ is weak");
        check(r#"value "two\nlines""#, r#"value "++++++++""#);
        check(r#"{\"b\":\"two\\nlines\"}"#, r#"{\"b\":\"++++++++\"}"#);
        check("dHdvCmxpbmVz or 90210", "++++++++ or ++++++++");
        check(r#"only "on" is gone"#, r#"only "++++++++" is gone"#);
    }
}
