//! One replica: a loop that owns its state, and one set of tasks.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use futures::StreamExt;
use futures::stream::{BoxStream, SelectAll, select_all, unfold};
use tiphys_fleet::Fleet;
use tiphys_ownership::{Destination, Holdings, Slice};
use tiphys_reconcile::Config;
use tiphys_reconcile::app::{StoredApp, Transition, Vouching};
use tiphys_reconcile::assign::{Assignments, Coverage, StockVerdict};
use tiphys_reconcile::schedule::{Schedule, Work};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::caches::Caches;
use crate::duties;
use crate::error::Died;
use crate::hub::{Hub, HubChange};
use crate::hydrator::TriedBranches;
use crate::metrics::Metrics;
use crate::outside::{Cluster, Outside};
use crate::reconcile::{self, Env, Events, Memory, Reconciled, Services};
use crate::snapshot::{LatestSnapshot, Snapshot};

/// The shortest rest between two reviews, so that a burst of new Applications is taken together.
const REVIEW_REST: Duration = Duration::from_millis(20);
const REPORT_PERIOD: Duration = Duration::from_secs(2);

/// Dropping it, or the future of [`Self::run`], stops the replica as a crash would.
pub struct MainLoop<O: Outside> {
    services: Arc<Services<O>>,
    fleet: Fleet,
    hub: Hub,
    news: SelectAll<BoxStream<'static, News>>,
    tasks: JoinSet<Done<O>>,

    holdings: Arc<Holdings>,
    stock: StockVerdict,
    assignments: Arc<Assignments>,
    schedule: Schedule<Memory<O>>,
    vouching: Vouching,
    caches: Caches<O::Cluster>,
    /// The incoming slices whose caches are being waited for.
    warming: BTreeMap<Destination, Vec<Slice>>,
    snapshot: LatestSnapshot<O::Cluster>,
    reviews: watch::Sender<()>,
    tried_branches: TriedBranches,

    needs_review: bool,
    may_review_at: Instant,
    report_at: Instant,
    vouch_at: Instant,
}

enum News {
    Holdings(Arc<Holdings>),
    Leases,
    ClusterChanged(String),
    RedisLost,
}

/// How a task has ended.
enum Done<O: Outside> {
    Reconciled(Box<Reconciled<O>>),
    Warm(Destination, Vec<Slice>),
    CacheEnded(Result<(), Died>),
}

impl<O: Outside> MainLoop<O> {
    pub fn new(
        outside: O,
        config: Config,
        mut hub: Hub,
        fleet: Fleet,
        metrics: Arc<Metrics>,
    ) -> Self {
        let now = outside.now().instant;
        let (caches, changed_clusters) = Caches::new(&config.namespace);
        let holdings = unfold(fleet.holdings(), |mut holdings| async {
            holdings.changed().await.ok()?;
            let latest = holdings.borrow_and_update().clone();
            Some((News::Holdings(latest), holdings))
        });
        let leases = unfold(fleet.views(), |mut views| async {
            views.changed().await.ok()?;
            Some((News::Leases, views))
        });
        let news = select_all([
            leases.boxed(),
            holdings.boxed(),
            changed_clusters.map(News::ClusterChanged).boxed(),
            outside.redis_losses().map(|()| News::RedisLost).boxed(),
        ]);

        // Settled before any duty starts, so that none acts beside a stock controller.
        let stock = hub.judge_pods(&fleet.view(), now);
        fleet.keep_leases(stock.needed_leases.clone());
        let assignments = Arc::new(assign(&mut hub, &config, &stock, &Holdings::default()));
        announce_coverage(&fleet, &Coverage::Everything, &assignments.coverage);
        fleet.set_demand(assignments.demand.clone());
        let applications = hub.applications().clone();
        let snapshot = Arc::new(ArcSwap::from_pointee(Snapshot {
            applications: applications.clone(),
            assignments: assignments.clone(),
            vouches: Arc::default(),
            caches: caches.all(),
            loads: BTreeMap::new(),
            queue: Default::default(),
            stalled_for: Duration::ZERO,
            is_in_touch: true,
            is_held: false,
        }));
        let schedule = Schedule::new(&config, applications.clone(), now);
        let (events, pending_events) = Events::new();
        let services = Arc::new(Services::new(
            outside,
            config,
            applications,
            metrics,
            events,
        ));

        let mut this = Self {
            holdings: fleet.holdings().borrow().clone(),
            services: services.clone(),
            fleet: fleet.clone(),
            hub,
            stock,
            news,
            tasks: JoinSet::new(),
            assignments,
            schedule,
            vouching: Vouching::default(),
            caches,
            warming: BTreeMap::new(),
            snapshot: snapshot.clone(),
            reviews: watch::Sender::new(()),
            tried_branches: TriedBranches::default(),
            needs_review: true,
            may_review_at: now,
            report_at: now,
            vouch_at: now,
        };
        this.tasks.spawn(async move {
            let sending = reconcile::send_events(&services, pending_events);
            match duties::run(&services, &fleet, &snapshot, sending).await {}
        });
        this
    }

