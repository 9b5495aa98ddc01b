//! What the merging code knows about a kind: the types of its fields and how its lists merge.

pub(crate) mod builtin;
mod openapi;

use std::sync::Arc;

use serde_json::{Map, Value};
use tiphys_object::Str;

pub use openapi::{Schema, SchemaError};

use crate::defaults::Rule;

#[derive(Clone, Debug)]
pub(crate) enum Type {
    /// Nothing is known. Maps merge by key and lists are replaced whole.
    Any,
    Scalar(Scalar),
    List(Arc<List>),
    Record(Arc<Record>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scalar {
    Bool,
    Int32,
    Int64,
    Number,
    String,
    /// Base64.
    Bytes,
    IntOrString,
    Quantity,
    Time,
    MicroTime,
    Duration,
}

#[derive(Debug)]
pub(crate) struct List {
    pub item: Type,
    /// How a strategic merge patch treats the list.
    pub patch: Patching,
    /// How server-side apply tells items apart.
    pub identity: Identity,
}

#[derive(Debug)]
pub(crate) enum Patching {
    Replace,
    MergeValues,
    MergeByKey(Str),
}

#[derive(Debug)]
pub(crate) enum Identity {
    /// It does not: the list is one value.
    Atomic,
    Value,
    Keys(Vec<Key>),
}

#[derive(Debug)]
pub(crate) struct Key {
    pub name: Str,
    /// What an item that omits the key is taken to hold.
    pub default: Option<Value>,
}

/// A struct, a map, or both.
#[derive(Clone, Debug, Default)]
pub(crate) struct Record {
    /// Sorted by name.
    pub fields: Vec<Field>,
    /// The type of undeclared keys, if they are allowed.
    pub others: Option<Type>,
    /// Server-side apply treats the record as one value.
    pub atomic: bool,
    pub defaults: Vec<&'static Rule>,
    /// Some default applies here or further in.
    pub holds_defaults: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Field {
    pub name: Str,
    pub of: Type,
    /// Absent differs from zero: `replicas: 0` is kept, `minReadySeconds: 0` is not.
    pub pointer: bool,
    /// Written even when empty.
    pub always: bool,
    /// A strategic merge clears the keys that the target lacks, as it must in a union.
    pub retain_keys: bool,
    /// A strategic merge replaces this record whole.
    pub replace: bool,
}

impl Field {
    fn plain(name: &str, of: Type) -> Self {
        Self {
            name: name.into(),
            of,
            pointer: false,
            always: false,
            retain_keys: false,
            replace: false,
        }
    }
}

impl Record {
    pub fn field(&self, name: &str) -> Option<&Field> {
        let place = self
            .fields
            .binary_search_by(|field| field.name.as_str().cmp(name));
        self.fields.get(place.ok()?)
    }

    /// The type under a key, or `None` if the key is not allowed.
    pub fn child(&self, key: &str) -> Option<&Type> {
        self.field(key)
            .map(|field| &field.of)
            .or(self.others.as_ref())
    }
}

impl Type {
    pub fn map_of(values: Type) -> Self {
        Self::Record(Arc::new(Record {
            // Defaulting rounds the amounts in a list of resources.
            holds_defaults: matches!(values, Type::Scalar(Scalar::Quantity)),
            others: Some(values),
            ..Record::default()
        }))
    }

    pub fn record(&self) -> Option<&Record> {
        match self {
            Self::Record(record) => Some(record),
            _ => None,
        }
    }

    pub fn list(&self) -> Option<&List> {
        match self {
            Self::List(list) => Some(list),
            _ => None,
        }
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.record()?.field(name)
    }

    /// The type under a key. A cluster may be newer than what we know, so any key has one.
    pub fn child(&self, key: &str) -> &Type {
        self.record()
            .and_then(|record| record.child(key))
            .unwrap_or(&Type::Any)
    }

    pub fn item(&self) -> &Type {
        self.list().map_or(&Type::Any, |list| &list.item)
    }

    pub fn holds_defaults(&self) -> bool {
        match self {
            Self::Record(record) => record.holds_defaults,
            Self::List(list) => list.item.holds_defaults(),
            Self::Any | Self::Scalar(_) => false,
        }
    }

    /// Whether server-side apply looks at the keys of a map of this type one by one.
    pub fn is_granular_map(&self) -> bool {
        self.record().is_none_or(|record| !record.atomic)
    }

    /// The list, if server-side apply looks at its items one by one.
    pub fn granular_list(&self) -> Option<&List> {
        self.list()
            .filter(|list| !matches!(list.identity, Identity::Atomic))
    }
}

impl List {
    pub fn is_key(&self, name: &str) -> bool {
        matches!(&self.identity, Identity::Keys(keys) if keys.iter().any(|key| key.name == name))
    }

    /// What names an item in `managedFields`, as compact JSON with sorted keys. `None` for an item
    /// that has none of the keys.
    pub fn id_of(&self, item: &Value) -> Option<String> {
        let Identity::Keys(keys) = &self.identity else {
            return Some(item.to_string());
        };
        let item = item.as_object()?;
        let entry = |key: &Key| {
            let value = item.get(key.name.as_str()).or(key.default.as_ref())?;
            Some((key.name.to_string(), value.clone()))
        };
        let id: Map<_, _> = keys.iter().filter_map(entry).collect();
        (!id.is_empty()).then(|| Value::Object(id).to_string())
    }
}
