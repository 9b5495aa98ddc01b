use serde_json::{Value, json};

use super::*;
use crate::secret::test_secret;

fn stored(name: &str, labels: Value, spec: Value) -> AppProject {
    let project = json!({"metadata": {"name": name, "labels": labels}, "spec": spec});
    serde_json::from_value(project).unwrap()
}

fn project(spec: Value) -> Project {
    Project::alone(stored("p", json!({}), spec))
}

fn app(namespace: &str, spec: Value) -> Application {
    let app = json!({"metadata": {"name": "web", "namespace": namespace}, "spec": spec});
    serde_json::from_value(app).unwrap()
}

fn cluster(name: &str) -> ClusterSecret {
    ClusterSecret {
        name: name.to_owned(),
        server: format!("https://{name}"),
        ..ClusterSecret::default()
    }
}

#[test]
fn sources_need_a_match_and_no_denial() {
    let check = |patterns: &[&str], url, expected| {
        let permitted = project(json!({"sourceRepos": patterns})).permits_source(url);
        assert_eq!(permitted, expected, "{patterns:?} {url}");
    };
    check(&[], "https://h/a", false);
    check(&["*"], "https://h/a/b", true);
    check(&["https://h/*"], "https://H/A.git", true);
    check(&["https://h/*"], "https://h/a/b", false);
    check(&["git@h:org/**"], "ssh://git@h/org/a/b", true);
    check(&["!https://h/a"], "https://other/x", true);
    check(&["*", "!https://h/a*"], "https://h/ab", false);
    check(&["https://h/{a,b}"], "https://h/a", false);
    check(&["https://h:*/a"], "https://h:1/a", false);
    check(&["*", "!https://h/{a,b}"], "https://h/a", false);
    check(&["*", "!https://h/[a"], "https://other/x", false);
}

#[test]
fn destinations_need_a_match_and_no_veto() {
    let check = |destinations: Value, name, namespace, expected| {
        let project = project(json!({"destinations": destinations}));
        let permitted = project.permits_destination(&cluster(name), namespace);
        assert_eq!(permitted, expected, "{destinations} {name} {namespace}");
    };
    let all = json!({"server": "*", "namespace": "*"});
    check(json!([]), "a", "x", false);
    check(
        json!([all, {"server": "https://[a", "namespace": "!x"}]),
        "a",
        "x",
        false,
    );
    check(
        json!([all, {"server": "!https://a", "namespace": "[x"}]),
        "a",
        "x",
        false,
    );
    check(json!([{"name": "a*", "namespace": "x"}]), "ab", "x", true);
    check(json!([{"name": "a*", "namespace": "x"}]), "ab", "y", false);
    check(
        json!([all, {"server": "*", "namespace": "!kube-*"}]),
        "a",
        "kube-x",
        false,
    );
    check(
        json!([all, {"server": "!https://a", "namespace": "x"}]),
        "a",
        "x",
        false,
    );
    check(
        json!([all, {"server": "!https://a", "namespace": "x"}]),
        "a",
        "y",
        true,
    );
    check(
        json!([all, {"name": "!a", "namespace": "x"}]),
        "a",
        "y",
        false,
    );
    check(
        json!([all, {"server": "*", "namespace": "![a-z0-9]"}]),
        "a",
        "xy",
        false,
    );
}

#[test]
fn resource_lists_differ_by_scope_and_the_blacklist_wins() {
    let check = |spec: Value, is_namespaced, expected| {
        let permitted =
            project(spec.clone()).permits_kind("apps", "Thing", "team-a", is_namespaced);
        assert_eq!(permitted, expected, "{spec}");
    };
    let any = json!([{"group": "*", "kind": "*"}]);
    let named = |name| json!([{"group": "apps", "kind": "Th*", "name": name}]);
    check(json!({}), true, true);
    check(json!({}), false, false);
    check(json!({"namespaceResourceWhitelist": []}), true, false);
    check(json!({"namespaceResourceBlacklist": any}), true, false);
    check(
        json!({"namespaceResourceBlacklist": [{"group": "", "kind": "*"}]}),
        true,
        true,
    );
    check(
        json!({"clusterResourceWhitelist": named("team-*")}),
        false,
        true,
    );
    check(
        json!({"clusterResourceWhitelist": named("other")}),
        false,
        false,
    );
    check(
        json!({"clusterResourceWhitelist": named("[")}),
        false,
        false,
    );
    check(
        json!({"clusterResourceWhitelist": any, "clusterResourceBlacklist": named("")}),
        false,
        false,
    );
    check(
        json!({"clusterResourceWhitelist": any, "clusterResourceBlacklist": named("[")}),
        false,
        false,
    );
}

