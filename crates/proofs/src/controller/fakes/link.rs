//! One replica's way to the hub.

use std::sync::Arc;
use std::time::Instant;

use futures::StreamExt;
use futures::stream::{BoxStream, unfold};
use tiphys_client::Error;

use crate::controller::feed::Feed;
use crate::controller::setup::Trouble;
use crate::controller::world::{State, World};

#[derive(Clone)]
pub struct Link {
    pub world: Arc<World>,
    pub replica: usize,
}

/// What a watch of the hub gives.
pub(super) enum Followed<L, E> {
    Listed(L),
    Event(E),
    Broken(Error),
}

#[derive(Clone, Copy)]
enum Cursor {
    Unlisted,
    Broken,
    At(usize),
}

pub(super) fn unreachable() -> Error {
    Error::Unreachable {
        request: "the request".into(),
        cause: "no answer".into(),
    }
}

impl Link {
    /// The way there, `effect`, and the way back. Dropping it half-way leaves the effect in place.
    pub(super) async fn exchange<T>(&self, effect: impl FnOnce() -> T) -> Result<T, Error> {
        self.travel().await?;
        let answer = effect();
        self.travel().await?;
        Ok(answer)
    }

    /// What a write waits for before its [`Self::exchange`].
    pub(super) async fn queue_write(&self) {
        if self.world.suffers(Trouble::SlowWrites).is_some() {
            self.world.delay(4_500..=4_500).await;
        }
    }

    /// Lists and then follows, and lists again after each cut.
    pub(super) fn follow<L: Send + 'static, E: Clone + Send + 'static>(
        &self,
        feed: impl Fn(&State) -> &Feed<E> + Send + Sync + 'static,
        list: impl Fn(&State) -> L + Send + Sync + 'static,
    ) -> BoxStream<'static, Followed<L, E>> {
        let start = (self.clone(), feed, list, Cursor::Unlisted);
        let next = unfold(start, |(link, feed, list, mut cursor)| async move {
            let followed = loop {
                let bell = feed(&link.world.state()).bell.clone();
                let rung = bell.notified();
                match (link.cut_until(), cursor) {
                    (Some(until), Cursor::Broken) => tokio::time::sleep_until(until.into()).await,
                    (Some(_), _) => {
                        cursor = Cursor::Broken;
                        break Followed::Broken(unreachable());
                    }
                    (None, Cursor::At(at)) => {
                        let event = feed(&link.world.state()).events.get(at).cloned();
                        if let Some(event) = event {
                            cursor = Cursor::At(at + 1);
                            break Followed::Event(event);
                        }
                        rung.await;
                        link.world.delay(0..=20).await;
                    }
                    (None, Cursor::Unlisted | Cursor::Broken) => {
                        let listed = link.exchange(|| {
                            let state = link.world.state();
                            (list(&state), feed(&state).events.len())
                        });
                        if let Ok((listed, at)) = listed.await {
                            cursor = Cursor::At(at);
                            break Followed::Listed(listed);
                        }
                    }
                }
            };
            Some((followed, (link, feed, list, cursor)))
        });
        next.boxed()
    }

    fn cut_until(&self) -> Option<Instant> {
        let world = &self.world;
        world
            .suffers(Trouble::HubDown)
            .max(world.suffers(Trouble::CutOff(self.replica)))
    }

    async fn travel(&self) -> Result<(), Error> {
        let longest = self.world.suffers(Trouble::HubSlow).map_or(10, |_| 1_500);
        self.world.delay(1..=longest).await;
        if self.cut_until().is_some() {
            self.world.delay(0..=5_000).await;
            return Err(unreachable());
        }
        Ok(())
    }
}
