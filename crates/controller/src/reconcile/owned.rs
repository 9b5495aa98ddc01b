//! An Application as its owner reads and writes it on the hub.

use std::sync::Arc;
use std::time::Instant;

use tiphys_argocd::{Application, Condition, ConditionType, Time};
use tiphys_client::{Error, ObjectPath, Resource};
use tiphys_object::Manifest;
use tiphys_ownership::{ClusterPermit, NotOwner, Permit, READ_VALIDITY};
use tiphys_reconcile::app::{AppKey, Checks, StoredApp, Storing, Transition, application_patch};
use tiphys_reconcile::events::{Reason, event};
use tiphys_reconcile::interruption::Interruption;

use super::env::{Env, Read};
use super::events::Event;
use crate::outside::Outside;

pub(super) struct OwnedApp<'a, O: Outside> {
    env: &'a Env<O>,
    permit: Permit,
    stored: Arc<StoredApp>,
    app: Application,
    /// Why it cannot be parsed. `app` then has a blank spec.
    malformed: Option<String>,
    /// When the request was sent that last showed `app` to be current.
    confirmed: Option<(Instant, ClusterPermit)>,
    edited_by_others: Option<Transition>,
    checks: Checks,
}

impl<'a, O: Outside> OwnedApp<'a, O> {
    pub fn new(
        env: &'a Env<O>,
        permit: Permit,
        stored: Arc<StoredApp>,
        last: Option<Read>,
        checks: Checks,
    ) -> Self {
        env.note_activity();
        let (app, malformed) = match stored.parse() {
            Ok(app) => (app, None),
            Err(malformed) => (*malformed.readable, Some(malformed.message)),
        };
        let last = last.filter(|read| read.version == stored.resource_version);
        Self {
            confirmed: last.map(|read| (read.sent_at, permit.for_cluster(read.sent_at))),
            env,
            permit,
            stored,
            app,
            malformed,
            edited_by_others: None,
            checks,
        }
    }

    pub fn app(&self) -> &Application {
        &self.app
    }

    pub fn summary(&self) -> &tiphys_reconcile::app::Summary {
        self.stored.summary()
    }

    pub fn permit(&self) -> &Permit {
        &self.permit
    }

    pub fn checks(&self) -> Checks {
        self.checks
    }

    /// Notes a comparison with the target revisions, which may have gone unstored.
    pub fn handle_checked(&mut self, at: Time) {
        if self.checks.storing == Storing::VouchedFor {
            self.checks.last = Some(at);
        }
    }

    pub fn malformed(&self) -> Option<Condition> {
        let message = self.malformed.as_ref()?;
        Some(Condition::new(ConditionType::InvalidSpecError, message))
    }

    /// A consistent read.
    pub async fn reread(&mut self) -> Result<(), Interruption> {
        let sent_at = self.env.now().instant;
        let json = self.env.outside().get(&path_of(&self.stored.key)).await;
        let fresh = read(&json.map_err(interruption)?.ok_or(Interruption::Gone)?)?;
        if let Some(replaced) = self.env.services.applications.catch_up(fresh.clone()) {
            let (_, latest) = self.edited_by_others.get_or_insert((Some(replaced), None));
            *latest = Some(fresh.clone());
        }
        self.accept(fresh, sent_at)
    }

    /// Rereads, unless a read or a write has just shown the Application to be current.
    pub async fn confirm(&mut self) -> Result<(), Interruption> {
        match &self.confirmed {
            Some((at, _)) if self.env.now().since(*at) < READ_VALIDITY / 4 => Ok(()),
            _ => self.reread().await,
        }
    }

