use serde_json::json;
use tiphys_object::Gvk;

use super::*;

const WIDGET: &str = "example.com/v1/Widget";

fn widget_schema() -> Schema {
    let document: Value = yaml(
        "components:
          schemas:
            Meta: {type: object, x-kubernetes-preserve-unknown-fields: true}
            Tree: {type: object, properties: {child: {$ref: '#/components/schemas/Tree'}}}
            Widget:
              x-kubernetes-group-version-kind: [{group: example.com, version: v1, kind: Widget}]
              type: object
              properties:
                apiVersion: {type: string}
                kind: {type: string}
                metadata: {allOf: [{$ref: '#/components/schemas/Meta'}]}
                tree: {$ref: '#/components/schemas/Tree'}
                size: {type: integer}
                steps: {type: array, items: {type: object}}
                tags: {type: array, items: {type: string}, x-kubernetes-list-type: set}
                labels: {type: object, additionalProperties: {type: string}}
                selector: {type: object, additionalProperties: true, x-kubernetes-map-type: atomic}
                ports:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [port, protocol]
                  items: {type: object, properties: {port: {type: integer}, protocol: {type: string, default: TCP}, name: {type: string}}}",
    );
    let read = |kind| {
        Schema::from_openapi(
            document.to_string().as_bytes(),
            &Gvk::new("example.com/v1", kind),
        )
        .unwrap()
    };
    assert!(read("Other").is_none());
    read("Widget").unwrap()
}

/// A Widget of which we own `ours` and someone else `theirs`.
fn owned(fields: &str, ours: &str, theirs: &str) -> Value {
    let entry = |manager, fields| {
        let fields: Value = yaml(&format!("{{{fields}}}"));
        json!({"manager": manager, "operation": "Apply", "apiVersion": "example.com/v1", "fieldsV1": fields})
    };
    let mut widget = object(WIDGET, fields);
    widget["metadata"]["managedFields"] =
        json!([entry(FIELD_MANAGER, ours), entry("other", theirs)]);
    widget
}

fn check(rows: &[(&str, Value, &str)]) {
    let (differ, schema) = (plain_differ(), widget_schema());
    for (target, live, expected) in rows {
        let outcome = differ.diff(
            Some(object(WIDGET, target)),
            Some(live.clone()),
            Mode::Structured,
            Some(&schema),
        );
        assert_eq!(changes(&done(outcome)), *expected, "{target}");
    }
}

#[test]
fn lists_and_maps_merge_as_their_schema_says() {
    let live = |fields| owned(fields, "", "");
    check(&[
        (
            "ports: [{port: 1}]",
            live("ports: [{port: 2, protocol: TCP}, {port: 1, protocol: TCP, name: a}]"),
            "",
        ),
        (
            "ports: [{port: 1}]",
            live("ports: [{port: 1, protocol: UDP}]"),
            ".ports=[{port:1,protocol:UDP},{port:1}]",
        ),
        ("tags: [a, b]", live("tags: [first, a, between, b]"), ""),
        (
            "tags: [b, a]",
            live("tags: [first, a, b]"),
            ".tags=[first,b,a]",
        ),
        (
            "steps: [{run: a}]",
            live("steps: [{run: a, retries: 3}]"),
            ".steps=[{run:a}]",
        ),
        ("labels: {a: x}", live("labels: {a: x, b: x}"), ""),
        (
            "selector: {a: x}",
            live("selector: {a: x, b: x}"),
            ".selector.b=-",
        ),
        (
            "tree: {child: {child: {}}}",
            live("tree: {child: {child: {}}}"),
            "",
        ),
    ]);
}

#[test]
fn a_field_that_left_git_is_removed_if_it_was_ours_alone() {
    let (label, port) = (
        "'f:labels': {'f:a': {}}",
        r#"'f:ports': {'k:{"port":1,"protocol":"TCP"}': {'.': {}}}"#,
    );
    check(&[
        ("", owned("size: 1", "'f:size': {}", ""), ".size=-"),
        ("", owned("size: 1", "'f:size': {}", "'f:size': {}"), ""),
        ("", owned("size: 1", "", ""), ""),
        ("", owned("labels: {a: x}", label, ""), ".labels=-"),
        (
            "",
            owned("labels: {a: x, b: x}", label, "'f:labels': {'f:b': {}}"),
            ".labels.a=-",
        ),
        (
            "ports: [{port: 2}]",
            owned("ports: [{port: 1}, {port: 2}]", port, ""),
            ".ports=[{port:2}]",
        ),
    ]);
}

