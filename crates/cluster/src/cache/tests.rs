//! The cache alone, with the tests in the place of its tasks and its clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tiphys_argocd::{ClusterSecret, HealthStatus, Settings};
use tiphys_client::{Catalog, Error, Resource, Status};
use tiphys_diff::UpdateFilter;
use tiphys_health::Assessor;
use tiphys_object::{GroupKind, Manifest, ObjectKey, Str};

use super::queue::LISTS_AT_ONCE;
use super::*;

const MAP: &str = "ConfigMap";
const TELL_ALL: Effect = Effect::Tell(Change::Availability);

/// A cluster with ConfigMaps, Secrets, Services and Widgets, and the Application `web` in `n0`.
struct World {
    cache: Cache,
    now: Instant,
    /// The last `resourceVersion` given out.
    version: u64,
}

impl World {
    /// Discovered, with nothing listed. No `namespaces` means the whole cluster.
    fn new(namespaces: usize, settings: &[(&str, &str)]) -> Self {
        let data = settings.iter().map(|(k, v)| (k.to_string(), v.to_string()));
        let settings = Arc::new(Settings::parse(&BTreeMap::from_iter(data)).unwrap());
        let assessor = Arc::new(Assessor::new(Arc::default(), &settings));
        let updates = UpdateFilter::new(&settings, Duration::from_secs(1));
        let rules = Arc::new(CacheRules::new(settings, assessor, updates));
        let secret = ClusterSecret {
            namespaces: (0..namespaces).map(|index| format!("n{index}")).collect(),
            ..ClusterSecret::default()
        };
        let (now, wall) = (Instant::now(), jiff::Timestamp::UNIX_EPOCH);
        let mut world = Self {
            cache: Cache::new(secret, rules, Arc::new(|_| true), now, wall),
            now,
            version: 100,
        };
        let kinds = [
            Resource::config_maps(),
            Resource::secrets(),
            Resource::namespaced("v1", "Service", "services"),
            Resource::namespaced("a.test/v1", "Widget", "widgets"),
        ];
        world.discover(Catalog::of("v1.34.0", kinds));
        world
    }

    /// Listed and watched, with the ConfigMap `a`, which `web` has looked at.
    fn running(settings: &[(&str, &str)]) -> Self {
        let mut world = Self::new(0, settings);
        let map = world.object(MAP, "a");
        for key in Vec::from_iter(world.cache.watches.keys().cloned()) {
            let objects = Vec::from_iter((key.kind.kind == MAP).then(|| map.clone()));
            world.list(&key, &objects);
        }
        assert_eq!(world.look(&[]), "a");
        world.effects();
        world
    }

    fn discover(&mut self, catalog: Catalog) {
        (self.cache).handle_discovery(Ok(Arc::new(catalog)), self.now, self.now);
    }

    fn fail_discovery_of(&mut self, api_version: &str) {
        let catalog = self.cache.catalog().unwrap();
        self.discover(catalog.with_failure(api_version, refusal(503)));
    }

    fn wait(&mut self, seconds: f64) {
        self.now += Duration::from_secs_f64(seconds);
    }

    fn id(&self, kind: &str) -> WatchId {
        let (key, watch) = self.cache.watch_over(&key(kind, "")).unwrap();
        WatchId {
            key: key.clone(),
            serial: watch.serial,
        }
    }

    /// The next state of one of `web`'s objects.
    fn object(&mut self, kind: &str, name: &str) -> Value {
        self.version += 1;
        let mut object = json!({"apiVersion": "v1", "kind": kind, "metadata": {
            "name": name, "namespace": "n0", "uid": name, "resourceVersion": self.version.to_string(),
        }});
        Settings::default().tracking.stamp(&mut object, "web", "n0");
        object
    }

    fn entry(&self, object: &Value, scripts: Scripts) -> Arc<Entry> {
        let (json, gvk) = (object.to_string(), Arc::new(object.gvk()));
        let reading = (self.cache.reader()).read(json.as_bytes(), &gvk, Depth::Content, scripts);
        Arc::new(reading.unwrap().entry)
    }

