//! The latest known version of every Application, whoever owns it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use parking_lot::RwLock;

use super::key::AppKey;
use super::stored::StoredApp;
use crate::mirror::Update;

/// Every replica keeps them all, so that a takeover begins with no request to the hub.
#[derive(Default)]
pub struct Applications(RwLock<BTreeMap<AppKey, Arc<StoredApp>>>);

/// An Application before and after a change.
pub type Transition = (Option<Arc<StoredApp>>, Option<Arc<StoredApp>>);

impl Applications {
    pub fn get(&self, key: &AppKey) -> Option<Arc<StoredApp>> {
        self.0.read().get(key).cloned()
    }

    /// In order of key.
    pub fn all(&self) -> Vec<Arc<StoredApp>> {
        self.0.read().values().cloned().collect()
    }

    /// Takes news from the watch. The echo of our own write is not news.
    pub fn apply(&self, update: Update<StoredApp>) -> Vec<Transition> {
        let mut known = self.0.write();
        match update {
            Update::Upsert(app)
                if known
                    .get(&app.key)
                    .is_some_and(|kept| app.is_older_than(kept)) =>
            {
                Vec::new()
            }
            Update::Upsert(app) => Vec::from_iter(put(&mut known, app)),
            Update::Delete(app) => {
                Vec::from_iter(known.remove(&app.key).map(|old| (Some(old), None)))
            }
            // A list counts even if its versions are lower, as they are after etcd is restored.
            Update::Listed(apps) => {
                let listed: HashSet<_> = apps.iter().map(|app| &app.key).collect();
                let gone = known.extract_if(.., |key, _| !listed.contains(key));
                let mut transitions: Vec<_> = gone.map(|(_, old)| (Some(old), None)).collect();
                transitions.extend(apps.into_iter().filter_map(|app| put(&mut known, app)));
                transitions
            }
        }
    }

    /// Takes the reply to a read or write of ours. It never brings a deleted Application back.
    /// Returns the version that it replaces.
    pub fn catch_up(&self, app: Arc<StoredApp>) -> Option<Arc<StoredApp>> {
        let mut known = self.0.write();
        let kept = known
            .get_mut(&app.key)
            .filter(|kept| kept.uid == app.uid && kept.is_older_than(&app))?;
        Some(std::mem::replace(kept, app))
    }
}

fn put(known: &mut BTreeMap<AppKey, Arc<StoredApp>>, app: StoredApp) -> Option<Transition> {
    if known
        .get(&app.key)
        .is_some_and(|kept| kept.resource_version == app.resource_version)
    {
        return None;
    }
    let app = Arc::new(app);
    Some((known.insert(app.key.clone(), app.clone()), Some(app)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn app(name: &str, version: u32) -> StoredApp {
        let app = json!({"metadata": {"name": name, "resourceVersion": version.to_string()}});
        StoredApp::read(app.to_string().as_bytes()).unwrap()
    }

    fn versions(apps: &Applications) -> Vec<String> {
        let mut all: Vec<_> = apps
            .all()
            .iter()
            .map(|app| format!("{}@{}", app.key.name, app.resource_version))
            .collect();
        all.sort();
        all
    }

    #[test]
    fn a_lagging_watch_does_not_undo_our_write() {
        let apps = Applications::default();
        apps.apply(Update::Listed(vec![app("a", 1)]));
        apps.catch_up(app("a", 10).into());
        assert!(apps.apply(Update::Upsert(app("a", 9))).is_empty());
        assert!(apps.apply(Update::Upsert(app("a", 10))).is_empty());
        assert_eq!(versions(&apps), ["a@10"]);
    }

    #[test]
    fn a_late_reply_does_not_undo_a_deletion() {
        let apps = Applications::default();
        apps.apply(Update::Listed(vec![app("a", 1)]));
        apps.apply(Update::Delete(app("a", 3)));
        apps.catch_up(app("a", 2).into());
        assert_eq!(versions(&apps), [""; 0]);
    }

    #[test]
    fn a_list_replaces_everything() {
        let apps = Applications::default();
        apps.apply(Update::Listed(vec![app("a", 7), app("b", 8), app("c", 9)]));
        assert_eq!(
            apps.apply(Update::Listed(vec![app("a", 2), app("c", 9)]))
                .len(),
            2
        );
        assert_eq!(versions(&apps), ["a@2", "c@9"]);
    }
}
