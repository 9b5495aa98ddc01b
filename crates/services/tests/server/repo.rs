use std::path::Path;
use std::time::Duration;

use tiphys_argocd::{Application, Freshness, Project, Rendered, Repositories, Settings};
use tiphys_object::Manifest;
use tiphys_sandbox::{GitRepo, Launch, Lazy, Link, Result, Sandbox, Value, json};
use tiphys_services::*;

use super::certificates;

pub const CONFIG_MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}";

pub struct Stock {
    pub server: tiphys_sandbox::RepoServer,
    _redis: tiphys_sandbox::Redis,
    pub sandbox: Sandbox,
}

impl Stock {
    fn shared() -> Result<&'static Self> {
        static SHARED: Lazy<Stock> = Lazy::new();
        SHARED.get_or_start(|| Self::start(Sandbox::new()?, |launch| launch))
    }

    pub fn start(sandbox: Sandbox, adjust: impl FnOnce(Launch) -> Launch) -> Result<Self> {
        let redis = tiphys_sandbox::Redis::start(&sandbox)?;
        let server = tiphys_sandbox::RepoServer::start_with(&sandbox, &redis, adjust)?;
        Ok(Self {
            server,
            _redis: redis,
            sandbox,
        })
    }

    pub fn config(&self) -> RepoServerConfig {
        RepoServerConfig {
            address: self.server.address().to_string(),
            ..RepoServerConfig::default()
        }
    }

    pub fn repository(&self, files: &[(&str, &str)]) -> Result<GitRepo> {
        let repository = GitRepo::new(&self.sandbox)?;
        repository.commit(files.iter().copied())?;
        Ok(repository)
    }

    /// An Application of one ConfigMap.
    pub fn plain_app(&self) -> Result<Value> {
        let repository = self.repository(&[("app/a.yaml", CONFIG_MAP)])?;
        Ok(json!({"spec": {"source": {"repoURL": repository.url(), "path": "app"}}}))
    }
}

async fn render(client: &RepoServer, app: &Value, repositories: &Repositories) -> Result<Rendered> {
    let app: Application = serde_json::from_value(app.clone())?;
    let project = serde_json::from_value(json!({"spec": {"sourceRepos": ["*"]}}))?;
    let render = Render {
        app: &app,
        instance: "team_web",
        sources: &app.spec.effective_sources(),
        revisions: &[],
        freshness: Freshness::ResolveRevision,
        gpg_enabled: false,
        project: &Project::alone(project),
        repositories,
        settings: &Settings::default(),
        kube_version: "v1.31.2",
        api_versions: &["example.test/v1".to_owned()],
    };
    Ok(client.render(&render).await?)
}

async fn objects(config: RepoServerConfig, app: &Value) -> Result<Vec<Value>> {
    let rendered = render(&RepoServer::new(config)?, app, &Repositories::default()).await?;
    let manifests = rendered.sources.iter().flat_map(|source| &source.manifests);
    manifests
        .map(|json| Ok(serde_json::from_str(json)?))
        .collect()
}

async fn failure(config: RepoServerConfig, app: &Value) -> String {
    objects(config, app).await.unwrap_err().to_string()
}

#[tokio::test]
async fn helm_gets_every_kind_of_value() -> Result<()> {
    let stock = Stock::shared()?;
    let template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }} }, values: {{ toJson .Values }}, \
        kube: {{ .Capabilities.KubeVersion }}, api: {{ .Capabilities.APIVersions.Has \"example.test/v1\" }} }";
    let chart = stock.repository(&[
        ("c/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}"),
        ("c/templates/a.yaml", template),
        ("c/file.txt", "text"),
    ])?;
    let values = stock.repository(&[("v.yaml", "fromRef: 1")])?;
    let helm = json!({
        "releaseName": "release", "valueFiles": ["$other/v.yaml", "absent.yaml"], "ignoreMissingValueFiles": true,
        "valuesObject": {"object": {"b": [true], "a": "<é>"}},
        "parameters": [{"name": "number", "value": "1"}, {"name": "forced", "value": "1", "forceString": true}],
        "fileParameters": [{"name": "file", "path": "file.txt"}],
    });
    let app = json!({"spec": {"destination": {"namespace": "prod"}, "sources": [
        {"repoURL": chart.url(), "path": "c", "helm": helm},
        {"repoURL": values.url(), "ref": "other"},
    ]}});
    let expected = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "kube": "v1.31.2", "api": true,
        "metadata": {"name": "release", "annotations": {"argocd.argoproj.io/tracking-id": "team_web:/ConfigMap:prod/release"}},
        "values": {"fromRef": 1, "object": {"a": "<é>", "b": [true]}, "number": 1, "forced": "1", "file": "text"},
    });
    assert_eq!(objects(stock.config(), &app).await?, [expected]);
    Ok(())
}

