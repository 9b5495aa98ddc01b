//! Scripted stories, for rules that random ones would seldom pin down.

mod crashes;
mod slow_hub;
mod stalls;

use fastrand::Rng;
use tiphys_ownership::{
    AppHash, Cause, Change, Content, Entry, Name, Record, ReplicaId, Slice, Successor, Write,
};

use crate::Violation;
use crate::estate::{Estate, LARGE, destination};
use crate::faults::Fault;
use crate::world::World;

type Result<T = ()> = std::result::Result<T, Violation>;

const SECOND: u64 = 1_000;
const MINUTE: u64 = 60 * SECOND;

/// A settled fleet with one Application in each of four clusters. Host 0 is the planner.
fn fleet(replicas: usize) -> Result<World> {
    let mut estate = Estate::default();
    (0..4).for_each(|cluster| estate.add_application(AppHash(7), 2 * cluster));
    let mut world = World::new(Rng::with_seed(1), estate);
    for host in 0..replicas {
        world.start(host);
        world.run_for(2 * SECOND)?;
    }
    world.run_for(15 * SECOND)?;
    world.check_all_served()?;
    world.closed_gaps.clear();
    Ok(world)
}

impl World {
    fn suffer(&mut self, fault: Fault, host: usize, period: u64) {
        self.inflict(fault, host, self.now + period)
            .expect("the fault applies");
    }

    fn id(&self, host: usize) -> ReplicaId {
        self.hosts[host].as_ref().unwrap().replica.id()
    }

    /// How many destinations each running host has a part of.
    fn shares(&self) -> Vec<usize> {
        self.processes()
            .map(|(_, it)| it.holdings.destinations.len())
            .collect()
    }

    fn entries(&self, cluster: usize) -> &[Entry] {
        let name = Name::Record(destination(2 * cluster).key());
        &self.hub.leases[&name].record().unwrap().slices
    }
}

#[test]
fn a_hub_outage_evicts_nobody_and_moves_nothing() -> Result {
    let mut world = fleet(3)?;
    let moves = world.summary.moves;
    world.suffer(Fault::HubOutage, 0, 5 * MINUTE);
    world.run_for(5 * MINUTE + 2 * SECOND)?;
    world.check_all_served()?;
    world.run_for(MINUTE)?;
    let summary = &world.summary;
    assert_eq!(
        (summary.evictions, summary.stalls, summary.moves),
        (0, 0, moves)
    );
    Ok(())
}

#[test]
fn a_planner_that_hears_nothing_orphans_nothing() -> Result {
    let mut world = fleet(3)?;
    world.suffer(Fault::LaggingInformer, 0, 10 * MINUTE);
    world.estate.add_application(AppHash(7), 1);
    world.publish_estate();
    world.run_for(2_500)?;
    world.check_all_served()?;
    let record = world.hub.leases[&Name::Record(destination(1).key())]
        .record()
        .unwrap();
    assert_eq!(record.slices[0].cause, Cause::Unplanned);
    Ok(())
}

#[test]
fn a_stalled_watch_delays_a_takeover_by_seconds() -> Result {
    let mut world = fleet(2)?;
    world.suffer(Fault::StalledWatch, 0, 10 * MINUTE);
    world.crash(1, None);
    world.run_for(20 * SECOND)?;
    world.check_all_served()
}

#[test]
fn a_cluster_is_split_when_it_grows_and_merged_when_it_shrinks() -> Result {
    let mut world = fleet(3)?;
    for (applications, holders) in [(4 * LARGE, 3), (5, 1)] {
        world.estate.crowds[0] = applications;
        world.publish_estate();
        world.run_for(30 * SECOND)?;
        assert_eq!(world.entries(0).len(), holders);
    }
    world.check_gaps(0).map(drop)
}

#[test]
fn the_leases_of_what_is_gone_are_cleared_away() -> Result {
    let mut world = fleet(3)?;
    world.crash(1, None);
    world.terminate(2);
    world.estate.applications.truncate(1);
    world.work_until = 0;
    world.run_for(5 * SECOND)?;
    world.publish_estate();
    world.run_for(MINUTE)?;
    let expected = [
        Name::Replica(world.id(0)),
        Name::Record(destination(0).key()),
    ];
    assert!(
        world.hub.leases.keys().eq(&expected),
        "{:?}",
        world.hub.leases.keys()
    );
    Ok(())
}

#[test]
fn a_leaver_with_nobody_to_hand_to_frees_its_slices_for_the_next_start() -> Result {
    let mut world = fleet(1)?;
    world.terminate(0);
    world.run_for(6 * SECOND)?;
    assert!(world.hosts[0].is_none());
    world.start(0);
    world.run_for(SECOND)?;
    world.check_all_served()
}

#[test]
fn a_leaver_cut_off_from_the_hub_exits_within_the_grace_period() -> Result {
    let mut world = fleet(2)?;
    world.suffer(Fault::Partition, 1, 10 * MINUTE);
    world.terminate(1);
    world.run_for(26 * SECOND)?;
    assert_eq!(world.shares(), [4]);
    Ok(())
}

