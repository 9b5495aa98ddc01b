//! Whether an Application needs a refresh, and how deep.

use std::time::Duration;

use tiphys_argocd::{Application, Refresh, Time};

use crate::Resync;
use crate::app::{Checks, Storing};
use crate::compare::namespace_metadata_changed;
use crate::next::Level;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Due {
    pub level: Level,
    /// Bypass the repo-server's manifest cache.
    pub hard: bool,
    /// If the refresh finds nothing new, `reconciledAt` can wait for the next.
    pub may_go_unrecorded: bool,
}

/// `asked` is what live changes and finished operations have asked for since the last refresh.
pub fn due(
    app: &Application,
    asked: Option<Level>,
    checks: Checks,
    resync: Resync,
    now: Time,
) -> Option<Due> {
    let (spec, compared) = (&app.spec, &app.status.sync.compared_to);
    let age = age(app, checks, now);
    let older_than =
        |period: Option<Duration>| period.is_some_and(|period| age.is_none_or(|age| age >= period));
    let hard_expired = older_than(resync.hard_period);
    let wanted = spec.compared_to(&spec.effective_sources());

    let level = if app.refresh_requested().is_some()
        || wanted.source != compared.source
        || wanted.sources != compared.sources
    {
        Some(Level::Resolve)
    } else if age.is_none()
        // Written under a wrong clock. Its age would stay zero until then.
        || app.status.reconciled_at > Some(now)
        || hard_expired
        || older_than(resync.period)
        || wanted != *compared
        || namespace_metadata_changed(app)
        || has_synced_since_refresh(app)
    {
        Some(Level::Target)
    } else {
        None
    };
    // Stock skips about a third of its resyncs. Tiphys makes them all, and so that it still writes
    // less, a small fleet records only those that fall in the later half of the jitter.
    let is_early = !older_than((resync.period).map(|it| it.saturating_add(resync.jitter / 2)));
    let is_early_resync = (level, asked) == (Some(Level::Target), None)
        && older_than(resync.period)
        && is_early
        && checks.last <= app.status.reconciled_at;
    let level = level.max(asked)?;
    let may_go_unrecorded = match checks.storing {
        Storing::UnlessEarly => is_early_resync,
        Storing::Always => false,
        Storing::VouchedFor => level == Level::Target && app.status.reconciled_at <= Some(now),
    };
    Some(Due {
        level,
        hard: hard_expired || app.refresh_requested() == Some(Refresh::Hard),
        may_go_unrecorded: may_go_unrecorded && !hard_expired && !has_synced_since_refresh(app),
    })
}

fn age(app: &Application, checks: Checks, now: Time) -> Option<Duration> {
    let stored = app.status.reconciled_at?;
    Some(now.since(checks.last.map_or(stored, |last| last.max(stored))))
}

/// `argocd app sync` waits for this refresh, and the replica that owed it may have gone.
fn has_synced_since_refresh(app: &Application) -> bool {
    let Some(state) = &app.status.operation_state else {
        return false;
    };
    let is_dry_run = state
        .operation
        .sync
        .as_ref()
        .is_some_and(|sync| sync.dry_run);
    state.phase.is_final() && !is_dry_run && state.finished_at > app.status.reconciled_at
}

