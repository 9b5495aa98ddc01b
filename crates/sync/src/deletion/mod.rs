//! Deleting an Application: its delete hooks, the cascade, and the finalizer of each stage.

mod cascade;
mod hooks;
mod stage;

use std::collections::HashSet;

use serde_json::Value;
use tiphys_argocd::{Application, Directives, HookType, ResourceStatus};
use tiphys_object::{GroupKind, Gvk, Manifest, ObjectKey, hide_secrets};

pub use self::stage::{DeletionStage, without_deletion_finalizers};
use crate::request::{Confirmed, Seen, Subject};
use crate::{Discovered, FailureKind, Reply, Reprieves, Request, SyncEnv, Verb, message, needs};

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
