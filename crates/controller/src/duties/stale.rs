//! The last line against a status that is green but no longer checked.
//!
//! Any replica may set such an Application to Unknown. This is the one write to an Application that
//! takes no Permit: it is conditional on the version that was found stale, and claims nothing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tiphys_argocd::{ConditionType, Time};
use tiphys_client::Unpermitted;

use crate::demand::resolve;
use crate::hub::{AppKey, StoredApp};
use crate::visit::{BLIND_LIMIT, application_patch, path_of};
use crate::{Context, Resync, refresh};

/// The age at which a status is stale: three periods. `None` if resyncs are off.
pub fn stale_after(resync: Resync) -> Option<Duration> {
    Some(
        resync
            .period?
            .saturating_add(resync.jitter)
            .saturating_mul(3),
    )
}

pub(crate) async fn run(context: Arc<Context>) {
    let Some(limit) = stale_after(context.world.config.resync) else {
        return;
    };
    let mut watch = Suspects::new(limit);
    let mut ticks = super::every((limit / 6).min(Duration::from_secs(15)));
    let writer = Unpermitted::new(context.world.hub.clone());
    loop {
        ticks.tick().await;
        let is_in_touch = context.fleet.holdings().borrow().lease_valid
            && context.world.watch_health.worst().is_none();
        let (definitions, remit) = (context.world.definitions(), context.remit());
        let mut apps = context.world.applications.all();
        apps.retain(|app| {
            is_in_touch
                && remit.covers(resolve(&definitions.clusters, &app.destination).map(Arc::as_ref))
        });
        for app in watch.overdue(apps, Time::now(), Instant::now()) {
            // Another replica may have marked it while this one was marking others.
            if context
                .world
                .applications
                .get(&app.key)
                .is_some_and(|latest| Arc::ptr_eq(&latest, &app))
            {
                mark(&writer, &app).await;
            }
        }
    }
}

async fn mark(writer: &Unpermitted, stored: &StoredApp) {
    let old = stored
        .parse()
        .unwrap_or_else(|malformed| *malformed.readable);
    let mut new = old.clone();
    let since = stored
        .reconciled_at
        .map(|at| at.to_string())
        .unwrap_or_default();
    let why = format!(
        "no controller has reconciled this Application since {since}. `tiphys why` shows its owner"
    );
    refresh::set_unknown(
        &mut new.status,
        &[ConditionType::ComparisonError],
        vec![refresh::unchecked(&why)],
        Time::now(),
    );
    let Some(patch) = application_patch(&old, &new) else {
        return;
    };
    match writer.merge_patch(&path_of(&stored.key), &patch).await {
        Ok(_) => tracing::warn!(application = %stored.key, "Set to Unknown: {why}"),
        Err(error) => tracing::debug!(application = %stored.key, %error, "Did not set to Unknown"),
    }
}

/// Applications that look stale. After a restart or a hub outage they all do, and so may any under
/// a wrong clock. So each must also stay that way for a while on this replica's own clock.
struct Suspects {
    limit: Duration,
    since: HashMap<(AppKey, Time), Instant>,
}

impl Suspects {
    fn new(limit: Duration) -> Self {
        Self {
            limit,
            since: HashMap::new(),
        }
    }

    fn overdue(
        &mut self,
        apps: Vec<Arc<StoredApp>>,
        wall: Time,
        now: Instant,
    ) -> Vec<Arc<StoredApp>> {
        let before = std::mem::take(&mut self.since);
        let mut overdue = Vec::new();
        for app in apps {
            let Some(reconciled_at) = app.reconciled_at else {
                continue;
            };
            // The watch begins a period early, so that it has run its course at the limit.
            let watch_for = (self.limit / 3).max(self.limit.min(BLIND_LIMIT));
            let age = wall.since(reconciled_at);
            if app.paused
                || (app.sync_unknown && app.health_unknown)
                || age < self.limit - watch_for
            {
                continue;
            }
            let id = (app.key.clone(), reconciled_at);
            let since = before.get(&id).copied().unwrap_or(now);
            self.since.insert(id, since);
            if age >= self.limit && now.duration_since(since) >= watch_for {
                overdue.push(app);
            }
        }
        overdue
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The first of the given moments at which an Application last reconciled at 0 is marked.
    fn marked_at(edit: Value, moments: impl IntoIterator<Item = u64>) -> Option<u64> {
        let mut app = json!({"status": {"reconciledAt": Time::from_unix(0), "sync": {"status": "Synced"}, "health": {"status": "Healthy"}}});
        json_patch::merge(&mut app, &edit);
        let app = Arc::new(StoredApp::read(app.to_string().as_bytes()).unwrap());
        let (mut suspects, start) = (
            Suspects::new(stale_after(Resync::default()).unwrap()),
            Instant::now(),
        );
        moments.into_iter().find(|seconds| {
            let (wall, now) = (
                Time::from_unix(*seconds as i64),
                start + Duration::from_secs(*seconds),
            );
            !suspects.overdue(vec![app.clone()], wall, now).is_empty()
        })
    }

    #[test]
    fn three_periods_without_a_check_end_the_green() {
        assert_eq!(marked_at(json!({}), 0..2_000), Some(540));
    }

    #[test]
    fn after_a_restart_owners_get_a_period_to_catch_up() {
        assert_eq!(marked_at(json!({}), 9_000..10_000), Some(9_180));
    }

    #[test]
    fn paused_and_unknown_applications_are_left_alone() {
        let paused =
            json!({"metadata": {"annotations": {"argocd.argoproj.io/skip-reconcile": "true"}}});
        assert_eq!(marked_at(paused, 0..2_000), None);
        let unknown =
            json!({"status": {"sync": {"status": "Unknown"}, "health": {"status": "Unknown"}}});
        assert_eq!(marked_at(unknown, 0..2_000), None);
    }
}
