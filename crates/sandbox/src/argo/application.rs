//! Writing, refreshing, syncing and waiting for Applications.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::Argo;
use crate::git::GitRepo;
use crate::wait::wait_until;

pub(crate) const REFRESH: &str = "argocd.argoproj.io/refresh";

/// An Application of the `default` project.
#[must_use]
pub struct ApplicationBuilder<'a> {
    argo: &'a Argo,
    application: Value,
}

impl ApplicationBuilder<'_> {
    /// Syncs by itself, with prune and self-heal.
    pub fn automated(self) -> Self {
        self.with(
            &json!({"spec": {"syncPolicy": {"automated": {"prune": true, "selfHeal": true}}}}),
        )
    }

    /// Names the destination cluster instead of giving its URL.
    pub fn by_name(self, cluster: &str) -> Self {
        self.with(&json!({"spec": {"destination": {"server": null, "name": cluster}}}))
    }

    /// Applies a JSON merge patch.
    pub fn with(mut self, patch: &Value) -> Self {
        json_patch::merge(&mut self.application, patch);
        self
    }

    pub fn build(self) -> Value {
        self.application
    }

    pub fn create(self) -> Result<Value> {
        self.argo.api().create(&self.application)
    }
}

impl Argo {
    /// An Application that deploys the folder `path` of `repo` to `namespace` on `server`.
    pub fn application(
        &self,
        name: &str,
        repo: &GitRepo,
        path: &str,
        server: &str,
        namespace: &str,
    ) -> ApplicationBuilder<'_> {
        let application = json!({
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "Application",
            "metadata": {"name": name, "namespace": self.namespace()},
            "spec": {
                "project": "default",
                "source": {"repoURL": repo.url(), "path": path, "targetRevision": "main"},
                "destination": {"server": server, "namespace": namespace},
            },
        });
        ApplicationBuilder {
            argo: self,
            application,
        }
    }

    /// Sets the annotation that asks for a refresh, as argocd-server does.
    pub fn request_refresh(&self, name: &str) -> Result<()> {
        self.applications().patch(
            name,
            &json!({"metadata": {"annotations": {REFRESH: "normal"}}}),
        )?;
        Ok(())
    }

    /// Asks for a refresh, and returns the Application once a controller has answered.
    pub fn refresh(&self, name: &str) -> Result<Value> {
        self.request_refresh(name)?;
        self.applications()
            .wait(name, "refreshed", Self::is_refreshed)
    }

    /// Whether no request for a refresh is waiting.
    pub fn is_refreshed(application: &Value) -> bool {
        application["metadata"]["annotations"][REFRESH].is_null()
    }

    /// Whether it is Synced and Healthy, with no operation waiting or running.
    pub fn is_synced(application: &Value) -> bool {
        let status = &application["status"];
        status["sync"]["status"] == "Synced"
            && status["health"]["status"] == "Healthy"
            && application["operation"].is_null()
    }

    /// Starts a manual sync, as argocd-server does. `sync` is the value of `operation.sync`, such
    /// as `{"prune": true}`.
    pub fn request_sync(&self, name: &str, sync: &Value) -> Result<()> {
        let operation = json!({"sync": sync, "initiatedBy": {"username": "admin"}});
        self.applications().patch(
            name,
            &json!({"operation": operation, "status": {"operationState": null}}),
        )?;
        Ok(())
    }

    /// Runs a manual sync, and returns the Application when it has ended, well or not.
    pub fn sync(&self, name: &str, sync: &Value) -> Result<Value> {
        self.request_sync(name, sync)?;
        self.applications()
            .wait(name, "done syncing", |application| {
                application["operation"].is_null()
            })
    }

    /// See [`Self::is_synced`].
    pub fn wait_synced(&self, name: &str) -> Result<Value> {
        self.applications()
            .wait(name, "Synced and Healthy", Self::is_synced)
    }

    /// Waits until every Application in Argo CD's namespace meets `condition`.
    pub fn wait_all(&self, what: &str, condition: impl Fn(&Value) -> bool) -> Result<()> {
        wait_until(&format!("every Application to be {what}"), || {
            let mut behind = self.applications().list()?;
            behind.retain(|application| !condition(application));
            let first = behind.first().unwrap_or_default();
            let (name, status) = (&first["metadata"]["name"], &first["status"]);
            ensure!(
                behind.is_empty(),
                "{} are not, such as {name} with the status {status}",
                behind.len()
            );
            Ok(true)
        })
    }
}
