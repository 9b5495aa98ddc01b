//! One cluster as a replica reaches it: a cache that lags, and requests at a limited rate.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;
use tiphys_argocd::ClusterSecret;
use tiphys_client::{Catalog, Error, Observer, ResolveError, Resource, guard, queue};
use tiphys_cluster::{
    CacheRules, Change, Info, Keep, LiveError, LiveObjects, Outage, Progress, Sink, Unlisted,
};
use tiphys_controller::Cluster;
use tiphys_diff::Schema;
use tiphys_object::{Gvk, Manifest, ObjectKey, Str};
use tiphys_ownership::{ClusterPermit, NotOwner};
use tiphys_sync::{FailureKind, HOOK_STAMP, REPLACE_STAMP, Reply, Request, Verb};
use tiphys_tree::Tree;
use tokio::sync::Semaphore;
use tokio::time::{sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::link::{Link, unreachable};
use super::view::View;
use crate::controller::setup::{Bug, Trouble, seconds};

/// The group that [`Trouble::ApiDown`] concerns.
const AGGREGATED: &str = "aggregated.example";

static CATALOG: LazyLock<Arc<Catalog>> = LazyLock::new(|| {
    let resources = [
        Resource::config_maps(),
        Resource::pods(),
        Resource::cluster_scoped("v1", "Namespace", "namespaces"),
        Resource::namespaced("apps/v1", "Deployment", "deployments"),
        Resource::namespaced("batch/v1", "Job", "jobs"),
    ];
    Arc::new(Catalog::of("v1.34.3", resources))
});

pub struct FakeCache {
    shared: Arc<Shared>,
    reads: RateLimit,
    writes: RateLimit,
    _watch: AbortOnDropHandle<((), ())>,
}

struct Shared {
    link: Link,
    cluster: usize,
    sink: Sink,
    known: Mutex<Known>,
    /// Cancelled once the first list has ended or failed.
    listed: CancellationToken,
    opened_at: Instant,
}

#[derive(Default)]
struct Known {
    view: View,
    /// How much of the cluster's feed is in the view.
    heard: usize,
    outage: Option<Outage>,
}

/// First come, first served, with a burst of two seconds' worth.
struct RateLimit {
    interval: Duration,
    turn: Semaphore,
    repaid_at: Mutex<Instant>,
}

impl FakeCache {
    pub(super) fn start(link: Link, cluster: usize, sink: Sink) -> Self {
        let limit = || RateLimit {
            interval: seconds(1).div_f64(link.world.setup.requests_a_second),
            turn: Semaphore::new(1),
            repaid_at: link.world.now().instant.into(),
        };
        let (reads, writes) = (limit(), limit());
        let shared = Arc::new(Shared {
            opened_at: link.world.now().instant,
            link,
            cluster,
            sink,
            known: Mutex::default(),
            listed: CancellationToken::new(),
        });
        let tasks = futures::future::join(shared.clone().watch(), shared.clone().list());
        Self {
            _watch: AbortOnDropHandle::new(tokio::spawn(tasks)),
            shared,
            reads,
            writes,
        }
    }
}

impl Shared {
    async fn watch(self: Arc<Self>) {
        let world = &self.link.world;
        let bell = world.state().clusters[self.cluster].feed.bell.clone();
        world.delay(20..=1_000).await;
        loop {
            let rung = bell.notified();
            let (down_until, now) = (self.down_until(), world.now().instant);
            let was_down = self.known.lock().outage.is_some();
            if down_until.is_some() != was_down {
                self.known.lock().outage = down_until.map(|_| Outage {
                    since: now,
                    cause: unreachable(),
                });
                (self.sink)(Change::Availability);
            }
            if !self.suffers(Trouble::WatchesSilent) {
                self.catch_up();
            }
            self.listed.cancel();
            match down_until {
                Some(until) => sleep_until(until.into()).await,
                None => rung.await,
            }
            world.delay(1..=100).await;
        }
    }

    async fn list(self: Arc<Self>) {
        let time = self.link.world.setup.listing_time;
        if !time.is_zero() {
            sleep(time).await;
            (self.sink)(Change::Availability);
        }
    }

    /// As in the real cache, a reader waits for its lists for half a minute at a time.
    async fn wait_for_lists(&self) -> Result<(), Unlisted> {
        let world = &self.link.world;
        let left = || (world.setup.listing_time).saturating_sub(world.now().since(self.opened_at));
        if !left().is_zero() {
            sleep(left().min(seconds(30))).await;
        }
        match left().is_zero() {
            true => Ok(()),
            false => Err(Unlisted {
                group: Str::default(),
                kind: "ConfigMap".into(),
                namespace: Str::default(),
                since: self.opened_at,
                cause: None,
                progress: Progress { done: 1, total: 2 },
            }),
        }
    }

    fn catch_up(&self) {
        if self.down_until().is_some() {
            return;
        }
        let (state, mut known) = (self.link.world.state(), self.known.lock());
        let events = &state.clusters[self.cluster].feed.events;
        for (key, object) in &events[std::mem::replace(&mut known.heard, events.len())..] {
            let changes = known.view.apply(key, object.as_ref());
            (changes.into_iter().filter(|_| self.listed.is_cancelled())).for_each(&*self.sink);
        }
    }

    fn down_until(&self) -> Option<Instant> {
        self.link.world.suffers(Trouble::ClusterDown(self.cluster))
    }

    fn suffers(&self, trouble: fn(usize) -> Trouble) -> bool {
        self.link.world.suffers(trouble(self.cluster)).is_some()
    }

    async fn exchange(&self, request: &Request) -> Reply {
        let world = &self.link.world;
        let no_answer = Reply::failed(FailureKind::Unanswered, unreachable());
        world.delay(1..=10).await;
        if self.down_until().is_some() {
            return no_answer;
        }
        let mut reply = world.serve(self.link.replica, self.cluster, request);
        while world.setup.bug == Some(Bug::ReplaceWaitsInside)
            && matches!(reply, Reply::StillTerminating { .. })
        {
            sleep(seconds(1)).await;
            reply = world.serve(self.link.replica, self.cluster, request);
        }
        if let (Some(Bug::StampsAreLost), Reply::Object(Some(live))) = (world.setup.bug, &mut reply)
        {
            for stamp in [HOOK_STAMP, REPLACE_STAMP] {
                live.set_at(&["metadata", "annotations", stamp], "another run".into());
            }
        }
        world.delay(1..=10).await;
        if (self.suffers(Trouble::RepliesLost) && world.state().rng.u8(..3) == 0)
            || (self.suffers(Trouble::CreatesUnanswered) && matches!(request.verb, Verb::Create(_)))
        {
            return no_answer;
        }
        // As in the real cache, no view is given out from before a finished write, or an object read.
        if request.verb.is_write() || matches!(reply, Reply::Object(Some(_))) {
            self.catch_up();
        }
        reply
    }
}

impl RateLimit {
    async fn wait(&self) {
        let _turn = self.turn.acquire().await;
        let now = || tokio::time::Instant::now().into_std();
        let debt = self.repaid_at.lock().saturating_duration_since(now());
        if let Some(wait) = debt.checked_sub(seconds(2)) {
            sleep(wait).await;
        }
        let repaid_at = &mut *self.repaid_at.lock();
        *repaid_at = now().max(*repaid_at) + self.interval;
    }
}

impl Cluster for FakeCache {
    fn set_secret(&self, _: &ClusterSecret) -> bool {
        true
    }

    fn set_rules(&self, _: Arc<CacheRules>) {}

    fn set_keep(&self, _: Keep) {}

    fn info(&self) -> Info {
        Info::default()
    }

    async fn ready(&self) -> Result<Arc<Catalog>, LiveError> {
        self.settled().await;
        match self.shared.known.lock().outage.clone() {
            Some(outage) => Err(outage.into()),
            None => Ok(CATALOG.clone()),
        }
    }

    async fn settled(&self) {
        self.shared.listed.cancelled().await;
    }

    async fn failed(&self) {
        std::future::pending().await
    }

    async fn live_objects(
        &self,
        instance: &str,
        targets: &[(ObjectKey, Str)],
        _: &[ObjectKey],
    ) -> Result<LiveObjects, LiveError> {
        self.ready().await?;
        self.shared.wait_for_lists().await?;
        let unlisted = self
            .missing_apis(&CATALOG)
            .into_iter()
            .map(|group| Unlisted {
                group: group.into(),
                kind: Str::default(),
                namespace: Str::default(),
                since: self.shared.opened_at,
                cause: Some(unreachable().into()),
                progress: Progress::default(),
            });
        let view = &self.shared.known.lock().view;
        Ok(LiveObjects {
            objects: view.objects_of(instance, targets.iter().map(|(key, _)| key)),
            unlisted: unlisted.collect(),
        })
    }

    fn has_objects_of(&self, instance: &str) -> bool {
        let view = &self.shared.known.lock().view;
        !view.objects_of(instance, [].iter()).is_empty()
    }

    fn leaves_out(&self, _: &ObjectKey) -> bool {
        false
    }

    async fn verify(&self, _: &str, _: &[(ObjectKey, Str)]) -> Result<(), LiveError> {
        self.shared.catch_up();
        Ok(())
    }

    fn progress(&self) -> Progress {
        Progress::default()
    }

    fn missing_apis(&self, _: &Catalog) -> Vec<String> {
        Vec::from_iter(
            self.shared
                .suffers(Trouble::ApiDown)
                .then(|| AGGREGATED.into()),
        )
    }

    async fn resolve(&self, gvk: &Gvk) -> Result<Resource, ResolveError> {
        CATALOG.resolve(gvk)
    }

    async fn schema(&self, _: &Gvk) -> Result<Option<Schema>, Error> {
        Ok(None)
    }

    fn tree(&self, scope: &tiphys_tree::Scope<'_>) -> Tree {
        tiphys_tree::build(&self.shared.known.lock().view, scope)
    }

    async fn dry_run(&self, _: Option<&str>, _: &Value) -> Result<Value, String> {
        Err("the simulator has no server-side diff".into())
    }

    async fn send(
        &self,
        permit: &ClusterPermit,
        _: Option<&str>,
        _: &Observer,
        _: &tiphys_cluster::Witness,
        request: &Request,
    ) -> Result<Reply, NotOwner> {
        let shared = &self.shared;
        match &request.verb {
            // The client alone checks it.
            Verb::Apply { mode, .. } if mode.dry_run => {
                Ok(Reply::Applied("applied (dry run)".into()))
            }
            Verb::Read => {
                queue(permit.permit(), self.reads.wait()).await?;
                Ok(shared.exchange(request).await)
            }
            _ => {
                let write = async {
                    queue(permit.permit(), self.writes.wait()).await?;
                    permit.check(shared.link.world.now().instant)?;
                    Ok(shared.exchange(request).await)
                };
                guard(permit.permit(), write).await?
            }
        }
    }
}
