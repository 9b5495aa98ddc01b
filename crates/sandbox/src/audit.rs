//! An API server's audit log: who really wrote what, and when.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;

use anyhow::{Context, Result};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::argo::REFRESH;
use crate::sandbox::Sandbox;

const WRITE_VERBS: [&str; 5] = ["create", "update", "patch", "delete", "deletecollection"];

/// One request, as the API server saw it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AuditEvent {
    /// An [`crate::Identity`]'s name, or whatever else the server authenticated.
    pub user: String,
    pub impersonated_user: Option<String>,
    pub user_agent: String,
    pub verb: String,
    /// The plural, such as `applications`.
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    /// The HTTP status of the answer.
    pub code: u16,
    pub received: Timestamp,
    pub completed: Timestamp,
    pub refresh: Option<Refresh>,
    /// For a patch that makes an Application's sync status or health Unknown, the message of the first
    /// condition that it sets, which may be empty.
    pub unknown: Option<String>,
}

fn unknown_in_patch(patch: &Value) -> Option<String> {
    let status = &patch["status"];
    let is_unknown =
        status["sync"]["status"] == "Unknown" || status["health"]["status"] == "Unknown";
    let message = status["conditions"][0]["message"].as_str();
    is_unknown.then(|| message.unwrap_or_default().to_owned())
}

/// What a patch does to the annotation that asks for an Application to be refreshed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refresh {
    Requested,
    Answered,
}

impl Refresh {
    fn in_patch(patch: &Value) -> Option<Self> {
        let annotations = patch["metadata"].get("annotations")?;
        // A patch that removes the last annotation may remove the whole map.
        let value = if annotations.is_null() {
            annotations
        } else {
            annotations.get(REFRESH)?
        };
        Some(if value.is_null() {
            Self::Answered
        } else {
            Self::Requested
        })
    }
}

impl AuditEvent {
    /// An attempt to change something, whether or not it succeeded. Dry runs and reviews of
    /// access store nothing and do not count.
    pub fn is_write(&self) -> bool {
        WRITE_VERBS.contains(&self.verb.as_str())
            && !self.uri.contains("dryRun=")
            && !self.resource.ends_with("reviews")
    }

    pub fn succeeded(&self) -> bool {
        (200..300).contains(&self.code)
    }
}

/// Reads the log as it grows. Kubernetes' own components are left out of it.
pub struct AuditLog {
    sandbox: Sandbox,
    path: PathBuf,
    /// The offset reached, and the events before it.
    read: Mutex<(u64, Vec<AuditEvent>)>,
}

impl AuditLog {
    pub(crate) fn new(sandbox: &Sandbox, path: PathBuf) -> Self {
        Self {
            sandbox: sandbox.clone(),
            path,
            read: Mutex::default(),
        }
    }

    pub(crate) fn policy(with_reads: bool) -> Value {
        let verbs: &[&str] = if with_reads { &[] } else { &WRITE_VERBS };
        json!({
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": [
                {"level": "None", "users": ["system:apiserver", "system:kube-controller-manager"]},
                {
                    "level": "Request",
                    "verbs": ["patch"],
                    "resources": [{"group": "argoproj.io", "resources": ["applications"]}],
                },
                {"level": "Metadata", "verbs": verbs},
            ],
        })
    }

    /// Every attempt to write so far, in the order in which they were answered.
    pub fn writes(&self) -> Result<Vec<AuditEvent>> {
        self.events(AuditEvent::is_write)
    }

    /// The requests so far that `wanted` accepts, in the order in which they were answered.
    pub fn events(&self, wanted: impl Fn(&AuditEvent) -> bool) -> Result<Vec<AuditEvent>> {
        let (offset, events) = &mut *self.read.lock();
        let mut file = BufReader::new(File::open(&self.path).context("cannot open the audit log")?);
        file.seek(SeekFrom::Start(*offset))?;
        let mut line = Vec::new();
        while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            *offset += line.len() as u64;
            // A server that is killed may leave half a line.
            if let Ok(record) = serde_json::from_slice::<Record>(&line) {
                events.extend(self.event(record));
            }
            line.clear();
        }
        Ok(events
            .iter()
            .filter(|event| wanted(event))
            .cloned()
            .collect())
    }

    fn event(&self, record: Record) -> Option<AuditEvent> {
        // A watch is logged as it starts and again as it ends.
        let stage = if record.verb == "watch" {
            "ResponseStarted"
        } else {
            "ResponseComplete"
        };
        (record.stage == stage).then(|| AuditEvent {
            user: self.sandbox.credentials().user_name(record.user.username),
            impersonated_user: record.impersonated_user.map(|user| user.username),
            user_agent: record.user_agent,
            verb: record.verb,
            resource: record.object_ref.resource,
            subresource: record.object_ref.subresource,
            namespace: record.object_ref.namespace,
            name: record.object_ref.name,
            uri: record.uri,
            code: record.response_status.code,
            received: record.request_received_timestamp,
            completed: record.stage_timestamp,
            refresh: Refresh::in_patch(&record.request_object),
            unknown: unknown_in_patch(&record.request_object),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Record {
    stage: String,
    verb: String,
    #[serde(rename = "requestURI")]
    uri: String,
    user: User,
    impersonated_user: Option<User>,
    user_agent: String,
    object_ref: ObjectRef,
    request_object: Value,
    response_status: Status,
    request_received_timestamp: Timestamp,
    stage_timestamp: Timestamp,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ObjectRef {
    resource: String,
    subresource: String,
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: u16,
}
