//! A blocking HTTP client.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;

use crate::runtime;

const TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Debug, Clone)]
pub struct Response {
    pub status: u16,
    pub body: String,
}

impl Response {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The body, which must be JSON and the answer to a request that succeeded.
    pub fn json(&self) -> Result<Value> {
        ensure!(self.is_success(), "HTTP {}: {}", self.status, self.body);
        serde_json::from_str(&self.body).with_context(|| format!("not JSON: {}", self.body))
    }
}

/// Fetches an `http://` URL.
pub fn get(url: &str) -> Result<Response> {
    send(Request::get(url).body(Vec::new())?)
}

/// Sends a request to an `http://` URL.
pub fn send(request: Request<Vec<u8>>) -> Result<Response> {
    static PLAIN: LazyLock<Client> = LazyLock::new(|| Client::trusting(RootCertStore::empty()));
    PLAIN.send(request)
}

#[derive(Clone)]
pub(crate) struct Client(
    hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
);

impl Client {
    pub fn trusting(roots: RootCertStore) -> Self {
        let tls = ClientConfig::builder_with_provider(Arc::new(
            rustls::crypto::aws_lc_rs::default_provider(),
        ))
        .with_safe_default_protocol_versions()
        .expect("the provider supports the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_http1();
        Self(
            hyper_util::client::legacy::Client::builder(TokioExecutor::new())
                .build(connector.wrap_connector(tcp)),
        )
    }

    pub fn send(&self, request: Request<Vec<u8>>) -> Result<Response> {
        let what = format!("{} {}", request.method(), request.uri());
        let client = self.clone();
        let exchange = async move {
            let response = client.open(request).await?;
            let status = response.status().as_u16();
            let body = response.into_body().collect().await?.to_bytes();
            anyhow::Ok(Response {
                status,
                body: String::from_utf8_lossy(&body).into_owned(),
            })
        };
        runtime::block_on(async move { tokio::time::timeout(TIMEOUT, exchange).await? })
            .context(what)
    }

    /// Returns when the headers have arrived.
    pub async fn open(&self, request: Request<Vec<u8>>) -> Result<http::Response<Incoming>> {
        Ok(self.0.request(request.map(Full::from)).await?)
    }
}
