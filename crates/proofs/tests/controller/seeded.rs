//! The stories drawn from seeds, and proof that their checks can fail.

use tiphys_proofs::controller::{Bug, Violation, simulate};

#[test]
fn hundreds_of_stories_keep_every_promise() {
    let tally = simulate(0..200, None).unwrap_or_else(|failure| panic!("{failure}"));
    let counts = [
        tally.faults,
        tally.takeovers,
        tally.syncs,
        tally.hooks,
        tally.deletions,
    ];
    assert!(counts.iter().all(|count| *count > 50), "{tally}");
}

/// A forced Job's create gets no answer, and a read finds the Job before the cache has it.
#[test]
fn a_sync_is_not_healthy_by_a_cache_that_lacks_what_it_has_read() {
    for seed in [3_631, 13_195] {
        simulate(seed..seed + 1, None).unwrap_or_else(|failure| panic!("{failure}"));
    }
}

/// A replica is stopped while its requests are queued for over 10 s.
#[test]
fn a_queue_for_the_rate_limit_does_not_outlast_a_handoff() {
    for seed in [3_254, 4_174, 5_076, 8_255] {
        simulate(seed..seed + 1, None).unwrap_or_else(|failure| panic!("{failure}"));
    }
}

#[test]
fn a_seed_always_takes_the_same_course() {
    assert_eq!(simulate(0..8, None), simulate(0..8, None));
}

#[track_caller]
fn check(bug: Bug, is_expected: fn(&Violation) -> bool) {
    let found = simulate(0..200, Some(bug)).expect_err("the bug went unnoticed");
    assert!(is_expected(&found.violation), "{found}");
}

#[test]
fn a_skipped_hook_is_found() {
    check(Bug::RenderLosesHooks, |it| {
        matches!(it, Violation::HookSkipped(..) | Violation::OutOfOrder(..))
    });
}

#[test]
fn a_commit_that_never_deploys_is_found() {
    check(Bug::BranchNeverMoves, |it| {
        matches!(
            it,
            Violation::NotDeployed(..) | Violation::UnknownWithoutFault(..)
        )
    });
}

#[test]
fn a_replica_does_not_outlive_a_watch_of_the_hub() {
    check(
        Bug::WatchEnds,
        |it| matches!(it, Violation::Died(cause) if cause.contains("secrets")),
    );
}
