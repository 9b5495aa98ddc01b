//! Why a group is not hydrated. One member's fault fails all, so that a commit is never partial.

use std::collections::BTreeMap;
use std::sync::Arc;

use tiphys_argocd::{Project, Projects};
use tiphys_object::Redacted;

use crate::{Group, Member};

const MAX_MESSAGE_BYTES: usize = 8 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Failure {
    cause: Cause,
    /// Empty if the run did not get that far.
    pub dry_sha: String,
    /// The commit-server was called, and did not answer.
    pub may_have_pushed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Cause {
    Shared(String),
    /// By qualified name.
    Members(BTreeMap<String, String>),
}

impl Default for Cause {
    fn default() -> Self {
        Self::Shared(String::new())
    }
}

impl Failure {
    pub fn of_all(text: impl Into<String>) -> Self {
        Self {
            cause: Cause::Shared(text.into()),
            ..Self::default()
        }
    }

    pub fn of_member(member: &Member, text: impl Into<String>) -> Self {
        let faults = [(member.app.qualified_name(), text.into())];
        Self {
            cause: Cause::Members(faults.into()),
            ..Self::default()
        }
    }

    pub fn at(self, dry_sha: &str) -> Self {
        Self {
            dry_sha: dry_sha.to_owned(),
            ..self
        }
    }

    pub fn unanswered(self, may_have_pushed: bool) -> Self {
        Self {
            may_have_pushed,
            ..self
        }
    }

    /// Another member's fault is not quoted: that member may be another tenant's.
    pub fn message_for(&self, member: &Member) -> String {
        let text = match &self.cause {
            Cause::Shared(text) => text.clone(),
            Cause::Members(faults) => {
                let first = faults.keys().next().map_or("", String::as_str);
                match (faults.get(&member.app.qualified_name()), faults.len()) {
                    (Some(own), _) => own.clone(),
                    (None, ..=1) => {
                        format!("cannot hydrate because application {first} has an error")
                    }
                    (None, count) => format!(
                        "cannot hydrate because application {first} and {} more have errors",
                        count - 1
                    ),
                }
            }
        };
        let mut message = format!("Failed to hydrate: {}", Redacted(&text));
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        message
    }
}

/// Each member's project, if all members may be hydrated. `branch` holds every group of the branch.
pub fn admit(
    group: &Group,
    branch: &[Group],
    projects: &Projects,
    controller_namespace: &str,
) -> Result<Vec<Arc<Project>>, Failure> {
    let check = |member: &Member| project_of(member, projects, controller_namespace);
    // A member that its project refuses cannot take a folder from another.
    let mut claims = BTreeMap::<_, Vec<&Member>>::new();
    for member in branch
        .iter()
        .flat_map(Group::members)
        .filter(|it| check(it).is_ok())
    {
        claims.entry(folder(member)).or_default().push(member);
    }
    let (mut admitted, mut faults) = (Vec::new(), BTreeMap::new());
    for member in group.members() {
        let name = member.app.qualified_name();
        let claimants = claims.get(&folder(member)).into_iter().flatten();
        let rival = claimants
            .map(|it| it.app.qualified_name())
            .find(|it| *it != name);
        match (check(member), rival) {
            (Ok(project), None) => admitted.push(project.clone()),
            (Ok(_), Some(rival)) => {
                let (url, path) = (member.spec.sync_repo_url(), &member.spec.sync_source.path);
                faults.insert(
                    name,
                    format!(
                        "app {rival} hydrator uses the same destination: repo={url}, path={path}"
                    ),
                );
            }
            (Err(fault), _) => drop(faults.insert(name, fault)),
        }
    }
    match faults.is_empty() {
        true => Ok(admitted),
        false => Err(Failure {
            cause: Cause::Members(faults),
            ..Failure::default()
        }),
    }
}

fn project_of<'a>(
    member: &Member,
    projects: &'a Projects,
    controller_namespace: &str,
) -> Result<&'a Arc<Project>, String> {
    let (name, spec) = (member.app.spec.project_name(), &member.spec);
    let project = (projects.of(&member.app, controller_namespace))
        .map_err(|condition| format!("failed to get project {name:?}: {}", condition.message))?;
    let (dry_url, sync_url) = (&spec.dry_source.repo_url, spec.sync_repo_url());
    let (branch, path) = (spec.target_branch(), &spec.sync_source.path);
    if !project.permits_source(dry_url) {
        return Err(format!(
            "application repo {dry_url} is not permitted in project '{name}'"
        ));
    }
    if !project.permits_source(sync_url) {
        return Err(format!(
            "destination repo {sync_url} is not permitted in project '{name}'"
        ));
    }
    match folder(member).first() {
        None => Err(format!(
            "app is configured to hydrate to the repository root (branch {branch:?}, path {path:?}) which is not allowed"
        )),
        Some(&(".." | ".git")) => Err(format!(
            "syncSource.path {path:?} is not among the files of the repository"
        )),
        Some(_) => Ok(project),
    }
}

/// The parts of its cleaned path, so that `a` and `a/` are one folder.
fn folder(member: &Member) -> Vec<&str> {
    let mut parts = Vec::new();
    for part in member.spec.sync_source.path.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts
}
