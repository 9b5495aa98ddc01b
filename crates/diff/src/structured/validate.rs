//! The checks that server-side apply makes before it merges anything.

use std::collections::HashSet;

use serde_json::Value;

use crate::schema::{Identity, List, Scalar, Type};

/// Where and how an object breaks its schema. It quotes list keys, but no other value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct Violation {
    path: String,
    problem: Problem,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
enum Problem {
    #[error("field not declared in schema")]
    Undeclared,
    #[error("expected {expected}, got {found}")]
    WrongType {
        expected: &'static str,
        found: &'static str,
    },
    #[error("duplicate entries for key {0}")]
    Duplicate(String),
    #[error("element {0} has none of the keys of its list")]
    NoKeys(usize),
}

impl Violation {
    fn under(mut self, step: &str) -> Self {
        self.path.insert_str(0, step);
        self
    }
}

impl From<Problem> for Violation {
    fn from(problem: Problem) -> Self {
        Self {
            path: String::new(),
            problem,
        }
    }
}

pub(crate) fn validate(value: &Value, of: &Type) -> Result<(), Violation> {
    let (fits, expected) = match (of, value) {
        (Type::Any, _) | (_, Value::Null) => return Ok(()),
        (Type::Record(record), Value::Object(map)) => {
            return map.iter().try_for_each(|(key, value)| {
                let checked = record
                    .child(key)
                    .map_or(Err(Problem::Undeclared.into()), |of| validate(value, of));
                checked.map_err(|violation| violation.under(&format!(".{key}")))
            });
        }
        (Type::List(list), Value::Array(items)) => return validate_items(items, list),
        (Type::Record(_), _) => (false, "map"),
        (Type::List(_), _) => (false, "list"),
        (Type::Scalar(Scalar::Bool), _) => (value.is_boolean(), "boolean"),
        (Type::Scalar(Scalar::Int32 | Scalar::Int64 | Scalar::Number), _) => {
            (value.is_number(), "numeric (int or float)")
        }
        (Type::Scalar(Scalar::String | Scalar::Bytes), _) => (value.is_string(), "string"),
        (Type::Scalar(_), _) => (!value.is_array() && !value.is_object(), "any scalar"),
    };
    if fits {
        return Ok(());
    }
    let found = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "list",
        Value::Object(_) => "map",
    };
    Err(Problem::WrongType { expected, found }.into())
}

fn validate_items(items: &[Value], list: &List) -> Result<(), Violation> {
    let mut seen = HashSet::new();
    for (place, item) in items.iter().enumerate() {
        if matches!(list.identity, Identity::Atomic) {
            validate(item, &list.item)
                .map_err(|violation| violation.under(&format!("[{place}]")))?;
            continue;
        }
        let id = list.id_of(item).ok_or(Problem::NoKeys(place))?;
        validate(item, &list.item).map_err(|violation| violation.under(&describe(&id)))?;
        if let Some(repeated) = seen.replace(id) {
            return Err(Problem::Duplicate(describe(&repeated)).into());
        }
    }
    Ok(())
}

/// Kubernetes' spelling of an item: `[port=53,protocol="UDP"]`, or `[="value"]` in a set.
fn describe(id: &str) -> String {
    let Ok(Value::Object(keys)) = id.parse() else {
        return format!("[={id}]");
    };
    let keys: Vec<_> = keys
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    format!("[{}]", keys.join(","))
}
