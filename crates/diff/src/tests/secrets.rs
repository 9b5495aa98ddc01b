use serde_json::json;

use super::*;

/// `hunter2` in base64.
const ENCODED: &str = "aHVudGVyMg==";

fn secret(fields: &str) -> Value {
    object("v1/Secret", fields)
}

#[test]
fn string_data_wins_over_data() {
    let live = secret(&format!("data: {{a: {ENCODED}, b: ''}}"));
    for (target, expected) in [
        ("stringData: {a: hunter2}, data: {a: eA==, b: null}", ""),
        ("stringData: {a: x}", ".data.a=eA=="),
    ] {
        assert_eq!(
            changes(&legacy_diff(&plain_differ(), secret(target), live.clone())),
            expected
        );
    }
}

#[test]
fn equal_values_get_equal_masks() {
    let live = with_last_applied(
        secret("data: {same: eA==, changed: eQ==}"),
        &secret("stringData: {same: x, changed: z}"),
    );
    let masked = plain_differ()
        .masked(
            Some(secret("stringData: {same: x, changed: x}")),
            Some(live),
        )
        .unwrap();
    let live = masked.live.unwrap();
    assert_eq!(
        masked.target.unwrap()["data"],
        json!({"same": "++++++++", "changed": "++++++++"})
    );
    assert_eq!(
        live["data"],
        json!({"same": "++++++++", "changed": "++++++++++++"})
    );
    assert_eq!(
        last_applied::read(&live).unwrap()["data"],
        json!({"same": "++++++++", "changed": "++++++++++++++++"})
    );
    assert_eq!(changes(&masked.diff), ".data.changed=++++++++");
}

#[test]
fn no_copy_of_a_value_survives_masking() {
    let plain = secret("stringData: {a: hunter2}");
    let differ = differ("{resource.sensitive.mask.annotations: token}", "[]");
    for leaky in [
        plain.clone(),
        secret("data: {a: hunter2, b: {nested: hunter2}}, stringData: {c: [hunter2]}"),
        secret("data: hunter2"),
        secret("stringData: [hunter2]"),
        secret("metadata: {annotations: {token: hunter2}}"),
        with_last_applied(secret(""), &plain),
        with_last_applied(secret(""), &with_last_applied(secret(""), &plain)),
        with_last_applied(secret(""), &json!({"stringData": {"a": "hunter2"}})),
        with_last_applied(
            secret(""),
            &secret("metadata: {annotations: {token: hunter2}}"),
        ),
    ] {
        for (target, live) in [
            (Some(&leaky), None),
            (None, Some(&leaky)),
            (Some(&leaky), Some(&leaky)),
        ] {
            let Masked { target, live, diff } =
                differ.masked(target.cloned(), live.cloned()).unwrap();
            let shown =
                json!([target, live, diff.normalized_live(), diff.predicted_live()]).to_string();
            assert!(
                !shown.contains("hunter2") && !shown.contains(ENCODED),
                "{shown}"
            );
        }
    }
}

#[test]
fn errors_do_not_quote_values() {
    let differ = plain_differ();
    let outcome = differ.diff(
        Some(secret("data: {pin: 4711}")),
        Some(secret("")),
        Mode::Structured,
        None,
    );
    assert!(
        outcome
            .err()
            .unwrap()
            .to_string()
            .ends_with(": .data.pin: expected string, got number")
    );
}
