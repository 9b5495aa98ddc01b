//! The last line against a status that is green but no longer checked.
//!
//! Any replica may set such an Application to Unknown, even one without a Lease. This is the one write
//! to an Application that takes no Permit: it is conditional on the version that was found stale, and
//! claims nothing.

use std::convert::Infallible;
use std::sync::Arc;

use tiphys_fleet::{Fleet, FleetView};
use tiphys_object::Redacted;
use tiphys_reconcile::app::{StaleWatch, StoredApp, application_patch};
use tiphys_reconcile::interruption::UNCHECKED_LIMIT;
use tiphys_reconcile::{Config, Now, Resync, refresh};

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
    let limit = config.resync.stale_after();
    let Some(mut watch) = limit
        .or(Resync::default().stale_after())
        .map(StaleWatch::new)
    else {
        return std::future::pending().await;
    };
    let mut ticks = every(watch.period());
    loop {
        ticks.tick().await;
        let snapshot = snapshot.load_full();
        let (applications, assignments) =
            (snapshot.applications.clone(), snapshot.assignments.clone());
        let (is_in_touch, vouches) = (snapshot.is_in_touch, snapshot.vouches.clone());
        drop(snapshot);
        let (no_lease, view, now) = (fleet.no_lease(), fleet.view(), outside.now());
        let no_lease = no_lease.map(|it| Redacted(&it.to_string()).to_string());
        let mut apps = applications.all();
        apps.retain(|app| {
            // With resyncs off an old check is normal, so it takes a fleet that cannot work.
            let is_suspect =
                limit.is_some() || no_lease.is_some() && !has_renewing_owner(&view, app, now);
            is_in_touch && is_suspect && assignments.expects_checks(app)
        });
        for app in watch.overdue(apps, &vouches, now) {
            // Another replica may have marked it while this one was marking others.
            if (applications.get(&app.key)).is_some_and(|latest| Arc::ptr_eq(&latest, &app)) {
                mark(
                    outside,
                    &app,
                    &assignments.why_unchecked(&vouches.apply(&app), no_lease.as_deref()),
                )
                .await;
            }
        }
    }
}

fn has_renewing_owner(view: &FleetView, app: &StoredApp, now: Now) -> bool {
    let entry = view.entry(&app.destination, app.hash);
    let owner = entry.and_then(|entry| view.live_owner(entry));
    owner.is_some_and(|owner| now.time().since(owner.renewed.into()) < UNCHECKED_LIMIT)
}

async fn mark(outside: &impl Outside, stored: &StoredApp, why: &str) {
    let old = stored
        .parse()
        .unwrap_or_else(|malformed| *malformed.readable);
    let Some(patch) = application_patch(&old, &refresh::unchecked(&old, why, outside.now())) else {
        return;
    };
    let marked = outside.mark(&path_of(&stored.key), &patch).await;
    let _fields = crate::reconcile::explain::span(stored, stored.destination_server()).entered();
    match marked {
        Ok(()) => tracing::warn!("Set to Unknown: {why}"),
        Err(error) => tracing::debug!(%error, "Did not set to Unknown"),
    }
}
