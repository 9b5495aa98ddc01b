use std::collections::BTreeSet;

use serde_json::json;
use tiphys_argocd::{OperationPhase, SyncStatus};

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
    let mut refresh = Refresh::new(&shop.app, at(level), now);
    let comparison = shop.compare(&refresh.request);
    (memory.commits).handle_compared(&shop.app, &refresh.request, &comparison);
    if let Some(request) = memory.commits.attempt_to_render(&shop.app, &comparison) {
        memory
            .commits
            .handle_attempt(&request, &shop.compare(&request));
    }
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
            .to_vec()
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

/// An automated Application under `manifest-generate-paths`, whose sync of `abc` is under way.
fn by_paths() -> Shop {
    let mut shop = automated();
    (shop.app.metadata.annotations).insert(annotation::MANIFEST_GENERATE_PATHS.into(), ".".into());
    assert!(starts(&mut shop, &mut Memory::default(), Level::Target));
    shop
}

fn starts(shop: &mut Shop, memory: &mut Memory, level: Level) -> bool {
    refresh(shop, memory, level, start())
        .unwrap()
        .started
        .is_some()
}

fn succeed(shop: &mut Shop) {
    shop.app.operation = None;
    shop.app.status.operation_state.as_mut().unwrap().phase = OperationPhase::Succeeded;
}

#[test]
fn a_commit_that_was_compared_during_a_sync_is_synced_after_it() {
    let (mut shop, mut memory) = (by_paths(), Memory::default());
    shop.commit("def", &[("a", "3")]);
    assert!(!starts(&mut shop, &mut memory, Level::Target));
    succeed(&mut shop);
    assert!(starts(&mut shop, &mut memory, Level::Target));
    assert!(
        shop.app
            .operation
            .unwrap()
            .sync
            .unwrap()
            .resources
            .is_empty()
    );
}

#[test]
fn a_commit_elsewhere_starts_nothing_then_or_later() {
    let (mut shop, mut memory) = (by_paths(), Memory::default());
    succeed(&mut shop);
    assert!(!starts(&mut shop, &mut memory, Level::Target));
    shop.commit("def", &[("a", "2")]);
    let renders = shop.renders;
    for level in [Level::Target, Level::Live, Level::Resolve] {
        assert!(!starts(&mut shop, &mut memory, level));
    }
    assert_eq!(shop.renders, renders + 2);
    assert!(!starts(&mut shop, &mut Memory::default(), Level::Live));
}

#[test]
fn an_attempted_commit_that_cannot_be_rendered_is_waited_for_only_in_an_outage() {
    for transient in [true, false] {
        let mut shop = by_paths();
        succeed(&mut shop);
        shop.git = Err(Failure::Render {
            message: String::new(),
            transient,
        });
        shop.commit("def", &[("a", "2")]);
        let conclusion =
            refresh(&mut shop, &mut Memory::default(), Level::Target, start()).unwrap();
        assert_eq!(conclusion.started.is_none(), transient);
        assert_eq!(conclusion.next != Next::default(), transient);
    }
}

#[test]
fn a_step_learns_what_the_newest_commit_changes() {
    let (mut shop, mut memory) = (automated(), Memory::default());
    shop.git = Ok(vec![("a", "2"), ("b", "2"), ("c", "2")]);
    assert!(starts(&mut shop, &mut memory, Level::Target));
    let run = tiphys_sync::Run::resume(&shop.app, None, start().wall).unwrap();
    let request = crate::operation::request(&run);
    let step = shop.compare(&request);
    assert!(memory.commits.newer_than(&request, &step).is_none());

    shop.commit("def", &[("a", "2"), ("b", "3"), ("d", "3")]);
    assert!(!starts(&mut shop, &mut memory, Level::Target));
    let newer = memory.commits.newer_than(&request, &step).unwrap();
    let changed = BTreeSet::from_iter(newer.changed.iter().map(|key| key.name.as_str()));
    assert_eq!(
        (newer.revisions, changed),
        (vec!["def".to_owned()], ["b", "c"].into())
    );
}

#[test]
fn only_a_request_without_a_timestamp_has_its_revision_checked_again() {
    let check = |annotations: &[&str], expected: &[usize]| {
        let mut shop = Shop::new(json!({}));
        for name in annotations {
            shop.app
                .metadata
                .annotations
                .insert((*name).into(), "normal".into());
        }
        let refresh = Refresh::new(&shop.app, at(Level::Resolve), start());
        assert_eq!(
            refresh.sources_to_recheck(&shop.compare(&refresh.request)),
            expected
        );
    };
    check(&[], &[]);
    check(&[annotation::REFRESH], &[0]);
    check(&[annotation::REFRESH, annotation::REFRESH_TIMESTAMP], &[]);
}
