//! The work that is measured.

use std::collections::HashSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use tiphys_sandbox::fleet::{History, Replicas, Workload};
use tiphys_sandbox::{Argo, Implementation, PATIENCE, wait_within};

use super::meter::{Cost, Meter};
use super::soak;
use super::world::{World, application_name, in_parallel};
use crate::bench::{Findings, seconds, tuned};
use crate::progress::{Step, step};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Phase {
    /// From starting the controller until every Application is Synced and Healthy.
    #[value(skip)]
    FirstSync,
    /// From starting it again until it has refreshed every Application.
    Restart,
    /// A refresh of every Application.
    Refresh,
    /// A status update of every Pod, until the trees in Redis show it.
    PodChurn,
    /// Updates of a tenth of the unmanaged objects.
    CrowdChurn,
    /// One commit that changes every ConfigMap.
    Commit,
    /// Nothing, for one period of resync and its jitter. Repeat it to watch memory over time.
    Idle,
    /// Up to 100 live edits, one at a time, each until it is healed.
    Drift,
    /// A user's refresh and sync while every other Application is queued.
    Urgent,
    /// Starting with every cluster paused: what replicas pay for Applications they do not own.
    Bystander,
    /// An hour of commits, Pod updates, replaced Pods and replaced Applications.
    Soak,
    /// What an open status page asks for, with a search. Tiphys only.
    Page,
}

impl Phase {
    pub fn title(self) -> &'static str {
        match self {
            Self::FirstSync => "First sync",
            Self::Restart => "Restart",
            Self::Refresh => "Refresh all",
            Self::PodChurn => "Pod churn",
            Self::CrowdChurn => "Unmanaged churn",
            Self::Commit => "Commit to all",
            Self::Idle => "Idle resync",
            Self::Drift => "Self-heal",
            Self::Urgent => "Urgent requests",
            Self::Bystander => "Owning nothing",
            Self::Soak => "An hour of churn",
            Self::Page => "Status page",
        }
    }
}

/// All that was measured of one controller.
pub struct Run {
    pub name: &'static str,
    pub costs: Vec<(Phase, Cost)>,
    pub latencies: Findings,
    pub end_state: Vec<String>,
}

impl Run {
    pub fn measure(
        implementation: &Implementation,
        world: &mut World,
        phases: &[Phase],
    ) -> Result<Self> {
        let name = implementation.name();
        let mut bench = Bench {
            replicas: None,
            world,
            implementation,
            latencies: Findings::new(),
        };
        let mut costs = Vec::new();
        for &phase in phases {
            let title = format!("{name}: {}", phase.title());
            let step = Step::begin(&title);
            let cost = bench.run(phase, &step).with_context(|| title.clone())?;
            let heap = crate::bench::mebibytes(cost.usage.heap_bytes);
            let peak = crate::bench::mebibytes(cost.usage.peak_rss_bytes);
            step.end(&format!(
                "{title}: {} of CPU, {heap:.0} MiB of heap, {peak:.0} MiB at peak",
                seconds(cost.usage.cpu)
            ));
            costs.push((phase, cost));
        }
        let end_state = step(&format!("{name}: read the end state"), || {
            bench.world.state()
        })?;
        bench.stop_replicas()?;
        Ok(Self {
            name,
            costs,
            latencies: bench.latencies,
            end_state,
        })
    }
}

struct Bench<'a> {
    replicas: Option<Replicas>,
    world: &'a mut World,
    implementation: &'a Implementation,
    latencies: Findings,
}

