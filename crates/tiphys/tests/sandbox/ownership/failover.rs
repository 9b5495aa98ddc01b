//! Replicas start, restart, die and freeze.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use tiphys_sandbox::fleet::{Fleet, Replicas, Workload};
use tiphys_sandbox::{Argo, Context, Result, Value, wait_for, wait_until};

use super::{assert_no_overlap, start};
use crate::support::tiphys;

const ASKING_PAUSE: Duration = Duration::from_millis(500);

#[test]
fn a_healthy_start_logs_no_warning() -> Result<()> {
    for (workload, count) in [
        (Workload::StatefulSet, 1),
        (Workload::StatefulSet, 3),
        (Workload::Deployment, 2),
    ] {
        let argo = Argo::on_shared_hub("healthy")?;
        let fleet = Fleet::automated(&argo, &[1; 6])?;
        let replicas = Replicas::start(argo.controller(&tiphys()), workload, count)?;
        argo.wait_all("Synced", Argo::is_synced)?;
        fleet.wait_for_balance(&replicas, 6 / count)?;
        for replica in replicas.iter() {
            assert_eq!(replica.complaints(), [""; 0], "{count} of a {workload:?}");
        }
    }
    Ok(())
}

/// argoproj/argo-cd#20965, where the new pod holds shard -1 until it is restarted again.
#[test]
fn a_pod_that_replaces_a_living_one_takes_work_and_so_does_each_of_a_rollout() -> Result<()> {
    let (fleet, mut replicas) = start("rollout", &[1; 12], Workload::Deployment, 3)?;
    fleet.wait_for_balance(&replicas, 4)?;
    let asking = fleet.keep_asking(fleet.applications(), ASKING_PAUSE);

    let predecessor = replicas.replace(0)?;
    fleet.wait_for_owners("the new pod to work beside the old", |owners| {
        !owners.of_replica(replicas[0].user()).is_empty()
    })?;
    assert!(predecessor.stop()?.success());
    let rolled = replicas.roll()?;
    drop(asking);

    fleet.wait_for_balance(&replicas, 4)?;
    let history = fleet.history(Timestamp::UNIX_EPOCH)?;
    fleet.argo().wait_all("refreshed", Argo::is_refreshed)?;
    for pod in rolled.iter().chain([&predecessor]).chain(replicas.iter()) {
        assert!(pod.exit_status().is_none_or(|status| status.success()));
    }
    // No pod was waited out: each gave its slices away itself.
    assert_eq!(history.evictions().first(), None);
    assert_no_overlap(&fleet)
}

/// argoproj/argo-cd#20620, where replica 0 starts by claiming everything and fails others' syncs.
#[test]
fn a_restarting_replica_never_writes_the_applications_of_others() -> Result<()> {
    let argo = Argo::on_shared_hub("restarts")?;
    let fleet = Fleet::automated(&argo, &[2; 6])?;
    // Pins make "the Applications of others" the same set throughout.
    for (index, cluster) in fleet.clusters().iter().enumerate() {
        fleet.pin(cluster, &(index % 3).to_string())?;
    }
    let mut replicas = Replicas::start(argo.controller(&tiphys()), Workload::StatefulSet, 3)?;
    let before = fleet.wait_for_owners("the pins to be followed", |owners| {
        (0..6).all(|index| {
            owners.of_cluster(&format!("c{index}")) == [replicas[index % 3].user()].into()
        })
    })?;
    let others = [
        before.of_replica(replicas[1].user()),
        before.of_replica(replicas[2].user()),
    ]
    .concat();

    let start = Timestamp::now();
    let mut revision = String::new();
    for round in 0..6 {
        revision = fleet.commit(&round.to_string())?;
        others
            .iter()
            .try_for_each(|name| argo.request_refresh(name))?;
        if round == 3 {
            replicas[0].kill();
        }
        replicas.restart(0)?;
    }
    fleet.census()?;
    argo.wait_all("Synced to the last commit", |application| {
        Argo::is_synced(application)
            && application["status"]["sync"]["revision"] == *revision
            && application["status"]["operationState"]["phase"] == "Succeeded"
    })?;

    let history = fleet.history(start)?;
    let attempts: Vec<_> = history
        .attempts()
        .filter(|attempt| others.contains(&attempt.name))
        .collect();
    assert!(attempts.len() > others.len());
    for attempt in attempts {
        assert_eq!(
            Some(attempt.user.as_str()),
            before.of(&attempt.name),
            "{attempt:?}"
        );
    }
    assert_no_overlap(&fleet)
}

#[test]
fn the_applications_of_a_killed_replica_go_to_the_others_and_no_more_move() -> Result<()> {
    let (fleet, replicas) = start("killed", &[2; 6], Workload::StatefulSet, 3)?;
    let before = fleet.wait_for_balance(&replicas, 4)?;

    replicas[0].kill();
    let after = fleet.census()?;
    assert_eq!(
        after.moved_since(&before),
        before.of_replica(replicas[0].user())
    );
    assert_eq!(
        after.loads(),
        [(replicas[1].user(), 6), (replicas[2].user(), 6)].into()
    );
    assert_no_overlap(&fleet)
}

