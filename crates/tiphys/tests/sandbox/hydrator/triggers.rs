//! When a group is hydrated, and who is in it.

use super::*;

#[test]
fn a_group_moves_together_on_request_and_rests_otherwise() -> Result<()> {
    let bench = Bench::new("requests")?;
    let (argo, repo) = (&bench.argo, &bench.repo);
    let first = bench.commit(&["a", "b", "c"], "1")?;
    for name in ["a", "b"] {
        bench.member(name, "env").automated().create()?;
    }
    let controller = bench.start()?;
    let tip = bench.hydrated("a", &first)?;
    assert_eq!(
        (bench.hydrated("b", &first)?, bench.calls_for("env").len()),
        (tip, 1)
    );
    assert!(!bench.manifest("env", "a")?.contains("tracking-id"));
    bench.deployed("b", "1")?;

    // A request on one member moves all.
    let second = bench.commit(&["a", "b"], "2")?;
    bench.ask("a")?;
    let tip = bench.hydrated("b", &second)?;
    bench.deployed("a", "2").and(bench.deployed("b", "2"))?;

    // A commit that changes no manifest moves only the note.
    let third = repo.commit([("notes.txt", "text")])?;
    bench.ask("b")?;
    assert_eq!(bench.hydrated("a", &third)?, tip);
    assert!(
        repo.git(&["notes", "--ref=hydrator.metadata", "show", &tip])?
            .contains(&third)
    );

    // A request with nothing new costs the one write that takes it.
    bench.hydrated("b", &third)?;
    argo.wait_all("at rest", |app| {
        Argo::is_synced(app) && Argo::is_refreshed(app)
    })?;
    let before = operation(&bench.ask("a")?).clone();
    bench.hydrated("a", &third)?;
    argo.refresh("b")?;
    assert_eq!(
        (
            operation(&argo.applications().get("a")?),
            bench.calls_for("env").len()
        ),
        (&before, 3)
    );

    // A request that comes in mid-run is answered afterwards, and a refresh does not swallow it.
    bench.commit(&["a"], "4")?;
    bench.hold("env", || bench.ask("a"))?;
    let fifth = bench.commit(&["a"], "5")?;
    bench.ask("a")?;
    argo.refresh("a")?;
    bench.release()?;
    bench.hydrated("a", &fifth)?;

    // The commit-server has seen this dry commit, and would write nothing for a newcomer or a new path.
    bench.member("c", "env").automated().create()?;
    bench.hydrated("c", &fifth)?;
    bench.deployed("c", "1")?;
    bench.edit("c", json!({"syncSource": {"path": "moved"}}))?;
    let tip = bench.hydrated("c", &fifth)?;
    assert_eq!(bench.manifest(&tip, "moved")?, bench.manifest(&tip, "c")?);
    assert!(
        repo.git(&["notes", "--ref=hydrator.metadata", "show", &tip])?
            .contains(&fifth)
    );

    // One member is deleted and one paused in mid-run.
    let sixth = bench.commit(&["a"], "6")?;
    bench.hold("env", || bench.ask("a"))?;
    argo.applications().delete("b")?;
    let paused = bench.annotate("c", "argocd.argoproj.io/skip-reconcile", "true".into())?;
    bench.release()?;
    let tip = bench.hydrated("a", &sixth)?;
    bench.deployed("a", "6")?;
    bench.manifest(&tip, "b")?;
    assert_eq!(
        operation(&argo.applications().get("c")?),
        operation(&paused)
    );

    // With the flag off the branch is still synced, and the Application says what is missing.
    controller.stop()?;
    let calls = bench.calls_for("env").len();
    let off = bench
        .controller(&tiphys())
        .arg("--hydrator-enabled=false")
        .start()?;
    let seventh = bench.commit(&["a"], "7")?;
    bench.ask("a")?;
    argo.api()
        .objects("v1", "ConfigMap", &bench.namespace)
        .delete("a")?;
    let app = argo.refresh("a")?;
    assert!(
        app["status"]["conditions"]
            .to_string()
            .contains("Nothing hydrates this Application")
    );
    bench.deployed("a", "6")?;
    assert_eq!(bench.calls_for("env").len(), calls);

    // An owner takes a request and dies. The next one finds the commit all the same.
    off.stop()?;
    bench.annotate("a", HYDRATE, Value::Null)?;
    let _next = bench.start()?;
    bench.hydrated("a", &seventh)?;
    assert!(argo.refresh("a")?["status"]["conditions"].is_null());
    Ok(())
}

#[test]
fn dry_commits_are_found_unasked_and_staged_or_sent_elsewhere() -> Result<()> {
    let bench = Bench::on(Argo::on_newer_hub("polls")?)?;
    let (argo, repo, other) = (
        &bench.argo,
        &bench.repo,
        GitRepo::new(bench.argo.sandbox())?,
    );
    other.commit([("README", "text")])?;
    let first = bench.commit(&["watching", "staged", "elsewhere"], "1")?;
    let paths =
        json!({"metadata": {"annotations": {"argocd.argoproj.io/manifest-generate-paths": "."}}});
    bench
        .member("watching", "env")
        .automated()
        .with(&paths)
        .create()?;
    bench
        .member("staged", "prod")
        .automated()
        .with(&hydrator(json!({"hydrateTo": {"targetBranch": "next"}})))
        .create()?;
    bench
        .member("elsewhere", "env")
        .automated()
        .with(&hydrator(json!({"syncSource": {"repoURL": other.url()}})))
        .create()?;
    let _controller = bench
        .controller(&tiphys())
        .args(["--app-resync=2", "--app-resync-jitter=0"])
        .start()?;

    assert_eq!(
        bench.hydrated("elsewhere", &first)?,
        other.git(&["rev-parse", "env"])?
    );
    bench.deployed("elsewhere", "1")?;
    bench.hydrated("watching", &first)?;
    assert!(bench.manifest("env", "elsewhere").is_err());

    let staged = bench.hydrated("staged", &first)?;
    assert!(bench.manifest("prod", "staged").is_err());
    argo.applications()
        .wait("staged", "waiting for promotion", |app| {
            app["status"]["conditions"]
                .to_string()
                .contains("waiting for an external process to update prod from next")
        })?;
    repo.git(&["branch", "--force", "prod", &staged])?;
    argo.refresh("staged")?;
    bench.deployed("staged", "1")?;

    let second = bench.commit(&["elsewhere"], "2")?;
    bench.deployed("elsewhere", "2")?;
    let app = argo.applications().wait("watching", "compared", |app| {
        app["status"]["sourceHydrator"]["lastComparedDryRevision"] == *second
    })?;
    assert_eq!(operation(&app)["drySHA"], *first);
    let third = bench.commit(&["watching"], "3")?;
    bench.deployed("watching", "3")?;

    // Checks that find nothing new call nobody and store nothing.
    for name in ["watching", "staged", "elsewhere"] {
        bench.hydrated(name, &third)?;
    }
    let traces = || {
        let apps = argo.applications().list()?;
        let stored = apps.iter().map(|it| it["status"]["sourceHydrator"].clone());
        Result::<_>::Ok((Vec::from_iter(stored), bench.calls.lock().received.len()))
    };
    let before = traces()?;
    std::thread::sleep(std::time::Duration::from_secs(7));
    assert_eq!(traces()?, before);
    Ok(())
}
