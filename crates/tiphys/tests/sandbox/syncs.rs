//! Syncs that outlive their controller, and syncs under strain.

use std::time::{Duration, Instant};

use tiphys_sandbox::kubelet::{self, Exit};
use tiphys_sandbox::*;

use crate::support::{config_map, tiphys, workload};

/// What a sync waits for, in order.
const GATES: [(&str, &str); 4] = [
    ("Job", "before"),
    ("Deployment", "first"),
    ("Deployment", "second"),
    ("Job", "after"),
];

/// An install on a cluster where no workload changes unless a test changes it.
fn install(name: &str) -> Result<Argo> {
    static CLUSTER: Lazy<Cluster> = Lazy::new();
    let cluster = CLUSTER.get_or_start(|| Cluster::start(&Sandbox::new()?))?;
    Argo::install(cluster, name)
}

fn gated_repo(argo: &Argo) -> Result<GitRepo> {
    let repo = GitRepo::new(argo.sandbox())?;
    let marks = [
        ("hook", "PreSync"),
        ("sync-wave", "0"),
        ("sync-wave", "1"),
        ("hook", "PostSync"),
    ];
    repo.commit(
        GATES
            .iter()
            .zip(marks)
            .map(|((kind, name), (annotation, value))| {
                (
                    format!("{name}.json"),
                    workload(kind, name, annotation, value).to_string(),
                )
            }),
    )?;
    Ok(repo)
}

fn operation_state(application: &Value) -> &Value {
    &application["status"]["operationState"]
}

/// One Application of [`gated_repo`], in a namespace of its own name.
struct Gated<'a> {
    argo: &'a Argo,
    name: String,
}

impl<'a> Gated<'a> {
    /// The PostSync hook of an earlier sync is in the way.
    fn create(argo: &'a Argo, repo: &GitRepo, suffix: &str) -> Result<Self> {
        let name = format!("{}-{suffix}", argo.namespace());
        argo.api().create_namespace(&name)?;
        let mut leftover = workload("Job", "after", "hook", "PostSync");
        leftover["metadata"]["namespace"] = name.as_str().into();
        argo.api().create(&leftover)?;
        argo.application(&name, repo, ".", IN_CLUSTER, &name)
            .create()?;
        Ok(Self { argo, name })
    }

    /// No garbage collector runs here, so a foreground delete would never end.
    fn start(&self) -> Result<()> {
        let sync = json!({"syncOptions": ["PrunePropagationPolicy=background"]});
        self.argo.request_sync(&self.name, &sync)
    }

    fn objects(&self, kind: &str) -> Objects {
        let api_version = if kind == "Job" { "batch/v1" } else { "apps/v1" };
        self.argo.api().objects(api_version, kind, &self.name)
    }

    fn reach(&self, gate: usize) -> Result<Value> {
        let (kind, name) = GATES[gate];
        let is_waiting = |application: &Value| {
            let message = operation_state(application)["message"]
                .as_str()
                .unwrap_or_default();
            message.ends_with(&format!("/{kind}/{name}")) && !message.contains("deletion")
        };
        let what = format!("waiting for {name}");
        self.argo
            .applications()
            .wait(&self.name, &what, is_waiting)?;
        self.objects(kind).get(name)
    }

    fn open(&self, gate: usize) -> Result<()> {
        let object = self.reach(gate)?;
        match GATES[gate].0 {
            "Job" => kubelet::finish_job(self.argo.api(), &object, Exit::Succeeded),
            _ => kubelet::mark_deployment_available(self.argo.api(), &object),
        }
    }

