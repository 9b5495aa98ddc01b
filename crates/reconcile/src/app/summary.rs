//! What the controller, its metrics, the page and the commands know of an Application without
//! parsing it.

use std::borrow::Cow;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use tiphys_argocd::names::annotation;
use tiphys_argocd::{
    Condition, ConditionType, DEFAULT_PROJECT, HealthStatus, NotUnderstood, OperationPhase,
    SyncStatus, Time, go,
};
use tiphys_hydrator::Branch;
use tiphys_object::{Digest, Manifest, Str};
use tiphys_ownership::{AppHash, Destination};
use tiphys_sync::HoldKind;

use super::details::Details;
use super::excerpt::Excerpt;
use super::key::AppKey;

/// It is read leniently, so that even a malformed Application has an owner to report it.
#[derive(Clone, Debug)]
pub struct Summary {
    pub key: AppKey,
    pub uid: String,
    pub resource_version: Str,
    pub hash: AppHash,
    pub labels: Box<[(Str, Str)]>,
    pub created_at: Option<Time>,
    pub is_deleting: bool,
    /// The Application's own `skip-reconcile` annotation.
    pub is_paused: bool,

    pub destination: Destination,
    /// `spec.destination.name`, even if a `server` stands beside it.
    pub destination_name: Str,
    pub destination_namespace: Str,
    pub project: Str,
    /// The URL of the first source, which may hold a password.
    pub repository: Str,
    pub automation: Automation,

    pub reconciled_at: Option<Time>,
    /// `None` until a controller has set it.
    pub sync: Option<SyncStatus>,
    pub health: Option<HealthStatus>,
    pub conditions: Box<[Condition]>,
    /// The message of its `InvalidSpecError`, if that has kept it from being compared.
    pub refusal: Option<Box<str>>,

    /// Why some of its deletions wait, if they do.
    pub hold: Option<HoldKind>,

    pub is_refresh_requested: bool,
    /// The request has been pending since then, or for longer.
    pub refresh_requested_at: Option<Time>,
    pub operation: Option<Box<Operation>>,
    /// `None` if it is Synced and Healthy, with nothing under way and no failed sync.
    pub details: Option<Box<Details>>,
    pub hydration: Option<Box<Hydration>>,
}

/// Of an Application that has a `sourceHydrator`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hydration {
    pub branch: Branch,
    /// Changes whenever the hydrator has to look at the Application again.
    pub digest: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Automation {
    Manual,
    Sync,
    SyncAndHeal,
}

/// An operation that has not ended.
#[derive(Clone, Debug)]
pub enum Operation {
    Requested {
        at: Option<Time>,
    },
    Started {
        at: Time,
        phase: OperationPhase,
        message: String,
    },
}

impl Summary {
    /// Fails only for what an API server never sends.
    pub fn read(json: &[u8]) -> serde_json::Result<Self> {
        Excerpt::read(json).map(Self::of)
    }

    pub(super) fn of(excerpt: Excerpt<'_>) -> Self {
        let operation = operation(&excerpt).map(Box::new);
        let details = Details::of(&excerpt).map(Box::new);
        let Excerpt {
            metadata,
            spec,
            status,
            ..
        } = excerpt;
        let annotation = |name| metadata.annotations.get(name)?.as_str();
        let is_refresh_requested = annotation(annotation::REFRESH).is_some();
        let refresh_requested_at = is_refresh_requested.then(|| {
            let field = format!("f:{}", annotation::REFRESH);
            metadata.written_at(&["f:metadata", "f:annotations", &field])
        });
        let approved_at = annotation(annotation::DELETION_APPROVED).and_then(Time::parse);
        let labels = metadata.labels.as_object().into_iter().flatten();
        let automated = (spec.sync_policy.get("automated"))
            .filter(|automated| automated.is_object() && automated["enabled"] != false);
        let project = spec.project.as_str().filter(|name| !name.is_empty());
        let destination = |field| spec.destination.str_at(&[field]);

        let sync = SyncStatus::parse(&status.sync.status);
        let conditions = status.conditions.list_at(&[]);
        let refusal = (conditions.iter())
            .find(|it| it["type"] == ConditionType::InvalidSpecError.as_str())
            .filter(|_| sync.is_none_or(|sync| sync == SyncStatus::Unknown));
        let hydration = spec.hydrator().map(|hydrator| {
            let marks = [annotation::HYDRATE, annotation::SKIP_RECONCILE].map(annotation);
            let state = (
                marks,
                metadata.deletion_timestamp,
                refusal.is_some(),
                &status.source_hydrator,
            );
            Box::new(Hydration {
                branch: Branch::of(&hydrator),
                digest: Digest::of_json(&(&hydrator, state)),
            })
        });
        let key = AppKey {
            namespace: metadata.namespace.clone().unwrap_or_default(),
            name: metadata.name.clone().unwrap_or_default(),
        };
        Self {
            hash: AppHash::of(&key.namespace, &key.name),
            key,
            labels: labels
                .filter_map(|(name, value)| Some((name.into(), value.as_str()?.into())))
                .collect(),
            created_at: metadata.creation_timestamp,
            is_deleting: metadata.deletion_timestamp.is_some(),
            is_paused: annotation(annotation::SKIP_RECONCILE).and_then(go::parse_bool)
                == Some(true),
            destination: Destination::of(destination("server"), destination("name")),
            destination_name: destination("name").into(),
            destination_namespace: destination("namespace").into(),
            project: project.unwrap_or(DEFAULT_PROJECT).into(),
            repository: spec.repository(),
            automation: match automated {
                None => Automation::Manual,
                Some(automated) if automated["selfHeal"] == true => Automation::SyncAndHeal,
                Some(_) => Automation::Sync,
            },
            reconciled_at: status.reconciled_at,
            sync,
            health: HealthStatus::parse(&status.health.status),
            conditions: conditions
                .iter()
                .filter_map(|it| Condition::deserialize(it).ok())
                .collect(),
            details,
            refusal: refusal.map(|it| it.str_at(&["message"]).into()),
            hold: (conditions.iter())
                .filter_map(|it| open_hold(it, approved_at))
                .max(),
            is_refresh_requested,
            refresh_requested_at: refresh_requested_at.flatten(),
            operation,
            hydration,
            uid: metadata.uid.unwrap_or_default(),
            resource_version: metadata.resource_version.unwrap_or_default(),
        }
    }

