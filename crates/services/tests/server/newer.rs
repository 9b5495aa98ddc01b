//! Repo-servers of other versions: the real one behind a proxy that plays a later one.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tiphys_argocd::{Application, Freshness, Project, Rendered, Repositories, Settings, Version};
use tiphys_sandbox::grpc::{Call, Fields, Newer, Proxy};
use tiphys_sandbox::programs::ARGOCD_VERSION;
use tiphys_sandbox::{Lazy, Link, Result, Sandbox, Value, json};
use tiphys_services::*;
use tokio::net::{TcpListener, TcpStream};

use super::certificates;
use super::repo::{CONFIG_MAP, Stock};

const SIGNATURE: &str = "gpg: Signature made Fri Jan  2 03:04:05 2026 UTC\n\
    gpg: using RSA key 0123456789ABCDEF\ngpg: Good signature from \"A\" [ultimate]\n";

fn plaintext() -> Result<&'static Stock> {
    static SHARED: Lazy<Stock> = Lazy::new();
    SHARED.get_or_start(|| {
        Stock::start(Sandbox::with_argocd(ARGOCD_VERSION)?, |launch| {
            launch.arg("--disable-tls")
        })
    })
}

fn client(address: SocketAddr) -> Result<RepoServer> {
    let address = address.to_string();
    Ok(RepoServer::new(RepoServerConfig {
        address,
        tls: None,
        ..RepoServerConfig::default()
    })?)
}

/// A pod of Argo CD 3.`minor`, and the renders that it was asked for.
fn newer(minor: u32) -> Result<(Proxy, Arc<Mutex<Vec<Fields>>>)> {
    let renders = Arc::<Mutex<Vec<Fields>>>::default();
    let seen = renders.clone();
    let proxy = Proxy::to(plaintext()?.server.address(), move |call: Call| {
        seen.lock()
            .extend((call.method() == "GenerateManifest").then(|| call.request.clone()));
        Newer { minor }.answer(call)
    })?;
    Ok((proxy, renders))
}

async fn render(
    client: &RepoServer,
    app: &Value,
    project: &Value,
    repositories: &Repositories,
) -> Result<Rendered> {
    let app: Application = serde_json::from_value(app.clone())?;
    let render = Render {
        app: &app,
        instance: "web",
        sources: &app.spec.effective_sources(),
        revisions: &[],
        freshness: Freshness::Hard,
        gpg_enabled: false,
        project: &Project::alone(serde_json::from_value(json!({"spec": project}))?),
        repositories,
        settings: &Settings::default(),
        kube_version: "v1.31.2",
        api_versions: &[],
    };
    Ok(client.render(&render).await?)
}

async fn render_plain(client: &RepoServer, app: &Value) -> Result<Rendered> {
    render(client, app, &json!({}), &Repositories::default()).await
}

#[track_caller]
fn assert_refused(outcome: Result<Rendered>, part: &str) {
    let error = outcome
        .err()
        .map(|error| error.to_string())
        .unwrap_or_default();
    assert!(error.contains(part), "{error:?}");
}

