//! The body of an answer, read piece by piece.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flate2::write::GzDecoder;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::sync::OwnedSemaphorePermit;

use super::Transport;
use super::pool::Slot;
use crate::Error;
use crate::error::Chain;

/// The largest object or document read. Objects are at most a few MiB, and a big group's schemas a
/// few tens. Lists are not held whole, so they have no limit.
const MAX_DOCUMENT_BYTES: usize = 128 << 20;

/// Compressed bytes, which may grow a thousandfold.
const UNPACKED_AT_ONCE: usize = 1024;

pub(crate) struct Response {
    pub(super) body: Incoming,
    pub(super) gunzip: Option<GzDecoder<Vec<u8>>>,
    /// Received, and not handed out yet.
    pub(super) packed: Bytes,
    /// The longest wait for the next piece.
    pub patience: Duration,
    /// The request's method and URL, for errors.
    pub(super) request: String,
    pub(super) transport: Arc<Transport>,
    pub(super) slot: Option<Slot>,
    pub(super) _turn: Option<OwnedSemaphorePermit>,
}

impl Response {
    /// The next piece, or `None` at the end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        if !self.packed.is_empty() {
            return self.unpack().map(Some);
        }
        let frame = match tokio::time::timeout(self.patience, self.body.frame()).await {
            Ok(Some(Ok(frame))) => frame,
            Ok(None) => {
                if let Some(slot) = self.slot.take() {
                    self.transport.pool.release(slot);
                }
                return Ok(None);
            }
            Ok(Some(Err(error))) => return Err(self.broken(Chain(&error).to_string())),
            Err(_) => {
                return Err(self.broken(format!("the answer stalled for {:?}", self.patience)));
            }
        };
        self.packed = frame.into_data().unwrap_or_default();
        self.unpack().map(Some)
    }

    fn unpack(&mut self) -> Result<Bytes, Error> {
        let Some(gunzip) = &mut self.gunzip else {
            return Ok(std::mem::take(&mut self.packed));
        };
        let piece = self
            .packed
            .split_to(self.packed.len().min(UNPACKED_AT_ONCE));
        let written = gunzip.write_all(&piece).and_then(|()| gunzip.flush());
        written.map_err(|error| Error::Malformed(error.to_string()))?;
        Ok(std::mem::take(gunzip.get_mut()).into())
    }

    /// Resolves when the connection's settings have changed since the request was sent.
    pub fn outdated(&self) -> impl Future<Output = ()> + use<> {
        self.transport.replaced.clone().cancelled_owned()
    }

    pub async fn bytes(mut self) -> Result<Bytes, Error> {
        let mut whole = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            whole.extend_from_slice(&chunk);
            check_size(whole.len())?;
        }
        Ok(whole.into())
    }

    fn broken(&self, cause: String) -> Error {
        if let Some(slot) = &self.slot {
            self.transport.pool.retire(slot);
        }
        Error::Unreachable {
            request: self.request.clone(),
            cause,
        }
    }
}

pub(crate) fn check_size(bytes: usize) -> Result<(), Error> {
    if bytes > MAX_DOCUMENT_BYTES {
        return Err(Error::Malformed(format!(
            "it is larger than {} MiB",
            MAX_DOCUMENT_BYTES >> 20
        )));
    }
    Ok(())
}
