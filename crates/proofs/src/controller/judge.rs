//! Checks what users need, from Git, the hub and the clusters alone. It asks no replica anything.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, Instant};

use serde_json::Value;
use tiphys_argocd::names::annotation;
use tiphys_argocd::{Directives, HookType, Time, Tracking};
use tiphys_object::{Manifest, ObjectKey};
use tiphys_reconcile::Now;

use super::cluster::{Cluster, Effect, is_ready};
use super::git::{Folder, Git, commit_of, revision};
use super::hub::Hub;
use super::manifests::cluster_at;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("Git and the faults have rested for {0:?}, and {1}")]
    NotDeployed(Duration, String),
    #[error("{0} was deleted although it is wanted")]
    WantedDeleted(String),
    #[error("{0} was run twice by one sync")]
    RunTwice(String),
    #[error("a sync of {0} succeeded without running {1}")]
    HookSkipped(String, String),
    #[error("{0} was applied before {1} was ready")]
    OutOfOrder(String, String),
    #[error("a sync of {0} was stored as succeeded and healthy while {1} was not ready")]
    FalselyDeployed(String, String),
    #[error("{0} was changed although no sync is stored")]
    OutsideSync(String),
    #[error("{0} is still green, {1:?} after it could last be checked")]
    StaleGreen(String, Duration),
    #[error("what is published for {0} is that of a dry run")]
    DryRunPublished(String),
    #[error("with no fault, {0} turned Unknown: {1}")]
    UnknownWithoutFault(String, String),
    #[error("with no fault, a replica gave notice of {0}")]
    AlarmWithoutFault(String),
    #[error("with no fault, a request to {0} went unanswered for {1:?}")]
    Unanswered(String, Duration),
    #[error("a replica died: {0}")]
    Died(String),
    #[error("the controller or the simulator panicked")]
    Panic,
}

/// What happened, to show that the stories do something.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub stories: u64,
    pub simulated: Duration,
    pub faults: u64,
    pub takeovers: u64,
    pub renders: u64,
    pub syncs: u64,
    pub hooks: u64,
    pub deletions: u64,
    pub application_writes: u64,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.stories += other.stories;
        self.simulated += other.simulated;
        self.faults += other.faults;
        self.takeovers += other.takeovers;
        self.renders += other.renders;
        self.syncs += other.syncs;
        self.hooks += other.hooks;
        self.deletions += other.deletions;
        self.application_writes += other.application_writes;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            stories,
            faults,
            takeovers,
            renders,
            syncs,
            hooks,
            deletions,
            ..
        } = self;
        let hours = self.simulated.as_secs() / 3600;
        write!(
            f,
            "{stories} stories of {hours} hours in all: {faults} faults, {takeovers} takeovers, \
             {renders} renders, {syncs} syncs, {hooks} hooks, {deletions} deletions"
        )
    }
}

/// What the judge looks at.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub git: &'a Git,
    pub hub: &'a Hub,
    pub clusters: &'a [Cluster],
    pub now: Now,
}

#[derive(Default)]
pub struct Judge {
    pub tally: Tally,
    /// The first.
    pub violation: Option<Violation>,
    /// By Application, for the attempt of a sync that is stored.
    attempts: BTreeMap<String, Attempt>,
    /// By Application: since when a request for a refresh or a termination has waited.
    requests: BTreeMap<String, Instant>,
    /// By Application: the newest commit when its deletion was asked for.
    pub deleted_at: BTreeMap<String, usize>,
    /// By replica: when the repo-server last gave it a render of the branch.
    pub heard_of_git_at: BTreeMap<usize, Time>,
    /// By Application: when it was last compared, by a replica that had lately heard of Git. It is
    /// kept only for a large fleet, whose `reconciledAt` does not tell.
    pub compared_at: BTreeMap<String, Time>,
}

struct Attempt {
    /// When the operation started, and the number of the retry.
    id: (Value, Value),
    /// The hooks and forced objects that it has created.
    ran: BTreeSet<String>,
}

impl Judge {
    pub fn report(&mut self, violation: Violation) {
        self.violation.get_or_insert(violation);
    }

