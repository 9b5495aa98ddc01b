//! Deleting an Application: its delete hooks, the cascade, and the finalizer of each stage.

use std::collections::HashSet;

use serde_json::Value;
use tiphys_argocd::names::{annotation, finalizer};
use tiphys_argocd::{
    Application, Directives, HealthStatus, HookDeletePolicy, HookType, Options, ResourceStatus,
};
use tiphys_object::{GroupKind, Gvk, Manifest, ObjectKey, hide_secrets};

use crate::request::{Confirmed, Seen, Subject};
use crate::{
    Cause, Discovered, FailureKind, HOOK_STAMP, HoldKind, Propagation, Reply, Reprieve, Reprieves,
    Request, SyncEnv, Verb, message, needs,
};

/// What an Application's finalizers ask for next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeletionStage {
    /// Running the `PreDelete` or the `PostDelete` hooks.
    Hooks(HookType),
    Cascade(Propagation),
    /// Deleting those hooks according to their policies.
    Cleanup(HookType),
}

/// In the order in which they are served.
const FINALIZERS: [(&str, DeletionStage); 7] = [
    (
        finalizer::PRE_DELETE,
        DeletionStage::Hooks(HookType::PreDelete),
    ),
    (
        finalizer::RESOURCES,
        DeletionStage::Cascade(Propagation::Foreground),
    ),
    (
        finalizer::RESOURCES_FOREGROUND,
        DeletionStage::Cascade(Propagation::Foreground),
    ),
    (
        finalizer::RESOURCES_BACKGROUND,
        DeletionStage::Cascade(Propagation::Background),
    ),
    (
        finalizer::POST_DELETE,
        DeletionStage::Hooks(HookType::PostDelete),
    ),
    (
        finalizer::PRE_DELETE_CLEANUP,
        DeletionStage::Cleanup(HookType::PreDelete),
    ),
    (
        finalizer::POST_DELETE_CLEANUP,
        DeletionStage::Cleanup(HookType::PostDelete),
    ),
];

impl DeletionStage {
    /// `None` unless the Application is being deleted, has no operation, and is held by us.
    pub fn of(app: &Application) -> Option<Self> {
        if !app.metadata.is_deleting() || app.operation.is_some() {
            return None;
        }
        let mut held = (FINALIZERS.iter()).filter(|(name, _)| app.metadata.has_finalizer(name));
        held.next().map(|(_, stage)| *stage)
    }

    /// The hooks that [`Inventory::targets`] must hold. A cascade spares what they need.
    pub fn hooks_to_render(self, app: &Application) -> Option<HookType> {
        match self {
            Self::Hooks(kind) => Some(kind),
            Self::Cascade(_) => {
                (app.metadata.has_finalizer(finalizer::POST_DELETE)).then_some(HookType::PostDelete)
            }
            Self::Cleanup(_) => None,
        }
    }

    /// `app` without the finalizer of this stage.
    pub fn completed(self, app: &Application) -> Application {
        without(app, |stage| match (stage, self) {
            (Self::Cascade(_), Self::Cascade(_)) => true,
            _ => stage == self,
        })
    }
}

/// `app` without the finalizer of any stage, for when its destination no longer exists.
pub fn without_deletion_finalizers(app: &Application) -> Application {
    without(app, |_| true)
}

fn without(app: &Application, is_over: impl Fn(DeletionStage) -> bool) -> Application {
    let mut app = app.clone();
    let is_over = |held: &str| (FINALIZERS.iter()).any(|(name, s)| *name == held && is_over(*s));
    app.metadata.finalizers.retain(|held| !is_over(held));
    app
}

/// What the Application has in its cluster.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    /// The tracked objects without owners, from the cache.
    pub live: Vec<Value>,
    /// The kinds of which the cache has no complete list. An empty kind stands for a whole group.
    pub unlisted: Vec<GroupKind>,
    /// The rendered manifests, if [`DeletionStage::hooks_to_render`] asks for any.
    pub targets: Vec<Value>,
    /// Those of [`Self::last_synced`] that the cache leaves out on purpose: it does not watch
    /// them, or has inferred an owner.
    pub spared: HashSet<ObjectKey>,
    /// What a cascade must not simply delete.
    pub reprieves: Reprieves,
}

