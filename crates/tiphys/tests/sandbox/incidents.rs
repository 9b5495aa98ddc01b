//! What goes wrong on call, and whether the commands, the log and the metrics name its cause.

use std::time::Duration;

use tiphys_sandbox::*;

use crate::support::{config_map, run_tiphys, tiphys, tiphys_command, tiphys_json, workload};

/// An install with the clusters `prod` and `locked`, whose token is wrong.
pub struct Shop {
    pub argo: Argo,
    pub repo: GitRepo,
    pub prod: Destination,
    namespace: String,
    _locked: Link,
}

impl Shop {
    pub fn on(argo: &Argo) -> Result<Self> {
        let namespace = argo.sandbox().unique("shop");
        let locked = argo.hub().link()?;
        argo.api()
            .create(&argo.cluster_secret("locked", &locked.url(), "wrong"))?;
        Ok(Self {
            repo: GitRepo::new(argo.sandbox())?,
            prod: argo.add_cluster("prod", argo.hub(), &[&namespace])?,
            argo: argo.clone(),
            namespace,
            _locked: locked,
        })
    }

    fn commit(&self, app: &str, value: &str) -> Result<String> {
        self.repo
            .commit([(format!("{app}/map.yaml"), config_map(app, value))])
    }

    /// An Application on `prod` that syncs, prunes and heals the folder `path`.
    pub fn add(&self, name: &str, path: &str, spec: Value) -> Result<()> {
        let app = self
            .argo
            .application(name, &self.repo, path, &self.prod.server, &self.namespace);
        let metadata = json!({"labels": {"path": path}, "finalizers": ["resources-finalizer.argocd.argoproj.io"]});
        app.automated()
            .with(&json!({"metadata": metadata, "spec": spec}))
            .create()
            .map(drop)
    }

    /// Those that no controller can compare: `locked-0`, `locked-1`, `lost` and `stray`.
    pub fn add_uncheckable(&self) -> Result<()> {
        self.commit("web", "1")?;
        let on = |name| json!({"destination": {"server": null, "name": name}});
        self.add("locked-0", "any", on("locked"))?;
        self.add("locked-1", "any", on("locked"))?;
        self.add("lost", "no-such-folder", json!({}))?;
        self.add("stray", "any", on("unheard-of"))
    }

    fn keep_patching(
        &self,
        name: &'static str,
        pause: Duration,
        patch: fn(String) -> Value,
    ) -> Background {
        let maps = self.argo.api().objects("v1", "ConfigMap", &self.namespace);
        Background::repeat(pause, move || {
            drop(maps.patch(name, &patch(jiff::Timestamp::now().to_string())))
        })
    }

    /// Waits until `tiphys ARGS` exits with `code` and prints each of `words`.
    fn expect(&self, args: &[&str], code: i32, words: &[&str]) -> Result<()> {
        wait_until(&format!("tiphys {args:?} to say {words:?}"), || {
            let Output {
                code: found,
                stdout,
                stderr,
                ..
            } = run_tiphys(&self.argo, args)?;
            let is_said = words.iter().all(|it| stdout.contains(it));
            ensure!(
                found == Some(code) && is_said,
                "it exits with {found:?}: {stdout}{stderr}"
            );
            Ok(true)
        })
    }

    fn expect_uncheckable(&self) -> Result<()> {
        self.expect(&["why", "locked-0"], 1, &["the cluster cannot be read"])?;
        self.expect(
            &["why", "lost"],
            1,
            &["cannot be rendered", "app path does not exist"],
        )?;
        self.expect(
            &["why", "stray"],
            1,
            &["not a registered cluster", "unheard-of"],
        )
    }
}

fn expect_metrics(controller: &Controller, series: &[&str]) -> Result<()> {
    wait_until(&format!("the series {series:?}"), || {
        let text = controller.get("/metrics")?.body;
        Ok(series.iter().all(|it| text.contains(it)))
    })
}

