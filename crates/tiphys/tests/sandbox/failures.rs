//! One failure stays small, and everything recovers without being asked.

mod clusters;
mod retries;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Instant;

use tiphys_sandbox::{
    Argo, Cluster, Controller, ControllerBuilder, GitRepo, Link, Objects, Result, Value, ensure,
    json, wait_until,
};

use crate::support::{config_map, tiphys};

/// An install that never resyncs, so that whatever recovers has done so by itself.
struct Site {
    argo: Argo,
    repo: GitRepo,
}

impl Site {
    fn new(name: &str) -> Result<Self> {
        let argo = Argo::on_shared_hub(name)?;
        argo.configure(
            &json!({"resource.inclusions": r#"[{apiGroups: [""], kinds: [ConfigMap, Secret]}]"#}),
        )?;
        Ok(Self {
            repo: GitRepo::new(argo.sandbox())?,
            argo,
        })
    }

    fn controller(&self) -> ControllerBuilder {
        self.argo
            .controller(&tiphys())
            .arg("--app-resync=0")
            .env("ARGO_CD_UPDATE_CLUSTER_INFO_TIMEOUT", "1s")
    }

    fn namespace(&self, name: &str) -> String {
        format!("{}-{name}", self.argo.namespace())
    }

    fn objects(&self, kind: &str, namespace: &str) -> Objects {
        self.argo
            .api()
            .objects("v1", kind, &self.namespace(namespace))
    }

    /// A cluster of one namespace, both called `name`.
    fn add_cluster(&self, name: &str) -> Result<tiphys_sandbox::Destination> {
        self.argo
            .add_cluster(name, self.argo.hub(), &[&self.namespace(name)])
    }

    /// Commits an Application's one ConfigMap.
    fn commit(&self, app: &str, value: &str) -> Result<()> {
        self.repo
            .commit([(format!("{app}/map.yaml"), config_map(app, value))])
            .map(drop)
    }

    fn add_app(&self, app: &str, cluster: &str) -> Result<()> {
        self.commit(app, "1")?;
        self.create_app(app, cluster, app)
    }

    fn create_app(&self, app: &str, cluster: &str, folder: &str) -> Result<()> {
        let builder = self
            .argo
            .application(app, &self.repo, folder, "", &self.namespace(cluster));
        // No garbage collector need be running for a prune to end.
        let background =
            json!({"spec": {"syncPolicy": {"syncOptions": ["PrunePropagationPolicy=background"]}}});
        builder
            .by_name(cluster)
            .automated()
            .with(&background)
            .create()
            .map(drop)
    }

    fn wait_value(&self, cluster: &str, app: &str, value: &str) -> Result<()> {
        self.objects("ConfigMap", cluster)
            .wait(app, value, |map| map["data"]["value"] == value)?;
        self.argo.wait_synced(app).map(drop)
    }

    fn deploy(&self, cluster: &str, app: &str, value: &str) -> Result<()> {
        self.commit(app, value)?;
        self.argo.request_refresh(app)?;
        self.wait_value(cluster, app, value)
    }

    fn heal(&self, cluster: &str, app: &str, value: &str) -> Result<()> {
        self.objects("ConfigMap", cluster)
            .patch(app, &json!({"data": {"value": "drift"}}))?;
        self.wait_value(cluster, app, value)
    }

    fn wait_connection(&self, server: &str, status: &str) -> Result<()> {
        wait_until(&format!("the connection to be {status}"), || {
            let info = self.argo.redis()?.cluster_info(server)?.unwrap_or_default();
            ensure!(
                info["connectionState"]["status"] == status,
                "it is {}",
                info["connectionState"]
            );
            Ok(true)
        })
    }

    /// The token of an account that may do anything to these kinds in one cluster, and nothing else.
    fn grant(&self, cluster: &str, resources: &[&str]) -> Result<String> {
        let namespace = self.namespace(cluster);
        self.argo.api().apply_yaml(&format!(
            "{{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {{name: argo, namespace: {namespace}}},
              rules: [{{apiGroups: [''], resources: {resources:?}, verbs: ['*']}}]}}\n---\n\
             {{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {{name: argo, namespace: {namespace}}},
              roleRef: {{kind: Role, name: argo}}, subjects: [{{kind: ServiceAccount, name: argo}}]}}"
        ))?;
        self.argo.hub().service_account_token(&namespace, "argo")
    }