#[test]
fn scoped_secrets_and_global_projects_extend_a_project() {
    let selector = "[{projectName: base, labelSelector: {matchExpressions: [{key: tier, operator: In, values: [1]}]}}]";
    let settings = Settings::parse(&[("globalProjects".into(), selector.into())].into()).unwrap();
    let secrets = [
        test_secret(
            "cluster",
            "c",
            &[
                ("server", "https://own"),
                ("project", "team"),
                ("namespaces", "x"),
            ],
        ),
        test_secret(
            "repository",
            "r",
            &[("url", "https://h/own"), ("project", "team")],
        ),
    ];
    let base = json!({
        "destinations": [{"server": "*", "namespace": "shared"}],
        "namespaceResourceBlacklist": [{"group": "", "kind": "Secret"}],
    });
    let all = [
        stored("base", json!({}), base),
        stored(
            "team",
            json!({"tier": "1"}),
            json!({"permitOnlyProjectScopedClusters": true}),
        ),
        stored("other", json!({"tier": "2"}), json!({})),
    ];
    let (clusters, repositories) = (Clusters::new(&secrets, true), Repositories::new(&secrets));
    let projects = Projects::new(&all, &settings, &clusters, &repositories);
    let verdicts = |name| {
        let project = projects.get(name).unwrap();
        let nameless = ClusterSecret {
            name: String::new(),
            ..cluster("foreign")
        };
        [
            project.permits_source("https://h/own"),
            project.permits_destination(&cluster("own"), "x"),
            project.permits_destination(&cluster("own"), "shared"),
            project.permits_destination(&cluster("own"), "y"),
            project.permits_destination(&nameless, "shared"),
            project.permits_kind("", "Secret", "s", true),
        ]
    };
    assert_eq!(verdicts("team"), [true, true, true, false, false, false]);
    assert_eq!(verdicts("other"), [false, false, false, false, false, true]);
}

#[test]
fn windows_block_as_in_stock() {
    let now = Time::parse("2026-07-01T10:30:00Z").unwrap();
    let app = app(
        "argocd",
        json!({"destination": {"name": "prod", "namespace": "x"}}),
    );
    let check = |windows: Value, automated, manual| {
        let project = project(json!({"syncWindows": windows}));
        let verdict = |trigger| project.permits_sync(&app, trigger, now).unwrap_or(false);
        let seen = (verdict(Trigger::Automated), verdict(Trigger::Manual));
        assert_eq!(seen, (automated, manual), "{windows}");
    };
    let window = |kind, schedule, more: Value| {
        let mut window =
            json!({"kind": kind, "schedule": schedule, "duration": "1h", "applications": ["w*"]});
        (window.as_object_mut().unwrap()).extend(more.as_object().unwrap().clone());
        window
    };
    let (open, closed, never) = ("0 10 * * *", "30 9 * * *", "0 0 30 2 *");
    let (plain, manual) = (|| json!({}), || json!({"manualSync": true}));
    check(json!([]), true, true);
    check(json!([window("deny", closed, plain())]), true, true);
    check(
        json!([
            window("deny", open, manual()),
            window("allow", open, plain())
        ]),
        false,
        true,
    );
    check(
        json!([
            window("deny", open, manual()),
            window("deny", open, plain())
        ]),
        false,
        false,
    );
    check(
        json!([
            window("allow", closed, plain()),
            window("allow", open, plain())
        ]),
        true,
        true,
    );
    check(json!([window("allow", closed, manual())]), false, true);
    check(
        json!([window(
            "allow",
            "0 12 * * *",
            json!({"timeZone": "Europe/Berlin"})
        )]),
        true,
        true,
    );
    check(
        json!([window("deny", open, json!({"clusters": ["test"]}))]),
        false,
        false,
    );
    check(
        json!([window(
            "deny",
            open,
            json!({"clusters": ["test"], "andOperator": true})
        )]),
        true,
        true,
    );
    check(json!([window("deny", never, manual())]), false, true);
    check(json!([window("allow", never, plain())]), false, false);
    check(json!([window("deny", "@daily", manual())]), false, false);
    check(
        json!([window("deny", "@daily", json!({"applications": ["db"]}))]),
        true,
        true,
    );
    check(
        json!([window("deny", open, json!({"applications": ["[w"]}))]),
        false,
        false,
    );
}

