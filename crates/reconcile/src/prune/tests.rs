use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tiphys_argocd::names::{annotation, finalizer};
use tiphys_argocd::{Freshness, Rendered, RenderedSource};
use tiphys_sync::{HoldKind, Reprieve, Reprieves};

use super::*;
use crate::app::{Applications, StoredApp};
use crate::compare::tests::Shop;
use crate::definitions::{Compiler, Definitions, Inputs};
use crate::fixtures::{application, start};
use crate::mirror::Update;
use crate::next::Level;
use crate::refresh::{Due, Refresh};
use crate::{Config, Now};

const SECOND: Duration = Duration::from_secs(1);

/// `default` and `other` permit everything, and `tenant` only its own namespace.
fn definitions() -> Arc<Definitions> {
    fn named<T: serde::de::DeserializeOwned>(
        name: &str,
        mut it: Value,
    ) -> Update<(String, Option<T>)> {
        it["metadata"]["name"] = name.into();
        Update::Upsert((name.into(), Some(serde_json::from_value(it).unwrap())))
    }
    let mut inputs = Inputs::default();
    inputs.config_maps.apply(named("argocd-cm", json!({})));
    for (name, namespace, kind) in [
        ("default", "*", "*"),
        ("other", "*", "*"),
        ("tenant", "own", "None"),
    ] {
        let spec = json!({
            "sourceRepos": ["*"],
            "destinations": [{"server": "*", "namespace": namespace}],
            "clusterResourceWhitelist": [{"group": "*", "kind": kind}],
        });
        inputs.projects.apply(named(name, json!({"spec": spec})));
    }
    // In base64: `far`, and `https://far.example`.
    let data = json!({"name": "ZmFy", "server": "aHR0cHM6Ly9mYXIuZXhhbXBsZQ=="});
    let labels = json!({"argocd.argoproj.io/secret-type": "cluster"});
    (inputs.secrets).apply(named(
        "far",
        json!({"metadata": {"labels": labels}, "data": data}),
    ));
    let compiler = Compiler {
        scripts: Arc::default(),
        jq_timeout: SECOND,
    };
    Arc::new(compiler.compile(&inputs, None))
}

/// From `Kind/name` or `Kind/namespace/name`.
fn object(label: &str) -> Value {
    let parts: Vec<_> = label.split('/').collect();
    let (kind, name) = (parts[0], parts[parts.len() - 1]);
    let api_version = match kind {
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
        "Widget" => "example.com/v1",
        _ => "v1",
    };
    json!({
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": name, "namespace": if parts.len() == 3 { parts[1] } else { "" }},
        "spec": {"group": "example.com", "names": {"kind": "Widget"}},
    })
}

/// An Application that was compared at `revision`, and wanted these objects.
fn app(name: &str, revision: &str, wanted: &[&str], edit: Value) -> Value {
    let mut app = json!(application(
        json!({"metadata": {"name": name, "uid": name}})
    ));
    json_patch::merge(&mut app, &edit);
    let resources = wanted.iter().map(|label| {
        let key = object(label).key();
        json!({"group": key.group, "kind": key.kind, "namespace": key.namespace, "name": key.name})
    });
    let compared =
        json!({"source": app["spec"]["source"], "destination": app["spec"]["destination"]});
    app["status"]["sync"] =
        json!({"status": "Synced", "revision": revision, "comparedTo": compared});
    app["status"]["resources"] = resources.collect();
    app
}

fn in_another_repository() -> Value {
    json!({"spec": {"source": {"repoURL": "https://git.example/other"}}})
}

/// `web` is at the commit `abc`.
struct Fleet {
    web: Application,
    applications: Applications,
    definitions: Arc<Definitions>,
    ledger: Mutex<Ledger>,
    jobs: Vec<Job>,
    now: Now,
}

