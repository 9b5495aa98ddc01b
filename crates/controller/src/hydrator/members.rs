//! Reads and writes a branch's members, of which its owner is a second writer.
//!
//! Its writes reach the shared store only through the watch. That is how each member's own owner
//! hears of them, even if it is this replica.

use std::sync::Arc;
use std::time::Duration;

use tiphys_argocd::{Application, NotUnderstood};
use tiphys_client::{Error, HubWriter};
use tiphys_hydrator::{Group, Member};
use tiphys_reconcile::app::{AppKey, StoredApp, application_patch};
use tokio::time::Instant;

use super::turn::Turn;
use crate::reconcile::path_of;

/// Attempts to store one edit on an Application that others keep touching.
const STORE_ATTEMPTS: usize = 8;
/// How long a write is believed over the watch, whose versions go down if etcd is restored.
const OWN_WRITE_LIFE: Duration = Duration::from_secs(60);

impl Turn<'_> {
    /// An Application that is not understood is left out, so that it stops only itself.
    pub fn groups(&mut self) -> Vec<Group> {
        self.memory
            .written
            .retain(|_, (at, _)| at.elapsed() < OWN_WRITE_LIFE);
        let assignments = self.hydrator.snapshot.load().assignments.clone();
        let member = |key: &AppKey| {
            let stored = self.latest(key)?;
            stored
                .hydration
                .as_ref()
                .filter(|it| it.branch == *self.branch)?;
            let app = stored.parse().ok()?;
            match assignments
                .definitions
                .projects
                .of(&app, &self.hydrator.config.namespace)
            {
                Err(condition) if NotUnderstood::is_told_by(&condition.message) => None,
                _ => Member::of(app, !assignments.covers(&stored)),
            }
        };
        let members = assignments.branches.get(self.branch).into_iter().flatten();
        Group::all(members.filter_map(|(key, _)| member(key)))
    }

    /// Makes `edit` on each member that is not paused. One that cannot be written holds up no other.
    pub async fn edit_all<'m>(
        &mut self,
        members: impl Iterator<Item = &'m Member>,
        edit: impl Fn(&Member, &mut Application),
    ) -> Result<(), Error> {
        let mut outcome = Ok(());
        for member in members {
            outcome = outcome.and(self.edit(member, &edit).await);
        }
        outcome
    }

    async fn edit(
        &mut self,
        member: &Member,
        edit: &impl Fn(&Member, &mut Application),
    ) -> Result<(), Error> {
        let (key, hub) = (AppKey::of(&member.app.metadata), &self.hydrator.hub);
        let (path, writer) = (path_of(&key), HubWriter::new(hub.clone()));
        let (mut stored, mut attempts) = (self.latest(&key), 0);
        while let Some(old) = stored
            .filter(|it| !it.is_paused)
            .and_then(|it| it.parse().ok())
        {
            let mut new = old.clone();
            edit(member, &mut new);
            let Some(patch) = application_patch(&old, &new) else {
                break;
            };
            attempts += 1;
            stored = match writer.merge_patch(&self.permit, &path, &patch).await {
                Ok(json) => return self.remember(&json).map(drop),
                Err(error) if error.is_conflict() && attempts < STORE_ATTEMPTS => hub
                    .get(&path)
                    .await?
                    .map(|json| self.remember(&json))
                    .transpose()?,
                Err(error) if error.is_not_found() => None,
                Err(error) => return Err(error),
            };
        }
        Ok(())
    }

    fn latest(&self, key: &AppKey) -> Option<Arc<StoredApp>> {
        let watched = self.hydrator.snapshot.load().applications.get(key)?;
        let written = self.memory.written.get(key).map(|(_, written)| written);
        Some(
            written
                .filter(|it| watched.is_older_than(it))
                .cloned()
                .unwrap_or(watched),
        )
    }

    fn remember(&mut self, json: &[u8]) -> Result<Arc<StoredApp>, Error> {
        let stored = Arc::new(StoredApp::read(json)?);
        (self.memory.written).insert(stored.key.clone(), (Instant::now(), stored.clone()));
        Ok(stored)
    }
}
