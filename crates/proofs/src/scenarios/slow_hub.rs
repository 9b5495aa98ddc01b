//! A hub that answers slowly, or turns most requests away.

use super::*;
use crate::Moment;
use crate::hub::Hub;

impl World {
    fn stretched(&self) -> usize {
        let members = self.hub.leases.values().filter_map(|it| it.member());
        members.filter(|it| it.is_stretched()).count()
    }
}

#[test]
fn slow_writes_evict_nobody_and_stop_work_only_as_they_begin() -> Result {
    for (replicas, delay) in [(1, 4_500), (3, 4_500), (3, 7_500)] {
        let mut world = fleet(replicas)?;
        let moves = world.summary.moves;
        world.hub_slow = (world.now + 30 * MINUTE, delay);
        world.run_for(20 * SECOND)?;
        let (calm, lapses) = (world.now, world.summary.lapses);
        world.run_for(20 * MINUTE)?;
        world.check_gaps(calm)?;
        let summary = &world.summary;
        assert_eq!((summary.evictions, summary.moves), (0, moves));
        assert_eq!(summary.lapses, lapses);
    }
    Ok(())
}

#[test]
fn a_fleet_starts_and_replaces_a_replica_on_a_slow_hub() -> Result {
    let mut world = fleet(1)?;
    world.crash(0, None);
    world.hub = Hub::default();
    world.hub_slow = (Moment::MAX, 4_500);
    (0..3).for_each(|host| world.start(host));
    world.run_for(3 * MINUTE)?;
    world.check_all_served()?;
    assert_eq!(world.summary.evictions, 0);
    world.crash(0, None);
    world.run_for(80 * SECOND)?;
    world.check_all_served()
}

#[test]
fn a_hub_that_turns_four_requests_in_five_away_evicts_nobody() -> Result {
    let mut world = fleet(3)?;
    let moves = world.summary.moves;
    world.suffer(Fault::ThrottledHub, 0, 60 * MINUTE);
    world.run_for(61 * MINUTE)?;
    let summary = &world.summary;
    assert_eq!((summary.evictions, summary.moves), (0, moves));
    assert!(summary.lapses <= 1, "{summary}");
    Ok(())
}

#[test]
fn failover_is_quick_again_once_the_hub_is() -> Result {
    let mut world = fleet(2)?;
    world.hub_slow = (world.now + MINUTE, 4_500);
    world.run_for(MINUTE)?;
    assert_eq!(world.stretched(), 2);
    world.run_for(25 * SECOND)?;
    assert_eq!(world.stretched(), 0);
    world.crash(0, None);
    world.run_for(12 * SECOND)?;
    world.check_all_served()
}

/// The checks on every step of the world say whether it waited long enough.
#[test]
fn a_longer_term_is_waited_out_by_either_format_and_after_a_deletion() -> Result {
    for (percent_of_format_1, is_deleted, is_seen) in [
        (0, false, true),
        (100, false, true),
        (0, true, true),
        (0, true, false),
    ] {
        let mut world = fleet(1)?;
        world.hub_slow = (world.now + 20 * SECOND, 2_500);
        world.run_for(23 * SECOND)?;
        world.percent_of_format_1 = percent_of_format_1;
        if is_seen {
            world.start(1);
        }
        world.run_for(2 * SECOND)?;
        assert_eq!(world.stretched(), 1);
        world.suffer(Fault::Partition, 0, 10 * MINUTE);
        world.run_for(100)?;
        if is_deleted {
            world.suffer(Fault::DeleteLease, 0, 0);
        }
        world.start(1);
        world.run_for(25 * SECOND)?;
        world.check_all_served()?;
    }
    Ok(())
}
