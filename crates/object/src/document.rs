//! A gzipped text that is put together from pieces, of which the large ones are compressed only once.

use std::cell::RefCell;
use std::fmt;
use std::io::Read;
use std::sync::Arc;

use flate2::{Compress, Compression, Crc, FlushCompress};

use crate::{Digest, Object};

/// A piece of this size loses next to nothing by being compressed apart from its neighbours.
const LARGE: usize = 64 << 10;

/// RFC 1952: deflate, with no flags, no time and no known system.
const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
/// RFC 1951: an empty block that is marked as the last.
const LAST_BLOCK: [u8; 2] = [3, 0];

thread_local! {
    /// Setting up a compressor costs more than compressing a small tree. Level 2 is the quickest
    /// that builds Huffman tables.
    static DEFLATE: RefCell<Compress> = RefCell::new(Compress::new(Compression::new(2), false));
}

/// A text that is kept to be part of many [`Document`]s. Clones share the bytes.
#[derive(Clone, Debug)]
pub struct Piece(Form);

#[derive(Clone, Debug)]
enum Form {
    Small(Object),
    Large(Arc<Blocks>),
}

/// Deflate blocks that end on a whole byte and refer to nothing before them, so any may follow.
struct Blocks {
    bytes: Box<[u8]>,
    crc: Crc,
    digest: Digest,
}

#[derive(Clone, Default)]
pub struct Document {
    compressed: Vec<Arc<Blocks>>,
    rest: Vec<u8>,
}

impl Piece {
    pub fn new(text: &[u8]) -> Self {
        Self(match text.len() {
            0..LARGE => Form::Small(Object::from_json(text)),
            _ => Form::Large(Blocks::of(text)),
        })
    }

    pub fn to_vec(&self) -> Vec<u8> {
        match &self.0 {
            Form::Small(object) => object.to_json(),
            Form::Large(blocks) => blocks.inflate(),
        }
    }

    pub fn digest(&self) -> Digest {
        match &self.0 {
            Form::Small(object) => object.digest(),
            Form::Large(blocks) => blocks.digest,
        }
    }

    pub fn stored_bytes(&self) -> usize {
        match &self.0 {
            Form::Small(object) => object.stored_bytes(),
            Form::Large(blocks) => blocks.bytes.len(),
        }
    }
}

impl From<Vec<u8>> for Document {
    fn from(rest: Vec<u8>) -> Self {
        let compressed = Vec::new();
        Self { compressed, rest }
    }
}

impl Document {
    pub fn push_text(&mut self, text: &[u8]) {
        self.rest.extend_from_slice(text);
    }

    pub fn push(&mut self, piece: &Piece) {
        match &piece.0 {
            Form::Small(object) => self.rest.append(&mut object.to_json()),
            Form::Large(blocks) => {
                self.compress();
                self.compressed.push(blocks.clone());
            }
        }
    }

    /// Does now what [`Self::to_gzip`] would, so that the document is small while it waits.
    pub fn compress(&mut self) {
        let rest = std::mem::take(&mut self.rest);
        (self.compressed).extend((!rest.is_empty()).then(|| Blocks::of(&rest)));
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut text = Vec::new();
        (self.compressed.iter()).for_each(|blocks| text.append(&mut blocks.inflate()));
        text.extend_from_slice(&self.rest);
        text
    }

    pub fn to_gzip(&self) -> Vec<u8> {
        let rest = (!self.rest.is_empty()).then(|| Blocks::of(&self.rest));
        let (mut parts, mut crc) = (vec![&GZIP_HEADER[..]], Crc::new());
        for blocks in self.compressed.iter().chain(&rest) {
            parts.push(&blocks.bytes);
            crc.combine(&blocks.crc);
        }
        let trailer = [crc.sum(), crc.amount()].map(u32::to_le_bytes);
        parts.extend([&LAST_BLOCK[..], trailer.as_flattened()]);
        parts.concat()
    }
}

impl Blocks {
    fn of(text: &[u8]) -> Arc<Self> {
        let (mut bytes, mut crc) = (Vec::new(), Crc::new());
        crc.update(text);
        DEFLATE.with_borrow_mut(|compressor| {
            compressor.reset();
            // A flush is complete once it leaves room to spare.
            while bytes.len() == bytes.capacity() {
                bytes.reserve(text.len() / 8 + 256);
                let rest = &text[compressor.total_in() as usize..];
                (compressor.compress_vec(rest, &mut bytes, FlushCompress::Sync))
                    .expect("a compressor that was reset takes any bytes");
            }
        });
        Arc::new(Self {
            digest: Digest::of(&bytes),
            bytes: bytes.into(),
            crc,
        })
    }

    fn inflate(&self) -> Vec<u8> {
        let mut text = Vec::with_capacity(self.crc.amount() as usize);
        flate2::read::DeflateDecoder::new(self.bytes.chain(&LAST_BLOCK[..]))
            .read_to_end(&mut text)
            .expect("only `Blocks::of` fills these");
        text
    }
}

/// Shows no content, which may be a Secret's.
impl fmt::Debug for Blocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blocks({} bytes)", self.bytes.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_mix_of_pieces_is_one_gzip_stream() {
        let noise = |words: u64| -> Vec<u8> {
            let word = |it: u64| xxhash_rust::xxh3::xxh3_64(&it.to_le_bytes()).to_le_bytes();
            (0..words).flat_map(word).collect()
        };
        let (small, large, even) = (noise(10), noise(20_000), vec![b'x'; LARGE]);
        for texts in [
            vec![],
            vec![&small],
            vec![&large, &even],
            vec![&small, &large, &small, &small, &even, &small],
        ] {
            let (mut document, mut expected) = (Document::default(), Vec::<u8>::new());
            for text in texts {
                assert_eq!(Piece::new(text).to_vec(), *text);
                document.push(&Piece::new(text));
                document.push_text(b",");
                expected.extend(text.iter().chain(b","));
            }
            let (gzip, mut read) = (document.to_gzip(), Vec::new());
            let mut decoder = flate2::read::GzDecoder::new(&gzip[..]);
            decoder.read_to_end(&mut read).unwrap();
            assert!(read == expected && document.to_vec() == expected);
        }
    }
}
