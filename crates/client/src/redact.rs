//! Takes a manifest's content out of the server's refusal of it.

use serde_json::Value;
use tiphys_object::{Manifest, hide_secrets};

use crate::Error;

/// The server quotes a whole object that it cannot decode, and a webhook may quote anything.
pub fn redact(error: Error, manifest: &Value) -> Error {
    let Error::Api(mut status) = error else {
        return error;
    };
    status.message = without_go_maps(&status.message);
    if manifest.is_kind("", "Secret") {
        status.details.causes.clear();
        status.message = hide_secrets(without_quoted_objects(&status.message), [manifest]);
    }
    Error::Api(status)
}

/// As stock does, for every kind: from `map[` to the last bracket of the line.
fn without_go_maps(message: &str) -> String {
    let lines = message
        .split('\n')
        .map(|line| match (line.find("map["), line.rfind(']')) {
            (Some(start), Some(end)) if start < end => [&line[..start], &line[end + 1..]].concat(),
            _ => line.to_owned(),
        });
    lines.collect::<Vec<_>>().join("\n")
}

/// Newer servers quote the object as JSON instead.
fn without_quoted_objects(message: &str) -> String {
    match (message.find('{'), message.rfind('}')) {
        (Some(start), Some(end)) if start < end => {
            [&message[..start], &message[end + 1..]].concat()
        }
        _ => message.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Status;

    #[track_caller]
    fn check(kind: &str, message: &str, expected: &str) {
        let manifest = json!({"apiVersion": "v1", "kind": kind, "data": {"b": "c3dvcmRmaXNo"}, "stringData": {"a": "hunter2", "pin": 123456, "url": "db://open:sesame@hunter2"}});
        let error = Status {
            message: message.into(),
            ..Status::default()
        }
        .into();
        assert_eq!(redact(error, &manifest).to_string(), expected);
    }

    #[test]
    fn a_secret_is_not_quoted_in_any_form() {
        check(
            "Secret",
            "denied: db://open:sesame@hunter2",
            "denied: ++++++++",
        );
        check(
            "Secret",
            r#"Invalid value: "map[data:map[live:b2xk]]": bad"#,
            r#"Invalid value: "": bad"#,
        );
        check(
            "Secret",
            r#"Invalid value: "{\"data\":{\"live\":\"b2xk\"}}": bad"#,
            r#"Invalid value: "": bad"#,
        );
        check(
            "Secret",
            "denied: hunter2 and 123456 are weak",
            "denied: ++++++++ and ++++++++ are weak",
        );
        // A webhook may decode `data`, and sees `stringData` only encoded.
        check(
            "Secret",
            "denied: swordfish and aHVudGVyMg==",
            "denied: ++++++++ and ++++++++",
        );
    }

    #[test]
    fn other_kinds_keep_their_values() {
        check(
            "Service",
            r#"Invalid value: {"a":"hunter2"}: immutable"#,
            r#"Invalid value: {"a":"hunter2"}: immutable"#,
        );
    }
}