    /// Call it after each write to an Application by a replica.
    pub fn application_written(&mut self, name: &str, scene: Scene<'_>) {
        self.tally.application_writes += 1;
        let Some(app) = scene.hub.application(name) else {
            return;
        };
        if app.annotation(annotation::REFRESH).is_none() && phase(app) != "Terminating" {
            self.requests.remove(name);
        }
        let cause = app["status"]["conditions"][0].str_at(&["message"]);
        if cause.contains("hit a bug") {
            self.report(Violation::Panic);
        } else if self.tally.faults == 0 && colours(app).contains(&"Unknown") {
            self.report(Violation::UnknownWithoutFault(name.into(), cause.into()));
        }

        let state = &app["status"]["operationState"];
        let id = (state["startedAt"].clone(), state["retryCount"].clone());
        if matches!(phase(app), "Running" | "Terminating") {
            if self
                .attempts
                .get(name)
                .is_none_or(|attempt| attempt.id != id)
            {
                let ran = BTreeSet::new();
                self.attempts.insert(name.into(), Attempt { id, ran });
            }
        } else if let Some(attempt) = self.attempts.remove(name)
            && phase(app) == "Succeeded"
        {
            self.tally.syncs += 1;
            let folder = fully_synced_folder(app, scene.git)
                .cloned()
                .unwrap_or_default();
            if let Some(hook) = folder
                .iter()
                .find(|it| is_sync_hook(it) && !attempt.ran.contains(it.name()))
            {
                self.report(Violation::HookSkipped(name.into(), hook.name().into()));
            }
            let live = |it| {
                scene.clusters[cluster_of(app)?]
                    .objects
                    .get(&key_in(app, it))
            };
            let mut deployed = folder.iter().filter(|it| !it.is_hook()).filter_map(live);
            if let (Some(unready), [_, "Healthy"]) =
                (deployed.find(|it| !is_ready(it)), colours(app))
            {
                self.report(Violation::FalselyDeployed(
                    name.into(),
                    unready.name().into(),
                ));
            }
        }
    }

    /// Call it with what each request of a replica has done to a cluster.
    pub fn cluster_written(&mut self, effect: &Effect, cluster: &Cluster, scene: Scene<'_>) {
        let (Effect::Created(object) | Effect::Changed(object) | Effect::Deleted(object)) = effect;
        let tracking = Tracking::default();
        let app = tracking
            .owner(object)
            .and_then(|name| scene.hub.application(name));
        if let Effect::Deleted(_) = effect {
            self.tally.deletions += 1;
            let is_wanted = |app| {
                wants(app, object, scene.git) || self.is_wanted_by_another(app, object, scene)
            };
            if !object.is_hook() && app.is_some_and(is_wanted) {
                self.report(Violation::WantedDeleted(object.key().to_string()));
            }
            return;
        }
        let Some((app, attempt)) =
            app.and_then(|app| Some((app, self.attempts.get_mut(app.name())?)))
        else {
            return self.report(Violation::OutsideSync(object.key().to_string()));
        };
        let runs = matches!(effect, Effect::Created(_)) && object.kind() == "Job";
        self.tally.hooks += u64::from(runs);
        if runs && !attempt.ran.insert(object.name().into()) {
            return self.report(Violation::RunTwice(object.key().to_string()));
        }
        let folder = fully_synced_folder(app, scene.git)
            .cloned()
            .unwrap_or_default();
        let is_unready = |earlier: &&Value| {
            let live = cluster.objects.get(&key_in(app, earlier));
            (is_sync_hook(earlier) && !attempt.ran.contains(earlier.name()))
                || live.is_some_and(|it| !is_ready(it))
        };
        let mut earlier = folder.iter().filter(|it| turn(it) < turn(object));
        if let Some(earlier) = earlier.find(is_unready) {
            self.report(Violation::OutOfOrder(
                object.key().to_string(),
                earlier.name().into(),
            ));
        }
    }

    /// Whether another Application has wanted it ever since the commit that `owner` goes by.
    fn is_wanted_by_another(&self, owner: &Value, live: &Value, scene: Scene<'_>) -> bool {
        let since = match owner["operation"].is_null() {
            true => self.deleted_at.get(owner.name()).copied(),
            false => synced_commit(owner),
        };
        let (head, mut all) = (scene.git.head(), scene.hub.applications());
        all.any(|other| {
            let has_it = |commit| {
                (scene.git.folder(commit, path(other))).is_some_and(|it| lists(it, other, live))
            };
            other.name() != owner.name()
                && !other.is_terminating()
                && cluster_of(other) == cluster_of(owner)
                && (since.unwrap_or(head)..=head).all(has_it)
        })
    }

    /// A person has asked for a refresh or a termination.
    pub fn requested(&mut self, name: &str, now: Now) {
        self.requests.entry(name.into()).or_insert(now.instant);
    }

    pub fn check_requests(&mut self, within: Duration, scene: Scene<'_>) {
        self.requests
            .retain(|name, _| scene.hub.application(name).is_some());
        let waits = self
            .requests
            .iter()
            .map(|(name, since)| (scene.now.since(*since), name));
        if let Some((wait, name)) = waits
            .max()
            .filter(|(wait, _)| *wait > within && self.tally.faults == 0)
        {
            self.report(Violation::Unanswered(name.clone(), wait));
        }
    }