    /// `spec.destination.server`, which may be empty.
    pub fn destination_server(&self) -> &str {
        match &self.destination {
            Destination::Server(server) => server,
            Destination::Name(_) => "",
        }
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        let (_, value) = self.labels.iter().find(|(name, _)| name == key)?;
        Some(value)
    }

    /// As if a check at that time had been stored.
    pub fn as_checked_at(&self, at: Option<Time>) -> Cow<'_, Self> {
        let mut this = Cow::Borrowed(self);
        if at > self.reconciled_at {
            this.to_mut().reconciled_at = at;
        }
        this
    }

    /// The one rule for stale. `limit` is [`Resync::stale_after`](crate::Resync::stale_after). Apply
    /// the [`Vouches`](super::Vouches) first.
    pub fn is_stale(&self, limit: Option<Duration>, now: Time) -> bool {
        limit.is_some_and(|limit| self.unchecked_for(now) > limit)
    }

    /// The time since its last check, or its creation if it never had one. It is zero while its spec
    /// is refused, because no controller puts a time on such an Application.
    pub fn unchecked_for(&self, now: Time) -> Duration {
        let since = self.reconciled_at.or(self.created_at);
        (since.filter(|_| self.refusal.is_none())).map_or(Duration::ZERO, |at| now.since(at))
    }

    /// Whether it is stopped because it, or its project, sets a field that Tiphys does not know.
    pub fn is_not_understood(&self) -> bool {
        self.refusal
            .as_deref()
            .is_some_and(NotUnderstood::is_told_by)
    }

    pub fn looks_green(&self) -> bool {
        (self.sync, self.health) == (Some(SyncStatus::Synced), Some(HealthStatus::Healthy))
    }

    /// Whether neither its sync status nor its health claims anything.
    pub fn is_unknown(&self) -> bool {
        self.sync.is_none_or(|it| it == SyncStatus::Unknown)
            && self.health.is_none_or(|it| it == HealthStatus::Unknown)
    }

    /// Whether a sync or a deletion has been asked for and is not done.
    pub fn is_changing(&self) -> bool {
        self.operation.is_some() || self.is_deleting
    }

    /// Whether somebody may be waiting for the controller.
    pub fn is_awaited(&self) -> bool {
        self.is_refresh_requested || self.is_changing()
    }
}

/// A cascade keeps the condition of a hold that has been approved.
fn open_hold(condition: &Value, approved_at: Option<Time>) -> Option<HoldKind> {
    let kind = HoldKind::of_message(condition.str_at(&["message"]))?;
    let since = Time::parse(condition.str_at(&["lastTransitionTime"]));
    let is_approved = kind != HoldKind::Limit && since.is_some() && approved_at >= since;
    (!is_approved).then_some(kind)
}

fn operation(excerpt: &Excerpt<'_>) -> Option<Operation> {
    let started = excerpt.status.operation_state.as_ref().and_then(|state| {
        Some(Operation::Started {
            phase: OperationPhase::parse(&state.phase).filter(|phase| !phase.is_final())?,
            at: state.started_at?,
            message: state.message.clone().unwrap_or_default(),
        })
    });
    started.or_else(|| {
        excerpt.operation.map(|_| Operation::Requested {
            at: excerpt.metadata.written_at(&["f:operation"]),
        })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Resync;

    fn read(app: Value) -> Summary {
        Summary::read(app.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn a_status_is_stale_after_three_periods_unless_its_spec_is_refused() {
        let check = |status: Value, seconds, expected| {
            let metadata = json!({"creationTimestamp": Time::from_unix(0)});
            let app = read(json!({"metadata": metadata, "status": status}));
            let limit = Resync::default().stale_after();
            assert_eq!(app.is_stale(limit, Time::from_unix(seconds)), expected);
        };
        let checked = json!({"reconciledAt": Time::from_unix(100)});
        check(checked.clone(), 640, false);
        check(checked, 641, true);
        check(json!({}), 541, true);
        let invalid =
            |sync| json!({"conditions": [{"type": "InvalidSpecError"}], "sync": {"status": sync}});
        check(invalid("Unknown"), 9_999, false);
        check(invalid("Synced"), 9_999, true);
    }

    #[test]
    fn the_repository_is_that_of_the_first_source() {
        let source = |url| json!({"repoURL": url});
        for (spec, expected) in [
            (json!({"source": source("a")}), "a"),
            (json!({"source": source("a"), "sources": []}), "a"),
            (
                json!({"source": source("a"), "sources": [source("b")]}),
                "b",
            ),
            (json!({"sourceHydrator": {"drySource": source("c")}}), "c"),
            (json!({"sources": 7}), ""),
        ] {
            assert_eq!(read(json!({"spec": spec})).repository, expected);
        }
    }
}
