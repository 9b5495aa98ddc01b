//! The normal form that a value takes by being decoded into its Go type and encoded again.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use jiff::Timestamp;
use serde_json::{Map, Value};
use tiphys_argocd::go;
use tiphys_object::Quantity;

use crate::schema::{Field, Record, Scalar, Type};

/// Go's decoder does not mind stray bits in the last character.
pub(crate) const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

/// What to make of a field that the type does not declare.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unknown {
    Refuse,
    Allow,
}

/// Which fields the normal form has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// At most those of the input.
    AsWritten,
    /// Also those that Go writes whatever they hold, such as a container's `resources: {}`.
    Full,
}

/// Whether Go could decode the value into the type.
pub(crate) fn fits(value: &Value, of: &Type, unknown: Unknown) -> bool {
    match (of, value) {
        (Type::Any, _) | (_, Value::Null) => true,
        (Type::Scalar(scalar), _) => respell(value, *scalar).is_some(),
        (Type::List(list), Value::Array(items)) => {
            items.iter().all(|item| fits(item, &list.item, unknown))
        }
        (Type::Record(record), Value::Object(map)) => map.iter().all(|(key, value)| {
            match record.child(key).or_else(|| miscased(record, key)) {
                Some(of) => fits(value, of, unknown),
                None => unknown == Unknown::Allow,
            }
        }),
        _ => false,
    }
}

/// Go's decoder ignores case and an API server does not, so `containerport` is no unknown field to
/// stock, yet never reaches the cluster. It vanishes from the normal form.
fn miscased<'a>(record: &'a Record, key: &str) -> Option<&'a Type> {
    let field = record
        .fields
        .iter()
        .find(|field| field.name.eq_ignore_ascii_case(key));
    field.map(|field| &field.of)
}

/// Brings a value that [`fits`] into normal form. Undeclared fields are lost.
pub(crate) fn normalize(value: &mut Value, of: &Type, form: Form) {
    match (of, &mut *value) {
        (_, Value::Null) => *value = zero(of),
        (Type::Scalar(scalar), _) => {
            if let Some(Spelling::Becomes(text)) = respell(value, *scalar) {
                *value = text.into();
            }
        }
        (Type::List(list), Value::Array(items)) => {
            for item in items {
                normalize(item, &list.item, form);
            }
        }
        (Type::Record(record), Value::Object(map)) => normalize_record(map, record, form),
        _ => {}
    }
}

fn normalize_record(map: &mut Map<String, Value>, record: &Record, form: Form) {
    map.retain(|key, value| match (record.field(key), &record.others) {
        (Some(field), _) if field.pointer && value.is_null() => field.always,
        (Some(field), _) => {
            normalize(value, &field.of, form);
            is_always_written(field) || field.pointer || !is_empty(value)
        }
        (None, Some(of)) => {
            normalize(value, of, form);
            true
        }
        (None, None) => false,
    });
    if form == Form::Full {
        for field in record
            .fields
            .iter()
            .filter(|field| is_always_written(field))
        {
            let empty = || {
                if field.pointer {
                    Value::Null
                } else {
                    zero(&field.of)
                }
            };
            map.entry(field.name.as_str()).or_insert_with(empty);
        }
    }
}

/// Go never takes a struct for empty, and some scalars are structs.
fn is_always_written(field: &Field) -> bool {
    use Scalar::{Duration, IntOrString, MicroTime, Quantity, Time};
    let is_struct = match &field.of {
        Type::Any | Type::Scalar(Duration | IntOrString | MicroTime | Quantity | Time) => true,
        Type::Record(record) => record.others.is_none(),
        Type::Scalar(_) | Type::List(_) => false,
    };
    field.always || (is_struct && !field.pointer)
}

pub(crate) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(on) => !on,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.is_empty(),
    }
}

/// What Go writes for a value of this type that was never set.
pub(crate) fn zero(of: &Type) -> Value {
    match of {
        Type::Scalar(Scalar::Bool) => false.into(),
        Type::Scalar(Scalar::Int32 | Scalar::Int64 | Scalar::Number | Scalar::IntOrString) => {
            0.into()
        }
        Type::Scalar(Scalar::String) => "".into(),
        Type::Scalar(Scalar::Quantity) => "0".into(),
        Type::Record(record) if record.others.is_none() => {
            let mut map = Map::new();
            normalize_record(&mut map, record, Form::Full);
            map.into()
        }
        _ => Value::Null,
    }
}

enum Spelling {
    Stays,
    Becomes(String),
}

/// `None` if the value is not of that type.
fn respell(value: &Value, scalar: Scalar) -> Option<Spelling> {
    let is_int32 = || {
        value
            .as_i64()
            .is_some_and(|number| i32::try_from(number).is_ok())
    };
    let stays = |fits: bool| fits.then_some(Spelling::Stays);
    let text: Cow<str> = match scalar {
        Scalar::Bool => return stays(value.is_boolean()),
        Scalar::Int32 => return stays(is_int32()),
        Scalar::Int64 => return stays(value.is_i64()),
        Scalar::Number => return stays(value.is_number()),
        Scalar::String => return stays(value.is_string()),
        Scalar::IntOrString => return stays(value.is_string() || is_int32()),
        Scalar::Bytes => canonical_base64(value.as_str()?)?.into(),
        Scalar::Time => format!("{:.0}", value.as_str()?.parse::<Timestamp>().ok()?).into(),
        Scalar::MicroTime => format!("{:.6}", value.as_str()?.parse::<Timestamp>().ok()?).into(),
        Scalar::Duration => canonical_duration(value.as_str()?)?.into(),
        Scalar::Quantity => match value {
            Value::Number(number) => Quantity::stored_spelling(&number.to_string())
                .ok()?
                .into_owned()
                .into(),
            _ => Quantity::stored_spelling(value.as_str()?.trim_matches(' ')).ok()?,
        },
    };
    Some(match value.as_str() {
        Some(written) if written == text => Spelling::Stays,
        _ => Spelling::Becomes(text.into_owned()),
    })
}

/// Base64 may be wrapped in lines.
fn canonical_base64(text: &str) -> Option<String> {
    let unwrapped = || BASE64.decode(text.replace(['\r', '\n'], ""));
    Some(BASE64.encode(BASE64.decode(text).or_else(|_| unwrapped()).ok()?))
}

fn canonical_duration(text: &str) -> Option<String> {
    let duration = go::parse_signed_duration(text)?;
    let sign = if duration.is_negative() { "-" } else { "" };
    Some(format!(
        "{sign}{}",
        go::format_duration(duration.unsigned_abs())
    ))
}
