//! `status`, `why`, `drain`, `wait` and `doctor` on a fleet of Tiphys, checked against the audit log.

use tiphys_sandbox::fleet::{Fleet, Replicas, Workload};
use tiphys_sandbox::*;

use crate::support::{run_tiphys, tiphys, tiphys_command, tiphys_json};

#[test]
fn the_commands_tell_the_truth_about_a_fleet_and_drain_moves_its_work() -> Result<()> {
    let argo = Argo::on_shared_hub("commands")?;
    let fleet = Fleet::automated(&argo, &[2, 2])?;
    let replicas = Replicas::start(argo.controller(&tiphys()), Workload::StatefulSet, 2)?;
    let owners = fleet.wait_for_balance(&replicas, 2)?;
    let watcher = tiphys_command(&argo)?.args(["status", "--watch"]).spawn()?;

    for replica in replicas.iter() {
        for app in owners.of_replica(replica.user()) {
            assert_eq!(
                tiphys_json(&argo, &["why", &app])?["owner"]["host"],
                replica.host_name()
            );
        }
    }
    run_tiphys(&argo, &["status"])?.success()?;
    assert_eq!(run_tiphys(&argo, &["doctor"])?.success()?, "");
    assert_eq!(
        tiphys_json(&argo, &["plan"])?["today"]["spread"]["applications"],
        json!([2, 2])
    );
    let commit = fleet.commit("second")?;
    run_tiphys(&argo, &["wait", "c0-0", "c1-1", "--revision", &commit])?.success()?;

    let [first, second] = [0, 1].map(|index| replicas[index].host_name());
    run_tiphys(&argo, &["drain", first])?.success()?;
    assert_eq!(fleet.census()?.of_replica(replicas[1].user()).len(), 4);
    let moved = &owners.of_replica(replicas[0].user())[0];
    assert_eq!(
        tiphys_json(&argo, &["why", moved])?["owner"]["reason"],
        "its owner was drained"
    );
    assert_eq!(run_tiphys(&argo, &["drain", second])?.code, Some(2));
    wait_until("the watch to show it", || {
        Ok(watcher.log().contains("its owner was drained"))
    })?;

    run_tiphys(&argo, &["drain", first, "--undo"])?.success()?;
    fleet.wait_for_balance(&replicas, 2)?;

    // With no replica left, nobody evicts the dead or marks their Applications.
    replicas.iter().for_each(|replica| replica.kill());
    assert_eq!(
        run_tiphys(&argo, &["wait", "c0-0", "--timeout=1s"])?.code,
        Some(1)
    );
    wait_until("status to notice", || {
        Ok(run_tiphys(&argo, &["status"])?.code == Some(1))
    })?;
    wait_until("doctor to notice", || {
        Ok(tiphys_json(&argo, &["doctor"])?["findings"][0]["kind"] == "no-controller")
    })
}

#[test]
fn a_command_that_cannot_run_exits_with_2_and_says_what_to_try() -> Result<()> {
    let argo = Argo::on_shared_hub("mistakes")?;
    let nowhere = format!("--server=https://{}", argo.nowhere());
    for (args, expected) in [
        (
            &["doctor", "-n", "kube-public"][..],
            "name Argo CD's namespace with -n",
        ),
        (&["doctor", &nowhere], "cannot list"),
        (&["status"], "no replica of Tiphys has run"),
        (&["why", "typo"], "there is no Application typo"),
        (&["wait", "typo"], "there is no Application typo"),
        (&["drain", "typo"], "there is no live replica typo"),
        (&["plan"], "give the number of replicas with --replicas"),
    ] {
        let output = run_tiphys(&argo, args)?;
        assert!(
            output.code == Some(2) && output.stderr.contains(expected),
            "{args:?}: {}",
            output.stderr
        );
    }
    Ok(())
}