    /// Writes the difference between [`Self::app`] and `new`, if the stored Application is still
    /// [`Self::app`]. After [`Interruption::Conflict`], reread and decide again.
    pub async fn store(&mut self, new: &Application) -> Result<(), Interruption> {
        let Some(mut patch) = application_patch(&self.app, new) else {
            return Ok(());
        };
        // It costs nothing here, and nobody vouches for an Application that turns Unknown.
        if new.status.reconciled_at.is_some() && self.checks.last > new.status.reconciled_at {
            let at = serde_json::json!(self.checks.last);
            patch.set_at(&["status", "reconciledAt"], at);
        }
        let (path, sent_at) = (path_of(&self.stored.key), self.env.now().instant);
        let fresh = match self.env.outside().patch(&self.permit, &path, &patch).await {
            Ok(json) => read(&json)?,
            Err(error) if error.is_conflict() => return Err(Interruption::Conflict),
            Err(error) if error.is_not_found() => return Err(Interruption::Gone),
            Err(error) if is_too_large(&error) => return Err(Interruption::TooLarge),
            Err(error) => return Err(interruption(error)),
        };
        self.env.services.applications.catch_up(fresh.clone());
        self.accept(fresh, sent_at)
    }

    /// Leave to change the cluster. Call it before each batch of writes, and every few seconds during
    /// one: it renews the Permits that it gave before. It may reread the Application.
    pub async fn cluster_permit(&mut self) -> Result<ClusterPermit, Interruption> {
        self.confirm().await?;
        let (_, permit) = self.confirmed.as_ref().ok_or(NotOwner::StaleRead)?;
        Ok(permit.clone())
    }

    /// Logs the message, and records it as a Kubernetes Event in the background.
    pub fn event(&self, reason: Reason, message: &str) {
        tracing::info!(reason = reason.as_str(), "{message}");
        if self.env.config().events.admits(reason.as_str()) {
            self.env.services.events.push(Event {
                permit: self.permit.clone(),
                namespace: self.app.metadata.namespace.clone(),
                body: event(
                    &self.app,
                    &self.env.definitions,
                    reason,
                    message,
                    self.env.now(),
                ),
            });
        }
    }

    /// Lets go of the Permit. Returns the last read, and any edit by others that a read found first.
    pub fn finish(self) -> (Option<Read>, Option<Transition>) {
        let version = self.stored.resource_version.clone();
        let read = self.confirmed.map(|(sent_at, _)| Read { version, sent_at });
        (read, self.edited_by_others)
    }

    fn accept(&mut self, fresh: Arc<StoredApp>, sent_at: Instant) -> Result<(), Interruption> {
        self.env.note_activity();
        let is_the_same =
            (&fresh.uid, &fresh.destination) == (&self.stored.uid, &self.stored.destination);
        let app = match fresh.parse() {
            Ok(app) => Some(app),
            // A step must never go on with the blank spec that stands in for an unreadable one.
            Err(malformed) => self.malformed.is_some().then_some(*malformed.readable),
        };
        let Some(app) = app.filter(|_| is_the_same && !fresh.is_paused) else {
            self.confirmed = None;
            return Err(Interruption::Gone);
        };
        (self.app, self.stored) = (app, fresh);
        let permit =
            (self.confirmed.take()).map_or_else(|| self.permit.for_cluster(sent_at), |(_, it)| it);
        permit.renew(sent_at);
        self.confirmed = Some((sent_at, permit));
        Ok(())
    }
}

pub(crate) fn path_of(key: &AppKey) -> ObjectPath {
    Resource::applications().object(&key.namespace, &key.name)
}

/// What a failed request to the hub means for a reconciliation.
pub(super) fn interruption(error: Error) -> Interruption {
    match error {
        Error::NotOwner(cause) => cause.into(),
        error => Interruption::Hub(error.into()),
    }
}

fn read(json: &[u8]) -> Result<Arc<StoredApp>, Interruption> {
    (StoredApp::read(json).map(Arc::new)).map_err(|error| interruption(error.into()))
}

/// The API server refuses at 3 MiB. etcd does at 1.5 MiB, which comes back as an internal error.
fn is_too_large(error: &Error) -> bool {
    let says = |words| error.status().is_some_and(|it| it.message.contains(words));
    error.code() == Some(413) || says("request is too large") || says("larger than max")
}
