//! The annotation in which a client-side apply records what it applied.

use std::io;

use serde::Serialize;
use serde_json::Value;
use serde_json::ser::{Formatter, Serializer};
use tiphys_argocd::names::annotation::LAST_APPLIED;
use tiphys_object::Manifest;

pub(crate) const PATH: [&str; 3] = ["metadata", "annotations", LAST_APPLIED];

/// `None` unless the annotation holds an object with a kind.
pub(crate) fn read(live: &Value) -> Option<Value> {
    let recorded: Value = live.annotation(LAST_APPLIED)?.parse().ok()?;
    (!recorded.kind().is_empty()).then_some(recorded)
}

/// Records the object in its own annotation, byte for byte as kubectl does. Any other spelling would
/// make the first sync after a swap of controllers rewrite every object.
pub(crate) fn record(object: &mut Value) {
    object.set_at(&PATH, Value::Null);
    object.remove_at(&PATH);
    if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
        for blank in annotations.values_mut().filter(|value| value.is_null()) {
            *blank = "".into();
        }
    }
    let text = go_json(object) + "\n";
    object.set_at(&PATH, text.into());
}

/// JSON as Go writes it.
pub(crate) fn go_json(value: &Value) -> String {
    let mut text = Vec::new();
    let written = value.serialize(&mut Serializer::with_formatter(&mut text, GoFormatter));
    written
        .ok()
        .and_then(|()| String::from_utf8(text).ok())
        .unwrap_or_default()
}

struct GoFormatter;

impl Formatter for GoFormatter {
    fn write_string_fragment<W: io::Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        const ESCAPED: [char; 5] = ['<', '>', '&', '\u{2028}', '\u{2029}'];
        for piece in text.split_inclusive(ESCAPED) {
            match (piece.strip_suffix(ESCAPED), piece.chars().next_back()) {
                (Some(plain), Some(last)) => write!(out, "{plain}\\u{:04x}", u32::from(last))?,
                _ => out.write_all(piece.as_bytes())?,
            }
        }
        Ok(())
    }

    fn write_f64<W: io::Write + ?Sized>(&mut self, out: &mut W, number: f64) -> io::Result<()> {
        match number.abs() {
            1e21.. => out.write_all(format!("{number:e}").replace('e', "e+").as_bytes()),
            0.0 | 1e-6.. => write!(out, "{number}"),
            _ => write!(out, "{number:e}"),
        }
    }
}
