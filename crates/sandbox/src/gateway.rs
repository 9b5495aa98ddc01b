//! A way to an API server on which writes can be slow, or requests turned away.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http::{Method, Request, Response, StatusCode, Version, header};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::{RootCertStore, ServerConfig};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use crate::cluster::Cluster;
use crate::http::Client;
use crate::runtime;

/// What a [`Gateway`] does to requests.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Trouble {
    #[default]
    None,
    /// Each write waits this long before it is passed on.
    SlowWrites(Duration),
    /// So many requests in a hundred get 429, as from an overloaded server.
    Throttled(u8),
    /// Writes to Leases get 403.
    LeasesForbidden,
    /// New watches get no answer, not even headers.
    SilentWatches,
    /// Jobs are created, but the replies are lost.
    JobsUnanswered,
}

/// A loopback server that leads to one sandbox cluster. Clones share it, and it closes with the last.
#[derive(Clone)]
pub struct Gateway {
    address: SocketAddr,
    route: Arc<Route>,
    _listener: Arc<AbortOnDropHandle<()>>,
}

struct Route {
    client: Client,
    url: String,
    trouble: Mutex<Trouble>,
}

impl Gateway {
    pub fn to(cluster: &Cluster) -> Result<Self> {
        let sandbox = cluster.sandbox();
        let own = sandbox.certificate("gateway", "servers")?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut tls = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![PemObject::from_pem_slice(own.certificate.as_bytes())?],
                PemObject::from_pem_slice(own.key.as_bytes())?,
            )?;
        tls.alpn_protocols = vec![b"h2".to_vec()];
        let mut roots = RootCertStore::empty();
        roots.add(sandbox.credentials().authority_der())?;
        let route = Arc::new(Route {
            client: Client::trusting(roots),
            url: cluster.url(),
            trouble: Mutex::default(),
        });
        let listener = runtime::block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let address = listener.local_addr()?;
        let task = runtime::spawn(accept(listener, Arc::new(tls).into(), route.clone()));
        Ok(Self {
            address,
            route,
            _listener: Arc::new(AbortOnDropHandle::new(task)),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn set(&self, trouble: Trouble) {
        *self.route.trouble.lock() = trouble;
    }
}

async fn accept(listener: TcpListener, tls: TlsAcceptor, route: Arc<Route>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        connections.spawn(serve(client, tls.clone(), route.clone()));
    }
}

async fn serve(client: TcpStream, tls: TlsAcceptor, route: Arc<Route>) -> Result<()> {
    client.set_nodelay(true)?;
    let client = TokioIo::new(tls.accept(client).await?);
    let service = service_fn(|request| answer(request, route.clone()));
    Ok(http2::Builder::new(TokioExecutor::new())
        .serve_connection(client, service)
        .await?)
}

type Answer = Response<Either<Incoming, Full<Bytes>>>;

async fn answer(request: Request<Incoming>, route: Arc<Route>) -> Result<Answer> {
    let (mut head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let path = head.uri.path_and_query().map_or("", |it| it.as_str());
    let is_write = head.method != Method::GET && !path.ends_with("reviews");
    let trouble = *route.trouble.lock();
    let creates_job = head.method == Method::POST && head.uri.path().ends_with("/jobs");
    let loses_reply = trouble == Trouble::JobsUnanswered && creates_job && !path.contains("dryRun");
    match trouble {
        Trouble::SlowWrites(delay) if is_write => tokio::time::sleep(delay).await,
        Trouble::Throttled(percent) if fastrand::u8(..100) < percent => {
            return refusal(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests");
        }
        Trouble::LeasesForbidden if is_write && path.contains("/leases") => {
            return refusal(StatusCode::FORBIDDEN, "Forbidden");
        }
        Trouble::SilentWatches if path.contains("watch=true") => std::future::pending().await,
        _ => {}
    }
    (head.uri, head.version) = (format!("{}{path}", route.url).parse()?, Version::HTTP_11);
    let response = route
        .client
        .open(Request::from_parts(head, body.into()))
        .await?;
    anyhow::ensure!(!loses_reply, "the reply is lost");
    Ok(response.map(Either::Left))
}

fn refusal(code: StatusCode, reason: &str) -> Result<Answer> {
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure",
        "code": code.as_u16(), "reason": reason, "message": format!("the gateway says {reason}"),
    });
    let head = Response::builder()
        .status(code)
        .header(header::CONTENT_TYPE, "application/json")
        .header(header::RETRY_AFTER, "1");
    Ok(head.body(Either::Right(status.to_string().into()))?)
}
