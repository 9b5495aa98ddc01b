//! A hub, a cluster and a cache in memory, and a controller that can be killed after any write.

mod objects;
mod server;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tiphys_argocd::{
    Application, ClusterSecret, Condition, Directives, Health, HealthStatus, OperationState,
    Project, Tracking,
};
use tiphys_object::{GroupKind, Gvk, Manifest, ObjectKey};

use self::objects::{CLUSTER_SCOPED, label, merge};
pub use self::objects::{moved, object, plain, with};
use crate::*;

pub const START: i64 = 1_700_000_000;
pub const REVISION: &str = "0123456789abcdef";

/// The controller has been killed.
pub struct Killed;

pub type Objects = BTreeMap<ObjectKey, Value>;

#[derive(Clone)]
pub struct World {
    pub app: Application,
    pub project: Value,
    pub git: Vec<Value>,
    pub cluster: Objects,
    /// While set, the cache shows this instead of the cluster.
    pub stale_cache: Option<Objects>,
    pub conditions: Vec<Condition>,
    pub unlisted: Vec<GroupKind>,
    pub undiscovered_api: Option<String>,
    /// Kinds that the cache does not watch.
    pub excluded: Vec<GroupKind>,
    pub settings: tiphys_argocd::Settings,
    pub timeout: Option<Duration>,
    pub now: Timestamp,
    /// Every write, such as `create Job/migrate` or `store Running`.
    pub log: Vec<String>,
    /// The controller is killed when the log has this length.
    pub killed_at: Option<usize>,
    /// Done by someone else just ahead of the controller's next delete.
    pub before_delete: Option<fn(&mut World)>,
    /// The next writes are carried out, and this many replies are lost.
    pub lost_replies: usize,
    /// While set, each GET fails.
    pub reads_fail: Option<FailureKind>,
    /// While set, a CRD does not make its kind served.
    pub crds_are_slow: bool,
    /// Whether only the first request of a batch is sent, and its reply stored.
    pub stores_as_it_goes: bool,
    /// The next step cannot store its end.
    pub loses_the_hub: bool,
    /// The run of a step that was cut off from the hub.
    pub unstored: Option<Run>,
    pub newer: Option<NewerCommit>,
    pub reprieves: Reprieves,
    version: u64,
}

impl World {
    pub fn new(git: impl IntoIterator<Item = Value>) -> Self {
        let app = json!({
            "metadata": {"name": "shop", "namespace": "argocd", "uid": "u1"},
            "spec": {
                "project": "default",
                "source": {"repoURL": "https://git.example/shop", "path": "."},
                "destination": {"server": "https://cluster.example", "namespace": "web"},
            },
        });
        Self {
            app: serde_json::from_value(app).unwrap(),
            project: json!({
                "sourceRepos": ["*"],
                "destinations": [{"server": "*", "namespace": "*"}],
                "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
            }),
            git: git.into_iter().collect(),
            cluster: Objects::new(),
            stale_cache: None,
            conditions: Vec::new(),
            unlisted: Vec::new(),
            undiscovered_api: None,
            excluded: Vec::new(),
            settings: Default::default(),
            timeout: None,
            now: Timestamp::from_second(START).unwrap(),
            log: Vec::new(),
            killed_at: None,
            before_delete: None,
            lost_replies: 0,
            reads_fail: None,
            crds_are_slow: false,
            stores_as_it_goes: false,
            loses_the_hub: false,
            unstored: None,
            newer: None,
            reprieves: Reprieves::new(),
            version: 0,
        }
    }

    pub fn holding(mut self, live: impl IntoIterator<Item = Value>) -> Self {
        live.into_iter().for_each(|object| self.put(object));
        self
    }

    pub fn edit_app(&mut self, patch: Value) {
        self.app = serde_json::from_value(with(json!(self.app), patch)).unwrap();
    }

    pub fn edit_project(&mut self, patch: Value) {
        merge(&mut self.project, patch);
    }

    /// Writes an object as someone else would.
    pub fn put(&mut self, mut object: Value) {
        self.version += 1;
        let version = self.version.to_string();
        if object.uid().is_empty() {
            object.set_at(&["metadata", "uid"], format!("uid-{version}").into());
            object.set_at(
                &["metadata", "creationTimestamp"],
                self.now.to_string().into(),
            );
        }
        object.set_at(&["metadata", "resourceVersion"], version.into());
        if object.is_terminating() && object.list_at(&["metadata", "finalizers"]).is_empty() {
            self.cluster.remove(&object.key());
        } else {
            self.cluster.insert(object.key(), object);
        }
    }

    pub fn live(&self, wanted: &str) -> Option<&Value> {
        self.cluster
            .values()
            .find(|live| label(&live.key()) == wanted)
    }

    pub fn edit(&mut self, label: &str, patch: Value) {
        self.put(with(self.live(label).unwrap().clone(), patch));
    }

    pub fn set_health(&mut self, label: &str, health: &str) {
        self.edit(label, json!({"status": {"health": health}}));
    }