#[tokio::test]
async fn kustomize_and_jsonnet_get_their_options() -> Result<()> {
    let stock = Stock::shared()?;
    let deployment = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: d}, spec: {template: {spec: {containers: [{name: c, image: old}]}}}}";
    let repository = stock.repository(&[
        ("k/kustomization.yaml", "resources: [d.yaml]"),
        ("k/d.yaml", deployment),
        (
            "j/deep/a.jsonnet",
            "function(n) {apiVersion: 'v1', kind: 'Pod', metadata: {name: std.extVar('e')}, n: n}",
        ),
        ("j/skipped.yaml", CONFIG_MAP),
    ])?;
    let kustomize = json!({
        "namePrefix": "p-", "images": ["old=new:1"], "commonAnnotations": {"a": "b"}, "replicas": [{"name": "d", "count": "3"}],
        "patches": [{"target": {"group": "apps", "kind": "Deployment", "name": "d"}, "patch": "- {op: add, path: /spec/paused, value: true}"}],
    });
    let directory = json!({"recurse": true, "exclude": "skipped.*", "jsonnet": {
        "extVars": [{"name": "e", "value": "pod"}], "tlas": [{"name": "n", "value": "1+1", "code": true}],
    }});
    let app = json!({"spec": {"sources": [
        {"repoURL": repository.url(), "path": "k", "kustomize": kustomize},
        {"repoURL": repository.url(), "path": "j", "directory": directory},
    ]}});
    let objects = objects(stock.config(), &app).await?;
    assert_eq!(
        objects.iter().map(Value::name).collect::<Vec<_>>(),
        ["p-d", "pod"]
    );
    let spec = &objects[0]["spec"];
    assert_eq!(
        (&spec["replicas"], &spec["paused"]),
        (&json!(3), &json!(true))
    );
    assert_eq!(spec["template"]["spec"]["containers"][0]["image"], "new:1");
    assert_eq!(
        (objects[0].annotation("a"), &objects[1]["n"]),
        (Some("b"), &json!(2))
    );
    Ok(())
}

#[tokio::test]
async fn a_commit_outside_the_watched_paths_is_not_rendered() -> Result<()> {
    let stock = Stock::shared()?;
    let repository = stock.repository(&[("app/a.yaml", CONFIG_MAP)])?;
    let url = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, repository.url());
    let secret = json!({
        "metadata": {"labels": {"argocd.argoproj.io/secret-type": "repository"}},
        "data": {"url": url, "type": "Z2l0"},
    });
    let repositories = Repositories::new(&[serde_json::from_value(secret)?]);
    let client = RepoServer::new(stock.config())?;
    let mut app = json!({
        "metadata": {"annotations": {"argocd.argoproj.io/manifest-generate-paths": "a.yaml;notes.txt"}},
        "spec": {"source": {"repoURL": repository.url(), "path": "app", "targetRevision": "HEAD"}},
    });
    // The repo-server sees the second manifest only when it renders anew.
    for (path, manifests) in [("first", 1), ("app/b.yaml", 1), ("app/notes.txt", 2)] {
        let revision = repository.commit([(path, CONFIG_MAP)])?;
        let source = &render(&client, &app, &repositories).await?.sources[0];
        assert_eq!(
            (source.manifests.len(), &source.revision),
            (manifests, &revision),
            "{path}"
        );
        app["status"] = json!({"sync": {"revision": revision}});
    }
    Ok(())
}

#[tokio::test]
async fn failures_are_worded_as_in_stock() -> Result<()> {
    let stock = Stock::shared()?;
    let mut app = stock.plain_app()?;
    let padded = format!(
        "{{apiVersion: v1, kind: Pod, padding: {}}}",
        "x".repeat(2000)
    );
    let large = stock.repository(&[("a.yaml", &padded)])?;
    let large = json!({"spec": {"source": {"repoURL": large.url(), "path": "."}}});
    for (max_message_bytes, text) in [(100, "the request has"), (1000, "length too large")] {
        let refusal = failure(
            RepoServerConfig {
                max_message_bytes,
                ..stock.config()
            },
            &large,
        )
        .await;
        assert!(refusal.contains(text), "{refusal}");
    }
    app["spec"]["source"]["path"] = json!("absent");
    assert_eq!(
        failure(stock.config(), &app).await,
        "failed to generate manifest for source 1 of 1: rpc error: code = Unknown desc = absent: app path does not exist"
    );
    let twice = json!({"spec": {"sources": [{"ref": "a"}, {"ref": "a"}]}});
    assert!(
        failure(stock.config(), &twice)
            .await
            .ends_with("multiple sources had the same `ref` key")
    );
    Ok(())
}

