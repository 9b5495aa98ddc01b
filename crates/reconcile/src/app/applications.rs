//! The latest known version of every Application, whoever owns it.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::key::AppKey;
use super::stored::StoredApp;
use crate::mirror::Update;

const CHANGES_KEPT: usize = 1_024;

/// Every replica keeps them all, so that a takeover begins with no request to the hub.
#[derive(Default)]
pub struct Applications {
    known: RwLock<BTreeMap<AppKey, Arc<StoredApp>>>,
    /// Written before `known` is unlocked, so that no change can be seen and not be in here.
    changes: Mutex<Changes>,
}

#[derive(Default)]
struct Changes {
    count: u64,
    /// The newest first.
    latest: VecDeque<AppKey>,
}

impl Changes {
    fn note(&mut self, key: &AppKey) {
        self.count += 1;
        self.latest.truncate(CHANGES_KEPT - 1);
        self.latest.push_front(key.clone());
    }
}

/// An Application before and after a change.
pub type Transition = (Option<Arc<StoredApp>>, Option<Arc<StoredApp>>);

impl Applications {
    pub fn get(&self, key: &AppKey) -> Option<Arc<StoredApp>> {
        self.known.read().get(key).cloned()
    }

    pub fn count(&self) -> usize {
        self.known.read().len()
    }

    /// In order of key.
    pub fn all(&self) -> Vec<Arc<StoredApp>> {
        self.known.read().values().cloned().collect()
    }

    /// Those that have come, changed or gone since `position`, and the position to ask with next.
    /// `None` if they are too many to be remembered.
    pub fn changed_since(&self, position: u64) -> (Option<Vec<AppKey>>, u64) {
        let Changes { count, latest } = &*self.changes.lock();
        let missed = usize::try_from(count.saturating_sub(position)).ok();
        let missed = missed.filter(|it| *it <= latest.len());
        let keys = missed.map(|it| latest.iter().take(it).cloned().collect());
        (keys, *count)
    }

    /// Takes news from the watch. The echo of our own write is not news.
    pub fn apply(&self, update: Update<StoredApp>) -> Vec<Transition> {
        let mut known = self.known.write();
        let transitions = match update {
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
        };
        let mut changes = self.changes.lock();
        for (old, new) in &transitions {
            (new.iter().chain(old).take(1)).for_each(|app| changes.note(&app.key));
        }
        transitions
    }

    /// Takes the reply to a read or write of ours. It never brings a deleted Application back.
    /// Returns the version that it replaces.
    pub fn catch_up(&self, app: Arc<StoredApp>) -> Option<Arc<StoredApp>> {
        let mut known = self.known.write();
        let kept = known
            .get_mut(&app.key)
            .filter(|kept| kept.uid == app.uid && kept.is_older_than(&app))?;
        self.changes.lock().note(&app.key);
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
    fn every_change_is_told_or_known_to_be_lost() {
        let apps = Applications::default();
        apps.apply(Update::Listed(vec![app("a", 1), app("b", 2)]));
        let (_, position) = apps.changed_since(0);
        apps.catch_up(app("a", 3).into());
        apps.apply(Update::Delete(app("b", 4)));
        apps.apply(Update::Upsert(app("c", 5)));
        let changed = apps.changed_since(position).0.unwrap();
        let names = Vec::from_iter(changed.iter().map(|it| it.name.as_str()));
        assert_eq!(names, ["c", "b", "a"]);
        for version in 10..1_040 {
            apps.apply(Update::Upsert(app("c", version)));
        }
        assert_eq!(apps.changed_since(position).0, None);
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
