//! Doing to one world what a step says.

use anyhow::{Context, Result, bail};
use base64::prelude::*;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::case::{Case, Event, Refresh, Step};
use super::compare::matches;
use super::observe::Observer;
use super::shorthand::{Name, Variables, expand, text};
use super::world::Install;
use crate::kubelet::{self, Exit};
use crate::{Api, IN_CLUSTER, Link, Objects, wait_for};

const ARGO: &str = "argoproj.io/v1alpha1";

/// One case in one world.
pub(super) struct Side<'a> {
    id: &'a str,
    pub install: &'a Install,
    pub observer: Observer<'a>,
    pub variables: Variables,
    /// The way to the case's own cluster, if it has one.
    link: Option<Link>,
    /// The Application as it will be created, or was.
    application: Value,
}

impl<'a> Side<'a> {
    /// Creates the case's namespace and cluster Secret.
    pub fn prepare(id: &'a str, case: &Case, install: &'a Install, repo: &str) -> Result<Self> {
        let Install { argo, world, .. } = install;
        let link = case
            .cluster
            .as_ref()
            .map(|_| world.cluster.link())
            .transpose()?;
        let server = link.as_ref().map_or(IN_CLUSTER.to_owned(), Link::url);
        let mut side = Self {
            id,
            install,
            observer: Observer::new(id, install)?,
            variables: [
                ("NAME", id),
                ("ARGOCD", argo.namespace()),
                ("REPO", repo),
                ("SERVER", &server),
            ]
            .into(),
            link,
            application: json!({
                "apiVersion": ARGO,
                "kind": "Application",
                "metadata": {"name": id, "namespace": argo.namespace()},
                "spec": {
                    "project": if case.steps.iter().any(|step| step.project.is_some()) { id } else { "default" },
                    "source": {"repoURL": repo, "path": ".", "targetRevision": "main"},
                    "destination": {"server": server, "namespace": id},
                },
            }),
        };
        argo.api().create_namespace(id)?;
        if let Some(keys) = &case.cluster {
            side.register_cluster(&server, keys)?;
        }
        if case
            .steps
            .iter()
            .flat_map(|step| step.until.keys())
            .any(|path| path.starts_with("cluster"))
        {
            side.observer.cluster = Some(server);
        }
        if side.application["spec"]["project"] == id {
            let mut project = argo.projects().get("default")?;
            project["metadata"] = json!({"name": id, "namespace": argo.namespace()});
            argo.api().create(&project)?;
        }
        Ok(side)
    }

    /// The key `account` names a ServiceAccount of the case's namespace to connect as.
    fn register_cluster(&mut self, server: &str, keys: &Value) -> Result<()> {
        let Install { argo, world, .. } = self.install;
        let token = match keys["account"].as_str() {
            Some(account) => world.cluster.service_account_token(self.id, account)?,
            None => world.cluster.token().to_owned(),
        };
        self.variables.set("TOKEN", &token);
        self.variables
            .set("CA", BASE64_STANDARD.encode(argo.sandbox().authority()));
        let mut secret = argo.cluster_secret(self.id, server, &token);
        json_patch::merge(&mut secret["stringData"], &self.variables.fill_value(keys));
        argo.api().create(&secret).map(drop)
    }

    /// The part of a step that does not touch the Application.
    pub fn change_world(&mut self, step: &Step) -> Result<()> {
        self.variables
            .set("NOW", format!("{:.0}", Timestamp::now()));
        if let Some(Value::Object(settings)) = &step.settings {
            let entry = |(key, value): (&String, &Value)| {
                (key.clone(), json!((!value.is_null()).then(|| text(value))))
            };
            self.install.argo.configure(
                &self
                    .variables
                    .fill_value(&settings.iter().map(entry).collect()),
            )?;
        }
        if let Some(spec) = &step.project {
            let patch = json!({"spec": self.variables.fill_value(spec)});
            self.written(self.install.argo.projects().patch(self.id, &patch))?;
        }
        for (name, fields) in &step.apply.0 {
            self.apply(name, fields)
                .with_context(|| format!("cannot apply {name}"))?;
        }
        for (name, patch) in &step.patch.0 {
            let object = self.find(name)?;
            let patch = self.with_owner_uids(expand(self.variables.fill_value(patch)), &object)?;
            self.patch(&object, "", &patch)?;
        }
        for (name, status) in &step.status.0 {
            let object = self.find(name)?;
            self.set_status(&object, &self.variables.fill_value(status))?;
        }
        for name in &step.ready {
            let object = self.find(name)?;
            self.make_ready(&object)?;
        }
        for name in &step.fail {
            let job = self.find(name)?;
            kubelet::finish_job(self.api(), &job, Exit::Failed)?;
        }
        for name in &step.delete {
            let object = self.find(name)?;
            self.collection(&object)
                .delete(&text(&object["metadata"]["name"]))?;
        }
        step.event.map_or(Ok(()), |event| self.cause(event))
    }

