//! A world with replicas in it, and what a story can do to them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tiphys_argocd::names::annotation;
use tiphys_controller::{Hub, MainLoop, Metrics, MetricsOptions};
use tiphys_fleet::{Fleet, Identity};
use tiphys_object::Manifest;
use tiphys_ownership::placement::ShardChoice;
use tiphys_ownership::{Notice, ReplicaId, Settings};
use tiphys_reconcile::interruption::UNCHECKED_LIMIT;
use tokio_util::task::AbortOnDropHandle;

use super::fakes::Link;
use super::hub::APPLICATIONS;
use super::judge::{Tally, Violation, cluster_of, phase};
use super::manifests::{cluster_secret, default_project, settings};
use super::setup::{Setup, Trouble, seconds};
use super::world::World;

/// What a bound is given on top, for timers and for requests on their way.
const SLACK: Duration = seconds(30);

pub struct Simulation {
    pub world: Arc<World>,
    /// By the number of the replica. `None` while it is not running.
    processes: Vec<Option<Process>>,
    /// When each replica that is not running starts again.
    restarts: Vec<(Instant, usize)>,
    /// By the number of the replica, the ids in its pod's lock file.
    exited: Vec<Vec<ReplicaId>>,
    /// When a replica last began, ended, or was told to leave.
    disturbed_at: Instant,
}

struct Process {
    fleet: Fleet,
    began: Instant,
    task: AbortOnDropHandle<()>,
}

/// Tells a story on a paused clock. The same setup and story always take the same course.
pub fn run(
    setup: Setup,
    story: impl AsyncFnOnce(&mut Simulation) -> Result<(), Violation>,
) -> Result<Tally, Violation> {
    fastrand::seed(setup.seed);
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build();
    runtime
        .expect("it needs nothing of the system")
        .block_on(async {
            let mut simulation = Simulation::new(setup);
            story(&mut simulation).await?;
            let world = &simulation.world;
            Ok(Tally {
                stories: 1,
                simulated: world.now().since(world.began),
                ..world.state().judge.tally.clone()
            })
        })
}

impl Simulation {
    fn new(setup: Setup) -> Self {
        let world = Arc::new(World::new(setup));
        let (setup, now) = (&world.setup, world.now());
        let secrets = (0..setup.clusters).map(|it| ("secrets", cluster_secret(it)));
        for (resource, object) in secrets.chain([
            ("configmaps", settings()),
            ("appprojects", default_project()),
        ]) {
            world.state().hub.create(resource, object, now.time());
        }
        let mut this = Self {
            processes: (0..setup.replicas).map(|_| None).collect(),
            restarts: Vec::new(),
            exited: vec![Vec::new(); setup.replicas],
            disturbed_at: now.instant,
            world: world.clone(),
        };
        (0..setup.replicas).for_each(|replica| this.start(replica));
        this
    }

    /// One commit, which replaces these folders.
    pub fn commit(&self, folders: impl IntoIterator<Item = (impl Into<String>, Vec<Value>)>) {
        let git = &mut self.world.state().git;
        git.commit(
            folders
                .into_iter()
                .map(|(name, objects)| (name.into(), objects)),
        );
        self.world.trace(format_args!("COMMIT {}", git.head()));
    }

    pub fn create(&self, application: Value) {
        self.world.trace(format_args!("CREATE {application}"));
        let now = self.world.now().time();
        self.world
            .state()
            .hub
            .create(APPLICATIONS, application, now);
    }

    /// Null if there is none.
    pub fn application(&self, name: &str) -> Value {
        self.world
            .state()
            .hub
            .application(name)
            .cloned()
            .unwrap_or_default()
    }

    /// A person's merge patch. It does nothing to an Application that has gone.
    pub fn edit(&self, name: &str, patch: Value) {
        self.world.trace(format_args!("EDIT {name}: {patch}"));
        let _ = self.world.state().hub.patch(APPLICATIONS, name, &patch);
    }

    pub fn refresh(&self, name: &str) {
        self.edit(
            name,
            json!({"metadata": {"annotations": {(annotation::REFRESH): "normal"}}}),
        );
        self.world.state().judge.requested(name, self.world.now());
    }

    /// As the API server does it, which refuses while an operation is under way.
    pub fn sync(&self, name: &str, sync: Value) {
        let app = self.application(name);
        if app["operation"].is_null() && !app.is_terminating() {
            let operation = json!({"sync": sync, "initiatedBy": {"username": "admin"}});
            self.edit(
                name,
                json!({"operation": operation, "status": {"operationState": null}}),
            );
        }
    }

