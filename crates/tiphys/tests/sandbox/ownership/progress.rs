//! A status that is not being checked stops being green.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use tiphys_sandbox::fleet::{Fleet, Owners, Workload};
use tiphys_sandbox::{
    Argo, Context, Controller, PATIENCE, Redis, RepoServer, Result, Value, json, wait_until,
};

use crate::support::tiphys;

/// A replica that would wait an hour for its own repo-server, whose Git can be made to hang.
struct Wedgeable {
    replica: Controller,
    /// Git hangs while this file exists.
    wedge: PathBuf,
    _services: (RepoServer, Redis),
}

impl Wedgeable {
    fn start(argo: &Argo, args: [&str; 2]) -> Result<Self> {
        let sandbox = argo.sandbox();
        let folder = sandbox.new_folder("hanging-git")?;
        let script = folder.join("git-upload-pack");
        fs::write(
            &script,
            "#!/bin/sh\nwhile [ -e \"$WEDGE\" ]; do sleep 1; done\nexec git upload-pack \"$@\"\n",
        )?;
        fs::set_permissions(script, PermissionsExt::from_mode(0o755))?;
        let (wedge, mut path) = (folder.join("wedge"), folder.into_os_string());
        path.extend([":".into(), sandbox.programs().search_path()]);

        // With a Redis of its own, so that it holds no lock that the other repo-server needs.
        let redis = Redis::start(sandbox)?;
        let repo_server = RepoServer::start_with(sandbox, &redis, |launch| {
            launch
                .env("PATH", path)
                .env("WEDGE", &wedge)
                .arg("--revision-cache-expiration=1s")
        })?;
        let replica = (argo.controller(&tiphys()).args(args))
            .arg("--repo-server-timeout-seconds=3600")
            .arg(format!("--repo-server={}", repo_server.address()))
            .start()?;
        Ok(Self {
            replica,
            wedge,
            _services: (repo_server, redis),
        })
    }
}

fn is_unknown(application: &Value) -> bool {
    let status = &application["status"];
    status["sync"]["status"] == "Unknown"
        && status["health"]["status"] == "Unknown"
        && status["conditions"][0].is_object()
}

#[test]
fn renders_within_their_time_out_are_no_stall() -> Result<()> {
    let argo = Argo::on_shared_hub("wedged")?;
    // More on each replica than it has workers, counting those that it keeps for users.
    let fleet = Fleet::manual(&argo, &[12; 2])?;
    let wedged = Wedgeable::start(&argo, ["--status-processors=1", "--operation-processors=1"])?;
    let _other = argo.controller(&tiphys()).ordinal(1, 2).start()?;
    let is_halved = |owners: &Owners| owners.of_replica(wedged.replica.user()).len() == 12;
    let before = fleet.wait_for_owners("both to have work", is_halved)?;

    fs::write(&wedged.wedge, "")?;
    let names = fleet.applications();
    names.iter().try_for_each(|it| argo.request_refresh(it))?;
    // Longer than the minute without progress after which a replica gives up its slices.
    std::thread::sleep(Duration::from_secs(75));
    let waiting = argo.applications().list()?;
    let waiting = waiting
        .iter()
        .filter(|it| it["metadata"]["annotations"].is_object());
    assert_eq!(waiting.count(), 12);

    fs::remove_file(&wedged.wedge)?;
    assert_eq!(fleet.census()?, before);
    Ok(())
}

#[test]
fn a_status_that_is_not_being_checked_turns_unknown_and_later_green_again() -> Result<()> {
    let argo = Argo::on_shared_hub("unknown")?;
    let _fleet = Fleet::automated(&argo, &[1])?;
    let wedged = Wedgeable::start(&argo, ["--app-resync=3", "--app-resync-jitter=0"])?;
    let wait = |seconds| {
        argo.cli(&[
            "app",
            "wait",
            "c0-0",
            "--sync",
            "--health",
            "--timeout",
            seconds,
        ])
    };
    wait("170")?.success()?;

    fs::write(&wedged.wedge, "")?;
    argo.applications()
        .wait("c0-0", "Unknown, with a reason", is_unknown)?;
    assert_ne!(wait("1")?.code, Some(0));

    fs::remove_file(&wedged.wedge)?;
    wait("170")?.success()?;
    assert_eq!(
        argo.wait_synced("c0-0")?["status"]["conditions"],
        Value::Null
    );
    Ok(())
}

#[test]
fn paused_applications_and_clusters_are_left_alone() -> Result<()> {
    let argo = Argo::on_shared_hub("paused")?;
    let fleet = Fleet::automated(&argo, &[2, 1])?;
    let controller = argo
        .controller(&tiphys())
        .args(["--app-resync=2", "--app-resync-jitter=0"]);
    let replica = controller.start()?;
    argo.wait_all("Synced", Argo::is_synced)?;

    replica.stop()?;
    let pause = |value: Value| {
        let patch =
            json!({"metadata": {"annotations": {"argocd.argoproj.io/skip-reconcile": value}}});
        argo.applications()
            .patch("c0-1", &patch)
            .and(argo.secrets().patch("c1", &patch))
    };
    pause("true".into())?;
    let start = Timestamp::now();
    let paused = ["c0-1".to_owned(), "c1-0".to_owned()];
    paused
        .iter()
        .try_for_each(|name| argo.request_refresh(name))?;
    let revision = fleet.commit("second")?;
    let _replica = controller.start()?;

    // Far more than the three periods after which an unpaused one would be marked stale.
    wait_until("ten periods of resync", || {
        let last = fleet
            .history(start)?
            .writes()
            .last()
            .map(|write| write.received);
        Ok(last.is_some_and(|last| last.duration_since(start).as_secs() >= 20))
    })?;
    assert_eq!(
        fleet
            .history(start)?
            .attempts()
            .find(|attempt| attempt.name != "c0-0"),
        None
    );
    assert_eq!(
        argo.api()
            .objects("v1", "ConfigMap", &fleet.namespace("c1"))
            .get("map-0")?["data"]["value"],
        "first"
    );

    pause(Value::Null)?;
    Owners::census(&argo, &fleet.applications())?;
    argo.wait_all("Synced to the new commit", |application| {
        Argo::is_synced(application) && application["status"]["sync"]["revision"] == *revision
    })
}

/// The test plays the poison: it kills whoever owns the Application, twice.
#[test]
fn a_slice_that_outlives_two_owners_turns_unknown_and_is_retried() -> Result<()> {
    let (fleet, replicas) = super::start("poison", &[1], Workload::StatefulSet, 3)?;
    let mut owners = fleet.census()?;
    let changes = fleet.argo().applications().watch()?;
    for _ in 0..2 {
        let owner = replicas
            .iter()
            .find(|replica| Some(replica.user()) == owners.of("c0-0"));
        owner.context("it has no one owner")?.kill();
        owners = fleet.census()?;
    }

    let mut statuses = std::iter::from_fn(|| Some(changes.next(PATIENCE).ok()??.1));
    let unknown = statuses
        .find(is_unknown)
        .context("it never turned Unknown")?;
    let reason = unknown["status"]["conditions"][0]["message"].to_string();
    assert!(reason.contains("2 replicas in a row crashed"), "{reason}");
    let retried = statuses
        .find(|application| !is_unknown(application))
        .context("it stayed Unknown")?;
    assert_eq!(retried["status"]["sync"]["status"], "OutOfSync");
    Ok(())
}