impl Inventory {
    /// The kinds about which the deletion of `app` will ask its [`SyncEnv`].
    pub fn kinds(&self, app: &Application) -> HashSet<Gvk> {
        let synced = last_synced(app).map(|(gvk, _)| gvk);
        self.targets.iter().map(Value::gvk).chain(synced).collect()
    }

    /// The keys at which a cascade looks beyond the cache, under either scope.
    pub fn last_synced(app: &Application) -> impl Iterator<Item = ObjectKey> {
        last_synced(app)
            .flat_map(|(_, key)| [ObjectKey::new(&key.group, &key.kind, "", &key.name), key])
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum DeletionAction {
    /// Send these, in any order or at once, and pass each reply to [`Deletion::handle_reply`].
    Send(Vec<Request>),
    /// Look again when something changes.
    Wait,
    /// Store [`Deletion::completed`].
    Complete,
    /// Report a `DeletionError`, and look again later.
    Fail(String),
}

/// One pass over one [`DeletionStage`].
pub struct Deletion<'a> {
    app: &'a Application,
    env: &'a SyncEnv<'a>,
    stage: DeletionStage,
    items: Vec<Item>,
    unlisted: Vec<GroupKind>,
    reprieves: Reprieves,
    refusal: Option<String>,
    /// The wave in which this pass has deleted something.
    deleting_wave: Option<i64>,
    /// What the PostDelete hooks need, and so outlasts them.
    needed_by_hooks: HashSet<ObjectKey>,
    /// Those hooks, which run in the middle of the cascade if it has such an object.
    post_delete: Option<Box<Self>>,
    is_running_hooks: bool,
}

struct Item {
    subject: Subject,
    origin: Origin,
}

enum Origin {
    Cache,
    /// The Application's status names it. The cache may not have seen it yet.
    Status,
    /// A hook to run.
    Manifest(Value),
}

impl<'a> Deletion<'a> {
    pub fn new(
        app: &'a Application,
        stage: DeletionStage,
        inventory: Inventory,
        env: &'a SyncEnv<'a>,
    ) -> Self {
        let mut deletion = Self {
            app,
            env,
            stage,
            items: Vec::new(),
            unlisted: inventory.unlisted,
            reprieves: inventory.reprieves,
            refusal: None,
            deleting_wave: None,
            needed_by_hooks: HashSet::new(),
            post_delete: None,
            is_running_hooks: false,
        };
        if let (DeletionStage::Cascade(_), Some(kind)) = (stage, stage.hooks_to_render(app)) {
            let of_hooks = Inventory {
                live: inventory
                    .live
                    .iter()
                    .filter(|live| live.is_delete_hook(kind))
                    .cloned()
                    .collect(),
                targets: inventory.targets.clone(),
                ..Inventory::default()
            };
            let hooks = Self::new(app, DeletionStage::Hooks(kind), of_hooks, env);
            let manifests = hooks.items.iter().filter_map(|item| match &item.origin {
                Origin::Manifest(hook) => Some(hook),
                _ => None,
            });
            deletion.needed_by_hooks = needs::of_hooks(manifests, &inventory.live);
            deletion.post_delete = Some(Box::new(hooks));
        }
        let mut keys = HashSet::new();
        if let DeletionStage::Hooks(kind) = stage {
            for hook in (inventory.targets.into_iter()).filter(|hook| hook.is_delete_hook(kind)) {
                let hook = deletion.instantiate(hook, kind);
                let key = hook.key();
                if let Err(reason) = deletion.admit(&hook.gvk(), &key) {
                    deletion.refusal = Some(reason);
                } else if keys.insert(key.clone()) {
                    deletion.add(hook.gvk(), key, None, Origin::Manifest(hook));
                }
            }
        }
        for live in inventory.live {
            if deletion.concerns(&live) && keys.insert(live.key()) {
                deletion.add(live.gvk(), live.key(), Some(live), Origin::Cache);
            }
        }
        if let DeletionStage::Cascade(_) = stage {
            for (gvk, mut key) in last_synced(app) {
                match env.served(&gvk) {
                    Discovered::Namespaced => {}
                    Discovered::ClusterScoped => key.namespace.clear(),
                    Discovered::Unknown(error) if !inventory.spared.contains(&key) => {
                        deletion.refusal = Some(error);
                        continue;
                    }
                    _ => continue,
                }
                if !inventory.spared.contains(&key)
                    && env.permits(&key, !key.namespace.is_empty()).is_ok()
                    && keys.insert(key.clone())
                {
                    deletion.add(gvk, key, None, Origin::Status);
                }
            }
            // What cannot be seen may need an approval, or go with its Namespace out of turn.
            let is_used = |kind: &&GroupKind| {
                let listed = app.status.resources.iter().map(ResourceStatus::key);
                let mut known = listed.chain(last_synced(app).map(|(_, key)| key));
                known.any(|key| {
                    key.group == kind.group && (kind.kind.is_empty() || key.kind == kind.kind)
                })
            };
            let unlisted = deletion.unlisted.iter().find(is_used).map(cannot_list);
            deletion.refusal = unlisted.or(deletion.refusal);
        }
        deletion
    }