    /// `unchecked_for` gives how long an Application has gone unchecked, if that is too long.
    pub fn check_greens(
        &mut self,
        scene: Scene<'_>,
        unchecked_for: impl Fn(&Value, Duration) -> Option<Duration>,
    ) {
        for app in scene
            .hub
            .applications()
            .filter(|app| colours(app) == ["Synced", "Healthy"])
        {
            let checked = Time::parse(app.str_at(&["status", "reconciledAt"])).unwrap_or_default();
            let checked = self
                .compared_at
                .get(app.name())
                .map_or(checked, |at| checked.max(*at));
            if let Some(time) = unchecked_for(app, scene.now.time().since(checked)) {
                self.report(Violation::StaleGreen(app.name().into(), time));
            }
        }
    }
}

impl Scene<'_> {
    /// What still has to happen before everything is as Git says, and says so.
    pub fn unfinished(self) -> Option<String> {
        let head = self.git.head();
        let busy = self.hub.applications().find(|app| {
            app.is_terminating()
                || !app["operation"].is_null()
                || app.annotation(annotation::REFRESH).is_some()
                || app["status"]["sync"]["revision"] != revision(head)
        });
        if let Some(app) = busy {
            return Some(format!("{} is not at rest: {}", app.name(), app["status"]));
        }
        let (tracking, mut with_extras) = (Tracking::default(), BTreeSet::new());
        for live in self
            .clusters
            .iter()
            .flat_map(|it| it.objects.values())
            .filter(|it| !it.is_hook())
        {
            let Some(owner) = tracking.owner(live) else {
                continue;
            };
            let Some(app) = self.hub.application(owner) else {
                return Some(format!("{} has outlived its Application", live.key()));
            };
            if !self
                .git
                .folder(head, path(app))
                .is_some_and(|it| lists(it, app, live))
            {
                with_extras.insert(app.name());
            }
        }
        self.hub.applications().find_map(|app| {
            let objects = &self.clusters[cluster_of(app)?].objects;
            let is_deployed = |wanted: &Value| {
                objects.get(&key_in(app, wanted)).is_some_and(|live| {
                    (&live["data"], &live["spec"]) == (&wanted["data"], &wanted["spec"])
                        && !live.is_terminating()
                })
            };
            let folder = self.git.folder(head, path(app))?;
            let is_synced = !with_extras.contains(app.name())
                && folder.iter().filter(|it| !it.is_hook()).all(is_deployed);
            let is_right = match (is_synced, colours(app)) {
                (true, colours) => colours == ["Synced", "Healthy"],
                (false, [sync, _]) => sync == "OutOfSync" && app["spec"]["syncPolicy"].is_null(),
            };
            (!is_right).then(|| {
                format!(
                    "{} is synced: {is_synced}, with {}",
                    app.name(),
                    app["status"]
                )
            })
        })
    }
}

pub fn cluster_of(app: &Value) -> Option<usize> {
    cluster_at(app.str_at(&["spec", "destination", "server"]))
}

pub fn phase(app: &Value) -> &str {
    app.str_at(&["status", "operationState", "phase"])
}

pub fn colours(app: &Value) -> [&str; 2] {
    ["sync", "health"].map(|which| app.str_at(&["status", which, "status"]))
}

fn path(app: &Value) -> &str {
    app.str_at(&["spec", "source", "path"])
}

/// Where a manifest of the Application goes.
pub fn key_in(app: &Value, manifest: &Value) -> ObjectKey {
    let mut key = manifest.key();
    if key.namespace.is_empty() && key.kind != "Namespace" {
        key.namespace = app.str_at(&["spec", "destination", "namespace"]).into();
    }
    key
}

fn lists(folder: &Folder, app: &Value, live: &Value) -> bool {
    folder
        .iter()
        .any(|it| it.name() == live.name() && key_in(app, it) == live.key())
}

fn synced_commit(app: &Value) -> Option<usize> {
    commit_of(app.str_at(&["status", "operationState", "syncResult", "revision"]))
}

/// `None` for a dry run or a partial sync, which have no hooks and skip waves.
fn fully_synced_folder<'a>(app: &Value, git: &'a Git) -> Option<&'a Folder> {
    let sync = &app["status"]["operationState"]["operation"]["sync"];
    let folder = git.folder(synced_commit(app)?, path(app));
    folder.filter(|_| sync["dryRun"].is_null() && sync["resources"].is_null())
}

/// A sync may prune what its own commit lacks, even if a later one brings it back.
fn wants(app: &Value, live: &Value, git: &Git) -> bool {
    let commit = synced_commit(app).filter(|_| phase(app) == "Running");
    let folder = git.folder(commit.unwrap_or(git.head()), path(app));
    let is_cascade = app.is_terminating() && app["operation"].is_null();
    !is_cascade && folder.is_some_and(|folder| lists(folder, app, live))
}

fn is_sync_hook(object: &Value) -> bool {
    object
        .hook_types()
        .iter()
        .any(|it| it.sync_phase().is_some())
}

/// Its place in the order of a sync.
fn turn(object: &Value) -> (i8, i64) {
    let phase = match object.hook_types().first() {
        Some(HookType::PreSync) => -1,
        Some(HookType::PostSync) => 1,
        _ => 0,
    };
    (phase, object.wave())
}
