//! Tells people what the protocol has done: in the log, and as Kubernetes Events.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};
use tiphys_client::{Error, Resource, Unpermitted};
use tiphys_ownership::{Destination, LONGEST_TERM, MAX_NOTES, Move, Name, Notice, Slice};
use tokio::sync::{broadcast, mpsc};
use tracing::{debug, error, info, warn};

use crate::driver::instant_now;
use crate::leases::Leases;

/// Events waiting to be written. More are dropped: the log and the records have them too.
const EVENT_BACKLOG: usize = 256;
/// Failures that pass sooner than this are not worth a warning.
const FAILURE_PATIENCE: Duration = Duration::from_secs(5);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

pub(crate) struct Announcer {
    host: String,
    notices: broadcast::Sender<Notice>,
    events: mpsc::Sender<Value>,
    failing_since: Option<Instant>,
    warned_at: Option<Instant>,
}

impl Announcer {
    /// Also returns the Events to be written.
    pub fn new(host: &str, notices: broadcast::Sender<Notice>) -> (Self, mpsc::Receiver<Value>) {
        let (events, backlog) = mpsc::channel(EVENT_BACKLOG);
        let announcer = Self {
            host: host.to_owned(),
            notices,
            events,
            failing_since: None,
            warned_at: None,
        };
        (announcer, backlog)
    }

    pub fn announce(&self, notice: Notice) {
        match &notice {
            Notice::Joined(id) => info!(replica = %id, "Joined the fleet"),
            Notice::Lapsed => warn!(
                "This replica could not renew its Lease in time and writes nothing until it does: \
                 check its connection to the hub and its share of CPU"
            ),
            Notice::Stretched => info!(
                "The hub is slow to renew this replica's Lease, so it asks for a term of {} s",
                LONGEST_TERM / 1_000
            ),
            Notice::Resumed => info!("This replica renewed its Lease and is writing again"),
            Notice::Expelled => warn!(
                "This replica was evicted or its Lease was removed: it gives up its Applications \
                 and joins again"
            ),
            Notice::HubRewound => warn!(
                "The hub has gone back to an older revision, as after a restore: this replica \
                 gives up its Applications and joins again"
            ),
            Notice::Stalled => error!(
                "This replica's work has stopped completing, so its Applications go to any replica \
                 whose work has not: restart it if this repeats"
            ),
            Notice::Full => warn!(
                "This replica holds {MAX_NOTES} destinations and takes no more: add a replica"
            ),
            Notice::Evicted(peer) => {
                let message = format!(
                    "Evicted {}, which had stopped renewing its Lease",
                    peer.host
                );
                warn!(replica = %peer.id, "{message}");
                self.event(Name::Replica(peer.id), "Warning", "Evicted", message);
            }
            Notice::Took {
                destination,
                moved,
                quarantine,
            } => self.took(destination, moved, *quarantine),
            Notice::Revoked { destination, slice } => {
                warn!(%destination, %slice, "Work did not end in time for a handoff, and was cut off");
            }
            Notice::Overruled { destination, slice } => error!(
                %destination, %slice,
                "The record no longer names this replica, which has stopped writing: something \
                 other than Tiphys has changed its Leases"
            ),
            Notice::Unreadable { name, problem } => {
                error!("Lease {name} cannot be used, because {problem}")
            }
            Notice::Placement(warning) => warn!("{warning}"),
        }
        // Nobody need be listening.
        let _ = self.notices.send(notice);
    }

    fn took(&self, destination: &Destination, moved: &Move, quarantine: Option<u8>) {
        let what = match moved.slice {
            Slice::WHOLE => destination.to_string(),
            slice => format!("slice {slice} of {destination}"),
        };
        let record = Name::Record(destination.key());
        match &moved.from {
            None => info!("Took {what}: {}", moved.cause),
            Some(from) => {
                let message = format!(
                    "Moved {what} from {} to {}: {}",
                    from.host, moved.to.host, moved.cause
                );
                info!("{message}");
                self.event(record, "Normal", "Moved", message);
            }
        }
        if let Some(strikes) = quarantine {
            let message = format!(
                "Quarantined {what}, because {strikes} owners in a row died before they had \
                 reconciled it: it is retried with back-off; look in their logs for the cause"
            );
            warn!("{message}");
            self.event(record, "Warning", "Quarantined", message);
        }
    }

    fn event(&self, about: Name, kind: &str, reason: &str, message: String) {
        let now = Timestamp::now().strftime("%FT%TZ").to_string();
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": format!("{about}-")},
            "involvedObject": {
                "apiVersion": "coordination.k8s.io/v1",
                "kind": "Lease",
                "name": about.to_string(),
            },
            "type": kind,
            "reason": reason,
            "message": message,
            "source": {"component": "tiphys", "host": self.host},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        if self.events.try_send(event).is_err() {
            debug!("Dropped an Event, because too many are waiting");
        }
    }

    /// Warns of failures that are refusals or that last, and at most twice a minute.
    pub fn request_ended(&mut self, purpose: &str, error: Option<&Error>) {
        let Some(error) = error else {
            self.failing_since = None;
            return;
        };
        let now = instant_now();
        let is_refusal = error.is_denied() || error.is_invalid();
        let is_lasting = now >= *self.failing_since.get_or_insert(now) + FAILURE_PATIENCE;
        if (is_refusal || is_lasting)
            && self.warned_at.is_none_or(|at| now >= at + WARNING_INTERVAL)
        {
            self.warned_at = Some(now);
            warn!("Could not {purpose}, and will keep trying: {error}");
        } else {
            debug!("Could not {purpose}: {error}");
        }
    }
}

pub(crate) async fn write_events(hub: Leases, mut backlog: mpsc::Receiver<Value>) {
    let collection = Resource::events().within(&hub.namespace);
    let (namespace, hub) = (hub.namespace, Unpermitted::new(hub.connection));
    while let Some(mut event) = backlog.recv().await {
        event["involvedObject"]["namespace"] = namespace.as_str().into();
        if let Err(error) = hub.create(&collection, &event).await {
            debug!("Could not write an Event: {error}");
        }
    }
}
