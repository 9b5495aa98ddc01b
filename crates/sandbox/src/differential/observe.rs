//! Looking at everything that belongs to one case in one world.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use super::mirror::{Contents, Key, version};
use super::normalise::{Normaliser, Observation};
use super::world::Install;
use crate::Redis;

/// A case's objects are those with its id in their name or namespace, and those that its
/// Applications have ever listed.
pub(super) struct Observer<'a> {
    id: &'a str,
    install: &'a Install,
    /// The URL of a cluster whose entry in Redis is compared too.
    pub cluster: Option<String>,
    redis: redis::Connection,
    /// How many of the mirror's changes have been read.
    cursor: usize,
    listed: Vec<[String; 3]>,
    objects: BTreeMap<Key, Arc<Value>>,
    uids: HashMap<String, String>,
    generated: Vec<(String, String)>,
    /// The values in Redis as stored, each with its path.
    cached: Vec<(String, Option<Vec<u8>>)>,
    /// Kept until something changes.
    observation: Option<Arc<Observation>>,
}

impl<'a> Observer<'a> {
    pub fn new(id: &'a str, install: &'a Install) -> Result<Self> {
        Ok(Self {
            id,
            install,
            cluster: None,
            redis: install.argo.redis()?.connect()?,
            cursor: install.world.mirror.contents().changes.len(),
            listed: Vec::new(),
            objects: BTreeMap::new(),
            uids: HashMap::new(),
            generated: Vec::new(),
            cached: Vec::new(),
            observation: None,
        })
    }

    pub fn objects(&self) -> impl Iterator<Item = (&Key, &Value)> {
        self.objects.iter().map(|(key, object)| (key, &**object))
    }

    pub fn applications(&self) -> impl Iterator<Item = (&Key, &Value)> {
        self.objects().filter(|(key, _)| key.kind == "Application")
    }

    /// Catches up with the world, and says whether anything has changed.
    pub fn poll(&mut self) -> Result<bool> {
        let mut changed = self.poll_objects();
        let mut keys = Vec::new();
        let mut applications: Vec<_> = self
            .applications()
            .map(|(key, _)| (&*key.namespace, &*key.name))
            .collect();
        // A deleted Application must leave nothing behind.
        if !applications.iter().any(|(_, name)| *name == self.id) {
            applications.push((self.install.argo.namespace(), self.id));
        }
        for (namespace, name) in applications {
            let instance = match namespace == self.install.argo.namespace() {
                true => name.to_owned(),
                false => format!("{namespace}_{name}"),
            };
            let prefix = self.prefix(name);
            keys.push((
                format!("{prefix}tree"),
                format!("app|resources-tree|{instance}"),
            ));
            keys.push((
                format!("{prefix}managed"),
                format!("app|managed-resources|{instance}"),
            ));
        }
        keys.extend(
            self.cluster
                .iter()
                .map(|server| ("cluster".to_owned(), format!("cluster|info|{server}"))),
        );
        let stored: Vec<_> = keys.iter().map(|(_, key)| Redis::stored_key(key)).collect();
        let values: Vec<Option<Vec<u8>>> = redis::cmd("MGET").arg(stored).query(&mut self.redis)?;
        let cached: Vec<_> = keys.into_iter().map(|(path, _)| path).zip(values).collect();
        changed |= cached != self.cached;
        self.cached = cached;
        self.observation.take_if(|_| changed);
        Ok(changed)
    }

    fn poll_objects(&mut self) -> bool {
        let contents = self.install.world.mirror.contents();
        let mut changed = false;
        for key in &contents.changes[self.cursor..] {
            let is_listed = |[kind, namespace, name]: &[String; 3]| {
                (kind, namespace, name) == (&key.kind, &key.namespace, &key.name)
            };
            if key.name.contains(self.id)
                || key.namespace.contains(self.id)
                || self.listed.iter().any(is_listed)
            {
                self.copy(&contents, key);
                changed = true;
            }
        }
        self.cursor = contents.changes.len();
        if changed {
            self.adopt_listed(&contents);
        }
        changed
    }

    fn adopt_listed(&mut self, contents: &Contents) {
        let resources = self
            .applications()
            .filter_map(|(_, application)| application["status"]["resources"].as_array());
        let names = resources.flatten().map(|resource| {
            ["kind", "namespace", "name"]
                .map(|field| resource[field].as_str().unwrap_or_default().to_owned())
        });
        let foreign: Vec<_> = names
            .filter(|name| !name.iter().any(|part| part.contains(self.id)))
            .collect();
        for entry in foreign {
            if !self.listed.contains(&entry) {
                let [kind, namespace, name] = entry.clone();
                let first = Key {
                    kind,
                    namespace,
                    name,
                    api_version: String::new(),
                };
                let same_name = |key: &&Key| {
                    (&key.kind, &key.namespace, &key.name)
                        == (&first.kind, &first.namespace, &first.name)
                };
                if let Some(key) = contents
                    .objects
                    .range(&first..)
                    .map(|(key, _)| key)
                    .next()
                    .filter(same_name)
                {
                    self.copy(contents, key);
                }
                self.listed.push(entry);
            }
        }
    }

    fn copy(&mut self, contents: &Contents, key: &Key) {
        for (index, uid) in contents
            .incarnations
            .get(key)
            .into_iter()
            .flatten()
            .enumerate()
        {
            self.uids
                .insert(uid.clone(), format!("<uid {}>", index + 1));
        }
        let Some(object) = contents.objects.get(key) else {
            self.objects.remove(key);
            return;
        };
        // The server adds five characters. A sync hook's longer name comes from the controller.
        if let Some(prefix) = object["metadata"]["generateName"].as_str()
            && key.name.len() == prefix.len() + 5
        {
            self.generated.push((key.name.clone(), prefix.to_owned()));
        }
        self.objects.insert(key.clone(), object.clone());
    }

