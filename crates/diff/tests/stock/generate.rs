//! Seeded manifests from `templates.yaml`, and edits of them.

use std::hash::{Hash, Hasher};

use serde_json::{Map, Value};
use tiphys_sandbox::{Context, Result, parse_yaml};
use xxhash_rust::xxh3::Xxh3Default;

/// One template for each kind, complete with metadata.
pub fn templates() -> Result<Vec<Value>> {
    let file = parse_yaml(include_str!("templates.yaml"))?
        .pop()
        .context("no templates")?;
    let mut templates = file["objects"].as_array().context("no objects")?.clone();
    for template in &mut templates {
        for (key, value) in file["metadata"].as_object().context("no metadata")? {
            template["metadata"][key] = value.clone();
        }
    }
    Ok(templates)
}

/// Every choice is a hash of the seed and its place in the template, so an edit can change a few
/// choices and keep the rest.
#[derive(Clone, Copy)]
pub struct Dice {
    pub seed: u64,
    /// Zero for the original.
    pub edit: u64,
    /// Whether optional fields may be null.
    pub nulls: bool,
}

impl Dice {
    pub fn edited(self, edit: u64) -> Self {
        Self { edit, ..self }
    }

    /// A number below `sides`.
    pub fn roll(self, place: impl Hash + Copy, sides: usize) -> usize {
        // Some edits touch one choice in three and some one in twenty-four.
        let rarity = 3 << (hash((self.seed, self.edit)) % 4);
        let is_edited = hash((self.seed, self.edit, place, "edited")).is_multiple_of(rarity);
        let edit = if is_edited { self.edit } else { 0 };
        (hash((self.seed, edit, place)) % sides as u64) as usize
    }

    pub fn manifest(self, template: &Value, name: &str) -> Value {
        self.fill(template, name, 0)
    }

    fn fill(self, template: &Value, name: &str, place: u64) -> Value {
        let item = |(i, template): (usize, &Value)| self.fill(template, name, hash((place, i)));
        if let Some(options) = template["$one"].as_array() {
            let chosen = self.roll((place, "one"), options.len());
            return item((chosen, &options[chosen]));
        }
        if let Some(options) = template["$some"]
            .as_array()
            .or(template["$many"].as_array())
        {
            let mut chosen: Vec<_> = options.iter().enumerate().collect();
            chosen.sort_by_key(|(i, _)| self.roll((place, i, "order"), 100));
            let mut certain = 0..usize::from(template["$many"].is_array());
            chosen
                .retain(|(i, _)| certain.next().is_some() || self.roll((place, i, "kept"), 3) > 0);
            return chosen.into_iter().map(item).collect();
        }
        match template {
            Value::Array(items) => items.iter().enumerate().map(item).collect(),
            Value::Object(fields) => self.fill_fields(fields, name, place).into(),
            Value::String(text) => text.replace("$NAME", name).into(),
            plain => plain.clone(),
        }
    }

    fn fill_fields(
        self,
        fields: &Map<String, Value>,
        name: &str,
        place: u64,
    ) -> Map<String, Value> {
        let field = |(key, template): (&String, &Value)| {
            let place = hash((place, key));
            let value = match key
                .ends_with('?')
                .then(|| self.roll((place, "present"), 20))
            {
                Some(0) if self.nulls => Value::Null,
                Some(..9) => return None,
                _ => self.fill(template, name, place),
            };
            (self.nulls || !value.is_null()).then(|| (key.trim_end_matches('?').to_owned(), value))
        };
        fields.iter().filter_map(field).collect()
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.finish()
}
