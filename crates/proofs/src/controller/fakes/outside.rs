//! The hub, the repo-server and Redis, for the shell.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{BoxStream, iter, unfold};
use serde_json::Value;
use tiphys_argocd::{ClusterSecret, Directives, Freshness, Rendered, RenderedSource};
use tiphys_client::{Collection, Error, Heard, ObjectPath, WatchEvent, guard};
use tiphys_cluster::{CacheRules, Keep, Sink};
use tiphys_controller::{Outside, Sources};
use tiphys_object::{Digest, Str};
use tiphys_ownership::{NotOwner, Permit};
use tiphys_reconcile::Now;
use tiphys_reconcile::compare::Failure;
use tiphys_reconcile::refresh::Published;
use tiphys_services::Render;
use tiphys_tree::{ClusterInfo, Tree};

use super::cache::FakeCache;
use super::link::{Followed, Link};
use crate::controller::git::{PREVIEW, commit_of, revision};
use crate::controller::judge::Violation;
use crate::controller::manifests::{cluster_at, config_map};
use crate::controller::setup::{Bug, Trouble};
use crate::controller::world::State;

impl Sources for Link {
    type Cluster = FakeCache;

    fn now(&self) -> Now {
        self.world.now()
    }

    fn watch<T: Send + 'static>(
        &self,
        collection: Collection,
        _: impl Fn(&Bytes) -> Option<(T, Str)> + Send + Sync + 'static,
    ) -> BoxStream<'static, Heard<T>> {
        let (resource, world) = (collection.resource.plural, self.world.clone());
        let listed = resource.clone();
        let ends = world.setup.bug == Some(Bug::WatchEnds) && resource == "secrets";
        let followed = self.follow(
            move |state| &state.hub.collection(&resource).feed,
            move |state| list(state, &listed),
        );
        let followed = followed.take(if ends { 1 } else { usize::MAX });
        let events = followed.flat_map(move |followed| match followed {
            Followed::Event(event) => iter(vec![event]),
            Followed::Broken(error) => iter(vec![WatchEvent::Failed(error)]),
            Followed::Listed(objects) => {
                let end = WatchEvent::ListEnded {
                    sent_at: world.now().instant,
                    resource_version: String::new(),
                };
                let mut events = vec![WatchEvent::ListStarted];
                events.extend(objects.into_iter().map(WatchEvent::Listed));
                events.extend([end, WatchEvent::Watching]);
                iter(events)
            }
        });
        events.map(Heard::Event).boxed()
    }

    async fn render(&self, render: &Render<'_>) -> Result<Rendered, Failure> {
        let (world, path) = (&self.world, &render.sources[0].path);
        world.delay(1..=50).await;
        while let Some(until) = world.suffers(Trouble::Wedged(self.replica)) {
            tokio::time::sleep_until(until.into()).await;
        }
        let failure = |message: &str, transient| Failure::Render {
            message: message.into(),
            transient,
        };
        if world.suffers(Trouble::RepoServerDown).is_some() {
            return Err(failure(
                "rpc error: code = Unavailable desc = connection error",
                true,
            ));
        }
        let (revision, objects) = self.check_out(render);
        let time = world.state().git.render_times.get(path).copied();
        tokio::time::sleep(time.unwrap_or_default()).await;
        if render.revisions.iter().all(|it| commit_of(it).is_none()) {
            (world.state().judge.heard_of_git_at).insert(self.replica, world.now().time());
        }

        let manifests = objects
            .ok_or_else(|| failure("no such path", false))?
            .into_iter()
            .map(|mut object| {
                let namespace = &render.app.spec.destination.namespace;
                render
                    .settings
                    .tracking
                    .stamp(&mut object, render.instance, namespace);
                object.to_string()
            });
        let source = RenderedSource {
            manifests: manifests.collect(),
            revision,
            source_type: if path == "chart" { "Helm" } else { "Directory" }.into(),
            ..RenderedSource::default()
        };
        Ok(Rendered {
            sources: vec![source],

            ..Rendered::default()
        })
    }

    async fn resolve(&self, _: &Render<'_>, _: usize) -> Option<String> {
        let world = &self.world;
        world.delay(1..=50).await;
        let is_up = world.suffers(Trouble::RepoServerDown).is_none();
        is_up.then(|| revision(world.state().git.head()))
    }

    fn render_deadline(&self) -> Duration {
        self.world.setup.render_timeout
    }

    fn open(&self, secret: &ClusterSecret, _: Arc<CacheRules>, _: Keep, sink: Sink) -> FakeCache {
        let cluster = cluster_at(&secret.server).expect("stories name only clusters that exist");
        FakeCache::start(self.clone(), cluster, sink)
    }

    fn off_workers<T>(&self, work: impl FnOnce() -> T) -> T {
        work()
    }
}

