//! Answers an Application from the cache, and from the server where the cache cannot.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use tiphys_client::Error;
use tiphys_object::{ObjectKey, Str};
use tiphys_tree::LiveObject;

use super::shared::Shared;
use crate::cache::{Cache, Depth, Fetch, LiveError, LiveObjects, Query, View};

/// A kind that a catalog this young does not have is taken not to exist.
const CATALOG_AGE: Duration = Duration::from_secs(2);
/// One Application's share of the cluster's reads.
const CONCURRENT_FETCHES: usize = 8;

impl Shared {
    pub async fn live_objects(
        &self,
        instance: &str,
        targets: &[(ObjectKey, Str)],
        last_seen: &[ObjectKey],
    ) -> Result<LiveObjects, LiveError> {
        let catalog = self.wait(Cache::ready).await?;
        if (targets.iter()).any(|(key, _)| catalog.is_namespaced(&key.group_kind()).is_none()) {
            let now = Instant::now();
            self.discover(now.checked_sub(CATALOG_AGE).unwrap_or(now))
                .await?;
        }
        let query = Query {
            instance,
            targets,
            last_seen,
            asked_at: Instant::now(),
        };
        let View {
            mut found,
            to_fetch,
        } = self.wait(|cache, now| cache.look(query, now)).await?;

        let fetched = futures::stream::iter(to_fetch).map(|fetch| self.fetch(instance, fetch));
        let fetched: Vec<_> = fetched
            .buffer_unordered(CONCURRENT_FETCHES)
            .try_collect()
            .await?;
        found.objects.extend(fetched.into_iter().flatten());
        Ok(found)
    }

    async fn fetch(
        &self,
        instance: &str,
        fetch: Fetch,
    ) -> Result<Option<(ObjectKey, LiveObject)>, Error> {
        let Some(resource) = self.read().locate(&fetch)? else {
            return Ok(None);
        };
        let Fetch { key, is_target, .. } = fetch;
        let path = resource.object(&key.namespace, &key.name);
        let Some(json) = self.connection.get(&path).await? else {
            return Ok(None);
        };
        let gvk = Arc::new(resource.gvk);
        let reading = self.read_object(&json, &gvk, Depth::Content).await?;
        let object = reading.entry.into_object(&json);
        self.update_quietly(|cache, _| cache.handle_fetched(&key, &object));
        Ok((is_target || object.node.instance() == Some(instance)).then_some((key, object)))
    }
}
