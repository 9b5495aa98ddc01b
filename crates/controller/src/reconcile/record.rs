//! Logs each deletion before its request and after its reply, and collects them for an Event.

use std::sync::Arc;

use parking_lot::Mutex;
use tiphys_cluster::{Replacing, Witness};
use tiphys_object::{Manifest, ObjectKey};
use tiphys_reconcile::record::Origin;
use tiphys_sync::{Cause, Reply, Request, Verb};

const CUT_SHORT: &str = "the request was cut short, and may have arrived";

pub(super) struct Record {
    origin: Origin,
    deleted: Mutex<Vec<(Cause, ObjectKey)>>,
}

/// A request that is under way. If it is dropped, the log says that the outcome is unknown.
pub(super) struct Entry<'a>(Option<(&'a Record, &'a Request)>);

impl Entry<'_> {
    pub fn close(mut self, reply: &Reply) {
        if let Some((record, request)) = self.0.take() {
            record.after(request, Some(reply));
        }
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        if let Some((record, request)) = self.0 {
            record.after(request, None);
        }
    }
}

impl Record {
    pub fn new(origin: Origin) -> Arc<Self> {
        let deleted = Mutex::default();
        Arc::new(Self { origin, deleted })
    }

    /// Call it just before the request leaves.
    pub fn open<'a>(&'a self, request: &'a Request) -> Entry<'a> {
        if let Verb::Delete { uid, cause, .. } = &request.verb {
            self.log("Deleting", &request.key, uid, *cause, None);
        }
        Entry(Some((self, request)))
    }

    fn after(&self, request: &Request, reply: Option<&Reply>) {
        match (&request.verb, reply) {
            (Verb::Delete { uid, cause, .. }, _) => {
                let outcome = match reply {
                    Some(Reply::Deleted) => Ok(()),
                    Some(Reply::Conflict) => Err("it has changed since it was read"),
                    Some(Reply::Failed(failure)) => Err(failure.message.as_str()),
                    Some(_) => Err("it was gone already"),
                    None => Err(CUT_SHORT),
                };
                self.conclude(&request.key, uid, *cause, outcome);
            }
            (Verb::HandOver { heir, .. }, Some(Reply::Object(Some(live)))) => {
                let (object, uid) = (&request.key, live.uid());
                tracing::info!(%object, uid, heir, "Handed over instead of deleting");
            }
            _ => {}
        }
    }

    /// For the deletions that an apply makes by itself.
    pub fn witness(self: &Arc<Self>) -> Witness {
        let (this, cause) = (self.clone(), Cause::Replace);
        Arc::new(move |live, progress| match progress {
            Replacing::Deleting => this.log("Deleting", &live.key(), live.uid(), cause, None),
            Replacing::Deleted => this.conclude(&live.key(), live.uid(), cause, Ok(())),
            Replacing::CutShort => this.conclude(&live.key(), live.uid(), cause, Err(CUT_SHORT)),
            Replacing::Failed(error) => {
                this.conclude(&live.key(), live.uid(), cause, Err(&error.to_string()));
            }
        })
    }

    /// The message of an Event about what has been deleted since the last call.
    pub fn take_event(&self) -> Option<String> {
        self.origin.event(std::mem::take(&mut self.deleted.lock()))
    }

    fn conclude(&self, key: &ObjectKey, uid: &str, cause: Cause, outcome: Result<(), &str>) {
        let Err(error) = outcome else {
            self.deleted.lock().push((cause, key.clone()));
            return self.log("Deleted", key, uid, cause, None);
        };
        // An admission webhook may quote the object that it protects.
        let is_secret = key.is_kind("", "Secret");
        let error = if is_secret {
            "not shown for a Secret"
        } else {
            error
        };
        self.log("Deletion not confirmed", key, uid, cause, Some(error));
    }

    fn log(&self, what: &str, object: &ObjectKey, uid: &str, cause: Cause, error: Option<&str>) {
        let Origin {
            cluster,
            revision,
            initiator,
        } = &self.origin;
        let cause = cause.as_str();
        tracing::info!(%object, uid, cluster, revision, initiator, cause, error, "{what}");
    }
}