    /// Returns only if a part of the replica has died.
    pub async fn run(mut self) -> Result<Infallible, Died> {
        let fleet = self.fleet.clone();
        let mut fleet_failed = std::pin::pin!(fleet.failed());
        loop {
            let now = self.now();
            if self.stock.wait_until.is_some_and(|until| now >= until) {
                self.judge_pods();
            }
            if self.needs_review && now >= self.may_review_at {
                self.review();
            }
            if now >= self.report_at {
                self.report();
            }
            let held_until = self.work_held_until();
            while held_until.is_none()
                && let Some(work) = self.schedule.poll_start(now)
            {
                self.start(work);
            }

            let review_at = self.needs_review.then_some(self.may_review_at);
            let timers = [review_at, held_until.or(self.schedule.poll_timeout())];
            let wake_at = timers
                .into_iter()
                .flatten()
                .fold(self.report_at, Instant::min);
            tokio::select! {
                // A fixed order, so that the simulator can replay a run. The hub's watches come last
                // because only they can be ready for ever.
                biased;
                () = &mut fleet_failed => return Err(Died::Fleet),
                Some(done) = self.tasks.join_next() => self.handle_done(done?)?,
                Some(news) = self.news.next() => self.handle_news(news),
                change = self.hub.next() => self.handle_hub(change?),
                () = tokio::time::sleep_until(wake_at.into()) => {}
            }
        }
    }

    pub(crate) fn snapshot(&self) -> LatestSnapshot<O::Cluster> {
        self.snapshot.clone()
    }

    /// Changes when a review has put new assignments into the snapshot.
    pub(crate) fn reviews(&self) -> watch::Receiver<()> {
        self.reviews.subscribe()
    }

    pub(crate) fn tried_branches(&self) -> TriedBranches {
        self.tried_branches.clone()
    }

    fn now(&self) -> Instant {
        self.services.outside.now().instant
    }

    /// No work starts while a pod may be stock's.
    fn work_held_until(&self) -> Option<Instant> {
        (self.stock.wait_until).filter(|_| !self.services.config.adopted_only)
    }

    fn judge_pods(&mut self) {
        let now = self.now();
        let verdict = self.hub.judge_pods(&self.fleet.view(), now);
        let old = std::mem::replace(&mut self.stock, verdict);
        if self.stock.needed_leases != old.needed_leases {
            self.fleet.keep_leases(self.stock.needed_leases.clone());
        }
        // At once, so that no work starts between the wait and standing aside.
        if self.stock.stock_pods != old.stock_pods {
            self.review();
        } else if self.stock.wait_until != old.wait_until {
            self.publish_snapshot();
        }
    }