    fn list(&mut self, key: &WatchKey, objects: &[Value]) {
        let id = WatchId {
            key: key.clone(),
            serial: self.cache.watches[key].serial,
        };
        let entries = objects.iter().map(|it| self.entry(it, Scripts::Run));
        let (entries, version, now) = (entries.collect(), self.version.to_string(), self.now);
        self.cache.end_turn(&id);
        self.cache.handle_list(&id, entries, &version, now, now);
        self.cache.handle_watching(&id, &version, now);
    }

    fn event(&mut self, object: &Value, exists: bool) {
        let (id, entry) = (self.id(object.kind()), self.entry(object, Scripts::Run));
        self.cache.handle_event(&id, entry, exists, self.now);
    }

    fn cut(&mut self, kind: &str) {
        (self.cache).handle_cut(&self.id(kind), broken_link(), self.now);
    }

    fn reopen(&mut self, kind: &str) {
        (self.cache).handle_watching(&self.id(kind), &self.version.to_string(), self.now);
    }

    fn fail(&mut self, kind: &str, cause: Error) -> Recovery {
        (self.cache).handle_failure(&self.id(kind), cause, false, self.now)
    }

    fn effects(&mut self) -> Vec<Effect> {
        self.cache.take_effects()
    }

    fn lists_started(&mut self) -> Vec<WatchKey> {
        let lists = self.effects().into_iter().filter_map(|it| match it {
            Effect::StartList(key) => Some(key),
            _ => None,
        });
        lists.collect()
    }

    fn answer(
        &mut self,
        targets: &[ObjectKey],
        asked_at: Instant,
    ) -> Answer<Result<View, LiveError>> {
        let targets: Vec<_> = targets
            .iter()
            .map(|key| (key.clone(), "v1".into()))
            .collect();
        let query = Query {
            instance: "web",
            targets: &targets,
            last_seen: &[],
            asked_at,
        };
        self.cache.look(query, self.now)
    }

    /// The names of `web`'s objects, with `?` for those to be read from the server.
    fn look(&mut self, targets: &[ObjectKey]) -> String {
        match self.answer(targets, self.now) {
            Answer::Later(_) => "wait".into(),
            Answer::Now(Err(error)) => error.to_string(),
            Answer::Now(Ok(view)) => {
                let found = view.found.objects.keys().map(|key| key.name.to_string());
                let to_fetch = view.to_fetch.iter().map(|it| format!("{}?", it.key.name));
                Vec::from_iter(found.chain(to_fetch)).join(" ")
            }
        }
    }

    fn is_ready(&mut self) -> bool {
        matches!(self.cache.ready(self.now), Answer::Now(Ok(_)))
    }

    /// Answers every sample as a server at `version` that has these names, UIDs and versions.
    fn verify(&mut self, samples: &[Sample], version: u64, objects: &[(&str, &str, u64)]) {
        let objects = objects.iter().map(|(name, uid, version)| {
            (
                Str::from(*name),
                ((*uid).into(), version.to_string().into()),
            )
        });
        let server = ServerList {
            resource_version: version.to_string(),
            by_name: objects.collect(),
        };
        for sample in samples {
            self.cache.handle_sample(sample, &server, self.now);
        }
    }

    /// After how many seconds everything is listed again, if within two minutes.
    fn seconds_until_relist(&mut self) -> Option<u32> {
        (0..120).find(|_| {
            self.cache.expire_mismatches(self.now);
            self.wait(1.0);
            self.cache.progress().done == 0
        })
    }

    fn health(&self, name: &str) -> Option<HealthStatus> {
        self.cache
            .store()
            .entry(&key(MAP, name))?
            .node
            .health()?
            .status
    }
}

fn key(kind: &str, name: &str) -> ObjectKey {
    let group = if kind == "Widget" { "a.test" } else { "" };
    ObjectKey::new(group, kind, "n0", name)
}

fn refusal(code: u16) -> Error {
    let message = format!("refused with {code}");
    Error::from(Status {
        code,
        message,
        ..Status::default()
    })
}

fn broken_link() -> Error {
    Error::Unreachable {
        request: "Get".into(),
        cause: "reset".into(),
    }
}