    pub fn create_application(&mut self, step: &Step) -> Result<()> {
        if let Some(patch) = &step.app {
            json_patch::merge(
                &mut self.application,
                &expand(self.variables.fill_value(patch)),
            );
        }
        self.written(self.api().create(&self.application))
    }

    pub fn patch_application(&self, patch: &Value) -> Result<()> {
        self.patch(
            &self.application,
            "",
            &expand(self.variables.fill_value(patch)),
        )
    }

    /// Sets the operation that a step asks for, as argocd-server would.
    pub fn start_operation(&self, step: &Step) -> Result<()> {
        let application = || self.collection(&self.application).get(self.id);
        let mut operation = match (&step.operation, &step.sync, step.rollback) {
            (Some(operation), ..) => operation.clone(),
            (_, Some(sync), _) => json!({"sync": sync}),
            (.., Some(id)) => {
                let application = application()?;
                let mut history = application["status"]["history"]
                    .as_array()
                    .into_iter()
                    .flatten();
                let entry = history
                    .find(|entry| entry["id"] == id)
                    .context("no such entry in the history")?;
                let mut sync = json!({"syncStrategy": {"apply": {}}});
                for key in ["revision", "revisions", "source", "sources"] {
                    sync[key] = entry[key].clone();
                }
                json!({"sync": sync})
            }
            _ => return Ok(()),
        };
        if step.operation.is_none() && operation["sync"]["syncOptions"].is_null() {
            operation["sync"]["syncOptions"] =
                application()?["spec"]["syncPolicy"]["syncOptions"].clone();
        }
        if operation["initiatedBy"].is_null() {
            operation["initiatedBy"] = json!({"username": "admin"});
        }
        self.patch_application(&json!({"operation": operation, "status": {"operationState": null}}))
    }

    pub fn run_cli(&self, step: &Step) -> Result<()> {
        if step.cli.is_empty() {
            return Ok(());
        }
        let args = Vec::from_iter(step.cli.iter().map(|arg| self.variables.fill(arg)));
        let args = Vec::from_iter(args.iter().map(String::as_str));
        match (self.install.argo.cli(&args)?.success(), step.cli_fails) {
            (Ok(_), true) => bail!("argocd {} did not fail", args.join(" ")),
            (Err(error), false) => Err(error),
            _ => Ok(()),
        }
    }

    pub fn refresh(&self, refresh: Refresh) -> Result<()> {
        match refresh {
            Refresh::None => Ok(()),
            Refresh::Normal => self.patch_application(&json!({"argo": {"refresh": "normal"}})),
            Refresh::Hard => self.patch_application(&json!({"argo": {"refresh": "hard"}})),
        }
    }

    /// Asks for a refresh of every Application. One may be gone by now, which is no error.
    pub fn nudge(&self) {
        for (_, application) in self.observer.applications() {
            let _ = self.patch(
                application,
                "",
                &expand(json!({"argo": {"refresh": "normal"}})),
            );
        }
    }

    /// Stands in for the workload controllers. An object may be gone by now, which is no error.
    pub fn run_workloads(&self) {
        for (key, object) in self.observer.objects() {
            let status = &object["status"];
            let is_due = match (key.api_version.as_str(), key.kind.as_str()) {
                ("v1", "Pod" | "PersistentVolumeClaim") => status["phase"] == "Pending",
                ("batch/v1", "Job") => status["conditions"].is_null(),
                ("apps/v1", "DaemonSet" | "Deployment" | "ReplicaSet" | "StatefulSet") => {
                    status["observedGeneration"] != object["metadata"]["generation"]
                }
                _ => false,
            };
            if is_due {
                let _ = self.make_ready(object);
            }
        }
    }

    /// Removes the Applications, so that one that keeps retrying costs later cases nothing.
    pub fn retire(&self) {
        for (key, application) in self.observer.applications() {
            let _ = self.patch(application, "", &json!({"metadata": {"finalizers": null}}));
            let _ = self.collection(application).delete(&key.name);
        }
    }

    fn cause(&self, event: Event) -> Result<()> {
        let link = || self.link.as_ref().context("the case has no `cluster`");
        let Install {
            argo, controller, ..
        } = self.install;
        match event {
            Event::Terminate => self.patch_application(
                &json!({"status": {"operationState": {"phase": "Terminating"}}}),
            ),
            Event::DeleteApp => self.collection(&self.application).delete(self.id),
            Event::CutCluster => link().map(Link::cut),
            Event::RestartController => controller.stop().and_then(|_| controller.restart()),
            Event::StopRepoServer => argo.repo_server().map(|server| server.process().kill()),
            Event::StartRepoServer => argo.repo_server()?.process().restart(),
            Event::FlushRedis => argo.redis()?.command(&["FLUSHALL"]),
        }
    }

