//! The few facts about an Application that the commands use, read so that none can be malformed.

use std::time::Duration;

use serde_json::Value;
use tiphys_argocd::names::annotation;
use tiphys_argocd::{Time, go};
use tiphys_object::Manifest;
use tiphys_ownership::{AppHash, Destination};

#[derive(Clone, Debug)]
pub struct App {
    pub namespace: String,
    pub name: String,
    pub hash: AppHash,
    /// `spec.destination.server` and `.name`.
    pub server: String,
    pub cluster_name: String,
    pub created_at: Option<Time>,
    pub checked_at: Option<Time>,
    pub sync: String,
    pub health: String,
    pub paused: bool,
    /// The message of its `InvalidSpecError`.
    pub invalid: Option<String>,
    /// A refresh has been pending since then, or for longer.
    pub refresh_requested_at: Option<Time>,
    pub operation: Option<Operation>,
}

#[derive(Clone, Debug)]
pub enum Operation {
    Requested {
        at: Time,
    },
    Started {
        at: Time,
        phase: String,
        message: String,
    },
}

impl App {
    pub fn of(object: &Value) -> Self {
        let text = |path: &[&str]| object.str_at(path).to_owned();
        let time = |path: &[&str]| Time::parse(object.str_at(path));
        let conditions = object.list_at(&["status", "conditions"]);
        let invalid = conditions
            .iter()
            .find(|it| it.str_at(&["type"]) == "InvalidSpecError");
        let refresh = format!("f:{}", annotation::REFRESH);
        Self {
            namespace: object.namespace().to_owned(),
            name: object.name().to_owned(),
            hash: AppHash::of(object.namespace(), object.name()),
            server: text(&["spec", "destination", "server"]),
            cluster_name: text(&["spec", "destination", "name"]),
            created_at: time(&["metadata", "creationTimestamp"]),
            checked_at: time(&["status", "reconciledAt"]),
            sync: text(&["status", "sync", "status"]),
            health: text(&["status", "health", "status"]),
            paused: object
                .annotation(annotation::SKIP_RECONCILE)
                .and_then(go::parse_bool)
                == Some(true),
            invalid: invalid.map(|condition| condition.str_at(&["message"]).to_owned()),
            refresh_requested_at: written_at(object, &["f:metadata", "f:annotations", &refresh]),
            operation: operation(object),
        }
    }

    pub fn qualified_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn destination(&self) -> Destination {
        Destination::of(&self.server, &self.cluster_name)
    }

    /// No controller puts a time on an Application whose spec is invalid.
    pub fn is_stale(&self, after: Option<Duration>, now: Time) -> bool {
        self.invalid.is_none() && after.is_some_and(|limit| self.unchecked_for(now) > limit)
    }

    /// How long it has gone without a check, from its creation if it never had one.
    pub fn unchecked_for(&self, now: Time) -> Duration {
        self.checked_at
            .or(self.created_at)
            .map_or(Duration::ZERO, |at| now.since(at))
    }

    pub fn looks_green(&self) -> bool {
        self.sync == "Synced" && self.health == "Healthy"
    }
}

fn operation(object: &Value) -> Option<Operation> {
    let state = |field| object.str_at(&["status", "operationState", field]);
    match state("phase") {
        phase @ ("Running" | "Terminating") => Some(Operation::Started {
            at: Time::parse(state("startedAt"))?,
            phase: phase.to_owned(),
            message: state("message").to_owned(),
        }),
        _ => Some(Operation::Requested {
            at: written_at(object, &["f:operation"])?,
        }),
    }
}

/// Requests carry no time, but the API server notes when the writer of each field last wrote.
fn written_at(object: &Value, field: &[&str]) -> Option<Time> {
    let writers = object.list_at(&["metadata", "managedFields"]).iter();
    let writers = writers.filter(|writer| writer["fieldsV1"].at(field).is_some());
    writers
        .filter_map(|writer| Time::parse(writer.str_at(&["time"])))
        .min()
}
