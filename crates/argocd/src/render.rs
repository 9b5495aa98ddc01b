//! What is asked of the repo-server, and what it answers.

/// Which of the repo-server's caches may answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Freshness {
    Cached,
    /// Ask the repository what a branch or tag means now.
    ResolveRevision,
    /// Also render again.
    Hard,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Rendered {
    /// In the order of the sources.
    pub sources: Vec<RenderedSource>,
    /// One for each source that the project's rules on signatures refuse.
    pub integrity_problems: Vec<String>,
}

/// It has no `Debug`, because manifests hold Secrets.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct RenderedSource {
    /// One JSON object each, with tracking metadata.
    pub manifests: Vec<String>,
    pub revision: String,
    pub source_type: String,
    /// The command lines that would render it again.
    pub commands: Vec<String>,
}

/// What Git records of a commit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Commit {
    /// `Name <email>`.
    pub author: String,
    pub date: Option<crate::Time>,
    pub message: String,
    pub references: Vec<CommitReference>,
}

/// A commit in another repository that a commit's trailers name as its cause.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CommitReference {
    pub author: String,
    pub date: String,
    pub subject: String,
    pub body: String,
    pub sha: String,
    pub repo_url: String,
}
