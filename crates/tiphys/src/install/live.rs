//! Reads an install from its hub. Only the Applications are needed; the rest is taken if allowed.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use futures::StreamExt;
use serde_json::Value;
use tiphys_argocd::names::label;
use tiphys_client::{Collection, Connection, Error, Resource, WatchEvent, watch};
use tiphys_fleet::FleetView;
use tiphys_object::Manifest;
use tiphys_reconcile::app::Summary;

use super::{Install, SHARD_MAP, Workload, workload};
use crate::kubectl::Hub;

impl Install {
    pub async fn read(hub: &Hub) -> anyhow::Result<Self> {
        let Hub {
            connection,
            namespace,
        } = hub;
        let workloads = |kind, plural| {
            let (key, value) = workload::LABEL;
            let all = Resource::namespaced("apps/v1", kind, plural).within(namespace);
            let selector = format!("{key} in ({value},{})", workload::OUR_NAME);
            list(connection, all.labels(selector), Some)
        };
        let secrets = Resource::secrets().within(namespace);
        let secrets = secrets.labels(format!("{}=cluster", label::SECRET_TYPE));
        let projects = Resource::app_projects().within(namespace);
        let (projects, secrets, config_maps, stateful_sets, deployments) = tokio::join!(
            list(connection, projects, |object| serde_json::from_value(
                object
            )
            .ok()),
            list(connection, secrets, |object| super::secret(&object)),
            list(connection, Resource::config_maps().within(namespace), Some),
            workloads("StatefulSet", "statefulsets"),
            workloads("Deployment", "deployments"),
        );

        let mut this = Self {
            namespace: namespace.clone(),
            ..Self::default()
        };
        let lost = "clusters are known only as Applications spell them, and pins and stock's shard \
                    numbers not at all";
        this.secrets = this.if_allowed(secrets, "Secrets", lost)?;
        let lost = format!("settings are assumed to be the defaults, and {SHARD_MAP} is not read");
        let config_maps = this.if_allowed(config_maps, "ConfigMaps", &lost)?;
        config_maps
            .iter()
            .flatten()
            .for_each(|object| this.add_config_map(object));
        let lost = "the controller's replica count and settings may be unknown";
        let mut workloads = this
            .if_allowed(stateful_sets, "StatefulSets", lost)?
            .unwrap_or_default();
        workloads.extend(
            this.if_allowed(deployments, "Deployments", lost)?
                .into_iter()
                .flatten(),
        );
        this.derive(&workloads);
        let lost = "a sync window that holds an automated sync goes unnoticed";
        let projects = this.if_allowed(projects, "AppProjects", lost)?;
        this.add_projects(&projects.unwrap_or_default());
        if this.workload.as_ref().is_some_and(Workload::is_dynamic) {
            let (key, value) = workload::LABEL;
            let pods = Resource::pods()
                .within(namespace)
                .labels(format!("{key}={value}"));
            let pods = list(connection, pods, |pod| super::running_pod(&pod)).await;
            let lost = format!("a pod that {SHARD_MAP} has dropped goes unnoticed");
            this.pods =
                BTreeMap::from_iter(this.if_allowed(pods, "Pods", &lost)?.unwrap_or_default());
        }
        this.apps = this
            .read_apps(connection)
            .await
            .context("cannot list Applications")?;
        // Last, because the Applications can take longer to list than a Lease lasts.
        let fleet = FleetView::load(connection, namespace).await;
        let lost = "the ownership records of Tiphys, if there are any, are not read, and in a large \
                    fleet Applications may wrongly look stale";
        this.fleet = this.if_allowed(fleet, "Leases", lost)?.unwrap_or_default();
        this.apply_vouches(tiphys_argocd::Time::now());

        // A report on the wrong namespace would look like one on a healthy install.
        ensure!(
            !this.apps.is_empty() || this.config_maps.contains_key("argocd-cm"),
            "found neither Applications nor argocd-cm in the namespace {namespace}: \
             name Argo CD's namespace with -n"
        );
        Ok(this)
    }

    fn if_allowed<T>(
        &mut self,
        result: Result<T, Error>,
        what: &str,
        lost: &str,
    ) -> anyhow::Result<Option<T>> {
        if result.as_ref().is_err_and(is_forbidden) {
            self.gaps
                .push(format!("You may not list {what}, so {lost}."));
            return Ok(None);
        }
        result
            .map(Some)
            .with_context(|| format!("cannot list {what}"))
    }

    async fn read_apps(&mut self, connection: &Connection) -> Result<Vec<Summary>, Error> {
        let own = &self.namespace;
        let patterns = self
            .workload
            .as_ref()
            .map(|workload| workload.application_namespaces());
        let served = |object: Value| {
            let is_guest = match &patterns {
                Some(patterns) => patterns.matches(object.namespace()),
                None => object.str_at(&["status", "controllerNamespace"]) == own,
            };
            (is_guest || object.namespace() == own).then(|| super::summary(&object))?
        };
        if patterns
            .as_ref()
            .is_none_or(|patterns| !patterns.is_empty())
        {
            match list(connection, Resource::applications().everywhere(), served).await {
                Err(error) if is_forbidden(&error) => self.gaps.push(format!(
                    "You may not list Applications outside {own}, so any there are left out."
                )),
                result => return result,
            }
        }
        list(connection, Resource::applications().within(own), served).await
    }
}

fn is_forbidden(error: &Error) -> bool {
    error.code() == Some(403)
}

/// Reduces each object as it arrives, since all Applications together may not fit in memory.
pub async fn list<T>(
    connection: &Connection,
    collection: Collection,
    reduce: impl Fn(Value) -> Option<T>,
) -> Result<Vec<T>, Error> {
    let mut events = watch(connection, collection);
    let mut kept = Vec::new();
    while let Some(event) = events.next().await {
        match event {
            WatchEvent::ListStarted => kept.clear(),
            WatchEvent::Listed(object) => kept.extend(reduce(serde_json::from_slice(&object)?)),
            WatchEvent::Failed(error) => return Err(error),
            _ => break,
        }
    }
    Ok(kept)
}
