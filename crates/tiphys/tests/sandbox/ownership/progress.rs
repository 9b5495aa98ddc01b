//! A status that is not being checked stops being green.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use tiphys_sandbox::fleet::{Fleet, Owners};
use tiphys_sandbox::*;

use crate::support::{create_pod, tiphys};

const QUICK_RESYNC: [&str; 2] = ["--app-resync=3", "--app-resync-jitter=0"];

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
    let wedged = Wedgeable::start(&argo, QUICK_RESYNC)?;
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

fn wait_unknown(argo: &Argo, cause: &str) -> Result<Value> {
    argo.applications().wait(
        "c0-0",
        &format!("Unknown because of {cause}"),
        |application| {
            is_unknown(application)
                && application["status"]["conditions"]
                    .to_string()
                    .contains(cause)
        },
    )
}

#[test]
fn a_replica_that_may_not_write_its_lease_is_not_ready_and_ends_the_green() -> Result<()> {
    let argo = Argo::on_shared_hub("forbidden")?;
    let (fleet, gateway) = (Fleet::automated(&argo, &[1])?, Gateway::to(argo.hub())?);
    let replica = argo
        .controller(&tiphys())
        .through(&gateway)
        .args(QUICK_RESYNC)
        .start()?;
    argo.wait_synced("c0-0")?;

    gateway.set(Trouble::LeasesForbidden);
    wait_unknown(&argo, "the gateway says Forbidden")?;
    let maps = argo
        .api()
        .objects("v1", "ConfigMap", &fleet.namespace("c0"));
    maps.delete("map-0")?;
    let health = wait_for("it not to be ready", || {
        Ok(Some(replica.get("/healthz")?).filter(|it| it.status == 503))
    })?;
    assert!(health.body.contains("no valid Lease"), "{health:?}");

    gateway.set(Trouble::None);
    maps.wait("map-0", "healed", |_| true)?;
    argo.wait_synced("c0-0")?;
    replica.wait_ready()
}

/// The pod has no process, as on a dead node, and nothing in its image's name gives it away.
#[test]
fn a_stock_pod_keeps_tiphys_aside_and_is_named_once_it_checks_nothing() -> Result<()> {
    const NAME: &str = "argocd-application-controller";

    let argo = Argo::on_shared_hub("stuck")?;
    let fleet = Fleet::automated(&argo, &[1])?;
    create_pod(&argo, "stock-0", NAME, "registry/tiphys/argocd:v3.4.3")?;
    let stock = argo
        .controller(&Implementation::Stock)
        .host_name("stock-0")
        .start()?;
    argo.wait_synced("c0-0")?;
    stock.kill();

    let start = Timestamp::now();
    create_pod(
        &argo,
        &format!("{NAME}-0"),
        NAME,
        "registry/tiphys/controller:1",
    )?;
    let _replica = argo.controller(&tiphys()).args(QUICK_RESYNC).start()?;
    wait_unknown(&argo, "stock-0")?;
    assert!(
        fleet
            .history(start)?
            .writes()
            .all(|it| it.unknown.is_some())
    );

    argo.api()
        .objects("v1", "Pod", argo.namespace())
        .delete("stock-0")?;
    argo.wait_synced("c0-0").map(drop)
}

#[test]
fn a_check_that_is_dated_in_the_future_does_not_stop_resyncs() -> Result<()> {
    let argo = Argo::on_shared_hub("future")?;
    let fleet = Fleet::automated(&argo, &[1])?;
    let _replica = argo.controller(&tiphys()).args(QUICK_RESYNC).start()?;
    argo.wait_synced("c0-0")?;
    let ahead = Timestamp::from_second(Timestamp::now().as_second() + 3_600)?;
    argo.applications()
        .patch("c0-0", &json!({"status": {"reconciledAt": ahead}}))?;
    let start = Timestamp::now();
    wait_until("three resyncs", || {
        Ok(fleet.history(start)?.writes().count() >= 3)
    })
}