#[test]
fn a_kind_that_is_not_listed_never_reads_as_empty() {
    let mut world = World::new(0, &[]);
    let target = [key(MAP, "a")];
    assert!(!world.is_ready());
    assert_eq!(world.look(&target), "wait");

    world.list(&world.id("Secret").key, &[]);
    world.wait(10.0);
    assert!(world.is_ready());
    assert_eq!(
        world.look(&target),
        "still waiting for the list of ConfigMap: the cluster is being listed, and 1 of 4 lists are done"
    );
    assert_eq!(world.look(&[key("Secret", "s")]), "");

    world.list(&world.id(MAP).key, &[]);
    assert!(world.effects().contains(&TELL_ALL));
    assert_eq!(world.look(&target), "");
}

#[test]
fn a_report_from_a_replaced_watch_changes_nothing() {
    let mut world = World::running(&[]);
    let (old, now) = (world.id(MAP), world.now);
    world.cache.relist_all(now);
    world.cache.handle_list(&old, Vec::new(), "200", now, now);
    world.cache.handle_watching(&old, "200", now);
    assert!(world.cache.store().entry(&key(MAP, "a")).is_some());
    assert_eq!(world.look(&[]), "wait");
}

#[test]
fn our_own_write_is_waited_for_and_then_read_from_the_server() {
    let mut world = World::running(&[]);
    let next = world.object(MAP, "a");
    let written = Written::Version {
        key: key(MAP, "a"),
        version: world.version,
    };
    world.cache.handle_write(&key(MAP, "a"), written, world.now);
    assert_eq!(world.look(&[]), "wait");
    world.wait(0.5);
    assert_eq!(world.look(&[]), "a?");
    world.event(&next, true);
    assert_eq!(world.look(&[]), "a");
}

#[test]
fn a_kind_is_skipped_only_when_it_stays_unserved_or_its_denial_is_respected() {
    for (code, is_respected, seconds, is_skipped) in [
        (404, false, 1.0, false),
        (404, false, 6.0, true),
        (403, false, 600.0, false),
        (403, true, 0.0, true),
        (500, false, 600.0, false),
    ] {
        let mut world = World::running(&[]);
        assert!(!world.fail(MAP, refusal(code)).is_skipped);
        world.wait(seconds);
        let (id, now) = (world.id(MAP), world.now);
        let recovery = (world.cache).handle_failure(&id, refusal(code), is_respected, now);
        assert_eq!(recovery.is_skipped, is_skipped, "{code} after {seconds} s");
        assert_eq!(world.cache.leaves_out(&key(MAP, "a")), is_skipped);
    }
}

#[test]
fn a_watch_that_is_cut_and_resumes_tells_nobody() {
    let mut world = World::running(&[]);
    for _ in 0..6 {
        world.wait(30.0);
        world.cut(MAP);
        assert_eq!(world.look(&[]), "wait");
        assert_eq!(world.cache.info(world.now).unlisted, []);
        world.wait(0.1);
        world.reopen(MAP);
        assert_eq!(world.look(&[]), "a");
        assert_eq!(world.effects(), [Effect::Verify]);
    }
    world.wait(400.0);
    world.reopen(MAP);
    assert_eq!(world.effects(), [], "the server ended that one on time");
}

#[test]
fn a_cut_after_the_question_does_not_delay_the_answer() {
    let mut world = World::running(&[]);
    let asked_at = world.now;
    world.wait(0.1);
    world.cut(MAP);
    let answer = world.answer(&[], asked_at);
    assert!(matches!(answer, Answer::Now(Ok(view)) if view.found.unlisted.is_empty()));
}

#[test]
fn a_cut_that_lasts_is_a_failure_and_its_end_is_told() {
    let mut world = World::running(&[]);
    world.cut(MAP);
    world.wait(2.0);
    assert_eq!(world.look(&[]), "failed to list ConfigMap: Get: reset");
    world.reopen(MAP);
    assert!(world.effects().contains(&TELL_ALL));

    world.cut(MAP);
    assert!(world.fail(MAP, broken_link()).awaits_discovery);
    assert!(world.effects().contains(&TELL_ALL));
}

