//! Prints `data/types.txt` from what two real programs show of Kubernetes' built-in types.
//!
//! `kubectl`'s reflection data tells each field's type, whether it is a pointer, and how it is
//! patched. An API server's OpenAPI v2 document adds how server-side apply sees lists and maps.
//! docs/diff.md has the command.

mod go;

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, bail};
use go::{Field, Program, Shape, TypeAddress};
use serde_json::{Map, Value};

/// Versions that no cluster has served since Kubernetes 1.15.
const RETIRED: [&str; 3] = ["extensions/v1beta1", "apps/v1beta1", "apps/v1beta2"];

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [kubectl, openapi] = arguments.as_slice() else {
        bail!("usage: builtin_types KUBECTL OPENAPI_V2_JSON");
    };
    let kubectl = fs::read(kubectl).context("reading kubectl")?;
    let openapi: Value = serde_json::from_slice(&fs::read(openapi).context("reading OpenAPI")?)?;
    let mut table = Table {
        program: Program::parse(&kubectl)?,
        definitions: openapi["definitions"]
            .as_object()
            .context("no definitions")?,
        lines: BTreeMap::new(),
    };
    for candidate in table.program.types()? {
        if table.is_kind(candidate)? {
            table.spell(candidate, "")?;
        }
    }
    println!(
        "# Written by examples/builtin_types. The format is described in src/schema/builtin.rs."
    );
    for (section, lines) in table.lines {
        println!("\n[{section}]");
        lines.values().for_each(|line| println!("{line}"));
    }
    Ok(())
}

struct Table<'a> {
    program: Program<'a>,
    definitions: &'a Map<String, Value>,
    /// By API version, then by type name.
    lines: BTreeMap<String, BTreeMap<&'a str, String>>,
}

impl<'a> Table<'a> {
    fn is_kind(&self, of: TypeAddress) -> Result<bool> {
        if !matches!(self.program.shape(of)?, Shape::Struct) {
            return Ok(false);
        }
        let Some((package, name)) = self.program.struct_name(of)? else {
            return Ok(false);
        };
        let path = package.strip_prefix("k8s.io/api/");
        if path.is_none_or(|path| RETIRED.contains(&path)) || name.ends_with("List") {
            return Ok(false);
        }
        let fields = self.flat_fields(of)?;
        let has = |name| fields.iter().any(|field| json_name(field) == name);
        Ok(has("apiVersion") && has("metadata"))
    }

    fn flat_fields(&self, of: TypeAddress) -> Result<Vec<Field>> {
        let mut fields = Vec::new();
        for field in self.program.fields(of)? {
            match json_name(&field) {
                "" => fields.extend(self.flat_fields(field.of)?),
                "-" => {}
                _ => fields.push(field),
            }
        }
        Ok(fields)
    }

    /// How the table spells a type inside `section`. Structs get their lines on the way.
    fn spell(&mut self, of: TypeAddress, section: &str) -> Result<String> {
        Ok(match self.program.shape(of)? {
            Shape::Bool => "bool".into(),
            Shape::Int32 => "int32".into(),
            Shape::Int64 => "int64".into(),
            Shape::String => "string".into(),
            Shape::Pointer(to) => format!("*{}", self.spell(to, section)?),
            Shape::Slice(item) if matches!(self.program.shape(item)?, Shape::Byte) => {
                "bytes".into()
            }
            Shape::Slice(item) => format!("[]{}", self.spell(item, section)?),
            Shape::Map(item) => format!("{{}}{}", self.spell(item, section)?),
            Shape::Struct => match self
                .program
                .struct_name(of)?
                .context("an anonymous struct")?
            {
                (_, "Quantity") => "quantity".into(),
                (_, "IntOrString") => "intorstring".into(),
                (_, "Time") => "time".into(),
                (_, "MicroTime") => "microtime".into(),
                (_, "Duration") => "duration".into(),
                (_, "RawExtension" | "FieldsV1") => "any".into(),
                (package, name) => match self.add_struct(of, package, name)? {
                    home if home == section => name.into(),
                    home => format!("{home}.{name}"),
                },
            },
            Shape::Byte | Shape::Other => bail!("the type at {of:#x} has no JSON form"),
        })
    }

