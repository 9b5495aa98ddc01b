//! A branch has one owner, whoever owns its members.

use std::time::Duration;

use tiphys_sandbox::fleet::{Replicas, Workload};

use super::*;
use crate::support::create_pod;

fn branch_owner(replicas: &Replicas) -> Result<usize> {
    wait_for("the branch has an owner", || {
        let running = replicas
            .iter()
            .enumerate()
            .filter(|(_, it)| it.is_running());
        let mut owners = running.filter(|(_, it)| {
            it.get("/metrics")
                .is_ok_and(|metrics| metrics.body.contains("tiphys_hydrator_branches 1"))
        });
        Ok(owners.next().map(|(index, _)| index))
    })
}

#[test]
fn one_replica_pushes_and_a_successor_finishes_and_corrects() -> Result<()> {
    let bench = Bench::new("one-owner")?;
    let argo = &bench.argo;
    let first = bench.commit(&["a", "b", "head"], "1")?;
    let far = argo
        .add_cluster("far", argo.hub(), &[&bench.namespace])?
        .server;
    for (cluster, shard) in [("c", "0"), ("far", "1")] {
        argo.secrets()
            .patch(cluster, &json!({"stringData": {"shard": shard}}))?;
    }
    bench.member("a", "env").create()?;
    bench
        .member("b", "env")
        .with(&json!({"spec": {"destination": {"server": far}}}))
        .create()?;
    let mut replicas = Replicas::start(bench.controller(&tiphys()), Workload::StatefulSet, 2)?;
    bench
        .hydrated("a", &first)
        .and(bench.hydrated("b", &first))?;

    // A webhook marks every member at once.
    let round = |names: &[&str], value: &str| {
        let dry_sha = bench.commit(names, value)?;
        names
            .iter()
            .try_for_each(|name| bench.ask(name).map(drop))?;
        names
            .iter()
            .try_for_each(|name| bench.hydrated(name, &dry_sha).map(drop))?;
        Result::<_>::Ok(dry_sha)
    };
    let mut last = first;
    for value in ["2", "3", "4", "5"] {
        last = round(&["a", "b"], value)?;
        assert_eq!(
            bench
                .calls_for("env")
                .iter()
                .filter(|call| call.text(4) == last)
                .count(),
            1
        );
    }

    // A second group on the branch names the same commits by another name.
    bench
        .member("head", "env")
        .with(&hydrator(json!({"drySource": {"targetRevision": "HEAD"}})))
        .create()?;
    bench.hydrated("head", &last)?;
    round(&["a", "b", "head"], "6")?;
    for name in ["a", "b", "head"] {
        assert!(bench.manifest("env", name)?.contains(r#""6""#), "{name}");
    }
    let (overlapped, rejected) = {
        let calls = bench.calls.lock();
        (calls.overlapped, calls.rejected)
    };
    assert_eq!((overlapped, rejected), (false, 0));
    argo.applications().delete("head")?;

    // The owner freezes with a call on its way, which arrives after its successor's.
    let owner = branch_owner(&replicas)?;
    bench.commit(&["a"], "stale")?;
    bench.hold("env", || bench.ask("a"))?;
    replicas[owner].pause();
    let newest = bench.commit(&["a"], "newest")?;
    let tip = bench.hydrated("a", &newest)?;
    bench.release()?;
    replicas[owner].resume();
    wait_until("the late commit has been overwritten", || {
        Ok(bench.hydrated("a", &newest)? != tip && bench.manifest("env", "a")?.contains("newest"))
    })?;
    assert!(
        bench
            .repo
            .git(&["show", "env~1:a/manifest.yaml"])?
            .contains("stale")
    );

    // The owner is killed in mid-run, and a commit comes that nobody is told of.
    replicas[owner].kill();
    replicas.replace(owner)?;
    bench.commit(&["b"], "interrupted")?;
    bench.hold("env", || bench.ask("b"))?;
    replicas[branch_owner(&replicas)?].kill();
    let unasked = bench.commit(&["b"], "unasked")?;
    bench
        .hydrated("a", &unasked)
        .and(bench.hydrated("b", &unasked))?;
    assert!(bench.manifest("env", "b")?.contains("unasked"));
    Ok(())
}

#[test]
fn a_canary_hydrates_only_branches_that_are_wholly_adopted_and_a_shadow_none() -> Result<()> {
    let bench = Bench::new("canary-hydrates")?;
    let argo = &bench.argo;
    let first = bench.commit(&["adopted", "shared", "left"], "1")?;
    let left = argo
        .add_cluster("left", argo.hub(), &[&bench.namespace])?
        .server;
    let marks = json!({"argocd.argoproj.io/skip-reconcile": "true", "tiphys/adopt": "true"});
    argo.secrets()
        .patch("c", &json!({"metadata": {"annotations": marks}}))?;
    bench.member("adopted", "ours").create()?;
    bench.member("shared", "theirs").create()?;
    bench
        .member("left", "theirs")
        .with(&json!({"spec": {"destination": {"server": left}}}))
        .create()?;

    let shadow = bench
        .controller(&tiphys())
        .subcommand("shadow")
        .args(["--once", "--timeout=1s"])
        .spawn()?;
    shadow.wait_exit()?;
    assert!(!shadow.log().contains("hydrator"), "{}", shadow.log());
    assert!(bench.calls.lock().received.is_empty());

    let _canary = bench.controller(&tiphys()).arg("--adopted-only").start()?;
    bench.hydrated("adopted", &first)?;
    bench.ask("shared")?;
    let shared = argo.refresh("shared")?;
    assert!(operation(&shared).is_null() && bench.calls_for("theirs").is_empty());
    assert_eq!(shared["metadata"]["annotations"][HYDRATE], "normal");
    Ok(())
}

/// The one slice of the branches, or else that of the cluster. Null while there is no such record.
fn slice(argo: &Argo, of_branches: bool) -> Result<Value> {
    let leases = argo.leases().list()?;
    let records = leases
        .iter()
        .map(|it| &it["metadata"]["annotations"]["tiphys/record"]);
    let mut records = records.filter_map(Value::as_str);
    let record = records.find(|it| it.contains("(hydrator)") == of_branches);
    Ok(record.unwrap_or("null").parse::<Value>()?["slices"][0].clone())
}

/// The test plays the poison: it kills each owner in its first run.
#[test]
fn a_branch_that_no_owner_gets_through_is_quarantined_alone() -> Result<()> {
    let bench = Bench::new("poison-branch")?;
    let argo = &bench.argo;
    let dry_sha = bench.commit(&["a"], "1")?;
    let controller = bench.start()?;
    bench.hold("env", || bench.member("a", "env").create())?;
    for strikes in 0..2 {
        wait_until("the Application to have been reconciled", || {
            Ok(slice(argo, false)?["reconciled"] == true)
        })?;
        assert_eq!(slice(argo, true)?["strikes"], strikes);
        bench.hold("env", || controller.restart().map(|()| Value::Null))?;
    }
    assert_eq!(slice(argo, true)?["strikes"], 2);
    assert_eq!(slice(argo, false)?["strikes"], 0);

    bench.release()?;
    wait_until("a retry to get through", || {
        Ok(slice(argo, true)?["strikes"] == 0 && bench.calls.lock().under_way.is_empty())
    })?;
    // The calls that were held have raced each other, so the retry may have been rejected.
    bench.ask("a")?;
    bench.hydrated("a", &dry_sha).map(drop)
}

#[test]
fn nothing_is_pushed_from_the_moment_that_a_pod_may_be_stocks() -> Result<()> {
    let bench = Bench::new("stock-arrives")?;
    let argo = &bench.argo;
    let first = bench.commit(&["a"], "1")?;
    bench.member("a", "env").create()?;
    let controller = bench.start()?;
    bench.hydrated("a", &first)?;

    let second = bench.commit(&["a"], "2")?;
    create_pod(argo, "stock-0", "argocd-application-controller", "any:1")?;
    // Pods arrive by a watch of their own.
    std::thread::sleep(Duration::from_secs(3));
    let calls = bench.calls_for("env").len();
    bench.ask("a")?;
    wait_until("it stands aside", || {
        Ok(controller
            .get("/metrics")?
            .body
            .contains("tiphys_standby 1"))
    })?;
    assert_eq!(bench.calls_for("env").len(), calls);

    let pods = argo.api().objects("v1", "Pod", argo.namespace());
    pods.delete("stock-0")?;
    bench.hydrated("a", &second).map(drop)
}
