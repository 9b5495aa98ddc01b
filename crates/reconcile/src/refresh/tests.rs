use serde_json::json;
use tiphys_argocd::SyncStatus;

use super::*;
use crate::compare::tests::Shop;
use crate::fixtures::start;

const SECOND: Duration = Duration::from_secs(1);

fn at(level: Level) -> Due {
    Due {
        level,
        hard: false,
        may_go_unrecorded: false,
    }
}

/// Stores the conclusion, or gives what postpones it.
fn refresh(
    shop: &mut Shop,
    memory: &mut Memory,
    level: Level,
    now: Now,
) -> Result<Conclusion, Next> {
    let refresh = Refresh::new(&shop.app, at(level), now);
    let comparison = shop.compare(&refresh.request);
    let (scope, config) = (&shop.scope, &shop.config);
    if let Weighed::Postpone { next, .. } =
        refresh.weigh(&comparison, memory, true, config, 0.5, now)
    {
        return Err(next);
    }
    let conclusion = refresh
        .conclude(&shop.app, &comparison, None, scope, config, 0.5, now)
        .unwrap();
    shop.app = conclusion.app.clone();
    Ok(conclusion)
}

fn automated() -> Shop {
    let mut shop = Shop::new(json!({"spec": {"syncPolicy": {"automated": {}}}}));
    shop.git = Ok(vec![("a", "2")]);
    shop
}

#[test]
fn the_status_and_an_automated_sync_go_into_one_write() {
    let Conclusion { app, started, .. } = refresh(
        &mut automated(),
        &mut Memory::default(),
        Level::Target,
        start(),
    )
    .unwrap();
    assert_eq!(app.status.sync.status, Some(SyncStatus::OutOfSync));
    assert!(app.operation.is_some() && app.status.operation_state.is_some());
    assert_eq!(started.unwrap(), "Initiated automated sync to 'abc'");
}

#[test]
fn an_automated_sync_with_a_time_out_is_requested_and_not_yet_started() {
    let mut shop = automated();
    shop.config.sync_timeout = Some(SECOND);
    let app = refresh(&mut shop, &mut Memory::default(), Level::Target, start())
        .unwrap()
        .app;
    assert!(app.operation.is_some() && app.status.operation_state.is_none());
}

#[test]
fn a_failing_render_leaves_the_verdict_for_the_grace_period_unless_a_user_asks() {
    let (mut shop, mut memory, now) = (Shop::new(json!({})), Memory::default(), start());
    refresh(&mut shop, &mut memory, Level::Target, now).unwrap();
    shop.git = Err(Failure::Render {
        message: "unavailable".into(),
        transient: true,
    });
    let mut after = |level, seconds| {
        let refreshed = refresh(&mut shop, &mut memory, level, now + SECOND * seconds);
        refreshed.map(|it| it.app.status.sync.status.unwrap())
    };
    let retry = |seconds| Err(Next::refresh_after(SECOND * seconds, Level::Target));
    assert_eq!(after(Level::Target, 0), retry(10));
    assert_eq!(after(Level::Live, 1), Ok(SyncStatus::Synced));
    assert_eq!(after(Level::Target, 177), retry(3));
    assert_eq!(after(Level::Resolve, 178), Ok(SyncStatus::Unknown));
    assert_eq!(after(Level::Target, 180), Ok(SyncStatus::Unknown));
}

#[test]
fn a_dry_run_of_another_revision_does_not_change_what_is_published() {
    let (mut shop, mut memory) = (Shop::new(json!({})), Memory::default());
    refresh(&mut shop, &mut memory, Level::Target, start()).unwrap();
    let shown = |memory: &Memory| {
        memory
            .tree_only(at(Level::Tree))
            .unwrap()
            .managed_resources()
    };
    let before = shown(&memory);

    shop.git = Ok(vec![("a", "2"), ("b", "2")]);
    let mut dry_run = Refresh::new(&shop.app, at(Level::Target), start()).request;
    (dry_run.revisions, dry_run.purpose) = (vec!["other".into()], Purpose::Operation);
    assert_eq!(shop.compare(&dry_run).sync, SyncStatus::OutOfSync);
    assert_eq!(shown(&memory), before);
}

#[test]
fn a_result_is_dropped_if_the_spec_has_changed_meanwhile() {
    let mut shop = Shop::new(json!({}));
    let refresh = Refresh::new(&shop.app, at(Level::Target), start());
    let comparison = shop.compare(&refresh.request);
    shop.app.spec.destination.namespace = "other".into();
    let Shop {
        app, scope, config, ..
    } = &shop;
    assert!(
        refresh
            .conclude(app, &comparison, None, scope, config, 0.5, start())
            .is_none()
    );
}
