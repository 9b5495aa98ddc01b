//! What the commands know about one install of Argo CD, stock or not, from the hub or from files.

mod container;
mod files;
#[cfg(test)]
pub mod fixtures;
mod live;
mod owners;
mod site;
mod workload;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use tiphys_argocd::{
    AppProject, Clusters, Project, Projects, Repositories, Secret, SecretObject, Settings, Time,
};
use tiphys_fleet::FleetView;
use tiphys_object::Manifest;
use tiphys_reconcile::app::{Summary, Vouches};
use tiphys_sync::SelfHeal;

pub use self::live::list;
pub use self::owners::{Absence, Standing, is_silent, report_of, reports, wall_time};
pub use self::site::Site;
pub use self::workload::Workload;

use crate::controller::Env;
use crate::rights::{Needs, Role};

pub const SHARD_MAP: &str = "argocd-app-controller-shard-cm";

#[derive(Default)]
pub struct Install {
    pub namespace: String,
    pub apps: Vec<Summary>,
    /// The cluster Secrets, if they could be read.
    pub secrets: Option<Vec<SecretObject>>,
    pub clusters: Clusters,
    /// With what they inherit, by name. Empty if they could not be read.
    pub projects: BTreeMap<String, Arc<Project>>,
    pub self_heal: SelfHeal,
    /// The latest check of any Application, worked out when it is first needed.
    pub last_check: OnceLock<Option<Time>>,
    /// How long an Application may go unchecked. `None` if periodic checks are off.
    pub stale_after: Option<Duration>,
    /// The data of each ConfigMap, by name.
    pub config_maps: BTreeMap<String, BTreeMap<String, String>>,
    /// The controller's StatefulSet or Deployment.
    pub workload: Option<Workload>,
    /// When each of its running pods started, by name. Read in dynamic mode only.
    pub pods: BTreeMap<String, Time>,
    /// The ownership records. They are empty under stock.
    pub fleet: FleetView,
    /// What could not be read, each as a sentence that says what is lost by it.
    pub gaps: Vec<String>,
}

/// One entry of the shard ConfigMap of stock's dynamic mode.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Slot {
    pub shard_number: i64,
    pub controller_name: String,
    pub heartbeat_time: Option<Time>,
}

impl Install {
    pub fn shard_map(&self) -> Option<serde_json::Result<Vec<Slot>>> {
        let text = self
            .config_maps
            .get(SHARD_MAP)?
            .get("shardControllerMapping")?;
        Some(serde_json::from_str(text))
    }

    /// What decides the rights of a controller that runs with the workload's settings.
    pub fn needs(&self, workload: &Workload, role: Role) -> Needs {
        Needs {
            role,
            is_dynamic: workload.is_dynamic(),
            has_shard_map: self.config_maps.contains_key(SHARD_MAP),
            serves_other_namespaces: !workload.application_namespaces().is_empty(),
        }
    }

    /// Counts the checks that the Leases vouch for as if they had been stored.
    pub fn apply_vouches(&mut self, now: Time) {
        let vouches = Vouches::of(self.fleet.members(), now);
        for app in &mut self.apps {
            app.reconciled_at = vouches.checked_at(app).or(app.reconciled_at);
        }
    }

    pub fn set_projects(&mut self, projects: &Projects) {
        self.projects = projects
            .iter()
            .map(|it| (it.name().to_owned(), it.clone()))
            .collect();
    }

    fn add_projects(&mut self, stored: &[AppProject]) {
        let settings = self
            .config_maps
            .get("argocd-cm")
            .and_then(|data| Settings::parse(data).ok());
        let settings = settings.unwrap_or_default();
        self.set_projects(&Projects::new(
            stored,
            &settings,
            &self.clusters,
            &Repositories::new([]),
        ));
    }

    fn add_config_map(&mut self, object: &Value) {
        self.config_maps
            .insert(object.name().to_owned(), texts(&object["data"]).collect());
    }

    /// Works out what follows from the Secrets and ConfigMaps, once they are all there.
    fn derive(&mut self, workloads: &[Value]) {
        let setting = |key| {
            self.config_maps
                .get("argocd-cm")?
                .get(key)
                .map(String::as_str)
        };
        let local_enabled = setting("cluster.inClusterEnabled") != Some("false");
        self.clusters = Clusters::new(self.secrets.iter().flatten(), local_enabled);

        let workloads = workloads
            .iter()
            .filter_map(|it| Workload::of(it, &self.config_maps));
        let workload = workloads.max_by_key(Workload::rank);

        // Stock's manifests pass these on from argocd-cm, which serves if the workload is unknown.
        let passed_on = [
            ("ARGOCD_RECONCILIATION_TIMEOUT", "timeout.reconciliation"),
            (
                "ARGOCD_RECONCILIATION_JITTER",
                "timeout.reconciliation.jitter",
            ),
        ];
        let passed_on = (passed_on.into_iter())
            .filter_map(|(name, key)| Some((name.into(), setting(key)?.into())));
        let known = workload.clone().unwrap_or_default();
        let env = Env::new(passed_on.chain(known.container.env.clone()));
        let flags = known.known_flags(&env);
        (self.stale_after, self.self_heal) = (flags.resync().stale_after(), flags.self_heal());
        self.workload = workload;
    }
}

/// `None` for what is not a JSON object.
fn summary(application: &Value) -> Option<Summary> {
    Summary::read(application.to_string().as_bytes()).ok()
}

/// The name and the start of a pod that is running.
fn running_pod(pod: &Value) -> Option<(String, Time)> {
    let started = Time::parse(pod.str_at(&["status", "startTime"]))?;
    // On the host's network a pod goes by the name of its node.
    (pod.str_at(&["status", "phase"]) == "Running" && pod["spec"]["hostNetwork"] != true)
        .then(|| (pod.name().to_owned(), started))
}

/// `None` if it is not a Secret that Kubernetes would accept.
fn secret(object: &Value) -> Option<SecretObject> {
    let mut secret = SecretObject::deserialize(object).ok()?;
    secret
        .data
        .extend(texts(&object["stringData"]).map(|(key, text)| (key, Secret::new(text))));
    Some(secret)
}

/// A map of strings, in which a hand-written file may have left a number unquoted.
pub fn texts(map: &Value) -> impl Iterator<Item = (String, String)> {
    let entries = map.as_object().into_iter().flatten();
    entries.filter_map(|(key, value)| Some((key.clone(), text(value)?)))
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Null => None,
        other => Some(other.to_string()),
    }
}