    pub fn terminate(&self, name: &str) {
        if phase(&self.application(name)) == "Running" {
            self.edit(
                name,
                json!({"status": {"operationState": {"phase": "Terminating"}}}),
            );
            self.world.state().judge.requested(name, self.world.now());
        }
    }

    pub fn delete(&self, name: &str) {
        let head = self.world.state().git.head();
        (self.world.state().judge.deleted_at.entry(name.into())).or_insert(head);
        self.edit(
            name,
            json!({"metadata": {"deletionTimestamp": self.world.now().time()}}),
        );
    }

    /// Begins a trouble, or prolongs it.
    pub fn suffer(&self, trouble: Trouble, duration: Duration) {
        self.world
            .trace(format_args!("TROUBLE {trouble:?} for {duration:?}"));
        let (state, now) = (&mut *self.world.state(), self.world.now().instant);
        state.judge.tally.faults += 1;
        let ongoing = state
            .troubles
            .get(&trouble)
            .filter(|(_, until)| now < *until);
        let (since, until) = ongoing.copied().unwrap_or((now, now));
        state
            .troubles
            .insert(trouble, (since, until.max(now + duration)));
        state.ring_all();
    }

    /// SIGKILL, and within a second a restart in the same pod.
    pub fn crash_in_place(&mut self, replica: usize) {
        let process = self.processes[replica].as_ref();
        let id = process.and_then(|it| it.fleet.holdings().borrow().replica);
        let mut exited = std::mem::take(&mut self.exited[replica]);
        self.crash(replica, Duration::ZERO);
        exited.extend(id);
        self.exited[replica] = exited;
    }

    /// The loss of a pod. Another takes its place after `down_for`.
    pub fn crash(&mut self, replica: usize, down_for: Duration) {
        self.exited[replica].clear();
        if self.processes[replica].take().is_some() {
            self.world
                .trace(format_args!("CRASH of replica {replica} for {down_for:?}"));
            self.world.state().judge.tally.faults += 1;
            self.disturbed_at = self.world.now().instant;
            self.restarts.push((self.disturbed_at + down_for, replica));
        }
    }

    /// SIGTERM, which is no fault. Another process takes its place once it has left.
    pub fn restart(&mut self, replica: usize) {
        if let Some(Process { fleet, task, .. }) = &self.processes[replica] {
            self.world
                .trace(format_args!("RESTART of replica {replica}"));
            self.disturbed_at = self.world.now().instant;
            let (fleet, process) = (fleet.clone(), task.abort_handle());
            tokio::spawn(async move {
                fleet.leave().await;
                process.abort();
            });
        }
    }

    /// Lets whole seconds pass, checking after each.
    pub async fn pass(&mut self, duration: Duration) -> Result<(), Violation> {
        for _ in 0..duration.as_secs() {
            tokio::time::sleep(seconds(1)).await;
            let now = self.world.now();
            (self.world.state().clusters.iter_mut()).for_each(|it| it.advance(now));
            let due = self
                .restarts
                .extract_if(.., |(at, _)| *at <= now.instant)
                .map(|(_, it)| it);
            let has_left = |it: &usize| {
                self.processes[*it]
                    .as_ref()
                    .is_some_and(|it| it.task.is_finished())
            };
            for replica in due
                .chain((0..self.processes.len()).filter(has_left))
                .collect::<Vec<_>>()
            {
                self.start(replica);
            }
            self.check()?;
        }
        Ok(())
    }

    /// Waits for the troubles to end, and then for everything to be as Git says, which must take no
    /// longer than `within`. Returns how long that took.
    pub async fn settle(&mut self, within: Duration) -> Result<Duration, Violation> {
        while !self.restarts.is_empty() || self.calm_for(|_| true).is_zero() {
            self.pass(seconds(1)).await?;
        }
        let rested_at = self.world.now().instant;
        loop {
            let now = self.world.now();
            let unfinished = self.world.state().judged(now).1.unfinished();
            match (unfinished, now.since(rested_at)) {
                (None, took) => return Ok(took),
                (Some(what), took) if took > within => {
                    return Err(Violation::NotDeployed(took, what));
                }
                _ => self.pass(seconds(1)).await?,
            }
        }
    }

    /// How long there has been none of these troubles.
    fn calm_for(&self, counts: impl Fn(Trouble) -> bool) -> Duration {
        let troubles = &self.world.state().troubles;
        let ends = troubles
            .iter()
            .filter(|(it, _)| counts(**it))
            .map(|(_, (_, until))| *until);
        ends.max()
            .map_or(Duration::MAX, |end| self.world.now().since(end))
    }

