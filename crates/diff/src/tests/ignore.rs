use super::*;

const SCALED: &str = "metadata: {namespace: shop, managedFields: [{manager: hpa, fieldsV1: {'f:spec': {'f:replicas': {}}}}]}, spec: {replicas: 5}";

fn check(data: &str, ignored: &str, is_modified: bool) {
    let target = object(
        "apps/v1/Deployment",
        "metadata: {namespace: shop}, spec: {replicas: 2}",
    );
    let diff = legacy_diff(
        &differ(data, ignored),
        target,
        object("apps/v1/Deployment", SCALED),
    );
    assert_eq!(diff.is_modified(), is_modified, "{data} {ignored}");
}

#[test]
fn an_applications_rule_covers_the_objects_that_it_selects() {
    for (selector, is_modified) in [
        ("group: apps, kind: Deployment", false),
        ("group: '*', kind: 'Dep*', name: x, namespace: shop", false),
        ("kind: Deployment", true),
        ("group: apps, kind: Deployment, name: '*'", true),
        ("group: apps, kind: Deployment, namespace: other", true),
    ] {
        for fields in [
            "jsonPointers: [/spec/replicas]",
            "jqPathExpressions: ['.spec | .replicas']",
            "managedFieldsManagers: [hpa]",
        ] {
            check("{}", &format!("[{{{selector}, {fields}}}]"), is_modified);
        }
    }
    check(
        "{}",
        "[{group: apps, kind: Deployment, managedFieldsManagers: [other]}]",
        true,
    );
}

#[test]
fn system_rules_glob_their_kinds_except_for_managers() {
    for (kinds, fields, is_modified) in [
        ("all", "jsonPointers: [/spec/replicas]", false),
        ("apps/*", "jqPathExpressions: [.spec.replicas]", false),
        ("apps/Deployment", "managedFieldsManagers: [hpa]", false),
        ("*/*", "managedFieldsManagers: [hpa]", false),
        ("apps/*", "managedFieldsManagers: [hpa]", true),
    ] {
        let key = kinds.replace('/', "_");
        check(
            &format!("{{'resource.customizations.ignoreDifferences.{key}': '{fields}'}}"),
            "[]",
            is_modified,
        );
    }
}

#[test]
fn a_bad_expression_fails_the_comparison_and_is_quoted() {
    let expected = r#"failed to create diff normalizer: the jq path expression ".a[" is refused: it is not valid jq"#;
    let own = try_differ("{}", "[{kind: Other, jqPathExpressions: ['.a[']}]");
    let system = try_differ(
        r#"{resource.customizations.ignoreDifferences.Other: 'jqPathExpressions: [".a["]'}"#,
        "[]",
    );
    for refused in [own, system] {
        assert_eq!(refused.err().unwrap().to_string(), expected);
    }
}

#[test]
fn compare_options_decide_on_status_and_aggregated_roles() {
    let role = "rbac.authorization.k8s.io/v1/ClusterRole";
    let widgets =
        ["status: {a: 1}", "status: {a: 2}"].map(|fields| object("example.com/v1/Widget", fields));
    let roles = ["[]", "[{verbs: [get]}]"]
        .map(|rules| object(role, &format!("aggregationRule: {{}}, rules: {rules}")));
    for (options, [target, live], is_modified) in [
        ("", &widgets, false),
        ("ignoreResourceStatusField: crd", &widgets, true),
        ("", &roles, true),
        ("ignoreAggregatedRoles: true", &roles, false),
    ] {
        let differ = differ(&format!("{{resource.compareoptions: '{options}'}}"), "[]");
        assert_eq!(
            legacy_diff(&differ, target.clone(), live.clone()).is_modified(),
            is_modified,
            "{options}"
        );
    }
}

