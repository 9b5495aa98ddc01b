//! The queue of Kubernetes Events about Applications. They must never hold up the work itself.

use futures::StreamExt;
use futures::stream::unfold;
use serde_json::Value;
use tiphys_ownership::Permit;
use tokio::sync::mpsc::{Receiver, Sender, channel};

/// So many may be on their way, and as many again waiting. Further ones are only logged.
const MOST_IN_FLIGHT: usize = 1_000;

pub(crate) struct Event {
    pub permit: Permit,
    pub namespace: String,
    pub body: Value,
}

pub(crate) struct Events(Sender<Box<Event>>);

pub(crate) struct Pending(Receiver<Box<Event>>);

impl Events {
    pub fn new() -> (Self, Pending) {
        let (sender, receiver) = channel(MOST_IN_FLIGHT);
        (Self(sender), Pending(receiver))
    }

    pub(super) fn push(&self, event: Event) {
        let _ = self.0.try_send(Box::new(event));
    }
}

impl Pending {
    pub(super) async fn send_each<F: Future<Output = ()>>(self, send: impl Fn(Event) -> F) {
        let events = unfold(self.0, |mut rest| async {
            Some((rest.recv().await?, rest))
        });
        events
            .for_each_concurrent(MOST_IN_FLIGHT, |event| send(*event))
            .await;
    }
}
