//! Requests to a destination cluster, and what their replies teach about an object.

use std::fmt;

use serde_json::{Value, json};
use tiphys_argocd::names::finalizer;
use tiphys_argocd::{Time, Tracking};
use tiphys_object::{Gvk, Manifest, ObjectKey};

use crate::{HANDED_OVER, Heir};

/// How often a conditional write may lose to another writer within one step.
const MAX_CONFLICTS: u8 = 10;

/// One request about one object. Hand it back together with its [`Reply`].
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub gvk: Gvk,
    /// Without a namespace if the kind is cluster-scoped.
    pub key: ObjectKey,
    pub verb: Verb,
    /// The position of the object among those of the asker.
    pub(crate) subject: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verb {
    /// A GET from the API server, never from a cache.
    Read,
    Apply {
        manifest: Value,
        mode: ApplyMode,
    },
    /// A POST. An object of that name is a [`Reply::Conflict`].
    Create(Value),
    /// Replaces the finalizers, unless the object has changed.
    SetFinalizers {
        finalizers: Vec<String>,
        resource_version: String,
    },
    /// Deletes the object, unless it has changed or been replaced.
    Delete {
        uid: String,
        resource_version: String,
        propagation: Propagation,
        cause: Cause,
    },
    /// Has another Application track the object, unless that has changed.
    HandOver {
        heir: String,
        /// A merge patch, with a `resourceVersion`.
        patch: Value,
    },
}

/// Why an object is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Prune,
    Cascade,
    /// To be created anew, which an apply does by itself.
    Replace,
    /// A hook that has run makes way for its next run.
    HookRerun,
    /// By its delete policy, or because its sync was terminated.
    HookCleanup,
}

impl Cause {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Prune => "prune",
            Self::Cascade => "cascade",
            Self::Replace => "replace",
            Self::HookRerun => "hook-rerun",
            Self::HookCleanup => "hook-cleanup",
        }
    }
}

