//! Puts a manifest in the place of a live object, by an update or by deleting and creating.

use serde_json::Value;
use tiphys_argocd::Time;
use tiphys_client::{Error, Propagation, Request, redact};
use tiphys_diff::FIELD_MANAGER;
use tiphys_diff::apply::object_to_create;
use tiphys_object::Manifest;

use super::apply::{Applied, ApplyError, CONFLICT_RETRIES, Task};
use super::{ClusterWriter, Replacing, preconditions};

/// Tells the witness of a deletion and of its outcome, which is unknown if this is dropped.
struct Report<'a>(Option<(&'a ClusterWriter, &'a Value)>);

impl<'a> Report<'a> {
    fn open(writer: &'a ClusterWriter, live: &'a Value) -> Self {
        writer.tell(live, Replacing::Deleting);
        Self(Some((writer, live)))
    }

    fn close(mut self, outcome: &Result<(), Error>) {
        let failure = outcome.as_ref().err().map(Replacing::Failed);
        self.tell(failure.unwrap_or(Replacing::Deleted));
    }

    fn tell(&mut self, outcome: Replacing<'_>) {
        if let Some((writer, live)) = self.0.take() {
            writer.tell(live, outcome);
        }
    }
}

impl Drop for Report<'_> {
    fn drop(&mut self) {
        self.tell(Replacing::CutShort);
    }
}

impl Task<'_> {
    pub(super) async fn replace(&self) -> Result<Applied, ApplyError> {
        let live = if self.path.name.is_empty() {
            None
        } else {
            self.live().await?
        };
        let Some(mut live) = live else {
            return Ok(self.outcome("created", self.write(self.post(&self.target, "")).await?));
        };
        if self.may_recreate() && !self.options.dry_run {
            self.delete(live, &self.target).await?;
            let mut applied =
                self.outcome("replaced", self.write(self.post(&self.target, "")).await?);
            let place = match self.path.collection.namespace.as_str() {
                "" => String::new(),
                namespace => format!(" from {namespace} namespace"),
            };
            applied.message = format!(
                "{} {:?} deleted{place}\n{}",
                self.kind(),
                self.path.name,
                applied.message
            );
            return Ok(applied);
        }

        let mut conflicts = 0;
        let stored = loop {
            let mut replacement = self.target.clone();
            if replacement.resource_version().is_empty() || self.holds_others() {
                replacement.set_at(
                    &["metadata", "resourceVersion"],
                    live.resource_version().into(),
                );
            }
            match self.write(Request::update(&self.path, &replacement)).await {
                Err(error) if error.is_conflict() && conflicts < CONFLICT_RETRIES => {
                    live = self.live().await?.ok_or(error)?
                }
                outcome => break outcome,
            }
            conflicts += 1;
        };
        if self.holds_others() {
            return Ok(Applied {
                message: format!("{}/{} updated", self.target.kind(), self.path.name),
                object: stored?,
            });
        }
        Ok(self.outcome(
            "replaced",
            stored.map_err(ApplyError::during(self.when("replacing")))?,
        ))
    }

    pub(super) async fn recreate_or_restore(&self) -> Result<Value, ApplyError> {
        let (original, replacement) = (self.live().await?, object_to_create(self.target.clone()));
        if let Some(original) = &original {
            self.delete(original.clone(), &replacement).await?;
        }
        let create = async |object: &Value| {
            let request = self.post(object, FIELD_MANAGER)?;
            self.writer.send(self.permit, request).await
        };
        let created = create(&replacement).await;
        let (Err(refusal @ Error::Api(_)), Some(original)) = (&created, original) else {
            return Ok(created?);
        };
        Ok(match create(&original).await {
            Err(error @ Error::Api(_)) => Err(Error::Invalid(format!(
                "an error occurred force-replacing the existing object with the newly provided one:\n\n{}.\n\n\
                 Additionally, an error occurred attempting to restore the original object:\n\n{}",
                redact(refusal.clone(), &self.target),
                redact(error, &original)
            ))),
            restored => restored.and(created),
        }?)
    }

    /// Deletes this very object to make room for `replacement`. `Ok` means that it has gone.
    pub(super) async fn delete(
        &self,
        mut live: Value,
        replacement: &Value,
    ) -> Result<(), ApplyError> {
        check_not_terminating(&live)?;
        // What outlives this call cannot be restored, so the server judges its replacement first.
        if !live.list_at(&["metadata", "finalizers"]).is_empty() || live.is_kind("", "Pod") {
            let trial = self.post(replacement, FIELD_MANAGER)?.dry_run();
            let refusal = self.writer.exchange(self.permit, &trial).await.err();
            if let Some(refusal) = refusal.filter(|it| !is_due_to_the_old_object(it)) {
                return Err(refusal.into());
            }
        }
        let uid = live.uid().to_owned();
        for _ in 0..=CONFLICT_RETRIES {
            let only_if = preconditions(&live);
            let report = Report::open(self.writer, &live);
            let removal = (self.writer)
                .remove(self.permit, &self.path, &only_if, Propagation::Background)
                .await;
            report.close(&removal);
            // A successor may be a long time coming, and has no original to put back.
            self.writer.connection.stay_in_queue();
            if let Err(error) = removal
                && !(error.is_conflict() || error.is_not_found())
            {
                return Err(error.into());
            }
            match self.live().await?.filter(|next| next.uid() == uid) {
                None => return Ok(()),
                Some(next) => live = next,
            }
            check_not_terminating(&live)?;
        }
        let message = "the object was changed by someone else each time it was to be deleted";
        Err(Error::Invalid(message.into()).into())
    }

    /// Deleting one of these would delete everything in it or of it.
    fn holds_others(&self) -> bool {
        self.target.key().is_crd() || self.target.is_kind("", "Namespace")
    }

    pub(super) fn may_recreate(&self) -> bool {
        self.options.force && !self.holds_others()
    }
}

pub(super) fn check_not_terminating(live: &Value) -> Result<(), ApplyError> {
    let since = Time::parse(live.str_at(&["metadata", "deletionTimestamp"]));
    since.map_or(Ok(()), |since| Err(ApplyError::StillTerminating { since }))
}

/// Whether a trial create failed only because the old object holds the name, a port or the quota.
fn is_due_to_the_old_object(refusal: &Error) -> bool {
    let text = refusal.to_string();
    refusal.is_already_exists()
        || ["already allocated", "exceeded quota"]
            .iter()
            .any(|it| text.contains(it))
}