    fn check_ran_once(&self) -> Result<()> {
        let application = self.argo.wait_synced(&self.name)?;
        assert_eq!(
            operation_state(&application)["phase"],
            "Succeeded",
            "{application:#}"
        );
        assert_eq!(
            application["status"]["history"].as_array().map(Vec::len),
            Some(1)
        );
        let writes = self.argo.hub().audit().events(|event| {
            (event.namespace == self.name && event.resource == "jobs")
                && (event.user != "admin" && event.succeeded())
                && ["create", "delete"].contains(&event.verb.as_str())
        })?;
        let writes: Vec<_> = writes
            .iter()
            .map(|it| format!("{} {}", it.verb, it.name))
            .collect();
        assert_eq!(
            writes,
            ["create before", "delete after", "create after"],
            "{}",
            self.name
        );
        for job in self.objects("Job").list()? {
            assert_eq!(job["metadata"]["finalizers"], Value::Null);
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Crash,
    /// SIGTERM, with the successor already running if both are Tiphys.
    Planned,
}

/// `first` brings one sync to each gate, and ends just as one more has created its first hook.
/// `second` has to finish them all.
fn relay(
    name: &str,
    first: &Implementation,
    ending: Ending,
    second: &Implementation,
) -> Result<()> {
    let argo = install(name)?;
    let repo = gated_repo(&argo)?;
    let controller = |implementation| {
        argo.controller(implementation)
            .env("ARGOCD_SYNC_WAVE_DELAY", 1)
    };
    let create = |gate: usize| Gated::create(&argo, &repo, &gate.to_string());
    let syncs = (0..GATES.len()).map(create).collect::<Result<Vec<_>>>()?;
    let latest = Gated::create(&argo, &repo, "latest")?;

    let predecessor = controller(first).start()?;
    syncs.iter().try_for_each(Gated::start)?;
    for (gate, sync) in syncs.iter().enumerate() {
        sync.reach(gate)?;
        syncs[gate + 1..]
            .iter()
            .try_for_each(|later| later.open(gate))?;
    }
    let standing_by = (first == second).then(|| controller(second).host_name("successor").start());
    let standing_by = standing_by.transpose()?;

    // The reply to the create is held up, so its sender ends before it can store the result.
    predecessor.hub_link().slow(Duration::from_millis(300));
    latest.start()?;
    latest.objects("Job").wait("before", "created", |_| true)?;
    match ending {
        Ending::Crash => predecessor.kill(),
        Ending::Planned => _ = predecessor.stop()?,
    }

    let _successor = standing_by.map_or_else(|| controller(second).start(), Ok)?;
    for gate in 0..GATES.len() {
        (syncs[..=gate].iter().chain([&latest])).try_for_each(|sync| sync.open(gate))?;
    }
    syncs
        .iter()
        .chain([&latest])
        .try_for_each(Gated::check_ran_once)
}

#[test]
fn syncs_survive_a_crash() -> Result<()> {
    relay("crash", &tiphys(), Ending::Crash, &tiphys())
}

#[test]
fn syncs_survive_a_planned_handoff() -> Result<()> {
    relay("handoff", &tiphys(), Ending::Planned, &tiphys())
}

#[test]
fn tiphys_finishes_what_stock_began() -> Result<()> {
    relay(
        "from-stock",
        &Implementation::Stock,
        Ending::Crash,
        &tiphys(),
    )
}

#[test]
fn stock_finishes_what_tiphys_began() -> Result<()> {
    relay(
        "to-stock",
        &tiphys(),
        Ending::Planned,
        &Implementation::Stock,
    )
}

/// `TIPHYS_WAITING_SYNCS` sets how many wait. Any number above one would block a single worker.
#[test]
fn waiting_syncs_hold_no_worker() -> Result<()> {
    let count = std::env::var("TIPHYS_WAITING_SYNCS").map_or(Ok(12), |text| text.parse())?;
    let argo = install("waiting")?;
    let repo = GitRepo::new(argo.sandbox())?;
    let revision = repo.commit([("bystander/a.yaml", config_map("a", "1"))])?;
    let flags = ["--status-processors=1", "--operation-processors=1"];
    let _controller = argo.controller(&tiphys()).args(flags).start()?;
    let application =
        |name: &str| argo.application(name, &repo, "bystander", IN_CLUSTER, argo.namespace());
    application("bystander").create()?;
    let time_a_sync = || -> Result<Duration> {
        let started = Instant::now();
        let application = argo.sync("bystander", &json!({}))?;
        assert_eq!(operation_state(&application)["phase"], "Succeeded");
        Ok(started.elapsed())
    };
    time_a_sync()?;
    let alone = time_a_sync()?;

    for index in 0..count {
        let name = format!("waiter-{index}");
        let mut manifests = vec![workload("Job", &name, "hook", "PreSync").to_string()];
        if index % 2 == 1 {
            let waves = ["0", "1"]
                .map(|wave| workload("Deployment", &format!("{name}-{wave}"), "sync-wave", wave));
            manifests = waves.iter().map(Value::to_string).collect();
        }
        let spec = json!({"source": {"targetRevision": revision}});
        application(&name)
            .with(&json!({"spec": spec, "operation": {"sync": {"manifests": manifests}}}))
            .create()?;
    }
    wait_within(Duration::from_secs(600), "every sync to wait", || {
        let applications = argo.applications().list()?;
        let messages = applications
            .iter()
            .filter_map(|it| operation_state(it)["message"].as_str());
        Ok((messages
            .filter(|message| message.starts_with("waiting"))
            .count()
            == count)
            .then_some(()))
    })?;
    let crowded = [time_a_sync()?, time_a_sync()?, time_a_sync()?];
    eprintln!("a sync took {alone:?} alone, and {crowded:?} beside {count} waiting ones");
    Ok(())
}

/// The cases that need nothing but a running controller.
#[test]
fn one_controller_meets_hard_syncs() -> Result<()> {
    let argo = install("hard")?;
    let controller = argo.controller(&tiphys()).start()?;
    an_automated_sync_takes_three_writes(&argo, &controller)?;
    an_oversized_state_ends_in_a_short_error(&argo)?;
    a_refused_secret_is_not_quoted(&argo, &controller)?;
    a_definition_and_its_resource_need_one_attempt(&argo)?;
    a_cache_rebuild_prunes_nothing(&argo)
}

/// An Application that deploys `manifests` to the install's own namespace.
fn deploy(argo: &Argo, name: &str, manifests: &str, patch: &Value) -> Result<GitRepo> {
    let repo = GitRepo::new(argo.sandbox())?;
    repo.commit([("all.yaml", manifests)])?;
    argo.application(name, &repo, ".", IN_CLUSTER, argo.namespace())
        .with(patch)
        .create()?;
    Ok(repo)
}

fn an_automated_sync_takes_three_writes(argo: &Argo, controller: &Controller) -> Result<()> {
    let policy = json!({"spec": {"syncPolicy": {"automated": {"selfHeal": true}}}});
    deploy(argo, "frugal", &config_map("frugal", "1"), &policy)?;
    argo.wait_synced("frugal")?;
    let writes = argo.hub().audit().events(|event| {
        event.user == controller.user()
            && event.resource == "applications"
            && event.name == "frugal"
    })?;
    assert!(writes.len() <= 3, "{writes:#?}");
    Ok(())
}

fn an_oversized_state_ends_in_a_short_error(argo: &Argo) -> Result<()> {
    // Each failure quotes its key. The padding spares us thousands of objects.
    let refused = |index| {
        let data = json!({"!".repeat(1000): "a", "?".repeat(1000): "b"});
        let metadata = json!({"name": format!("refused-{index}")});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
            .to_string()
    };
    let manifests: Vec<_> = (0..40).map(refused).collect();
    let patch = json!({
        "spec": {"info": [{"name": "padding", "value": "x".repeat(1_480_000)}]},
        "operation": {"sync": {}, "retry": {"limit": -1}},
    });
    deploy(argo, "oversized", &manifests.join("\n---\n"), &patch)?;
    let application = argo
        .applications()
        .wait("oversized", "done", |it| it["operation"].is_null())?;
    let state = operation_state(&application);
    assert_eq!(state["phase"], "Error");
    assert!(
        state.to_string().len() < 1000 && state.to_string().contains("too large"),
        "{state}"
    );
    argo.applications().delete("oversized")
}

fn a_refused_secret_is_not_quoted(argo: &Argo, controller: &Controller) -> Result<()> {
    let secret =
        |fields| format!("{{apiVersion: v1, kind: Secret, metadata: {{name: pin}}, {fields}}}");
    let repo = deploy(
        argo,
        "secret",
        &secret("stringData: {word: swordfish}"),
        &json!({}),
    )?;
    argo.sync("secret", &json!({}))?;
    repo.commit([(
        "all.yaml",
        secret("stringData: {word: swordfish, pin: 31415926}"),
    )])?;
    let application = argo.sync("secret", &json!({}))?;
    assert_eq!(operation_state(&application)["phase"], "Failed");
    let events = argo.api().objects("v1", "Event", argo.namespace()).list()?;
    for text in [
        application.to_string(),
        json!(events).to_string(),
        controller.log(),
    ] {
        for value in ["swordfish", "c3dvcmRmaXNo", "31415926"] {
            assert!(!text.contains(value), "{text}");
        }
    }
    Ok(())
}

fn a_definition_and_its_resource_need_one_attempt(argo: &Argo) -> Result<()> {
    let manifests = "\
apiVersion: syncs.example.com/v1
kind: Cog
metadata: {name: first}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: cogs.syncs.example.com}
spec:
  group: syncs.example.com
  scope: Namespaced
  names: {kind: Cog, plural: cogs}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
";
    deploy(argo, "cogs", manifests, &json!({}))?;
    let application = argo.sync("cogs", &json!({}))?;
    assert_eq!(
        operation_state(&application)["phase"],
        "Succeeded",
        "{application:#}"
    );
    argo.wait_synced("cogs").map(drop)
}

fn a_cache_rebuild_prunes_nothing(argo: &Argo) -> Result<()> {
    let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: still-wanted}}";
    let manifests = format!("{namespace}\n---\n{}", config_map("still-wanted", "1"));
    deploy(argo, "rebuilt", &manifests, &json!({}))?;
    for round in 0..4 {
        argo.request_sync("rebuilt", &json!({"prune": true}))?;
        argo.configure(&json!({"resource.customLabels": format!("label-{round}")}))?;
        let application = argo
            .applications()
            .wait("rebuilt", "done", |it| it["operation"].is_null())?;
        assert_eq!(
            operation_state(&application)["phase"],
            "Succeeded",
            "{application:#}"
        );
    }
    let deletes = (argo.hub().audit())
        .events(|event| event.verb == "delete" && event.name == "still-wanted")?;
    assert_eq!(deletes, []);
    Ok(())
}
