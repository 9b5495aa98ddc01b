//! The last line against a status that is green but no longer checked.
//!
//! Any replica may set such an Application to Unknown. This is the one write to an Application that
//! takes no Permit: it is conditional on the version that was found stale, and claims nothing.

use std::convert::Infallible;
use std::sync::Arc;

use tiphys_fleet::Fleet;
use tiphys_reconcile::app::{StaleWatch, StoredApp, application_patch};
use tiphys_reconcile::{Config, refresh};

use super::ticks::every;
use crate::outside::Outside;
use crate::reconcile::path_of;
use crate::snapshot::LatestSnapshot;

pub(super) async fn run<O: Outside>(
    outside: &O,
    config: &Config,
    fleet: &Fleet,
    snapshot: &LatestSnapshot<O::Cluster>,
) -> Infallible {
    let Some(mut watch) = config.resync.stale_after().map(StaleWatch::new) else {
        return std::future::pending().await;
    };
    let mut ticks = every(watch.period());
    loop {
        ticks.tick().await;
        let snapshot = snapshot.load_full();
        let is_in_touch = snapshot.is_in_touch && fleet.no_lease().is_none();
        let applications = snapshot.applications.clone();
        let mut apps = applications.all();
        apps.retain(|app| is_in_touch && snapshot.assignments.covers(app));
        drop(snapshot);
        for app in watch.overdue(apps, outside.now()) {
            // Another replica may have marked it while this one was marking others.
            if (applications.get(&app.key)).is_some_and(|latest| Arc::ptr_eq(&latest, &app)) {
                mark(outside, &app).await;
            }
        }
    }
}

async fn mark(outside: &impl Outside, stored: &StoredApp) {
    let old = stored
        .parse()
        .unwrap_or_else(|malformed| *malformed.readable);
    let since = stored
        .reconciled_at
        .or(stored.created_at)
        .unwrap_or_default();
    let why = format!(
        "no controller has reconciled this Application since {since}. `tiphys why` shows its owner"
    );
    let Some(patch) = application_patch(&old, &refresh::unchecked(&old, &why, outside.now()))
    else {
        return;
    };
    match outside.mark(&path_of(&stored.key), &patch).await {
        Ok(()) => tracing::warn!(application = %stored.key, "Set to Unknown: {why}"),
        Err(error) => tracing::debug!(application = %stored.key, %error, "Did not set to Unknown"),
    }
}