    /// Whether every Application has been compared and has nothing under way.
    pub fn is_idle(&self) -> bool {
        self.applications().all(|(_, application)| {
            let (metadata, status) = (&application["metadata"], &application["status"]);
            let operation = &status["operationState"];
            let is_reconciled = operation["operation"]["sync"]["dryRun"] == true
                || status["sync"]["status"] == "Unknown"
                || status["reconciledAt"].as_str() >= operation["finishedAt"].as_str();
            is_reconciled
                && status["sync"]["status"]
                    .as_str()
                    .is_some_and(|status| !status.is_empty())
                && application["operation"].is_null()
                && metadata["deletionTimestamp"].is_null()
                && metadata["annotations"]["argocd.argoproj.io/refresh"].is_null()
        })
    }

    pub fn observation(&mut self) -> Result<Arc<Observation>> {
        let observation = match self.observation.take() {
            Some(observation) => observation,
            None => Arc::new(self.observe()?),
        };
        Ok(self.observation.insert(observation).clone())
    }

    fn observe(&self) -> Result<Observation> {
        let mut normaliser = Normaliser {
            namespace: self.id,
            uids: self.uids.clone(),
            generated: self.generated.clone(),
            observation: Observation::new(),
        };
        for (key, application) in self.applications() {
            let mut application = application.clone();
            json_patch::merge(
                &mut application,
                &json!({"metadata": {"generation": null, "managedFields": null}}),
            );
            drop_empty_members(&mut application);
            drop_newer_messages(&mut application);
            normaliser.add(&format!("{}app", self.prefix(&key.name)), &application);
        }
        for (path, stored) in &self.cached {
            if let Some(stored) = stored {
                normaliser.add(path, &Redis::decode(stored)?);
            }
        }
        self.add_events(&mut normaliser);
        // Secrets in Argo CD's namespace hold each world's own credentials.
        let objects = self.objects().filter(|(key, _)| match key.kind.as_str() {
            "Application" | "Event" => false,
            kind => kind != "Secret" || key.namespace != self.install.argo.namespace(),
        });
        normaliser.add_named("objects", objects.map(|(_, object)| object));
        Ok(normaliser.observation)
    }

    /// Which states a refresh happens to catch depends on timing, so of the Events that report a
    /// change of state only the last counts, and only the state that it led to.
    fn add_events(&self, normaliser: &mut Normaliser<'_>) {
        let mut events: Vec<_> = self
            .objects()
            .filter(|(key, _)| key.kind == "Event")
            .map(|(_, event)| event)
            .collect();
        events.retain(|event| event["involvedObject"]["kind"] == "Application");
        // Stock keeps no record of what it deletes.
        events.retain(|event| event["reason"] != "ResourcesDeleted");
        events.sort_by_key(|event| version(event));
        let mut latest = BTreeMap::new();
        for event in events {
            let message = event["message"].as_str().unwrap_or_default();
            let (label, message) = match message.split_once(": ").zip(message.split_once(" -> ")) {
                Some(((what, _), (_, state))) if event["reason"] == "ResourceUpdated" => {
                    (what, state.split(" (Caused by ").next().unwrap_or(state))
                }
                _ => (
                    event["reason"].as_str().unwrap_or_default(),
                    without_invalid_tasks(message),
                ),
            };
            let prefix = self.prefix(event["involvedObject"]["name"].as_str().unwrap_or_default());
            let mut event = event.clone();
            let unnamed =
                json!({"message": message, "metadata": {"name": null, "managedFields": null}});
            json_patch::merge(&mut event, &unnamed);
            latest.insert(format!("{prefix}events[{label}]"), event);
        }
        for (path, event) in &latest {
            normaliser.add(path, event);
        }
    }

    fn prefix(&self, application: &str) -> String {
        match application == self.id {
            true => String::new(),
            false => format!("others[{application}]."),
        }
    }
}

/// Tiphys gives two causes that stock gives only in later versions.
fn drop_newer_messages(application: &mut Value) {
    if let Some(Value::Object(health)) = application.pointer_mut("/status/health") {
        health.retain(|_, value| {
            !value
                .as_str()
                .is_some_and(|text| text.starts_with("Caused by "))
        });
    }
    for path in [
        "/status/operationState/message",
        "/status/conditions/0/message",
    ] {
        if let Some(Value::String(message)) = application.pointer_mut(path) {
            message.truncate(without_invalid_tasks(message).len());
        }
    }
}

fn without_invalid_tasks(message: &str) -> &str {
    message
        .split_inclusive("synchronization tasks are not valid")
        .next()
        .unwrap_or(message)
}

/// Stock starts an automated sync with a PUT, which spells out members that its patches leave out.
fn drop_empty_members(application: &mut Value) {
    for (parent, name, empty) in [
        ("/status", "sourceHydrator", json!({})),
        ("/status", "summary", json!({})),
        ("/status/sync/comparedTo", "source", json!({"repoURL": ""})),
    ] {
        let parent = application
            .pointer_mut(parent)
            .and_then(Value::as_object_mut);
        if let Some(parent) = parent.filter(|parent| parent.get(name) == Some(&empty)) {
            parent.remove(name);
        }
    }
}
