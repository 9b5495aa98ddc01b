//! An object's UID, packed.

use std::fmt;

use tiphys_object::Str;

/// The UID of an object. Nearly all are lower-case UUIDs, which are kept as 16 bytes; an
/// aggregated API server may hand out any text, or none.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Uid(Repr);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Repr {
    Uuid([u8; 16]),
    Text(Str),
}

const DASHES: [usize; 4] = [8, 13, 18, 23];

impl Uid {
    pub fn is_empty(&self) -> bool {
        matches!(&self.0, Repr::Text(text) if text.is_empty())
    }
}

impl Default for Uid {
    fn default() -> Self {
        Self(Repr::Text(Str::default()))
    }
}

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        Self(pack(text).map_or_else(|| Repr::Text(text.into()), Repr::Uuid))
    }
}

fn pack(text: &str) -> Option<[u8; 16]> {
    if text.len() != 36 {
        return None;
    }
    let mut bits = 0u128;
    for (position, byte) in text.bytes().enumerate() {
        let digit = match (DASHES.contains(&position), byte) {
            (true, b'-') => continue,
            (false, b'0'..=b'9') => byte - b'0',
            (false, b'a'..=b'f') => byte - b'a' + 10,
            _ => return None,
        };
        bits = bits << 4 | u128::from(digit);
    }
    Some(bits.to_be_bytes())
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Repr::Text(text) => f.write_str(text),
            Repr::Uuid(bytes) => {
                let bits = u128::from_be_bytes(*bytes);
                write!(
                    f,
                    "{:08x}-{:04x}-{:04x}-{:04x}-{:012x}",
                    (bits >> 96) as u32,
                    (bits >> 80) as u16,
                    (bits >> 64) as u16,
                    (bits >> 48) as u16,
                    bits as u64 & 0xffff_ffff_ffff
                )
            }
        }
    }
}

impl fmt::Debug for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl serde::Serialize for Uid {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_uid_prints_as_it_was_read() {
        for text in [
            "06e30ba7-0f0c-043e-0dd4-0e70f031cbaf",
            "C6E30BA7-8F0C-443E-ADD4-9E70F031CBAF",
            "c6e30ba7x8f0c-443e-add4-9e70f031cbaf",
            "not a uuid",
            "",
        ] {
            assert_eq!(Uid::from(text).to_string(), text);
        }
    }
}
