//! Kubernetes Events about Applications.

use serde_json::{Value, json};
use tiphys_argocd::Application;
use tiphys_object::Redacted;

use crate::Now;
use crate::definitions::Definitions;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    ResourceUpdated,
    OperationStarted,
    OperationSucceeded,
    OperationFailed,
    DeletionFailed,
    ResourcesDeleted,
    PrunesPutOff,
}

impl Reason {
    /// As the Event has it.
    pub fn as_str(self) -> &'static str {
        self.words().0
    }

    /// The reason and the type, which are stock's where it has such an Event.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::ResourceUpdated => ("ResourceUpdated", "Normal"),
            Self::OperationStarted => ("OperationStarted", "Normal"),
            Self::OperationSucceeded => ("OperationCompleted", "Normal"),
            Self::OperationFailed => ("OperationCompleted", "Warning"),
            Self::DeletionFailed => ("StatusRefreshed", "Warning"),
            Self::ResourcesDeleted => ("ResourcesDeleted", "Normal"),
            Self::PrunesPutOff => ("PrunesPutOff", "Warning"),
        }
    }
}

pub fn event(
    app: &Application,
    definitions: &Definitions,
    reason: Reason,
    message: &str,
    now: Now,
) -> Value {
    let (metadata, destination) = (&app.metadata, &app.spec.destination);
    let project = definitions.projects.get(app.spec.project_name());
    let labels = (definitions.compiled.settings).event_labels(
        &metadata.labels,
        project.map(|project| &project.metadata.labels),
    );
    let (reason, kind) = reason.words();
    json!({
        "metadata": {
            "name": format!("{}.{:x}", metadata.name, now.wall.as_nanosecond()),
            "labels": labels,
            "annotations": {"dest-server": Redacted(&destination.server).to_string(), "dest-namespace": destination.namespace},
        },
        "involvedObject": {
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "Application",
            "namespace": metadata.namespace,
            "name": metadata.name,
            "uid": metadata.uid,
            "resourceVersion": metadata.resource_version,
        },
        "source": {"component": "argocd-application-controller"},
        "firstTimestamp": now.time(),
        "lastTimestamp": now.time(),
        "count": 1,
        "type": kind,
        "reason": reason,
        "message": Redacted(message).to_string(),
    })
}
