//! Where stock shows a false green, applies what Git does not say, or leaks.

use serde_json::json;

use super::*;

#[test]
fn a_key_that_leaves_string_data_is_removed_by_a_client_side_apply() {
    let base = object("v1/Secret", "stringData: {kept: a, moved: b, gone: c}");
    let live = object(
        "v1/Secret",
        "data: {kept: YQ==, moved: Yg==, gone: Yw==, theirs: ZA==}",
    );
    let target = object("v1/Secret", "stringData: {kept: a}, data: {moved: Yg==}");
    let patch = crate::apply::patch(&target, &with_last_applied(live, &base));
    assert_eq!(patch.unwrap().unwrap().body["data"], json!({"gone": null}));
}

fn entry(manager: &str, operation: &str, fields: &str) -> String {
    format!("{{manager: {manager}, operation: {operation}, apiVersion: v1, fieldsV1: {fields}}}")
}

/// The changes that the structured diff predicts. A dry run that changes nothing must give the same.
fn server_side_changes(target: Value, live: Value) -> String {
    let differ = plain_differ();
    let diff = |mode| differ.diff(Some(target.clone()), Some(live.clone()), mode, None);
    let structured = changes(&done(diff(Mode::Structured)));
    let Ok(Diffing::DryRun(dry_run)) = diff(Mode::ServerSide {
        include_mutations: false,
    }) else {
        panic!("no dry run was asked for");
    };
    assert_eq!(changes(&dry_run.finish(live.clone()).unwrap()), structured);
    structured
}

#[test]
fn a_key_that_leaves_string_data_is_drift_under_server_side_apply() {
    let ours = entry(
        FIELD_MANAGER,
        "Apply",
        "{'f:stringData': {'f:kept': {}, 'f:gone': {}}}",
    );
    let fields = format!(
        "metadata: {{managedFields: [{ours}]}}, data: {{kept: YQ==, gone: Yw==, theirs: ZA==}}"
    );
    let target = object("v1/Secret", "stringData: {kept: a}");
    assert_eq!(
        server_side_changes(target, object("v1/Secret", &fields)),
        ".data.gone=-"
    );
}

#[test]
fn a_field_that_leaves_git_goes_unless_another_controller_shares_it() {
    let both = "'f:data': {'f:kept': {}, 'f:gone': {}, 'f:theirs': {}}";
    let recorded = "'f:metadata': {'f:annotations': {'f:kubectl.kubernetes.io/last-applied-configuration': {}}}";
    let ours = entry(
        FIELD_MANAGER,
        "Apply",
        "{'f:data': {'f:kept': {}, 'f:gone': {}}}",
    );
    for (manager, fields, expected) in [
        (
            "argocd-application-controller",
            format!("{{{both}}}"),
            ".data.gone=-",
        ),
        (
            "kubectl-client-side-apply",
            format!("{{{both}, {recorded}}}"),
            ".data.gone=-",
        ),
        ("an-operator", format!("{{{both}}}"), ""),
    ] {
        let theirs = entry(manager, "Update", &fields);
        let live = format!(
            "metadata: {{managedFields: [{ours}, {theirs}]}}, data: {{kept: a, gone: b, theirs: c}}"
        );
        let (target, live) = (
            object("v1/ConfigMap", "data: {kept: a}"),
            object("v1/ConfigMap", &live),
        );
        assert_eq!(server_side_changes(target, live), expected, "{manager}");
    }
}

#[test]
fn respecting_ignored_fields_restores_those_and_no_others() {
    let differ = differ(
        "{}",
        "[{group: '*', kind: '*', jqPathExpressions: ['.spec.containers[]?.image', '.spec.routes[]?.weight', \
            '.spec.parts[]? | select(.name == \"auto\")', .spec.selector.matchLabels.theirs]}]",
    );
    let check = |kind, target: &str, live: &str, expected: &str| {
        let respectful = differ.respect_ignored(object(kind, target), &object(kind, live), None);
        assert_eq!(respectful, Ok(object(kind, expected)));
    };
    let widget = "example.com/v1/Widget";
    for kind in [widget, "v1/Pod"] {
        check(
            kind,
            "spec: {containers: [{name: new, image: git}, {name: a, image: git, args: [new]}]}",
            "spec: {containers: [{name: a, image: live, args: [old]}, {name: gone, image: live}]}, status: {a: 1}",
            "spec: {containers: [{name: new, image: git}, {name: a, image: live, args: [new]}]}",
        );
    }
    check(
        widget,
        "spec: {routes: [{to: c, weight: 0}, {to: b, weight: 0}]}",
        "spec: {routes: [{to: b, weight: 10, added: 1}, {to: a, weight: 90}]}",
        "spec: {routes: [{to: c, weight: 90}, {to: b, weight: 10}]}",
    );
    check(
        widget,
        "spec: {parts: [{name: a, size: 2}]}",
        "spec: {parts: [{name: auto}, {name: a, size: 1}]}",
        "spec: {parts: [{name: auto}, {name: a, size: 2}]}",
    );
    check(
        "policy/v1/PodDisruptionBudget",
        "spec: {selector: {matchLabels: {ours: new}}}",
        "spec: {selector: {matchLabels: {ours: old, gone: x, theirs: live}}}",
        "spec: {selector: {matchLabels: {ours: new, theirs: live}}}",
    );
}

