use serde_json::json;

use super::*;
use crate::apply::*;

/// The patch without the new last-applied annotation.
fn check(kind: &str, [base, target, live]: [&str; 3], patch_kind: PatchKind, expected: &str) {
    let mut live = object(kind, live);
    live["metadata"]["annotations"] =
        object_to_create(object(kind, base))["metadata"]["annotations"].take();
    let mut patch = patch(&object(kind, target), &live).unwrap().unwrap();
    patch.body.remove_at(&["metadata"]);
    assert_eq!((patch.kind, patch.body), (patch_kind, yaml(expected)));
}

#[test]
fn a_new_object_records_itself_as_go_would_and_loses_its_nulls() {
    let target = object(
        "example.com/v1/Widget",
        "spec: {gone: null, text: '<a&b>', numbers: [0.000001, 1.0e-7, 1.0e+21, 2.5]}",
    );
    let created = object_to_create(target);
    assert_eq!(created["spec"].get("gone"), None);
    assert_eq!(
        created.str_at(&last_applied::PATH),
        concat!(
            r#"{"apiVersion":"example.com/v1","kind":"Widget","metadata":{"annotations":{},"name":"x"},"#,
            r#""spec":{"gone":null,"numbers":[0.000001,1e-7,1e+21,2.5],"text":"\u003ca\u0026b\u003e"}}"#,
            "\n"
        )
    );
}

#[test]
fn an_object_as_it_was_applied_needs_no_patch() {
    for kind in ["v1/Pod", "example.com/v1/Widget"] {
        let target = object(kind, "spec: {containers: [{name: a}]}");
        let mut live = object_to_create(target.clone());
        live["spec"]["nodeName"] = "node".into();
        assert!(patch(&target, &live).unwrap().is_none());
    }
}

#[test]
fn built_in_kinds_get_a_strategic_patch() {
    check(
        "v1/Pod",
        [
            "spec: {hostname: h, containers: [{name: a, image: one}, {name: b}]}",
            "spec: {containers: [{name: a, image: two}], volumes: [{name: v, secret: {}}]}",
            "spec: {hostname: h, containers: [{name: a, image: one, tty: true}, {name: b}], volumes: [{name: v, emptyDir: {}}]}",
        ],
        PatchKind::Strategic,
        "spec: {hostname: null,
           $setElementOrder/containers: [{name: a}], containers: [{name: a, image: two}, {name: b, $patch: delete}],
           $setElementOrder/volumes: [{name: v}], volumes: [{name: v, secret: {}, $retainKeys: [name, secret]}]}",
    );
}

#[test]
fn other_kinds_get_whole_lists() {
    let sides = [
        "spec: {gone: 1, list: [{a: 1}]}",
        "spec: {list: [{a: 1}]}",
        "spec: {gone: 1, list: [{a: 1, b: 1}], added: 1}",
    ];
    let expected = "spec: {gone: null, list: [{a: 1}]}";
    check("example.com/v1/Widget", sides, PatchKind::Merge, expected);
    check(
        "apiextensions.k8s.io/v1/CustomResourceDefinition",
        sides,
        PatchKind::Strategic,
        expected,
    );
}

#[test]
fn an_unreadable_record_stops_the_apply() {
    let target = object("v1/ConfigMap", "");
    let live = with_last_applied(target.clone(), &json!([]));
    assert_eq!(patch(&target, &live).err(), Some(ApplyError::LastApplied));
}

#[test]
fn migration_hands_client_side_fields_to_our_apply() {
    let entry = |manager: &str, operation: &str, fields: &str| json!({"manager": manager, "operation": operation, "apiVersion": "v1", "fieldsV1": yaml::<Value>(fields)});
    let recorded = "{'f:metadata': {'f:annotations': {'f:kubectl.kubernetes.io/last-applied-configuration': {}}}}";
    let (old, other) = (
        entry("old", "Update", "{'f:data': {'f:a': {}}}"),
        entry("other", "Update", recorded),
    );
    for (before, after) in [
        (
            json!([old, other]),
            json!([
                entry(FIELD_MANAGER, "Apply", "{'f:data': {'f:a': {}}}"),
                other
            ]),
        ),
        (
            json!([
                old,
                entry(FIELD_MANAGER, "Apply", "{'f:data': {}, 'f:b': {}}"),
                other
            ]),
            json!([
                entry(
                    FIELD_MANAGER,
                    "Apply",
                    "{'f:data': {'.': {}, 'f:a': {}}, 'f:b': {}}"
                ),
                other
            ]),
        ),
    ] {
        let live = json!({"metadata": {"resourceVersion": "7", "managedFields": before}});
        let expected = json!([
            {"op": "replace", "path": "/metadata/managedFields", "value": after},
            {"op": "replace", "path": "/metadata/resourceVersion", "value": "7"},
        ]);
        assert_eq!(migration_patch(&live, &["old"]), Some(expected));
        assert_eq!(migration_patch(&live, &["absent"]), None);
        assert!(own_client_side_managers(&live).is_empty());
    }
}
