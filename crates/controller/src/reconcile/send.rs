//! Sends the requests of a sync or a deletion, a few seconds' worth at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::StreamExt;
use tiphys_argocd::Application;
use tiphys_client::Observer;
use tiphys_ownership::NotOwner;
use tiphys_reconcile::events::Reason;
use tiphys_reconcile::interruption::Interruption;
use tiphys_reconcile::operation::makes_way_for_refresh;
use tiphys_reconcile::record::Origin;
use tiphys_sync::{Reply, Request};

use super::env::Env;
use super::owned::OwnedApp;
use super::record::Record;
use crate::outside::{Cluster, Outside};

/// Requests of one Application under way at once. The cluster's own limits apply on top.
const CONCURRENT_REQUESTS: usize = 16;

/// A batch starts no request after this long, so that its results are stored well within the time
/// that a handoff waits.
const BATCH: Duration = Duration::from_secs(3);

const RENEWAL_PERIOD: Duration = Duration::from_secs(1);

/// Serves one step of a sync, or one stage of a deletion.
pub(super) struct Sender<'a, O: Outside> {
    env: &'a Env<O>,
    cluster: &'a O::Cluster,
    /// Whom to impersonate.
    user: Option<String>,
    observer: Observer,
    record: Arc<Record>,
    began: Instant,
    checkpoint_at: Instant,
    has_written: bool,
}

/// The replies count even if the batch was cut short, since those requests were carried out.
#[derive(Default)]
pub(super) struct Sent {
    pub replies: Vec<(Request, Reply)>,
    pub interruption: Option<Interruption>,
}

impl<'a, O: Outside> Sender<'a, O> {
    pub fn new(
        env: &'a Env<O>,
        app: &Application,
        user: Option<String>,
        origin: Origin,
    ) -> Result<Self, Interruption> {
        let began = env.now().instant;
        Ok(Self {
            env,
            cluster: &env.cache()?.cluster,
            user,
            observer: env.services.metrics.request_observer(app),
            record: Record::new(origin),
            began,
            checkpoint_at: began + BATCH,
            has_written: false,
        })
    }

    /// Sends some or all of `requests`, for as long as the Application, which is read again every few
    /// seconds, `is_unchanged`.
    pub async fn send(
        &mut self,
        owned: &mut OwnedApp<'_, O>,
        requests: Vec<Request>,
        is_unchanged: impl Fn(&Application) -> bool,
    ) -> Sent {
        let mut sent = Sent::default();
        if owned.permit().is_draining() && self.env.now().since(self.began) >= BATCH {
            sent.interruption = Some(NotOwner::HandingOff.into());
            return sent;
        }
        let permit = match owned.cluster_permit().await {
            Ok(permit) if is_unchanged(owned.app()) => permit,
            refused => {
                sent.interruption = Some(refused.err().unwrap_or(Interruption::Conflict));
                return sent;
            }
        };
        let (ends_at, is_stopped) = (self.env.now().instant + BATCH, AtomicBool::new(false));
        let may_start = || !is_stopped.load(Relaxed) && self.env.now().instant < ends_at;
        let (this, permit, witness) = (&*self, &permit, &self.record.witness());
        let mut replies = futures::stream::iter(requests.into_iter().take_while(|_| may_start()))
            .map(|request| async move {
                let user = this.user.as_deref();
                let entry = this.record.open(&request);
                let reply = this
                    .cluster
                    .send(permit, user, &this.observer, witness, &request)
                    .await?;
                entry.close(&reply);
                Ok::<_, NotOwner>((request, reply))
            })
            .buffer_unordered(CONCURRENT_REQUESTS);
        let mut renewals = Box::pin(keep_renewing(owned, is_unchanged));
        loop {
            tokio::select! {
                biased;
                // Requests that are still waiting for their turn must not leave after this.
                cause = &mut renewals => {
                    sent.interruption = Some(cause);
                    break;
                }
                reply = replies.next() => match reply {
                    Some(Ok(reply)) => sent.replies.push(reply),
                    Some(Err(cause)) => {
                        is_stopped.store(true, Relaxed);
                        sent.interruption = Some(cause.into());
                    }
                    None => break,
                },
            }
            self.env.note_activity();
        }
        drop((replies, renewals));
        if let Some(message) = self.record.take_event() {
            owned.event(Reason::ResourcesDeleted, &message);
        }
        self.has_written |= sent
            .replies
            .iter()
            .any(|(request, _)| request.verb.is_write());
        sent
    }

    /// Whether enough has been done since the last checkpoint to make another.
    pub fn take_checkpoint(&mut self) -> bool {
        let now = self.env.now().instant;
        let is_due = self.has_written && now >= self.checkpoint_at;
        if is_due {
            (self.has_written, self.checkpoint_at) = (false, now + BATCH);
        }
        is_due
    }

    /// Whether to stop at this checkpoint, for a handoff or a refresh, and go on later.
    pub fn should_make_way(&self, owned: &OwnedApp<'_, O>) -> bool {
        owned.permit().is_draining()
            || makes_way_for_refresh(
                owned.app(),
                owned.checks(),
                self.began,
                self.env.config(),
                self.env.now(),
            )
    }
}

/// Returns only when no more may be sent.
async fn keep_renewing<O: Outside>(
    owned: &mut OwnedApp<'_, O>,
    is_unchanged: impl Fn(&Application) -> bool,
) -> Interruption {
    loop {
        tokio::time::sleep(RENEWAL_PERIOD).await;
        match owned.cluster_permit().await {
            // Should the hub stay away, the Permit runs out by itself.
            Err(Interruption::Hub(_)) => {}
            Err(cause) => return cause,
            Ok(_) if is_unchanged(owned.app()) => {}
            Ok(_) => return Interruption::Conflict,
        }
    }
}