impl Fleet {
    fn of(others: impl IntoIterator<Item = Value>) -> Self {
        let (web, applications) = (app("web", "abc", &[], json!({})), Applications::default());
        let all: Vec<_> = [web.clone()].into_iter().chain(others).collect();
        let stored = all
            .iter()
            .map(|it| StoredApp::read(it.to_string().as_bytes()).unwrap());
        applications.apply(Update::Listed(stored.collect()));
        let web = all.into_iter().rfind(|it| it.name() == "web").unwrap();
        Self {
            web: serde_json::from_value(web).unwrap(),
            applications,
            definitions: definitions(),
            ledger: Mutex::default(),
            jobs: Vec::new(),
            now: start(),
        }
    }

    /// What becomes of an object that `web` lets go of.
    fn fate(&mut self, live: &Value) -> String {
        let (config, mut shop) = (Config::new("argocd"), Shop::new(json!({})));
        shop.git = Ok(Vec::new());
        let comparison = shop.compare(&refresh(&shop, self.now).request);
        let findings = Inquiry {
            app: &self.web,
            scope: &Scope::of(&self.web, &self.definitions, &config).unwrap(),
            config: &config,
            applications: &self.applications,
            has_objects_of: &|instance| instance == "seen-here",
            comparison: (!self.web.metadata.is_deleting()).then_some(&comparison),
            doomed: &[Doomed::new(live)],
        }
        .run(&self.ledger, self.now);
        self.jobs.extend(findings.jobs);
        match findings.reprieves.into_values().next() {
            None => "deleted".into(),
            Some(Reprieve::Undecided) => "undecided".into(),
            Some(Reprieve::HandOver(heir)) => format!("to {}", heir.instance),
            Some(Reprieve::PutOff(hold)) => hold.reason,
        }
    }

    /// Answers every job with these objects at `abc`, or with a failure. Says what was asked.
    fn render(&mut self, objects: Option<&[&str]>) -> Vec<String> {
        let mut asked = Vec::new();
        for job in self.jobs.drain(..) {
            let revision = match job.freshness {
                Freshness::Cached => job.revisions.join(","),
                _ => "resolved".into(),
            };
            asked.push(format!("{}@{revision}", job.app.key.name));
            let claims = objects.and_then(|objects| {
                let mut rendered = Rendered::default();
                rendered.sources.push(RenderedSource {
                    manifests: objects.iter().map(|it| object(it).to_string()).collect(),
                    ..RenderedSource::default()
                });
                Claims::of_render(&rendered, "shop", |kind| Some(kind.kind != "Namespace"))
            });
            let answer = claims.map(|it| (vec!["abc".into()], it));
            self.ledger.lock().handle_rendered(job, answer, self.now);
        }
        asked
    }

    fn store(&self, mut app: Value, version: usize) {
        app["metadata"]["resourceVersion"] = version.to_string().into();
        let stored = StoredApp::read(app.to_string().as_bytes()).unwrap();
        self.applications.apply(Update::Upsert(stored));
    }

    fn report(&mut self, message: &str) {
        let condition = deletion_condition(&self.web, message, self.now);
        self.web.status.conditions = vec![condition];
    }

    fn approve(&mut self, at: Now) {
        let annotations = &mut self.web.metadata.annotations;
        annotations.insert(annotation::DELETION_APPROVED.into(), at.time().to_string());
    }
}

fn refresh(shop: &Shop, now: Now) -> Refresh {
    let due = Due {
        level: Level::Target,
        hard: false,
        may_go_unrecorded: false,
    };
    Refresh::new(&shop.app, due, now)
}

#[track_caller]
fn check(doomed: &str, wanted: &str, edit: Value, expected: &str) {
    let mut fleet = Fleet::of([app("b", "abc", &[wanted], edit)]);
    assert_eq!(fleet.fate(&object(doomed)), expected);
    assert!(fleet.jobs.is_empty());
}

const MAP: &str = "ConfigMap/shop/a";
const B_LIVES_IN_IT: &str = "Namespace shop would take objects of application argocd/b with it";