#[test]
fn with_many_namespaces_an_application_waits_for_its_own_lists_only() {
    let mut world = World::new(200, &[]);
    let first = world.lists_started();
    assert_eq!(first.len(), LISTS_AT_ONCE);
    assert!(world.is_ready());

    let target = [ObjectKey::new("", MAP, "n99", "a")];
    assert_eq!(world.look(&target), "wait");
    let [own] = world.lists_started().try_into().unwrap();
    assert!(own.covers(&target[0]));
    assert_eq!(world.cache.watches[&own].depth, Depth::AsNeeded);
    world.list(&own, &[]);
    assert_eq!(world.look(&target), "");

    // The rest of its namespace is next, and everybody is told once, at the end.
    world.wait(60.0);
    let (mut running, mut order, mut told) = (first, Vec::new(), 0);
    while let Some(key) = running.pop() {
        world.list(&key, &[]);
        for effect in world.effects() {
            told += usize::from(effect == TELL_ALL);
            if let Effect::StartList(key) = effect {
                order.push(key.namespace.clone());
                running.push(key);
            }
        }
    }
    assert_eq!(order[..3], ["n99"; 3]);
    assert_eq!((world.cache.progress().done, told), (800, 1));
}

#[test]
fn a_hook_without_a_name_waits_for_the_first_list_of_its_kind() {
    let mut world = World::new(200, &[]);
    assert_eq!(world.look(&[key("Secret", "")]), "wait");
    world.list(&world.id("Secret").key, &[]);
    assert_eq!(world.look(&[key("Secret", "")]), "");
}

#[test]
fn a_server_that_is_not_the_one_listed_is_listed_again() {
    // The cache has `a` at version 101, and has seen everything up to 110.
    for (case, version, objects, looks, relists_after) in [
        ("the same", 500, &[("a", "a", 101)][..], "a", None),
        ("a standby without it", 500, &[], "a?", Some(2)),
        (
            "a standby with its own",
            500,
            &[("a", "other", 300)],
            "a?",
            Some(2),
        ),
        (
            "a backup that has moved on",
            500,
            &[("a", "a", 90)],
            "a?",
            Some(2),
        ),
        (
            "a backup just restored",
            105,
            &[("a", "a", 101)],
            "a?",
            Some(0),
        ),
        (
            "a watch that brings nothing",
            500,
            &[("a", "a", 300)],
            "a?",
            Some(60),
        ),
    ] {
        let mut world = World::running(&[]);
        world.version = 110;
        world.cut(MAP);
        world.reopen(MAP);
        world.wait(1.0);
        world.verify(&world.cache.sample_cluster(), version, objects);
        assert_eq!(world.look(&[]), looks, "{case}");
        assert_eq!(world.seconds_until_relist(), relists_after, "{case}");
    }
}

#[test]
fn a_difference_that_the_watch_explains_lists_nothing() {
    for is_explained_first in [false, true] {
        let mut world = World::running(&[]);
        let (samples, last) = (world.cache.sample_cluster(), world.object(MAP, "a"));
        if is_explained_first {
            world.event(&last, false);
            world.verify(&samples, 500, &[]);
        } else {
            world.verify(&samples, 500, &[]);
            world.event(&last, false);
        }
        assert_eq!(world.seconds_until_relist(), None);
    }
}

#[test]
fn what_a_standby_sends_is_no_proof_that_it_is_the_same_cluster() {
    let mut world = World::running(&[]);
    world.cut(MAP);
    world.reopen(MAP);
    let theirs = world.object(MAP, "theirs");
    world.event(&theirs, true);
    world.verify(
        &world.cache.sample_cluster(),
        500,
        &[("theirs", "theirs", 102)],
    );
    assert_eq!(world.seconds_until_relist(), Some(2));
}

#[test]
fn an_object_that_changes_its_uid_after_a_reconnection_is_another_clusters() {
    let mut world = World::running(&[]);
    world.cut(MAP);
    world.reopen(MAP);
    let mut theirs = world.object(MAP, "a");
    theirs["metadata"]["uid"] = "other".into();
    world.event(&theirs, true);
    assert_eq!(world.seconds_until_relist(), Some(0));
}

#[test]
fn a_hard_refresh_finds_a_target_that_the_cache_takes_for_missing() {
    let mut world = World::running(&[]);
    let target = key(MAP, "b");
    let samples = (world.cache).sample_application("web", &[(target.clone(), "v1".into())]);
    assert_eq!(samples.len(), 1, "one list answers for a kind");
    world.verify(&samples, 500, &[("a", "a", 101), ("b", "b", 50)]);
    assert_eq!(world.look(&[target]), "a b?");
}

