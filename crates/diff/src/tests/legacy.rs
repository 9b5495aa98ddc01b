use super::*;

/// Each row is a target that was also the last applied, the live object, and the expected changes.
fn check(kind: &str, rows: &[(&str, &str, &str)]) {
    for (target, live, expected) in rows {
        check_after_commit(kind, &[(target, target, live, expected)]);
    }
}

/// Each row starts with what was last applied.
fn check_after_commit(kind: &str, rows: &[(&str, &str, &str, &str)]) {
    for (base, target, live, expected) in rows {
        let live = with_last_applied(object(kind, live), &object(kind, base));
        let diff = legacy_diff(&plain_differ(), object(kind, target), live);
        assert_eq!(changes(&diff), *expected, "{kind} {target}");
    }
}

#[test]
fn a_missing_object_is_modified_and_an_unwanted_one_is_not() {
    let (differ, map) = (plain_differ(), object("v1/ConfigMap", ""));
    let missing = done(differ.diff(Some(map.clone()), None, Mode::Legacy, None));
    assert!(missing.is_modified());
    assert_eq!(
        (missing.normalized_live(), missing.predicted_live()),
        (&Value::Null, &map)
    );
    let unwanted = done(differ.diff(None, Some(map.clone()), Mode::Legacy, None));
    assert!(!unwanted.is_modified());
    assert_eq!(
        (unwanted.normalized_live(), unwanted.predicted_live()),
        (&map, &Value::Null)
    );
}

#[test]
fn spellings_that_a_server_changes_are_no_drift() {
    check(
        "v1/ResourceQuota",
        &[
            (
                "spec: {hard: {cpu: 0.5, memory: 1024Mi}}",
                "spec: {hard: {cpu: 500m, memory: 1Gi}}",
                "",
            ),
            ("spec: {hard: {cpu: 100u}}", "spec: {hard: {cpu: 1m}}", ""),
            (
                "spec: {hard: {cpu: 0.6}}",
                "spec: {hard: {cpu: 500m}}",
                ".spec.hard.cpu=600m",
            ),
        ],
    );
    check(
        "v1/ConfigMap",
        &[(
            r#"binaryData: {a: "AA\nEC"}, data: {b: null}"#,
            "binaryData: {a: AAEC}, data: {b: ''}",
            "",
        )],
    );
}

#[test]
fn zero_values_vanish_unless_they_are_pointers() {
    check(
        "apps/v1/Deployment",
        &[
            (
                "spec: {paused: false, minReadySeconds: 0, template: {spec: {tolerations: [], nodeName: ''}}}",
                "spec: {template: {spec: {}}}",
                "",
            ),
            (
                "spec: {replicas: 0}",
                "spec: {replicas: 2}",
                ".spec.replicas=0",
            ),
        ],
    );
}

#[test]
fn an_unknown_field_spoils_the_normal_form_and_a_miscased_one_does_not() {
    check(
        "v1/ResourceQuota",
        &[
            (
                "spec: {hard: {cpu: '0.5'}, typo: 1}",
                "spec: {hard: {cpu: 500m}}",
                ".spec.hard.cpu=0.5 .spec.typo=1",
            ),
            (
                "spec: {hard: {cpu: '0.5'}, Scopes: [a]}",
                "spec: {hard: {cpu: 500m}}",
                "",
            ),
        ],
    );
}

#[test]
fn only_what_left_git_is_removed() {
    check_after_commit(
        "v1/ConfigMap",
        &[
            (
                "data: {a: x, b: x}",
                "data: {a: x}",
                "data: {a: x, b: x, added: x}",
                ".data.b=-",
            ),
            ("data: {a: x}", "data: {a: x}", "data: {a: x, added: x}", ""),
        ],
    );
    let live = object("v1/ConfigMap", "data: {a: x, b: x}");
    for live in [live.clone(), with_last_applied(live, &"unreadable".into())] {
        assert!(
            !legacy_diff(
                &plain_differ(),
                object("v1/ConfigMap", "data: {a: x}"),
                live
            )
            .is_modified()
        );
    }
}

