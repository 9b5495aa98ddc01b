//! Replicas that die, through no fault of an Application or through one.

use super::*;

#[test]
fn the_only_replica_is_back_at_once_however_often_it_is_killed() -> Result {
    let mut world = fleet(1)?;
    for _ in 0..5 {
        world.crash_in_place(0, 0);
        world.run_for(SECOND)?;
        world.check_all_served()?;
        world.run_for(14 * SECOND)?;
    }
    assert_eq!(world.summary.quarantines, 0);
    Ok(())
}

#[test]
fn a_replica_that_restarts_in_place_gets_its_share_back_and_no_more_moves() -> Result {
    let mut world = fleet(2)?;
    let moves = world.summary.moves;
    world.crash_in_place(0, 0);
    world.run_for(SECOND)?;
    world.check_all_served()?;
    world.run_for(10 * MINUTE)?;
    assert_eq!(
        (world.shares(), world.summary.moves),
        (vec![2, 2], moves + 2)
    );
    Ok(())
}

#[test]
fn replicas_that_are_lost_one_after_another_are_plainly_taken_over() -> Result {
    let mut world = fleet(3)?;
    for host in [0, 1, 2, 0, 1, 2] {
        world.crash(host, Some(20 * SECOND));
        world.run_for(15 * SECOND)?;
        world.check_all_served()?;
        world.run_for(25 * SECOND)?;
    }
    assert_eq!(world.summary.quarantines, 0);
    assert!(world.shares().iter().all(|&share| share > 0));
    Ok(())
}

#[test]
fn a_poison_application_ends_up_alone_on_one_replica() -> Result {
    let mut world = fleet(3)?;
    world.poison = Some(0);
    world.run_for(30 * MINUTE)?;
    assert!(world.crashes.len() <= 15, "{:?}", world.crashes);
    assert!(
        world.crashes[4..].iter().all(|&host| host == 2),
        "{:?}",
        world.crashes
    );
    assert!(world.entries(0)[0].is_quarantined());
    assert!((1..4).all(|cluster| world.entries(cluster)[0].strikes == 0));

    world.poison = None;
    world.run_for(20 * MINUTE)?;
    assert_eq!(world.entries(0)[0].strikes, 0);
    world.check_all_served()
}

#[test]
fn owners_that_were_only_cut_off_put_nothing_in_quarantine() -> Result {
    let mut world = fleet(2)?;
    for round in 0..8 {
        world.suffer(
            [Fault::Pause, Fault::Partition][round / 2 % 2],
            round % 2,
            15 * SECOND,
        );
        world.run_for(25 * SECOND)?;
    }
    assert_eq!((world.summary.evictions, world.summary.quarantines), (8, 0));
    Ok(())
}