impl Link {
    /// The resolved revision, and the folder at it.
    fn check_out(&self, render: &Render<'_>) -> (String, Option<Vec<Value>>) {
        let (setup, state) = (&self.world.setup, &mut *self.world.state());
        state.judge.tally.renders += 1;
        let asked = render.revisions.first().map_or("", String::as_str);
        if asked == PREVIEW {
            return (PREVIEW.into(), Some(vec![config_map(PREVIEW, PREVIEW)]));
        }
        let max_age = match render.freshness {
            _ if setup.bug == Some(Bug::BranchNeverMoves) => Duration::MAX,
            Freshness::Cached => setup.config.resync.period.unwrap_or(Duration::MAX),
            Freshness::ResolveRevision | Freshness::Hard => Duration::ZERO,
        };
        let commit =
            commit_of(asked).unwrap_or_else(|| state.git.resolve(max_age, self.now().instant));
        let mut objects = state
            .git
            .folder(commit, &render.sources[0].path)
            .map(|it| it.to_vec());
        match (setup.bug, &mut objects) {
            (Some(Bug::RenderLosesHooks), Some(objects)) => objects.retain(|it| !it.is_hook()),
            (Some(Bug::RenderLosesAnObject), Some(objects)) if commit > 1 => drop(objects.pop()),
            _ => {}
        }
        (revision(commit), objects)
    }

    fn note_comparison(&self, instance: &str) {
        let (setup, judge) = (&self.world.setup, &mut self.world.state().judge);
        let heard_at = judge.heard_of_git_at.get(&self.replica);
        if let Some(heard_at) = heard_at.filter(|_| setup.is_large()) {
            let valid_for = setup.config.resync.stale_after().unwrap_or_default() / 2;
            let at = self.now().time().min(*heard_at + valid_for);
            judge.compared_at.insert(instance.into(), at);
        }
    }

    async fn write_to_hub(&self, path: &ObjectPath, patch: &Value) -> Result<Bytes, Error> {
        let resource = &path.collection.resource.plural;
        self.queue_write().await;
        (self.exchange(|| self.world.patch(self.replica, resource, &path.name, patch))).await?
    }
}

impl Outside for Link {
    /// Of the resources last published.
    type InRedis = Digest;

    async fn get(&self, path: &ObjectPath) -> Result<Option<Bytes>, Error> {
        let get = || {
            let state = self.world.state();
            let objects = &state
                .hub
                .collection(&path.collection.resource.plural)
                .objects;
            objects.get(&*path.name).map(|(_, json)| json.clone())
        };
        self.exchange(get).await
    }

    async fn list(&self, collection: &Collection) -> Result<Vec<Bytes>, Error> {
        (self.exchange(|| list(&self.world.state(), &collection.resource.plural))).await
    }

    async fn patch(
        &self,
        permit: &Permit,
        path: &ObjectPath,
        patch: &Value,
    ) -> Result<Bytes, Error> {
        guard(permit, self.write_to_hub(path, patch)).await?
    }

    async fn mark(&self, path: &ObjectPath, patch: &Value) -> Result<(), Error> {
        match self.world.setup.bug {
            Some(Bug::MarksAreLost) => Ok(()),
            _ => self.write_to_hub(path, patch).await.map(drop),
        }
    }

    async fn create_event(&self, permit: &Permit, _: &str, _: &Value) -> Result<(), Error> {
        guard(permit, self.exchange(|| ())).await?
    }

    async fn publish(
        &self,
        permit: &Permit,
        instance: &str,
        known: &mut Digest,
        tree: &Tree,
        resources: &Published,
    ) -> Result<(), NotOwner> {
        guard(permit, self.world.delay(1..=3)).await?;
        self.note_comparison(instance);
        let is_new = std::mem::replace(known, resources.digest()) != *known;
        if tree.nodes.iter().any(|it| it.node.name() == PREVIEW)
            || (is_new
                && String::from_utf8_lossy(&resources.managed_resources().to_vec())
                    .contains(PREVIEW))
        {
            self.world
                .state()
                .judge
                .report(Violation::DryRunPublished(instance.into()));
        }
        Ok(())
    }

    fn doubt(&self, _: &mut Digest) {}

    async fn publish_nothing(
        &self,
        permit: &Permit,
        _: &str,
        _: &mut Digest,
    ) -> Result<(), NotOwner> {
        permit.check(self.now().instant)
    }

    async fn unpublish(&self, _: &Permit, _: &str) {}

    async fn publish_cluster(&self, _: &Permit, _: &str, _: &ClusterInfo) {}

    fn redis_losses(&self) -> BoxStream<'static, ()> {
        let losses = unfold(self.world.clone(), |world| async {
            world.redis_lost.notified().await;
            Some(((), world))
        });
        losses.boxed()
    }
}

fn list(state: &State, resource: &str) -> Vec<Bytes> {
    let objects = state.hub.collection(resource).objects.values();
    objects.map(|(_, json)| json.clone()).collect()
}