#[test]
fn known_types_give_custom_fields_a_normal_form() {
    for (type_name, target, live, expected) in [
        ("core/Quantity", "0.5", "500m", ""),
        ("core/Quantity", "0.6", "500m", ".spec.parts=[{it:600m}]"),
        ("meta/v1/Duration", "90m", "1h30m0s", ""),
        (
            "core/v1/ResourceList",
            "{memory: 1024Mi}",
            "{memory: 1Gi}",
            "",
        ),
        (
            "core/v1/Container",
            "{name: a, tty: false, unknown: 1}",
            "{name: a, resources: {}}",
            "",
        ),
        ("core/v1/Nothing", "1", "'1'", ".spec.parts=[{it:1}]"),
    ] {
        let fields = format!("[{{field: spec.parts.it, type: {type_name}}}]");
        let differ = differ(
            &format!("{{resource.customizations.knownTypeFields.example.com_Widget: '{fields}'}}"),
            "[]",
        );
        let [target, live] = [target, live].map(|it| {
            object(
                "example.com/v1/Widget",
                &format!("spec: {{parts: [{{it: {it}}}]}}"),
            )
        });
        assert_eq!(
            changes(&legacy_diff(&differ, target, live)),
            expected,
            "{type_name}"
        );
    }
    let [target, live] = ["0.5", "500m"].map(|cpu| {
        object(
            "argoproj.io/v1alpha1/Rollout",
            &format!("spec: {{template: {{spec: {{overhead: {{cpu: {cpu}}}}}}}}}"),
        )
    });
    assert!(!legacy_diff(&plain_differ(), target, live).is_modified());
}

#[test]
fn respecting_ignored_fields_gives_them_their_live_values() {
    let differ = differ(
        "{}",
        "[{group: '*', kind: '*', jsonPointers: [/spec/size], jqPathExpressions: ['.spec.containers[].image']}]",
    );
    for (kind, target, live, expected) in [
        (
            "v1/Pod",
            "spec: {containers: [{name: a, image: git, args: [new]}]}",
            "spec: {containers: [{name: a, image: live, args: [old]}], nodeName: node}",
            "spec: {containers: [{name: a, image: live, args: [new]}]}",
        ),
        (
            "example.com/v1/Widget",
            "spec: {size: 1, a: new}",
            "spec: {size: 5, a: old}",
            "spec: {size: 5, a: new}",
        ),
        (
            "example.com/v1/Widget",
            "spec: {size: 1}",
            "spec: {}",
            "spec: {}",
        ),
    ] {
        let respectful = differ.respect_ignored(object(kind, target), &object(kind, live), None);
        assert_eq!(respectful, Ok(object(kind, expected)));
    }
}

#[test]
fn updates_to_ignored_fields_keep_the_digest() {
    let before = "metadata: {resourceVersion: '1', generation: 1}, spec: {a: 1}, status: {a: 1}";
    let only_updates = "{resource.compareoptions: 'ignoreDifferencesOnResourceUpdates: false'}";
    for (data, after, is_same) in [
        (
            "{}",
            "metadata: {resourceVersion: '2', generation: 2}, spec: {a: 1}, status: {a: 2}",
            true,
        ),
        ("{}", "spec: {a: 2}, status: {a: 1}", false),
        (only_updates, "spec: {a: 1}, status: {a: 2}", false),
        (
            "{resource.customizations.ignoreResourceUpdates.all: 'jqPathExpressions: [.spec.a]'}",
            "spec: {a: 2}",
            true,
        ),
    ] {
        let filter = UpdateFilter::new(&settings(data), AMPLE);
        let [before, after] =
            [before, after].map(|fields| filter.digest(object("example.com/v1/Widget", fields)));
        assert_eq!(before == after, is_same, "{data}");
    }
}

#[test]
fn only_tracked_objects_and_volunteers_have_updates_skipped() {
    let asking = "metadata: {annotations: {argocd.argoproj.io/ignore-resource-updates: 'true'}}";
    for (data, kind, fields, is_tracked, covered) in [
        ("{}", "v1/Pod", "", true, true),
        ("{}", "v1/Pod", "", false, false),
        ("{}", "v1/Pod", asking, false, true),
        ("{}", "argoproj.io/v1alpha1/Application", "", false, true),
        (
            "{resource.ignoreResourceUpdatesEnabled: 'false'}",
            "v1/Pod",
            "",
            true,
            false,
        ),
        (
            "{resource.customizations.ignoreResourceUpdates.Secret: 'jqPathExpressions: [nonsense]'}",
            "v1/Pod",
            "",
            true,
            true,
        ),
    ] {
        let filter = UpdateFilter::new(&settings(data), AMPLE);
        assert_eq!(
            filter.covers(&object(kind, fields), is_tracked),
            covered,
            "{data} {kind} {fields}"
        );
    }
}