    fn apply(&self, name: &str, fields: &Value) -> Result<()> {
        let name = self.variables.fill(name);
        let mut name = Name::parse(&name)?;
        name.namespace.get_or_insert(self.id);
        let mut object = name.stub(self.install.world.mirror.api_version(name.kind));
        json_patch::merge(&mut object, &expand(self.variables.fill_value(fields)));
        let status = object
            .as_object_mut()
            .and_then(|fields| fields.remove("status"));
        let object = self.with_owner_uids(object.clone(), &object)?;
        self.written(self.api().apply(&object))?;
        status.map_or(Ok(()), |status| self.set_status(&object, &status))
    }

    /// Spells out `owners`, a list of `Kind/name`, as references from the namespace of `child`.
    fn with_owner_uids(&self, mut fields: Value, child: &Value) -> Result<Value> {
        let Some(Value::Array(owners)) = fields
            .as_object_mut()
            .and_then(|fields| fields.remove("owners"))
        else {
            return Ok(fields);
        };
        let reference = |owner: &Value| {
            let owner = text(owner);
            let Name { kind, name, .. } = Name::parse(&owner)?;
            let api_version = self
                .install
                .world
                .mirror
                .api_version(kind)
                .context("unknown kind of owner")?;
            let found = self
                .api()
                .objects(&api_version, kind, &text(&child["metadata"]["namespace"]))
                .get(name)?;
            Ok(
                json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": found["metadata"]["uid"]}),
            )
        };
        fields["metadata"]["ownerReferences"] =
            owners.iter().map(reference).collect::<Result<_>>()?;
        Ok(fields)
    }

    /// The last of the case's objects that `name` matches, as it is now. The name may hold `*`.
    fn find(&mut self, name: &str) -> Result<Value> {
        let name = self.variables.fill(name);
        let wanted = Name::parse(&name)?;
        wait_for(&format!("{name} to exist"), || {
            self.observer.poll()?;
            let found = self.observer.objects().filter(|(key, _)| {
                key.kind == wanted.kind
                    && matches(wanted.name, &key.name)
                    && wanted
                        .namespace
                        .is_none_or(|namespace| namespace == key.namespace)
            });
            Ok(found.last().map(|(_, object)| object.clone()))
        })
    }

    fn make_ready(&self, object: &Value) -> Result<()> {
        let (generation, replicas) = (
            &object["metadata"]["generation"],
            &object["spec"]["replicas"],
        );
        let status = match text(&object["kind"]).as_str() {
            "Job" => return kubelet::finish_job(self.api(), object, Exit::Succeeded),
            "Pod" if object["spec"]["restartPolicy"] == "Always" => {
                return kubelet::mark_pod_ready(self.api(), object);
            }
            "Pod" => return kubelet::finish_pod(self.api(), object, Exit::Succeeded),
            "Deployment" | "StatefulSet" => {
                return kubelet::mark_deployment_available(self.api(), object);
            }
            "ReplicaSet" => json!({
                "observedGeneration": generation,
                "replicas": replicas, "readyReplicas": replicas, "availableReplicas": replicas,
            }),
            "DaemonSet" => json!({"observedGeneration": generation}),
            "PersistentVolumeClaim" => json!({"phase": "Bound"}),
            "Service" | "Ingress" => {
                json!({"loadBalancer": {"ingress": [{"hostname": "lb.example.com"}]}})
            }
            kind => bail!("cannot make a {kind} ready"),
        };
        self.set_status(object, &status)
    }

    /// Kinds whose CRD has no status subresource keep their status in the object itself.
    fn set_status(&self, object: &Value, status: &Value) -> Result<()> {
        let path = format!(
            "{}/{}/status",
            self.collection(object).path()?,
            text(&object["metadata"]["name"])
        );
        let subresource = if self.api().get(&path)?.is_success() {
            "/status"
        } else {
            ""
        };
        self.patch(object, subresource, &json!({"status": status}))
    }

    fn patch(&self, object: &Value, subresource: &str, patch: &Value) -> Result<()> {
        let name = text(&object["metadata"]["name"]) + subresource;
        self.written(self.collection(object).patch(&name, patch))
    }

    fn written(&self, reply: Result<Value>) -> Result<()> {
        self.install.world.mirror.catch_up(&reply?)
    }

    fn collection(&self, object: &Value) -> Objects {
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
        self.api().objects(
            &text(&object["apiVersion"]),
            &text(&object["kind"]),
            namespace,
        )
    }

    fn api(&self) -> &Api {
        self.install.argo.api()
    }
}
