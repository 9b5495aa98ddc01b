//! Credentials of repositories reach the repo-server, and nothing else.

use std::net::Ipv4Addr;

use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode, Uri};
use base64::prelude::*;
use tiphys_sandbox::*;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use crate::support::{config_map, tiphys};

const PASSWORD: &str = "open-sesame";

/// Serves the chart `private` to the user `reader`, for as long as the runtime lives.
fn helm_repository(sandbox: &Sandbox) -> Result<(Runtime, String)> {
    let runtime = Runtime::new()?;
    let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
    let url = format!("http://{}/charts", listener.local_addr()?);

    let (source, served) = (GitRepo::new(sandbox)?, sandbox.new_folder("charts")?);
    source.write(
        "Chart.yaml",
        "{apiVersion: v2, name: private, version: 1.0.0}",
    )?;
    source.write(
        "templates/a.yaml",
        config_map("\"{{ .Release.Name }}\"", "1"),
    )?;
    let package = sandbox.launch("helm")?.arg("package").arg(source.folder());
    package.arg("--destination").arg(&served).run()?.success()?;
    let index = sandbox
        .launch("helm")?
        .args(["repo", "index", "--url", &url]);
    index.arg(&served).run()?.success()?;

    let login = format!(
        "Basic {}",
        BASE64_STANDARD.encode(format!("reader:{PASSWORD}"))
    );
    let serve = async move |uri: Uri, headers: HeaderMap| {
        if headers
            .get(AUTHORIZATION)
            .is_none_or(|given| *given != *login)
        {
            return Err(StatusCode::UNAUTHORIZED);
        }
        let name = uri.path().rsplit('/').next().unwrap_or_default();
        std::fs::read(served.join(name)).map_err(|_| StatusCode::NOT_FOUND)
    };
    runtime.spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
    Ok((runtime, url))
}

#[test]
fn a_private_chart_is_deployed_as_a_source_and_as_a_dependency() -> Result<()> {
    let argo = Argo::on_shared_hub("private")?;
    let (_server, url) = helm_repository(argo.sandbox())?;
    let (repo, namespace) = (
        GitRepo::new(argo.sandbox())?,
        format!("{}-apps", argo.namespace()),
    );
    let server = argo.add_cluster("c", argo.hub(), &[&namespace])?.server;
    let umbrella = json!({
        "apiVersion": "v2", "name": "umbrella", "version": "1.0.0",
        "dependencies": [{"name": "private", "version": "1.0.0", "repository": "@ours"}],
    });
    repo.commit([("umbrella/Chart.yaml", umbrella.to_string())])?;
    let chart = json!({"repoURL": url, "chart": "private", "targetRevision": "1.*", "path": null});
    let application = |name| {
        argo.application(name, &repo, "umbrella", &server, &namespace)
            .automated()
    };
    application("direct")
        .with(&json!({"spec": {"source": chart}}))
        .create()?;
    let controller = argo.controller(&tiphys()).start()?;
    argo.applications().wait("direct", "refused", |app| {
        app["status"]["conditions"].to_string().contains("401")
    })?;

    argo.api().create(&json!({
        "apiVersion": "v1", "kind": "Secret",
        "metadata": {"name": "login", "namespace": argo.namespace(), "labels": {"argocd.argoproj.io/secret-type": "repo-creds"}},
        "stringData": {"type": "helm", "url": url, "username": "reader", "password": PASSWORD},
    }))?;
    argo.refresh("direct")?;
    argo.wait_synced("direct")?;
    argo.api().create(&json!({
        "apiVersion": "v1", "kind": "Secret",
        "metadata": {"name": "ours", "namespace": argo.namespace(), "labels": {"argocd.argoproj.io/secret-type": "repository"}},
        "stringData": {"type": "helm", "url": url, "name": "ours"},
    }))?;
    application("dependent").create()?;
    argo.refresh("dependent")?;
    argo.wait_synced("dependent")?;

    let maps = argo.api().objects("v1", "ConfigMap", &namespace);
    maps.get("direct").and(maps.get("dependent"))?;
    let told = controller.log() + &json!(argo.applications().list()?).to_string();
    assert!(!told.contains(PASSWORD));
    Ok(())
}
