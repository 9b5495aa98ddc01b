//! Turning what is desired and what is live into ordered tasks, joined to their stored results.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};
use tiphys_argocd::names::{annotation, finalizer};
use tiphys_argocd::{
    Application, Directives, ManagedNamespaceMetadata, OperationPhase, OperationState,
    ResourceResult, SyncOperation, SyncPhase,
};
use tiphys_object::{Manifest, ObjectKey};

use super::task::{Task, Work};
use super::{Pair, order};
use crate::request::Live;
use crate::{HOOK_STAMP, Tracker};

pub(super) struct Planner<'a> {
    pub app: &'a Application,
    pub state: &'a OperationState,
    pub sync: &'a SyncOperation,
    pub tracker: Tracker<'a>,
}

impl Planner<'_> {
    pub fn tasks(&self, pairs: Vec<Pair>, hooks: &[Value]) -> Vec<Task> {
        let mut tasks = self.hook_tasks(hooks, &pairs);
        let wanted = Wanted::new(&pairs, &tasks);
        tasks.extend(self.namespace_task(&wanted));
        let pairs = pairs.into_iter();
        tasks.extend(pairs.filter_map(|pair| self.resource_task(pair, &wanted)));
        order::arrange(&mut tasks, self.sync);
        self.recall(&mut tasks);
        tasks
    }

    /// The hooks that the stored results show running, for a step that has no render to go by.
    pub fn running_hooks(&self) -> Vec<Task> {
        let results = self.state.sync_result.iter().flat_map(|it| &it.resources);
        let running = results
            .filter(|it| it.hook_type.is_some() && it.hook_phase == Some(OperationPhase::Running));
        let task = |result: &ResourceResult| {
            let api_version = format!("{}/{}", result.group, result.version);
            let hook = json!({
                "apiVersion": api_version.trim_start_matches('/'),
                "kind": result.kind,
                "metadata": {"name": result.name, "namespace": result.namespace},
            });
            let mut task = Task::new(&hook, None, result.sync_phase?, "");
            (task.work, task.result) = (Work::Hook(hook), result.clone());
            Some(task)
        };
        running.filter_map(task).collect()
    }

    fn namespace(&self) -> &str {
        &self.app.spec.destination.namespace
    }

    fn resource_task(&self, pair: Pair, wanted: &Wanted) -> Option<Task> {
        let key = pair.live.as_ref().or(pair.target.as_ref())?.key();
        if !self.selects(&key) {
            return None;
        }
        let Some(target) = pair.target else {
            let live = pair.live?;
            if wanted.includes(&live) || !is_prunable(&live, self.app, self.tracker) {
                return None;
            }
            let mut task = Task::new(&live, None, SyncPhase::Sync, "");
            task.subject.live = Live::Cached(Some(live));
            return Some(task);
        };
        if target.is_hook() || target.is_skipped() {
            return None;
        }
        let is_in_sync = pair.live.is_some() && !pair.modified;
        let mut task = Task::new(&target, pair.live, SyncPhase::Sync, self.namespace());
        task.work = match is_in_sync && self.sync.options().has("ApplyOutOfSyncOnly=true") {
            true => Work::Keep,
            false => Work::Apply(target),
        };
        Some(task)
    }

    fn selects(&self, key: &ObjectKey) -> bool {
        let selection = &self.sync.resources;
        selection.is_empty()
            || selection.iter().any(|chosen| {
                key.is_kind(&chosen.group, &chosen.kind)
                    && chosen.name == key.name
                    && (chosen.namespace.is_empty() || chosen.namespace == key.namespace)
            })
    }

    fn hook_tasks(&self, hooks: &[Value], pairs: &[Pair]) -> Vec<Task> {
        if hooks.is_empty() || self.sync.is_apply_strategy() || !self.sync.resources.is_empty() {
            return Vec::new();
        }
        let live = pairs.iter().filter_map(|pair| pair.live.as_ref());
        let live: HashMap<_, _> = live.map(|live| (live.key(), live)).collect();
        let mut tasks = Vec::new();
        for hook in hooks {
            for phase in hook
                .hook_types()
                .iter()
                .filter_map(|kind| kind.sync_phase())
            {
                let hook = self.instantiate(hook, phase);
                let mut task = Task::new(&hook, None, phase, self.namespace());
                let found = spellings(&task.subject.key).find_map(|key| live.get(&key));
                task.subject.live = Live::Cached(found.copied().cloned());
                task.work = Work::Hook(hook);
                tasks.push(task);
            }
        }
        tasks
    }

    /// Names and marks a hook from stored facts alone, so that every replica does so alike.
    fn instantiate(&self, hook: &Value, phase: SyncPhase) -> Value {
        let mut hook = hook.clone();
        let started = self.state.started_at.unix();
        if hook.name().is_empty() {
            let result = self.state.sync_result.as_ref();
            let revision = result.map_or("", |result| &result.revision);
            let revision = revision.get(..7).unwrap_or(revision);
            let suffix = format!("{revision}-{phase}-{started}").to_lowercase();
            let name = format!("{}{suffix}", hook.str_at(&["metadata", "generateName"]));
            hook.set_at(&["metadata", "name"], name.into());
        }
        let (uid, attempt) = (&self.app.metadata.uid, self.state.retry_count);
        let stamp = format!("{uid}/{started}/{attempt}/{phase}");
        hook.set_at(&["metadata", "annotations", HOOK_STAMP], stamp.into());
        if !hook.has_finalizer(finalizer::HOOK) {
            let mut finalizers = hook.list_at(&["metadata", "finalizers"]).to_vec();
            finalizers.push(finalizer::HOOK.into());
            hook.set_at(&["metadata", "finalizers"], finalizers.into());
        }
        hook
    }

    fn namespace_task(&self, wanted: &Wanted) -> Option<Task> {
        let name = self.namespace();
        let managed = self.app.spec.managed_namespace_metadata();
        // Whoever stored the first result had seen to the Namespace's existence.
        let has_begun = (self.state.sync_result.as_ref()).is_some_and(|r| !r.resources.is_empty());
        let namespace =
            managed.map_or_else(|| bare_namespace(name), |it| managed_namespace(name, it));
        if !self.sync.options().has("CreateNamespace=true")
            || name.is_empty()
            || wanted.includes(&namespace)
            || (has_begun && managed.is_none())
        {
            return None;
        }
        let mut task = Task::new(&namespace, None, SyncPhase::PreSync, "");
        task.work = Work::Namespace(namespace);
        Some(task)
    }

    fn recall(&self, tasks: &mut [Task]) {
        let results = self.state.sync_result.iter().flat_map(|r| &r.resources);
        let results: HashMap<_, _> = results.map(|r| ((r.key(), r.sync_phase), r)).collect();
        for task in tasks {
            if let Some(result) = results.get(&(task.result.key(), Some(task.phase))) {
                task.result = (*result).clone();
                task.is_outcome_published = task.is_finished();
                task.is_outcome_stored = task.is_finished();
            }
        }
    }
}