#[test]
fn deleting_every_lease_at_once_is_survived() -> Result {
    let mut world = fleet(3)?;
    world.suffer(Fault::Partition, 1, MINUTE);
    for name in world.hub.leases.keys().copied().collect::<Vec<_>>() {
        world.commit(world.hub.deletion(name).unwrap());
    }
    world.run_for(20 * SECOND)?;
    world.check_all_served()
}

#[test]
fn a_silent_lease_that_cannot_be_read_is_deleted() -> Result {
    let mut world = fleet(2)?;
    let name = Name::Replica(world.id(1));
    world.crash(1, None);
    world.run_for(SECOND)?;
    let version = world.hub.version(name).unwrap();
    let change = Change::Update(version, Content::Unreadable("format 2".into()));
    world.commit(Write { name, change });
    world.run_for(45 * SECOND)?;
    assert_eq!(world.hub.version(name), None);
    world.check_all_served()
}

#[test]
fn a_hub_restored_from_a_backup_is_served_again() -> Result {
    // Kubernetes advises raising etcd's revision on a restore, and not everybody does.
    for bump in [0, 1_000_000] {
        let mut world = fleet(3)?;
        let backup = world.hub.clone();
        world.terminate(2);
        world.run_for(10 * MINUTE)?;
        world.suffer(Fault::HubOutage, 0, 30 * SECOND);
        world.run_for(29 * SECOND)?;
        world.hub = backup;
        world.hub.revision += bump;
        let before = world.id(0);
        world.run_for(30 * SECOND)?;
        assert_ne!(world.id(0), before);
        world.check_all_served()?;
    }
    Ok(())
}

#[test]
fn renewals_are_the_only_writes_at_rest() -> Result {
    let mut world = fleet(3)?;
    let before = world.hub.revision;
    world.run_for(20 * MINUTE)?;
    assert_eq!(world.hub.revision - before, 3 * 600);
    Ok(())
}

#[test]
fn a_successor_keeps_the_cache_that_it_warmed() -> Result {
    let mut world = fleet(4)?;
    for host in 0..3 {
        world.terminate(host);
        world.run_for(10 * SECOND)?;
    }
    assert_eq!(world.summary.caches_started, world.summary.moves);
    Ok(())
}

#[test]
fn a_successor_that_never_gets_ready_is_dropped_and_takes_nothing() -> Result {
    let mut world = fleet(2)?;
    world.suffer(Fault::LaggingInformer, 1, 10 * MINUTE);
    world.estate.crowds[1] = 4 * LARGE;
    world.publish_estate();
    world.run_for(30 * SECOND)?;
    let name = Name::Record(destination(1).key());
    let before = world.hub.leases[&name].record().unwrap().clone();
    assert!(before.slices.iter().any(|entry| entry.successor.is_some()));
    world.run_for(2 * MINUTE)?;
    let after = world.hub.leases[&name].record().unwrap();
    assert!(after.serial > before.serial);
    assert!(after.moves.iter().all(|moved| moved.to.id == world.id(0)));
    Ok(())
}

#[test]
fn a_leaver_with_work_that_never_ends_does_not_put_off_its_eviction() -> Result {
    let mut world = fleet(2)?;
    assert!(!world.hosts[1].as_ref().unwrap().work.is_empty());
    world.suffer(Fault::Wedge, 1, 10 * MINUTE);
    // No successor gets ready, so the Permits are revoked only after 20 s.
    world.suffer(Fault::Pause, 0, 14 * SECOND);
    world.terminate(1);
    world.run_for(21 * SECOND)?;
    let lease = Name::Replica(world.id(1));
    let version = world.hub.version(lease);
    world.run_for(3 * SECOND)?;
    assert_eq!(world.hub.version(lease), version);
    world.run_for(8 * SECOND)?;
    world.check_all_served()
}

#[test]
fn a_part_whose_work_has_ended_does_not_wait_for_one_merged_with_it() -> Result {
    let mut world = fleet(2)?;
    let busy = &world.hosts[1].as_ref().unwrap().work[0];
    let (at, hash) = (busy.destination.clone(), busy.hash);
    world.suffer(Fault::Wedge, 1, 10 * MINUTE);
    let name = Name::Record(at.key());
    let entry = world.hub.leases[&name].record().unwrap().slices[0].clone();
    let part = |slice, id: Option<ReplicaId>| Entry {
        slice,
        successor: id.map(|id| Successor {
            id,
            cause: Cause::Unplanned,
        }),
        ..entry.clone()
    };
    let (next, above) = (Some(world.id(0)), AppHash(hash.0 + 1));
    let (lower, upper) = (Slice::new(0, hash.0), Slice::new(above.0, u32::MAX));
    for slices in [
        vec![part(lower, next), part(upper, None)],
        vec![part(Slice::WHOLE, next)],
    ] {
        let stored = &world.hub.leases[&name];
        let record = Record {
            slices,
            ..stored.record().unwrap().clone()
        };
        let change = Change::Update(stored.version, Content::Record(record.into()));
        world.commit(Write { name, change });
        world.run_for(3 * SECOND)?;
    }
    let holdings = &world.hosts[0].as_ref().unwrap().holdings;
    assert!(holdings.find(&at, above).is_some() && holdings.find(&at, hash).is_none());
    Ok(())
}
