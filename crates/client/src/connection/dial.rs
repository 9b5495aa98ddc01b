//! Opens one socket to an API server: TCP, perhaps a proxy, TLS, then HTTP/2 if it is offered.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use http::Uri;
use http_body_util::Full;
use hyper::client::conn::{http1, http2};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::pki_types::ServerName;
use tower::{BoxError, Service, ServiceExt};

use super::certificates::Certificates;
use super::credentials::Identity;
use super::{ConfigError, ConnectionConfig};

/// How much the server may send ahead of our reading. This bounds the memory of a cold start.
const STREAM_WINDOW_BYTES: u32 = 512 << 10;
const CONNECTION_WINDOW_BYTES: u32 = 8 << 20;

pub(super) enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

pub(super) struct Dialer {
    server: Uri,
    certificates: Certificates,
    server_name: Option<ServerName<'static>>,
    proxy: Option<Intercept>,
    ping: Duration,
}

impl Dialer {
    pub fn new(config: &ConnectionConfig) -> Result<Self, ConfigError> {
        let kube = &config.kube;
        let server_name = kube
            .tls_server_name
            .clone()
            .filter(|name| !name.is_empty())
            .map(ServerName::try_from);
        Ok(Self {
            server: kube.cluster_url.clone(),
            certificates: Certificates::new(kube)?,
            server_name: server_name
                .transpose()
                .map_err(|error| ConfigError(format!("the TLS server name: {error}")))?,
            proxy: choose_proxy(&kube.cluster_url, kube.proxy_url.as_ref(), |name| {
                std::env::var(name).ok()
            }),
            ping: config.limits.ping,
        })
    }

    pub async fn dial(&self, identity: &Identity) -> Result<Sender, BoxError> {
        tokio::time::timeout(self.ping, self.route(identity))
            .await
            .unwrap_or_else(|_| {
                Err(format!("i/o timeout: no connection within {:?}", self.ping).into())
            })
    }

    async fn route(&self, identity: &Identity) -> Result<Sender, BoxError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // HTTP/1 has no pings, so there the kernel has to notice a dead peer.
        tcp.set_keepalive(Some(self.ping));
        tcp.set_keepalive_interval(Some(self.ping));
        tcp.set_keepalive_retries(Some(2));

        let Some(proxy) = &self.proxy else {
            return self.open(tcp, identity).await;
        };
        match proxy.uri().scheme_str() {
            Some("http") => self.open(tunnel(proxy, tcp), identity).await,
            Some("https") => {
                let tls =
                    HttpsConnectorBuilder::new().with_tls_config(self.certificates.tls(None)?);
                self.open(
                    tunnel(proxy, tls.https_only().enable_http1().wrap_connector(tcp)),
                    identity,
                )
                .await
            }
            _ => {
                let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
                if let Some((user, password)) = proxy.raw_auth() {
                    socks = socks.with_auth(user.into(), password.into());
                }
                self.open(socks, identity).await
            }
        }
    }

    async fn open<C>(&self, connector: C, identity: &Identity) -> Result<Sender, BoxError>
    where
        C: Service<Uri> + Send,
        C::Response: Connection + hyper::rt::Read + hyper::rt::Write + Send + Unpin + 'static,
        C::Future: Send + 'static,
        C::Error: Into<BoxError>,
    {
        let tls = self.certificates.tls(identity.certificate.as_ref())?;
        let mut https = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http();
        if let Some(name) = &self.server_name {
            https = https.with_server_name_resolver(FixedServerNameResolver::new(name.clone()));
        }
        let socket = https
            .enable_all_versions()
            .wrap_connector(connector)
            .oneshot(self.server.clone())
            .await?;

        // A failure of the spawned connection reaches its requests, which report it.
        if socket.connected().is_negotiated_h2() {
            let (sender, connection) = http2::Builder::new(TokioExecutor::new())
                .timer(TokioTimer::new())
                .keep_alive_interval(self.ping)
                .keep_alive_timeout(self.ping)
                .keep_alive_while_idle(true)
                .initial_stream_window_size(STREAM_WINDOW_BYTES)
                .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
                .handshake(socket)
                .await?;
            tokio::spawn(connection);
            Ok(Sender::Http2(sender))
        } else {
            let (sender, connection) = http1::handshake(socket).await?;
            tokio::spawn(connection);
            Ok(Sender::Http1(sender))
        }
    }
}

fn tunnel<C>(proxy: &Intercept, connector: C) -> Tunnel<C> {
    let tunnel = Tunnel::new(proxy.uri().clone(), connector);
    match proxy.basic_auth() {
        Some(authorization) => tunnel.with_auth(authorization.clone()),
        None => tunnel,
    }
}

/// Go's rules: a configured proxy always applies; the variables never apply to this machine.
fn choose_proxy(
    server: &Uri,
    configured: Option<&Uri>,
    variable: impl Fn(&str) -> Option<String>,
) -> Option<Intercept> {
    if let Some(proxy) = configured {
        return Matcher::builder()
            .all(proxy.to_string())
            .build()
            .intercept(server);
    }
    let host = server.host()?.trim_matches(['[', ']']);
    if host == "localhost"
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
    {
        return None;
    }
    let either_case = |name: &str| {
        let set = |name: &str| variable(name).filter(|value| !value.is_empty());
        set(name)
            .or_else(|| set(&name.to_lowercase()))
            .unwrap_or_default()
    };
    let matcher = Matcher::builder()
        .http(either_case("HTTP_PROXY"))
        .https(either_case("HTTPS_PROXY"));
    matcher
        .no(either_case("NO_PROXY"))
        .build()
        .intercept(server)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(server: &str, configured: Option<&str>, expected: Option<&str>) {
        let variable = |name: &str| match name {
            "https_proxy" => Some("env.test:3128".to_owned()),
            "NO_PROXY" => Some("10.0.0.0/8,.direct.test".to_owned()),
            _ => None,
        };
        let configured = configured.map(|url| url.parse().unwrap());
        let proxy = choose_proxy(&server.parse().unwrap(), configured.as_ref(), variable);
        assert_eq!(
            proxy.map(|proxy| proxy.uri().to_string()).as_deref(),
            expected
        );
    }

    #[test]
    fn proxies_are_chosen_as_in_go() {
        check("https://a.test", None, Some("http://env.test:3128/"));
        check("https://a.direct.test", None, None);
        check("https://10.1.2.3:6443", None, None);
        check("https://127.0.0.1:6443", None, None);
        check(
            "https://127.0.0.1:6443",
            Some("socks5://u:p@own.test:1080"),
            Some("socks5://own.test:1080/"),
        );
    }
}
