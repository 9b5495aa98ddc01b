//! Opens one socket to an API server: TCP, perhaps a proxy, TLS, then HTTP/2 if it is offered.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Uri;
use http_body_util::Full;
use hyper::client::conn::{http1, http2};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::Connection;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tower::{BoxError, Service, ServiceExt};

use super::certificates::Certificates;
use super::credentials::Identity;
use super::proxy::Proxy;
use super::{ConfigError, ConnectionConfig};
use crate::connect_to_any;
use crate::error::Chain;

/// How much the server may send ahead of our reading. This bounds the memory of a cold start.
const STREAM_WINDOW_BYTES: u32 = 512 << 10;
const CONNECTION_WINDOW_BYTES: u32 = 8 << 20;

/// The streams that a socket is taken to allow until the server's settings arrive.
const FIRST_STREAMS: usize = 8;

pub(super) struct Http2 {
    pub sender: http2::SendRequest<Full<Bytes>>,
    /// How many requests the server allows at once. It may change that at any time.
    pub streams: Box<dyn Fn() -> usize + Send + Sync>,
}

pub(super) enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(Http2),
}

pub(super) struct Dialer {
    server: Uri,
    certificates: Certificates,
    server_name: Option<ServerName<'static>>,
    proxy: Option<Proxy>,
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
            proxy: Proxy::choose(&kube.cluster_url, kube.proxy_url.as_ref(), |name| {
                std::env::var(name).ok()
            }),
            ping: config.limits.ping,
        })
    }

    pub async fn dial(&self, identity: &Identity) -> Result<Sender, String> {
        let cause = match tokio::time::timeout(self.ping, self.route(identity)).await {
            Ok(Ok(sender)) => return Ok(sender),
            Ok(Err(error)) => Chain(&*error).to_string(),
            Err(_) => format!("i/o timeout: no connection within {:?}", self.ping),
        };
        Err(match &self.proxy {
            Some(proxy) => format!("through {proxy}: {cause}"),
            None => cause,
        })
    }

    async fn route(&self, identity: &Identity) -> Result<Sender, BoxError> {
        let ping = self.ping;
        let tcp = tower::service_fn(move |target| Box::pin(connect(target, ping)));
        let Some(Proxy {
            intercept: proxy, ..
        }) = &self.proxy
        else {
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
                .initial_max_send_streams(FIRST_STREAMS)
                .handshake(socket)
                .await?;
            // Only the connection knows the server's settings, so its task shares it.
            let connection = Arc::new(Mutex::new(connection));
            let shared = Arc::downgrade(&connection);
            tokio::spawn(std::future::poll_fn(move |context| {
                Pin::new(&mut *connection.lock()).poll(context)
            }));
            let streams = move || {
                shared
                    .upgrade()
                    .map_or(0, |it| it.lock().current_max_send_streams())
            };
            Ok(Sender::Http2(Http2 {
                sender,
                streams: Box::new(streams),
            }))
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

async fn connect(target: Uri, ping: Duration) -> Result<TokioIo<TcpStream>, BoxError> {
    let host = target.host().unwrap_or_default().trim_matches(['[', ']']);
    let port = target.port_u16().unwrap_or(match target.scheme_str() {
        Some("https") => 443,
        Some("http") => 80,
        _ => 1080,
    });
    let addresses = tokio::net::lookup_host((host, port)).await;
    let addresses = addresses.map_err(|error| format!("dns error: {error}"))?;
    let socket = connect_to_any(addresses).await;
    let socket = socket.map_err(|error| format!("tcp connect error: {error}"))?;
    // HTTP/1 has no pings, so there the kernel has to notice a dead peer. It counts in whole seconds.
    let ping = ping.max(Duration::from_secs(1));
    let keepalive = TcpKeepalive::new()
        .with_time(ping)
        .with_interval(ping)
        .with_retries(2);
    SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
    Ok(TokioIo::new(socket))
}
