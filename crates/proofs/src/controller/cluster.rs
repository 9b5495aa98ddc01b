//! A destination cluster: its objects, what its own controllers do, and its answers to a sync.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tiphys_argocd::{Time, Tracking};
use tiphys_object::{Manifest, Object, ObjectKey, Str};
use tiphys_reconcile::Now;
use tiphys_sync::{ApplyMode, Reply, Request, Verb};
use tiphys_tree::{LiveObject, Nodes, Verdicts};

use super::feed::Feed;
use super::manifests::{BROKEN_IMAGE, SLOW_FINALIZER};
use super::setup::Setup;

pub struct Cluster {
    pub objects: BTreeMap<ObjectKey, Value>,
    /// Each object as it has become, or `None` if it has gone.
    pub feed: Feed<(ObjectKey, Option<LiveObject>)>,
    /// What requests have done, for the judge to take.
    pub effects: Vec<Effect>,
    /// When the cluster's controllers next act on an object, which is named with its UID.
    agenda: BTreeSet<(Instant, ObjectKey, Str)>,
    workload_time: Duration,
    finalizer_time: Duration,
    version: u64,
    nodes: Nodes,
}

/// Each holds the object.
pub enum Effect {
    Created(Value),
    Changed(Value),
    Deleted(Value),
}

impl Cluster {
    pub fn new(setup: &Setup) -> Self {
        Self {
            objects: BTreeMap::new(),
            feed: Feed::default(),
            effects: Vec::new(),
            agenda: BTreeSet::new(),
            workload_time: setup.workload_time,
            finalizer_time: setup.finalizer_time,
            version: 0,
            nodes: Nodes::default(),
        }
    }

    pub fn serve(&mut self, Request { key, verb, .. }: &Request, now: Now) -> Reply {
        let live = self.objects.get(key).cloned();
        match (verb, live) {
            (Verb::Read, live) => Reply::Object(live),
            (Verb::Apply { manifest, mode }, live) => self.apply(manifest, mode, live, now),
            (Verb::Create(_), Some(_)) => Reply::Conflict,
            (Verb::Create(manifest), None) => {
                self.create(manifest.clone(), now);
                Reply::Object(self.objects.get(key).cloned())
            }
            (_, None) => Reply::Object(None),
            (
                Verb::SetFinalizers {
                    finalizers,
                    resource_version,
                },
                Some(mut live),
            ) => {
                if live.resource_version() != resource_version {
                    return Reply::Conflict;
                }
                live["metadata"]["finalizers"] = json!(finalizers);
                self.put(live);
                Reply::Object(self.objects.get(key).cloned())
            }
            (Verb::HandOver { patch, .. }, Some(mut live)) => {
                if live.resource_version() != patch.resource_version() {
                    return Reply::Conflict;
                }
                json_patch::merge(&mut live, patch);
                self.put(live);
                Reply::Object(self.objects.get(key).cloned())
            }
            (
                Verb::Delete {
                    uid,
                    resource_version,
                    ..
                },
                Some(live),
            ) => {
                if live.uid() != uid
                    || !["", live.resource_version()].contains(&&**resource_version)
                {
                    return Reply::Conflict;
                }
                self.effects.push(Effect::Deleted(live));
                self.delete(key, now);
                let is_inside =
                    |it: &&ObjectKey| key.kind == "Namespace" && it.namespace == key.name;
                for inside in Vec::from_iter(self.objects.keys().filter(is_inside).cloned()) {
                    self.effects
                        .extend(self.objects.get(&inside).cloned().map(Effect::Deleted));
                    self.delete(&inside, now);
                }
                Reply::Deleted
            }
        }
    }

    /// Rolls Deployments out, finishes Jobs and takes slow finalizers off, as their times come.
    pub fn advance(&mut self, now: Now) {
        while let Some((at, ..)) = self.agenda.first()
            && *at <= now.instant
            && let Some((_, key, uid)) = self.agenda.pop_first()
        {
            let Some(mut live) = self.objects.get(&key).filter(|it| it.uid() == uid).cloned()
            else {
                continue;
            };
            if live.is_terminating() && live.has_finalizer(SLOW_FINALIZER) {
                live["metadata"]["finalizers"] = json!([]);
            } else if key.kind == "Job" {
                live["status"] = json!({"conditions": [{"type": "Complete", "status": "True"}]});
            } else if live["spec"]["template"]["spec"]["containers"][0]["image"] != BROKEN_IMAGE {
                let generation = &live["metadata"]["generation"];
                live["status"] = json!({"observedGeneration": generation, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1});
                self.touch_pod(&live);
            }
            self.put(live);
        }
    }