    pub fn labels(&self) -> Vec<String> {
        self.cluster.keys().map(label).collect()
    }

    /// The log without the writes to the Application.
    pub fn changes(&self) -> Vec<&str> {
        let log = self.log.iter().map(String::as_str);
        log.filter(|entry| !entry.starts_with("store")).collect()
    }

    pub fn state(&self) -> &OperationState {
        self.app.status.operation_state.as_ref().unwrap()
    }

    /// `Phase: message`.
    pub fn verdict(&self) -> String {
        format!("{}: {}", self.state().phase, self.state().message)
    }

    /// `Kind/name Status Progress: message`, one for each result.
    pub fn results(&self) -> Vec<String> {
        let results = &self.state().sync_result.as_ref().unwrap().resources;
        let describe = |r: &tiphys_argocd::ResourceResult| {
            let status = r.status.map_or("-", |status| status.as_str());
            let progress = r.hook_phase.map_or("-", |phase| phase.as_str());
            format!("{} {status} {progress}: {}", label(&r.key()), r.message)
        };
        results.iter().map(describe).collect()
    }

    pub fn request(&mut self, sync: Value) {
        self.edit_app(json!({"operation": {"sync": sync}, "status": {"operationState": null}}));
    }

    pub fn sync(mut self, sync: Value) -> Self {
        self.request(sync);
        self.finish();
        self
    }

    /// Steps until the operation ends, or shows that it never will.
    pub fn finish(&mut self) {
        for _ in 0..20 {
            if self.step().is_none() {
                return;
            }
            self.pass_time();
        }
    }

    /// Jobs end and Deployments roll out, well unless their name says otherwise. Finished Jobs
    /// with `ttlSecondsAfterFinished` are deleted.
    pub fn pass_time(&mut self) {
        self.now += Duration::from_secs(2);
        for mut live in self.cluster.clone().into_values() {
            let health = match live.name() {
                _ if assess(&live) != Some(HealthStatus::Progressing) => continue,
                name if name.starts_with("stuck") => continue,
                name if name.starts_with("bad") => "Degraded",
                _ => "Healthy",
            };
            live["status"] = json!({"health": health});
            if live.at(&["spec", "ttlSecondsAfterFinished"]).is_some() {
                live.set_at(
                    &["metadata", "deletionTimestamp"],
                    self.now.to_string().into(),
                );
            }
            self.put(live);
        }
    }

    pub fn step(&mut self) -> Option<Pause> {
        self.try_step().ok().flatten()
    }

    /// One step, as the controller takes it.
    pub fn try_step(&mut self) -> Result<Option<Pause>, Killed> {
        let (app, now) = (self.app.clone(), self.now);
        let Some(mut run) = Run::resume(&app, self.timeout, now) else {
            return Ok(None);
        };
        if let Some(earlier) = &self.unstored {
            run.recall(earlier);
        }
        if let Some(wait) = run.backoff(now) {
            return Ok(Some(Pause::Watch(wait)));
        }
        let facts = self.facts();
        let world = facts.env();
        let outcome = match check_operation(
            &app,
            &run,
            world.project,
            world.cluster,
            &self.settings,
            now,
        ) {
            Err(outcome) => outcome,
            Ok(_) => {
                let delay = Duration::from_secs(2);
                let mut step = Step::new(&app, &mut run, self.observe(), &world, delay, now);
                step.handle_reprieves(self.reprieves.clone());
                if let Some(newer) = self.newer.clone() {
                    step.handle_newer_commit(newer);
                }
                loop {
                    match step.poll() {
                        Action::Send(requests) if self.stores_as_it_goes => {
                            self.store_checkpoint(&mut step)?;
                            step.handle_reply(&requests[0], self.serve(&requests[0])?);
                            self.store_checkpoint(&mut step)?;
                        }
                        Action::Send(requests) => {
                            for request in requests {
                                step.handle_reply(&request, self.serve(&request)?);
                            }
                        }
                        Action::Store => {
                            self.store(step.run().put_on(&self.app).unwrap())?;
                            step.handle_stored(&self.app);
                        }
                        Action::Stop(outcome) => break outcome,
                    }
                }
            }
        };
        let pause = run.conclude(outcome, now);
        if std::mem::take(&mut self.loses_the_hub) {
            self.unstored = Some(run);
            return Err(Killed);
        }
        self.store(run.put_on(&self.app).unwrap())?;
        Ok(pause)
    }

    fn store_checkpoint(&mut self, step: &mut Step) -> Result<(), Killed> {
        self.store(step.checkpoint().put_on(&self.app).unwrap())?;
        step.handle_stored(&self.app);
        Ok(())
    }

    pub fn ask_for_deletion(&mut self, finalizers: &[&str]) {
        let metadata = json!({"deletionTimestamp": self.now, "finalizers": finalizers});
        self.edit_app(json!({"metadata": metadata}));
    }