impl Bench<'_> {
    fn run(&mut self, phase: Phase, step: &Step) -> Result<Cost> {
        self.prepare(phase)?;
        let meter = Meter::start(self.world, self.replicas())?;
        if self.replicas.is_none() {
            self.start_replicas()?;
        }
        match phase {
            Phase::FirstSync | Phase::Restart => self.wait_deployed(step)?,
            Phase::Refresh | Phase::Commit => {
                self.request_refreshes()?;
                self.wait_deployed(step)?;
            }
            Phase::PodChurn => self.churn_pods()?,
            Phase::Soak => {
                let replicas = self.replicas.as_deref().unwrap_or_default();
                self.latencies
                    .extend(soak::run(self.world, replicas, step)?);
                self.request_refreshes()?;
                self.wait_deployed(step)?;
            }
            Phase::CrowdChurn => {
                // Nine is prime to the 100 by which the large ones are spaced.
                let (world, now) = (&self.world, Timestamp::now().to_string());
                in_parallel(world.shape.unmanaged / 10, |index| {
                    world.touch_unmanaged(index * 9, &now)
                })?;
            }
            Phase::Idle => sleep(Duration::from_secs(self.world.shape.resync_seconds) * 3 / 2),
            Phase::Page => self.view_page()?,
            Phase::Drift => self.drift(step)?,
            Phase::Urgent => self.refresh_urgently(step)?,
            Phase::Bystander => sleep(Duration::from_secs(10)),
        }
        let cost = meter.stop(self.world, self.replicas())?;
        if phase == Phase::Bystander {
            self.pause_clusters(false)?;
        }
        Ok(cost)
    }

    /// What comes before a phase and is not part of its cost.
    fn prepare(&mut self, phase: Phase) -> Result<()> {
        if matches!(phase, Phase::Restart | Phase::Urgent | Phase::Bystander) {
            self.stop_replicas()?;
        }
        match phase {
            Phase::Restart => self.request_refreshes(),
            Phase::Commit => self.world.commit(),
            Phase::Bystander => self.pause_clusters(true),
            // A changed spec makes an Application due with no user waiting for it.
            Phase::Urgent => self.world.respell_revision(),
            _ => Ok(()),
        }
    }

    fn stop_replicas(&mut self) -> Result<()> {
        (self.replicas.take()).map_or(Ok(()), |mut replicas| replicas.scale(0))
    }

    fn replicas(&self) -> &[tiphys_sandbox::Controller] {
        self.replicas.as_deref().unwrap_or_default()
    }

    fn start_replicas(&mut self) -> Result<()> {
        let World {
            argo, redis, shape, ..
        } = &self.world;
        let controller = tuned(argo, self.implementation)
            .arg(format!("--app-resync={}", shape.resync_seconds))
            .arg(format!("--app-resync-jitter={}", shape.resync_seconds / 2))
            .env("REDIS_SERVER", redis.address())
            .env("REDIS_PASSWORD", redis.password());
        self.replicas = Some(Replicas::start(
            controller,
            Workload::StatefulSet,
            shape.replicas,
        )?);
        Ok(())
    }

    fn request_refreshes(&self) -> Result<()> {
        in_parallel(self.world.shape.applications, |index| {
            self.world.argo.request_refresh(&application_name(index))
        })
    }

    fn pause_clusters(&self, paused: bool) -> Result<()> {
        let patch = json!({"metadata": {"annotations": {"argocd.argoproj.io/skip-reconcile": paused.then_some("true")}}});
        self.world.destinations.iter().try_for_each(|each| {
            self.world
                .argo
                .secrets()
                .patch(&each.name, &patch)
                .map(drop)
        })
    }

    fn wait_deployed(&self, step: &Step) -> Result<()> {
        self.wait_for_count(step, self.world.shape.applications, |application| {
            self.world.is_deployed(application)
        })
        .map(drop)
    }

    /// Waits until `wanted` Applications meet `condition`, and returns their names. It watches,
    /// because listing thousands again and again would weigh on the hub.
    fn wait_for_count(
        &self,
        step: &Step,
        wanted: usize,
        condition: impl Fn(&Value) -> bool,
    ) -> Result<HashSet<String>> {
        const STRAGGLING: Duration = Duration::from_secs(10);

        let applications = self.world.argo.applications();
        let mut watch = applications.watch()?;
        let mut done = HashSet::new();
        let (mut most, mut progressed, mut nudged) = (0, Instant::now(), Instant::now());
        while done.len() < wanted {
            match watch.next(Duration::from_secs(1)) {
                Ok(Some((_, application))) => {
                    let name = application["metadata"]["name"].as_str().unwrap_or_default();
                    if condition(&application) {
                        done.insert(name.to_owned())
                    } else {
                        done.remove(name)
                    };
                }
                Ok(None) => {}
                Err(_) => watch = applications.watch()?,
            }
            if done.len() > most {
                (most, progressed) = (done.len(), Instant::now());
                step.show(&format!("  {most} of {wanted} Applications"));
            }
            if *self.implementation == Implementation::Stock
                && (1..=wanted / 20).contains(&wanted.saturating_sub(done.len()))
                && progressed.max(nudged).elapsed() > STRAGGLING
            {
                self.nudge_all_but(&done)?;
                nudged = Instant::now();
            }
            // Stock renders everything before it finishes its first syncs.
            let patience = PATIENCE + Duration::from_secs(wanted as u64);
            ensure!(
                progressed.elapsed() < patience,
                "stuck at {most} of {wanted} Applications"
            );
        }
        Ok(done)
    }

    /// On a busy hub stock leaves a few Applications unrefreshed or `Progressing`. Waiting for its
    /// resync would add idle time to its cost. Tiphys gets no such help, which could hide a fault.
    fn nudge_all_but(&self, done: &HashSet<String>) -> Result<()> {
        // The time makes it a change even where a refresh is asked for already.
        let annotations =
            json!({"argocd.argoproj.io/refresh": "normal", "nudged": Timestamp::now()});
        let patch = json!({"metadata": {"annotations": annotations}});
        let names = (0..self.world.shape.applications).map(application_name);
        for name in names.filter(|name| !done.contains(name)) {
            eprintln!("{name} is left behind; asking for a refresh");
            self.world.argo.applications().patch(&name, &patch)?;
        }
        Ok(())
    }

    fn churn_pods(&mut self) -> Result<()> {
        self.world.restart_containers()?;
        let shown = self.world.restarts_as_shown();
        for name in (0..self.world.shape.applications).map(application_name) {
            wait_within(
                4 * PATIENCE,
                &format!("the tree of {name} to show the restarts"),
                || {
                    let tree = self.world.redis.tree(&name)?.unwrap_or_default();
                    let infos = tree["nodes"]
                        .as_array()
                        .into_iter()
                        .flatten()
                        .filter_map(|node| node["info"].as_array());
                    Ok((infos.filter(|info| info.contains(&shown)).count() == 2).then_some(()))
                },
            )?;
        }
        Ok(())
    }

    fn drift(&mut self, step: &Step) -> Result<()> {
        let mut delays = Vec::new();
        for index in 0..self.world.shape.applications.min(100) {
            let (name, start) = (application_name(index), Timestamp::now());
            let edited = self
                .world
                .config_maps(index)
                .patch(&name, &json!({"data": {"LOG_LEVEL": "debug"}}))?;
            self.world
                .config_maps(index)
                .wait(&name, "healed", |map| map["data"] != edited["data"])?;
            delays.push(tiphys_sandbox::wait_for(
                "the audit log to show the repair",
                || {
                    let writes = self.world.workloads.audit().events(|event| {
                        event.received >= start
                            && event.resource == "configmaps"
                            && event.name == name
                            && event.is_write()
                    })?;
                    let by = |user: &str| writes.iter().find(|write| write.user.starts_with(user));
                    Ok(by("cluster-").zip(by("admin")).map(|(repair, edit)| {
                        repair
                            .completed
                            .duration_since(edit.completed)
                            .unsigned_abs()
                    }))
                },
            )?);
            step.show(&format!("  {} edits healed", delays.len()));
        }
        delays.sort();
        for percentile in [50, 99] {
            let delay = delays[(delays.len() * percentile).div_ceil(100) - 1];
            self.latencies.push((
                format!("Live edit to repair, p{percentile} of {}", delays.len()),
                seconds(delay),
            ));
        }
        self.wait_deployed(step)
    }

    fn view_page(&mut self) -> Result<()> {
        const ROUNDS: usize = 10;
        const POLL: Duration = Duration::from_secs(2);

        for path in ["/overview.json", "/search.json?q=app"] {
            let mut times = Vec::new();
            for _ in 0..ROUNDS {
                let start = Instant::now();
                let answer = self.replicas().first().context("no replica")?.get(path)?;
                times.push(start.elapsed());
                answer.json()?;
                sleep(POLL);
            }
            times.sort();
            let figures = format!("{:.0?} / {:.0?}", times[ROUNDS / 2], times[ROUNDS - 1]);
            self.latencies
                .push((format!("{path}, median / slowest"), figures));
        }
        Ok(())
    }

    fn refresh_urgently(&mut self, step: &Step) -> Result<()> {
        let World { argo, shape, .. } = &self.world;
        let is_compared = |application: &Value| {
            application["status"]["sync"]["comparedTo"]["source"] == application["spec"]["source"]
        };
        // Once one is done the cluster has been listed, and the rest wait for nothing but their turn.
        let done = self.wait_for_count(step, 1, is_compared)?;
        let mut waiting = (0..shape.applications)
            .map(application_name)
            .filter(|name| !done.contains(name));
        let (name, synced) = (waiting.next_back().zip(waiting.next_back()))
            .context("this phase needs three Applications")?;
        let start = Timestamp::now();
        argo.request_refresh(&name)?;
        argo.request_sync(&synced, &json!({}))?;
        // The sandbox's own waits look less and less often, which would add to the time.
        let sync_wait = loop {
            let application = argo.applications().get(&synced)?;
            let waited = Timestamp::now().duration_since(start).unsigned_abs();
            if application["status"]["operationState"].is_object() {
                break waited;
            }
            ensure!(waited < PATIENCE, "the sync of {synced} did not start");
            sleep(Duration::from_millis(20));
        };
        argo.applications()
            .wait(&name, "refreshed", Argo::is_refreshed)?;
        self.wait_for_count(step, shape.applications, is_compared)?;

        let history = History::read(argo, start)?;
        let after = history
            .writes()
            .filter(|write| write.name != name)
            .map(|write| &write.name)
            .collect::<HashSet<_>>();
        let wait = format!(
            "{}, with {} queued",
            seconds(history.longest_wait()),
            after.len()
        );
        self.latencies.extend([
            ("A user's refresh behind a full queue".to_owned(), wait),
            ("A user's sync, until it shows".into(), seconds(sync_wait)),
        ]);
        self.wait_deployed(step)
    }
}