#[tokio::test]
async fn a_prefixed_tag_is_rendered_only_by_a_pod_that_knows_the_prefix() -> Result<()> {
    let stock = plaintext()?;
    let chart = "{apiVersion: v2, name: c, version: 1.0.0}";
    let template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Values.name }} }}";
    let repository =
        stock.repository(&[("c/Chart.yaml", chart), ("c/templates/a.yaml", template)])?;
    let values = stock.repository(&[("app/a.yaml", CONFIG_MAP), ("v.yaml", "name: wanted")])?;
    values.git(&["tag", "web/v1.0.0"])?;
    let wanted = values.git(&["rev-parse", "HEAD"])?;
    values.commit([("v.yaml", "name: unwanted")])?;
    values.git(&["tag", "v2.0.0"])?;
    let source =
        json!({"repoURL": values.url(), "path": "app", "targetRevision": "*", "tagPrefix": "web/"});
    let app = json!({"spec": {"source": source}});

    let old = client(stock.server.address())?;
    assert_refused(
        render_plain(&old, &app).await,
        "the repo-server of Argo CD 3.4 does not know `tagPrefix`",
    );

    let (pod, _) = newer(5)?;
    let rollout = Link::to_any(vec![
        stock.server.address(),
        stock.server.address(),
        pod.address(),
    ])?;
    let mixed = client(rollout.address())?;
    let renders = futures::future::try_join_all((0..6).map(|_| render_plain(&mixed, &app))).await?;
    assert!(renders.iter().all(|it| it.sources[0].revision == wanted));
    assert_eq!(mixed.versions(), [Version(3, 4), Version(3, 5)]);

    let lending = json!({"spec": {"sources": [
        {"repoURL": repository.url(), "path": "c", "helm": {"valueFiles": ["$values/v.yaml"]}},
        {"repoURL": values.url(), "ref": "values", "targetRevision": "*", "tagPrefix": "web/"},
    ]}});
    let rendered = render_plain(&client(pod.address())?, &lending).await?;
    assert!(rendered.sources[0].manifests[0].contains(r#""name":"wanted""#));
    Ok(())
}

#[tokio::test]
async fn new_options_and_credentials_are_sent_or_refused_by_name() -> Result<()> {
    let stock = plaintext()?;
    let (old, mut app) = (client(stock.server.address())?, stock.plain_app()?);
    let ((pod_5, _), (pod_6, renders)) = (newer(5)?, newer(6)?);
    let encoded = |text: &str| base64::Engine::encode(&base64::prelude::BASE64_STANDARD, text);
    let secret = json!({
        "metadata": {"labels": {"argocd.argoproj.io/secret-type": "repository"}},
        "data": {
            "url": encoded(app["spec"]["source"]["repoURL"].as_str().unwrap_or_default()),
            "azureServicePrincipalClientId": encoded("client"), "azureServicePrincipalClientSecret": encoded("secret"),
            "azureServicePrincipalTenantId": encoded("tenant"), "azureActiveDirectoryEndpoint": encoded("endpoint"),
        },
    });
    let azure = Repositories::new(&[serde_json::from_value(secret)?]);
    assert_refused(
        render(&old, &app, &json!({}), &azure).await,
        "does not know Azure service principals",
    );

    app["spec"]["source"]["directory"] = json!({"disableExtensionFilter": true});
    let lacking = "does not know `directory.disableExtensionFilter`";
    assert_refused(render_plain(&old, &app).await, lacking);
    assert_refused(render_plain(&client(pod_5.address())?, &app).await, lacking);

    render(&client(pod_6.address())?, &app, &json!({}), &azure).await?;
    let sent = renders.lock().remove(0);
    assert_eq!(sent.message(10).message(10).number(5), Some(1));
    assert_eq!(
        [29, 30, 31, 32].map(|field| sent.message(1).text(field)),
        ["client", "secret", "tenant", "endpoint"]
    );
    Ok(())
}

#[tokio::test]
async fn signatures_are_judged_on_the_reply_beside_either_version() -> Result<()> {
    let stock = plaintext()?;
    let repository = stock.repository(&[("app/a.yaml", CONFIG_MAP)])?;
    let app = json!({"spec": {"source": {"repoURL": repository.url(), "path": "app"}}});
    let (pod, renders) = newer(5)?;
    // It knows the rules and says nothing, as one with GPG switched off does.
    let silent = Proxy::to(stock.server.address(), |call| match call.method() {
        "GenerateManifest" => call.forward(),
        _ => Newer { minor: 5 }.answer(call),
    })?;
    let verdict = async |address, mode| {
        let policy = json!({"repos": [{"url": "file://*"}], "gpg": {"mode": mode, "keys": ["0123456789ABCDEF"]}});
        let project = json!({"sourceIntegrity": {"git": {"policies": [policy]}}});
        let rendered = render(&client(address)?, &app, &project, &Repositories::default()).await;
        Result::<_>::Ok(rendered.map_or_else(
            |error| error.to_string(),
            |it| it.integrity_problems.concat(),
        ))
    };
    let old = stock.server.address();
    assert!(verdict(old, "head").await?.contains("is not signed"));
    assert!(
        verdict(pod.address(), "strict")
            .await?
            .starts_with("GIT/GPG: Failed verifying revision")
    );
    let policy = renders.lock()[0].message(28).message(1).message(1);
    let sent = [
        policy.message(1).text(1),
        policy.message(2).text(1),
        policy.message(2).text(3),
    ];
    assert_eq!(sent, ["file://*", "strict", "0123456789ABCDEF"]);

    repository.commit([("signature.txt", SIGNATURE)])?;
    assert_eq!(verdict(old, "head").await?, "");
    assert_eq!(verdict(pod.address(), "strict").await?, "");
    assert!(
        verdict(old, "strict")
            .await?
            .contains("does not know the mode `strict`")
    );
    assert!(
        verdict(silent.address(), "strict")
            .await?
            .contains("did not verify the history")
    );
    Ok(())
}

#[tokio::test]
async fn a_commit_is_rendered_whether_the_paths_call_is_answered_blank_or_refused() -> Result<()> {
    let stock = plaintext()?;
    let repository = stock.repository(&[("app/a.yaml", CONFIG_MAP)])?;
    let app = json!({
        "metadata": {"annotations": {"argocd.argoproj.io/manifest-generate-paths": "."}},
        "spec": {"source": {"repoURL": repository.url(), "path": "app", "targetRevision": "HEAD"}},
        "status": {"sync": {"revision": repository.git(&["rev-parse", "HEAD"])?}},
    });
    let mute = Proxy::to(stock.server.address(), |call| match call.method() {
        "UpdateRevisionForPaths" => Ok(Fields::default()),
        _ => call.forward(),
    })?;
    let refusing = Proxy::to(stock.server.address(), |call| match call.method() {
        "UpdateRevisionForPaths" => Err(tiphys_sandbox::grpc::Status {
            code: 13,
            message: "no such revision".into(),
        }),
        _ => call.forward(),
    })?;
    let commit = repository.commit([("app/notes.txt", "text")])?;
    for address in [stock.server.address(), mute.address(), refusing.address()] {
        let rendered = render_plain(&client(address)?, &app).await?;
        assert_eq!(rendered.sources[0].revision, commit);
    }
    Ok(())
}

#[tokio::test]
async fn the_only_source_of_a_list_may_lend_files_to_itself() -> Result<()> {
    let stock = plaintext()?;
    let repository = stock.repository(&[
        ("c/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}"),
        (
            "c/templates/a.yaml",
            "{apiVersion: v1, kind: Pod, metadata: {name: {{ .Values.name }} }}",
        ),
        ("v.yaml", "name: wanted"),
    ])?;
    let source = json!({"repoURL": repository.url(), "path": "c", "ref": "own", "helm": {"valueFiles": ["$own/v.yaml"]}});
    let rendered = render_plain(
        &client(stock.server.address())?,
        &json!({"spec": {"sources": [source]}}),
    )
    .await?;
    assert!(rendered.sources[0].manifests[0].contains(r#""name":"wanted""#));
    Ok(())
}

#[tokio::test]
async fn an_old_version_whose_defaults_differ_renders_nothing() -> Result<()> {
    let stock = plaintext()?;
    let old = Proxy::to(stock.server.address(), |call| match call.method() {
        "Version" => Ok(Fields::default().with(1, "v2.12.3")),
        _ => call.forward(),
    })?;
    assert_refused(
        render_plain(&client(old.address())?, &stock.plain_app()?).await,
        "Argo CD 2.12 tracks objects by label",
    );
    Ok(())
}

#[tokio::test]
async fn a_client_certificate_is_presented_once_it_exists_and_again_when_rotated() -> Result<()> {
    let stock = plaintext()?;
    let (served, mounted) = (
        certificates(&stock.sandbox)?,
        stock.sandbox.new_folder("mtls")?,
    );
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(served.join("ca.crt"))?)?;
    let provider = tiphys_client::client_tls(None, None)?
        .crypto_provider()
        .clone();
    let verifier =
        rustls::server::WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier.build()?)
        .with_single_cert(
            vec![CertificateDer::from_pem_file(served.join("tls.crt"))?],
            PrivateKeyDer::from_pem_file(served.join("tls.key"))?,
        )?;
    let (acceptor, listener) = (
        tokio_rustls::TlsAcceptor::from(Arc::new(config)),
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?,
    );
    let (link, target) = (Link::to(listener.local_addr()?)?, stock.server.address());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let handshake = acceptor.accept(socket);
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(
                    &mut handshake.await?,
                    &mut TcpStream::connect(target).await?,
                )
                .await
            });
        }
    });
    let client = RepoServer::new(RepoServerConfig {
        address: link.address().to_string(),
        tls: Some(Tls {
            trust: Trust::Files(vec![served.join("ca.crt")]),
            identity: None,
        }),
        client_certificate: Some((mounted.join("tls.crt"), mounted.join("tls.key"))),
        ..RepoServerConfig::default()
    })?;
    let (app, stranger) = (stock.plain_app()?, Sandbox::new()?);
    assert_refused(render_plain(&client, &app).await, "code = Unavailable");
    for (issuer, is_trusted) in [
        (&stock.sandbox, true),
        (&stranger, false),
        (&stock.sandbox, true),
    ] {
        let issued = certificates(issuer)?;
        for name in ["tls.crt", "tls.key"] {
            std::fs::copy(issued.join(name), mounted.join(name))?;
        }
        link.cut();
        link.restore();
        assert_eq!(render_plain(&client, &app).await.is_ok(), is_trusted);
    }
    Ok(())
}
