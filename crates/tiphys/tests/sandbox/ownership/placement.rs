//! Who gets what, and what moves when things change.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use tiphys_sandbox::fleet::{Fleet, Owners, Replicas, Workload};
use tiphys_sandbox::{
    Argo, Context, Controller, Result, Value, ensure, json, wait_for, wait_until, wait_within,
};

use super::{assert_no_overlap, start};
use crate::support::{tiphys, tiphys_command};

/// argoproj/argo-cd#29476, where 26 clusters move and four end with two owners or none.
#[test]
fn adding_and_removing_a_cluster_moves_no_other() -> Result<()> {
    let (mut fleet, replicas) = start("ten", &[1; 47], Workload::StatefulSet, 10)?;
    let before = fleet.wait_for_owners("every replica to own 4 or 5 clusters", |owners| {
        owners.loads().len() == replicas.len()
            && owners.loads().values().all(|load| (4..=5).contains(load))
    })?;
    let start = Timestamp::now();

    fleet.add_cluster(1)?;
    let added = fleet.census()?;
    assert_eq!(
        (added.len(), added.contested(), added.moved_since(&before)),
        (48, vec![], vec![])
    );

    // From a replica that keeps 4, so that balance asks for nothing.
    let (busiest, _) = added
        .loads()
        .into_iter()
        .max_by_key(|(_, load)| *load)
        .context("no owner")?;
    let cluster = fleet
        .clusters()
        .into_iter()
        .find(|cluster| added.of_cluster(cluster).contains(busiest));
    fleet.remove_cluster(&cluster.context("no cluster")?)?;
    outlast_a_planning_round(&fleet, &replicas)?;
    let removed = fleet.census()?;
    assert_eq!(
        (
            removed.len(),
            removed.contested(),
            removed.moved_since(&added)
        ),
        (47, vec![], vec![])
    );
    assert_eq!(fleet.history(start)?.changes_of_writer(), []);
    Ok(())
}

/// Waits for three renewals by each replica, which is longer than the planner ever rests.
fn outlast_a_planning_round(fleet: &Fleet, replicas: &[Controller]) -> Result<()> {
    let start = Timestamp::now();
    wait_until("a planning round", || {
        let history = fleet.history(start)?;
        Ok(replicas.iter().all(|replica| {
            history
                .lease_writes()
                .filter(|write| write.user == replica.user())
                .count()
                > 3
        }))
    })
}

/// argoproj/argo-cd#9633. `cargo bench-ownership` runs it at five times the size.
#[test]
fn a_cluster_with_most_of_the_applications_is_split_until_it_shrinks() -> Result<()> {
    let (mut fleet, replicas) = start("split", &[2, 10, 100], Workload::StatefulSet, 3)?;
    let owners = fleet.wait_for_owners(
        "the busiest to have at most 1.15 times the mean",
        |owners| owners.skew(3) <= 1.15,
    )?;
    assert_eq!(
        ["c0", "c1", "c2"].map(|cluster| owners.of_cluster(cluster).len()),
        [1, 1, 3]
    );
    outlast_a_planning_round(&fleet, &replicas)?;
    assert!(fleet.census()?.skew(3) <= 1.15);

    fleet.remove_applications("c2", 92)?;
    fleet.wait_for_owners("it to be merged again", |owners| {
        owners.of_cluster("c2").len() == 1
    })?;
    assert_no_overlap(&fleet)
}

/// argoproj/argo-cd#9633.
#[test]
fn eight_clusters_on_eight_replicas_get_one_each() -> Result<()> {
    let (fleet, replicas) = start("eight", &[2; 8], Workload::StatefulSet, 8)?;
    fleet.wait_for_balance(&replicas, 2)?;
    assert_no_overlap(&fleet)
}