    /// Changes the one Pod of a Deployment, which only the tree shows.
    pub fn touch_pod(&mut self, deployment: &Value) {
        let owner = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": deployment.name(), "uid": deployment.uid()});
        let metadata = json!({
            "namespace": deployment.namespace(),
            "name": deployment.name(),
            "uid": format!("pod-of-{}", deployment.uid()),
            "ownerReferences": [owner],
        });
        self.put(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}));
    }

    pub fn delete(&mut self, key: &ObjectKey, now: Now) {
        let Some(mut live) = self
            .objects
            .get(key)
            .filter(|it| !it.is_terminating())
            .cloned()
        else {
            return;
        };
        live["metadata"]["deletionTimestamp"] = now.time().to_string().into();
        if live.has_finalizer(SLOW_FINALIZER) {
            self.agenda.retain(|(_, other, _)| other != key);
            (self.agenda).insert((
                now.instant + self.finalizer_time,
                key.clone(),
                live.uid().into(),
            ));
        }
        self.put(live);
        if key.kind == "Deployment" {
            self.delete(&ObjectKey::new("", "Pod", &key.namespace, &key.name), now);
        }
    }

    /// Stores an object as it is, or removes one that nothing holds any more.
    pub fn put(&mut self, mut object: Value) {
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        let key = object.key();
        if object.is_terminating() && object.list_at(&["metadata", "finalizers"]).is_empty() {
            self.objects.remove(&key);
            return self.feed.push((key, None));
        }
        let tracking = Tracking::default();
        let verdicts = Verdicts {
            instance: tracking.owner(&object),
            health: None,
        };
        let live = LiveObject {
            node: self
                .nodes
                .read(&object, &Arc::new(object.gvk()), verdicts, &[]),
            body: Object::from_value(&object),
        };
        self.feed.push((key.clone(), Some(live)));
        self.objects.insert(key, object);
    }

    fn apply(
        &mut self,
        manifest: &Value,
        mode: &ApplyMode,
        live: Option<Value>,
        now: Now,
    ) -> Reply {
        match live {
            _ if mode.dry_run => {}
            None => self.create(manifest.clone(), now),
            Some(live) if mode.force => {
                self.delete(&live.key(), now);
                if let Some(old) = self.objects.get(&live.key()) {
                    let since = Time::parse(old.str_at(&["metadata", "deletionTimestamp"]));
                    return Reply::StillTerminating {
                        since: since.unwrap_or_default(),
                    };
                }
                self.create(manifest.clone(), now);
            }
            Some(live) => {
                let mut new = live.clone();
                json_patch::merge(&mut new, manifest);
                if new["spec"] != live["spec"] {
                    let generation = live.i64_at(&["metadata", "generation"]).unwrap_or_default();
                    new["metadata"]["generation"] = (generation + 1).into();
                    self.start_workload(&new, now);
                }
                if new != live {
                    self.effects.push(Effect::Changed(new.clone()));
                    self.put(new);
                }
            }
        }
        Reply::Applied("applied".into())
    }

    fn create(&mut self, mut object: Value, now: Now) {
        let metadata = &mut object["metadata"];
        (metadata["uid"], metadata["generation"]) =
            (format!("uid-{}", self.version).into(), 1.into());
        metadata["creationTimestamp"] = now.time().to_string().into();
        self.start_workload(&object, now);
        self.effects.push(Effect::Created(object.clone()));
        self.put(object);
    }

    fn start_workload(&mut self, object: &Value, now: Now) {
        if matches!(object.kind(), "Deployment" | "Job") {
            (self.agenda).insert((
                now.instant + self.workload_time,
                object.key(),
                object.uid().into(),
            ));
        }
    }
}

/// Whether a Deployment has rolled out or a Job has ended. Anything else always has.
pub fn is_ready(live: &Value) -> bool {
    match live.kind() {
        "Deployment" => live["status"]["observedGeneration"] == live["metadata"]["generation"],
        "Job" => !live["status"].is_null(),
        _ => true,
    }
}
