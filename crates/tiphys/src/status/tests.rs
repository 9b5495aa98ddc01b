use super::*;
use crate::install::fixtures::{ago, split_fleet};
use crate::output::uncoloured;

#[test]
fn replicas_slices_and_handoffs_are_read_from_the_records() {
    let overview = Overview::new(&Checkup::new(&split_fleet(), ago(0)));
    let expected = "\
Controller     2 active
Repo-server    no replica has reported on it
Redis          no replica has reported on it
Clusters       2 unreported
Applications   103 deployed

REPLICA        ID         STATE            SHARD   AGE   RENEWED   CLUSTERS   APPS   CACHE   WORK
controller-0   11111111   active,planner   0       10m   1s        2          47     -       -
controller-1   22222222   active           1       10m   1s        1          56     -       -

CLUSTER   SLICE               APPS   OWNER          SINCE   STATE
big       00000000-7fffffff   44     controller-0   5m      owned
big       80000000-ffffffff   56     controller-1   5m      owned
small     all                 3      controller-0   5m      moving to controller-1

MOVED   CLUSTER   FROM           TO             BECAUSE
5m      big       controller-0   controller-1   its cluster is too large for one replica
";
    assert_eq!(uncoloured(&overview), expected);
    assert!(overview.is_sound());
}

#[test]
fn what_a_silent_replica_holds_is_unowned_although_nobody_evicted_it() {
    let overview = Overview::new(&Checkup::new(&split_fleet(), ago(-30)));
    let slices = overview.clusters.iter().flat_map(|cluster| &cluster.slices);
    assert_eq!(
        slices.map(|it| it.standing).collect::<Vec<_>>(),
        [Standing::Unowned; 3]
    );
    assert_eq!(overview.replicas[0].state, "silent");
    assert!(!overview.is_sound());
}