#[test]
fn each_blocked_application_is_explained_by_tiphys_and_then_without_any_controller_and_under_stock()
-> Result<()> {
    let argo = Argo::on_shared_hub("incidents")?;
    let shop = Shop::on(&argo)?;
    for app in ["held", "looping", "twin", "closed"] {
        shop.repo
            .write(format!("{app}/map.yaml"), config_map(app, "1"))?;
    }
    shop.repo.write(
        "hook/job.json",
        workload("Job", "migrate", "hook", "PreSync").to_string(),
    )?;
    shop.repo.write("hook/map.yaml", config_map("hook", "1"))?;
    shop.repo
        .write("invalid/map.yaml", config_map("Not_A_Name", "1"))?;
    shop.repo.write(
        "rollout/web.json",
        workload("Deployment", "web", "sync-wave", "0").to_string(),
    )?;
    let first = shop.commit("web", "1")?;
    for app in ["web", "held", "looping", "hook", "rollout"] {
        shop.add(app, app, json!({}))?;
    }
    let controller = argo
        .controller(&tiphys())
        .args(["--logformat=json", "--loglevel=info"])
        .start()?;

    // A rollout and a young hook are told as they are, and are no finding.
    shop.expect(&["why", "web"], 0, &["web is deployed"])?;
    shop.expect(
        &["why", "hook"],
        0,
        &["is progressing", "hook batch/Job/migrate"],
    )?;
    shop.expect(
        &["why", "rollout"],
        0,
        &["not healthy yet", "/web is Progressing"],
    )?;
    assert_eq!(run_tiphys(&argo, &["doctor"])?.success()?, "");

    // Before any neighbour is broken, since a cascade waits to learn what that one wants.
    argo.wait_synced("held")?;
    let maps = argo.api().objects("v1", "ConfigMap", &shop.namespace);
    maps.patch(
        "held",
        &json!({"metadata": {"finalizers": ["example.com/backup"]}}),
    )?;
    argo.applications().delete("held")?;
    maps.wait("held", "terminating", |it| {
        it["metadata"]["deletionTimestamp"].is_string()
    })?;
    shop.add_uncheckable()?;
    let retry = |limit| json!({"syncPolicy": {"retry": {"limit": limit, "backoff": {"duration": "1h", "maxDuration": "1h"}}}});
    shop.add("failed", "invalid", retry(0))?;
    shop.add("retried", "invalid", retry(2))?;
    let window = json!({"kind": "allow", "schedule": "0 0 29 2 *", "duration": "1m", "applications": ["closed"]});
    argo.projects()
        .patch("default", &json!({"spec": {"syncWindows": [window]}}))?;
    let slowly = json!({"syncPolicy": {"automated": {"selfHeal": false}}});
    shop.add("twin-0", "twin", slowly.clone())?;
    argo.wait_synced("twin-0")?;
    shop.add("twin-1", "twin", slowly)?;
    shop.add("closed", "closed", json!({}))?;
    let meddler = shop.keep_patching(
        "looping",
        Duration::from_millis(500),
        |_| json!({"data": {"value": "mine"}}),
    );

    shop.expect_uncheckable()?;
    shop.expect(&["why", "locked-1"], 1, &["Unauthorized"])?;
    shop.expect(
        &["why", "failed"],
        1,
        &["its sync has failed", "Not_A_Name"],
    )?;
    shop.expect(
        &["why", "retried"],
        0,
        &["being retried", "Not_A_Name", "Next try      in "],
    )?;
    shop.expect(
        &["why", "closed"],
        1,
        &["a sync window holds", "-02-29T00:00:00Z"],
    )?;
    shop.expect(
        &["why", "twin-0"],
        1,
        &["another Application claims", "twin-1"],
    )?;
    shop.expect(
        &["why", "looping"],
        1,
        &["after every self-heal", "data.value was last set by"],
    )?;
    shop.expect(
        &["why", "hook", "--stuck-after=1s"],
        1,
        &["does not end", "batch/Job/migrate"],
    )?;
    shop.expect(
        &["why", "held", "--stuck-after=1s"],
        1,
        &["deletion does not finish", "example.com/backup"],
    )?;
    let kinds = [
        "[cluster-unreachable] locked, 2 Applications",
        "[unresolved-destination]",
        "[source-error]",
        "[sync-failed]",
        "[shared-object]",
        "[self-heal-loop]",
        "[sync-window]",
    ];
    shop.expect(&["status"], 1, &kinds)?;
    shop.expect(
        &["doctor", "--stuck-after=1s"],
        1,
        &[&kinds[..], &["[stuck-operation]", "[stuck-deletion]"]].concat(),
    )?;
    expect_metrics(
        &controller,
        &[
            r#"tiphys_blocked_applications{cause="cluster-unreachable",dest_cluster="locked"} 2"#,
            "tiphys_app_self_heals_total{",
        ],
    )?;
    drop(meddler);

    // The log says it once however often it is found, and the page keeps the text to itself.
    argo.refresh("lost")?;
    let log = controller.log();
    let lines = log.lines().filter_map(|line| line.parse::<Value>().ok());
    let said = Vec::from_iter(
        lines.filter(|it| it["application"] == "lost" && it["cause"] == "source-error"),
    );
    assert_eq!(said.len(), 1, "{said:?}");
    assert_eq!(
        ["app-namespace", "project", "dest-server"].map(|field| said[0][field].as_str()),
        [argo.namespace(), "default", &shop.prod.server].map(Some)
    );
    assert!(
        log.lines()
            .any(|it| it.contains(r#""cause":"retrying""#) && it.contains("Not_A_Name"))
    );
    for path in ["/overview.json", "/search.json"] {
        let body = controller.get(path)?.body;
        assert!(body.contains("source-error"), "{body}");
        for private in [
            "no-such-folder",
            "Not_A_Name",
            "Unauthorized",
            "migrate",
            "example.com/backup",
        ] {
            assert!(!body.contains(private), "{private} is in {body}");
        }
    }
    let probe = controller.get("/search.json?q=no-such-folder")?.json()?;
    assert_eq!(probe["total"], 0);

    wait_fits_a_shared_branch(&shop, &first)?;

    assert!(controller.stop()?.success());
    shop.expect(&["why", "web"], 1, &["no controller is running"])?;
    shop.expect(&["status"], 1, &["Controller     no controller is running"])?;
    let findings = tiphys_json(&argo, &["doctor"])?["findings"].take();
    assert_eq!(
        (&findings[0]["kind"], &findings[1]),
        (&json!("no-controller"), &Value::Null)
    );

    let _stock = argo.controller(&Implementation::Stock).start()?;
    for app in ["web", "locked-0", "lost", "stray"] {
        argo.refresh(app)?;
    }
    shop.expect(&["why", "web"], 0, &["web is deployed", "stock"])?;
    shop.expect_uncheckable()
}

/// `deployed` is a commit that `web` has been synced to.
fn wait_fits_a_shared_branch(shop: &Shop, deployed: &str) -> Result<()> {
    let (argo, repo) = (&shop.argo, &shop.repo);
    let wait = |args: &[&str]| anyhow::Ok(tiphys_command(argo)?.arg("wait").args(args));
    let failed = wait(&["failed", "--timeout=0"])?.run()?;
    assert!(
        failed.code == Some(1) && failed.stdout.contains("Not_A_Name"),
        "{failed:?}"
    );

    // This commit is never deployed by itself, and the checkout has not heard of the next.
    argo.applications().patch(
        "web",
        &json!({"spec": {"syncPolicy": {"automated": {"enabled": false}}}}),
    )?;
    let skipped = shop.commit("web", "2")?;
    let checkout = argo.sandbox().new_folder("checkout")?;
    repo.git(&["clone", "--quiet", &repo.url(), &checkout.to_string_lossy()])?;
    shop.commit("web", "3")?;
    argo.refresh("web")?;
    argo.applications().patch(
        "web",
        &json!({"spec": {"syncPolicy": {"automated": {"enabled": true}}}}),
    )?;

    wait(&["-l", "path=web", "--revision", deployed, "--timeout=3m"])?
        .run()?
        .success()?;
    let for_skipped = |timeout| wait(&["web", "--revision", &skipped, timeout]);
    assert_eq!(for_skipped("--timeout=2s")?.run()?.code, Some(1));
    for_skipped("--timeout=3m")?
        .env("GIT_DIR", checkout.join(".git"))
        .run()?
        .success()
        .map(drop)
}

#[test]
fn a_noisy_object_a_slow_cluster_and_dead_dependencies_are_named_behind_a_green_status()
-> Result<()> {
    let argo = Argo::on_shared_hub("dependencies")?;
    let shop = Shop::on(&argo)?;
    shop.commit("web", "1")?;
    shop.add("web", "web", json!({}))?;
    let controller = argo.controller(&tiphys()).start()?;
    argo.wait_synced("web")?;

    let noise = shop.keep_patching(
        "web",
        Duration::from_millis(100),
        |now| json!({"metadata": {"annotations": {"beat": now}}}),
    );
    shop.expect(
        &["status"],
        0,
        &[
            "Repo-server    answers",
            "Redis          answers",
            "1 reachable",
            "1 deployed",
        ],
    )?;
    shop.expect(
        &["version"],
        0,
        &[&format!(
            "{}: {}",
            controller.host_name(),
            env!("CARGO_PKG_VERSION")
        )],
    )?;
    let web = format!("{}/web", argo.namespace());
    wait_until("top to name the noisy object and its Application", || {
        let top = tiphys_json(&argo, &["top"])?;
        let is_measured = ["replicas", "clusters", "applications"]
            .iter()
            .all(|it| top[it][0]["bytes"].as_u64() > Some(0));
        ensure!(
            is_measured && top["objects"][0]["application"] == *web,
            "{top}"
        );
        Ok(top["clusters"][0]["events"].as_u64() > Some(0))
    })?;
    drop(noise);

    shop.prod.link.slow(Duration::from_millis(1_200));
    argo.repo_server()?.process().kill();
    argo.redis()?.process().kill();
    shop.expect(
        &["why", "web"],
        1,
        &["the repo-server does not answer", "Synced, Healthy"],
    )?;
    shop.expect(
        &["doctor"],
        1,
        &[
            "[repo-server-down]",
            "[redis-down]",
            "[slow-cluster] the cluster prod",
        ],
    )?;
    shop.expect(
        &["status"],
        1,
        &[
            "Repo-server    does not answer",
            "Redis          does not answer",
        ],
    )?;
    expect_metrics(
        &controller,
        &[
            r#"tiphys_dependency_up{dependency="repo-server"} 0"#,
            r#"tiphys_dependency_up{dependency="redis"} 0"#,
            r#"failed="true""#,
            r#"tiphys_request_duration_seconds_count{peer="cluster"}"#,
            "process_start_time_seconds ",
            "process_open_fds ",
        ],
    )?;
    assert_eq!(
        controller
            .log()
            .matches("The repo-server does not answer")
            .count(),
        1
    );

    argo.redis()?.process().restart()?;
    argo.repo_server()?.process().restart()?;
    shop.prod.link.restore();
    shop.expect(&["doctor"], 0, &[])
}