impl Verb {
    pub fn is_write(&self) -> bool {
        match self {
            Self::Read => false,
            Self::Apply { mode, .. } => !mode.dry_run,
            Self::Create(_)
            | Self::SetFinalizers { .. }
            | Self::Delete { .. }
            | Self::HandOver { .. } => true,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApplyMode {
    pub method: ApplyMethod,
    /// Whether the object may be deleted and created again.
    pub force: bool,
    /// Checked by the client alone, as in `kubectl --dry-run=client`.
    pub dry_run: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ApplyMethod {
    ClientSide,
    /// The fields of the client-side manager `migrate_from` become ours first.
    ServerSide {
        migrate_from: Option<String>,
    },
    Replace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Propagation {
    Foreground,
    Background,
    Orphan,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    /// The object as it now is. `None` if it does not exist.
    Object(Option<Value>),
    /// With kubectl's account of it, such as `configmap/x created`.
    Applied(String),
    /// The deletion was accepted. Finalizers may keep the object for a while.
    Deleted,
    /// A precondition did not hold.
    Conflict,
    /// An apply has to create the object anew, and the old one has been terminating since then.
    StillTerminating {
        since: Time,
    },
    Failed(Failure),
}

/// A request that did not succeed. It never says that an object is absent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// A 403: the object is out of our reach.
    Forbidden,
    /// The cluster does not serve the kind of an apply, or not yet.
    KindNotServed,
    /// Any other refusal, by the server or before the request left. It changed nothing.
    Refused,
    /// A time-out, a broken connection or a 5xx. A write may have been carried out.
    Unanswered,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Reply {
    pub fn failed(kind: FailureKind, message: impl ToString) -> Self {
        let message = message.to_string();
        Self::Failed(Failure { kind, message })
    }
}

/// An object that a step may touch, and what is known of it.
#[derive(Clone, Debug)]
pub(crate) struct Subject {
    pub gvk: Gvk,
    pub key: ObjectKey,
    pub live: Live,
    conflicts: u8,
}

#[derive(Clone, Debug)]
pub(crate) enum Live {
    /// Perhaps out of date.
    Cached(Option<Value>),
    /// Told by the API server during this step.
    Fresh(Option<Value>),
    /// This step has deleted it.
    Deleted,
    /// A request failed, and none is sent again during this step.
    Failed(Failure),
}

/// An object as the API server has just shown it. Only this can be deleted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Seen<'a>(&'a Value);

/// What a step knows about an object first-hand.
pub(crate) enum Confirmed<'a> {
    /// Send [`Verb::Read`].
    Unread,
    Absent,
    Present(Seen<'a>),
    Deleted,
    Failed(&'a Failure),
}

impl Subject {
    pub fn new(gvk: Gvk, key: ObjectKey, cached: Option<Value>) -> Self {
        Self {
            gvk,
            key,
            live: Live::Cached(cached),
            conflicts: 0,
        }
    }

    /// The latest that is known, however old.
    pub fn object(&self) -> Option<&Value> {
        match &self.live {
            Live::Cached(object) | Live::Fresh(object) => object.as_ref(),
            Live::Deleted | Live::Failed(_) => None,
        }
    }

    pub fn confirmed(&self) -> Confirmed<'_> {
        match &self.live {
            Live::Cached(_) => Confirmed::Unread,
            Live::Fresh(None) => Confirmed::Absent,
            Live::Fresh(Some(object)) => Confirmed::Present(Seen(object)),
            Live::Deleted => Confirmed::Deleted,
            Live::Failed(error) => Confirmed::Failed(error),
        }
    }

    pub fn request(&self, subject: usize, verb: Verb) -> Request {
        Request {
            gvk: self.gvk.clone(),
            key: self.key.clone(),
            verb,
            subject,
        }
    }

    pub fn handle_reply(&mut self, reply: Reply) {
        match reply {
            Reply::Object(object) => self.live = Live::Fresh(object),
            Reply::Applied(_) | Reply::StillTerminating { .. } => self.live = Live::Cached(None),
            Reply::Deleted => self.live = Live::Deleted,
            Reply::Failed(error) => self.live = Live::Failed(error),
            Reply::Conflict if self.conflicts + 1 < MAX_CONFLICTS => {
                self.conflicts += 1;
                self.live = Live::Cached(self.object().cloned());
            }
            Reply::Conflict => {
                let key = &self.key;
                let message = format!(
                    "{key} was changed by someone else each of the {MAX_CONFLICTS} times it was read"
                );
                let kind = FailureKind::Refused;
                self.live = Live::Failed(Failure { kind, message });
            }
        }
    }
}

impl<'a> Seen<'a> {
    pub fn object(self) -> &'a Value {
        self.0
    }

    pub fn delete(self, propagation: Propagation, cause: Cause) -> Verb {
        Verb::Delete {
            uid: self.0.uid().to_owned(),
            resource_version: self.0.resource_version().to_owned(),
            propagation,
            cause,
        }
    }

    pub fn hand_over(self, heir: &Heir, tracking: &Tracking) -> Verb {
        let (live, version) = (self.0, self.0.resource_version());
        let mut patch = json!({
            "apiVersion": live["apiVersion"],
            "kind": live["kind"],
            "metadata": {
                "name": live.name(),
                "resourceVersion": version,
                "annotations": {HANDED_OVER: version},
            },
        });
        if !live.namespace().is_empty() {
            patch.set_at(&["metadata", "namespace"], live.namespace().into());
        }
        tracking.stamp(&mut patch, &heir.instance, &heir.namespace);
        let heir = heir.instance.clone();
        Verb::HandOver { heir, patch }
    }

    /// Takes off the hook finalizer, if it is there.
    pub fn release(self) -> Option<Verb> {
        let names = self.0.list_at(&["metadata", "finalizers"]).iter();
        let others = (names.filter_map(Value::as_str)).filter(|name| *name != finalizer::HOOK);
        (self.0.has_finalizer(finalizer::HOOK)).then(|| Verb::SetFinalizers {
            finalizers: others.map(str::to_owned).collect(),
            resource_version: self.0.resource_version().to_owned(),
        })
    }
}
