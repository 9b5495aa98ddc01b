//! The open sockets to one API server.
//!
//! hyper's own pool puts everything on one HTTP/2 connection, where requests wait for ever once the
//! watches have used up the server's limit of streams.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::credentials::Identity;
use super::dial::{Dialer, Http2, Sender};

/// Under the 100 that API servers allow by default. A server that allows fewer is heeded.
const STREAMS_PER_SOCKET: usize = 90;
/// Idle HTTP/1 sockets kept.
const IDLE_SOCKETS: usize = 25;

type HttpRequest = http::Request<Full<Bytes>>;

pub(super) struct Pool {
    dialer: Dialer,
    sockets: Mutex<Sockets>,
    /// Held while dialling, with the last failure. Whoever waited meanwhile shares that failure, so
    /// a server that hangs is dialled once and not once for every request.
    dialling: tokio::sync::Mutex<Option<(Instant, String)>>,
    /// HTTP/1 needs a socket for every request, so its dials do not wait for each other.
    http1: AtomicBool,
}

#[derive(Default)]
struct Sockets {
    /// The plugin's certificate that these sockets presented.
    certificate: Option<String>,
    /// Each [`Slot`] holds a clone, so the count of clones is the count of streams.
    shared: Vec<Arc<Http2>>,
    idle: Vec<http1::SendRequest<Full<Bytes>>>,
}

/// Room for one request, until its answer has been read.
pub(super) enum Slot {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(Arc<Http2>),
}

impl Pool {
    pub fn new(dialer: Dialer) -> Self {
        Self {
            dialer,
            sockets: Mutex::default(),
            dialling: tokio::sync::Mutex::default(),
            http1: AtomicBool::new(false),
        }
    }

    pub async fn slot(&self, identity: &Identity) -> Result<Slot, String> {
        if let Some(slot) = self.reuse(identity) {
            return Ok(slot);
        }
        if self.http1.load(Ordering::Relaxed) {
            return self.dial(identity).await;
        }
        let asked = Instant::now();
        let mut last_failure = self.dialling.lock().await;
        if let Some(slot) = self.reuse(identity) {
            return Ok(slot);
        }
        if let Some((_, cause)) = last_failure.as_ref().filter(|(at, _)| *at > asked) {
            return Err(cause.clone());
        }
        self.dial(identity)
            .await
            .inspect_err(|cause| *last_failure = Some((Instant::now(), cause.clone())))
    }

    /// Takes back a slot whose answer was read to its end.
    pub fn release(&self, slot: Slot) {
        let mut sockets = self.sockets.lock();
        if let Slot::Http1(sender) = slot
            && sockets.idle.len() < IDLE_SOCKETS
        {
            sockets.idle.push(sender);
        }
    }

    /// Sends no more requests over a slot's socket. Those under way go on.
    pub fn retire(&self, slot: &Slot) {
        if let Slot::Http2(sender) = slot {
            self.sockets
                .lock()
                .shared
                .retain(|other| !Arc::ptr_eq(other, sender));
        }
    }

    fn reuse(&self, identity: &Identity) -> Option<Slot> {
        let mut sockets = self.sockets.lock();
        let certificate = identity
            .certificate
            .as_ref()
            .map(|(certificate, _)| certificate);
        if sockets.certificate.as_ref() != certificate {
            *sockets = Sockets {
                certificate: certificate.cloned(),
                ..Sockets::default()
            };
        }
        sockets.shared.retain(|it| !it.sender.is_closed());
        sockets.idle.retain(|sender| !sender.is_closed());
        if let Some(sender) = sockets
            .shared
            .iter()
            .find(|it| Arc::strong_count(it) <= STREAMS_PER_SOCKET.min((it.streams)()))
        {
            return Some(Slot::Http2(sender.clone()));
        }
        let ready = sockets.idle.iter().position(http1::SendRequest::is_ready)?;
        Some(Slot::Http1(sockets.idle.swap_remove(ready)))
    }

    async fn dial(&self, identity: &Identity) -> Result<Slot, String> {
        let sender = Box::pin(self.dialer.dial(identity)).await;
        self.http1
            .store(matches!(sender, Ok(Sender::Http1(_))), Ordering::Relaxed);
        Ok(match sender? {
            Sender::Http1(sender) => Slot::Http1(sender),
            Sender::Http2(sender) => {
                let sender = Arc::new(sender);
                self.sockets.lock().shared.push(sender.clone());
                Slot::Http2(sender)
            }
        })
    }
}

impl Slot {
    pub async fn send(
        &mut self,
        mut request: HttpRequest,
    ) -> Result<http::Response<Incoming>, TrySendError<HttpRequest>> {
        match self {
            Self::Http2(socket) => socket.sender.clone().try_send_request(request).await,
            Self::Http1(sender) => {
                // HTTP/1 names the host in a header and only the path in the request line.
                let uri = std::mem::take(request.uri_mut());
                if let Some(host) = uri.authority().and_then(|host| host.as_str().parse().ok()) {
                    request.headers_mut().insert(http::header::HOST, host);
                }
                *request.uri_mut() = uri
                    .path_and_query()
                    .cloned()
                    .map(Into::into)
                    .unwrap_or_default();
                sender.try_send_request(request).await
            }
        }
    }
}

/// Whether a request never left, or the server has said that it will not look at it.
pub(super) fn was_not_taken(failure: &TrySendError<HttpRequest>) -> bool {
    let cause = std::error::Error::source(failure.error())
        .and_then(|cause| cause.downcast_ref::<h2::Error>());
    failure.message().is_some()
        || cause
            .filter(|cause| cause.is_remote())
            .is_some_and(|cause| match cause.reason() {
                Some(h2::Reason::NO_ERROR) => cause.is_go_away(),
                reason => reason == Some(h2::Reason::REFUSED_STREAM),
            })
}
