//! One side of the comparison: a cluster, and the installs of Argo CD in it.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::case::Profile;
use super::mirror::Mirror;
use super::shorthand;
use crate::{
    Argo, Cluster, ClusterOptions, Controller, GitRepo, IN_CLUSTER, Implementation, Sandbox,
    wait_until,
};

/// No workload controllers: an object's status changes only when a case changes it, so both
/// worlds pass through the same states.
const CONTROLLERS: &str = "clusterrole-aggregation,garbagecollector,namespace,pvc-protection,pv-protection,ttl-after-finished";

pub(super) struct World {
    pub cluster: Cluster,
    pub mirror: Arc<Mirror>,
}

impl World {
    /// CRDs go in before the garbage collector starts, which looks for new ones only twice a minute.
    pub fn start(sandbox: &Sandbox, crds: &[Value]) -> Result<Arc<Self>> {
        let options = ClusterOptions {
            controllers: Some(CONTROLLERS),
            ..ClusterOptions::default()
        };
        let cluster = Cluster::start_with(sandbox, &options)?;
        let common = [
            shorthand::crd("example.com/v1/Widget", "Namespaced"),
            shorthand::crd("example.com/v1/Gadget", "Cluster"),
        ];
        for crd in common.iter().chain(crds) {
            cluster.api().apply(crd)?;
        }
        Argo::install(&cluster, "argocd")?;
        cluster.controller_manager()?;
        let mirror = Mirror::start(cluster.api())?;
        Ok(Arc::new(Self { cluster, mirror }))
    }
}

/// An Argo CD with its controller running.
pub(super) struct Install {
    pub controller: Controller,
    pub argo: Argo,
    pub world: Arc<World>,
}

impl Install {
    pub fn start(
        world: &Arc<World>,
        namespace: &str,
        profile: &Profile,
        implementation: &Implementation,
        more_flags: &[String],
    ) -> Result<Self> {
        let argo = Argo::install(&world.cluster, namespace)?;
        argo.configure(&json!(profile.settings))?;
        // A timed resync would cover up a refresh that was due and did not happen.
        let builder = argo
            .controller(implementation)
            .env("ARGOCD_RECONCILIATION_TIMEOUT", "1h")
            .env("ARGOCD_RECONCILIATION_JITTER", "0s")
            .env("ARGOCD_SYNC_WAVE_DELAY", 1)
            .env("ARGOCD_K8S_CLIENT_QPS", 500)
            .args(profile.flags.iter().chain(more_flags));
        let builder = profile
            .env
            .iter()
            .fold(builder, |builder, (name, value)| builder.env(name, value));
        let controller = builder.start()?;
        warm_up(&argo)?;
        Ok(Self {
            controller,
            argo,
            world: world.clone(),
        })
    }
}

/// Has the controller list the cluster, so that no case spends its patience on that.
fn warm_up(argo: &Argo) -> Result<()> {
    const NAME: &str = "warm-up";
    let repo = GitRepo::new(argo.sandbox())?;
    repo.commit_all()?;
    argo.application(NAME, &repo, ".", IN_CLUSTER, "default")
        .create()?;
    wait_until("the controller's first comparison", || {
        let status = &argo.refresh(NAME)?["status"];
        let failed = status["conditions"][0]["type"] == "ComparisonError";
        ensure!(!failed, "{}", status["conditions"]);
        Ok(true)
    })?;
    argo.applications().delete(NAME)
}
