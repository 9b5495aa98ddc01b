//! A copy of every object in a cluster, kept by watches, so that looking at it costs nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;

use crate::{Api, wait_until};

const TICK: Duration = Duration::from_millis(500);

/// Kinds that no case looks at, or whose watches only bring warnings.
const UNWATCHED: [&str; 2] = ["Lease", "IPAddress"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub api_version: String,
}

impl Key {
    fn of(object: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Self {
            kind: text(&object["kind"]),
            namespace: text(&object["metadata"]["namespace"]),
            name: text(&object["metadata"]["name"]),
            api_version: text(&object["apiVersion"]),
        }
    }
}

#[derive(Default)]
pub(super) struct Contents {
    pub objects: BTreeMap<Key, Arc<Value>>,
    /// The key of every change so far.
    pub changes: Vec<Key>,
    /// Every UID that each key has had.
    pub incarnations: HashMap<Key, Vec<String>>,
    /// The watched kinds, each with its `apiVersion`.
    kinds: Vec<(String, String)>,
    /// The newest `resourceVersion` seen, by kind.
    versions: HashMap<String, u64>,
}

pub(super) struct Mirror {
    api: Api,
    contents: Mutex<Contents>,
}

impl Mirror {
    /// The watches end soon after the mirror is dropped.
    pub fn start(api: &Api) -> Result<Arc<Self>> {
        let mirror = Arc::new(Self {
            api: api.clone(),
            contents: Mutex::default(),
        });
        let groups = api.get("/apis")?.json()?;
        let groups = groups["groups"].as_array().into_iter().flatten();
        let preferred =
            groups.filter_map(|group| group["preferredVersion"]["groupVersion"].as_str());
        for api_version in ["v1"]
            .into_iter()
            .chain(preferred.filter(|version| *version != "events.k8s.io/v1"))
        {
            let root = if api_version == "v1" { "api" } else { "apis" };
            let list = api.get(&format!("/{root}/{api_version}"))?.json()?;
            for resource in list["resources"].as_array().into_iter().flatten() {
                let kind = resource["kind"].as_str().unwrap_or_default();
                let mut verbs = resource["verbs"].as_array().into_iter().flatten();
                if verbs.any(|verb| verb == "watch") && !UNWATCHED.contains(&kind) {
                    mirror.follow(api_version, kind);
                }
            }
        }
        Ok(mirror)
    }

    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock()
    }

    pub fn api_version(&self, kind: &str) -> Option<String> {
        let contents = self.contents();
        let (_, api_version) = contents.kinds.iter().find(|(known, _)| known == kind)?;
        Some(api_version.clone())
    }

    /// Waits until the mirror shows a write, given the server's reply to it.
    pub fn catch_up(&self, written: &Value) -> Result<()> {
        let kind = written["kind"].as_str().unwrap_or_default();
        wait_until(&format!("the watch on {kind} to catch up"), || {
            Ok(UNWATCHED.contains(&kind)
                || self.contents().versions.get(kind) >= Some(&version(written)))
        })
    }

    fn follow(self: &Arc<Self>, api_version: &str, kind: &str) {
        let entry = (kind.to_owned(), api_version.to_owned());
        let mut contents = self.contents();
        if contents.kinds.contains(&entry) {
            return;
        }
        contents.kinds.push(entry.clone());
        let (mirror, api) = (Arc::downgrade(self), self.api.clone());
        std::thread::spawn(move || {
            let (kind, api_version) = &entry;
            // A watch ends when its CRD changes, and cannot start while that is deleted.
            while Self::watch(&mirror, &api, api_version, kind).is_err()
                && mirror.strong_count() > 0
            {
                std::thread::sleep(TICK);
            }
        });
    }

    fn watch(mirror: &Weak<Self>, api: &Api, api_version: &str, kind: &str) -> Result<()> {
        let watch = api.objects(api_version, kind, "").watch();
        // A new watch reports all that exists, but not what went away since the last.
        if let Some(mirror) = mirror.upgrade() {
            let Contents {
                objects, changes, ..
            } = &mut *mirror.contents();
            let stale = objects.extract_if(.., |key, _| {
                key.kind == kind && key.api_version == api_version
            });
            changes.extend(stale.map(|(key, _)| key));
        }
        let watch = watch?;
        loop {
            let event = watch.next(TICK)?;
            let Some(mirror) = mirror.upgrade() else {
                return Ok(());
            };
            if let Some((event, object)) = event {
                mirror.record(&event, object);
            }
        }
    }

    fn record(self: &Arc<Self>, event: &str, object: Value) {
        if object["kind"] == "CustomResourceDefinition" {
            let spec = &object["spec"];
            let mut versions = spec["versions"].as_array().into_iter().flatten();
            if let (Some(group), Some(kind), Some(version)) = (
                spec["group"].as_str(),
                spec["names"]["kind"].as_str(),
                versions
                    .find(|version| version["storage"] == true)
                    .and_then(|version| version["name"].as_str()),
            ) {
                self.follow(&format!("{group}/{version}"), kind);
            }
        }
        let key = Key::of(&object);
        let mut contents = self.contents();
        let newest = contents.versions.entry(key.kind.clone()).or_default();
        *newest = version(&object).max(*newest);
        let uid = object["metadata"]["uid"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        let uids = contents.incarnations.entry(key.clone()).or_default();
        if !uids.contains(&uid) {
            uids.push(uid);
        }
        contents.changes.push(key.clone());
        match event {
            "DELETED" => contents.objects.remove(&key),
            _ => contents.objects.insert(key, Arc::new(object)),
        };
    }
}

/// Both worlds run on etcd, whose versions are numbers that grow.
pub(super) fn version(object: &Value) -> u64 {
    let text = object["metadata"]["resourceVersion"].as_str();
    text.and_then(|text| text.parse().ok()).unwrap_or_default()
}
