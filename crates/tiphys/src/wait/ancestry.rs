//! Whether a deployed commit contains the wanted one, as on a branch that others push to as well.

use std::collections::BTreeMap;
use std::process::{Output, Stdio};
use std::time::Duration;

use tiphys_argocd::{Application, HistoryEntry, Hydrated};
use tokio::process::Command;
use tokio::sync::Mutex;

/// The shortest abbreviation of a commit that is accepted.
const SHORT_COMMIT: usize = 7;
const GIT_PATIENCE: Duration = Duration::from_secs(60);

fn is_commit(text: &str) -> bool {
    text.len() >= SHORT_COMMIT && text.bytes().all(|it| it.is_ascii_hexdigit())
}

/// `wanted` may be abbreviated.
pub fn is_same(wanted: &str, found: &str) -> bool {
    found == wanted || is_commit(wanted) && found.starts_with(&wanted.to_ascii_lowercase())
}

/// The revision of each source, as last compared.
pub fn compared(app: &Application) -> impl Iterator<Item = &String> {
    let sync = &app.status.sync;
    (sync.revisions.iter().chain([&sync.revision])).filter(|revision| !revision.is_empty())
}

/// The Git checkout in the working directory, if there is one. It is asked each question once.
#[derive(Default)]
pub struct Checkout(Mutex<BTreeMap<(String, String), Option<bool>>>);

impl Checkout {
    /// Whether `app` is at `wanted` or past it. Git's word outranks the history's.
    pub async fn has_reached(&self, app: &Application, wanted: &str) -> bool {
        self.has_compared(app, wanted).await || self.has_hydrated(app, wanted).await
    }

    /// Whoever pushes to a dry source knows only that commit, and not the one that is made of it.
    async fn has_hydrated(&self, app: &Application, wanted: &str) -> bool {
        let status = app.status.source_hydrator.as_ref();
        let last = status.and_then(|it| it.last_successful_operation.as_ref());
        let is_current =
            |it: &&Hydrated| app.spec.source_hydrator.as_deref() == Some(&it.source_hydrator);
        let Some(Hydrated {
            dry_sha,
            hydrated_sha,
            ..
        }) = last.filter(is_current)
        else {
            return false;
        };
        let are_commits = [wanted, dry_sha, hydrated_sha].into_iter().all(is_commit);
        are_commits
            && (is_same(wanted, dry_sha) || self.contains(dry_sha, wanted).await == Some(true))
            && self.has_compared(app, hydrated_sha).await
    }

    async fn has_compared(&self, app: &Application, wanted: &str) -> bool {
        let sources = app.spec.effective_sources();
        if compared(app).any(|found| is_same(wanted, found))
            || sources.iter().any(|it| it.target_revision == wanted)
        {
            return true;
        }
        for (source, found) in compared(app).enumerate() {
            if is_commit(wanted) && is_commit(found) {
                let by_git = self.contains(found, wanted).await;
                if by_git.unwrap_or_else(|| follows_in_history(app, source, found, wanted)) {
                    return true;
                }
            }
        }
        false
    }

    async fn contains(&self, found: &str, wanted: &str) -> Option<bool> {
        let mut known = self.0.lock().await;
        let question = (found.to_owned(), wanted.to_owned());
        if !known.contains_key(&question) {
            known.insert(question.clone(), ask_git(found, wanted).await);
        }
        known[&question]
    }
}

/// `None` if the checkout cannot tell.
async fn ask_git(found: &str, wanted: &str) -> Option<bool> {
    let has = async |commit| Some(git(&["cat-file", "-e", commit]).await?.status.success());
    if !has(wanted).await? {
        return None;
    }
    // It was pushed after the checkout was made. This moves no branch and changes no file.
    if !has(found).await? {
        git(&[
            "fetch",
            "--quiet",
            "--no-tags",
            "--no-write-fetch-head",
            "--no-recurse-submodules",
            "origin",
            found,
        ])
        .await;
    }
    match git(&["merge-base", "--is-ancestor", wanted, found])
        .await?
        .status
        .code()?
    {
        0 => Some(true),
        // A shallow checkout may lack the commits in between.
        1 => git(&["rev-parse", "--is-shallow-repository"])
            .await?
            .stdout
            .starts_with(b"false")
            .then_some(false),
        _ => None,
    }
}

