//! What stops a group, and what that leaves alone.

use tiphys_sandbox::programs::ARGOCD_VERSION;

use super::*;

fn project(bench: &Bench, name: &str, spec: Value) -> Result<Value> {
    let mut project = json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject",
        "metadata": {"name": name, "namespace": bench.argo.namespace()}, "spec": spec,
    });
    project["spec"]["destinations"] = json!([{"server": "*", "namespace": "*"}]);
    bench.argo.api().apply(&project)
}

fn in_project(name: &str) -> Value {
    json!({"spec": {"project": name}})
}

#[test]
fn a_failure_pushes_nothing_and_is_retried() -> Result<()> {
    let bench = Bench::new("retries")?;
    let argo = &bench.argo;
    let first = bench.commit(&["a", "b", "other"], "1")?;
    for (name, branch) in [("a", "env"), ("b", "env"), ("other", "other")] {
        bench.member(name, branch).automated().create()?;
    }
    let _controller = bench
        .controller(&tiphys())
        .arg("--commit-server-timeout-seconds=20")
        .start()?;
    let tip = bench.hydrated("b", &first)?;
    bench.deployed("a", "1")?;

    bench.repo.write(
        "dry/b/broken.yaml",
        "{apiVersion: v1, kind: Pod, metadata: ",
    )?;
    let second = bench.commit(&["a"], "2")?;
    bench.ask("a")?;
    let own = format!(
        "failed to get repo objects for app \"{}/b\"",
        argo.namespace()
    );
    let failed = bench.failed("b", &own)?;
    bench.failed(
        "a",
        &format!(
            "cannot hydrate because application {}/b has an error",
            argo.namespace()
        ),
    )?;
    assert_eq!(operation(&failed)["drySHA"], *second);
    assert_eq!(
        failed["status"]["conditions"][0]["type"],
        "HydrationWarning"
    );
    assert_eq!(
        failed["status"]["sourceHydrator"]["lastSuccessfulOperation"]["hydratedSHA"],
        *tip
    );
    argo.api()
        .objects("v1", "ConfigMap", &bench.namespace)
        .delete("a")?;
    bench.deployed("a", "1")?;

    // The retry comes two minutes after the stored end, and not before.
    bench.repo.remove("dry/b/broken.yaml")?;
    let third = bench.repo.commit_all()?;
    assert_eq!(operation(&argo.refresh("b")?), operation(&failed));
    assert_eq!(bench.calls_for("env").len(), 1);
    let ended = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() - 118)?;
    argo.applications().patch(
        "b",
        &json!({"status": {"sourceHydrator": {"currentOperation": {"finishedAt": ended}}}}),
    )?;
    bench.hydrated("a", &third)?;

    let key = "sourceHydrator.commitMessageTemplate";
    argo.configure(&json!({key: "{{ uuidv4 }}"}))?;
    let until = |phase: &str| {
        wait_for("the settings have arrived", || {
            let dry_sha = bench.commit(&["a"], &argo.sandbox().unique("v"))?;
            bench.ask("a")?;
            let app = argo
                .applications()
                .wait("a", "tried", |app| operation(app)["drySHA"] == *dry_sha)?;
            Ok((operation(&app)["phase"] == phase).then_some(()))
        })
    };
    until("Failed")?;
    bench.failed("a", "the function `uuidv4`, which Tiphys does not have")?;
    argo.configure(&json!({key: null}))?;
    until("Hydrated")?;

    // A commit-server that hangs holds up only that branch, and only for a time.
    let last = bench.commit(&["a", "other"], "last")?;
    bench.hold("env", || bench.ask("a"))?;
    bench.ask("other")?;
    bench.deployed("other", "last")?;
    argo.refresh("a")?;
    bench.failed(
        "a",
        "failed to commit hydrated manifests: rpc error: code = DeadlineExceeded",
    )?;
    bench.release()?;
    bench.ask("b")?;
    bench.hydrated("a", &last).map(drop)
}