#[test]
fn a_group_with_no_backend_concerns_only_those_who_use_it() {
    let mut world = World::running(&[]);
    world.fail_discovery_of("external.metrics.k8s.io/v1beta1");
    world.fail_discovery_of("b.test/v1");
    let catalog = world.cache.catalog().unwrap();
    assert_eq!(world.cache.missing_apis(catalog), ["b.test"]);
    assert_eq!(world.look(&[]), "a");
    assert_eq!(
        world.look(&[ObjectKey::new("b.test", "Thing", "n0", "t")]),
        "failed to discover API group b.test: refused with 503"
    );

    // One that had answered before reads the same.
    world.fail("Widget", refusal(503));
    assert!(world.effects().contains(&Effect::Discover));
    world.fail_discovery_of("a.test/v1");
    let unlisted = world.cache.info(world.now).unlisted;
    assert!(unlisted.len() == 3 && unlisted.iter().all(|it| it.kind.is_empty()));
}

const HEALTHY: (&str, &str) = (
    "resource.customizations.health.ConfigMap",
    "return {status = 'Healthy'}",
);

#[test]
fn only_slow_scripts_spend_their_kinds_budget() {
    let maps = GroupKind::new("", MAP);
    for (milliseconds, runs, has_budget) in [(5, 100_000, true), (1000, 2, true), (1000, 3, false)]
    {
        let mut world = World::running(&[HEALTHY]);
        for _ in 0..runs {
            (world.cache).charge_scripts(&maps, Duration::from_millis(milliseconds));
        }
        assert_eq!(world.cache.has_script_budget(&maps), has_budget);
        assert!(world.cache.has_script_budget(&GroupKind::new("", "Secret")));
    }
}

#[test]
fn an_object_whose_script_is_postponed_is_unknown_until_it_has_run() {
    let (mut world, maps) = (World::running(&[HEALTHY]), GroupKind::new("", MAP));
    let postpone = |world: &mut World, name| {
        let object = world.object(MAP, name);
        let entry = world.entry(&object, Scripts::Postpone);
        (world.cache).handle_event(&world.id(MAP), entry, true, world.now);
    };
    assert_eq!(world.health("a"), Some(HealthStatus::Healthy));
    postpone(&mut world, "a");
    postpone(&mut world, "b");
    assert_eq!(world.health("a"), Some(HealthStatus::Unknown));
    let asked = Effect::RunScripts(maps.clone());
    assert_eq!(world.effects().iter().filter(|it| **it == asked).count(), 1);
    assert!(!world.cache.has_script_budget(&maps));

    // `a` changes while its script runs, so that verdict is dropped and `b` goes next.
    let (mut last, mut order) = (ObjectKey::default(), String::new());
    while let Some((before, _)) = world.cache.next_postponed(&maps, &last) {
        last = before.node.key();
        let after = world.entry(
            &before.postponed().unwrap().to_value().unwrap(),
            Scripts::Run,
        );
        if order.is_empty() {
            postpone(&mut world, "a");
        }
        world.cache.handle_scripts_run(&before, after);
        order += &last.name;
    }
    assert_eq!(order, "aba");
    assert_eq!(
        ["a", "b"].map(|name| world.health(name)),
        [Some(HealthStatus::Healthy); 2]
    );
    assert!(world.cache.has_script_budget(&maps));
}

#[test]
fn an_update_whose_jq_rule_is_postponed_is_never_ignored() {
    let rule = (
        "resource.customizations.ignoreResourceUpdates.ConfigMap",
        "jqPathExpressions: [.data]",
    );
    for (scripts, is_told) in [(Scripts::Run, false), (Scripts::Postpone, true)] {
        let mut world = World::running(&[rule]);
        let rules = &world.cache.reader().rules;
        assert!(rules.runs_scripts(&GroupKind::new("", MAP), Depth::AsNeeded));
        assert!(!rules.runs_scripts(&GroupKind::new("", "Secret"), Depth::Content));
        let mut next = world.object(MAP, "a");
        next["data"] = json!({"noise": "1"});
        let entry = world.entry(&next, scripts);
        (world.cache).handle_event(&world.id(MAP), entry, true, world.now);
        let effects = world.effects();
        assert_eq!(
            effects.iter().any(|it| matches!(it, Effect::Tell(_))),
            is_told
        );
    }
}