/// argoproj/argo-cd#9633.
#[test]
fn an_exclusive_pin_gets_a_replica_to_itself() -> Result<()> {
    let (fleet, replicas) = start("exclusive", &[1; 7], Workload::StatefulSet, 3)?;
    fleet.wait_for_balance(&replicas, 3)?;
    let annotations = json!({"tiphys/exclusive": "true"});
    fleet.argo().secrets().patch(
        "c4",
        &json!({"metadata": {"annotations": annotations}, "stringData": {"shard": "1"}}),
    )?;
    fleet.wait_for_owners("replica 1 to have c4 alone", |owners| {
        owners.of_replica(replicas[1].user()) == ["c4-0"]
    })?;

    // A shard with no replica is served by the others.
    replicas[1].stop()?;
    assert_eq!(fleet.census()?.loads().len(), 2);
    assert_no_overlap(&fleet)
}

/// argoproj/argo-cd#24147 and #14428.
#[test]
fn scaling_needs_no_edit_restarts_nobody_and_moves_little() -> Result<()> {
    let (fleet, mut replicas) = start("scaling", &[1; 10], Workload::StatefulSet, 1)?;
    let alone = fleet.wait_for_balance(&replicas, 10)?;

    replicas.scale(3)?;
    fleet.wait_for_balance(&replicas, 4)?;
    // Balance needs 6 moves, and may take a quarter more.
    let moves = fleet
        .history(Timestamp::UNIX_EPOCH)?
        .changes_of_writer()
        .len();
    assert!((6..=7).contains(&moves), "{moves}");

    replicas.scale(1)?;
    assert_eq!(fleet.census()?, alone);
    assert_eq!(replicas[0].complaints(), [""; 0]);
    assert_no_overlap(&fleet)
}

/// argoproj/argo-cd#28558 and #18118.
#[test]
fn secrets_that_are_rewritten_deleted_or_duplicated_move_nothing() -> Result<()> {
    let (mut fleet, replicas) = start("secrets", &[1; 6], Workload::StatefulSet, 3)?;
    let argo = fleet.argo().clone();
    let before = fleet.wait_for_balance(&replicas, 2)?;

    fleet.remove_cluster("c5")?;
    let server = &fleet.destination("c0")?.server;
    for round in 0..10 {
        let mut duplicate =
            argo.cluster_secret(&format!("twin-{round}"), server, argo.hub().token());
        duplicate["stringData"]["namespaces"] = fleet.namespace("c0").into();
        argo.api().create(&duplicate)?;
        for cluster in fleet.clusters() {
            argo.secrets().patch(
                &cluster,
                &json!({"metadata": {"labels": {"round": round.to_string()}}}),
            )?;
        }
    }
    // A new UID is a new cluster ID to stock.
    let mut secret = argo.secrets().get("c1")?;
    argo.secrets().delete("c1")?;
    secret["metadata"] = json!({"name": "c1", "namespace": argo.namespace(), "labels": secret["metadata"]["labels"]});
    argo.api().create(&secret)?;

    outlast_a_planning_round(&fleet, &replicas)?;
    assert_eq!(fleet.census()?.moved_since(&before), [""; 0]);
    let doctor = tiphys_command(&argo)?.arg("doctor").run()?;
    assert!(
        doctor.code == Some(1) && doctor.stdout.contains("twin-0"),
        "{doctor:?}"
    );
    Ok(())
}

