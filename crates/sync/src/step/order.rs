//! The order of tasks: by phase, wave, kind and name, with what others depend on ahead of them.

use std::collections::{BTreeSet, HashMap};

use tiphys_argocd::{Directives, SyncOperation, SyncPhase};
use tiphys_object::{GroupKind, Manifest, Str};

use super::task::Task;
use crate::needs;

/// Within a wave. All other kinds follow.
const KINDS: [&str; 35] = [
    "Namespace",
    "NetworkPolicy",
    "ResourceQuota",
    "LimitRange",
    "PodSecurityPolicy",
    "PodDisruptionBudget",
    "ServiceAccount",
    "Secret",
    "SecretList",
    "ConfigMap",
    "StorageClass",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "CustomResourceDefinition",
    "ClusterRole",
    "ClusterRoleList",
    "ClusterRoleBinding",
    "ClusterRoleBindingList",
    "Role",
    "RoleList",
    "RoleBinding",
    "RoleBindingList",
    "Service",
    "DaemonSet",
    "Pod",
    "ReplicationController",
    "ReplicaSet",
    "Deployment",
    "HorizontalPodAutoscaler",
    "StatefulSet",
    "Job",
    "CronJob",
    "IngressClass",
    "Ingress",
    "APIService",
];

pub(super) fn arrange(tasks: &mut [Task], sync: &SyncOperation) {
    mirror_prune_waves(tasks);
    defer_prunes(tasks, sync);
    if sync.prune {
        prune_projects_after_children(tasks);
    }
    tasks.sort_by_cached_key(|task| {
        let key = &task.subject.key;
        let rank = KINDS.iter().position(|kind| *kind == key.kind);
        let names = [&key.name, &key.kind, &key.group, &key.namespace].map(Clone::clone);
        (task.slot(), rank.unwrap_or(KINDS.len()), names)
    });
    hoist(tasks, namespace_made, |task| {
        let is_namespace = task.subject.key.is_kind("", "Namespace");
        (!is_namespace).then(|| task.result.namespace.clone())
    });
    hoist(tasks, kind_defined, |task| {
        Some(task.subject.gvk.group_kind())
    });
}

/// The kind that a task's CustomResourceDefinition adds to the cluster.
pub(super) fn kind_defined(task: &Task) -> Option<GroupKind> {
    let crd = task.target().filter(|_| task.subject.key.is_crd())?;
    let (group, kind) = (["spec", "group"], ["spec", "names", "kind"]);
    Some(GroupKind::new(crd.str_at(&group), crd.str_at(&kind)))
}

pub(super) fn namespace_made(task: &Task) -> Option<Str> {
    let key = &task.subject.key;
    (key.is_kind("", "Namespace") && task.target().is_some()).then(|| key.name.clone())
}

/// What was created last is pruned first: waves 1, 2 and 5 become 5, 2 and 1.
fn mirror_prune_waves(tasks: &mut [Task]) {
    let prunes = tasks.iter().filter(|task| task.is_prune());
    let waves: BTreeSet<i64> = prunes.map(|task| task.wave).collect();
    let mirror: HashMap<_, _> = waves.iter().zip(waves.iter().rev()).collect();
    for task in tasks.iter_mut().filter(|task| task.is_prune()) {
        task.wave = mirror.get(&task.wave).map_or(task.wave, |wave| **wave);
    }
}

fn defer_prunes(tasks: &mut [Task], sync: &SyncOperation) {
    let all = sync.options().has("PruneLast=true");
    let in_sync = tasks.iter().filter(|task| task.phase == SyncPhase::Sync);
    let last_wave = in_sync.fold(0, |last, task| task.wave.max(last));
    // A renamed child must exist before the old one's cascade asks who wants its objects.
    let is_child = |task: &Task| task.subject.key.is_kind("argoproj.io", "Application");
    let adds_a_child = sync.prune
        && (tasks.iter())
            .any(|task| is_child(task) && !task.is_prune() && task.subject.object().is_none());
    for task in tasks.iter_mut().filter(|task| task.is_prune()) {
        let live = task.subject.object();
        if all
            || adds_a_child && is_child(task)
            || live.is_some_and(|live| live.sync_options().has("PruneLast=true"))
        {
            task.wave = last_wave.saturating_add(1);
        }
    }
}

fn prune_projects_after_children(tasks: &mut [Task]) {
    let prunes = tasks.iter().filter(|task| task.is_prune());
    let children = prunes.filter(|task| needs::a_project(&task.subject.key));
    let Some(last) = children.map(|task| task.wave).max() else {
        return;
    };
    for task in tasks.iter_mut().filter(|task| task.is_prune()) {
        if task.subject.key.is_kind("argoproj.io", "AppProject") {
            task.wave = task.wave.max(last.saturating_add(1));
        }
    }
}

/// Moves each task that `provides` something just ahead of the first that `needs` it, into that
/// task's phase and wave.
fn hoist<T: PartialEq>(
    tasks: &mut [Task],
    provides: impl Fn(&Task) -> Option<T>,
    needs: impl Fn(&Task) -> Option<T>,
) {
    for position in 0..tasks.len() {
        let Some(provided) = provides(&tasks[position]) else {
            continue;
        };
        let is_user = |task: &Task| !task.is_prune() && needs(task).as_ref() == Some(&provided);
        if let Some(user) = tasks[..position].iter().position(is_user) {
            (tasks[position].phase, tasks[position].wave) = tasks[user].slot();
            tasks[user..=position].rotate_right(1);
        }
    }
}