#[test]
fn a_replica_frozen_past_its_lease_starts_no_write_for_what_it_lost() -> Result<()> {
    let argo = Argo::on_shared_hub("frozen")?;
    let fleet = Fleet::automated(&argo, &[2; 4])?;
    let replicas = Replicas::start(argo.controller(&tiphys()), Workload::StatefulSet, 2)?;
    argo.wait_all("Synced", Argo::is_synced)?;
    let (frozen, other) = (&replicas[0], &replicas[1]);
    let lost = fleet
        .wait_for_balance(&replicas, 4)?
        .of_replica(frozen.user());

    // It will wake to a backlog of requests and of live changes, all for Applications that were its own.
    frozen.pause();
    let paused = Timestamp::now();
    let revision = fleet.commit("second")?;
    assert_eq!(fleet.census()?.loads(), [(other.user(), 8)].into());
    argo.wait_all("Synced to the new commit", |application| {
        Argo::is_synced(application) && application["status"]["sync"]["revision"] == *revision
    })?;
    let asking = fleet.keep_asking(lost, ASKING_PAUSE);
    let woken = Timestamp::now();
    frozen.resume();

    wait_until("it to rejoin and be given work", || {
        Ok(fleet
            .history(woken)?
            .writes()
            .any(|write| write.user == frozen.user()))
    })?;
    drop(asking);
    let (history, records) = (fleet.history(paused)?, fleet.records()?);
    for attempt in history
        .attempts()
        .filter(|attempt| attempt.user == frozen.user() && attempt.received > woken)
    {
        let was_handed_back = history.lease_writes().any(|write| {
            write.name == records[&attempt.name]
                && (woken..attempt.received).contains(&write.received)
        });
        assert!(was_handed_back, "{attempt:?}");
    }
    let prefix = fleet.namespace("");
    let cluster_writes = argo.hub().audit().events(|event| {
        event.is_write() && event.namespace.starts_with(&prefix) && event.received > woken
    })?;
    assert_eq!(cluster_writes, []);
    assert_no_overlap(&fleet)
}

#[test]
fn the_only_replica_does_not_wait_out_its_own_lease_after_a_kill() -> Result<()> {
    let (fleet, replicas) = start("restarted", &[2; 2], Workload::StatefulSet, 1)?;
    let mut outages = Vec::new();
    for _ in 0..5 {
        fleet.census()?;
        wait_reconciled(&fleet)?;
        let killed = Instant::now();
        replicas[0].restart()?;
        fleet.census()?;
        outages.push(killed.elapsed());
    }
    eprintln!("back after {outages:.1?}");
    // Without proof of death, an eviction comes 10 s or more after joining.
    let (mut joined, mut waits) = (Timestamp::MIN, Vec::new());
    for line in replicas[0]
        .log()
        .lines()
        .filter_map(|it| it.parse::<Value>().ok())
    {
        let time = || {
            line["time"]
                .as_str()
                .unwrap_or_default()
                .parse::<Timestamp>()
        };
        match line["msg"].as_str().unwrap_or_default() {
            "Joined the fleet" => joined = time()?,
            it if it.starts_with("Evicted") => waits.push(time()?.duration_since(joined).as_secs()),
            _ => {}
        }
    }
    waits.sort();
    assert!(waits.len() == 5 && waits[2] < 10, "{waits:?}");
    assert_no_alarm(&fleet)
}

#[test]
fn replicas_that_are_lost_one_after_another_are_plainly_taken_over() -> Result<()> {
    let (fleet, mut replicas) = start("spot", &[1], Workload::StatefulSet, 3)?;
    for _ in 0..3 {
        let owners = fleet.census()?;
        wait_reconciled(&fleet)?;
        let owner = replicas
            .iter()
            .position(|it| Some(it.user()) == owners.of("c0-0"));
        replicas
            .replace(owner.context("it has no one owner")?)?
            .kill();
    }
    fleet.census()?;
    assert_no_alarm(&fleet)?;
    assert_no_overlap(&fleet)
}

/// The test plays the poison: it kills each owner while the repo-server holds up its first render.
#[test]
fn a_slice_that_no_owner_gets_through_is_quarantined_and_retried() -> Result<()> {
    let (fleet, replicas) = start("poison", &[1], Workload::StatefulSet, 1)?;
    fleet.census()?;
    wait_reconciled(&fleet)?;
    let repo_server = fleet.argo().repo_server()?.process();
    repo_server.pause();
    let mut owner = slices(&fleet)?[0]["owner"].take();
    for strikes in 0..3 {
        replicas[0].restart()?;
        let mut slice = wait_for("a new owner", || {
            Ok(slices(&fleet)?.pop().filter(|it| it["owner"] != owner))
        })?;
        assert_eq!(slice["strikes"], strikes);
        owner = slice["owner"].take();
    }
    wait_until("an Event", || is_quarantine_announced(&fleet))?;
    repo_server.resume();
    wait_reconciled(&fleet)?;
    assert_eq!(slices(&fleet)?[0]["strikes"], 0);
    assert_eq!(
        fleet.history(Timestamp::UNIX_EPOCH)?.unknowns().first(),
        None
    );
    Ok(())
}

fn slices(fleet: &Fleet) -> Result<Vec<Value>> {
    let mut slices = Vec::new();
    for lease in fleet.argo().leases().list()? {
        if let Some(record) = lease["metadata"]["annotations"]["tiphys/record"].as_str() {
            slices.extend(
                record.parse::<Value>()?["slices"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .cloned(),
            );
        }
    }
    Ok(slices)
}

fn wait_reconciled(fleet: &Fleet) -> Result<()> {
    wait_until("each slice to be recorded as reconciled", || {
        Ok(slices(fleet)?.iter().all(|it| it["reconciled"] == true))
    })
}

fn is_quarantine_announced(fleet: &Fleet) -> Result<bool> {
    let argo = fleet.argo();
    let events = argo.api().objects("v1", "Event", argo.namespace()).list()?;
    Ok(events.iter().any(|it| it["reason"] == "Quarantined"))
}

fn assert_no_alarm(fleet: &Fleet) -> Result<()> {
    assert!(!is_quarantine_announced(fleet)?);
    assert_eq!(
        fleet.history(Timestamp::UNIX_EPOCH)?.unknowns().first(),
        None
    );
    Ok(())
}