#[test]
fn keyed_lists_keep_foreign_items_and_follow_the_order_in_git() {
    let (ab, ba) = (
        "secrets: [{name: a}, {name: b}]",
        "secrets: [{name: b}, {name: a}]",
    );
    let around = "secrets: [{name: first}, {name: a}, {name: between}, {name: b}]";
    check_after_commit(
        "v1/ServiceAccount",
        &[
            (ab, ab, around, ""),
            (ab, ba, ab, ".secrets=[{name:b},{name:a}]"),
            (
                ab,
                "secrets: [{name: b}]",
                around,
                ".secrets=[{name:first},{name:between},{name:b}]",
            ),
            (
                ab,
                ab,
                "secrets: [{name: other}]",
                ".secrets=[{name:a},{name:b},{name:other}]",
            ),
        ],
    );
    check_after_commit(
        "v1/ConfigMap",
        &[(
            "metadata: {finalizers: [a, b]}",
            "metadata: {finalizers: [b, c]}",
            "metadata: {finalizers: [other, a, b]}",
            ".metadata.finalizers=[other,b,c]",
        )],
    );
}

#[test]
fn one_port_over_two_protocols_is_no_drift() {
    check(
        "v1/Service",
        &[(
            "spec: {ports: [{port: 53, protocol: UDP}, {port: 80}, {port: 53}]}",
            "spec: {ports: [{port: 53, protocol: UDP, targetPort: 53}, {port: 80, protocol: TCP, targetPort: 80}, {port: 53, protocol: TCP, targetPort: 53}]}",
            "",
        )],
    );
}

/// A strategic patch cannot add the second port. Any other prediction would be a sync loop.
#[test]
fn a_second_protocol_on_a_port_leaves_the_first_alone() {
    let tcp = "spec: {ports: [{port: 53, protocol: TCP}]}";
    let both = "spec: {ports: [{port: 53, protocol: TCP}, {port: 53, protocol: UDP}]}";
    check_after_commit("v1/Service", &[(tcp, both, tcp, "")]);
}

#[test]
fn choosing_another_member_of_a_union_clears_the_first() {
    check_after_commit(
        "apps/v1/Deployment",
        &[(
            "spec: {}",
            "spec: {strategy: {type: Recreate}}",
            "spec: {strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1}}}",
            ".spec.strategy.rollingUpdate=- .spec.strategy.type=Recreate",
        )],
    );
}

#[test]
fn defaults_return_inside_replaced_lists_and_for_fields_that_left_git() {
    check(
        "networking.k8s.io/v1/NetworkPolicy",
        &[(
            "spec: {ingress: [{ports: [{port: 80}]}]}",
            "spec: {ingress: [{ports: [{port: 80, protocol: TCP}]}], policyTypes: [Ingress]}",
            "",
        )],
    );
    check_after_commit(
        "apps/v1/Deployment",
        &[
            ("spec: {replicas: 1}", "spec: {}", "spec: {replicas: 1}", ""),
            (
                "spec: {replicas: 3}",
                "spec: {}",
                "spec: {replicas: 3}",
                ".spec.replicas=1",
            ),
        ],
    );
}

#[test]
fn the_pull_policy_follows_the_tag() {
    for (image, policy) in [
        ("app", "Always"),
        ("example.com:5000/app", "Always"),
        ("app:latest@sha256:00", "Always"),
        ("app:1", "IfNotPresent"),
        ("app@sha256:00", "IfNotPresent"),
        ("PLACEHOLDER", "IfNotPresent"),
    ] {
        let pod = object(
            "v1/Pod",
            &format!("spec: {{containers: [{{name: a, image: '{image}'}}]}}"),
        );
        let diff = legacy_diff(&plain_differ(), pod.clone(), pod);
        assert_eq!(
            diff.normalized_live()["spec"]["containers"][0]["imagePullPolicy"],
            policy,
            "{image}"
        );
    }
}

#[test]
fn what_a_server_adds_to_claim_templates_is_no_drift() {
    check(
        "apps/v1/StatefulSet",
        &[(
            "spec: {volumeClaimTemplates: [{metadata: {name: a}}]}",
            "spec: {volumeClaimTemplates: [{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: a}, status: {phase: Pending}}]}",
            "",
        )],
    );
}