    fn start(&mut self, work: Work<Memory<O>>) {
        let cluster = work.assignment.cluster.as_ref();
        let env = Env {
            services: self.services.clone(),
            definitions: self.assignments.definitions.clone(),
            cache: cluster
                .and_then(|cluster| self.caches.get(&cluster.id))
                .cloned(),
        };
        let permit = self.fleet.permit(&work.app.destination, work.app.hash);
        let checked_at = self.schedule.standing(&work.app.key, self.now()).checked_at;
        let checks = (self.vouching).checks(&work.app, checked_at, env.now().time());
        let reconciling = reconcile::run(env, permit, work, checks);
        (self.tasks).spawn(async { Done::Reconciled(Box::new(reconciling.await)) });
    }

    fn handle_done(&mut self, done: Done<O>) -> Result<(), Died> {
        match done {
            Done::Reconciled(reconciled) => {
                let now = self.now();
                self.schedule
                    .handle_finished(reconciled.work, reconciled.finished, now);
                // The watch takes a version that was read already for an echo, and says nothing.
                self.handle_applications(reconciled.edited_by_others);
            }
            Done::Warm(destination, slices) if self.warming.get(&destination) == Some(&slices) => {
                self.warming.remove(&destination);
                self.fleet.report_warm(&destination, slices);
            }
            Done::Warm(..) => {}
            Done::CacheEnded(result) => result?,
        }
        Ok(())
    }

    fn handle_news(&mut self, news: News) {
        let now = self.now();
        match news {
            News::Holdings(holdings) => {
                (self.holdings, self.needs_review, self.vouch_at) = (holdings, true, now);
                self.services.holdings_changed.notify_waiters();
            }
            News::ClusterChanged(id) => {
                (self.schedule).handle_changes(&id, self.caches.take_changes(&id), now);
            }
            News::Leases => self.judge_pods(),
            News::RedisLost => {
                self.services.heads.lock().handle_cache_lost(now);
                self.schedule.compare_all(now);
            }
        }
    }

    fn handle_hub(&mut self, change: HubChange) {
        match change {
            HubChange::Applications(transitions) => self.handle_applications(transitions),
            HubChange::Definitions => self.needs_review = true,
            HubChange::Pods => self.judge_pods(),
        }
    }

    fn handle_applications(&mut self, transitions: impl IntoIterator<Item = Transition>) {
        let now = self.now();
        for (old, new) in transitions {
            let [old, new] = [&old, &new].map(|app| app.as_deref().map(StoredApp::summary));
            self.needs_review |= self.schedule.handle_application(old, new, now);
            self.needs_review |= old.map(|it| &it.hydration) != new.map(|it| &it.hydration);
        }
    }

    /// Works out anew what this replica serves, and makes everything else follow.
    fn review(&mut self) {
        let began = self.now();
        let new = Arc::new(assign(
            &mut self.hub,
            &self.services.config,
            &self.stock,
            &self.holdings,
        ));
        let old = std::mem::replace(&mut self.assignments, new.clone());
        announce_coverage(&self.fleet, &old.coverage, &new.coverage);
        if new.demand != old.demand {
            self.fleet.set_demand(new.demand.clone());
        }
        for cache in self.caches.follow(&self.services.outside, &new) {
            self.tasks
                .spawn(async move { Done::CacheEnded(cache.attend().await) });
        }
        self.warm_up();
        self.schedule.handle_assignments(&new, began);
        if !new.definitions.has_settings_of(&old.definitions) {
            self.schedule.compare_all(began);
        } else if !Arc::ptr_eq(&new.definitions, &old.definitions) {
            self.schedule.handle_definitions(began);
        }
        self.publish_snapshot();
        self.reviews.send_replace(());

        let now = self.now();
        let rest = ((now - began) * 10).clamp(REVIEW_REST, REVIEW_REST * 10);
        (self.needs_review, self.may_review_at) = (false, now + rest);
    }