#[test]
fn no_wrong_pin_count_or_host_name_leaves_an_application_unowned() -> Result<()> {
    let argo = Argo::on_shared_hub("wrong")?;
    let fleet = Fleet::manual(&argo, &[1; 8])?;
    for (cluster, pin) in [("c0", "-1"), ("c1", "99"), ("c2", "two"), ("c3", "3")] {
        fleet.pin(cluster, pin)?;
    }
    // Told of four replicas, of which there are three: shard 4, a nameless one and a second shard 4.
    let controller = argo
        .controller(&tiphys())
        .arg("--sharding-method=round-robin");
    let replicas = [
        controller.clone().ordinal(4, 4).start()?,
        controller
            .clone()
            .ordinal(0, 4)
            .host_name("laptop")
            .start()?,
        controller
            .clone()
            .ordinal(1, 4)
            .env("ARGOCD_CONTROLLER_SHARD", 4)
            .start()?,
    ];
    fleet.wait_for_owners("one owner each", |_| true)?;
    wait_until("the planner to have seen the pins", || {
        Ok(replicas
            .iter()
            .any(|it| it.log().contains("pinned to shard 99")))
    })?;
    outlast_a_planning_round(&fleet, &replicas)?;

    let warnings = |replica: &Controller, text| {
        replica
            .complaints()
            .iter()
            .filter(|line| line.contains(text))
            .count()
    };
    assert_eq!(warnings(&replicas[0], "this replica is shard 4"), 1);
    assert_eq!(warnings(&replicas[1], "does not end in a shard number"), 1);
    assert_eq!(warnings(&replicas[2], "this replica is shard 4"), 1);
    for text in ["pinned to shard -1", "pinned to shard 99"] {
        assert_eq!(
            replicas
                .iter()
                .map(|replica| warnings(replica, text))
                .sum::<usize>(),
            1,
            "{text}"
        );
    }
    assert_no_overlap(&fleet)
}

/// The shard of each cluster's URL, according to the stock binary.
fn stock_shards(argo: &Argo, method: &str, replicas: usize) -> Result<BTreeMap<String, usize>> {
    let table = (argo.sandbox().launch("argocd")?)
        .env("KUBECONFIG", argo.kubeconfig())
        .env("REDIS_PASSWORD", argo.redis()?.password())
        .args([
            "admin",
            "cluster",
            "stats",
            "--port-forward-redis=false",
            "--sharding-method",
            method,
        ])
        .args([
            format!("--replicas={replicas}"),
            format!("--redis={}", argo.redis()?.address()),
        ])
        .run()?
        .success()?;
    let row = |line: &str| {
        let mut words = line.split_whitespace();
        Some((words.next()?.to_owned(), words.next()?.parse().ok()?))
    };
    Ok(table.lines().filter_map(row).collect())
}

/// argoproj/argo-cd#24515 and #11537.
#[test]
fn the_stock_methods_give_the_shards_that_the_stock_binary_names() -> Result<()> {
    for method in ["legacy", "round-robin", "consistent-hashing"] {
        let argo = Argo::on_shared_hub("methods")?;
        let mut fleet = Fleet::manual(&argo, &[1; 9])?;
        let controller = argo
            .controller(&tiphys())
            .arg(format!("--sharding-method={method}"));
        let replicas = Replicas::start(controller, Workload::StatefulSet, 3)?;
        fleet.census()?;
        fleet.add_cluster(1)?;
        fleet.add_applications("c2", 5)?;
        fleet.add_applications("c7", 2)?;

        let shards = stock_shards(&argo, method, 3)?;
        let mut expected = BTreeMap::new();
        for cluster in fleet.clusters() {
            let shard = shards[&fleet.destination(&cluster)?.server];
            expected.insert(cluster, BTreeSet::from([replicas[shard].user()]));
        }
        let is_expected = |owners: &Owners| {
            expected
                .iter()
                .all(|(cluster, owner)| owners.of_cluster(cluster) == *owner)
        };
        let owners =
            fleet.wait_for_owners(&format!("{method} to give {expected:?}"), is_expected)?;

        // While the shared hub holds up renewals, it reports the owner as silent.
        let why = wait_for("`why` to find nothing wrong", || {
            let why = tiphys_command(&argo)?.args(["why", "c2-0"]).run()?;
            why.success().map(Some)
        })?;
        let owner = replicas
            .iter()
            .find(|replica| Some(replica.user()) == owners.of("c2-0"))
            .context("no owner")?;
        assert!(why.contains(owner.host_name()), "{why}");
        assert_no_overlap(&fleet)?;
    }
    Ok(())
}