#[test]
fn a_target_that_breaks_the_schema_is_refused_and_a_live_object_is_not() {
    let (differ, schema) = (plain_differ(), widget_schema());
    for (broken, message) in [
        ("typo: 1", ".typo: field not declared in schema"),
        (
            "size: big",
            ".size: expected numeric (int or float), got string",
        ),
        (
            "ports: [{port: 1}, {port: 1, protocol: TCP}]",
            r#".ports: duplicate entries for key [port=1,protocol="TCP"]"#,
        ),
        (
            "ports: [{port: 1, name: 1}]",
            r#".ports[port=1,protocol="TCP"].name: expected string, got number"#,
        ),
    ] {
        let compare = |target, live| {
            differ.diff(
                Some(object(WIDGET, target)),
                Some(object(WIDGET, live)),
                Mode::Structured,
                Some(&schema),
            )
        };
        assert!(
            compare(broken, "")
                .err()
                .unwrap()
                .to_string()
                .ends_with(message),
            "{broken}"
        );
        assert!(!done(compare("", broken)).is_modified());
    }
}

#[test]
fn a_schema_is_needed_only_for_custom_kinds_that_merge_by_it() {
    let asking = "metadata: {annotations: {argocd.argoproj.io/sync-options: ServerSideApply=true}}";
    let trusting = "[{group: '*', kind: '*', managedFieldsManagers: [other]}]";
    for (kind, fields, ignored, mode, needed) in [
        (WIDGET, "", "[]", Mode::Legacy, false),
        (WIDGET, asking, "[]", Mode::Legacy, true),
        (WIDGET, "", trusting, Mode::Legacy, true),
        (WIDGET, "", "[]", Mode::Structured, true),
        (
            WIDGET,
            "",
            "[]",
            Mode::ServerSide {
                include_mutations: false,
            },
            true,
        ),
        (
            WIDGET,
            "",
            "[]",
            Mode::ServerSide {
                include_mutations: true,
            },
            false,
        ),
        ("v1/Pod", asking, trusting, Mode::Structured, false),
    ] {
        assert_eq!(
            differ("{}", ignored).needs_schema(&object(kind, fields), &owned("", "", ""), mode),
            needed
        );
    }
    let (differ, widget) = (plain_differ(), object(WIDGET, ""));
    let outcome = differ.diff(
        Some(widget.clone()),
        Some(widget.clone()),
        Mode::Structured,
        None,
    );
    assert_eq!(outcome.err(), Some(DiffError::NoSchema(widget.gvk())));
}

#[test]
fn a_server_side_diff_leaves_out_what_webhooks_add_unless_asked() {
    let (differ, schema) = (
        differ("{}", "[{group: '*', kind: '*', jsonPointers: [/tags]}]"),
        widget_schema(),
    );
    let (target, live) = (
        object(WIDGET, "size: 2, tags: [a]"),
        owned("size: 1, steps: []", "", ""),
    );
    let reply = owned(
        "size: 2, tags: [a], labels: {injected: x}",
        "'f:size': {}, 'f:tags': {}",
        "",
    );
    for (include_mutations, expected) in [
        (false, ".size=2 .steps=-"),
        (true, ".size=2 .steps=- .labels={injected:x}"),
    ] {
        let mode = Mode::ServerSide { include_mutations };
        let Ok(Diffing::DryRun(dry_run)) = differ.diff(
            Some(target.clone()),
            Some(live.clone()),
            mode,
            Some(&schema),
        ) else {
            panic!("no dry run");
        };
        assert_eq!(dry_run.request(), &target, "ignored fields are applied too");
        assert_eq!(changes(&dry_run.finish(reply.clone()).unwrap()), expected);
    }
}

#[test]
fn an_application_chooses_its_mode_over_the_controllers_flag() {
    let server_side = |include_mutations| Mode::ServerSide { include_mutations };
    for (flag, compare, sync, mode) in [
        (false, "", "", Mode::Legacy),
        (false, "", "ServerSideApply=true", Mode::Structured),
        (true, "", "ServerSideApply=true", server_side(false)),
        (true, "ServerSideDiff=false", "", Mode::Legacy),
        (
            false,
            "ServerSideDiff=true,IncludeMutationWebhook=true",
            "",
            server_side(true),
        ),
    ] {
        let application = json!({
            "metadata": {"annotations": {"argocd.argoproj.io/compare-options": compare}},
            "spec": {"syncPolicy": {"syncOptions": [sync]}},
        });
        assert_eq!(
            Mode::of(&serde_json::from_value(application).unwrap(), flag),
            mode
        );
    }
}
