use std::sync::Arc;

use serde_json::json;
use tiphys_ownership::{Cause as MoveCause, State};

use super::*;
use crate::install::fixtures::{ago, share, split_fleet};

#[track_caller]
fn check(install: &Install, seconds_later: i64, expected: &[&str]) {
    let problems = Checkup::new(install, ago(-seconds_later)).problems();
    assert_eq!(
        Vec::from_iter(problems.iter().map(|it| &it.summary)),
        expected
    );
}

fn all_left() -> Install {
    let mut install = split_fleet();
    for replica in &mut install.fleet.replicas {
        Arc::make_mut(&mut replica.member).state = State::Left;
    }
    install
}

#[test]
fn a_fleet_that_has_stopped_cleanly_is_no_controller_until_another_checks_something() {
    check(&split_fleet(), 0, &[]);
    check(&all_left(), 5, &[]);
    check(
        &all_left(),
        30,
        &["no controller is running, which blocks 103 Applications"],
    );
    check(
        &all_left(),
        9_000,
        &["no controller is running, which blocks 103 Applications"],
    );

    let mut back_to_stock = all_left();
    back_to_stock.apps[0].reconciled_at = Some(ago(-20));
    check(&back_to_stock, 30, &[]);
}

#[test]
fn what_the_replicas_share_becomes_one_problem_for_each_cause() {
    let down = json!({"outage": {"since": ago(9), "error": "refused"}});
    let mut install = split_fleet();
    for replica in 0..2 {
        let clusters = json!([{"name": "big", "outage": down["outage"]}, {"name": "small", "latencyMillis": 4_000}]);
        share(
            &mut install,
            replica,
            json!({"redis": down, "clusters": clusters}),
        );
    }
    check(
        &install,
        0,
        &[
            "big, 100 Applications: the cluster cannot be read",
            "Redis does not answer",
            "the cluster small takes 4.0 s to answer",
        ],
    );
}

#[test]
fn a_busy_replica_is_named_with_what_keeps_it_busy() {
    let mut install = split_fleet();
    let costly = json!([{"application": "argocd/big-7", "cluster": "big", "millicores": 800}]);
    share(
        &mut install,
        0,
        json!({"usage": {"millicores": 900}, "applications": costly}),
    );
    share(&mut install, 1, json!({"usage": {"millicores": 400}}));
    check(&install, 0, &[]);
    share(&mut install, 1, json!({"usage": {"millicores": 40}}));
    let problems = Checkup::new(&install, ago(0)).problems();
    assert_eq!(
        problems[0].details,
        ["argocd/big-7 in big takes the most, 800m"]
    );
}

#[test]
fn an_evicted_replica_is_missed_until_its_pod_is_back() {
    let evicted = |host: &str| {
        let mut install = split_fleet();
        let moved = &mut Arc::make_mut(&mut install.fleet.records[0]).moves[0];
        moved.cause = MoveCause::Evicted;
        moved.from.as_mut().unwrap().host = host.into();
        install
    };
    check(
        &evicted("controller-2"),
        0,
        &["the replica controller-2 was lost, and has not been replaced"],
    );
    check(&evicted("controller-0"), 0, &[]);
}

#[test]
fn a_dead_canary_is_not_the_end_of_every_controller() {
    let mut install = split_fleet();
    install.fleet.records.clear();
    install.fleet.replicas.truncate(1);
    check(
        &install,
        60,
        &["no controller is running, which blocks 103 Applications"],
    );
    Arc::make_mut(&mut install.fleet.replicas[0].member).standby = Some("a canary".into());
    check(&install, 60, &["the replica controller-0 is silent"]);
}