    /// `app` without the finalizer that [`DeletionAction::Complete`] has earned.
    pub fn completed(&self, app: &Application) -> Application {
        match &self.post_delete {
            Some(hooks) if self.is_running_hooks => hooks.completed(app),
            _ => self.stage.completed(app),
        }
    }

    pub fn poll(&mut self) -> DeletionAction {
        if let Some(hooks) = self.post_delete.as_mut().filter(|_| self.is_running_hooks) {
            return hooks.poll();
        }
        if let Some(reason) = &self.refusal {
            return self.fail(reason);
        }
        let failed = self.items.iter().find_map(|item| {
            let Confirmed::Failed(failure) = item.subject.confirmed() else {
                return None;
            };
            // The cascade may itself have deleted the RoleBinding that let us into a namespace.
            let is_out_of_reach =
                matches!(item.origin, Origin::Status) && failure.kind == FailureKind::Forbidden;
            (!is_out_of_reach).then_some((item, failure))
        });
        if let Some((item, error)) = failed {
            let manifest = match &item.origin {
                Origin::Manifest(hook) => Some(hook),
                _ => None,
            };
            return self.fail(&hide_secrets(error.to_string(), manifest));
        }
        match self.stage {
            DeletionStage::Hooks(kind) => self.run_hooks(kind),
            DeletionStage::Cascade(propagation) => match self.cascade(propagation) {
                DeletionAction::Complete if self.is_kept_for_hooks() => {
                    self.is_running_hooks = true;
                    self.poll()
                }
                DeletionAction::Complete => self
                    .await_holds()
                    .unwrap_or_else(|| self.delete_own_project()),
                action => action,
            },
            DeletionStage::Cleanup(_) => self.clean_up(),
        }
    }

    pub fn handle_reply(&mut self, request: &Request, reply: Reply) {
        if let Some(hooks) = self.post_delete.as_mut().filter(|_| self.is_running_hooks) {
            hooks.handle_reply(request, reply);
        } else if let Some(item) = self.items.get_mut(request.subject) {
            if request.verb.is_write() && matches!(item.origin, Origin::Status) {
                item.origin = Origin::Cache;
            }
            if reply == Reply::Deleted && !is_own_project(self.app, &request.key) {
                self.deleting_wave = item.subject.object().map(Value::wave);
            }
            item.subject.handle_reply(reply);
        }
    }

    fn cascade(&self, propagation: Propagation) -> DeletionAction {
        // A hook that an interrupted sync still holds would never go.
        let releases = self.ask(|item| {
            let live = self.ours(item)?;
            let is_held = live.has_finalizer(finalizer::HOOK) && self.may_go(live);
            (is_held && live.is_terminating()).then(|| once_read(item, Seen::release))?
        });
        if let Some(releases) = releases {
            return releases;
        }
        let all = || self.items.iter().filter_map(|item| self.ours(item));
        if all().any(|live| self.reprieve(live) == Some(&Reprieve::Undecided)) {
            return DeletionAction::Wait;
        }
        let handovers = self.ask(|item| {
            let Reprieve::HandOver(heir) = self.reprieve(self.ours(item)?)? else {
                return None;
            };
            once_read(item, |seen| {
                Some(seen.hand_over(heir, self.env.tracker.tracking))
            })
        });
        if let Some(handovers) = handovers {
            return handovers;
        }
        let objects = || all().filter(|live| !self.goes_later(live));
        let deletable = || objects().filter(|live| self.may_go(live));
        let has_begun = self.deleting_wave.is_some();
        if objects().any(Value::is_terminating) && !has_begun
            || all().any(|live| self.may_go(live) && self.lacks_confirmation(live))
        {
            return DeletionAction::Wait;
        }
        let Some(highest) = deletable().map(Value::wave).max() else {
            if has_begun {
                return DeletionAction::Wait;
            }
            let is_unseen = |item: &Item| matches!(item.origin, Origin::Status) && is_unread(item);
            let last_look = self.ask(|item| is_unseen(item).then_some(Verb::Read));
            return last_look.unwrap_or_else(|| self.complete());
        };
        // After the first delete, a pass keeps to that wave.
        let wave = self.deleting_wave.unwrap_or(highest);
        let is_due = |item: &Item| {
            self.ours(item).is_some_and(|live| {
                self.may_go(live)
                    && !self.goes_later(live)
                    && live.wave() == wave
                    && !live.is_terminating()
            })
        };
        (self.ask(|item| (is_due(item) && is_unread(item)).then_some(Verb::Read)))
            .or_else(|| {
                self.ask(|item| {
                    is_due(item).then(|| {
                        once_read(item, |seen| Some(seen.delete(propagation, Cause::Cascade)))
                    })?
                })
            })
            .unwrap_or(DeletionAction::Wait)
    }

