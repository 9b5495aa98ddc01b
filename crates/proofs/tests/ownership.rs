//! The ownership simulator's seeded stories, and proof that their checks can fail.

use tiphys_proofs::{Bug, Violation, simulate};

#[test]
fn thousands_of_stories_keep_every_promise() {
    let summary = simulate(0..2_000, None).unwrap_or_else(|failure| panic!("{failure}"));
    let corners = [
        summary.moves_of_parts,
        summary.quarantines,
        summary.stalls,
        summary.stretches,
        summary.seeds_mixed,
        summary.revocations,
    ];
    assert!(
        summary
            .faults
            .iter()
            .chain(&corners)
            .all(|&count| count > 0),
        "{summary}"
    );
}

#[test]
fn a_seed_tells_the_same_story_every_time() {
    assert_eq!(simulate(7..8, None), simulate(7..8, None));
    assert_ne!(simulate(7..8, None), simulate(8..9, None));
}

fn catch(bug: Bug) -> Violation {
    let failure = simulate(0..2_000, Some(bug)).expect_err("the bug went unnoticed");
    assert_eq!(
        simulate(failure.seed..failure.seed + 1, Some(bug)),
        Err(failure.clone())
    );
    failure.violation
}

#[test]
fn evicting_without_a_wait_is_caught() {
    assert!(matches!(
        catch(Bug::NoWaitBeforeEviction),
        Violation::TwoOwners { .. }
    ));
}

#[test]
fn releasing_before_writes_end_is_caught() {
    assert!(matches!(
        catch(Bug::ReleaseBeforeWritesEnd),
        Violation::TwoOwners { .. }
    ));
}

#[test]
fn writing_without_compare_and_swap_is_caught() {
    assert!(matches!(
        catch(Bug::NoCompareAndSwap),
        Violation::TwoOwners { .. }
    ));
}

#[test]
fn overlooking_a_longer_term_is_caught() {
    assert!(matches!(
        catch(Bug::TermOverlooked),
        Violation::TwoOwners { .. }
    ));
}

#[test]
fn taking_a_replica_for_exited_without_proof_is_caught() {
    assert!(matches!(
        catch(Bug::ExitWithoutProof),
        Violation::TwoOwners { .. }
    ));
}

#[test]
fn syncing_at_once_after_a_destination_edit_is_caught() {
    assert!(matches!(
        catch(Bug::NoWaitAfterEdit),
        Violation::TwoSyncs { .. }
    ));
}