    fn set_access(&self, cluster: &str, server: &str, token: &str) -> Result<()> {
        self.argo
            .secrets()
            .patch(cluster, &self.argo.cluster_secret(cluster, server, token))
            .map(drop)
    }
}

fn conditions(app: &Value) -> String {
    app["status"]["conditions"].to_string()
}

fn metric(controller: &Controller, parts: &[&str]) -> Result<Option<f64>> {
    let text = controller.get("/metrics")?.body;
    let line = text
        .lines()
        .find(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)));
    Ok(line.and_then(|line| line.rsplit(' ').next()?.parse().ok()))
}

#[test]
fn a_hanging_cluster_costs_one_probe_and_holds_up_no_other() -> Result<()> {
    let site = Site::new("hanging")?;
    let (_, never, later) = (
        site.add_cluster("well")?,
        site.add_cluster("never")?,
        site.add_cluster("later")?,
    );
    never.link.stall();
    let stalled_at = Instant::now();
    for (app, cluster) in [
        ("web", "well"),
        ("later", "later"),
        ("a", "never"),
        ("b", "never"),
        ("c", "never"),
    ] {
        site.add_app(app, cluster)?;
    }
    // That makes fifty.
    let others = Vec::from_iter((3..50).map(|number| format!("c{number}")));
    let mut links = Vec::new();
    for name in &others {
        links.push(site.add_cluster(name)?);
        site.create_app(name, name, "web")?;
    }
    let _controller = site
        .controller()
        .args(["--status-processors=1", "--operation-processors=1"])
        .start()?;
    site.wait_value("well", "web", "1")?;
    site.wait_value("later", "later", "1")?;
    (others.iter()).try_for_each(|name| site.argo.wait_synced(name).map(drop))?;

    // This one goes silent with a sync about to start, before anything can have noticed.
    later.link.stall();
    site.commit("later", "2")?;
    site.argo.request_refresh("later")?;
    site.deploy("well", "web", "2")?;
    site.heal("well", "web", "2")?;

    site.wait_connection(&never.server, "Failed")?;
    let asked = site.argo.refresh("a")?;
    assert_eq!(asked["status"]["sync"]["status"], "Unknown");
    assert!(
        conditions(&asked).contains("/version"),
        "{}",
        conditions(&asked)
    );
    // Each probe waits 10 s for its socket.
    let probes = never.link.accepted_connections();
    assert!(
        probes <= 1 + stalled_at.elapsed().as_secs() / 10,
        "{probes} probes"
    );

    never.link.restore();
    later.link.restore();
    site.argo.wait_all("synced", Argo::is_synced)?;
    site.wait_value("later", "later", "2")?;
    site.wait_connection(&never.server, "Successful")
}

#[test]
fn a_kind_that_cannot_be_listed_is_not_pruned_and_degrades_only_its_users() -> Result<()> {
    let site = Site::new("unlistable")?;
    let cluster = site.add_cluster("c")?;
    site.repo.write(
        "vault/secret.yaml",
        "{apiVersion: v1, kind: Secret, metadata: {name: key}}",
    )?;
    site.add_app("vault", "c")?;
    site.add_app("web", "c")?;
    let controller = site.controller().start()?;
    site.argo.wait_all("synced", Argo::is_synced)?;

    site.set_access("c", &cluster.server, &site.grant("c", &["configmaps"])?)?;
    wait_until("the kind to fail", || {
        Ok(controller
            .complaints()
            .iter()
            .any(|line| line.contains("Cannot list this kind")))
    })?;
    site.repo.remove("vault/secret.yaml")?;
    site.commit("vault", "2")?;
    let vault = site.argo.refresh("vault")?;
    assert_eq!(vault["status"]["sync"]["status"], "Unknown");
    assert!(
        conditions(&vault).contains("failed to list Secret"),
        "{}",
        conditions(&vault)
    );
    site.deploy("c", "web", "2")?;
    assert_eq!(
        site.argo.applications().get("web")?["status"]["conditions"],
        Value::Null
    );
    assert!(site.objects("Secret", "c").find("key")?.is_some());
    // The status must go on naming the Secret, or a later look would find nothing amiss.
    assert_eq!(
        site.argo.refresh("vault")?["status"]["sync"]["status"],
        "Unknown"
    );

    site.grant("c", &["configmaps", "secrets"])?;
    site.objects("Secret", "c").wait_gone("key")?;
    site.wait_value("c", "vault", "2")
}