    /// Whether a later part of the deletion needs the object, or decides on it.
    fn goes_later(&self, live: &Value) -> bool {
        let metadata = &self.app.metadata;
        let stamp = live.annotation(HOOK_STAMP).unwrap_or_default();
        let has_run_now = live.is_delete_hook(HookType::PostDelete)
            && stamp.split('/').next() == Some(&metadata.uid);
        has_run_now
            || self.reprieve(live).is_some()
            || self.needed_by_hooks.contains(&live.key())
            || is_own_project(self.app, &live.key())
    }

    fn reprieve(&self, live: &Value) -> Option<&Reprieve> {
        (self.reprieves.get(&live.key())).filter(|_| self.may_go(live) && !live.is_terminating())
    }

    /// All else has gone by now, so whoever holds the rest is not waiting for this Application.
    fn await_holds(&self) -> Option<DeletionAction> {
        let left = self.items.iter().filter_map(|item| self.ours(item));
        let holds = left.filter_map(|live| match self.reprieve(live)? {
            Reprieve::PutOff(hold) => Some(hold),
            _ => None,
        });
        holds.min().map(|hold| self.fail(&hold.to_string()))
    }

    /// The hooks come after the cascade, so they wait while that is in doubt.
    fn is_kept_for_hooks(&self) -> bool {
        let left = || self.items.iter().filter_map(|item| self.ours(item));
        let is_in_doubt = |live| matches!(self.reprieve(live), Some(Reprieve::PutOff(it)) if it.kind == HoldKind::Unknown);
        left().any(|live| self.may_go(live) && self.needed_by_hooks.contains(&live.key()))
            && !left().any(is_in_doubt)
    }

    /// Every pass needs the project, and its finalizer waits for this Application. So it goes last
    /// and is not waited for. It stays if another stage is to come.
    fn delete_own_project(&self) -> DeletionAction {
        let is_last_stage = DeletionStage::of(&self.stage.completed(self.app)).is_none();
        let deletes = self.ask(|item| {
            let live = self
                .ours(item)
                .filter(|live| is_own_project(self.app, &live.key()))?;
            let is_due = is_last_stage && self.may_go(live) && !live.is_terminating();
            is_due.then(|| {
                once_read(item, |seen| {
                    Some(seen.delete(Propagation::Background, Cause::Cascade))
                })
            })?
        });
        deletes.unwrap_or(DeletionAction::Complete)
    }

    fn run_hooks(&self, kind: HookType) -> DeletionAction {
        let starts = self.ask(|item| match (item.subject.confirmed(), &item.origin) {
            (Confirmed::Unread, _) => Some(Verb::Read),
            (Confirmed::Absent, Origin::Manifest(hook)) => Some(Verb::Create(hook.clone())),
            _ => None,
        });
        if let Some(starts) = starts {
            return starts;
        }
        let health = match self.health() {
            Ok(health) => health,
            Err(error) => return self.fail(&error),
        };
        // A failed hook is deleted, so that the next pass runs it again, perhaps mended.
        let is_degraded = |item: &Item| self.health_of(item) == Ok(Some(HealthStatus::Degraded));
        let discard = |seen: Seen| Some(seen.delete(Propagation::Background, Cause::HookRerun));
        if let Some(deletes) = self.ask(|i| is_degraded(i).then(|| once_read(i, discard))?) {
            return deletes;
        }
        let failed = self.items.iter().filter(|item| is_deleted(item));
        let failed = failed.map(|Item { subject, .. }| &subject.key);
        let failed: Vec<_> =
            (failed.map(|key| format!("{}/{}", key.namespace, key.name))).collect();
        if !failed.is_empty() {
            self.fail(&format!("{kind} hook(s) failed: {}", failed.join(", ")))
        } else if health.contains(&HealthStatus::Progressing) {
            DeletionAction::Wait
        } else {
            DeletionAction::Complete
        }
    }

