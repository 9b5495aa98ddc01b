//! The verdicts that differ from stock's on purpose, so that a shadow can tell them from the rest.

use serde::Serialize;
use tiphys_argocd::{Application, HealthStatus, ResourceStatus, Status, SyncStatus};
use tiphys_diff::{Differ, Mode};
use tiphys_health::{application_health, misread_by_stock};

use super::comparison::{Comparison, Pair};
use super::subject::namespace_metadata_changed;
use crate::{Config, Scope};

/// A verdict on one resource that stock gets wrong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Intended {
    pub subject: String,
    pub stock: &'static str,
    pub tiphys: &'static str,
    pub reason: &'static str,
}

/// Gives `ours`, the status of `comparison`, the verdicts that `app` has from stock wherever a known
/// fault of stock's explains them. Returns those places.
pub fn allow_for_stock(
    ours: &mut Status,
    comparison: &Comparison,
    app: &Application,
    scope: &Scope,
    config: &Config,
) -> Vec<Intended> {
    let mut intended = Vec::new();
    let rules = scope.definitions.compiled.diff_rules.clone();
    let (Ok(differ), true) = (
        Differ::new(rules, &app.spec.ignore_differences),
        comparison.failures.is_empty(),
    ) else {
        return intended;
    };
    let mode = Mode::of(app, config.server_side_diff);
    let mut health: Vec<_> = comparison
        .pairs
        .iter()
        .map(|pair| pair.verdict.health.clone())
        .collect();
    let mut is_in_sync = !namespace_metadata_changed(app);
    for ((pair, row), health) in comparison
        .pairs
        .iter()
        .zip(&mut ours.resources)
        .zip(&mut health)
    {
        let theirs = || {
            app.status
                .resources
                .iter()
                .find(|it| it.key() == pair.verdict.key)
        };
        let mut note = |stock, tiphys, reason| {
            let subject = pair.verdict.key.to_string();
            intended.push(Intended {
                subject,
                stock,
                tiphys,
                reason,
            });
        };
        if row.status == Some(SyncStatus::OutOfSync)
            && theirs().is_some_and(|it| it.status == Some(SyncStatus::Synced))
            && let Some(reason) = drift_that_stock_misses(pair, &differ, mode)
        {
            note(
                SyncStatus::Synced.as_str(),
                SyncStatus::OutOfSync.as_str(),
                reason,
            );
            row.status = Some(SyncStatus::Synced);
        }
        is_in_sync &= row.status != Some(SyncStatus::OutOfSync) || pair.verdict.is_ignored_extra;

        let stored = |row: &ResourceStatus| row.health.as_ref()?.status;
        let differs = app.status.health.status != ours.health.status
            || stored(row)
                .is_some_and(|ours| theirs().and_then(stored).is_some_and(|it| it != ours));
        if let Some((own, stocks, reason)) = differs.then(|| misread_health(pair)).flatten() {
            note(stocks.as_str(), own.as_str(), reason);
            *health = health.judged_as(stocks);
            row.health
                .iter_mut()
                .for_each(|it| it.status = Some(stocks));
        }
    }
    if is_in_sync {
        ours.sync.status = Some(SyncStatus::Synced);
    }
    ours.health.status = Some(application_health(&health));
    intended
}

fn drift_that_stock_misses(pair: &Pair, differ: &Differ, mode: Mode) -> Option<&'static str> {
    let target = pair.target.as_ref()?.to_value().ok()?;
    let live = pair.live.as_ref()?.body.to_value().ok()?;
    differ.fault_of_stock(&target, &live, mode)
}

/// Our verdict, stock's, and the reason.
fn misread_health(pair: &Pair) -> Option<(HealthStatus, HealthStatus, &'static str)> {
    let ours = pair.verdict.health.health.as_ref()?.status?;
    let live = pair.live.as_ref()?.body.to_value().ok()?;
    misread_by_stock(&live, ours).map(|(stocks, reason)| (ours, stocks, reason))
}
