//! One turn of work on one Application, under one Permit.
//!
//! A visit refreshes if that is due, then takes one step of a sync or deletion, and ends. Nothing
//! waits inside it: whatever has to wait says so in [`Next`] and gives up its worker.

mod events;
mod patch;
mod run;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tiphys_argocd::{Application, Condition};
use tiphys_client::{ObjectPath, Resource};
use tiphys_ownership::{ClusterPermit, NotOwner, Permit, READ_VALIDITY};
use tiphys_services::Freshness;

pub(crate) use self::events::{Events, Reason};
pub(crate) use self::patch::application_patch;
pub(crate) use self::run::run;
use crate::compare::{self, Comparison, Failure, Purpose, Request};
use crate::hub::{AppKey, StoredApp};
use crate::refresh::{self, Level};
use crate::world::{Listener, Scope};
use crate::{Context, operation};

/// How long an owner may be unable to check an Application before its status says so.
pub(crate) const BLIND_LIMIT: Duration = Duration::from_secs(60);

pub(crate) struct Visit<'a> {
    pub context: &'a Arc<Context>,
    pub memory: &'a mut Memory,
    permit: Permit,
    stored: Arc<StoredApp>,
    app: Application,
    is_malformed: bool,
    /// When the request was sent that last showed `app` to be current. The watch shows no such thing.
    confirmed_at: Option<Instant>,
    cluster_permit: Option<ClusterPermit>,
}

/// What the owner keeps between visits. All of it can be lost: the next owner starts without.
#[derive(Default)]
pub(crate) struct Memory {
    pub memo: compare::Memo,
    pub refresh: refresh::Memory,
    pub operation: operation::Memory,
    /// When the owner of the Application's previous destination can no longer be writing.
    alone_from: Option<Instant>,
    /// Visits in a row that ended in an error.
    failures: u32,
    failing_since: Option<Instant>,
}

/// When to come back. Changes to the Application or its objects bring a visit in any case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Next {
    pub again: Option<Duration>,
    /// A refresh to make first: after `again`, or without that at once.
    pub refresh: Option<Level>,
}

impl Next {
    /// The time until the next visit, if one is wanted.
    pub fn wait(self) -> Option<Duration> {
        self.again.or(self.refresh.map(|_| Duration::ZERO))
    }

    /// Both wishes: the sooner visit, and the deeper refresh.
    fn and(self, other: Self) -> Self {
        Self {
            again: [self.wait(), other.wait()].into_iter().flatten().min(),
            refresh: self.refresh.max(other.refresh),
        }
    }
}

/// Why a visit ended early. The Application is visited again if it is still this replica's.
#[derive(Debug, thiserror::Error)]
pub(crate) enum VisitError {
    #[error(transparent)]
    NotOwner(#[from] NotOwner),
    #[error("the Application changed while it was being worked on")]
    Conflict,
    /// Deleted, made anew, paused or sent to another destination.
    #[error("the Application is no longer the one that was being worked on")]
    Gone,
    #[error("the Application would exceed the API server's size limit")]
    TooLarge,
    #[error("nothing can be done for another {0:?}")]
    Wait(Duration),
    /// Worth trying again, with back-off.
    #[error(transparent)]
    Request(tiphys_client::Error),
}

impl From<tiphys_client::Error> for VisitError {
    fn from(error: tiphys_client::Error) -> Self {
        match error {
            tiphys_client::Error::NotOwner(cause) => Self::NotOwner(cause),
            error => Self::Request(error),
        }
    }
}

impl Visit<'_> {
    pub fn app(&self) -> &Application {
        &self.app
    }

    pub fn permit(&self) -> &Permit {
        &self.permit
    }

    pub fn instance(&self) -> String {
        self.app.instance_name(&self.context.world.config.namespace)
    }

    pub fn scope(&self) -> Result<Scope, Vec<Condition>> {
        self.context.world.scope(&self.app)
    }

    /// Compares, unless a handoff begins first. While the cluster has been out of sight for less
    /// than [`BLIND_LIMIT`] it ends the visit instead, so that a blip changes no status and fails no
    /// sync. A user's refresh waits only for a cluster's first list.
    pub async fn compare(
        &mut self,
        scope: &Scope,
        request: Request<'_>,
    ) -> Result<Comparison, VisitError> {
        let comparing = compare::compare(
            &self.context.world,
            scope,
            &self.app,
            request,
            &mut self.memory.memo,
        );
        let comparison = self
            .context
            .until_handoff(&self.permit, Box::pin(comparing))
            .await?;
        let is_connecting = matches!(comparison.failures[..], [Failure::Connecting { .. }]);
        let is_awaited =
            request.purpose != Purpose::Operation && request.freshness != Freshness::Cached;
        match comparison
            .blind_since()
            .and_then(|since| BLIND_LIMIT.checked_sub(since.elapsed()))
        {
            Some(left) if is_connecting || !is_awaited => Err(VisitError::Wait(left)),
            _ => Ok(comparison),
        }
    }

