//! Picks the statuses that are green but no longer checked, for any replica to set to Unknown.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tiphys_argocd::Time;

use super::key::AppKey;
use super::stored::StoredApp;
use super::vouches::Vouches;
use crate::Now;
use crate::interruption::UNCHECKED_LIMIT;

/// After a restart or a hub outage every Application looks stale, and under a wrong clock any may.
/// So each must also go unchecked for a while on this replica's own clock.
pub struct StaleWatch {
    limit: Duration,
    /// Each with the last check that it was known to have had.
    watched_since: HashMap<AppKey, (Option<Time>, Instant)>,
}

impl StaleWatch {
    pub fn new(limit: Duration) -> Self {
        Self {
            limit,
            watched_since: HashMap::new(),
        }
    }

    /// How often to call [`Self::overdue`].
    pub fn period(&self) -> Duration {
        (self.limit / 6).min(Duration::from_secs(15))
    }

    /// Those of `apps` to set to Unknown. One that is left out is watched afresh when it returns.
    pub fn overdue(
        &mut self,
        apps: Vec<Arc<StoredApp>>,
        vouches: &Vouches,
        now: Now,
    ) -> Vec<Arc<StoredApp>> {
        let before = std::mem::take(&mut self.watched_since);
        // The watch begins this early, so that it has run its course at the limit.
        let watch_for = (self.limit / 3).max(self.limit.min(UNCHECKED_LIMIT));
        let mut overdue = Vec::new();
        for stored in apps {
            let app = vouches.apply(&stored);
            // A check that is dated in the future has no age but the time for which it is watched.
            let is_ahead = app.refusal.is_none() && app.reconciled_at > Some(now.time());
            // A time goes back when its vouch is forgotten. One that was ahead goes back by a new check.
            let watched = before.get(&app.key).copied().filter(|(at, _)| {
                *at == app.reconciled_at || *at > app.reconciled_at && *at <= Some(now.time())
            });
            let is_old = app.unchecked_for(now.time()) >= self.limit - watch_for;
            if app.is_unknown()
                || !(is_old || is_ahead || app.refusal.is_none() && watched.is_some())
            {
                continue;
            }
            let since = watched.map_or(now.instant, |(_, since)| since);
            (self.watched_since).insert(app.key.clone(), (app.reconciled_at, since));
            let is_stale = app.is_stale(Some(self.limit), now.time());
            if now.since(since) >= if is_stale { watch_for } else { self.limit } {
                overdue.push(stored.clone());
            }
        }
        overdue
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::Resync;
    use crate::fixtures::start;

    /// The first of the given seconds at which an Application last reconciled at 0 is marked.
    fn marked_at(edit: Value, seconds: impl IntoIterator<Item = u64>) -> Option<u64> {
        let start = start();
        let mut app = json!({"status": {"reconciledAt": start.time(), "sync": {"status": "Synced"}, "health": {"status": "Healthy"}}});
        json_patch::merge(&mut app, &edit);
        let app = Arc::new(StoredApp::read(app.to_string().as_bytes()).unwrap());
        let mut watch = StaleWatch::new(Resync::default().stale_after().unwrap());
        seconds.into_iter().find(|seconds| {
            let now = start + Duration::from_secs(*seconds);
            !watch
                .overdue(vec![app.clone()], &Vouches::default(), now)
                .is_empty()
        })
    }

    #[test]
    fn three_periods_without_a_check_end_the_green() {
        assert_eq!(marked_at(json!({}), 0..2_000), Some(541));
    }

    #[test]
    fn after_a_restart_owners_get_a_period_to_catch_up() {
        assert_eq!(marked_at(json!({}), 9_000..10_000), Some(9_180));
    }

    #[test]
    fn a_check_that_is_dated_in_the_future_is_green_no_longer_than_any_other() {
        for ahead in [100, 3_600] {
            let at = start().time() + Duration::from_secs(ahead);
            assert_eq!(
                marked_at(json!({"status": {"reconciledAt": at}}), 0..2_000),
                Some(540)
            );
        }
    }

    #[test]
    fn an_unknown_application_is_left_alone() {
        let unknown =
            json!({"status": {"sync": {"status": "Unknown"}, "health": {"status": "Unknown"}}});
        assert_eq!(marked_at(unknown, 0..2_000), None);
    }
}
