//! Looks up on the server the objects that the cache wants checked.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use serde::Deserialize;
use tiphys_client::Error;
use tiphys_object::Str;
use tokio::sync::Notify;

use super::shared::Shared;
use crate::cache::{Cache, Sample, ServerList};

/// A gateway can send new requests to another cluster and leave the old watches open.
const VERIFY_PERIOD: Duration = Duration::from_secs(180);
/// Watches are cut together, so the others get this long to reconnect too.
const GATHERING: Duration = Duration::from_millis(500);
/// However many watches reconnect, the cluster is sampled at most this often.
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const MISMATCH_POLL: Duration = Duration::from_millis(250);
const CONCURRENT_LISTS: usize = 8;

/// Samples the cluster now and then, and when `asked`.
pub(super) async fn keep_verifying(shared: &Shared, asked: &Notify) {
    loop {
        let _ = tokio::time::timeout(VERIFY_PERIOD, asked.notified()).await;
        tokio::time::sleep(GATHERING).await;
        let (sampled_at, samples) = (Instant::now(), shared.read().sample_cluster());
        match shared.verify(samples).await {
            Ok(()) => shared.update_quietly(|cache, _| cache.handle_verified(sampled_at)),
            Err(error) => {
                tracing::debug!(%error, "Could not check the cache against the server");
                asked.notify_one();
            }
        }
        tokio::time::sleep(SHORTEST_PAUSE).await;
    }
}

/// Once `found`, waits for each mismatch to be explained or to expire.
pub(super) async fn follow_mismatches(shared: &Shared, found: &Notify) {
    loop {
        found.notified().await;
        while shared.read().has_mismatches() {
            shared.update(Cache::expire_mismatches);
            tokio::time::sleep(MISMATCH_POLL).await;
        }
    }
}

impl Shared {
    pub async fn verify(&self, samples: Vec<Sample>) -> Result<(), Error> {
        let checks = futures::stream::iter(samples).map(|sample| self.verify_one(sample));
        checks
            .buffer_unordered(CONCURRENT_LISTS)
            .try_collect()
            .await
    }

    async fn verify_one(&self, sample: Sample) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Listed {
            metadata: Metadata,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Metadata {
            name: Str,
            uid: Str,
            resource_version: Str,
        }
        let list = self.connection.list(&sample.collection).await?;
        let mut server = ServerList {
            resource_version: list.resource_version,
            ..ServerList::default()
        };
        for json in list.objects {
            let Listed { metadata } = serde_json::from_slice(&json)?;
            let version = (metadata.uid.as_str().into(), metadata.resource_version);
            server.by_name.insert(metadata.name, version);
        }
        self.update_quietly(|cache, now| cache.handle_sample(&sample, &server, now));
        Ok(())
    }
}