#[test]
fn the_shard_config_map_is_a_view_that_nothing_depends_on() -> Result<()> {
    const NAME: &str = "argocd-app-controller-shard-cm";

    let (fleet, mut replicas) = start("view", &[1; 4], Workload::Deployment, 2)?;
    let maps = fleet.argo().config_maps();
    let wait_for_view = |replicas: &Replicas| {
        wait_for("the ConfigMap to name the replicas", || {
            let map = maps.get(NAME)?;
            let slots: Vec<Value> = serde_json::from_str(
                map["data"]["shardControllerMapping"]
                    .as_str()
                    .unwrap_or_default(),
            )?;
            let names: BTreeSet<_> = slots
                .iter()
                .map(|slot| slot["ControllerName"].as_str())
                .collect();
            let is_right = names
                == replicas
                    .iter()
                    .map(|replica| Some(replica.host_name()))
                    .collect()
                && slots
                    .iter()
                    .zip(0..)
                    .all(|(slot, number)| slot["ShardNumber"] == number)
                && slots.iter().all(|slot| {
                    slot["HeartbeatTime"]
                        .as_str()
                        .is_some_and(|time| time.parse::<Timestamp>().is_ok())
                });
            ensure!(is_right, "it holds {slots:?}");
            Ok(Some(()))
        })
    };
    wait_for_view(&replicas)?;
    replicas.restart(0)?;
    let before = fleet.wait_for_balance(&replicas, 2)?;

    maps.patch(NAME, &json!({"data": {"shardControllerMapping": "[{\"ShardNumber\":0,\"ControllerName\":\"ghost\""}}))?;
    wait_for_view(&replicas)?;
    assert_eq!(fleet.census()?, before);
    Ok(())
}

/// argoproj/argo-cd#21195.
#[test]
#[ignore = "takes six minutes, because load is measured for three before it counts"]
fn equal_clusters_of_unequal_cost_are_parted_once_and_for_all() -> Result<()> {
    let (fleet, replicas) = start("unequal", &[2; 6], Workload::StatefulSet, 2)?;
    let owners = fleet.wait_for_balance(&replicas, 6)?;
    let mut noisy = fleet.clusters();
    noisy.retain(|cluster| owners.of_cluster(cluster).contains(replicas[0].user()));
    noisy.truncate(2);
    let busy = noisy.iter().map(|cluster| format!("{cluster}-0"));
    let _noise = fleet.keep_asking(busy.collect(), Duration::from_millis(100));

    let census_after = |pause| {
        std::thread::sleep(Duration::from_secs(pause));
        fleet.census()
    };
    wait_within(
        Duration::from_mins(10),
        "the noisy clusters to be parted",
        || {
            let owners = census_after(10)?;
            Ok(owners
                .of_cluster(&noisy[0])
                .is_disjoint(&owners.of_cluster(&noisy[1]))
                .then_some(()))
        },
    )?;
    let parted = census_after(20)?;
    assert_eq!(census_after(120)?, parted);
    assert_no_overlap(&fleet)
}

#[test]
#[ignore = "takes seven minutes, because load is reported after three and acted on after five"]
fn load_that_is_negligible_moves_nothing() -> Result<()> {
    let (fleet, replicas) = start("idle", &[1; 6], Workload::StatefulSet, 3)?;
    let before = fleet.wait_for_balance(&replicas, 2)?;
    let _asking = fleet.keep_asking(vec!["c0-0".into()], Duration::from_secs(2));
    std::thread::sleep(Duration::from_secs(400));
    let reports = fleet.argo().leases().list()?.into_iter();
    let reports = reports.filter_map(|it| {
        Some(
            it["metadata"]["annotations"]["tiphys/loads"]
                .as_str()?
                .to_owned(),
        )
    });
    let reports = Vec::from_iter(reports.filter(|it| !it.is_empty()));
    assert_eq!(fleet.census()?, before, "{reports:?}");
    assert_eq!(reports.len(), replicas.len());
    Ok(())
}