#[test]
fn what_a_project_forbids_is_not_pushed() -> Result<()> {
    let bench = Bench::on(Argo::on_newer_hub("forbidden")?)?;
    let names = [
        "twin-1",
        "twin-2",
        "root",
        "orphan",
        "dry-refused",
        "sync-refused",
        "unsigned",
        "unproven",
    ];
    bench.commit(&names, "1")?;
    let url = bench.repo.url();
    let integrity = |mode| json!({"git": {"policies": [{"repos": [{"url": url}], "gpg": {"mode": mode, "keys": ["0123456789ABCDEF"]}}]}});
    project(&bench, "nothing", json!({}))?;
    project(&bench, "only-dry", json!({"sourceRepos": [url]}))?;
    project(
        &bench,
        "head",
        json!({"sourceRepos": ["*"], "sourceIntegrity": integrity("head")}),
    )?;
    project(
        &bench,
        "strict",
        json!({"sourceRepos": ["*"], "sourceIntegrity": integrity("strict")}),
    )?;
    let sync_source = |source: Value| hydrator(json!({"syncSource": source}));
    let cases = [
        (
            sync_source(json!({"targetBranch": "twins", "path": "same"})),
            "default",
            "uses the same destination",
        ),
        (
            sync_source(json!({"targetBranch": "twins", "path": "same/"})),
            "default",
            "uses the same destination",
        ),
        (
            sync_source(json!({"path": "x/.."})),
            "default",
            "to the repository root",
        ),
        (json!({}), "absent", "failed to get project"),
        (json!({}), "nothing", "application repo"),
        (
            sync_source(json!({"repoURL": format!("{url}-other")})),
            "only-dry",
            "destination repo",
        ),
        (json!({}), "head", "source integrity verification failed"),
        (json!({}), "strict", "does not know the mode `strict`"),
    ];
    for (name, (edit, project, _)) in names.iter().zip(&cases) {
        bench
            .member(name, name)
            .with(edit)
            .with(&in_project(project))
            .create()?;
    }
    let old = RepoServer::start(&Sandbox::with_argocd(ARGOCD_VERSION)?, bench.argo.redis()?)?;
    let address = format!("--repo-server={}", old.address());
    let _controller = bench.controller(&tiphys()).arg(address).start()?;
    for (name, (.., message)) in names.iter().zip(&cases) {
        bench.failed(name, message)?;
    }
    assert!(bench.calls.lock().received.is_empty());
    Ok(())
}

#[test]
fn only_write_credentials_of_the_groups_project_reach_the_commit_server() -> Result<()> {
    let bench = Bench::on(Argo::on_newer_hub("credentials")?)?;
    let (argo, url) = (&bench.argo, bench.repo.url());
    let first = bench.commit(
        &[
            "shared", "scoped", "mixed-1", "mixed-2", "prefixed", "bare", "down",
        ],
        "1",
    )?;
    let (prefixed, bare) = (GitRepo::new(argo.sandbox())?, GitRepo::new(argo.sandbox())?);
    prefixed.commit_all().and(bare.commit_all())?;
    project(&bench, "team", json!({"sourceRepos": ["*"]}))?;
    let unreachable = format!("http://user:hunter2-url@{}/repo", argo.nowhere());
    for (name, kind, url, project) in [
        ("read", "repository", &bare.url(), ""),
        ("shared", "repository-write", &url, ""),
        ("scoped", "repository-write", &url, "team"),
        ("prefixed", "repo-write-creds", &prefixed.url(), ""),
    ] {
        argo.api().create(&json!({
            "apiVersion": "v1", "kind": "Secret",
            "metadata": {"name": name, "namespace": argo.namespace(), "labels": {"argocd.argoproj.io/secret-type": kind}},
            "stringData": {"url": url, "project": project, "username": "user", "password": format!("hunter2-{name}")},
        }))?;
    }
    let cases = [
        ("shared", "shared", "default", &url, "hunter2-shared"),
        ("scoped", "scoped", "team", &url, "hunter2-scoped"),
        ("mixed-1", "mixed", "team", &url, "hunter2-shared"),
        ("mixed-2", "mixed", "default", &url, "hunter2-shared"),
        (
            "prefixed",
            "prefixed",
            "default",
            &prefixed.url(),
            "hunter2-prefixed",
        ),
        ("bare", "bare", "default", &bare.url(), ""),
    ];
    for (name, branch, project, url, _) in
        cases
            .iter()
            .chain([&("down", "down", "default", &unreachable, "")])
    {
        bench
            .member(name, branch)
            .with(&in_project(project))
            .with(&hydrator(json!({"syncSource": {"repoURL": url}})))
            .create()?;
    }
    let controller = bench.start()?;
    for (name, branch, .., password) in cases {
        bench.hydrated(name, &first)?;
        assert_eq!(
            bench.calls_for(branch)[0].message(1).text(3),
            password,
            "{name}"
        );
    }
    let down = bench.failed("down", "failed to commit hydrated manifests")?;
    let mut told = controller.log()
        + &controller.get("/metrics")?.body
        + &operation(&down)["message"].to_string();
    told += &json!(argo.leases().list()?).to_string();
    for (name, ..) in cases {
        told += &argo.applications().get(name)?.to_string();
    }
    assert!(
        !told.contains("hunter2"),
        "{:?}",
        told.lines().find(|line| line.contains("hunter2"))
    );

    controller.stop()?;
    let _controller = bench
        .controller(&tiphys())
        .arg(format!("--commit-server={}", argo.nowhere()))
        .start()?;
    bench.commit(&["shared"], "2")?;
    bench.ask("shared")?;
    bench
        .failed(
            "shared",
            "code = Unavailable desc = connection error: commit-server",
        )
        .map(drop)
}
