//! Carries the requests of a sync or a deletion to the cluster, under a Permit that it keeps fresh.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use serde_json::json;
use tiphys_argocd::Application;
use tiphys_client::{Error, Preconditions};
use tiphys_cluster::{ApplyError, ApplyOptions, ClusterWriter, Method};
use tiphys_ownership::{ClusterPermit, NotOwner};
use tiphys_sync::{ApplyMethod, ApplyMode, FailureKind, Propagation, Reply, Request, Verb};

use crate::visit::{Visit, VisitError};
use crate::world::Scope;

/// Requests of one Application under way at once. The cluster's own limits apply on top.
const CONCURRENT_REQUESTS: usize = 16;

const RENEWAL_PERIOD: Duration = Duration::from_secs(1);

pub(crate) struct Courier(ClusterWriter);

impl Courier {
    /// Impersonates `user`, if there is one.
    pub fn new(visit: &Visit<'_>, scope: &Scope, user: Option<&str>) -> Self {
        let observer = visit.context.metrics.request_observer(visit.app());
        Self(scope.live.writer(user, Some(observer)))
    }

    /// Sends a batch for as long as the Application, read again every few seconds, `is_unchanged`.
    pub async fn send(
        &self,
        visit: &mut Visit<'_>,
        requests: Vec<Request>,
        is_unchanged: impl Fn(&Application) -> bool,
    ) -> Result<Vec<(Request, Reply)>, VisitError> {
        let permit = visit.cluster_permit().await?;
        if !is_unchanged(visit.app()) {
            return Err(VisitError::Conflict);
        }
        let replies = futures::stream::iter(requests)
            .map(|request| self.exchange(&permit, request))
            .buffer_unordered(CONCURRENT_REQUESTS)
            .try_collect();
        let renewals = async {
            loop {
                tokio::time::sleep(RENEWAL_PERIOD).await;
                match visit.cluster_permit().await {
                    // Should the hub stay away, the Permit runs out by itself.
                    Err(VisitError::Request(_)) => {}
                    Err(error) => return error,
                    Ok(_) if is_unchanged(visit.app()) => {}
                    Ok(_) => return VisitError::Conflict,
                }
            }
        };
        tokio::select! {
            replies = replies => Ok(replies?),
            error = renewals => Err(error),
        }
    }

    async fn exchange(
        &self,
        permit: &ClusterPermit,
        request: Request,
    ) -> Result<(Request, Reply), NotOwner> {
        let reply = match self.call(permit, &request).await {
            Ok(reply) => reply,
            Err(Error::NotOwner(cause)) => return Err(cause),
            Err(error) if error.is_conflict() || error.is_already_exists() => Reply::Conflict,
            // For a create it is the namespace or the kind that was not found.
            Err(error) if error.is_not_found() && !matches!(request.verb, Verb::Create(_)) => {
                Reply::Object(None)
            }
            Err(error) => Reply::failed(failure_kind(&error), error),
        };
        Ok((request, reply))
    }

    async fn call(
        &self,
        permit: &ClusterPermit,
        Request { gvk, key, verb, .. }: &Request,
    ) -> Result<Reply, Error> {
        let (writer, namespace, name) = (&self.0, key.namespace.as_str(), key.name.as_str());
        Ok(match verb {
            Verb::Read => Reply::Object(writer.get(gvk, namespace, name).await?),
            Verb::Apply { manifest, mode } => match writer
                .apply(permit, manifest, &options(mode))
                .await
            {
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
            },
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
            Verb::Delete {
                uid,
                resource_version,
                propagation,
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