#[test]
fn empty_rules_and_the_order_of_endpoints_are_no_drift() {
    check(
        "rbac.authorization.k8s.io/v1/Role",
        &[("rules: []", "rules: null", "")],
    );
    check(
        "v1/Endpoints",
        &[(
            "subsets: [{addresses: [{ip: b}, {ip: a}], ports: [{port: 2}, {port: 1}]}]",
            "subsets: [{addresses: [{ip: a}, {ip: b}], ports: [{port: 1, protocol: TCP}, {port: 2, protocol: TCP}]}]",
            "",
        )],
    );
}

#[test]
fn custom_resources_ignore_what_a_server_adds_inside_lists() {
    check(
        "example.com/v1/Widget",
        &[
            (
                "spec: {steps: [{run: a}]}",
                "spec: {steps: [{run: a, retries: 3}], mode: auto}",
                "",
            ),
            (
                "spec: {steps: [{run: a}]}",
                "spec: {steps: [{run: a}, {run: b}]}",
                ".spec.steps=[{run:a}]",
            ),
            (
                "spec: {steps: [{run: a, when: null}]}",
                "spec: {steps: [{run: a}]}",
                "",
            ),
            ("spec: {cpu: '0.5'}", "spec: {cpu: 500m}", ".spec.cpu=0.5"),
            ("spec: {empty: {}}", "spec: {}", ".spec.empty={}"),
        ],
    );
    check_after_commit(
        "example.com/v1/Widget",
        &[
            (
                "spec: {a: 1, b: 1}",
                "spec: {a: 1}",
                "spec: {a: 1, b: 1, c: 1}",
                ".spec.b=-",
            ),
            (
                "spec: {a: 1}",
                "spec: {a: null}",
                "spec: {a: 1}",
                ".spec.a=-",
            ),
        ],
    );
}

#[test]
fn an_object_tracked_by_label_is_in_sync_after_tracking_moves_to_annotations() {
    let target = object(
        "v1/ConfigMap",
        "metadata: {annotations: {argocd.argoproj.io/tracking-id: id}}",
    );
    let live = object(
        "v1/ConfigMap",
        "metadata: {labels: {app.kubernetes.io/instance: app}}",
    );
    assert!(!legacy_diff(&plain_differ(), target.clone(), live.clone()).is_modified());
    assert!(
        legacy_diff(
            &differ("{application.resourceTrackingMethod: label}", "[]"),
            target,
            live
        )
        .is_modified()
    );
}

#[test]
fn an_item_without_its_merge_key_is_an_error_that_names_the_object() {
    let service = object("v1/Service", "spec: {ports: [{name: web}]}");
    let differ = plain_differ();
    let error = differ
        .diff(Some(service.clone()), Some(service), Mode::Legacy, None)
        .err()
        .unwrap();
    assert_eq!(
        error.to_string(),
        "failed to calculate diff: Service/x: an item of `ports` does not contain declared merge key: port"
    );
}

#[test]
fn objects_of_any_shape_are_compared_without_a_panic() {
    let shapes = [
        "null",
        "1",
        "x",
        "[]",
        "[1, null, {}]",
        "{}",
        "{name: [], ports: {}, annotations: 1, labels: [], managedFields: [1]}",
    ];
    let kinds = [
        "v1/Secret",
        "v1/Service",
        "v1/Endpoints",
        "v1/Namespace",
        "rbac.authorization.k8s.io/v1/Role",
        "argoproj.io/v1alpha1/Rollout",
    ];
    let differ = differ(
        "{}",
        "[{group: '*', kind: '*', jsonPointers: [/spec/0], managedFieldsManagers: [a]}]",
    );
    for kind in kinds {
        let shaped = shapes.map(|shape| {
            let mut shaped = object(kind, "");
            for field in ["metadata", "spec", "data", "stringData", "subsets", "rules"] {
                shaped[field] = yaml(shape);
            }
            shaped
        });
        let all: Vec<_> = shaped
            .into_iter()
            .chain(shapes.map(yaml::<Value>))
            .collect();
        for (target, live) in all
            .iter()
            .flat_map(|target| all.iter().map(move |live| (target, live)))
        {
            for mode in [Mode::Legacy, Mode::Structured] {
                let outcome = differ.diff(Some(target.clone()), Some(live.clone()), mode, None);
                assert!(!matches!(outcome, Ok(Diffing::DryRun(_))));
            }
            drop(differ.masked(Some(target.clone()), Some(live.clone())));
            drop(differ.respect_ignored(target.clone(), live, None));
            drop(crate::apply::patch(target, live));
        }
    }
}
