//! The schemas of custom kinds, each fetched when it is first needed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tiphys_client::{Connection, Error, Request, group_version_path};
use tiphys_diff::Schema;
use tiphys_object::Gvk;

/// In namespaced mode no event tells of a changed CRD.
const LIFE: Duration = Duration::from_secs(600);
/// Failures and misses are remembered this long. So is a schema fetched this soon after its CRD
/// changed, because the server publishes the new one a moment later.
const SHORT_LIFE: Duration = Duration::from_secs(2);

type Fetched = (Instant, Result<Option<Schema>, Error>);

#[derive(Default)]
pub(crate) struct SchemaCache {
    kinds: Mutex<HashMap<Gvk, Arc<tokio::sync::Mutex<Option<Fetched>>>>>,
    crd_changed_at: Mutex<Option<Instant>>,
}

impl SchemaCache {
    pub async fn get(&self, connection: &Connection, gvk: &Gvk) -> Result<Option<Schema>, Error> {
        let slot = self.kinds.lock().entry(gvk.clone()).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some((_, outcome)) = slot
            .as_ref()
            .filter(|(expires, _)| Instant::now() < *expires)
        {
            return outcome.clone();
        }
        let unsettled = self
            .crd_changed_at
            .lock()
            .is_some_and(|at| at.elapsed() < SHORT_LIFE);
        let outcome = fetch(connection, gvk).await;
        let life = if matches!(outcome, Ok(Some(_))) && !unsettled {
            LIFE
        } else {
            SHORT_LIFE
        };
        *slot = Some((Instant::now() + life, outcome.clone()));
        outcome
    }

    /// Of one group, or of all.
    pub fn forget(&self, group: Option<&str>) {
        *self.crd_changed_at.lock() = Some(Instant::now());
        self.kinds
            .lock()
            .retain(|gvk, _| group.is_some_and(|group| gvk.group != group));
    }
}

async fn fetch(connection: &Connection, gvk: &Gvk) -> Result<Option<Schema>, Error> {
    match connection
        .fetch(&Request::document(format!(
            "/openapi/v3{}",
            group_version_path(gvk)?
        )))
        .await
    {
        Ok(document) => Schema::from_openapi(&document, gvk)
            .map_err(|error| Error::Malformed(error.to_string())),
        Err(error) if error.is_not_found() => Ok(None),
        Err(error) => Err(error),
    }
}
