//! The work that is measured.

use std::collections::HashSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use tiphys_sandbox::fleet::{History, Replicas, Workload};
use tiphys_sandbox::{Argo, Implementation, PATIENCE, wait_for, wait_within};

use super::follower::Follower;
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
    /// One commit to one repository, with no webhook, until it is deployed.
    Push,
    /// One commit that takes a ConfigMap from every Application.
    Prune,
    /// Ten edits of one live object that leave it in sync, 2 s apart.
    Touch,
    /// SIGKILL of one replica, until the others have been through its Applications. Not for stock or 0.1.0.
    Loss,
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
            Self::Push => "Commit to one repository",
            Self::Prune => "Prune from all",
            Self::Touch => "Ten live changes",
            Self::Loss => "Loss of a replica",
            Self::Idle => "At rest",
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
    /// The end state is read only if it `is_compared` with another's.
    pub fn measure(
        (name, implementation): &super::Named,
        world: &mut World,
        phases: &[Phase],
        is_compared: bool,
    ) -> Result<Self> {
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
                "{title}: {} of CPU and {} of the neighbours', {heap:.0} MiB of heap, {peak:.0} MiB at peak, {} Application writes",
                seconds(cost.usage.cpu),
                seconds(cost.counters.neighbours_cpu),
                cost.application_writes,
            ));
            costs.push((phase, cost));
        }
        let end_state = step(&format!("{name}: read the end state"), || {
            is_compared.then(|| bench.world.state()).transpose()
        })?;
        let logs = bench.replicas().iter().map(|it| it.log());
        let marks: usize = logs.map(|it| it.matches("Set to Unknown").count()).sum();
        if marks > 0 {
            (bench.latencies).push(("Set to Unknown as stale".into(), marks.to_string()));
        }
        bench.stop_replicas()?;
        Ok(Self {
            name,
            costs,
            latencies: bench.latencies,
            end_state: end_state.unwrap_or_default(),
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
        let lost = (phase == Phase::Loss)
            .then(|| self.kill_the_last())
            .transpose()?;
        let meter = Meter::start(self.world, self.replicas())?;
        let changes = Follower::of_changes(self.world.argo.applications())?;
        if self.replicas.is_none() {
            self.start_replicas()?;
        }
        match phase {
            // These need no list, which is slow on a busy hub and would count as the neighbours' cost.
            Phase::FirstSync => {
                let is_deployed = |it: &Value| self.world.is_deployed(it);
                self.follow(changes, step, self.world.shape.applications, is_deployed)?;
            }
            Phase::Push => self.wait_pushed(changes, step)?,
            Phase::Restart => self.wait_deployed(step)?,
            Phase::Refresh | Phase::Commit | Phase::Prune => {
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
            Phase::Idle => {
                let shape = &self.world.shape;
                sleep(Duration::from_secs(
                    shape.resync_seconds + shape.jitter_seconds,
                ));
            }
            Phase::Touch => self.touch()?,
            Phase::Loss => self.await_takeover(lost.as_deref().unwrap_or_default())?,
            Phase::Page => self.view_page()?,
            Phase::Drift => self.drift(step)?,
            Phase::Urgent => self.refresh_urgently(step)?,
            Phase::Bystander => sleep(Duration::from_secs(10)),
        }
        let cost = meter.stop(self.world, self.replicas(), phase != Phase::Idle)?;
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
            Phase::Push => self.world.commit_to(1),
            Phase::Prune => self.world.commit_a_removal(),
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
            .arg(format!("--app-resync-jitter={}", shape.jitter_seconds))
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

    fn wait_pushed(&self, changes: Follower, step: &Step) -> Result<()> {
        let (wanted, revision) = self.world.first_repository();
        self.follow(changes, step, wanted, |application| {
            self.world.is_deployed(application)
                && application["status"]["sync"]["revision"] == revision
        })
        .map(drop)
    }

    /// Waits until `wanted` Applications meet `condition`, and returns their names.
    fn wait_for_count(
        &self,
        step: &Step,
        wanted: usize,
        condition: impl Fn(&Value) -> bool,
    ) -> Result<HashSet<String>> {
        let all = Follower::of_all(self.world.argo.applications());
        self.follow(all, step, wanted, condition)
    }

    fn follow(
        &self,
        mut applications: Follower,
        step: &Step,
        wanted: usize,
        condition: impl Fn(&Value) -> bool,
    ) -> Result<HashSet<String>> {
        const STRAGGLING: Duration = Duration::from_secs(10);

        let mut done = HashSet::new();
        let (mut most, mut progressed, mut nudged) = (0, Instant::now(), Instant::now());
        while done.len() < wanted {
            // A hub that is busy with a large fleet lets some requests time out.
            let next = applications.next().unwrap_or_else(|error| {
                eprintln!("Could not read the Applications: {error:#}");
                sleep(Duration::from_secs(5));
                None
            });
            if let Some(application) = next {
                let name = application["metadata"]["name"].as_str().unwrap_or_default();
                if condition(&application) {
                    done.insert(name.to_owned())
                } else {
                    done.remove(name)
                };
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
            let waves = self.world.shape.content.waves();
            let patience = PATIENCE + Duration::from_secs((wanted + 5 * waves) as u64);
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

    /// Returns its name.
    fn kill_the_last(&mut self) -> Result<String> {
        let replicas = self.replicas.as_mut().filter(|it| it.len() > 1);
        let replicas = replicas.context("this phase needs --replicas 2 or more")?;
        let last = replicas.len() - 1;
        let name = replicas[last].host_name().to_owned();
        replicas[last].kill();
        replicas.scale(last)?;
        Ok(name)
    }

    /// A slice's record says when its owner has been through each of its Applications.
    fn await_takeover(&mut self, lost: &str) -> Result<()> {
        let (start, mut owned_after) = (Instant::now(), None);
        loop {
            let leases = wait_for("the Leases", || self.world.argo.leases().list().map(Some))?;
            let records = leases.iter().filter_map(|lease| {
                let record = lease["metadata"]["annotations"]["tiphys/record"].as_str()?;
                record.parse::<Value>().ok()?["slices"].as_array().cloned()
            });
            let slices: Vec<_> = records.flatten().collect();
            let has_owner = |it: &Value| it["owner"]["host"].as_str().is_some_and(|it| it != lost);
            if slices.iter().all(has_owner) {
                let owned_after = *owned_after.get_or_insert(start.elapsed());
                if slices.iter().all(|it| it["reconciled"] == true) {
                    let what = "From the loss until every slice has an owner";
                    self.latencies.push((what.into(), seconds(owned_after)));
                    return Ok(());
                }
            }
            ensure!(
                start.elapsed() < 10 * PATIENCE,
                "the slices of {lost} were not taken over"
            );
            sleep(Duration::from_secs(2));
        }
    }

    fn touch(&self) -> Result<()> {
        for round in 0..10 {
            let patch = json!({"metadata": {"labels": {"touched": round.to_string()}}});
            let name = format!("{}-1", application_name(0));
            self.world.config_maps(0).patch(&name, &patch)?;
            sleep(Duration::from_secs(2));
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
            delays.push(wait_for("the audit log to show the repair", || {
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
            })?);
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