#[test]
fn a_render_is_not_made_once_the_status_is_of_that_commit() {
    for (refreshed_at, renders, fate) in [("abc", 0, "to b"), ("other", 1, "undecided")] {
        let mut fleet = Fleet::of([app("b", "old", &[], json!({}))]);
        assert_eq!(fleet.fate(&object(MAP)), "undecided");
        let wanted = if renders == 0 { &[MAP][..] } else { &[] };
        fleet.store(app("b", refreshed_at, wanted, json!({})), 2);
        let job = fleet.jobs.pop().unwrap();
        let job = (fleet.ledger.lock()).unless_overtaken(job, &fleet.applications);
        assert_eq!(job.iter().count(), renders);
        assert_eq!(fleet.ledger.lock().is_idle(), renders == 0);
        assert_eq!(fleet.fate(&object(MAP)), fate);
    }
}

#[test]
fn an_object_that_another_wants_is_handed_over() {
    check(MAP, MAP, json!({}), "to b");
    check(MAP, MAP, in_another_repository(), "to b");
    check("Namespace/shop", "Namespace/shop", json!({}), "to b");
    check(MAP, "ConfigMap/elsewhere/a", json!({}), "deleted");
    check(MAP, "Secret/shop/a", json!({}), "deleted");
    let paused = json!({"metadata": {"annotations": {annotation::SKIP_RECONCILE: "true"}}});
    check(MAP, MAP, paused, "to b");
    let by_name = json!({"spec": {"destination": {"server": null, "name": "in-cluster"}}});
    check(MAP, MAP, by_name, "to b");
    let elsewhere = json!({"spec": {"destination": {"server": "https://far.example"}}});
    check(MAP, MAP, elsewhere.clone(), "deleted");
    let mut by_another_url = Fleet::of([app("seen-here", "abc", &[MAP], elsewhere)]);
    assert_eq!(by_another_url.fate(&object(MAP)), "to seen-here");
    let going = json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}});
    check(MAP, MAP, going, "deleted");
}

#[test]
fn a_namespace_or_a_crd_waits_for_what_it_would_take_along() {
    check("Namespace/shop", MAP, json!({}), B_LIVES_IN_IT);
    check("Namespace/old", MAP, json!({}), "deleted");
    let crd = "CustomResourceDefinition/widgets";
    let waits =
        "CustomResourceDefinition widgets would take objects of application argocd/b with it";
    check(crd, "Widget/shop/w", json!({}), waits);
    check(crd, MAP, json!({}), "deleted");
}

#[test]
fn a_tenant_pins_nothing_outside_its_project_and_learns_nothing_of_another() {
    let tenant = || json!({"spec": {"project": "tenant", "destination": {"namespace": "own"}}});
    check(MAP, MAP, tenant(), "deleted");
    check("Namespace/shop", MAP, tenant(), "deleted");
    check("Namespace/own", "Namespace/own", tenant(), "deleted");
    let unnamed = "Namespace own would take objects of an application of another project with it";
    check("Namespace/own", "ConfigMap/own/a", tenant(), unnamed);

    let mut fleet = Fleet::of([app("b", "old", &[], tenant())]);
    assert_eq!(fleet.fate(&object(MAP)), "deleted");
    assert!(fleet.jobs.is_empty());
}

#[test]
fn an_approval_counts_only_once_the_hold_has_been_reported() {
    let (mut fleet, namespace) = (
        Fleet::of([app("b", "abc", &[MAP], json!({}))]),
        object("Namespace/shop"),
    );
    fleet.approve(fleet.now);
    fleet.now = fleet.now + SECOND;
    assert_eq!(fleet.fate(&namespace), B_LIVES_IN_IT);
    fleet.report("Still in use: ");
    assert_eq!(fleet.fate(&namespace), B_LIVES_IN_IT);
    fleet.approve(fleet.now);
    assert_eq!(fleet.fate(&namespace), "deleted");
    assert_eq!(fleet.fate(&object(MAP)), "to b");
}

