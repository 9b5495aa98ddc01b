//! Replicas that are alive, but whose work has stopped.

use super::*;

#[test]
fn a_wedged_replica_loses_its_slices_and_does_not_get_them_straight_back() -> Result {
    let mut world = fleet(2)?;
    world.suffer(Fault::Wedge, 1, 80 * SECOND);
    world.run_for(55 * SECOND)?;
    assert_eq!(world.shares(), [2, 2]);
    world.run_for(25 * SECOND)?;
    assert_eq!(world.shares(), [4, 0]);
    world.run_for(90 * SECOND)?;
    assert_eq!(world.shares(), [4, 0]);
    world.run_for(MINUTE)?;
    assert_eq!((world.shares(), world.summary.evictions), (vec![2, 2], 0));
    Ok(())
}

#[test]
fn a_wedged_or_drained_replica_keeps_what_nobody_else_can_take() -> Result {
    for fault in [Fault::Wedge, Fault::Drain] {
        let mut world = fleet(1)?;
        world.suffer(fault, 0, 10 * MINUTE);
        world.run_for(5 * MINUTE)?;
        world.check_all_served()?;
        assert_eq!(world.summary.moves, 4, "{fault:?}");
    }
    Ok(())
}

#[test]
fn a_cause_that_is_common_to_all_moves_nothing() -> Result {
    let mut world = fleet(3)?;
    let moves = world.summary.moves;
    for round in 0..3 {
        // It reaches and leaves the replicas some seconds apart.
        for host in 0..3 {
            world.suffer(Fault::Wedge, (host + round) % 3, 5 * MINUTE);
            world.run_for(5 * SECOND)?;
        }
        world.run_for(10 * MINUTE)?;
    }
    assert_eq!((world.summary.stalls, world.summary.moves), (9, moves));
    world.check_gaps(0).map(drop)
}

#[test]
fn stalls_one_after_another_put_nothing_in_quarantine() -> Result {
    let mut world = fleet(3)?;
    for host in [0, 1, 2, 0, 1] {
        world.suffer(Fault::Wedge, host, 100 * SECOND);
        world.run_for(70 * SECOND)?;
        assert!((0..4).all(|cluster| world.entries(cluster)[0].strikes == 0));
    }
    assert!(world.summary.stalls >= 3);
    assert_eq!(world.summary.quarantines, 0);
    Ok(())
}