    /// A consistent read.
    pub async fn reread(&mut self) -> Result<(), VisitError> {
        let sent_at = Instant::now();
        let json = self
            .context
            .world
            .hub
            .get(&path_of(&self.stored.key))
            .await?;
        let fresh = read(&json.ok_or(VisitError::Gone)?)?;
        // The watch will take this version for an echo, so somebody else's change is passed on here.
        if let Some((old, new)) = self.context.world.applications.catch_up(fresh.clone()) {
            self.context
                .scheduler
                .application_changed(old.as_deref(), new.as_deref());
        }
        self.accept(fresh, sent_at)
    }

    /// Rereads, unless a read or write of this visit has just shown the Application to be current.
    pub async fn confirm(&mut self) -> Result<(), VisitError> {
        match self.confirmed_at {
            Some(at) if at.elapsed() < READ_VALIDITY / 4 => Ok(()),
            _ => self.reread().await,
        }
    }

    /// Writes the difference between [`Self::app`] and `new`, if the stored Application is still
    /// [`Self::app`]. After [`VisitError::Conflict`], reread and decide again.
    pub async fn store(&mut self, new: &Application) -> Result<(), VisitError> {
        let Some(patch) = application_patch(&self.app, new) else {
            return Ok(());
        };
        let sent_at = Instant::now();
        match self
            .context
            .writer
            .merge_patch(&self.permit, &path_of(&self.stored.key), &patch)
            .await
        {
            Ok(json) => {
                let fresh = read(&json)?;
                self.context.world.applications.catch_up(fresh.clone());
                self.accept(fresh, sent_at)
            }
            Err(error) if error.is_conflict() => Err(VisitError::Conflict),
            Err(error) if error.is_not_found() => Err(VisitError::Gone),
            Err(error) if is_too_large(&error) => Err(VisitError::TooLarge),
            Err(error) => Err(error.into()),
        }
    }

    /// Leave to change the cluster. Call it before each batch of writes, and every few seconds during
    /// one: it renews the Permits that it gave before. It may reread the Application.
    pub async fn cluster_permit(&mut self) -> Result<ClusterPermit, VisitError> {
        if let Some(left) = self
            .memory
            .alone_from
            .and_then(|at| at.checked_duration_since(Instant::now()))
        {
            return Err(VisitError::Wait(left));
        }
        self.confirm().await?;
        self.cluster_permit
            .clone()
            .ok_or(NotOwner::StaleRead.into())
    }

    /// Records a Kubernetes Event about the Application, in the background.
    pub fn event(&self, reason: Reason, message: String) {
        Events::record(self.context, &self.permit, &self.app, reason, message);
    }

    fn accept(&mut self, fresh: Arc<StoredApp>, sent_at: Instant) -> Result<(), VisitError> {
        if fresh.uid != self.stored.uid
            || fresh.destination != self.stored.destination
            || fresh.paused
        {
            return Err(VisitError::Gone);
        }
        let app = match fresh.parse() {
            Ok(app) => app,
            Err(malformed) if self.is_malformed => *malformed.readable,
            // A step must never go on with the blank spec that stands in for an unreadable one.
            Err(_) => return Err(VisitError::Gone),
        };
        self.app = app;
        self.stored = fresh;
        self.confirmed_at = Some(sent_at);
        self.cluster_permit
            .get_or_insert_with(|| self.permit.for_cluster(sent_at))
            .renew(sent_at);
        Ok(())
    }
}

pub(crate) fn path_of(key: &AppKey) -> ObjectPath {
    Resource::applications().object(&key.namespace, &key.name)
}

fn read(json: &[u8]) -> Result<Arc<StoredApp>, tiphys_client::Error> {
    Ok(Arc::new(StoredApp::read(json)?))
}

/// The API server refuses at 3 MiB. etcd does at 1.5 MiB, which comes back as an internal error.
fn is_too_large(error: &tiphys_client::Error) -> bool {
    let says = |words| {
        error
            .status()
            .is_some_and(|status| status.message.contains(words))
    };
    error.code() == Some(413) || says("request is too large") || says("larger than max")
}
