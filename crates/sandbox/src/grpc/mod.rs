//! A proxy through which a test sees, changes, holds back or answers gRPC calls.

mod fields;
mod newer;

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use http::HeaderMap;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

pub use self::fields::Fields;
pub use self::newer::Newer;
use crate::runtime;

/// What comes before each message: a flag for compression, and the length.
const PREFIX_BYTES: usize = 5;
const UNAVAILABLE: u32 = 14;

/// One unary call.
#[derive(Clone, Debug)]
pub struct Call {
    path: String,
    pub request: Fields,
    target: SocketAddr,
}

/// An error of gRPC.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub code: u32,
    /// Percent-encoded.
    pub message: String,
}

pub type Answer = Result<Fields, Status>;

impl Call {
    /// Such as `GenerateManifest`.
    pub fn method(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Sends it to the real server.
    pub fn forward(&self) -> Answer {
        runtime::block_on(self.clone().send()).unwrap_or_else(|error| {
            Err(Status {
                code: UNAVAILABLE,
                message: error.to_string(),
            })
        })
    }

    async fn send(self) -> Result<Answer> {
        let socket = TokioIo::new(TcpStream::connect(self.target).await?);
        let (mut sender, connection) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), socket).await?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let request = http::Request::post(format!("http://{}{}", self.target, self.path))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(framed(&self.request))?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = body.collect().await?;
        let outcome = body.trailers().cloned().unwrap_or(head.headers);
        let text = |name| {
            outcome
                .get(name)
                .and_then(|it| it.to_str().ok())
                .unwrap_or_default()
        };
        Ok(match text("grpc-status").parse()? {
            0 => Ok(unframed(&body.to_bytes())),
            code => Err(Status {
                code,
                message: text("grpc-message").to_owned(),
            }),
        })
    }
}

/// Listens on loopback, and leads to a server. Neither side has TLS.
pub struct Proxy {
    address: SocketAddr,
    _listener: AbortOnDropHandle<()>,
}

impl Proxy {
    /// `answer` may block. Like a server, it goes on when the caller has hung up.
    pub fn to(
        target: SocketAddr,
        answer: impl Fn(Call) -> Answer + Send + Sync + 'static,
    ) -> Result<Self> {
        let listener = runtime::block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let (address, answer) = (listener.local_addr()?, Arc::new(answer));
        let service = hyper::service::service_fn(move |request: http::Request<Incoming>| {
            let (path, answer) = (request.uri().path().to_owned(), answer.clone());
            async move {
                let request = unframed(&request.into_body().collect().await?.to_bytes());
                let call = Call {
                    path,
                    request,
                    target,
                };
                respond(tokio::task::spawn_blocking(move || answer(call)).await?)
            }
        });
        let accept = async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
                connections.spawn(server.serve_connection(TokioIo::new(socket), service.clone()));
            }
        };
        Ok(Self {
            address,
            _listener: AbortOnDropHandle::new(runtime::spawn(accept)),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

fn respond(
    answer: Answer,
) -> Result<http::Response<http_body_util::combinators::UnsyncBoxBody<Bytes, Infallible>>> {
    let mut trailers = HeaderMap::new();
    let (code, message, body) = match answer {
        Ok(reply) => (0, String::new(), framed(&reply)),
        Err(Status { code, message }) => (code, message, Full::default()),
    };
    trailers.insert("grpc-status", code.into());
    trailers.insert("grpc-message", message.parse()?);
    let body = body.with_trailers(std::future::ready(Some(Ok(trailers))));
    let response = http::Response::builder().header("content-type", "application/grpc");
    Ok(response.body(body.boxed_unsync())?)
}

fn framed(message: &Fields) -> Full<Bytes> {
    let bytes = message.to_bytes();
    Full::from([&[0][..], &(bytes.len() as u32).to_be_bytes(), &bytes].concat())
}

fn unframed(body: &[u8]) -> Fields {
    Fields::parse(body.get(PREFIX_BYTES..).unwrap_or_default())
}