/// The wait until the next resync. `spread`, from 0 to 1, picks a part of the jitter. An overdue
/// Application is one whose refresh has just failed or gone unrecorded, so it waits a whole period.
/// With half the jitter, `reconciledAt` gets no older than under stock: two periods and the jitter.
pub fn until_resync(
    app: &Application,
    checks: Checks,
    resync: Resync,
    spread: f64,
    now: Time,
) -> Option<Duration> {
    let period = [resync.period, resync.hard_period]
        .into_iter()
        .flatten()
        .min()?;
    let age = age(app, checks, now);
    let jitter = resync.jitter.mul_f64(spread);
    Some(match age.filter(|age| *age < period) {
        Some(age) => period - age + jitter,
        None => period + jitter / 2,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const NOW: i64 = 1_800_000_000;

    fn app(age: i64, edit: Value) -> Application {
        let source = json!({"repoURL": "https://git.example/a", "path": "web"});
        let destination = json!({"server": "https://a.example"});
        let mut app = json!({
            "spec": {"source": source, "destination": destination},
            "status": {
                "reconciledAt": Time::from_unix(NOW - age),
                "sync": {"comparedTo": {"source": source, "destination": destination}},
            },
        });
        json_patch::merge(&mut app, &edit);
        serde_json::from_value(app).unwrap()
    }

    #[track_caller]
    fn check(app: Application, asked: Option<Level>, expected: Option<(Level, bool)>) {
        let resync = Resync {
            hard_period: Some(Duration::from_secs(600)),
            ..Resync::default()
        };
        let due = due(&app, asked, Checks::default(), resync, Time::from_unix(NOW));
        assert_eq!(due.map(|due| (due.level, due.hard)), expected);
    }

    #[test]
    fn a_fresh_application_needs_only_what_was_asked() {
        check(app(10, json!({})), None, None);
        check(
            app(10, json!({})),
            Some(Level::Tree),
            Some((Level::Tree, false)),
        );
    }

    #[test]
    fn a_request_or_a_new_source_asks_git() {
        let refresh =
            |value| json!({"metadata": {"annotations": {"argocd.argoproj.io/refresh": value}}});
        check(app(10, refresh("yes")), None, Some((Level::Resolve, false)));
        check(app(10, refresh("hard")), None, Some((Level::Resolve, true)));
        check(
            app(10, json!({"spec": {"source": {"path": "api"}}})),
            None,
            Some((Level::Resolve, false)),
        );
    }

    #[test]
    fn age_and_other_edits_compare_with_the_target() {
        check(
            app(120, json!({})),
            Some(Level::Tree),
            Some((Level::Target, false)),
        );
        check(app(600, json!({})), None, Some((Level::Target, true)));
        check(
            app(120, json!({})),
            Some(Level::Resolve),
            Some((Level::Resolve, false)),
        );
        let moved = json!({"spec": {"destination": {"namespace": "b"}}});
        check(app(10, moved), None, Some((Level::Target, false)));
    }

    #[test]
    fn a_check_that_is_dated_in_the_future_is_made_again() {
        check(app(-3_600, json!({})), None, Some((Level::Target, false)));
    }

    #[test]
    fn a_finished_sync_is_followed_by_a_refresh() {
        let finished = |age| json!({"status": {"operationState": {"phase": "Succeeded", "finishedAt": Time::from_unix(NOW - age)}}});
        check(app(10, finished(5)), None, Some((Level::Target, false)));
        check(app(10, finished(10)), None, None);
    }

    #[test]
    fn only_an_early_resync_that_nobody_awaits_may_go_unrecorded() {
        let may = |app: Application, asked| {
            let due = due(
                &app,
                asked,
                Checks::default(),
                Resync::default(),
                Time::from_unix(NOW),
            );
            due.unwrap().may_go_unrecorded
        };
        assert!(may(app(120, json!({})), None));
        assert!(may(app(149, json!({})), None));
        assert!(!may(app(150, json!({})), None));
        assert!(!may(app(120, json!({})), Some(Level::Target)));
        for edit in [
            json!({"metadata": {"annotations": {"argocd.argoproj.io/refresh": "normal"}}}),
            json!({"status": {"reconciledAt": null}}),
            json!({"status": {"operationState": {"phase": "Failed", "finishedAt": Time::from_unix(NOW)}}}),
        ] {
            assert!(!may(app(120, edit), None));
        }
    }

    #[test]
    fn an_unstored_check_counts_and_the_next_is_stored_unless_it_is_vouched_for() {
        let unrecorded = |checked: i64, storing, asked| {
            let checks = Checks {
                last: Some(Time::from_unix(NOW - checked)),
                storing,
            };
            let (app, now) = (app(9_000, json!({})), Time::from_unix(NOW));
            due(&app, asked, checks, Resync::default(), now).map(|it| it.may_go_unrecorded)
        };
        assert_eq!(unrecorded(119, Storing::VouchedFor, None), None);
        assert_eq!(unrecorded(170, Storing::VouchedFor, None), Some(true));
        assert_eq!(unrecorded(120, Storing::UnlessEarly, None), Some(false));
        assert_eq!(
            unrecorded(10, Storing::VouchedFor, Some(Level::Target)),
            Some(true)
        );
        assert_eq!(
            unrecorded(10, Storing::VouchedFor, Some(Level::Resolve)),
            Some(false)
        );
    }

    #[test]
    fn a_large_fleet_forgets_no_check() {
        let checks = Checks {
            storing: Storing::Always,
            ..Checks::default()
        };
        let (early, now) = (app(120, json!({})), Time::from_unix(NOW));
        let due = due(&early, None, checks, Resync::default(), now);
        assert!(!due.unwrap().may_go_unrecorded);
    }

    #[test]
    fn without_a_period_nothing_expires() {
        let never = Resync {
            period: None,
            ..Resync::default()
        };
        let (app, now) = (app(9_999, json!({})), Time::from_unix(NOW));
        assert_eq!(due(&app, None, Checks::default(), never, now), None);
        assert_eq!(until_resync(&app, Checks::default(), never, 0.5, now), None);
    }

    #[test]
    fn the_next_resync_counts_from_the_last() {
        let wait = |age| {
            until_resync(
                &app(age, json!({})),
                Checks::default(),
                Resync::default(),
                0.5,
                Time::from_unix(NOW),
            )
        };
        assert_eq!(wait(100), Some(Duration::from_secs(50)));
        assert_eq!(wait(500), Some(Duration::from_secs(135)));
    }
}