#[test]
fn the_first_matching_service_account_is_used() {
    let project = project(json!({"destinationServiceAccounts": [
        {"server": "https://a", "namespace": "x", "defaultServiceAccount": "ops:deployer"},
        {"server": "https://a", "namespace": "*", "defaultServiceAccount": "deployer"},
        {"server": "https://b", "namespace": "*", "defaultServiceAccount": "*"},
    ]}));
    let check = |name, namespace, expected: &str| {
        let app = app(
            "argocd",
            json!({"destination": {"server": "s", "namespace": namespace}}),
        );
        let account = project.service_account(&app, &cluster(name));
        assert_eq!(account.unwrap_or_else(|error| error.to_string()), expected);
    };
    check("a", "x", "system:serviceaccount:ops:deployer");
    check("a", "y", "system:serviceaccount:y:deployer");
    check("a", "", "system:serviceaccount:argocd:deployer");
    check(
        "b",
        "x",
        "default service account contains invalid chars '*'",
    );
    check(
        "c",
        "x",
        "no matching service account found for destination server https://c and namespace x",
    );
}

#[test]
fn orphan_rules_default_to_the_core_group() {
    let project = project(json!({"orphanedResources": {"ignore": [{"name": "tmp-*"}]}}));
    let ignores = |group, kind, name| {
        let key = ObjectKey::new(group, kind, "x", name);
        project.orphans().unwrap().ignores(&key)
    };
    assert!(ignores("", "Pod", "tmp-1") && ignores("", "ServiceAccount", "default"));
    assert!(!ignores("apps", "Deployment", "tmp-1") && !ignores("", "Service", "kubernetes"));
}

#[test]
fn validation_reports_stocks_conditions() {
    let rules = json!({"sourceRepos": ["ok"], "destinations": [{"name": "*", "namespace": "x"}]});
    let (clusters, all) = (
        Clusters::new([], true),
        [stored("default", json!({}), rules)],
    );
    let projects = Projects::new(
        &all,
        &Settings::default(),
        &clusters,
        &Repositories::default(),
    );
    let check = |namespace, spec: Value, expected: &[&str]| {
        let faults = crate::validate(&app(namespace, spec), &projects, &clusters, "argocd").err();
        let print = |it: &Condition| format!("{}: {}", it.kind, it.message);
        assert_eq!(
            faults.iter().flatten().map(print).collect::<Vec<_>>(),
            expected
        );
    };
    let spec = |url, namespace| json!({"source": {"repoURL": url, "path": "."}, "destination": {"name": "in-cluster", "namespace": namespace}});
    check("argocd", spec("ok", "x"), &[]);
    check(
        "argocd",
        spec("no", "y"),
        &[
            "InvalidSpecError: application repo no is not permitted in project 'default'",
            "InvalidSpecError: application destination server 'in-cluster' and namespace 'y' do not match any of the allowed destinations in project 'default'",
        ],
    );
    check(
        "team",
        spec("ok", "x"),
        &[
            "UnknownError: application 'web' in namespace 'team' is not permitted to use project 'default'",
        ],
    );
    check(
        "argocd",
        json!({"project": "gone"}),
        &["InvalidSpecError: Application referencing project gone which does not exist"],
    );
    check(
        "argocd",
        json!({}),
        &[
            "InvalidSpecError: spec.source.repoURL and either spec.source.path or spec.source.chart are required",
        ],
    );
    check(
        "argocd",
        json!({"sources": [{"repoURL": "ok", "targetRevision": "v1"}]}),
        &[
            "InvalidSpecError: spec.source.repoURL and either source.path, source.chart, or source.ref are required for source {ok  v1 nil nil nil nil   }",
        ],
    );
}