    fn check(&self) -> Result<(), Violation> {
        let (setup, now) = (&self.world.setup, self.world.now());
        // Any one replica that stays in touch with the hub must end a stale green.
        let in_touch_for = self
            .processes
            .iter()
            .enumerate()
            .filter_map(|(replica, process)| {
                let parts = [
                    Trouble::HubDown,
                    Trouble::HubSlow,
                    Trouble::SlowWrites,
                    Trouble::CutOff(replica),
                ];
                Some(
                    now.since(process.as_ref()?.began)
                        .min(self.calm_for(|it| parts.contains(&it))),
                )
            });
        let in_touch_for = in_touch_for.max().unwrap_or_default();
        let stale_bound = setup
            .config
            .resync
            .stale_after()
            .map_or(Duration::MAX, |it| it + SLACK);
        // An owner that is otherwise left in peace must report a cluster that is down much sooner.
        let is_elsewhere = |it| !matches!(it, Trouble::ClusterDown(_) | Trouble::RepliesLost(_));
        let in_peace_for = now
            .since(self.disturbed_at)
            .min(self.calm_for(is_elsewhere));

        let state = &mut *self.world.state();
        let troubles = state.troubles.clone();
        let (judge, scene) = state.judged(now);
        judge.check_requests(setup.answer_within, scene);
        judge.check_greens(scene, |app, age| {
            let outage = troubles.get(&Trouble::ClusterDown(cluster_of(app)?));
            let down_for = (outage.filter(|(_, until)| now.instant < *until))
                .map(|(since, _)| now.since(*since));
            let blind_bound = UNCHECKED_LIMIT + 2 * SLACK + setup.answer_within;
            let blind_for = down_for.filter(|it| in_peace_for.min(*it) > blind_bound);
            blind_for.or(Some(age).filter(|age| in_touch_for.min(*age) > stale_bound))
        });
        judge.violation.clone().map_or(Ok(()), Err)
    }

    fn start(&mut self, replica: usize) {
        let (world, now) = (self.world.clone(), self.world.now());
        world.trace(format_args!("START of replica {replica}"));
        let host = format!("controller-{replica}");
        let identity = Identity {
            settings: Settings {
                host: host.as_str().into(),
                method: world.setup.method,
                shard: ShardChoice::Fixed(replica as u32),
                shard_count: Some(world.setup.replicas as u32),
            },
            id: ReplicaId(world.state().rng.u64(..)),
            wall_time: tiphys_ownership::Time(now.wall.as_millisecond() as u64),
            exited: self.exited[replica].clone(),
        };
        let link = Link { world, replica };
        let (fleet, protocol) = Fleet::join(link.clone(), identity);
        let (notices, shell) = (
            heed_notices(link.clone(), fleet.clone()),
            run_shell(link, fleet.clone(), host),
        );
        let task = tokio::spawn(async {
            futures::join!(notices, protocol, shell);
        });
        self.disturbed_at = now.instant;
        self.processes[replica] = Some(Process {
            fleet,
            began: now.instant,
            task: AbortOnDropHandle::new(task),
        });
    }
}

async fn run_shell(link: Link, fleet: Fleet, host: String) {
    let (world, config) = (link.world.clone(), link.world.setup.config.clone());
    let cause = match Hub::read(&link, &config, Arc::default(), Some(&host)).await {
        Ok(hub) => {
            let metrics = Arc::new(Metrics::new(MetricsOptions::default(), &host));
            let Err(died) = MainLoop::new(link, config, hub, fleet, metrics).run().await;
            died.to_string()
        }
        Err(error) => error.to_string(),
    };
    world.state().judge.report(Violation::Died(cause));
}

async fn heed_notices(Link { world, replica }: Link, fleet: Fleet) {
    let mut notices = fleet.notices();
    while let Ok(notice) = notices.recv().await {
        world.trace(format_args!("replica {replica} notices {notice:?}"));
        let judge = &mut world.state().judge;
        judge.tally.takeovers += u64::from(matches!(notice, Notice::Took { .. }));
        let is_alarm = matches!(
            notice,
            Notice::Stalled
                | Notice::Evicted(_)
                | Notice::Lapsed
                | Notice::Took {
                    quarantine: Some(_),
                    ..
                }
        );
        if is_alarm && judge.tally.faults == 0 {
            judge.report(Violation::AlarmWithoutFault(format!("{notice:?}")));
        }
    }
}