    fn clean_up(&self) -> DeletionAction {
        if let Some(reads) = self.ask(|item| is_unread(item).then_some(Verb::Read)) {
            return reads;
        }
        let policy = match self.health().map(|health| health.into_iter().max()) {
            Err(error) => return self.fail(&error),
            Ok(None | Some(HealthStatus::Healthy)) => Some(HookDeletePolicy::HookSucceeded),
            Ok(Some(HealthStatus::Degraded)) => Some(HookDeletePolicy::HookFailed),
            Ok(Some(_)) => None,
        };
        let is_due = |hook: &Value| {
            !hook.is_terminating() && policy.is_some_and(|policy| hook.has_delete_policy(policy))
        };
        let discard = |seen: Seen| Some(seen.delete(Propagation::Background, Cause::HookCleanup));
        let deletes = self.ask(|item| {
            self.ours(item).filter(|hook| is_due(hook))?;
            once_read(item, discard)
        });
        let is_going =
            |item: &Item| is_deleted(item) || self.ours(item).is_some_and(Value::is_terminating);
        match deletes {
            Some(deletes) => deletes,
            None if self.items.iter().any(is_going) => DeletionAction::Wait,
            None => self.complete(),
        }
    }

    /// An object of an unlisted kind cannot be seen, and would be left behind. An API group with no
    /// backend may never return, so it holds only the Applications that use it.
    fn complete(&self) -> DeletionAction {
        let may_own = |kind: &&GroupKind| {
            let key = |namespace| ObjectKey::new(&kind.group, &kind.kind, namespace, "");
            let namespace = &self.app.spec.destination.namespace;
            !kind.kind.is_empty()
                && (self.env.permits(&key(namespace), true).is_ok()
                    || self.env.permits(&key(""), false).is_ok())
        };
        let unlisted = self.unlisted.iter().find(may_own);
        unlisted.map_or(DeletionAction::Complete, |kind| {
            DeletionAction::Fail(cannot_list(kind))
        })
    }

    /// A kind that is not served yet may turn out to have either scope.
    fn admit(&self, gvk: &Gvk, key: &ObjectKey) -> Result<(), String> {
        self.env.permits(key, !key.namespace.is_empty())?;
        match self.env.served(gvk) {
            Discovered::Namespaced | Discovered::ClusterScoped => Ok(()),
            _ => self.env.permits(key, false),
        }
    }

    fn add(&mut self, gvk: Gvk, key: ObjectKey, live: Option<Value>, origin: Origin) {
        let subject = Subject::new(gvk, key, live);
        self.items.push(Item { subject, origin });
    }

    fn ask(&self, need: impl Fn(&Item) -> Option<Verb>) -> Option<DeletionAction> {
        let items = self.items.iter().enumerate();
        let requests = items.filter_map(|(id, item)| Some(item.subject.request(id, need(item)?)));
        let requests: Vec<_> = requests.collect();
        (!requests.is_empty()).then_some(DeletionAction::Send(requests))
    }

    fn fail(&self, error: &str) -> DeletionAction {
        let error = match self.stage {
            DeletionStage::Hooks(HookType::PreDelete) => {
                format!("error executing pre-delete hooks: {error}")
            }
            _ => error.to_owned(),
        };
        DeletionAction::Fail(message::shorten(error, message::MAX_RESULT_BYTES))
    }

