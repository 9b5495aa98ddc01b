//! Rolling upgrades, with Pods beside the processes and syncs in flight.

use std::time::Duration;

use jiff::Timestamp;
use tiphys_object::Manifest;
use tiphys_sandbox::fleet::Fleet;
use tiphys_sandbox::kubelet::{self, Exit};
use tiphys_sandbox::*;

use super::assert_no_overlap;
use crate::support::{create_pending_pod, tiphys, workload};

const NAME: &str = "argocd-application-controller";
const REPLICAS: usize = 2;
const HOOKS: [&str; 2] = ["PreSync", "PostSync"];

/// A StatefulSet, and four Applications with two hooks each.
struct Rollout {
    pods: Vec<Controller>,
    fleet: Fleet,
    syncs: usize,
}

impl Rollout {
    fn start(name: &str, build: &Implementation, image: &str) -> Result<Self> {
        let argo = Argo::on_shared_hub(name)?;
        let fleet = Fleet::manual(&argo, &[1; 4])?;
        argo.configure(&json!({"resource.inclusions": "[{apiGroups: ['', batch], kinds: [ConfigMap, Job], clusters: ['*']}]"}))?;
        fleet.repo().commit(HOOKS.map(|phase| {
            let mut job = workload("Job", "hook", "hook", phase);
            job["metadata"].remove_at(&["name"]);
            job["metadata"]["generateName"] = "hook-".into();
            (format!("0/{phase}.json"), job.to_string())
        }))?;
        let mut rollout = Self {
            fleet,
            pods: Vec::new(),
            syncs: 0,
        };
        for ordinal in 0..REPLICAS {
            let pod = rollout.start_pod(ordinal, build, image)?;
            rollout.pods.push(pod);
        }
        rollout.fleet.census()?;
        Ok(rollout)
    }

    fn start_pod(&self, ordinal: usize, build: &Implementation, image: &str) -> Result<Controller> {
        let argo = self.fleet.argo();
        let pod = create_pending_pod(argo, &format!("{NAME}-{ordinal}"), NAME, image)?;
        // The others serve while its image is pulled.
        if !self.pods.is_empty() {
            self.fleet.census()?;
        }
        kubelet::mark_pod_ready(argo.api(), &pod)?;
        argo.controller(build).ordinal(ordinal, REPLICAS).start()
    }

    /// Replaces each pod in the middle of a sync of every Application.
    fn roll_to(&mut self, build: &Implementation, image: &str) -> Result<()> {
        let argo = self.fleet.argo().clone();
        for ordinal in (0..REPLICAS).rev() {
            // A hook's name has the second in which its sync began.
            std::thread::sleep(Duration::from_secs(1));
            (self.fleet.applications().iter())
                .try_for_each(|name| argo.request_sync(name, &json!({})))?;
            self.syncs += 1;
            assert!(self.pods[ordinal].stop()?.success());
            let pods = argo.api().objects("v1", "Pod", argo.namespace());
            pods.delete(self.pods[ordinal].host_name())?;
            self.pods[ordinal] = self.start_pod(ordinal, build, image)?;
            self.finish_syncs()?;
        }
        Ok(())
    }

    fn finish_syncs(&self) -> Result<()> {
        let argo = self.fleet.argo();
        let jobs = |cluster: &String| {
            argo.api()
                .objects("batch/v1", "Job", &self.fleet.namespace(cluster))
        };
        wait_until("the syncs to succeed", || {
            for cluster in self.fleet.clusters() {
                let running = jobs(&cluster).list()?.into_iter();
                for job in running.filter(|job| job["status"]["completionTime"].is_null()) {
                    kubelet::finish_job(argo.api(), &job, Exit::Succeeded)?;
                }
            }
            Ok(argo.applications().list()?.iter().all(|it| {
                Argo::is_synced(it) && it["status"]["operationState"]["phase"] == "Succeeded"
            }))
        })?;
        for cluster in self.fleet.clusters() {
            let namespace = self.fleet.namespace(&cluster);
            let creations = argo.hub().audit().events(|it| {
                it.namespace == namespace
                    && it.resource == "jobs"
                    && it.code == 201
                    && it.is_write()
            })?;
            assert_eq!(creations.len(), self.syncs * HOOKS.len(), "{creations:#?}");
        }
        Ok(())
    }

    fn check_since(&self, start: Timestamp) -> Result<()> {
        let history = self.fleet.history(Timestamp::UNIX_EPOCH)?;
        assert_eq!((history.evictions(), history.unknowns()), (vec![], vec![]));
        eprintln!(
            "the longest wait for a refresh: {:.1?}",
            self.fleet.history(start)?.longest_wait()
        );
        assert_no_overlap(&self.fleet)
    }
}

#[test]
fn an_upgrade_between_images_of_any_name_leaves_no_gap() -> Result<()> {
    let mut rollout = Rollout::start("upgrade", &tiphys(), "platform/argocd:build-1")?;
    let start = Timestamp::now();
    rollout.roll_to(&tiphys(), "platform/argocd:build-2")?;
    rollout.check_since(start)
}

#[test]
#[ignore = "needs TIPHYS_TEST_RELEASED, the path of an earlier release's binary"]
fn an_upgrade_from_an_earlier_release_and_a_rollback_leave_no_gap() -> Result<()> {
    let released = Implementation::Tiphys(std::env::var("TIPHYS_TEST_RELEASED")?.into());
    let mut rollout = Rollout::start("released", &released, "tiphys:released")?;
    let (fleet, start) = (&rollout.fleet, Timestamp::now());
    let asking = fleet.keep_asking(fleet.applications(), Duration::from_millis(500));
    rollout.roll_to(&tiphys(), "tiphys:next")?;
    rollout.roll_to(&released, "tiphys:released")?;
    drop(asking);
    rollout.fleet.census()?;
    rollout.check_since(start)
}
