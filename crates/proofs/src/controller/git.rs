//! One repository with a folder for each Application, and the repo-server's memory of its branch.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;

pub type Folder = Arc<Vec<Value>>;

/// A revision off the branch, which only dry runs ask for. Each of its folders has one object, of
/// this name.
pub const PREVIEW: &str = "preview";

pub struct Git {
    /// The folders at each commit. The first is empty.
    commits: Vec<BTreeMap<String, Folder>>,
    /// Where the repo-server last found the branch, and when.
    resolved: Option<(usize, Instant)>,
    /// By folder. The others take no time to speak of.
    pub render_times: BTreeMap<String, Duration>,
}

impl Default for Git {
    fn default() -> Self {
        Self {
            commits: vec![BTreeMap::new()],
            resolved: None,
            render_times: BTreeMap::new(),
        }
    }
}

impl Git {
    pub fn commit(&mut self, changed: impl IntoIterator<Item = (String, Vec<Value>)>) {
        let mut folders = self.commits[self.head()].clone();
        folders.extend(
            changed
                .into_iter()
                .map(|(name, objects)| (name, objects.into())),
        );
        self.commits.push(folders);
    }

    pub fn head(&self) -> usize {
        self.commits.len() - 1
    }

    pub fn folder(&self, commit: usize, path: &str) -> Option<&Folder> {
        self.commits.get(commit)?.get(path)
    }

    /// The branch, as the repo-server sees it if it trusts what it found within `max_age`.
    pub fn resolve(&mut self, max_age: Duration, now: Instant) -> usize {
        self.resolved.take_if(|(_, at)| now - *at >= max_age);
        let head = self.head();
        self.resolved.get_or_insert((head, now)).0
    }
}

pub fn revision(commit: usize) -> String {
    format!("{commit:07}")
}

pub fn commit_of(revision: &str) -> Option<usize> {
    revision.parse().ok()
}
