//! Values as Argo CD stores them: JSON and a newline, perhaps gzipped.

use std::cell::RefCell;

use flate2::{Compress, FlushCompress, Status};
use serde::Serialize;
use tiphys_object::Digest;

use super::{Compression, RedisError};

/// Redis closes the connection of a client that sends more than 512 MB in one value.
const MAX_VALUE_BYTES: usize = 256 << 20;

thread_local! {
    /// Setting up a compressor costs more than compressing a small tree. Level 2 is the quickest
    /// that builds Huffman tables.
    static GZIP: RefCell<Compress> = RefCell::new(Compress::new_gzip(flate2::Compression::new(2), 15));
}

/// A serialised document. It is compressed only if it has to be sent.
#[derive(Clone)]
pub struct Json {
    bytes: Vec<u8>,
    digest: Digest,
    /// What has been done to `bytes`.
    compression: Compression,
}

impl Json {
    pub fn of(document: &impl Serialize) -> Self {
        Self::from_bytes(serde_json::to_vec(document).unwrap_or_default())
    }

    pub fn from_bytes(mut json: Vec<u8>) -> Self {
        json.push(b'\n');
        Self {
            digest: Digest::of(&json),
            bytes: json,
            compression: Compression::None,
        }
    }

    pub(super) fn digest(&self) -> Digest {
        self.digest
    }

    pub(super) fn compressed(&self, compression: Compression) -> Self {
        let bytes = match (self.compression, compression) {
            (Compression::None, Compression::Gzip) => {
                GZIP.with_borrow_mut(|compressor| gzip(compressor, &self.bytes))
            }
            _ => return self.clone(),
        };
        Self {
            bytes,
            digest: self.digest,
            compression,
        }
    }

    pub(super) fn encode(&self, compression: Compression) -> Result<Vec<u8>, RedisError> {
        let value = self.compressed(compression).bytes;
        match value.len() {
            0..=MAX_VALUE_BYTES => Ok(value),
            bytes => Err(RedisError::TooLarge { bytes }),
        }
    }
}

fn gzip(compressor: &mut Compress, input: &[u8]) -> Vec<u8> {
    compressor.reset();
    let mut output = Vec::new();
    loop {
        output.reserve(input.len() / 8 + 256);
        let rest = &input[compressor.total_in() as usize..];
        let status = compressor.compress_vec(rest, &mut output, FlushCompress::Finish);
        if status.expect("a compressor that was reset takes any bytes") == Status::StreamEnd {
            return output;
        }
    }
}