    /// A handoff to this replica goes ahead once its cache has been listed, or has failed to be.
    fn warm_up(&mut self) {
        let holdings = self.holdings.destinations.iter();
        let awaited = holdings.filter(|(_, it)| !it.is_warm && !it.incoming.is_empty());
        let awaited = awaited.map(|(destination, it)| (destination.clone(), it.incoming.clone()));
        let before = std::mem::replace(&mut self.warming, awaited.collect());
        for (destination, slices) in &self.warming {
            if before.get(destination) == Some(slices) {
                continue;
            }
            let cluster = self.assignments.definitions.cluster(destination);
            let cache = cluster
                .and_then(|cluster| self.caches.get(&cluster.id))
                .cloned();
            let done = Done::Warm(destination.clone(), slices.clone());
            self.tasks.spawn(async move {
                if let Some(cache) = cache {
                    cache
                        .closed
                        .run_until_cancelled(cache.cluster.settled())
                        .await;
                }
                done
            });
        }
    }

    /// Only the loop itself reports progress, so a loop that hangs is a stall.
    fn report(&mut self) {
        let now = self.now();
        let progress = *self.services.progress.lock();
        if progress.is_made(self.schedule.stats(now), self.hub.deaf_since(), now) {
            self.fleet.report_progress();
        }
        if !self.needs_review {
            let mut reconciled = self.schedule.newly_reconciled(&self.holdings);
            (self.tried_branches).withhold(&mut reconciled, &self.assignments);
            for (destination, slices) in reconciled {
                self.fleet.report_reconciled(&destination, slices);
            }
        }
        let resync = self.services.config.resync;
        let moves = self.services.heads.lock().take_moves(resync, now);
        self.schedule.handle_moves(&moves, now);
        self.vouch();
        self.publish_snapshot();
        self.report_at = now + REPORT_PERIOD;
    }

    /// Reads what the Leases say of checks that were not stored, and tells of this replica's.
    fn vouch(&mut self) {
        let (now, config) = (self.services.outside.now(), &self.services.config);
        let (view, applications) = (self.fleet.view(), self.hub.applications());
        let own = self.holdings.replica.and_then(|id| view.replica(id));
        let (own, all) = (own.map(|it| &*it.member), Vec::from_iter(view.members()));
        (self.vouching).handle_leases(own, &all, applications.count(), config, now.time());
        if now.instant >= self.vouch_at {
            let (apps, standing) = (applications.all(), |key: &_| {
                self.schedule.standing(key, now.instant)
            });
            let renewal =
                (self.vouching).renew(&apps, &self.holdings, standing, config.resync, now.time());
            self.fleet.vouch(renewal.vouches);
            self.schedule.hurry(&renewal.overdue, now.instant);
            self.vouch_at = now.instant + Vouching::period(config.resync);
        }
    }

    fn publish_snapshot(&self) {
        let now = self.now();
        let queue = self.schedule.stats(now);
        self.snapshot.store(Arc::new(Snapshot {
            applications: self.hub.applications().clone(),
            assignments: self.assignments.clone(),
            vouches: self.vouching.known().clone(),
            caches: self.caches.all(),
            loads: self.schedule.loads(),
            queue,
            stalled_for: self.services.progress.lock().stalled_for(queue, now),
            is_in_touch: self.hub.deaf_since().is_none(),
            is_held: self.work_held_until().is_some(),
        }));
    }
}

fn assign(
    hub: &mut Hub,
    config: &Config,
    stock: &StockVerdict,
    holdings: &Holdings,
) -> Assignments {
    let coverage = Coverage::new(config.adopted_only, &stock.stock_pods);
    let apps = hub.applications().all();
    let mut assignments = Assignments::new(&apps, hub.definitions(), coverage, holdings);
    if config.hydrator_enabled {
        assignments.add_branches(&apps, holdings);
    }
    assignments
}

fn announce_coverage(fleet: &Fleet, old: &Coverage, new: &Coverage) {
    match new.standby_reason() {
        _ if new == old => return,
        Some(reason) => tracing::info!("Serving only the clusters handed to Tiphys: {reason}"),
        None => tracing::info!("No stock controller is running any more; serving every cluster"),
    }
    fleet.set_standby(new.standby_reason());
}
