//! Takes the values of Secrets out of what a server says about them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::Manifest;

const MASK: &str = "++++++++";

/// A shorter value is hidden only where it is quoted, or it would eat parts of ordinary words.
const MIN_BARE_SECRET_BYTES: usize = 4;

/// Hides the values of `objects` that are Secrets. Validation errors and admission webhooks quote
/// what they refuse, either as it was sent or decoded.
pub fn hide_secrets<'a>(
    mut message: String,
    objects: impl IntoIterator<Item = &'a Value>,
) -> String {
    let secrets = (objects.into_iter()).filter(|object| object.is_kind("", "Secret"));
    let fields = secrets.flat_map(|secret| ["data", "stringData"].map(|field| secret.get(field)));
    let values = (fields.flatten().filter_map(Value::as_object)).flat_map(|map| map.values());
    let mut spellings: Vec<String> = values.flat_map(spellings).collect();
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
        });
        let check = |message: &str, expected: &str| {
            assert_eq!(hide_secrets(message.into(), [&secret]), expected);
        };
        check("got aHVudGVyMg==", "got ++++++++");
        check("hunter2 is weak", "++++++++ is weak");
        check(r#"value "two\nlines""#, r#"value "++++++++""#);
        check(r#"{\"b\":\"two\\nlines\"}"#, r#"{\"b\":\"++++++++\"}"#);
        check("dHdvCmxpbmVz or 90210", "++++++++ or ++++++++");
        check(r#"only "on" is gone"#, r#"only "++++++++" is gone"#);
    }
}
