//! Turns the requests of a sync or a deletion into calls to a cluster, and its answers into replies.

use serde_json::json;
use tiphys_client::{Error, Preconditions};
use tiphys_cluster::{ApplyError, ApplyOptions, ClusterWriter, Method};
use tiphys_ownership::{ClusterPermit, NotOwner};
use tiphys_sync::{ApplyMethod, ApplyMode, FailureKind, Propagation, Reply, Request, Verb};

pub(super) async fn exchange(
    writer: &ClusterWriter,
    permit: &ClusterPermit,
    request: &Request,
) -> Result<Reply, NotOwner> {
    Ok(match call(writer, permit, request).await {
        Ok(reply) => reply,
        Err(Error::NotOwner(cause)) => return Err(cause),
        Err(error) if error.is_conflict() || error.is_already_exists() => Reply::Conflict,
        // For a create it is the namespace or the kind that was not found.
        Err(error) if error.is_not_found() && !matches!(request.verb, Verb::Create(_)) => {
            Reply::Object(None)
        }
        Err(error) => Reply::failed(failure_kind(&error), error),
    })
}

async fn call(
    writer: &ClusterWriter,
    permit: &ClusterPermit,
    Request { gvk, key, verb, .. }: &Request,
) -> Result<Reply, Error> {
    let (namespace, name) = (key.namespace.as_str(), key.name.as_str());
    Ok(match verb {
        Verb::Read => Reply::Object(writer.get(gvk, namespace, name).await?),
        Verb::Apply { manifest, mode } => {
            match writer.apply(permit, manifest, &options(mode)).await {
                Ok(applied) => Reply::Applied(applied.message),
                Err(error) => match &error {
                    ApplyError::Failed {
                        cause: cause @ Error::NotOwner(_),
                        ..
                    } => return Err(cause.clone()),
                    ApplyError::Failed { cause, .. } => Reply::failed(failure_kind(cause), &error),
                    ApplyError::KindNotServed(_) => {
                        Reply::failed(FailureKind::KindNotServed, error)
                    }
                    ApplyError::StillTerminating { since } => {
                        Reply::StillTerminating { since: *since }
                    }
                },
            }
        }
        Verb::Create(manifest) => Reply::Object(Some(writer.create(permit, manifest).await?)),
        Verb::SetFinalizers {
            finalizers,
            resource_version,
        } => {
            let patch = json!({"metadata": {"finalizers": finalizers, "resourceVersion": resource_version}});
            Reply::Object(Some(
                writer
                    .merge_patch(permit, gvk, namespace, name, &patch)
                    .await?,
            ))
        }
        Verb::HandOver { patch, .. } => Reply::Object(Some(
            writer
                .merge_patch(permit, gvk, namespace, name, patch)
                .await?,
        )),
        Verb::Delete {
            uid,
            resource_version,
            propagation,
            ..
        } => {
            let preconditions = Preconditions {
                uid: uid.clone(),
                resource_version: resource_version.clone(),
            };
            let propagation = match propagation {
                Propagation::Foreground => tiphys_client::Propagation::Foreground,
                Propagation::Background => tiphys_client::Propagation::Background,
                Propagation::Orphan => tiphys_client::Propagation::Orphan,
            };
            writer
                .delete(permit, gvk, namespace, name, &preconditions, propagation)
                .await?;
            Reply::Deleted
        }
    })
}

fn failure_kind(error: &Error) -> FailureKind {
    match (error, error.code()) {
        (_, Some(403)) => FailureKind::Forbidden,
        (Error::Unreachable { .. } | Error::Malformed(_), _) | (_, Some(408 | 500..)) => {
            FailureKind::Unanswered
        }
        _ => FailureKind::Refused,
    }
}

fn options(mode: &ApplyMode) -> ApplyOptions {
    ApplyOptions {
        method: match mode.method.clone() {
            ApplyMethod::ClientSide => Method::ClientSide,
            ApplyMethod::ServerSide { migrate_from } => Method::ServerSide { migrate_from },
            ApplyMethod::Replace => Method::Replace,
        },
        force: mode.force,
        dry_run: mode.dry_run,
    }
}
