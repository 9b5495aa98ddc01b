//! A Kubernetes object as compact bytes, and its key.
//!
//! Whatever is kept is an [`Object`]. Code that has to look inside one parses it into a
//! [`serde_json::Value`], reads it through [`Manifest`], and drops the tree when it is done.

mod document;
mod key;
mod manifest;
mod object;
mod quantity;
mod redacted;
mod secret;

pub use document::{Document, Piece};
pub use key::{GroupKind, Gvk, ObjectKey};
pub use manifest::Manifest;
pub use object::{Digest, Object, ParseError};
pub use quantity::{Quantity, QuantityError};
pub use redacted::Redacted;
pub use secret::{hide_secrets, secret_fields};

/// A string that needs no allocation up to 24 bytes, which covers most names and kinds.
pub type Str = compact_str::CompactString;