#[test]
fn a_sibling_that_is_behind_is_rendered_once_at_the_commit() {
    let by_ssh = json!({"spec": {"source": {"repoURL": "git@git.example:shop.git", "targetRevision": "HEAD"}}});
    let mut fleet = Fleet::of([
        app("b", "old", &[], by_ssh),
        app("c", "old", &[], in_another_repository()),
    ]);
    assert_eq!(fleet.fate(&object(MAP)), "undecided");
    assert_eq!(fleet.fate(&object(MAP)), "undecided");
    assert_eq!(fleet.render(Some(&["ConfigMap/a"])), ["b@abc"]);
    assert_eq!(fleet.fate(&object(MAP)), "to b");
    assert_eq!(fleet.fate(&object("Namespace/shop")), B_LIVES_IN_IT);
    assert_eq!(fleet.fate(&object("ConfigMap/shop/z")), "deleted");
    assert!(fleet.jobs.is_empty());
}

#[test]
fn a_change_counts_in_the_very_next_inquiry() {
    let (mut fleet, map) = (Fleet::of([app("b", "abc", &[], json!({}))]), object(MAP));
    assert_eq!(fleet.fate(&map), "deleted");
    fleet.store(app("b", "abc", &[MAP], json!({})), 2);
    assert_eq!(fleet.fate(&map), "to b");
    fleet.store(app("b", "abc", &[], json!({})), 3);
    assert_eq!(fleet.fate(&map), "deleted");
    fleet.store(app("c", "old", &[], json!({})), 4);
    assert_eq!(fleet.fate(&map), "undecided");
    fleet.render(Some(&[MAP]));
    assert_eq!(fleet.fate(&map), "to c");

    // More changes than are remembered.
    fleet.store(app("a", "abc", &[MAP], json!({})), 5);
    (6..1_100).for_each(|version| fleet.store(app("b", "abc", &[], json!({})), version));
    assert_eq!(fleet.fate(&map), "to a");
}

#[test]
fn the_inquiries_of_one_commit_look_at_each_application_a_few_times() {
    const APPS: usize = 200;
    let label = |n: usize| format!("ConfigMap/team-{n}/settings");
    let member = |n: usize, at| app(&format!("app-{n}"), at, &[&label(n)], json!({}));
    let mut fleet = Fleet::of((0..APPS).map(|n| member(n, "old")));
    for _ in 0..APPS {
        assert_eq!(fleet.fate(&object(MAP)), "undecided");
    }
    assert_eq!(fleet.render(Some(&[])).len(), APPS);
    for n in 0..APPS {
        assert_eq!(fleet.fate(&object(MAP)), "deleted");
        assert_eq!(fleet.fate(&object(&label(n))), format!("to app-{n}"));
        fleet.store(member(n, "abc"), 2);
    }
    let looks = fleet.ledger.lock().looks;
    assert!(looks < 6 * APPS, "{looks}");
}

#[test]
fn one_render_resolves_a_branch_for_all_that_follow_it() {
    let on_main = |name, at| {
        app(
            name,
            at,
            &[],
            json!({"spec": {"source": {"targetRevision": "main"}}}),
        )
    };
    let mut fleet = Fleet::of([
        on_main("b", "abc"),
        on_main("c", "abc"),
        on_main("d", "old"),
    ]);
    for asked in ["b@resolved", "d@abc"] {
        assert_eq!(fleet.fate(&object(MAP)), "undecided");
        assert_eq!(fleet.render(Some(&[])), [asked]);
    }
    assert_eq!(fleet.fate(&object(MAP)), "deleted");
}

