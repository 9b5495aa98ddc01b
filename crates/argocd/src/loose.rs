//! Reading YAML and JSON into structs as leniently as Go does.
//!
//! Keys match whatever their case, `null` is the zero value, and in YAML a number or boolean will
//! do for a string. Errors never quote a value, because a cluster's `config` holds credentials.

use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};
use serde_json::Value;
use serde_saphyr::options::DuplicateKeyPolicy;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Error(String);

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self(message.to_string())
    }

    fn invalid_type(_: de::Unexpected, expected: &dyn de::Expected) -> Self {
        let expected = expected.to_string();
        let is_struct = expected.starts_with("struct ");
        let shape = if is_struct { "a map" } else { &expected };
        Self(format!("expected {shape}"))
    }
}

/// Reads the first document. Of two equal keys the later wins.
pub(crate) fn from_yaml<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        with_snippet: false,
        // One anchor may well be used hundreds of times. What aliases expand to stays bounded.
        budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
    };
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| Error(format!("not valid YAML: {error}")))?;
    read(documents.first().unwrap_or(&Value::Null), true)
}

pub(crate) fn from_json<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    let value =
        serde_json::from_str(text).map_err(|error| Error(format!("not valid JSON: {error}")))?;
    read(&value, false)
}

fn read<T: DeserializeOwned>(value: &Value, is_yaml: bool) -> Result<T, Error> {
    serde_path_to_error::deserialize(Loose { value, is_yaml })
        .map_err(|error| Error(error.to_string()))
}

#[derive(Clone, Copy)]
struct Loose<'a> {
    value: &'a Value,
    is_yaml: bool,
}

impl<'a> Loose<'a> {
    fn child(self, value: &'a Value) -> Self {
        Self { value, ..self }
    }

    fn members(self) -> Result<impl Iterator<Item = (&'a str, Self)>, Error> {
        if !self.value.is_object() && !self.value.is_null() {
            return Err(Error("expected a map".into()));
        }
        let members = self.value.as_object().into_iter().flatten();
        Ok(members.map(move |(key, value)| (key.as_str(), self.child(value))))
    }
}

impl<'de> de::Deserializer<'de> for Loose<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Number(number) => match number.as_i64() {
                Some(whole) => visitor.visit_i64(whole),
                None => visitor.visit_f64(number.as_f64().unwrap_or_default()),
            },
            Value::String(text) => visitor.visit_borrowed_str(text),
            Value::Array(items) => {
                visitor.visit_seq(SeqDeserializer::new(items.iter().map(|v| self.child(v))))
            }
            Value::Object(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Null => visitor.visit_bool(false),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Null => visitor.visit_str(""),
            Value::Bool(_) | Value::Number(_) if self.is_yaml => {
                visitor.visit_string(self.value.to_string())
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Null => visitor.visit_seq(SeqDeserializer::new(std::iter::empty::<Self>())),
            Value::Array(_) => self.deserialize_any(visitor),
            _ => Err(Error("expected a list".into())),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(MapDeserializer::new(self.members()?))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let members: Vec<_> = self.members()?.collect();
        let found = fields.iter().filter_map(|&field| {
            let is_field = |(key, member): &&(&str, Self)| {
                key.eq_ignore_ascii_case(field) && !member.value.is_null()
            };
            Some((field, members.iter().rfind(is_field)?.1))
        });
        visitor.visit_map(MapDeserializer::new(found))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct
        newtype_struct tuple tuple_struct enum identifier ignored_any
    }
}

impl<'de> IntoDeserializer<'de, Error> for Loose<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
