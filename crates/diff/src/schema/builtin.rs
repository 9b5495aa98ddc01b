//! The types of Kubernetes 1.34's built-in kinds, each parsed from `data/types.txt` when first used.
//!
//! The file has a `[group/version]` line for each API version and under it a line for each struct:
//! its name, then a word `name:TYPE;flag;...` for each field.
//!
//! | Spelling | Meaning |
//! |---|---|
//! | `name!` | The field is written even when empty |
//! | `*T`, `[]T`, `{}T` | Pointer, list, map |
//! | `Name`, `group/version.Name` | A struct of this or another API version |
//! | `merge`, `merge=KEY`, `retain`, `replace` | How a strategic merge patch treats the field |
//! | `set`, `keys=A,B`, `atomic` | How server-side apply treats it; `atomic` may follow a struct's name |

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, OnceLock};

use serde_json::Value;
use tiphys_object::Manifest;

use super::{Field, Identity, Key, List, Patching, Record, Scalar, Type};
use crate::{defaults, typed};

struct Entry {
    line: &'static str,
    parsed: OnceLock<Option<Type>>,
}

/// By API version and name.
static TYPES: LazyLock<HashMap<&str, HashMap<&str, Entry>>> = LazyLock::new(|| {
    let sections = include_str!("../../data/types.txt").split("\n[").skip(1);
    let entry = |line: &'static str| {
        let parsed = OnceLock::new();
        Some((line.split([' ', ';']).next()?, Entry { line, parsed }))
    };
    sections
        .filter_map(|section| section.split_once("]\n"))
        .map(|(version, lines)| (version, lines.lines().filter_map(entry).collect()))
        .collect()
});

/// The type of an object, if it is of a built-in kind. As in client-go, CustomResourceDefinition
/// and APIService are not.
pub(crate) fn type_of(object: &Value) -> Option<&'static Type> {
    named(object.str_at(&["apiVersion"]), object.kind()).filter(|of| of.field("metadata").is_some())
}

pub(crate) fn named(api_version: &str, name: &str) -> Option<&'static Type> {
    let entry = TYPES.get(api_version)?.get(name)?;
    entry
        .parsed
        .get_or_init(|| parse_struct(api_version, entry.line))
        .as_ref()
}

/// An object of which only the metadata is known.
pub(crate) fn metadata_only() -> Type {
    let metadata = named("meta/v1", "ObjectMeta").map(|of| Field::plain("metadata", of.clone()));
    Type::Record(Arc::new(Record {
        fields: metadata.into_iter().collect(),
        others: Some(Type::Any),
        ..Record::default()
    }))
}

fn parse_struct(api_version: &str, line: &str) -> Option<Type> {
    let mut words = line.split(' ');
    let head = words.next()?;
    let name = head.trim_end_matches(";atomic");
    let fields = words.map(|word| parse_field(api_version, word));
    let mut fields = fields.collect::<Option<Vec<_>>>()?;
    fields.sort_by(|a, b| a.name.cmp(&b.name));
    let defaults = defaults::rules_of(api_version, name);
    Some(Type::Record(Arc::new(Record {
        holds_defaults: !defaults.is_empty()
            || fields.iter().any(|field| field.of.holds_defaults()),
        atomic: name != head,
        others: None,
        fields,
        defaults,
    })))
}

fn parse_field(api_version: &str, word: &str) -> Option<Field> {
    let (name, rest) = word.split_once(':')?;
    let (spelling, flags) = rest.split_once(';').unwrap_or((rest, ""));
    let flags = Flags(flags);
    Some(Field {
        name: name.trim_end_matches('!').into(),
        of: parse_type(api_version, spelling.trim_start_matches('*'), flags)?,
        pointer: spelling.starts_with('*'),
        always: name.ends_with('!'),
        retain_keys: flags.has("retain"),
        replace: flags.has("replace"),
    })
}

fn parse_type(api_version: &str, spelling: &str, flags: Flags) -> Option<Type> {
    let inner = |spelling| parse_type(api_version, spelling, Flags(""));
    if let Some(item) = spelling.strip_prefix("[]") {
        return Some(list_of(inner(item)?, flags));
    }
    let scalar = match spelling {
        "any" => return Some(Type::Any),
        "bool" => Scalar::Bool,
        "bytes" => Scalar::Bytes,
        "duration" => Scalar::Duration,
        "int32" => Scalar::Int32,
        "int64" => Scalar::Int64,
        "intorstring" => Scalar::IntOrString,
        "microtime" => Scalar::MicroTime,
        "quantity" => Scalar::Quantity,
        "string" => Scalar::String,
        "time" => Scalar::Time,
        _ => {
            let mut of = match (spelling.strip_prefix("{}"), spelling.rsplit_once('.')) {
                (Some(values), _) => Type::map_of(inner(values)?),
                (None, Some((home, name))) => named(home, name)?.clone(),
                (None, None) => named(api_version, spelling)?.clone(),
            };
            if let (Type::Record(record), true) = (&mut of, flags.has("atomic")) {
                Arc::make_mut(record).atomic = true;
            }
            return Some(of);
        }
    };
    Some(Type::Scalar(scalar))
}

fn list_of(item: Type, flags: Flags) -> Type {
    let patch = match flags.value("merge") {
        Some(key) => Patching::MergeByKey(key.into()),
        None if flags.has("merge") => Patching::MergeValues,
        None => Patching::Replace,
    };
    let key = |name: &str| Key {
        name: name.into(),
        default: key_default(&item, name),
    };
    let identity = match flags.value("keys") {
        Some(names) => Identity::Keys(names.split(',').map(key).collect()),
        None if flags.has("set") => Identity::Value,
        None => Identity::Atomic,
    };
    Type::List(Arc::new(List {
        item,
        patch,
        identity,
    }))
}

fn key_default(item: &Type, name: &str) -> Option<Value> {
    let record = item.record()?;
    let field = record.field(name).filter(|field| !field.pointer)?;
    let constant = record
        .defaults
        .iter()
        .find_map(|rule| rule.constant_for(name));
    Some(constant.cloned().unwrap_or_else(|| typed::zero(&field.of)))
}

#[derive(Clone, Copy)]
struct Flags<'a>(&'a str);

impl<'a> Flags<'a> {
    fn has(self, flag: &str) -> bool {
        self.0.split(';').any(|written| written == flag)
    }

    fn value(self, flag: &str) -> Option<&'a str> {
        self.0
            .split(';')
            .find_map(|written| written.strip_prefix(flag)?.strip_prefix('='))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_line_of_the_table_parses() {
        assert!(TYPES["v1"].len() > 150);
        for (api_version, types) in TYPES.iter() {
            for name in types.keys() {
                assert!(named(api_version, name).is_some(), "{api_version}.{name}");
            }
        }
    }

    #[test]
    fn only_kinds_at_known_versions_are_built_in() {
        for (api_version, kind, built_in) in [
            ("apps/v1", "Deployment", true),
            ("batch/v1beta1", "CronJob", true),
            ("apps/v9", "Deployment", false),
            ("v1", "Container", false),
            ("apiextensions.k8s.io/v1", "CustomResourceDefinition", false),
        ] {
            let object = json!({"apiVersion": api_version, "kind": kind});
            assert_eq!(type_of(&object).is_some(), built_in, "{object}");
        }
    }
}