    /// One pass over the Application's deletion.
    pub fn try_delete(&mut self) -> Result<Option<DeletionAction>, Killed> {
        let app = self.app.clone();
        let Some(stage) = DeletionStage::of(&app) else {
            return Ok(None);
        };
        let inventory = Inventory {
            live: self.cached_roots().cloned().collect(),
            unlisted: self.unlisted.clone(),
            targets: self.git.clone(),
            reprieves: self.reprieves.clone(),
            spared: (Inventory::last_synced(&app)
                .filter(|key| self.excluded.contains(&key.group_kind())))
            .collect(),
        };
        let facts = self.facts();
        let world = facts.env();
        let mut deletion = Deletion::new(&app, stage, inventory, &world);
        loop {
            match deletion.poll() {
                DeletionAction::Send(mut requests) => {
                    if self.stores_as_it_goes {
                        requests.truncate(1);
                    }
                    for request in requests {
                        deletion.handle_reply(&request, self.serve(&request)?);
                    }
                }
                DeletionAction::Complete => {
                    self.store(deletion.completed(&app))?;
                    return Ok(Some(DeletionAction::Complete));
                }
                action => return Ok(Some(action)),
            }
        }
    }

    /// Passes over the deletion until it ends, or shows that it never will.
    pub fn finish_deletion(&mut self) {
        for _ in 0..20 {
            if let Ok(None) = self.try_delete() {
                return;
            }
            self.pass_time();
        }
    }

    /// Unlike the real cache, this offers every object, so that the step's own guards are tested.
    fn cached_roots(&self) -> impl Iterator<Item = &Value> {
        let cache = self.stale_cache.as_ref().unwrap_or(&self.cluster).values();
        let hidden = [&self.unlisted[..], &self.excluded].concat();
        cache.filter(move |live| !hidden.contains(&live.key().group_kind()))
    }

    fn observe(&self) -> Observation {
        let mut live: Objects = (self.cached_roots().map(|o| (o.key(), o.clone()))).collect();
        let git = if self.conditions.is_empty() {
            self.git.clone()
        } else {
            Vec::new()
        };
        let (hooks, targets): (Vec<_>, Vec<_>) = git.into_iter().partition(Value::is_hook);
        let mut pairs = Vec::new();
        for target in targets {
            let live = live.remove(&target.key());
            let modified = live
                .as_ref()
                .is_none_or(|live| live["data"] != target["data"]);
            let target = Some(target);
            pairs.push(Pair {
                target,
                live,
                modified,
            });
        }
        pairs.extend(live.into_values().map(|live| Pair {
            live: Some(live),
            ..Pair::default()
        }));
        Observation {
            pairs,
            hooks,
            revisions: vec![REVISION.into()],
            conditions: self.conditions.clone(),
            undiscovered_api: self.undiscovered_api.clone(),
        }
    }

    fn facts(&self) -> Facts {
        let has_widgets = self.cluster.keys().any(ObjectKey::is_crd) && !self.crds_are_slow;
        let namespace = plain("Namespace/web");
        let cached = self.stale_cache.iter().flat_map(Objects::values);
        let objects = self.git.iter().chain(self.cluster.values()).chain(cached);
        let served = |object: &Value| match object.kind() {
            "Widget" if !has_widgets => Discovered::NoSuchVersion { instead: None },
            kind if CLUSTER_SCOPED.contains(&kind) => Discovered::ClusterScoped,
            _ => Discovered::Namespaced,
        };
        let project = json!({"metadata": {"name": "default"}, "spec": self.project});
        Facts {
            project: Project::alone(serde_json::from_value(project).unwrap()),
            cluster: ClusterSecret {
                server: "https://cluster.example".into(),
                ..ClusterSecret::default()
            },
            tracking: Tracking::default(),
            kinds: objects
                .chain([&namespace])
                .map(|o| (o.gvk(), served(o)))
                .collect(),
        }
    }

    fn wrote(&mut self, entry: String) -> Result<(), Killed> {
        self.log.push(entry);
        match self.killed_at == Some(self.log.len()) {
            true => Err(Killed),
            false => Ok(()),
        }
    }

    fn store(&mut self, app: Application) -> Result<(), Killed> {
        if app == self.app {
            return Ok(());
        }
        self.app = app;
        let state = self.app.status.operation_state.as_ref();
        self.wrote(format!(
            "store {}",
            state.map_or("", |state| state.phase.as_str())
        ))
    }
}

fn assess(live: &Value) -> Option<HealthStatus> {
    let health = HealthStatus::parse(live.str_at(&["status", "health"]));
    let is_workload = matches!(live.kind(), "Job" | "Deployment");
    health.or(is_workload.then_some(HealthStatus::Progressing))
}

struct Facts {
    project: Project,
    cluster: ClusterSecret,
    tracking: Tracking,
    kinds: HashMap<Gvk, Discovered>,
}

impl Facts {
    fn env(&self) -> SyncEnv<'_> {
        SyncEnv {
            project: &self.project,
            cluster: &self.cluster,
            tracker: Tracker {
                tracking: &self.tracking,
                instance: "shop",
            },
            kinds: &self.kinds,
            health: &|live| Ok(assess(live).map(|status| Health::new(status, ""))),
        }
    }
}