/// The destination Namespace with an Application's `managedNamespaceMetadata`. Server-side apply
/// leaves other people's labels and annotations alone.
pub fn managed_namespace(name: &str, managed: &ManagedNamespaceMetadata) -> Value {
    let mut namespace = bare_namespace(name);
    if !managed.labels.is_empty() {
        namespace.set_at(&["metadata", "labels"], json!(managed.labels));
    }
    namespace.set_at(&["metadata", "annotations"], json!(managed.annotations));
    let options = ["metadata", "annotations", annotation::SYNC_OPTIONS];
    namespace.set_at(&options, "ServerSideApply=true".into());
    namespace
}

/// Stock's has the empty members too, and they end up in last-applied-configuration.
fn bare_namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}, "spec": {}, "status": {}})
}

/// Whether `live`, which no manifest asks for, is this Application's to prune. It is asked of the
/// cached object, and again of the object that is about to be deleted.
pub fn is_prunable(live: &Value, app: &Application, tracker: Tracker) -> bool {
    let is_managed_namespace = app.spec.managed_namespace_metadata().is_some()
        && live.is_kind("", "Namespace")
        && live.name() == app.spec.destination.namespace;
    tracker.holds(live)
        && tracker.tracking.names_itself(live)
        && !live.is_hook()
        && !live.is_skipped()
        && !is_managed_namespace
}

/// What the manifests ask for, under every name by which a live object could turn up.
struct Wanted {
    keys: HashSet<ObjectKey>,
    /// One object can be served by two API groups.
    uids: HashSet<String>,
}

impl Wanted {
    fn new(pairs: &[Pair], hooks: &[Task]) -> Self {
        let desired = || pairs.iter().filter(|pair| pair.target.is_some());
        let targets = desired().filter_map(|pair| Some(pair.target.as_ref()?.key()));
        let keys = targets.chain(hooks.iter().map(|hook| hook.subject.key.clone()));
        let uids = desired().filter_map(|pair| Some(pair.live.as_ref()?.uid().to_owned()));
        Self {
            keys: keys.flat_map(|key| spellings(&key)).collect(),
            uids: uids.filter(|uid| !uid.is_empty()).collect(),
        }
    }

    fn includes(&self, live: &Value) -> bool {
        self.keys.contains(&live.key()) || self.uids.contains(live.uid())
    }
}

/// A target's key with and without its namespace, because its scope may be unknown.
fn spellings(key: &ObjectKey) -> impl Iterator<Item = ObjectKey> + use<> {
    let cluster_scoped = ObjectKey::new(&key.group, &key.kind, "", &key.name);
    [key.clone(), cluster_scoped].into_iter()
}