#[test]
fn an_exclusion_that_is_lifted_during_a_render_has_nothing_pruned() -> Result<()> {
    let site = Site::new("lifted")?;
    site.add_cluster("c")?;
    site.repo.write(
        "vault/secret.yaml",
        "{apiVersion: v1, kind: Secret, metadata: {name: key}}",
    )?;
    site.add_app("vault", "c")?;
    let link = Link::to(site.argo.repo_server()?.address())?;
    let controller = (site.controller())
        .env("ARGOCD_APPLICATION_CONTROLLER_REPO_SERVER", link.address())
        .start()?;
    site.argo.wait_synced("vault")?;
    let secrets = site.objects("Secret", "c");
    let before = secrets.get("key")?;

    let exclude = |exclusions: Value, kinds: f64| {
        (site.argo).configure(&json!({"resource.exclusions": exclusions}))?;
        wait_until("the cache to follow the settings", || {
            Ok(metric(&controller, &["argocd_cluster_api_resources{"])? == Some(kinds))
        })
    };
    exclude(json!("[{apiGroups: [''], kinds: [Secret]}]"), 1.0)?;
    assert!(conditions(&site.argo.refresh("vault")?).contains("is excluded"));

    // The sync's render leaves the Secret out, and comes back when the cache has it again.
    link.cut();
    link.stall();
    let connections = link.accepted_connections();
    site.argo.request_sync("vault", &json!({"prune": true}))?;
    wait_until("the render to begin", || {
        Ok(link.accepted_connections() > connections)
    })?;
    exclude(Value::Null, 2.0)?;
    link.restore();
    let vault = (site.argo.applications()).wait("vault", "done", |it| it["operation"].is_null())?;
    assert_eq!(vault["status"]["operationState"]["phase"], "Succeeded");
    assert_eq!(secrets.get("key")?, before);
    Ok(())
}

#[test]
fn a_chart_that_is_not_told_of_a_broken_api_has_nothing_pruned() -> Result<()> {
    const GROUP: &str = "broken.example.invalid";

    let site = Site::new("undiscovered")?;
    site.argo.configure(&json!({"resource.inclusions": format!("[{{apiGroups: ['', {GROUP}], kinds: [ConfigMap]}}]")}))?;
    // A server of its own, so that no other test meets the broken API.
    let server = Cluster::start(site.argo.sandbox())?;
    site.argo
        .add_cluster("c", &server, &[&site.namespace("c")])?;
    site.repo.commit([
        (
            "chart/Chart.yaml",
            "{apiVersion: v2, name: chart, version: 1.0.0}".to_owned(),
        ),
        ("chart/templates/kept.yaml", config_map("kept", "1")),
        ("chart/templates/extra.yaml", config_map("extra", "1")),
    ])?;
    site.create_app("chart", "c", "chart")?;
    let controller = site.controller().start()?;
    site.argo.wait_synced("chart")?;
    controller.stop()?;

    // It names a Service that does not exist, so the API server calls nobody.
    let name = format!("v1.{GROUP}");
    server.api().create(&json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": name},
        "spec": {
            "group": GROUP, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
            "insecureSkipTLSVerify": true, "service": {"namespace": "default", "name": "absent"},
        },
    }))?;
    wait_until("the group to be listed", || {
        Ok(server.api().get("/apis")?.body.contains(GROUP))
    })?;
    site.repo.remove("chart/templates/extra.yaml")?;
    site.repo.commit_all()?;
    let _controller = site.controller().start()?;
    site.argo.request_refresh("chart")?;
    site.argo
        .applications()
        .wait("chart", "the prune to be skipped", |app| {
            conditions(app).contains(&format!("the API {GROUP} cannot be discovered"))
        })?;
    let maps = server
        .api()
        .objects("v1", "ConfigMap", &site.namespace("c"));
    maps.get("extra")?;

    server
        .api()
        .objects("apiregistration.k8s.io/v1", "APIService", "")
        .delete(&name)?;
    maps.wait_gone("extra")
}

