//! Values as Argo CD stores them: JSON and a newline, perhaps gzipped.

use serde::Serialize;
use tiphys_object::{Digest, Document};

use super::{Compression, RedisError};

/// Redis closes the connection of a client that sends more than 512 MB in one value.
const MAX_VALUE_BYTES: usize = 256 << 20;

/// A serialised document. It is compressed only if it has to be sent.
#[derive(Clone)]
pub struct Json {
    document: Document,
    digest: Digest,
}

impl Json {
    pub fn of(document: &impl Serialize) -> Self {
        let json = serde_json::to_vec(document).unwrap_or_default();
        let digest = Digest::of(&json);
        Self::new(json.into(), digest)
    }

    /// `digest` stands for the content.
    pub fn new(mut document: Document, digest: Digest) -> Self {
        document.push_text(b"\n");
        Self { document, digest }
    }

    pub(super) fn digest(&self) -> Digest {
        self.digest
    }

    pub(super) fn compressed(mut self, compression: Compression) -> Self {
        if compression == Compression::Gzip {
            self.document.compress();
        }
        self
    }

    pub(super) fn encode(&self, compression: Compression) -> Result<Vec<u8>, RedisError> {
        let value = match compression {
            Compression::Gzip => self.document.to_gzip(),
            Compression::None => self.document.to_vec(),
        };
        match value.len() {
            0..=MAX_VALUE_BYTES => Ok(value),
            bytes => Err(RedisError::TooLarge { bytes }),
        }
    }
}