#[test]
fn a_status_that_stock_recorded_is_not_removed() {
    let live = object("example.com/v1/Widget", "status: {a: 1}");
    let target = object("example.com/v1/Widget", "");
    let patch = crate::apply::patch(&target, &with_last_applied(live.clone(), &live));
    assert_eq!(patch.unwrap().unwrap().body.get("status"), None);
}

#[test]
fn a_labelled_object_of_another_application_is_out_of_sync_and_taken_over() {
    let of = |app: &str| {
        let marks = "labels: {app.kubernetes.io/instance: release}, annotations: {argocd.argoproj.io/tracking-id";
        object(
            "v1/ConfigMap",
            &format!("metadata: {{{marks}: '{app}:/ConfigMap:web/x'}}}}"),
        )
    };
    let differ = plain_differ();
    assert!(legacy_diff(&differ, of("b"), of("a")).is_modified());
    assert_eq!(differ.respect_ignored(of("b"), &of("a"), None), Ok(of("b")));
}

#[test]
fn a_misspelt_or_misplaced_field_of_a_secret_is_masked() {
    for fields in [
        "stringdata: {key: hunter2}",
        "Data: [hunter2]",
        "password: hunter2",
        "spec: {stringData: {key: hunter2}}",
        "metadata: {stringData: {key: hunter2}}",
    ] {
        let target = object("v1/Secret", fields);
        let live = with_last_applied(object("v1/Secret", ""), &target);
        let masked = plain_differ().masked(Some(target), Some(live)).unwrap();
        let shown = json!([masked.target, masked.live, masked.diff.predicted_live()]);
        assert!(!shown.to_string().contains("hunter2"), "{shown}");
    }
}

#[test]
fn what_leaves_a_replaced_object_is_drift_but_its_defaults_are_not() {
    let check = |kind, owned: &str, live: &str, target: &str, expected: &str| {
        let replaced = entry("argocd-application-controller", "Update", owned);
        let live = object(
            kind,
            &format!("metadata: {{managedFields: [{replaced}]}}, {live}"),
        );
        let (differ, target) = (plain_differ(), object(kind, target));
        let fault = differ.fault_of_stock(&target, &live, Mode::Legacy);
        assert_eq!(fault.is_some(), !expected.is_empty());
        assert_eq!(changes(&legacy_diff(&differ, target, live)), expected);
    };
    let (owned, live) = (
        "{'f:data': {'f:a': {}, 'f:b': {}}}",
        "data: {a: x, b: x, theirs: x}",
    );
    check("v1/ConfigMap", owned, live, "data: {a: x, b: x}", "");
    check("v1/ConfigMap", owned, live, "data: {a: x}", ".data.b=-");

    let owned = r#"{'f:spec': {'f:novelty': {}, 'f:volumes': {'k:{"name":"a"}': {}}}}"#;
    let live = "spec: {novelty: default, volumes: [{name: a}]}";
    check("v1/Pod", owned, live, "spec: {volumes: [{name: a}]}", "");
    check("v1/Pod", owned, live, "spec: {}", ".spec.volumes=-");
}

#[test]
fn only_a_difference_that_a_fault_explains_whole_is_put_down_to_stock() {
    let of = |app: &str, value: &str| {
        let marks = "labels: {app.kubernetes.io/instance: release}, annotations: {argocd.argoproj.io/tracking-id";
        object(
            "v1/ConfigMap",
            &format!("metadata: {{{marks}: '{app}:/ConfigMap:web/x'}}}}, data: {{a: {value}}}"),
        )
    };
    let fault = |live| plain_differ().fault_of_stock(&of("b", "one"), &live, Mode::Legacy);
    assert!(
        fault(of("a", "one"))
            .unwrap()
            .starts_with("another Application")
    );
    assert_eq!(fault(of("a", "two")), None);
    assert_eq!(fault(of("b", "one")), None);
}

#[test]
fn the_result_of_a_server_side_diff_can_be_shown_masked() {
    let ours = entry(
        FIELD_MANAGER,
        "Apply",
        "{'f:stringData': {'f:kept': {}, 'f:gone': {}}}",
    );
    let live = format!("metadata: {{managedFields: [{ours}]}}, data: {{kept: YQ==, gone: Yw==}}");
    let (target, live) = (
        object("v1/Secret", "stringData: {kept: a}"),
        object("v1/Secret", &live),
    );
    let differ = plain_differ();
    let masked = differ.masked_result(&done(differ.diff(
        Some(target),
        Some(live),
        Mode::Structured,
        None,
    )));
    assert_eq!(changes(&masked), ".data.gone=-");
    assert_eq!(
        masked.normalized_live()["data"],
        json!({"kept": "++++++++", "gone": "++++++++"})
    );
}