#[test]
fn redis_and_the_repo_server_stop_only_what_needs_them_and_may_return_empty() -> Result<()> {
    let site = Site::new("services")?;
    let cluster = site.add_cluster("c")?;
    site.add_app("web", "c")?;
    site.add_app("idle", "c")?;
    let (redis, repo_server) = (site.argo.redis()?, site.argo.repo_server()?);
    let _controller = site.controller().start()?;
    site.argo.wait_all("synced", Argo::is_synced)?;
    let is_restored = |app: &str| {
        let (tree, managed) = (
            redis.tree(app)?.unwrap_or_default(),
            redis.managed_resources(app)?.unwrap_or_default(),
        );
        Ok(tree["nodes"][0]["name"] == app && managed[0]["name"] == app)
    };

    redis.command::<()>(&["FLUSHALL"])?;
    wait_until("a flushed Redis to be filled", || is_restored("idle"))?;

    redis.process().kill();
    repo_server.process().kill();
    site.heal("c", "web", "1")?;
    site.add_app("new", "c")?;
    site.argo.applications().wait("new", "reported", |app| {
        conditions(app).contains("Failed to load target state")
    })?;
    assert!(Argo::is_synced(&site.argo.applications().get("idle")?));

    redis.process().restart()?;
    wait_until("Redis to be filled without the repo-server", || {
        is_restored("idle")
    })?;
    site.wait_connection(&cluster.server, "Successful")?;
    repo_server.process().restart()?;
    site.wait_value("c", "new", "1")?;
    wait_until("the new Application's tree", || is_restored("new"))
}

#[test]
fn each_application_gets_the_secret_it_names_even_through_aws_and_a_new_server() -> Result<()> {
    let site = Site::new("secrets")?;
    let (plain, eks) = (site.add_cluster("plain")?, site.add_cluster("eks")?);
    let (sandbox, hub) = (site.argo.sandbox(), site.argo.hub());

    // The stand-in gives a token only for the arguments that stock would pass.
    let (folder, identity) = (sandbox.new_folder("aws")?, sandbox.identity("eks-role")?);
    let script = format!(
        "#!/bin/sh\n[ \"$*\" = 'aws --cluster-name prod --role-arn deployer --profile ci' ] && echo '{}'\n",
        json!({"status": {"token": identity.token}})
    );
    fs::write(folder.join("argocd-k8s-auth"), script)?;
    fs::set_permissions(
        folder.join("argocd-k8s-auth"),
        fs::Permissions::from_mode(0o755),
    )?;
    let config = json!({
        "awsAuthConfig": {"clusterName": "prod", "roleARN": "deployer", "profile": "ci"},
        "tlsClientConfig": {"insecure": true},
    });
    site.argo.secrets().patch(
        "eks",
        &json!({"stringData": {"server": plain.server, "config": config.to_string()}}),
    )?;
    site.add_app("a", "plain")?;
    site.add_app("b", "eks")?;
    // The stand-in alone is on PATH, beside the real program that holds the health scripts.
    std::os::unix::fs::symlink(sandbox.programs().path("argocd")?, folder.join("argocd"))?;
    let _controller = site.controller().env("PATH", folder.display()).start()?;
    site.argo.wait_all("synced", Argo::is_synced)?;
    let writers = |cluster: &str| -> Result<Vec<String>> {
        let writes = hub.audit().events(|it| {
            it.is_write() && it.resource == "configmaps" && it.namespace == site.namespace(cluster)
        })?;
        Ok(writes
            .into_iter()
            .map(|it| it.user)
            .filter(|user| !user.starts_with("system:"))
            .collect())
    };
    assert!(matches!(&writers("plain")?[..], [user] if user.starts_with("cluster-plain")));
    assert_eq!(writers("eks")?, [identity.user]);

    for cluster in ["plain", "eks"] {
        site.argo
            .secrets()
            .patch(cluster, &json!({"stringData": {"server": eks.server}}))?;
    }
    wait_until("the old watches to end", || {
        Ok(plain.link.open_connections() == 0)
    })?;
    site.heal("eks", "b", "1")
}

