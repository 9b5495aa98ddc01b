//! The schema of a kind that is not built in, read from a cluster's OpenAPI v3 document.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tiphys_object::{Gvk, Str};

use super::{Field, Identity, Key, List, Patching, Record, Scalar, Type};

/// Types that refer to each other deeper than this are taken as unknown.
const MAX_DEPTH: usize = 128;

/// How one kind merges under server-side apply. Clones share their content.
#[derive(Clone, Debug)]
pub struct Schema(pub(crate) Type);

/// The cluster's answer is not an OpenAPI v3 document.
#[derive(Debug, thiserror::Error)]
#[error("the cluster's OpenAPI v3 document cannot be read: {0}")]
pub struct SchemaError(#[from] serde_json::Error);

impl Schema {
    /// Takes one kind from the document at `/openapi/v3/apis/GROUP/VERSION`, which need not be kept
    /// afterwards. `None` if the document does not describe that kind.
    pub fn from_openapi(document: &[u8], kind: &Gvk) -> Result<Option<Self>, SchemaError> {
        let document: Document = serde_json::from_slice(document)?;
        let mut reader = Reader {
            definitions: &document.components.schemas,
            types: HashMap::new(),
        };
        for (name, definition) in reader.definitions {
            let Kinds { kinds } = serde_json::from_str(definition.get())?;
            let is_wanted = |named: &Kind| {
                (&named.group, &named.version, &named.kind)
                    == (&kind.group, &kind.version, &kind.kind)
            };
            if kinds.iter().any(is_wanted) {
                return Ok(Some(Self(reader.named(name, 0)?)));
            }
        }
        Ok(None)
    }
}

#[derive(Deserialize)]
struct Document<'a> {
    #[serde(borrow, default)]
    components: Components<'a>,
}

#[derive(Default, Deserialize)]
struct Components<'a> {
    #[serde(borrow, default)]
    schemas: BTreeMap<String, &'a RawValue>,
}

#[derive(Deserialize)]
struct Kinds {
    #[serde(rename = "x-kubernetes-group-version-kind", default)]
    kinds: Vec<Kind>,
}

#[derive(Deserialize)]
struct Kind {
    #[serde(default)]
    group: Str,
    version: Str,
    kind: Str,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Node<'a> {
    #[serde(rename = "$ref")]
    reference: Option<String>,
    #[serde(borrow)]
    all_of: Vec<Node<'a>>,
    r#type: Str,
    format: Str,
    nullable: bool,
    default: Option<Value>,
    properties: BTreeMap<Str, Node<'a>>,
    /// A schema or a boolean.
    additional_properties: Option<&'a RawValue>,
    items: Option<Box<Node<'a>>>,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    preserves_unknown: bool,
    #[serde(rename = "x-kubernetes-map-type")]
    map_type: Str,
    #[serde(rename = "x-kubernetes-list-type")]
    list_type: Str,
    #[serde(rename = "x-kubernetes-list-map-keys")]
    list_keys: Vec<Str>,
    #[serde(rename = "x-kubernetes-patch-merge-key")]
    merge_key: Option<Str>,
}

struct Reader<'a> {
    definitions: &'a BTreeMap<String, &'a RawValue>,
    types: HashMap<String, Type>,
}

impl Reader<'_> {
    fn named(&mut self, name: &str, depth: usize) -> Result<Type, SchemaError> {
        if let Some(known) = self.types.get(name) {
            return Ok(known.clone());
        }
        let Some(definition) = self.definitions.get(name) else {
            return Ok(Type::Any);
        };
        // A type that contains itself finds this entry.
        self.types.insert(name.into(), Type::Any);
        let of = self.read(&serde_json::from_str(definition.get())?, depth + 1)?;
        self.types.insert(name.into(), of.clone());
        Ok(of)
    }

    fn read(&mut self, node: &Node, depth: usize) -> Result<Type, SchemaError> {
        // Stock reads OpenAPI v2, where the API server leaves out the inside of these fields.
        if node.nullable || node.preserves_unknown || depth > MAX_DEPTH {
            return Ok(Type::Any);
        }
        let mut wrapped = node
            .all_of
            .iter()
            .filter_map(|part| part.reference.as_ref());
        if let Some(reference) = node.reference.as_ref().or(wrapped.next()) {
            return self.named(reference.trim_start_matches("#/components/schemas/"), depth);
        }
        Ok(match (node.r#type.as_str(), node.format.as_str()) {
            ("boolean", _) => Type::Scalar(Scalar::Bool),
            ("integer" | "number", _) => Type::Scalar(Scalar::Number),
            ("string", "" | "byte") => Type::Scalar(Scalar::String),
            ("array", _) => self.read_list(node, depth + 1)?,
            ("object", _) => self.read_record(node, depth + 1)?,
            _ => Type::Any,
        })
    }

    fn read_list(&mut self, node: &Node, depth: usize) -> Result<Type, SchemaError> {
        let Some(items) = &node.items else {
            return Ok(Type::Any);
        };
        let key = |name: &Str| Key {
            name: name.clone(),
            default: items
                .properties
                .get(name)
                .and_then(|key| key.default.clone()),
        };
        let identity = match (node.list_type.as_str(), &node.merge_key) {
            ("map", _) => Identity::Keys(node.list_keys.iter().map(key).collect()),
            ("set", _) => Identity::Value,
            ("", Some(name)) => Identity::Keys(vec![key(name)]),
            _ => Identity::Atomic,
        };
        Ok(Type::List(Arc::new(List {
            item: self.read(items, depth)?,
            patch: Patching::Replace,
            identity,
        })))
    }

    fn read_record(&mut self, node: &Node, depth: usize) -> Result<Type, SchemaError> {
        let mut record = Record {
            atomic: node.map_type == "atomic",
            ..Record::default()
        };
        for (name, property) in &node.properties {
            record
                .fields
                .push(Field::plain(name, self.read(property, depth)?));
        }
        record.others = match node.additional_properties.map(RawValue::get) {
            None | Some("false") if !record.fields.is_empty() => None,
            None | Some("false" | "true") => Some(Type::Any),
            Some(values) => Some(self.read(&serde_json::from_str(values)?, depth)?),
        };
        Ok(Type::Record(Arc::new(record)))
    }
}
