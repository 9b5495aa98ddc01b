//! Findings about how clusters are registered and sharded.

use std::time::Duration;

use tiphys_argocd::SecretObject;
use tiphys_argocd::names::annotation;

use tiphys_ownership::placement::Method;

use super::Examination;
use super::finding::{Finding, Kind};
use crate::install::{SHARD_MAP, Slot, Workload};
use crate::output::{age, count, shell_word};
use crate::plan::{Scenario, WhatIf};

/// Skew is reported from this multiple of the mean, if it is also this many Applications above it
/// and balancing would take a fifth off the busiest shard.
const SKEW_RATIO: f64 = 1.5;
const SKEW_APPLICATIONS: f64 = 50.0;

/// In a rolling update a new pod waits for its predecessor's heartbeat to expire.
const POD_PATIENCE: Duration = Duration::from_secs(300);

impl Examination<'_> {
    pub fn setup(&self) -> Vec<Finding> {
        let secrets = self.install.secrets.iter().flatten();
        let pins = secrets.filter_map(|secret| self.bad_pin(secret));
        let others = [
            self.replica_count(),
            self.shard_map(),
            self.unlisted_pods(),
            self.skew(),
        ];
        (pins.chain(others.into_iter().flatten()))
            .chain(self.bad_secrets())
            .collect()
    }

    fn bad_pin(&self, secret: &SecretObject) -> Option<Finding> {
        let text = secret.data.get("shard").map_or("", |text| text.expose());
        let is_tiphys = self.install.runs_tiphys();
        let running = self
            .install
            .replicas()
            .filter_map(|replica| replica.member.shard)
            .max();
        let running = running.filter(|_| self.install.method() == Method::Balanced);
        let configured = self.install.workload.as_ref().map(Workload::shard_count);
        let shards = configured.max(running.map(|highest| highest.saturating_add(1)));
        let (observed, effect) = match (text.parse::<i64>(), shards) {
            _ if text.is_empty() && secret.metadata.is_marked(annotation::EXCLUSIVE) => (
                format!("{} is set, but `shard` is not", annotation::EXCLUSIVE),
                "it is ignored",
            ),
            _ if text.is_empty() => return None,
            (Err(_), _) => ("`shard` is not a plain number".to_owned(), "it is ignored"),
            (Ok(pin @ ..0), _) => (
                format!("`shard` is {pin}"),
                "no replica handles the cluster",
            ),
            (Ok(pin), Some(shards)) if pin >= shards.into() => (
                format!("`shard` is {pin}, and the highest shard is {}", shards - 1),
                "the cluster falls to shard 0",
            ),
            (Ok(_), _) => return None,
        };
        let name = &secret.metadata.name;
        Some(Finding {
            kind: Kind::BadPin,
            summary: format!("the pin of the cluster Secret {name} cannot be followed"),
            objects: vec![format!("Secret {name}")],
            observed: vec![observed],
            computed: (!is_tiphys)
                .then(|| format!("under stock {effect}"))
                .into_iter()
                .collect(),
            cause: "A typing mistake, or a pin left from a time with more replicas.".into(),
            remedy: format!(
                "Set a shard that exists, or remove the pin: kubectl -n {} patch secret {} -p \
                 '{{\"data\":{{\"shard\":null}}}}'",
                shell_word(&self.install.namespace),
                shell_word(name),
            ),
        })
    }

    fn replica_count(&self) -> Option<Finding> {
        let workload = self.install.workload.as_ref()?;
        let (pods, shards) = (workload.replicas, workload.shard_count());
        if pods == shards || pods == 0 || self.install.method() == Method::Balanced {
            return None;
        }
        let effect = match (pods < shards, self.install.runs_tiphys()) {
            (true, false) => format!("no pod serves the clusters on shard {pods} and above"),
            (true, true) => "the other pods serve the shards that have none".to_owned(),
            (false, false) if shards == 1 => "every pod handles every cluster".to_owned(),
            (false, false) => "the extra pods idle, or handle shard 0 a second time".to_owned(),
            (false, true) => "the extra pods idle".to_owned(),
        };
        Some(Finding {
            kind: Kind::ReplicaCount,
            summary: format!(
                "{} for {}",
                count(pods as usize, "pod"),
                count(shards as usize, "shard")
            ),
            objects: vec![workload.to_string()],
            observed: vec![format!(
                "spec.replicas is {pods}, ARGOCD_CONTROLLER_REPLICAS gives {shards}"
            )],
            computed: vec![effect],
            cause: "The workload was scaled without a change to its environment.".into(),
            remedy: format!("Set ARGOCD_CONTROLLER_REPLICAS to {pods}, or scale to {shards}."),
        })
    }

    /// Only stock's dynamic mode depends on the map. Otherwise it is a view or a leftover.
    fn shard_map(&self) -> Option<Finding> {
        let workload = self.install.workload.as_ref();
        if self.install.runs_tiphys() || workload.is_some_and(|workload| !workload.is_dynamic()) {
            return None;
        }
        let (observed, dead) = match self.install.shard_map()? {
            Ok(slots) => self.faults_of(&slots, workload),
            Err(_) => (
                vec!["shardControllerMapping is not the JSON that stock writes".into()],
                vec![],
            ),
        };
        let lost = self
            .checkup
            .sites
            .iter()
            .zip(&self.shards)
            .filter(|(site, shard)| {
                !site.apps.is_empty() && shard.is_some_and(|shard| dead.contains(&shard.into()))
            });
        let lost: Vec<_> = lost.map(|(site, _)| site.label.as_str()).collect();
        let computed = (!lost.is_empty()).then(|| format!("no pod serves {}", lost.join(", ")));
        (!observed.is_empty()).then(|| Finding {
            kind: Kind::ShardMap,
            summary: "the shard ConfigMap does not match the running pods".into(),
            objects: vec![format!("ConfigMap {SHARD_MAP}")],
            observed,
            computed: computed.into_iter().collect(),
            cause: "A pod is gone or frozen and none has taken its shard. Heartbeats are written \
                    only when the readiness probe requests /healthz."
                .into(),
            remedy: "Bring the Deployment back to its full number of ready pods. If the entry \
                     stays dead, restart them all."
                .into(),
        })
    }

    /// A pod that was frozen until another took its shard goes on with that shard when it wakes.
    fn unlisted_pods(&self) -> Option<Finding> {
        let slots = self.install.shard_map()?.ok()?;
        let is_unlisted = |name: &str| slots.iter().all(|slot| slot.controller_name != name);
        let (objects, observed): (Vec<_>, Vec<_>) = (self.install.pods.iter())
            .map(|(name, &started)| (name, self.now.since(started)))
            .filter(|&(name, uptime)| uptime > POD_PATIENCE && is_unlisted(name))
            .map(|(name, uptime)| {
                let observed = format!(
                    "{name} has run for {}, and {SHARD_MAP} does not name it",
                    age(uptime)
                );
                (format!("Pod {name}"), observed)
            })
            .unzip();
        (!objects.is_empty() && !self.install.runs_tiphys()).then(|| Finding {
            kind: Kind::ShardMap,
            summary: format!("{} without a shard", count(objects.len(), "controller pod")),
            objects,
            observed,
            computed: vec![
                "if it held a shard before, that shard's Applications have two owners".into(),
            ],
            cause:
                "It was frozen or cut off until another pod took its shard, or it started while \
                    every shard was taken."
                    .into(),
            remedy: "Delete the pod.".into(),
        })
    }

    /// What is wrong with the map, and the shards that nobody holds.
    fn faults_of(&self, slots: &[Slot], workload: Option<&Workload>) -> (Vec<String>, Vec<i64>) {
        let beat = workload.and_then(|it| {
            it.container
                .env
                .get("ARGOCD_CONTROLLER_HEARTBEAT_TIME")?
                .parse()
                .ok()
        });
        let expiry =
            3 * Duration::from_secs(beat.filter(|it| (10..=60).contains(it)).unwrap_or(10));
        let fault = |slot: &Slot| {
            let Slot {
                shard_number: shard,
                controller_name: pod,
                ..
            } = slot;
            let text = match slot.heartbeat_time.map(|at| self.now.since(at)) {
                Some(silence) if silence <= expiry => return None,
                Some(silence) => {
                    format!("shard {shard}: {pod} has been silent for {}", age(silence))
                }
                None => format!("shard {shard} is free"),
            };
            Some((text, *shard))
        };
        let (mut observed, dead): (Vec<_>, Vec<_>) = slots.iter().filter_map(fault).unzip();
        if let Some(workload) = workload.filter(|it| it.replicas as usize != slots.len()) {
            let (shards, pods) = (count(slots.len(), "shard"), workload.replicas);
            observed.push(format!(
                "it lists {shards}, and spec.replicas of {workload} is {pods}"
            ));
        }
        (observed, dead)
    }

    fn skew(&self) -> Option<Finding> {
        let scenario = Scenario::new(self.install, &WhatIf::default()).ok()?;
        let spread = scenario.today.spread(&scenario.board);
        let excess = spread.busiest as f64 * (1.0 - 1.0 / spread.busiest_over_mean);
        let is_skewed = spread.busiest_over_mean >= SKEW_RATIO && excess >= SKEW_APPLICATIONS;
        if !is_skewed || scenario.method == Method::Balanced {
            return None;
        }
        let balanced = scenario
            .today
            .spread(&scenario.today.place(Method::Balanced, &scenario.board));
        let shard = spread
            .applications
            .iter()
            .position(|&count| count == spread.busiest)? as u32;
        let on_it = self
            .checkup
            .sites
            .iter()
            .zip(&self.shards)
            .filter(|(_, it)| **it == Some(shard));
        (balanced.busiest * 5 <= spread.busiest * 4).then(|| Finding {
            kind: Kind::Skew,
            summary: format!(
                "shard {shard} has {:.2} times the mean load",
                spread.busiest_over_mean
            ),
            objects: on_it
                .map(|(site, _)| format!("cluster {}", site.label))
                .collect(),
            observed: Vec::new(),
            computed: vec![
                format!(
                    "Applications by shard under {}: {:?}",
                    scenario.method, spread.applications
                ),
                format!("under balanced: {:?}", balanced.applications),
            ],
            cause: "Stock's methods place whole clusters, with little regard to their size.".into(),
            remedy: "`tiphys plan --pins` prints pins that help if the load is in several \
                     clusters. Only the balanced method divides one large cluster."
                .into(),
        })
    }

    fn bad_secrets(&self) -> Vec<Finding> {
        let finding = |problem: &tiphys_argocd::Problem| Finding {
            kind: Kind::BadSecret,
            summary: format!(
                "the cluster Secret {} is a duplicate or is malformed",
                problem.name
            ),
            objects: vec![format!("Secret {}", problem.name)],
            observed: vec![problem.message.clone()],
            computed: Vec::new(),
            cause: "A cluster was registered twice, or its Secret was written by hand. Stock's \
                    replicas may each pick a different one of two Secrets for a URL."
                .into(),
            remedy: "Correct the Secret, or delete it if another serves the cluster.".into(),
        };
        self.install
            .clusters
            .problems()
            .iter()
            .map(finding)
            .collect()
    }
}