#[test]
fn a_busy_object_is_named_and_causes_no_writes() -> Result<()> {
    let site = Site::new("busy")?;
    site.add_cluster("c")?;
    site.add_app("busy", "c")?;
    site.add_app("web", "c")?;
    let controller = site.controller().start()?;
    site.argo.wait_all("synced", Argo::is_synced)?;
    let before = site.argo.refresh("busy")?;

    let (maps, mut changes) = (site.objects("ConfigMap", "c"), 0);
    wait_until("a metric to name the object", || {
        for _ in 0..5 {
            changes += 1;
            maps.patch("busy", &json!({"data": {"counter": changes.to_string()}}))?;
        }
        Ok(
            metric(&controller, &["kind=\"ConfigMap\"", "name=\"busy\""])?
                .is_some_and(|rate| rate >= 1.0),
        )
    })?;
    site.heal("c", "web", "1")?;
    assert_eq!(
        site.argo.applications().get("busy")?["metadata"]["resourceVersion"],
        before["metadata"]["resourceVersion"]
    );
    Ok(())
}

#[test]
fn idle_applications_are_written_once_for_each_resync_and_counters_expire() -> Result<()> {
    const PERIOD: i64 = 2;

    let site = Site::new("idle")?;
    site.add_cluster("c")?;
    let asks =
        json!({"metadata": {"labels": {"argocd.argoproj.io/auto-label-cluster-info": "true"}}});
    site.argo.secrets().patch("c", &asks)?;
    site.add_app("web", "c")?;
    let controller = (site.controller().args([format!("--app-resync={PERIOD}")]))
        .args(["--app-resync-jitter=0", "--metrics-cache-expiration=15s"])
        .start()?;
    site.argo.wait_synced("web")?;
    let (start, syncs) = (jiff::Timestamp::now(), || {
        metric(&controller, &["argocd_app_sync_total"])
    });
    wait_until("the sync to be counted", || Ok(syncs()? == Some(1.0)))?;
    wait_until("the count to expire", || Ok(syncs()?.is_none()))?;

    let writes = site.argo.hub().audit().events(|it| {
        it.received > start
            && it.user == controller.user()
            && it.is_write()
            && it.resource == "applications"
    })?;
    // Stock writes `reconciledAt` at each resync too. Times are stored in whole seconds.
    let most = jiff::Timestamp::now().duration_since(start).as_secs() / (PERIOD - 1) + 2;
    assert!((1..=most).contains(&(writes.len() as i64)), "{writes:#?}");
    site.argo
        .secrets()
        .wait("c", "labelled with its version", |secret| {
            secret["metadata"]["labels"]["argocd.argoproj.io/kubernetes-version"].is_string()
        })?;
    Ok(())
}

#[test]
fn listing_large_objects_takes_little_more_memory_than_listing_none() -> Result<()> {
    const SECRETS: u64 = 60;
    const SECRET_BYTES: u64 = 700_000;

    let site = Site::new("large")?;
    // A server of its own, so that no other test has to list these.
    let (server, small) = (Cluster::start(site.argo.sandbox())?, site.namespace("c"));
    let cluster = site.argo.add_cluster("c", &server, &[&small])?;
    server.api().create_namespace("large")?;
    for index in 0..SECRETS {
        server.api().create(&json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": format!("release-{index}"), "namespace": "large"},
            "stringData": {"release": "x".repeat(SECRET_BYTES as usize)},
        }))?;
    }
    site.add_app("web", "c")?;
    let controller = site.controller().start()?;
    site.argo.wait_synced("web")?;
    let before = controller.usage()?.peak_rss_bytes;

    site.argo.secrets().patch(
        "c",
        &json!({"stringData": {"namespaces": format!("{small},large")}}),
    )?;
    wait_until("the Secrets to be cached", || {
        let info = site
            .argo
            .redis()?
            .cluster_info(&cluster.server)?
            .unwrap_or_default();
        Ok(info["cacheInfo"]["resourcesCount"].as_u64() > Some(SECRETS))
    })?;
    let growth = controller.usage()?.peak_rss_bytes - before;
    println!("the peak grew by {growth} bytes");
    assert!(
        growth < SECRETS * SECRET_BYTES / 2,
        "the peak grew by {growth} bytes"
    );
    Ok(())
}
