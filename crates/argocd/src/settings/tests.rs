use super::*;

fn map(entries: &[(&str, &str)]) -> BTreeMap<String, String> {
    let owned = |&(key, value): &(&str, &str)| (key.to_owned(), value.to_owned());
    entries.iter().map(owned).collect()
}

fn settings(data: &[(&str, &str)]) -> Settings {
    Settings::parse(&map(data)).unwrap()
}

#[test]
fn exclusions_win_and_inclusions_bind_only_their_clusters() {
    let filter = settings(&[
        (
            "resource.exclusions",
            "- {apiGroups: ['*.io'], kinds: [Job]}",
        ),
        (
            "resource.inclusions",
            "- {apiGroups: ['*.io'], clusters: ['https://prod*']}",
        ),
    ])
    .filter;
    assert!(filter.excludes("a.io", "Job", "https://prod1"));
    assert!(!filter.excludes("a.io", "Thing", "https://prod1"));
    assert!(filter.excludes("", "Pod", "https://prod1"));
    assert!(!filter.excludes("", "Pod", "https://test"));
    assert!(filter.excludes("", "Event", "https://test"));
}

#[test]
fn every_spelling_of_a_value_reads_alike() {
    let key = "resource.exclusions";
    let expected = settings(&[(key, r#"[{"apiGroups": [""], "kinds": ["A", "true", "1"]}]"#)]);
    for yaml in [
        "- apiGroups: ['']\n  kinds: [A, yes, 1]",
        "\u{feff}---\r\n- APIGROUPS:\r\n  -\r\n  Kinds: [A, on, 0x1] # why\r\n  clusters:\r\n...\r\n",
        "- <<: &base {apiGroups: [~]}\n  kinds: [B]\n  kinds: [A, True, 1]\n  note: x\n---\n- {}",
    ] {
        assert_eq!(settings(&[(key, yaml)]), expected, "{yaml}");
    }
    for empty in ["", "# nothing\n", "null", "[]"] {
        assert_eq!(settings(&[(key, empty)]), Settings::default());
    }
}

#[test]
fn split_keys_overlay_the_single_key() {
    let single =
        "apps/Deployment:\n  health.lua: old\n  ignoreDifferences: |\n    jsonPointers: [/a]";
    let overrides = settings(&[
        ("resource.customizations", single),
        ("resource.customizations.health.apps_Deployment", "new"),
        (
            "resource.customizations.ignoreDifferences.all",
            "jsonPointers: [/b]",
        ),
        (
            "resource.customizations.knownTypeFields.Pod",
            "- {field: f, type: t}",
        ),
    ])
    .overrides;
    let pointers = |kinds: &str| &overrides[kinds].ignore_differences.json_pointers;
    assert_eq!(overrides["apps/Deployment"].health_lua, "new");
    assert_eq!(pointers("apps/Deployment"), &["/a"]);
    assert_eq!(pointers("*/*"), &["/b", "/status"]);
    assert_eq!(overrides["Pod"].known_type_fields[0].type_name, "t");
}

#[test]
fn status_is_ignored_unless_switched_off() {
    let check = |word, expected: &[&str]| {
        let yaml = format!("ignoreResourceStatusField: {word}");
        let overrides = settings(&[("resource.compareoptions", &yaml)]).overrides;
        assert_eq!(overrides.keys().collect::<Vec<_>>(), expected, "{word}");
    };
    check("crd", &["apiextensions.k8s.io/CustomResourceDefinition"]);
    check("off", &[]);
    check("no", &[]);
    check("'no'", &["*/*"]);
}

#[test]
fn a_bad_value_names_its_key() {
    for (key, value, message) in [
        ("resource.exclusions", "kinds: [A]", "expected a list"),
        (
            "resource.inclusions",
            "- kinds: A",
            "[0].kinds: expected a list",
        ),
        ("resource.exclusions", "- [", "not valid YAML"),
        (
            "resource.exclusions",
            "- clusters: ['[a']",
            "pattern \"[a\"",
        ),
        (
            "resource.respectRBAC",
            "true",
            "expected `normal` or `strict`",
        ),
        (
            "application.resourceTrackingMethod",
            "Label",
            "expected `annotation`",
        ),
        (
            "resource.customizations.heath.Pod",
            "",
            "`heath` is none of",
        ),
        (
            "resource.customizations.health.a_b_c",
            "",
            "the key must end in",
        ),
        (
            "resource.customizations.useOpenLibs.Pod",
            "yes",
            "expected `true`",
        ),
        (
            "resource.compareoptions",
            "ignoreAggregatedRoles: 'true'",
            "ignoreAggregatedRoles: expected a boolean",
        ),
        (
            "globalProjects",
            "- labelSelector: {matchExpressions: [{operator: in}]}",
            "[0].labelSelector",
        ),
    ] {
        let error = Settings::parse(&map(&[(key, value)])).unwrap_err();
        assert!(
            error.key == key && error.message.starts_with(message),
            "{error}"
        );
    }
}

#[test]
fn endless_yaml_is_refused() {
    let bomb = (1..12).fold("- &a0 [x, x]\n".to_owned(), |yaml, level| {
        let aliases = format!("*a{},", level - 1).repeat(9);
        format!("{yaml}- &a{level} [{aliases}]\n")
    });
    for yaml in [bomb, "[".repeat(100_000)] {
        let error = Settings::parse(&map(&[("resource.exclusions", &yaml)])).unwrap_err();
        assert!(error.message.starts_with("not valid YAML"), "{error}");
    }
}

#[test]
fn kustomize_runs_other_programs_only_if_an_option_enables_them() {
    for (key, options, expected) in [
        (
            "kustomize.buildOptions",
            "--load-restrictor LoadRestrictionsNone",
            false,
        ),
        ("kustomize.buildOptions", "--enable-helm", true),
        (
            "kustomize.buildOptions.v5",
            "--enable-alpha-plugins --enable-exec",
            true,
        ),
    ] {
        let data = [(key, options), ("kustomize.path.v5", "/bin/k5")];
        let data = data.map(|(key, value)| (key.to_owned(), value.to_owned()));
        let tools = Settings::parse(&data.into()).unwrap().tools;
        assert_eq!(tools.kustomize_may_run_programs(), expected, "{options}");
    }
}

#[test]
fn kustomize_versions_get_their_own_options() {
    let tools = settings(&[
        ("kustomize.path.v4.5", "/bin/k4"),
        ("kustomize.buildOptions.v4.5", "--old"),
        ("helm.enable", "True"),
        ("helm.valuesFileSchemes", ""),
    ])
    .tools;
    assert_eq!(tools.kustomize_versions["v4.5"].build_options, "--old");
    assert!(!tools.helm_enabled && tools.kustomize_enabled);
    assert!(tools.helm_values_file_schemes.is_empty());
}

#[test]
fn event_labels_are_filtered_and_the_applications_win() {
    let settings = settings(&[
        ("resource.includeEventLabelKeys", "team, env*"),
        ("resource.excludeEventLabelKeys", "envoy"),
    ]);
    let application = map(&[("team", "a"), ("envoy", "x"), ("tier", "x")]);
    let project = map(&[("team", "b"), ("env", "prod")]);
    let labels = settings.event_labels(&application, Some(&project));
    assert_eq!(labels, map(&[("team", "a"), ("env", "prod")]));
}
