//! Kubernetes Events about Applications.

use std::sync::Arc;

use serde_json::{Value, json};
use tiphys_argocd::{Application, Time};
use tiphys_client::{HubWriter, Resource};
use tiphys_object::Redacted;
use tiphys_ownership::Permit;
use tokio::sync::Semaphore;

use crate::hub::Definitions;
use crate::{Context, EventFilter};

/// Events waiting to be sent. Further ones are dropped: they must never hold up the work itself.
const MOST_PENDING: usize = 2_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    ResourceUpdated,
    OperationStarted,
    OperationSucceeded,
    OperationFailed,
    DeletionFailed,
}

impl Reason {
    /// Stock's reason and type.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::ResourceUpdated => ("ResourceUpdated", "Normal"),
            Self::OperationStarted => ("OperationStarted", "Normal"),
            Self::OperationSucceeded => ("OperationCompleted", "Normal"),
            Self::OperationFailed => ("OperationCompleted", "Warning"),
            Self::DeletionFailed => ("StatusRefreshed", "Warning"),
        }
    }
}

pub(crate) struct Events {
    /// On a connection of its own, so that Events use none of the status writes' rate.
    writer: HubWriter,
    room: Arc<Semaphore>,
}

impl Events {
    pub fn new(writer: HubWriter) -> Self {
        Self {
            writer,
            room: Arc::new(Semaphore::new(MOST_PENDING)),
        }
    }

    pub(super) fn record(
        context: &Arc<Context>,
        permit: &Permit,
        app: &Application,
        reason: Reason,
        message: String,
    ) {
        tracing::info!(reason = reason.words().0, "{message}");
        if let EventFilter::Only(reasons) = &context.world.config.events
            && !reasons.iter().any(|enabled| enabled == reason.words().0)
        {
            return;
        }
        let Ok(room) = context.events.room.clone().try_acquire_owned() else {
            return;
        };
        let event = serde_json::value::to_raw_value(&event(
            app,
            &context.world.definitions(),
            reason,
            &message,
        ));
        let Ok(event) = event else { return };
        let collection = Resource::events().within(&app.metadata.namespace);
        let (context, permit) = (context.clone(), permit.clone());
        tokio::spawn(async move {
            let sending = Box::pin(context.events.writer.create(&permit, &collection, &event));
            if let Ok(Err(error)) = context.until_handoff(&permit, sending).await {
                tracing::debug!(%error, "Could not record an Event");
            }
            drop(room);
        });
    }
}

fn event(app: &Application, definitions: &Definitions, reason: Reason, message: &str) -> Value {
    let (metadata, destination) = (&app.metadata, &app.spec.destination);
    let project = definitions.projects.get(app.spec.project_name());
    let labels = (definitions.compiled.settings).event_labels(
        &metadata.labels,
        project.map(|project| &project.metadata.labels),
    );
    let now = jiff::Timestamp::now();
    let (reason, kind) = reason.words();
    json!({
        "metadata": {
            "name": format!("{}.{:x}", metadata.name, now.as_nanosecond()),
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
        "firstTimestamp": Time::from(now),
        "lastTimestamp": Time::from(now),
        "count": 1,
        "type": kind,
        "reason": reason,
        "message": Redacted(message).to_string(),
    })
}