#[tokio::test]
async fn connections_are_shared_replaced_and_given_up() -> Result<()> {
    let stock = Stock::shared()?;
    let (app, link, none) = (
        stock.plain_app()?,
        Link::to(stock.server.address())?,
        Repositories::default(),
    );
    let config = RepoServerConfig {
        address: link.address().to_string(),
        concurrency: 2,
        ..stock.config()
    };
    let client = RepoServer::new(config.clone())?;
    let renders = (0..6).map(|_| render(&client, &app, &none));
    futures::future::try_join_all(renders).await?;
    assert!((2..6).contains(&link.accepted_connections()));

    link.cut();
    let refusal = failure(config.clone(), &app).await;
    assert!(
        refusal.contains("code = Unavailable desc = connection error"),
        "{refusal}"
    );
    link.restore();
    render(&client, &app, &none).await?;

    link.stall();
    let impatient = RepoServerConfig {
        timeout: Duration::from_millis(200),
        ..config
    };
    assert!(
        failure(impatient, &app)
            .await
            .ends_with("code = DeadlineExceeded desc = context deadline exceeded")
    );
    Ok(())
}

#[tokio::test]
async fn calls_are_spread_over_the_pods_behind_a_service() -> Result<()> {
    const CALLS: u32 = 128;

    let start = || Stock::start(Sandbox::new()?, |launch| launch);
    let pods = [start()?, start()?];
    let service = Link::to_any(pods.iter().map(|pod| pod.server.address()).collect())?;
    let client = RepoServer::new(RepoServerConfig {
        address: service.address().to_string(),
        ..pods[0].config()
    })?;
    let app = pods[0].plain_app()?;
    // One at a time, so that a single connection could carry them all.
    for _ in 0..CALLS {
        render(&client, &app, &Repositories::default()).await?;
    }
    for pod in &pods {
        let metrics = pod.server.metrics()?;
        let is_renders = |line: &&str| {
            line.starts_with("grpc_server_started_total") && line.contains("\"GenerateManifest\"")
        };
        let calls = metrics
            .lines()
            .find(is_renders)
            .and_then(|line| line.rsplit(' ').next());
        assert!(
            calls.and_then(|it| it.parse().ok()) >= Some(CALLS / 4),
            "{calls:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_plaintext_repo_server_is_reached() -> Result<()> {
    let stock = Stock::start(Sandbox::new()?, |launch| launch.arg("--disable-tls"))?;
    let config = RepoServerConfig {
        tls: None,
        ..stock.config()
    };
    assert_eq!(objects(config, &stock.plain_app()?).await?.len(), 1);
    Ok(())
}

/// Serves the certificate in `folder`. Each check is the file trusted, the host dialled and the verdict.
async fn strict_verdicts(
    sandbox: Sandbox,
    folder: &Path,
    checks: &[(&Path, &str, bool)],
) -> Result<()> {
    let conf = sandbox.new_folder("conf")?;
    std::fs::create_dir(conf.join("reposerver"))?;
    std::os::unix::fs::symlink(folder, conf.join("reposerver/tls"))?;
    let stock = Stock::start(sandbox, |launch| launch.env("ARGOCD_APP_CONF_PATH", conf))?;
    let app = stock.plain_app()?;
    for &(trusted, host, works) in checks {
        let conf = stock.sandbox.new_folder("conf")?;
        std::fs::create_dir_all(conf.join("controller/tls"))?;
        std::fs::copy(trusted, conf.join("controller/tls/ca.crt"))?;
        let config = RepoServerConfig {
            address: format!("{host}:{}", stock.server.address().port()),
            tls: Some(Tls::strict(&conf)),
            ..stock.config()
        };
        match objects(config, &app).await {
            Ok(_) => assert!(works, "{trusted:?} {host}"),
            Err(error) => assert!(
                !works && error.to_string().contains("invalid peer certificate"),
                "{error}"
            ),
        }
    }
    Ok(())
}

#[tokio::test]
async fn strict_tls_trusts_the_authority_or_the_certificate_itself() -> Result<()> {
    let (sandbox, other) = (Sandbox::new()?, Sandbox::new()?);
    let (ours, foreign) = (certificates(&sandbox)?, certificates(&other)?);
    assert!(matches!(
        RepoServer::new(RepoServerConfig {
            tls: Some(Tls::strict(&ours)),
            ..RepoServerConfig::default()
        }),
        Err(TlsError::NothingTrusted(_))
    ));
    let checks: [(&Path, _, _); 3] = [
        (&ours.join("ca.crt"), "127.0.0.1", true),
        (&ours.join("tls.crt"), "127.0.0.1", true),
        (&foreign.join("ca.crt"), "127.0.0.1", false),
    ];
    strict_verdicts(sandbox, &ours, &checks).await
}

#[tokio::test]
async fn strict_tls_accepts_a_self_signed_authority_under_its_own_name_only() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (folder, key) = (sandbox.new_folder("tls")?, rcgen::KeyPair::generate()?);
    let mut params = rcgen::CertificateParams::new(["127.0.0.1".to_owned()])?;
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let certificate = folder.join("tls.crt");
    std::fs::write(&certificate, params.self_signed(&key)?.pem())?;
    std::fs::write(folder.join("tls.key"), key.serialize_pem())?;
    let checks: [(&Path, _, _); 2] = [
        (&certificate, "127.0.0.1", true),
        (&certificate, "localhost", false),
    ];
    strict_verdicts(sandbox, &folder, &checks).await
}
