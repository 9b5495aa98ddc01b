//! Everything outside the replicas, and the troubles of the moment.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fastrand::Rng;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tiphys_client::Error;
use tiphys_reconcile::Now;
use tiphys_sync::{Reply, Request};
use tokio::sync::Notify;

use super::cluster::Cluster;
use super::feed::Feed;
use super::git::Git;
use super::hub::{APPLICATIONS, Hub};
use super::judge::{Judge, Scene};
use super::setup::{Setup, Trouble};

const WALL_AT_START: Timestamp = Timestamp::constant(1_800_000_000, 0);

pub struct World {
    pub setup: Setup,
    pub began: Instant,
    pub redis_lost: Notify,
    state: Mutex<State>,
}

pub struct State {
    pub rng: Rng,
    pub git: Git,
    pub hub: Hub,
    pub leases: crate::hub::Hub,
    pub lease_feed: Feed<tiphys_ownership::WatchEvent>,
    pub clusters: Vec<Cluster>,
    /// From when to when each last lasted.
    pub troubles: BTreeMap<Trouble, (Instant, Instant)>,
    pub judge: Judge,
}

impl World {
    pub fn new(setup: Setup) -> Self {
        let state = State {
            rng: Rng::with_seed(setup.seed).fork(),
            git: Git::default(),
            hub: Hub::default(),
            leases: Default::default(),
            lease_feed: Feed::default(),
            clusters: (0..setup.clusters).map(|_| Cluster::new(&setup)).collect(),
            troubles: BTreeMap::new(),
            judge: Judge::default(),
        };
        Self {
            setup,
            began: tokio::time::Instant::now().into_std(),
            redis_lost: Notify::new(),
            state: state.into(),
        }
    }

    pub fn now(&self) -> Now {
        let instant = tokio::time::Instant::now().into_std();
        Now {
            instant,
            wall: WALL_AT_START + (instant - self.began),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// When the trouble will end, if it is there now.
    pub fn suffers(&self, trouble: Trouble) -> Option<Instant> {
        let (_, until) = *self.state().troubles.get(&trouble)?;
        (self.now().instant < until).then_some(until)
    }

    /// A random wait, in milliseconds.
    pub fn delay(&self, millis: std::ops::RangeInclusive<u64>) -> tokio::time::Sleep {
        tokio::time::sleep(Duration::from_millis(self.state().rng.u64(millis)))
    }

    /// A replica's write to the hub.
    pub fn patch(
        &self,
        replica: usize,
        resource: &str,
        name: &str,
        patch: &Value,
    ) -> Result<Bytes, Error> {
        let state = &mut *self.state();
        let stored = state.hub.patch(resource, name, patch)?;
        self.trace(format_args!("replica {replica} patches {name}: {patch}"));
        if resource == APPLICATIONS {
            let (judge, scene) = state.judged(self.now());
            judge.application_written(name, scene);
        }
        Ok(stored)
    }

    /// A replica's request to a cluster.
    pub fn serve(&self, replica: usize, cluster: usize, request: &Request) -> Reply {
        let (state, now) = (&mut *self.state(), self.now());
        let reply = state.clusters[cluster].serve(request, now);
        if request.verb.is_write() {
            self.trace(format_args!(
                "replica {replica} sends {}: {:?}",
                request.key, request.verb
            ));
        }
        for effect in std::mem::take(&mut state.clusters[cluster].effects) {
            let (judge, scene) = state.judged(now);
            judge.cluster_written(&effect, &scene.clusters[cluster], scene);
        }
        reply
    }

    pub fn trace(&self, what: fmt::Arguments<'_>) {
        if self.setup.is_traced {
            println!("{:9.3} {what}", self.now().since(self.began).as_secs_f64());
        }
    }
}

impl State {
    /// The judge, and what it looks at.
    pub fn judged(&mut self, now: Now) -> (&mut Judge, Scene<'_>) {
        let scene = Scene {
            git: &self.git,
            hub: &self.hub,
            clusters: &self.clusters,
            now,
        };
        (&mut self.judge, scene)
    }

    /// Makes every watcher see whether it is still connected.
    pub fn ring_all(&self) {
        let of_hub = self.hub.collections().map(|it| &it.feed.bell);
        let of_clusters = self.clusters.iter().map(|it| &it.feed.bell);
        (of_hub.chain(of_clusters).chain([&self.lease_feed.bell]))
            .for_each(|it| it.notify_waiters());
    }
}