    /// The item's object, if by the latest that is known this stage has a say over it.
    fn ours<'i>(&self, item: &'i Item) -> Option<&'i Value> {
        item.subject.object().filter(|live| self.concerns(live))
    }

    fn concerns(&self, live: &Value) -> bool {
        let metadata = &self.app.metadata;
        let is_the_application =
            live.is_kind("argoproj.io", "Application") && live.uid() == metadata.uid;
        let is_of_the_stage = match self.stage {
            DeletionStage::Hooks(kind) | DeletionStage::Cleanup(kind) => live.is_delete_hook(kind),
            DeletionStage::Cascade(_) => true,
        };
        self.env.tracker.holds(live)
            && is_of_the_stage
            && !is_the_application
            && (self.env.permits(&live.key(), !live.namespace().is_empty())).is_ok()
    }

    fn option<'o>(&'o self, live: &'o Value, name: &str) -> Option<&'o str> {
        (live.sync_options().value(name)).or_else(|| self.app.spec.sync_options().value(name))
    }

    fn may_go(&self, live: &Value) -> bool {
        let helm_policy =
            Options::from_annotation(live.annotation(annotation::HELM_RESOURCE_POLICY));
        !live.key().is_crd()
            && self.option(live, "Delete") != Some("false")
            && !helm_policy.has("keep")
    }

    fn lacks_confirmation(&self, live: &Value) -> bool {
        let began = self.app.metadata.deletion_timestamp;
        if began.is_some_and(|began| self.app.approves_deletion_since(began)) {
            return false;
        }
        let mut flagged =
            (self.app.status.resources.iter()).filter(|r| r.requires_deletion_confirmation);
        ["Delete", "Prune"]
            .iter()
            .any(|name| self.option(live, name) == Some("confirm"))
            || flagged.any(|resource| resource.key() == live.key())
    }

    fn health_of(&self, item: &Item) -> Result<Option<HealthStatus>, String> {
        match self.ours(item) {
            Some(hook) => Ok(self.env.health(hook)?.and_then(|health| health.status)),
            None => Ok(None),
        }
    }

    fn health(&self) -> Result<Vec<HealthStatus>, String> {
        let health = self.items.iter().map(|item| self.health_of(item));
        health.filter_map(Result::transpose).collect()
    }

    /// Names and marks a hook from stored facts alone, so that every pass finds the same object.
    fn instantiate(&self, mut hook: Value, kind: HookType) -> Value {
        let metadata = &self.app.metadata;
        let began = metadata.deletion_timestamp.unwrap_or_default().unix();
        if hook.name().is_empty() {
            let prefix = hook.str_at(&["metadata", "generateName"]);
            let name = format!("{prefix}{}-{began}", kind.as_str().to_lowercase());
            hook.set_at(&["metadata", "name"], name.into());
        }
        let destination = &self.app.spec.destination.namespace;
        if self.env.served(&hook.gvk()) == Discovered::ClusterScoped {
            hook.remove_at(&["metadata", "namespace"]);
        } else if hook.namespace().is_empty() {
            hook.set_at(&["metadata", "namespace"], destination.as_str().into());
        }
        let tracker = self.env.tracker;
        tracker
            .tracking
            .stamp(&mut hook, tracker.instance, destination);
        let stamp = format!("{}/{began}/0/{kind}", metadata.uid);
        hook.set_at(&["metadata", "annotations", HOOK_STAMP], stamp.into());
        hook
    }
}

fn is_own_project(app: &Application, key: &ObjectKey) -> bool {
    key.is_kind("argoproj.io", "AppProject") && key.name == app.spec.project_name()
}

fn cannot_list(GroupKind { group, kind }: &GroupKind) -> String {
    format!(
        "{group}/{kind} cannot be listed, so objects of this application may remain. Restore \
         access to it, or add it to resource.exclusions"
    )
}

/// What the last sync applied.
fn last_synced(app: &Application) -> impl Iterator<Item = (Gvk, ObjectKey)> {
    let state = app.status.operation_state.iter();
    let results = state
        .flat_map(|state| &state.sync_result)
        .flat_map(|r| &r.resources);
    results.map(|result| {
        let gvk = Gvk {
            group: result.group.clone(),
            version: result.version.clone(),
            kind: result.kind.clone(),
        };
        (gvk, result.key())
    })
}

fn is_unread(item: &Item) -> bool {
    matches!(item.subject.confirmed(), Confirmed::Unread)
}

fn is_deleted(item: &Item) -> bool {
    matches!(item.subject.confirmed(), Confirmed::Deleted)
}

/// What `act` makes of the object, once it has been read.
fn once_read<'i>(item: &'i Item, act: impl Fn(Seen<'i>) -> Option<Verb>) -> Option<Verb> {
    match item.subject.confirmed() {
        Confirmed::Unread => Some(Verb::Read),
        Confirmed::Present(seen) => act(seen),
        Confirmed::Absent | Confirmed::Deleted | Confirmed::Failed(_) => None,
    }
}
