//! Why an object that its Application no longer wants is not deleted, or not yet.

use std::collections::BTreeMap;
use std::fmt;

use tiphys_argocd::{OperationState, ResultCode};
use tiphys_object::ObjectKey;

/// By this beginning a stored result shows that its prune is still owed.
const PUT_OFF: &str = "put off. ";

/// An object without an entry may be deleted.
pub type Reprieves = BTreeMap<ObjectKey, Reprieve>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reprieve {
    /// Another Application wants this very object, and tracks it from now on.
    HandOver(Heir),
    /// A sync goes on without this prune. A cascade does all else, and then waits.
    PutOff(Hold),
    /// It will be known in a moment, which is worth waiting for.
    Undecided,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Heir {
    pub instance: String,
    /// Its destination namespace.
    pub namespace: String,
    /// What the Application that lets go may be told of it.
    pub shown: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hold {
    pub kind: HoldKind,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HoldKind {
    /// What other Applications want is not known.
    Unknown,
    /// It would take something with it that is wanted.
    InUse,
    /// The prune limit.
    Limit,
}

impl HoldKind {
    pub const ALL: [Self; 3] = [Self::Unknown, Self::InUse, Self::Limit];

    /// The kind of hold that a condition reports, if any.
    pub fn of_message(message: &str) -> Option<Self> {
        (Self::ALL.into_iter()).find(|kind| message.starts_with(kind.headline()))
    }

    /// As the metric has it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::InUse => "in-use",
            Self::Limit => "limit",
        }
    }

    fn headline(self) -> &'static str {
        match self {
            Self::Unknown => "Not yet known to be unused: ",
            Self::InUse => "Still in use: ",
            Self::Limit => "Over the prune limit: ",
        }
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::Unknown => {
                "Deletions wait for that for up to 5 minutes, or until `argocd app confirm-deletion`"
            }
            Self::InUse => "It is deleted when that ends, or after `argocd app confirm-deletion`",
            Self::Limit => "Revert the change, or carry it out with `argocd app sync --prune`",
        }
    }
}

impl Hold {
    pub(crate) fn as_result(&self) -> String {
        format!("{PUT_OFF}{}{}", self.kind.headline(), self.reason)
    }
}

/// The message of its condition.
impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, reason } = self;
        write!(f, "{}{reason}. {}", kind.headline(), kind.remedy())
    }
}

/// The objects that an operation would have pruned but for a [`Hold`].
pub fn put_off_by(state: &OperationState) -> impl Iterator<Item = (ObjectKey, HoldKind)> {
    let results = state.sync_result.iter().flat_map(|it| &it.resources);
    let is_real = state.operation.sync.as_ref().is_some_and(|it| !it.dry_run);
    results
        .filter(move |it| is_real && it.status == Some(ResultCode::PruneSkipped))
        .filter_map(|it| {
            Some((
                it.key(),
                HoldKind::of_message(it.message.strip_prefix(PUT_OFF)?)?,
            ))
        })
}
