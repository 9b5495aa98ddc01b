//! When to reconcile an Application again, and how deep a refresh that begins with.

use std::time::Duration;

/// The depth of a refresh. Each includes the work of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Only a descendant changed: rebuild the tree and the summary.
    Tree,
    /// Compare the cluster with the revisions that the status names.
    Live,
    /// Compare with the target revision, as the repo-server last resolved it.
    Target,
    /// Ask Git what the target revision is now.
    Resolve,
}

/// The default is to come back only for a change to the Application or its objects, or a resync.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Next {
    pub after: Option<Duration>,
    /// A refresh that is owed.
    pub refresh: Option<Level>,
    /// A sync or deletion is ready for its next step, and needs an operation processor.
    pub processor: Option<Priority>,
}

/// Who gets an operation processor first. The least comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Manual,
    Automated,
}

impl Next {
    pub fn with_processor(priority: Priority) -> Self {
        Self {
            processor: Some(priority),
            ..Self::default()
        }
    }

    pub fn after(wait: Duration) -> Self {
        Self {
            after: Some(wait),
            ..Self::default()
        }
    }

    pub fn refresh_after(wait: Duration, level: Level) -> Self {
        Self {
            refresh: Some(level),
            ..Self::after(wait)
        }
    }

    /// Satisfies both: the sooner return and the deeper refresh.
    pub fn and(self, other: Self) -> Self {
        Self {
            after: self.after.into_iter().chain(other.after).min(),
            refresh: self.refresh.max(other.refresh),
            processor: self.processor.or(other.processor),
        }
    }
}