#[test]
fn a_sibling_that_has_just_broken_holds_prunes_for_two_minutes() {
    let (mut fleet, began) = (Fleet::of([app("b", "old", &[], json!({}))]), start());
    while fleet.fate(&object(MAP)) != "deleted" {
        fleet.render(None);
        fleet.now = fleet.now + 5 * SECOND;
        assert!(fleet.now.since(began.instant) < 140 * SECOND);
    }
    assert!(fleet.now.since(began.instant) >= 120 * SECOND);
}

#[test]
fn a_sibling_that_has_long_been_broken_is_tried_once_and_keeps_what_it_last_synced() {
    let error = json!({"type": "ComparisonError", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let result = json!({"kind": "ConfigMap", "namespace": "shop", "name": "a", "status": "Synced"});
    let status =
        json!({"conditions": [error], "operationState": {"syncResult": {"resources": [result]}}});
    let mut broken = app("b", "", &[], json!({"status": status}));
    broken["status"]["sync"]["status"] = "Unknown".into();
    let (mut fleet, other) = (Fleet::of([broken]), object("ConfigMap/shop/z"));
    assert_eq!(fleet.fate(&other), "undecided");
    fleet.render(None);
    assert_eq!(fleet.fate(&other), "deleted");
    assert_eq!(fleet.fate(&object(MAP)), "to b");
}

#[test]
fn renders_that_never_end_delay_a_sync_for_half_a_minute_and_its_prunes_for_five() {
    let mut fleet = Fleet::of([app("b", "old", &[], json!({}))]);
    assert_eq!(fleet.fate(&object(MAP)), "undecided");
    fleet.now = fleet.now + 30 * SECOND;
    for cause in ["one", "another"] {
        assert_eq!(
            fleet.fate(&object(MAP)),
            "other applications are still being rendered"
        );
        fleet.report(&format!("Not yet known to be unused: {cause}"));
        fleet.now = fleet.now + 150 * SECOND;
    }
    assert_eq!(fleet.fate(&object(MAP)), "deleted");
}

#[test]
fn an_heir_that_is_behind_does_not_prune_what_it_was_given() {
    let mut given = object(MAP);
    given.set_at(&["metadata", "annotations", HANDED_OVER], "7".into());
    for (at_head, expected) in [
        (MAP, "a newer commit has ConfigMap a in it"),
        ("Secret/s", "deleted"),
    ] {
        let mut fleet = Fleet::of([]);
        assert_eq!(fleet.fate(&given), "undecided");
        let job = fleet.jobs.pop().unwrap();
        let mut rendered = Rendered::default();
        rendered.sources.push(RenderedSource {
            manifests: vec![object(at_head).to_string()],
            ..RenderedSource::default()
        });
        let claims = Claims::of_render(&rendered, "shop", |_| None).unwrap();
        (fleet.ledger.lock()).handle_rendered(job, Some((vec!["newer".into()], claims)), fleet.now);
        assert_eq!(fleet.fate(&given), expected);
    }
}

#[test]
fn children_of_one_deleted_parent_do_not_wait_for_each_other() {
    let fate = |parent_is_going: bool, options: &str| {
        let child = |name: &str, going: bool| {
            let id = format!("root:argoproj.io/Application:argocd/{name}");
            let mut edit = in_another_repository();
            edit["metadata"] = json!({
                "annotations": {annotation::TRACKING_ID: id, annotation::SYNC_OPTIONS: options},
                "deletionTimestamp": going.then_some("2027-01-01T00:00:00Z"),
            });
            edit
        };
        let mut root = in_another_repository();
        root["metadata"] = json!({
            "finalizers": [finalizer::RESOURCES],
            "deletionTimestamp": parent_is_going.then_some("2027-01-01T00:00:00Z"),
        });
        let mut web = child("web", true);
        web["spec"] = json!({});
        let mut web = app("web", "abc", &[], web);
        web["metadata"]["resourceVersion"] = "2".into();
        let mut fleet = Fleet::of([
            app("root", "abc", &[], root),
            app("b", "abc", &[MAP], child("b", false)),
            web,
        ]);
        fleet.fate(&object("Namespace/shop"))
    };
    assert_eq!(fate(true, ""), "deleted");
    assert_eq!(fate(true, "Delete=false"), B_LIVES_IN_IT);
    assert_eq!(fate(false, ""), B_LIVES_IN_IT);
}

/// Whether an automated sync from the objects numbered `live` to those numbered `git` is braked.
fn is_braked(live: std::ops::Range<u32>, git: std::ops::Range<u32>, edit: Value) -> bool {
    is_braked_under(PruneLimit::default(), live, git, edit)
}

fn is_braked_under(
    fleet: PruneLimit,
    live: std::ops::Range<u32>,
    git: std::ops::Range<u32>,
    edit: Value,
) -> bool {
    let maps =
        |numbers: std::ops::Range<u32>| numbers.map(|n| (&*n.to_string().leak(), "")).collect();
    let mut shop = Shop::new(edit);
    (shop.live, shop.git) = (maps(live), Ok(maps(git)));
    let comparison = shop.compare(&refresh(&shop, start()).request);
    let doomed = Doomed::by_sync(&shop.app, &shop.scope, &comparison, Options::from_list(&[]));
    let mut reprieves = Reprieves::new();
    apply_limit(&shop.app, fleet, &comparison, &doomed, &mut reprieves);
    let is_limit = |it: &Reprieve| matches!(it, Reprieve::PutOff(it) if it.kind == HoldKind::Limit);
    doomed
        .iter()
        .all(|it| reprieves.get(&it.key).is_some_and(is_limit))
}

#[test]
fn the_limit_is_a_net_loss_of_ten_objects_and_more_than_half() {
    assert!(is_braked(0..50, 0..1, json!({})));
    assert!(is_braked(0..19, 0..9, json!({})));
    assert!(is_braked(0..50, 50..60, json!({})));
    assert!(!is_braked(0..20, 0..10, json!({})));
    assert!(!is_braked(0..10, 0..1, json!({})));
    assert!(!is_braked(0..50, 50..99, json!({})));
}

#[test]
fn the_application_can_lift_or_set_its_limit() {
    let limit = |text| json!({"metadata": {"annotations": {annotation::PRUNE_LIMIT: text}}});
    assert!(!is_braked(
        0..50,
        0..1,
        json!({"spec": {"syncPolicy": {"automated": {"allowEmpty": true}}}})
    ));
    assert!(!is_braked(0..50, 0..1, limit("100")));
    assert!(is_braked(0..50, 0..39, limit(" 20% ")));
    assert!(!is_braked(0..50, 0..40, limit("20")));
    assert!(is_braked(0..50, 0..40, limit("most")));

    assert!(!is_braked_under(PruneLimit(100), 0..50, 0..1, json!({})));
    assert!(is_braked_under(PruneLimit(10), 0..50, 0..40, json!({})));
    assert!(is_braked_under(PruneLimit(100), 0..50, 0..1, limit("50")));
}

#[test]
fn a_sync_of_stocks_shows_whether_the_limit_would_have_stopped_it() {
    let foreseen = |pruned: usize, automated: bool| {
        let child = |n| json!({"group": "argoproj.io", "kind": "Application", "name": format!("c{n}"), "status": "Pruned"});
        let state = json!({
            "operation": {"initiatedBy": {"automated": automated}},
            "syncResult": {"resources": Vec::from_iter((0..pruned).map(child))},
        });
        let status =
            json!({"resources": [{"name": "kept", "status": "Synced"}], "operationState": state});
        foresee_limit(
            &application(json!({"status": status})),
            PruneLimit::default(),
        )
    };
    assert_eq!(
        foreseen(3, true).unwrap(),
        "an automated sync would shrink the application from 4 objects to 1, and it may lose 50%"
    );
    assert_eq!((foreseen(2, true), foreseen(3, false)), (None, None));
}