async fn git(args: &[&str]) -> Option<Output> {
    let mut command = Command::new("git");
    command
        .args(args)
        .env("GIT_TERMINAL_PROMPT", "0")
        .stdin(Stdio::null())
        .kill_on_drop(true);
    tokio::time::timeout(GIT_PATIENCE, command.output())
        .await
        .ok()?
        .ok()
}

/// Whether `wanted` was deployed from the branch that the source still follows, and `found` was not
/// deployed before it, which would make this a rollback.
fn follows_in_history(app: &Application, source: usize, found: &str, wanted: &str) -> bool {
    let sources = app.spec.effective_sources();
    let Some(now) = sources.get(source) else {
        return false;
    };
    let is_at = |entry: &HistoryEntry, commit| {
        let then = entry.sources.get(source).unwrap_or(&entry.source);
        (&then.repo_url, &then.target_revision) == (&now.repo_url, &now.target_revision)
            && is_same(
                commit,
                entry.revisions.get(source).unwrap_or(&entry.revision),
            )
    };
    let first = |commit| {
        app.status
            .history
            .iter()
            .position(|entry| is_at(entry, commit))
    };
    first(wanted).is_some_and(|wanted| first(found).is_none_or(|found| found > wanted))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_history_shows_a_later_commit_but_not_a_rollback_or_another_branch() {
        let source = |branch| json!({"repoURL": "r", "targetRevision": branch});
        for (history, expected) in [
            (&[("main", "aaaaaaa1"), ("main", "bbbbbbb1")][..], true),
            (&[("main", "aaaaaaa1")], true),
            (&[("main", "bbbbbbb1")], false),
            (
                &[
                    ("main", "bbbbbbb1"),
                    ("main", "aaaaaaa1"),
                    ("main", "bbbbbbb1"),
                ],
                false,
            ),
            (&[("topic", "aaaaaaa1"), ("main", "bbbbbbb1")], false),
        ] {
            let entries = history
                .iter()
                .map(|(branch, commit)| json!({"source": source(*branch), "revision": commit}));
            let app = json!({"spec": {"source": source("main")}, "status": {"history": Vec::from_iter(entries)}});
            let app = serde_json::from_value(app).unwrap();
            assert_eq!(
                follows_in_history(&app, 0, "bbbbbbb1", "aaaaaaa"),
                expected,
                "{history:?}"
            );
        }
    }

    #[tokio::test]
    async fn a_dry_commit_is_reached_once_what_was_made_of_it_is() {
        for (compared, wanted, expected) in [
            ("bbbbbbb1", "aaaaaaa", true),
            ("bbbbbbb1", "bbbbbbb", true),
            ("bbbbbbb1", "ccccccc", false),
            ("ddddddd1", "aaaaaaa", false),
        ] {
            let hydrator = json!({"syncSource": {"targetBranch": "env"}});
            let last = json!({"drySHA": "aaaaaaa1", "hydratedSHA": "bbbbbbb1", "sourceHydrator": hydrator});
            let status = json!({"sync": {"revision": compared}, "sourceHydrator": {"lastSuccessfulOperation": last}});
            let app = json!({"spec": {"sourceHydrator": hydrator}, "status": status});
            let app = serde_json::from_value(app).unwrap();
            let has_reached = Checkout::default().has_reached(&app, wanted).await;
            assert_eq!(has_reached, expected, "{wanted} at {compared}");
        }
    }

    #[tokio::test]
    async fn a_revision_is_a_commit_or_what_a_source_tracks() {
        let app = json!({"spec": {"source": {"targetRevision": "v1.2"}}, "status": {"sync": {"revision": "abcdef012345"}}});
        let app = serde_json::from_value(app).unwrap();
        for (wanted, expected) in [
            ("ABCDEF0", true),
            ("v1.2", true),
            ("abc", false),
            ("--help", false),
        ] {
            assert_eq!(
                Checkout::default().has_reached(&app, wanted).await,
                expected,
                "{wanted}"
            );
        }
    }
}
