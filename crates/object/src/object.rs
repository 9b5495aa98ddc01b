//! The form in which objects are kept.

use std::fmt;
use std::sync::{Arc, LazyLock};

use serde::de::DeserializeOwned;
use serde_json::Value;

/// A hash of content, wide enough that equal digests may stand for equal content.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize)]
pub struct Digest([u64; 2]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        let hash = xxhash_rust::xxh3::xxh3_128(bytes);
        Self([(hash >> 64) as u64, hash as u64])
    }

    /// The digest of anything that serialises, through its JSON.
    pub fn of_json(value: &impl serde::Serialize) -> Self {
        Self::of(&serde_json::to_vec(value).unwrap_or_default())
    }
}

/// The bytes are not the JSON that was asked for. It gives the position but not the offending
/// value, which may be part of a Secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the object is not valid JSON of the expected shape, or nests deeper than 128 levels (at byte {column})"
)]
pub struct ParseError {
    column: usize,
}

impl From<serde_json::Error> for ParseError {
    fn from(error: serde_json::Error) -> Self {
        Self {
            column: error.column(),
        }
    }
}

/// Most objects are too small to repeat themselves, so they are compressed against the phrases
/// that they have in common: plain, and as they read inside a JSON string. Nothing compressed
/// leaves the process, so the phrases may change freely.
static DICTIONARY: LazyLock<String> = LazyLock::new(|| {
    const PHRASES: &str = include_str!("phrases.txt");
    Value::from(PHRASES).to_string() + PHRASES
});

/// One object as LZ4-compressed JSON: a tenth or less of the same object as a tree of maps.
/// Clones share the bytes.
#[derive(Clone, PartialEq, Eq)]
pub struct Object(Arc<[u8]>);

impl Object {
    /// Keeps JSON text as it is. It is not checked until it is parsed.
    pub fn from_json(json: &[u8]) -> Self {
        Self(lz4_flex::block::compress_prepend_size_with_dict(json, DICTIONARY.as_bytes()).into())
    }

    pub fn from_value(value: &Value) -> Self {
        Self::from_json(&serde_json::to_vec(value).unwrap_or_default())
    }

    pub fn to_json(&self) -> Vec<u8> {
        lz4_flex::block::decompress_size_prepended_with_dict(&self.0, DICTIONARY.as_bytes())
            .expect("only `from_json` fills an Object")
    }

    pub fn to_value(&self) -> Result<Value, ParseError> {
        self.parse()
    }

    /// Decodes only the fields that `T` names, which is much cheaper than [`Self::to_value`].
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ParseError> {
        Ok(serde_json::from_slice(&self.to_json())?)
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&self.0)
    }

    /// The memory that this object occupies.
    pub fn stored_bytes(&self) -> usize {
        self.0.len()
    }
}

/// Shows no content, which may be a Secret's.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Object({} bytes)", self.stored_bytes())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_object_comes_back_as_it_went_in() {
        let value = json!({"kind": "ConfigMap", "data": {"a": "x".repeat(10_000)}});
        let object = Object::from_value(&value);
        assert!(object.stored_bytes() < 200);
        assert_eq!(object.to_value(), Ok(value));
    }

    #[test]
    fn a_small_object_shrinks_and_any_length_comes_back() {
        let json = br#"{"apiVersion":"v1","kind":"ConfigMap","metadata":{"annotations":{"argocd.argoproj.io/tracking-id":"web"}}}"#;
        assert!(Object::from_json(json).stored_bytes() < json.len() / 2);
        for text in (0..json.len())
            .map(|length| json[..length].to_vec())
            .chain([json.repeat(2_000)])
        {
            assert_eq!(Object::from_json(&text).to_json(), text);
        }
    }

    #[test]
    fn errors_and_debug_output_hide_content() {
        let object = Object::from_json(br#""hunter2""#);
        let error = object.parse::<u32>().unwrap_err();
        assert!(!format!("{error} {error:?} {object:?}").contains("hunter2"));
    }

    #[test]
    fn endless_nesting_is_an_error() {
        assert!(
            Object::from_json("[".repeat(100_000).as_bytes())
                .to_value()
                .is_err()
        );
    }
}