    /// Returns the section that holds the struct.
    fn add_struct(&mut self, of: TypeAddress, package: &str, name: &'a str) -> Result<String> {
        let section = api_version(package)?;
        if self
            .lines
            .entry(section.clone())
            .or_default()
            .contains_key(name)
        {
            return Ok(section);
        }
        let definition = self.definition(package, name);
        let mut line = name.to_owned();
        if definition["x-kubernetes-map-type"] == "atomic" {
            line += ";atomic";
        }
        for field in self.flat_fields(of)? {
            let options = field.tag("json").unwrap_or_default();
            // A zero that is left out behaves like a nil pointer.
            let pointer = if options.contains("omitzero") {
                "*"
            } else {
                ""
            };
            let always = if options.contains(",omit") { "" } else { "!" };
            let spelling = self.spell(field.of, &section)?;
            line += &format!(" {}{always}:{pointer}{spelling}", json_name(&field));
            for flag in self.flags(&field, &definition["properties"][json_name(&field)])? {
                line += &format!(";{flag}");
            }
        }
        self.lines
            .entry(section.clone())
            .or_default()
            .insert(name, line);
        Ok(section)
    }

    /// The server's view of a struct. For a version that it does not serve, that of `v1` or `v2`.
    fn definition(&self, package: &str, name: &str) -> &'a Value {
        let dotted = package.replacen("k8s.io", "io.k8s", 1).replace('/', ".");
        let (group, version) = dotted.rsplit_once('.').unwrap_or_default();
        let versions = [version, version.get(..2).unwrap_or_default()];
        let find = |version| self.definitions.get(&format!("{group}.{version}.{name}"));
        versions.into_iter().find_map(find).unwrap_or(&Value::Null)
    }

    fn flags(&self, field: &Field, property: &Value) -> Result<Vec<String>> {
        let mut flags = Vec::new();
        let merge_key = field.tag("patchMergeKey");
        let strategies = field.tag("patchStrategy").unwrap_or_default();
        for strategy in strategies.split(',') {
            match (strategy, merge_key) {
                ("merge", Some(key)) => flags.push(format!("merge={key}")),
                ("merge", None) => flags.push("merge".into()),
                ("retainKeys", _) => flags.push("retain".into()),
                ("replace", _) => flags.push("replace".into()),
                _ => {}
            }
        }
        let Shape::Slice(item) = self.program.shape(field.of)? else {
            if property["x-kubernetes-map-type"] == "atomic" {
                flags.push("atomic".into());
            }
            return Ok(flags);
        };
        let keys: Vec<&str> = match property["x-kubernetes-list-type"].as_str() {
            Some("map") => {
                let keys = property["x-kubernetes-list-map-keys"].as_array();
                keys.into_iter()
                    .flatten()
                    .filter_map(Value::as_str)
                    .collect()
            }
            Some("set") => Vec::new(),
            None if strategies.contains("merge") => merge_key.into_iter().collect(),
            _ => return Ok(flags),
        };
        flags.push(match self.program.shape(item)? {
            Shape::Struct if !keys.is_empty() => format!("keys={}", keys.join(",")),
            _ => "set".into(),
        });
        Ok(flags)
    }
}

/// Empty for an embedded struct.
fn json_name(field: &Field) -> &str {
    let tag = field.tag("json").unwrap_or_default();
    tag.split(',').next().unwrap_or_default()
}

fn api_version(package: &str) -> Result<String> {
    let mut parts = package.rsplit('/');
    let (version, folder) = parts
        .next()
        .zip(parts.next())
        .context("a short import path")?;
    Ok(match folder {
        "core" => version.into(),
        "apps" | "autoscaling" | "batch" | "meta" | "policy" => format!("{folder}/{version}"),
        "apiserverinternal" => format!("internal.apiserver.k8s.io/{version}"),
        "flowcontrol" => format!("flowcontrol.apiserver.k8s.io/{version}"),
        "rbac" => format!("rbac.authorization.k8s.io/{version}"),
        _ => format!("{folder}.k8s.io/{version}"),
    })
}
