//! The Leases, for the ownership protocol.

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use tiphys_client::Error;
use tiphys_fleet::{LeaseStore, Watched};
use tiphys_ownership::{Snapshot, WatchEvent, Write, WriteResult};

use super::link::{Followed, Link};
use crate::controller::hub::refusal;
use crate::controller::setup::Trouble;

impl LeaseStore for Link {
    fn write(&self, write: Write) -> BoxFuture<'static, Result<WriteResult, Error>> {
        let link = self.clone();
        async move {
            link.queue_write().await;
            if link.world.suffers(Trouble::LeasesForbidden).is_some() {
                return link.exchange(|| Err(refusal(403))).await?;
            }
            let apply = || {
                let state = &mut *link.world.state();
                let (result, event) = state.leases.apply(write, link.world.now().wall.as_second());
                event.into_iter().for_each(|it| state.lease_feed.push(it));
                result
            };
            link.exchange(apply).await
        }
        .boxed()
    }

    fn list(&self) -> BoxFuture<'static, Result<Snapshot, Error>> {
        let link = self.clone();
        async move { link.exchange(|| link.world.state().leases.snapshot()).await }.boxed()
    }

    fn watch(&self) -> BoxStream<'static, Watched> {
        let followed = self.follow(|state| &state.lease_feed, |state| state.leases.snapshot());
        let watched = followed.map(|followed| match followed {
            Followed::Listed(snapshot) => Watched::Event(WatchEvent::Reset(snapshot)),
            Followed::Event(event) => Watched::Event(event),
            Followed::Broken(error) => Watched::Failed(error),
        });
        watched.boxed()
    }
}