#[test]
fn an_unknown_field_stops_the_project_and_its_heirs_but_no_other() {
    let known = json!({"description": "d", "roles": [{"name": "r"}], "syncWindows": [{"description": "d"}]});
    let stored = [
        stored(
            "global",
            json!({}),
            json!({"syncWindows": [{"freeze": "hunter2"}]}),
        ),
        stored("heir", json!({"inherits": "yes"}), known.clone()),
        stored("other", json!({}), known),
    ];
    let refusal = |project: &str, accepted: &str| {
        let global = "[{projectName: global, labelSelector: {matchLabels: {inherits: 'yes'}}}]";
        let data = [
            ("globalProjects", global),
            (crate::ACCEPTED_FIELDS_KEY, accepted),
        ];
        let settings = Settings::parse(&data.map(|(k, v)| (k.into(), v.into())).into()).unwrap();
        let projects = Projects::new(
            &stored,
            &settings,
            &Clusters::new([], true),
            &Repositories::default(),
        );
        let found = projects.of(&app("argocd", json!({"project": project})), "argocd");
        found.err().map(|condition| condition.message)
    };
    let message = refusal("heir", "").unwrap();
    assert!(message.starts_with("AppProject global sets `spec.syncWindows[].freeze`, which"));
    assert!(!message.contains("hunter2"));
    assert_eq!(refusal("global", ""), Some(message));
    assert_eq!(
        (refusal("other", ""), refusal("heir", "a, freeze")),
        (None, None)
    );
}

#[test]
fn a_sync_overruns_only_if_it_began_in_time_and_every_blocking_window_agrees() {
    let check = |windows: &[(&str, &str, bool)], began_hour: i64, expected| {
        let window = |(kind, schedule, overrun): &(&str, &str, bool)| json!({"kind": kind, "schedule": schedule, "duration": "2h", "applications": ["*"], "syncOverrun": overrun});
        let project = project(json!({"syncWindows": Vec::from_iter(windows.iter().map(window))}));
        let (app, at) = (app("argocd", json!({})), |hour: i64| {
            Time::from_unix(86_400 + hour * 3600)
        });
        assert_eq!(
            project.permits_sync(&app, Trigger::Automated, at(13)),
            Ok(false)
        );
        let permitted =
            project.permits_running_sync(&app, Trigger::Automated, at(began_hour), at(13));
        assert_eq!(permitted, Ok(expected), "{windows:?}");
    };
    let (noon, morning) = ("0 12 * * *", "0 10 * * *");
    check(&[("deny", noon, true)], 11, true);
    check(&[("deny", noon, true)], 12, false);
    check(&[("deny", noon, true), ("deny", noon, false)], 11, false);
    check(&[("allow", morning, true)], 11, true);
    check(&[("allow", morning, true)], 9, false);
    check(&[("allow", morning, false)], 11, false);
}

#[test]
fn a_global_projects_accounts_come_after_a_projects_own() {
    let with_account = |name: &str, namespace: &str| {
        let account = json!({"server": "*", "namespace": namespace, "defaultServiceAccount": name});
        stored(
            name,
            json!({}),
            json!({"destinationServiceAccounts": [account]}),
        )
    };
    let mut merged = with_account("own", "x");
    merged.spec.inherit(&with_account("global", "*").spec);
    let user = |namespace| {
        let app = app("argocd", json!({"destination": {"namespace": namespace}}));
        Project::alone(merged.clone())
            .service_account(&app, &cluster("a"))
            .unwrap()
    };
    assert_eq!(
        [user("x"), user("y")],
        [
            "system:serviceaccount:x:own",
            "system:serviceaccount:y:global"
        ]
    );
}

#[test]
fn only_a_missing_account_falls_back_and_only_when_not_enforced() {
    let project = project(json!({"destinationServiceAccounts": [
        {"server": "https://b", "namespace": "*", "defaultServiceAccount": "*"},
    ]}));
    let user = |cluster_name, enforced: &str| {
        let data = [("enabled", "true"), ("enforced", enforced)];
        let data = data.map(|(k, v)| (format!("application.sync.impersonation.{k}"), v.into()));
        let settings = Settings::parse(&data.into()).unwrap();
        project.impersonated_user(&app("argocd", json!({})), &cluster(cluster_name), &settings)
    };
    assert_eq!(user("a", "false"), Ok(None));
    assert!(user("a", "").is_err() && user("a", "False").is_err() && user("b", "false").is_err());
}
