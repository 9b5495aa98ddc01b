//! Which Applications are hydrated together.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value;
use tiphys_argocd::{
    Application, Hydrated, Hydration, HydratorStatus, SourceHydrator, normalize_url,
};
use tiphys_object::Redacted;
use tiphys_ownership::{AppHash, Destination};

/// The destination under which branches are owned, each as if it were one Application. As it is
/// only a name that no cluster has, its record has the format of any other.
pub fn destination() -> Destination {
    Destination::of("", "(hydrator)")
}

/// A branch that hydrated manifests are pushed to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Branch {
    repository: String,
    name: String,
}

impl Branch {
    pub fn of(hydrator: &SourceHydrator) -> Self {
        let url = Redacted(hydrator.sync_repo_url().trim_end_matches('/')).to_string();
        Self {
            repository: normalize_url(&url),
            name: hydrator.target_branch().to_owned(),
        }
    }

    /// Where it falls among the slices of [`destination`]. Fixed for ever: replicas of two releases
    /// must agree on it.
    pub fn hash(&self) -> AppHash {
        AppHash::of(&self.repository, &self.name)
    }
}

impl fmt::Display for Branch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "branch {} of {}", self.name, self.repository)
    }
}

/// An Application that has a `sourceHydrator`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub app: Application,
    pub spec: SourceHydrator,
    /// It is rendered with the others, but asks for nothing and is not written to.
    pub is_paused: bool,
}

impl Member {
    /// One that is being deleted is no member, so that it cannot hold the others up.
    pub fn of(app: Application, is_paused: bool) -> Option<Self> {
        let spec = *app.spec.source_hydrator.clone()?;
        (!app.metadata.is_deleting()).then_some(Self {
            app,
            spec,
            is_paused,
        })
    }

    /// Whether `copy` is its spec as a status can hold it: a merge patch drops the nulls of Helm values.
    pub(crate) fn has_spec(&self, copy: &SourceHydrator) -> bool {
        let stored = |spec| without_nulls(serde_json::json!(spec));
        *copy == self.spec || stored(copy) == stored(&self.spec)
    }

    pub(crate) fn status(&self) -> Option<&HydratorStatus> {
        self.app.status.source_hydrator.as_deref()
    }

    pub(crate) fn operation(&self) -> Option<&Hydration> {
        self.status()?.current_operation.as_ref()
    }

    pub(crate) fn last_success(&self) -> Option<&Hydrated> {
        self.status()?.last_successful_operation.as_ref()
    }
}

/// The members of one branch that share a dry repository and revision. They get one commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// Never empty, and sorted by namespace and name.
    members: Vec<Member>,
}

impl Group {
    /// Divides the members of one branch.
    pub fn all(members: impl IntoIterator<Item = Member>) -> Vec<Self> {
        let mut groups = BTreeMap::<_, Vec<Member>>::new();
        for member in members {
            groups.entry(key(&member)).or_default().push(member);
        }
        let group = |mut members: Vec<Member>| {
            members.sort_by_cached_key(|it| it.app.qualified_name());
            Self { members }
        };
        groups.into_values().map(group).collect()
    }

    /// Tells it from the other groups of its branch.
    pub fn key(&self) -> (String, String) {
        key(self.leader())
    }

    /// Its render settles the dry commit, and its spelling of the URLs is used.
    pub fn leader(&self) -> &Member {
        &self.members[0]
    }

    pub fn members(&self) -> &[Member] {
        &self.members
    }

    pub fn active(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members.iter().filter(|member| !member.is_paused)
    }

    /// The project whose Secrets may be used. It is empty, which leaves only the unscoped Secrets,
    /// unless all members have the same.
    pub fn project(&self) -> &str {
        let first = self.leader().app.spec.project_name();
        let is_shared = self
            .members
            .iter()
            .all(|it| it.app.spec.project_name() == first);
        if is_shared { first } else { "" }
    }
}

fn key(member: &Member) -> (String, String) {
    let dry = &member.spec.dry_source;
    (normalize_url(&dry.repo_url), dry.target_revision.clone())
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(members) => {
            let present = members.into_iter().filter(|(_, value)| !value.is_null());
            present
                .map(|(name, value)| (name, without_nulls(value)))
                .collect()
        }
        other => other,
    }
}
